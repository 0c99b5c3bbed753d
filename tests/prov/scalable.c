/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Scalable endpoints with named receive contexts. */
#include "support/harness.h"
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#define CAPS	     (ALL_CAPS | FI_NAMED_RX_CTX)
#define CONTEXTS_MAX 256
#define CTX_BITS     8
#define TAG	     0x5ca1ab1e

/*
 * A scalable endpoint. Each of its contexts is a node with one CQ, so that the
 * harness can drive it. They are on the domain of an ordinary node.
 */
struct sep {
	struct node *host;
	struct fi_info *info;
	struct fid_av *av;
	struct fid_ep *ep;
	size_t tx_count, rx_count;
	struct node tx[CONTEXTS_MAX], rx[CONTEXTS_MAX];
	fi_addr_t peer;
};

static const size_t sizes[] = {0, 8, INJECT_SIZE + 1, 16 * EAGER_SIZE};
static struct sep *a, *b;

SUITE(scalable);

static int find_info(size_t tx_count, size_t rx_count,
		     enum fi_threading threading, struct fi_info **info)
{
	struct fi_info *hints = hints_for(CAPS);
	int ret;

	hints->ep_attr->tx_ctx_cnt = tx_count;
	hints->ep_attr->rx_ctx_cnt = rx_count;
	hints->domain_attr->threading = threading;
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	ret = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, info);
	fi_freeinfo(hints);
	return ret;
}

static void bind_counter(struct sep *sep, struct node *context,
			 enum counter counter, uint64_t event)
{
	struct fid_cntr **cntr = &context->cntr[counter];

	check_ok(fi_cntr_open(sep->host->domain, &(struct fi_cntr_attr){0},
			      cntr, NULL));
	check_ok(fi_ep_bind(context->ep, &(*cntr)->fid, event));
}

static void enable(struct sep *sep, struct node *context, uint64_t directions)
{
	struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED};

	check_ok(fi_cq_open(sep->host->domain, &attr, &context->tx_cq, NULL));
	context->rx_cq = context->tx_cq;
	check_ok(fi_ep_bind(context->ep, &context->tx_cq->fid, directions));
	check_ok(fi_enable(context->ep));
	node_drive(context, true);
}

static void tx_open(struct sep *sep, size_t index)
{
	struct node *tx = &sep->tx[index];

	check_ok(fi_tx_context(sep->ep, (int) index, NULL, &tx->ep, NULL));
	if (sep->host->opts.counters) {
		bind_counter(sep, tx, CNTR_SEND, FI_SEND);
		bind_counter(sep, tx, CNTR_WRITE, FI_WRITE);
		bind_counter(sep, tx, CNTR_READ, FI_READ);
	}
	enable(sep, tx, FI_TRANSMIT);
}

static void rx_open(struct sep *sep, size_t index)
{
	struct node *rx = &sep->rx[index];

	check_ok(fi_rx_context(sep->ep, (int) index, NULL, &rx->ep, NULL));
	if (sep->host->opts.counters) {
		bind_counter(sep, rx, CNTR_RECV, FI_RECV);
		bind_counter(sep, rx, CNTR_REMOTE_WRITE, FI_REMOTE_WRITE);
		bind_counter(sep, rx, CNTR_REMOTE_READ, FI_REMOTE_READ);
	}
	enable(sep, rx, FI_RECV);
}

/* Keeps the endpoint's statistics out of the test's output. */
static void close_quietly(struct fid_ep *ep)
{
	int ret;

	stderr_capture();
	ret = fi_close(&ep->fid);
	free(stderr_release());
	check_ok(ret);
}

static void context_close(struct node *context)
{
	if (!context->ep)
		return;
	node_drive(context, false);
	close_quietly(context->ep);
	check_ok(fi_close(&context->tx_cq->fid));
	for (int i = 0; i < CNTR_COUNT; i++) {
		if (context->cntr[i])
			check_ok(fi_close(&context->cntr[i]->fid));
	}
	*context = (struct node){0};
}

