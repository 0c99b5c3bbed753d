/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/import.h"
#include "hybm/mapping.h"
#include "hybm/owner.h"
#include "ipc/memfd.h"
#include "util/copy.h"
#include "util/log.h"
#include <stdlib.h>
#include <sys/mman.h>

/* Bounds on what a domain keeps of its peers' memory while not using it. */
#define IMPORTS_MAX	    131072
#define DEVICE_MAPPINGS_MAX 256
/* Each new import looks at this many old ones, to unmap what has been closed.
 */
#define SWEEP 2

static const _Atomic uint32_t unchanging;

/* Such engines gain nothing from sharing a host: they learn that a key has gone
 * when its token fails. */
static bool all_use_tokens(struct npu_hybm *hybm, unsigned int paths)
{
	for (struct npu_engine **engine = hybm->engines; *engine; engine++) {
		if (paths & 1U << (*engine)->ops->path && !(*engine)->ops->bind)
			return false;
	}
	return paths;
}

void npu_hybm_peer_init(struct npu_hybm_peer *peer, struct npu_hybm *hybm,
			const struct npu_port *via, const struct npu_addr *addr,
			uint64_t *bytes)
{
	bool same_host = npu_addr_may_share_host(&via->addr, addr);
	unsigned int paths = npu_hybm_paths(hybm, addr, same_host);

	if (addr->port && all_use_tokens(hybm, paths))
		same_host = false;
	*peer = (struct npu_hybm_peer){
		.base = {.addr = *addr, .same_host = same_host, .via = via},
		.hybm = hybm,
		.bytes = bytes,
		.paths = paths,
	};
	npu_list_init(&peer->all);
}

static void unmap_table(struct npu_hybm_peer *peer)
{
	if (peer->table)
		munmap((void *) peer->table, sizeof(*peer->table));
	npu_board_put(&peer->hybm->ctl->peer_boards, peer->board);
	peer->table = NULL;
	peer->board = NULL;
}

void npu_hybm_peer_reset(struct npu_hybm_peer *peer)
{
	struct npu_addr addr = peer->base.addr;
	struct npu_import *import;

	npu_list_foreach_safe (import, &peer->all, by_peer)
		npu_import_drop(import);
	for (struct npu_engine **engine = peer->hybm->engines; *engine;
	     engine++) {
		if ((*engine)->ops->forget &&
		    peer->base.state[NPU_ENGINE_SLOT((*engine)->ops->path)])
			(*engine)->ops->forget(*engine, &peer->base);
	}
	npu_hash_destroy(&peer->imports[0]);
	npu_hash_destroy(&peer->imports[1]);
	npu_call_free(peer->call);
	unmap_table(peer);
	npu_hybm_peer_init(peer, peer->hybm, peer->base.via, &addr,
			   peer->bytes);
}

/* Starts the call if *call is NULL. After anything but -FI_EAGAIN the caller
 * ends it. */
static int ask(struct npu_hybm_peer *peer, struct npu_call **call,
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
	return npu_call_poll(*call, NPU_CALL_PATIENCE_MS);
}

static void end_call(struct npu_call **call)
{
	npu_call_free(*call);
	*call = NULL;
}

static int map_table(struct npu_hybm_peer *peer, const struct npu_call *call)
{
	struct npu_attach_reply reply;
	void *table;
	int ret;

	npu_message_get(&call->reply, &reply);
	if (call->reply.fd_count != 2 || reply.port_slot >= NPU_BOARD_PORTS)
		return -EPROTO;
	ret = npu_board_get(&peer->hybm->ctl->peer_boards,
			    peer->base.addr.id >> NPU_SERIAL_BITS,
			    call->reply.fds[0], &peer->board);
	if (!ret)
		ret = npu_memfd_map(call->reply.fds[1], 0, sizeof(*peer->table),
				    false, &table);
	if (ret) {
		unmap_table(peer);
		return ret;
	}
	peer->table = table;
	peer->port = &peer->board->ports[reply.port_slot];
	peer->base.pid = call->pid;
	return 0;
}

