/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/hybm.h"

void npu_hybm_worker_init(struct npu_hybm_worker *worker, struct npu_hybm *hybm,
			  const struct npu_ctl_ep *via)
{
	*worker = (struct npu_hybm_worker){.hybm = hybm, .via = via};
	npu_list_init(&worker->imports);
	npu_list_init(&worker->unswept);
	npu_list_init(&worker->mappings);
	pthread_mutex_init(&worker->mapping_lock, NULL);
	npu_guard(&hybm->workers_lock);
	npu_list_append(&hybm->workers, &worker->entry);
}

void npu_hybm_worker_fini(struct npu_hybm_worker *worker)
{
	pthread_mutex_lock(&worker->hybm->workers_lock);
	npu_list_remove(&worker->entry);
	pthread_mutex_unlock(&worker->hybm->workers_lock);
	npu_assert(!worker->import_count && npu_list_empty(&worker->mappings));
	for (size_t i = 0; i < NPU_ENGINE_COUNT; i++) {
		if (worker->queues[i])
			npu_engine_queue_close(worker->queues[i]);
	}
	pthread_mutex_destroy(&worker->mapping_lock);
}

struct npu_ipc *npu_hybm_ipc(struct npu_hybm *hybm, struct npu_device *device)
{
	struct npu_ipc *_Atomic *slot;
	struct npu_ipc *ipc, *none = NULL;

	if (!device)
		return hybm->host_ipc;
	slot = &hybm->device_ipcs[device->desc.index];
	if (!*slot && !npu_ipc_init(device, &ipc) &&
	    !atomic_compare_exchange_strong(slot, &none, ipc))
		npu_ipc_fini(ipc);
	return *slot;
}

unsigned int npu_hybm_paths(struct npu_hybm *hybm, const struct npu_addr *peer,
			    bool same_host)
{
	unsigned int paths = 0;

	for (struct npu_engine **engine = hybm->engines; *engine; engine++) {
		if ((*engine)->ops->reaches(*engine, peer, same_host))
			paths |= 1U << (*engine)->ops->path;
	}
	return paths;
}

uint64_t npu_hybm_reach(struct npu_hybm *hybm, unsigned int paths,
			const struct npu_device_desc *ours,
			const struct npu_device_id *theirs, bool same_host)
{
	const struct npu_engine_ops *ops;
	uint64_t reach = 0;

	for (struct npu_engine **engine = hybm->engines; *engine; engine++) {
		ops = (*engine)->ops;
		if (paths & 1U << ops->path &&
		    (!ops->joins ||
		     ops->joins(*engine, ours, theirs, same_host)))
			reach |= ops->reach;
	}
	return reach;
}

struct npu_engine *npu_hybm_engine(struct npu_hybm *hybm, unsigned int path)
{
	struct npu_engine **engine = hybm->engines;

	while (*engine && (*engine)->ops->path != path)
		engine++;
	return *engine;
}

void npu_hybm_flush_held(struct npu_hybm_worker *worker)
{
	struct npu_engine_queue *queue;

	worker->is_holding = false;
	for (size_t i = 0; i < NPU_ENGINE_COUNT; i++) {
		queue = worker->queues[i];
		if (queue && queue->busy)
			queue->engine->ops->flush(queue);
	}
}

void npu_hybm_progress(struct npu_hybm_worker *worker)
{
	struct npu_engine_queue *queue;

	worker->busy = false;
	for (size_t i = 0; i < NPU_ENGINE_COUNT; i++) {
		queue = worker->queues[i];
		if (!queue || !queue->busy)
			continue;
		queue->engine->ops->progress(queue);
		worker->busy |= queue->busy > 0;
	}
	if (!worker->busy && worker->async_hazards) {
		worker->async_hazards = 0;
		atomic_store_explicit(&worker->via->shared->async_hazards, 0,
				      memory_order_release);
	}
}

ssize_t npu_hybm_move_within(struct npu_hybm_worker *worker, void *target,
			     const struct npu_move *move, struct npu_job *job)
{
	struct npu_engine_queue *queue;
	struct npu_remote own = {.addr = (uintptr_t) target,
				 .len = move->offset + move->len,
				 .memory = NPU_MEM_DEVICE,
				 .device = move->device,
				 .mapped = target};

	for (struct npu_engine **engine = worker->hybm->engines; *engine;
	     engine++) {
		if ((*engine)->ops->kind == NPU_ENGINE_MAPPED &&
		    (*engine)->ops->takes(*engine, &own, move) &&
		    (queue = npu_hybm_queue(worker, *engine))) {
			worker->busy = true;
			return (*engine)->ops->move(queue, &own, move, job);
		}
	}
	return -FI_EOPNOTSUPP;
}

struct npu_engine *npu_hybm_atomic_engine(struct npu_hybm *hybm,
					  enum fi_datatype datatype,
					  enum npu_memory memory)
{
	const struct npu_engine_ops *ops;

	if (hybm->options->atomics != NPU_ATOMICS_ENGINE)
		return NULL;
	for (struct npu_engine **engine = hybm->engines; *engine; engine++) {
		ops = (*engine)->ops;
		/* Every engine that has atomics on a datatype can add. */
		if (ops->atomic_count && ops->memory == memory &&
		    ops->atomic_count(*engine, FI_SUM, datatype, false))
			return *engine;
	}
	return NULL;
}

size_t npu_hybm_atomic_count(struct npu_hybm *hybm, enum fi_op op,
			     enum fi_datatype datatype, bool fetching)
{
	struct npu_engine *engine;
	size_t count = SIZE_MAX;

	for (enum npu_memory memory = NPU_MEM_HOST; memory <= NPU_MEM_DEVICE;
	     memory++) {
		engine = npu_hybm_atomic_engine(hybm, datatype, memory);
		if (engine)
			count = npu_min(
				count, engine->ops->atomic_count(
					       engine, op, datatype, fetching));
	}
	return count;
}
