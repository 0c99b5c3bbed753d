/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Long eager messages that complete on delivery, which a receiver may pull. */
#include "support/harness.h"
#include <sys/mman.h>
#include <unistd.h>

#define DELIVERED (FI_COMPLETION | FI_DELIVERY_COMPLETE)
/* Enough for the receiver to try both its ways. */
#define ROUNDS 40

static struct node *a, *b;
static char *out, *in;

static void open_pair(void)
{
	harness_init();
	node_pair(&a, &b, OPTS(0));
	check_delivery(a, b, 8);
	out = scratch(EAGER_SIZE);
	in = scratch(2 * EAGER_SIZE);
}

TestSuite(preview, .init = open_pair, .fini = harness_exit);

static size_t previewed_len(void)
{
	return 8 * KIB + random_below(8 * KIB + 1);
}

Test(preview, each_message_arrives_once_whichever_way_it_goes)
{
	struct fi_cq_err_entry entry;

	for (size_t i = 1; i <= ROUNDS; i++) {
		size_t len = previewed_len();

		memset(in, 0, 2 * EAGER_SIZE);
		post(recv_with(b, in, 2 * EAGER_SIZE, CTX(i), FI_COMPLETION));
		post(send_with(a, fill(out, len, i), len, CTX(i),
			       DELIVERED | FI_REMOTE_CQ_DATA));
		check_eq(expect_done(a->tx_cq, CTX(i)).flags, FI_SEND | FI_MSG);
		check_pattern(in, len, i);
		check_zero(in + len, EAGER_SIZE);
		entry = expect_done(b->rx_cq, CTX(i));
		check_eq(entry.flags, FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA);
		check_eq(entry.len, len);
		check_eq(entry.data, CQ_DATA);
	}
	check_delivery(a, b, 8);
	expect_quiet(a->tx_cq);
	check_eq(node_close(b).cma > 0, path_is("ring"));
}

Test(preview, an_unexpected_message_outlives_its_source)
{
	for (size_t i = 1; i <= ROUNDS; i++) {
		size_t len = previewed_len();
		bool is_expected = i % 3;

		if (is_expected)
			post(recv_with(b, in, len, CTX(i), FI_COMPLETION));
		post(send_with(a, fill(out, len, i), len, CTX(i), DELIVERED));
		expect_done(a->tx_cq, CTX(i));
		memset(out, 0, len);
		if (!is_expected)
			post(recv_with(b, in, len, CTX(i), FI_COMPLETION));
		check_eq(expect_done(b->rx_cq, CTX(i)).len, len);
		check_pattern(in, len, i);
	}
}

Test(preview, a_short_receive_is_truncated)
{
	for (size_t i = 1; i <= ROUNDS; i++) {
		size_t len = previewed_len(), room = len - i % 2;

		memset(in, 0, 2 * EAGER_SIZE);
		post(recv_with(b, in, room, CTX(i), FI_COMPLETION));
		post(send_with(a, fill(out, len, i), len, CTX(i), DELIVERED));
		expect_error(b->rx_cq, CTX(i), room < len ? FI_ETRUNC : 0);
		expect_done(a->tx_cq, CTX(i));
		check_pattern(in, room, i);
		check_zero(in + room, EAGER_SIZE);
	}
}

/* A receiver tries copying for this many, and then pulling. */
#define FIRST_COPIES 5

static void reach_first_pull(void)
{
	if (!path_is("ring"))
		cr_skip_test("only rings carry previews");
	for (int i = 0; i < FIRST_COPIES; i++) {
		post(recv_with(b, in, EAGER_SIZE, NULL, FI_COMPLETION));
		post(send_with(a, out, EAGER_SIZE, NULL, DELIVERED));
		expect_done(b->rx_cq, NULL);
		expect_done(a->tx_cq, NULL);
	}
}

/* Stops early once a send has to wait. Returns how many did not. */
static size_t fill_ring(struct node *from, size_t len, size_t most)
{
	struct fi_cq_err_entry entry;
	size_t count;

	for (count = 0; count < most; count++) {
		check_ok(fi_tsend(from->ep, out, len, NULL, from->peer, 0,
				  NULL));
		if (!poll_entry(from->tx_cq, &entry, NULL))
			break;
	}
	return count;
}

