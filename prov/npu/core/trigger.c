/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/trigger.h"
#include "core/conn_av.h"
#include "core/onstream.h"
#include "core/progress.h"
#include <stdlib.h>

/* Only its worker's progress and a close free it, so that starting an operation
 * never changes a list of these. */
struct watch {
	struct npu_worker *worker;
	struct npu_cntr *cntr;
	struct npu_list by_worker;
	struct npu_list by_cntr;
};

static void wake(struct npu_worker *worker)
{
	if (worker->enabled)
		npu_ctl_ep_wake(&worker->links.ep);
}

void npu_triggers_wake(struct npu_cntr *cntr)
{
	struct watch *watch;

	npu_list_foreach (watch, &cntr->watches, by_cntr)
		wake(watch->worker);
}

int npu_triggers_watch(struct npu_worker *worker, struct npu_cntr *cntr)
{
	struct watch *watch;

	npu_list_foreach (watch, &cntr->watches, by_cntr) {
		if (watch->worker == worker)
			return 0;
	}
	watch = malloc(sizeof(*watch));
	if (!watch)
		return -FI_ENOMEM;
	watch->worker = worker;
	watch->cntr = cntr;
	npu_list_append(&worker->watches, &watch->by_worker);
	npu_list_append(&cntr->watches, &watch->by_cntr);
	worker->has_watches = true;
	wake(worker);
	return 0;
}

static void unwatch(struct watch *watch)
{
	npu_list_remove(&watch->by_worker);
	npu_list_remove(&watch->by_cntr);
	watch->worker->has_watches = !npu_list_empty(&watch->worker->watches);
	free(watch);
}

void npu_triggers_forget(struct npu_cntr *cntr)
{
	struct watch *watch;

	npu_list_foreach_safe (watch, &cntr->watches, by_cntr)
		unwatch(watch);
}

static struct npu_trigger *trigger_at(struct npu_list *at)
{
	return container_of(at, struct npu_trigger, by_cntr);
}

/* The first of the list, if the value has reached it. */
static struct npu_trigger *reached(struct npu_list *waiting, uint64_t value)
{
	return !npu_list_empty(waiting) &&
			       trigger_at(waiting->next)->threshold <= value ?
		       trigger_at(waiting->next) :
		       NULL;
}

static struct npu_trigger *earlier(struct npu_trigger *a, struct npu_trigger *b)
{
	if (!a || !b)
		return a ?: b;
	if (a->threshold != b->threshold)
		return a->threshold < b->threshold ? a : b;
	return a->sequence < b->sequence ? a : b;
}

/* What is due stays so, even if the counter is set back. Returns whether any
 * have become due. */
static bool collect(struct npu_cntr *cntr)
{
	uint64_t value = npu_cntr_total(cntr);
	uint64_t errors = npu_cntr_errors(cntr);
	struct npu_trigger *next;
	bool has_found = false;

	if (!npu_list_empty(&cntr->stream_holds))
		npu_stream_holds_check(cntr, value);
	while ((next = earlier(
			reached(&cntr->waiting[false], value),
			reached(&cntr->waiting[true], value + errors)))) {
		npu_list_remove(&next->by_cntr);
		npu_list_append(&cntr->due, &next->by_cntr);
		has_found = true;
	}
	return has_found;
}

void npu_triggers_note(struct npu_cntr *cntr)
{
	if (cntr->trigger_count && collect(cntr))
		npu_triggers_wake(cntr);
}

void npu_cntr_abandon(struct npu_cntr *cntr, const char *why)
{
	npu_stream_holds_check(cntr, npu_cntr_total(cntr));
	if (npu_list_empty(&cntr->stream_holds))
		return;
	NPU_WARN(FI_LOG_CNTR,
		 "releasing the streams that wait for a counter, with an "
		 "error: %s\n",
		 why);
	cntr->errors++;
	npu_stream_holds_check(cntr, 0);
	npu_wait_signal(&cntr->wait);
	npu_triggers_wake(cntr);
}

/* A peer whose accesses are direct has no channel, whose end would tell of its
 * death. One that is known to be dead is reported again. */
void npu_triggers_watch_peers(struct npu_worker *worker, struct npu_cntr *cntr)
{
	size_t count = npu_av_count(worker->av);
	struct npu_conn *conn;
	int ret;

	if (worker->closing || npu_list_empty(&cntr->stream_holds) ||
	    !npu_cntr_counts_peers_of(cntr, worker))
		return;
	worker->has_watchers = true;
	for (fi_addr_t addr = 0; addr < count; addr++) {
		conn = npu_conn_known(worker, addr);
		if ((conn && conn->tx && !conn->error) ||
		    !npu_av_lookup(worker->av, addr, NULL))
			continue;
		ret = npu_conn_resolve(worker, addr, &conn);
		worker->has_new_peers |= ret == -FI_EAGAIN;
		if (!ret && !conn->has_closed && npu_conn_connect(conn, 0))
			npu_conn_mark_busy(conn);
	}
}

