/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Address formats, and addresses made from a node and a service. */
#include "support/process.h"
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static struct node *a, *b;

SUITE(name);

static int ask(uint32_t format, const char *host, const char *service,
	       uint64_t flags, struct fi_info **info)
{
	struct fi_info *hints = hints_for(ALL_CAPS);
	int ret;

	hints->addr_format = format;
	ret = fi_getinfo(API_VERSION, host, service, flags, hints, info);
	fi_freeinfo(hints);
	return ret;
}

static struct node *open_with_sockaddr(const struct node_opts *opts)
{
	struct fi_info *info;

	check_ok(ask(FI_SOCKADDR, NULL, NULL, 0, &info));
	check_eq(info->addr_format, FI_SOCKADDR_IN);
	return node_open_info(info, opts);
}

static struct sockaddr_in sockaddr_of(const struct node *node)
{
	struct address address = node_address(node);
	struct sockaddr_in sin;

	check_eq(address.len, sizeof(sin));
	memcpy(&sin, address.bytes, sizeof(sin));
	check_eq(sin.sin_family, AF_INET);
	check(sin.sin_port);
	return sin;
}

Test(name, every_answer_has_a_source_address)
{
	struct fi_info *info;

	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, NULL, &info));
	check(info->src_addr && info->src_addrlen && !info->dest_addr);
	fi_freeinfo(info);

	check_ok(ask(FI_FORMAT_UNSPEC, "127.0.0.1", "7", 0, &info));
	check(info->src_addr && info->dest_addr);
	check_eq(info->src_addrlen, info->dest_addrlen);
	fi_freeinfo(info);
}

Test(name, endpoints_may_listen_on_ipv6)
{
	struct fi_info *infos[2];
	struct node *nodes[2];
	char text[128];
	size_t len = sizeof(text);

	if (access("/proc/net/if_inet6", F_OK))
		skip("this kernel has no IPv6");
	for (int i = 0; i < 2; i++) {
		path_next_iface();
		check_ok(ask(FI_FORMAT_UNSPEC, "::1", "0", FI_SOURCE,
			     &infos[i]));
		nodes[i] = node_open_info(infos[i], OPTS(0));
	}
	nodes[0]->peer = node_insert(nodes[0], nodes[1]);
	check(strstr(fi_av_straddr(nodes[0]->av, node_address(nodes[1]).bytes,
				   text, &len),
		     "[::1]"));
	check_delivery(nodes[0], nodes[1], MIB);
}

Test(name, sockaddrs_pass_through_getinfo)
{
	struct fi_info *first, *second;
	const struct sockaddr_in *sin;

	check_ok(ask(FI_SOCKADDR_IN, "127.0.0.2", "7", 0, &first));
	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, first, &second));
	sin = second->dest_addr;
	check_eq(second->dest_addrlen, sizeof(*sin));
	check_eq(sin->sin_family, AF_INET);
	check_eq(ntohl(sin->sin_addr.s_addr), INADDR_LOOPBACK + 1);
	check_eq(ntohs(sin->sin_port), 7);
	fi_freeinfo(second);

	first->dest_addrlen--;
	check_eq(fi_getinfo(API_VERSION, NULL, NULL, 0, first, &second),
		 -FI_ENODATA);
	fi_freeinfo(first);

	check_eq(ask(FI_SOCKADDR, "::1", "7", 0, &first), -FI_ENODATA);
	check(log_count("not IPv4"));
}

Test(name, a_sockaddr_finds_one_endpoint_of_a_domain)
{
	struct fi_cq_err_entry entry;
	struct node *sibling;
	fi_addr_t source;

	a = open_with_sockaddr(OPTS(0));
	b = open_with_sockaddr(OPTS(0));
	sibling = open_with_sockaddr(OPTS(.domain_of = b));
	check(sockaddr_of(b).sin_port != sockaddr_of(sibling).sin_port);

	a->peer = node_insert(a, sibling);
	check_delivery(a, sibling, 8);
	a->peer = node_insert(a, b);
	check_delivery(a, b, MIB);

	b->peer = node_insert(b, a);
	post(fi_recv(a->ep, scratch(1), 1, NULL, FI_ADDR_UNSPEC, NULL));
	post(fi_inject(b->ep, "x", 1, b->peer));
	wait_until(poll_entry(a->rx_cq, &entry, &source));
	check_eq(entry.err, 0);
	check_eq(source, a->peer);
}

Test(name, an_av_of_sockaddrs_returns_them_and_refuses_others)
{
	struct sockaddr_in names[3] = {0}, found;
	size_t len = sizeof(found);
	char host[INET_ADDRSTRLEN], service[8];
	fi_addr_t addrs[3];

	a = open_with_sockaddr(OPTS(0));
	b = open_with_sockaddr(OPTS(0));
	names[0] = sockaddr_of(a);
	names[1].sin_family = AF_INET6;
	names[2] = sockaddr_of(b);
	check_eq(fi_av_insert(a->av, names, 3, addrs, 0, NULL), 2);
	check_eq(addrs[1], FI_ADDR_NOTAVAIL);
	check_ok(fi_av_lookup(a->av, addrs[2], &found, &len));
	check_eq(len, sizeof(found));
	check_ok(memcmp(&found, &names[2], len));

	inet_ntop(AF_INET, &found.sin_addr, host, sizeof(host));
	snprintf(service, sizeof(service), "%u", ntohs(found.sin_port));
	check_eq(fi_av_insertsvc(a->av, host, service, &a->peer, 0, NULL), 1);
	check_eq(a->peer, addrs[2]);
	check_eq(fi_av_insertsvc(a->av, "::1", service, addrs, 0, NULL), 0);
}