/* The receiver needs no help from the sender, and reports it once. */
static void check_pulled(void)
{
	node_drive(a, false);
	check_ok(recv_with(b, in, EAGER_SIZE, CTX(1), FI_COMPLETION));
	check_ok(recv_with(b, in + EAGER_SIZE, EAGER_SIZE, CTX(2),
			   FI_COMPLETION));
	check_ok(send_with(a, fill(out, EAGER_SIZE, 1), EAGER_SIZE, CTX(1),
			   DELIVERED));
	expect_done(b->rx_cq, CTX(1));
	check_pattern(in, EAGER_SIZE, 1);
	node_drive(a, true);
	expect_done(a->tx_cq, CTX(1));
	post(send_with(a, out, 8, CTX(2), DELIVERED));
	check_eq(expect_done(b->rx_cq, CTX(2)).len, 8);
	expect_done(a->tx_cq, CTX(2));
	check_eq(node_close(b).cma, EAGER_SIZE);
}

Test(preview, is_pulled_while_its_copy_waits_for_room)
{
	size_t room;

	reach_first_pull();
	room = fill_ring(a, EAGER_SIZE, SIZE_MAX);

	node_pair(&a, &b, OPTS(0));
	check_delivery(a, b, 8);
	reach_first_pull();
	check_eq(fill_ring(a, EAGER_SIZE, room), room);
	check_pulled();
}

Test(preview, is_pulled_while_there_is_no_room_to_say_so)
{
	reach_first_pull();
	fill_ring(b, 0, SIZE_MAX);
	check_pulled();
}

/* A pulled message is finished by name, and the others by count. */
Test(preview, acknowledgements_of_other_messages_keep_their_count)
{
	for (size_t i = 1; i <= ROUNDS; i++) {
		size_t len = previewed_len();

		post(recv_with(b, in, len, CTX(1), FI_COMPLETION));
		post(recv_with(b, in + EAGER_SIZE, 8, CTX(2), FI_COMPLETION));
		post(send_with(a, fill(out, len, i), len, CTX(1), DELIVERED));
		post(send_with(a, out, 8, CTX(2), DELIVERED));
		for (int k = 1; k <= 2; k++) {
			expect_done(a->tx_cq, CTX(k));
			expect_done(b->rx_cq, CTX(k));
		}
		check_pattern(in, len, i);
	}
	expect_quiet(a->tx_cq);
}

/* The message is half readable by the time that the receiver looks at it. */
static char *send_from_vanishing_buffer(void)
{
	size_t page = (size_t) getpagesize();
	char *pages = mmap(NULL, 2 * page + EAGER_SIZE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
	     *buf = pages + page - 4 * KIB;

	check(pages != MAP_FAILED);
	check_ok(send_with(a, fill(buf, EAGER_SIZE, 1), EAGER_SIZE, CTX(1),
			   DELIVERED | FI_REMOTE_CQ_DATA));
	check_ok(mprotect(pages + page, page, PROT_NONE));
	return buf;
}

Test(preview, the_copy_makes_up_for_a_pull_that_fails)
{
	struct fi_cq_err_entry entry;

	reach_first_pull();
	check_ok(recv_with(b, in, 2 * EAGER_SIZE, CTX(1), FI_COMPLETION));
	send_from_vanishing_buffer();
	entry = expect_done(b->rx_cq, CTX(1));
	check_eq(entry.flags, FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA);
	check_eq(entry.len, EAGER_SIZE);
	check_eq(entry.data, CQ_DATA);
	check_pattern(in, EAGER_SIZE, 1);
	expect_done(a->tx_cq, CTX(1));
	check_delivery(a, b, 8);
}

/* The copy waits for room, as it would for ever if the sender died then. */
Test(preview, a_pull_that_fails_leaves_no_bytes_in_a_posted_receive)
{
	size_t room, page = (size_t) getpagesize();
	char *hole;

	reach_first_pull();
	room = fill_ring(a, EAGER_SIZE, SIZE_MAX);
	node_pair(&a, &b, OPTS(0));
	check_delivery(a, b, 8);
	reach_first_pull();
	check_eq(fill_ring(a, EAGER_SIZE, room), room);

	node_drive(a, false);
	check_ok(recv_with(b, memset(in, 0, EAGER_SIZE), EAGER_SIZE, CTX(1),
			   FI_COMPLETION));
	hole = send_from_vanishing_buffer() + 4 * KIB;
	wait_until(memcmp(in, in + 1, 4 * KIB - 1));
	check_ok(fi_cancel(&b->ep->fid, CTX(1)));
	expect_quiet(b->rx_cq);

	check_ok(mprotect(hole, page, PROT_READ));
	node_drive(a, true);
	expect_done(b->rx_cq, CTX(1));
	check_pattern(in, EAGER_SIZE, 1);
	expect_done(a->tx_cq, CTX(1));
}
