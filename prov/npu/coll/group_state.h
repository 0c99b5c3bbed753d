/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the rounds of a group share with the handlers of its frames. */
#ifndef NPU_COLL_GROUP_STATE_H
#define NPU_COLL_GROUP_STATE_H

#include "coll/group.h"
#include "core/conn.h"
#include "proto/wire.h"

#define ROOT 0

/*
 * In NPU_GROUP, tag is the group's id, or its name until it has one, and data
 * is the ticket of the member's round. The payload is the header, and then a
 * share or a result.
 */
enum npu_group_kind {
	NPU_GROUP_JOIN, /* a member's first share */
	NPU_GROUP_GIVE, /* a later one */
	NPU_GROUP_WITHDRAW, /* takes a join back */
	NPU_GROUP_RESULT, /* the root's answer: all shares, from offset on */
	NPU_GROUP_BREAK,
	NPU_GROUP_NUDGE, /* does nothing, but fails if the member has gone */
};

struct npu_group_header {
	uint32_t kind;
	uint32_t rank; /* the member's, or 0 in a break that the root sends */
	uint32_t culprit;
	uint32_t err; /* a positive FI_E* */
	uint64_t offset;
};

/* What a rank has given to the round in hand. */
struct share {
	uint64_t ticket; /* 0 if it has not */
	bool has_come; /* at some time, even if it has withdrawn since */
	size_t len;
	char bytes[NPU_TEAM_SHARE_MAX];
};

/* A join that has come before this endpoint, the root, opened the group. */
struct early_join {
	struct npu_list entry;
	struct npu_conn *conn;
	uint64_t name;
	uint32_t rank;
	struct share share;
};

/* A worker's. It is opened on first use. */
struct npu_groups {
	bool is_open;
	struct npu_wait wait;
	size_t count;
	struct npu_hash joined; /* by id */
	struct npu_list active; /* in a round */
	struct npu_list early;
	size_t early_count;
	uint64_t last_ticket;
};

struct group {
	struct npu_team team;
	struct npu_worker *worker;
	struct npu_groups *groups; /* the worker's */
	struct npu_conn **members;
	/* The name is the same for each group of these members and this tag.
	 * The id, which the root picks, is this group's alone. */
	uint64_t name;
	uint64_t id;
	bool joined;
	struct npu_hash_node by_id;
	int error;
	unsigned int unsent; /* frames, which keep it from being freed */
	bool closed;

	/* The round in hand. */
	struct npu_list entry;
	uint64_t ticket;
	char *result;
	size_t result_len;
	bool answered;
	struct share *shares; /* the root's: a rank each */
	uint32_t missing;
	/* Why a nudge failed, and whose. */
	int lost;
	uint32_t lost_rank;
};

static inline bool is_root(const struct group *group)
{
	return group->team.rank == ROOT;
}

static inline bool is_member(const struct group *group, uint32_t rank,
			     const struct npu_conn *conn)
{
	return rank < group->team.count && rank != group->team.rank &&
	       group->members[rank] == conn;
}

void npu_group_note_failure(struct group *group, int err, uint32_t culprit);
void npu_group_break(struct group *group, int err, uint32_t culprit);
void npu_group_join(struct group *group, uint64_t id);
void npu_group_take_share(struct group *group, uint32_t rank,
			  const struct share *share);
void npu_groups_free_early(struct npu_groups *groups, struct early_join *early);
uint32_t npu_group_first_missing(const struct group *group);
struct npu_groups *npu_groups_of(struct npu_worker *worker);
npu_frame_handler npu_group_handle_frame;

#endif /* NPU_COLL_GROUP_STATE_H */