void npu_triggers_lose_peer(struct npu_worker *worker)
{
	struct watch *watch;

	npu_list_foreach (watch, &worker->watches, by_worker) {
		if (npu_cntr_counts_peers_of(watch->cntr, worker))
			npu_cntr_abandon(watch->cntr,
					 "a peer in the AV is dead");
	}
}

static void release(struct npu_cntr *cntr)
{
	cntr->trigger_count--;
	cntr->users--;
}

static void drop(struct npu_trigger *trigger)
{
	npu_list_remove(&trigger->by_cntr);
	npu_list_detach(&trigger->by_worker);
	if (trigger->cntr)
		release(trigger->cntr);
	trigger->ops->cancel(trigger);
}

static int fail(struct npu_trigger *trigger, int err)
{
	struct npu_completion completion =
		npu_tx_completion(trigger->flags, trigger->context);
	struct npu_fault fault = {.err = err};

	completion.fault = &fault;
	if (trigger->callback(trigger->worker, &completion))
		return -FI_EAGAIN;
	drop(trigger);
	return 0;
}

/* A start that succeeds may free the trigger, so it leaves its lists first. */
static int start(struct npu_trigger *trigger)
{
	struct npu_worker *worker = trigger->worker;
	struct npu_cntr *cntr = trigger->cntr;
	int ret;

	npu_list_detach(&trigger->by_cntr);
	npu_list_detach(&trigger->by_worker);
	trigger->cntr = NULL;
	ret = trigger->ops->start(trigger);
	if (!ret) {
		release(cntr);
		return 0;
	}
	trigger->cntr = cntr;
	npu_list_append(cntr->due.next, &trigger->by_cntr);
	npu_list_detach(&trigger->by_worker);
	if (worker)
		npu_list_append(worker->triggers.next, &trigger->by_worker);
	return ret;
}

/* Returns whether it has left the counter. */
static bool run(struct npu_trigger *trigger)
{
	int ret;

	if (trigger->worker && trigger->worker->closing) {
		drop(trigger);
		return true;
	}
	ret = trigger->err ?: start(trigger);
	if (!ret || ret == -FI_EAGAIN)
		return !ret;
	trigger->err = ret;
	return !fail(trigger, ret);
}

/* The triggers that fire together form a batch on each worker. This leaves one
 * worker's, unless its caller gathers too. */
static void end_batch(struct npu_worker *worker)
{
	if (worker && !worker->memory.gathers)
		npu_hybm_flush(&worker->memory);
}

static bool run_in_batch(struct npu_trigger *trigger, struct npu_worker **last)
{
	struct npu_worker *worker = trigger->worker;
	bool gathered, has_left;

	if (!worker)
		return run(trigger);
	if (*last != worker)
		end_batch(*last);
	*last = worker;
	gathered = worker->memory.gathers;
	worker->memory.gathers = true;
	has_left = run(trigger);
	worker->memory.gathers = gathered;
	return has_left;
}

/* Returns whether any has left. A start can make progress, and so come here
 * again, or raise this very counter. */
static bool fire(struct npu_cntr *cntr)
{
	bool has_found = false, has_run = false;
	struct npu_worker *last = NULL;

	if (cntr->is_firing) {
		collect(cntr);
		return false;
	}
	cntr->is_firing = true;
	for (;; has_run = true) {
		has_found |= collect(cntr);
		if (npu_list_empty(&cntr->due) ||
		    !run_in_batch(trigger_at(cntr->due.next), &last))
			break;
	}
	end_batch(last);
	cntr->is_firing = false;
	/* A sleeper has set no timer for the next try. */
	if (has_found && !npu_list_empty(&cntr->due))
		npu_triggers_wake(cntr);
	return has_run;
}

void npu_triggers_fire(struct npu_cntr *cntr)
{
	if (cntr->trigger_count)
		fire(cntr);
}

void npu_cntr_change(struct npu_cntr *cntr, bool of_errors, bool adds,
		     uint64_t value)
{
	uint64_t *field = of_errors ? &cntr->errors : &cntr->value;

	if (adds) {
		*field += value;
	} else {
		/* Peers may have raised it past a threshold unseen. */
		npu_triggers_note(cntr);
		npu_cntr_errors(cntr);
		*field = value - (of_errors ? 0 : npu_cntr_remote_part(cntr));
	}
	npu_wait_signal(&cntr->wait);
	npu_triggers_fire(cntr);
}

