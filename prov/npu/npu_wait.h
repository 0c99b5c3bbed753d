/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What a CQ, a counter or the progress thread drives and sleeps on. All but
 * npu_wait_interrupt need the domain's lock.
 */
#ifndef NPU_WAIT_H
#define NPU_WAIT_H

#include "npu.h"

struct npu_ep;

struct npu_wait {
	struct npu_ep **endpoints; /* that are bound and enabled */
	size_t endpoint_count;
	atomic_bool armed; /* the next event must ring the wakeup */
	bool whole_domain; /* drives every endpoint, not just those */
	struct npu_domain *domain;
	struct npu_list entry; /* in the domain's waits, if so */
	enum fi_wait_obj kind;
	struct npu_sleepers
		*ctlseg_sleepers; /* of a counter that peers raise */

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

int npu_wait_init(struct npu_wait *wait, struct npu_domain *domain,
		  enum fi_wait_obj kind);
void npu_wait_destroy(struct npu_wait *wait);
int npu_wait_add(struct npu_wait *wait, struct npu_ep *ep);
void npu_wait_remove(struct npu_wait *wait, struct npu_ep *ep);
void npu_wait_add_domain(struct npu_wait *wait);
/* Wakes those that drive every endpoint, as there is a new one. */
void npu_wait_signal_domain(struct npu_domain *domain);
int npu_wait_control(struct npu_wait *wait, struct fid *fid, int command,
		     void *arg);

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

#endif /* NPU_WAIT_H */
