/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/progress.h"
#include "core/trigger.h"
#include "util/copy.h"
#include "util/system.h"
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* Going to sleep and being woken costs about this much. */
#define SPIN_NS (50 * NPU_US)
/* Work that no event announces is looked at less and less often. */
#define NAP_MIN_NS (20 * NPU_US)
/* Hundreds of ranks that wait for one slow peer must leave it some CPU. */
#define NAP_MAX_NS (200 * NPU_MS)
/* For a waiter that even a message cannot wake. */
#define DEAF_NAP_MAX_NS (10 * NPU_MS)
/* While streams depend on that work, a nap leaves a device idle. */
#define STREAM_NAP_MAX_NS (100 * NPU_US)

static void close_descriptors(struct npu_wait *wait)
{
	npu_fd_close(&wait->epoll);
	npu_fd_close(&wait->timer);
	npu_wakeup_close(&wait->wakeup);
}

static int open_descriptors(struct npu_wait *wait)
{
	struct epoll_event event = {.events = EPOLLIN};
	int ret;

	if (wait->epoll >= 0)
		return 0;
	ret = npu_wakeup_open(wait->domain->ctl, &wait->wakeup);
	if (ret)
		return ret;
	if ((wait->timer = timerfd_create(CLOCK_MONOTONIC,
					  TFD_CLOEXEC | TFD_NONBLOCK)) < 0 ||
	    (wait->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
	    epoll_ctl(wait->epoll, EPOLL_CTL_ADD, wait->wakeup.fd, &event) ||
	    epoll_ctl(wait->epoll, EPOLL_CTL_ADD, wait->timer, &event)) {
		ret = NPU_SYSCALL_ERROR(
			"timerfd_create, epoll_create1 or epoll_ctl");
		close_descriptors(wait);
	}
	return ret;
}

int npu_wait_init(struct npu_wait *wait, struct npu_domain *domain,
		  enum fi_wait_obj kind, struct npu_lock *shared)
{
	int ret = 0;

	*wait = (struct npu_wait){.domain = domain,
				  .kind = kind,
				  .epoll = -1,
				  .timer = -1,
				  .wakeup.fd = -1,
				  .nap_ns = NAP_MIN_NS};
	if (shared)
		npu_lock_init_joined(&wait->lock, shared);
	else
		ret = npu_lock_init(&wait->lock);
	if (!ret && kind == FI_WAIT_FD)
		ret = open_descriptors(wait);
	if (ret)
		npu_lock_destroy(&wait->lock);
	return ret;
}

int npu_wait_fd(struct npu_wait *wait)
{
	return open_descriptors(wait) ?: wait->epoll;
}

typedef int cntr_visitor(struct npu_cntr *cntr, struct npu_wait *wait);

static int visit_stream_cntrs(struct npu_wait *wait, cntr_visitor *visit)
{
	struct npu_cntr *cntr;
	int sum = 0;

	npu_guard(&wait->domain->lock);
	npu_list_foreach (cntr, &wait->domain->stream_cntrs, stream_entry) {
		npu_lock(&cntr->wait.lock);
		sum += visit(cntr, wait);
		npu_unlock(&cntr->wait.lock);
	}
	return sum;
}

/*
 * Sums what the visitors return. Other workers have other locks, and the
 * domain's comes before any of them. A waiter for the whole domain also serves
 * the counters that have work with streams, which no worker may be watching.
 */
NPU_INLINE int for_each(struct npu_wait *wait, npu_visitor *visit,
			cntr_visitor *visit_cntr)
{
	int sum = 0;

	if (npu_unlikely(wait->whole_domain)) {
		npu_unlock(&wait->lock);
		sum = npu_domain_visit(wait->domain, visit, wait);
		if (visit_cntr && wait->domain->stream_work)
			sum += visit_stream_cntrs(wait, visit_cntr);
		npu_lock(&wait->lock);
		return sum;
	}
	for (size_t i = 0; i < wait->worker_count; i++)
		sum += visit(wait->workers[i], wait);
	return sum;
}

/* The waiter's place among the worker's sleepers; -1 if it has none. */
static int find_seat(const struct npu_worker *worker,
		     const struct npu_wait *wait)
{
	for (int seat = 0; seat < NPU_EP_WAITERS; seat++) {
		if (worker->waiters[seat] == wait)
			return seat;
	}
	return -1;
}

static int disarm_worker(struct npu_worker *worker, void *wait)
{
	int seat = find_seat(worker, wait);

	if (seat < 0)
		return 0;
	if (worker->enabled)
		npu_sleepers_leave(&worker->links.ep.shared->sleepers,
				   (unsigned int) seat);
	worker->waiters[seat] = NULL;
	return 0;
}

static void disarm(struct npu_wait *wait)
{
	atomic_store(&wait->armed, false);
	if (wait->remote_sleepers)
		npu_sleepers_leave(wait->remote_sleepers, 0);
	for_each(wait, disarm_worker, NULL);
}

void npu_wait_destroy(struct npu_wait *wait)
{
	/* Without descriptors it has never been armed. */
	if (wait->epoll >= 0) {
		npu_lock(&wait->lock);
		disarm(wait);
		npu_unlock(&wait->lock);
	}
	if (wait->whole_domain) {
		pthread_mutex_lock(&wait->domain->waits_lock);
		npu_list_remove(&wait->entry);
		pthread_mutex_unlock(&wait->domain->waits_lock);
	}
	close_descriptors(wait);
	free(wait->workers);
	npu_lock_destroy(&wait->lock);
}

static size_t find_worker(const struct npu_wait *wait,
			  const struct npu_worker *worker)
{
	size_t i = 0;

	while (i < wait->worker_count && wait->workers[i] != worker)
		i++;
	return i;
}

bool npu_wait_drives(const struct npu_wait *wait,
		     const struct npu_worker *worker)
{
	return wait->whole_domain ||
	       find_worker(wait, worker) < wait->worker_count;
}

int npu_wait_add(struct npu_wait *wait, struct npu_worker *worker)
{
	struct npu_worker **grown;

	npu_assert(npu_lock_is_held(&wait->lock));
	if (find_worker(wait, worker) < wait->worker_count)
		return 0;
	grown = npu_alloc_apart((wait->worker_count + 1) * sizeof(*grown));
	if (!grown)
		return -FI_ENOMEM;
	npu_copy(grown, wait->workers, wait->worker_count * sizeof(*grown));
	free(wait->workers);
	wait->workers = grown;
	wait->workers[wait->worker_count++] = worker;
	npu_wait_signal(wait);
	return 0;
}

void npu_wait_remove(struct npu_wait *wait, struct npu_worker *worker)
{
	size_t i = find_worker(wait, worker);

	if (i < wait->worker_count)
		wait->workers[i] = wait->workers[--wait->worker_count];
	if (!wait->whole_domain)
		disarm_worker(worker, wait);
}

void npu_wait_add_domain(struct npu_wait *wait)
{
	if (wait->whole_domain)
		return;
	wait->whole_domain = true;
	pthread_mutex_lock(&wait->domain->waits_lock);
	npu_list_append(&wait->domain->waits, &wait->entry);
	pthread_mutex_unlock(&wait->domain->waits_lock);
	npu_wait_signal(wait);
}

void npu_wait_signal_domain(struct npu_domain *domain)
{
	struct npu_wait *wait;

	pthread_mutex_lock(&domain->waits_lock);
	npu_list_foreach (wait, &domain->waits, entry)
		npu_wait_interrupt(wait);
	pthread_mutex_unlock(&domain->waits_lock);
}

static int progress_cntr(struct npu_cntr *cntr, struct npu_wait *wait)
{
	return npu_cntr_progress(cntr);
}

int npu_wait_progress(struct npu_wait *wait)
{
	return for_each(wait, npu_progress_visitor, progress_cntr);
}

static int turn_deaf(const char *reason)
{
	NPU_FALLBACK(wait_by_naps, FI_LOG_CQ, "a waiting thread naps, as %s\n",
		     reason);
	return 1;
}

/* Returns 1 if the worker cannot wake this waiter. */
static int arm_worker(struct npu_worker *worker, void *arg)
{
	struct npu_wait *wait = arg;
	int seat = find_seat(worker, wait);
	int ret;

	if (seat < 0)
		seat = find_seat(worker, NULL);
	if (seat < 0)
		return turn_deaf("too many sleep on one endpoint");
	worker->waiters[seat] = wait;
	worker->stalled = false;
	npu_sleepers_join(&worker->links.ep.shared->sleepers,
			  (unsigned int) seat, &wait->wakeup);
	ret = npu_links_arm(&worker->links, wait->epoll);
	if (!npu_triggers_arm(worker, wait))
		return turn_deaf("a trigger's counter cannot wake it");
	/* This one lasts only until progress has taken a new channel. */
	if (ret == -FI_EAGAIN)
		return 1;
	return ret ? turn_deaf(fi_strerror(-ret)) : 0;
}

static int arm_cntr(struct npu_cntr *cntr, struct npu_wait *wait)
{
	return npu_cntr_arm(cntr, wait) ?
		       turn_deaf("too many sleep on one counter") :
		       0;
}

static int worker_has_work(struct npu_worker *worker, void *arg)
{
	return worker->stalled || npu_worker_has_work(worker) ||
	       npu_triggers_are_stalled(worker);
}

static int cntr_has_work(struct npu_cntr *cntr, struct npu_wait *wait)
{
	return !npu_list_empty(&cntr->stream_adds);
}

/* The longest that it may sleep; 0 if an event will wake it. */
static uint64_t nap_limit(struct npu_wait *wait, bool is_deaf)
{
	if (!is_deaf && !for_each(wait, worker_has_work, cntr_has_work))
		return 0;
	if (wait->domain->stream_work)
		return STREAM_NAP_MAX_NS;
	return is_deaf ? DEAF_NAP_MAX_NS : NAP_MAX_NS;
}

/* A limit of 0 stops the timer. */
static void set_timer(struct npu_wait *wait, uint64_t limit_ns)
{
	uint64_t nap_ns = npu_min(wait->nap_ns, limit_ns);
	struct itimerspec when = {.it_value.tv_nsec = (long) nap_ns};

	if (nap_ns || wait->timer_set)
		timerfd_settime(wait->timer, 0, &when, NULL);
	wait->timer_set = nap_ns;
	wait->nap_ns = npu_max(nap_ns + nap_ns / 2, NAP_MIN_NS);
}

/* Returns 0 if the descriptor may be slept on, or else -FI_EAGAIN. */
static int arm(struct npu_wait *wait, npu_ready_fn *ready, void *arg)
{
	int deaf;

	atomic_store(&wait->armed, true);
	if (wait->remote_sleepers)
		npu_sleepers_join(wait->remote_sleepers, 0, &wait->wakeup);
	deaf = for_each(wait, arm_worker, arm_cntr);
	npu_fence(memory_order_seq_cst);

	if (npu_wait_progress(wait) || ready(arg)) {
		wait->nap_ns = NAP_MIN_NS;
		return -FI_EAGAIN;
	}
	set_timer(wait, nap_limit(wait, deaf));
	return 0;
}

static int prepare_to_arm(struct npu_wait *wait, npu_ready_fn *ready, void *arg)
{
	int ret = ready(arg) ? -FI_EAGAIN : open_descriptors(wait);

	if (!ret && !wait->has_sleeper)
		npu_wakeup_drain(&wait->wakeup);
	return ret;
}

int npu_wait_try(struct npu_wait *wait, npu_ready_fn *ready, void *arg)
{
	if (wait->kind != FI_WAIT_FD && wait->kind != FI_WAIT_UNSPEC)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_CQ,
				  "the object has no descriptor to wait on\n");
	return prepare_to_arm(wait, ready, arg) ?: arm(wait, ready, arg);
}

