/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Keeps moves in flight on one queue, and ends them in order. */
#include "engine/sdma.h"
#include "engine/sdma_plan.h"
#include "util/atomic_op.h"
#include "util/log.h"
#include <pthread.h>
#include <rdma/fi_ext_npu.h>
#include <stdlib.h>

#define DEPTH	      128
#define STAGING_SIZE  (4 * NPU_SDMA_PIECE)
#define STAGING_ALIGN 64

struct flight {
	struct npu_job *job;
	struct npu_sdma_delivery delivery;
	uint64_t staging_end;
	struct npu_fault fault;
};

/* Counts of flights and of staging bytes only grow, and index rings. */
struct sdma {
	struct npu_engine engine;
	/* Keeps quiesce and the data path apart. It covers all but ended. */
	pthread_mutex_t lock;
	struct npu_queue *queue; /* made on first use, like the staging */

	bool refuses_peer_reduces;

	struct npu_sdma_staging staging;
	uint64_t staging_freed;
	uint64_t staging_taken;

	uint64_t ended; /* their jobs have been told */
	uint64_t landed; /* they touch no memory any more */
	uint64_t started;
	struct flight flights[DEPTH];
};

static struct sdma *sdma_of(struct npu_engine *engine)
{
	return container_of(engine, struct sdma, engine);
}

static int do_without(const char *what, int err)
{
	NPU_WARN_ONCE(FI_LOG_EP_DATA,
		      "SDMA cannot set up its %s (%s): using another path\n",
		      what, fi_strerror(-err));
	return -FI_EOPNOTSUPP;
}

static int open_queue(struct sdma *sdma)
{
	struct npu_device *device = sdma->engine.device;
	int ret = device->ops->queue->open(device, DEPTH, &sdma->queue);

	return ret ? do_without("stream", ret) : 0;
}

static int alloc_staging(struct sdma *sdma)
{
	struct npu_device *device = sdma->engine.device;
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
	sdma->staging = (struct npu_sdma_staging){pinned, scratch};
	return 0;
}

/* Finds contiguous room, which is taken by setting staging_taken to *end. */
static int find_staging(struct sdma *sdma, size_t need,
			struct npu_sdma_staging *staging, uint64_t *end)
{
	uint64_t start = sdma->staging_taken;
	int ret = sdma->staging.pinned ? 0 : alloc_staging(sdma);

	if (ret)
		return ret;
	need = npu_align_up(need, STAGING_ALIGN);
	if (start % STAGING_SIZE + need > STAGING_SIZE)
		start = npu_align_up(start, STAGING_SIZE);
	if (start + need - sdma->staging_freed > STAGING_SIZE)
		return -FI_EAGAIN;
	staging->pinned = sdma->staging.pinned + start % STAGING_SIZE;
	staging->scratch = sdma->staging.scratch + start % STAGING_SIZE;
	*end = start + need;
	return 0;
}

static bool is_peer_reduce(const struct npu_remote *remote,
			   const struct npu_move *move)
{
	return move->kind == NPU_MOVE_ATOMIC && remote->peer;
}

/* Nothing was reduced. Each refusal costs a wait for the stream, so one is
 * enough. */
static void leave_reduces_to_targets(struct sdma *sdma,
				     const struct npu_fault *fault)
{
	NPU_WARN_ONCE(FI_LOG_EP_DATA,
		      "reduces are left to the SDMA of their target, as this "
		      "device refuses a peer's memory: %s\n",
		      fault->text);
	sdma->refuses_peer_reduces = true;
}

static ssize_t start_move(struct sdma *sdma, const struct npu_remote *remote,
			  const struct npu_move *move, struct npu_job *job,
			  struct npu_fault *fault)
{
	struct npu_device *device = sdma->engine.device;
	size_t need = npu_sdma_staging_need(device, remote, move);
	struct flight *flight = &sdma->flights[sdma->started % DEPTH];
	uint64_t staging_end = sdma->staging_taken;
	struct npu_sdma_staging staging = {0};
	struct npu_sdma_plan plan;
	int ret;

	ret = sdma->queue ? 0 : open_queue(sdma);
	if (!ret && need)
		ret = find_staging(sdma, need, &staging, &staging_end);
	if (!ret)
		ret = npu_sdma_plan(device, remote, move, &staging, &plan,
				    fault);
	if (ret || !plan.step_count)
		return ret ? ret : (ssize_t) plan.taken;
	ret = device->ops->queue->submit(sdma->queue, plan.steps,
					 plan.step_count, fault);
	if (ret == -FI_EOPNOTSUPP && is_peer_reduce(remote, move))
		leave_reduces_to_targets(sdma, fault);
	if (ret)
		return ret;

	flight->job = job;
	flight->delivery = plan.delivery;
	flight->staging_end = sdma->staging_taken = staging_end;
	flight->fault.err = 0;
	sdma->started++;
	sdma->engine.busy++;
	job->pending++;
	return (ssize_t) plan.taken;
}

