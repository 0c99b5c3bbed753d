/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/match.h"
#include "util/hash.h"
#include <limits.h>
#include <stdlib.h>

/* To ignore the source is reckoned as bad as to ignore this many tag bits. */
#define SOURCE_BITS 8

static void index_init(struct npu_index *index)
{
	*index = (struct npu_index){.buckets = &index->only_bucket};
	npu_list_init(&index->only_bucket);
}

static void index_free_buckets(struct npu_index *index)
{
	if (index->buckets != &index->only_bucket)
		free(index->buckets);
}

static uint64_t index_key(const struct npu_index *index, uint64_t tag,
			  uint64_t source)
{
	return npu_hash_mix(npu_hash_mix(tag & ~index->ignore) +
			    (index->directed ? source : 0));
}

static struct npu_list *index_bucket(struct npu_index *index, uint64_t key)
{
	return &index->buckets[key & index->mask];
}

static void init_buckets(struct npu_list *buckets, size_t count)
{
	for (size_t i = 0; i < count; i += 8) {
		for (size_t k = 0; k < 8; k++)
			npu_list_init(&buckets[i + k]);
	}
}

/* Without memory the chains just get longer. */
static void index_grow(struct npu_index *index)
{
	size_t size = (index->mask + 1) * 8;
	struct npu_list *buckets = malloc(size * sizeof(*buckets));
	struct npu_index_link *link;

	if (!buckets)
		return;
	init_buckets(buckets, size);
	for (size_t i = 0; i <= index->mask; i++) {
		while ((link = npu_list_pop(&index->buckets[i],
					    struct npu_index_link, chain)))
			npu_list_append(&buckets[link->key & (size - 1)],
					&link->chain);
	}
	index_free_buckets(index);
	index->buckets = buckets;
	index->mask = size - 1;
}

static void index_add(struct npu_index *index, struct npu_index_link *link,
		      uint64_t key)
{
	if (index->count++ > index->mask + 1)
		index_grow(index);
	link->key = key;
	npu_list_append(index_bucket(index, key), &link->chain);
}

/* Different contexts have different keys. */
static uint64_t context_key(const void *context)
{
	return npu_hash_mix((uintptr_t) context);
}

static struct npu_index_link *index_find(struct npu_index *index, uint64_t key)
{
	struct npu_index_link *link;

	npu_list_foreach (link, index_bucket(index, key), chain) {
		if (link->key == key)
			return link;
	}
	return NULL;
}

static bool index_covers(const struct npu_index *index,
			 const struct npu_selector *selector)
{
	return !(selector->ignore & ~index->ignore) &&
	       (selector->source || !index->directed);
}

static void index_widen(struct npu_index *index,
			const struct npu_selector *selector)
{
	index->ignore |= selector->ignore;
	index->directed = index->directed && selector->source;
}

/* How many bits it would ignore if it served the selector too. */
static int width_with(const struct npu_index *index,
		      const struct npu_selector *selector)
{
	return __builtin_popcountll(index->ignore | selector->ignore) +
	       (index->directed && selector->source ? 0 : SOURCE_BITS);
}

/* Of equals, one that need not be widened. */
static struct npu_index *narrowest(struct npu_index *indexes, size_t count,
				   const struct npu_selector *selector)
{
	struct npu_index *best = indexes;
	int least = INT_MAX, cost;

	for (size_t i = 0; i < count; i++) {
		cost = 2 * width_with(&indexes[i], selector) +
		       !index_covers(&indexes[i], selector);
		if (cost < least) {
			least = cost;
			best = &indexes[i];
		}
	}
	return best;
}

/*
 * The index that has the selector's pattern, or an empty one that takes it on.
 * Failing that, the one that suits best, which the caller may have to widen.
 */
static struct npu_index *index_for(struct npu_index *indexes, size_t count,
				   const struct npu_selector *selector)
{
	struct npu_index *index, *empty = NULL;
	bool directed = selector->source;

	for (index = indexes; index < indexes + count; index++) {
		if (index->count && index->ignore == selector->ignore &&
		    index->directed == directed)
			return index;
		if (!index->count && !empty)
			empty = index;
	}
	if (!empty)
		return narrowest(indexes, count, selector);
	empty->ignore = selector->ignore;
	empty->directed = directed;
	return empty;
}

