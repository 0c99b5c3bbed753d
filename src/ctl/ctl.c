/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/ctl.h"
#include "ctl/listen.h"
#include "util/fd.h"
#include "util/system.h"
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#define TICK_MS 200
#define EVENTS	32

static void tick(struct npu_ctl *ctl)
{
	struct npu_watch *watch;

	npu_list_foreach (watch, &ctl->watches, entry)
		watch->check(watch);
	npu_callers_expire(ctl, npu_now_ns());
}

/* By descriptor, not by pointer: a listener may have closed since the event. */
static void dispatch(struct npu_ctl *ctl, int fd)
{
	struct npu_listener *listener = npu_listener_find(ctl, fd);
	eventfd_t kicks;

	if (fd == ctl->kick)
		eventfd_read(fd, &kicks);
	else if (listener)
		npu_callers_accept(ctl, fd, listener->local);
	else
		npu_callers_read(ctl, fd);
}

static void *service_thread(void *arg)
{
	struct epoll_event events[EVENTS];
	struct npu_ctl *ctl = arg;
	uint64_t next_tick = 0;
	bool idle;
	int count;

	pthread_mutex_lock(&ctl->ctlseg->pulse);
	pthread_mutex_lock(&ctl->lock);
	while (!ctl->stopping) {
		if (!npu_ms_until(next_tick)) {
			tick(ctl);
			next_tick = npu_deadline(TICK_MS);
		}
		idle = npu_list_empty(&ctl->watches) && !ctl->caller_count;
		pthread_mutex_unlock(&ctl->lock);
		count = epoll_wait(ctl->epoll, events, EVENTS,
				   idle ? -1 : npu_ms_until(next_tick));
		pthread_mutex_lock(&ctl->lock);
		for (int i = 0; i < count; i++)
			dispatch(ctl, events[i].data.fd);
	}
	npu_callers_expire(ctl, UINT64_MAX);
	pthread_mutex_unlock(&ctl->lock);
	pthread_mutex_unlock(&ctl->ctlseg->pulse);
	return NULL;
}

static int open_descriptors(struct npu_ctl *ctl)
{
	ctl->ctlseg_fd = npu_ctlseg_create(&ctl->ctlseg);
	if (ctl->ctlseg_fd < 0)
		return ctl->ctlseg_fd;
	ctl->wakeup_sock = npu_socket(AF_UNIX, SOCK_DGRAM);
	if (ctl->wakeup_sock < 0)
		return ctl->wakeup_sock;
	ctl->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (ctl->epoll < 0)
		return NPU_SYSCALL_ERROR("epoll_create1");
	/* Fail now if a sandbox refuses this: the thread has nobody to tell. */
	if (epoll_wait(ctl->epoll, &(struct epoll_event){0}, 1, 0) < 0)
		return NPU_SYSCALL_ERROR("epoll_wait");
	ctl->kick = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (ctl->kick < 0)
		return NPU_SYSCALL_ERROR("eventfd");
	ctl->spare = eventfd(0, EFD_CLOEXEC);
	if (ctl->spare < 0)
		return NPU_SYSCALL_ERROR("eventfd");
	/* If this were refused, callers would wait in the backlog for ever. */
	accept4(ctl->kick, NULL, NULL, SOCK_CLOEXEC);
	if (errno != ENOTSOCK)
		return NPU_SYSCALL_ERROR("accept4");
	return npu_listen_to(ctl, ctl->kick);
}

static void release(struct npu_ctl *ctl)
{
	npu_fd_close(&ctl->spare);
	npu_fd_close(&ctl->kick);
	npu_fd_close(&ctl->epoll);
	npu_socket_close(ctl->wakeup_sock);
	npu_fd_close(&ctl->ctlseg_fd);
	npu_ctlseg_destroy(ctl->ctlseg);
	npu_ctlsegs_destroy(&ctl->peer_ctlsegs);
	pthread_mutex_destroy(&ctl->lock);
	free(ctl);
}

