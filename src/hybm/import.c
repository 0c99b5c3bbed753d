/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A worker's cache of the slices that it knows of its peers. */
#include "hybm/import.h"
#include "hybm/import_map.h"
#include "util/log.h"

/* The most idle imports that one worker keeps. */
#define IMPORTS_MAX 131072
/* Each new import checks this many old ones, and drops those that closed. */
#define SWEEP 4

const _Atomic uint32_t npu_unchanging;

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
