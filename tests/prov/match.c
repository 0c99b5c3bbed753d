/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The matcher against two plain lists. */
#include "core/match.h"
#include "support/check.h"

#define ENTRIES 300
#define STEPS	60000
#define SOURCES 3

struct world {
	struct npu_matcher matcher;
	struct npu_posted *posted[ENTRIES];
	struct npu_unexpected *unexpected[ENTRIES];
	size_t posted_count, unexpected_count;
	size_t patterns, tags, matches;
};

static const uint64_t ignores[] = {0, 1ULL << 60, 3, 0xf0, UINT64_MAX, 5};
static char contexts[ENTRIES];

TestSuite(match, .fini = check_no_leaks);

static bool model_matches(const struct npu_selector *selector, uint64_t tag,
			  uint64_t source)
{
	return (selector->tag | selector->ignore) == (tag | selector->ignore) &&
	       (!selector->source || selector->source == source);
}

static uint64_t random_tag(const struct world *world)
{
	return random_below(world->tags) | (uint64_t) random_below(2) << 60;
}

static uint64_t random_ignore(const struct world *world)
{
	size_t pattern = random_below(world->patterns);

	return pattern < LENGTH(ignores) ? ignores[pattern] : pattern;
}

static void drop_posted(struct world *world, size_t at)
{
	npu_posted_remove(world->posted[at]);
	free(world->posted[at]);
	for (world->posted_count--; at < world->posted_count; at++)
		world->posted[at] = world->posted[at + 1];
}

static void drop_unexpected(struct world *world, size_t at)
{
	npu_unexpected_remove(&world->matcher, world->unexpected[at]);
	free(world->unexpected[at]);
	for (world->unexpected_count--; at < world->unexpected_count; at++)
		world->unexpected[at] = world->unexpected[at + 1];
}

static void arrive(struct world *world)
{
	uint64_t source = 1 + random_below(SOURCES);
	uint64_t tag = random_tag(world);
	struct npu_posted *found =
		npu_posted_find(&world->matcher, tag, source);
	struct npu_unexpected *message;
	size_t at = 0;

	while (at < world->posted_count &&
	       !model_matches(&world->posted[at]->selector, tag, source))
		at++;
	check(found == (at < world->posted_count ? world->posted[at] : NULL));
	if (found) {
		world->matches++;
		drop_posted(world, at);
	} else if (world->unexpected_count < ENTRIES) {
		message = malloc(sizeof(*message));
		check(message);
		message->tag = tag;
		message->source = source;
		npu_unexpected_add(&world->matcher, message);
		world->unexpected[world->unexpected_count++] = message;
	}
}

static void receive(struct world *world, bool only_peeks)
{
	struct npu_selector selector = {
		random_tag(world), random_ignore(world),
		random_below(2) ? 1 + random_below(SOURCES) : 0};
	struct npu_unexpected *found =
		npu_unexpected_find(&world->matcher, &selector);
	struct npu_posted *posted;
	size_t at = 0;

	while (at < world->unexpected_count &&
	       !model_matches(&selector, world->unexpected[at]->tag,
			      world->unexpected[at]->source))
		at++;
	check(found ==
	      (at < world->unexpected_count ? world->unexpected[at] : NULL));
	if (only_peeks)
		return;
	if (found) {
		world->matches++;
		drop_unexpected(world, at);
	} else if (world->posted_count < ENTRIES) {
		posted = malloc(sizeof(*posted));
		check(posted);
		posted->selector = selector;
		posted->context = &contexts[random_below(ENTRIES)];
		npu_posted_add(&world->matcher, posted);
		world->posted[world->posted_count++] = posted;
	}
}

static void cancel(struct world *world)
{
	void *context = &contexts[random_below(ENTRIES)];
	struct npu_posted *found =
		npu_posted_with_context(&world->matcher, context);
	size_t at = 0;

	while (at < world->posted_count &&
	       world->posted[at]->context != context)
		at++;
	check(found == (at < world->posted_count ? world->posted[at] : NULL));
	if (found)
		drop_posted(world, at);
}

static void run(size_t patterns, size_t tags)
{
	struct world world = {.patterns = patterns, .tags = tags};
	size_t dice, arrivals;

	npu_matcher_init(&world.matcher);
	for (size_t step = 0; step < STEPS; step++) {
		/* Each side runs ahead in turn, so that both queues get long
		 * and empty again. */
		arrivals = step / 2000 % 2 ? 25 : 65;
		dice = random_below(100);
		if (dice < arrivals)
			arrive(&world);
		else if (dice < 97)
			receive(&world, dice >= 90);
		else if (dice < 98)
			cancel(&world);
		else if (world.posted_count)
			drop_posted(&world, random_below(world.posted_count));
	}
	check(world.matches > STEPS / 20);
	while (world.posted_count)
		drop_posted(&world, 0);
	while (world.unexpected_count)
		drop_unexpected(&world, 0);
	npu_matcher_destroy(&world.matcher);
}

