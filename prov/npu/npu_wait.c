/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "npu_ep.h"
#include "npu_nosys.h"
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
#define NAP_MAX_NS (10 * NPU_MS)

int npu_wait_obj_check(enum fi_wait_obj kind)
{
	if (kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC ||
	    kind == FI_WAIT_FD || kind == FI_WAIT_YIELD)
		return 0;
	return npu_nosys("a wait object other than FI_WAIT_NONE, "
			 "FI_WAIT_UNSPEC, FI_WAIT_FD or FI_WAIT_YIELD");
}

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
		  enum fi_wait_obj kind)
{
	int ret = npu_wait_obj_check(kind);

	*wait = (struct npu_wait){.domain = domain,
				  .kind = kind,
				  .epoll = -1,
				  .timer = -1,
				  .wakeup.fd = -1,
				  .nap_ns = NAP_MIN_NS};
	return ret || kind != FI_WAIT_FD ? ret : open_descriptors(wait);
}

/* The waiter's place among the endpoint's sleepers; -1 if it has none. */
static int find_seat(const struct npu_ep *ep, const struct npu_wait *wait)
{
	for (int seat = 0; seat < NPU_EP_WAITERS; seat++) {
		if (ep->waiters[seat] == wait)
			return seat;
	}
	return -1;
}

static void disarm(struct npu_wait *wait)
{
	struct npu_ep *ep;
	int seat;

	atomic_store(&wait->armed, false);
	if (wait->ctlseg_sleepers)
		npu_sleepers_leave(wait->ctlseg_sleepers, 0);
	npu_list_foreach (ep, &wait->domain->endpoints, entry) {
		seat = find_seat(ep, wait);
		if (seat >= 0) {
			npu_sleepers_leave(&ep->links.ep.shared->sleepers,
					   (unsigned int) seat);
			ep->waiters[seat] = NULL;
		}
	}
}

void npu_wait_destroy(struct npu_wait *wait)
{
	disarm(wait);
	if (wait->whole_domain)
		npu_list_remove(&wait->entry);
	close_descriptors(wait);
	free(wait->endpoints);
}

static size_t find_endpoint(const struct npu_wait *wait,
			    const struct npu_ep *ep)
{
	size_t i = 0;

	while (i < wait->endpoint_count && wait->endpoints[i] != ep)
		i++;
	return i;
}

int npu_wait_add(struct npu_wait *wait, struct npu_ep *ep)
{
	struct npu_ep **grown;

	if (find_endpoint(wait, ep) < wait->endpoint_count)
		return 0;
	grown = realloc(wait->endpoints,
			(wait->endpoint_count + 1) * sizeof(*grown));
	if (!grown)
		return -FI_ENOMEM;
	wait->endpoints = grown;
	wait->endpoints[wait->endpoint_count++] = ep;
	npu_wait_signal(wait);
	return 0;
}

void npu_wait_remove(struct npu_wait *wait, struct npu_ep *ep)
{
	size_t i = find_endpoint(wait, ep);

	if (i < wait->endpoint_count)
		wait->endpoints[i] = wait->endpoints[--wait->endpoint_count];
}

void npu_wait_add_domain(struct npu_wait *wait)
{
	if (wait->whole_domain)
		return;
	wait->whole_domain = true;
	npu_list_append(&wait->domain->waits, &wait->entry);
	npu_wait_signal(wait);
}

void npu_wait_signal_domain(struct npu_domain *domain)
{
	struct npu_wait *wait;

	npu_list_foreach (wait, &domain->waits, entry)
		npu_wait_signal(wait);
}

int npu_wait_control(struct npu_wait *wait, struct fid *fid, int command,
		     void *arg)
{
	int ret;

	switch (command) {
	case FI_GETWAITOBJ:
		*(enum fi_wait_obj *) arg =
			wait->kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : wait->kind;
		return 0;
	case FI_GETWAIT:
		if (wait->kind != FI_WAIT_FD && wait->kind != FI_WAIT_UNSPEC)
			return -FI_ENODATA;
		npu_lock_control(&wait->domain->lock);
		ret = open_descriptors(wait);
		*(int *) arg = wait->epoll;
		npu_unlock_control(&wait->domain->lock);
		return ret;
	default:
		return npu_no_control(fid, command, arg);
	}
}

/* Sums what visit returns. */
NPU_INLINE int for_each_endpoint(struct npu_wait *wait,
				 int (*visit)(struct npu_wait *wait,
					      struct npu_ep *ep))
{
	struct npu_ep *ep;
	int sum = 0;