static struct node *open_server(void)
{
	struct fi_info *info;

	check_ok(ask(FI_SOCKADDR_IN, NULL, reserve_port(), FI_SOURCE, &info));
	return node_open_info(info, OPTS(0));
}

static struct node *restart(struct node *server)
{
	struct sockaddr_in sin = sockaddr_of(server);
	char host[INET_ADDRSTRLEN], service[8];
	struct fi_info *info;

	node_close(server);
	inet_ntop(AF_INET, &sin.sin_addr, host, sizeof(host));
	snprintf(service, sizeof(service), "%u", ntohs(sin.sin_port));
	check_ok(ask(FI_SOCKADDR_IN, host, service, FI_SOURCE, &info));
	return node_open_info(info, OPTS(0));
}

/* Those that meet the old server's end fail. */
static bool gets_through(ssize_t posted)
{
	struct fi_cq_err_entry entry;

	if (posted)
		return false;
	wait_until(poll_entry(a->tx_cq, &entry, NULL));
	return !entry.err;
}

Test(name, a_restarted_server_is_reached_at_the_same_index)
{
	char byte;

	a = open_with_sockaddr(OPTS(0));
	b = open_server();
	a->peer = node_insert(a, b);
	for (int life = 0; life < 3; life++) {
		note("life %d", life);
		post(fi_recv(b->ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
		wait_until(gets_through(
			send_with(a, "x", 1, NULL,
				  FI_COMPLETION | FI_DELIVERY_COMPLETE)));
		expect_done(b->rx_cq, NULL);
		b->peer = node_insert(b, a);
		post(fi_tinject(b->ep, "y", 1, b->peer, (uint64_t) life));
		b = restart(b);
	}
	/* What each of its lives has sent is from that index. */
	for (uint64_t life = 0; life < 3; life++) {
		post(fi_trecv(a->ep, &byte, 1, NULL, a->peer, life, 0, NULL));
		expect_done(a->rx_cq, NULL);
	}
}

Test(name, a_restarted_server_is_reached_by_rma_alone)
{
	struct region *region;

	a = open_with_sockaddr(OPTS(0));
	b = open_server();
	a->peer = node_insert(a, b);
	for (int life = 0; life < 2; life++) {
		region = region_open(b, MEMORY_MAPPED, 8, REMOTE_ACCESS);
		wait_until(gets_through(
			write_with(a, "x", 1, 0, region->key, NULL,
				   FI_COMPLETION | FI_DELIVERY_COMPLETE)));
		check_eq(*(char *) region->buf, 'x');
		b = restart(b);
	}
}

static void serve_one_message(struct channel *parent, void *arg)
{
	struct node *node = open_with_sockaddr(OPTS(0));
	char byte;

	node_connect(node, parent);
	post(fi_recv(node->ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
	expect_done(node->rx_cq, NULL);
}

static void *continue_later(void *child)
{
	sleep_ms(200);
	child_continue(child);
	return NULL;
}

Test(name, reach_waits_for_a_stopped_server_under_a_biased_lock)
{
	struct channel *child = child_start(serve_one_message, NULL);
	struct fi_info *info;
	uint64_t engines;
	pthread_t thread;

	check_ok(ask(FI_SOCKADDR, NULL, NULL, 0, &info));
	info->domain_attr->threading = FI_THREAD_DOMAIN;
	a = node_open_info(info, OPTS(0));
	node_connect(a, child);
	child_stop(child);
	check_ok(pthread_create(&thread, NULL, continue_later, child));
	check_ok(a->npu->reach(a->ep, a->peer, &engines));
	check_ok(pthread_join(thread, NULL));
	post(fi_send(a->ep, "", 1, NULL, a->peer, NULL));
	expect_done(a->tx_cq, NULL);
}

Test(name, no_data_call_waits_for_a_stopped_server)
{
	struct channel *child = child_start(serve_one_message, NULL);

	a = open_with_sockaddr(OPTS(0));
	node_connect(a, child);
	child_stop(child);
	check_eq(fi_send(a->ep, "", 1, NULL, a->peer, NULL), -FI_EAGAIN);
	check_eq(fi_recv(a->ep, NULL, 0, NULL, a->peer, NULL), -FI_EAGAIN);
	check_eq(fi_write(a->ep, "", 1, NULL, a->peer, 0, 0, NULL), -FI_EAGAIN);
	child_continue(child);
	post(fi_send(a->ep, "", 1, NULL, a->peer, NULL));
	expect_done(a->tx_cq, NULL);
}
