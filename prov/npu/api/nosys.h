/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Entries for the slots of operation tables that have nothing behind them. */
#ifndef NPU_API_NOSYS_H
#define NPU_API_NOSYS_H

#include "api/objects.h"

/* Logs the call's name and returns -FI_ENOSYS. */
int npu_nosys(const char *call);

#define NPU_NOSYS(type, call, ...)             \
	static type no_##call(__VA_ARGS__)     \
	{                                      \
		return npu_nosys("fi_" #call); \
	}

int npu_no_bind(struct fid *fid, struct fid *bfid, uint64_t flags);
int npu_no_control(struct fid *fid, int command, void *arg);
int npu_no_ops_open(struct fid *fid, const char *name, uint64_t flags,
		    void **ops, void *context);

#endif /* NPU_API_NOSYS_H */
