/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Tag matching. Traffic that comes in posting order is matched at the head of a
 * list. An entry is hashed only once it has been passed over.
 *
 * MPIs ignore the same few tag bits in every receive, so the hash covers any
 * pattern (ignore mask, and whether the source counts), for a few at a time.
 */
#ifndef NPU_MATCH_H
#define NPU_MATCH_H

#include "util/list.h"

#define NPU_MATCH_PATTERNS 4

/* What a receive asks for. */
struct npu_selector {
	uint64_t tag;
	uint64_t ignore;
	const void *source; /* NULL for any */
};

struct npu_index_link {
	struct npu_list chain;
	uint64_t key;
};

/* The entries of one pattern. Those with equal keys stay in order. */
struct npu_index {
	uint64_t ignore;
	bool directed;
	size_t count;
	size_t mask;
	struct npu_list *buckets;
	struct npu_list only_bucket;
};

struct npu_posted {
	struct npu_list order;
	struct npu_selector selector;
	uint64_t number; /* rises with the order; 0 until it is passed over */
	struct npu_index *index;
	struct npu_index_link link;
};

struct npu_unexpected {
	struct npu_list order;
	uint64_t tag;
	const void *source;
	unsigned int indexed; /* a bit for each index that has it */
	struct npu_index_link links[NPU_MATCH_PATTERNS];
};

struct npu_matcher {
	/* Receives, oldest first. All that were passed over are older than the
	 * fresh ones. */
	struct npu_list fresh;
	struct npu_list passed;
	struct npu_list unexpected;
	uint64_t last_number;
	/*
	 * A message that matched no passed receive when last_number was this.
	 * The next such need not search.
	 */
	struct {
		uint64_t tag;
		const void *source;
		uint64_t last_number;
	} miss;
	struct npu_list
		odd; /* passed receives for whose pattern there was no index */
	struct npu_index posted_indexes[NPU_MATCH_PATTERNS];
	struct npu_index unexpected_indexes[NPU_MATCH_PATTERNS];
	struct npu_list
		*indexed_up_to[NPU_MATCH_PATTERNS]; /* the last that each has */
};

void npu_matcher_init(struct npu_matcher *matcher);
/* The entries are the caller's. */
void npu_matcher_destroy(struct npu_matcher *matcher);

NPU_INLINE bool npu_selector_matches(const struct npu_selector *selector,
				     uint64_t tag, const void *source)
{
	return !((selector->tag ^ tag) & ~selector->ignore) &&
	       (!selector->source || selector->source == source);
}

/* Does now the search that the receive's message would need, while that is
 * still on its way. */
void npu_posted_foresee(struct npu_matcher *matcher,
			const struct npu_selector *selector);

NPU_INLINE void npu_posted_add(struct npu_matcher *matcher,
			       struct npu_posted *posted)
{
	if (npu_unlikely(!npu_list_empty(&matcher->passed)) &&
	    npu_list_empty(&matcher->fresh))
		npu_posted_foresee(matcher, &posted->selector);
	posted->number = 0;
	npu_list_append(&matcher->fresh, &posted->order);
}

struct npu_posted *npu_posted_search(struct npu_matcher *matcher, uint64_t tag,
				     const void *source);

NPU_INLINE bool npu_misses_passed(const struct npu_matcher *matcher,
				  uint64_t tag, const void *source)
{
	return npu_likely(npu_list_empty(&matcher->passed)) ||
	       (matcher->miss.tag == tag && matcher->miss.source == source &&
		matcher->miss.last_number == matcher->last_number);
}

/* The oldest receive for a message. It stays posted. */
NPU_INLINE struct npu_posted *npu_posted_find(struct npu_matcher *matcher,
					      uint64_t tag, const void *source)
{
	struct npu_posted *oldest =
		npu_list_first(&matcher->fresh, struct npu_posted, order);

	if (npu_likely(npu_misses_passed(matcher, tag, source) &&
		       !npu_list_empty(&matcher->fresh) &&
		       npu_selector_matches(&oldest->selector, tag, source)))
		return oldest;
	return npu_posted_search(matcher, tag, source);
}

NPU_INLINE void npu_posted_remove(struct npu_posted *posted)
{
	npu_list_remove(&posted->order);
	if (npu_unlikely(posted->number)) {
		npu_list_remove(&posted->link.chain);
		if (posted->index)
			posted->index->count--;
	}
}

/* Calls visit on each receive, oldest first, until it returns other than 0. It
 * may remove its receive. */
int npu_posted_each(struct npu_matcher *matcher,
		    int (*visit)(struct npu_posted *posted, void *arg),
		    void *arg);

void npu_unexpected_add(struct npu_matcher *matcher,
			struct npu_unexpected *message);
/* The oldest message for a receive. It stays queued. */
struct npu_unexpected *npu_unexpected_find(struct npu_matcher *matcher,
					   const struct npu_selector *selector);
void npu_unexpected_remove(struct npu_matcher *matcher,
			   struct npu_unexpected *message);

#endif /* NPU_MATCH_H */
