/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a close owes to peers, and what they make of it. */
#include "faults/faults.h"
#include <pthread.h>
#include <signal.h>

/* With the second before it logs, longer than a close waits for anything that
 * it does not owe. */
#define BUSY_MS 2500
#define QUEUED	100

SUITE(closing);

static struct node *meet(struct channel *other)
{
	struct node *node = node_open(OPTS(.wait = FI_WAIT_UNSPEC));
	char byte;

	node_connect(node, other);
	post(fi_recv(node->ep, &byte, 1, NULL, node->peer, NULL));
	post(fi_inject(node->ep, "", 1, node->peer));
	expect_done(node->rx_cq, NULL);
	return node;
}

/* Injects until the link takes not even an empty message. Returns the count,
 * which is also the tag of each. */
static uint64_t fill_the_link(struct node *node)
{
	static const size_t lengths[] = {INJECT_SIZE, 0};
	char *out = scratch(INJECT_SIZE);
	uint64_t sent = 0;
	ssize_t ret;

	for (size_t i = 0; i < LENGTH(lengths); i++) {
		for (int refusals = 0; refusals < 20; sent += !ret) {
			ret = fi_tinject(node->ep, out, lengths[i], node->peer,
					 sent);
			check(!ret || ret == -FI_EAGAIN);
			refusals = ret ? refusals + 1 : 0;
			if (ret)
				sleep_ms(1);
		}
	}
	return sent;
}

/* The same, and then sends that have to queue. */
static uint64_t overfill_the_link(struct node *node)
{
	uint64_t sent = fill_the_link(node);

	for (size_t i = 0; i < QUEUED; i++)
		post(fi_tsend(node->ep, "", 1, NULL, node->peer, sent++, NULL));
	return sent;
}

static void expect_messages(struct node *node, uint64_t count)
{
	char *in = scratch(INJECT_SIZE);

	node_drive(node, true);
	for (uint64_t i = 0; i < count; i++) {
		post(fi_trecv(node->ep, in, INJECT_SIZE, NULL, node->peer, 0,
			      UINT64_MAX, NULL));
		check_eq(expect_done(node->rx_cq, NULL).tag, i);
	}
}

static void overfill_and_close(struct channel *parent, void *arg)
{
	struct node *node = meet(parent);

	channel_barrier(parent);
	channel_swap(parent, overfill_the_link(node));
	node_close_endpoint(node);
}

#define CLOSE_WAITS "fi_close waits for fi_addr_npu://"

static void *tell_of_the_wait(void *parent)
{
	wait_until(log_count(CLOSE_WAITS));
	channel_send(parent, "", 1);
	return NULL;
}

static void close_and_wait(struct channel *parent, void *arg)
{
	pthread_t thread;

	check_ok(pthread_create(&thread, NULL, tell_of_the_wait, parent));
	overfill_and_close(parent, NULL);
	check_ok(pthread_join(thread, NULL));
	check_eq(log_count(CLOSE_WAITS), 1);
}

Test(closing, what_was_accepted_arrives_however_long_the_receiver_is_busy)
{
	struct channel *child = child_start(close_and_wait, NULL);
	struct node *node = meet(child);
	uint64_t sent;

	node_drive(node, false);
	channel_barrier(child);
	sent = channel_swap(child, 0);
	channel_await(child);
	sleep_ms(BUSY_MS);
	expect_messages(node, sent);
}

Test(closing, two_that_close_at_once_do_not_wait_for_each_other)
{
	struct channel *child;

	check_ok(setenv("FI_NPU_UNEXPECTED_LIMIT", "8k", 1));
	child = child_start(overfill_and_close, NULL);
	overfill_and_close(child, NULL);
	child_finish(child);
}

Test(closing, a_receiver_at_its_limit_does_not_hold_it_up)
{
	struct channel *child;
	struct node *node;
	uint64_t sent;

	check_ok(setenv("FI_NPU_UNEXPECTED_LIMIT", "8k", 1));
	child = child_start(overfill_and_close, NULL);
	node = meet(child);
	channel_barrier(child);
	sent = channel_swap(child, 0);
	child_finish(child);
	expect_messages(node, sent);
}

