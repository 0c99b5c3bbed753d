/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_ext_npu.h, direct access to mapped memory, and npu-stats. */
#include "support/harness.h"
#include <signal.h>
#include <sys/wait.h>

static struct node *a, *b;

SUITE(ext);

static bool maps_peers(void)
{
	return path_is("ring");
}

Test(ext, mem_alloc_gives_zeroed_memory_again_and_again)
{
	enum {
		SLOTS = 24
	};
	size_t lens[SLOTS] = {0};
	void *bufs[SLOTS];

	a = node_open(OPTS(0));
	for (size_t step = 0; step < 400 + SLOTS; step++) {
		size_t i = step < 400 ? random_below(SLOTS) : step - 400;

		if (lens[i]) {
			check_pattern(bufs[i], lens[i], i + 1);
			check_ok(a->npu->mem_free(a->domain, bufs[i]));
			lens[i] = 0;
		} else if (step < 400) {
			lens[i] = 1 + random_len(3 * MIB);
			check_ok(a->npu->mem_alloc(a->domain, lens[i], 0,
						   &bufs[i]));
			check_eq((uintptr_t) bufs[i] % 16, 0);
			check_zero(bufs[i], lens[i]);
			fill(bufs[i], lens[i], i + 1);
		}
	}
}

Test(ext, bad_requests_are_refused)
{
	struct region *region;
	void *buf;

	check_ok(setenv("FI_NPU_BACKEND", "host", 1));
	a = node_open(OPTS(0));
	check(fi_open_ops(&a->domain->fid, "other_ops", 0, &buf, NULL) < 0);
	check(a->npu->size >= sizeof(*a->npu));
	check(a->npu->mem_alloc(a->domain, SIZE_MAX, 0, &buf) < 0);
	check(a->npu->mem_alloc(a->domain, 8, 1ULL << 40, &buf) < 0);
	check(a->npu->mem_free(a->domain, scratch(8)) < 0);
	check_ok(a->npu->mem_alloc(a->domain, 128, 0, &buf));
	check(a->npu->mem_free(a->domain, (char *) buf + 64) < 0);
	check_ok(a->npu->mem_free(a->domain, buf));
	check(a->npu->mem_free(a->domain, buf) < 0);
	region = region_open(a, MEMORY_MAPPED, 8, REMOTE_ACCESS);
	check_eq(a->npu->mem_free(a->domain, region->buf), -FI_EBUSY);
}

Test(ext, reach_and_peer_ptr_tell_the_truth)
{
	struct region *mapped, *heap;
	uint64_t engines;
	void *ptr;

	node_pair(&a, &b, OPTS(0));
	mapped = region_open(b, MEMORY_MAPPED, MIB, REMOTE_ACCESS);
	heap = region_open(b, MEMORY_HEAP, MIB, REMOTE_ACCESS);
	node_drive(b, false);
	check_ok(a->npu->reach(a->ep, a->peer, &engines));
	check_eq(engines & FI_NPU_REACH_MTE,
		 maps_peers() ? FI_NPU_REACH_MTE : 0);
	check_eq(a->npu->reach(a->ep, a->peer + 1000, &engines), -FI_EINVAL);
	check_eq(a->npu->peer_ptr(a->ep, a->peer, 0, heap->key, &ptr),
		 -FI_EOPNOTSUPP);
	check_eq(a->npu->peer_ptr(a->ep, a->peer, 5000, mapped->key, &ptr),
		 maps_peers() ? 0 : -FI_EOPNOTSUPP);
	if (!maps_peers())
		return;
	fill(ptr, MIB - 5000, 1);
	check_pattern((char *) mapped->buf + 5000, MIB - 5000, 1);
	check_eq(a->npu->peer_ptr(a->ep, a->peer, MIB + 1, mapped->key, &ptr),
		 -FI_EACCES);
	region_deregister(mapped);
	check_eq(a->npu->peer_ptr(a->ep, a->peer, 0, mapped->key, &ptr),
		 -FI_ENOKEY);
}

Test(ext, peer_ptr_outlasts_operations_from_before_the_address_came_back)
{
	struct region *mapped;
	void *ptr;

	if (!maps_peers())
		cr_skip_test("only peers on a ring map memory");
	node_pair(&a, &b, OPTS(0));
	mapped = region_open(b, MEMORY_MAPPED, MIB, REMOTE_ACCESS);
	post(send_with(a, "x", 1, CTX(1), FI_MATCH_COMPLETE));
	expect_quiet(a->tx_cq);
	check_ok(fi_av_remove(a->av, &a->peer, 1, 0));
	a->peer = node_insert(a, b);
	check_ok(a->npu->peer_ptr(a->ep, a->peer, 0, mapped->key, &ptr));
	post(recv_with(b, scratch(1), 1, CTX(2), 0));
	expect_done(a->tx_cq, CTX(1));
	fill(ptr, MIB, 1);
	check_pattern(mapped->buf, MIB, 1);
}

/* Where peers map its memory, it never calls the library while they work. */
static void idle_target(struct channel *parent, void *arg)
{
	struct region *region;

	b = node_open(OPTS(.counters = true));
	region = region_open(b, MEMORY_MAPPED, MIB + 8, REMOTE_ACCESS);
	node_drive(b, !maps_peers());
	node_connect(b, parent);
	channel_swap(parent, region->key);
	channel_barrier(parent);
	check_pattern(region->buf, MIB, 1);
	check_eq(((uint64_t *) region->buf)[MIB / 8], 10);
	check_eq(fi_cntr_read(b->cntr[CNTR_REMOTE_WRITE]), 2);
	check_eq(fi_cntr_read(b->cntr[CNTR_REMOTE_READ]), 4);
}

