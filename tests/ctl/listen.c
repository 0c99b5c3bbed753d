/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The TCP ports that endpoints listen on. */
#include "ctl/addr.h"
#include "ctl/network.h"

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
