/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Extensions of the npu provider. See fi_npu(7). */
#ifndef FI_EXT_NPU_H
#define FI_EXT_NPU_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* fi_open_ops(&domain->fid, FI_NPU_DOMAIN_OPS, 0, (void **) &ops, NULL) */
#define FI_NPU_DOMAIN_OPS "fi_npu_domain_ops"

/* Flag of mem_alloc. Without it, host memory. */
#define FI_NPU_MEM_DEVICE (1ULL << 0)

/* Bits that reach reports. */
#define FI_NPU_REACH_MTE  (1ULL << 0)
#define FI_NPU_REACH_ROCE (1ULL << 1)
#define FI_NPU_REACH_SDMA (1ULL << 2)
#define FI_NPU_REACH_UDMA (1ULL << 3)

/* Members are only ever appended: test for one with FI_CHECK_OP. */
struct fi_npu_ops_domain {
	size_t size;
	/* Zeroed memory that peers map: for messages at once, for RMA after
	 * fi_mr_reg. */
	int (*mem_alloc)(struct fid_domain *domain, size_t len, uint64_t flags,
			 void **buf);
	int (*mem_free)(struct fid_domain *domain, void *buf);
	/* A local address for a peer's (addr, key); -FI_EOPNOTSUPP if it cannot
	 * be mapped. */
	int (*peer_ptr)(struct fid_ep *ep, fi_addr_t peer, uint64_t addr,
			uint64_t key, void **ptr);
	/* The FI_NPU_REACH_* engines that can reach a peer's memory. */
	int (*reach)(struct fid_ep *ep, fi_addr_t peer, uint64_t *engines);
};

#ifdef __cplusplus
}
#endif

#endif /* FI_EXT_NPU_H */