void npu_wait_interrupt(struct npu_wait *wait)
{
	/* If the wakeup cannot be sent, the next event must try again. */
	if (atomic_exchange(&wait->armed, false) &&
	    npu_wakeup_send(wait->domain->ctl, wait->wakeup.id))
		atomic_store(&wait->armed, true);
}

/* One call's wait. */
struct waiter {
	npu_ready_fn *ready;
	void *arg;
	bool heeds_signals;
	/*
	 * Signals are blocked except inside ppoll(2), so that one which comes
	 * between two sleeps still ends the wait. mask is the caller's own.
	 */
	bool masked;
	sigset_t mask;
};

/* A fault that is blocked kills the process, whatever its handler. */
static void mask_signals(struct waiter *waiter)
{
	static const int faults[] = {SIGSEGV, SIGBUS,  SIGFPE,
				     SIGILL,  SIGTRAP, SIGSYS};
	sigset_t set;

	if (!waiter->heeds_signals || waiter->masked)
		return;
	sigfillset(&set);
	for (size_t i = 0; i < count_of(faults); i++)
		sigdelset(&set, faults[i]);
	waiter->masked = !pthread_sigmask(SIG_BLOCK, &set, &waiter->mask);
}

static void unmask_signals(struct waiter *waiter)
{
	if (waiter->masked)
		pthread_sigmask(SIG_SETMASK, &waiter->mask, NULL);
	waiter->masked = false;
}

