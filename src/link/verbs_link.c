/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The verbs link's channels: how they are made, watched and ended. */
#include "link/verbs.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"
#include <sys/socket.h>

/* An idle queue pair notices nothing, so it is probed about once a second. */
#define TICKS_PER_PROBE 5

enum {
	NOTICE_DUE = 1 << 0,
	PROBE_DUE = 1 << 1,
};

static struct npu_ctl *ctl_of(const struct verbs_link *link)
{
	return link->link.links->ep.ctl;
}

static void channel_free(struct verbs_channel *conn)
{
	npu_verbs_close_receives(conn);
	npu_silence_end(&conn->silence, conn->sock);
	npu_socket_close(conn->sock);
	free(conn);
}

static int channel_new(struct verbs_link *link, struct npu_link_terms *terms,
		       struct npu_channel **channel)
{
	struct verbs_channel *conn = calloc(1, sizeof(*conn));
	struct verbs_terms ours;
	int ret;

	if (!conn)
		return -FI_ENOMEM;
	conn->channel.link = &link->link;
	conn->sock = -1;
	npu_list_init(&conn->backlog);
	npu_list_init(&conn->chores);
	ret = npu_verbs_open_qp(conn);
	if (ret) {
		channel_free(conn);
		return ret;
	}
	ours = (struct verbs_terms){conn->qp.name, link->window,
				    link->probe.pin.rkey,
				    (uintptr_t) link->probe.bytes};
	memcpy(terms, &ours, sizeof(ours));
	*channel = &conn->channel;
	return 0;
}

static bool may_use_sockets(const struct verbs_link *link)
{
	return link->link.links->all[NPU_PATH_SOCKET];
}

static int connect_to(struct verbs_link *link, struct verbs_channel *conn,
		      const struct npu_link_terms *terms)
{
	int ret;

	memcpy(&conn->other, terms, sizeof(conn->other));
	if (!conn->other.window || conn->other.window > VERBS_WINDOW)
		return -EPROTO;
	if (may_use_sockets(link) &&
	    npu_rdma_is_unreachable(link->rdma, conn->other.qp.gid))
		return -ENOLINK;
	ret = npu_qp_connect(link->rdma, &conn->qp, &conn->other.qp);
	if (ret == -ENOLINK)
		npu_rdma_note_unreachable(link->rdma, conn->other.qp.gid);
	return ret;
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
		NPU_FALLBACK(no_rdma, FI_LOG_EP_CTRL,
			     "there is no RDMA device with an active RoCE v2 "
			     "port, so other hosts are reached by sockets\n");
	/* To the dial, a link without a route has not failed. */
	call->routes = 0;
	return -FI_ENODEV;
}

static int verbs_accept(struct npu_link *base, struct npu_ctl_request *request,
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
		npu_qp_close(&conn->qp);
		channel_free(conn);
		return ret;
	}
	conn->sock = request->sock;
	request->keep_sock = true;
	return 0;
}

/* Returns -FI_EAGAIN until a probe of a whole packet has been acknowledged. */
static int try_path(struct verbs_link *link, struct verbs_channel *conn)
{
	if (!conn->posted)
		npu_verbs_probe(conn, npu_mtu_bytes(conn->qp.mtu));
	/* Other channels' frames may be among the completions. */
	if (npu_verbs_harvest(link))
		npu_ctl_ep_wake(&link->link.links->ep);
	if (conn->completed || conn->err)
		return conn->err;
	/* A peer that has gone says nothing about its host's other ones. */
	if (npu_liveness_has_ended(conn->sock))
		return -FI_ECONNRESET;
	if (conn->state == VERBS_RUNNING)
		return -FI_EAGAIN;
	npu_rdma_note_unreachable(link->rdma, conn->other.qp.gid);
	return -FI_ETIMEDOUT;
}

/* That TCP reaches a host does not show that RoCE does. With no other link to
 * try, a path that fails is borne as an outage. */
