/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Picks the device and the engine for a move on an import, and starts it. */
#include "hybm/import_map.h"
#include "hybm/slice.h"
#include "util/log.h"
#include "util/memcheck.h"

static int bind_rkey(struct npu_import *import, struct npu_engine_queue *queue)
{
	const struct npu_engine *engine = queue->engine;
	struct npu_expose_request body = {import->info.id, engine->ops->path};
	struct npu_rkey rkey;
	int ret;

	if (import->remote.state[NPU_ENGINE_SLOT(body.path)])
		return 0;
	npu_import_call_for(import, engine->ops->path);
	ret = npu_hybm_peer_ask(import->peer, &import->call, NPU_SERVICE_EXPOSE,
				&body, sizeof(body));
	if (ret == -FI_EAGAIN)
		return ret;
	if (!ret) {
		npu_message_get(&import->call->reply, &rkey);
		ret = engine->ops->bind(queue, &import->remote, &rkey);
	}
	npu_call_end(&import->call);
	if (!ret || ret == -ESTALE)
		return ret;
	NPU_FALLBACK(no_rkey, FI_LOG_MR,
		     "the %s engine cannot address a region of %s: %s\n",
		     npu_path_names[body.path],
		     npu_addr_text(&import->peer->base.addr).str,
		     fi_strerror(-ret));
	import->refused |= 1U << body.path;
	if (ret == -FI_ENODEV)
		import->peer->base.lost_paths |= 1U << body.path;
	return -FI_EOPNOTSUPP;
}

/* Tells the peer that a device of ours may be using its memory. The release in
 * npu_hybm_peer_leave publishes this. */
static void set_async_hazard(const struct npu_hybm_peer *peer)
{
	struct npu_hybm_worker *worker = peer->worker;

	worker->async_hazards |=
		npu_hazard_bit(peer->base.addr.id >> NPU_SERIAL_BITS);
	atomic_store_explicit(&worker->via->shared->async_hazards,
			      worker->async_hazards, memory_order_release);
}

/* Has the engine do or start one piece, unless the owner has closed. */
static ssize_t move_piece(struct npu_engine_queue *queue,
			  struct npu_import *import, struct npu_remote *remote,
			  struct npu_move move, struct npu_job *job)
{
	struct npu_hybm_peer *peer = import->peer;
	const struct npu_engine_ops *ops = queue->engine->ops;
	ssize_t ret = npu_hybm_peer_enter(peer, import);

	if (ret)
		return ret;
	if (!ops->is_async)
		move.len = npu_min(move.len, NPU_HAZARD_PIECE);
	move.has_more |= peer->worker->gathers;
	ret = ops->move(queue, remote, &move, job);
	peer->worker->is_holding |= move.has_more && queue->busy;
	peer->worker->busy |= queue->busy > 0;
	if (queue->busy && ops->kind == NPU_ENGINE_MAPPED)
		set_async_hazard(peer);
	npu_hybm_peer_leave(peer);
	if (ret > 0 && queue->busy && move.kind == NPU_MOVE_GET &&
	    move.memory == NPU_MEM_HOST)
		npu_mark_initialized(move.buf, (size_t) ret);
	return ret;
}

/* Moves on device memory start under the lock, as the owner may revoke it. */
static ssize_t move_mapped(struct npu_engine_queue *queue,
			   struct npu_import *import,
			   const struct npu_move *move, struct npu_job *job)
{
	struct npu_hybm_worker *worker = import->peer->worker;
	struct npu_remote remote = import->remote;
	struct npu_move part = *move;
	struct npu_slice_info local;
	struct npu_block block;
	ssize_t ret = npu_import_map_at(import, move->offset, &block);

	if (ret)
		return ret;
	if (!npu_slice_maps(&import->info, move->offset, move->len))
		return -FI_EOPNOTSUPP;
	if (remote.memory == NPU_MEM_HOST)
		return move_piece(queue, import, &import->remote, part, job);
	remote.mapped = block.mapped;
	remote.allocation = block.mapping;
	part.len = npu_min(move->len,
			   block.range.end - (remote.addr + move->offset));
	/* Only a move in a batch has a neighbour to be merged with. */
	if (part.memory == NPU_MEM_DEVICE &&
	    (part.has_more || worker->gathers || worker->is_holding) &&
	    npu_slice_locate(worker, 0, part.buf, part.len, &local))
		part.slice = local.id;
	npu_guard(&worker->mapping_lock);
	if (block.mapping->revoked || !npu_import_is_current(import->first))
		return -ESTALE;
	return move_piece(queue, import, &remote, part, job);
}

