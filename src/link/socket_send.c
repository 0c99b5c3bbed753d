/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Writes frames to a socket, and keeps what the kernel does not take. */
#include "link/socket_link.h"
#include "util/copy.h"
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#define BURST_START 4
#define SHORT_FRAME NPU_KIB

void npu_backlog_fill(struct backlog *backlog, char **spare,
		      const struct iovec *iov, size_t count, size_t skip,
		      size_t total)
{
	size_t len;

	npu_assert(!backlog->bytes && *spare);
	if (skip == total)
		return;
	backlog->bytes = malloc(total - skip);
	if (!backlog->bytes) {
		backlog->bytes = *spare;
		*spare = NULL;
	}
	for (size_t i = 0; i < count; skip -= npu_min(skip, iov[i++].iov_len)) {
		len = iov[i].iov_len - npu_min(skip, iov[i].iov_len);
		if (len)
			memcpy(backlog->bytes + backlog->end,
			       (char *) iov[i].iov_base + skip, len);
		backlog->end += len;
	}
}

/* A stalled channel is not read, but must still see its peer go. */
static uint32_t input_events(const struct socket_channel *conn)
{
	if (npu_list_empty(&conn->stalled))
		return EPOLLIN;
	return conn->channel.parted ? 0 : EPOLLRDHUP;
}

int npu_sock_update_events(struct socket_channel *conn)
{
	struct epoll_event event = {
		.events = input_events(conn) |
			  (backlog_len(&conn->out) ? EPOLLOUT : 0),
		.data.ptr = conn,
	};
	int op = !event.events ? EPOLL_CTL_DEL :
		 conn->events  ? EPOLL_CTL_MOD :
				 EPOLL_CTL_ADD;

	if (event.events == conn->events)
		return 0;
	if (epoll_ctl(link_of(conn->channel.link)->epoll, op, conn->sock,
		      &event))
		return npu_errno();
	conn->events = event.events;
	return 0;
}

/* On loopback a last frame that has left cannot be lost. Waiting for a busy
 * peer to acknowledge it would delay every close. */
static bool only_last_frame_is_out(const struct socket_channel *conn,
				   int unacknowledged)
{
	int unsent;

	return conn->channel.has_sent_last && conn->is_loopback &&
	       unacknowledged == sizeof(struct npu_frame) &&
	       !ioctl(conn->sock, SIOCOUTQNSD, &unsent) && !unsent;
}

/* Only acknowledged bytes count: a close with unread input drops the rest. */
uint64_t npu_sock_settled(struct npu_channel *channel)
{
	struct socket_channel *conn = socket_of(channel);
	int unacknowledged;

	if (conn->err)
		return conn->settled;
	if (ioctl(conn->sock, SIOCOUTQ, &unacknowledged)) {
		if (npu_is_shortage(-errno))
			return conn->settled;
		/* No send could ever complete. */
		conn->err = NPU_SYSCALL_ERROR("ioctl");
		shutdown(conn->sock, SHUT_RDWR);
		return conn->settled;
	}
	if (only_last_frame_is_out(conn, unacknowledged))
		unacknowledged = 0;
	return channel->sent -
	       npu_min(channel->sent,
		       backlog_len(&conn->out) + (size_t) unacknowledged);
}

/* Reading goes on, and ends the channel after what has arrived. */
static int stop_sending(struct socket_channel *conn, int err)
{
	conn->settled = npu_sock_settled(&conn->channel);
	conn->err = err == -EPIPE ? -FI_ECONNRESET : err;
	backlog_clear(&conn->out);
	shutdown(conn->sock, SHUT_RDWR);
	return conn->err;
}

int npu_sock_flush(struct socket_channel *conn)
{
	ssize_t sent;

	if (conn->err || !backlog_len(&conn->out))
		return conn->err;
	sent = send(conn->sock, conn->out.bytes + conn->out.start,
		    backlog_len(&conn->out), MSG_NOSIGNAL);
	if (sent < 0)
		return would_block() ? -FI_EAGAIN :
				       stop_sending(conn, npu_errno());
	conn->out.start += (size_t) sent;
	if (backlog_len(&conn->out))
		return -FI_EAGAIN;
	backlog_clear(&conn->out);
	return 0;
}

/* Returns the frame's stamp. Stamps begin a frame before batching does, as the
 * kernel holds a frame back until the one before it is acknowledged. */
static uint16_t extend_burst(struct socket_link *link,
			     struct socket_channel *conn, size_t len)
{
	if (len <= SHORT_FRAME && conn->burst < BURST_START) {
		if (!conn->burst++)
			npu_list_append(&link->bursting, &conn->bursting);
		if (conn->burst == BURST_START)
			npu_tcp_set(conn->sock, TCP_NODELAY, 0);
	}
	return conn->burst >= BURST_START - 1 ? STAMP_ACKNOWLEDGE : 0;
}

void npu_sock_end_burst(struct socket_channel *conn)
{
	if (conn->burst == BURST_START)
		npu_tcp_set(conn->sock, TCP_NODELAY, 1);
	conn->burst = 0;
	npu_list_detach(&conn->bursting);
}

/* send(2) of one piece is quicker than sendmsg(2) of two. */
static ssize_t write_frame(int sock, struct iovec *iov, size_t count,
			   size_t total, int flags)
{
	struct msghdr message = {.msg_iov = iov, .msg_iovlen = count};
	char bytes[sizeof(struct npu_frame) + SHORT_FRAME], *at = bytes;

	if (total > sizeof(bytes))
		return sendmsg(sock, &message, flags);
	for (size_t i = 0; i < count; at += iov[i++].iov_len)
		npu_copy(at, iov[i].iov_base, iov[i].iov_len);
	return send(sock, bytes, total, flags);
}

int npu_sock_sendv(struct npu_channel *channel, const struct npu_frame *frame,
		   const struct iovec *payload, size_t count)
{
	struct socket_link *link = link_of(channel->link);
	struct socket_channel *conn = socket_of(channel);
	size_t total = sizeof(*frame) + frame->len;
	bool is_long = frame->len > NPU_FRAME_PAYLOAD;
	size_t most = is_long ? STREAM_PAYLOAD : NPU_FRAME_PAYLOAD;
	char **spare = &link->spares[is_long ? STREAMING : SENDING];
	struct iovec iov[1 + NPU_FRAME_IOVS];
	struct npu_frame header = *frame;
	int ret = npu_sock_flush(conn);
	ssize_t sent;

	if (ret || !has_spare(spare, sizeof(*frame) + most))
		return ret ? ret : -FI_EAGAIN;
	header.stamp = extend_burst(link, conn, frame->len);
	iov[0] = (struct iovec){&header, sizeof(header)};
	memcpy(iov + 1, payload, count * sizeof(*iov));
	sent = write_frame(conn->sock, iov, 1 + count, total,
			   MSG_NOSIGNAL | (channel->has_more ? MSG_MORE : 0));
	if (sent < 0)
		return would_block() ? -FI_EAGAIN :
				       stop_sending(conn, npu_errno());
	npu_backlog_fill(&conn->out, spare, iov, 1 + count, (size_t) sent,
			 total);
	channel->sent += total;
	channel->link->bytes += frame->len;
	ret = npu_sock_update_events(conn);
	return ret ? stop_sending(conn, ret) : 0;
}

bool npu_sock_is_full(struct npu_channel *channel, size_t len)
{
	struct pollfd output = {.fd = socket_of(channel)->sock,
				.events = POLLOUT};

	return npu_sock_flush(socket_of(channel)) == -FI_EAGAIN ||
	       !poll(&output, 1, 0);
}
