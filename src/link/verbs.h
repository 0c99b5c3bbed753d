/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The verbs link: a frame is one send on a reliable connected queue pair.
 *
 *   verbs_link.c      makes, watches and ends the channels
 *   verbs_queues.c    their queue pairs, and what those share
 *   verbs_send.c      frames going out
 *   verbs_receive.c   completions, and frames coming in
 *   verbs_restart.c   replaces a queue pair that has failed
 */
#ifndef NPU_LINK_VERBS_H
#define NPU_LINK_VERBS_H

#include "ctl/liveness.h"
#include "device/rdma.h"
#include "link/link.h"
#include "util/hash.h"

/* Frames that may be on their way, or wait at the receiver, on one channel. */
#define VERBS_WINDOW 64
/* With room for what carries no frame. */
#define VERBS_DEPTH	128
#define VERBS_FRAME_MAX (sizeof(struct npu_frame) + NPU_FRAME_PAYLOAD)
/* In a work request's id, beside the slot's address. A send's id is its number
 * on the channel. */
#define VERBS_IS_RECEIVE (1ULL << 63)

struct verbs_slot {
	_Alignas(NPU_CACHE_LINE) char bytes[VERBS_FRAME_MAX];
	/* While it holds an arrival. */
	struct npu_list entry;
	uint32_t qp_number;
	uint32_t len;
	uint32_t credit;
};

enum verbs_work_kind {
	VERBS_FRAME,
	VERBS_CREDIT, /* a send with nothing but its immediate data */
	VERBS_PROBE, /* a write, which needs no receive */
};

/* A work request. It is kept until the peer's NIC has acknowledged it. */
struct verbs_work {
	uint64_t sent; /* the channel's frames up to and with it */
	struct verbs_slot *slot; /* NULL if its bytes are in small */
	uint32_t len;
	uint8_t kind;
	char small[NPU_QP_INLINE_MAX];
};

/* The link's part of the handshake. */
struct verbs_terms {
	struct npu_qp_name qp;
	uint32_t window; /* that this end grants */
	uint32_t probe_key;
	uint64_t probe_addr;
};

/* Goes over the liveness socket. */
struct verbs_notice {
	enum {
		VERBS_GOODBYE = 1,
		VERBS_RESTART, /* qp replaces the sender's queue pair */
		VERBS_READY, /* that one is connected to the receiver's new one
			      */
	} kind;
	uint32_t reserved;
	uint64_t received; /* frames */
	struct npu_qp_name qp;
};

enum verbs_state {
	VERBS_RUNNING,
	VERBS_BROKEN, /* the queue pair has failed */
	VERBS_AWAITS_NAME, /* of the peer's new queue pair */
	VERBS_CONNECTING,
	VERBS_AWAITS_READY,
};

struct verbs_channel {
	struct npu_channel channel;
	struct npu_qp qp;
	struct verbs_terms other;
	struct npu_slots receives; /* its own, if the link has no SRQ */
	bool is_listed; /* in the link's by_number */
	bool started;
	bool other_is_ready; /* its queue pair is known to be connected */
	int err; /* why it ends, once all that has arrived is delivered */

	int sock; /* the liveness socket */
	struct npu_silence silence; /* of that socket, during a restart */
	struct verbs_notice notice;
	size_t notice_len; /* read so far */
	enum verbs_state state;
	bool has_heard_ready;
	enum ibv_wc_status status; /* that the last queue pair failed with */
	uint64_t resumed_at; /* after the last restart */
	uint64_t outage_deadline; /* 0 while the peer's NIC answers */

	/* Of the frames that were sent: */
	uint64_t settled; /* those that the peer's NIC has taken */
	uint64_t credited; /* those that the peer has delivered */
	unsigned int slots_held;
	struct npu_frame last; /* one that may exceed the window */
	bool owes_last;
	/* Counts of work requests. */
	uint64_t queued;
	uint64_t posted;
	uint64_t signalled; /* up to the last one that will be reported */
	uint64_t completed;

	/* Counts of the peer's frames. */
	uint64_t received;
	uint64_t delivered;
	uint64_t told; /* what the peer last heard of delivered */
	bool must_tell; /* that may have been lost */
	bool rejects; /* it has brought a bad frame */
	struct npu_list backlog; /* copies of frames that the sink refused */

	struct npu_list chores;
	struct npu_list entry;
	struct npu_hash_node by_number;
	struct verbs_work work[VERBS_DEPTH];
};

