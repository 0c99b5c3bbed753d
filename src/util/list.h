/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Intrusive, circular, doubly linked lists. */
#ifndef NPU_UTIL_LIST_H
#define NPU_UTIL_LIST_H

#include "util/base.h"

struct npu_list {
	struct npu_list *next;
	struct npu_list *prev;
};

static inline void npu_list_init(struct npu_list *head)
{
	head->next = head;
	head->prev = head;
}

static inline bool npu_list_empty(const struct npu_list *head)
{
	return head->next == head;
}

/* Given an item instead of the head, this inserts before that item. */
static inline void npu_list_append(struct npu_list *head, struct npu_list *item)
{
	item->next = head;
	item->prev = head->prev;
	head->prev->next = item;
	head->prev = item;
}

static inline void npu_list_remove(struct npu_list *item)
{
	item->prev->next = item->next;
	item->next->prev = item->prev;
}

/* Leaves the item as an empty list, so that it can be detached again. */
static inline void npu_list_detach(struct npu_list *item)
{
	npu_list_remove(item);
	npu_list_init(item);
}

/* Moves every item of from to the end of head. */
static inline void npu_list_splice(struct npu_list *head, struct npu_list *from)
{
	if (npu_list_empty(from))
		return;
	from->next->prev = head->prev;
	head->prev->next = from->next;
	from->prev->next = head;
	head->prev = from->prev;
	npu_list_init(from);
}

/* Detaches the first item; NULL if there is none. */
static inline struct npu_list *npu_list_shift(struct npu_list *head)
{
	struct npu_list *item = head->next;

	if (item == head)
		return NULL;
	head->next = item->next;
	item->next->prev = head;
	npu_list_init(item);
	return item;
}

#define npu_list_first(head, type, member) \
	container_of((head)->next, type, member)

/* The owner of the detached first item, or NULL. */
#define npu_list_pop(head, type, member) \
	((type *) npu_owner_of(npu_list_shift(head), offsetof(type, member)))

#define npu_list_foreach(pos, head, member)                                 \
	for (struct npu_list *at_ = (head)->next;                           \
	     at_ != (head) &&                                               \
	     ((pos) = container_of(at_, __typeof__(*(pos)), member), true); \
	     at_ = at_->next)

/* The body may remove pos, and no other item. */
#define npu_list_foreach_safe(pos, head, member)                            \
	for (struct npu_list *at_ = (head)->next, *next_ = at_->next;       \
	     at_ != (head) &&                                               \
	     ((pos) = container_of(at_, __typeof__(*(pos)), member), true); \
	     at_ = next_, next_ = at_->next)

#endif /* NPU_UTIL_LIST_H */
