/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_collective(3). */
#ifndef NPU_API_COLLECTIVE_H
#define NPU_API_COLLECTIVE_H

#include "api/ep.h"
#include "coll/group.h"

extern struct fi_ops_collective npu_collective_ops;

int npu_query_collective(struct fid_domain *domain, enum fi_collective_op kind,
			 struct fi_collective_attr *attr, uint64_t flags);
/* Those of a group that closes. Needs the worker's lock. */
void npu_collectives_cancel_triggered(struct npu_worker *worker,
				      const struct npu_group *group);
int npu_join(struct fid_ep *ep, const void *addr, uint64_t flags,
	     struct fid_mc **mc, void *context);

#endif /* NPU_API_COLLECTIVE_H */
