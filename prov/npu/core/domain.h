/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What a domain's workers share: memory, devices and the service thread.
 *
 * Locks are taken in this order: the process's list of domains, a domain's
 * lock, a worker's, and then an AV's, waits_lock or one of a lower layer. Only
 * a thread that holds the domain's lock may hold two workers' at once.
 */
#ifndef NPU_CORE_DOMAIN_H
#define NPU_CORE_DOMAIN_H

#include "core/limits.h"
#include "hybm/hybm.h"
#include "util/fd.h"

struct npu_worker;

struct npu_domain {
	/* Fixed while it is open. */
	struct npu_hybm *hybm;
	struct npu_ctl *ctl;
	struct npu_devices *devices;
	struct npu_auto *auto_progress;
	struct npu_options options;
	unsigned int fork_count;
	/* The application sets it as it polls, unless it is set. The progress
	 * thread clears it. */
	atomic_bool is_polled;

	/* Serialises control calls. Of the data calls, only those that drive
	 * every worker take it. */
	_Alignas(NPU_WRITER_GAP) pthread_mutex_t lock;
	struct npu_list workers; /* that are enabled */
	struct npu_list stream_cntrs; /* that have been used with streams */
	atomic_uint stream_work; /* their adds and holds; needs no lock */
	pthread_mutex_t waits_lock;
	struct npu_list waits; /* that drive every worker */
	struct npu_list entry; /* among the process's, under their own lock */
};

/* The caller fills in options and devices first. npu_domain_stop undoes it,
 * even after a failure. */
int npu_domain_start(struct npu_domain *domain);
void npu_domain_stop(struct npu_domain *domain);

/* What a forked child inherits is its parent's still, and closing it there does
 * nothing. */
static inline bool npu_domain_is_inherited(const struct npu_domain *domain)
{
	return domain->fork_count != npu_fork_count();
}

static inline void npu_domain_note_poll(struct npu_domain *domain)
{
	if (npu_unlikely(!atomic_load_explicit(&domain->is_polled,
					       memory_order_relaxed)))
		domain->is_polled = true;
}

typedef int npu_visitor(struct npu_worker *worker, void *arg);

/* Calls visit on each enabled worker, with that one's lock, and sums what it
 * returns. The caller holds no lock. */
int npu_domain_visit(struct npu_domain *domain, npu_visitor *visit, void *arg);
/* The same for every domain of the process. */
int npu_domains_visit(npu_visitor *visit, void *arg);

/* No worker runs between these two. The caller holds no lock. */
void npu_domain_pause(struct npu_domain *domain);
void npu_domain_resume(struct npu_domain *domain);

#endif /* NPU_CORE_DOMAIN_H */
