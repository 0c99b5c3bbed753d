/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The TCP link. It keeps the connection on which the peer was authenticated.
 *
 * A burst of short frames is batched by the kernel: Nagle's algorithm is on
 * from its fourth frame until the next poll. A sender may never poll again, so
 * it stamps those frames. A receiver that has waited a little after such a
 * frame acknowledges it, which releases whatever is held.
 */
#include "ctl/silence.h"
#include "link/link.h"
#include "util/copy.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#define STREAM_PAYLOAD	  NPU_MIB
#define READ_SIZE	  (64 * NPU_KIB)
#define EVENTS		  32
#define BURST_START	  4
#define SHORT_FRAME	  NPU_KIB
#define STAMP_ACKNOWLEDGE 1
#define BATCH_NS	  (40 * NPU_US)
/* Up to this many channels are read without asking epoll first. */
#define FEW 2
/* TCP_QUICKACK: send the acknowledgement that is due, and delay the next. */
#define ACKNOWLEDGE_ONCE 2

/* Bytes that wait. The memory is freed when they are gone, so idle peers cost
 * none. */
struct backlog {
	char *bytes;
	size_t start;
	size_t end;
};

struct socket_channel {
	struct npu_channel channel;
	int sock;
	bool is_loopback;
	uint32_t events; /* that epoll reports */
	int err; /* of sending */
	uint64_t settled; /* at that error */
	struct backlog out;
	struct backlog
		in; /* part of a frame, or frames that the sink refused */
	struct npu_frame stream; /* what is still to come of a stream frame */
	unsigned int burst; /* short frames since the last poll */
	struct npu_list bursting;
	uint64_t acknowledge_at;
	struct npu_list owing;
	struct npu_list stalled;
	struct npu_list entry;
	struct npu_watch watch;
	/* The service thread's, while it watches. */
	struct npu_silence silence;
	bool is_lost;
};

enum {
	SENDING,
	STREAMING,
	RECEIVING,
	SPARES
};

struct socket_link {
	struct npu_link link;
	pthread_mutex_t lock; /* for creating epoll, which either thread may */
	int epoll;
	char *buffer; /* what one read fills, for all channels */
	/* For a backlog when malloc fails, as half a frame cannot be taken
	 * back. */
	char *spares[SPARES];
	struct npu_list channels;
	struct npu_list owing; /* an acknowledgement */
	struct npu_list bursting;
	struct npu_list stalled;
};

static struct socket_channel *socket_of(struct npu_channel *channel)
{
	return container_of(channel, struct socket_channel, channel);
}

static struct socket_link *link_of(struct npu_link *link)
{
	return container_of(link, struct socket_link, link);
}

static size_t backlog_len(const struct backlog *backlog)
{
	return backlog->end - backlog->start;
}

static void backlog_clear(struct backlog *backlog)
{
	free(backlog->bytes);
	*backlog = (struct backlog){0};
}

static bool has_spare(char **spare, size_t size)
{
	if (npu_unlikely(!*spare))
		*spare = malloc(size);
	return *spare;
}

/* Fills an empty backlog with the iov's bytes after the first skip. */
static void backlog_fill(struct backlog *backlog, char **spare,
			 const struct iovec *iov, size_t count, size_t skip,
			 size_t total)
{
	size_t len;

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

/* A stalled channel is not read, but must still learn that its peer has gone.
 */
static uint32_t input_events(const struct socket_channel *conn)
{
	if (npu_list_empty(&conn->stalled))
		return EPOLLIN;
	return conn->channel.parted ? 0 : EPOLLRDHUP;
}

static int update_events(struct socket_channel *conn)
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

/* On loopback a last frame that has left is not lost, and a peer that is busy
 * would delay every close by its acknowledgement. */
static bool only_last_frame_is_out(const struct socket_channel *conn,
				   int unacknowledged)
{
	int unsent;

	return conn->channel.has_sent_last && conn->is_loopback &&
	       unacknowledged == sizeof(struct npu_frame) &&
	       !ioctl(conn->sock, SIOCOUTQNSD, &unsent) && !unsent;
}

/* Closing a socket with unread input discards what has not been acknowledged.
 */
static uint64_t socket_settled(struct npu_channel *channel)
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
	conn->settled = socket_settled(&conn->channel);
	conn->err = err == -EPIPE ? -FI_ECONNRESET : err;
	backlog_clear(&conn->out);
	shutdown(conn->sock, SHUT_RDWR);
	return conn->err;
}

static bool would_block(void)
{
	return errno == EAGAIN || errno == EINTR || npu_is_shortage(-errno);
}

static int flush(struct socket_channel *conn)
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

static void set_option(const struct socket_channel *conn, int name, int value)
{
	npu_tcp_set(conn->sock, name, value);
}

/* Returns the frame's stamp. The one before a held frame needs it too. */
static uint16_t extend_burst(struct socket_link *link,
			     struct socket_channel *conn, size_t len)
{
	if (len <= SHORT_FRAME && conn->burst < BURST_START) {
		if (!conn->burst++)
			npu_list_append(&link->bursting, &conn->bursting);
		if (conn->burst == BURST_START)
			set_option(conn, TCP_NODELAY, 0);
	}
	return conn->burst >= BURST_START - 1 ? STAMP_ACKNOWLEDGE : 0;
}

static void end_burst(struct socket_channel *conn)
{
	if (conn->burst == BURST_START)
		set_option(conn, TCP_NODELAY, 1);
	conn->burst = 0;
	npu_list_detach(&conn->bursting);
}

