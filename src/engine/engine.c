/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "engine/engine.h"
#include "engine/rdma/hccp.h"
#include "engine/rdma/roce.h"
#include "engine/rdma/udma.h"
#include "util/log.h"

const struct npu_engine_ops *const npu_engines[] = {
	&npu_mte_engine,
	&npu_cma_engine,
	&npu_sdma_engine,
	&npu_hccp_engine,
	&npu_udma_engine,
	&npu_roce_engine,
	NULL,
};

struct npu_engine_queue *npu_engine_queue_open(struct npu_engine *engine)
{
	const struct npu_engine_ops *ops = engine->ops;
	struct npu_engine_queue *queue =
		npu_alloc_apart(ops->queue_size ?: sizeof(*queue));
	int ret = -FI_ENOMEM;

	if (queue) {
		queue->engine = engine;
		ret = ops->queue_open ? ops->queue_open(queue) : 0;
	}
	if (!ret)
		return queue;
	NPU_FALLBACK(no_engine, FI_LOG_EP_DATA,
		     "an endpoint does without the %s engine: %s\n",
		     npu_path_names[ops->path], fi_strerror(-ret));
	free(queue);
	return NULL;
}

void npu_engine_queue_close(struct npu_engine_queue *queue)
{
	npu_assert(!queue->busy);
	if (queue->engine->ops->queue_close)
		queue->engine->ops->queue_close(queue);
	free(queue);
}
