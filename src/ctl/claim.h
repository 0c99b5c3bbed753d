/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A word by which an endpoint offers a peer a piece of work that it can still
 * take back, so that it never waits for a peer that has not begun.
 */
#ifndef NPU_CTL_CLAIM_H
#define NPU_CTL_CLAIM_H

#include "util/base.h"

/* The word's low bits. The rest is a ticket, which is new for each offer. */
enum npu_claim_state {
	NPU_CLAIM_LEFT, /* to the owner: withdrawn, or the peer could not do it
			 */
	NPU_CLAIM_OFFERED,
	NPU_CLAIM_TAKEN,
	NPU_CLAIM_DONE, /* the peer stores it after its work; npu_claim_settle
			   acquires it */
	NPU_CLAIM_RECALLED, /* taken, but the peer is to stop after this piece
			     */
	NPU_CLAIM_STATES = 8
};

/* The owner. Returns the ticket. Earlier tickets are void. */
static inline uint64_t npu_claim_offer(_Atomic uint64_t *word)
{
	uint64_t ticket = (atomic_load_explicit(word, memory_order_relaxed) |
			   (NPU_CLAIM_STATES - 1)) +
			  1;

	atomic_store_explicit(word, ticket + NPU_CLAIM_OFFERED,
			      memory_order_release);
	return ticket;
}

/* The owner. Withdraws the offer unless it has been taken. */
static inline enum npu_claim_state npu_claim_settle(_Atomic uint64_t *word)
{
	uint64_t seen = atomic_load_explicit(word, memory_order_acquire);

	if (seen % NPU_CLAIM_STATES == NPU_CLAIM_OFFERED &&
	    atomic_compare_exchange_strong(word, &seen,
					   seen - NPU_CLAIM_OFFERED))
		return NPU_CLAIM_LEFT;
	return seen % NPU_CLAIM_STATES;
}

/* The owner. Takes the work back, and returns whether the peer is still at it.
 */
static inline bool npu_claim_recall(_Atomic uint64_t *word)
{
	uint64_t seen = atomic_load(word), state = seen % NPU_CLAIM_STATES;

	if (state == NPU_CLAIM_TAKEN)
		atomic_compare_exchange_strong(
			word, &seen, seen - state + NPU_CLAIM_RECALLED);
	state = npu_claim_settle(word);
	return state == NPU_CLAIM_TAKEN || state == NPU_CLAIM_RECALLED;
}

/* The peer. If this succeeds, npu_claim_end must follow at once. */
static inline bool npu_claim_take(_Atomic uint64_t *word, uint64_t ticket)
{
	uint64_t offered = ticket + NPU_CLAIM_OFFERED;

	return atomic_compare_exchange_strong(word, &offered,
					      ticket + NPU_CLAIM_TAKEN);
}

/* The peer, between pieces. */
static inline bool npu_claim_is_held(_Atomic uint64_t *word, uint64_t ticket)
{
	return atomic_load(word) == ticket + NPU_CLAIM_TAKEN;
}

/* The owner makes no new offer before this, so it can be a plain store. */
static inline void npu_claim_end(_Atomic uint64_t *word, uint64_t ticket,
				 bool done)
{
	atomic_store_explicit(word,
			      ticket + (done ? NPU_CLAIM_DONE : NPU_CLAIM_LEFT),
			      memory_order_release);
}

#endif /* NPU_CTL_CLAIM_H */
