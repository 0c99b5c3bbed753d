/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A connection: what a worker knows of one peer.
 *
 * It sends on one channel for the peer's whole life, which keeps frames in
 * order, and receives on all. So when both sides connect at once there is
 * nothing to settle: there are simply two channels.
 */
#ifndef NPU_CORE_CONN_H
#define NPU_CORE_CONN_H

#include "core/protocol.h"
#include "core/worker.h"
#include "hybm/import.h"

/* Each is first in, first out. They are kept apart by what can hold them up. */
enum npu_queue {
	NPU_Q_REPLY, /* short answers to the peer */
	NPU_Q_FENCE, /* transmits at a fence, or behind one */
	NPU_Q_SEND, /* frames that must keep their order */
	NPU_Q_ATOMIC, /* work that must keep its order, whatever path it takes
		       */
	NPU_Q_ENGINE, /* work that needs nothing of the peer's application */
	NPU_Q_STREAM, /* bulk data, as frames */
	NPU_Q_COPY, /* long copies by this CPU */
	NPU_Q_DEVICE, /* waits for copies between the host and our devices */
	NPU_Q_SETTLE, /* sent, but not yet safe from our exit */
	NPU_Q_COUNT
};

struct npu_conn {
	/* tx, if what it takes is safe from our exit at once. */
	struct npu_channel *settled_tx;
	fi_addr_t index; /* the peer's in the AV, or FI_ADDR_NOTAVAIL */
	struct npu_worker *worker;
	/* What stands for the peer in matching; never 0. Its other contexts,
	 * and its successor at the same node:service, have the same. */
	uint64_t source;
	bool unflushed; /* frames have gone that a fence must wait for, and that
			   nothing will acknowledge */
	struct npu_list queues[NPU_Q_COUNT];
	struct npu_hybm_peer memory;

	struct npu_channel *tx;
	struct npu_list channels;
	struct npu_dial *dial;
	/* Asks who is at a node:service, or tells the peer of our close. */
	struct npu_call *call;
	int error; /* the peer has closed or died */
	unsigned int lives; /* how often that error has been cleared */
	int unreachable; /* the last dial failed; what waited for it has yet to
			    be told */
	uint64_t patience_ends; /* for a notice that the peer has closed */
	bool drained; /* progress has run since that dial */
	bool waited; /* a call has waited for this dial */
	bool is_closing; /* the peer waits for us to take its frames */
	bool has_closed; /* in good order: no message of its is missing */
	bool is_in_doubt; /* after a failure: the peer may have been restarted
			   */
	bool is_replaced; /* by its successor at the same node:service */
	bool may_be_back; /* it has called since the error, but not greeted */
	bool unmap_due; /* it has left the AV, but requests still use its memory
			 */

	struct npu_list requests; /* that have not ended */
	struct npu_list unacked;
	size_t request_count; /* ended ones too, until they are freed */
	size_t load; /* transmits that count against the queue size */
	size_t unfenced; /* transmits that a new fence would wait for */
	uint64_t acks_due;
	/* Where those wait while frames are on their way to a device, or NULL.
	 */
	uint64_t *held_acks;
	uint64_t data_frames; /* that have come, for ended requests too */
	uint64_t settled; /* how much of what tx has sent */
	uint64_t
		turns; /* rises as progress comes to it, and as it falls idle */

	/* While our worker, or its transmit context, closes. */
	struct {
		bool has_discarded; /* messages for the peer */
		bool has_announced; /* messages that the peer may never hear of
				     */
		bool is_told_all; /* that nothing more is owed */
		bool is_logged;
		uint64_t next_tell; /* 0 until the peer has been called */
		uint64_t deadline; /* once nothing is owed; 0 before */
	} close;

	uint64_t next_probe;
	unsigned int users;
	struct npu_list busy;
	struct npu_list entry;
	struct npu_hash_node node;
	/* The protocols' states follow. */
};

static inline const struct npu_addr *npu_conn_addr(const struct npu_conn *conn)
{
	return &conn->memory.base.addr;
}

/* NULL if the address has not been used yet. */
NPU_INLINE struct npu_conn *npu_conn_known(const struct npu_worker *worker,
					   fi_addr_t addr)
{
	const struct npu_slots *slots;
	size_t context;

	if (npu_likely(addr < worker->slots.count))
		return worker->slots.at[addr];
	context = npu_addr_rx_context(addr, worker->context_bits);
	if (!context || context > worker->context_count)
		return NULL;
	slots = &worker->context_slots[context - 1];
	addr = npu_addr_index(addr, worker->context_bits);
	return addr < slots->count ? slots->at[addr] : NULL;
}