/* All but the endpoint itself. */
static struct sep *sep_prepare(size_t tx_count, size_t rx_count,
			       const struct node_opts *opts)
{
	struct fi_av_attr attr = {.type = FI_AV_TABLE, .rx_ctx_bits = CTX_BITS};
	struct sep *sep = scratch(sizeof(*sep));

	sep->host = node_open(opts);
	sep->tx_count = tx_count;
	sep->rx_count = rx_count;
	check_ok(find_info(tx_count, rx_count, opts->threading, &sep->info));
	check_ok(fi_av_open(sep->host->domain, &attr, &sep->av, NULL));
	return sep;
}

static struct sep *sep_open_empty(size_t tx_count, size_t rx_count,
				  const struct node_opts *opts)
{
	struct sep *sep = sep_prepare(tx_count, rx_count, opts);

	check_ok(fi_scalable_ep(sep->host->domain, sep->info, &sep->ep, NULL));
	check_ok(fi_scalable_ep_bind(sep->ep, &sep->av->fid, 0));
	check_ok(fi_enable(sep->ep));
	return sep;
}

static struct sep *sep_open(size_t tx_count, size_t rx_count,
			    const struct node_opts *opts)
{
	struct sep *sep = sep_open_empty(tx_count, rx_count, opts);

	for (size_t i = 0; i < tx_count; i++)
		tx_open(sep, i);
	for (size_t i = 0; i < rx_count; i++)
		rx_open(sep, i);
	return sep;
}

static void sep_close(struct sep *sep)
{
	for (size_t i = 0; i < CONTEXTS_MAX; i++) {
		context_close(&sep->tx[i]);
		context_close(&sep->rx[i]);
	}
	if (sep->ep)
		close_quietly(sep->ep);
	check_ok(fi_close(&sep->av->fid));
	fi_freeinfo(sep->info);
}

static struct address name_of(struct fid_ep *ep)
{
	struct address name = {.len = sizeof(name.bytes)};

	check_ok(fi_getname(&ep->fid, name.bytes, &name.len));
	return name;
}

static fi_addr_t insert(struct fid_av *av, struct address name)
{
	fi_addr_t addr;

	check_eq(fi_av_insert(av, name.bytes, 1, &addr, 0, NULL), 1);
	return addr;
}

/* Each inserts itself first, so that its peer's index is not 0. */
static void introduce(void)
{
	insert(a->av, name_of(a->ep));
	insert(b->av, name_of(b->ep));
	a->peer = insert(a->av, name_of(b->ep));
	b->peer = insert(b->av, name_of(a->ep));
}

static void open_pair(size_t tx_count, size_t rx_count,
		      const struct node_opts *opts)
{
	a = sep_open(tx_count, rx_count, opts);
	b = sep_open(tx_count, rx_count, opts);
	introduce();
}

static void close_pair(void)
{
	sep_close(a);
	sep_close(b);
}

/* Returns a transmit context whose peer is a receive context of sep's peer. */
static struct node *aim(struct sep *sep, size_t tx, size_t rx)
{
	sep->tx[tx].peer = fi_rx_addr(sep->peer, (int) rx, CTX_BITS);
	return &sep->tx[tx];
}

static void check_all_deliveries(struct sep *from, struct sep *to, size_t len)
{
	for (size_t tx = 0; tx < from->tx_count; tx++) {
		for (size_t rx = 0; rx < to->rx_count; rx++) {
			note("%zu bytes from context %zu to %zu", len, tx, rx);
			check_delivery(aim(from, tx, rx), &to->rx[rx], len);
		}
	}
}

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

	check_ok(find_info(CONTEXTS_MAX, 3, FI_THREAD_SAFE, &info));
	check(info->caps & FI_NAMED_RX_CTX);
	check_eq(info->domain_attr->max_ep_tx_ctx, CONTEXTS_MAX);
	check_eq(info->domain_attr->max_ep_rx_ctx, CONTEXTS_MAX);
	check_eq(info->ep_attr->tx_ctx_cnt, CONTEXTS_MAX);
	check_eq(info->ep_attr->rx_ctx_cnt, 3);
	fi_freeinfo(info);
	check_eq(find_info(CONTEXTS_MAX + 1, 1, FI_THREAD_SAFE, &info),
		 -FI_ENODATA);
	check_eq(find_info(1, CONTEXTS_MAX + 1, FI_THREAD_SAFE, &info),
		 -FI_ENODATA);
}

