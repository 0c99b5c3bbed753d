/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The vendor's libraries for the NPU's own network ports, and their errors. */
#ifndef NPU_DEVICE_HCCP_LIBRARY_H
#define NPU_DEVICE_HCCP_LIBRARY_H

#include "device/device.h"
#include "device/hccp/udma_abi.h"

/* Each is whole, and constant, once its load has returned 0. */
extern struct npu_hccp npu_hccp;
extern struct npu_udma npu_udma;
/* Either load fills this in. */
extern struct npu_ra_service npu_ra_service;

/* Any thread. The fault names the file or the symbol that is missing. */
int npu_hccp_load(struct npu_fault *fault);
int npu_udma_load(struct npu_fault *fault);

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

#define NPU_RA_CALL(table, fault, call, ...)                                  \
	npu_ra_check(#call,                                                   \
		     npu_ra_is_inherited() ? -EPERM :                         \
					     (int) (table).call(__VA_ARGS__), \
		     fault)
#define HCCP(fault, call, ...) NPU_RA_CALL(npu_hccp, fault, call, __VA_ARGS__)
#define UDMA(fault, call, ...) NPU_RA_CALL(npu_udma, fault, call, __VA_ARGS__)

#endif /* NPU_DEVICE_HCCP_LIBRARY_H */