static struct timespec timespec_of(int ms)
{
	return (struct timespec){ms / 1000, (long) (ms % 1000 * NPU_MS)};
}

/* Sleeps until fd, which may be -1, is readable. -FI_EINTR if a handler ran. */
static int sleep_on(struct waiter *waiter, int fd, int timeout_ms)
{
	struct pollfd event = {.fd = fd, .events = POLLIN};
	struct timespec timeout = timespec_of(timeout_ms);
	int ret = ppoll(&event, 1, timeout_ms < 0 ? NULL : &timeout,
			waiter->masked ? &waiter->mask : NULL);

	return ret < 0 && errno == EINTR && waiter->masked ? -FI_EINTR : 0;
}

static int take_signals(struct waiter *waiter)
{
	return waiter->masked ? sleep_on(waiter, -1, 0) : 0;
}

static int spin(struct npu_wait *wait, struct waiter *waiter,
		unsigned int *tries)
{
	int ret;

	npu_unlock(&wait->lock);
	ret = take_signals(waiter);
	npu_backoff(tries);
	npu_lock(&wait->lock);
	return ret;
}

/* Without a time-out, SA_RESTART would hide a signal from the futex. */
static int follow(struct npu_wait *wait, struct waiter *waiter, int timeout_ms)
{
	struct timespec timeout =
		timespec_of(timeout_ms < 0 ? INT_MAX : timeout_ms);
	uint32_t turn = wait->turn;
	int ret;

	wait->followers++;
	npu_unlock(&wait->lock);
	ret = take_signals(waiter);
	unmask_signals(waiter);
	if (!ret &&
	    syscall(SYS_futex, &wait->turn, FUTEX_WAIT_PRIVATE, turn,
		    &timeout) &&
	    errno == EINTR && waiter->heeds_signals)
		ret = -FI_EINTR;
	mask_signals(waiter);
	npu_lock(&wait->lock);
	wait->followers--;
	return ret;
}