int npu_hybm_peer_attach(struct npu_hybm_peer *peer)
{
	int ret;

	if (!peer->attached && peer->paths && peer->base.same_host) {
		ret = ask(peer, &peer->call, NPU_SERVICE_ATTACH, NULL, 0);
		if (ret == -FI_EAGAIN)
			return ret;
		if (!ret)
			ret = map_table(peer, peer->call);
		end_call(&peer->call);
		if (ret)
			NPU_WARN_ONCE(FI_LOG_EP_DATA,
				      "cannot share memory with %s: %s\n",
				      npu_addr_text(&peer->base.addr).str,
				      fi_strerror(-ret));
		/* Dead, another user's or in another network namespace. A
		 * shortage may pass. */
		if (ret == -FI_ECONNREFUSED || ret == -FI_EACCES) {
			peer->base.same_host = false;
			peer->paths = npu_hybm_paths(peer->hybm,
						     &peer->base.addr, false);
		} else if (ret) {
			return -FI_EOPNOTSUPP;
		}
	}
	peer->attached = true;
	if (peer->board && !npu_hybm_peer_is_alive(peer))
		return -FI_ECONNRESET;
	return peer->paths ? 0 : -FI_EOPNOTSUPP;
}

struct npu_import *npu_import_new(struct npu_hybm_peer *peer)
{
	/* One for each large message, and glibc's calloc takes a lock. */
	struct npu_import *import = malloc(sizeof(*import));

	if (import)
		*import = (struct npu_import){.witness = &unchanging,
					      .users = 1,
					      .peer = peer,
					      .remote.peer = &peer->base};
	return import;
}

void npu_import_put(struct npu_import *import)
{
	struct npu_hybm *hybm = import->peer->hybm;

	if (--import->users)
		return;
	for (struct npu_engine **engine = hybm->engines; *engine; engine++) {
		if ((*engine)->ops->unbind &&
		    import->remote.state[NPU_ENGINE_SLOT((*engine)->ops->path)])
			(*engine)->ops->unbind(*engine, &import->remote);
	}
	if (import->mapping)
		npu_mapping_put(hybm, import->mapping);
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
	import->peer->hybm->import_count--;
	npu_import_put(import);
}

static void mark_used(struct npu_hybm *hybm, struct npu_import *import)
{
	npu_list_remove(&import->by_age);
	npu_list_append(&hybm->imports, &import->by_age);
}

static bool is_surplus(const struct npu_hybm *hybm,
		       const struct npu_import *import)
{
	if (import->pinned || import->users > 1)
		return false;
	return hybm->import_count >= IMPORTS_MAX ||
	       (hybm->device_mapping_count >= DEVICE_MAPPINGS_MAX &&
		import->mapping && import->info.memory == NPU_MEM_DEVICE);
}

static void make_room(struct npu_hybm *hybm)
{
	struct npu_import *import;
	size_t seen = 0;

	npu_list_foreach_safe (import, &hybm->imports, by_age) {
		if (seen++ >= SWEEP && hybm->import_count < IMPORTS_MAX &&
		    hybm->device_mapping_count < DEVICE_MAPPINGS_MAX)
			break;
		if (!npu_import_is_current(import) || is_surplus(hybm, import))
			npu_import_drop(import);
	}
}

static struct npu_import *cache_new(struct npu_hybm_peer *peer,
				    struct npu_slice_ref ref)
{
	struct npu_import *import = npu_import_new(peer);

	if (!import)
		return NULL;
	make_room(peer->hybm);
	import->cache = &peer->imports[ref.is_id];
	npu_hash_insert(import->cache, &import->node, ref.value);
	npu_list_append(&peer->all, &import->by_peer);
	npu_list_append(&peer->hybm->imports, &import->by_age);
	peer->hybm->import_count++;
	return import;
}

