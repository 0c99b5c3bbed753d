/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/source.h"
#include "ctl/handoff.h"
#include "hybm/slice.h"
#include "hybm/staging.h"
#include "util/log.h"

/* Pinning host memory for one transfer does not pay below this. */
#define TEMP_REG_MIN (64 * NPU_KIB)

/* Until the peer has said where it receives, it is worth a try. */
static bool may_join(struct npu_hybm_peer *peer, struct npu_engine *engine,
		     struct npu_device *device)
{
	return !device || !engine->ops->joins ||
	       peer->device.soc == NPU_SOC_NONE ||
	       engine->ops->joins(engine, &device->desc, &peer->device,
				  npu_addr_may_share_host(&peer->base.via->addr,
							  &peer->base.addr));
}

/* Whether the engine would fetch such memory into a buffer of the same kind. */
static bool would_take(struct npu_hybm_peer *peer, struct npu_engine *engine,
		       size_t len, struct npu_device *device)
{
	enum npu_memory memory = npu_memory_on(device);
	struct npu_remote remote = {
		.peer = &peer->base, .len = len, .memory = memory};
	struct npu_move move = {.kind = NPU_MOVE_GET,
				.len = len,
				.total = len,
				.memory = memory,
				.device = device};

	return peer->paths & 1U << engine->ops->path &&
	       engine->ops->takes(engine, &remote, &move) &&
	       may_join(peer, engine, device);
}

static struct npu_local *
register_temporarily(struct npu_hybm_worker *worker, struct npu_engine *engine,
		     uint64_t hint, void *addr, size_t len,
		     struct npu_device *device, struct npu_rkey *rkey)
{
	bool pays = device || len >= TEMP_REG_MIN;
	struct npu_local *temp_reg = pays ? malloc(sizeof(*temp_reg)) : NULL;
	struct npu_slice *slice;

	if (!temp_reg)
		return NULL;
	slice = npu_slice_hinted(worker, hint, addr, len);
	*temp_reg = (struct npu_local){.addr = addr,
				       .len = len,
				       .memory = npu_memory_on(device),
				       .device = device,
				       .access = FI_REMOTE_READ,
				       .is_temporary = true,
				       .parent = slice ? &slice->local : NULL};
	*rkey = (struct npu_rkey){0};
	if (!engine->ops->expose(engine, temp_reg, rkey))
		return temp_reg;
	free(temp_reg);
	return NULL;
}

static bool may_be_pinned(const void *addr)
{
	if (!npu_is_known_unpinnable(addr))
		return true;
	NPU_FALLBACK(no_cma, FI_LOG_EP_DATA,
		     "peers do not fetch from %p, as the kernel cannot pin a "
		     "driver's memory\n",
		     addr);
	return false;
}

void npu_source_describe(struct npu_hybm_peer *peer, uint64_t hint, void *addr,
			 size_t len, struct npu_device *device,
			 struct npu_source *source, struct npu_local **temp_reg)
{
	const struct npu_engine_ops *ops;
	struct npu_slice_info slice;

	memset(source, 0, offsetof(struct npu_source, rkey));
	source->memory = (uint8_t) npu_memory_on(device);
	npu_hybm_peer_refresh(peer);
	if (temp_reg)
		*temp_reg = NULL;
	for (struct npu_engine **engine = peer->hybm->engines;
	     *engine && !source->kind; engine++) {
		ops = (*engine)->ops;
		if ((ops->kind == NPU_ENGINE_BY_RKEY && !temp_reg) ||
		    !would_take(peer, *engine, len, device) ||
		    (ops->kind == NPU_ENGINE_BY_ADDRESS &&
		     !may_be_pinned(addr)))
			continue;
		source->path = (uint8_t) ops->path;
		if (ops->kind == NPU_ENGINE_BY_ADDRESS) {
			source->kind = NPU_SOURCE_ADDRESS;
		} else if (ops->kind == NPU_ENGINE_BY_RKEY) {
			*temp_reg = register_temporarily(peer->worker, *engine,
							 hint, addr, len,
							 device, &source->rkey);
			source->kind =
				*temp_reg ? NPU_SOURCE_RKEY : NPU_SOURCE_NONE;
		} else if ((device || peer->base.same_host) &&
			   npu_slice_locate(peer->worker, hint, addr, len,
					    &slice) &&
			   npu_slice_maps(&slice, (uintptr_t) addr - slice.addr,
					  len) &&
			   (!device ||
			    npu_slice_is_current(peer->hybm, slice.id, addr,
						 len))) {
			source->kind = NPU_SOURCE_SLICE;
			source->slice = slice.id;
		} else if (device) {
			/* Exported staging serves a peer that can map better
			 * than a network does. */
			break;
		}
	}
	if (source->kind)
		source->addr = (uintptr_t) addr;
}

