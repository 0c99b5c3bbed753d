/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory on an NPU's own port: registered on first use, and imported by token.
 */
#include "device/hccp/library.h"
#include "engine/rdma/onboard.h"
#include "util/log.h"
#include <stdlib.h>

#define STATE_OF(engine, object) \
	((object)->state[NPU_ENGINE_SLOT((engine)->ops->path)])

/* Two registrations, as closing must stop peers at once but not our moves. */
struct region {
	struct npu_onboard_memory *exposed;
	struct npu_onboard_memory *own;
};

int npu_onboard_memory_new(struct npu_onboard *onboard,
			   const struct npu_local *local,
			   struct npu_onboard_memory **registered,
			   struct npu_fault *fault)
{
	struct npu_onboard_memory *memory = calloc(1, sizeof(*memory));
	int ret;

	if (!memory)
		return npu_fail(fault, -FI_ENOMEM, "out of memory");
	ret = onboard->driver->register_memory(
		onboard->port, local, &memory->segment, &memory->key, fault);
	if (ret) {
		free(memory);
		return ret;
	}
	memory->users = 1;
	*registered = memory;
	return 0;
}

void npu_onboard_memory_put(struct npu_onboard *onboard,
			    struct npu_onboard_memory *memory)
{
	bool is_last;

	if (!memory)
		return;
	pthread_mutex_lock(&onboard->lock);
	is_last = !--memory->users;
	pthread_mutex_unlock(&onboard->lock);
	if (is_last) {
		onboard->driver->deregister(onboard->port, &memory->segment);
		free(memory);
	}
}

static struct npu_onboard_memory *try_to_register(struct npu_onboard *onboard,
						  const struct npu_local *local)
{
	struct npu_onboard_memory *memory = NULL;
	struct npu_fault fault;

	if (npu_onboard_memory_new(onboard, local, &memory, &fault))
		NPU_WARN_ONCE(FI_LOG_MR,
			      "%s cannot register %zu bytes, which are staged "
			      "through the host: %s\n",
			      npu_onboard_name(onboard), local->len,
			      fault.text);
	return memory;
}

/* With the lock. A failure leaves no state behind. */
static struct npu_onboard_memory *
memory_of(struct npu_onboard *onboard, struct npu_local *local, bool for_peers)
{
	const struct npu_local range = {.addr = local->addr,
					.len = local->len,
					.access =
						for_peers ? local->access : 0};
	struct region *known = STATE_OF(onboard->engine, local);
	struct region *region = known ? known : calloc(1, sizeof(*region));
	struct npu_onboard_memory **memory;

	if (!region)
		return NULL;
	memory = for_peers ? &region->exposed : &region->own;
	if (*memory)
		return *memory;
	*memory = try_to_register(onboard, &range);
	if (!*memory) {
		if (!known)
			free(region);
		return NULL;
	}
	if (for_peers)
		npu_hash_insert(&onboard->exposed, &(*memory)->exposed,
				++onboard->last_serial);
	STATE_OF(onboard->engine, local) = region;
	return *memory;
}

struct npu_onboard_memory *npu_onboard_memory_get(struct npu_onboard *onboard,
						  const struct npu_move *move)
{
	const struct npu_local buffer = {.addr = move->buf, .len = move->len};
	struct npu_onboard_memory *memory;

	if (!move->region)
		return try_to_register(onboard, &buffer);
	pthread_mutex_lock(&onboard->lock);
	memory = memory_of(onboard, move->region, false);
	if (memory)
		memory->users++;
	pthread_mutex_unlock(&onboard->lock);
	return memory;
}

bool npu_onboard_is_exposed(struct npu_onboard *onboard, uint64_t serial)
{
	bool found;

	pthread_mutex_lock(&onboard->lock);
	found = npu_hash_find(&onboard->exposed, serial);
	pthread_mutex_unlock(&onboard->lock);
	return found;
}

int npu_onboard_expose(struct npu_engine *engine, struct npu_local *local,
		       struct npu_rkey *token)
{
	struct npu_onboard *onboard = npu_onboard_get(engine, local->device);
	struct npu_onboard_memory *memory;
	struct npu_onboard_token body;

	if (!onboard)
		return local->device ? -FI_ENODEV : -FI_EOPNOTSUPP;
	pthread_mutex_lock(&onboard->lock);
	memory = memory_of(onboard, local, true);
	pthread_mutex_unlock(&onboard->lock);
	if (!memory)
		return -FI_EIO;
	body = (struct npu_onboard_token){memory->exposed.key, local->access,
					  local->device->desc.id.physical,
					  memory->key};
	npu_onboard_pack(token, &body);
	return 0;
}

void npu_onboard_conceal(struct npu_engine *engine, struct npu_local *local)
{
	struct npu_onboard *onboard = npu_onboard_get(engine, local->device);
	struct region *region;

	pthread_mutex_lock(&onboard->lock);
	region = STATE_OF(engine, local);
	STATE_OF(engine, local) = NULL;
	if (region->exposed)
		npu_hash_remove(&onboard->exposed, &region->exposed->exposed);
	pthread_mutex_unlock(&onboard->lock);
	npu_onboard_memory_put(onboard, region->exposed);
	npu_onboard_memory_put(onboard, region->own);
	free(region);
}

int npu_onboard_bind(struct npu_engine_queue *queue, struct npu_remote *remote,
		     const struct npu_rkey *token)
{
	struct npu_onboard *onboard =
		npu_onboard_get(queue->engine, remote->device);
	struct npu_onboard_import *import;
	struct npu_onboard_token body;
	struct npu_fault fault;

	if (!onboard)
		return -FI_EOPNOTSUPP;
	import = calloc(1, sizeof(*import));
	if (!import)
		return -FI_ENOMEM;
	npu_onboard_unpack(token, &body);
	if (onboard->driver->import(onboard->port, &body.key, &import->segment,
				    &fault)) {
		NPU_WARN_ONCE(FI_LOG_MR,
			      "%s cannot import memory of %s, which is staged "
			      "through the host: %s\n",
			      npu_onboard_name(onboard),
			      npu_addr_text(&remote->peer->addr).str,
			      fault.text);
		free(import);
		return -FI_EIO;
	}
	import->onboard = onboard;
	import->physical = (unsigned int) body.physical;
	import->serial = body.serial;
	import->access = body.access;
	STATE_OF(queue->engine, remote) = import;
	return 0;
}

void npu_onboard_unbind(struct npu_engine_queue *queue,
			struct npu_remote *remote)
{
	struct npu_onboard_import *import = STATE_OF(queue->engine, remote);
	struct npu_onboard *onboard = import->onboard;

	if (onboard->driver->unimport)
		onboard->driver->unimport(onboard->port, &import->segment);
	free(import);
	STATE_OF(queue->engine, remote) = NULL;
}