static ssize_t move_by(struct npu_engine *engine, struct npu_import *import,
		       const struct npu_move *move, struct npu_job *job)
{
	struct npu_engine_queue *queue =
		npu_hybm_queue(import->peer->worker, engine);
	int ret;

	if (!queue)
		return -FI_EOPNOTSUPP;
	if (engine->ops->kind == NPU_ENGINE_MAPPED)
		return move_mapped(queue, import, move, job);
	ret = engine->ops->kind == NPU_ENGINE_BY_RKEY ?
		      bind_rkey(import, queue) :
		      0;
	return ret ? ret :
		     move_piece(queue, import, &import->remote, *move, job);
}

/* Those of the NPU's own ports that may reach the peer. */
static unsigned int port_paths(const struct npu_hybm_peer *peer)
{
	return peer->paths & ~peer->base.lost_paths &
	       peer->hybm->paths_of[NPU_ENGINE_BY_RKEY][NPU_MEM_DEVICE];
}

/* The import that serves one of our devices; NULL if there can be none. */
static struct npu_import *for_device(struct npu_import *first,
				     struct npu_device *device)
{
	struct npu_import *import;

	if (!device || !device->has_memory)
		return NULL;
	/* Host memory is mapped for no device, and bound by siblings alone. */
	if (!first->remote.device && first->remote.memory == NPU_MEM_DEVICE)
		first->remote.device = device;
	for (import = first; import; import = import->sibling) {
		if (import->remote.device == device)
			return import;
	}
	/* An rkey that came in a message is bound once. */
	import = first->resolved ? npu_import_new(first->peer) : NULL;
	if (!import)
		return NULL;
	import->info = first->info;
	import->remote.addr = first->remote.addr;
	import->remote.len = first->remote.len;
	import->remote.memory = first->remote.memory;
	if (first->remote.memory == NPU_MEM_HOST)
		import->refused = ~port_paths(first->peer);
	import->remote.device = device;
	import->first = first;
	import->sibling = first->sibling;
	first->sibling = import;
	return import;
}

static bool was_tried(const struct npu_import *import,
		      const struct npu_device *device)
{
	while (import && import->remote.device != device)
		import = import->sibling;
	return import;
}

/*
 * A device of ours must copy between host memory and a peer's device. Picks one
 * that has not failed to map the memory. It opens one only for RMA, where the
 * fallback would need the target to make progress.
 */
static struct npu_device *device_to_copy_by(const struct npu_import *first)
{
	struct npu_devices *devices = first->peer->hybm->devices;
	struct npu_device *device;

	if (!(first->peer->paths &
	      first->peer->hybm->paths_of[NPU_ENGINE_MAPPED][NPU_MEM_DEVICE]))
		return NULL;
	for (const struct npu_import *at = first; at; at = at->sibling) {
		if (at->remote.device && !at->unmappable)
			return at->remote.device;
	}
	if (!npu_devices_current(devices) && !npu_devices_in_use(devices) &&
	    first->is_by_key)
		npu_devices_try_home(devices);
	for (size_t i = 0; i < NPU_DEVICES_MAX; i++) {
		device = devices->opened[i];
		if (device && !was_tried(first, device))
			return device;
	}
	return NULL;
}

int npu_import_pin(struct npu_import *first, char **mapped)
{
	struct npu_hybm_peer *peer = first->peer;
	struct npu_devices *devices = peer->hybm->devices;
	struct npu_import *import = first;
	int ret;

	/* The pointer must be good for the whole region. */
	if (!npu_hybm_peer_may_map(peer) || first->info.trimmed ||
	    first->info.backing == NPU_MANY_BACKINGS)
		return -FI_EOPNOTSUPP;
	if (first->remote.memory == NPU_MEM_DEVICE)
		import = for_device(first, npu_devices_try_home(devices) ?:
						   npu_devices_in_use(devices));
	ret = import ? npu_import_map(import) : -FI_EOPNOTSUPP;
	if (ret)
		return ret;
	first->pinned = true;
	*mapped = import->remote.mapped;
	return 0;
}

