/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Traffic between the contexts of scalable endpoints. */
#include "prov/sep.h"
#include <pthread.h>
#include <stdatomic.h>

static const size_t sizes[] = {0, 8, INJECT_SIZE + 1, 16 * EAGER_SIZE};
static struct sep *a, *b;

SUITE(scalable);

/* Returns the source of the next entry, which must be a good one. */
static fi_addr_t expect_source(struct node *rx, void *context)
{
	struct fi_cq_err_entry entry;
	fi_addr_t source;

	wait_until(poll_entry(rx->rx_cq, &entry, &source));
	check_ok(entry.err);
	check(entry.op_context == context);
	return source;
}

Test(scalable, getinfo_offers_up_to_256_contexts)
{
	struct fi_info *info;

	check_ok(sep_find_info(CONTEXTS_MAX, 3, FI_THREAD_SAFE, &info));
	check(info->caps & FI_NAMED_RX_CTX);
	check_eq(info->domain_attr->max_ep_tx_ctx, CONTEXTS_MAX);
	check_eq(info->domain_attr->max_ep_rx_ctx, CONTEXTS_MAX);
	check_eq(info->ep_attr->tx_ctx_cnt, CONTEXTS_MAX);
	check_eq(info->ep_attr->rx_ctx_cnt, 3);
	fi_freeinfo(info);
	check_eq(sep_find_info(CONTEXTS_MAX + 1, 1, FI_THREAD_SAFE, &info),
		 -FI_ENODATA);
	check_eq(sep_find_info(1, CONTEXTS_MAX + 1, FI_THREAD_SAFE, &info),
		 -FI_ENODATA);
}

Test(scalable, every_context_reaches_every_other)
{
	sep_pair(&a, &b, 3, 3, OPTS(0));
	for (size_t i = 0; i < LENGTH(sizes); i++) {
		check_all_deliveries(a, b, sizes[i]);
		check_all_deliveries(b, a, sizes[i]);
	}
	sep_close_pair(a, b);
}

Test(scalable, the_counts_of_contexts_may_differ)
{
	a = sep_open(4, 1, OPTS(0));
	b = sep_open(2, 5, OPTS(0));
	sep_introduce(a, b);
	check_all_deliveries(a, b, 8);
	check_all_deliveries(b, a, 8);
	check_delivery(sep_aim(a, 3, 4), &b->rx[4], 16 * EAGER_SIZE);
	check_delivery(sep_aim(b, 1, 0), &a->rx[0], 16 * EAGER_SIZE);
	sep_close_pair(a, b);
}

Test(scalable, the_last_context_works_without_the_others)
{
	const size_t last = CONTEXTS_MAX - 1;

	a = sep_open_empty(CONTEXTS_MAX, CONTEXTS_MAX, OPTS(0));
	b = sep_open_empty(CONTEXTS_MAX, CONTEXTS_MAX, OPTS(0));
	sep_open_tx(a, last);
	sep_open_rx(b, last);
	sep_introduce(a, b);
	for (size_t i = 0; i < LENGTH(sizes); i++)
		check_delivery(sep_aim(a, last, last), &b->rx[last], sizes[i]);
	sep_close_pair(a, b);
}

Test(scalable, its_contexts_reach_each_other)
{
	a = sep_open(2, 2, OPTS(0));
	a->peer = av_insert(a->av, address_of(a->ep));
	for (size_t i = 0; i < LENGTH(sizes); i++)
		check_all_deliveries(a, a, sizes[i]);
	sep_close(a);
}

Test(scalable, a_message_waits_in_order_at_the_context_that_it_names)
{
	char *out[LENGTH(sizes)];

	sep_pair(&a, &b, 1, 2, OPTS(0));
	post(fi_trecv(b->rx[0].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, ~0ULL,
		      NULL));
	for (size_t i = 0; i < LENGTH(sizes); i++) {
		out[i] = patterned(sizes[i], i + 1);
		post(fi_tsend(a->tx[0].ep, out[i], sizes[i], NULL,
			      sep_aim(a, 0, 1)->peer, TAG, NULL));
	}
	expect_quiet(b->rx[0].rx_cq);
	for (size_t i = 0; i < LENGTH(sizes); i++) {
		char *in = scratch(sizes[i]);

		post(fi_trecv(b->rx[1].ep, in, sizes[i], NULL, FI_ADDR_UNSPEC,
			      TAG, 0, in));
		check_eq(expect_done(b->rx[1].rx_cq, in).len, sizes[i]);
		check_pattern(in, sizes[i], i + 1);
		expect_done(a->tx[0].tx_cq, NULL);
	}
	sep_close_pair(a, b);
}

