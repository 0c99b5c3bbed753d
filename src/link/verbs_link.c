/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The verbs link's channels: how they are made, watched and ended. */
#include "link/verbs.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define CQ_SIZE 8192
#define EVENTS	32
/* An idle queue pair notices nothing, so it is probed about once a second. */
#define TICKS_PER_PROBE 5

enum {
	HANG_UP_DUE = 1 << 0,
	PROBE_DUE = 1 << 1,
};

static struct npu_ctl *ctl_of(const struct verbs_link *link)
{
	return link->link.links->port.ctl;
}

static void close_queues(struct verbs_link *link)
{
	npu_srq_close(link->srq);
	link->srq = NULL;
	npu_rdma_cq_close(&link->cq);
	npu_slots_close(&link->slots);
	npu_fd_close(&link->lifelines);
}

/* Two thirds of the slots receive. */
static int fill_srq(struct verbs_link *link)
{
	unsigned int count = link->slots.count * 2 / 3;
	int ret = npu_srq_open(link->rdma, count, &link->srq);

	if (!ret && link->cq.verbs->cqe < (int) count + VERBS_DEPTH)
		return -FI_ENOSPC;
	link->cq_room = (unsigned int) link->cq.verbs->cqe - count;
	while (!ret && count--)
		ret = npu_verbs_post_receive(link, npu_slot_take(&link->slots));
	return ret;
}

static int open_queues(struct verbs_link *link)
{
	int ret;

	link->lifelines = epoll_create1(EPOLL_CLOEXEC);
	if (link->lifelines < 0)
		return npu_errno();
	ret = npu_rdma_cq_open(link->rdma, CQ_SIZE, true, &link->cq);
	if (!ret)
		ret = npu_slots_open(link->rdma, VERBS_SLOT_SIZE, VERBS_SLOTS,
				     2, &link->slots);
	if (!ret)
		ret = fill_srq(link);
	if (ret)
		close_queues(link);
	return ret;
}

static int open_qp(struct verbs_link *link, struct npu_qp *qp)
{
	int ret;

	pthread_mutex_lock(&link->lock);
	ret = link->srq ? 0 : open_queues(link);
	pthread_mutex_unlock(&link->lock);
	if (ret)
		return ret;
	return npu_qp_open(link->rdma,
			   &(struct npu_qp_attr){&link->cq, link->srq,
						 VERBS_DEPTH,
						 IBV_ACCESS_REMOTE_WRITE},
			   qp);
}

static void channel_free(struct verbs_channel *conn)
{
	npu_qp_close(&conn->qp);
	npu_socket_close(conn->lifeline);
	free(conn);
}

static int channel_new(struct verbs_link *link, struct npu_link_terms *terms,
		       struct npu_channel **channel)
{
	struct verbs_channel *conn = calloc(1, sizeof(*conn));
	int ret = conn ? open_qp(link, &conn->qp) : -FI_ENOMEM;

	if (ret) {
		free(conn);
		return ret;
	}
	conn->lifeline = -1;
	conn->credits = VERBS_WINDOW;
	npu_list_init(&conn->backlog);
	npu_list_init(&conn->chores);
	memcpy(terms, &conn->qp.name, sizeof(conn->qp.name));
	*channel = &conn->channel;
	return 0;
}

static int connect_to(struct verbs_link *link, struct verbs_channel *conn,
		      const struct npu_link_terms *terms)
{
	struct npu_qp_name other;

	memcpy(&other, terms, sizeof(other));
	return npu_qp_connect(link->rdma, &conn->qp, &other);
}

static int verbs_offer(struct npu_link *base, struct npu_call *call,
		       struct npu_link_terms *offer,
		       struct npu_channel **channel)
{
	struct verbs_link *link = verbs_link_of(base);

