/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The address that an endpoint takes, by default and by FI_NPU_IFACE. */
#include "ctl/addr.h"
#include "ctl/network.h"
#include <arpa/inet.h>

SUITE(iface);

/* expected is NULL if the list must be refused. */
static void expect_address(const char *list, const char *expected)
{
	struct fi_info *hints = hints_for(FI_MSG), *info;
	char text[INET6_ADDRSTRLEN];
	struct npu_addr *addr;

	note("FI_NPU_IFACE=%s", list);
	check_ok(setenv("FI_NPU_IFACE", list, 1));
	log_clear();
	check_eq(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info),
		 expected ? 0 : -FI_ENODATA);
	fi_freeinfo(hints);
	if (!expected) {
		check(log_count("FI_NPU_IFACE"));
		return;
	}
	addr = info->src_addr;
	inet_ntop(addr->family == 4 ? AF_INET : AF_INET6, addr->ip, text,
		  sizeof(text));
	if (strcmp(text, expected) != 0)
		fail("took %s, not %s", text, expected);
	fi_freeinfo(info);
}

Test(iface, dead_ends_are_taken_only_for_want_of_better)
{
	network_enter();
	expect_address("", "127.0.0.1");
	network_add_bridge("virbr0", "172.17.0.1/16");
	expect_address("", "172.17.0.1");
	network_add("flannel.1", "10.244.0.1/32");
	network_add("idrac", "169.254.1.2/24");
	expect_address("", "169.254.1.2");
	network_add_bridge("br0", "203.0.113.1/24");
	expect_address("", "203.0.113.1");
	network_add("eth0", "192.0.2.1/24");
	expect_address("", "192.0.2.1");
}

Test(iface, the_default_route_decides)
{
	network_enter();
	network_add("eth0", "192.0.2.1/24");
	network_add("eth1", "198.51.100.1/24");
	network_add_bridge("br0", "203.0.113.1/24");
	ip("route add default via 198.51.100.9 metric 50");
	expect_address("", "198.51.100.1");
	ip("route add default via 192.0.2.9 metric 60\n"
	   "route add default via 192.0.2.9 table 7");
	expect_address("", "198.51.100.1");
	ip("route add default metric 40 nexthop via 203.0.113.8 nexthop via "
	   "203.0.113.9");
	expect_address("", "203.0.113.1");
	ip("address add 198.51.100.2/24 dev eth1\n"
	   "route add default via 198.51.100.9 src 198.51.100.2 metric 30");
	expect_address("", "198.51.100.2");
	expect_address("^eth1", "192.0.2.1");
}

/* As on hosts that announce their address by a routing protocol. */
Test(iface, an_address_counts_whatever_interface_holds_it)
{
	network_enter();
	network_add("eth0", "169.254.0.2/24");
	ip("address add 192.0.2.7/32 dev lo\nroute add default via "
	   "169.254.0.1");
	expect_address("", "192.0.2.7");
	expect_address("lo", "192.0.2.7");
	expect_address("192.0.2.0/24", "192.0.2.7");
	expect_address("127.0.0.1", "127.0.0.1");
}

Test(iface, a_list_has_names_prefixes_addresses_and_subnets)
{
	static const char *const cases[][2] = {
		{"eth1", "192.0.2.130"},
		{"eth", "192.0.2.10"},
		{"ib0, eth1,eth10", "192.0.2.130"},
		{"lo,eth1", "127.0.0.1"},
		{"192.0.2.130", "192.0.2.130"},
		{"192.0.2.128/25", "192.0.2.130"},
		{"192.0.2.200/26,192.0.2.77/25", "192.0.2.10"},
		{"^eth10", "192.0.2.130"},
		{"^eth1", "192.0.2.10"},
		{"^eth,lo", "172.17.0.1"},
		{"^eth10,^eth1", "172.17.0.1"},
		{"eth,^192.0.2.0/25", "192.0.2.130"},
		{"docker", "172.17.0.1"},
		{"_eth1", NULL},
		{"ib", NULL},
		{"10.0.0.0/8", NULL},
		{"^eth,docker0,lo", NULL},
	};

	network_enter();
	network_add_bridge("docker0", "172.17.0.1/16");
	network_add("eth10", "192.0.2.10/25");
	network_add("eth1", "192.0.2.130/25");
	for (size_t i = 0; i < LENGTH(cases); i++)
		expect_address(cases[i][0], cases[i][1]);
}

Test(iface, ipv6_is_taken_if_it_is_asked_for_or_alone_has_a_default_route)
{
	network_enter();
	if (system("ip -6 address show lo | grep -q ::1"))
		skip("this kernel has no IPv6");
	network_add("eth0", "192.0.2.1/24");
	network_add("eth1", "2001:db8::1/64 nodad");
	expect_address("", "192.0.2.1");
	expect_address("2001:db8::/32", "2001:db8::1");
	ip("route add ::/0 via 2001:db8::9");
	expect_address("", "2001:db8::1");
	ip("address add 198.51.100.1/24 dev eth1");
	expect_address("", "198.51.100.1");
}