/* It stays the sleeper throughout, as arming may drop the lock too. */
static int lead(struct npu_wait *wait, struct waiter *waiter, int timeout_ms)
{
	int ret = prepare_to_arm(wait, waiter->ready, waiter->arg);

	if (ret)
		return ret == -FI_EAGAIN ? 0 : ret;
	wait->has_sleeper = true;
	if (!arm(wait, waiter->ready, waiter->arg)) {
		npu_unlock(&wait->lock);
		ret = sleep_on(waiter, wait->epoll, timeout_ms);
		npu_lock(&wait->lock);
	}
	disarm(wait);
	/* Another thread may be polling the descriptor itself. */
	if (wait->kind == FI_WAIT_FD)
		npu_wakeup_send(wait->domain->ctl, wait->wakeup.id);
	wait->has_sleeper = false;
	wait->turn++;
	if (wait->followers)
		syscall(SYS_futex, &wait->turn, FUTEX_WAKE_PRIVATE, INT_MAX);
	return ret;
}

/* A signal in the first spin counts as one before the call, so that a short
 * wait needs no system call. */
static int wait_longer(struct npu_wait *wait, struct waiter *waiter,
		       uint64_t deadline)
{
	/* Programs wait on counters that they opened with FI_WAIT_NONE. */
	bool polls = wait->kind == FI_WAIT_YIELD || wait->kind == FI_WAIT_NONE;
	uint64_t first_spin_end = npu_now_ns() + SPIN_NS, now;
	uint64_t spin_end = first_spin_end;
	unsigned int tries = 0;
	int ret, timeout_ms;

	while ((timeout_ms = npu_ms_until(deadline))) {
		now = npu_now_ns();
		if (now >= first_spin_end)
			mask_signals(waiter);
		if (polls || now < spin_end)
			ret = spin(wait, waiter, &tries);
		else if (wait->has_sleeper)
			ret = follow(wait, waiter, timeout_ms);
		else
			ret = lead(wait, waiter, timeout_ms);
		if (ret)
			return ret;
		if (npu_wait_progress(wait)) {
			spin_end = npu_now_ns() + SPIN_NS;
			tries = 0;
		}
		if (waiter->ready(waiter->arg))
			return 0;
	}
	return -FI_ETIMEDOUT;
}

static int wait_until(struct npu_wait *wait, int timeout_ms,
		      npu_ready_fn *ready, void *arg, bool heeds_signals)
{
	struct waiter waiter;
	int ret;

	npu_wait_progress(wait);
	if (ready(arg))
		return 0;
	waiter = (struct waiter){
		.ready = ready, .arg = arg, .heeds_signals = heeds_signals};
	ret = wait_longer(wait, &waiter, npu_deadline(timeout_ms));
	unmask_signals(&waiter);
	return ret;
}

int npu_wait_until(struct npu_wait *wait, int timeout_ms, npu_ready_fn *ready,
		   void *arg)
{
	return wait_until(wait, timeout_ms, ready, arg, false);
}

int npu_wait_interruptibly(struct npu_wait *wait, int timeout_ms,
			   npu_ready_fn *ready, void *arg)
{
	return wait_until(wait, timeout_ms, ready, arg, true);
}
