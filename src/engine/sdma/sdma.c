/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The device's copy engine, for moves with device memory at one end or both.
 * Streams and staging are too scarce for every worker to have its own, so they
 * come in a few shards. Workers that have to share one reap each other's
 * copies, so one that makes no progress holds nobody up.
 */
#include "engine/sdma/sdma_lanes.h"
#include "util/atomic_op.h"
#include <pthread.h>
#include <rdma/fi_ext_npu.h>
#include <stdlib.h>

#define SHARDS 8

struct shard {
	/* Guards the lanes, and the finished lists of the shard's queues. */
	_Alignas(NPU_WRITER_GAP) pthread_mutex_t lock;
	struct npu_sdma_lanes *lanes[NPU_DEVICES_MAX]; /* by device index */
	size_t lanes_end; /* none lies beyond this */
	atomic_uint queue_count;
};

struct sdma {
	struct npu_engine engine;
	struct shard shards[SHARDS];
};

struct sdma_queue {
	struct npu_engine_queue base;
	struct shard *shard;
	struct npu_list finished; /* copies whose jobs are yet to be told */
};

static struct shard *shards_of(struct npu_engine *engine)
{
	return container_of(engine, struct sdma, engine)->shards;
}

static struct sdma_queue *queue_of(struct npu_engine_queue *base)
{
	return container_of(base, struct sdma_queue, base);
}

static struct npu_sdma_lanes *lanes_of(struct shard *shard,
				       struct npu_device *device)
{
	size_t index = (size_t) device->desc.index;

	if (!shard->lanes[index])
		shard->lanes[index] = npu_sdma_lanes_new(device);
	shard->lanes_end = npu_max(shard->lanes_end, index + 1);
	return shard->lanes[index];
}

/* Needs the shard's lock. */
static void reap_all(struct shard *shard, bool wait)
{
	for (size_t i = 0; i < shard->lanes_end; i++) {
		if (shard->lanes[i])
			npu_sdma_lanes_reap(shard->lanes[i], wait);
	}
}

/* Before it is mapped, the owner's address tells the alignment. */
static bool sdma_takes(struct npu_engine *engine,
		       const struct npu_remote *remote,
		       const struct npu_move *move)
{
	uintptr_t base =
		remote->mapped ? (uintptr_t) remote->mapped : remote->addr;

	return npu_sdma_can_plan(move->device, remote, move,
				 base + move->offset);
}

static ssize_t sdma_move(struct npu_engine_queue *base,
			 struct npu_remote *remote, const struct npu_move *move,
			 struct npu_job *job)
{
	struct sdma_queue *queue = queue_of(base);
	unsigned int pending = job->pending;
	struct npu_sdma_lanes *lanes;
	struct npu_fault fault;
	ssize_t ret = -FI_EAGAIN;

	if (!remote->mapped || !sdma_takes(base->engine, remote, move))
		return -FI_EOPNOTSUPP;
	if (!move->len)
		return 0;

	pthread_mutex_lock(&queue->shard->lock);
	lanes = lanes_of(queue->shard, move->device);
	if (lanes)
		ret = npu_sdma_lanes_start(lanes, remote, move, job,
					   &queue->finished, &fault);
	/* Other workers' copies are in the way, and progress is not due. */
	if (ret == -FI_EAGAIN && !base->busy)
		reap_all(queue->shard, false);
	pthread_mutex_unlock(&queue->shard->lock);
	base->busy += job->pending - pending;
	if (ret < 0 && ret != -FI_EAGAIN && ret != -FI_EOPNOTSUPP &&
	    !job->fault.err)
		job->fault = fault;
	return ret;
}

static void sdma_flush(struct npu_engine_queue *base)
{
	struct shard *shard = queue_of(base)->shard;

	npu_guard(&shard->lock);
	for (size_t i = 0; i < shard->lanes_end; i++) {
		if (shard->lanes[i])
			npu_sdma_lanes_flush(shard->lanes[i]);
	}
}