int npu_cntr_progress(struct npu_cntr *cntr)
{
	bool has_added = !npu_list_empty(&cntr->stream_adds) &&
			 npu_stream_adds_poll(cntr);

	if (has_added)
		npu_wait_signal(&cntr->wait);
	return has_added + fire(cntr);
}

/* The application may be polling only the endpoint that has the trigger. */
static void drive_raisers(struct npu_worker *worker, struct npu_cntr *cntr)
{
	struct npu_worker *raiser;

	for (size_t i = 0; i < cntr->wait.worker_count; i++) {
		raiser = cntr->wait.workers[i];
		if (!raiser->is_watching && npu_worker_progress(raiser))
			worker->activity++;
	}
}

void npu_triggers_progress(struct npu_worker *worker)
{
	bool has_new_peers = worker->has_new_peers;
	struct watch *watch;

	if (worker->is_watching)
		return;
	worker->is_watching = true;
	worker->has_new_peers = false;
	npu_list_foreach_safe (watch, &worker->watches, by_worker) {
		if (npu_unlikely(has_new_peers))
			npu_triggers_watch_peers(worker, watch->cntr);
		drive_raisers(worker, watch->cntr);
		worker->activity += npu_cntr_progress(watch->cntr);
		if (!watch->cntr->trigger_count)
			unwatch(watch);
	}
	worker->is_watching = false;
}

/*
 * Seat 0 is for the counter's own waiter. The others are never given back: the
 * next peer to raise the counter frees them, at the cost of a needless wakeup.
 */
static bool take_seat(struct npu_sleepers *sleepers,
		      const struct npu_wakeup *wakeup)
{
	uint64_t armed = atomic_load(&sleepers->armed);
	unsigned int chosen = 0;

	for (unsigned int seat = 1; seat < NPU_EP_WAITERS; seat++) {
		if (sleepers->wakeups[seat] == wakeup->id) {
			chosen = seat;
			break;
		}
		if (!(armed & 1ULL << seat))
			chosen = seat;
	}
	if (chosen)
		npu_sleepers_join(sleepers, chosen, wakeup);
	return chosen;
}

int npu_cntr_arm(struct npu_cntr *cntr, struct npu_wait *wait)
{
	return &cntr->wait != wait && cntr->wait.remote_sleepers &&
	       cntr->trigger_count &&
	       !take_seat(cntr->wait.remote_sleepers, &wait->wakeup);
}

bool npu_triggers_arm(struct npu_worker *worker, struct npu_wait *wait)
{
	struct npu_wait *raised;
	bool will_wake = true;
	struct watch *watch;

	npu_list_foreach (watch, &worker->watches, by_worker) {
		raised = &watch->cntr->wait;
		if (raised == wait)
			continue;
		will_wake &= !npu_cntr_arm(watch->cntr, wait);
		if (worker->domain->auto_progress)
			continue;
		for (size_t i = 0; i < raised->worker_count; i++)
			will_wake &= npu_wait_drives(wait, raised->workers[i]);
	}
	return will_wake;
}

bool npu_triggers_are_stalled(const struct npu_worker *worker)
{
	struct watch *watch;

	npu_list_foreach (watch, &worker->watches, by_worker) {
		if (worker->has_new_peers ||
		    !npu_list_empty(&watch->cntr->due) ||
		    !npu_list_empty(&watch->cntr->stream_adds))
			return true;
	}
	return false;
}

void npu_trigger_join(struct npu_domain *domain, struct npu_lock *a,
		      struct npu_lock *b)
{
	bool are_joined;

	npu_lock(a);
	are_joined = npu_lock_is_held(b);
	npu_unlock(a);
	if (are_joined)
		return;
	pthread_mutex_lock(&domain->lock);
	npu_lock_join(a, b);
	pthread_mutex_unlock(&domain->lock);
}

/* Thresholds mostly come rising or falling, and both take one step. */
static void insert(struct npu_list *waiting, struct npu_trigger *trigger)
{
	struct npu_list *after = waiting;

	if (reached(waiting, trigger->threshold)) {
		after = waiting->prev;
		while (trigger_at(after)->threshold > trigger->threshold)
			after = after->prev;
	}
	npu_list_append(after->next, &trigger->by_cntr);
}

int npu_triggers_watch_bound(struct npu_cntr *cntr)
{
	for (size_t i = 0; i < cntr->wait.worker_count; i++) {
		if (npu_triggers_watch(cntr->wait.workers[i], cntr))
			return -FI_ENOMEM;
	}
	return 0;
}

