/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The group of a window, whose collectives block. All need the worker's lock.
 */
#ifndef NPU_COLL_TEAM_H
#define NPU_COLL_TEAM_H

#include "coll/group.h"
#include "hybm/window.h"

/* Makes no contact: the ranks find each other in the first vote, by the
 * addresses and the tag. */
int npu_team_open(struct npu_worker *worker, const fi_addr_t *addrs,
		  size_t count, uint64_t tag, uint64_t deadline,
		  struct npu_team **team);
/* Breaks it for the others. */
void npu_team_close(struct npu_team *team);

/* -FI_EBUSY while the worker has one. It takes the lock itself. */
int npu_teams_check_closed(struct npu_worker *worker);

extern struct npu_protocol npu_team_protocol;

#endif /* NPU_COLL_TEAM_H */
