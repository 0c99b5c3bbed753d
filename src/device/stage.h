/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A pipeline of pinned buffers between device memory and the host, for one
 * transfer in one direction. No call but npu_stage_close waits.
 */
#ifndef NPU_DEVICE_STAGE_H
#define NPU_DEVICE_STAGE_H

#include "device/device.h"
#include <sys/types.h>

struct npu_stage;

/* NULL if none can be had now: the caller then copies synchronously. */
struct npu_stage *npu_stage_open(struct npu_device *device);
struct npu_device *npu_stage_device(const struct npu_stage *stage);
/* Waits for the copies in flight, after which the device buffer is free. */
void npu_stage_close(struct npu_stage *stage);

/*
 * Returns how many bytes from ptr on are ready at *host, or -FI_EAGAIN, and
 * reads ahead within len. They stay valid until a call with a later ptr.
 */
ssize_t npu_stage_read(struct npu_stage *stage, const void *ptr, size_t len,
		       const void **host, struct npu_fault *fault);

/* Takes up to len bytes for ptr. Returns how many, or -FI_EAGAIN. */
ssize_t npu_stage_write(struct npu_stage *stage, void *ptr, const void *host,
			size_t len, struct npu_fault *fault);
/* 0 once all that was written is in device memory; -FI_EAGAIN before. */
int npu_stage_drain(struct npu_stage *stage, struct npu_fault *fault);

#endif /* NPU_DEVICE_STAGE_H */
