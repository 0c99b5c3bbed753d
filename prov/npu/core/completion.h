/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How an operation ends: through one callback. */
#ifndef NPU_CORE_COMPLETION_H
#define NPU_CORE_COMPLETION_H

#include "core/worker.h"

struct npu_completion {
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	bool wants_entry; /* even if it has succeeded */
	const struct npu_fault *fault; /* NULL if it has */
	size_t olen;
};

/* Runs inside progress. -FI_EAGAIN, with nothing done, to be called again. */
typedef int npu_callback(struct npu_worker *worker,
			 const struct npu_completion *completion);

/* The callback of the application's operations: the CQ, and the counter. */
npu_callback npu_report;

/* What a transmit with these flags reports on success. */
NPU_INLINE struct npu_completion npu_tx_completion(uint64_t flags,
						   void *context)
{
	return (struct npu_completion){
		.entry = {.op_context = context, .flags = flags & NPU_KINDS},
		.source = FI_ADDR_NOTAVAIL,
		.wants_entry = flags & FI_COMPLETION,
	};
}

/* Whether the CQ would take such a transmit's entry at once. */
NPU_INLINE bool npu_can_report(const struct npu_worker *worker, uint64_t flags)
{
	return npu_unlikely(!(flags & FI_COMPLETION)) ||
	       (npu_likely(worker->tx_cq) &&
		npu_likely(npu_cq_is_open(worker->tx_cq)));
}

NPU_INLINE struct npu_cq *npu_cq_for(const struct npu_worker *worker,
				     uint64_t flags)
{
	return flags & FI_RECV ? worker->rx_cq : worker->tx_cq;
}

/*
 * The part of npu_report that the fast paths inline: a success for which the CQ
 * has room. It makes no call. If it returns true, npu_wake_waiters must follow.
 */
NPU_INLINE bool npu_record(struct npu_worker *worker,
			   const struct npu_completion *completion)
{
	uint64_t flags = completion->entry.flags;
	struct npu_cntr *cntr = worker->cntrs[npu_count_of(flags)];
	struct npu_cq *cq = npu_cq_for(worker, flags);
	bool is_awaited = false;

	if (npu_likely(completion->wants_entry)) {
		npu_cq_append(cq, &completion->entry, completion->source);
		is_awaited = npu_wait_is_armed(&cq->wait);
	}
	if (npu_unlikely(cntr)) {
		cntr->value++;
		is_awaited |=
			npu_wait_is_armed(&cntr->wait) || cntr->trigger_count;
	}
	return is_awaited;
}

NPU_COLD void npu_wake_waiters(struct npu_worker *worker, uint64_t flags);

NPU_INLINE void npu_report_success(struct npu_worker *worker,
				   const struct npu_completion *completion)
{
	if (npu_unlikely(npu_record(worker, completion)))
		npu_wake_waiters(worker, completion->entry.flags);
}

#endif /* NPU_CORE_COMPLETION_H */
