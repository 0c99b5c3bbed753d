/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/stage.h"
#include "device/backend.h"
#include "device/queue.h"
#include "util/log.h"

#define CHUNK_SIZE (512 * NPU_KIB)
#define CHUNKS	   4
#define STAGES_MAX 8

struct chunk {
	char *ptr; /* in device memory */
	size_t len;
	bool in_flight;
};

/* Chunks first to next - 1 are in use, and cover ascending addresses. */
struct npu_stage {
	struct npu_device *device;
	struct npu_stage *next_idle;
	struct npu_queue *queue;
	char *pinned;
	struct chunk chunks[CHUNKS];
	unsigned int first;
	unsigned int next;
	/* Bytes that writes have gathered in chunk next, not yet submitted. */
	size_t gathered;
	/* The first failure, which every later call repeats. */
	struct npu_fault fault;
};

static struct npu_stage *create_stage(struct npu_device *device)
{
	struct npu_stage *stage = calloc(1, sizeof(*stage));
	void *pinned;

	if (!stage)
		return NULL;
	if (device->ops->alloc_pinned(device, CHUNKS * CHUNK_SIZE, &pinned))
		goto free_stage;
	if (device->ops->queue->open(device, CHUNKS, &stage->queue))
		goto free_pinned;
	stage->device = device;
	stage->pinned = pinned;
	return stage;

free_pinned:
	device->ops->free_pinned(device, pinned);
free_stage:
	free(stage);
	NPU_FALLBACK(no_pipeline, FI_LOG_DOMAIN,
		     "cannot set up a pinned pipeline: copying "
		     "device memory synchronously\n");
	return NULL;
}

void npu_stages_destroy(struct npu_device *device)
{
	struct npu_stage *stage;

	while ((stage = device->idle_stages)) {
		device->idle_stages = stage->next_idle;
		device->ops->queue->close(stage->queue);
		device->ops->free_pinned(device, stage->pinned);
		free(stage);
	}
	pthread_mutex_destroy(&device->stage_lock);
}

struct npu_stage *npu_stage_open(struct npu_device *device)
{
	struct npu_stage *stage;

	if (!device->has_memory)
		return NULL;
	npu_guard(&device->stage_lock);
	stage = device->idle_stages;
	if (stage) {
		device->idle_stages = stage->next_idle;
	} else if (device->stage_count < STAGES_MAX) {
		stage = create_stage(device);
		device->stage_count += stage != NULL;
	}
	return stage;
}

struct npu_device *npu_stage_device(const struct npu_stage *stage)
{
	return stage->device;
}

static struct chunk *chunk_at(struct npu_stage *stage, unsigned int index)
{
	return &stage->chunks[index % CHUNKS];
}

static char *buffer_at(struct npu_stage *stage, unsigned int index)
{
	return stage->pinned + index % CHUNKS * CHUNK_SIZE;
}

static bool is_full(const struct npu_stage *stage)
{
	return stage->next - stage->first == CHUNKS;
}

/* Whether the oldest chunk's copy has ended. */
static bool first_has_landed(struct npu_stage *stage)
{
	struct chunk *chunk = chunk_at(stage, stage->first);
	struct npu_fault fault;
	int ret;

	if (!chunk->in_flight)
		return true;
	ret = stage->device->ops->queue->reap(stage->queue, &fault);
	if (ret == -FI_EAGAIN)
		return false;
	if (ret && !stage->fault.err)
		stage->fault = fault;
	chunk->in_flight = false;
	return true;
}

static void retire_landed(struct npu_stage *stage)
{
	while (stage->first != stage->next && first_has_landed(stage))
		stage->first++;
}

/* A chunk at an address that the queue refuses ends at the first it accepts. */
static size_t chunk_room(const struct npu_stage *stage, const void *ptr)
{
	size_t skew = npu_queue_skew(stage->device, (uintptr_t) ptr);

	return skew ? stage->device->copy_align - skew : CHUNK_SIZE;
}