static void sdma_progress(struct npu_engine_queue *base)
{
	struct sdma_queue *queue = queue_of(base);
	struct npu_sdma_copy *copy;
	struct npu_list finished;

	npu_list_init(&finished);
	pthread_mutex_lock(&queue->shard->lock);
	reap_all(queue->shard, false);
	npu_list_splice(&finished, &queue->finished);
	pthread_mutex_unlock(&queue->shard->lock);

	/* Without the lock: a job's callback may start the next move. */
	npu_list_foreach_safe (copy, &finished, entry) {
		base->busy--;
		npu_job_end_move(copy->job, &copy->fault);
		free(copy);
	}
}

static void sdma_quiesce(struct npu_engine *engine)
{
	struct shard *shards = shards_of(engine);

	for (size_t i = 0; i < SHARDS; i++) {
		pthread_mutex_lock(&shards[i].lock);
		reap_all(&shards[i], true);
		pthread_mutex_unlock(&shards[i].lock);
	}
}

static bool sdma_reaches(struct npu_engine *engine, const struct npu_addr *peer,
			 bool same_host)
{
	return npu_device_may_map(npu_devices_sample(engine->devices),
				  &peer->device, same_host);
}

static bool sdma_joins(struct npu_engine *engine,
		       const struct npu_device_desc *ours,
		       const struct npu_device_id *theirs, bool same_host)
{
	return npu_device_can_map(&ours->id, theirs, same_host);
}

static size_t sdma_atomic_count(struct npu_engine *engine, enum fi_op op,
				enum fi_datatype datatype, bool fetching)
{
	const struct npu_device_id *id = npu_devices_sample(engine->devices);

	if (fetching || id->soc == NPU_SOC_NONE ||
	    !npu_queue_can_reduce(id, op, datatype))
		return 0;
	return NPU_SDMA_PIECE / npu_datatype_size(datatype);
}

/* Joins the first shard without a queue, or else the least used. */
static int sdma_queue_open(struct npu_engine_queue *base)
{
	struct shard *shards = shards_of(base->engine), *best;
	unsigned int least;

	do {
		best = shards;
		least = best->queue_count;
		for (size_t i = 1; i < SHARDS; i++) {
			if (shards[i].queue_count < least) {
				best = &shards[i];
				least = best->queue_count;
			}
		}
	} while (!atomic_compare_exchange_weak(&best->queue_count, &least,
					       least + 1));
	queue_of(base)->shard = best;
	npu_list_init(&queue_of(base)->finished);
	return 0;
}

static void sdma_queue_close(struct npu_engine_queue *base)
{
	queue_of(base)->shard->queue_count--;
}

static int sdma_open(const struct npu_engine_env *env,
		     struct npu_engine **engine)
{
	struct sdma *sdma = npu_alloc_apart(sizeof(*sdma));

	if (!sdma)
		return -FI_ENOMEM;
	sdma->engine = (struct npu_engine){&npu_sdma_engine, env->devices};
	for (size_t i = 0; i < SHARDS; i++)
		pthread_mutex_init(&sdma->shards[i].lock, NULL);
	*engine = &sdma->engine;
	return 0;
}

static void sdma_close(struct npu_engine *engine)
{
	struct shard *shards = shards_of(engine);

	for (struct shard *shard = shards; shard < shards + SHARDS; shard++) {
		npu_assert(!shard->queue_count);
		for (size_t i = 0; i < shard->lanes_end; i++) {
			if (shard->lanes[i])
				npu_sdma_lanes_free(shard->lanes[i]);
		}
		pthread_mutex_destroy(&shard->lock);
	}
	free(engine);
}

const struct npu_engine_ops npu_sdma_engine = {
	.path = NPU_PATH_SDMA,
	.reach = FI_NPU_REACH_SDMA,
	.kind = NPU_ENGINE_MAPPED,
	.is_async = true,
	.memory = NPU_MEM_DEVICE,
	.queue_size = sizeof(struct sdma_queue),
	.open = sdma_open,
	.close = sdma_close,
	.queue_open = sdma_queue_open,
	.queue_close = sdma_queue_close,
	.reaches = sdma_reaches,
	.joins = sdma_joins,
	.takes = sdma_takes,
	.move = sdma_move,
	.flush = sdma_flush,
	.progress = sdma_progress,
	.quiesce = sdma_quiesce,
	.atomic_count = sdma_atomic_count,
};