Test(scalable, every_context_reaches_every_other)
{
	open_pair(3, 3, OPTS(0));
	for (size_t i = 0; i < LENGTH(sizes); i++) {
		check_all_deliveries(a, b, sizes[i]);
		check_all_deliveries(b, a, sizes[i]);
	}
	close_pair();
}

Test(scalable, the_counts_of_contexts_may_differ)
{
	a = sep_open(4, 1, OPTS(0));
	b = sep_open(2, 5, OPTS(0));
	introduce();
	check_all_deliveries(a, b, 8);
	check_all_deliveries(b, a, 8);
	check_delivery(aim(a, 3, 4), &b->rx[4], 16 * EAGER_SIZE);
	check_delivery(aim(b, 1, 0), &a->rx[0], 16 * EAGER_SIZE);
	close_pair();
}

Test(scalable, the_last_context_works_without_the_others)
{
	const size_t last = CONTEXTS_MAX - 1;

	a = sep_open_empty(CONTEXTS_MAX, CONTEXTS_MAX, OPTS(0));
	b = sep_open_empty(CONTEXTS_MAX, CONTEXTS_MAX, OPTS(0));
	tx_open(a, last);
	rx_open(b, last);
	introduce();
	for (size_t i = 0; i < LENGTH(sizes); i++)
		check_delivery(aim(a, last, last), &b->rx[last], sizes[i]);
	close_pair();
}

Test(scalable, its_contexts_reach_each_other)
{
	a = sep_open(2, 2, OPTS(0));
	a->peer = insert(a->av, name_of(a->ep));
	for (size_t i = 0; i < LENGTH(sizes); i++)
		check_all_deliveries(a, a, sizes[i]);
	sep_close(a);
}

