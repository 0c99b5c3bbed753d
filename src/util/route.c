/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/iface.h"
#include "util/log.h"
#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

struct route {
	bool exists;
	uint32_t metric;
	uint32_t ifindex;
	struct npu_ip source;
};

static void read_attribute(const struct rtattr *attr, struct route *route)
{
	const struct rtnexthop *first_hop = RTA_DATA(attr);
	size_t len = RTA_PAYLOAD(attr);

	if (attr->rta_type == RTA_PRIORITY) {
		memcpy(&route->metric, RTA_DATA(attr), sizeof(route->metric));
	} else if (attr->rta_type == RTA_OIF) {
		memcpy(&route->ifindex, RTA_DATA(attr), sizeof(route->ifindex));
	} else if (attr->rta_type == RTA_MULTIPATH) {
		route->ifindex = (uint32_t) first_hop->rtnh_ifindex;
	} else if (attr->rta_type == RTA_PREFSRC &&
		   len <= sizeof(route->source.bytes)) {
		route->source.family = len == 4 ? 4 : 6;
		memcpy(route->source.bytes, RTA_DATA(attr), len);
	}
}

static void consider(struct nlmsghdr *header, int family, struct route *best)
{
	struct rtmsg *message = NLMSG_DATA(header);
	struct route route = {.exists = true};
	long left = (long) RTM_PAYLOAD(header);

	if (message->rtm_family != family || message->rtm_dst_len ||
	    message->rtm_table != RT_TABLE_MAIN ||
	    message->rtm_type != RTN_UNICAST)
		return;
	for (struct rtattr *attr = RTM_RTA(message); RTA_OK(attr, left);
	     attr = RTA_NEXT(attr, left))
		read_attribute(attr, &route);
	if (!best->exists || route.metric < best->metric)
		*best = route;
}

static int read_routes(int sock, int family, struct route *best)
{
	/* The kernel fits its answers to a reader's buffer of this size. */
	struct nlmsghdr buffer[8 * NPU_KIB / sizeof(struct nlmsghdr)], *header;
	ssize_t left;

	while ((left = recv(sock, buffer, sizeof(buffer), 0)) > 0) {
		for (header = buffer; NLMSG_OK(header, left);
		     header = NLMSG_NEXT(header, left)) {
			if (header->nlmsg_type != RTM_NEWROUTE)
				return 0;
			consider(header, family, best);
		}
	}
	return -1;
}

struct npu_iface npu_default_route(int family)
{
	const struct {
		struct nlmsghdr header;
		struct rtmsg message;
	} request = {
		{sizeof(request), RTM_GETROUTE, NLM_F_REQUEST | NLM_F_DUMP, 0,
		 0},
		{.rtm_family = (uint8_t) family},
	};
	int sock = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	struct npu_iface iface = {0};
	struct route best = {0};

	if (sock < 0 || send(sock, &request, sizeof(request), 0) < 0 ||
	    read_routes(sock, family, &best))
		NPU_WARN_ONCE(FI_LOG_CORE,
			      "choosing an interface without the routes, as a "
			      "netlink socket failed: %s\n",
			      fi_strerror(errno));
	if (sock >= 0)
		close(sock);
	if (best.exists)
		if_indextoname(best.ifindex, iface.name);
	iface.ip = best.source;
	return iface;
}
