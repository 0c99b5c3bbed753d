/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Whether a long all-reduce stores its result past the caches. That pays once
 * they cannot hold the ranks' buffers. How much they hold depends on whatever
 * shares them, so each rank times both ways. Its messages are the same in both.
 */
#include "coll/group_state.h"

/* Shorter calls have too few segments to time. */
#define TIMED_MIN (NPU_RUNS * NPU_SEGMENT_SIZE)

enum way {
	PAST_CACHES,
	CACHED,
	WAYS
};

static struct npu_chooser *chooser_for(struct npu_group *group,
				       const struct npu_collective *call)
{
	size_t multiple = call->count * call->size / TIMED_MIN;

	/* In place, reading the input has brought the result's lines in. */
	if (!multiple || call->kind != FI_ALLREDUCE || call->input.device ||
	    call->result.device || call->input.addr == call->result.addr ||
	    group->layout.host_count > 1 || !npu_copy_can_stream())
		return NULL;
	return &group->stores.by_size[npu_min(63 - __builtin_clzll(multiple),
					      NPU_STORES_SIZES - 1)];
}

void npu_stores_choose(struct npu_run *run, size_t first)
{
	run->chooser = chooser_for(run->group, &run->call);
	if (run->chooser && !first)
		npu_chooser_pick(run->chooser, WAYS);
	run->plan.skips_caches =
		run->chooser && run->chooser->last == PAST_CACHES;
}

/* The first segment is left out, as it waits for the other ranks to come. */
void npu_stores_time(struct npu_run *run, uint64_t now_ns)
{
	struct npu_stores *stores = &run->group->stores;
	size_t len = run->call.count * run->call.size - NPU_SEGMENT_SIZE;

	stores->timed_since = stores->timed_since ?: now_ns;
	if (!run->ends)
		return;
	npu_chooser_note(run->chooser,
			 run->plan.skips_caches ? PAST_CACHES : CACHED,
			 (now_ns - stores->timed_since) * NPU_MIB / len);
	stores->timed_since = 0;
}