	if (link->rdma)
		return channel_new(link, offer, channel);
	if (!npu_addr_may_share_host(&call->request.wire.from,
				     &call->request.wire.to) ||
	    !base->links->all[NPU_PATH_RING])
		NPU_WARN_ONCE(FI_LOG_EP_CTRL,
			      "there is no RDMA device with an active RoCE v2 "
			      "port, so other hosts are reached by sockets\n");
	/* To the dial, a link without a route has not failed. */
	call->routes = 0;
	return -FI_ENODEV;
}

static int verbs_accept(struct npu_link *base, struct npu_request *request,
			const struct npu_link_terms *offer,
			struct npu_link_terms *answer,
			struct npu_channel **channel)
{
	struct verbs_link *link = verbs_link_of(base);
	int ret = link->rdma ? channel_new(link, answer, channel) : -FI_ENODEV;
	struct verbs_channel *conn;

	if (ret)
		return ret;
	conn = verbs_channel_of(*channel);
	ret = connect_to(link, conn, offer);
	if (ret) {
		channel_free(conn);
		return ret;
	}
	conn->lifeline = request->sock;
	request->keep_sock = true;
	return 0;
}

static int verbs_confirm(struct npu_channel *channel, struct npu_call *call,
			 const struct npu_link_terms *answer)
{
	struct verbs_channel *conn = verbs_channel_of(channel);

	conn->lifeline = npu_call_take_sock(call);
	conn->other_is_ready = true;
	return connect_to(verbs_link_of(channel->link), conn, answer);
}

static void tick(struct npu_watch *watch)
{
	struct verbs_link *link = container_of(watch, struct verbs_link, watch);
	struct pollfd lifelines = {.fd = link->lifelines, .events = POLLIN};
	unsigned int due = (poll(&lifelines, 1, 0) > 0 ? HANG_UP_DUE : 0) |
			   (++link->ticks % TICKS_PER_PROBE ? 0 : PROBE_DUE);

	if (due) {
		atomic_fetch_or(&link->due, due);
		npu_port_wake(&link->link.links->port);
	}
}

static int verbs_start(struct npu_channel *channel)
{
	struct verbs_link *link = verbs_link_of(channel->link);
	struct verbs_channel *conn = verbs_channel_of(channel);
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = conn};

	if (epoll_ctl(link->lifelines, EPOLL_CTL_ADD, conn->lifeline, &event))
		return npu_errno();
	if (npu_list_empty(&link->channels))
		npu_ctl_watch(ctl_of(link), &link->watch);
	npu_list_append(&link->channels, &conn->entry);
	npu_hash_insert(&link->by_number, &conn->by_number,
			conn->qp.name.number);
	conn->started = true;
	return 0;
}

/* A peer that closes says how many frames it got, as its last acknowledgement
 * may have been lost. */
static void hang_up(struct verbs_link *link, struct verbs_channel *conn)
{
	uint64_t received;

	if (recv(conn->lifeline, &received, sizeof(received), 0) ==
	    sizeof(received))
		conn->settled = npu_max(conn->settled,
					npu_min(received, conn->channel.sent));
	epoll_ctl(link->lifelines, EPOLL_CTL_DEL, conn->lifeline, NULL);
	npu_verbs_fail(conn, -FI_ECONNRESET);
}

static NPU_NOINLINE void check_peers(struct verbs_link *link)
{
	unsigned int due = atomic_exchange(&link->due, 0);
	struct epoll_event events[EVENTS];
	struct verbs_channel *conn;
	int count;

	while ((count = epoll_wait(link->lifelines, events, EVENTS, 0)) > 0) {
		while (count--)
			hang_up(link, events[count].data.ptr);
	}
	if (!(due & PROBE_DUE))
		return;
	npu_list_foreach (conn, &link->channels, entry) {
		if (conn->other_is_ready)
			npu_verbs_probe(conn);
	}
}

/* In this order, so that all that came before a hang-up is delivered before it.
 */
