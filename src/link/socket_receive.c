/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads the sockets, cuts their bytes into frames, and delivers those. */
#include "link/socket_link.h"

#define EVENTS	 32
#define BATCH_NS (40 * NPU_US)
/* Up to this many channels are read without asking epoll first. */
#define FEW 2

static void owe_acknowledgement(struct socket_channel *conn)
{
	if (!npu_list_empty(&conn->owing))
		return;
	npu_tcp_set(conn->sock, TCP_QUICKACK, 0);
	conn->acknowledge_at = npu_now_ns() + BATCH_NS;
	npu_list_append(&link_of(conn->channel.link)->owing, &conn->owing);
}

static void acknowledge_until(struct socket_link *link, uint64_t time)
{
	struct socket_channel *conn;

	npu_list_foreach_safe (conn, &link->owing, owing) {
		if (conn->acknowledge_at > time)
			return;
		npu_tcp_set(conn->sock, TCP_QUICKACK, ACKNOWLEDGE_ONCE);
		npu_list_detach(&conn->owing);
	}
}

static int deliver_piece(struct socket_channel *conn, const void *payload,
			 size_t len)
{
	struct npu_frame piece = conn->stream;
	int ret;

	piece.len = (uint32_t) len;
	ret = conn->channel.link->links->sink->deliver(&conn->channel, &piece,
						       payload);
	if (!ret) {
		conn->stream.len -= piece.len;
		conn->stream.data += len;
	}
	return ret;
}

/* Returns the bytes that it used, which is 0 if it needs more. */
static ssize_t parse_one(struct socket_channel *conn, const char *bytes,
			 size_t len)
{
	struct npu_frame frame;
	int ret;

	if (conn->stream.len) {
		len = npu_min(len, conn->stream.len);
		ret = deliver_piece(conn, bytes, len);
		return ret ? ret : (ssize_t) len;
	}
	if (len < sizeof(frame))
		return 0;
	memcpy(&frame, bytes, sizeof(frame));
	if (frame.stamp == STAMP_ACKNOWLEDGE)
		owe_acknowledgement(conn);
	else if (frame.flags & NPU_FRAME_AWAITED)
		npu_tcp_set(conn->sock, TCP_QUICKACK, ACKNOWLEDGE_ONCE);
	if (frame.flags & NPU_FRAME_STREAM && frame.len) {
		conn->stream = frame;
		return sizeof(frame);
	}
	if (frame.len > NPU_FRAME_PAYLOAD)
		return -EPROTO;
	if (len < sizeof(frame) + frame.len)
		return 0;
	ret = conn->channel.link->links->sink->deliver(&conn->channel, &frame,
						       bytes + sizeof(frame));
	return ret ? ret : (ssize_t) (sizeof(frame) + frame.len);
}

/* Delivers what is whole, and returns how many bytes that was, or an error. */
static ssize_t parse(struct socket_link *link, struct socket_channel *conn,
		     const char *bytes, size_t len)
{
	ssize_t used = 0;
	size_t done = 0;

	while (done < len &&
	       (used = parse_one(conn, bytes + done, len - done)) > 0)
		done += (size_t) used;
	npu_list_detach(&conn->stalled);
	if (used == -FI_EAGAIN)
		npu_list_append(&link->stalled, &conn->stalled);
	else if (used < 0)
		return used;
	return (ssize_t) done;
}

/* These two return whether they delivered anything, or an error. */
static int parse_buffer(struct socket_link *link, struct socket_channel *conn,
			size_t len)
{
	ssize_t done = parse(link, conn, link->buffer, len);
	struct iovec all = {link->buffer, len};

	if (done < 0)
		return (int) done;
	backlog_clear(&conn->in);
	npu_backlog_fill(&conn->in, &link->spares[RECEIVING], &all, 1,
			 (size_t) done, len);
	return done > 0;
}

static int parse_backlog(struct socket_link *link, struct socket_channel *conn)
{
	ssize_t done = parse(link, conn, conn->in.bytes + conn->in.start,
			     backlog_len(&conn->in));

	if (done < 0)
		return (int) done;
	conn->in.start += (size_t) done;
	if (!backlog_len(&conn->in))
		backlog_clear(&conn->in);
	return done > 0;
}

/* Returns the bytes read, 0 if there are none yet, or an error at the end. */
static ssize_t read_some(struct socket_channel *conn, void *buf, size_t len)
{
	ssize_t got = recv(conn->sock, buf, len, 0);

	if (got < 0)
		return would_block() ? 0 : npu_errno();
	return got ? got : -FI_ECONNRESET;
}

static int receive(struct socket_link *link, struct socket_channel *conn)
{
	size_t kept = backlog_len(&conn->in), len = conn->stream.len;
	void *place = len && !kept ?
			      link->link.links->sink->place(
				      &conn->channel, &conn->stream, &len) :
			      NULL;
	ssize_t got;
	int ret;

	if (place) {
		got = read_some(conn, place, len);
		if (got <= 0)
			return (int) got;
		ret = deliver_piece(conn, place, (size_t) got);
		return ret ? ret : 1;
	}
	if (!npu_list_empty(&conn->stalled))
		return parse_backlog(link, conn);
	got = read_some(conn, link->buffer + kept, READ_SIZE - kept);
	if (got <= 0)
		return (int) got;
	if (kept)
		memcpy(link->buffer, conn->in.bytes + conn->in.start, kept);
	return parse_buffer(link, conn, kept + (size_t) got);
}

static int serve(struct socket_link *link, struct socket_channel *conn)
{
	int events, ret;

	npu_sock_flush(conn);
	events = has_spare(&link->spares[RECEIVING], READ_SIZE) ?
			 receive(link, conn) :
			 0;

	ret = events < 0 ? events : npu_sock_update_events(conn);
	if (!ret)
		return events;
	link->link.links->sink->ended(&conn->channel, ret);
	return 1;
}

static int serve_ready(struct socket_link *link)
{
	struct epoll_event events[EVENTS];
	int ready = epoll_wait(link->epoll, events, EVENTS, 0), count = 0;
	struct socket_channel *conn;

	for (int i = 0; i < ready; i++) {
		conn = events[i].data.ptr;
		if (events[i].events & (EPOLLRDHUP | EPOLLHUP))
			conn->channel.parted = true;
		count += serve(link, conn);
	}
	return count;
}

/* One that stalls again returns to the link's list. */
static int serve_stalled(struct socket_link *link)
{
	struct socket_channel *conn;
	struct npu_list stalled;
	int count = 0;

	npu_list_init(&stalled);
	npu_list_splice(&stalled, &link->stalled);
	npu_list_foreach_safe (conn, &stalled, stalled)
		count += serve(link, conn);
	npu_list_splice(&link->stalled, &stalled);
	return count;
}

int npu_sock_poll(struct npu_link *base)
{
	struct socket_link *link = link_of(base);
	struct socket_channel *conn;
	int count = 0;

	npu_list_foreach_safe (conn, &link->bursting, bursting)
		npu_sock_end_burst(conn);
	if (!npu_list_empty(&link->owing))
		acknowledge_until(link, npu_now_ns());
	if (base->channel_count > FEW || !npu_list_empty(&link->stalled)) {
		count = serve_ready(link);
	} else {
		npu_list_foreach_safe (conn, &link->channels, entry)
			count += serve(link, conn);
	}
	return npu_list_empty(&link->stalled) ? count :
						count + serve_stalled(link);
}

int npu_sock_arm(struct npu_link *link)
{
	acknowledge_until(link_of(link), UINT64_MAX);
	return link_of(link)->epoll;
}
