/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Peers' memory: finding a slice by key, mapping it, and picking the engine.
 * Everything happens on first use, and belongs to the peer's worker. -FI_EAGAIN
 * means that the owner's service thread has not answered yet.
 */
#ifndef NPU_HYBM_IMPORT_H
#define NPU_HYBM_IMPORT_H

#include "ctl/call.h"
#include "hybm/hybm.h"

struct npu_hybm_peer {
	struct npu_import *recent; /* one that is resolved, or NULL */
	/* Of a same-host peer, once attached. */
	struct npu_ctlseg *ctlseg;
	struct npu_ctlseg_ep *ep;
	_Atomic uint64_t *hazard; /* our endpoint's word */
	struct npu_engine_peer base;
	struct npu_table *table;

	struct npu_hybm_worker *worker;
	struct npu_hybm *hybm; /* the worker's */
	unsigned int paths;
	const struct npu_device *paths_as_of; /* our latest device then */
	/* Where it last received a message; NPU_SOC_NONE until it says. */
	struct npu_device_id device;
	unsigned int staging_held;
	bool attached;
	struct npu_call *call;
	struct npu_hash imports[2]; /* by key, and by id */
	struct npu_list all;
};

struct npu_import {
	/* info is current while *witness equals generation. The witness is in
	 * the owner's table, or else is the mapping's epoch. */
	const _Atomic uint32_t *witness;
	uint32_t generation;
	unsigned int users;
	char *direct; /* where the CPU may load and store it, or NULL */
	struct npu_span direct_part; /* its extent, as peers count addresses */
	uint64_t hazard_name; /* where direct is set */
	struct npu_slice_info info;

	size_t framed_len; /* engines decline host copies of this length */
	struct npu_remote remote;
	struct npu_hybm_peer *peer;
	struct npu_mapping *mapping; /* of several, the one being opened */
	struct npu_block *blocks; /* of several backings, those that are open */
	struct npu_ranges blocks_by_addr;
	uint64_t asked_addr; /* what the mapping is being opened for */
	uint32_t asked_epoch; /* and its epoch before that */
	/* Device memory is mapped and bound for remote.device alone. The first
	 * import owns a sibling for each other device that uses it. */
	struct npu_import *first, *sibling;
	bool is_by_key;
	struct npu_call *call;
	unsigned int call_path; /* which engine the call is for */
	unsigned int refused; /* paths that have proved unable */
	bool unmappable;
	bool resolved;
	bool proven; /* an access has passed its check */
	bool counted; /* no table, and the owner must hear of each access */
	bool pinned; /* the application has its address */
	struct npu_hash *cache; /* NULL once it is dropped */
	struct npu_hash_node node;
	struct npu_list by_peer;
	struct npu_list by_age;
	struct npu_list by_sweep;
};

/* Makes no contact. */
void npu_hybm_peer_init(struct npu_hybm_peer *peer,
			struct npu_hybm_worker *worker,
			const struct npu_addr *addr);
/* Removes the imports and unmaps. None may be in use. The peer can be used
 * again. */
void npu_hybm_peer_reset(struct npu_hybm_peer *peer);
int npu_hybm_peer_attach(struct npu_hybm_peer *peer);
/* Brings peer->paths up to date with the devices that have opened since. */
void npu_hybm_peer_refresh(struct npu_hybm_peer *peer);

/* Whether its memory may be mapped here, for loads and stores. */
static inline bool npu_hybm_peer_may_map(const struct npu_hybm_peer *peer)
{
	return peer->paths & 1U << NPU_PATH_DIRECT;
}

/* Only for a peer that has a control segment. */
static inline bool npu_hybm_peer_is_alive(const struct npu_hybm_peer *peer)
{
	return npu_ctlseg_is_alive(peer->ctlseg) &&
	       atomic_load_explicit(&peer->ep->id, memory_order_acquire) ==
		       peer->base.addr.id;
}

/* After a copy from its memory: a peer that has closed may have reused that. */
static inline bool npu_hybm_peer_outlived_copy(const struct npu_hybm_peer *peer)
{
	npu_fence(memory_order_acquire);
	return npu_hybm_peer_is_alive(peer);
}

static inline bool npu_import_is_current(const struct npu_import *import)
{
	return atomic_load_explicit(import->witness, memory_order_acquire) ==
	       import->generation;
}

