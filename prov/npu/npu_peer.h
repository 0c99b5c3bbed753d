/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What an endpoint knows of one other endpoint.
 *
 * It sends on one channel for the peer's whole life, which keeps frames in
 * order, and receives on all. So when both sides connect at once there is
 * nothing to settle: there are two channels for a while.
 */
#ifndef NPU_PEER_H
#define NPU_PEER_H

#include "npu_ep.h"
#include "npu_proto.h"
#include "util/chooser.h"

/* Each is first in, first out. They are kept apart by what can hold them up. */
enum npu_queue {
	NPU_Q_REPLY, /* short answers to the peer */
	NPU_Q_GATE, /* behind a fence */
	NPU_Q_SEND, /* messages */
	NPU_Q_ATOMIC,
	NPU_Q_DIRECT, /* for engines, which need nothing of the peer's
			 application */
	NPU_Q_PUSH, /* bulk data, as frames */
	NPU_Q_BULK, /* large receives that this CPU copies */
	NPU_Q_SETTLE, /* sent, but not yet safe from our exit */
	NPU_Q_COUNT
};

struct npu_peer {
	/* tx, if a send may skip the queues and complete at once. */
	struct npu_channel *express;
	fi_addr_t index; /* FI_ADDR_NOTAVAIL if it is not in the AV */
	struct npu_ep *ep;
	/* What stands for it in matching; never 0. Its successor at the same
	 * node:service has the same. */
	uint64_t source;
	bool unflushed; /* messages have gone without asking for an
			   acknowledgement */
	unsigned int atomics; /* that have not completed */
	struct npu_list queues[NPU_Q_COUNT];
	struct npu_hybm_peer memory;

	struct npu_channel *tx;
	struct npu_list channels;
	struct npu_dial *dial;
	/* Asks who is at a node:service, or tells the peer of our close. */
	struct npu_call *call;
	int error; /* it has closed or died */
	unsigned int lives; /* how often that error has been cleared */
	bool is_closing; /* and waits for us to take its frames */
	bool has_closed; /* in good order: no message of its is missing */
	bool is_in_doubt; /* something has failed, so it may have been restarted
			   */
	bool is_replaced; /* by its successor at the same node:service */
	int unreachable; /* the last dial failed; what waited for it has yet to
			    be told */
	bool may_be_back; /* it has called since the error, but not greeted */
	bool drained; /* progress has run since that */
	bool waited; /* a call has waited for this dial */
	bool unmap_due; /* it has left the AV, but operations still use its
			   memory */

	struct npu_list ops; /* that have not ended */
	struct npu_list unacked;
	struct npu_list incoming; /* its accesses whose data is still coming */
	size_t op_count;
	size_t load; /* transmits that count against the queue size */
	size_t unfenced; /* transmits that a new fence would wait for */
	unsigned int framed_atomics;
	uint64_t acks_due;
	uint64_t settled;
	/* When it last pushed data, or was last asked to; 0 if that was just
	 * now. */
	uint64_t quiet_since;
	struct npu_chooser
		bulk_ways[2][3]; /* by whether it is mapped, and by size */
	/* Long accesses since it last copied a share of one. */
	uint64_t unshared;
	bool has_just_pulled; /* since its last turn in progress */
	/* Of its last preview. */
	struct {
		struct npu_chooser ways[2]; /* by size */
		uint64_t began; /* 0 unless it is being timed */
		bool pulled;
		bool owes_ack; /* the link had no room for NPU_FINISH */
	} preview;

	/* While our endpoint closes. */
	struct {
		bool has_discarded; /* messages for it */
		bool has_long_sends; /* whose announcements may not have arrived
				      */
		bool is_told;
		bool is_told_all; /* that nothing more is owed */
		uint64_t deadline; /* from then on; 0 before */
		bool is_logged;
	} close;

	size_t unexpected_bytes[2]; /* untagged, tagged */
	uint64_t next_probe;
	unsigned int users;
	struct npu_list busy;
	struct npu_list entry;
	struct npu_hash_node node;
};

NPU_INLINE struct npu_peer *npu_peer_known(const struct npu_ep *ep,
					   fi_addr_t index)
{
	return npu_likely(index < ep->peer_slots) ? ep->peers[index] : NULL;
}

/*
 * Makes it on first use. The AV's entry keeps it alive. -FI_EAGAIN while a
 * node:service has not said who is there.
 */
int npu_peer_try(struct npu_ep *ep, fi_addr_t index, struct npu_peer **peer);
/* The same for control calls. It waits for that answer without the lock. */
int npu_peer_for(struct npu_ep *ep, fi_addr_t index, struct npu_peer **peer);

struct npu_peer *npu_peer_find(struct npu_ep *ep, const struct npu_addr *addr);
/* Makes it if need be, and gives the caller a reference. */
struct npu_peer *npu_peer_get(struct npu_ep *ep, const struct npu_addr *addr);
/* Logs that the address cannot be reached, and returns err. */
int npu_peer_unreachable(const struct npu_addr *addr, int err);
/* Lets it be tried again. What it had announced before stays lost. */
void npu_peer_clear_error(struct npu_peer *peer);
/* Its dial too. What has not settled may be lost. */
void npu_peer_drop_channels(struct npu_peer *peer);

static inline void npu_peer_hold(struct npu_peer *peer)
{
	peer->users++;
}

void npu_peer_put(struct npu_peer *peer);
/* Has progress attend to it. */
void npu_peer_mark_busy(struct npu_peer *peer);
void npu_peer_work(struct npu_peer *peer);

/* 0 if there is a channel to send on, -FI_EAGAIN if there may be one later. */
int npu_peer_connect(struct npu_peer *peer, int timeout_ms);
/*
 * These return 0 or -FI_EAGAIN. A broken channel ends soon, and only that
 * fails the operations: the answers that they wait for may be on their way.
 */
int npu_peer_send(struct npu_peer *peer, uint64_t word, uint64_t tag,
		  uint64_t data, const void *payload);
int npu_peer_sendv(struct npu_peer *peer, const struct npu_frame *frame,
		   const struct iovec *iov, size_t count);

/*
 * Whether a frame of its must be taken whatever the limits. What a dead or
 * closing peer has left is bounded, and its operations can fail only after
 * that.
 */
bool npu_peer_has_gone(const struct npu_peer *peer);
/* After refusing a frame of its for now. */
void npu_peer_stalled(struct npu_peer *peer);

/* The endpoint's side of struct npu_link_sink. */
int npu_peer_accepted(struct npu_channel *channel);
void npu_peer_greeted(struct npu_channel *channel);
void npu_peer_channel_ended(struct npu_channel *channel, int err);
void npu_peer_is_closing(struct npu_links *links, const struct npu_addr *addr,
			 bool has_closed);

struct npu_av_entry;

void npu_peers_note_insert(struct npu_av *av, const struct npu_av_entry *entry);
void npu_peers_note_remove(struct npu_av *av, const struct npu_av_entry *entry);
/* The peer has closed in good order. */
void npu_peer_note_closed(struct npu_peer *peer);
/* Tells those in the AV of our close that no channel will tell. */
void npu_unmet_tell(struct npu_ep *ep);
/* Discards what the endpoint has under way, but for what its peers are owed.
 * It drops the lock while it waits for them. */
void npu_peers_close(struct npu_ep *ep);

#endif /* NPU_PEER_H */
