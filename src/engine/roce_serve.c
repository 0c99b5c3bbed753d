/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The target's queue pairs. They post nothing, so the application never sees
 * them. */
#include "engine/roce.h"
#include "util/fd.h"
#include <stdlib.h>
#include <sys/epoll.h>

#define EVENTS 32

struct responder {
	struct npu_list entry;
	struct npu_qp qp;
	int lifeline;
	/* The endpoint that was called, which is open while these two agree. */
	const struct npu_board_port *port;
	uint64_t port_id;
};

static void drop(struct roce *roce, struct responder *responder)
{
	epoll_ctl(roce->lifelines, EPOLL_CTL_DEL, responder->lifeline, NULL);
	npu_socket_close(responder->lifeline);
	npu_qp_close(&responder->qp);
	npu_list_remove(&responder->entry);
	free(responder);
}

static void drop_the_departed(struct npu_watch *watch)
{
	struct roce *roce = container_of(watch, struct roce, watch);
	struct epoll_event events[EVENTS];
	struct responder *responder;
	int count;

	while ((count = epoll_wait(roce->lifelines, events, EVENTS, 0)) > 0) {
		while (count--)
			drop(roce, events[count].data.ptr);
	}
	npu_list_foreach_safe (responder, &roce->responders, entry) {
		if (responder->port->id != responder->port_id)
			drop(roce, responder);
	}
}

static int start(struct roce *roce, struct responder *responder,
		 const struct npu_qp_name *other)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = responder};
	struct npu_qp_attr attr = {
		.cq = &roce->cq,
		.depth = 1,
		.access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
			  (roce->has_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0)};
	int ret = npu_qp_open(roce->rdma, &attr, &responder->qp);

	if (!ret)
		ret = npu_qp_connect(roce->rdma, &responder->qp, other);
	if (!ret && epoll_ctl(roce->lifelines, EPOLL_CTL_ADD,
			      responder->lifeline, &event))
		ret = npu_errno();
	if (ret)
		npu_qp_close(&responder->qp);
	return ret;
}

static int answer_connect(struct roce *roce, struct npu_request *request,
			  const struct npu_qp_name *other)
{
	struct responder *responder = malloc(sizeof(*responder));
	int ret;

	if (!responder)
		return -FI_ENOMEM;
	*responder = (struct responder){.lifeline = request->sock,
					.port = request->port->shared,
					.port_id = request->port->addr.id};
	ret = start(roce, responder, other);
	if (ret) {
		free(responder);
		return ret;
	}
	npu_list_append(&roce->responders, &responder->entry);
	npu_message_put(&request->out, &responder->qp.name);
	request->keep_sock = true;
	return 0;
}

/* Nothing else stops a queue pair that sends nothing. */
static int answer_did_refuse(struct roce *roce, const struct npu_qp_name *ours)
{
	struct responder *responder;

	npu_list_foreach (responder, &roce->responders, entry) {
		if (!memcmp(&responder->qp.name, ours, sizeof(*ours)))
			return npu_qp_has_stopped(&responder->qp) ? 0 :
								    -FI_ENOMSG;
	}
	return -FI_ENOENT;
}

static int answer(void *context, struct npu_request *request)
{
	struct roce_request body;

	npu_message_get(request->in, &body);
	switch (body.question) {
	case ROCE_CONNECT:
		return answer_connect(context, request, &body.qp);
	case ROCE_DID_REFUSE:
		return answer_did_refuse(context, &body.qp);
	default:
		return -FI_EINVAL;
	}
}

int npu_roce_serve(struct roce *roce)
{
	roce->lifelines = epoll_create1(EPOLL_CLOEXEC);
	if (roce->lifelines < 0)
		return npu_errno();
	npu_list_init(&roce->responders);
	roce->watch.check = drop_the_departed;
	npu_ctl_watch(roce->ctl, &roce->watch);
	npu_ctl_serve(roce->ctl, ROCE_SERVICE, answer, roce);
	return 0;
}

void npu_roce_stop_serving(struct roce *roce)
{
	struct responder *responder;

	npu_ctl_serve(roce->ctl, ROCE_SERVICE, NULL, NULL);
	npu_ctl_unwatch(roce->ctl, &roce->watch);
	npu_list_foreach_safe (responder, &roce->responders, entry)
		drop(roce, responder);
	npu_fd_close(&roce->lifelines);
}