static void write_and_read(struct node *tx, struct region *region, size_t len)
{
	uint64_t id = random_u64() | 1;
	char *out = patterned(len, id), *in = scratch(len);

	post(write_with(tx, out, len, 0, region->key, out,
			FI_COMPLETION | FI_DELIVERY_COMPLETE));
	expect_done(tx->tx_cq, out);
	check_pattern(region->buf, len, id);
	post(read_with(tx, in, len, 0, region->key, in, FI_COMPLETION));
	expect_done(tx->tx_cq, in);
	check_pattern(in, len, id);
}

static uint64_t fetch_add_one(struct node *tx, struct region *region)
{
	uint64_t one = 1, old = UINT64_MAX;

	post(fi_fetch_atomic(tx->ep, &one, 1, NULL, &old, NULL, tx->peer, 0,
			     region->key, FI_UINT64, FI_SUM, &old));
	expect_done(tx->tx_cq, &old);
	return old;
}

MEMORY_TEST(scalable, rma_and_atomics_go_through_every_context)
{
	struct region *bytes, *word;
	uint64_t adds = 0;

	sep_pair(&a, &b, 2, 3, OPTS(0));
	bytes = region_open(b->host, memory, 16 * EAGER_SIZE, REMOTE_ACCESS);
	word = region_open(b->host, memory, 8, REMOTE_ACCESS);
	for (size_t tx = 0; tx < a->tx_count; tx++) {
		for (size_t rx = 0; rx < b->rx_count; rx++) {
			note("from context %zu to %zu", tx, rx);
			write_and_read(sep_aim(a, tx, rx), bytes, 8);
			write_and_read(&a->tx[tx], bytes, 16 * EAGER_SIZE);
			check_eq(fetch_add_one(&a->tx[tx], word), adds++);
		}
	}
	check_eq(*(uint64_t *) word->buf, adds);
	sep_close_pair(a, b);
}

MEMORY_TEST(scalable, a_write_with_data_is_reported_at_its_context)
{
	struct fi_cq_err_entry entry;
	struct region *region;

	sep_pair(&a, &b, 1, 3, OPTS(0));
	region = region_open(b->host, memory, 100, REMOTE_ACCESS);
	for (size_t rx = 0; rx < b->rx_count; rx++) {
		post(write_with(sep_aim(a, 0, rx), patterned(100, rx + 1), 100,
				0, region->key, NULL,
				FI_COMPLETION | FI_REMOTE_CQ_DATA));
		entry = expect_done(b->rx[rx].rx_cq, NULL);
		check(entry.flags & FI_REMOTE_WRITE && entry.data == CQ_DATA);
		check_pattern(region->buf, 100, rx + 1);
		expect_done(a->tx[0].tx_cq, NULL);
	}
	expect_quiet(b->rx[0].rx_cq);
	sep_close_pair(a, b);
}

Test(scalable, the_source_has_no_context_bits)
{
	sep_pair(&a, &b, 3, 2, OPTS(0));
	for (size_t tx = 0; tx < a->tx_count; tx++) {
		for (size_t rx = 0; rx < b->rx_count; rx++) {
			post(recv_with(&b->rx[rx], scratch(1), 1, CTX(1),
				       FI_COMPLETION));
			post(fi_inject(a->tx[tx].ep, "x", 1,
				       sep_aim(a, tx, rx)->peer));
			check_eq(expect_source(&b->rx[rx], CTX(1)), b->peer);
		}
	}
	sep_close_pair(a, b);
}

/* MPICH gives a receive the address that it would send to, bits and all. */
Test(scalable, a_directed_receive_matches_any_context_of_its_peer)
{
	struct sep *other = sep_open(2, 2, OPTS(0));
	fi_addr_t sources[2], other_addr;
	struct node *rx;
	char in;

	sep_pair(&a, &b, 3, 2, OPTS(0));
	rx = &b->rx[1];
	sources[0] = b->peer;
	sources[1] = fi_rx_addr(b->peer, 1, CTX_BITS);
	other_addr = av_insert(b->av, address_of(other->ep));
	other->peer = av_insert(other->av, address_of(b->ep));
	post(fi_tinject(other->tx[1].ep, "o", 1, sep_aim(other, 1, 1)->peer,
			TAG));
	for (size_t i = 0; i < 4 * a->tx_count; i++) {
		struct node *tx = sep_aim(a, i / 4, 1);
		bool unexpected = i & 2;

		note("case %zu", i);
		if (unexpected) {
			post(fi_tinject(tx->ep, "a", 1, tx->peer, TAG));
			progress_for(1);
		}
		in = 0;
		post(fi_trecv(rx->ep, &in, 1, NULL, sources[i & 1], TAG, 0,
			      &in));
		if (!unexpected)
			post(fi_tinject(tx->ep, "a", 1, tx->peer, TAG));
		check_eq(expect_source(rx, &in), b->peer);
		check_eq(in, 'a');
	}
	post(fi_trecv(rx->ep, &in, 1, NULL, other_addr, TAG, 0, &in));
	check_eq(expect_source(rx, &in), other_addr);
	check_eq(in, 'o');
	sep_close(other);
	sep_close_pair(a, b);
}