static int verbs_confirm(struct npu_channel *channel, struct npu_call *call,
			 const struct npu_link_terms *answer)
{
	struct verbs_link *link = verbs_link_of(channel->link);
	struct verbs_channel *conn = verbs_channel_of(channel);
	unsigned int tries = 0;
	uint64_t deadline;
	int ret;

	if (conn->other_is_ready)
		return try_path(link, conn);
	conn->sock = npu_call_take_sock(call);
	conn->other_is_ready = true;
	ret = connect_to(link, conn, answer);
	if (ret || !may_use_sockets(link))
		return ret;
	npu_verbs_list(conn);
	deadline = npu_deadline(NPU_CALL_PATIENCE_MS);
	while ((ret = try_path(link, conn)) == -FI_EAGAIN &&
	       npu_ms_until(deadline))
		npu_backoff(&tries);
	return ret;
}

static void tick(struct npu_watch *watch)
{
	struct verbs_link *link = container_of(watch, struct verbs_link, watch);
	unsigned int due = (npu_liveness_next(link->socks) ? NOTICE_DUE : 0) |
			   (++link->ticks % TICKS_PER_PROBE ? 0 : PROBE_DUE);

	if (due) {
		atomic_fetch_or(&link->due, due);
		npu_ctl_ep_wake(&link->link.links->ep);
	}
}

static int verbs_start(struct npu_channel *channel)
{
	struct verbs_link *link = verbs_link_of(channel->link);
	struct verbs_channel *conn = verbs_channel_of(channel);
	int ret = npu_liveness_add(link->socks, conn->sock, conn);

	if (ret)
		return ret;
	if (npu_list_empty(&link->channels))
		npu_ctl_watch(ctl_of(link), &link->watch);
	npu_list_append(&link->channels, &conn->entry);
	npu_verbs_list(conn);
	conn->started = true;
	/* Frames may have come while the path was tried. */
	verbs_add_chore(conn);
	return 0;
}

static NPU_NOINLINE void check_peers(struct verbs_link *link)
{
	unsigned int due = atomic_exchange(&link->due, 0);
	struct verbs_channel *conn;

	while ((conn = npu_liveness_next(link->socks)))
		npu_verbs_listen(conn);
	if (!(due & PROBE_DUE))
		return;
	npu_list_foreach (conn, &link->channels, entry)
		npu_verbs_check(conn);
}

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
	shutdown(verbs_channel_of(channel)->sock, SHUT_WR);
}

static void stop(struct verbs_link *link, struct verbs_channel *conn)
{
	/* The peer's last acknowledgement may have been lost. */
	npu_verbs_tell(conn, VERBS_GOODBYE);
	npu_liveness_remove(link->socks, conn->sock);
	npu_list_remove(&conn->entry);
	npu_list_remove(&conn->chores);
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

	npu_verbs_close_qp(conn);
	npu_verbs_drop_backlog(conn);
	npu_verbs_retire(conn, conn->queued);
	if (conn->started)
		stop(link, conn);
	channel_free(conn);
}

static int verbs_open(struct npu_link *base)
{
	struct verbs_link *link = verbs_link_of(base);
	int ret = npu_rdma_get(ctl_of(link)->options, base->links->device,
			       &link->rdma);

	/* Without a port it stays, to say so if another host is ever called. */
	if (ret && ret != -FI_ENODEV)
		return ret;
	pthread_mutex_init(&link->lock, NULL);
	link->socks = -1;
	link->watch.check = tick;
	npu_list_init(&link->channels);
	npu_list_init(&link->chores);
	npu_list_init(&link->arrivals);
	return 0;
}

static void verbs_close(struct npu_link *base)
{
	struct verbs_link *link = verbs_link_of(base);

	npu_verbs_close_queues(link);
	npu_rdma_put(link->rdma);
	npu_hash_destroy(&link->by_number);
	pthread_mutex_destroy(&link->lock);
}

const struct npu_link_ops npu_verbs_link = {
	.send = npu_send_by_sendv,
	.sendv = npu_verbs_sendv,
	.send_last = npu_verbs_send_last,
	.poll = verbs_poll,
	.settled = verbs_settled,
	.is_full = npu_verbs_is_full,
	.stream_payload = 16 * NPU_KIB,
	.path = NPU_PATH_VERBS,
	.route = NPU_ROUTE_NETWORK,
	.size = sizeof(struct verbs_link),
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
