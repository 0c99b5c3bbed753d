/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/import.h"
#include "hybm/import_map.h"
#include "hybm/slice.h"
#include "util/copy.h"
#include "util/log.h"
#include "util/memcheck.h"
#include <sys/syscall.h>
#include <unistd.h>

/* The most idle imports that one worker keeps. */
#define IMPORTS_MAX 131072
/* Each new import checks this many old ones, and drops those that closed. */
#define SWEEP 4

const _Atomic uint32_t npu_unchanging;

/* Such engines need no shared memory: a failing rkey shows a closed region. */
static bool all_use_rkeys(struct npu_hybm *hybm, unsigned int paths)
{
	const unsigned int *by_rkey = hybm->paths_of[NPU_ENGINE_BY_RKEY];

	return paths &&
	       !(paths & ~(by_rkey[NPU_MEM_HOST] | by_rkey[NPU_MEM_DEVICE]));
}

void npu_hybm_peer_init(struct npu_hybm_peer *peer,
			struct npu_hybm_worker *worker,
			const struct npu_addr *addr)
{
	struct npu_hybm *hybm = worker->hybm;
	const struct npu_ctl_ep *via = worker->via;
	const struct npu_device *latest = hybm->devices->latest;
	bool same_host = npu_addr_may_share_host(&via->addr, addr);
	unsigned int paths = npu_hybm_paths(hybm, addr, same_host);

	if (addr->port && all_use_rkeys(hybm, paths))
		same_host = false;
	*peer = (struct npu_hybm_peer){
		.base = {.addr = *addr, .same_host = same_host, .via = via},
		.hybm = hybm,
		.worker = worker,
		.paths = paths,
		.paths_as_of = latest,
	};
	npu_list_init(&peer->all);
}

void npu_hybm_peer_refresh(struct npu_hybm_peer *peer)
{
	const struct npu_device *latest = peer->hybm->devices->latest;
	struct npu_import *import;

	if (peer->paths_as_of == latest)
		return;
	/* Without the table we would not see such a key move to a device. */
	npu_list_foreach_safe (import, &peer->all, by_peer) {
		if (!peer->table && import->resolved &&
		    import->remote.memory == NPU_MEM_HOST)
			npu_import_drop(import);
	}
	/* Without a path there was no reason to attach. */
	peer->attached &= peer->paths != 0;
	peer->paths_as_of = latest;
	peer->paths = npu_hybm_paths(peer->hybm, &peer->base.addr,
				     peer->base.same_host);
}

static void unmap_table(struct npu_hybm_peer *peer)
{
	npu_table_close(peer->table);
	npu_ctlseg_put(&peer->hybm->ctl->peer_ctlsegs, peer->ctlseg);
	peer->table = NULL;
	peer->ctlseg = NULL;
}

void npu_hybm_peer_reset(struct npu_hybm_peer *peer)
{
	struct npu_engine_queue **queues = peer->worker->queues;
	struct npu_addr addr = peer->base.addr;
	struct npu_import *import;

	npu_list_foreach_safe (import, &peer->all, by_peer)
		npu_import_drop(import);
	for (size_t i = 0; i < NPU_ENGINE_COUNT; i++) {
		if (peer->base.state[i])
			queues[i]->engine->ops->forget(queues[i], &peer->base);
	}
	npu_hash_destroy(&peer->imports[0]);
	npu_hash_destroy(&peer->imports[1]);
	npu_call_free(peer->call);
	unmap_table(peer);
	npu_hybm_peer_init(peer, peer->worker, &addr);
}

int npu_hybm_peer_ask(struct npu_hybm_peer *peer, struct npu_call **call,
		      enum npu_service service, const void *body, size_t len)
{
	if (*call)
		return npu_call_poll(*call, 0);
	*call = npu_call_new(peer->base.via, &peer->base.addr, service,
			     peer->base.same_host ? NPU_ROUTE_LOCAL :
						    NPU_ROUTE_NETWORK);
	if (!*call)
		return -FI_ENOMEM;
	npu_copy((*call)->request.wire.body, body, len);
	if (service == NPU_SERVICE_ATTACH)
		npu_message_add_fd(&(*call)->request,
				   peer->hybm->ctl->ctlseg_fd);
	return npu_call_poll(*call, NPU_CALL_PATIENCE_MS);
}

