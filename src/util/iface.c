/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/iface.h"
#include "util/log.h"
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define SEPARATORS ", \t\r\n"

/* One word of a list. An address is a subnet with all of its bits. */
struct item {
	bool excludes;
	char text[INET6_ADDRSTRLEN + sizeof("/128")];
	struct npu_ip subnet; /* of family 0 for a name */
	unsigned long bits;
};

/* How far an address is likely to reach, the worst first. */
enum scope {
	SCOPE_LOOPBACK,
	SCOPE_CONTAINERS,
	SCOPE_LINK,
	SCOPE_BRIDGE,
	SCOPE_GLOBAL,
};

/* Compared as bytes: higher is better, and each field outweighs the next. */
struct rank {
	uint8_t is_allowed;
	uint8_t is_running;
	uint8_t earliness; /* in the list */
	uint8_t scope;
	uint8_t default_route;
	uint8_t is_ipv4;
	uint8_t is_not_on_loopback;
};

struct search {
	const char *list;
	struct ifaddrs *all;
	struct npu_iface routes[2]; /* IPv6, IPv4 */
	struct rank rank;
	struct npu_iface best;
};

static bool parse_subnet(struct item *item, char *slash)
{
	unsigned long most;
	char *end;

	if (slash)
		*slash++ = '\0';
	if (inet_pton(AF_INET, item->text, item->subnet.bytes) == 1)
		item->subnet.family = 4;
	else if (inet_pton(AF_INET6, item->text, item->subnet.bytes) == 1)
		item->subnet.family = 6;
	else
		return false;
	item->bits = most = item->subnet.family == 4 ? 32 : 128;
	if (!slash)
		return true;
	item->bits = strtoul(slash, &end, 10);
	return end != slash && !*end && item->bits <= most;
}

/* Returns 1 and moves *list on, 0 at its end, or -FI_EINVAL. */
static int next_item(const char **list, struct item *item)
{
	const char *text = *list + strspn(*list, SEPARATORS);
	bool has_caret = *text == '^';
	char *slash;
	size_t len;

	if (!*text)
		return 0;
	if (has_caret)
		text += 1 + strspn(text + 1, " ");
	len = strcspn(text, SEPARATORS);
	if (!len || len >= sizeof(item->text))
		return -FI_EINVAL;
	*list = text + len;
	*item = (struct item){.excludes = item->excludes || has_caret};
	memcpy(item->text, text, len);
	slash = strchr(item->text, '/');
	if (parse_subnet(item, slash))
		return 1;
	return !slash && len < IF_NAMESIZE ? 1 : -FI_EINVAL;
}

bool npu_iface_list_is_valid(const char *list)
{
	struct item item = {0};
	int ret;

	do
		ret = next_item(&list, &item);
	while (ret > 0);
	return !ret;
}

static bool is_in_subnet(const struct npu_ip *ip, const struct npu_ip *subnet,
			 size_t bits)
{
	size_t whole = bits / 8, rest = bits % 8;

	return ip->family == subnet->family &&
	       !memcmp(ip->bytes, subnet->bytes, whole) &&
	       (!rest ||
		!((ip->bytes[whole] ^ subnet->bytes[whole]) >> (8 - rest)));
}

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

/* An address with the label eth0:1 is on eth0. */
static bool is_on(const char *label, const char *name)
{
	return starts_with(label, name) &&
	       (!label[strlen(name)] || label[strlen(name)] == ':');
}

/* A whole name is no prefix, or eth1 would also mean eth10. */
static bool matches(const struct search *search, const struct item *item,
		    const struct npu_iface *iface)
{
	if (item->subnet.family)
		return is_in_subnet(&iface->ip, &item->subnet, item->bits);
	for (struct ifaddrs *ifa = search->all; ifa; ifa = ifa->ifa_next) {
		if (!strcmp(ifa->ifa_name, item->text))
			return is_on(iface->name, item->text);
	}
	return starts_with(iface->name, item->text);
}

/* An interface that is down must be asked for. */
static void rank_by_list(const struct search *search,
			 const struct npu_iface *iface, struct rank *rank)
{
	const char *list = search->list;
	struct item item = {0};
	bool includes = false;

	for (uint8_t at = UINT8_MAX; next_item(&list, &item) > 0; at--) {
		includes |= !item.excludes;
		if (!matches(search, &item, iface))
			continue;
		if (item.excludes)
			return;
		rank->earliness = npu_max(rank->earliness, at);
	}
	rank->is_allowed = includes ? rank->earliness != 0 : rank->is_running;
}

static bool is_bridge(const char *name)
{
	struct ethtool_drvinfo info = {.cmd = ETHTOOL_GDRVINFO};
	struct ifreq request = {.ifr_data = (void *) &info};
	int sock = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (sock < 0)
		return false;
	memcpy(request.ifr_name, name, IF_NAMESIZE);
	ioctl(sock, SIOCETHTOOL, &request);
	close(sock);
	return !strcmp(info.driver, "bridge");
}

