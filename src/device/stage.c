/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/stage.h"
#include "device/queue.h"
#include "util/log.h"
#include <stdlib.h>

#define SLAB_SIZE (4 * NPU_STAGE_CHUNK)
#define SLABS_MAX 32
/* While this many batches are in flight, the next one grows. */
#define DEPTH	  2
#define STEPS_MAX 256

/* Pinned memory that is handed out from the bottom up, until all is back. */
struct npu_slab {
	char *bytes;
	size_t top;
	size_t users;
};

struct npu_stage {
	struct npu_device *device;
	struct npu_stage *next;
	struct npu_queue *queue; /* NULL until the first batch */
	struct npu_list waiting;
	struct npu_list in_flight;
	unsigned int batches; /* in flight */
	struct npu_slab *current;
	size_t slab_count;
	size_t slabs_in_use;
	struct npu_slab slabs[SLABS_MAX];
};

static void put_buffer(struct npu_stage_copy *copy)
{
	struct npu_slab *slab = copy->slab;

	if (!slab) {
		free(copy->host);
	} else if (!--slab->users) {
		slab->top = 0;
		copy->stage->slabs_in_use--;
	}
	copy->slab = NULL;
	copy->host = NULL;
}

static void end_copy(struct npu_stage_copy *copy, const struct npu_fault *fault)
{
	if (fault->err && !copy->fault->err)
		*copy->fault = *fault;
	npu_list_remove(&copy->entry);
	copy->state = NPU_COPY_ENDED;
	if (copy->to_device)
		put_buffer(copy);
}

/* Copies its first len bytes, and ends it if that is all or has failed. */
static void copy_now(struct npu_stage_copy *copy, size_t len)
{
	struct npu_device *device = copy->stage->device;
	struct npu_fault fault;

	npu_fault_clear(&fault);
	if (!copy->to_device)
		device->ops->read(device, copy->host, copy->ptr, len, &fault);
	else
		device->ops->write(device, copy->ptr, copy->host, len, &fault);
	if (fault.err || len == copy->len)
		end_copy(copy, &fault);
}

static bool have_one_owner(struct npu_list *copies)
{
	const struct npu_fault *owner = NULL;
	struct npu_stage_copy *copy;

	npu_list_foreach (copy, copies, entry) {
		if (owner && copy->fault != owner)
			return false;
		owner = copy->fault;
	}
	return true;
}

/* The runtime does not say which copy has failed, and one transfer's bad buffer
 * must not fail another. A device that has stalled would only stall again. */
static bool is_worth_repeating(struct npu_list *copies,
			       const struct npu_fault *fault)
{
	if (fault->err == -FI_ETIMEDOUT || have_one_owner(copies))
		return false;
	NPU_FALLBACK(batch_repeated, FI_LOG_EP_DATA,
		     "the copies of a failed batch are repeated one by one: "
		     "%s\n",
		     fault->text);
	return true;
}

static void end_batch(struct npu_list *copies, const struct npu_fault *fault,
		      bool repeats)
{
	struct npu_stage_copy *copy;

	npu_list_foreach_safe (copy, copies, entry) {
		if (repeats)
			copy_now(copy, copy->len);
		else
			end_copy(copy, fault);
		if (copy->ends_batch)
			break;
	}
}

/* Returns whether any copy has ended. */
static bool reap(struct npu_stage *stage)
{
	unsigned int before = stage->batches;
	struct npu_fault fault;
	bool repeats = false;

	for (; stage->batches; stage->batches--) {
		npu_fault_clear(&fault);
		if (stage->device->ops->queue->reap(stage->queue, &fault) ==
		    -FI_EAGAIN)
			break;
		repeats = fault.err &&
			  (repeats ||
			   is_worth_repeating(&stage->in_flight, &fault));
		end_batch(&stage->in_flight, &fault, repeats);
	}
	return stage->batches != before;
}

static bool has_queue(struct npu_stage *stage)
{
	struct npu_device *device = stage->device;
	int ret = stage->queue ? 0 :
				 device->ops->queue->open(device, DEPTH,
							  &stage->queue);

	if (ret)
		NPU_FALLBACK(no_pipeline, FI_LOG_EP_DATA,
			     "copies of device memory block, as there is no "
			     "stream for them: %s\n",
			     fi_strerror(-ret));
	return !ret;
}

