/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/harness.h"

static struct node *a, *b;

SUITE(cntr);

Test(cntr, add_set_and_wait)
{
	struct fid_cntr *cntr;

	a = node_open(OPTS(.counters = true, .wait = FI_WAIT_UNSPEC));
	cntr = a->cntr[CNTR_SEND];
	check_ok(fi_cntr_add(cntr, 5));
	check_ok(fi_cntr_add(cntr, 1ULL << 40));
	check_eq(fi_cntr_read(cntr), (1ULL << 40) + 5);
	check_ok(fi_cntr_set(cntr, 2));
	check_ok(fi_cntr_wait(cntr, 2, 0));
	check_eq(fi_cntr_wait(cntr, 3, 0), -FI_ETIMEDOUT);
	check_ok(fi_cntr_adderr(cntr, 3));
	check_eq(fi_cntr_readerr(cntr), 3);
	check_ok(fi_cntr_seterr(cntr, 1));
	check_eq(fi_cntr_readerr(cntr), 1);
	check_eq(fi_cntr_read(cntr), 2);
}

static void expect_counts(struct node *node, const uint64_t *counts)
{
	for (int i = 0; i < CNTR_COUNT; i++)
		wait_until(fi_cntr_read(node->cntr[i]) >= counts[i]);
	progress_for(5);
	for (int i = 0; i < CNTR_COUNT; i++) {
		note("counter %d", i);
		check_eq(fi_cntr_read(node->cntr[i]), counts[i]);
		check_eq(fi_cntr_readerr(node->cntr[i]), 0);
	}
}

