/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "engine/sdma/sdma_lanes.h"
#include "util/log.h"
#include <stdlib.h>

/* Each takes one of a device's 1,984 streams. An idle one serves any peer. */
#define LANES	      64
#define DEPTH	      128
#define STAGING_SIZE  (4 * NPU_SDMA_PIECE)
#define STAGING_ALIGN 64

/* A batch leaves at any of these, as its copies all complete together. */
#define BATCH_STEPS   128
#define BATCH_BYTES   (32 * NPU_MIB)
#define BATCH_STAGING (STAGING_SIZE / 2)
/* A stream holds about 2,048 tasks, and a call that finds it full blocks. */
#define STEPS_MAX 1024

/* The batch that is gathering. */
struct batch {
	struct npu_list copies;
	size_t bytes, staging;
	/* Where the last step's ends lie, if it is a move's only one. */
	uint64_t slice;
	const void *allocation;
	size_t step_count;
	struct npu_step steps[BATCH_STEPS + 1];
};

struct lane {
	struct npu_queue *queue;
	const void *peer; /* NULL for moves that touch no peer's device */
	struct batch *next;
	/* What has been submitted. */
	struct npu_list copies; /* in the queue's order */
	unsigned int batch_count;
	size_t step_count;
};

struct npu_sdma_lanes {
	struct npu_device *device;
	bool refuses_peer_reduces;

	/* Made on first use. A ring, whose count of bytes taken only grows. */
	struct npu_sdma_staging staging;
	uint64_t staging_taken;
	struct npu_list staged;

	unsigned int count;
	unsigned int turn; /* the lane that is polled first */
	struct lane all[LANES];
};

static bool is_idle(const struct lane *lane)
{
	return !lane->batch_count && !lane->next->step_count;
}

/* A batch that has begun may always be filled. */
static bool has_room(const struct lane *lane)
{
	return lane->next->step_count ||
	       (lane->batch_count < DEPTH &&
		lane->step_count + BATCH_STEPS <= STEPS_MAX);
}

struct npu_sdma_lanes *npu_sdma_lanes_new(struct npu_device *device)
{
	struct npu_sdma_lanes *lanes = calloc(1, sizeof(*lanes));

	if (!lanes)
		return NULL;
	lanes->device = device;
	npu_list_init(&lanes->staged);
	return lanes;
}

void npu_sdma_lanes_free(struct npu_sdma_lanes *lanes)
{
	struct npu_device *device = lanes->device;

	for (unsigned int i = 0; i < lanes->count; i++) {
		npu_assert(is_idle(&lanes->all[i]));
		free(lanes->all[i].next);
		device->ops->queue->close(lanes->all[i].queue);
	}
	device->ops->free(device, lanes->staging.scratch);
	device->ops->free_pinned(device, lanes->staging.pinned);
	free(lanes);
}

static int do_without(const char *what, int err)
{
	NPU_FALLBACK(no_sdma, FI_LOG_EP_DATA,
		     "SDMA cannot set up its %s (%s): using another path\n",
		     what, fi_strerror(-err));
	return -FI_EOPNOTSUPP;
}

/* Without a new lane, one of the others will be free in bounded time. */
static int add_lane(struct npu_sdma_lanes *lanes, struct lane **added)
{
	struct npu_device *device = lanes->device;
	struct lane *lane = &lanes->all[lanes->count];
	int ret;

	if (lanes->count == LANES)
		return -FI_EAGAIN;
	lane->next = calloc(1, sizeof(*lane->next));
	ret = lane->next ?
		      device->ops->queue->open(device, DEPTH, &lane->queue) :
		      -FI_ENOMEM;
	if (ret) {
		free(lane->next);
		return lanes->count ? -FI_EAGAIN : do_without("stream", ret);
	}
	npu_list_init(&lane->next->copies);
	npu_list_init(&lane->copies);
	lanes->count++;
	*added = lane;
	return 0;
}

static int find_lane(struct npu_sdma_lanes *lanes, const void *peer,
		     struct lane **found)
{
	struct lane *lane;

	*found = NULL;
	for (lane = lanes->all; lane < lanes->all + lanes->count; lane++) {
		if (!is_idle(lane) && lane->peer == peer) {
			*found = lane;
			return has_room(lane) ? 0 : -FI_EAGAIN;
		}
		if (is_idle(lane) && !*found)
			*found = lane;
	}
	return *found ? 0 : add_lane(lanes, found);
}

static int alloc_staging(struct npu_sdma_lanes *lanes)
{
	struct npu_device *device = lanes->device;
	void *pinned, *scratch;
	int ret;

	ret = device->ops->alloc_pinned(device, STAGING_SIZE, &pinned);
	if (ret)
		return do_without("pinned staging", ret);
	ret = device->ops->alloc(device, STAGING_SIZE, &scratch);
	if (ret) {
		device->ops->free_pinned(device, pinned);
		return do_without("device staging", ret);
	}
	lanes->staging = (struct npu_sdma_staging){pinned, scratch};
	return 0;
}

