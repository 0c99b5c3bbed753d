/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/harness.h"

#define GUARD 64

static const size_t sizes[] = {
	0,	     1,
	7,	     8,
	9,	     16,
	17,	     24,
	25,	     32,
	33,	     40,
	41,	     48,
	49,	     56,
	57,	     64,
	65,	     1000,
	INJECT_SIZE, INJECT_SIZE + 1,
	EAGER_SIZE,  EAGER_SIZE + 1,
	64 * KIB,    MIB + 3,
};

enum form {
	PLAIN,
	VECTOR,
	MESSAGE,
	WITH_DATA,
	INJECT,
	INJECT_DATA,
	INJECT_FLAG,
	FORMS
};

static struct node *a, *b;

SUITE(msg);

static ssize_t send_as(enum form form, void *buf, size_t len)
{
	struct iovec iov[IOV_LIMIT];
	struct fi_msg msg = {iov, NULL, IOV_LIMIT, a->peer, buf, CQ_DATA};

	split(buf, len, iov, IOV_LIMIT);
	switch (form) {
	case PLAIN:
		return fi_send(a->ep, buf, len, NULL, a->peer, buf);
	case VECTOR:
		return fi_sendv(a->ep, iov, NULL, IOV_LIMIT, a->peer, buf);
	case MESSAGE:
		return fi_sendmsg(a->ep, &msg,
				  FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE);
	case WITH_DATA:
		return fi_senddata(a->ep, buf, len, NULL, CQ_DATA, a->peer,
				   buf);
	case INJECT:
		return fi_inject(a->ep, buf, len, a->peer);
	case INJECT_DATA:
		return fi_injectdata(a->ep, buf, len, CQ_DATA, a->peer);
	default:
		return fi_sendmsg(a->ep, &msg, FI_INJECT);
	}
}

static ssize_t recv_somehow(void *buf, size_t len)
{
	struct iovec iov[IOV_LIMIT];
	struct fi_msg msg = {iov, NULL, 3, b->peer, buf, 0};

	switch (random_below(3)) {
	case 0:
		return fi_recv(b->ep, buf, len, NULL, FI_ADDR_UNSPEC, buf);
	case 1:
		split(buf, len, iov, IOV_LIMIT);
		return fi_recvv(b->ep, iov, NULL, IOV_LIMIT, FI_ADDR_UNSPEC,
				buf);
	default:
		split(buf, len, iov, 3);
		return fi_recvmsg(b->ep, &msg, 0);
	}
}

static void check_form(enum form form, size_t len, bool expected)
{
	static char out[2 * MIB], in[2 * MIB];
	bool has_data =
		form == MESSAGE || form == WITH_DATA || form == INJECT_DATA;
	uint64_t id = random_u64() | 1;
	struct fi_cq_err_entry entry;

	note("form %d, %zu bytes, expected %d", form, len, expected);
	memset(in, 0, len + GUARD);
	if (expected)
		post(recv_somehow(in, len + GUARD));
	post(send_as(form, fill(out, len, id), len));
	if (form >= INJECT)
		memset(out, 0, len);
	progress();
	if (!expected)
		post(recv_somehow(in, len));
	entry = expect_done(b->rx_cq, in);
	check_eq(entry.flags,
		 FI_MSG | FI_RECV | (has_data ? FI_REMOTE_CQ_DATA : 0));
	check_eq(entry.len, len);
	check(!has_data || entry.data == CQ_DATA);
	check_pattern(in, len, id);
	check_zero(in + len, GUARD);
	if (form != INJECT && form != INJECT_DATA)
		check_eq(expect_done(a->tx_cq, out).flags, FI_MSG | FI_SEND);
}

static void check_every_form(void)
{
	for (enum form form = 0; form < FORMS; form++) {
		for (size_t i = 0; i < LENGTH(sizes); i++) {
			if (form >= INJECT && sizes[i] > INJECT_SIZE)
				break;
			check_form(form, sizes[i], false);
			check_form(form, sizes[i], true);
		}
	}
	expect_quiet(a->tx_cq);
	expect_quiet(b->rx_cq);
}

