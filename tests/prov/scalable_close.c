/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The ends of scalable endpoints, of their contexts and of their peers. */
#include "prov/sep.h"
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

static struct sep *a, *b;

SUITE(scalable_close);

Test(scalable_close, a_context_closes_and_opens_again)
{
	char *discarded = scratch(8);

	sep_pair(&a, &b, 2, 2, OPTS(0));
	check_all_deliveries(a, b, 8);
	for (size_t i = 0; i < 2; i++) {
		post(recv_with(&b->rx[i], discarded, 8, NULL, FI_COMPLETION));
		context_close(&b->rx[i]);
		check_delivery(sep_aim(a, i, !i), &b->rx[!i], 8);
		check_delivery(sep_aim(b, i, i), &a->rx[i], 8);
		sep_open_rx(b, i);
		check_all_deliveries(a, b, 8);

		context_close(&a->tx[i]);
		check_delivery(sep_aim(a, !i, i), &b->rx[i], 8);
		check_delivery(sep_aim(b, i, i), &a->rx[i], 8);
		sep_open_tx(a, i);
		check_all_deliveries(a, b, 16 * EAGER_SIZE);
	}
	check_zero(discarded, 8);
	sep_close_pair(a, b);
}

Test(scalable_close, all_contexts_close_and_open_again)
{
	sep_pair(&a, &b, 2, 2, OPTS(0));
	check_all_deliveries(a, b, 8);
	for (size_t i = 0; i < 2; i++) {
		context_close(&b->tx[i]);
		context_close(&b->rx[i]);
	}
	progress_for(5);
	for (size_t i = 0; i < 2; i++) {
		sep_open_tx(b, i);
		sep_open_rx(b, i);
	}
	check_all_deliveries(a, b, 8);
	check_all_deliveries(b, a, 8);
	sep_close_pair(a, b);
}

Test(scalable_close, it_does_not_close_before_its_contexts)
{
	sep_pair(&a, &b, 1, 1, OPTS(0));
	check_eq(fi_close(&a->ep->fid), -FI_EBUSY);
	context_close(&a->rx[0]);
	context_close(&b->tx[0]);
	check_eq(fi_close(&a->ep->fid), -FI_EBUSY);
	check_eq(fi_close(&b->ep->fid), -FI_EBUSY);
	check_eq(fi_close(&a->av->fid), -FI_EBUSY);
	check_eq(fi_close(&a->tx[0].tx_cq->fid), -FI_EBUSY);
	check_delivery(sep_aim(a, 0, 0), &b->rx[0], 8);
	sep_close_pair(a, b);
}

/* Each context of a gets one operation that depends on the peer. */
static void start_unfinished_work(void)
{
	for (size_t i = 0; i < 2; i++) {
		post(fi_trecv(a->rx[i].ep, scratch(8), 8, NULL, a->peer, TAG, 0,
			      CTX(1)));
		post(fi_tsend(a->tx[i].ep, scratch(MIB), MIB, NULL,
			      sep_aim(a, i, !i)->peer, TAG, CTX(2)));
	}
	progress_for(5);
}

static void swap_names(struct sep *sep, struct channel *channel)
{
	struct address name = address_of(sep->ep);

	channel_send(channel, &name, sizeof(name));
	channel_recv(channel, &name, sizeof(name));
	sep->peer = av_insert(sep->av, name);
	channel_barrier(channel);
}

static void greet_and_wait(struct channel *parent, void *arg)
{
	b = sep_open(2, 2, OPTS(0));
	swap_names(b, parent);
	post(fi_inject(b->tx[1].ep, "x", 1, sep_aim(b, 1, 0)->peer));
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
Test(scalable_close, the_death_of_a_peer_reaches_every_context)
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
	a->peer = av_insert(a->av, address_of(a->ep));
	check_all_deliveries(a, a, 8);
	sep_close(a);
}