static int resolve_by_call(struct npu_import *import, struct npu_slice_ref ref)
{
	int ret = ask(import->peer, &import->call, NPU_SERVICE_RESOLVE, &ref,
		      sizeof(ref));
	struct npu_resolve_reply reply;

	if (ret == -FI_EAGAIN)
		return ret;
	if (!ret) {
		npu_message_get(&import->call->reply, &reply);
		import->info = reply.info;
		import->counted = reply.counted || reply.info.counter;
	}
	end_call(&import->call);
	/* Frames will find out what is wrong with the peer. */
	return ret && ret != -FI_ENOKEY ? -FI_EOPNOTSUPP : ret;
}

static int resolve(struct npu_import *import, struct npu_slice_ref ref)
{
	const struct npu_table *table = import->peer->table;
	int ret = table ? npu_table_find(table, ref, &import->info,
					 &import->generation) :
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
	    stale->info.backing == import->info.backing)
		import->mapping =
			npu_mapping_get(peer->hybm, &peer->base, &import->info);
	if (stale)
		npu_import_put(stale);
	if (ret) {
		if (import && !import->call)
			npu_import_drop(import);
		return ret;
	}
	mark_used(peer->hybm, import);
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

static int ask_for_mapping(struct npu_import *import)
{
	struct npu_import_request body = {.slice = import->info.id,
					  .has_table =
						  import->peer->table != NULL};
	struct npu_hybm *hybm = import->peer->hybm;
	int ret;

	/* From here on, the owner tells a peer without its table when the slice
	 * closes. */
	if (!import->call && !body.has_table) {
		import->witness = &import->mapping->epoch;
		import->generation = import->mapping->epoch;
	}
	npu_ipc_self(hybm->ipc, &body.importer);
	body.importer.first_method = import->mapping->first_method;
	import->call_path = NPU_PATH_MTE;
	ret = ask(import->peer, &import->call, NPU_SERVICE_IMPORT, &body,
		  sizeof(body));
	if (ret == -FI_EAGAIN)
		return ret;
	if (!ret)
		ret = npu_mapping_locate(hybm, import->mapping,
					 &import->call->reply, &import->info,
					 &import->remote.mapped);
	end_call(&import->call);
	return ret;
}

static bool can_be_mapped(const struct npu_import *import)
{
	const struct npu_hybm_peer *peer = import->peer;

	if (!import->info.backing || import->unmappable)
		return false;
	if (import->remote.memory == NPU_MEM_HOST)
		return peer->table;
	return npu_device_can_map(&peer->hybm->device->desc.id,
				  &peer->base.addr.device,
				  npu_addr_may_share_host(&peer->base.via->addr,
							  &peer->base.addr));
}

/* An import makes one call at a time. Another engine's is started again when it
 * is next needed. */
static void abandon_call_unless_for(struct npu_import *import,
				    unsigned int path)
{
	if (import->call_path != path)
		end_call(&import->call);
}

static void allow_direct(struct npu_import *import)
{
	import->direct = import->remote.mapped;
	import->direct_part = npu_slice_backed(&import->info);
	import->direct_part.offset += import->info.origin;
}