	if (npu_unlikely(wait->whole_domain)) {
		npu_list_foreach (ep, &wait->domain->endpoints, entry)
			sum += visit(wait, ep);
		return sum;
	}
	for (size_t i = 0; i < wait->endpoint_count; i++)
		sum += visit(wait, wait->endpoints[i]);
	return sum;
}

NPU_INLINE int progress_endpoint(struct npu_wait *wait, struct npu_ep *ep)
{
	return npu_ep_progress(ep);
}

int npu_wait_progress(struct npu_wait *wait)
{
	return for_each_endpoint(wait, progress_endpoint);
}

/* Returns 1 if the endpoint cannot wake this waiter. */
static int arm_endpoint(struct npu_wait *wait, struct npu_ep *ep)
{
	int seat = find_seat(ep, wait);

	if (seat < 0)
		seat = find_seat(ep, NULL);
	if (seat < 0)
		return 1;
	ep->waiters[seat] = wait;
	ep->stalled = false;
	npu_sleepers_join(&ep->links.ep.shared->sleepers, (unsigned int) seat,
			  &wait->wakeup);
	return npu_links_arm(&ep->links, wait->epoll) != 0;
}

static int endpoint_has_work(struct npu_wait *wait, struct npu_ep *ep)
{
	return ep->stalled || npu_ep_has_work(ep);
}

static void set_timer(struct npu_wait *wait, bool needed)
{
	struct itimerspec when = {.it_value.tv_nsec =
					  needed ? (long) wait->nap_ns : 0};

	if (needed || wait->timer_set)
		timerfd_settime(wait->timer, 0, &when, NULL);
	wait->timer_set = needed;
	wait->nap_ns =
		needed ? npu_min(wait->nap_ns + wait->nap_ns / 2, NAP_MAX_NS) :
			 NAP_MIN_NS;
}

int npu_wait_try(struct npu_wait *wait, npu_ready_fn *ready, void *arg)
{
	int ret, deaf;

	if (wait->kind != FI_WAIT_FD && wait->kind != FI_WAIT_UNSPEC)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_CQ,
				  "the object has no descriptor to wait on\n");
	ret = ready(arg) ? -FI_EAGAIN : open_descriptors(wait);
	if (ret)
		return ret;
	if (!wait->has_sleeper)
		npu_wakeup_drain(&wait->wakeup);
	atomic_store(&wait->armed, true);
	if (wait->ctlseg_sleepers)
		npu_sleepers_join(wait->ctlseg_sleepers, 0, &wait->wakeup);
	deaf = for_each_endpoint(wait, arm_endpoint);
	npu_fence(memory_order_seq_cst);

	if (npu_wait_progress(wait) || ready(arg)) {
		wait->nap_ns = NAP_MIN_NS;
		return -FI_EAGAIN;
	}
	set_timer(wait, deaf || for_each_endpoint(wait, endpoint_has_work));
	return 0;
}

void npu_wait_interrupt(struct npu_wait *wait)
{
	/* If the wakeup cannot be rung, the next event must try again. */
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

	npu_unlock(&wait->domain->lock);
	ret = take_signals(waiter);
	npu_backoff(tries);
	npu_lock(&wait->domain->lock);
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
	npu_unlock(&wait->domain->lock);
	ret = take_signals(waiter);
	unmask_signals(waiter);
	if (!ret &&
	    syscall(SYS_futex, &wait->turn, FUTEX_WAIT_PRIVATE, turn,
		    &timeout) &&
	    errno == EINTR && waiter->heeds_signals)
		ret = -FI_EINTR;
	mask_signals(waiter);
	npu_lock(&wait->domain->lock);
	wait->followers--;
	return ret;
}

static int lead(struct npu_wait *wait, struct waiter *waiter, int timeout_ms)
{
	int ret = npu_wait_try(wait, waiter->ready, waiter->arg);

	if (!ret) {
		wait->has_sleeper = true;
		npu_unlock(&wait->domain->lock);
		ret = sleep_on(waiter, wait->epoll, timeout_ms);
		npu_lock(&wait->domain->lock);
		wait->has_sleeper = false;
		wait->turn++;
		if (wait->followers)
			syscall(SYS_futex, &wait->turn, FUTEX_WAKE_PRIVATE,
				INT_MAX);
	}
	/* Another thread may be polling the descriptor itself. */
	if (wait->kind == FI_WAIT_FD)
		npu_wait_signal(wait);
	disarm(wait);
	return ret == -FI_EAGAIN ? 0 : ret;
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
