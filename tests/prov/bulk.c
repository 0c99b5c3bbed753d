/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Large messages, enough of each kind for the receiver to try all its ways. */
#include "support/harness.h"

#define ROUNDS (path_is("ring") ? 30U : 4U)
#define GUARD  64
#define SPAN   (2 * MIB)

struct plan {
	enum memory from, to;
	bool sender_leaves;
};

static const size_t sizes[] = {EAGER_SIZE + 1, 64 * KIB + 3, MIB + 4097};

SUITE(bulk);

static void send_all(struct channel *parent, void *arg)
{
	const struct plan *plan = arg;
	struct node *node = node_open(OPTS(0));
	char *buf = region_open(node, plan->from, SPAN, 0)->buf;
	struct stats stats;

	node_connect(node, parent);
	for (size_t i = 0; i < ROUNDS * LENGTH(sizes); i++) {
		size_t len = sizes[i % LENGTH(sizes)];

		channel_barrier(parent);
		post(fi_send(node->ep, fill(buf + i, len, i + 1), len, NULL,
			     node->peer, CTX(1)));
		if (plan->sender_leaves)
			sleep_ms(2);
		expect_done(node->tx_cq, CTX(1));
	}
	stats = node_close(node);
	channel_swap(parent, stats.mte + stats.cma);
}

/* Returns the bytes that the sender wrote itself. */
static uint64_t receive_all(struct plan plan)
{
	struct channel *child = child_start(send_all, &plan);
	struct node *node = node_open(OPTS(0));
	char *base = region_open(node, plan.to, SPAN, 0)->buf;
	uint64_t written;

	node_connect(node, child);
	for (size_t i = 0; i < ROUNDS * LENGTH(sizes); i++) {
		size_t len = sizes[i % LENGTH(sizes)];
		char *buf = base + GUARD + random_below(8 * KIB);

		note("from %d to %d, message %zu", plan.from, plan.to, i);
		memset(buf - GUARD, 0, GUARD + len + GUARD);
		post(fi_recv(node->ep, buf, len, NULL, FI_ADDR_UNSPEC, CTX(2)));
		channel_barrier(child);
		check_eq(expect_done(node->rx_cq, CTX(2)).len, len);
		check_pattern(buf, len, i + 1);
		check_zero(buf - GUARD, GUARD);
		check_zero(buf + len, GUARD);
	}
	written = channel_swap(child, 0);
	child_finish(child);
	node_close(node);
	return written;
}

MEMORY_TEST(bulk, a_polling_sender_writes_a_share)
{
	for (enum memory to = MEMORY_HEAP; to <= MEMORY_MAPPED; to++) {
		/* On a busy machine the sender may miss every offer of a run.
		 */
		wait_until(receive_all((struct plan){memory, to, false}) ||
			   !path_is("ring"));
	}
}

MEMORY_TEST(bulk, a_late_sender_leaves_the_buffer_alone)
{
	receive_all((struct plan){memory, MEMORY_HEAP, true});
}

