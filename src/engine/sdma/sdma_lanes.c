/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "engine/sdma/sdma_lanes.h"
#include "util/log.h"
#include <stdlib.h>

/* Each takes one of a device's 1,984 streams. An idle one serves any peer. */
#define LANES	      64
#define DEPTH	      128
#define STAGING_SIZE  (4 * NPU_SDMA_PIECE)
#define STAGING_ALIGN 64

struct lane {
	struct npu_queue *queue;
	const void *peer; /* NULL for moves that touch no peer's device */
	struct npu_list copies; /* in the queue's order */
	unsigned int count;
};

struct npu_sdma_lanes {
	struct npu_device *device;
	bool refuses_peer_reduces;

	/* Made on first use. A ring, whose count of bytes taken only grows. */
	struct npu_sdma_staging staging;
	uint64_t staging_taken;
	struct npu_list staged;

	unsigned int count;
	struct lane all[LANES];
};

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
		npu_assert(!lanes->all[i].count);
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
	ret = device->ops->queue->open(device, DEPTH, &lane->queue);
	if (ret)
		return lanes->count ? -FI_EAGAIN : do_without("stream", ret);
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
		if (lane->count && lane->peer == peer) {
			*found = lane;
			return lane->count < DEPTH ? 0 : -FI_EAGAIN;
		}
		if (!lane->count && !*found)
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

static int submit(struct npu_sdma_lanes *lanes, struct lane *lane,
		  const struct npu_sdma_plan *plan, struct npu_job *job,
		  struct npu_fault *fault, struct npu_sdma_copy **submitted)
{
	struct npu_sdma_copy *copy = malloc(sizeof(*copy));
	int ret;

	if (!copy)
		return -FI_EAGAIN;
	ret = lanes->device->ops->queue->submit(lane->queue, plan->steps,
						plan->step_count, fault);
	if (ret) {
		free(copy);
		return ret;
	}
	copy->job = job;
	copy->delivery = plan->delivery;
	copy->fault.err = 0;
	npu_list_init(&copy->staged);
	npu_list_append(&lane->copies, &copy->entry);
	lane->count++;
	job->pending++;
	*submitted = copy;
	return 0;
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
	ret = find_lane(lanes, peer, &lane);
	if (!ret && need)
		ret = find_staging(lanes, need, &staging, &start);
	if (!ret)
		ret = npu_sdma_plan(lanes->device, remote, move, &staging,
				    &plan, fault);
	if (ret || !plan.step_count)
		return ret ? ret : (ssize_t) plan.taken;
	ret = submit(lanes, lane, &plan, job, fault, &copy);
	if (ret == -FI_EOPNOTSUPP && is_peer_reduce(remote, move))
		leave_reduces_to_targets(lanes, fault);
	if (ret)
		return ret;

	lane->peer = peer;
	copy->finished = finished;
	if (need) {
		copy->staging_start = start;
		lanes->staging_taken = start + need;
		npu_list_append(&lanes->staged, &copy->staged);
	}
	return (ssize_t) plan.taken;
}

static void reap(struct npu_device *device, struct lane *lane)
{
	struct npu_sdma_copy *copy;
	int ret;

	npu_list_foreach_safe (copy, &lane->copies, entry) {
		ret = device->ops->queue->reap(lane->queue, &copy->fault);
		if (ret == -FI_EAGAIN)
			return;
		if (!ret)
			npu_sdma_deliver(device, &copy->delivery, &copy->fault);
		npu_list_remove(&copy->staged);
		npu_list_remove(&copy->entry);
		npu_list_append(copy->finished, &copy->entry);
		lane->count--;
	}
}

void npu_sdma_lanes_reap(struct npu_sdma_lanes *lanes, bool wait)
{
	struct lane *lane;

	for (lane = lanes->all; lane < lanes->all + lanes->count; lane++) {
		if (wait)
			lanes->device->ops->queue->wait(lane->queue);
		reap(lanes->device, lane);
	}
}
