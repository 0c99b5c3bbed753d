/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Operations that start when a counter reaches a threshold. Posting one joins
 * the locks of its worker and its counter. A counter keeps its triggers in
 * order, and the workers that watch it start them as they make progress.
 */
#ifndef NPU_CORE_TRIGGER_H
#define NPU_CORE_TRIGGER_H

#include "core/completion.h"

struct npu_trigger;

/* Both run under the worker's lock, and never inside a frame's handler. */
struct npu_trigger_ops {
	/*
	 * After 0 the trigger is the operation's own, and may have been freed.
	 * -FI_EAGAIN to be tried again, before any later one of its counter.
	 * Any other error is reported, and then cancel runs.
	 */
	int (*start)(struct npu_trigger *trigger);
	/* Frees one that will never start. It reports nothing. */
	void (*cancel)(struct npu_trigger *trigger);
};

struct npu_trigger {
	const struct npu_trigger_ops *ops;
	/* These three report a failure to start, and fi_cancel. */
	npu_callback *callback;
	uint64_t flags; /* the operation's kind: FI_RECV, or else a transmit */
	void *context;

	struct npu_worker *worker; /* NULL if it needs none */
	struct npu_cntr *cntr;
	uint64_t threshold;
	/* What names it in the deferred work queue, where errors count towards
	 * the threshold too. NULL for any other. */
	const void *work;
	bool has_more; /* FI_MORE: if it starts at once, its batch may wait */

	/* The rest is the core's. */
	uint64_t sequence;
	int err; /* that is yet to be reported */
	struct npu_list by_cntr;
	struct npu_list by_worker;
};

/* Needs no lock. It may start at once. After an error it is still the
 * caller's. */
int npu_trigger_post(struct npu_trigger *trigger);
/* Makes the two locks one. The caller holds none. */
void npu_trigger_join(struct npu_domain *domain, struct npu_lock *a,
		      struct npu_lock *b);
/* For start. Until by_worker is unlinked, the worker's close runs cancel. */
void npu_trigger_keep(struct npu_trigger *trigger);

/* Reports one that has not started, with -FI_ECANCELED. sides has FI_TRANSMIT,
 * FI_RECV or both. -FI_ENOENT if there is none. */
int npu_trigger_cancel(struct npu_worker *worker, uint64_t sides,
		       void *context);
/* The same for each that matches. If a CQ has no memory, progress reports it.
 */
void npu_triggers_cancel_if(struct npu_worker *worker,
			    bool (*matches)(struct npu_trigger *trigger,
					    const void *arg),
			    const void *arg);
/* Drops that deferred work, or all for NULL, and says whether there was any. */
bool npu_triggers_drop_work(struct npu_cntr *cntr, const void *work);
/* Drops those of a side that closes. */
void npu_triggers_discard(struct npu_worker *worker, uint64_t sides);

/* Adds to the counter or sets it, and starts what that makes due. */
void npu_cntr_change(struct npu_cntr *cntr, bool of_errors, bool adds,
		     uint64_t value);
/* After any other change, where no operation may start. */
void npu_triggers_note(struct npu_cntr *cntr);
/* The same, where they may. */
void npu_triggers_fire(struct npu_cntr *cntr);
/* Has those who sleep on its watchers look again. */
void npu_triggers_wake(struct npu_cntr *cntr);
/* It may never reach its holds' thresholds. If streams wait for it, it counts
 * an error, which releases them. */
void npu_cntr_abandon(struct npu_cntr *cntr, const char *why);
/* Connects to the worker's peers, if streams wait for them to raise it. */
void npu_triggers_watch_peers(struct npu_worker *worker, struct npu_cntr *cntr);
/* Abandons the watched counters that a peer of the worker's can raise. */
void npu_triggers_lose_peer(struct npu_worker *worker);
/* Before the counter is freed. */
void npu_triggers_forget(struct npu_cntr *cntr);

/* The worker's progress serves the counter for as long as that has triggers. */
int npu_triggers_watch(struct npu_worker *worker, struct npu_cntr *cntr);
/* The same for each worker that is bound to it. */
int npu_triggers_watch_bound(struct npu_cntr *cntr);
/* The same for all of the domain's. The caller holds no lock, and has the
 * counter's on return, even after an error. */
int npu_triggers_lock_watched(struct npu_cntr *cntr);
void npu_triggers_progress(struct npu_worker *worker);
/* For one counter, whether it is watched or not. Returns the number of events.
 */
int npu_cntr_progress(struct npu_cntr *cntr);
/* Has peers that raise it wake the waiter. Returns 1 if they cannot. */
int npu_cntr_arm(struct npu_cntr *cntr, struct npu_wait *wait);
/* Has peers that raise the watched counters wake the waiter. False if it must
 * look now and then. */
bool npu_triggers_arm(struct npu_worker *worker, struct npu_wait *wait);
/* Whether one is due and has to be tried again, or a stream or a new peer has
 * to be looked at. */
bool npu_triggers_are_stalled(const struct npu_worker *worker);

static inline bool npu_cntr_counts_peers_of(const struct npu_cntr *cntr,
					    const struct npu_worker *worker)
{
	return cntr->region_count || worker->cntrs[NPU_COUNT_RECV] == cntr ||
	       worker->cntrs[NPU_COUNT_REMOTE_READ] == cntr ||
	       worker->cntrs[NPU_COUNT_REMOTE_WRITE] == cntr;
}

#endif /* NPU_CORE_TRIGGER_H */
