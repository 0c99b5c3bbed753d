/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Groups and their collectives, over frames of their own, which no receive
 * sees. Every member starts the same collectives in the same order. The first
 * that fails breaks the group: it and all later ones fail on every rank that
 * has not finished them. All need the worker's lock.
 */
#ifndef NPU_COLL_GROUP_H
#define NPU_COLL_GROUP_H

#include "coll/plan.h"
#include "core/completion.h"
#include "core/protocol.h"

#define NPU_NO_MEMBER UINT32_MAX

struct npu_group;

/* Why a group is broken. */
struct npu_break {
	uint64_t seq; /* of the first segment that fails; UINT64_MAX if none */
	int32_t err;
	uint32_t culprit; /* a rank, or NPU_NO_MEMBER */
};

/*
 * Finds the members' connections, and gives the caller a reference to each.
 * After a failure, *culprit is the rank whose address is at fault.
 */
int npu_members_resolve(struct npu_worker *worker, const fi_addr_t *addrs,
			uint32_t count, uint64_t deadline,
			struct npu_conn ***members, uint32_t *culprit);
void npu_members_free(struct npu_conn **members, uint32_t count);
/* The worker's own rank among them, or NPU_NO_MEMBER. */
uint32_t npu_members_rank(struct npu_conn *const *members, uint32_t count);

/*
 * Makes no contact. The k-th group that one member opens with these members and
 * this salt meets the k-th of each other. Its first collective must be a
 * barrier.
 */
int npu_group_open(struct npu_conn *const *members, uint32_t count,
		   uint64_t salt, struct npu_group **group);
/* What is under way fails with -FI_ECANCELED, here and at the others. */
void npu_group_close(struct npu_group *group);
/* The same on every member, and the key for npu_group_find. */
uint64_t npu_group_id(const struct npu_group *group);
const struct npu_layout *npu_group_layout(const struct npu_group *group);
/* The rank of an address in the AV, -FI_EINVAL if it is no member, or an error
 * of npu_conn_resolve. */
int npu_group_rank_of(const struct npu_group *group, fi_addr_t addr);
/* NULL unless it is open. */
struct npu_group *npu_group_find(struct npu_worker *worker, uint64_t id);

/* The callback may run before this returns, and gets FI_COLLECTIVE | FI_SEND
 * with the flags. -FI_EAGAIN if too many are waiting. */
int npu_group_start(struct npu_group *group, const struct npu_collective *call,
		    uint64_t flags, void *context, npu_callback *callback);
/* Its first barrier will not call back. */
void npu_group_disown_first(struct npu_group *group);
const struct npu_break *npu_group_failure(const struct npu_group *group);
/*
 * Breaks it with -FI_ETIMEDOUT at its oldest collective. If that is the first,
 * members that have yet to open this group will pass over it.
 */
void npu_group_time_out(struct npu_group *group);

extern struct npu_protocol npu_group_protocol;

#endif /* NPU_COLL_GROUP_H */