Test(scalable, a_context_out_of_range_does_not_open)
{
	struct fid_ep *ep;

	a = sep_open_empty(2, 3, OPTS(0));
	check_eq(fi_tx_context(a->ep, 2, NULL, &ep, NULL), -FI_EINVAL);
	check_eq(fi_rx_context(a->ep, 3, NULL, &ep, NULL), -FI_EINVAL);
	check_eq(fi_tx_context(a->ep, -1, NULL, &ep, NULL), -FI_EINVAL);
	check_eq(fi_rx_context(a->ep, -1, NULL, &ep, NULL), -FI_EINVAL);
	sep_open_tx(a, 1);
	sep_open_rx(a, 2);
	sep_close(a);
}

Test(scalable, an_open_context_does_not_open_again)
{
	struct fid_ep *ep;

	sep_pair(&a, &b, 2, 2, OPTS(0));
	check(fi_tx_context(a->ep, 1, NULL, &ep, NULL) < 0);
	check(fi_rx_context(b->ep, 1, NULL, &ep, NULL) < 0);
	check_delivery(sep_aim(a, 1, 1), &b->rx[1], 8);
	sep_close_pair(a, b);
}

/* The call may refuse the operation, or its completion may. */
static void expect_failure(struct node *tx, ssize_t ret)
{
	struct fi_cq_err_entry entry;

	if (ret < 0)
		return;
	wait_until(poll_entry(tx->tx_cq, &entry, NULL));
	check(entry.err && entry.op_context == CTX(1));
}

Test(scalable, a_transfer_to_a_context_out_of_range_fails)
{
	const uint64_t flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	const size_t wrong[] = {4, CONTEXTS_MAX - 1};
	char *out = patterned(8, 1);
	struct region *region;
	struct node *tx;

	sep_pair(&a, &b, 4, 2, OPTS(0));
	region = region_open(b->host, MEMORY_HEAP, 8, REMOTE_ACCESS);
	for (size_t i = 0; i < LENGTH(wrong); i++) {
		tx = sep_aim(a, 0, wrong[i]);
		expect_failure(tx, retry(send_with(tx, out, 8, CTX(1), flags)));
		expect_failure(tx, retry(write_with(tx, out, 8, 0, region->key,
						    CTX(1), flags)));
	}
	check_zero(region->buf, 8);
	/* A message that had gone astray would match one of these. */
	check_all_deliveries(a, b, 8);
	sep_close_pair(a, b);
}

Test(scalable, a_missing_context_is_not_the_death_of_its_peer)
{
	struct node *tx;

	sep_pair(&a, &b, 1, 1, OPTS(0));
	check_all_deliveries(a, b, 8);
	post(fi_recv(a->rx[0].ep, scratch(1), 1, NULL, a->peer, CTX(2)));
	tx = sep_aim(a, 0, 4);
	expect_failure(tx,
		       retry(send_with(tx, scratch(8), 8, CTX(1),
				       FI_COMPLETION | FI_DELIVERY_COMPLETE)));
	expect_quiet(a->rx[0].rx_cq);
	post(fi_inject(b->tx[0].ep, "x", 1, b->peer));
	expect_done(a->rx[0].rx_cq, CTX(2));
	sep_close_pair(a, b);
}

Test(scalable, a_regular_endpoint_names_its_contexts_and_is_answered)
{
	struct node *regular;

	a = sep_prepare(1, 1, OPTS(0));
	b = sep_open(2, 3, OPTS(0));
	regular = &a->tx[0];
	check_ok(fi_endpoint(a->host->domain, a->info, &regular->ep, NULL));
	check_ok(fi_ep_bind(regular->ep, &a->av->fid, 0));
	context_enable(a, regular, FI_TRANSMIT | FI_RECV);
	av_insert(a->av, address_of(regular->ep));
	a->peer = av_insert(a->av, address_of(b->ep));
	b->peer = av_insert(b->av, address_of(regular->ep));
	for (size_t rx = 0; rx < b->rx_count; rx++) {
		char *in = scratch(MIB);

		post(recv_with(&b->rx[rx], in, MIB, in, FI_COMPLETION));
		post(send_with(sep_aim(a, 0, rx), patterned(MIB, 1), MIB, NULL,
			       FI_COMPLETION));
		check_eq(expect_source(&b->rx[rx], in), b->peer);
		expect_done(regular->tx_cq, NULL);
		check_pattern(in, MIB, 1);
	}
	for (size_t tx = 0; tx < b->tx_count; tx++) {
		post(fi_recv(regular->ep, scratch(1), 1, NULL, a->peer, NULL));
		post(fi_inject(b->tx[tx].ep, "x", 1, b->peer));
		check_eq(expect_source(regular, NULL), a->peer);
	}
	sep_close_pair(a, b);
}

