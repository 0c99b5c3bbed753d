/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Chooses a port and its GID, and opens them. */
#include "device/rdma/library.h"
#include "device/topology.h"
#include "util/iface.h"
#include "util/log.h"
#include "util/system.h"
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

#define GIDS_MAX 1024

/*
 * Soft-RoCE spends a retry on each lost packet, and gets them back only with an
 * acknowledgement, which it seldom asks for before a request's end. A long
 * write over a lossy wire would run out of them.
 */
#define SOFT_ROCE_VENDOR	0xffffff
#define SOFT_ROCE_WRITE_PACKETS 8

/* A GID of an active RoCE port. */
struct candidate {
	struct ibv_device *nic;
	struct ibv_gid_entry gid;
	bool on_iface;
};

struct search {
	const struct npu_options *options;
	const struct npu_device *device;
	unsigned int ifindex; /* of FI_NPU_IFACE, or 0 */
	struct candidate best;
};

/* Guards each device's port and the count of its users. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int query_port(struct ibv_context *context, uint32_t number,
		      struct ibv_port_attr *port)
{
	/* The exported call fills in the leading members only. */
	*port = (struct ibv_port_attr){0};
	return -npu_verbs.query_port(context, (uint8_t) number, (void *) port);
}

static bool is_named(const char *name, const struct ibv_device *nic,
		     uint32_t port)
{
	char with_port[IBV_SYSFS_NAME_MAX + 16];

	snprintf(with_port, sizeof(with_port), "%s:%u", nic->name, port);
	return !*name || !strcmp(name, nic->name) || !strcmp(name, with_port);
}

static bool is_usable(const struct npu_options *options,
		      struct ibv_context *context,
		      const struct ibv_gid_entry *gid)
{
	struct ibv_port_attr port;

	if (options->rdma_gid_index == SIZE_MAX ?
		    gid->gid_type != IBV_GID_TYPE_ROCE_V2 ||
			    gid->gid_index > UINT8_MAX :
		    gid->gid_index != options->rdma_gid_index)
		return false;
	return is_named(options->rdma_port, context->device, gid->port_num) &&
	       !query_port(context, gid->port_num, &port) &&
	       port.state == IBV_PORT_ACTIVE &&
	       port.link_layer == IBV_LINK_LAYER_ETHERNET;
}

/* As for the endpoint's own address: IPv4, then IPv6, then link-local. */
static int address_rank(const struct ibv_gid_entry *gid)
{
	struct in6_addr ip;

	memcpy(&ip, gid->gid.raw, sizeof(ip));
	if (!IN6_IS_ADDR_V4MAPPED(&ip))
		return !IN6_IS_ADDR_LINKLOCAL(&ip);
	return ip.s6_addr[12] == 169 && ip.s6_addr[13] == 254 ? 0 : 2;
}

static unsigned int nearness(const struct npu_device *device,
			     const struct ibv_device *nic)
{
	char path[PATH_MAX], target[PATH_MAX] = "";
	struct fi_pci_attr pci;

	snprintf(path, sizeof(path), "%s/device", nic->ibdev_path);
	if (readlink(path, target, sizeof(target) - 1) <= 0 ||
	    !npu_pci_parse(basename(target), &pci))
		return 0;
	return npu_topology_nearness(
		&pci, device->desc.has_pci ? &device->desc.pci : NULL);
}

/* A port with only a link-local address is seldom the one that is meant. */
static bool is_better(const struct search *search, const struct candidate *new)
{
	const struct candidate *old = &search->best;
	int new_rank = address_rank(&new->gid),
	    old_rank = address_rank(&old->gid);
	unsigned int new_nearness, old_nearness;

	if (!old->nic || new->on_iface != old->on_iface)
		return !old->nic || new->on_iface;
	if (new->nic == old->nic || !new_rank != !old_rank)
		return new_rank > old_rank;
	new_nearness = nearness(search->device, new->nic);
	old_nearness = nearness(search->device, old->nic);
	return new_nearness != old_nearness ? new_nearness > old_nearness :
					      new_rank > old_rank;
}

static void consider(struct search *search, struct ibv_device *nic)
{
	struct ibv_gid_entry *gids = calloc(GIDS_MAX, sizeof(*gids));
	struct ibv_context *context = gids ? npu_verbs.open_device(nic) : NULL;
	ssize_t count =
		context ? npu_verbs.query_gid_table(context, gids, GIDS_MAX, 0,
						    sizeof(*gids)) :
			  npu_errno();
	struct candidate candidate;

	if (count < 0)
		NPU_INFO(FI_LOG_DOMAIN, "cannot list the GIDs of %s: %s\n",
			 nic->name, fi_strerror((int) -count));
	for (ssize_t i = 0; i < count; i++) {
		candidate = (struct candidate){nic, gids[i],
					       search->ifindex &&
						       gids[i].ndev_ifindex ==
							       search->ifindex};
		if (is_usable(search->options, context, &gids[i]) &&
		    is_better(search, &candidate))
			search->best = candidate;
	}
	if (context)
		npu_verbs.close_device(context);
	free(gids);
}

static void port_free(struct npu_rdma *rdma)
{
	npu_pd_close(rdma->pd);
	pthread_mutex_destroy(&rdma->unreachable_lock);
	if (rdma->context)
		npu_verbs.close_device(rdma->context);
	free(rdma);
}

