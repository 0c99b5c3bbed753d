/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Hands each move to the device that it is for. */
#include "engine/sdma.h"
#include "engine/sdma_lanes.h"
#include "util/atomic_op.h"
#include <pthread.h>
#include <rdma/fi_ext_npu.h>
#include <stdlib.h>

struct sdma {
	struct npu_engine engine;
	/* Keeps quiesce and the data path apart. */
	pthread_mutex_t lock;
	struct npu_sdma_lanes *lanes[NPU_DEVICES_MAX]; /* by device index */
	size_t lanes_end; /* none lies beyond this */
	struct npu_list landed; /* flights whose jobs are yet to be told */
};

static struct sdma *sdma_of(struct npu_engine *engine)
{
	return container_of(engine, struct sdma, engine);
}

static struct npu_sdma_lanes *lanes_of(struct sdma *sdma,
				       struct npu_device *device)
{
	size_t index = (size_t) device->desc.index;

	if (!sdma->lanes[index])
		sdma->lanes[index] = npu_sdma_lanes_new(device);
	sdma->lanes_end = npu_max(sdma->lanes_end, index + 1);
	return sdma->lanes[index];
}

/* Mappings are made of pages, so the owner's address has the alignment of ours.
 */
static bool sdma_takes(struct npu_engine *engine,
		       const struct npu_remote *remote,
		       const struct npu_move *move)
{
	uintptr_t base =
		remote->mapped ? (uintptr_t) remote->mapped : remote->addr;

	return npu_sdma_can_plan(move->device, remote, move,
				 base + move->offset);
}

static ssize_t sdma_move(struct npu_engine *engine, struct npu_remote *remote,
			 const struct npu_move *move, struct npu_job *job)
{
	struct sdma *sdma = sdma_of(engine);
	unsigned int pending = job->pending;
	struct npu_sdma_lanes *lanes;
	struct npu_fault fault;
	ssize_t ret;

	if (!remote->mapped || !sdma_takes(engine, remote, move))
		return -FI_EOPNOTSUPP;
	if (!move->len)
		return 0;

	pthread_mutex_lock(&sdma->lock);
	lanes = lanes_of(sdma, move->device);
	ret = lanes ? npu_sdma_lanes_start(lanes, remote, move, job, &fault) :
		      -FI_EAGAIN;
	pthread_mutex_unlock(&sdma->lock);
	engine->busy += job->pending - pending;
	if (ret < 0 && ret != -FI_EAGAIN && ret != -FI_EOPNOTSUPP &&
	    !job->fault.err)
		job->fault = fault;
	return ret;
}

/* With the lock. */
static void land_all(struct sdma *sdma, bool wait)
{
	for (size_t i = 0; i < sdma->lanes_end; i++) {
		if (sdma->lanes[i])
			npu_sdma_lanes_land(sdma->lanes[i], wait,
					    &sdma->landed);
	}
}

static void sdma_progress(struct npu_engine *engine)
{
	struct sdma *sdma = sdma_of(engine);
	struct npu_sdma_flight *flight;
	struct npu_list landed;

	npu_list_init(&landed);
	pthread_mutex_lock(&sdma->lock);
	land_all(sdma, false);
	npu_list_splice(&landed, &sdma->landed);
	pthread_mutex_unlock(&sdma->lock);

	/* Without the lock: a job's callback may start the next move. */
	npu_list_foreach_safe (flight, &landed, entry) {
		engine->busy--;
		npu_job_end_move(flight->job, &flight->fault);
		free(flight);
	}
}

static void sdma_quiesce(struct npu_engine *engine)
{
	struct sdma *sdma = sdma_of(engine);

	pthread_mutex_lock(&sdma->lock);
	land_all(sdma, true);
	pthread_mutex_unlock(&sdma->lock);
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

static int sdma_open(const struct npu_engine_env *env,
		     struct npu_engine **engine)
{
	struct sdma *sdma = calloc(1, sizeof(*sdma));

	if (!sdma)
		return -FI_ENOMEM;
	sdma->engine.ops = &npu_sdma_engine;
	sdma->engine.devices = env->devices;
	pthread_mutex_init(&sdma->lock, NULL);
	npu_list_init(&sdma->landed);
	*engine = &sdma->engine;
	return 0;
}

static void sdma_close(struct npu_engine *engine)
{
	struct sdma *sdma = sdma_of(engine);
	struct npu_sdma_flight *flight;

	for (size_t i = 0; i < sdma->lanes_end; i++) {
		if (sdma->lanes[i])
			npu_sdma_lanes_free(sdma->lanes[i]);
	}
	npu_list_foreach_safe (flight, &sdma->landed, entry)
		free(flight);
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
	.joins = sdma_joins,
	.takes = sdma_takes,
	.move = sdma_move,
	.progress = sdma_progress,
	.quiesce = sdma_quiesce,
	.atomic_count = sdma_atomic_count,
};
