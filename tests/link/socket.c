/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What is particular to the socket link. The provider's suites do the rest. */
#include "ctl/transport.h"
#include "support/harness.h"
#include "util/fd.h"
#include <poll.h>
#include <sched.h>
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

Test(socket_link, only_a_connection_within_one_address_counts_as_loopback)
{
	/* The kernel calls both from 127.0.0.1. */
	for (uint8_t host = 1; host <= 2; host++) {
		struct npu_addr place = {.family = 4, .ip = {127, 0, 0, host}};
		int listener = npu_tcp_bind(&place, true);
		struct pollfd call = {npu_tcp_connect(&place), POLLOUT, 0};

		check(listener >= 0 && call.fd >= 0);
		check_eq(poll(&call, 1, patience_ms()), 1);
		check_eq(npu_tcp_is_loopback(call.fd), host == 1);
		npu_socket_close(call.fd);
		npu_socket_close(listener);
	}
}

/* In a network namespace of its own, whose loopback the test then takes down.
 */
static void talk_until_cut_off(struct node **a, struct node **b)
{
	if (unshare(CLONE_NEWNET) || system("ip link set lo up"))
		skip("this needs ip, and the right to make namespaces");
	check_ok(setenv("FI_NPU_DISABLE", "ring,verbs,mte,cma,roce", 1));
	node_pair(a, b, OPTS(0));
	check_delivery(*a, *b, 8);
	check_ok(system("ip link set lo down"));
}

Test(socket_link, a_send_completes_only_once_the_other_host_has_it)
{
	struct node *a, *b;
	uint64_t word = 0;

	talk_until_cut_off(&a, &b);
	post(recv_with(b, &word, sizeof(word), NULL, 0));
	post(send_with(a, &(uint64_t){7}, sizeof(word), NULL,
		       FI_TRANSMIT_COMPLETE));
	expect_quiet(a->tx_cq);
	check_ok(system("ip link set lo up"));
	expect_done(a->tx_cq, NULL);
	expect_done(b->rx_cq, NULL);
	check_eq(word, 7);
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
