/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The network service that runs on a device, and this process's one session
 * with it. HCCL needs the same session, and fails if it is not the first.
 */
#ifndef NPU_DEVICE_HCCP_SERVICE_H
#define NPU_DEVICE_HCCP_SERVICE_H

#include "device/hccp/library.h"

/*
 * Starts both, or borrows HCCL's. Any thread may call these, once the libraries
 * of either kind of port are loaded. They need no context of the runtime's.
 */
int npu_ra_join(const struct npu_device *device, bool *is_owned,
		struct npu_fault *fault);
/* The last to leave ends what the first has started. */
void npu_ra_leave(unsigned int physical);

#endif /* NPU_DEVICE_HCCP_SERVICE_H */
