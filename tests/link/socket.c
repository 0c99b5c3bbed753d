/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What is particular to the socket link. The provider's suites do the rest. */
#include "support/harness.h"
#include <unistd.h>

SUITE(socket_link);

Test(socket_link, without_an_rdma_device_sockets_serve_and_say_so_once)
{
	struct node *a, *b;

	if (!access("/dev/infiniband", F_OK))
		skip("this machine has RDMA devices");
	check_ok(setenv("FI_NPU_DISABLE", "ring,mte,cma", 1));
	for (int pair = 0; pair < 2; pair++) {
		node_pair(&a, &b, OPTS(0));
		check_delivery(a, b, MIB);
		check(node_close(a).socket >= MIB);
	}
	check_eq(log_count("other hosts are reached by sockets"), 1);
}

static void sleep_after_a_burst(struct channel *parent, void *arg)
{
	struct node *node = node_open(OPTS(0));
	char byte;

	node_connect(node, parent);
	for (uint64_t i = 0; i < 100; i++)
		post(fi_tinject(node->ep, &i, sizeof(i), node->peer, i));
	check_eq(read(parent->fd, &byte, 1), 1);
}

Test(socket_link, a_batch_arrives_although_its_sender_never_polls_again)
{
	struct channel *child;
	struct node *node;
	uint64_t word;

	check_ok(setenv("FI_NPU_DISABLE", "ring,verbs", 1));
	child = child_start(sleep_after_a_burst, NULL);
	node = node_open(OPTS(0));
	node_connect(node, child);
	for (uint64_t i = 0; i < 100; i++) {
		post(fi_trecv(node->ep, &word, sizeof(word), NULL,
			      FI_ADDR_UNSPEC, i, 0, NULL));
		expect_done(node->rx_cq, NULL);
		check_eq(word, i);
	}
	channel_send(child, "", 1);
}
