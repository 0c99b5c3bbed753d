/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "api/nosys.h"

int npu_nosys(const char *call)
{
	NPU_WARN(FI_LOG_CORE, "%s is not supported\n", call);
	return -FI_ENOSYS;
}

int npu_no_bind(struct fid *fid, struct fid *bfid, uint64_t flags)
{
	return npu_nosys("binding to this object");
}

int npu_no_control(struct fid *fid, int command, void *arg)
{
	NPU_INFO(FI_LOG_CORE, "this object has no control command %d\n",
		 command);
	return -FI_ENOSYS;
}

int npu_no_ops_open(struct fid *fid, const char *name, uint64_t flags,
		    void **ops, void *context)
{
	NPU_INFO(FI_LOG_CORE, "this object has no operations named \"%s\"\n",
		 name ? name : "");
	return -FI_ENOSYS;
}

#define BUFFERS                                                       \
	struct fid_ep *ep, const void *buf, size_t count, void *desc, \
		void *result, void *result_desc, fi_addr_t group
#define ENDING uint64_t flags, void *context

NPU_NOSYS(ssize_t, barrier, struct fid_ep *ep, fi_addr_t group, void *context)
NPU_NOSYS(ssize_t, barrier2, struct fid_ep *ep, fi_addr_t group, ENDING)
NPU_NOSYS(ssize_t, broadcast, struct fid_ep *ep, void *buf, size_t count,
	  void *desc, fi_addr_t group, fi_addr_t root, enum fi_datatype type,
	  ENDING)
NPU_NOSYS(ssize_t, alltoall, BUFFERS, enum fi_datatype type, ENDING)
NPU_NOSYS(ssize_t, allgather, BUFFERS, enum fi_datatype type, ENDING)
NPU_NOSYS(ssize_t, allreduce, BUFFERS, enum fi_datatype type, enum fi_op op,
	  ENDING)
NPU_NOSYS(ssize_t, reduce_scatter, BUFFERS, enum fi_datatype type,
	  enum fi_op op, ENDING)
NPU_NOSYS(ssize_t, reduce, BUFFERS, fi_addr_t root, enum fi_datatype type,
	  enum fi_op op, ENDING)
NPU_NOSYS(ssize_t, scatter, BUFFERS, fi_addr_t root, enum fi_datatype type,
	  ENDING)
NPU_NOSYS(ssize_t, gather, BUFFERS, fi_addr_t root, enum fi_datatype type,
	  ENDING)
NPU_NOSYS(ssize_t, collective_msg, struct fid_ep *ep,
	  const struct fi_msg_collective *msg, struct fi_ioc *results,
	  void **result_desc, size_t result_count, uint64_t flags)

struct fi_ops_collective npu_no_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = no_barrier,
	.broadcast = no_broadcast,
	.alltoall = no_alltoall,
	.allreduce = no_allreduce,
	.allgather = no_allgather,
	.reduce_scatter = no_reduce_scatter,
	.reduce = no_reduce,
	.scatter = no_scatter,
	.gather = no_gather,
	.msg = no_collective_msg,
	.barrier2 = no_barrier2,
};
