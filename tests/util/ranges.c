/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/ranges.h"
#include "support/check.h"

#define ITEMS 300
#define SPACE 4000

struct item {
	bool present;
	uintptr_t start, end;
	struct npu_range range;
};

TestSuite(ranges, .fini = check_no_leaks);

static bool covers(const struct item *item, uintptr_t start, uintptr_t end)
{
	return item->present && item->start <= start && end <= item->end;
}

static bool touches(const struct item *item, uintptr_t start, uintptr_t end)
{
	return item->present && item->start < end && start < item->end;
}

static void check_answer(const struct item *items, struct npu_range *found,
			 bool (*suits)(const struct item *, uintptr_t,
				       uintptr_t),
			 uintptr_t start, uintptr_t end)
{
	if (found) {
		check(suits(container_of(found, struct item, range), start,
			    end));
		return;
	}
	for (size_t i = 0; i < ITEMS; i++)
		check(!suits(&items[i], start, end));
}

static void toggle(struct npu_ranges *set, struct item *item, size_t max_len)
{
	item->present = !item->present;
	if (!item->present) {
		npu_ranges_remove(set, &item->range);
		return;
	}
	item->start = random_below(SPACE);
	item->end = item->start + 1 + random_below(max_len);
	npu_ranges_insert(set, &item->range, (void *) item->start,
			  item->end - item->start);
}

Test(ranges, agree_with_an_array_whether_sparse_or_nested)
{
	for (size_t max_len = 2; max_len < SPACE; max_len *= 6) {
		struct item *items = scratch(ITEMS * sizeof(*items));
		struct npu_ranges set = {0};

		for (size_t step = 0; step < 8000; step++) {
			uintptr_t start = random_below(SPACE);
			size_t len = 1 + random_below(max_len);

			note("lengths up to %zu, step %zu", max_len, step);
			toggle(&set, &items[random_below(ITEMS)], max_len);
			check_answer(
				items,
				npu_ranges_covering(&set, (void *) start, len),
				covers, start, start + len);
			check_answer(
				items,
				npu_ranges_touching(&set, (void *) start, len),
				touches, start, start + len);
		}
	}
}

static size_t depth(const struct npu_range *node)
{
	return node ? 1 + npu_max(depth(node->child[0]),
				  depth(node->child[1])) :
		      0;
}

Test(ranges, stay_shallow_when_sorted_or_identical)
{
	const size_t count = 20000;

	for (size_t stride = 0; stride < 2; stride++) {
		struct npu_range *all = scratch(count * sizeof(*all));
		struct npu_ranges set = {0};

		for (size_t i = 0; i < count; i++)
			npu_ranges_insert(&set, &all[i],
					  (void *) (i * stride * 64), 64);
		check(depth(set.root) < 100);
		for (size_t i = 0; i < count; i++)
			npu_ranges_remove(&set, &all[i]);
		check(!set.root);
	}
}
