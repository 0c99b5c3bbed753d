/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the rounds of a group share with the handlers of its frames. */
#ifndef NPU_GROUP_STATE_H
#define NPU_GROUP_STATE_H

#include "npu_group.h"

#define ROOT 0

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
	struct npu_peer *peer;
	uint64_t name;
	uint32_t rank;
	struct share share;
};

struct npu_groups {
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
	struct npu_ep *ep;
	struct npu_peer **members;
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
			     const struct npu_peer *peer)
{
	return rank < group->team.count && rank != group->team.rank &&
	       group->members[rank] == peer;
}

void npu_group_note_failure(struct group *group, int err, uint32_t culprit);
void npu_group_break(struct group *group, int err, uint32_t culprit);
void npu_group_join(struct group *group, uint64_t id);
void npu_group_take_share(struct group *group, uint32_t rank,
			  const struct share *share);
void npu_groups_free_early(struct npu_groups *groups, struct early_join *early);
uint32_t npu_group_first_missing(const struct group *group);
int npu_groups_open(struct npu_ep *ep);

#endif /* NPU_GROUP_STATE_H */
