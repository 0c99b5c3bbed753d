/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The matcher against two plain lists. */
#include "../../prov/npu/npu_match.h"
#include "support/check.h"

#define ENTRIES 300
#define STEPS	60000

struct world {
	struct npu_matcher matcher;
	struct npu_posted *posted[ENTRIES];
	struct npu_unexpected *unexpected[ENTRIES];
	size_t posted_count, unexpected_count;
	size_t patterns, tags, matches;
};

static const uint64_t ignores[] = {0, 1ULL << 60, 3, 0xf0, UINT64_MAX, 5};
static const char sources[3];

TestSuite(match, .fini = check_no_leaks);

static bool model_matches(const struct npu_selector *selector, uint64_t tag,
			  const void *source)
{
	return (selector->tag | selector->ignore) == (tag | selector->ignore) &&
	       (!selector->source || selector->source == source);
}

static uint64_t random_tag(const struct world *world)
{
	return random_below(world->tags) | (uint64_t) random_below(2) << 60;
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
	const void *source = &sources[random_below(LENGTH(sources))];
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
		random_tag(world), ignores[random_below(world->patterns)],
		random_below(2) ? &sources[random_below(LENGTH(sources))] :
				  NULL};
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
		npu_posted_add(&world->matcher, posted);
		world->posted[world->posted_count++] = posted;
	}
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