static void add_and_read(uint64_t key, uint64_t before)
{
	char *in = scratch(MIB);
	uint64_t five = 5, old;

	post(fi_write(a->ep, patterned(MIB, 1), MIB, NULL, a->peer, 0, key,
		      NULL));
	expect_done(a->tx_cq, NULL);
	post(fi_fetch_atomic(a->ep, &five, 1, NULL, &old, NULL, a->peer, MIB,
			     key, FI_UINT64, FI_SUM, NULL));
	expect_done(a->tx_cq, NULL);
	check_eq(old, before);
	post(fi_read(a->ep, in, MIB, NULL, a->peer, 0, key, NULL));
	expect_done(a->tx_cq, NULL);
	check_pattern(in, MIB, 1);
}

Test(ext, mapped_memory_needs_no_target_even_on_first_contact)
{
	struct channel *child = child_start(idle_target, NULL);
	struct stats stats;
	uint64_t key;

	a = node_open(OPTS(.tx_flags = FI_DELIVERY_COMPLETE));
	node_connect(a, child);
	key = channel_swap(child, 0);
	add_and_read(key, 0);
	if (maps_peers()) {
		check_ok(kill(child->pid, SIGSTOP));
		check_eq(waitpid(child->pid, NULL, WUNTRACED), child->pid);
	}
	add_and_read(key, 5);
	check_ok(kill(child->pid, SIGCONT));
	channel_barrier(child);
	stats = node_close(a);
	if (maps_peers())
		check(stats.mte >= 4 * MIB && stats.link < KIB);
	else
		check(stats.total >= 2 * MIB);
}

Test(ext, stats_count_small_messages_on_the_chosen_link)
{
	struct stats sent, received;

	node_pair(&a, &b, OPTS(0));
	for (int i = 0; i < 100; i++)
		check_delivery(a, b, 1000);
	sent = node_close(a);
	received = node_close(b);
	check(sent.link >= 100000 && sent.link < 120000);
	check_eq(sent.total, sent.link);
	check(received.total < 20000);
}

/* The bytes that mte moved for one large message from that memory. */
static uint64_t mte_bytes_for(enum memory memory)
{
	struct stats sent, received;
	void *out, *in = scratch(MIB);

	node_pair(&a, &b, OPTS(0));
	if (memory == MEMORY_MAPPED)
		check_ok(a->npu->mem_alloc(a->domain, MIB, 0, &out));
	else
		out = scratch(MIB);
	post(fi_recv(b->ep, in, MIB, NULL, FI_ADDR_UNSPEC, NULL));
	post(fi_send(a->ep, fill(out, MIB, 1), MIB, NULL, a->peer, NULL));
	expect_done(b->rx_cq, NULL);
	expect_done(a->tx_cq, NULL);
	check_pattern(in, MIB, 1);
	if (memory == MEMORY_MAPPED)
		check_ok(a->npu->mem_free(a->domain, out));
	sent = node_close(a);
	received = node_close(b);
	check(sent.total + received.total >= MIB);
	check(sent.total + received.total < MIB + 64 * KIB);
	return sent.mte + received.mte;
}

Test(ext, a_message_from_unregistered_mapped_memory_is_one_copy)
{
	check_eq(mte_bytes_for(MEMORY_HEAP), 0);
	check_eq(mte_bytes_for(MEMORY_MAPPED), maps_peers() ? MIB : 0);
}

Test(ext, a_redirect_moves_only_the_receive_that_it_names)
{
	char *from = scratch(KIB), *to = scratch(KIB), *out = scratch(KIB);
	struct fi_npu_redirect redirect = {from, to, KIB, 0};

	node_pair(&a, &b, OPTS(0));
	b->npu->recv_redirect(&redirect);
	for (int round = 0; round < 3; round++) {
		size_t len = round ? KIB : KIB - 1;

		if (round == 2)
			b->npu->recv_redirect(NULL);
		redirect.is_taken = 0;
		memset(from, 0, KIB);
		memset(to, 0, KIB);
		post(fi_trecv(b->ep, from, len, NULL, FI_ADDR_UNSPEC, 0, 0,
			      NULL));
		post(fi_tsend(a->ep, fill(out, len, 1), len, NULL, a->peer, 0,
			      NULL));
		expect_done(b->rx_cq, NULL);
		expect_done(a->tx_cq, NULL);
		check_eq(redirect.is_taken, round == 1);
		check_pattern(round == 1 ? to : from, len, 1);
		check_zero(round == 1 ? from : to, KIB);
	}
}

Test(ext, stats_are_silent_unless_asked_for)
{
	char *text;

	check_ok(unsetenv("FI_NPU_STATS"));
	node_pair(&a, &b, OPTS(0));
	check_delivery(a, b, 8);
	stderr_capture();
	check_ok(fi_close(&a->ep->fid) | fi_close(&b->ep->fid));
	text = stderr_release();
	a->ep = b->ep = NULL;
	check_eq(strlen(text), 0);
	free(text);
}