Test(msg, every_form_and_size)
{
	node_pair(&a, &b, OPTS(0));
	check_every_form();
}

Test(msg, every_form_and_size_by_frames_alone)
{
	path_also_disable("mte,cma,roce");
	node_pair(&a, &b, OPTS(.threading = FI_THREAD_DOMAIN));
	check_every_form();
}

Test(msg, every_form_and_size_to_self)
{
	a = b = node_open(OPTS(0));
	a->peer = node_insert(a, a);
	check_every_form();
}

Test(msg, a_very_large_one)
{
	node_pair(&a, &b, OPTS(0));
	check_delivery(a, b, 48 * MIB + 1);
}

static void check_truncation(size_t len, size_t room, bool expected)
{
	char *in = scratch(len), *out = patterned(len, 1);
	struct fi_cq_err_entry entry;

	note("%zu bytes into %zu, expected %d", len, room, expected);
	if (expected)
		post(recv_somehow(in, room));
	post(send_as(WITH_DATA, out, len));
	progress_for(0);
	if (!expected)
		post(recv_somehow(in, room));
	entry = expect_error(b->rx_cq, in, FI_ETRUNC);
	check_eq(entry.len, room);
	check_eq(entry.olen, len - room);
	check_eq(entry.data, CQ_DATA);
	check_pattern(in, room, 1);
	check_zero(in + room, len - room);
	expect_done(a->tx_cq, out);
}

Test(msg, a_short_buffer_gets_the_start_and_an_error)
{
	static const size_t cases[][2] = {
		{8, 0},		{8, 7},
		{1000, 10},	{EAGER_SIZE, EAGER_SIZE - 1},
		{MIB, 0},	{MIB, 10},
		{MIB, MIB - 1},
	};

	node_pair(&a, &b, OPTS(0));
	for (size_t i = 0; i < 2 * LENGTH(cases); i++)
		check_truncation(cases[i / 2][0], cases[i / 2][1], i % 2);
	check_delivery(a, b, 8);
}

Test(msg, unexpected_ones_are_all_kept)
{
	enum {
		COUNT = 20000
	};
	uint64_t in[32];

	node_pair(&a, &b, OPTS(0));
	for (uint64_t i = 0; i < COUNT; i++)
		post(fi_inject(a->ep, fill(in, i % sizeof(in), i + 1),
			       i % sizeof(in), a->peer));
	for (uint64_t i = 0; i < COUNT; i++) {
		post(fi_recv(b->ep, in, sizeof(in), NULL, FI_ADDR_UNSPEC,
			     NULL));
		check_eq(expect_done(b->rx_cq, NULL).len, i % sizeof(in));
		check_pattern(in, i % sizeof(in), i + 1);
	}
}

Test(msg, a_directed_receive_takes_its_own_sender_only)
{
	struct node *other = node_open(OPTS(0));
	char from_other = 0, from_a = 0;

	node_pair(&a, &b, OPTS(0));
	post(fi_recv(b->ep, &from_other, 1, NULL, node_insert(b, other),
		     &from_other));
	post(fi_inject(a->ep, "a", 1, a->peer));
	expect_quiet(b->rx_cq);
	other->peer = node_insert(other, b);
	post(fi_inject(other->ep, "o", 1, other->peer));
	expect_done(b->rx_cq, &from_other);
	post(fi_recv(b->ep, &from_a, 1, NULL, b->peer, &from_a));
	expect_done(b->rx_cq, &from_a);
	check(from_other == 'o' && from_a == 'a');
}

Test(msg, without_the_capability_the_source_is_ignored)
{
	char in;

	node_pair(&a, &b, OPTS(.caps = FI_MSG));
	post(fi_recv(b->ep, &in, 1, NULL, node_insert(b, b), &in));
	post(fi_inject(a->ep, "a", 1, a->peer));
	expect_done(b->rx_cq, &in);
}

