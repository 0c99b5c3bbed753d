/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Wait objects, as fi_control shows them. */
#include "api/nosys.h"

int npu_wait_obj_check(enum fi_wait_obj kind)
{
	if (kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC ||
	    kind == FI_WAIT_FD || kind == FI_WAIT_YIELD)
		return 0;
	return npu_nosys("a wait object other than FI_WAIT_NONE, "
			 "FI_WAIT_UNSPEC, FI_WAIT_FD or FI_WAIT_YIELD");
}

int npu_wait_control(struct npu_wait *wait, struct fid *fid, int command,
		     void *arg)
{
	enum fi_wait_obj kind =
		wait->kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : wait->kind;
	int fd;

	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *) arg = kind;
		return 0;
	}
	if (command != FI_GETWAIT)
		return npu_no_control(fid, command, arg);
	if (kind != FI_WAIT_FD)
		return -FI_ENODATA;
	npu_lock(&wait->lock);
	fd = npu_wait_fd(wait);
	npu_unlock(&wait->lock);
	if (fd >= 0)
		*(int *) arg = fd;
	return fd < 0 ? fd : 0;
}
