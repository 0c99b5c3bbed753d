/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What a CQ, a counter or the progress thread drives and sleeps on. All but
 * npu_wait_init and npu_wait_interrupt need wait->lock. If it drives the whole
 * domain, the calls that drive it drop that lock meanwhile.
 */
#ifndef NPU_CORE_WAIT_H
#define NPU_CORE_WAIT_H

#include "core/domain.h"
#include "util/lock.h"

#define NPU_POLLS_PER_YIELD 2048

struct npu_wait {
	/* Joined with the locks of the workers that are bound. */
	struct npu_lock lock;
	struct npu_worker **workers; /* that are bound and enabled */
	size_t worker_count;
	atomic_bool armed; /* the next event must send a wakeup */
	bool whole_domain; /* drives every worker, not just those */
	unsigned int idle_polls; /* in a row */
	struct npu_domain *domain;
	struct npu_list
		entry; /* in the domain's waits, if it drives them all */
	enum fi_wait_obj kind;
	struct npu_sleepers
		*remote_sleepers; /* of a counter that peers raise */

	/* Made for the first sleep, unless the application asks for the
	 * descriptor. */
	int epoll;
	int timer;
	struct npu_wakeup wakeup;
	bool timer_set;
	uint64_t nap_ns;

	/* One thread sleeps on the descriptor. The others wait for its turn to
	 * end. */
	bool has_sleeper;
	unsigned int followers;
	_Atomic uint32_t turn;
};

/* Has no side effects. */
typedef bool npu_ready_fn(void *arg);

/* With a lock of its own, or one that starts out joined to shared. */
int npu_wait_init(struct npu_wait *wait, struct npu_domain *domain,
		  enum fi_wait_obj kind, struct npu_lock *shared);
/* Without the lock, once no worker is bound. */
void npu_wait_destroy(struct npu_wait *wait);
int npu_wait_add(struct npu_wait *wait, struct npu_worker *worker);
void npu_wait_remove(struct npu_wait *wait, struct npu_worker *worker);
bool npu_wait_drives(const struct npu_wait *wait,
		     const struct npu_worker *worker);
void npu_wait_add_domain(struct npu_wait *wait);
/* Wakes those that drive every worker, as there is a new one. */
void npu_wait_signal_domain(struct npu_domain *domain);
/* Returns the descriptor that the application may sleep on. */
int npu_wait_fd(struct npu_wait *wait);

/* Returns the number of events. */
int npu_wait_progress(struct npu_wait *wait);
/* Drives progress, and sleeps when there is none. Drops the lock meanwhile.
 * -FI_ETIMEDOUT. */
int npu_wait_until(struct npu_wait *wait, int timeout_ms, npu_ready_fn *ready,
		   void *arg);
/* The same, but -FI_EINTR once the thread has handled a signal. */
int npu_wait_interruptibly(struct npu_wait *wait, int timeout_ms,
			   npu_ready_fn *ready, void *arg);
/* 0 if the next event will make the descriptor readable; -FI_EAGAIN if there is
 * one now. */
int npu_wait_try(struct npu_wait *wait, npu_ready_fn *ready, void *arg);

/* Any thread, after making ready true with a sequentially consistent store. */
NPU_COLD void npu_wait_interrupt(struct npu_wait *wait);

static inline bool npu_wait_is_armed(struct npu_wait *wait)
{
	return atomic_load_explicit(&wait->armed, memory_order_relaxed);
}

static inline void npu_wait_signal(struct npu_wait *wait)
{
	if (npu_unlikely(npu_wait_is_armed(wait)))
		npu_wait_interrupt(wait);
}

/*
 * Counts a poll by the application, and says whether to yield once the lock is
 * dropped. Where ranks outnumber cores, one that spins would use up the time of
 * the one it waits for.
 */
static inline bool npu_wait_polled(struct npu_wait *wait, bool found)
{
	npu_domain_note_poll(wait->domain);
	wait->idle_polls = found ? 0 : wait->idle_polls + 1;
	return !found && !(wait->idle_polls % NPU_POLLS_PER_YIELD);
}

/* The thread behind FI_PROGRESS_AUTO. */
int npu_auto_start(struct npu_domain *domain);
void npu_auto_stop(struct npu_domain *domain);

#endif /* NPU_CORE_WAIT_H */