static bool serves_containers(const char *name)
{
	static const char *const prefixes[] = {
		"docker", "cni",    "flannel",	 "cali",   "vxlan.calico",
		"tunl",	  "kube-",  "nodelocal", "cilium", "br-",
		"virbr",  "podman", "lxcbr",	 "lxdbr"};

	for (size_t i = 0; i < count_of(prefixes); i++) {
		if (starts_with(name, prefixes[i]))
			return true;
	}
	return false;
}

static enum scope scope_of(const struct npu_iface *iface, bool has_route)
{
	static const struct npu_ip loopback4 = {4, {127}},
				   loopback6 = {6, {[15] = 1}},
				   link_local = {4, {169, 254}};

	if (is_in_subnet(&iface->ip, &loopback4, 8) ||
	    is_in_subnet(&iface->ip, &loopback6, 128))
		return SCOPE_LOOPBACK;
	if (!has_route && serves_containers(iface->name))
		return SCOPE_CONTAINERS;
	if (is_in_subnet(&iface->ip, &link_local, 16))
		return SCOPE_LINK;
	/* It may serve containers under any name. */
	return !has_route && is_bridge(iface->name) ? SCOPE_BRIDGE :
						      SCOPE_GLOBAL;
}

/* IPv4's route counts for more, and a route's source address for more than the
 * others on its interface. */
static uint8_t rank_by_route(const struct search *search,
			     const struct npu_iface *iface)
{
	const struct npu_iface *route;
	uint8_t rank = 0;

	for (size_t i = 0; i < count_of(search->routes); i++) {
		route = &search->routes[i];
		if (!memcmp(&iface->ip, &route->ip, sizeof(route->ip)))
			rank = i ? 3 : npu_max(rank, 1);
		else if (is_on(iface->name, route->name))
			rank = (uint8_t) (1 + i);
	}
	return rank;
}

static void consider(struct search *search, const struct npu_iface *iface,
		     unsigned int flags)
{
	struct rank rank = {
		.default_route = rank_by_route(search, iface),
		.is_ipv4 = iface->ip.family == 4,
		.is_not_on_loopback = !(flags & IFF_LOOPBACK),
	};

	rank.is_running = flags & IFF_RUNNING || rank.default_route;
	rank_by_list(search, iface, &rank);
	if (!rank.is_allowed)
		return;
	rank.scope = scope_of(iface, rank.default_route);
	if (memcmp(&rank, &search->rank, sizeof(rank)) > 0) {
		search->rank = rank;
		search->best = *iface;
	}
}

/* A link-local IPv6 address needs a scope, which peers do not have. */
static bool read_address(const struct ifaddrs *ifa, struct npu_iface *iface)
{
	const struct sockaddr_in6 *v6 = (const void *) ifa->ifa_addr;
	const struct sockaddr_in *v4 = (const void *) ifa->ifa_addr;
	int family = ifa->ifa_addr ? ifa->ifa_addr->sa_family : AF_UNSPEC;

	*iface = (struct npu_iface){.ip.family = family == AF_INET ? 4 : 6};
	snprintf(iface->name, sizeof(iface->name), "%s", ifa->ifa_name);
	if (family == AF_INET)
		memcpy(iface->ip.bytes, &v4->sin_addr, sizeof(v4->sin_addr));
	else if (family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr))
		memcpy(iface->ip.bytes, &v6->sin6_addr, sizeof(v6->sin6_addr));
	else
		return false;
	return true;
}

int npu_iface_choose(const char *list, struct npu_iface *chosen)
{
	static const struct npu_iface loopback = {"lo", {4, {127, 0, 0, 1}}};
	struct search search = {
		.list = list,
		.routes = {npu_default_route(AF_INET6),
			   npu_default_route(AF_INET)},
	};
	struct npu_iface iface;

	if (getifaddrs(&search.all)) {
		search.all = NULL;
		NPU_WARN_ONCE(FI_LOG_CORE,
			      "cannot list the network interfaces: %s\n",
			      fi_strerror(errno));
	}
	for (struct ifaddrs *ifa = search.all; ifa; ifa = ifa->ifa_next) {
		if (read_address(ifa, &iface))
			consider(&search, &iface, ifa->ifa_flags);
	}
	/* Rings need no network, so loopback will do even when it is down. */
	if (!search.rank.is_allowed)
		consider(&search, &loopback, IFF_LOOPBACK | IFF_RUNNING);
	if (search.all)
		freeifaddrs(search.all);
	*chosen = search.best;
	return search.rank.is_allowed ? 0 : -FI_ENODATA;
}