static void stop_reading(struct channel *parent, void *arg)
{
	node_drive(meet(parent), false);
	channel_barrier(parent);
	channel_barrier(parent);
	sleep_ms(200);
	raise(SIGKILL);
}

Test(closing, the_wait_ends_when_the_receiver_dies)
{
	struct channel *child = child_start(stop_reading, NULL);
	struct node *node = meet(child);

	channel_barrier(child);
	overfill_the_link(node);
	channel_barrier(child);
	node_close_endpoint(node);
	child_await_death(child);
}

/* Only this thread could read for the receiver. */
static void close_towards(struct node *receiver, struct node *sender)
{
	sender->peer = node_insert(sender, receiver);
	receiver->peer = node_insert(receiver, sender);
	check_delivery(sender, receiver, 8);
	node_drive(receiver, false);
}

Test(closing, a_receiver_in_the_same_domain_is_served_meanwhile)
{
	struct node *receiver = node_open(OPTS());
	struct node *sender = node_open(OPTS(.domain_of = receiver));
	uint64_t sent;

	close_towards(receiver, sender);
	sent = fill_the_link(sender);
	node_close_endpoint(sender);
	expect_messages(receiver, sent);
}

Test(closing, a_receiver_in_another_domain_is_served_meanwhile)
{
	struct node *receiver = node_open(OPTS(.threading = FI_THREAD_DOMAIN));
	struct node *sender = node_open(OPTS());
	uint64_t sent;

	close_towards(receiver, sender);
	sent = overfill_the_link(sender);
	node_close_endpoint(sender);
	expect_messages(receiver, sent);
}

/* Each process closes the sender to a domain that the other is not reading. */
static void close_crosswise(struct channel *other, void *is_child)
{
	struct node *nodes[] = {meet(other), NULL}, *sender, *receiver;
	uint64_t sent;

	nodes[1] = meet(other);
	sender = nodes[!is_child];
	receiver = nodes[!!is_child];
	node_drive(receiver, false);
	channel_barrier(other);
	sent = channel_swap(other, overfill_the_link(sender));
	node_close_endpoint(sender);
	expect_messages(receiver, sent);
}

Test(closing, processes_with_two_domains_do_not_wait_for_each_other)
{
	struct channel *child = child_start(close_crosswise, CTX(1));

	close_crosswise(child, NULL);
	child_finish(child);
}

static void receive_and_close(struct channel *parent, void *arg)
{
	struct node *node = meet(parent);
	uint64_t sent;
	char byte;

	channel_barrier(parent);
	sent = fill_the_link(node);
	channel_barrier(parent);
	post(fi_recv(node->ep, &byte, 1, NULL, node->peer, NULL));
	expect_done(node->rx_cq, NULL);
	channel_swap(parent, sent);
}

Test(closing, a_send_that_was_received_succeeds_though_the_way_back_is_full)
{
	struct channel *child = child_start(receive_and_close, NULL);
	struct node *node = meet(child);
	uint64_t sent;

	node_drive(node, false);
	channel_barrier(child);
	channel_barrier(child);
	check_ok(send_with(node, "", 1, CTX(1),
			   FI_COMPLETION | FI_DELIVERY_COMPLETE));
	sent = channel_swap(child, 0);
	/* What is in a ring outlives the close, which so needs nothing of us.
	 */
	if (path_is("ring"))
		child_finish(child);
	else
		sleep_ms(50);
	node_drive(node, true);
	expect_done(node->tx_cq, CTX(1));
	expect_messages(node, sent);
}

Test(closing, a_send_that_was_received_succeeds_though_later_ones_fail)
{
	struct node *a, *b;
	char byte;

	node_pair(&a, &b, OPTS());
	/* From then on, TCP delays its acknowledgements. */
	for (int i = 0; i < 20; i++) {
		check_delivery(a, b, 8);
		check_delivery(b, a, 8);
	}
	node_drive(a, false);
	post(fi_recv(b->ep, &byte, 1, NULL, b->peer, NULL));
	check_ok(fi_send(a->ep, "", 1, NULL, a->peer, CTX(1)));
	expect_done(b->rx_cq, NULL);
	node_close(b);
	for (int i = 0; i < 3; i++)
		fi_send(a->ep, "", 1, NULL, a->peer, CTX(2));
	expect_done(a->tx_cq, CTX(1));
}

