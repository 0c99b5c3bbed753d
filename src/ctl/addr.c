/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/addr.h"
#include "util/hash.h"
#include "util/iface.h"
#include "util/log.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

uint64_t npu_host_id(void)
{
	static _Atomic uint64_t cached;
	char boot_id[64];
	ssize_t len = -1;
	int fd;

	if (cached)
		return cached;
	fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	if (fd >= 0) {
		len = read(fd, boot_id, sizeof(boot_id));
		close(fd);
	}
	if (len <= 0) {
		NPU_FALLBACK(no_boot_id, FI_LOG_CORE,
			     "cannot read the kernel's boot id; every peer "
			     "will be looked for on this host first\n");
		return 0;
	}
	cached = npu_hash_bytes(boot_id, (size_t) len) | 1;
	return cached;
}

int npu_addr_check(const struct npu_addr *addr)
{
	if (addr->version != NPU_WIRE_VERSION) {
		NPU_WARN(FI_LOG_AV,
			 "the address has format version %u, but this provider "
			 "has version %u\n",
			 addr->version, NPU_WIRE_VERSION);
		return -FI_EINVAL;
	}
	if (addr->family != 4 && addr->family != 6) {
		NPU_WARN(FI_LOG_AV, "the address has IP version %u\n",
			 addr->family);
		return -FI_EINVAL;
	}
	return 0;
}

socklen_t npu_addr_to_sockaddr(const struct npu_addr *addr,
			       struct sockaddr_storage *sa)
{
	struct sockaddr_in6 v6 = {.sin6_family = AF_INET6,
				  .sin6_port = htons(addr->port)};
	struct sockaddr_in v4 = {.sin_family = AF_INET,
				 .sin_port = htons(addr->port)};

	if (addr->family == 4) {
		memcpy(&v4.sin_addr, addr->ip, sizeof(v4.sin_addr));
		memcpy(sa, &v4, sizeof(v4));
		return sizeof(v4);
	}
	memcpy(&v6.sin6_addr, addr->ip, sizeof(v6.sin6_addr));
	memcpy(sa, &v6, sizeof(v6));
	return sizeof(v6);
}

int npu_addr_from_sockaddr(struct npu_addr *addr, const struct sockaddr *sa)
{
	struct sockaddr_in6 v6;
	struct sockaddr_in v4;

	*addr = (struct npu_addr){.version = NPU_WIRE_VERSION};
	if (sa->sa_family == AF_INET) {
		memcpy(&v4, sa, sizeof(v4));
		addr->family = 4;
		addr->port = ntohs(v4.sin_port);
		memcpy(addr->ip, &v4.sin_addr, sizeof(v4.sin_addr));
	} else if (sa->sa_family == AF_INET6) {
		memcpy(&v6, sa, sizeof(v6));
		addr->family = 6;
		addr->port = ntohs(v6.sin6_port);
		memcpy(addr->ip, &v6.sin6_addr, sizeof(v6.sin6_addr));
	} else {
		return -FI_EINVAL;
	}
	return 0;
}

bool npu_addr_is_loopback(const struct npu_addr *addr)
{
	return addr->family == 4 ?
		       addr->ip[0] == IN_LOOPBACKNET :
		       !memcmp(addr->ip, &in6addr_loopback, sizeof(addr->ip));
}

bool npu_addr_is_wildcard(const struct npu_addr *addr)
{
	return !memcmp(addr->ip, &in6addr_any, sizeof(addr->ip));
}

static int lookup(const char *node, const char *service, bool numeric,
		  struct npu_addr *addr)
{
	struct addrinfo hints = {
		.ai_flags = AI_PASSIVE | (numeric ? AI_NUMERICHOST : 0),
		.ai_socktype = SOCK_STREAM,
	};
	struct addrinfo *list, *pick;
	int ret = getaddrinfo(node, service, &hints, &list);

	if (ret) {
		NPU_WARN(FI_LOG_CORE,
			 "cannot resolve node \"%s\", service \"%s\": %s\n",
			 node ? node : "", service ? service : "",
			 gai_strerror(ret));
		return -FI_ENODATA;
	}
	for (pick = list; pick->ai_next && pick->ai_family != AF_INET;)
		pick = pick->ai_next;
	ret = npu_addr_from_sockaddr(
		addr, (pick->ai_family == AF_INET ? pick : list)->ai_addr);
	freeaddrinfo(list);
	return ret;
}

int npu_addr_resolve(const char *node, const char *service, const char *iface,
		     bool numeric, struct npu_addr *addr)
{
	struct npu_iface chosen;
	uint16_t port = 0;
	int ret;

	if (node || service) {
		ret = lookup(node, service, numeric, addr);
		if (ret || node || !*iface)
			return ret;
		port = addr->port;
	}
	ret = npu_iface_choose(iface, &chosen);
	*addr = (struct npu_addr){.version = NPU_WIRE_VERSION,
				  .family = chosen.ip.family,
				  .port = port};
	memcpy(addr->ip, chosen.ip.bytes, sizeof(addr->ip));
	if (ret)
		NPU_WARN(FI_LOG_CORE,
			 "FI_NPU_IFACE=\"%s\" matches no IP address of this "
			 "host\n",
			 iface);
	return ret;
}

uint64_t npu_addr_key(const struct npu_addr *addr)
{
	uint64_t words[sizeof(*addr) / sizeof(uint64_t)], key = 0;

	memcpy(words, addr, sizeof(words));
	for (size_t i = 0; i < count_of(words); i++)
		key = npu_hash_mix(key + words[i]);
	return key;
}

struct npu_addr npu_addr_place(const struct npu_addr *addr)
{
	struct npu_addr place = {.version = addr->version,
				 .family = addr->family,
				 .port = addr->port};

	memcpy(place.ip, addr->ip, sizeof(place.ip));
	return place;
}

struct npu_addr npu_addr_context(const struct npu_addr *addr,
				 unsigned int context)
{
	struct npu_addr other = *addr;

	npu_assert(context < NPU_CONTEXTS_MAX);
	if (!npu_addr_is_well_known(addr)) {
		other.id = addr->id - addr->context + context;
		other.context = (uint8_t) context;
	}
	return other;
}

int npu_addr_print(const struct npu_addr *addr, char *buf, size_t len)
{
	bool v6 = addr->family == 6;
	char ip[INET6_ADDRSTRLEN], id[24] = "", context[16] = "";

	inet_ntop(v6 ? AF_INET6 : AF_INET, addr->ip, ip, sizeof(ip));
	if (addr->id)
		snprintf(id, sizeof(id), "/%016" PRIx64, addr->id);
	if (addr->context)
		snprintf(context, sizeof(context), "?context=%u",
			 addr->context);
	return snprintf(buf, len, "fi_addr_npu://%s%s%s:%u%s%s", v6 ? "[" : "",
			ip, v6 ? "]" : "", addr->port, id, context);
}

struct npu_addr_text npu_addr_text(const struct npu_addr *addr)
{
	struct npu_addr_text text;

	npu_addr_print(addr, text.str, sizeof(text.str));
	return text;
}
