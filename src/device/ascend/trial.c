/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Copies that settle what the vendor's documents leave open. Each has a queue
 * of its own, so that its failure harms nothing. */
#include "device/ascend/ascend.h"
#include "device/queue.h"

#define ROOM ((size_t) 256)

static int run(struct npu_device *device, const struct npu_step *steps,
	       size_t count)
{
	const struct npu_queue_ops *ops = device->ops->queue;
	struct npu_queue *queue;
	struct npu_fault fault;
	int ret = ops->open(device, 1, &queue);

	if (ret)
		return ret;
	ret = ops->submit(queue, steps, count, &fault);
	if (!ret) {
		ops->wait(queue);
		ret = ops->reap(queue, &fault);
	}
	ops->close(queue);
	return ret;
}

/* To the device, across it and back, at odd addresses. */
static bool survives_round_trip(struct npu_device *device, char *host,
				char *scratch)
{
	const size_t len = 99;
	const struct npu_step steps[] = {
		{.kind = NPU_STEP_TO_DEVICE,
		 .to = scratch + 3,
		 .from = host + 1,
		 .len = len},
		{.kind = NPU_STEP_ON_DEVICE,
		 .to = scratch + ROOM + 5,
		 .from = scratch + 3,
		 .len = len},
		{.kind = NPU_STEP_TO_HOST,
		 .to = host + ROOM + 7,
		 .from = scratch + ROOM + 5,
		 .len = len},
	};

	for (size_t i = 0; i < 2 * ROOM; i++)
		host[i] = (char) (i < ROOM ? i : 0);
	return !run(device, steps, count_of(steps)) &&
	       !memcmp(host + ROOM + 7, host + 1, len) && !host[ROOM + 6] &&
	       !host[ROOM + 7 + len];
}

bool npu_ascend_copies_unaligned(struct npu_device *device)
{
	void *host = NULL, *scratch = NULL;
	bool works = !device->ops->alloc_pinned(device, 2 * ROOM, &host) &&
		     !device->ops->alloc(device, 2 * ROOM, &scratch) &&
		     survives_round_trip(device, host, scratch);

	device->ops->free(device, scratch);
	device->ops->free_pinned(device, host);
	return works;
}

int npu_ascend_try_reading(struct npu_device *device, const void *imported)
{
	struct npu_step step = {
		.kind = NPU_STEP_ON_DEVICE, .from = imported, .len = 1};
	int ret = device->ops->alloc(device, step.len, &step.to);

	if (ret)
		return ret;
	ret = run(device, &step, 1);
	device->ops->free(device, step.to);
	return ret;
}