static ssize_t sdma_move(struct npu_engine *engine, struct npu_remote *remote,
			 const struct npu_move *move, struct npu_job *job)
{
	struct sdma *sdma = sdma_of(engine);
	struct npu_fault fault;
	ssize_t ret;

	if (!remote->mapped ||
	    !npu_sdma_can_plan(engine->device, remote, move,
			       (uintptr_t) remote->mapped + move->offset))
		return -FI_EOPNOTSUPP;
	if (!move->len)
		return 0;
	if (engine->busy == DEPTH)
		return -FI_EAGAIN;

	pthread_mutex_lock(&sdma->lock);
	ret = start_move(sdma, remote, move, job, &fault);
	pthread_mutex_unlock(&sdma->lock);
	if (ret < 0 && ret != -FI_EAGAIN && ret != -FI_EOPNOTSUPP &&
	    !job->fault.err)
		job->fault = fault;
	return ret;
}

static void land_finished(struct sdma *sdma)
{
	struct npu_device *device = sdma->engine.device;
	struct flight *flight;
	int ret;

	for (; sdma->landed != sdma->started; sdma->landed++) {
		flight = &sdma->flights[sdma->landed % DEPTH];
		ret = device->ops->queue->reap(sdma->queue, &flight->fault);
		if (ret == -FI_EAGAIN)
			return;
		if (!ret)
			npu_sdma_deliver(device, &flight->delivery,
					 &flight->fault);
		sdma->staging_freed = flight->staging_end;
	}
}

static void sdma_progress(struct npu_engine *engine)
{
	struct sdma *sdma = sdma_of(engine);
	struct flight *flight;
	uint64_t landed;

	pthread_mutex_lock(&sdma->lock);
	land_finished(sdma);
	landed = sdma->landed;
	pthread_mutex_unlock(&sdma->lock);

	/* Without the lock: a job's callback may start the next move. */
	while (sdma->ended < landed) {
		flight = &sdma->flights[sdma->ended++ % DEPTH];
		engine->busy--;
		npu_job_end_move(flight->job, &flight->fault);
	}
}

static void sdma_quiesce(struct npu_engine *engine)
{
	struct sdma *sdma = sdma_of(engine);

	pthread_mutex_lock(&sdma->lock);
	if (sdma->landed != sdma->started) {
		engine->device->ops->queue->wait(sdma->queue);
		land_finished(sdma);
	}
	pthread_mutex_unlock(&sdma->lock);
}

static bool sdma_reaches(struct npu_engine *engine, const struct npu_addr *peer,
			 bool same_host)
{
	return npu_device_can_map(&engine->device->desc.id, &peer->device,
				  same_host);
}

/* Mappings are made of pages, so the owner's address has the alignment of ours.
 */
static bool sdma_takes(struct npu_engine *engine,
		       const struct npu_remote *remote,
		       const struct npu_move *move)
{
	uintptr_t base =
		remote->mapped ? (uintptr_t) remote->mapped : remote->addr;

	if (is_peer_reduce(remote, move) &&
	    sdma_of(engine)->refuses_peer_reduces)
		return false;
	return npu_sdma_can_plan(engine->device, remote, move,
				 base + move->offset);
}

static size_t sdma_atomic_count(struct npu_engine *engine, enum fi_op op,
				enum fi_datatype datatype, bool fetching)
{
	struct npu_device *device = engine->device;

	if (fetching || !device->ops->queue->can_reduce(device, op, datatype))
		return 0;
	return NPU_SDMA_PIECE / npu_datatype_size(datatype);
}

static int sdma_open(const struct npu_engine_env *env,
		     struct npu_engine **engine)
{
	struct sdma *sdma;

	if (!env->device->has_memory) {
		NPU_INFO(FI_LOG_DOMAIN, "no SDMA: the domain has no NPU\n");
		return -FI_ENODEV;
	}
	sdma = calloc(1, sizeof(*sdma));
	if (!sdma)
		return -FI_ENOMEM;
	sdma->engine.ops = &npu_sdma_engine;
	sdma->engine.device = env->device;
	pthread_mutex_init(&sdma->lock, NULL);
	*engine = &sdma->engine;
	return 0;
}

static void sdma_close(struct npu_engine *engine)
{
	const struct npu_device_ops *ops = engine->device->ops;
	struct sdma *sdma = sdma_of(engine);

	if (sdma->queue)
		ops->queue->close(sdma->queue);
	ops->free(engine->device, sdma->staging.scratch);
	ops->free_pinned(engine->device, sdma->staging.pinned);
	pthread_mutex_destroy(&sdma->lock);
	free(sdma);
}

const struct npu_engine_ops npu_sdma_engine = {
	.path = NPU_PATH_SDMA,
	.reach = FI_NPU_REACH_SDMA,
	.needs_mapping = true,
	.atomic_memory = NPU_MEM_DEVICE,
	.open = sdma_open,
	.close = sdma_close,
	.reaches = sdma_reaches,
	.takes = sdma_takes,
	.move = sdma_move,
	.progress = sdma_progress,
	.quiesce = sdma_quiesce,
	.atomic_count = sdma_atomic_count,
};
