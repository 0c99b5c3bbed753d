/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the algorithms share: the segment that they plan, and its tasks. */
#ifndef NPU_COLL_SEGMENT_H
#define NPU_COLL_SEGMENT_H

#include "coll/plan.h"

/* The ranks that take part in one phase. */
struct party {
	uint32_t count;
	uint32_t me;
	const uint32_t *ranks; /* NULL if each index is a rank */
	const uint32_t *starts; /* where in ranks each is, unless in a row */
	/* The call's root stands in for the leader of its host. */
	uint32_t root;
	uint32_t root_rank;
};

struct segment {
	struct npu_plan *plan;
	const struct npu_layout *layout;
	const struct npu_collective *call;
	struct party all;
	struct npu_loc input;
	struct npu_loc result;
	size_t len;
	size_t stride; /* of the caller's blocks */
	bool has_next; /* of the same length */
};

/* Makes room for more tasks, or sets lacks_memory. */
bool npu_plan_grow(struct npu_plan *plan);

NPU_INLINE void add(struct npu_plan *plan, enum npu_task_kind kind,
		    uint32_t peer, struct npu_loc to, struct npu_loc from,
		    size_t len)
{
	struct npu_task *task;

	if (plan->count == plan->capacity && !npu_plan_grow(plan))
		return;
	task = &plan->tasks[plan->count++];
	task->kind = (uint8_t) kind;
	task->ends_round = task->peer_is_left = false;
	task->cuts_through = task->skips_caches = false;
	task->prefers_push = plan->prefers_push;
	task->peer = peer;
	task->len = len;
	task->to = to;
	task->from = from;
}

static inline void end_round(struct npu_plan *plan)
{
	if (plan->count)
		plan->tasks[plan->count - 1].ends_round = true;
}

NPU_INLINE void add_send(struct npu_plan *plan, uint32_t peer,
			 struct npu_loc from, size_t len)
{
	add(plan, NPU_TASK_SEND, peer, from, from, len);
}

NPU_INLINE void add_recv(struct npu_plan *plan, uint32_t peer,
			 struct npu_loc to, size_t len)
{
	add(plan, NPU_TASK_RECV, peer, to, to, len);
}

NPU_INLINE void add_copy(struct npu_plan *plan, struct npu_loc to,
			 struct npu_loc from, size_t len)
{
	if (len && to.addr != from.addr)
		add(plan, NPU_TASK_COPY, 0, to, from, len);
}

/* As a round of its own. */
static inline void copy_now(struct npu_plan *plan, struct npu_loc to,
			    struct npu_loc from, size_t len)
{
	end_round(plan);
	add_copy(plan, to, from, len);
	end_round(plan);
}

/* The index is less than twice the count. */
static inline uint32_t wrap(const struct party *party, uint32_t index)
{
	return index < party->count ? index : index - party->count;
}

NPU_INLINE uint32_t rank_at(const struct party *party, uint32_t index)
{
	index = wrap(party, index);
	if (!party->ranks)
		return index;
	if (!party->starts)
		return party->ranks[index];
	return index == party->root ? party->root_rank :
				      party->ranks[party->starts[index]];
}

/* Trees count from the root. */
static inline uint32_t my_offset(const struct party *party)
{
	return wrap(party, party->me + party->count - party->root);
}

NPU_INLINE uint32_t rank_from_root(const struct party *party, uint32_t offset)
{
	return rank_at(party, party->root + offset);
}

static inline struct npu_loc block_of(const struct segment *segment,
				      struct npu_loc base, uint32_t rank)
{
	return npu_loc_at(base, rank * segment->stride);
}

/* personal.c */
void npu_plan_gather(struct segment *segment);
void npu_plan_scatter(struct segment *segment);
void npu_plan_alltoall(struct segment *segment);

#endif /* NPU_COLL_SEGMENT_H */
