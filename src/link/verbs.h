/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The verbs link: a frame is one send on a reliable connected queue pair.
 * verbs_link.c makes and ends the channels, and verbs_frames.c moves the
 * frames.
 */
#ifndef NPU_LINK_VERBS_H
#define NPU_LINK_VERBS_H

#include "device/rdma.h"
#include "link/link.h"
#include "util/hash.h"

/* Frames that may be on their way, or wait at the receiver, on one channel. */
#define VERBS_WINDOW 64
/* With room for what carries no frame. */
#define VERBS_DEPTH	128
#define VERBS_SLOTS	192
#define VERBS_SLOT_SIZE (NPU_FRAME_PAYLOAD + NPU_CACHE_LINE)

/* A posted work request. */
struct verbs_work {
	uint64_t sent; /* the channel's frames up to and with it */
	char *slot; /* or NULL */
};

struct verbs_channel {
	struct npu_channel channel;
	struct npu_qp qp;
	/*
	 * The connection on which the peer was authenticated. It closes when
	 * the peer does, of which a queue pair hears nothing.
	 */
	int lifeline;
	bool started;
	bool other_is_ready; /* its queue pair is known to be connected */
	int err; /* why it ends, once all that has arrived is delivered */

	unsigned int credits;
	unsigned int slots_held;
	uint64_t settled; /* frames that the peer's NIC has taken */
	/* Counts of work requests. */
	uint64_t posted;
	uint64_t signalled; /* up to the last one that will be reported */
	uint64_t completed;

	uint64_t received; /* frames */
	unsigned int undelivered;
	bool rejects; /* it has brought a bad frame */
	unsigned int credits_owed;
	struct npu_list backlog; /* copies of frames that the sink refused */

	struct npu_list chores;
	struct npu_list entry;
	struct npu_hash_node by_number;
	struct verbs_work work[VERBS_DEPTH];
};

/* A filled slot. */
struct verbs_arrival {
	char *slot;
	uint32_t qp_number;
	uint32_t len;
	uint32_t credits;
};

struct verbs_link {
	struct npu_link link;
	struct npu_rdma *rdma; /* NULL if there is no port */

	/* Made at first use, by either thread, under the lock. */
	pthread_mutex_t lock;
	struct npu_rdma_cq cq;
	struct ibv_srq *srq;
	struct npu_slots slots; /* those not in the SRQ are for sending */
	int lifelines; /* an epoll set */

	unsigned int cq_room;
	struct npu_list channels; /* that have started */
	struct npu_hash by_number;
	struct npu_list chores; /* channels that poll must look at */
	uint64_t arrivals_taken;
	uint64_t arrivals_added;
	struct verbs_arrival arrivals[VERBS_SLOTS];

	struct npu_watch watch;
	unsigned int ticks; /* the service thread's */
	/* Set by the service thread before it wakes the port; cleared by poll.
	 */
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

int npu_verbs_send(struct npu_channel *channel, uint64_t word, uint64_t tag,
		   uint64_t data, const void *payload);
int npu_verbs_sendv(struct npu_channel *channel, const struct npu_frame *frame,
		    const struct iovec *iov, size_t count);
bool npu_verbs_is_full(struct npu_channel *channel);
/* Has the peer's NIC acknowledge all that has been posted, even if nothing has.
 */
void npu_verbs_probe(struct verbs_channel *conn);
/* Takes back what the oldest work requests hold, up to that count. */
void npu_verbs_retire(struct verbs_channel *conn, uint64_t count);
/* Has poll end the channel. The first reason counts. */
void npu_verbs_fail(struct verbs_channel *conn, int err);

int npu_verbs_post_receive(struct verbs_link *link, char *slot);
/* Empties the CQ and calls nothing of the sink's. Returns how much it held. */
int npu_verbs_harvest(struct verbs_link *link);
/* Delivers what has been harvested, and does the chores. Returns the events. */
int npu_verbs_deliver(struct verbs_link *link);
/* Drops the harvested frames of a channel, or of all if that is NULL. */
void npu_verbs_discard(struct verbs_link *link, struct verbs_channel *conn);

#endif /* NPU_LINK_VERBS_H */