/* The first word is stored at once, but the rest needs a frame. */
static void inject_into_both(struct channel *parent, void *arg)
{
	struct iovec iov = {patterned(INJECT_SIZE, 1), INJECT_SIZE};
	struct fi_rma_iov segments[] = {{0, 8, 0}, {8, INJECT_SIZE - 8, 0}};
	struct node *node = meet(parent);
	struct fi_msg_rma msg = {.msg_iov = &iov,
				 .iov_count = 1,
				 .addr = node->peer,
				 .rma_iov = segments,
				 .rma_iov_count = LENGTH(segments)};

	for (size_t i = 0; i < LENGTH(segments); i++) {
		segments[i].key = channel_swap(parent, 0);
		post(read_with(node, scratch(8), 8, 0, segments[i].key, NULL,
			       FI_COMPLETION));
		expect_done(node->tx_cq, NULL);
	}
	channel_barrier(parent);
	channel_barrier(parent);
	/* This length leaves the ring room for a short frame. */
	while (!fi_inject(node->ep, iov.iov_base, 3000, node->peer))
		;
	check_ok(fi_writemsg(node->ep, &msg, FI_INJECT | FI_REMOTE_CQ_DATA));
	channel_barrier(parent);
}

Test(closing, an_inject_that_has_begun_returns_and_the_close_finishes_it)
{
	struct region *mapped, *heap;
	struct channel *child;
	struct node *node;

	if (!path_is("ring"))
		cr_skip_test("it needs memory that the peer can map");
	child = child_start(inject_into_both, NULL);
	node = meet(child);
	mapped = region_open(node, MEMORY_MAPPED, INJECT_SIZE, REMOTE_ACCESS);
	heap = region_open(node, MEMORY_HEAP, INJECT_SIZE, REMOTE_ACCESS);
	channel_swap(child, mapped->key);
	channel_swap(child, heap->key);
	channel_barrier(child);
	node_drive(node, false);
	channel_barrier(child);
	channel_barrier(child);
	sleep_ms(50);
	node_drive(node, true);
	check(expect_done(node->rx_cq, NULL).flags & FI_REMOTE_CQ_DATA);
	memcpy(heap->buf, mapped->buf, 8);
	check_pattern(heap->buf, INJECT_SIZE, 1);
}

/* Only the end of the connection ends this send. */
static void await_the_end(struct node *node)
{
	ssize_t ret = retry(send_with(node, "", 1, CTX(9),
				      FI_COMPLETION | FI_MATCH_COMPLETE));

	if (ret)
		check_eq(ret, -FI_ECONNRESET);
	else
		expect_error(node->tx_cq, CTX(9), FI_ECONNRESET);
}

Test(closing, receives_for_a_discarded_message_fail)
{
	struct node *a, *b;

	node_pair(&a, &b, OPTS());
	check_delivery(a, b, 8);
	post(fi_tsend(a->ep, scratch(MIB), MIB, NULL, a->peer, 1, NULL));
	post(send_with(a, scratch(MIB), MIB, NULL, FI_FENCE));
	post(fi_recv(b->ep, scratch(1), 1, NULL, b->peer, CTX(1)));
	node_close(a);
	expect_error(b->rx_cq, CTX(1), FI_ECONNRESET);
	await_the_end(b);
}

Test(closing, short_sends_behind_a_fence_arrive)
{
	struct node *a, *b;
	char in;

	node_pair(&a, &b, OPTS());
	check_delivery(a, b, 8);
	post(fi_tsend(a->ep, scratch(MIB), MIB, NULL, a->peer, 1, NULL));
	post(send_with(a, "f", 1, NULL, FI_FENCE));
	post(fi_send(a->ep, "g", 1, NULL, a->peer, NULL));
	node_close(a);
	for (const char *sent = "fg"; *sent; sent++) {
		post(fi_recv(b->ep, &in, 1, NULL, b->peer, NULL));
		expect_done(b->rx_cq, NULL);
		check_eq(in, *sent);
	}
}