/* 0 if the peer is in another pid namespace, where its thread id is no use. */
static pid_t service_thread_of(const struct npu_hybm_peer *peer)
{
	pid_t thread = npu_ctlseg_thread(peer->ctlseg);

	return syscall(SYS_tgkill, peer->base.pid, thread, 0) ? 0 : thread;
}

static int map_table(struct npu_hybm_peer *peer, const struct npu_call *call)
{
	struct npu_attach_body reply;
	int ret;

	npu_message_get(&call->reply, &reply);
	if (call->reply.fd_count != 2 || reply.ep_slot >= NPU_CTLSEG_EPS)
		return -EPROTO;
	ret = npu_ctlseg_get(&peer->hybm->ctl->peer_ctlsegs,
			     peer->base.addr.id >> NPU_SERIAL_BITS,
			     call->reply.fds[0], reply.ep_slot, &peer->ctlseg);
	if (!ret)
		ret = npu_table_open(call->reply.fds[1], &peer->table);
	if (ret) {
		unmap_table(peer);
		return ret;
	}
	peer->ep = &peer->ctlseg->eps[reply.ep_slot];
	peer->hazard = &peer->base.via->shared->hazard;
	peer->base.pid = call->pid;
	peer->base.thread = service_thread_of(peer);
	return 0;
}

int npu_hybm_peer_attach(struct npu_hybm_peer *peer)
{
	int ret;

	npu_hybm_peer_refresh(peer);
	if (!peer->attached && peer->paths && peer->base.same_host) {
		ret = npu_hybm_peer_ask(
			peer, &peer->call, NPU_SERVICE_ATTACH,
			&(struct npu_attach_body){peer->base.via->slot},
			sizeof(struct npu_attach_body));
		if (ret == -FI_EAGAIN)
			return ret;
		if (!ret)
			ret = map_table(peer, peer->call);
		npu_call_end(&peer->call);
		if (ret)
			NPU_FALLBACK(no_shared_memory, FI_LOG_EP_DATA,
				     "cannot share memory with %s: %s\n",
				     npu_addr_text(&peer->base.addr).str,
				     fi_strerror(-ret));
		/* These last: it is dead, another user's, in another network
		 * namespace or under a small ulimit -f. Others may pass. */
		if (ret == -FI_ECONNREFUSED || ret == -FI_EACCES ||
		    ret == -EFBIG) {
			peer->base.same_host = false;
			peer->paths = npu_hybm_paths(peer->hybm,
						     &peer->base.addr, false);
		} else if (ret) {
			return -FI_EOPNOTSUPP;
		}
	}
	peer->attached = true;
	if (peer->ctlseg && !npu_hybm_peer_is_alive(peer))
		return -FI_ECONNRESET;
	return peer->paths ? 0 : -FI_EOPNOTSUPP;
}

struct npu_import *npu_import_new(struct npu_hybm_peer *peer)
{
	/* One for each large message, and glibc's calloc takes a lock. */
	struct npu_import *import = malloc(sizeof(*import));

	if (import)
		*import = (struct npu_import){.witness = &npu_unchanging,
					      .users = 1,
					      .first = import,
					      .peer = peer,
					      .remote.peer = &peer->base};
	return import;
}

void npu_import_put(struct npu_import *import)
{
	struct npu_engine_queue **queues = import->peer->worker->queues;

	npu_assert(import->users);
	if (--import->users)
		return;
	for (size_t i = 0; i < NPU_ENGINE_COUNT; i++) {
		if (import->remote.state[i])
			queues[i]->engine->ops->unbind(queues[i],
						       &import->remote);
	}
	if (import->sibling)
		npu_import_put(import->sibling);
	npu_import_unmap(import);
	npu_call_free(import->call);
	npu_free_counted(import);
}