Test(match, agrees_with_a_plain_list)
{
	for (size_t patterns = 1; patterns <= LENGTH(ignores); patterns++) {
		for (size_t tags = 2; tags <= 200; tags *= 10) {
			note("%zu ignore masks, %zu tags", patterns, tags);
			run(patterns, tags);
		}
	}
}

Test(match, agrees_with_a_plain_list_when_the_indexes_run_out)
{
	for (size_t tags = 20; tags <= 2000; tags *= 10) {
		note("%zu tags", tags);
		run(200, tags);
	}
}

/* The work of a search is the length of a chain, so that is what is counted. */

#define MANY	    20000
#define CHAIN_LIMIT 64

static size_t longest_chain(const struct npu_index *indexes, size_t count)
{
	const struct npu_index_link *link;
	size_t longest = 0, len;

	for (size_t i = 0; i < count; i++) {
		for (size_t k = 0; k <= indexes[i].mask; k++) {
			len = 0;
			npu_list_foreach (link, &indexes[i].buckets[k], chain)
				len++;
			longest = len > longest ? len : longest;
		}
	}
	return longest;
}

static size_t entries_in(const struct npu_index *indexes, size_t count)
{
	size_t sum = 0;

	while (count--)
		sum += indexes[count].count;
	return sum;
}

/* No two tags are alike under any mask. Together, single bits ignore all. */
static struct npu_selector nth_selector(size_t n, size_t masks)
{
	if (masks == 64)
		return (struct npu_selector){(n + 1) * 0x9e3779b97f4a7c15,
					     1ULL << n % 64, 0};
	return (struct npu_selector){n << 20, n % masks, 0};
}

static const size_t mask_counts[] = {8, 64, 1000, MANY};

Test(match, receives_with_many_ignore_masks_are_all_hashed)
{
	struct npu_posted *posted = calloc(MANY, sizeof(*posted));
	struct npu_matcher matcher;

	check(posted);
	for (size_t i = 0; i < LENGTH(mask_counts); i++) {
		note("%zu masks", mask_counts[i]);
		npu_matcher_init(&matcher);
		for (size_t n = 0; n < MANY; n++) {
			posted[n].selector = nth_selector(n, mask_counts[i]);
			posted[n].context = &posted[n];
			npu_posted_add(&matcher, &posted[n]);
		}
		check(!npu_posted_with_context(&matcher, contexts));
		check_eq(entries_in(matcher.posted_indexes, NPU_POSTED_INDEXES),
			 MANY);
		check(longest_chain(matcher.posted_indexes,
				    NPU_POSTED_INDEXES) < CHAIN_LIMIT);
		check_eq(matcher.contexts.count, MANY);
		check(longest_chain(&matcher.contexts, 1) < CHAIN_LIMIT);
		for (size_t n = MANY; n--; npu_posted_remove(&posted[n]))
			check(npu_posted_find(&matcher, posted[n].selector.tag,
					      1) == &posted[n]);
		npu_matcher_destroy(&matcher);
	}
	free(posted);
}

Test(match, messages_stay_hashed_under_many_ignore_masks)
{
	struct npu_unexpected *messages = calloc(MANY, sizeof(*messages));
	struct npu_selector selector;
	struct npu_matcher matcher;

	check(messages);
	for (size_t i = 0; i < LENGTH(mask_counts); i++) {
		note("%zu masks", mask_counts[i]);
		npu_matcher_init(&matcher);
		for (size_t n = 0; n < MANY; n++) {
			messages[n].tag = nth_selector(n, mask_counts[i]).tag;
			messages[n].source = 1;
			npu_unexpected_add(&matcher, &messages[n]);
		}
		for (size_t n = MANY; --n >= MANY / 2;) {
			selector = nth_selector(n, mask_counts[i]);
			check(npu_unexpected_find(&matcher, &selector) ==
			      &messages[n]);
			npu_unexpected_remove(&matcher, &messages[n]);
		}
		check(messages[MANY / 2 - 1].indexed);
		check(longest_chain(matcher.unexpected_indexes,
				    NPU_UNEXPECTED_INDEXES) < CHAIN_LIMIT);
		npu_matcher_destroy(&matcher);
	}
	free(messages);
}