Test(scalable_close, a_peer_that_closes_leaves_directed_receives_posted)
{
	sep_pair(&a, &b, 2, 2, OPTS(0));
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

Test(scalable_close, a_peer_outlives_one_of_its_contexts)
{
	char in = 0;

	sep_pair(&a, &b, 2, 2, OPTS(0));
	check_all_deliveries(a, b, 8);
	post(fi_trecv(b->rx[0].ep, &in, 1, NULL, b->peer, TAG, 0, &in));
	context_close(&a->tx[0]);
	context_close(&a->rx[0]);
	expect_quiet(b->rx[0].rx_cq);
	post(fi_tinject(a->tx[1].ep, "x", 1, sep_aim(a, 1, 0)->peer, TAG));
	expect_done(b->rx[0].rx_cq, &in);
	check_eq(in, 'x');
	sep_close_pair(a, b);
}

/* Nothing receives it, so the peer may fetch it at any time. */
static void announce_long_send(size_t tx)
{
	check_delivery(sep_aim(a, tx, 0), &b->rx[0], 8);
	post(fi_tsend(a->tx[tx].ep, scratch(MIB), MIB, NULL, a->tx[tx].peer,
		      TAG, NULL));
}

Test(scalable_close, a_long_send_ends_the_receive_context_with_its_own)
{
	struct node *rx;
	struct fid_ep *ep;

	sep_pair(&a, &b, 2, 2, OPTS(0));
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
	check_delivery(sep_aim(b, 1, 1), &a->rx[1], MIB);
	check_delivery(sep_aim(a, 1, 0), &b->rx[0], MIB);
	sep_close_pair(a, b);
}

/* A receive that has met its message, but lacks the data, is no longer posted.
 */
Test(scalable_close, an_ended_context_reports_a_receive_under_way)
{
	struct iovec iov[] = {{scratch(MIB), MIB}, {scratch(MIB), MIB}};
	struct fi_msg_tagged peek = {.addr = FI_ADDR_UNSPEC, .tag = TAG};
	struct fi_cq_err_entry entry = {.err = FI_ENOMSG};

	sep_pair(&a, &b, 1, 1, OPTS(0));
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
	sep_close_pair(a, b);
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

Test(scalable_close, no_receive_is_lost_as_its_context_ends)
{
	const size_t count = 16;
	pthread_t thread;

	sep_pair(&a, &b, count, count, OPTS(.threading = FI_THREAD_SAFE));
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
	sep_close_pair(a, b);
}

Test(scalable_close, a_transmit_context_does_not_close_under_a_window)
{
	struct fi_npu_window *window;
	fi_addr_t self;

	sep_pair(&a, &b, 1, 1, OPTS(0));
	self = av_insert(a->av, address_of(a->ep));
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
	sep_close_pair(a, b);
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
Test(scalable_close, a_closing_context_gets_through_to_a_peer_at_its_limit)
{
	char *in = scratch(INJECT_SIZE);
	uint64_t sent;

	check_ok(setenv("FI_NPU_UNEXPECTED_LIMIT", "8k", 1));
	sep_pair(&a, &b, 1, 1, OPTS(0));
	for (int round = 0; round < 2; round++) {
		note("round %d", round);
		check_delivery(sep_aim(a, 0, 0), &b->rx[0], 8);
		sent = overfill(&a->tx[0]);
		context_close(&a->tx[0]);
		sep_open_tx(a, 0);
		for (uint64_t tag = 0; tag < sent; tag++) {
			post(fi_trecv(b->rx[0].ep, in, INJECT_SIZE, NULL,
				      FI_ADDR_UNSPEC, 0, ~0ULL, in));
			check_eq(expect_done(b->rx[0].rx_cq, in).tag, tag);
		}
		expect_quiet(a->tx[0].tx_cq);
	}
	sep_close_pair(a, b);
}

Test(scalable_close, sends_that_were_received_leave_the_receive_context_open)
{
	const size_t len = 2 * EAGER_SIZE;
	char *buf = scratch(len);
	struct node *tx;

	if (!path_is("ring"))
		skip("only a ring holds an answer as soon as it is sent");
	sep_pair(&a, &b, 1, 1, OPTS(0));
	/* Enough for the rings to be hot. */
	for (int i = 0; i < 40; i++) {
		check_delivery(sep_aim(a, 0, 0), &b->rx[0], len);
		check_delivery(sep_aim(b, 0, 0), &a->rx[0], 8);
	}
	tx = sep_aim(a, 0, 0);
	drive_nothing();
	for (int i = 0; i < 2; i++) {
		check_ok(fi_trecv(b->rx[0].ep, scratch(len), len, NULL,
				  FI_ADDR_UNSPEC, TAG, 0, NULL));
		check_ok(fi_tsend(tx->ep, buf, len, NULL, tx->peer, TAG, NULL));
	}
	expect_done(b->rx[0].rx_cq, NULL);
	expect_done(b->rx[0].rx_cq, NULL);
	context_close(&a->tx[0]);
	check_ok(fi_trecv(a->rx[0].ep, scratch(8), 8, NULL, FI_ADDR_UNSPEC, TAG,
			  0, NULL));
	sep_close_pair(a, b);
}