bool npu_source_describe_to_cpu(struct npu_hybm_peer *peer, uint64_t hint,
				void *addr, size_t len,
				struct npu_source *source)
{
	struct npu_engine *engine = peer->hybm->by_address;

	if (atomic_load_explicit(&peer->hybm->has_backings,
				 memory_order_relaxed)) {
		npu_source_describe(peer, hint, addr, len, NULL, source, NULL);
		return npu_source_is_for_cpu(source);
	}
	if (!engine || npu_is_known_unpinnable(addr) ||
	    !would_take(peer, engine, len, NULL))
		return false;
	memset(source, 0, offsetof(struct npu_source, rkey));
	source->addr = (uintptr_t) addr;
	source->kind = NPU_SOURCE_ADDRESS;
	source->memory = NPU_MEM_HOST;
	source->path = (uint8_t) engine->ops->path;
	return true;
}

void npu_source_withdraw(struct npu_hybm *hybm, struct npu_local *temp_reg)
{
	npu_local_conceal(hybm, temp_reg);
	free(temp_reg);
}

bool npu_source_could_be_staged(struct npu_hybm_peer *peer,
				struct npu_device *device)
{
	npu_hybm_peer_refresh(peer);
	for (struct npu_engine **engine = peer->hybm->engines; *engine;
	     engine++) {
		if (would_take(peer, *engine, NPU_STAGING_SIZE, device))
			return true;
	}
	return false;
}

static int import_slice(struct npu_hybm_peer *peer,
			const struct npu_source *source, size_t len,
			struct npu_import **import, uint64_t *offset)
{
	int ret = npu_import_get(
		peer, (struct npu_slice_ref){source->slice, true}, import);

	if (ret)
		return ret == -FI_EAGAIN ? ret : -FI_EOPNOTSUPP;
	*offset = source->addr - (*import)->info.addr;
	if (npu_range_fits(*offset, len, (*import)->info.len))
		return 0;
	npu_import_put(*import);
	*import = NULL;
	return -FI_EOPNOTSUPP;
}

int npu_source_import(struct npu_hybm_peer *peer,
		      const struct npu_source *source, size_t len,
		      struct npu_device *device, struct npu_import **imported,
		      uint64_t *offset)
{
	struct npu_engine *engine = npu_hybm_engine(peer->hybm, source->path);
	struct npu_engine_queue *queue;
	struct npu_import *import;
	int ret;

	if (source->kind == NPU_SOURCE_SLICE)
		return import_slice(peer, source, len, imported, offset);
	if (!engine ||
	    !(source->kind == NPU_SOURCE_ADDRESS ?
		      engine->ops->kind == NPU_ENGINE_BY_ADDRESS :
		      source->kind == NPU_SOURCE_RKEY &&
			      engine->ops->kind == NPU_ENGINE_BY_RKEY))
		return -FI_EOPNOTSUPP;
	ret = npu_hybm_peer_attach(peer);
	if (ret)
		return ret == -FI_EAGAIN ? ret : -FI_EOPNOTSUPP;
	queue = npu_hybm_queue(peer->worker, engine);
	import = queue ? npu_import_new(peer) : NULL;
	if (!import)
		return -FI_EOPNOTSUPP;
	import->remote.addr = source->addr;
	import->remote.len = len;
	import->remote.memory = source->memory ? NPU_MEM_DEVICE : NPU_MEM_HOST;
	import->remote.device = source->memory ? device : NULL;
	import->refused = ~(1U << source->path);
	if (source->kind == NPU_SOURCE_RKEY &&
	    engine->ops->bind(queue, &import->remote, &source->rkey)) {
		npu_import_put(import);
		return -FI_EOPNOTSUPP;
	}
	*imported = import;
	*offset = 0;
	return 0;
}

