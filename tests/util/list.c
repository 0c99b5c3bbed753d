/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/list.h"
#include "support/check.h"

struct item {
	char name;
	struct npu_list link;
};

static void make_list(struct npu_list *head, const char *names)
{
	struct item *item;

	npu_list_init(head);
	for (; *names; names++) {
		item = scratch(sizeof(*item));
		item->name = *names;
		npu_list_append(head, &item->link);
	}
}

static void check_list(struct npu_list *head, const char *names)
{
	struct item *item;

	check_eq(npu_list_empty(head), !*names);
	npu_list_foreach (item, head, link) {
		check_eq(item->name, *names++);
		check(item->link.next->prev == &item->link);
	}
	check_eq(*names, '\0');
}

Test(list, pops_in_order)
{
	struct npu_list head;

	make_list(&head, "ab");
	check_eq(npu_list_pop(&head, struct item, link)->name, 'a');
	check_list(&head, "b");
	check_eq(npu_list_pop(&head, struct item, link)->name, 'b');
	check(!npu_list_pop(&head, struct item, link));
}

Test(list, detaches_while_walking_and_twice)
{
	struct npu_list head;
	struct item *item;

	make_list(&head, "xaxxbx");
	npu_list_foreach_safe (item, &head, link) {
		if (item->name == 'x') {
			npu_list_detach(&item->link);
			npu_list_detach(&item->link);
		}
	}
	check_list(&head, "ab");
}

Test(list, splices_onto_the_end)
{
	struct npu_list head, more;

	make_list(&head, "ab");
	make_list(&more, "cd");
	npu_list_splice(&head, &more);
	check_list(&more, "");
	npu_list_splice(&head, &more);
	check_list(&head, "abcd");
}
