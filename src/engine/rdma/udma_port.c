/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens a context on one of a 950's EIDs. */
#include "engine/rdma/udma.h"
#include "util/log.h"

#define CQ_DEPTH 16384

static int pick_eid(const struct npu_HccpDevEidInfo *eids, size_t count,
		    size_t choice, struct npu_CtxInitAttr *attr,
		    struct npu_fault *fault)
{
	if (choice >= count)
		return npu_fail(
			fault, -FI_ENODEV,
			"FI_NPU_UDMA_EID is %zu, and the device has %zu EIDs",
			choice, count);
	attr->ub.eidIndex = eids[choice].eidIndex;
	attr->ub.eid = eids[choice].eid;
	NPU_INFO(FI_LOG_DOMAIN, "udma uses EID %zu of %zu, on %.*s\n", choice,
		 count, (int) sizeof(eids->name), eids[choice].name);
	return 0;
}

static int find_eid(size_t choice, struct npu_CtxInitAttr *attr,
		    struct npu_fault *fault)
{
	const struct npu_RaInfo info = {NPU_NETWORK_OFFLINE, attr->phyId};
	struct npu_HccpDevEidInfo *eids;
	unsigned int room = 0, count;
	int ret = RA(fault, RaGetDevEidInfoNum, info, &room);

	if (ret)
		return ret;
	if (!room)
		return npu_fail(fault, -FI_ENODEV, "the device has no EID");
	eids = calloc(room, sizeof(*eids));
	if (!eids)
		return npu_fail(fault, -FI_ENOMEM, "out of memory");
	count = room;
	ret = RA(fault, RaGetDevEidInfoList, info, eids, &count);
	if (!ret)
		ret = pick_eid(eids, npu_min(count, room), choice, attr, fault);
	free(eids);
	return ret;
}

static int open_context(struct npu_udma_port *port, size_t eid,
			struct npu_fault *fault)
{
	struct npu_CtxInitCfg config = {NPU_NETWORK_OFFLINE};
	struct npu_CtxInitAttr attr = {.phyId = port->physical};
	struct npu_HccpTokenId token_id = {0};
	int ret = find_eid(eid, &attr, fault);

	if (!ret)
		ret = RA(fault, RaCtxInit, &config, &attr, &port->context);
	if (!ret)
		ret = RA(fault, RaCtxTokenIdAlloc, port->context, &token_id,
			 &port->token_id);
	return ret;
}

/* A queue pair must have one, though only a kernel could poll it. */
static int open_cq(struct npu_udma_port *port, struct npu_fault *fault)
{
	struct npu_ChanInfoT channel = {.in = {NPU_UB_CHAN_CALLER_POLLS}};
	struct npu_CqInfoT cq = {
		.in = {.depth = CQ_DEPTH,
		       .ub.mode = NPU_JFC_MODE_USER_CTL_NORMAL}};
	int ret = RA(fault, RaCtxChanCreate, port->context, &channel,
		     &port->channel);

	if (ret)
		return ret;
	cq.in.chanHandle = port->channel;
	return RA(fault, RaCtxCqCreate, port->context, &cq, &port->cq);
}

int npu_udma_port_open(const struct npu_engine_env *env,
		       struct rdma_port **opened, struct npu_fault *fault)
{
	struct npu_udma_port *port;
	int ret = npu_ra_load(NPU_FEATURE_UDMA, fault);

	if (ret)
		return ret;
	port = calloc(1, sizeof(*port));
	if (!port)
		return npu_fail(fault, -FI_ENOMEM, "out of memory");
	port->base.write_max = port->base.read_max = RDMA_DEVICE_PIECE;
	pthread_mutex_init(&port->lock, NULL);
	port->physical = env->device->desc.id.physical;
	port->device = env->device;
	ret = npu_ra_join(env->device, NULL, fault);
	port->has_service = !ret;
	if (!ret)
		ret = open_context(port, env->options->udma_eid, fault);
	if (!ret)
		ret = open_cq(port, fault);
	if (ret)
		npu_udma_port_close(&port->base);
	else
		*opened = &port->base;
	return ret;
}

void npu_udma_port_close(struct rdma_port *base)
{
	struct npu_udma_port *port =
		container_of(base, struct npu_udma_port, base);

	if (port->cq)
		RA(NULL, RaCtxCqDestroy, port->context, port->cq);
	if (port->channel)
		RA(NULL, RaCtxChanDestroy, port->context, port->channel);
	if (port->token_id)
		RA(NULL, RaCtxTokenIdFree, port->context, port->token_id);
	if (port->context)
		RA(NULL, RaCtxDeinit, port->context);
	if (port->has_service)
		npu_ra_leave(port->physical);
	pthread_mutex_destroy(&port->lock);
	free(port);
}