static int enqueue(struct npu_trigger *trigger)
{
	struct npu_cntr *cntr = trigger->cntr;

	if (npu_triggers_watch_bound(cntr))
		return -FI_ENOMEM;
	trigger->sequence = cntr->sequence++;
	trigger->err = 0;
	insert(&cntr->waiting[trigger->work != NULL], trigger);
	npu_list_init(&trigger->by_worker);
	if (trigger->worker)
		npu_list_append(&trigger->worker->triggers,
				&trigger->by_worker);
	cntr->trigger_count++;
	cntr->users++;
	fire(cntr);
	return 0;
}

int npu_triggers_lock_watched(struct npu_cntr *cntr)
{
	struct npu_wait *wait = &cntr->wait;
	struct npu_worker *worker;
	int ret = 0;

	pthread_mutex_lock(&wait->domain->lock);
	npu_list_foreach (worker, &wait->domain->workers, entry)
		npu_lock_join(&worker->lock, &wait->lock);
	npu_lock(&wait->lock);
	npu_list_foreach (worker, &wait->domain->workers, entry)
		ret = ret ?: npu_triggers_watch(worker, cntr);
	pthread_mutex_unlock(&wait->domain->lock);
	return ret;
}

/* No worker of its own runs, so all of the domain's watch for it. */
static int post_for_domain(struct npu_trigger *trigger)
{
	struct npu_cntr *cntr = trigger->cntr;
	int ret = npu_triggers_lock_watched(cntr) ?: enqueue(trigger);

	npu_unlock(&cntr->wait.lock);
	return ret;
}

int npu_trigger_post(struct npu_trigger *trigger)
{
	struct npu_worker *worker = trigger->worker;
	struct npu_cntr *cntr = trigger->cntr;
	bool has_more = trigger->has_more;
	int ret;

	if (worker)
		npu_trigger_join(worker->domain, &worker->lock,
				 &cntr->wait.lock);
	/* A shared receive context's worker has no AV. */
	if (!worker || !worker->av)
		return post_for_domain(trigger);
	npu_lock(&worker->lock);
	worker->memory.gathers = true;
	if (worker->closing)
		ret = NPU_REFUSE(-FI_EOPBADSTATE, FI_LOG_EP_DATA,
				 "the context has ended\n");
	else
		ret = npu_triggers_watch(worker, cntr) ?: enqueue(trigger);
	worker->memory.gathers = false;
	if (has_more && !ret)
		npu_worker_keep_batch(worker);
	else
		npu_hybm_flush(&worker->memory);
	npu_unlock(&worker->lock);
	return ret;
}

void npu_trigger_keep(struct npu_trigger *trigger)
{
	npu_list_append(&trigger->worker->triggers, &trigger->by_worker);
}

static bool is_of(const struct npu_trigger *trigger, uint64_t sides)
{
	return sides & (trigger->flags & FI_RECV ? FI_RECV : FI_TRANSMIT);
}

int npu_trigger_cancel(struct npu_worker *worker, uint64_t sides, void *context)
{
	struct npu_trigger *trigger;

	npu_list_foreach (trigger, &worker->triggers, by_worker) {
		if (!trigger->work && trigger->context == context &&
		    is_of(trigger, sides))
			return fail(trigger, -FI_ECANCELED);
	}
	return -FI_ENOENT;
}

void npu_triggers_cancel_if(struct npu_worker *worker,
			    bool (*matches)(struct npu_trigger *trigger,
					    const void *arg),
			    const void *arg)
{
	struct npu_trigger *trigger;

	npu_list_foreach_safe (trigger, &worker->triggers, by_worker) {
		if (!matches(trigger, arg) || !fail(trigger, -FI_ECANCELED))
			continue;
		trigger->err = -FI_ECANCELED;
		npu_list_remove(&trigger->by_cntr);
		npu_list_append(&trigger->cntr->due, &trigger->by_cntr);
		wake(worker);
	}
}

static bool drop_work_in(struct npu_list *list, const void *work)
{
	struct npu_trigger *trigger;
	bool has_found = false;

	npu_list_foreach_safe (trigger, list, by_cntr) {
		if (!trigger->work || (work && trigger->work != work))
			continue;
		drop(trigger);
		has_found = true;
	}
	return has_found;
}

bool npu_triggers_drop_work(struct npu_cntr *cntr, const void *work)
{
	bool was_waiting = drop_work_in(&cntr->waiting[true], work);

	return drop_work_in(&cntr->due, work) || was_waiting;
}

void npu_triggers_discard(struct npu_worker *worker, uint64_t sides)
{
	struct npu_trigger *trigger;
	struct watch *watch;

	npu_list_foreach_safe (trigger, &worker->triggers, by_worker) {
		if (is_of(trigger, sides))
			drop(trigger);
	}
	if (worker->enabled)
		return;
	npu_list_foreach_safe (watch, &worker->watches, by_worker)
		unwatch(watch);
}
