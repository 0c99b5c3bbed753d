/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Progress: frames go to their handlers, and queued work gets its turn. */
#ifndef NPU_CORE_PROGRESS_H
#define NPU_CORE_PROGRESS_H

#include "core/conn.h"

/* The core's own frames. */
extern struct npu_protocol npu_core_protocol;

/* What a worker's links report to, and the parts of it that a close keeps. */
extern const struct npu_link_sink npu_worker_sink;
int npu_on_accepted(struct npu_channel *channel);
void npu_on_ended(struct npu_channel *channel, int err);
void npu_on_closing(struct npu_links *links, const struct npu_addr *addr,
		    bool has_closed);

static inline bool npu_worker_has_work(const struct npu_worker *worker)
{
	return !npu_list_empty(&worker->busy_conns) ||
	       !npu_list_empty(&worker->unreported) || worker->memory.busy;
}

int npu_worker_work(struct npu_worker *worker);

/* Returns the number of events. */
NPU_INLINE int npu_worker_progress(struct npu_worker *worker)
{
	int events;

	npu_worker_assert_locked(worker);
	events = npu_links_poll(&worker->links);
	return npu_unlikely(npu_worker_has_work(worker) ||
			    worker->has_watches) ?
		       events + npu_worker_work(worker) :
		       events;
}

/* The same as a visitor. */
npu_visitor npu_progress_visitor;

/* What a call that transmits returns. -FI_EAGAIN makes progress first. */
static inline int npu_progress_if_busy(struct npu_worker *worker, int ret)
{
	if (npu_unlikely(ret == -FI_EAGAIN))
		npu_worker_progress(worker);
	return ret;
}

#endif /* NPU_CORE_PROGRESS_H */
