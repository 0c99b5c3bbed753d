/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A device's copy engine: batches of copies that run, and are reaped, in the
 * order of submission. One thread at a time may use a queue. A failure ends the
 * batches in flight on that queue alone, and the queue works again afterwards.
 */
#ifndef NPU_DEVICE_QUEUE_H
#define NPU_DEVICE_QUEUE_H

#include "device/device.h"
#include <rdma/fi_domain.h>

enum npu_step_kind {
	NPU_STEP_TO_DEVICE, /* from pinned memory to this process's own */
	NPU_STEP_TO_HOST, /* the reverse */
	NPU_STEP_ON_DEVICE, /* either end may be imported */
	NPU_STEP_REDUCE, /* the same, combining by op */
	NPU_STEP_TASK, /* whatever enqueue puts on the stream */
};

struct npu_step {
	enum npu_step_kind kind;
	void *to;
	const void *from;
	size_t len;
	enum fi_op op;
	enum fi_datatype datatype;
	/* Called during submit, within the queue's context. */
	int (*enqueue)(const void *from, void *stream, struct npu_fault *fault);
	/* It copies between the same device allocations as the last step. */
	bool is_like_last;
};

struct npu_queue;

struct npu_queue_ops {
	/* The caller keeps at most depth batches unreaped. */
	int (*open)(struct npu_device *device, unsigned int depth,
		    struct npu_queue **queue);
	/* Waits first. */
	void (*close)(struct npu_queue *queue);
	/* A batch that fails here is neither in flight nor to be reaped. */
	int (*submit)(struct npu_queue *queue, const struct npu_step *steps,
		      size_t count, struct npu_fault *fault);
	/* Removes the oldest batch and returns its result, or -FI_EAGAIN. */
	int (*reap)(struct npu_queue *queue, struct npu_fault *fault);
	/* Returns, in bounded time, once every batch can be reaped. */
	void (*wait)(struct npu_queue *queue);
};

/* Whether such a device has this NPU_STEP_REDUCE. */
bool npu_queue_can_reduce(const struct npu_device_id *id, enum fi_op op,
			  enum fi_datatype datatype);

/* How far an address lies past one that a queued copy may use. */
static inline size_t npu_queue_skew(const struct npu_device *device,
				    uintptr_t addr)
{
	return addr & (device->copy_align - 1);
}

#endif /* NPU_DEVICE_QUEUE_H */
