/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The target's queue pairs. They post nothing, so the application never sees
 * them. */
#include "engine/rdma/roce.h"
#include "util/fd.h"
#include <stdlib.h>
#include <sys/epoll.h>

#define EVENTS 32

struct responder {
	struct npu_list entry;
	struct npu_qp qp;
	struct roce_pd *pd; /* freed only under the service thread's lock */
	int lifeline;
	/* The endpoint that was called, which is open while these two agree. */
	const struct npu_ctlseg_ep *ep;
	uint64_t ep_id;
};

static void drop(struct roce *roce, struct responder *responder)
{
	epoll_ctl(roce->lifelines, EPOLL_CTL_DEL, responder->lifeline, NULL);
	npu_qp_close(&responder->qp);
	npu_socket_close(responder->lifeline);
	npu_list_remove(&responder->entry);
	free(responder);
}

/* With regions_lock. */
static void free_spent_pds(struct roce *roce)
{
	struct responder *responder;
	struct roce_pd *pd;

	npu_list_foreach_safe (responder, &roce->responders, entry) {
		if (npu_roce_pd_is_spent(responder->pd))
			drop(roce, responder);
	}
	npu_list_foreach_safe (pd, &roce->pds, entry) {
		if (npu_roce_pd_is_spent(pd))
			npu_roce_pd_free(pd);
	}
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
		if (responder->ep->id != responder->ep_id)
			drop(roce, responder);
	}
	/* Whoever has the lock may be pinning a great deal, or forking. */
	if (!pthread_mutex_trylock(&roce->regions_lock)) {
		free_spent_pds(roce);
		pthread_mutex_unlock(&roce->regions_lock);
	}
}

static int start(struct roce *roce, struct responder *responder,
		 const struct npu_qp_name *other)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = responder};
	struct npu_qp_attr attr = {
		.pd = responder->pd->verbs,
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

static struct roce_pd *find_pd(struct roce *roce, uint64_t id)
{
	struct roce_pd *pd, *found = NULL;

	pthread_mutex_lock(&roce->regions_lock);
	free_spent_pds(roce);
	npu_list_foreach (pd, &roce->pds, entry) {
		if (pd->id == id)
			found = pd;
	}
	pthread_mutex_unlock(&roce->regions_lock);
	return found;
}

/*
 * Makes sure that no late packet is carried out, and tells how far the caller
 * got. Only a refused access stops a queue pair that sends nothing.
 */
static void replace(struct roce *roce, const struct npu_qp_name *name,
		    struct roce_reply *reply)
{
	struct responder *old;

	npu_list_foreach (old, &roce->responders, entry) {
		if (memcmp(&old->qp.name, name, sizeof(*name)) != 0)
			continue;
		reply->has_refused = npu_qp_has_stopped(&old->qp);
		npu_qp_stop(&old->qp);
		reply->expected_psn = npu_qp_expected_psn(&old->qp);
		drop(roce, old);
		return;
	}
}

static int answer(void *context, struct npu_ctl_request *request)
{
	struct roce_reply reply = {.expected_psn = -1};
	struct roce *roce = context;
	struct responder *responder;
	struct roce_request body;
	int ret;

	npu_message_get(request->in, &body);
	responder = malloc(sizeof(*responder));
	if (!responder)
		return -FI_ENOMEM;
	*responder = (struct responder){.pd = find_pd(roce, body.pd),
					.lifeline = request->sock,
					.ep = request->ep->shared,
					.ep_id = request->ep->addr.id};
	ret = responder->pd ? start(roce, responder, &body.qp) : -ESTALE;
	if (ret) {
		free(responder);
		return ret;
	}
	replace(roce, &body.replaces, &reply);
	npu_list_append(&roce->responders, &responder->entry);
	reply.qp = responder->qp.name;
	npu_message_put(&request->out, &reply);
	request->keep_sock = true;
	return 0;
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
	struct roce_pd *pd;

	npu_ctl_serve(roce->ctl, ROCE_SERVICE, NULL, NULL);
	npu_ctl_unwatch(roce->ctl, &roce->watch);
	npu_list_foreach_safe (responder, &roce->responders, entry)
		drop(roce, responder);
	npu_list_foreach_safe (pd, &roce->pds, entry)
		npu_roce_pd_free(pd);
	npu_fd_close(&roce->lifelines);
}
