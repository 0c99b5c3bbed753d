/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A worker is the unit of locking and progress: an endpoint, or a transmit and
 * a receive context of a scalable one. It owns its links, connections,
 * requests, imports and engine queues.
 *
 * Its lock is joined with those of the CQs, counters and shared receive context
 * that it is bound to. So one lock covers a whole operation, and workers with
 * nothing in common run side by side. Whatever takes a worker, a connection or
 * a request needs that lock, unless it says otherwise.
 */
#ifndef NPU_CORE_WORKER_H
#define NPU_CORE_WORKER_H

#include "core/av.h"
#include "core/cntr.h"
#include "core/cq.h"
#include "hybm/slice.h"
#include "link/link.h"

/* The connections to one context of each peer, by index in the AV. */
struct npu_slots {
	struct npu_conn **at; /* NULL until first use */
	size_t count;
};

struct npu_worker {
	struct npu_lock lock;
	struct npu_slots slots; /* for context 0 */
	size_t at_hand; /* of those, for npu_conn_at_hand */
	struct npu_cq *tx_cq;
	struct npu_cq *rx_cq;
	uint64_t rx_forced_flags; /* FI_COMPLETION, unless that is selective */
	struct npu_cntr *cntrs[NPU_COUNT_KINDS];
	struct npu_rx_queue *rx_queue; /* its own, or one that it shares */
	struct npu_list busy_conns;
	/* Ended requests whose callbacks are to be tried again. */
	struct npu_list unreported;
	struct npu_hybm_worker memory;
	struct npu_links links;
	unsigned int activity; /* rises whenever queued work gets anywhere */
	bool enabled;
	bool closing;
	bool stalled; /* has refused a frame for now */
	bool directed; /* has FI_DIRECTED_RECV */
	bool tells_unmet; /* of its close: see unmet.c */
	bool has_watchers; /* something but requests may wait for a peer */
	bool has_watches; /* of counters that have triggers */
	bool has_new_peers; /* that those counters' streams may wait for */
	bool is_watching; /* is serving those now */
	bool is_staging; /* its stages may have copies to make */
	bool has_hurried; /* a transmit has driven them since progress did */
	struct npu_stage *stages;

	struct npu_domain *domain;
	struct npu_av *av;
	struct npu_pool requests;
	size_t tx_size;
	struct npu_list conns;
	struct npu_hash conns_by_addr;
	/* For peers' contexts from 1 on, as far as it has met any. */
	struct npu_slots *context_slots;
	size_t context_count;
	unsigned int context_bits; /* the AV's */
	struct npu_wait *waiters[NPU_EP_WAITERS];
	struct npu_list triggers;
	struct npu_list watches;
	struct npu_list entry;
	/* The protocols' states follow. */
};

/* These need no lock. The caller opens the links, before it enables the worker.
 */
struct npu_worker *npu_worker_new(struct npu_domain *domain);
void npu_worker_free(struct npu_worker *worker);

/* Needs the domain's lock too. */
void npu_worker_enable(struct npu_worker *worker, struct npu_av *av);
/* Has the bound CQs and counters drive it. */
int npu_worker_join_waits(struct npu_worker *worker);
/* Lets go of the CQ, counters and triggers for FI_TRANSMIT, FI_RECV or both. */
void npu_worker_unbind(struct npu_worker *worker, uint64_t sides);

/* What a link or an engine has carried for it. */
uint64_t npu_worker_bytes(const struct npu_worker *worker, enum npu_path path);

static inline void npu_worker_assert_locked(const struct npu_worker *worker)
{
	npu_assert(npu_lock_is_held(&worker->lock));
}

/* The device that holds a buffer, or NULL for host memory. */
NPU_INLINE struct npu_device *npu_device_of(struct npu_worker *worker,
					    const void *addr, size_t len,
					    void *desc)
{
	return npu_is_known_host(addr) ?
		       NULL :
		       npu_slice_device_of(&worker->memory, (uintptr_t) desc,
					   addr, len);
}

#endif /* NPU_CORE_WORKER_H */
