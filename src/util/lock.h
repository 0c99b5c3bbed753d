/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The data path's lock: a pthread mutex, with two additions.
 *
 * It is biased. A thread that takes it many times in a row becomes its
 * favourite, and then locks and unlocks with plain stores. A mutex costs two
 * locked instructions, which are a large part of an 8-byte operation. Another
 * thread takes the mutex, and revokes the bias with membarrier(2).
 *
 * Two locks can be joined, and are one from then on.
 */
#ifndef NPU_UTIL_LOCK_H
#define NPU_UTIL_LOCK_H

#include "util/base.h"
#include <pthread.h>

struct npu_lock_state {
	/* Written under the mutex. A revoker clears it, and then reads held. */
	_Alignas(NPU_WRITER_GAP) void *_Atomic favourite;
	/* The owner sets it, and then reads favourite. Its release pairs with
	 * the revoker's acquire. */
	atomic_bool held;
	bool by_mutex; /* how the holder has it; set for good once replaced */

	/* The rest is written under the mutex. */
	pthread_mutex_t mutex;
	void *_Atomic holder; /* while by_mutex is set */
	/* The only thread that can be the favourite. A revoked one may still be
	 * about to write held, so any other gets a successor. */
	void *_Atomic owner;
	void *last; /* the thread that took it streak times in a row */
	unsigned int streak;
	unsigned int revocations;
	unsigned int predecessors;
	uint64_t birth;
	struct npu_lock_state *_Atomic successor; /* which has replaced it */
	atomic_uint users; /* locks that began with it, and predecessors */
};

struct npu_lock {
	/* May have been replaced since it was last locked through this. */
	struct npu_lock_state *_Atomic state;
	struct npu_lock_state *first;
};

int npu_lock_init(struct npu_lock *lock);
void npu_lock_init_joined(struct npu_lock *lock, struct npu_lock *other);
/* Also takes a zeroed one. */
void npu_lock_destroy(struct npu_lock *lock);
/* The caller holds no such lock, and lets only one thread join at a time. */
void npu_lock_join(struct npu_lock *a, struct npu_lock *b);
/* Whether this thread holds it, or one that is joined to it. */
bool npu_lock_is_held(const struct npu_lock *lock);

void npu_lock_mutex(struct npu_lock *lock);
void npu_unlock_mutex(struct npu_lock *lock);

NPU_INLINE void *npu_this_thread(void)
{
#ifdef __x86_64__
	void *self;

	/* Older compilers lack the builtin here. */
	__asm__("mov %%fs:0, %0" : "=r"(self));
	return self;
#else
	return __builtin_thread_pointer();
#endif
}

NPU_INLINE struct npu_lock_state *npu_lock_state(const struct npu_lock *lock)
{
	return atomic_load_explicit(&lock->state, memory_order_acquire);
}

/* After npu_trylock. */
NPU_INLINE void npu_unlock_biased(struct npu_lock_state *state)
{
	atomic_store_explicit(&state->held, false, memory_order_release);
}

/* Succeeds for the favourite alone, and makes no call. */
NPU_INLINE struct npu_lock_state *npu_trylock(struct npu_lock *lock)
{
	struct npu_lock_state *state = npu_lock_state(lock);
	void *self = npu_this_thread();

	if (!state)
		__builtin_unreachable();
	if (npu_unlikely(atomic_load_explicit(&state->favourite,
					      memory_order_relaxed) != self))
		return NULL;
	atomic_store_explicit(&state->held, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (npu_likely(atomic_load_explicit(&state->favourite,
					    memory_order_acquire) == self))
		return state;
	npu_unlock_biased(state);
	return NULL;
}

NPU_INLINE void npu_lock(struct npu_lock *lock)
{
	npu_assert(!npu_lock_is_held(lock));
	if (npu_unlikely(!npu_trylock(lock)))
		npu_lock_mutex(lock);
}

NPU_INLINE void npu_unlock(struct npu_lock *lock)
{
	struct npu_lock_state *state = npu_lock_state(lock);

	npu_assert(npu_lock_is_held(lock));
	if (npu_unlikely(state->by_mutex))
		npu_unlock_mutex(lock);
	else
		npu_unlock_biased(state);
}

#endif /* NPU_UTIL_LOCK_H */
