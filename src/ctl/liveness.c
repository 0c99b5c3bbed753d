/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/liveness.h"
#include <poll.h>
#include <sys/epoll.h>

bool npu_liveness_has_ended(int sock)
{
	return poll(&(struct pollfd){.fd = sock, .events = POLLRDHUP}, 1, 0) >
	       0;
}

int npu_liveness_set_open(void)
{
	int set = epoll_create1(EPOLL_CLOEXEC);

	return set < 0 ? npu_errno() : set;
}

int npu_liveness_add(int set, int sock, void *owner)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = owner};

	return epoll_ctl(set, EPOLL_CTL_ADD, sock, &event) ? npu_errno() : 0;
}

void npu_liveness_remove(int set, int sock)
{
	epoll_ctl(set, EPOLL_CTL_DEL, sock, NULL);
}

void *npu_liveness_next(int set)
{
	struct epoll_event event;

	return epoll_wait(set, &event, 1, 0) > 0 ? event.data.ptr : NULL;
}