Test(scalable, a_message_waits_in_order_at_the_context_that_it_names)
{
	char *out[LENGTH(sizes)];

	open_pair(1, 2, OPTS(0));
	post(fi_trecv(b->rx[0].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, ~0ULL,
		      NULL));
	for (size_t i = 0; i < LENGTH(sizes); i++) {
		out[i] = patterned(sizes[i], i + 1);
		post(fi_tsend(a->tx[0].ep, out[i], sizes[i], NULL,
			      aim(a, 0, 1)->peer, TAG, NULL));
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
	close_pair();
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

	open_pair(2, 3, OPTS(0));
	bytes = region_open(b->host, memory, 16 * EAGER_SIZE, REMOTE_ACCESS);
	word = region_open(b->host, memory, 8, REMOTE_ACCESS);
	for (size_t tx = 0; tx < a->tx_count; tx++) {
		for (size_t rx = 0; rx < b->rx_count; rx++) {
			note("from context %zu to %zu", tx, rx);
			write_and_read(aim(a, tx, rx), bytes, 8);
			write_and_read(&a->tx[tx], bytes, 16 * EAGER_SIZE);
			check_eq(fetch_add_one(&a->tx[tx], word), adds++);
		}
	}
	check_eq(*(uint64_t *) word->buf, adds);
	close_pair();
}

MEMORY_TEST(scalable, a_write_with_data_is_reported_at_its_context)
{
	struct fi_cq_err_entry entry;
	struct region *region;

	open_pair(1, 3, OPTS(0));
	region = region_open(b->host, memory, 100, REMOTE_ACCESS);
	for (size_t rx = 0; rx < b->rx_count; rx++) {
		post(write_with(aim(a, 0, rx), patterned(100, rx + 1), 100, 0,
				region->key, NULL,
				FI_COMPLETION | FI_REMOTE_CQ_DATA));
		entry = expect_done(b->rx[rx].rx_cq, NULL);
		check(entry.flags & FI_REMOTE_WRITE && entry.data == CQ_DATA);
		check_pattern(region->buf, 100, rx + 1);
		expect_done(a->tx[0].tx_cq, NULL);
	}
	expect_quiet(b->rx[0].rx_cq);
	close_pair();
}

Test(scalable, the_source_has_no_context_bits)
{
	open_pair(3, 2, OPTS(0));
	for (size_t tx = 0; tx < a->tx_count; tx++) {
		for (size_t rx = 0; rx < b->rx_count; rx++) {
			post(recv_with(&b->rx[rx], scratch(1), 1, CTX(1),
				       FI_COMPLETION));
			post(fi_inject(a->tx[tx].ep, "x", 1,
				       aim(a, tx, rx)->peer));
			check_eq(expect_source(&b->rx[rx], CTX(1)), b->peer);
		}
	}
	close_pair();
}

/* MPICH gives a receive the address that it would send to, bits and all. */
Test(scalable, a_directed_receive_matches_any_context_of_its_peer)
{
	struct sep *other = sep_open(2, 2, OPTS(0));
	fi_addr_t sources[2], other_addr;
	struct node *rx;
	char in;

	open_pair(3, 2, OPTS(0));
	rx = &b->rx[1];
	sources[0] = b->peer;
	sources[1] = fi_rx_addr(b->peer, 1, CTX_BITS);
	other_addr = insert(b->av, name_of(other->ep));
	other->peer = insert(other->av, name_of(b->ep));
	post(fi_tinject(other->tx[1].ep, "o", 1, aim(other, 1, 1)->peer, TAG));
	for (size_t i = 0; i < 4 * a->tx_count; i++) {
		struct node *tx = aim(a, i / 4, 1);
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
	close_pair();
}

Test(scalable, a_context_out_of_range_does_not_open)
{
	struct fid_ep *ep;

	a = sep_open_empty(2, 3, OPTS(0));
	check_eq(fi_tx_context(a->ep, 2, NULL, &ep, NULL), -FI_EINVAL);
	check_eq(fi_rx_context(a->ep, 3, NULL, &ep, NULL), -FI_EINVAL);
	check_eq(fi_tx_context(a->ep, -1, NULL, &ep, NULL), -FI_EINVAL);
	check_eq(fi_rx_context(a->ep, -1, NULL, &ep, NULL), -FI_EINVAL);
	tx_open(a, 1);
	rx_open(a, 2);
	sep_close(a);
}

Test(scalable, an_open_context_does_not_open_again)
{
	struct fid_ep *ep;

	open_pair(2, 2, OPTS(0));
	check(fi_tx_context(a->ep, 1, NULL, &ep, NULL) < 0);
	check(fi_rx_context(b->ep, 1, NULL, &ep, NULL) < 0);
	check_delivery(aim(a, 1, 1), &b->rx[1], 8);
	close_pair();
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

	open_pair(4, 2, OPTS(0));
	region = region_open(b->host, MEMORY_HEAP, 8, REMOTE_ACCESS);
	for (size_t i = 0; i < LENGTH(wrong); i++) {
		tx = aim(a, 0, wrong[i]);
		expect_failure(tx, retry(send_with(tx, out, 8, CTX(1), flags)));
		expect_failure(tx, retry(write_with(tx, out, 8, 0, region->key,
						    CTX(1), flags)));
	}
	check_zero(region->buf, 8);
	/* A message that had gone astray would match one of these. */
	check_all_deliveries(a, b, 8);
	close_pair();
}

Test(scalable, a_missing_context_is_not_the_death_of_its_peer)
{
	struct node *tx;

	open_pair(1, 1, OPTS(0));
	check_all_deliveries(a, b, 8);
	post(fi_recv(a->rx[0].ep, scratch(1), 1, NULL, a->peer, CTX(2)));
	tx = aim(a, 0, 4);
	expect_failure(tx,
		       retry(send_with(tx, scratch(8), 8, CTX(1),
				       FI_COMPLETION | FI_DELIVERY_COMPLETE)));
	expect_quiet(a->rx[0].rx_cq);
	post(fi_inject(b->tx[0].ep, "x", 1, b->peer));
	expect_done(a->rx[0].rx_cq, CTX(2));
	close_pair();
}

Test(scalable, a_context_closes_and_opens_again)
{
	char *discarded = scratch(8);

	open_pair(2, 2, OPTS(0));
	check_all_deliveries(a, b, 8);
	for (size_t i = 0; i < 2; i++) {
		post(recv_with(&b->rx[i], discarded, 8, NULL, FI_COMPLETION));
		context_close(&b->rx[i]);
		check_delivery(aim(a, i, !i), &b->rx[!i], 8);
		check_delivery(aim(b, i, i), &a->rx[i], 8);
		rx_open(b, i);
		check_all_deliveries(a, b, 8);

		context_close(&a->tx[i]);
		check_delivery(aim(a, !i, i), &b->rx[i], 8);
		check_delivery(aim(b, i, i), &a->rx[i], 8);
		tx_open(a, i);
		check_all_deliveries(a, b, 16 * EAGER_SIZE);
	}
	check_zero(discarded, 8);
	close_pair();
}

Test(scalable, all_contexts_close_and_open_again)
{
	open_pair(2, 2, OPTS(0));
	check_all_deliveries(a, b, 8);
	for (size_t i = 0; i < 2; i++) {
		context_close(&b->tx[i]);
		context_close(&b->rx[i]);
	}
	progress_for(5);
	for (size_t i = 0; i < 2; i++) {
		tx_open(b, i);
		rx_open(b, i);
	}
	check_all_deliveries(a, b, 8);
	check_all_deliveries(b, a, 8);
	close_pair();
}

Test(scalable, it_does_not_close_before_its_contexts)
{
	open_pair(1, 1, OPTS(0));
	check_eq(fi_close(&a->ep->fid), -FI_EBUSY);
	context_close(&a->rx[0]);
	context_close(&b->tx[0]);
	check_eq(fi_close(&a->ep->fid), -FI_EBUSY);
	check_eq(fi_close(&b->ep->fid), -FI_EBUSY);
	check_eq(fi_close(&a->av->fid), -FI_EBUSY);
	check_eq(fi_close(&a->tx[0].tx_cq->fid), -FI_EBUSY);
	check_delivery(aim(a, 0, 0), &b->rx[0], 8);
	close_pair();
}

Test(scalable, a_regular_endpoint_names_its_contexts_and_is_answered)
{
	struct node *regular;

	a = sep_prepare(1, 1, OPTS(0));
	b = sep_open(2, 3, OPTS(0));
	regular = &a->tx[0];
	check_ok(fi_endpoint(a->host->domain, a->info, &regular->ep, NULL));
	check_ok(fi_ep_bind(regular->ep, &a->av->fid, 0));
	enable(a, regular, FI_TRANSMIT | FI_RECV);
	insert(a->av, name_of(regular->ep));
	a->peer = insert(a->av, name_of(b->ep));
	b->peer = insert(b->av, name_of(regular->ep));
	for (size_t rx = 0; rx < b->rx_count; rx++) {
		char *in = scratch(MIB);

		post(recv_with(&b->rx[rx], in, MIB, in, FI_COMPLETION));
		post(send_with(aim(a, 0, rx), patterned(MIB, 1), MIB, NULL,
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
	close_pair();
}

Test(scalable, an_av_without_context_bits_reaches_context_0)
{
	struct node *regular = node_open(OPTS(0));

	a = sep_open(2, 2, OPTS(0));
	regular->peer = insert(regular->av, name_of(a->ep));
	a->peer = insert(a->av, node_address(regular));
	for (size_t i = 0; i < LENGTH(sizes); i++) {
		check_delivery(regular, &a->rx[0], sizes[i]);
		check_delivery(aim(a, 1, 0), regular, sizes[i]);
	}
	sep_close(a);
}

MEMORY_TEST(scalable, each_context_counts_its_own_operations)
{
	struct region *region;

	open_pair(3, 3, OPTS(.counters = true));
	region = region_open(b->host, memory, 8, REMOTE_ACCESS);
	/* Transmit context i has i rounds with receive context 2 - i. */
	for (size_t i = 0; i < 3; i++) {
		for (size_t round = 0; round < i; round++) {
			check_delivery(aim(a, i, 2 - i), &b->rx[2 - i], 8);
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
	close_pair();
}

/* Each context of a gets one operation that depends on the peer. */
static void start_unfinished_work(void)
{
	for (size_t i = 0; i < 2; i++) {
		post(fi_trecv(a->rx[i].ep, scratch(8), 8, NULL, a->peer, TAG, 0,
			      CTX(1)));
		post(fi_tsend(a->tx[i].ep, scratch(MIB), MIB, NULL,
			      aim(a, i, !i)->peer, TAG, CTX(2)));
	}
	progress_for(5);
}

static void swap_names(struct sep *sep, struct channel *channel)
{
	struct address name = name_of(sep->ep);

	channel_send(channel, &name, sizeof(name));
	channel_recv(channel, &name, sizeof(name));
	sep->peer = insert(sep->av, name);
	channel_barrier(channel);
}

static void greet_and_wait(struct channel *parent, void *arg)
{
	b = sep_open(2, 2, OPTS(0));
	swap_names(b, parent);
	post(fi_inject(b->tx[1].ep, "x", 1, aim(b, 1, 0)->peer));
	channel_barrier(parent);
}

/* The peer may have died before it answered the first contact. */
static void expect_death(struct fid_cq *cq, void *context)
{
	struct fi_cq_err_entry entry;

	wait_until(poll_entry(cq, &entry, NULL));
	check(entry.op_context == context);
	check(entry.err == FI_ECONNRESET || entry.err == FI_ECONNREFUSED);
}

/* Receive context 1 has never heard from the peer. */
Test(scalable, the_death_of_a_peer_reaches_every_context)
{
	struct channel *child = child_start(greet_and_wait, NULL);

	a = sep_open(2, 2, OPTS(0));
	swap_names(a, child);
	post(recv_with(&a->rx[0], scratch(1), 1, NULL, FI_COMPLETION));
	expect_done(a->rx[0].rx_cq, NULL);
	start_unfinished_work();
	child_kill(child);
	for (size_t i = 0; i < 2; i++) {
		note("context %zu", i);
		expect_death(a->tx[i].tx_cq, CTX(2));
		expect_death(a->rx[i].rx_cq, CTX(1));
	}
	a->peer = insert(a->av, name_of(a->ep));
	check_all_deliveries(a, a, 8);
	sep_close(a);
}

Test(scalable, a_peer_that_closes_leaves_directed_receives_posted)
{
	open_pair(2, 2, OPTS(0));
	check_all_deliveries(a, b, 8);
	check_all_deliveries(b, a, 8);
	start_unfinished_work();
	sep_close(b);
	for (size_t i = 0; i < 2; i++) {
		note("context %zu", i);
		expect_error(a->tx[i].tx_cq, CTX(2), FI_ECONNRESET);
		expect_quiet(a->rx[i].rx_cq);
		check_ok(fi_cancel(&a->rx[i].ep->fid, CTX(1)));
		expect_error(a->rx[i].rx_cq, CTX(1), FI_ECANCELED);
	}
	sep_close(a);
}

Test(scalable, a_peer_outlives_one_of_its_contexts)
{
	char in = 0;

	open_pair(2, 2, OPTS(0));
	check_all_deliveries(a, b, 8);
	post(fi_trecv(b->rx[0].ep, &in, 1, NULL, b->peer, TAG, 0, &in));
	context_close(&a->tx[0]);
	context_close(&a->rx[0]);
	expect_quiet(b->rx[0].rx_cq);
	post(fi_tinject(a->tx[1].ep, "x", 1, aim(a, 1, 0)->peer, TAG));
	expect_done(b->rx[0].rx_cq, &in);
	check_eq(in, 'x');
	close_pair();
}

/* Nothing receives it, so the peer may fetch it at any time. */
static void announce_long_send(size_t tx)
{
	check_delivery(aim(a, tx, 0), &b->rx[0], 8);
	post(fi_tsend(a->tx[tx].ep, scratch(MIB), MIB, NULL, a->tx[tx].peer,
		      TAG, NULL));
}

Test(scalable, a_long_send_ends_the_receive_context_with_its_own)
{
	struct node *rx;
	struct fid_ep *ep;

	open_pair(2, 2, OPTS(0));
	rx = &a->rx[0];
	post(recv_with(rx, scratch(8), 8, CTX(1), FI_COMPLETION));
	announce_long_send(0);
	context_close(&a->tx[0]);
	expect_error(rx->rx_cq, CTX(1), FI_ECANCELED);
	check_eq(fi_recv(rx->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL),
		 -FI_EOPBADSTATE);
	check_eq(fi_trecv(rx->ep, NULL, 0, NULL, a->peer, TAG, 0, NULL),
		 -FI_EOPBADSTATE);
	context_close(rx);
	check_eq(fi_tx_context(a->ep, 0, NULL, &ep, NULL), -FI_EOPBADSTATE);
	check_eq(fi_rx_context(a->ep, 0, NULL, &ep, NULL), -FI_EOPBADSTATE);
	/* The others need nothing of context 0, even for a first contact. */
	check_delivery(aim(b, 1, 1), &a->rx[1], MIB);
	check_delivery(aim(a, 1, 0), &b->rx[0], MIB);
	close_pair();
}

/* A receive that has met its message, but lacks the data, is no longer posted.
 */
Test(scalable, an_ended_context_reports_a_receive_under_way)
{
	struct iovec iov[] = {{scratch(MIB), MIB}, {scratch(MIB), MIB}};
	struct fi_msg_tagged peek = {.addr = FI_ADDR_UNSPEC, .tag = TAG};
	struct fi_cq_err_entry entry = {.err = FI_ENOMSG};

	open_pair(1, 1, OPTS(0));
	announce_long_send(0);
	/* Only its sender can move a message in pieces. */
	post(fi_tsendv(b->tx[0].ep, iov, NULL, 2, b->peer, TAG, NULL));
	while (entry.err == FI_ENOMSG) {
		progress();
		post(fi_trecvmsg(a->rx[0].ep, &peek, FI_PEEK));
		wait_until(poll_entry(a->rx[0].rx_cq, &entry, NULL));
	}
	post(fi_trecv(a->rx[0].ep, scratch(2 * MIB), 2 * MIB, NULL,
		      FI_ADDR_UNSPEC, TAG, 0, CTX(1)));
	context_close(&a->tx[0]);
	expect_error(a->rx[0].rx_cq, CTX(1), FI_ECANCELED);
	expect_quiet(a->rx[0].rx_cq);
	wait_until(poll_entry(b->tx[0].tx_cq, &entry, NULL));
	check(entry.err);
	close_pair();
}

static atomic_size_t receives_posted;

/* The bound is for a machine on which the close is long in coming. */
static void *post_until_refused(void *rx)
{
	ssize_t ret = 0;

	while (receives_posted < 50000 &&
	       !(ret = fi_recv(rx, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL)))
		receives_posted++;
	check(!ret || ret == -FI_EOPBADSTATE);
	return NULL;
}

Test(scalable, no_receive_is_lost_as_its_context_ends)
{
	const size_t count = 16;
	pthread_t thread;

	open_pair(count, count, OPTS(.threading = FI_THREAD_SAFE));
	for (size_t i = 0; i < count; i++) {
		struct fi_cq_err_entry entry;
		size_t cancelled = 0;

		announce_long_send(i);
		receives_posted = 0;
		check_ok(pthread_create(&thread, NULL, post_until_refused,
					a->rx[i].ep));
		while (!receives_posted)
			sched_yield();
		context_close(&a->tx[i]);
		check_ok(pthread_join(thread, NULL));
		while (poll_entry(a->rx[i].rx_cq, &entry, NULL))
			cancelled += entry.err == FI_ECANCELED;
		check_eq(cancelled, receives_posted);
	}
	close_pair();
}

Test(scalable, a_transmit_context_does_not_close_under_a_window)
{
	struct fi_npu_window *window;
	fi_addr_t self;

	open_pair(1, 1, OPTS(0));
	self = insert(a->av, name_of(a->ep));
	check_ok(a->host->npu->window_open(
		a->ep,
		&(struct fi_npu_window_attr){
			.size = sizeof(struct fi_npu_window_attr),
			.group = &self,
			.count = 1,
			.len = MIB},
		patience_ms(), &window));
	announce_long_send(0);
	check_eq(fi_close(&a->tx[0].ep->fid), -FI_EBUSY);
	check_ok(a->host->npu->window_barrier(window, patience_ms()));
	check_ok(a->host->npu->window_close(window, patience_ms()));
	close_pair();
}

/* Sends until the peer and the link take no more, and then some that have to
 * queue. Returns the count. Each has its number for a tag. */
static uint64_t overfill(struct node *tx)
{
	const uint64_t more_than_a_link_holds = 64 * MIB / INJECT_SIZE;
	char *out = scratch(INJECT_SIZE);
	uint64_t sent = 0;
	ssize_t ret;

	for (int refusals = 0; refusals < 20; sent += !ret) {
		ret = fi_tinject(tx->ep, out, INJECT_SIZE, tx->peer, sent);
		check(!ret || ret == -FI_EAGAIN);
		check(sent < more_than_a_link_holds);
		refusals = ret ? refusals + 1 : 0;
		if (ret)
			progress_for(1);
	}
	for (int i = 0; i < 100; i++)
		post(fi_tsend(tx->ep, out, INJECT_SIZE, NULL, tx->peer, sent++,
			      NULL));
	return sent;
}

/* The second round shows that the limit holds again. */
Test(scalable, a_closing_context_gets_through_to_a_peer_at_its_limit)
{
	char *in = scratch(INJECT_SIZE);
	uint64_t sent;

	check_ok(setenv("FI_NPU_UNEXPECTED_LIMIT", "8k", 1));
	open_pair(1, 1, OPTS(0));
	for (int round = 0; round < 2; round++) {
		note("round %d", round);
		check_delivery(aim(a, 0, 0), &b->rx[0], 8);
		sent = overfill(&a->tx[0]);
		context_close(&a->tx[0]);
		tx_open(a, 0);
		for (uint64_t tag = 0; tag < sent; tag++) {
			post(fi_trecv(b->rx[0].ep, in, INJECT_SIZE, NULL,
				      FI_ADDR_UNSPEC, 0, ~0ULL, in));
			check_eq(expect_done(b->rx[0].rx_cq, in).tag, tag);
		}
		expect_quiet(a->tx[0].tx_cq);
	}
	close_pair();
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
	struct node *tx = aim(a, index, (index + round) % THREADS);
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

	open_pair(THREADS, THREADS, OPTS(.threading = threading));
	total = region_open(b->host, memory, 8, REMOTE_ACCESS);
	threads_done = 0;
	drive_nothing();
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_create(&threads[i], NULL, use_contexts,
					CTX(i)));
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_join(threads[i], NULL));
	check_eq(*(uint64_t *) total->buf, THREADS * ROUNDS);
	close_pair();
}

MEMORY_TEST(scalable, a_thread_drives_each_context)
{
	run_threads(FI_THREAD_COMPLETION, memory);
	run_threads(FI_THREAD_SAFE, memory);
}
