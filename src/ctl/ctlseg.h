/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The control segment: each domain's piece of shared memory, which its peers on
 * this host map. It shows that the domain lives, and has the words by which
 * they notify an endpoint or raise a counter. Comments name each field's
 * writer.
 */
#ifndef NPU_CTL_CTLSEG_H
#define NPU_CTL_CTLSEG_H

#include "ctl/message.h"
#include "util/hash.h"
#include <linux/futex.h>

#define NPU_CTLSEG_EPS	    4096
#define NPU_CTLSEG_COUNTERS 4096
/* Seats for two CQs, six counters, the progress thread, and a few more. */
#define NPU_EP_WAITERS	  12
#define NPU_DOORBELL_BITS (64 * 64)

/*
 * Who sleeps. A sleeper sets its bit and then looks for work; a waker publishes
 * work and then reads the bits. Both are sequentially consistent, so one of
 * them sees the other.
 */
struct npu_sleepers {
	/*
	 * The low half has a bit for each seat, and the high half counts how
	 * often one was set. A waker may die at any point, so it clears bits
	 * only after it has sent the wakeups, and only if the count is
	 * unchanged.
	 */
	_Atomic uint64_t armed;
	/* By seat. The sleeper stores its wakeup's id, then sets the bit. */
	_Atomic uint64_t wakeups[NPU_EP_WAITERS];
};

struct npu_ctlseg_ep {
	/* The owner: its address's id, or 0 once it has closed. */
	_Alignas(NPU_WRITER_GAP) _Atomic uint64_t id;
	_Atomic uint32_t write_counter; /* the owner; 0 for none */
	_Atomic uint32_t read_counter;
	struct npu_sleepers sleepers;

	/* Set by senders, word before summary; exchanged for 0 by the owner,
	 * summary first. */
	_Alignas(NPU_WRITER_GAP) _Atomic uint64_t summary;
	_Atomic uint64_t doorbell[NPU_DOORBELL_BITS / 64];

	_Alignas(NPU_WRITER_GAP) _Atomic uint64_t handoff; /* see handoff.h */

	/* The owner: the memory of a peer that it is copying to or from, or 0.
	 * Read by that peer when it closes; see hybm/hazard.h. */
	_Alignas(NPU_WRITER_GAP) _Atomic uint64_t hazard;
	/* The owner: a bit for the peers whose memory its devices may be
	 * moving. Set while the hazard word is, and read after it. */
	_Atomic uint64_t async_hazards;
};

struct npu_ctlseg_counter {
	/* Peers, after their stores. The owner loads it with acquire. */
	_Alignas(NPU_WRITER_GAP) _Atomic uint64_t value;
	struct npu_sleepers sleepers;
	/* Peers add their failed accesses. The owner exchanges it for 0. */
	_Atomic uint64_t errors;
};

struct npu_ctlseg {
	uint32_t version;
	/* The owner, at creation: how many of eps fit within ulimit -f. */
	uint32_t shared_eps;
	/*
	 * Robust, and held by the service thread, so the kernel marks it at
	 * death. Peers only read its word: thread ids collide across pid
	 * namespaces, and a peer that tried to lock it could fake a death.
	 */
	pthread_mutex_t pulse;
	struct npu_ctlseg_counter
		counters[NPU_CTLSEG_COUNTERS]; /* 0 is unused */
	/* Last, since a peer maps only as far as the endpoint that it knows. */
	struct npu_ctlseg_ep eps[NPU_CTLSEG_EPS];
};

/* Returns the descriptor. */
int npu_ctlseg_create(struct npu_ctlseg **ctlseg);
void npu_ctlseg_destroy(struct npu_ctlseg *ctlseg);

/* Peers' control segments. The known endpoints of a domain share a mapping, and
 * a longer one is added for an endpoint beyond its end. */
struct npu_ctlsegs {
	pthread_mutex_t lock;
	struct npu_hash by_domain;
	struct npu_hash by_address;
};

void npu_ctlsegs_destroy(struct npu_ctlsegs *ctlsegs);
/* For any thread. get maps at least up to slot ep, or gives -EFBIG if that is
 * not shared; fd stays the caller's. put accepts NULL. */
int npu_ctlseg_get(struct npu_ctlsegs *ctlsegs, uint64_t domain, int fd,
		   size_t ep, struct npu_ctlseg **ctlseg);
void npu_ctlseg_put(struct npu_ctlsegs *ctlsegs, struct npu_ctlseg *ctlseg);

/* The id of the service thread in its own pid namespace; 0 once it is dead. */
static inline pid_t npu_ctlseg_thread(const struct npu_ctlseg *ctlseg)
{
	return __atomic_load_n(&ctlseg->pulse.__data.__lock, __ATOMIC_ACQUIRE) &
	       FUTEX_TID_MASK;
}

static inline bool npu_ctlseg_is_alive(const struct npu_ctlseg *ctlseg)
{
	return npu_ctlseg_thread(ctlseg);
}

static inline void npu_doorbell_set(struct npu_ctlseg_ep *ep, uint32_t bit)
{
	atomic_fetch_or(&ep->doorbell[bit / 64], 1ULL << bit % 64);
	atomic_fetch_or(&ep->summary, 1ULL << bit / 64);
}

static inline bool npu_doorbell_is_set(struct npu_ctlseg_ep *ep)
{
	return atomic_load(&ep->summary);
}

/* Clears the summary, or a word that it named, and returns the bits. */
static inline uint64_t npu_doorbell_take(_Atomic uint64_t *word)
{
	return atomic_exchange(word, 0);
}

#endif /* NPU_CTL_CTLSEG_H */