/* With a sender that never helps, most of these are pulled as they arrive. */
Test(bulk, a_run_of_pulls_reports_each_message_in_full)
{
	const size_t len = 20 * KIB, count = repeats(300);
	char *out = scratch(len), *in = scratch(2 * len);
	struct fi_cq_err_entry entry;
	struct node *a, *b;

	node_pair(&a, &b, OPTS(0));
	check_delivery(a, b, 8);
	for (size_t i = 1; i <= count; i++) {
		post(fi_trecv(b->ep, in, 2 * len, NULL, FI_ADDR_UNSPEC, 0,
			      UINT32_MAX, CTX(i)));
		post(fi_tsenddata(a->ep, fill(out, len, i), len, NULL, ~i,
				  a->peer, i, NULL));
		node_drive(a, !path_is("ring"));
		entry = expect_done(b->rx_cq, CTX(i));
		node_drive(a, true);
		check_eq(entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
		check_eq(entry.len, len);
		check_eq(entry.tag, i);
		check_eq(entry.data, ~i);
		check_pattern(in, len, i);
		check_zero(in + len, len);
		expect_done(a->tx_cq, NULL);
	}
	check_eq(node_close(b).cma, path_is("ring") ? count * len : 0);
}

#define BURST 40

/* Most are of one kind, so that many can go together. */
static size_t len_in_burst(void)
{
	return EAGER_SIZE + 1 + random_below(random_below(8) ? KIB : 100 * KIB);
}

Test(bulk, a_burst_of_pulls_keeps_its_messages_apart)
{
	const size_t stride = 128 * KIB;
	char *out = scratch(BURST * stride), *in = scratch(BURST * stride);
	size_t lens[BURST], rooms[BURST];
	struct fi_cq_err_entry entry;
	struct iovec iov[2];
	struct node *a, *b;

	node_pair(&a, &b, OPTS(0));
	check_delivery(a, b, 8);
	for (size_t round = 0; round < (path_is("ring") ? 8 : 1); round++) {
		memset(in, 0, BURST * stride);
		for (size_t i = 0; i < BURST; i++) {
			size_t pieces = random_below(10) ? 1 : 2;

			lens[i] = len_in_burst();
			rooms[i] = lens[i] - !random_below(10);
			split(in + i * stride, rooms[i], iov, pieces);
			post(fi_recvv(b->ep, iov, NULL, pieces, FI_ADDR_UNSPEC,
				      CTX(i)));
		}
		for (size_t i = 0; i < BURST; i++)
			post(fi_send(
				a->ep,
				fill(out + i * stride, lens[i], round + i + 1),
				lens[i], NULL, a->peer, NULL));
		node_drive(a, !path_is("ring"));
		for (size_t ended = 0; ended < BURST; ended++) {
			size_t i;

			wait_until(poll_entry(b->rx_cq, &entry, NULL));
			i = (uintptr_t) entry.op_context;
			check_eq(entry.err, rooms[i] < lens[i] ? FI_ETRUNC : 0);
			check_eq(entry.len, rooms[i]);
			check_pattern(in + i * stride, rooms[i], round + i + 1);
			check_zero(in + i * stride + rooms[i], GUARD);
			rooms[i] = 0;
		}
		node_drive(a, true);
		for (size_t i = 0; i < BURST; i++)
			expect_done(a->tx_cq, NULL);
	}
}

/* Each way of meeting a push: in time, too late, and with too little room. */
static void meet_pushes(struct node *from, struct node *to, size_t len,
			uint64_t count)
{
	char *in = scratch(len), *out = scratch(len);

	for (uint64_t id = 1; id <= count; id++) {
		bool is_late = id > 2 && !random_below(3);
		size_t room =
			id <= 2 || random_below(4) ? len : random_below(len);

		memset(in, 0, len);
		if (!is_late)
			post(recv_with(to, in, room, NULL, FI_COMPLETION));
		post(send_with(from, fill(out, len, id), len, NULL,
			       FI_COMPLETION));
		if (is_late) {
			progress();
			post(recv_with(to, in, room, NULL, FI_COMPLETION));
		}
		expect_error(to->rx_cq, NULL, room < len ? FI_ETRUNC : 0);
		expect_done(from->tx_cq, NULL);
		check_pattern(in, room, id);
		check_zero(in + room, len - room);
	}
}

Test(bulk, messages_longer_than_a_socket_holds_meet_their_receives)
{
	struct node *from, *to;

	node_pair(&from, &to, OPTS(0));
	meet_pushes(from, to, 5 * MIB, repeats(12));
}

Test(bulk, a_posted_receive_needs_no_more_of_a_sender)
{
	const size_t len = EAGER_SIZE + 1000;
	char *in = scratch(len);
	struct node *from, *to;

	node_pair(&from, &to, OPTS(0));
	check_delivery(from, to, 8);
	for (uint64_t id = 1; id <= 3; id++) {
		post(recv_with(to, in, len, NULL, FI_COMPLETION));
		post(send_with(from, patterned(len, id), len, NULL,
			       FI_COMPLETION));
		node_drive(from, false);
		check_eq(expect_done(to->rx_cq, NULL).len, len);
		check_pattern(in, len, id);
		node_drive(from, true);
		expect_done(from->tx_cq, NULL);
	}
	meet_pushes(from, to, len, 60);
}
