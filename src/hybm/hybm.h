/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain's memory entity: what it has registered and exported, what it has
 * imported from peers, and the engines that move bytes between the two.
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

#define NPU_RECENT_SLICES 4

struct npu_hybm {
	/* The data path's alone. */
	bool busy; /* some engine has moves in flight */
	uint64_t recent[NPU_RECENT_SLICES]; /* slices that buffers were last
					       found in */
	unsigned int recent_count;
	struct npu_list imports; /* least recently used first */
	struct npu_list unswept; /* the same, as they are due for a check */
	size_t import_count;
	struct npu_list staging; /* its chunks, on all devices */

	/* Whether a slice has ever been mappable. Registering sets it, and a
	 * send that misses that merely takes another engine. */
	atomic_bool has_backings;

	/* Fixed while it is open. */
	const struct npu_options *options;
	struct npu_devices *devices;
	struct npu_ctl *ctl;
	struct npu_ipc *host_ipc;
	struct npu_engine *engines[NPU_ENGINE_COUNT + 1]; /* NULL ends it */
	struct npu_engine *by_address; /* the first that can gather, or NULL */
	bool has_rkeys; /* one of them addresses memory by rkey */
	struct npu_table *table;
	struct npu_vmas vmas;
	struct npu_hazards hazards;

	/* By device index. Any thread sets one, once. */
	struct npu_ipc *_Atomic device_ipcs[NPU_DEVICES_MAX];

	/* The owner's side. The service thread takes this after its own lock.
	 */
	pthread_mutex_t lock;
	struct npu_pool slices;
	struct npu_ranges regions; /* the slices that have keys */
	struct npu_ranges
		keyless; /* the rest, where it saves pointer queries */
	struct npu_ranges backings;
	uint64_t last_backing;
	struct npu_ranges shared_backings; /* the caller's own mappings */
	struct npu_list afar; /* backings imported without our table */
	struct npu_list segments; /* of the heap */
	int arena_fd;
	size_t arena_size;

	/* The importer's side, which owners reach into when they revoke. */
	pthread_mutex_t mapping_lock;
	struct npu_list mappings;
	size_t device_mapping_count;
};

int npu_hybm_open(const struct npu_options *options,
		  struct npu_devices *devices, struct npu_ctl *ctl,
		  struct npu_hybm **hybm);
/* After the caller's slices and all peers are gone. */
void npu_hybm_close(struct npu_hybm *hybm);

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

/* Ends the moves that have finished. Needed while busy is set. */
void npu_hybm_progress(struct npu_hybm *hybm);

/* A move between a buffer and this process's memory on move->device. Returns as
 * an engine's move does. */
ssize_t npu_hybm_move_within(struct npu_hybm *hybm, void *target,
			     const struct npu_move *move, struct npu_job *job);

/* The one engine that may update such words, or NULL if CPUs do. */
struct npu_engine *npu_hybm_atomic_engine(struct npu_hybm *hybm,
					  enum fi_datatype datatype,
					  enum npu_memory memory);
/* For how many elements every kind of memory allows an atomic. */
size_t npu_hybm_atomic_count(struct npu_hybm *hybm, enum fi_op op,
			     enum fi_datatype datatype, bool fetching);

#endif /* NPU_HYBM_HYBM_H */
