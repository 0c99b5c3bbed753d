/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Order and completion levels, above all where two routes could overtake. */
#include "support/harness.h"

static struct node *a, *b;

SUITE(order);

Test(order, sends_of_mixed_sizes_match_in_order)
{
	enum {
		COUNT = 200,
		MAX = 100 * KIB
	};
	struct fi_cq_err_entry entry;
	char *out = scratch(MAX), *in = scratch(MAX);

	node_pair(&a, &b, OPTS(.selective = true, .rx_flags = FI_COMPLETION));
	for (size_t i = 0; i < COUNT; i++) {
		if (i % 2)
			post(fi_trecv(b->ep, in, MAX, NULL, FI_ADDR_UNSPEC, 0,
				      1, CTX(i / 2)));
		post(fi_tsenddata(a->ep, out, random_len(MAX), NULL, i, a->peer,
				  i % 2, NULL));
	}
	for (size_t i = COUNT / 2; i < COUNT; i++)
		post(fi_trecv(b->ep, in, MAX, NULL, FI_ADDR_UNSPEC, 0, 1,
			      CTX(i)));
	for (size_t i = 0; i < COUNT; i++) {
		wait_until(poll_entry(b->rx_cq, &entry, NULL));
		check_ok(entry.err);
		check_eq(entry.data, entry.op_context);
	}
}

/* Two views of the same 16 bytes: the wide one always goes as a frame. */
union cell {
	__uint128_t wide;
	uint64_t narrow;
};

MEMORY_TEST(order, atomics_keep_theirs_between_frames_and_stores)
{
	enum {
		COUNT = 2000
	};
	union cell *operands = scratch(COUNT * sizeof(*operands));
	union cell *results = scratch(COUNT * sizeof(*results));
	uint64_t *expected = scratch(COUNT * sizeof(*expected));
	uint64_t value = 0, reads = 0, key;

	node_pair(&a, &b, OPTS(.selective = true, .counters = true));
	key = region_open(b, memory, sizeof(union cell), REMOTE_ACCESS)->key;
	for (size_t i = 0; i < COUNT; i++) {
		enum fi_datatype type =
			random_below(3) ? FI_UINT64 : FI_UINT128;
		enum fi_op op = (enum fi_op[]){FI_ATOMIC_READ, FI_ATOMIC_WRITE,
					       FI_SUM}[random_below(3)];

		operands[i].narrow = i + 1;
		if (op == FI_ATOMIC_READ || random_below(2)) {
			expected[reads] = value;
			post(fi_fetch_atomic(a->ep, &operands[i], 1, NULL,
					     &results[reads], NULL, a->peer, 0,
					     key, type, op, NULL));
			reads++;
		} else {
			post(fi_inject_atomic(a->ep, &operands[i], 1, a->peer,
					      0, key, type, op));
		}
		if (op != FI_ATOMIC_READ)
			value = (op == FI_SUM ? value : 0) + i + 1;
		if (!random_below(8))
			progress();
	}
	expect_count(a->cntr[CNTR_READ], reads);
	for (size_t i = 0; i < reads; i++)
		check_eq(results[i].narrow, expected[i]);
}

/* A pair that has exchanged everything that first contact needs. */
static struct region *warm_region(enum memory memory, size_t len)
{
	struct region *region = region_open(b, memory, len, REMOTE_ACCESS);
	uint64_t zero = 0;

	post(write_with(a, &zero, 8, 0, region->key, NULL,
			FI_COMPLETION | FI_DELIVERY_COMPLETE));
	expect_done(a->tx_cq, NULL);
	return region;
}

MEMORY_TEST(order, a_fenced_store_waits_for_the_write_before_it)
{
	struct region *data, *flag;

	node_pair(&a, &b, OPTS(.selective = true));
	data = warm_region(memory, MIB);
	flag = warm_region(MEMORY_MAPPED, 8);
	for (uint64_t len = 8; len <= MIB; len *= 4) {
		volatile uint64_t *raised = flag->buf;

		note("%zu bytes", (size_t) len);
		post(write_with(a, patterned(len, len), len, 0, data->key, NULL,
				0));
		post(write_with(a, &len, 8, 0, flag->key, NULL,
				FI_FENCE | FI_INJECT));
		wait_until(*raised == len);
		check_pattern(data->buf, len, len);
	}
}

MEMORY_TEST(order, a_fence_holds_back_later_operations_too)
{
	uint64_t values[] = {1, 2, 3}, seen = 0;
	struct region *region;
	__uint128_t wide = 9;

	node_pair(&a, &b, OPTS(.selective = true, .counters = true));
	region = warm_region(memory, 32);
	post(fi_inject_atomic(a->ep, &wide, 1, a->peer, 0, region->key,
			      FI_UINT128, FI_ATOMIC_WRITE));
	post(write_with(a, &values[0], 8, 16, region->key, NULL, FI_FENCE));
	post(fi_inject_write(a->ep, &values[1], 8, a->peer, 0, region->key));
	post(read_with(a, &seen, 8, 0, region->key, &seen,
		       FI_FENCE | FI_COMPLETION));
	post(write_with(a, &values[2], 8, 0, region->key, NULL, FI_FENCE));
	expect_done(a->tx_cq, &seen);
	check_eq(seen, 2);
	expect_count(b->cntr[CNTR_REMOTE_WRITE], 5);
	check_eq(*(uint64_t *) region->buf, 3);
}