/*
 * The same for the fastest transmits, which never flush a batch. It is NULL
 * while one is held. npu_worker_keep_batch zeroes at_hand, so that the common
 * case needs no test for that.
 */
NPU_INLINE struct npu_conn *npu_conn_at_hand(struct npu_worker *worker,
					     fi_addr_t addr)
{
	if (npu_likely(addr < worker->at_hand))
		return worker->slots.at[addr];
	if (worker->memory.is_holding)
		return NULL;
	worker->at_hand = worker->slots.count;
	return npu_conn_known(worker, addr);
}

/* For a call that returns with its batch still held. */
static inline void npu_worker_keep_batch(struct npu_worker *worker)
{
	if (worker->memory.is_holding)
		worker->at_hand = 0;
}

struct npu_conn *npu_conn_find(struct npu_worker *worker,
			       const struct npu_addr *addr);
/* Makes it if need be, and gives the caller a reference. */
struct npu_conn *npu_conn_get(struct npu_worker *worker,
			      const struct npu_addr *addr);

static inline void npu_conn_hold(struct npu_conn *conn)
{
	conn->users++;
}

void npu_conn_put(struct npu_conn *conn);
/* Has progress attend to it. */
void npu_conn_mark_busy(struct npu_conn *conn);
/* Logs that the address cannot be reached, and returns err. */
int npu_unreachable(const struct npu_addr *addr, int err);
/* Lets it be tried again. What the peer had announced before stays lost. */
void npu_conn_clear_error(struct npu_conn *conn);
/* Tells the protocols that nothing more will come from the peer. */
int npu_conn_report_failure(struct npu_conn *conn, int err);

/* 0 if there is a channel to send on, -FI_EAGAIN if there may be one later. */
int npu_conn_connect(struct npu_conn *conn, int timeout_ms);
int npu_conn_poll_dial(struct npu_conn *conn, int timeout_ms);
/* Takes over the caller's reference. */
void npu_conn_add_channel(struct npu_conn *conn, struct npu_channel *channel);
/* The channel's first frame has come. */
void npu_conn_greeted(struct npu_channel *channel);
void npu_conn_drop_channel(struct npu_channel *channel);
/* Its dial too. What has not settled may be lost. */
void npu_conn_drop_channels(struct npu_conn *conn);

/*
 * These return 0 or -FI_EAGAIN. A broken channel ends soon, and only that
 * fails the requests: the answers that they wait for may be on their way.
 */
static inline int npu_conn_send(struct npu_conn *conn, uint64_t word,
				uint64_t tag, uint64_t data,
				const void *payload)
{
	struct npu_channel *tx = conn->tx;

	return !tx || tx->ops->send(tx, word, tag, data, payload) ? -FI_EAGAIN :
								    0;
}

/* The same for frames that the peer is owed: our close waits until they have
 * settled. */
static inline int npu_conn_send_owed(struct npu_conn *conn, uint64_t word,
				     uint64_t tag, uint64_t data,
				     const void *payload)
{
	if (npu_conn_send(conn, word, tag, data, payload))
		return -FI_EAGAIN;
	conn->tx->owed = conn->tx->sent;
	return 0;
}

static inline int npu_conn_sendv_owed(struct npu_conn *conn,
				      const struct npu_frame *frame,
				      const struct iovec *iov, size_t count)
{
	struct npu_channel *tx = conn->tx;

	if (!tx || tx->ops->sendv(tx, frame, iov, count))
		return -FI_EAGAIN;
	tx->owed = tx->sent;
	return 0;
}

/* For a frame that asked for an acknowledgement. */
static inline void npu_conn_ack_later(struct npu_conn *conn)
{
	conn->acks_due++;
	npu_conn_mark_busy(conn);
}

/*
 * Whether a frame from the peer must be taken whatever the limits. What a dead
 * or closing peer has left is bounded, and its requests can fail only after
 * that.
 */
bool npu_conn_has_gone(const struct npu_conn *conn);
/* Refuses a frame for now. Returns -FI_EAGAIN. */
NPU_COLD int npu_conn_stall(struct npu_conn *conn);

#endif /* NPU_CORE_CONN_H */
