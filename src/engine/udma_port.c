/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Starts the 950's network service, and opens a context on one of its EIDs. */
#include "engine/udma.h"
#include "util/log.h"
#include <pthread.h>
#include <stdlib.h>

#define CQ_DEPTH 16384

/* A process starts a device's service once, for all its domains. */
struct service {
	unsigned int users;
	uint32_t logical;
	pid_t pid;
	/* Otherwise they are HCCL's. */
	bool owns_process;
	bool owns_session;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct service services[UINT8_MAX + 1]; /* by physical id */

static struct npu_RaInitConfig config_of(unsigned int physical)
{
	return (struct npu_RaInitConfig){
		.phyId = physical,
		.nicPosition = NPU_NETWORK_OFFLINE,
		.hdcType = NPU_HDC_SERVICE_TYPE_RDMA_V2,
		.enableHdcAsync = true,
	};
}

static int start_service(struct service *service,
			 const struct npu_device *device,
			 struct npu_fault *fault)
{
	static const char option[] = "--hdcType=18";
	struct npu_RaInitConfig config = config_of(device->desc.id.physical);
	struct npu_ProcExtParam param = {option, sizeof(option)};
	struct npu_ProcOpenArgs args = {.procType = NPU_TSD_SUB_PROC_HCCP,
					.extParamList = &param,
					.extParamCnt = 1,
					.subPid = &service->pid};
	struct npu_fault session;
	int opening, ret;

	ret = npu_ra_logical_id(device, &service->logical, fault);
	if (ret)
		return ret;
	opening = UDMA(fault, TsdProcessOpen, service->logical, &args);
	/* That may fail just because HCCL runs the service. Only this tells. */
	ret = UDMA(&session, RaInit, &config);
	service->owns_session = !ret;
	service->owns_process = !opening && !ret;
	if (!ret)
		return 0;
	if (session.code == NPU_RA_ALREADY_INITIALISED) {
		NPU_INFO(FI_LOG_DOMAIN, "borrowing the open service of %s\n",
			 device->desc.name);
		return 0;
	}
	if (opening)
		return opening;
	UDMA(NULL, TsdProcessClose, service->logical, service->pid);
	*fault = session;
	return ret;
}

static int join_service(struct npu_udma_port *port,
			const struct npu_device *device,
			struct npu_fault *fault)
{
	struct service *service = &services[port->physical];
	int ret;

	pthread_mutex_lock(&lock);
	ret = service->users ? 0 : start_service(service, device, fault);
	service->users += !ret;
	pthread_mutex_unlock(&lock);
	port->has_service = !ret;
	return ret;
}

static void leave_service(struct npu_udma_port *port)
{
	struct npu_RaInitConfig config = config_of(port->physical);
	struct service *service = &services[port->physical];

	pthread_mutex_lock(&lock);
	if (!--service->users && service->owns_session)
		UDMA(NULL, RaDeinit, &config);
	if (!service->users && service->owns_process)
		UDMA(NULL, TsdProcessClose, service->logical, service->pid);
	pthread_mutex_unlock(&lock);
}

static int pick_eid(const struct npu_HccpDevEidInfo *eids, size_t count,
		    size_t choice, struct npu_CtxInitAttr *attr,
		    struct npu_fault *fault)
{
	if (choice >= count)
		return npu_ra_fault(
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
	int ret = UDMA(fault, RaGetDevEidInfoNum, info, &room);

	if (ret)
		return ret;
	if (!room)
		return npu_ra_fault(fault, -FI_ENODEV, "the device has no EID");
	eids = calloc(room, sizeof(*eids));
	if (!eids)
		return npu_ra_fault(fault, -FI_ENOMEM, "out of memory");
	count = room;
	ret = UDMA(fault, RaGetDevEidInfoList, info, eids, &count);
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
		ret = UDMA(fault, RaCtxInit, &config, &attr, &port->context);
	if (!ret)
		ret = UDMA(fault, RaCtxTokenIdAlloc, port->context, &token_id,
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
	int ret = UDMA(fault, RaCtxChanCreate, port->context, &channel,
		       &port->channel);

	if (ret)
		return ret;
	cq.in.chanHandle = port->channel;
	return UDMA(fault, RaCtxCqCreate, port->context, &cq, &port->cq);
}

int npu_udma_port_open(const struct npu_engine_env *env,
		       struct npu_onboard_port **opened,
		       struct npu_fault *fault)
{
	struct npu_udma_port *port;
	int ret = npu_udma_load(fault);

	if (ret)
		return ret;
	port = calloc(1, sizeof(*port));
	if (!port)
		return npu_ra_fault(fault, -FI_ENOMEM, "out of memory");
	port->physical = env->device->desc.id.physical;
	ret = join_service(port, env->device, fault);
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

void npu_udma_port_close(struct npu_onboard_port *base)
{
	struct npu_udma_port *port =
		container_of(base, struct npu_udma_port, base);

	if (port->cq)
		UDMA(NULL, RaCtxCqDestroy, port->context, port->cq);
	if (port->channel)
		UDMA(NULL, RaCtxChanDestroy, port->context, port->channel);
	if (port->token_id)
		UDMA(NULL, RaCtxTokenIdFree, port->context, port->token_id);
	if (port->context)
		UDMA(NULL, RaCtxDeinit, port->context);
	if (port->has_service)
		leave_service(port);
	free(port);
}