/* How much of it, from the start, a queue would refuse. */
static size_t unaligned_head(const struct npu_stage_copy *copy)
{
	const struct npu_device *device = copy->stage->device;
	size_t skew = npu_queue_skew(device, (uintptr_t) copy->ptr);

	if (!skew)
		return 0;
	return copy->may_block ? copy->len :
				 npu_min(copy->len, device->copy_align - skew);
}

static bool continues(const struct npu_stage_copy *copy,
		      const struct npu_stage_copy *last)
{
	return copy->region && copy->region == last->region &&
	       copy->to_device == last->to_device && copy->slab == last->slab &&
	       copy->ptr == last->ptr + last->len &&
	       copy->host == last->host + last->len;
}

static struct npu_step step_for(const struct npu_stage_copy *copy, size_t from)
{
	bool reads = !copy->to_device;

	return (struct npu_step){
		.kind = reads ? NPU_STEP_TO_HOST : NPU_STEP_TO_DEVICE,
		.to = (reads ? copy->host : copy->ptr) + from,
		.from = (reads ? copy->ptr : copy->host) + from,
		.len = copy->len - from,
	};
}

/* Moves copies to the batch, and makes on the spot those that cannot be queued.
 * Returns the number of steps. */
static size_t plan(struct npu_stage *stage, struct npu_list *batch,
		   struct npu_step steps[STEPS_MAX])
{
	struct npu_stage_copy *copy, *last = NULL;
	size_t count = 0, head;

	npu_list_foreach_safe (copy, &stage->waiting, entry) {
		if (count && continues(copy, last)) {
			steps[count - 1].len += copy->len;
		} else if (count == STEPS_MAX) {
			break;
		} else {
			head = copy->slab && has_queue(stage) ?
				       unaligned_head(copy) :
				       copy->len;
			if (head)
				copy_now(copy, head);
			if (copy->state == NPU_COPY_ENDED)
				continue;
			steps[count++] = step_for(copy, head);
		}
		npu_list_remove(&copy->entry);
		npu_list_append(batch, &copy->entry);
		last = copy;
	}
	if (last)
		last->ends_batch = true;
	return count;
}

static void submit(struct npu_stage *stage)
{
	struct npu_stage_copy *first =
		npu_list_first(&stage->waiting, struct npu_stage_copy, entry);
	struct npu_step steps[STEPS_MAX];
	struct npu_fault fault;
	struct npu_list batch;
	size_t count;

	if (first->may_block && first->entry.next == &stage->waiting &&
	    !stage->batches) {
		copy_now(first, first->len);
		return;
	}
	npu_list_init(&batch);
	count = plan(stage, &batch, steps);
	if (!count)
		return;
	if (stage->device->ops->queue->submit(stage->queue, steps, count,
					      &fault)) {
		end_batch(&batch, &fault, is_worth_repeating(&batch, &fault));
		return;
	}
	npu_list_splice(&stage->in_flight, &batch);
	stage->batches++;
}

static bool progress(struct npu_stage *stage)
{
	bool has_moved = reap(stage);

	if (npu_list_empty(&stage->waiting) || stage->batches == DEPTH)
		return has_moved;
	submit(stage);
	return true;
}

bool npu_stages_progress(struct npu_stage *stages)
{
	bool has_moved = false;

	for (struct npu_stage *stage = stages; stage; stage = stage->next)
		has_moved |= progress(stage);
	return has_moved;
}

static bool is_busy(const struct npu_stage *stage)
{
	return stage->batches || !npu_list_empty(&stage->waiting);
}

bool npu_stages_are_busy(const struct npu_stage *stages)
{
	while (stages && !is_busy(stages))
		stages = stages->next;
	return stages;
}

/* Every call gets a busy stage further. */
static void push(struct npu_stage *stage)
{
	if (stage->batches)
		stage->device->ops->queue->wait(stage->queue);
	progress(stage);
}

/* NULL if there is none to be had. */
static struct npu_slab *empty_slab(struct npu_stage *stage)
{
	struct npu_device *device = stage->device;
	struct npu_slab *slab = stage->slabs;
	void *bytes;

