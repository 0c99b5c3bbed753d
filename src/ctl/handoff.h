/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A word by which an endpoint offers a peer a piece of work that it can still
 * take back, so that it never waits for a peer that has not begun.
 */
#ifndef NPU_CTL_HANDOFF_H
#define NPU_CTL_HANDOFF_H

#include "util/base.h"

/* The word's low bits. The rest is a ticket, which is new for each offer. */
enum npu_handoff_state {
	NPU_HANDOFF_LEFT, /* to the owner: withdrawn, or the peer could not do
			   * it
			   */
	NPU_HANDOFF_OFFERED,
	NPU_HANDOFF_TAKEN,
	NPU_HANDOFF_DONE, /* the peer stores it after its work;
			   npu_handoff_settle acquires it */
	NPU_HANDOFF_RECALLED, /* taken, but the peer is to stop after this piece
			       */
	NPU_HANDOFF_STATES = 8
};

/* The owner. Returns the ticket. Earlier tickets are void. */
static inline uint64_t npu_handoff_offer(_Atomic uint64_t *word)
{
	uint64_t ticket = (atomic_load_explicit(word, memory_order_relaxed) |
			   (NPU_HANDOFF_STATES - 1)) +
			  1;

	atomic_store_explicit(word, ticket + NPU_HANDOFF_OFFERED,
			      memory_order_release);
	return ticket;
}

/* The owner. Withdraws the offer unless it has been taken. */
static inline enum npu_handoff_state npu_handoff_settle(_Atomic uint64_t *word)
{
	uint64_t seen = atomic_load_explicit(word, memory_order_acquire);

	if (seen % NPU_HANDOFF_STATES == NPU_HANDOFF_OFFERED &&
	    atomic_compare_exchange_strong(word, &seen,
					   seen - NPU_HANDOFF_OFFERED))
		return NPU_HANDOFF_LEFT;
	return seen % NPU_HANDOFF_STATES;
}

/* The owner. Takes the work back, and returns whether the peer is still at it.
 */
static inline bool npu_handoff_recall(_Atomic uint64_t *word)
{
	uint64_t seen = atomic_load(word), state = seen % NPU_HANDOFF_STATES;

	if (state == NPU_HANDOFF_TAKEN)
		atomic_compare_exchange_strong(
			word, &seen, seen - state + NPU_HANDOFF_RECALLED);
	state = npu_handoff_settle(word);
	return state == NPU_HANDOFF_TAKEN || state == NPU_HANDOFF_RECALLED;
}

/* The peer. If this succeeds, npu_handoff_end must follow at once. */
static inline bool npu_handoff_take(_Atomic uint64_t *word, uint64_t ticket)
{
	uint64_t offered = ticket + NPU_HANDOFF_OFFERED;

	return atomic_compare_exchange_strong(word, &offered,
					      ticket + NPU_HANDOFF_TAKEN);
}

/* The peer, between pieces. */
static inline bool npu_handoff_is_held(_Atomic uint64_t *word, uint64_t ticket)
{
	return atomic_load(word) == ticket + NPU_HANDOFF_TAKEN;
}

/* The owner makes no new offer before this, so it can be a plain store. */
static inline void npu_handoff_end(_Atomic uint64_t *word, uint64_t ticket,
				   bool done)
{
	atomic_store_explicit(
		word, ticket + (done ? NPU_HANDOFF_DONE : NPU_HANDOFF_LEFT),
		memory_order_release);
}

#endif /* NPU_CTL_HANDOFF_H */
