/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "npu_match.h"
#include "util/hash.h"
#include <stdlib.h>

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
			  const void *source)
{
	return npu_hash_mix(npu_hash_mix(tag & ~index->ignore) +
			    (index->directed ? (uintptr_t) source : 0));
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
		      uint64_t tag, const void *source)
{
	if (index->count++ > index->mask + 1)
		index_grow(index);
	link->key = index_key(index, tag, source);
	npu_list_append(index_bucket(index, link->key), &link->chain);
}

/* The index that has the selector's pattern, or an empty one that takes it on;
 * else NULL. */
static struct npu_index *index_for(struct npu_index *indexes,
				   const struct npu_selector *selector)
{
	struct npu_index *index, *empty = NULL;
	bool directed = selector->source;

	for (index = indexes; index < indexes + NPU_MATCH_PATTERNS; index++) {
		if (index->count && index->ignore == selector->ignore &&
		    index->directed == directed)
			return index;
		if (!index->count && !empty)
			empty = index;
	}
	if (empty) {
		empty->ignore = selector->ignore;
		empty->directed = directed;
	}
	return empty;
}

void npu_matcher_init(struct npu_matcher *matcher)
{
	npu_list_init(&matcher->fresh);
	npu_list_init(&matcher->passed);
	npu_list_init(&matcher->unexpected);
	npu_list_init(&matcher->odd);
	matcher->last_number = matcher->miss.last_number = 0;
	for (size_t i = 0; i < NPU_MATCH_PATTERNS; i++) {
		index_init(&matcher->posted_indexes[i]);
		index_init(&matcher->unexpected_indexes[i]);
		matcher->indexed_up_to[i] = &matcher->unexpected;
	}
}

void npu_matcher_destroy(struct npu_matcher *matcher)
{
	for (size_t i = 0; i < NPU_MATCH_PATTERNS; i++) {
		index_free_buckets(&matcher->posted_indexes[i]);
		index_free_buckets(&matcher->unexpected_indexes[i]);
	}
}

static void pass_over(struct npu_matcher *matcher, struct npu_posted *posted)
{
	npu_list_remove(&posted->order);
	npu_list_append(&matcher->passed, &posted->order);
	posted->number = ++matcher->last_number;
	posted->index = index_for(matcher->posted_indexes, &posted->selector);
	if (posted->index)
		index_add(posted->index, &posted->link, posted->selector.tag,
			  posted->selector.source);
	else
		npu_list_append(&matcher->odd, &posted->link.chain);
}

/* The older of best and the chain's first match. */
static struct npu_posted *search_chain(struct npu_list *chain, uint64_t tag,
				       const void *source,
				       struct npu_posted *best)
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
					uint64_t tag, const void *source)
{
	struct npu_posted *posted =
		search_chain(&matcher->odd, tag, source, NULL);
	struct npu_index *index;

	for (index = matcher->posted_indexes;
	     index < matcher->posted_indexes + NPU_MATCH_PATTERNS; index++) {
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
				     const void *source)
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
		index_add(index, &message->links[which], message->tag,
			  message->source);
		message->indexed |= 1U << which;
		matcher->indexed_up_to[which] = at;
	}
	return NULL;
}

struct npu_unexpected *npu_unexpected_find(struct npu_matcher *matcher,
					   const struct npu_selector *selector)
{
	struct npu_index *index =
		index_for(matcher->unexpected_indexes, selector);
	struct npu_unexpected *message;

	if (index)
		return search_indexed(
			matcher, (size_t) (index - matcher->unexpected_indexes),
			selector);
	npu_list_foreach (message, &matcher->unexpected, order) {
		if (npu_selector_matches(selector, message->tag,
					 message->source))
			return message;
	}
	return NULL;
}

void npu_unexpected_remove(struct npu_matcher *matcher,
			   struct npu_unexpected *message)
{
	for (size_t i = 0; i < NPU_MATCH_PATTERNS; i++) {
		if (!(message->indexed & 1U << i))
			continue;
		npu_list_remove(&message->links[i].chain);
		matcher->unexpected_indexes[i].count--;
		if (matcher->indexed_up_to[i] == &message->order)
			matcher->indexed_up_to[i] = message->order.prev;
	}
	npu_list_remove(&message->order);
}
