/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The network service that runs on a device, and this process's one session
 * with it. HCCL needs the same session, and fails if it is not the first.
 */
#include "device/hccp/library.h"
#include "util/log.h"
#include "util/system.h"
#include <unistd.h>

/* For fewer, TsdOpen starts no network service. */
#define RANKS 2
/* The service limits its rate of calls. A transfer waits meanwhile. */
#define BUSY_PATIENCE_MS 2000
#define BUSY_PAUSE_US	 1000

struct service {
	unsigned int users;
	/* TSD's header says "logical", but its code takes the user id. */
	uint32_t index;
	struct npu_RaInitConfig config;
	pid_t pid;
	/* Otherwise they are HCCL's. */
	bool owns_process;
	bool owns_session;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct service services[UINT8_MAX + 1]; /* by physical id */

/*
 * A second RaInit would tell too, but it initialises a lock again that HCCL may
 * hold. And HCCL would stop a second service process instead of its own.
 */
static bool has_session(const struct service *service)
{
	struct npu_RaGetIfattr attr = {.phyId = service->config.phyId,
				       .nicPosition = NPU_NETWORK_OFFLINE};
	unsigned int count;

	return !RA(NULL, RaGetIfnum, &attr, &count);
}

static bool can_have_own_process(const struct service *service)
{
	bool can = false;

	return npu_ra.TsdCapabilityGet && npu_ra.TsdProcessOpen &&
	       npu_ra.TsdProcessClose &&
	       !RA(NULL, TsdCapabilityGet, service->index,
		   NPU_TSD_CAPABILITY_MUTIPLE_HCCP, (uintptr_t) &can) &&
	       can;
}

static int open_process(struct service *service, struct npu_fault *fault)
{
	static const char option[] = "--hdcType=18";
	struct npu_ProcExtParam param = {option, sizeof(option) - 1};
	struct npu_ProcOpenArgs args = {.procType = NPU_TSD_SUB_PROC_HCCP,
					.extParamList = &param,
					.extParamCnt = 1,
					.subPid = &service->pid};
	int ret = RA(fault, TsdProcessOpen, service->index, &args);

	service->config.hdcType = NPU_HDC_SERVICE_TYPE_RDMA_V2;
	service->owns_process = !ret;
	return ret;
}

/* TsdClose would end the application's services too, so it is never called. */
static int open_shared_process(struct service *service, struct npu_fault *fault)
{
	NPU_INFO(FI_LOG_DOMAIN,
		 "the firmware has no network service for each process\n");
	service->config.hdcType = NPU_HDC_SERVICE_TYPE_RDMA;
	return RA(fault, TsdOpen, service->index, RANKS);
}

static int open_session(struct service *service, struct npu_fault *fault)
{
	uint64_t deadline = npu_deadline(BUSY_PATIENCE_MS);
	int ret;

	while ((ret = RA(fault, RaInit, &service->config)) &&
	       fault->code == NPU_HCCP_EAGAIN && npu_ms_until(deadline))
		usleep(BUSY_PAUSE_US);
	service->owns_session = !ret;
	return ret;
}

static void stop(struct service *service)
{
	if (service->owns_session)
		RA(NULL, RaDeinit, &service->config);
	if (service->owns_process)
		RA(NULL, TsdProcessClose, service->index, service->pid);
}

static int start(struct service *service, struct npu_fault *fault)
{
	struct npu_fault session;
	int opening = can_have_own_process(service) ?
			      open_process(service, fault) :
			      open_shared_process(service, fault);
	/* That may have failed just because HCCL is starting at this moment. */
	int ret = open_session(service, &session);

	if (!ret)
		return 0;
	if (session.code == NPU_RA_ALREADY_INITIALISED) {
		service->owns_process = false;
		return 0;
	}
	stop(service);
	if (opening)
		return opening;
	*fault = session;
	return ret;
}

int npu_ra_join(const struct npu_device *device, bool *is_owned,
		struct npu_fault *fault)
{
	const struct npu_device_desc *desc = &device->desc;
	struct service *service = &services[desc->id.physical];
	int ret;

	npu_guard(&lock);
	if (!service->users) {
		*service = (struct service){
			.index = (uint32_t) desc->index,
			.config = {.phyId = desc->id.physical,
				   .nicPosition = NPU_NETWORK_OFFLINE,
				   .enableHdcAsync =
					   desc->id.soc == NPU_SOC_950},
		};
		ret = has_session(service) ? 0 : start(service, fault);
		if (ret)
			return ret;
		if (!service->owns_session)
			NPU_INFO(FI_LOG_DOMAIN,
				 "borrowing the open service of %s\n",
				 desc->name);
	}
	service->users++;
	if (is_owned)
		*is_owned = service->owns_session;
	return 0;
}

void npu_ra_leave(unsigned int physical)
{
	npu_guard(&lock);
	if (!--services[physical].users)
		stop(&services[physical]);
}
