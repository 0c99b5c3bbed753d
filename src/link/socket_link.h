/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The TCP link. It keeps the connection on which the peer was authenticated.
 *
 * A burst of short frames is batched by the kernel: Nagle's algorithm is on
 * from its fourth frame until the next poll. A sender may never poll again, so
 * it stamps those frames. A receiver that has waited a little after such a
 * frame acknowledges it, which releases whatever is held.
 */
#ifndef NPU_LINK_SOCKET_LINK_H
#define NPU_LINK_SOCKET_LINK_H

#include "link/link.h"
#include "util/system.h"
#include <netinet/tcp.h>
#include <sys/epoll.h>

#define STREAM_PAYLOAD	  NPU_MIB
#define READ_SIZE	  (64 * NPU_KIB)
#define STAMP_ACKNOWLEDGE 1
/* TCP_QUICKACK: send the acknowledgement that is due, and delay the next. */
#define ACKNOWLEDGE_ONCE 2

/* Bytes that wait. They take memory only meanwhile, so idle peers cost none. */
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
	uint64_t settled; /* as it was at that error */
	struct backlog out;
	struct backlog in; /* part of a frame, or frames that must wait */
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
	/* For a backlog if malloc fails: half a frame cannot be taken back. */
	char *spares[SPARES];
	struct npu_list channels;
	struct npu_list owing; /* an acknowledgement */
	struct npu_list bursting;
	struct npu_list stalled;
};

static inline struct socket_channel *socket_of(struct npu_channel *channel)
{
	return container_of(channel, struct socket_channel, channel);
}

static inline struct socket_link *link_of(struct npu_link *link)
{
	return container_of(link, struct socket_link, link);
}

static inline size_t backlog_len(const struct backlog *backlog)
{
	return backlog->end - backlog->start;
}

static inline void backlog_clear(struct backlog *backlog)
{
	free(backlog->bytes);
	*backlog = (struct backlog){0};
}

static inline bool has_spare(char **spare, size_t size)
{
	if (npu_unlikely(!*spare))
		*spare = malloc(size);
	return *spare;
}

static inline bool would_block(void)
{
	return errno == EAGAIN || errno == EINTR || npu_is_shortage(-errno);
}

/* socket_send.c */
int npu_sock_sendv(struct npu_channel *channel, const struct npu_frame *frame,
		   const struct iovec *payload, size_t count);
uint64_t npu_sock_settled(struct npu_channel *channel);
bool npu_sock_is_full(struct npu_channel *channel, size_t len);
int npu_sock_flush(struct socket_channel *conn);
void npu_sock_end_burst(struct socket_channel *conn);
/* Has epoll report the events that the channel now waits for. */
int npu_sock_update_events(struct socket_channel *conn);
/* Fills an empty backlog with the iov's bytes after the first skip. */
void npu_backlog_fill(struct backlog *backlog, char **spare,
		      const struct iovec *iov, size_t count, size_t skip,
		      size_t total);

/* socket_receive.c */
int npu_sock_poll(struct npu_link *base);
int npu_sock_arm(struct npu_link *link);

#endif /* NPU_LINK_SOCKET_LINK_H */
