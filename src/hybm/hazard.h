/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Hazard words let an owner close memory that peers on its host copy to and
 * from without its help.
 *
 * An initiator stores the name of the memory in its endpoint's hazard word,
 * checks that the memory is still open, copies one piece, and clears the word.
 * The owner marks the memory closed, and waits while the word of any live
 * initiator names it. With a fence between the store and the load on both
 * sides, either the initiator sees the close or the owner sees the word. The
 * fast paths leave their fence out, and the owner runs membarrier(2) for them.
 *
 * A move by a device outlasts the word. Its initiator also sets the owner's bit
 * in its endpoint's async_hazards, and the owner then has the initiator's
 * service thread wait for the device.
 */
#ifndef NPU_HYBM_HAZARD_H
#define NPU_HYBM_HAZARD_H

#include "ctl/ctl.h"

/* A close waits for no longer a copy by a CPU than this. */
#define NPU_HAZARD_PIECE (16 * NPU_MIB)

/* A name is the low bits of the owner's endpoint id, and then these, which are
 * the index of a slice plus one. Equal names of two owners only cost a wait. */
#define NPU_HAZARD_SLICE_BITS 21

/* slice is 0 for a buffer that the owner has described by its address. */
static inline uint64_t npu_hazard_name(uint64_t endpoint, uint64_t slice)
{
	return endpoint << NPU_HAZARD_SLICE_BITS |
	       (slice ? (uint32_t) slice + 1 : 0) %
		       (1U << NPU_HAZARD_SLICE_BITS);
}

/* Only in a process for which npu_hazards_open found membarrier(2). */
NPU_INLINE void npu_hazard_set_unfenced(_Atomic uint64_t *word, uint64_t name)
{
	atomic_store_explicit(word, name, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
}

static inline void npu_hazard_set(_Atomic uint64_t *word, uint64_t name)
{
	atomic_store_explicit(word, name, memory_order_relaxed);
	npu_fence(memory_order_seq_cst);
}

/* Pairs with the owner's acquire, so the copy is over when it sees this. */
NPU_INLINE void npu_hazard_clear(_Atomic uint64_t *word)
{
	atomic_store_explicit(word, 0, memory_order_release);
}

/* The bit of async_hazards for a domain. Its id is always odd. */
static inline uint64_t npu_hazard_bit(uint64_t domain)
{
	return 1ULL << (domain >> 1) % 64;
}

/* The owner's side: the endpoints that have attached to a domain. */
struct npu_hazards {
	struct npu_ctl *ctl;
	bool may_skip_fence; /* other processes' barriers reach this one */
	struct npu_watch watch; /* from the first initiator on */

	/* The service thread takes this after its own lock. */
	pthread_mutex_t lock;
	struct npu_list initiators;
	struct npu_hash by_id;
};

void npu_hazards_open(struct npu_hazards *hazards, struct npu_ctl *ctl);
void npu_hazards_close(struct npu_hazards *hazards);
/* For a handler. The request carries the caller's control segment. */
int npu_hazards_add(struct npu_hazards *hazards,
		    const struct npu_ctl_request *request, uint64_t ep_slot);

/* How initiators may be at the memory, besides by copies that they fence. */
#define NPU_HAZARD_UNFENCED 0x1
#define NPU_HAZARD_ASYNC    0x2

/*
 * These follow the store that closed the slice or the endpoint. They return
 * once no peer is copying, however long a live one is stopped. Any thread but
 * the service thread may call them.
 */
void npu_hazards_await_slice(struct npu_hazards *hazards, uint64_t slice,
			     unsigned int kinds);
void npu_hazards_await_endpoint(struct npu_hazards *hazards, uint64_t endpoint);

/* A wait for a copy that a peer has begun. Start it zeroed. */
struct npu_copy_wait {
	unsigned int tries;
	uint64_t log_at;
};

/* Pauses, and returns whether the peer's process can still be copying. */
bool npu_copy_wait_step(struct npu_copy_wait *wait,
			const struct npu_ctlseg *ctlseg,
			const struct npu_addr *peer, pid_t pid);

#endif /* NPU_HYBM_HAZARD_H */