MEMORY_TEST(order, a_fenced_send_follows_the_write_before_it)
{
	struct region *region;

	node_pair(&a, &b, OPTS(.selective = true));
	region = region_open(b, memory, 4 * MIB, REMOTE_ACCESS);
	for (size_t len = 4 * MIB; len; len /= 32) {
		post(recv_with(b, NULL, 0, NULL, FI_COMPLETION));
		post(write_with(a, patterned(len, len), len, 0, region->key,
				NULL, 0));
		post(send_with(a, NULL, 0, NULL, FI_FENCE));
		expect_done(b->rx_cq, NULL);
		check_pattern(region->buf, len, len);
	}
}

Test(order, a_fenced_store_waits_for_a_large_send)
{
	char *in = scratch(MIB);
	struct region *flag;
	uint64_t one = 1;

	node_pair(&a, &b, OPTS(.selective = true));
	flag = warm_region(MEMORY_MAPPED, 8);
	post(recv_with(b, in, MIB, NULL, 0));
	post(send_with(a, patterned(MIB, 1), MIB, NULL, 0));
	post(write_with(a, &one, 8, 0, flag->key, NULL, FI_FENCE));
	wait_until(*(volatile uint64_t *) flag->buf);
	check_pattern(in, MIB, 1);
}

/* Progress comes in single steps, so that an early completion is seen early. */
static void complete_step_by_step(void)
{
	struct waiter waiter = WAITER("the completion");
	struct fi_cq_err_entry entry;

	drive_nothing();
	while (!poll_entry(a->tx_cq, &entry, NULL)) {
		wait_step(&waiter);
		if (waiter.steps % 4 == 0)
			fi_cq_read(b->rx_cq, NULL, 0);
	}
	check_ok(entry.err);
	node_drive(a, true);
	node_drive(b, true);
}

MEMORY_TEST(order, delivery_complete_means_the_bytes_are_there)
{
	struct region *region;

	node_pair(&a, &b, OPTS(.tx_flags = FI_DELIVERY_COMPLETE));
	region = region_open(b, memory, MIB, REMOTE_ACCESS);
	for (size_t len = 8; len <= MIB; len *= 4) {
		note("%zu bytes", len);
		post(fi_write(a->ep, patterned(len, 1), len, NULL, a->peer, 0,
			      region->key, NULL));
		complete_step_by_step();
		check_pattern(region->buf, len, 1);

		post(fi_recv(b->ep, region->buf, len, NULL, FI_ADDR_UNSPEC,
			     NULL));
		post(fi_send(a->ep, patterned(len, 2), len, NULL, a->peer,
			     NULL));
		complete_step_by_step();
		check_pattern(region->buf, len, 2);

		post(fi_atomic(a->ep, patterned(8, 3), 1, NULL, a->peer, 0,
			       region->key, FI_UINT64, FI_ATOMIC_WRITE, NULL));
		complete_step_by_step();
		check_pattern(region->buf, 8, 3);
	}
}

/* MPICH sends everything so, and a small MPI_Send must not await its receive.
 */
Test(order, delivery_complete_needs_no_posted_receive)
{
	node_pair(&a, &b, OPTS(.tx_flags = FI_DELIVERY_COMPLETE));
	post(fi_tsend(a->ep, "x", 1, NULL, a->peer, 1, CTX(1)));
	expect_done(a->tx_cq, CTX(1));
}

Test(order, match_complete_awaits_the_receive)
{
	char in;

	node_pair(&a, &b, OPTS(0));
	post(send_with(a, "x", 1, CTX(1), FI_MATCH_COMPLETE));
	expect_quiet(a->tx_cq);
	post(recv_with(b, &in, 1, CTX(2), 0));
	expect_done(a->tx_cq, CTX(1));
	expect_done(b->rx_cq, CTX(2));
}

#define FLAG_ROUNDS 200000

/* Raises the other side's flag, and after the completion looks at its own. */
static void raise_and_look(struct channel *other, size_t width, bool leads)
{
	/* A lock would be a fence. */
	struct node *node = node_open(OPTS(.tx_flags = FI_DELIVERY_COMPLETE,
					   .threading = FI_THREAD_DOMAIN));
	struct region *flag =
		region_open(node, MEMORY_MAPPED, 8, REMOTE_ACCESS);
	uint32_t *seen = scratch((FLAG_ROUNDS + 1) * sizeof(*seen));
	uint32_t *theirs = scratch((FLAG_ROUNDS + 1) * sizeof(*theirs));
	struct fi_cq_tagged_entry entry;
	uint64_t key;

	node_connect(node, other);
	key = channel_swap(other, flag->key);
	for (uint64_t round = 0; round <= FLAG_ROUNDS; round++) {
		post(fi_write(node->ep, &round, width, NULL, node->peer, 0, key,
			      NULL));
		wait_until(fi_cq_read(node->tx_cq, &entry, 1) == 1);
		seen[round] = (uint32_t) * (volatile uint64_t *) flag->buf;
		/* Keeps the two in step, and alive to the end. */
		if (round % 5000 == 0)
			channel_barrier(other);
	}
	if (!leads) {
		channel_send(other, seen, (FLAG_ROUNDS + 1) * sizeof(*seen));
		return;
	}
	channel_recv(other, theirs, (FLAG_ROUNDS + 1) * sizeof(*theirs));
	/* The first write that this side missed must have seen this one. */
	for (uint32_t round = 1; round <= FLAG_ROUNDS; round++)
		check(seen[round] == FLAG_ROUNDS ||
		      theirs[seen[round] + 1] >= round);
}

static void follow(struct channel *parent, void *width)
{
	raise_and_look(parent, (uintptr_t) width, false);
}

/* Both would miss if a store could complete from the CPU's store buffer. */
Test(order, of_two_delivered_writes_one_sees_the_other)
{
	if (!path_is("ring"))
		cr_skip_test("only peers on a ring map memory");
	for (size_t width = 4; width <= 8; width *= 2)
		raise_and_look(child_start(follow, CTX(width)), width, true);
}