Test(msg, cancel_takes_back_one_receive)
{
	char in[3] = {0};

	node_pair(&a, &b, OPTS(0));
	post(fi_recv(b->ep, &in[0], 1, NULL, FI_ADDR_UNSPEC, &in[0]));
	post(recv_with(b, &in[1], 1, &in[1], FI_MULTI_RECV));
	post(fi_recv(b->ep, &in[2], 1, NULL, FI_ADDR_UNSPEC, &in[2]));
	for (int i = 0; i < 2; i++) {
		check_ok(fi_cancel(&b->ep->fid, &in[i]));
		check(expect_error(b->rx_cq, &in[i], FI_ECANCELED).flags &
		      FI_RECV);
	}
	post(fi_inject(a->ep, "x", 1, a->peer));
	expect_done(b->rx_cq, &in[2]);
	check(!in[0] && !in[1] && in[2] == 'x');
	fi_cancel(&b->ep->fid, &in[2]);
	expect_quiet(b->rx_cq);
}

#define MULTI_COUNT  300
#define MULTI_MAX    (40 * KIB)
#define MULTI_BUFFER (200 * KIB)

static void send_numbered(size_t from, size_t to)
{
	for (size_t i = from; i < to; i++) {
		size_t len = random_len(MULTI_MAX);

		post(fi_senddata(a->ep, patterned(len, i + 1), len, NULL, i,
				 a->peer, NULL));
	}
}

/* As MPICH does: a buffer is wiped and posted again once it is released. */
Test(msg, multi_recv_buffers_fill_and_are_released)
{
	size_t least = MULTI_MAX, released = 0;
	bool seen[MULTI_COUNT] = {0};
	struct fi_cq_err_entry entry;
	char *buffer;

	node_pair(&a, &b, OPTS(.selective = true));
	check_ok(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			   &least, sizeof(least)));
	send_numbered(0, MULTI_COUNT / 2);
	progress_for(5);
	for (int i = 0; i < 2; i++) {
		buffer = scratch(MULTI_BUFFER);
		post(recv_with(b, buffer, MULTI_BUFFER, buffer,
			       FI_MULTI_RECV | FI_COMPLETION));
	}
	send_numbered(MULTI_COUNT / 2, MULTI_COUNT);
	for (size_t got = 0; got < MULTI_COUNT;) {
		wait_until(poll_entry(b->rx_cq, &entry, NULL));
		check_ok(entry.err);
		buffer = entry.op_context;
		if (entry.flags & FI_RECV) {
			check((char *) entry.buf >= buffer &&
			      (char *) entry.buf + entry.len <=
				      buffer + MULTI_BUFFER);
			check(entry.data < MULTI_COUNT && !seen[entry.data]);
			check_pattern(entry.buf, entry.len, entry.data + 1);
			seen[entry.data] = true;
			got++;
		}
		if (entry.flags & FI_MULTI_RECV) {
			post(recv_with(b, fill(buffer, MULTI_BUFFER, 0),
				       MULTI_BUFFER, buffer,
				       FI_MULTI_RECV | FI_COMPLETION));
			released++;
		}
	}
	check(released > 2);
}

Test(msg, a_multi_recv_buffer_goes_below_the_minimum_not_at_it)
{
	struct fi_cq_err_entry entry;
	char *buffer = scratch(64);
	size_t least = 16;

	node_pair(&a, &b, OPTS(.rx_flags = FI_MULTI_RECV));
	check_ok(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			   &least, sizeof(least)));
	post(fi_recv(b->ep, buffer, 64, NULL, FI_ADDR_UNSPEC, buffer));
	for (size_t i = 0; i < 4; i++) {
		post(fi_inject(a->ep, patterned(16, 1), 16, a->peer));
		entry = expect_done(b->rx_cq, buffer);
		check(entry.buf == buffer + 16 * i);
		check(i == 3 || !(entry.flags & FI_MULTI_RECV));
	}
	if (!(entry.flags & FI_MULTI_RECV))
		check(expect_done(b->rx_cq, buffer).flags & FI_MULTI_RECV);
	post(fi_inject(a->ep, "x", 1, a->peer));
	expect_quiet(b->rx_cq);
}

