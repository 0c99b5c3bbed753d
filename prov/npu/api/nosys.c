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
