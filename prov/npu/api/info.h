/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the provider offers, and whether that meets what a caller asks. */
#ifndef NPU_API_INFO_H
#define NPU_API_INFO_H

#include "api/objects.h"

#define NPU_FABRIC_NAME "npu"

#define NPU_PRIMARY_CAPS \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE)
#define NPU_MSG_MODIFIERS (FI_SEND | FI_RECV)
#define NPU_RMA_MODIFIERS \
	(FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define NPU_COMM_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define NPU_TX_CAPS                                                   \
	(NPU_PRIMARY_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | \
	 FI_HMEM | FI_TRIGGER | FI_NAMED_RX_CTX)
#define NPU_RX_CAPS                                                      \
	(NPU_PRIMARY_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | \
	 FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT |   \
	 FI_HMEM | FI_TRIGGER)

/* The two values of mr_mode that API 1.4 had, which later headers deprecate. */
#define NPU_MR_BASIC	(1 << 0)
#define NPU_MR_SCALABLE (1 << 1)

/* Everything that a domain on this device can do. */
struct fi_info *npu_info_offer(const struct npu_device_desc *device,
			       const struct npu_options *options);
/* Asking for no direction is asking for all. */
uint64_t npu_caps_with_modifiers(uint64_t caps);

static inline bool npu_caps_are_local(uint64_t caps)
{
	return (caps & NPU_COMM_CAPS) == FI_LOCAL_COMM;
}

/* -FI_ENODATA, and a log line that names the hint, unless the offer meets them
 * all. */
int npu_hints_check(const struct fi_info *hints, const struct fi_info *offer);
/* The same for an info given to fi_domain or fi_endpoint, with -FI_EINVAL. */
int npu_info_check(const struct fi_info *info, const struct npu_domain *domain);

struct fid_nic *npu_nic_new(const struct npu_device_desc *device);

#endif /* NPU_API_INFO_H */