/* Unlike npu_import_is_current, true after a change that leaves it open. Only
 * the owner's table can say no. */
static inline bool npu_import_is_open(const struct npu_import *import)
{
	const struct npu_table *table = import->peer->table;
	uint64_t id = import->info.id;

	return !table || !id ||
	       __atomic_load_n(&npu_table_record(table, id)->info.id,
			       __ATOMIC_ACQUIRE) == id;
}

/*
 * Keeps the owner's close from returning until npu_hybm_peer_leave, so only one
 * piece may be copied in between. -ESTALE or -FI_ECONNRESET if it is too late.
 * import is NULL for memory that the peer has described by its address.
 */
int npu_hybm_peer_enter(const struct npu_hybm_peer *peer,
			const struct npu_import *import);

static inline void npu_hybm_peer_leave(const struct npu_hybm_peer *peer)
{
	if (peer->ctlseg)
		npu_hazard_clear(peer->hazard);
}

/* Where to load or store in an import that has direct set, if the access is
 * allowed. The caller must then clear the hazard word. NULL means that it
 * must take the slow path. */
NPU_INLINE char *npu_import_address(const struct npu_hybm_peer *peer,
				    const struct npu_import *import,
				    uint64_t addr, size_t len, uint64_t access)
{
	if (npu_unlikely((import->info.access & access) != access ||
			 !npu_range_fits(addr - import->direct_part.offset, len,
					 import->direct_part.len)))
		return NULL;
	npu_hazard_set_unfenced(peer->hazard, import->hazard_name);
	if (npu_likely(npu_import_is_current(import)) &&
	    npu_likely(npu_hybm_peer_is_alive(peer)))
		return import->direct + (addr - import->info.origin);
	npu_hazard_clear(peer->hazard);
	return NULL;
}

/* The same by key. */
NPU_INLINE char *npu_import_shortcut(struct npu_hybm_peer *peer, uint64_t key,
				     uint64_t addr, size_t len, uint64_t access)
{
	struct npu_import *import = peer->recent;

	if (npu_unlikely(!import || import->info.key != key)) {
		import = npu_hash_get(&peer->imports[0], key, struct npu_import,
				      node);
		if (!import || !import->resolved)
			return NULL;
		peer->recent = import;
	}
	if (npu_unlikely(!import->direct))
		return NULL;
	return npu_import_address(peer, import, addr, len, access);
}

/* -FI_ENOKEY if there is no such slice; -FI_EOPNOTSUPP if no engine reaches the
 * peer. */
int npu_import_get(struct npu_hybm_peer *peer, struct npu_slice_ref ref,
		   struct npu_import **import);
/* The same by key, with -FI_EACCES unless the access is allowed. */
int npu_import_access(struct npu_hybm_peer *peer, uint64_t key, uint64_t addr,
		      uint64_t len, uint64_t access,
		      struct npu_import **import);
/* For memory that the peer has described in a message, outside any slice. */
struct npu_import *npu_import_new(struct npu_hybm_peer *peer);
void npu_import_put(struct npu_import *import);
/* Has the next use ask the owner again. */
void npu_import_drop(struct npu_import *import);

/* Sets remote.mapped, for memory that has one backing. -FI_EOPNOTSUPP if it
 * cannot be mapped; -ESTALE if the slice has gone. */
int npu_import_map(struct npu_import *import);
/* The same for the application, and for the domain's own device. */
int npu_import_pin(struct npu_import *import, char **mapped);
/* Hands the move to the best engine, and returns as that does; or -ESTALE. */
ssize_t npu_import_move(struct npu_import *import, const struct npu_move *move,
			struct npu_job *job);

static inline void npu_ctlseg_counter_raise(struct npu_ctl *ctl,
					    struct npu_ctlseg *ctlseg,
					    uint32_t index, bool failed)
{
	struct npu_ctlseg_counter *counter =
		&ctlseg->counters[index % NPU_CTLSEG_COUNTERS];

	if (npu_unlikely(index)) {
		atomic_fetch_add(failed ? &counter->errors : &counter->value,
				 1);
		npu_sleepers_wake(ctl, &counter->sleepers);
	}
}

#endif /* NPU_HYBM_IMPORT_H */