/* Finds contiguous room from *start on, which is not taken yet. */
static int find_staging(struct npu_sdma_lanes *lanes, size_t need,
			struct npu_sdma_staging *staging, uint64_t *start)
{
	uint64_t at = lanes->staging_taken;
	int ret = lanes->staging.pinned ? 0 : alloc_staging(lanes);

	if (ret)
		return ret;
	if (at % STAGING_SIZE + need > STAGING_SIZE)
		at = npu_align_up(at, STAGING_SIZE);
	if (!npu_list_empty(&lanes->staged) &&
	    at + need -
			    npu_list_first(&lanes->staged, struct npu_sdma_copy,
					   staged)
				    ->staging_start >
		    STAGING_SIZE)
		return -FI_EAGAIN;
	staging->pinned = lanes->staging.pinned + at % STAGING_SIZE;
	staging->scratch = lanes->staging.scratch + at % STAGING_SIZE;
	*start = at;
	return 0;
}

static bool is_peer_reduce(const struct npu_remote *remote,
			   const struct npu_move *move)
{
	return move->kind == NPU_MOVE_ATOMIC && remote->peer;
}

/* Nothing was reduced. Each refusal costs a wait for the stream, so one is
 * enough. */
static void leave_reduces_to_targets(struct npu_sdma_lanes *lanes,
				     const struct npu_fault *fault)
{
	NPU_FALLBACK(no_peer_reduce, FI_LOG_EP_DATA,
		     "reduces are left to the SDMA of their target, as this "
		     "device refuses a peer's memory: %s\n",
		     fault->text);
	lanes->refuses_peer_reduces = true;
}

static void finish(struct npu_sdma_copy *copy)
{
	npu_list_remove(&copy->staged);
	npu_list_remove(&copy->entry);
	npu_list_append(copy->finished, &copy->entry);
}

/* After a failure, the copies are still in the batch's list. */
static int submit(struct npu_sdma_lanes *lanes, struct lane *lane,
		  struct npu_fault *fault)
{
	struct batch *batch = lane->next;
	size_t count = batch->step_count;
	int ret = lanes->device->ops->queue->submit(lane->queue, batch->steps,
						    count, fault);

	batch->step_count = batch->bytes = batch->staging = 0;
	batch->slice = 0;
	if (ret)
		return ret;
	container_of(batch->copies.prev, struct npu_sdma_copy, entry)
		->batch_steps = count;
	npu_list_splice(&lane->copies, &batch->copies);
	lane->batch_count++;
	lane->step_count += count;
	return 0;
}

static void flush(struct npu_sdma_lanes *lanes, struct lane *lane)
{
	struct npu_sdma_copy *copy;
	struct npu_fault fault;

	if (!lane->next->step_count || !submit(lanes, lane, &fault))
		return;
	/* It is too late for the moves to try another way. */
	if (fault.err == -FI_EOPNOTSUPP)
		fault.err = -FI_EIO;
	npu_list_foreach_safe (copy, &lane->next->copies, entry) {
		copy->fault = fault;
		finish(copy);
	}
}

void npu_sdma_lanes_flush(struct npu_sdma_lanes *lanes)
{
	for (unsigned int i = 0; i < lanes->count; i++)
		flush(lanes, &lanes->all[i]);
}

/* A block that carries on from the last one at both ends lengthens its copy. No
 * copy may span two allocations, even if they are neighbours. */
static void add_steps(struct batch *batch, const struct npu_sdma_plan *plan,
		      uint64_t slice, const void *allocation)
{
	struct npu_step *end = &batch->steps[batch->step_count];
	const struct npu_step *step = plan->steps;
	bool is_like_last = slice && slice == batch->slice && allocation &&
			    allocation == batch->allocation;

	batch->slice = slice;
	batch->allocation = allocation;
	if (is_like_last && step->to == (char *) end[-1].to + end[-1].len &&
	    step->from == (const char *) end[-1].from + end[-1].len) {
		end[-1].len += step->len;
		return;
	}
	memcpy(end, step, plan->step_count * sizeof(*step));
	end->is_like_last = is_like_last;
	batch->step_count += plan->step_count;
}

/* Submits a batch of one copy, whose move can still be refused. */
static int submit_alone(struct npu_sdma_lanes *lanes, struct lane *lane,
			struct npu_sdma_copy *copy, struct npu_fault *fault)
{
	int ret = submit(lanes, lane, fault);

	if (ret) {
		npu_list_remove(&copy->staged);
		npu_list_remove(&copy->entry);
		free(copy);
	}
	return ret;
}