bool npu_pulls_add(struct npu_pulls *pulls, const struct npu_hybm_peer *peer,
		   const struct npu_source *source, void *buf, size_t len)
{
	const struct npu_engine *engine = peer->hybm->by_address;

	if (pulls->count == NPU_PULLS_MAX ||
	    source->kind != NPU_SOURCE_ADDRESS ||
	    source->memory != NPU_MEM_HOST || !engine ||
	    engine->ops->path != source->path)
		return false;
	pulls->ours[pulls->count] = (struct iovec){buf, len};
	pulls->theirs[pulls->count++] =
		(struct iovec){(void *) (uintptr_t) source->addr, len};
	pulls->len += len;
	return true;
}

bool npu_pulls_run(const struct npu_pulls *pulls, struct npu_hybm_peer *peer)
{
	struct npu_engine *engine = peer->hybm->by_address;
	ssize_t moved;

	if (!(peer->paths & 1U << engine->ops->path) || !peer->ctlseg ||
	    npu_hybm_peer_enter(peer, NULL))
		return false;
	moved = engine->ops->gather(&peer->base, pulls->ours, pulls->theirs,
				    pulls->count);
	npu_hybm_peer_leave(peer);
	if (moved != (ssize_t) pulls->len || !npu_hybm_peer_outlived_copy(peer))
		return false;
	peer->worker->bytes[engine->ops->path] += pulls->len;
	return true;
}

bool npu_import_is_addressable(const struct npu_import *import)
{
	const struct npu_hybm_peer *peer = import->peer;
	const struct npu_engine *engine = peer->hybm->by_address;

	return engine && peer->ctlseg &&
	       import->remote.memory == NPU_MEM_HOST &&
	       peer->paths & ~(peer->base.lost_paths | import->refused) &
		       1U << engine->ops->path;
}

bool npu_import_copy(struct npu_import *import, const struct npu_move *move)
{
	struct npu_hybm_peer *peer = import->peer;
	const struct npu_engine_ops *ops = peer->hybm->by_address->ops;
	ssize_t moved;

	if (npu_hybm_peer_enter(peer, import))
		return false;
	moved = ops->move(NULL, &import->remote, move, NULL);
	npu_hybm_peer_leave(peer);
	if (moved == -FI_EOPNOTSUPP)
		import->refused |= 1U << ops->path;
	if (moved != (ssize_t) move->len)
		return false;
	peer->worker->bytes[ops->path] += move->len;
	return true;
}

static bool move_all(struct npu_import *import, uint64_t offset,
		     struct npu_move move, uint64_t ticket)
{
	struct npu_job job = {0};
	ssize_t moved;

	for (move.offset += offset; move.len; move.len -= (size_t) moved) {
		if (!npu_handoff_is_held(&import->peer->ep->handoff, ticket))
			return false;
		moved = npu_import_move(import, &move, &job);
		if (moved < 0)
			return false;
		move.buf = (char *) move.buf + moved;
		move.offset += (size_t) moved;
	}
	return true;
}

bool npu_source_help(struct npu_hybm_peer *peer,
		     const struct npu_source *source, uint64_t ticket,
		     const struct npu_move *move)
{
	struct npu_import *import;
	uint64_t offset;
	bool is_taken;

	if (!npu_source_is_for_cpu(source) ||
	    npu_source_import(peer, source, move->total, NULL, &import,
			      &offset))
		return false;
	/* Only the CPU's engines have finished when they return. */
	is_taken = peer->ctlseg &&
		   (source->kind == NPU_SOURCE_ADDRESS ||
		    (!npu_import_map(import) && import->direct)) &&
		   npu_handoff_take(&peer->ep->handoff, ticket);
	if (is_taken)
		npu_handoff_end(&peer->ep->handoff, ticket,
				move_all(import, offset, *move, ticket));
	npu_import_put(import);
	return is_taken;
}
