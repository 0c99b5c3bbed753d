/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The data path's lock. Unlocking is a plain store, which a mutex cannot offer.
 *
 * Where the application serialises its data calls, the lock is biased: they
 * only have control calls to fear, which may come from any thread. The
 * favourite thread then locks with a plain store too, and a control call from
 * another thread pays for that with membarrier(2).
 */
#ifndef NPU_UTIL_LOCK_H
#define NPU_UTIL_LOCK_H

#include "util/base.h"
#include <pthread.h>

struct npu_lock {
	/* If biased, data calls alone write it, and a control call acquires it.
	 */
	atomic_bool held;
	bool is_biased;
	/* Written under the mutex, which a control call holds throughout. */
	void *_Atomic favourite;
	pthread_mutex_t control;
};

/* A zeroed lock that is not biased needs neither. */
void npu_lock_init(struct npu_lock *lock, bool is_serialised);
void npu_lock_destroy(struct npu_lock *lock);

NPU_COLD void npu_lock_contended(struct npu_lock *lock);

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

NPU_INLINE void npu_unlock(struct npu_lock *lock)
{
	atomic_store_explicit(&lock->held, false, memory_order_release);
}

/* For a lock that is known to be biased. */
NPU_INLINE bool npu_trylock_biased(struct npu_lock *lock)
{
	atomic_store_explicit(&lock->held, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (npu_likely(atomic_load_explicit(&lock->favourite,
					    memory_order_acquire) ==
		       npu_this_thread()))
		return true;
	npu_unlock(lock);
	return false;
}

/* For short cuts: when it fails, the long way waits for the lock. */
NPU_INLINE bool npu_trylock(struct npu_lock *lock)
{
	if (npu_likely(lock->is_biased))
		return npu_trylock_biased(lock);
	return !atomic_exchange_explicit(&lock->held, true,
					 memory_order_acquire);
}

NPU_INLINE void npu_lock(struct npu_lock *lock)
{
	if (npu_unlikely(!npu_trylock(lock)))
		npu_lock_contended(lock);
}

/* For calls that the application need not serialise. */
void npu_lock_control(struct npu_lock *lock);
void npu_unlock_control(struct npu_lock *lock);

#endif /* NPU_UTIL_LOCK_H */
