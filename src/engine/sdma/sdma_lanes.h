/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * One device's moves in flight. A failed copy ends all that share its queue, so
 * each peer's go in a lane of their own. A lane gathers moves into batches,
 * which share one event. One thread at a time may call these.
 */
#ifndef NPU_ENGINE_SDMA_LANES_H
#define NPU_ENGINE_SDMA_LANES_H

#include "engine/sdma/sdma_plan.h"
#include "util/list.h"

struct npu_sdma_copy {
	struct npu_list entry;
	struct npu_job *job;
	struct npu_list *finished; /* where it goes once it is reaped */
	struct npu_sdma_delivery delivery;
	struct npu_fault fault;
	struct npu_list
		staged; /* among those that hold staging, oldest first */
	uint64_t staging_start;
	size_t batch_steps; /* 0 unless it is the last of its batch */
};

struct npu_sdma_lanes;

/* NULL if memory is short. */
struct npu_sdma_lanes *npu_sdma_lanes_new(struct npu_device *device);
/* Every copy must have been reaped. */
void npu_sdma_lanes_free(struct npu_sdma_lanes *lanes);

/* Returns as an engine's move does, but with any failure in fault. */
ssize_t npu_sdma_lanes_start(struct npu_sdma_lanes *lanes,
			     const struct npu_remote *remote,
			     const struct npu_move *move, struct npu_job *job,
			     struct npu_list *finished,
			     struct npu_fault *fault);
/* Submits the batches that are still gathering. */
void npu_sdma_lanes_flush(struct npu_sdma_lanes *lanes);
/* Flushes, and hands copies that have ended to their finished lists: all of
 * them with wait, and otherwise some. */
void npu_sdma_lanes_reap(struct npu_sdma_lanes *lanes, bool wait);

#endif /* NPU_ENGINE_SDMA_LANES_H */
