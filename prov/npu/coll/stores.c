/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Whether a long all-reduce stores its result past the caches. That pays once
 * they cannot hold the ranks' buffers. How much they hold depends on whatever
 * shares them, so each rank times both ways. Its messages are the same in both.
 */
#include "coll/group_state.h"

/* Caches hold the buffers of a shorter call. */
#define TIMED_MIN (4 * NPU_SEGMENT_SIZE)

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

void npu_stores_start_clock(struct npu_run *run, uint64_t now_ns)
{
	struct npu_stores *stores = &run->group->stores;

	stores->timed_since = stores->timed_since ?: now_ns;
}

void npu_stores_stop_clock(struct npu_run *run, uint64_t now_ns)
{
	struct npu_stores *stores = &run->group->stores;

	if (stores->timed_since)
		npu_chooser_note(run->chooser,
				 run->plan.skips_caches ? PAST_CACHES : CACHED,
				 (now_ns - stores->timed_since) * NPU_MIB /
					 (run->call.count * run->call.size));
	stores->timed_since = 0;
}