static void owe_acknowledgement(struct socket_channel *conn)
{
	if (!npu_list_empty(&conn->owing))
		return;
	set_option(conn, TCP_QUICKACK, 0);
	conn->acknowledge_at = npu_now_ns() + BATCH_NS;
	npu_list_append(&link_of(conn->channel.link)->owing, &conn->owing);
}

static void acknowledge_until(struct socket_link *link, uint64_t time)
{
	struct socket_channel *conn;

	npu_list_foreach_safe (conn, &link->owing, owing) {
		if (conn->acknowledge_at > time)
			return;
		set_option(conn, TCP_QUICKACK, ACKNOWLEDGE_ONCE);
		npu_list_detach(&conn->owing);
	}
}

/* send(2) of one piece is quicker than sendmsg(2) of two. */
static ssize_t write_frame(int sock, struct iovec *iov, size_t count,
			   size_t total)
{
	struct msghdr message = {.msg_iov = iov, .msg_iovlen = count};
	char bytes[sizeof(struct npu_frame) + SHORT_FRAME], *at = bytes;

	if (total > sizeof(bytes))
		return sendmsg(sock, &message, MSG_NOSIGNAL);
	for (size_t i = 0; i < count; at += iov[i++].iov_len)
		npu_copy(at, iov[i].iov_base, iov[i].iov_len);
	return send(sock, bytes, total, MSG_NOSIGNAL);
}

static int socket_sendv(struct npu_channel *channel,
			const struct npu_frame *frame,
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
	int ret = flush(conn);
	ssize_t sent;

	if (ret || !has_spare(spare, sizeof(*frame) + most))
		return ret ? ret : -FI_EAGAIN;
	header.stamp = extend_burst(link, conn, frame->len);
	iov[0] = (struct iovec){&header, sizeof(header)};
	memcpy(iov + 1, payload, count * sizeof(*iov));
	sent = write_frame(conn->sock, iov, 1 + count, total);
	if (sent < 0)
		return would_block() ? -FI_EAGAIN :
				       stop_sending(conn, npu_errno());
	backlog_fill(&conn->out, spare, iov, 1 + count, (size_t) sent, total);
	channel->sent += total;
	channel->link->bytes += frame->len;
	ret = update_events(conn);
	return ret ? stop_sending(conn, ret) : 0;
}

static int socket_send(struct npu_channel *channel, uint64_t word, uint64_t tag,
		       uint64_t data, const void *payload)
{
	struct npu_frame frame = {.word = word, .tag = tag, .data = data};
	struct iovec iov = {(void *) payload, frame.len};

	return socket_sendv(channel, &frame, &iov, 1);
}

static bool socket_is_full(struct npu_channel *channel)
{
	struct pollfd output = {.fd = socket_of(channel)->sock,
				.events = POLLOUT};

	return flush(socket_of(channel)) == -FI_EAGAIN || !poll(&output, 1, 0);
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
		set_option(conn, TCP_QUICKACK, ACKNOWLEDGE_ONCE);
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
	backlog_fill(&conn->in, &link->spares[RECEIVING], &all, 1,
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

/* Returns the bytes read, 0 if there are none yet, or why there will be none.
 */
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

	flush(conn);
	events = has_spare(&link->spares[RECEIVING], READ_SIZE) ?
			 receive(link, conn) :
			 0;

	ret = events < 0 ? events : update_events(conn);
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

static int socket_poll(struct npu_link *base)
{
	struct socket_link *link = link_of(base);
	struct socket_channel *conn;
	int count = 0;

	npu_list_foreach_safe (conn, &link->bursting, bursting)
		end_burst(conn);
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

static int socket_arm(struct npu_link *link)
{
	acknowledge_until(link_of(link), UINT64_MAX);
	return link_of(link)->epoll;
}

static int socket_open(struct npu_links *links, struct npu_link **opened)
{
	struct socket_link *link = calloc(1, sizeof(*link));

	if (!link)
		return -FI_ENOMEM;
	pthread_mutex_init(&link->lock, NULL);
	link->epoll = -1;
	npu_list_init(&link->channels);
	npu_list_init(&link->bursting);
	npu_list_init(&link->owing);
	npu_list_init(&link->stalled);
	*opened = &link->link;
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
	free(link);
}

/* Before a peer is let in: later, the peers may have taken every descriptor. */
static int open_epoll(struct socket_link *link)
{
	int ret;

	pthread_mutex_lock(&link->lock);
	if (link->epoll < 0)
		link->epoll = epoll_create1(EPOLL_CLOEXEC);
	ret = link->epoll < 0 ? npu_errno() : 0;
	pthread_mutex_unlock(&link->lock);
	return ret;
}

static int socket_new(struct npu_link *link, int sock,
		      struct npu_channel **channel)
{
	struct socket_channel *conn;
	int ret = open_epoll(link_of(link));

	if (ret)
		return ret;
	conn = calloc(1, sizeof(*conn));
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
		link->buffer = malloc(READ_SIZE);
	ret = link->buffer ? update_events(conn) : -FI_ENOMEM;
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
	end_burst(conn);
	/* A reset would hide from the peer what has arrived. */
	if (conn->sock >= 0)
		set_option(conn, TCP_QUICKACK, ACKNOWLEDGE_ONCE);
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
	.send = socket_send,
	.sendv = socket_sendv,
	.poll = socket_poll,
	.settled = socket_settled,
	.is_full = socket_is_full,
	.stream_payload = STREAM_PAYLOAD,
	.path = NPU_PATH_SOCKET,
	.route = NPU_ROUTE_NETWORK,
	.open = socket_open,
	.close = socket_close,
	.offer = socket_offer,
	.accept = socket_accept,
	.confirm = socket_confirm,
	.start = socket_start,
	.shutdown = socket_shutdown,
	.close_channel = socket_close_channel,
	.arm = socket_arm,
};
