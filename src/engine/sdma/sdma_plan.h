/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How a move becomes steps of the device's queue. */
#ifndef NPU_ENGINE_SDMA_PLAN_H
#define NPU_ENGINE_SDMA_PLAN_H

#include "device/queue.h"
#include "engine/engine.h"

/* The most staging that one plan uses. */
#define NPU_SDMA_PIECE NPU_MIB

/* Room for one piece, in pinned memory and again in device memory. */
struct npu_sdma_staging {
	char *pinned;
	char *scratch;
};

/* A synchronous copy out of staging, once the steps have succeeded. */
struct npu_sdma_delivery {
	void *to; /* or NULL */
	const void *from;
	size_t len;
	enum npu_memory memory; /* of both ends */
};

struct npu_sdma_plan {
	size_t taken; /* bytes; with no steps, they have arrived already */
	size_t step_count;
	struct npu_step steps[2];
	struct npu_sdma_delivery delivery;
};

/* Whether some plan exists, given the address of the move's remote end. The
 * device may be NULL. */
bool npu_sdma_can_plan(struct npu_device *device,
		       const struct npu_remote *remote,
		       const struct npu_move *move, uintptr_t target);
/* The bytes of staging that the plan will use; 0 if it uses none. */
size_t npu_sdma_staging_need(struct npu_device *device,
			     const struct npu_remote *remote,
			     const struct npu_move *move);
/* Fills the staging with what the steps will read. */
int npu_sdma_plan(struct npu_device *device, const struct npu_remote *remote,
		  const struct npu_move *move,
		  const struct npu_sdma_staging *staging,
		  struct npu_sdma_plan *plan, struct npu_fault *fault);
int npu_sdma_deliver(struct npu_device *device,
		     const struct npu_sdma_delivery *delivery,
		     struct npu_fault *fault);

#endif /* NPU_ENGINE_SDMA_PLAN_H */
