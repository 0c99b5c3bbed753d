/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The TCP ports that endpoints listen on. */
#include "ctl/addr.h"
#include "ctl/network.h"
#include <sys/select.h>

SUITE(listen);

static unsigned int port_of(const struct node *node)
{
	struct address address = node_address(node);
	struct npu_addr addr;

	memcpy(&addr, address.bytes, sizeof(addr));
	return addr.port;
}

Test(listen, every_port_of_the_range_is_used_and_no_other)
{
	struct node *nodes[3];
	struct fid_domain *domain;
	unsigned int taken = 0;
	struct fid_ep *ep;

	network_enter();
	use_sockets();
	check_ok(setenv("FI_NPU_PORT_LOW_RANGE", "20100", 1));
	check_ok(setenv("FI_NPU_PORT_HIGH_RANGE", "20102", 1));
	node_pair(&nodes[0], &nodes[1], OPTS(0));
	nodes[2] = node_open(OPTS(0));
	for (size_t i = 0; i < LENGTH(nodes); i++) {
		check(port_of(nodes[i]) - 20100 < LENGTH(nodes));
		taken |= 1U << (port_of(nodes[i]) - 20100);
	}
	check_eq(taken, 7);
	check_delivery(nodes[0], nodes[1], 8);

	check_ok(fi_domain(nodes[0]->fabric, nodes[0]->info, &domain, NULL));
	check_eq(fi_endpoint(domain, nodes[0]->info, &ep, NULL),
		 -FI_EADDRINUSE);
	check(log_count("FI_NPU_PORT_LOW_RANGE=20100"));
	check_ok(fi_close(&domain->fid));
}

Test(listen, a_service_overrides_the_range)
{
	struct fi_info *hints = hints_for(ALL_CAPS), *info;

	network_enter();
	check_ok(setenv("FI_NPU_PORT_LOW_RANGE", "20100", 1));
	check_ok(
		fi_getinfo(API_VERSION, NULL, "7000", FI_SOURCE, hints, &info));
	fi_freeinfo(hints);
	check_eq(port_of(node_open_info(info, OPTS(0))), 7000);
}

static int option_of(int fd, int name)
{
	socklen_t len = sizeof(int);
	int value = 0;

	getsockopt(fd, SOL_SOCKET, name, &value, &len);
	return value;
}

static size_t count_tcp_listeners(void)
{
	size_t count = 0;

	for (int fd = 0; fd < FD_SETSIZE; fd++)
		count += option_of(fd, SO_ACCEPTCONN) &&
			 option_of(fd, SO_DOMAIN) != AF_UNIX;
	return count;
}

static void open_local_pair(uint32_t format, struct node *nodes[2])
{
	struct fi_info *hints = hints_for(ALL_CAPS | FI_LOCAL_COMM), *info;

	hints->addr_format = format;
	for (int i = 0; i < 2; i++) {
		check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
		check(!((info->caps | info->domain_attr->caps) &
			FI_REMOTE_COMM));
		nodes[i] = node_open_info(info, OPTS(0));
	}
	fi_freeinfo(hints);
	for (int i = 0; i < 2; i++)
		nodes[i]->peer = node_insert(nodes[i], nodes[!i]);
	check_delivery(nodes[0], nodes[1], 8);
	check_delivery(nodes[1], nodes[0], MIB);
}

Test(listen, local_endpoints_open_no_port)
{
	size_t before = count_tcp_listeners();
	struct node *nodes[2], *wide;

	open_local_pair(FI_SOCKADDR_IN, nodes);
	open_local_pair(FI_FORMAT_UNSPEC, nodes);
	check_eq(count_tcp_listeners(), before);

	/* Another endpoint of the domain has a port, but does not lend it. */
	wide = node_open(OPTS(.domain_of = nodes[0]));
	check_eq(count_tcp_listeners(), before + 1);
	check(port_of(wide) && !port_of(nodes[0]));
	wide->peer = node_insert(wide, nodes[1]);
	check_delivery(wide, nodes[1], 8);
}

Test(listen, without_rings_local_endpoints_keep_to_loopback)
{
	struct node *nodes[2];
	struct npu_addr addr;

	network_enter();
	network_add("eth0", "192.0.2.1/24");
	check_ok(setenv("FI_NPU_IFACE", "eth0", 1));
	use_sockets();
	open_local_pair(FI_FORMAT_UNSPEC, nodes);
	memcpy(&addr, node_address(nodes[0]).bytes, sizeof(addr));
	check_eq(addr.ip[0], IN_LOOPBACKNET);
}