void npu_import_drop(struct npu_import *import)
{
	if (!import->cache)
		return;
	if (import->peer->recent == import)
		import->peer->recent = NULL;
	npu_hash_remove(import->cache, &import->node);
	import->cache = NULL;
	npu_list_remove(&import->by_peer);
	npu_list_remove(&import->by_age);
	npu_list_remove(&import->by_sweep);
	import->peer->worker->import_count--;
	import->peer->hybm->import_count--;
	npu_import_put(import);
}

static void mark_used(struct npu_hybm_worker *worker, struct npu_import *import)
{
	npu_list_remove(&import->by_age);
	npu_list_append(&worker->imports, &import->by_age);
}

/* A pointer given to the application stays mapped if the owner dies. */
static bool is_stale(const struct npu_import *import)
{
	return !npu_import_is_current(import) ||
	       (!import->pinned && import->peer->ctlseg &&
		!npu_hybm_peer_is_alive(import->peer));
}

static void sweep(struct npu_hybm_worker *worker)
{
	struct npu_import *import;

	for (size_t left = npu_min(worker->import_count, SWEEP); left; left--) {
		import = npu_list_first(&worker->unswept, struct npu_import,
					by_sweep);
		npu_list_remove(&import->by_sweep);
		npu_list_append(&worker->unswept, &import->by_sweep);
		if (is_stale(import))
			npu_import_drop(import);
	}
}

static bool has_too_many(const struct npu_hybm_worker *worker)
{
	return npu_exceeds_share(worker->import_count,
				 worker->hybm->import_count, IMPORTS_MAX);
}

static bool is_crowded(const struct npu_hybm_worker *worker)
{
	return has_too_many(worker) ||
	       npu_mappings_are_crowded(worker, NPU_MEM_DEVICE) ||
	       npu_mappings_are_crowded(worker, NPU_MEM_HOST);
}

static bool is_surplus(const struct npu_hybm_worker *worker,
		       const struct npu_import *import)
{
	const struct npu_mapping *mapping = import->mapping;

	if (import->pinned || import->users > 1)
		return false;
	return has_too_many(worker) ||
	       (mapping && (!mapping->device || mapping->is_counted) &&
		npu_mappings_are_crowded(worker,
					 npu_memory_on(mapping->device)));
}

/* What stays goes to the back, so that the next search need not pass it. */
static void make_room(struct npu_hybm_worker *worker)
{
	struct npu_import *import;

	sweep(worker);
	for (size_t left = worker->import_count; left && is_crowded(worker);
	     left--) {
		import = npu_list_first(&worker->imports, struct npu_import,
					by_age);
		mark_used(worker, import);
		if (is_stale(import) || is_surplus(worker, import))
			npu_import_drop(import);
	}
}

static struct npu_import *cache_new(struct npu_hybm_peer *peer,
				    struct npu_slice_ref ref)
{
	struct npu_import *import = npu_import_new(peer);

	if (!import)
		return NULL;
	make_room(peer->worker);
	import->is_by_key = !ref.is_id;
	import->cache = &peer->imports[ref.is_id];
	npu_hash_insert(import->cache, &import->node, ref.value);
	npu_list_append(&peer->all, &import->by_peer);
	npu_list_append(&peer->worker->imports, &import->by_age);
	npu_list_append(&peer->worker->unswept, &import->by_sweep);
	peer->worker->import_count++;
	peer->hybm->import_count++;
	return import;
}

static int resolve_by_call(struct npu_import *import, struct npu_slice_ref ref)
{
	int ret = npu_hybm_peer_ask(import->peer, &import->call,
				    NPU_SERVICE_RESOLVE, &ref, sizeof(ref));
	struct npu_resolve_reply reply;

	if (ret == -FI_EAGAIN)
		return ret;
	if (!ret) {
		npu_message_get(&import->call->reply, &reply);
		import->info = reply.info;
		import->counted = reply.counted || reply.info.counter;
	}
	npu_call_end(&import->call);
	if (!ret || ret == -FI_ENOKEY)
		return ret;
	/* Frames will find out what is wrong with the peer. */
	NPU_FALLBACK(no_import, FI_LOG_MR,
		     "an access goes as frames, as %s has not described its "
		     "region: %s\n",
		     npu_addr_text(&import->peer->base.addr).str,
		     fi_strerror(-ret));
	return -FI_EOPNOTSUPP;
}