/* Had the close discarded the write, the message would vouch for it falsely. */
Test(closing, a_fenced_send_arrives_only_after_the_write_before_it)
{
	struct region *region;
	struct node *a, *b;

	path_also_disable("cma");
	node_pair(&a, &b, OPTS());
	region = region_open(b, MEMORY_HEAP, 8 * MIB, REMOTE_ACCESS);
	check_delivery(a, b, 8);
	post(fi_recv(b->ep, scratch(1), 1, NULL, b->peer, NULL));
	post(write_with(a, patterned(8 * MIB, 1), 8 * MIB, 0, region->key, NULL,
			0));
	post(send_with(a, "", 1, NULL, FI_FENCE));
	node_close(a);
	expect_done(b->rx_cq, NULL);
	check_pattern(region->buf, 8 * MIB, 1);
}

Test(closing, short_sends_that_complete_on_a_match_arrive)
{
	static const size_t lengths[] = {0, 8, INJECT_SIZE, EAGER_SIZE};
	char *in = scratch(EAGER_SIZE);
	struct node *a, *b;

	node_pair(&a, &b, OPTS());
	for (size_t i = 0; i < LENGTH(lengths); i++)
		post(send_with(
			a, patterned(lengths[i], i), lengths[i], NULL,
			FI_MATCH_COMPLETE |
				(lengths[i] <= INJECT_SIZE ? FI_INJECT : 0)));
	node_close(a);
	progress_for(20);
	for (size_t i = 0; i < LENGTH(lengths); i++) {
		post(fi_recv(b->ep, in, EAGER_SIZE, NULL, b->peer, NULL));
		check_eq(expect_done(b->rx_cq, NULL).len, lengths[i]);
		check_pattern(in, lengths[i], i);
	}
}

enum contact {
	WE_SENT,
	IT_SENT,
	IT_NEVER_POLLED,
	CONTACTS
};

static void make_contact(struct node *node, struct node *closer,
			 enum contact contact)
{
	if (contact == WE_SENT) {
		check_delivery(node, closer, 8);
	} else if (contact == IT_SENT) {
		check_delivery(closer, node, 8);
	} else {
		node_drive(closer, false);
		post(fi_inject(node->ep, "", 1, node->peer));
	}
}

Test(closing, directed_receives_stay_posted_and_can_be_cancelled)
{
	struct node *node, *closer;

	for (enum contact contact = 0; contact < CONTACTS; contact++) {
		note("contact %d", contact);
		node_pair(&node, &closer, OPTS());
		make_contact(node, closer, contact);
		post(fi_recv(node->ep, NULL, 0, NULL, node->peer, CTX(1)));
		node_close(closer);
		await_the_end(node);
		post(fi_trecv(node->ep, NULL, 0, NULL, node->peer, 0, 0,
			      CTX(2)));
		expect_quiet(node->rx_cq);
		for (uintptr_t context = 1; context <= 2; context++) {
			check_ok(fi_cancel(&node->ep->fid, CTX(context)));
			expect_error(node->rx_cq, CTX(context), FI_ECANCELED);
		}
	}
}

#define HUGE_LEN (64 * MIB)

static void write_and_close(struct channel *parent, void *arg)
{
	struct node *node = meet(parent);
	uint64_t key = channel_swap(parent, 0);

	channel_barrier(parent);
	post(write_with(node, scratch(HUGE_LEN), HUGE_LEN, 0, key, NULL, 0));
	progress_for(200);
	node_close_endpoint(node);
}

Test(closing, a_discarded_write_neither_holds_it_up_nor_makes_it_a_failure)
{
	struct channel *child;
	struct node *node;

	path_also_disable("cma");
	child = child_start(write_and_close, NULL);
	node = meet(child);
	post(fi_recv(node->ep, NULL, 0, NULL, node->peer, CTX(1)));
	channel_swap(
		child,
		region_open(node, MEMORY_HEAP, HUGE_LEN, REMOTE_ACCESS)->key);
	node_drive(node, false);
	channel_barrier(child);
	child_finish(child);
	node_drive(node, true);
	await_the_end(node);
	expect_quiet(node->rx_cq);
	check_ok(fi_cancel(&node->ep->fid, CTX(1)));
	expect_error(node->rx_cq, CTX(1), FI_ECANCELED);
}
