/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The vendor's libraries for the NPU's own network ports, and their errors. */
#ifndef NPU_DEVICE_HCCP_LIBRARY_H
#define NPU_DEVICE_HCCP_LIBRARY_H

#include "device/device.h"
#include "device/hccp/udma_abi.h"
#include "util/costs.h"

/* A load fills in the service's calls and its own, which are then constant. */
extern struct npu_ra {
	NPU_RA_SERVICE_CALLS(NPU_RA_POINTER)
	NPU_TSD_CALLS(NPU_RA_POINTER)
	NPU_TSD_PROCESS_CALLS(NPU_RA_POINTER)
	NPU_HCCP_RA_CALLS(NPU_RA_POINTER)
	NPU_HCCP_RT_CALLS(NPU_RA_POINTER)
	NPU_UDMA_RA_CALLS(NPU_RA_POINTER)
	NPU_UDMA_RT_CALLS(NPU_RA_POINTER)
} npu_ra;

/* Any thread. The fault names the file or the symbol that is missing. */
int npu_ra_load(enum npu_feature port, struct npu_fault *fault);

/* A forked child shares its parent's ports, and must leave them alone. */
bool npu_ra_is_inherited(void);

/* Logs a failed call, and fills in fault if given. */
void npu_ra_fail(const char *call, int code, struct npu_fault *fault);

static inline int npu_ra_check(const char *call, int code,
			       struct npu_fault *fault)
{
	if (!code)
		return 0;
	npu_ra_fail(call, code, fault);
	return -FI_EIO;
}

/* Returns what the call does. */
#define NPU_RA_RAW(table, call, ...) \
	(npu_cost_add(NPU_COST_RUNTIME_CALLS, 1), (table).call(__VA_ARGS__))
#define NPU_RA_CALL(table, fault, call, ...)                             \
	npu_ra_check(#call,                                              \
		     npu_ra_is_inherited() ?                             \
			     -EPERM :                                    \
			     (int) NPU_RA_RAW(table, call, __VA_ARGS__), \
		     fault)
#define RA(fault, call, ...) NPU_RA_CALL(npu_ra, fault, call, __VA_ARGS__)

/*
 * Starts the device's network service and a session, or borrows HCCL's. Any
 * thread may call these after a load. They need no runtime context.
 */
int npu_ra_join(const struct npu_device *device, bool *is_owned,
		struct npu_fault *fault);
/* The last to leave ends what the first has started. */
void npu_ra_leave(unsigned int physical);

#endif /* NPU_DEVICE_HCCP_LIBRARY_H */