static int resolve_by_table(struct npu_import *import, struct npu_slice_ref ref)
{
	struct npu_hybm_peer *peer = import->peer;
	int ret = npu_table_find_in_view(peer->table, ref, &import->info,
					 &import->generation);

	if (!ret || ret == -FI_ENOKEY || ret == -FI_EAGAIN)
		return ret;
	NPU_FALLBACK(no_key_table, FI_LOG_MR,
		     "accesses to %s go as frames, as its key table cannot be "
		     "mapped: %s\n",
		     npu_addr_text(&peer->base.addr).str, fi_strerror(-ret));
	return -FI_EOPNOTSUPP;
}

static int resolve(struct npu_import *import, struct npu_slice_ref ref)
{
	const struct npu_table *table = import->peer->table;
	int ret = table ? resolve_by_table(import, ref) :
			  resolve_by_call(import, ref);

	if (ret)
		return ret;
	if (table)
		import->witness =
			&npu_table_record(table, import->info.id)->generation;
	import->remote.addr = import->info.addr;
	import->remote.len = import->info.len;
	import->remote.memory =
		import->info.memory ? NPU_MEM_DEVICE : NPU_MEM_HOST;
	import->resolved = true;
	return 0;
}

int npu_import_get(struct npu_hybm_peer *peer, struct npu_slice_ref ref,
		   struct npu_import **found)
{
	struct npu_import *import, *stale = NULL;
	int ret = npu_hybm_peer_attach(peer);

	if (ret)
		return ret;
	import = npu_hash_get(&peer->imports[ref.is_id], ref.value,
			      struct npu_import, node);
	if (import && import->resolved && !npu_import_is_current(import)) {
		stale = import;
		stale->users++;
		npu_import_drop(stale);
	}
	if (!import || stale)
		import = cache_new(peer, ref);
	ret = !import	       ? -FI_ENOMEM :
	      import->resolved ? 0 :
				 resolve(import, ref);
	/* A key that was registered again on the same memory need not map it
	 * again. */
	if (!ret && stale && stale->mapping &&
	    stale->mapping->backing == import->info.backing &&
	    import->info.backing != NPU_MANY_BACKINGS) {
		import->remote.device = stale->remote.device;
		import->mapping = npu_mapping_get(peer, &import->info,
						  import->remote.device, true);
	}
	if (stale)
		npu_import_put(stale);
	if (ret) {
		if (import && !import->call)
			npu_import_drop(import);
		return ret;
	}
	mark_used(peer->worker, import);
	import->users++;
	*found = import;
	return 0;
}

int npu_import_access(struct npu_hybm_peer *peer, uint64_t key, uint64_t addr,
		      uint64_t len, uint64_t access, struct npu_import **found)
{
	struct npu_import *import;
	bool may_be_old;
	int ret;

	do {
		ret = npu_import_get(peer, (struct npu_slice_ref){.value = key},
				     &import);
		if (ret)
			return ret;
		if (npu_slice_allows(&import->info, addr, len, access)) {
			import->proven = true;
			*found = import;
			return 0;
		}
		/* Without a table, only the owner knows whether the key has
		 * been reused. */
		may_be_old = !peer->table && import->proven;
		if (!peer->table)
			npu_import_drop(import);
		npu_import_put(import);
	} while (may_be_old);
	return -FI_EACCES;
}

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

int npu_hybm_peer_enter(const struct npu_hybm_peer *peer,
			const struct npu_import *import)
{
	int ret = 0;

	if (!peer->ctlseg)
		return 0;
	npu_hazard_set(peer->hazard,
		       npu_hazard_name(peer->base.addr.id,
				       import ? import->info.id : 0));
	if (!npu_hybm_peer_is_alive(peer))
		ret = -FI_ECONNRESET;
	else if (import && !npu_import_is_open(import))
		ret = -ESTALE;
	if (ret)
		npu_hazard_clear(peer->hazard);
	return ret;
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
