/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens and closes the socket link and its channels. */
#include "link/socket_link.h"
#include "util/fd.h"
#include "util/log.h"

static int socket_open(struct npu_link *base)
{
	struct socket_link *link = link_of(base);

	pthread_mutex_init(&link->lock, NULL);
	link->epoll = -1;
	npu_list_init(&link->channels);
	npu_list_init(&link->bursting);
	npu_list_init(&link->owing);
	npu_list_init(&link->stalled);
	return 0;
}

static void socket_close(struct npu_link *base)
{
	struct socket_link *link = link_of(base);

	npu_fd_close(&link->epoll);
	pthread_mutex_destroy(&link->lock);
	free(link->buffer);
	for (size_t i = 0; i < SPARES; i++)
		free(link->spares[i]);
}

static int socket_new(struct npu_link *base, int sock,
		      struct npu_channel **channel)
{
	struct socket_link *link = link_of(base);
	struct socket_channel *conn;

	/* Before a peer is let in: later, the peers may have taken every
	 * descriptor. */
	npu_guard(&link->lock);
	if (link->epoll < 0)
		link->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (link->epoll < 0)
		return npu_errno();
	conn = npu_alloc_apart(sizeof(*conn));
	if (!conn)
		return -FI_ENOMEM;
	conn->sock = sock;
	npu_list_init(&conn->bursting);
	npu_list_init(&conn->owing);
	npu_list_init(&conn->stalled);
	npu_list_init(&conn->entry);
	*channel = &conn->channel;
	return 0;
}

static int socket_offer(struct npu_link *link, struct npu_call *call,
			struct npu_link_terms *offer,
			struct npu_channel **channel)
{
	return socket_new(link, -1, channel);
}

static int socket_accept(struct npu_link *link, struct npu_ctl_request *request,
			 const struct npu_link_terms *offer,
			 struct npu_link_terms *answer,
			 struct npu_channel **channel)
{
	int ret = socket_new(link, request->sock, channel);

	request->keep_sock = !ret;
	return ret;
}

static int socket_confirm(struct npu_channel *channel, struct npu_call *call,
			  const struct npu_link_terms *answer)
{
	socket_of(channel)->sock = npu_call_take_sock(call);
	return 0;
}

static void check_peer(struct npu_watch *watch)
{
	struct socket_channel *conn =
		container_of(watch, struct socket_channel, watch);
	size_t timeout = conn->channel.link->links->ep.ctl->options->timeout;

	if (conn->is_lost ||
	    !npu_silence_is_final(&conn->silence, conn->sock, timeout))
		return;
	NPU_WARN(FI_LOG_EP_CTRL,
		 "%s is lost: its host has been silent for %zu s (see "
		 "FI_NPU_TIMEOUT)\n",
		 npu_addr_text(&conn->channel.peer).str, timeout);
	conn->is_lost = true;
	shutdown(conn->sock, SHUT_RDWR);
}

static int socket_start(struct npu_channel *channel)
{
	struct socket_link *link = link_of(channel->link);
	struct socket_channel *conn = socket_of(channel);
	int ret;

	if (!link->buffer)
		link->buffer = aligned_alloc(NPU_WRITER_GAP, READ_SIZE);
	ret = link->buffer ? npu_sock_update_events(conn) : -FI_ENOMEM;
	if (ret)
		return ret;
	npu_list_append(&link->channels, &conn->entry);
	conn->is_loopback = npu_tcp_is_loopback(conn->sock);
	conn->watch.check = check_peer;
	npu_ctl_watch(link->link.links->ep.ctl, &conn->watch);
	return 0;
}

/* The peer ends its side on seeing this, so nothing that it has sent is cut
 * off. */
static void socket_shutdown(struct npu_channel *channel)
{
	shutdown(socket_of(channel)->sock, SHUT_WR);
}

static void socket_close_channel(struct npu_channel *channel)
{
	struct socket_channel *conn = socket_of(channel);

	npu_ctl_unwatch(channel->link->links->ep.ctl, &conn->watch);
	npu_silence_end(&conn->silence, conn->sock);
	npu_sock_end_burst(conn);
	/* A reset would hide from the peer what has arrived. */
	if (conn->sock >= 0)
		npu_tcp_set(conn->sock, TCP_QUICKACK, ACKNOWLEDGE_ONCE);
	npu_list_remove(&conn->owing);
	npu_list_remove(&conn->entry);
	if (conn->events)
		epoll_ctl(link_of(channel->link)->epoll, EPOLL_CTL_DEL,
			  conn->sock, NULL);
	npu_socket_close(conn->sock);
	npu_list_remove(&conn->stalled);
	backlog_clear(&conn->in);
	backlog_clear(&conn->out);
	free(conn);
}

const struct npu_link_ops npu_socket_link = {
	.send = npu_send_by_sendv,
	.sendv = npu_sock_sendv,
	.poll = npu_sock_poll,
	.settled = npu_sock_settled,
	.is_full = npu_sock_is_full,
	.stream_payload = STREAM_PAYLOAD,
	.path = NPU_PATH_SOCKET,
	.route = NPU_ROUTE_NETWORK,
	.size = sizeof(struct socket_link),
	.open = socket_open,
	.close = socket_close,
	.offer = socket_offer,
	.accept = socket_accept,
	.confirm = socket_confirm,
	.start = socket_start,
	.shutdown = socket_shutdown,
	.close_channel = socket_close_channel,
	.arm = npu_sock_arm,
};