static void start_chunk(struct npu_stage *stage, enum npu_step_kind kind,
			char *ptr, size_t len)
{
	struct npu_device *device = stage->device;
	char *host = buffer_at(stage, stage->next);
	bool queued = !npu_queue_skew(device, (uintptr_t) ptr);
	bool reading = kind == NPU_STEP_TO_HOST;
	struct npu_step step = {
		.kind = kind,
		.to = reading ? host : ptr,
		.from = reading ? ptr : host,
		.len = len,
	};
	int ret;

	if (queued)
		ret = device->ops->queue->submit(stage->queue, &step, 1,
						 &stage->fault);
	else if (reading)
		ret = device->ops->read(device, host, ptr, len, &stage->fault);
	else
		ret = device->ops->write(device, ptr, host, len, &stage->fault);
	if (!ret)
		*chunk_at(stage, stage->next++) =
			(struct chunk){ptr, len, queued};
}

static int report(const struct npu_stage *stage, struct npu_fault *fault)
{
	if (fault)
		*fault = stage->fault;
	return stage->fault.err;
}

static bool chunk_holds(const struct chunk *chunk, const void *ptr)
{
	return (uintptr_t) ptr - (uintptr_t) chunk->ptr < chunk->len;
}

static void read_ahead(struct npu_stage *stage, char *ptr, size_t len)
{
	const struct chunk *last = chunk_at(stage, stage->next - 1);
	char *end = ptr + len;

	if (stage->first != stage->next)
		ptr = last->ptr + last->len;
	while (ptr < end && !is_full(stage) && !stage->fault.err) {
		len = npu_min((size_t) (end - ptr), chunk_room(stage, ptr));
		start_chunk(stage, NPU_STEP_TO_HOST, ptr, len);
		ptr += len;
	}
}

ssize_t npu_stage_read(struct npu_stage *stage, const void *ptr, size_t len,
		       const void **host, struct npu_fault *fault)
{
	const struct chunk *chunk;
	size_t offset;
	bool landed;

	if (!len)
		return 0;
	for (; stage->first != stage->next; stage->first++) {
		if (chunk_holds(chunk_at(stage, stage->first), ptr))
			break;
		if (!first_has_landed(stage))
			return -FI_EAGAIN;
	}
	read_ahead(stage, (char *) ptr, len);
	landed = !stage->fault.err && first_has_landed(stage);
	if (stage->fault.err)
		return report(stage, fault);
	if (!landed)
		return -FI_EAGAIN;
	chunk = chunk_at(stage, stage->first);
	offset = (size_t) ((const char *) ptr - chunk->ptr);
	*host = buffer_at(stage, stage->first) + offset;
	return (ssize_t) npu_min(len, chunk->len - offset);
}

static void submit_gathered(struct npu_stage *stage)
{
	if (stage->gathered && !stage->fault.err)
		start_chunk(stage, NPU_STEP_TO_DEVICE,
			    chunk_at(stage, stage->next)->ptr, stage->gathered);
	stage->gathered = 0;
}

/* Adjacent writes share a copy, since each one costs microseconds to start. */
ssize_t npu_stage_write(struct npu_stage *stage, void *ptr, const void *host,
			size_t len, struct npu_fault *fault)
{
	struct chunk *chunk = chunk_at(stage, stage->next);
	size_t room;

	if (stage->gathered && ptr != chunk->ptr + stage->gathered)
		submit_gathered(stage);
	if (is_full(stage))
		retire_landed(stage);
	if (stage->fault.err)
		return report(stage, fault);
	if (is_full(stage))
		return -FI_EAGAIN;

	chunk = chunk_at(stage, stage->next);
	if (!stage->gathered)
		chunk->ptr = ptr;
	room = chunk_room(stage, chunk->ptr) - stage->gathered;
	len = npu_min(len, room);
	memcpy(buffer_at(stage, stage->next) + stage->gathered, host, len);
	stage->gathered += len;
	if (len == room)
		submit_gathered(stage);
	return stage->fault.err ? report(stage, fault) : (ssize_t) len;
}

int npu_stage_drain(struct npu_stage *stage, struct npu_fault *fault)
{
	submit_gathered(stage);
	retire_landed(stage);
	if (stage->fault.err)
		return report(stage, fault);
	return stage->first == stage->next ? 0 : -FI_EAGAIN;
}

void npu_stage_close(struct npu_stage *stage)
{
	struct npu_device *device;

	if (!stage)
		return;
	submit_gathered(stage);
	device = stage->device;
	device->ops->queue->wait(stage->queue);
	retire_landed(stage);
	stage->fault = (struct npu_fault){0};

	npu_guard(&device->stage_lock);
	stage->next_idle = device->idle_stages;
	device->idle_stages = stage;
}