int npu_ctl_open(const struct npu_options *options,
		 const struct npu_device_id *device, struct npu_ctl **opened)
{
	static atomic_flag swept = ATOMIC_FLAG_INIT;
	struct npu_ctl *ctl = calloc(1, sizeof(*ctl));
	struct rlimit limit = {0};
	unsigned int tries = 0;
	int ret;

	if (!ctl)
		return -FI_ENOMEM;
	ctl->options = options;
	ctl->device = *device;
	ctl->ctlseg_fd = ctl->wakeup_sock = ctl->epoll = ctl->kick =
		ctl->spare = -1;
	pthread_mutex_init(&ctl->lock, NULL);
	pthread_mutex_init(&ctl->peer_ctlsegs.lock, NULL);
	npu_list_init(&ctl->eps);
	npu_list_init(&ctl->listeners);
	npu_list_init(&ctl->callers);
	npu_list_init(&ctl->watches);

	/* Calls may use a quarter of the descriptors, at up to two each. */
	getrlimit(RLIMIT_NOFILE, &limit);
	ctl->calls_at_once = npu_max(limit.rlim_cur / 8, 4);
	if (*options->socket_dir && !atomic_flag_test_and_set(&swept))
		npu_unix_sweep(options->socket_dir);
	ret = npu_random(&ctl->id, sizeof(ctl->id));
	ctl->id = ctl->id >> NPU_SERIAL_BITS | 1;
	if (!ret)
		ret = open_descriptors(ctl);
	if (!ret)
		ret = npu_thread_start(&ctl->thread, "fi_npu-service",
				       service_thread, ctl);
	if (ret) {
		release(ctl);
		return ret;
	}
	while (!npu_ctlseg_is_alive(ctl->ctlseg))
		npu_backoff(&tries);
	*opened = ctl;
	return 0;
}

void npu_ctl_close(struct npu_ctl *ctl)
{
	pthread_mutex_lock(&ctl->lock);
	ctl->stopping = true;
	pthread_mutex_unlock(&ctl->lock);
	eventfd_write(ctl->kick, 1);
	pthread_join(ctl->thread, NULL);
	release(ctl);
}

void npu_ctl_serve(struct npu_ctl *ctl, unsigned int service,
		   npu_handler *handler, void *context)
{
	npu_guard(&ctl->lock);
	ctl->services[service].handler = handler;
	ctl->services[service].context = context;
}

/* Events stay ready until the thread has dealt with them, under the lock. */
bool npu_ctl_is_behind(struct npu_ctl *ctl)
{
	int ready;

	if (pthread_mutex_trylock(&ctl->lock))
		return true;
	ready = epoll_wait(ctl->epoll, &(struct epoll_event){0}, 1, 0);
	pthread_mutex_unlock(&ctl->lock);
	return ready > 0;
}

void npu_ctl_watch(struct npu_ctl *ctl, struct npu_watch *watch)
{
	npu_guard(&ctl->lock);
	if (npu_list_empty(&ctl->watches))
		eventfd_write(ctl->kick, 1);
	npu_list_append(&ctl->watches, &watch->entry);
}

void npu_ctl_unwatch(struct npu_ctl *ctl, struct npu_watch *watch)
{
	npu_guard(&ctl->lock);
	if (watch->entry.next)
		npu_list_detach(&watch->entry);
}

int npu_ctl_counter_take(struct npu_ctl *ctl)
{
	npu_guard(&ctl->lock);
	for (int index = 1; index < NPU_CTLSEG_COUNTERS; index++) {
		if (ctl->counter_taken[index])
			continue;
		ctl->counter_taken[index] = true;
		atomic_store(&ctl->ctlseg->counters[index].value, 0);
		atomic_store(&ctl->ctlseg->counters[index].errors, 0);
		return index;
	}
	return -FI_ENOSPC;
}

void npu_ctl_counter_give(struct npu_ctl *ctl, uint32_t index)
{
	npu_guard(&ctl->lock);
	npu_assert(ctl->counter_taken[index]);
	ctl->counter_taken[index] = false;
}