/* Adds the move to the lane's next batch, which leaves unless it may wait. */
static int add(struct npu_sdma_lanes *lanes, struct lane *lane,
	       const struct npu_move *move, struct npu_sdma_copy *copy,
	       struct npu_fault *fault)
{
	struct batch *batch = lane->next;
	bool may_wait = move->has_more && move->kind != NPU_MOVE_ATOMIC;
	bool is_first = npu_list_empty(&batch->copies);

	npu_list_append(&batch->copies, &copy->entry);
	if (is_first && !may_wait)
		return submit_alone(lanes, lane, copy, fault);
	if (!may_wait || batch->step_count >= BATCH_STEPS ||
	    batch->bytes >= BATCH_BYTES || batch->staging >= BATCH_STAGING)
		flush(lanes, lane);
	return 0;
}

/* A reduce goes alone, so that a refusal of it fails no other move. */
static int find_room(struct npu_sdma_lanes *lanes, const void *peer,
		     const struct npu_move *move, struct lane **lane)
{
	int ret = find_lane(lanes, peer, lane);

	if (ret || move->kind != NPU_MOVE_ATOMIC)
		return ret;
	flush(lanes, *lane);
	return has_room(*lane) ? 0 : -FI_EAGAIN;
}

ssize_t npu_sdma_lanes_start(struct npu_sdma_lanes *lanes,
			     const struct npu_remote *remote,
			     const struct npu_move *move, struct npu_job *job,
			     struct npu_list *finished, struct npu_fault *fault)
{
	const void *peer =
		remote->memory == NPU_MEM_DEVICE ? remote->peer : NULL;
	size_t need =
		npu_align_up(npu_sdma_staging_need(lanes->device, remote, move),
			     STAGING_ALIGN);
	struct npu_sdma_staging staging = {0};
	struct npu_sdma_copy *copy;
	struct npu_sdma_plan plan;
	uint64_t start = 0;
	struct lane *lane;
	int ret;

	if (is_peer_reduce(remote, move) && lanes->refuses_peer_reduces)
		return -FI_EOPNOTSUPP;
	ret = find_room(lanes, peer, move, &lane);
	if (!ret && need)
		ret = find_staging(lanes, need, &staging, &start);
	if (!ret)
		ret = npu_sdma_plan(lanes->device, remote, move, &staging,
				    &plan, fault);
	if (ret || !plan.step_count)
		return ret ? ret : (ssize_t) plan.taken;
	copy = malloc(sizeof(*copy));
	if (!copy)
		return -FI_EAGAIN;
	*copy = (struct npu_sdma_copy){.job = job,
				       .finished = finished,
				       .delivery = plan.delivery,
				       .staging_start = start};
	npu_list_init(&copy->staged);
	if (need) {
		lanes->staging_taken = start + need;
		npu_list_append(&lanes->staged, &copy->staged);
	}
	lane->peer = peer;
	lane->next->bytes += plan.taken;
	lane->next->staging += need;
	add_steps(lane->next, &plan, need ? 0 : move->slice,
		  remote->allocation);
	ret = add(lanes, lane, move, copy, fault);
	if (ret == -FI_EOPNOTSUPP && is_peer_reduce(remote, move))
		leave_reduces_to_targets(lanes, fault);
	job->pending += !ret;
	return ret ? ret : (ssize_t) plan.taken;
}

/* Ends the oldest batch, unless it is still running. */
static bool reap_batch(struct npu_device *device, struct lane *lane)
{
	struct npu_sdma_copy *copy;
	struct npu_fault fault;
	int ret = device->ops->queue->reap(lane->queue, &fault);

	if (ret == -FI_EAGAIN)
		return false;
	do {
		copy = npu_list_first(&lane->copies, struct npu_sdma_copy,
				      entry);
		if (ret)
			copy->fault = fault;
		else
			npu_sdma_deliver(device, &copy->delivery, &copy->fault);
		finish(copy);
	} while (!copy->batch_steps);
	lane->step_count -= copy->batch_steps;
	lane->batch_count--;
	return true;
}

/* The lanes take turns, and the first that has nothing to show ends a poll. So
 * waiting costs one call, however many peers there are. */
void npu_sdma_lanes_reap(struct npu_sdma_lanes *lanes, bool wait)
{
	struct lane *lane;

	npu_sdma_lanes_flush(lanes);
	for (unsigned int i = 0; i < lanes->count; i++) {
		lane = &lanes->all[lanes->turn];
		lanes->turn = (lanes->turn + 1) % lanes->count;
		if (wait)
			lanes->device->ops->queue->wait(lane->queue);
		if (lane->batch_count && !reap_batch(lanes->device, lane))
			return;
		while (lane->batch_count && reap_batch(lanes->device, lane))
			;
	}
}
