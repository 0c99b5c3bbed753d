/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/lock.h"
#include "util/log.h"
#include "util/system.h"

static bool has_membarrier(void)
{
	long commands = npu_membarrier(MEMBARRIER_CMD_QUERY);

	if (commands > 0 && commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED)
		return true;
	NPU_WARN_ONCE(FI_LOG_DOMAIN,
		      "FI_THREAD_DOMAIN locks as FI_THREAD_SAFE does, "
		      "as membarrier(2) is not available\n");
	return false;
}

void npu_lock_init(struct npu_lock *lock, bool is_serialised)
{
	*lock = (struct npu_lock){.is_biased =
					  is_serialised && has_membarrier()};
	pthread_mutex_init(&lock->control, NULL);
}

void npu_lock_destroy(struct npu_lock *lock)
{
	pthread_mutex_destroy(&lock->control);
}

static void become_favourite(struct npu_lock *lock)
{
	pthread_mutex_lock(&lock->control);
	lock->favourite = npu_this_thread();
	lock->held = true;
	pthread_mutex_unlock(&lock->control);
}

void npu_lock_contended(struct npu_lock *lock)
{
	unsigned int tries = 0;

	if (lock->is_biased) {
		become_favourite(lock);
		return;
	}
	while (atomic_load_explicit(&lock->held, memory_order_relaxed) ||
	       atomic_exchange_explicit(&lock->held, true,
					memory_order_acquire))
		npu_backoff(&tries);
}

/* After the barrier, the favourite has either seen that it is deposed, or we
 * see that it holds the lock. */
static void depose_favourite(struct npu_lock *lock)
{
	unsigned int tries = 0;

	lock->favourite = NULL;
	/* Only the first takes time, and most programs never come here. */
	npu_membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
	npu_membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
	while (atomic_load_explicit(&lock->held, memory_order_acquire))
		npu_backoff(&tries);
}

void npu_lock_control(struct npu_lock *lock)
{
	if (!lock->is_biased) {
		npu_lock(lock);
		return;
	}
	pthread_mutex_lock(&lock->control);
	if (lock->favourite && lock->favourite != npu_this_thread())
		depose_favourite(lock);
}

void npu_unlock_control(struct npu_lock *lock)
{
	if (lock->is_biased)
		pthread_mutex_unlock(&lock->control);
	else
		npu_unlock(lock);
}
