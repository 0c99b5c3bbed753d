/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's address, as fi_getname returns it. */
#ifndef NPU_CTL_ADDR_H
#define NPU_CTL_ADDR_H

#include "device/device.h"
#include <netinet/in.h>
#include <sys/socket.h>

/* Of addresses, calls, frames and shared layouts together. */
#define NPU_WIRE_VERSION 8

#define NPU_COOKIE_SIZE	 11
#define NPU_CONTEXTS_MAX 256
#define NPU_ADDR_STRLEN	 160

/* Numbers are little-endian, as on every host that has an NPU. */
struct npu_addr {
	uint8_t version;
	uint8_t family; /* 4 or 6 */
	uint16_t port;
	uint8_t cookie[NPU_COOKIE_SIZE];
	uint8_t context; /* of a scalable endpoint; 0 for any other */
	uint8_t ip[16];
	uint64_t host; /* the same for all who share a kernel */
	uint64_t id; /* random; 0 in an address made from node:service */
	struct npu_device_id device;
};

_Static_assert(sizeof(struct npu_addr) == 56, "consumers allow 56 bytes");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
	       "the wire formats are little-endian");

/* A well-known address has only an IP address and a port: no id or cookie. */
static inline bool npu_addr_is_well_known(const struct npu_addr *addr)
{
	return !addr->id;
}

/*
 * From the address of any context of a scalable endpoint to that of the given
 * one, which need not exist. A well-known address is returned as it is.
 */
struct npu_addr npu_addr_context(const struct npu_addr *addr,
				 unsigned int context);

/* 0 if the kernel will not say. */
uint64_t npu_host_id(void);

static inline bool npu_addr_may_share_host(const struct npu_addr *a,
					   const struct npu_addr *b)
{
	return a->host == b->host || !a->host || !b->host;
}

/* -FI_EINVAL, with the reason logged, for an address of another format. */
int npu_addr_check(const struct npu_addr *addr);

/*
 * Makes a well-known address. Without a node it is on iface; failing that, on
 * every interface if there is a service, and else on the default one.
 */
int npu_addr_resolve(const char *node, const char *service, const char *iface,
		     bool numeric, struct npu_addr *addr);

/* A hash of the whole address, which identifies a peer. */
uint64_t npu_addr_key(const struct npu_addr *addr);
/* The well-known address with the same IP address and port. */
struct npu_addr npu_addr_place(const struct npu_addr *addr);
bool npu_addr_is_wildcard(const struct npu_addr *addr);
bool npu_addr_is_loopback(const struct npu_addr *addr);
socklen_t npu_addr_to_sockaddr(const struct npu_addr *addr,
			       struct sockaddr_storage *sa);
int npu_addr_from_sockaddr(struct npu_addr *addr, const struct sockaddr *sa);

/* For people, so without the cookie. Returns what snprintf does. */
int npu_addr_print(const struct npu_addr *addr, char *buf, size_t len);

struct npu_addr_text {
	char str[NPU_ADDR_STRLEN];
};

/* The same, for use as an argument: npu_addr_text(addr).str */
struct npu_addr_text npu_addr_text(const struct npu_addr *addr);

#endif /* NPU_CTL_ADDR_H */
