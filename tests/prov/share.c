/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Long reads and writes which the target may help with. */
#include "support/harness.h"
#include "util/chooser.h"

#define SPAN	  (17 * MIB)
#define GUARD	  64
#define DELIVERED (FI_COMPLETION | FI_DELIVERY_COMPLETE)

SUITE(share);

static void write_and_read(struct node *node, uint64_t key, char *buf,
			   size_t len, uint64_t id)
{
	uint64_t addr = GUARD + random_below(8 * KIB);
	char *back = buf + SPAN;

	note("access %zu, of %zu bytes", (size_t) id, len);
	post(write_with(node, memset(buf, 0, len + 2 * GUARD), len + 2 * GUARD,
			addr - GUARD, key, CTX(1), DELIVERED));
	expect_done(node->tx_cq, CTX(1));
	buf += random_below(8 * KIB);
	post(write_with(node, fill(buf, len, id), len, addr, key, CTX(2),
			DELIVERED));
	expect_done(node->tx_cq, CTX(2));
	memset(buf, 0, len);
	memset(back, 0xff, len + 2 * GUARD);
	memset(back + len + 2 * GUARD, 0, GUARD);
	post(read_with(node, back, len + 2 * GUARD, addr - GUARD, key, CTX(3),
		       FI_COMPLETION));
	expect_done(node->tx_cq, CTX(3));
	check_zero(back, GUARD);
	check_pattern(back + GUARD, len, id);
	check_zero(back + GUARD + len, 2 * GUARD);
}

static void poll_as_target(struct channel *parent, void *memory)
{
	struct node *node = node_open(OPTS(0));
	struct stats stats;

	node_connect(node, parent);
	channel_swap(parent, region_open(node, *(enum memory *) memory, SPAN,
					 REMOTE_ACCESS)
				     ->key);
	/* One opens the link, and one follows the accesses. */
	for (int i = 0; i < 2; i++) {
		post(fi_recv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		expect_done(node->rx_cq, NULL);
	}
	channel_barrier(parent);
	stats = node_close(node);
	channel_swap(parent, stats.mte + stats.cma);
}

/* Returns the bytes that the target copied itself. */
static uint64_t access_polling_target(enum memory memory, enum memory remote)
{
	struct channel *child = child_start(poll_as_target, &remote);
	struct node *node = node_open(OPTS(0));
	char *buf = region_open(node, memory, 2 * SPAN, 0)->buf;
	uint64_t key, copied;

	node_connect(node, child);
	key = channel_swap(child, 0);
	post(fi_inject(node->ep, NULL, 0, node->peer));
	/* So long that even a target on the same core gets its turn. */
	if (path_is("ring"))
		write_and_read(node, key, buf, 16 * MIB, 99);
	for (size_t i = 1; i <= (path_is("ring") ? 20 : 2); i++)
		write_and_read(node, key, buf, 64 * KIB + random_below(MIB), i);
	post(fi_inject(node->ep, NULL, 0, node->peer));
	channel_barrier(child);
	copied = channel_swap(child, 0);
	child_finish(child);
	node_close(node);
	return copied;
}

MEMORY_TEST(share, a_polling_target_copies_a_part)
{
	/* On a busy machine it may miss every offer of a run. */
	wait_until(access_polling_target(memory, MEMORY_HEAP) ||
		   !path_is("ring"));
	wait_until(access_polling_target(memory, MEMORY_MAPPED) ||
		   !path_is("ring"));
}

Test(share, a_passive_target_is_not_waited_for_nor_flooded)
{
	const size_t len = 64 * KIB;
	char *buf = scratch(2 * SPAN);
	struct region *region;
	struct node *a, *b;

	if (!path_is("ring"))
		cr_skip_test("the other links need the target's progress");
	node_pair(&a, &b, OPTS(0));
	region = region_open(b, MEMORY_HEAP, SPAN, REMOTE_ACCESS);
	check_delivery(a, b, 8);
	node_drive(b, false);
	for (size_t i = 1; i <= 400; i++)
		write_and_read(a, region->key, buf, len, i);
	check_ok(fi_inject(a->ep, buf, 8, a->peer));

	/* Offers that were withdrawn must not be acted on. */
	fill(buf, 2 * SPAN, 1);
	memset(region->buf, 0, SPAN);
	node_drive(b, true);
	post(recv_with(b, scratch(8), 8, NULL, FI_COMPLETION));
	expect_done(b->rx_cq, NULL);
	check_zero(region->buf, SPAN);
	check_pattern(buf, 2 * SPAN, 1);
	check_eq(node_close(b).cma, 0);
}

/* Returns the bytes of the offers that a chooser's first trial makes. */
static uint64_t bytes_offered(bool polls_between)
{
	struct region *region;
	struct node *a, *b;

	node_pair(&a, &b, OPTS(0));
	region = region_open(b, MEMORY_HEAP, MIB, REMOTE_ACCESS);
	check_delivery(a, b, 0);
	check_delivery(b, a, 0);
	node_drive(b, polls_between);
	for (int i = 0; i < NPU_CHOOSER_TRIAL; i++) {
		post(read_with(a, scratch(MIB), MIB, 0, region->key, NULL, 0));
		expect_done(a->tx_cq, NULL);
		progress_for(0);
	}
	return node_close(a).ring;
}

Test(share, a_target_that_comes_too_late_still_gets_offers)
{
	if (!path_is("ring"))
		cr_skip_test("the other links need the target's progress");
	check(bytes_offered(true) > bytes_offered(false));
}
