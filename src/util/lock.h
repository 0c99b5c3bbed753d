/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The data path's lock. Unlocking is a plain store, which a mutex cannot offer,
 * and a lock that is not needed costs one predictable branch.
 */
#ifndef NPU_UTIL_LOCK_H
#define NPU_UTIL_LOCK_H

#include "util/base.h"

struct npu_lock {
	atomic_bool held;
	bool needed;
};

NPU_COLD void npu_lock_contended(struct npu_lock *lock);

static inline void npu_lock(struct npu_lock *lock)
{
	if (npu_unlikely(lock->needed) &&
	    atomic_exchange_explicit(&lock->held, true, memory_order_acquire))
		npu_lock_contended(lock);
}

/* For short cuts: when it fails, the long way waits for the lock. */
static inline bool npu_trylock(struct npu_lock *lock)
{
	return npu_likely(!lock->needed) ||
	       !atomic_exchange_explicit(&lock->held, true,
					 memory_order_acquire);
}

static inline void npu_unlock(struct npu_lock *lock)
{
	if (npu_unlikely(lock->needed))
		atomic_store_explicit(&lock->held, false, memory_order_release);
}

#endif /* NPU_UTIL_LOCK_H */