int npu_import_map(struct npu_import *import)
{
	struct npu_hybm_peer *peer = import->peer;
	int ret = -FI_EAGAIN;

	if (import->remote.mapped)
		return 0;
	if (!can_be_mapped(import))
		return -FI_EOPNOTSUPP;
	abandon_call_unless_for(import, NPU_PATH_MTE);
	if (!import->mapping)
		import->mapping =
			npu_mapping_get(peer->hybm, &peer->base, &import->info);
	if (!import->mapping)
		return -FI_EOPNOTSUPP;
	if (peer->table && !import->call)
		ret = npu_mapping_locate(peer->hybm, import->mapping, NULL,
					 &import->info, &import->remote.mapped);
	if (ret == -FI_EAGAIN)
		ret = ask_for_mapping(import);
	if (!ret && import->remote.memory == NPU_MEM_HOST &&
	    peer->paths & 1U << NPU_PATH_MTE)
		allow_direct(import);
	if (!ret || ret == -FI_EAGAIN || ret == -ESTALE)
		return ret;
	NPU_WARN_ONCE(FI_LOG_MR,
		      "memory of %s is copied through the host, as it cannot "
		      "be mapped: %s\n",
		      npu_addr_text(&peer->base.addr).str, fi_strerror(-ret));
	import->unmappable = true;
	return -FI_EOPNOTSUPP;
}

static int bind_token(struct npu_import *import, struct npu_engine *engine)
{
	struct npu_expose_request body = {import->info.id, engine->ops->path};
	struct npu_engine_token token;
	int ret;

	if (import->remote.state[NPU_ENGINE_SLOT(body.path)])
		return 0;
	abandon_call_unless_for(import, engine->ops->path);
	import->call_path = engine->ops->path;
	ret = ask(import->peer, &import->call, NPU_SERVICE_EXPOSE, &body,
		  sizeof(body));
	if (ret == -FI_EAGAIN)
		return ret;
	if (!ret) {
		npu_message_get(&import->call->reply, &token);
		ret = engine->ops->bind(engine, &import->remote, &token);
	}
	end_call(&import->call);
	if (!ret || ret == -ESTALE)
		return ret;
	NPU_WARN_ONCE(
		FI_LOG_MR, "the %s engine cannot address a region of %s: %s\n",
		npu_path_names[body.path],
		npu_addr_text(&import->peer->base.addr).str, fi_strerror(-ret));
	import->refused |= 1U << body.path;
	if (ret == -FI_ENODEV)
		import->peer->base.lost_paths |= 1U << body.path;
	return -FI_EOPNOTSUPP;
}

static ssize_t move_by(struct npu_engine *engine, struct npu_import *import,
		       const struct npu_move *move, struct npu_job *job)
{
	struct npu_hybm *hybm = import->peer->hybm;
	ssize_t ret = engine->ops->needs_mapping ? npu_import_map(import) :
		      engine->ops->bind		 ? bind_token(import, engine) :
						   0;

	if (ret)
		return ret;
	if (engine->ops->needs_mapping &&
	    !npu_slice_maps(&import->info, move->offset, move->len))
		return -FI_EOPNOTSUPP;
	if (!engine->ops->needs_mapping ||
	    import->remote.memory == NPU_MEM_HOST)
		return engine->ops->move(engine, &import->remote, move, job);
	pthread_mutex_lock(&hybm->mapping_lock);
	ret = import->mapping->revoked ?
		      -ESTALE :
		      engine->ops->move(engine, &import->remote, move, job);
	pthread_mutex_unlock(&hybm->mapping_lock);
	return ret;
}

ssize_t npu_import_move(struct npu_import *import, const struct npu_move *move,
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

	if (!npu_import_is_current(import))
		return -ESTALE;
	/* A dead peer's pid may be somebody else's by now. */
	if (peer->board && !npu_hybm_peer_is_alive(peer))
		return -FI_ECONNRESET;
	for (struct npu_engine **engine = hybm->engines;
	     *engine && ret == -FI_EOPNOTSUPP; engine++) {
		path = (*engine)->ops->path;
		if (!(peer->paths & ~import->refused & 1U << path) ||
		    (move->kind == NPU_MOVE_ATOMIC && *engine != only) ||
		    !(*engine)->ops->takes(*engine, &import->remote, move))
			continue;
		ret = move_by(*engine, import, move, job);
		hybm->busy |= (*engine)->busy > 0;
		if (ret > 0)
			peer->bytes[path] += (size_t) ret;
	}
	return ret;
}
