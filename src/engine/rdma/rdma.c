/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An RDMA engine, the ports that it opens, and its workers' queues. */
#include "engine/rdma/rdma.h"
#include "util/log.h"

static void context_close(struct rdma_context *context)
{
	if (context->device)
		npu_port_close(context);
	if (context->port)
		context->driver->close(context->port);
	free(context);
}

static int context_open(struct rdma_engine *engine, struct npu_device *device,
			struct npu_fault *fault)
{
	struct rdma_context *context = calloc(1, sizeof(*context));
	struct npu_engine_env env = engine->env;
	int ret;

	if (!context)
		return npu_fail(fault, -FI_ENOMEM, "out of memory");
	context->engine = engine;
	context->driver = engine->driver;
	if (device) {
		context->device = env.device = device;
		context->index = (uint32_t) device->desc.index;
	}
	ret = engine->driver->open(&env, &context->port, fault);
	if (!ret && device)
		ret = npu_port_open(context, fault);
	if (ret)
		context_close(context);
	else
		engine->contexts[context->index] = context;
	return ret;
}

/* An NPU's port opens at the first transfer, so that HCCL can be first. */
struct rdma_context *npu_rdma_context(struct npu_engine *base,
				      struct npu_device *device)
{
	struct rdma_engine *engine = rdma_engine_of(base);
	struct npu_fault fault;
	int index;

	if (!engine->driver->socs)
		return device ? NULL : engine->contexts[0];
	if (!device ||
	    !npu_port_joins(base, &device->desc, &device->desc.id, false))
		return NULL;
	index = device->desc.index;
	if (engine->contexts[index])
		return engine->contexts[index];
	npu_guard(&engine->open_lock);
	if (!engine->contexts[index] && !engine->has_failed[index] &&
	    context_open(engine, device, &fault)) {
		engine->has_failed[index] = true;
		NPU_FALLBACK(no_port, FI_LOG_DOMAIN,
			     "no %s on %s, so what SDMA cannot reach is "
			     "staged through the host: %s\n",
			     npu_path_names[base->ops->path], device->desc.name,
			     fault.text);
	}
	return engine->contexts[index];
}

static void engine_free(struct rdma_engine *engine)
{
	for (size_t i = 0; i < NPU_DEVICES_MAX; i++) {
		if (engine->contexts[i])
			context_close(engine->contexts[i]);
	}
	for (size_t i = 0; i < RDMA_REGION_LOCKS; i++)
		pthread_mutex_destroy(&engine->region_locks[i].mutex);
	pthread_mutex_destroy(&engine->exposed_lock);
	pthread_mutex_destroy(&engine->open_lock);
	npu_hash_destroy(&engine->exposed);
	free(engine);
}

int npu_rdma_open(const struct npu_engine_env *env,
		  const struct npu_engine_ops *ops,
		  const struct rdma_driver *driver, struct npu_engine **opened)
{
	struct rdma_engine *engine;
	struct npu_fault fault;
	int ret;

	if (driver->socs &&
	    !npu_feature_enabled(env->options, driver->feature)) {
		NPU_INFO(FI_LOG_DOMAIN,
			 "no %s: FI_NPU_ENABLE does not name it\n",
			 npu_path_names[ops->path]);
		return -FI_ENODEV;
	}
	engine = calloc(1, sizeof(*engine));
	if (!engine)
		return -FI_ENOMEM;
	engine->base = (struct npu_engine){.ops = ops, .devices = env->devices};
	engine->driver = driver;
	engine->env = *env;
	pthread_mutex_init(&engine->open_lock, NULL);
	pthread_mutex_init(&engine->exposed_lock, NULL);
	for (size_t i = 0; i < RDMA_REGION_LOCKS; i++)
		pthread_mutex_init(&engine->region_locks[i].mutex, NULL);
	ret = driver->socs ? 0 : context_open(engine, NULL, &fault);
	if (!ret)
		ret = npu_rdma_serve(engine);
	if (ret)
		engine_free(engine);
	else
		*opened = &engine->base;
	return ret;
}

void npu_rdma_close(struct npu_engine *engine)
{
	npu_rdma_stop_serving(rdma_engine_of(engine));
	engine_free(rdma_engine_of(engine));
}

int npu_rdma_queue_open(struct npu_engine_queue *base)
{
	struct rdma_queue *queue = rdma_queue_of(base);

	npu_pool_init(&queue->works, sizeof(struct rdma_work));
	npu_list_init(&queue->active);
	npu_list_init(&queue->finished);
	return 0;
}

void npu_rdma_queue_close(struct npu_engine_queue *base)
{
	struct rdma_queue *queue = rdma_queue_of(base);

	npu_assert(npu_list_empty(&queue->active) && !base->busy);
	npu_port_close_streams(queue);
	npu_slots_close(&queue->bounce);
	npu_pool_destroy(&queue->works);
}