MEMORY_TEST(cntr, each_operation_counts_once_at_both_ends)
{
	uint64_t *buf = scratch(4 * MIB), one = 1, old[2], key;

	node_pair(&a, &b, OPTS(.counters = true, .selective = true));
	key = region_open(b, memory, MIB, REMOTE_ACCESS)->key;
	post(fi_recv(b->ep, scratch(MIB), MIB, NULL, FI_ADDR_UNSPEC, NULL));
	post(fi_trecv(b->ep, scratch(8), 8, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	post(fi_send(a->ep, buf, MIB, NULL, a->peer, NULL));
	post(fi_tinject(a->ep, buf, 8, a->peer, 1));

	post(write_with(a, buf, MIB, 0, key, NULL, 0));
	post(write_with(a, buf, 8, 0, key, NULL, 0));
	post(fi_inject_write(a->ep, buf, 8, a->peer, 0, key));
	post(fi_inject_atomic(a->ep, &one, 1, a->peer, 0, key, FI_UINT64,
			      FI_SUM));
	post(fi_atomic(a->ep, buf, 8192, NULL, a->peer, 0, key, FI_UINT64,
		       FI_SUM, NULL));

	post(read_with(a, scratch(MIB), MIB, 0, key, NULL, 0));
	post(read_with(a, scratch(8), 8, 0, key, NULL, 0));
	post(fi_fetch_atomic(a->ep, &one, 1, NULL, &old[0], NULL, a->peer, 0,
			     key, FI_UINT64, FI_SUM, NULL));
	post(fi_compare_atomic(a->ep, &one, 1, NULL, &one, NULL, &old[1], NULL,
			       a->peer, 0, key, FI_UINT64, FI_CSWAP, NULL));

	expect_counts(
		a, (uint64_t[CNTR_COUNT]){
			   [CNTR_SEND] = 2, [CNTR_WRITE] = 5, [CNTR_READ] = 4});
	expect_counts(b, (uint64_t[CNTR_COUNT]){[CNTR_RECV] = 2,
						[CNTR_REMOTE_WRITE] = 5,
						[CNTR_REMOTE_READ] = 4});
	expect_quiet(a->tx_cq);
	expect_quiet(b->rx_cq);
}

MEMORY_TEST(cntr, one_bound_to_a_region_counts_writes_to_it)
{
	struct region *watched, *other;
	struct fid_cntr *cntr;
	uint64_t *words;

	node_pair(&a, &b, OPTS(0));
	watched = region_open(b, memory, 800, REMOTE_ACCESS);
	other = region_open(b, memory, 8, REMOTE_ACCESS);
	words = watched->buf;
	check_ok(fi_cntr_open(b->domain, &(struct fi_cntr_attr){0}, &cntr,
			      NULL));
	check_ok(fi_mr_bind(watched->mr, &cntr->fid, FI_REMOTE_WRITE));
	check_ok(fi_mr_enable(watched->mr));
	for (uint64_t i = 1; i < 100; i++) {
		post(fi_inject_write(a->ep, &i, 8, a->peer, 0, other->key));
		if (i % 2)
			post(fi_inject_write(a->ep, &i, 8, a->peer, 8 * i,
					     watched->key));
		else
			post(fi_inject_atomic(a->ep, &i, 1, a->peer, 8 * i,
					      watched->key, FI_UINT64, FI_SUM));
		expect_count(cntr, i);
		check_eq(words[i], i);
	}
	check_eq(fi_close(&cntr->fid), -FI_EBUSY);
	region_deregister(watched);
	check_ok(fi_close(&cntr->fid));
}

MEMORY_TEST(cntr, the_entry_for_cq_data_is_there_once_the_write_counts)
{
	struct fi_cq_tagged_entry entry;
	uint64_t *buf = scratch(MIB), key;

	node_pair(&a, &b, OPTS(.counters = true));
	key = region_open(b, memory, MIB, REMOTE_ACCESS)->key;
	for (uint64_t i = 1; i <= 6; i++) {
		post(fi_writedata(a->ep, buf, i % 2 ? 8 : MIB, NULL, i, a->peer,
				  0, key, NULL));
		expect_count(b->cntr[CNTR_REMOTE_WRITE], i);
		check_eq(fi_cq_read(b->rx_cq, &entry, 1), 1);
		check_eq(entry.data, i);
	}
	progress_for(5);
	check_eq(fi_cntr_read(b->cntr[CNTR_REMOTE_WRITE]), 6);
}

static void serve_region(struct channel *parent, void *memory)
{
	b = node_open(OPTS(0));
	node_connect(b, parent);
	channel_swap(parent,
		     region_open(b, *(enum memory *) memory, MIB, REMOTE_ACCESS)
			     ->key);
	channel_barrier(parent);
}

/* As MPICH flushes a window: one counter for both, and no look at the CQ. */
MEMORY_TEST(cntr, its_calls_alone_make_progress)
{
	struct channel *child = child_start(serve_region, &memory);
	char *in = scratch(MIB);
	struct fid_cntr *cntr;
	uint64_t key;

	a = node_open(OPTS(.selective = true, .disabled = true));
	check_ok(fi_cntr_open(
		a->domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC},
		&cntr, NULL));
	a->cntr[CNTR_READ] = cntr;
	check_ok(fi_ep_bind(a->ep, &cntr->fid, FI_READ | FI_WRITE));
	check_ok(fi_enable(a->ep));
	node_connect(a, child);
	key = channel_swap(child, 0);

	post(write_with(a, patterned(MIB, 1), MIB, 0, key, NULL,
			FI_DELIVERY_COMPLETE));
	node_drive(a, false);
	expect_count(cntr, 1);
	post(read_with(a, in, MIB, 0, key, NULL, 0));
	wait_until(fi_cntr_wait(cntr, 2, 0) == 0);
	check_pattern(in, MIB, 1);
	channel_barrier(child);
}

Test(cntr, failures_raise_the_error_count_alone)
{
	char in;

	node_pair(&a, &b, OPTS(.counters = true));
	post(fi_inject_write(a->ep, "x", 1, a->peer, 0, 404));
	post(fi_read(a->ep, &in, 1, NULL, a->peer, 0, 404, NULL));
	post(fi_recv(b->ep, &in, 1, NULL, FI_ADDR_UNSPEC, NULL));
	post(fi_inject(a->ep, "long", 4, a->peer));
	wait_until(fi_cntr_readerr(a->cntr[CNTR_WRITE]) == 1);
	wait_until(fi_cntr_readerr(a->cntr[CNTR_READ]) == 1);
	wait_until(fi_cntr_readerr(b->cntr[CNTR_RECV]) == 1);
	check_eq(fi_cntr_read(a->cntr[CNTR_WRITE]), 0);
	check_eq(fi_cntr_read(a->cntr[CNTR_READ]), 0);
	check_eq(fi_cntr_read(b->cntr[CNTR_RECV]), 0);
	check_eq(fi_cntr_read(b->cntr[CNTR_REMOTE_WRITE]), 0);
}

/* fi_cntr(3) forbids it, but upstream's own fi_multi_mr does it. */
Test(cntr, one_without_a_wait_object_can_be_waited_for)
{
	node_pair(&a, &b, OPTS(.counters = true, .wait = FI_WAIT_NONE));
	check_eq(fi_cntr_wait(b->cntr[CNTR_RECV], 1, 5), -FI_ETIMEDOUT);
	post(fi_recv(b->ep, scratch(1), 1, NULL, FI_ADDR_UNSPEC, NULL));
	post(fi_inject(a->ep, "x", 1, a->peer));
	expect_count(a->cntr[CNTR_SEND], 1);
	check_ok(fi_cntr_wait(b->cntr[CNTR_RECV], 1, patience_ms()));
}
