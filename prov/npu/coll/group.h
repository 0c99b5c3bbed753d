/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Groups: all-gather and barrier over frames of their own, which no CQ, counter
 * or receive sees. Every rank gives its share to rank 0, which answers them
 * all. So a group needs one connection a rank, and rank 0 knows who is missing.
 * The first failure breaks the group for good. All need the worker's lock.
 */
#ifndef NPU_COLL_GROUP_H
#define NPU_COLL_GROUP_H

#include "core/protocol.h"
#include "hybm/window.h"

#define NPU_GROUP_MAX 65536

/* Makes no contact: the ranks find each other in the first all-gather, by the
 * addresses and the tag. */
int npu_group_open(struct npu_worker *worker, const fi_addr_t *addrs,
		   size_t count, uint64_t tag, uint64_t deadline,
		   struct npu_team **team);
/* Breaks it for the others. */
void npu_group_close(struct npu_team *team);

/* -FI_EBUSY while the worker is in a group. It takes the lock itself. */
int npu_groups_check_closed(struct npu_worker *worker);

extern struct npu_protocol npu_group_protocol;

#endif /* NPU_COLL_GROUP_H */
