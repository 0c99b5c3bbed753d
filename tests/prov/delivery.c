/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Long eager messages that complete on delivery. */
#include "support/harness.h"

#define DELIVERED (FI_COMPLETION | FI_DELIVERY_COMPLETE)
#define ROUNDS	  40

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

TestSuite(delivery, .init = open_pair, .fini = harness_exit);

static size_t long_len(void)
{
	return 8 * KIB + random_below(8 * KIB + 1);
}

Test(delivery, each_message_arrives_once)
{
	struct fi_cq_err_entry entry;

	for (size_t i = 1; i <= ROUNDS; i++) {
		size_t len = long_len();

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
}

Test(delivery, an_unexpected_message_outlives_its_source)
{
	for (size_t i = 1; i <= ROUNDS; i++) {
		size_t len = long_len();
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

Test(delivery, a_short_receive_is_truncated)
{
	for (size_t i = 1; i <= ROUNDS; i++) {
		size_t len = long_len(), room = len - i % 2;

		memset(in, 0, 2 * EAGER_SIZE);
		post(recv_with(b, in, room, CTX(i), FI_COMPLETION));
		post(send_with(a, fill(out, len, i), len, CTX(i), DELIVERED));
		expect_error(b->rx_cq, CTX(i), room < len ? FI_ETRUNC : 0);
		expect_done(a->tx_cq, CTX(i));
		check_pattern(in, room, i);
		check_zero(in + room, EAGER_SIZE);
	}
}

Test(delivery, acknowledgements_of_other_messages_keep_their_count)
{
	for (size_t i = 1; i <= ROUNDS; i++) {
		size_t len = long_len();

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
