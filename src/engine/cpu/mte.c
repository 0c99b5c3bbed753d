/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Loads and stores on mapped memory. On device memory only a kernel can issue
 * them, so there this engine reports reach and moves nothing.
 */
#include "engine/engine.h"
#include <rdma/fi_ext_npu.h>

static bool mte_reaches(struct npu_engine *engine, const struct npu_addr *peer,
			bool same_host)
{
	return same_host ||
	       npu_device_may_map(npu_devices_sample(engine->devices),
				  &peer->device, same_host);
}

static bool mte_joins(struct npu_engine *engine,
		      const struct npu_device_desc *ours,
		      const struct npu_device_id *theirs, bool same_host)
{
	return same_host || npu_device_can_map(&ours->id, theirs, same_host);
}

static bool mte_takes(struct npu_engine *engine,
		      const struct npu_remote *remote,
		      const struct npu_move *move)
{
	return remote->memory == NPU_MEM_HOST && move->memory == NPU_MEM_HOST;
}

static ssize_t mte_move(struct npu_engine_queue *queue,
			struct npu_remote *remote, const struct npu_move *move,
			struct npu_job *job)
{
	if (move->kind == NPU_MOVE_PUT)
		memcpy(remote->mapped + move->offset, move->buf, move->len);
	else
		memcpy(move->buf, remote->mapped + move->offset, move->len);
	return (ssize_t) move->len;
}

const struct npu_engine_ops npu_mte_engine = {
	.path = NPU_PATH_MTE,
	.reach = FI_NPU_REACH_MTE,
	.kind = NPU_ENGINE_MAPPED,
	.memory = NPU_MEM_HOST,
	.reaches = mte_reaches,
	.joins = mte_joins,
	.takes = mte_takes,
	.move = mte_move,
};