void npu_matcher_init(struct npu_matcher *matcher)
{
	*matcher = (struct npu_matcher){0};
	npu_list_init(&matcher->fresh);
	npu_list_init(&matcher->passed);
	npu_list_init(&matcher->unexpected);
	index_init(&matcher->contexts);
	index_init(&matcher->claims);
	for (size_t i = 0; i < NPU_POSTED_INDEXES; i++)
		index_init(&matcher->posted_indexes[i]);
	for (size_t i = 0; i < NPU_UNEXPECTED_INDEXES; i++) {
		index_init(&matcher->unexpected_indexes[i]);
		matcher->indexed_up_to[i] = &matcher->unexpected;
	}
}

void npu_matcher_destroy(struct npu_matcher *matcher)
{
	index_free_buckets(&matcher->contexts);
	index_free_buckets(&matcher->claims);
	for (size_t i = 0; i < NPU_POSTED_INDEXES; i++)
		index_free_buckets(&matcher->posted_indexes[i]);
	for (size_t i = 0; i < NPU_UNEXPECTED_INDEXES; i++)
		index_free_buckets(&matcher->unexpected_indexes[i]);
}

static void index_posted(struct npu_posted *posted)
{
	index_add(posted->index, &posted->link,
		  index_key(posted->index, posted->selector.tag,
			    posted->selector.source));
}

/* Oldest first, which keeps the chains in order. */
static void widen_posted(struct npu_matcher *matcher, struct npu_index *index,
			 const struct npu_selector *selector)
{
	struct npu_posted *posted;

	index_widen(index, selector);
	npu_list_foreach (posted, &matcher->passed, order) {
		if (posted->index != index)
			continue;
		npu_index_remove(index, &posted->link);
		index_posted(posted);
	}
}

static void pass_over(struct npu_matcher *matcher, struct npu_posted *posted)
{
	size_t *used = &matcher->posted_indexes_used;
	struct npu_index *index = index_for(
		matcher->posted_indexes, npu_min(*used + 1, NPU_POSTED_INDEXES),
		&posted->selector);

	*used += index == matcher->posted_indexes + *used;
	if (!index_covers(index, &posted->selector))
		widen_posted(matcher, index, &posted->selector);
	npu_list_remove(&posted->order);
	npu_list_append(&matcher->passed, &posted->order);
	posted->matcher = matcher;
	posted->number = ++matcher->last_number;
	posted->index = index;
	index_posted(posted);
	index_add(&matcher->contexts, &posted->by_context,
		  context_key(posted->context));
}

/* The older of best and the chain's first match. */
static struct npu_posted *search_chain(struct npu_list *chain, uint64_t tag,
				       uint64_t source, struct npu_posted *best)
{
	struct npu_posted *posted;

	npu_list_foreach (posted, chain, link.chain) {
		if (npu_selector_matches(&posted->selector, tag, source))
			return best && best->number < posted->number ? best :
								       posted;
	}
	return best;
}

/* Remembers a miss. */
static struct npu_posted *search_passed(struct npu_matcher *matcher,
					uint64_t tag, uint64_t source)
{
	struct npu_index *index = matcher->posted_indexes;
	size_t *used = &matcher->posted_indexes_used;
	struct npu_posted *posted = NULL;

	while (*used && !index[*used - 1].count)
		--*used;
	for (; index < matcher->posted_indexes + *used; index++) {
		if (index->count)
			posted = search_chain(
				index_bucket(index,
					     index_key(index, tag, source)),
				tag, source, posted);
	}
	if (posted)
		return posted;
	matcher->miss.tag = tag;
	matcher->miss.source = source;
	matcher->miss.last_number = matcher->last_number;
	return NULL;
}

/* Where the receive leaves a choice, the last message is the likeliest. */
void npu_posted_foresee(struct npu_matcher *matcher,
			const struct npu_selector *selector)
{
	if (matcher->miss.last_number == matcher->last_number &&
	    npu_selector_matches(selector, matcher->miss.tag,
				 matcher->miss.source))
		return;
	search_passed(matcher, selector->tag,
		      selector->source ? selector->source :
					 matcher->miss.source);
}

struct npu_posted *npu_posted_search(struct npu_matcher *matcher, uint64_t tag,
				     uint64_t source)
{
	struct npu_posted *posted = search_passed(matcher, tag, source);

	if (posted)
		return posted;
	npu_list_foreach_safe (posted, &matcher->fresh, order) {
		if (npu_selector_matches(&posted->selector, tag, source))
			return posted;
		pass_over(matcher, posted);
	}
	return NULL;
}

