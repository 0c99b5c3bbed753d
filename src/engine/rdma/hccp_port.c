/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens a RoCE port, or borrows the one that HCCL has opened. */
#include "engine/rdma/hccp.h"
#include "util/log.h"

/* Clear of HCCL's default, 16666, and of ephemeral ports. */
#define FIRST_TCP_PORT 17200
#define TCP_PORTS      64

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct npu_hccp_port *ports[UINT8_MAX + 1]; /* by physical id */
/*
 * RaSocketDeinit closes every socket at the address, HCCL's too. So a borrowed
 * port's handle is kept for the next domain.
 */
static void *kept_sockets[UINT8_MAX + 1];

static int pick_address(struct npu_hccp_port *port,
			const struct npu_InterfaceInfo *infos, size_t count,
			struct npu_fault *fault)
{
	for (size_t i = 0; i < count; i++) {
		if (infos[i].family == AF_INET) {
			port->place.family = AF_INET;
			port->place.localIp.addr = infos[i].ifaddr.ip.addr;
			return 0;
		}
	}
	return npu_fail(
		fault, -FI_ENODEV,
		"the device's port has no IPv4 address (see hccn_tool)");
}

/* The port's name depends on the card, so the service is left to choose. */
static int find_address(struct npu_hccp_port *port, struct npu_fault *fault)
{
	struct npu_RaGetIfattr attr = {.phyId = port->place.phyId,
				       .nicPosition = NPU_NETWORK_OFFLINE};
	struct npu_InterfaceInfo *infos;
	unsigned int room = 0, count;
	int ret = RA(fault, RaGetIfnum, &attr, &room);

	if (ret || !room)
		return ret ? ret : pick_address(port, NULL, 0, fault);
	infos = calloc(room, sizeof(*infos));
	if (!infos)
		return npu_fail(fault, -FI_ENOMEM, "out of memory");
	count = room;
	ret = RA(fault, RaGetIfaddrs, &attr, infos, &count);
	if (!ret)
		ret = pick_address(port, infos, npu_min(count, room), fault);
	free(infos);
	return ret;
}

/* Unless told not to, a thread of the library's takes the completions. */
static int open_rdev(struct npu_hccp_port *port, struct npu_fault *fault)
{
	const struct npu_RdevInitInfo info = {
		.mode = NPU_NETWORK_OFFLINE,
		.notifyType = NPU_NOTIFY,
		.disabledLiteThread = true,
		.enabled2mbLite = true,
	};
	int ret = RA(fault, RaRdevInitV2, info, port->place, &port->rdev);

	port->owns_rdev = port->base.is_polled = !ret;
	return ret;
}

static int listen_somewhere(struct npu_hccp_port *port, struct npu_fault *fault)
{
	struct npu_SocketListenInfoT info;
	int ret = 0;

	for (unsigned int i = 0; i < TCP_PORTS; i++) {
		info = (struct npu_SocketListenInfoT){
			.socketHandle = port->sockets,
			.port = FIRST_TCP_PORT + i};
		ret = RA(fault, RaSocketListenStart, &info, 1);
		if (!ret)
			port->tcp_port = FIRST_TCP_PORT + i;
		if (!ret || fault->code != NPU_SOCK_EADDRINUSE)
			break;
	}
	return ret;
}

static int open_sockets(struct npu_hccp_port *port, struct npu_fault *fault)
{
	void *sockets = kept_sockets[port->place.phyId];
	int ret = sockets ? 0 :
			    RA(fault, RaSocketInit, NPU_NETWORK_OFFLINE,
			       port->place, &sockets);

	if (ret)
		return ret;
	kept_sockets[port->place.phyId] = NULL;
	port->sockets = sockets;
	return listen_somewhere(port, fault);
}

static int set_up(struct npu_hccp_port *port, const struct npu_device *device,
		  struct npu_fault *fault)
{
	bool is_borrowed =
		!RA(fault, RaRdevGetHandle, port->place.phyId, &port->rdev);
	int has_lite = 0, ret = 0;

	if (!is_borrowed && fault->code != -ENODEV)
		return fault->err;
	if (is_borrowed)
		NPU_INFO(FI_LOG_DOMAIN, "borrowing the open port of %s\n",
			 device->desc.name);
	else
		ret = npu_ra_join(device, &port->owns_service, fault);
	port->has_service = !is_borrowed && !ret;
	if (!ret)
		ret = find_address(port, fault);
	if (!ret && !is_borrowed)
		ret = open_rdev(port, fault);
	if (!ret)
		ret = RA(fault, RaRdevGetSupportLite, port->rdev, &has_lite);
	if (!ret && !has_lite)
		return npu_fail(
			fault, -FI_ENODEV,
			"the driver does not let the host post requests");
	return ret ? ret : open_sockets(port, fault);
}

static void tear_down(struct npu_hccp_port *port)
{
	struct npu_SocketListenInfoT listener = {.socketHandle = port->sockets,
						 .port = port->tcp_port};

	if (port->tcp_port)
		RA(NULL, RaSocketListenStop, &listener, 1);
	if (port->sockets && port->owns_service)
		RA(NULL, RaSocketDeinit, port->sockets);
	else if (port->sockets)
		kept_sockets[port->place.phyId] = port->sockets;
	if (port->owns_rdev)
		RA(NULL, RaRdevDeinit, port->rdev, NPU_NOTIFY);
	if (port->has_service)
		npu_ra_leave(port->place.phyId);
	free(port);
}

int npu_hccp_port_open(const struct npu_engine_env *env,
		       struct rdma_port **opened, struct npu_fault *fault)
{
	unsigned int physical = env->device->desc.id.physical;
	struct npu_hccp_port *port;
	int ret = npu_ra_load(NPU_FEATURE_HCCP, fault);

	if (ret)
		return ret;
	npu_guard(&lock);
	if (!ports[physical]) {
		port = calloc(1, sizeof(*port));
		if (!port)
			return npu_fail(fault, -FI_ENOMEM, "out of memory");
		port->base.write_max = port->base.read_max = RDMA_DEVICE_PIECE;
		port->place.phyId = physical;
		if (set_up(port, env->device, fault)) {
			tear_down(port);
			return fault->err;
		}
		ports[physical] = port;
	}
	ports[physical]->users++;
	*opened = &ports[physical]->base;
	return 0;
}

void npu_hccp_port_close(struct rdma_port *base)
{
	struct npu_hccp_port *port =
		container_of(base, struct npu_hccp_port, base);

	npu_guard(&lock);
	if (!--port->users) {
		ports[port->place.phyId] = NULL;
		tear_down(port);
	}
}