static int port_start(struct npu_rdma *rdma, struct ibv_device *nic)
{
	int ret;

	rdma->context = npu_verbs.open_device(nic);
	if (!rdma->context)
		return npu_errno();
	ret = npu_pd_open(rdma, &rdma->pd);
	if (ret)
		return ret;
	rdma->pin_limit = npu_pins_limit(rdma->pd);
	ret = -npu_verbs.query_device(rdma->context, &rdma->limits);
	if (ret)
		return ret;
	ret = query_port(rdma->context, rdma->gid.port_num, &rdma->port);
	rdma->write_max = rdma->limits.vendor_id == SOFT_ROCE_VENDOR ?
				  SOFT_ROCE_WRITE_PACKETS *
					  npu_mtu_bytes(rdma->port.active_mtu) :
				  rdma->port.max_msg_sz;
	return ret;
}

static int port_open(const struct search *search, struct npu_device *device)
{
	struct npu_rdma *rdma;
	struct ibv_device *nic = search->best.nic;
	int ret;

	if (npu_pins_prepare())
		return -FI_ENODEV;
	rdma = calloc(1, sizeof(*rdma));
	if (!rdma)
		return -FI_ENOMEM;
	pthread_mutex_init(&rdma->unreachable_lock, NULL);
	rdma->timeout_ms = (unsigned int) search->options->timeout * 1000;
	rdma->device = device;
	rdma->gid = search->best.gid;
	rdma->traffic_class = (uint8_t) search->options->rdma_traffic_class;
	ret = port_start(rdma, nic);
	if (ret) {
		NPU_FALLBACK(no_rdma, FI_LOG_DOMAIN, "cannot open %s: %s\n",
			     nic->name, fi_strerror(-ret));
		port_free(rdma);
		return -FI_ENODEV;
	}
	NPU_INFO(FI_LOG_DOMAIN,
		 "using RDMA port %s:%u, GID index %u, MTU %u, traffic class "
		 "%u\n",
		 nic->name, rdma->gid.port_num, rdma->gid.gid_index,
		 npu_mtu_bytes(rdma->port.active_mtu), rdma->traffic_class);
	device->rdma = rdma;
	return 0;
}

static int found_none(const struct npu_options *options)
{
	if (options->rdma_gid_index != SIZE_MAX) {
		NPU_WARN(FI_LOG_DOMAIN,
			 "FI_NPU_RDMA_GID_INDEX=%zu names no GID of an active "
			 "RoCE port%s\n",
			 options->rdma_gid_index,
			 *options->rdma_port ? " that FI_NPU_RDMA_PORT names" :
					       "");
		return -FI_EINVAL;
	}
	if (*options->rdma_port) {
		NPU_WARN(FI_LOG_DOMAIN,
			 "FI_NPU_RDMA_PORT=\"%s\" names no active port with a "
			 "RoCE v2 GID\n",
			 options->rdma_port);
		return -FI_EINVAL;
	}
	return -FI_ENODEV;
}

static int choose_and_open(const struct npu_options *options,
			   struct npu_device *device)
{
	struct ibv_device **nics =
		npu_verbs_load() ? NULL : npu_verbs.get_device_list(NULL);
	struct search search = {.options = options, .device = device};
	struct npu_iface iface;
	int ret;

	if (!nics)
		return found_none(options);
	if (*options->iface && !npu_iface_choose(options->iface, &iface))
		search.ifindex = if_nametoindex(iface.name);
	for (struct ibv_device **nic = nics; *nic; nic++)
		consider(&search, *nic);
	ret = search.best.nic ? port_open(&search, device) :
				found_none(options);
	npu_verbs.free_device_list(nics);
	return ret;
}

int npu_rdma_get(const struct npu_options *options, struct npu_device *device,
		 struct npu_rdma **rdma)
{
	int ret;

	npu_guard(&lock);
	ret = device->rdma ? 0 : choose_and_open(options, device);
	if (device->rdma)
		device->rdma->users++;
	*rdma = device->rdma;
	return ret;
}

void npu_rdma_put(struct npu_rdma *rdma)
{
	if (!rdma)
		return;
	npu_guard(&lock);
	if (!--rdma->users) {
		rdma->device->rdma = NULL;
		port_free(rdma);
	}
}

void npu_rdma_note_unreachable(struct npu_rdma *rdma, const uint8_t *gid)
{
	unsigned int i;

	npu_guard(&rdma->unreachable_lock);
	i = rdma->unreachable_count++ % NPU_RDMA_UNREACHABLE_MAX;
	memcpy(rdma->unreachable[i].gid, gid, sizeof(rdma->unreachable[i].gid));
	rdma->unreachable[i].until = npu_deadline((int) rdma->timeout_ms);
}

bool npu_rdma_is_unreachable(struct npu_rdma *rdma, const uint8_t *gid)
{
	uint64_t now = npu_now_ns();

	npu_guard(&rdma->unreachable_lock);
	for (size_t i = 0; i < NPU_RDMA_UNREACHABLE_MAX; i++) {
		if (now < rdma->unreachable[i].until &&
		    !memcmp(rdma->unreachable[i].gid, gid,
			    sizeof(rdma->unreachable[i].gid)))
			return true;
	}
	return false;
}
