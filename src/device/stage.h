/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A stage copies between one device's memory and pinned buffers, for all the
 * transfers of one worker. Copies that are started between two turns of
 * progress go to the device as one batch, and so share a wait.
 */
#ifndef NPU_DEVICE_STAGE_H
#define NPU_DEVICE_STAGE_H

#include "device/device.h"
#include "util/list.h"

/* The longest copy. */
#define NPU_STAGE_CHUNK (512 * NPU_KIB)

/* The first of a list, with one for each device. It starts as NULL. */
struct npu_stage;

/* How badly a buffer is needed. */
enum npu_stage_need {
	NPU_STAGE_AHEAD, /* only while there are plenty */
	NPU_STAGE_SOON, /* not while copies have yet to make room */
	NPU_STAGE_NOW, /* even if that means waiting for them */
};

struct npu_stage_copy {
	char *ptr; /* in device memory */
	char *host; /* gone once a copy to the device has ended */
	size_t len; /* may be lowered until it starts */

	/* The caller sets these before it starts the copy. */
	bool to_device;
	/* Gets its failure, unless it has one already. */
	struct npu_fault *fault;
	/* Adjacent copies become one if this is the same, and not 0. */
	uint64_t region;
	/* If it finds no company it may block, which takes fewer calls. */
	bool may_block;
	struct npu_list by_owner;

	enum {
		NPU_COPY_TAKEN,
		NPU_COPY_STARTED,
		NPU_COPY_ENDED
	} state;
	bool ends_batch;
	struct npu_stage *stage;
	struct npu_slab *slab; /* NULL if host is not pinned */
	struct npu_list entry;
};

/* Gives a copy with a buffer, or -FI_EAGAIN, or -FI_ENOMEM. */
int npu_stage_take(struct npu_stage **stages, struct npu_device *device,
		   void *ptr, size_t len, enum npu_stage_need need,
		   struct npu_stage_copy **copy);
void npu_stage_start(struct npu_stage_copy *copy);
/* Frees it. If it has started, this waits for its end. */
void npu_stage_give(struct npu_stage_copy *copy);

/* Returns whether any copy has gone to the device, or ended. */
bool npu_stages_progress(struct npu_stage *stages);
bool npu_stages_are_busy(const struct npu_stage *stages);
/* Once every copy has been given back. */
void npu_stages_close(struct npu_stage *stages);

#endif /* NPU_DEVICE_STAGE_H */
