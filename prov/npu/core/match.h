/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Tag matching. Traffic that comes in posting order is matched at the head of a
 * list. An entry is hashed only once it has been passed over.
 *
 * An index hashes what its pattern (an ignore mask, and whether the source
 * counts) leaves of a tag. MPIs use a few patterns, and each gets an index of
 * its own. When the indexes run out, one is widened to ignore what a further
 * pattern does too. It then serves both, as every hit is checked in full.
 */
#ifndef NPU_CORE_MATCH_H
#define NPU_CORE_MATCH_H

#include "util/list.h"

#define NPU_POSTED_INDEXES 32
/* Fewer, as a message has a link for each. */
#define NPU_UNEXPECTED_INDEXES 8

/* What a receive asks for. */
struct npu_selector {
	uint64_t tag;
	uint64_t ignore;
	uint64_t source; /* 0 for any */
};

struct npu_index_link {
	struct npu_list chain;
	uint64_t key;
};

/* Entries with equal keys stay in order. */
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
	void *context;
	struct npu_index *index; /* NULL until it is passed over */
	/* From then on. */
	struct npu_matcher *matcher;
	uint64_t number; /* rises with the order */
	struct npu_index_link link;
	struct npu_index_link by_context;
};

struct npu_unexpected {
	struct npu_list order;
	uint64_t tag;
	uint64_t source;
	unsigned int indexed; /* a bit for each index that has it */
	struct npu_index_link links[NPU_UNEXPECTED_INDEXES];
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
		uint64_t source;
		uint64_t last_number;
	} miss;
	size_t senders; /* with unexpected messages; the caller counts them */
	size_t posted_indexes_used; /* those beyond are empty */
	struct npu_index posted_indexes[NPU_POSTED_INDEXES];
	struct npu_index contexts; /* of the passed receives */
	struct npu_index unexpected_indexes[NPU_UNEXPECTED_INDEXES];
	/* The last message that each of those has. */
	struct npu_list *indexed_up_to[NPU_UNEXPECTED_INDEXES];
	struct npu_index claims; /* of messages, by context */
};

void npu_matcher_init(struct npu_matcher *matcher);
/* The entries are the caller's. */
void npu_matcher_destroy(struct npu_matcher *matcher);

NPU_INLINE bool npu_selector_matches(const struct npu_selector *selector,
				     uint64_t tag, uint64_t source)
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
	posted->index = NULL;
	npu_list_append(&matcher->fresh, &posted->order);
}

struct npu_posted *npu_posted_search(struct npu_matcher *matcher, uint64_t tag,
				     uint64_t source);

NPU_INLINE bool npu_misses_passed(const struct npu_matcher *matcher,
				  uint64_t tag, uint64_t source)
{
	return npu_likely(npu_list_empty(&matcher->passed)) ||
	       (matcher->miss.tag == tag && matcher->miss.source == source &&
		matcher->miss.last_number == matcher->last_number);
}

/* The oldest receive for a message. It stays posted. */
NPU_INLINE struct npu_posted *npu_posted_find(struct npu_matcher *matcher,
					      uint64_t tag, uint64_t source)
{
	struct npu_posted *oldest =
		npu_list_first(&matcher->fresh, struct npu_posted, order);

	if (npu_likely(npu_misses_passed(matcher, tag, source) &&
		       !npu_list_empty(&matcher->fresh) &&
		       npu_selector_matches(&oldest->selector, tag, source)))
		return oldest;
	return npu_posted_search(matcher, tag, source);
}

/* The oldest receive with that context. It stays posted. */
struct npu_posted *npu_posted_with_context(struct npu_matcher *matcher,
					   const void *context);

NPU_INLINE void npu_index_remove(struct npu_index *index,
				 struct npu_index_link *link)
{
	npu_list_remove(&link->chain);
	index->count--;
}

NPU_INLINE void npu_posted_remove(struct npu_posted *posted)
{
	npu_list_remove(&posted->order);
	if (npu_unlikely(posted->index)) {
		npu_index_remove(posted->index, &posted->link);
		npu_index_remove(&posted->matcher->contexts,
				 &posted->by_context);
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

/* Removes a message, and keeps it for the context. Its order is then the
 * caller's to use. */
void npu_claimed_add(struct npu_matcher *matcher,
		     struct npu_unexpected *message, const void *context);
struct npu_unexpected *npu_claimed_find(struct npu_matcher *matcher,
					const void *context);
void npu_claimed_remove(struct npu_matcher *matcher,
			struct npu_unexpected *message);

#endif /* NPU_CORE_MATCH_H */
