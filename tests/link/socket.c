/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What is particular to the socket link. The provider's suites do the rest. */
#include "ctl/transport.h"
#include "support/harness.h"
#include "util/fd.h"
#include <netinet/in.h>
#include <netinet/tcp.h>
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

static bool uses_reno(int sock)
{
	char name[16] = "";
	socklen_t len = sizeof(name) - 1;

	return !getsockopt(sock, IPPROTO_TCP, TCP_CONGESTION, name, &len) &&
	       !strcmp(name, "reno");
}

static void skip_if_reno_is_the_default(void)
{
	int sock = socket(AF_INET, SOCK_STREAM, 0);
	bool is_default = uses_reno(sock);

	close(sock);
	if (is_default)
		skip("Reno is this system's default");
}

Test(socket_link, both_ends_on_loopback_go_unpaced)
{
	struct node *a, *b;
	int count = 0;

	skip_if_reno_is_the_default();
	check_ok(setenv("FI_NPU_DISABLE", "ring,verbs,mte,cma,roce", 1));
	node_pair(&a, &b, OPTS(0));
	check_delivery(a, b, 8);
	for (int fd = 0; fd < FD_SETSIZE; fd++)
		count += uses_reno(fd);
	check_eq(count, 2);
}

Test(socket_link, a_connection_to_another_address_keeps_the_systems_pacing)
{
	/* The kernel calls it from 127.0.0.1. */
	struct npu_addr place = {.family = 4, .ip = {127, 0, 0, 2}};
	int listener, sock;

	skip_if_reno_is_the_default();
	listener = npu_tcp_listen(&place);
	sock = npu_tcp_connect(&place);
	check(listener >= 0 && sock >= 0);
	check_eq(poll(&(struct pollfd){sock, POLLOUT, 0}, 1, patience_ms()), 1);
	npu_tcp_unpace_loopback(sock);
	check(!uses_reno(sock));
	npu_socket_close(sock);
	npu_socket_close(listener);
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
