/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/lock.h"
#include "util/system.h"

void npu_lock_contended(struct npu_lock *lock)
{
	unsigned int tries = 0;

	while (atomic_load_explicit(&lock->held, memory_order_relaxed) ||
	       atomic_exchange_explicit(&lock->held, true,
					memory_order_acquire))
		npu_backoff(&tries);
}
