/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/liveness.h"
#include "util/fd.h"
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

struct npu_responder *npu_responders_find(struct npu_responders *responders,
					  uint64_t id)
{
	struct npu_responder *responder;

	npu_list_foreach (responder, &responders->all, entry) {
		if (responder->id == id)
			return responder;
	}
	return NULL;
}

void npu_responders_add(struct npu_responders *responders,
			struct npu_responder *responder, uint64_t id)
{
	*responder = (struct npu_responder){.id = id, .sock = -1};
	npu_list_append(&responders->all, &responder->entry);
}

static void hang_up(struct npu_responders *responders,
		    struct npu_responder *responder)
{
	if (responder->sock >= 0)
		npu_liveness_remove(responders->set, responder->sock);
	npu_socket_close(responder->sock);
}

int npu_responders_keep(struct npu_responders *responders,
			struct npu_responder *responder,
			struct npu_ctl_request *request)
{
	int ret = npu_liveness_add(responders->set, request->sock, responder);

	if (ret)
		return ret;
	hang_up(responders, responder);
	responder->sock = request->sock;
	responder->ep = request->ep->shared;
	responder->ep_id = request->ep->addr.id;
	request->keep_sock = true;
	return 0;
}

void npu_responders_drop(struct npu_responders *responders,
			 struct npu_responder *responder)
{
	hang_up(responders, responder);
	npu_list_remove(&responder->entry);
	responders->free(responder);
}

/* A caller sends nothing more on its socket, so any event is the end. */
void npu_responders_sweep(struct npu_responders *responders)
{
	struct npu_responder *responder;

	while ((responder = npu_liveness_next(responders->set)))
		npu_responders_drop(responders, responder);
	npu_list_foreach_safe (responder, &responders->all, entry) {
		if (responder->ep->id != responder->ep_id ||
		    responders->is_obsolete(responder))
			npu_responders_drop(responders, responder);
	}
}

static void tick(struct npu_watch *watch)
{
	npu_responders_sweep(container_of(watch, struct npu_responders, watch));
}

int npu_responders_open(struct npu_responders *responders, struct npu_ctl *ctl)
{
	npu_list_init(&responders->all);
	responders->set = npu_liveness_set_open();
	if (responders->set < 0)
		return responders->set;
	responders->watch.check = tick;
	npu_ctl_watch(ctl, &responders->watch);
	return 0;
}

void npu_responders_close(struct npu_responders *responders,
			  struct npu_ctl *ctl)
{
	struct npu_responder *responder;

	npu_ctl_unwatch(ctl, &responders->watch);
	npu_list_foreach_safe (responder, &responders->all, entry)
		npu_responders_drop(responders, responder);
	npu_fd_close(&responders->set);
}