Test(msg, nothing_is_lost_beyond_the_unexpected_limit)
{
	enum {
		COUNT = 400
	};
	char *in = scratch(EAGER_SIZE);
	size_t sent = 0;
	ssize_t ret;

	check_ok(setenv("FI_NPU_UNEXPECTED_LIMIT", "64k", 1));
	node_pair(&a, &b, OPTS(.selective = true));
	check_delivery(a, b, 8);
	for (size_t got = 0; got < COUNT; got++) {
		for (ret = 0; !ret && sent < COUNT; sent += !ret) {
			ret = send_with(a, patterned(EAGER_SIZE, sent + 1),
					EAGER_SIZE, NULL, 0);
			check(!ret || ret == -FI_EAGAIN);
			progress();
		}
		if (sent == got) {
			sent++;
			post(send_with(a, patterned(EAGER_SIZE, sent),
				       EAGER_SIZE, NULL, 0));
		}
		post(recv_with(b, in, EAGER_SIZE, NULL, FI_COMPLETION));
		expect_done(b->rx_cq, NULL);
		check_pattern(in, EAGER_SIZE, got + 1);
	}
}

static void top_up(struct node *sender, uint64_t tag, const void *out)
{
	for (int i = 0; i < 32; i++) {
		if (fi_tinject(sender->ep, out, INJECT_SIZE, sender->peer, tag))
			return;
	}
}

Test(msg, at_the_unexpected_limit_all_senders_take_turns)
{
	enum {
		SENDERS = 4,
		BATCH = 16,
		BATCHES = 100
	};
	char *out = scratch(INJECT_SIZE), *in = scratch(INJECT_SIZE);
	struct node *senders[SENDERS];
	size_t got[SENDERS] = {0};

	check_ok(setenv("FI_NPU_UNEXPECTED_LIMIT", "512k", 1));
	b = node_open(OPTS(0));
	for (size_t i = 0; i < SENDERS; i++) {
		senders[i] = node_open(OPTS(0));
		senders[i]->peer = node_insert(senders[i], b);
		check_delivery(senders[i], b, 8);
	}
	for (size_t n = 0; n < (size_t) BATCHES * BATCH; n++) {
		for (size_t i = 0; i < SENDERS && !(n % BATCH); i++)
			top_up(senders[i], i, out);
		post(fi_trecv(b->ep, in, INJECT_SIZE, NULL, FI_ADDR_UNSPEC, 0,
			      UINT64_MAX, NULL));
		got[expect_done(b->rx_cq, NULL).tag]++;
	}
	node_close(b);
	for (size_t i = 0; i < SENDERS; i++)
		check(got[i] > BATCHES * BATCH / SENDERS / 2);
}

/* More peers than get the widest rings, and several laps of those. */
Test(msg, long_eager_messages_go_round_rings_of_every_size)
{
	struct node *sender = node_open(OPTS(0));
	char *out = scratch(EAGER_SIZE), *in = scratch(EAGER_SIZE);

	if (!path_is("ring"))
		cr_skip_test("it is about rings");
	for (size_t k = 0; k < 6; k++) {
		struct node *receiver = node_open(OPTS(0));
		fi_addr_t dest = node_insert(sender, receiver);

		for (size_t i = 1; i <= repeats(700); i++) {
			size_t len = random_below(EAGER_SIZE + 1);

			post(recv_with(receiver, in, len, NULL, FI_COMPLETION));
			post(fi_send(sender->ep, fill(out, len, i), len, NULL,
				     dest, NULL));
			check_eq(expect_done(receiver->rx_cq, NULL).len, len);
			expect_done(sender->tx_cq, NULL);
			check_pattern(in, len, i);
		}
	}
}