static ssize_t offer_to_engines(struct npu_import *import,
				const struct npu_move *move,
				struct npu_job *job)
{
	struct npu_hybm_peer *peer = import->peer;
	struct npu_hybm *hybm = peer->hybm;
	struct npu_engine *only =
		move->kind == NPU_MOVE_ATOMIC ?
			npu_hybm_atomic_engine(hybm, move->datatype,
					       import->remote.memory) :
			NULL;
	ssize_t ret = -FI_EOPNOTSUPP;
	enum npu_path path;

	for (struct npu_engine **engine = hybm->engines;
	     *engine && ret == -FI_EOPNOTSUPP; engine++) {
		path = (*engine)->ops->path;
		if (!(peer->paths & ~import->refused & 1U << path) ||
		    (move->kind == NPU_MOVE_ATOMIC && *engine != only) ||
		    !(*engine)->ops->takes(*engine, &import->remote, move))
			continue;
		ret = move_by(*engine, import, move, job);
		/* The kernel cannot pin this region, and never will. */
		if (ret == -FI_EOPNOTSUPP &&
		    (*engine)->ops->kind == NPU_ENGINE_BY_ADDRESS &&
		    import->info.addr)
			import->refused |= 1U << path;
		if (ret > 0)
			peer->worker->bytes[path] += (size_t) ret;
	}
	return ret;
}

/* For RMA with host memory at one end, which would otherwise wait for the
 * target. */
static ssize_t offer_to_ports(struct npu_import *import,
			      const struct npu_move *move, struct npu_job *job)
{
	struct npu_devices *devices = import->peer->hybm->devices;
	struct npu_move placed = *move;
	struct npu_import *serving;

	if (!import->is_by_key || !port_paths(import->peer) ||
	    move->kind == NPU_MOVE_ATOMIC ||
	    (!move->device && move->total > NPU_PORT_BOUNCE))
		return -FI_EOPNOTSUPP;
	if (!placed.device)
		placed.device = import->remote.device;
	if (!placed.device)
		placed.device = npu_devices_current(devices) ?:
					npu_devices_in_use(devices);
	if (!placed.device)
		placed.device = npu_devices_try_home(devices);
	serving = for_device(import, placed.device);
	return serving ? offer_to_engines(serving, &placed, job) :
			 -FI_EOPNOTSUPP;
}

static ssize_t move_on_host(struct npu_import *import,
			    const struct npu_move *move, struct npu_job *job)
{
	ssize_t ret = offer_to_engines(import, move, job);

	if (ret != -FI_EOPNOTSUPP || move->memory == NPU_MEM_HOST ||
	    !import->is_by_key)
		return ret;
	ret = offer_to_ports(import, move, job);
	if (ret == -FI_EOPNOTSUPP)
		NPU_FALLBACK(unreached_host_memory, FI_LOG_EP_DATA,
			     "accesses from a device to host memory of %s need "
			     "its progress, as that memory is not shared here, "
			     "like mem_alloc's, and no NPU port reaches it\n",
			     npu_addr_text(&import->peer->base.addr).str);
	return ret;
}

static ssize_t move_on_device(struct npu_import *import,
			      const struct npu_move *move, struct npu_job *job)
{
	struct npu_move placed = *move;
	struct npu_import *serving;
	ssize_t ret;

	do {
		placed.device =
			move->device ? move->device : device_to_copy_by(import);
		serving = for_device(import, placed.device);
		if (!serving)
			return move->device ? -FI_EOPNOTSUPP :
					      offer_to_ports(import, move, job);
		ret = offer_to_engines(serving, &placed, job);
	} while (ret == -FI_EOPNOTSUPP && !move->device && serving->unmappable);
	return ret;
}

ssize_t npu_import_move(struct npu_import *import, const struct npu_move *move,
			struct npu_job *job)
{
	if (!npu_import_is_current(import))
		return -ESTALE;
	/* A dead peer's pid may be somebody else's by now. */
	if (import->peer->ctlseg && !npu_hybm_peer_is_alive(import->peer))
		return -FI_ECONNRESET;
	return import->remote.memory == NPU_MEM_HOST ?
		       move_on_host(import, move, job) :
		       move_on_device(import, move, job);
}
