/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Which of this host's IP addresses other hosts are told. A list is a value of
 * FI_NPU_IFACE: names, name prefixes, addresses and subnets, of which a ^
 * excludes all that follow it.
 */
#ifndef NPU_UTIL_IFACE_H
#define NPU_UTIL_IFACE_H

#include "util/base.h"
#include <net/if.h>

struct npu_ip {
	uint8_t family; /* 4 or 6 */
	uint8_t bytes[16];
};

struct npu_iface {
	char name[IF_NAMESIZE];
	struct npu_ip ip;
};

/* Whether the list is well formed, whatever this host has. */
bool npu_iface_list_is_valid(const char *list);
/* The best address that the list allows, or -FI_ENODATA. An empty list allows
 * all, and never fails. */
int npu_iface_choose(const char *list, struct npu_iface *chosen);
/* The interface of the kernel's default route for AF_INET or AF_INET6, and the
 * source address that the route asks for. Whatever is missing is left zero. */
struct npu_iface npu_default_route(int family);

#endif /* NPU_UTIL_IFACE_H */
