/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Looks at bytes that a peer has stored into fresh memory. It is for valgrind,
 * which must find none of them uninitialised. */
#include "hybm/fixture.h"

#define LEN MIB

SUITE(memcheck);

Test(memcheck, a_write_to_a_passive_target)
{
	char *buf = malloc(LEN);
	struct node *a, *b;
	struct fid_mr *mr;

	node_pair(&a, &b, OPTS(0));
	check_ok(fi_mr_reg(b->domain, buf, LEN, FI_REMOTE_WRITE, 0, 1, 0, &mr,
			   NULL));
	node_drive(b, false);
	post(write_with(a, patterned(LEN, 1), LEN, 0, 1, NULL, FI_COMPLETION));
	expect_done(a->tx_cq, NULL);
	check_pattern(buf, LEN, 1);
	check_ok(fi_close(&mr->fid));
	free(buf);
}

/* Says after each message whether it has copied a share of one yet. */
static void send_until_shared(struct channel *parent, void *arg)
{
	struct node *node = node_open(OPTS(0));
	char *buf = patterned(LEN, 1);

	node_connect(node, parent);
	do {
		post(fi_send(node->ep, buf, LEN, NULL, node->peer, NULL));
		expect_done(node->tx_cq, NULL);
	} while (channel_swap(parent, bytes_of(node, "cma")));
}

Test(memcheck, a_senders_share_of_a_message)
{
	struct channel *child = child_start(send_until_shared, NULL);
	struct node *node = node_open(OPTS(0));
	bool goes_on = true;

	node_connect(node, child);
	/* On one busy core the sender may never be in time. */
	for (int left = 50; goes_on; left--) {
		char *buf = malloc(LEN);
		uint64_t shared;

		post(fi_recv(node->ep, buf, LEN, NULL, FI_ADDR_UNSPEC, NULL));
		expect_done(node->rx_cq, NULL);
		check_pattern(buf, LEN, 1);
		free(buf);
		channel_recv(child, &shared, sizeof(shared));
		goes_on = !shared && left;
		channel_send(child, &(uint64_t){goes_on}, sizeof(uint64_t));
	}
}
