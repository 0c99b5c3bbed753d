/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Memory and the engines that move it. struct npu_hybm holds what a domain has
 * registered and exported, and any thread may use it. A struct npu_hybm_worker
 * holds what one endpoint has imported, and its moves. Its caller lets one
 * thread at a time use it, with its peers and imports.
 *
 * Locks are taken in the order in which they appear here, after the service
 * thread's own and before those of ipc/ and of the engines.
 */
#ifndef NPU_HYBM_HYBM_H
#define NPU_HYBM_HYBM_H

#include "ctl/ctl.h"
#include "engine/engine.h"
#include "hybm/hazard.h"
#include "hybm/table.h"
#include "ipc/ipc.h"
#include "util/hash.h"
#include "util/pool.h"
#include "util/ranges.h"
#include "util/vma.h"

#define NPU_RECENT_SLICES 8

/* Addresses that a worker has looked up: those of a slice, or a gap in which
 * there was none. A gap holds while the table's sequence stays the same. */
struct npu_lookup {
	uintptr_t start, end;
	uint64_t id; /* 0 for a gap */
	uint32_t sequence;
};

struct npu_hybm {
	/* Set by the first slice that peers can map. A send that has not seen
	 * it yet merely takes another engine. */
	atomic_bool has_backings;

	/* Fixed while it is open. */
	const struct npu_options *options;
	struct npu_devices *devices;
	struct npu_ctl *ctl;
	struct npu_ipc *host_ipc;
	struct npu_engine *engines[NPU_ENGINE_COUNT + 1]; /* NULL ends it */
	struct npu_engine
		stateless[NPU_ENGINE_COUNT]; /* for those with no open */
	struct npu_engine *by_address; /* the first of that kind, or NULL */
	/* A bit for the path of each engine, by its kind and its memory. */
	unsigned int paths_of[NPU_ENGINE_KINDS][NPU_MEM_DEVICE + 1];
	bool has_rkeys; /* one of them addresses memory by rkey */
	struct npu_table *table;
	struct npu_vmas vmas;
	struct npu_hazards hazards;

	/* By device index. Any thread sets one, once. */
	struct npu_ipc *_Atomic device_ipcs[NPU_DEVICES_MAX];

	_Alignas(NPU_WRITER_GAP) pthread_mutex_t staging_lock;
	struct npu_list staging; /* its chunks, on all devices */

	/* Guards the owner's side, which follows, and changes to the table. */
	_Alignas(NPU_WRITER_GAP) pthread_mutex_t lock;
	struct npu_pool slices;
	struct npu_ranges regions; /* the slices that have keys */
	struct npu_ranges
		keyless; /* the rest, where it saves pointer queries */
	struct npu_ranges backings;
	uint64_t last_backing;
	struct npu_ranges shared_backings; /* the caller's own mappings */
	struct npu_list off_host; /* backings imported without our table */
	struct npu_list segments; /* of the heap */
	int arena_fd;
	size_t arena_size;

	pthread_mutex_t workers_lock;
	struct npu_list workers;
	/* Sums over the workers, which bound their caches. */
	atomic_size_t import_count;
	atomic_size_t device_mapping_count;
};

struct npu_hybm_worker {
	struct npu_hybm *hybm;
	bool busy; /* some queue has moves in flight */
	bool is_holding; /* some may be held back until npu_hybm_flush */
	bool gathers; /* the caller will flush, so any new move may be held */
	uint64_t bytes[NPU_PATH_COUNT]; /* moved by each engine */
	const struct npu_ctl_ep *via;
	/* By NPU_ENGINE_SLOT. Each is opened on first use. */
	struct npu_engine_queue *queues[NPU_ENGINE_COUNT];
	uint64_t async_hazards; /* as last stored in the endpoint's word */

	/* These spare a warm transfer hybm->lock. */
	struct npu_lookup recent[NPU_RECENT_SLICES];
	unsigned int recent_count;
	struct {
		uint64_t id;
		struct npu_slice *slice;
	} hinted[NPU_RECENT_SLICES];

	struct npu_list imports; /* least recently used first */
	struct npu_list unswept; /* the same, as they are due for a check */
	size_t import_count;
	size_t device_mapping_count;
	atomic_size_t host_mapping_count;

	/* Shared only with the service thread, when an owner revokes memory. */
	pthread_mutex_t mapping_lock;
	struct npu_list mappings;
	struct npu_list entry; /* in hybm->workers */
};

int npu_hybm_open(const struct npu_options *options,
		  struct npu_devices *devices, struct npu_ctl *ctl,
		  struct npu_hybm **hybm);
/* After the caller's slices and all workers are gone. */
void npu_hybm_close(struct npu_hybm *hybm);

/* Allocates nothing. via may be opened later, before the first peer is made. */
void npu_hybm_worker_init(struct npu_hybm_worker *worker, struct npu_hybm *hybm,
			  const struct npu_ctl_ep *via);
/* After its moves have ended and its peers are reset. via may have closed. */
void npu_hybm_worker_fini(struct npu_hybm_worker *worker);

/* NULL if the worker cannot use that engine. */
static inline struct npu_engine_queue *
npu_hybm_queue(struct npu_hybm_worker *worker, struct npu_engine *engine)
{
	struct npu_engine_queue **queue =
		&worker->queues[NPU_ENGINE_SLOT(engine->ops->path)];

	if (npu_unlikely(!*queue))
		*queue = npu_engine_queue_open(engine);
	return *queue;
}

/* Counts bytes that the caller has loaded or stored in a peer's memory. */
NPU_INLINE void npu_hybm_count_direct(struct npu_hybm_worker *worker,
				      size_t len)
{
	worker->bytes[NPU_PATH_DIRECT] += len;
}

/* For the memory of a device, or of the host. NULL if memory is short. */
struct npu_ipc *npu_hybm_ipc(struct npu_hybm *hybm, struct npu_device *device);

/* Which engines may reach an address: a bit for each enum npu_path. */
unsigned int npu_hybm_paths(struct npu_hybm *hybm, const struct npu_addr *peer,
			    bool same_host);
/* Those of them that join two devices, as FI_NPU_REACH_* bits. */
uint64_t npu_hybm_reach(struct npu_hybm *hybm, unsigned int paths,
			const struct npu_device_desc *ours,
			const struct npu_device_id *theirs, bool same_host);
struct npu_engine *npu_hybm_engine(struct npu_hybm *hybm, unsigned int path);

NPU_COLD void npu_hybm_flush_held(struct npu_hybm_worker *worker);

/* Starts the moves that the engines have held back for a batch. */
NPU_INLINE void npu_hybm_flush(struct npu_hybm_worker *worker)
{
	if (npu_unlikely(worker->is_holding))
		npu_hybm_flush_held(worker);
}

/* Ends the moves that have finished. Needed while busy is set. */
void npu_hybm_progress(struct npu_hybm_worker *worker);

/* A move between a buffer and this process's memory on move->device. Returns as
 * an engine's move does. */
ssize_t npu_hybm_move_within(struct npu_hybm_worker *worker, void *target,
			     const struct npu_move *move, struct npu_job *job);

/* The one engine that may update such words, or NULL if CPUs do. */
struct npu_engine *npu_hybm_atomic_engine(struct npu_hybm *hybm,
					  enum fi_datatype datatype,
					  enum npu_memory memory);
/* For how many elements every kind of memory allows an atomic. */
size_t npu_hybm_atomic_count(struct npu_hybm *hybm, enum fi_op op,
			     enum fi_datatype datatype, bool fetching);

#endif /* NPU_HYBM_HYBM_H */