struct verbs_link {
	struct npu_link link;
	struct npu_rdma *rdma; /* NULL if there is no port */

	/*
	 * Made at first use, under the lock, by the endpoint's worker or by the
	 * service thread. Endpoints share nothing but the port.
	 */
	pthread_mutex_t lock;
	struct npu_rdma_cq cq;
	struct ibv_srq *srq; /* NULL if the NIC has none */
	struct npu_slots slots; /* those not in the SRQ are for sending */
	struct npu_slots probe; /* what probes copy, and where to */
	unsigned int window; /* that it grants each peer */
	unsigned int receive_room; /* in the CQ, for channels' own receives */
	int socks; /* the set of the channels' liveness sockets */

	unsigned int send_room; /* in the CQ */
	struct npu_list channels; /* that have started */
	struct npu_hash by_number;
	struct npu_list chores; /* channels that poll must look at */
	struct npu_list arrivals; /* filled slots */

	struct npu_watch watch;
	unsigned int ticks; /* the service thread's */
	/* Set by the service thread before it wakes the endpoint, and cleared
	 * by poll. */
	atomic_uint due;
};

static inline struct verbs_channel *
verbs_channel_of(struct npu_channel *channel)
{
	return container_of(channel, struct verbs_channel, channel);
}

static inline struct verbs_link *verbs_link_of(struct npu_link *link)
{
	return container_of(link, struct verbs_link, link);
}

static inline struct verbs_link *verbs_owner(const struct verbs_channel *conn)
{
	return verbs_link_of(conn->channel.link);
}

static inline void verbs_add_chore(struct verbs_channel *conn)
{
	if (conn->started && npu_list_empty(&conn->chores))
		npu_list_append(&verbs_owner(conn)->chores, &conn->chores);
}

/* Has poll end the channel. The first reason counts. */
static inline void verbs_fail(struct verbs_channel *conn, int err)
{
	if (!conn->err)
		conn->err = err;
	conn->channel.parted = true;
	verbs_add_chore(conn);
}

/* Gives a channel its queue pair, with receives posted. Either thread. */
int npu_verbs_open_qp(struct verbs_channel *conn);
/* From now on completions find the channel. */
void npu_verbs_list(struct verbs_channel *conn);
/* What has arrived goes to the backlog, and what was posted is only queued. */
void npu_verbs_close_qp(struct verbs_channel *conn);
void npu_verbs_close_receives(struct verbs_channel *conn);
void npu_verbs_close_queues(struct verbs_link *link);
/* To the SRQ if conn is NULL. */
int npu_verbs_post_receive(struct verbs_link *link, struct verbs_channel *conn,
			   struct verbs_slot *slot);

int npu_verbs_sendv(struct npu_channel *channel, const struct npu_frame *frame,
		    const struct iovec *iov, size_t count);
void npu_verbs_send_last(struct npu_channel *channel, uint64_t word,
			 uint64_t tag, uint64_t data);
bool npu_verbs_is_full(struct npu_channel *channel, size_t len);
/* Has the peer's NIC acknowledge all that has been posted, even if nothing has.
 * len is 1, or a whole packet to try the path with. */
void npu_verbs_probe(struct verbs_channel *conn, uint32_t len);
/* Posts what is queued or owed. Returns false if some of it must wait. */
bool npu_verbs_flush(struct verbs_channel *conn);
/* Takes back what the oldest work requests hold, up to that count. */
void npu_verbs_retire(struct verbs_channel *conn, uint64_t count);

/* Empties the CQ and calls nothing of the sink's. Returns how much it held. */
int npu_verbs_harvest(struct verbs_link *link);
/* Delivers what has been harvested, and does the chores. Returns the events. */
int npu_verbs_deliver(struct verbs_link *link);
/* Moves a channel's harvested frames to its backlog. */
void npu_verbs_set_aside(struct verbs_channel *conn);
void npu_verbs_drop_backlog(struct verbs_channel *conn);

/* For a liveness socket that is readable. */
void npu_verbs_listen(struct verbs_channel *conn);
/* Replaces a broken queue pair. */
void npu_verbs_restart(struct verbs_channel *conn);
/* About once a second: probes the peer, or goes on with a restart. */
void npu_verbs_check(struct verbs_channel *conn);
/* Sends a notice of that kind. */
void npu_verbs_tell(struct verbs_channel *conn, int kind);

#endif /* NPU_LINK_VERBS_H */