struct npu_posted *npu_posted_with_context(struct npu_matcher *matcher,
					   const void *context)
{
	struct npu_index_link *link =
		index_find(&matcher->contexts, context_key(context));
	struct npu_posted *posted;

	if (link)
		return container_of(link, struct npu_posted, by_context);
	npu_list_foreach_safe (posted, &matcher->fresh, order) {
		if (posted->context == context)
			return posted;
		pass_over(matcher, posted);
	}
	return NULL;
}

int npu_posted_each(struct npu_matcher *matcher,
		    int (*visit)(struct npu_posted *posted, void *arg),
		    void *arg)
{
	struct npu_list *lists[] = {&matcher->passed, &matcher->fresh};
	struct npu_posted *posted;
	int ret;

	for (size_t i = 0; i < count_of(lists); i++) {
		npu_list_foreach_safe (posted, lists[i], order) {
			ret = visit(posted, arg);
			if (ret)
				return ret;
		}
	}
	return 0;
}

void npu_unexpected_add(struct npu_matcher *matcher,
			struct npu_unexpected *message)
{
	message->indexed = 0;
	npu_list_append(&matcher->unexpected, &message->order);
}

static struct npu_unexpected *
search_indexed(struct npu_matcher *matcher, size_t which,
	       const struct npu_selector *selector)
{
	struct npu_index *index = &matcher->unexpected_indexes[which];
	struct npu_list *chain = index_bucket(
		index, index_key(index, selector->tag, selector->source));
	struct npu_unexpected *message;
	struct npu_index_link *link;

	npu_list_foreach (link, chain, chain) {
		message = container_of((link - which), struct npu_unexpected,
				       links);
		if (npu_selector_matches(selector, message->tag,
					 message->source))
			return message;
	}
	for (struct npu_list *at = matcher->indexed_up_to[which]->next;
	     at != &matcher->unexpected; at = at->next) {
		message = container_of(at, struct npu_unexpected, order);
		if (npu_selector_matches(selector, message->tag,
					 message->source))
			return message;
		index_add(index, &message->links[which],
			  index_key(index, message->tag, message->source));
		message->indexed |= 1U << which;
		matcher->indexed_up_to[which] = at;
	}
	return NULL;
}

static void unindex(struct npu_matcher *matcher, size_t which,
		    struct npu_unexpected *message)
{
	npu_index_remove(&matcher->unexpected_indexes[which],
			 &message->links[which]);
	message->indexed &= ~(1U << which);
	if (matcher->indexed_up_to[which] == &message->order)
		matcher->indexed_up_to[which] = message->order.prev;
}

struct npu_unexpected *npu_unexpected_find(struct npu_matcher *matcher,
					   const struct npu_selector *selector)
{
	struct npu_index *index = index_for(matcher->unexpected_indexes,
					    NPU_UNEXPECTED_INDEXES, selector);
	size_t which = (size_t) (index - matcher->unexpected_indexes);

	/* Searches will fill it again, with the new keys. */
	if (!index_covers(index, selector)) {
		while (index->count)
			unindex(matcher, which,
				container_of(matcher->indexed_up_to[which],
					     struct npu_unexpected, order));
		index_widen(index, selector);
	}
	return search_indexed(matcher, which, selector);
}

void npu_unexpected_remove(struct npu_matcher *matcher,
			   struct npu_unexpected *message)
{
	while (message->indexed)
		unindex(matcher, (size_t) __builtin_ctz(message->indexed),
			message);
	npu_list_remove(&message->order);
}

void npu_claimed_add(struct npu_matcher *matcher,
		     struct npu_unexpected *message, const void *context)
{
	npu_unexpected_remove(matcher, message);
	index_add(&matcher->claims, message->links, context_key(context));
}

struct npu_unexpected *npu_claimed_find(struct npu_matcher *matcher,
					const void *context)
{
	struct npu_index_link *link =
		index_find(&matcher->claims, context_key(context));

	return link ? container_of(link, struct npu_unexpected, links) : NULL;
}

void npu_claimed_remove(struct npu_matcher *matcher,
			struct npu_unexpected *message)
{
	npu_index_remove(&matcher->claims, message->links);
}