static int verbs_poll(struct npu_link *base)
{
	struct verbs_link *link = verbs_link_of(base);
	int events;

	if (npu_unlikely(
		    atomic_load_explicit(&link->due, memory_order_relaxed)))
		check_peers(link);
	events = npu_verbs_harvest(link);
	return events + npu_verbs_deliver(link);
}

static uint64_t verbs_settled(struct npu_channel *channel)
{
	return verbs_channel_of(channel)->settled;
}

static int verbs_arm(struct npu_link *base)
{
	struct verbs_link *link = verbs_link_of(base);

	npu_rdma_cq_silence(&link->cq);
	ibv_req_notify_cq(link->cq.verbs, 0);
	return link->cq.events->fd;
}

/* The peer ends its side on seeing this, so nothing that it has sent is cut
 * off. */
static void verbs_shutdown(struct npu_channel *channel)
{
	shutdown(verbs_channel_of(channel)->lifeline, SHUT_WR);
}

/* Some drivers drop a queue pair's completions with it, and so would lose our
 * slots. Others add completions up to the end. */
static void stop(struct verbs_link *link, struct verbs_channel *conn)
{
	npu_hash_remove(&link->by_number, &conn->by_number);
	npu_list_remove(&conn->entry);
	npu_list_remove(&conn->chores);
	npu_qp_stop(&conn->qp);
	npu_verbs_harvest(link);
	npu_qp_close(&conn->qp);
	npu_verbs_harvest(link);
	npu_verbs_discard(link, conn);
	npu_verbs_retire(conn, conn->posted);

	epoll_ctl(link->lifelines, EPOLL_CTL_DEL, conn->lifeline, NULL);
	send(conn->lifeline, &conn->received, sizeof(conn->received),
	     MSG_NOSIGNAL);
	if (npu_list_empty(&link->channels)) {
		npu_ctl_unwatch(ctl_of(link), &link->watch);
		/* Nobody arms it now, but sleepers still have its descriptor.
		 */
		npu_rdma_cq_silence(&link->cq);
	}
}

static void verbs_close_channel(struct npu_channel *channel)
{
	struct verbs_link *link = verbs_link_of(channel->link);
	struct verbs_channel *conn = verbs_channel_of(channel);

	if (conn->started)
		stop(link, conn);
	channel_free(conn);
}

static int verbs_open(struct npu_links *links, struct npu_link **opened)
{
	struct verbs_link *link = calloc(1, sizeof(*link));
	int ret = link ? npu_rdma_get(links->port.ctl->options, links->device,
				      &link->rdma) :
			 -FI_ENOMEM;

	/* Without a port it stays, to say so if another host is ever called. */
	if (ret && ret != -FI_ENODEV) {
		free(link);
		return ret;
	}
	pthread_mutex_init(&link->lock, NULL);
	link->lifelines = -1;
	link->watch.check = tick;
	npu_list_init(&link->channels);
	npu_list_init(&link->chores);
	*opened = &link->link;
	return 0;
}

static void verbs_close(struct npu_link *base)
{
	struct verbs_link *link = verbs_link_of(base);

	close_queues(link);
	npu_rdma_put(link->rdma);
	npu_hash_destroy(&link->by_number);
	pthread_mutex_destroy(&link->lock);
	free(link);
}

const struct npu_link_ops npu_verbs_link = {
	.send = npu_verbs_send,
	.sendv = npu_verbs_sendv,
	.poll = verbs_poll,
	.settled = verbs_settled,
	.is_full = npu_verbs_is_full,
	.stream_payload = 16 * NPU_KIB,
	.path = NPU_PATH_VERBS,
	.route = NPU_ROUTE_NETWORK,
	.open = verbs_open,
	.close = verbs_close,
	.offer = verbs_offer,
	.accept = verbs_accept,
	.confirm = verbs_confirm,
	.start = verbs_start,
	.shutdown = verbs_shutdown,
	.close_channel = verbs_close_channel,
	.arm = verbs_arm,
};
