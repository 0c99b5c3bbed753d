/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The algorithms of the collectives. A long collective is cut into segments,
 * and a plan says what one rank does for one of them: tasks, in rounds. A
 * round's tasks start in order, once all of the round before have ended. Two
 * ranks have their messages to each other in the same order.
 *
 * Ranks agree on the messages whatever kind of memory each has.
 */
#ifndef NPU_COLL_PLAN_H
#define NPU_COLL_PLAN_H

#include "core/limits.h"
#include "device/device.h"
#include <rdma/fi_collective.h>

#define NPU_GROUP_MAX 65536
/* No message is longer. */
#define NPU_SEGMENT_SIZE NPU_MIB
#define NPU_SCRATCH_SIZE (2 * NPU_MIB)

/* A location in host or device memory. */
struct npu_loc {
	char *addr;
	struct npu_device *device; /* NULL for host memory */
	void *desc;
};

static inline struct npu_loc npu_loc_at(struct npu_loc loc, size_t offset)
{
	/* A buffer that is empty or unused may be NULL. */
	loc.addr = (char *) ((uintptr_t) loc.addr + offset);
	return loc;
}

struct npu_collective {
	enum fi_collective_op kind;
	unsigned int datatype;
	unsigned int op; /* FI_NOOP unless it reduces */
	uint32_t root;
	size_t size; /* of an element */
	size_t count; /* of elements, in each rank's block if there are blocks
		       */
	struct npu_loc input;
	struct npu_loc result;
};

/* Whether one of its buffers has a block for each rank. */
static inline bool npu_collective_has_blocks(enum fi_collective_op kind)
{
	return kind == FI_ALLTOALL || kind == FI_ALLGATHER ||
	       kind == FI_REDUCE_SCATTER || kind == FI_SCATTER ||
	       kind == FI_GATHER;
}

/* Which ranks share a host. The arrays are NULL unless some do, and some do
 * not. */
struct npu_layout {
	uint32_t count;
	uint32_t rank;
	uint32_t host_count;
	uint32_t *by_host; /* the ranks, host after host */
	uint32_t *position; /* of each rank in that */
	uint32_t *host; /* of each rank */
	uint32_t *starts; /* of each host in by_host, and then the end */
};

/* hosts has a number for each rank, which ranks of one host share. */
int npu_layout_init(struct npu_layout *layout, uint32_t count, uint32_t rank,
		    const uint64_t *hosts);
void npu_layout_destroy(struct npu_layout *layout);

/* A barrier has ranks this far apart talk, from a distance of count down to 1.
 */
static inline uint32_t npu_next_distance(uint32_t distance)
{
	return (distance + 1) / 2;
}

enum npu_task_kind {
	NPU_TASK_SEND, /* from */
	NPU_TASK_RECV, /* to */
	NPU_TASK_REDUCE, /* to = from combined with what the peer sends */
	NPU_TASK_COPY,
};

struct npu_task {
	uint8_t kind;
	bool ends_round;
	bool peer_is_left; /* the peer's operand comes first */
	/* The peer reduces what this sends, or is busy sending too. */
	bool prefers_push;
	/* A reduction in host memory, whose sum the next task sends. That one
	 * starts a round, but may send what is ready sooner. */
	bool cuts_through;
	/* The caches would lose what it stores before anything reads it. A
	 * receive fetches its from meanwhile, for the next segment. */
	bool skips_caches;
	uint32_t peer;
	size_t len;
	struct npu_loc to;
	struct npu_loc from;
	/* These are for whoever runs it. */
	struct npu_run *run;
	bool is_open; /* it waits for more from the peer */
	size_t done;
	struct npu_loc landing;
};

struct npu_plan {
	struct npu_task *tasks;
	size_t count;
	size_t capacity;
	bool lacks_memory;
	/* Of two ranks: later segments' operands would take the room in the
	 * link that its sum needs to cut through. */
	bool runs_alone;
	/* The caller sets it first, to have an all-reduce store its result past
	 * the caches. */
	bool skips_caches;
	bool prefers_push; /* in the phase that is being planned */
	/*
	 * Where long copies and reductions are to happen. A copy within it may
	 * last until the end of its round; any other ends as it starts.
	 */
	struct npu_device *device;
	/* Gives NPU_SCRATCH_SIZE bytes, once for each plan, or sets
	 * lacks_memory. */
	struct npu_loc (*scratch)(struct npu_plan *plan,
				  struct npu_device *device);
};

/* How many of the count elements a segment has. */
static inline size_t npu_segment_count(const struct npu_collective *call,
				       const struct npu_layout *layout)
{
	/* These have a piece of every block in scratch memory. */
	size_t most = call->kind == FI_REDUCE_SCATTER ||
				      (call->kind == FI_ALLGATHER &&
				       layout->by_host) ?
			      NPU_SEGMENT_SIZE / layout->count :
			      NPU_SEGMENT_SIZE;

	return call->count * call->size <= most ? call->count :
						  npu_max(most / call->size, 1);
}

/* Replaces the plan with that for count elements from first on. */
void npu_plan_make(struct npu_plan *plan, const struct npu_layout *layout,
		   const struct npu_collective *call, size_t first,
		   size_t count);

#endif /* NPU_COLL_PLAN_H */
