/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/completion.h"
#include "core/trigger.h"

static void announce(struct npu_cntr *cntr)
{
	npu_wait_signal(&cntr->wait);
	npu_triggers_note(cntr);
}

void npu_wake_waiters(struct npu_worker *worker, uint64_t flags)
{
	struct npu_cntr *cntr = worker->cntrs[npu_count_of(flags)];
	struct npu_cq *cq = npu_cq_for(worker, flags);

	if (cq)
		npu_wait_signal(&cq->wait);
	if (cntr)
		announce(cntr);
}

static int report_failure(struct npu_worker *worker,
			  const struct npu_completion *completion)
{
	uint64_t flags = completion->entry.flags;
	struct npu_cntr *cntr = worker->cntrs[npu_count_of(flags)];

	if (npu_cq_write_error(npu_cq_for(worker, flags), &completion->entry,
			       completion->olen, completion->fault))
		return -FI_EAGAIN;
	if (cntr) {
		cntr->errors++;
		announce(cntr);
	}
	return 0;
}

int npu_report(struct npu_worker *worker,
	       const struct npu_completion *completion)
{
	if (npu_unlikely(completion->fault))
		return report_failure(worker, completion);
	if (completion->wants_entry &&
	    npu_cq_reserve(npu_cq_for(worker, completion->entry.flags)))
		return -FI_EAGAIN;
	npu_report_success(worker, completion);
	return 0;
}