	for (; slab < stage->slabs + stage->slab_count; slab++) {
		if (!slab->users)
			return slab;
	}
	if (stage->slab_count == SLABS_MAX || !device->has_memory ||
	    device->ops->alloc_pinned(device, SLAB_SIZE, &bytes))
		return NULL;
	stage->slab_count++;
	slab->bytes = bytes;
	return slab;
}

/* The buffer is as far from a cache line as the device's address. So both are
 * aligned at the same byte, and neighbours there are neighbours here. */
static bool get_pinned(struct npu_stage_copy *copy)
{
	struct npu_stage *stage = copy->stage;
	struct npu_slab *slab = stage->current;

	if (!slab || slab->top + NPU_CACHE_LINE + copy->len > SLAB_SIZE)
		slab = empty_slab(stage);
	if (!slab)
		return false;
	copy->slab = stage->current = slab;
	slab->top += ((uintptr_t) copy->ptr - slab->top) % NPU_CACHE_LINE;
	copy->host = slab->bytes + slab->top;
	slab->top += copy->len;
	stage->slabs_in_use += !slab->users++;
	return true;
}

/* What has been read may wait for its peer for ever, so nobody waits for it. */
static int get_buffer(struct npu_stage_copy *copy, enum npu_stage_need need)
{
	struct npu_stage *stage = copy->stage;

	if (need == NPU_STAGE_AHEAD)
		return stage->slabs_in_use < SLABS_MAX / 2 && get_pinned(copy) ?
			       0 :
			       -FI_EAGAIN;
	while (!get_pinned(copy)) {
		if (!is_busy(stage)) {
			if (stage->device->has_memory)
				NPU_FALLBACK(
					no_pipeline, FI_LOG_EP_DATA,
					"copies of device memory block, as "
					"there "
					"is no pinned memory left for them\n");
			copy->host = malloc(copy->len);
			return copy->host ? 0 : -FI_ENOMEM;
		}
		if (need == NPU_STAGE_SOON)
			return -FI_EAGAIN;
		push(stage);
	}
	return 0;
}

static struct npu_stage *stage_for(struct npu_stage **stages,
				   struct npu_device *device)
{
	struct npu_stage *stage = *stages;

	while (stage && stage->device != device)
		stage = stage->next;
	if (stage)
		return stage;
	stage = calloc(1, sizeof(*stage));
	if (!stage)
		return NULL;
	stage->device = device;
	stage->next = *stages;
	npu_list_init(&stage->waiting);
	npu_list_init(&stage->in_flight);
	*stages = stage;
	return stage;
}

int npu_stage_take(struct npu_stage **stages, struct npu_device *device,
		   void *ptr, size_t len, enum npu_stage_need need,
		   struct npu_stage_copy **taken)
{
	struct npu_stage *stage = stage_for(stages, device);
	struct npu_stage_copy *copy = stage ? malloc(sizeof(*copy)) : NULL;
	int ret;

	npu_assert(len && len <= NPU_STAGE_CHUNK);
	if (!copy)
		return -FI_ENOMEM;
	*copy = (struct npu_stage_copy){.ptr = ptr, .len = len, .stage = stage};
	ret = get_buffer(copy, need);
	if (ret)
		free(copy);
	else
		*taken = copy;
	return ret;
}

void npu_stage_start(struct npu_stage_copy *copy)
{
	npu_assert(copy->state == NPU_COPY_TAKEN && copy->len);
	copy->state = NPU_COPY_STARTED;
	npu_list_append(&copy->stage->waiting, &copy->entry);
}

void npu_stage_give(struct npu_stage_copy *copy)
{
	while (copy->state == NPU_COPY_STARTED)
		push(copy->stage);
	put_buffer(copy);
	free(copy);
}

void npu_stages_close(struct npu_stage *stages)
{
	struct npu_device *device;
	struct npu_stage *stage;

	while ((stage = stages)) {
		npu_assert(!is_busy(stage) && !stage->slabs_in_use);
		stages = stage->next;
		device = stage->device;
		if (stage->queue)
			device->ops->queue->close(stage->queue);
		for (size_t i = 0; i < stage->slab_count; i++)
			device->ops->free_pinned(device, stage->slabs[i].bytes);
		free(stage);
	}
}