Test(scalable, an_av_without_context_bits_reaches_context_0)
{
	struct node *regular = node_open(OPTS(0));

	a = sep_open(2, 2, OPTS(0));
	regular->peer = av_insert(regular->av, address_of(a->ep));
	a->peer = av_insert(a->av, node_address(regular));
	for (size_t i = 0; i < LENGTH(sizes); i++) {
		check_delivery(regular, &a->rx[0], sizes[i]);
		check_delivery(sep_aim(a, 1, 0), regular, sizes[i]);
	}
	sep_close(a);
}

MEMORY_TEST(scalable, each_context_counts_its_own_operations)
{
	struct region *region;

	sep_pair(&a, &b, 3, 3, OPTS(.counters = true));
	region = region_open(b->host, memory, 8, REMOTE_ACCESS);
	/* Transmit context i has i rounds with receive context 2 - i. */
	for (size_t i = 0; i < 3; i++) {
		for (size_t round = 0; round < i; round++) {
			check_delivery(sep_aim(a, i, 2 - i), &b->rx[2 - i], 8);
			write_and_read(&a->tx[i], region, 8);
			fetch_add_one(&a->tx[i], region);
		}
	}
	for (size_t i = 3; i--;) {
		struct fid_cntr **tx = a->tx[i].cntr, **rx = b->rx[2 - i].cntr;

		note("transmit context %zu", i);
		expect_count(tx[CNTR_SEND], i);
		expect_count(tx[CNTR_WRITE], i);
		expect_count(tx[CNTR_READ], 2 * i);
		expect_count(rx[CNTR_RECV], i);
		expect_count(rx[CNTR_REMOTE_WRITE], i);
		expect_count(rx[CNTR_REMOTE_READ], 2 * i);
	}
	sep_close_pair(a, b);
}

#define THREADS 3
#define ROUNDS	repeats(60)
#define MAX_LEN (40 * KIB)

static struct region *total;
static atomic_size_t threads_done;

static size_t len_of(uint64_t id)
{
	return id % 4 ? id % 200 : id * 997 % MAX_LEN;
}

/* In round r, context i sends to context i + r. The tag is the pattern's id. */
static void run_round(size_t index, size_t round, char *out, char *in)
{
	size_t source = (index + THREADS - round % THREADS) % THREADS;
	uint64_t out_id = round * THREADS + index + 1;
	uint64_t in_id = round * THREADS + source + 1;
	struct node *tx = sep_aim(a, index, (index + round) % THREADS);
	struct node *rx = &b->rx[index];

	post(fi_trecv(rx->ep, in, MAX_LEN, NULL, b->peer, in_id, 0, in));
	post(fi_tsend(tx->ep, fill(out, len_of(out_id), out_id), len_of(out_id),
		      NULL, tx->peer, out_id, out));
	check_eq(expect_done(rx->rx_cq, in).len, len_of(in_id));
	check_pattern(in, len_of(in_id), in_id);
	expect_done(tx->tx_cq, out);
	fetch_add_one(tx, total);
}

static void *use_contexts(void *arg)
{
	char *out = scratch(MAX_LEN), *in = scratch(MAX_LEN);
	size_t index = (uintptr_t) arg;

	node_drive(&a->tx[index], true);
	node_drive(&b->rx[index], true);
	for (size_t round = 0; round < ROUNDS; round++)
		run_round(index, round, out, in);
	/* The others may still need this thread's receive context. */
	threads_done++;
	wait_until(threads_done == THREADS);
	return NULL;
}

static void run_threads(enum fi_threading threading, enum memory memory)
{
	pthread_t threads[THREADS];

	sep_pair(&a, &b, THREADS, THREADS, OPTS(.threading = threading));
	total = region_open(b->host, memory, 8, REMOTE_ACCESS);
	threads_done = 0;
	drive_nothing();
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_create(&threads[i], NULL, use_contexts,
					CTX(i)));
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_join(threads[i], NULL));
	check_eq(*(uint64_t *) total->buf, THREADS * ROUNDS);
	sep_close_pair(a, b);
}

MEMORY_TEST(scalable, a_thread_drives_each_context)
{
	run_threads(FI_THREAD_COMPLETION, memory);
	run_threads(FI_THREAD_SAFE, memory);
}
