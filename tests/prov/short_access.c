/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Short reads and writes of ordinary memory, which go by frames or by the
 * kernel. Both ways are tried within the first few of each size. */
#include "support/harness.h"

#define SPAN   (64 * KIB)
#define ROUNDS 24

static struct node *a, *b;

SUITE(short_access);

Test(short_access, either_way_moves_the_bytes_and_raises_the_counters)
{
	char *model = scratch(SPAN), *buf = scratch(SPAN);
	struct region *region;
	uint64_t count = 0;
	struct stats stats;

	node_pair(&a, &b, OPTS(.counters = true));
	region = region_open(b, MEMORY_HEAP, SPAN, REMOTE_ACCESS);
	for (size_t most = 16; most <= EAGER_SIZE; most *= 2) {
		for (int i = 0; i < ROUNDS; i++) {
			size_t len = most - random_below(most / 2),
			       at = random_below(SPAN - len + 1);

			fill(model + at, len, ++count);
			post(write_with(a, model + at, len, at, region->key,
					CTX(1), FI_COMPLETION));
			check(expect_done(a->tx_cq, CTX(1)).flags & FI_WRITE);
			at = random_below(SPAN - len + 1);
			post(read_with(a, buf, len, at, region->key, CTX(2),
				       FI_COMPLETION));
			check(expect_done(a->tx_cq, CTX(2)).flags & FI_READ);
			check_ok(memcmp(buf, model + at, len));
		}
	}
	check_ok(memcmp(region->buf, model, SPAN));
	expect_count(a->cntr[CNTR_WRITE], count);
	expect_count(a->cntr[CNTR_READ], count);
	expect_count(b->cntr[CNTR_REMOTE_WRITE], count);
	expect_count(b->cntr[CNTR_REMOTE_READ], count);
	stats = node_close(a);
	check(stats.link && (stats.cma || !path_is("ring")));
}

static void check_refused(size_t len, uint64_t addr, uint64_t key, int err)
{
	post(write_with(a, patterned(len, 1), len, addr, key, NULL,
			FI_COMPLETION));
	expect_error(a->tx_cq, NULL, err);
}

static void read_once(size_t len, uint64_t key)
{
	post(read_with(a, scratch(len), len, 0, key, NULL, FI_COMPLETION));
	expect_done(a->tx_cq, NULL);
}

/* Above EAGER_SIZE it is always the kernel's way. */
Test(short_access, neither_way_passes_bounds_rights_or_a_close)
{
	struct region *open, *readable;

	node_pair(&a, &b, OPTS(0));
	for (size_t len = 100; len < 2 * EAGER_SIZE; len *= 15) {
		open = region_open(b, MEMORY_HEAP, SPAN, REMOTE_ACCESS);
		readable = region_open(b, MEMORY_HEAP, SPAN, FI_REMOTE_READ);
		for (int i = 0; i < ROUNDS; i++) {
			read_once(len, readable->key);
			check_refused(len, 0, readable->key, FI_EACCES);
			read_once(len, open->key);
			check_refused(len, SPAN - len + 1, open->key,
				      FI_EACCES);
		}
		region_deregister(open);
		for (int i = 0; i < ROUNDS; i++)
			check_refused(len, 0, open->key, FI_ENOKEY);
		check_zero(open->buf, SPAN);
		check_zero(readable->buf, SPAN);
	}
}
