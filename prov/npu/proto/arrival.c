/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "proto/arrival.h"
#include "core/conn.h"
#include "proto/receipt.h"
#include <stdlib.h>

/* More than receives make room for between two polls. */
#define OVERDRAFT_MIN (4 * NPU_MIB)

struct conn_state {
	size_t unexpected_bytes[2]; /* untagged, tagged */
};

static size_t *bytes_of(const struct npu_conn *conn)
{
	struct conn_state *state = npu_conn_state(conn, &npu_arrival_protocol);

	return state->unexpected_bytes;
}

/*
 * At the limit, whichever sender is polled first would get all the room that
 * receives make. So one that has less than an equal share may go a little
 * beyond the limit, and the others wait until that is made up.
 */
static bool has_room_for(const struct npu_conn *conn, size_t size, size_t limit)
{
	const struct npu_rx_queue *queue = conn->worker->rx_queue;
	size_t senders =
		queue->matchers[0].senders + queue->matchers[1].senders;
	size_t own = bytes_of(conn)[0] + bytes_of(conn)[1];
	size_t total = queue->unexpected_bytes + size;

	if (total <= limit || !own)
		return true;
	return total - limit <= npu_max(limit / 8, OVERDRAFT_MIN) &&
	       own + size <= limit / senders;
}

static int keep(struct npu_conn *conn, const struct npu_frame *frame,
		const void *payload)
{
	size_t limit = conn->worker->domain->options.unexpected_limit;
	size_t size = sizeof(struct npu_arrival) + frame->len;
	struct npu_rx_queue *queue = conn->worker->rx_queue;
	bool tagged = frame->flags & NPU_FRAME_TAGGED;
	struct npu_arrival *arrival;

	if (!has_room_for(conn, size, limit) && !npu_conn_has_gone(conn)) {
		NPU_WARN_ONCE(
			FI_LOG_EP_DATA,
			"unexpected messages fill FI_NPU_UNEXPECTED_LIMIT (%zu "
			"bytes): senders must wait until receives are posted\n",
			limit);
		return -FI_EAGAIN;
	}
	arrival = malloc(size);
	if (!arrival)
		return -FI_EAGAIN;
	arrival->match.tag = frame->tag;
	arrival->match.source = conn->source;
	arrival->conn = conn;
	arrival->life = conn->lives;
	arrival->frame = *frame;
	npu_copy(arrival->payload, payload, frame->len);
	npu_conn_hold(conn);
	queue->unexpected_bytes += size;
	queue->matchers[tagged].senders += !bytes_of(conn)[tagged];
	bytes_of(conn)[tagged] += size;
	npu_unexpected_add(&queue->matchers[tagged], &arrival->match);
	return 0;
}

void npu_arrival_free(struct npu_arrival *arrival)
{
	size_t size = sizeof(*arrival) + arrival->frame.len;
	bool tagged = arrival->frame.flags & NPU_FRAME_TAGGED;
	struct npu_conn *conn = arrival->conn;
	struct npu_rx_queue *queue = conn->worker->rx_queue;

	queue->unexpected_bytes -= size;
	bytes_of(conn)[tagged] -= size;
	queue->matchers[tagged].senders -= !bytes_of(conn)[tagged];
	npu_conn_put(conn);
	free(arrival);
}

int npu_arrival_deliver(struct npu_arrival *arrival, struct npu_recv *recv)
{
	struct npu_conn *conn = arrival->conn;

	return npu_receipt_start(
		conn, recv, &arrival->frame, arrival->payload,
		arrival->life == conn->lives ? 0 : NPU_RECEIPT_ORPHAN);
}

NPU_INLINE struct npu_recv *find_recv(struct npu_conn *conn,
				      const struct npu_frame *frame)
{
	struct npu_matcher *matchers = conn->worker->rx_queue->matchers;

	return (struct npu_recv *) npu_posted_find(
		&matchers[frame->flags & NPU_FRAME_TAGGED], frame->tag,
		conn->source);
}

static NPU_NOINLINE int accept_message(struct npu_conn *conn,
				       const struct npu_frame *frame,
				       const void *payload,
				       struct npu_recv *recv)
{
	if ((recv ? npu_receipt_start(conn, recv, frame, payload,
				      NPU_RECEIPT_POSTED) :
		    keep(conn, frame, payload)) < 0)
		return npu_conn_stall(conn);
	if (frame->flags & NPU_FRAME_WANTS_ACK)
		npu_conn_ack_later(conn);
	return 0;
}

/* A plain receive with room for it, and in the CQ, needs no receipt. */
static int on_eager(struct npu_conn *conn, const struct npu_frame *frame,
		    const void *payload)
{
	struct npu_recv *recv = find_recv(conn, frame);
	struct npu_worker *worker = conn->worker;
	struct npu_completion completion;
	size_t len = frame->len;

	if (npu_unlikely(!recv || recv->flags & FI_MULTI_RECV ||
			 !npu_buf_is_plain(&recv->buf) || len > recv->buf.len ||
			 npu_cq_count(worker->rx_cq) > worker->rx_cq->mask))
		return accept_message(conn, frame, payload, recv);
	if (npu_unlikely(frame->flags & NPU_FRAME_WANTS_ACK))
		npu_conn_ack_later(conn);
	npu_copy(recv->buf.iov[0].iov_base, payload, len);
	completion = npu_recv_completion(recv, conn, frame,
					 recv->buf.iov[0].iov_base, len);
	npu_report_success(worker, &completion);
	npu_posted_remove(&recv->match);
	npu_pool_put(&worker->rx_queue->recvs, recv);
	return 0;
}

static int on_rts(struct npu_conn *conn, const struct npu_frame *frame,
		  const void *payload)
{
	struct npu_rts rts;

	if (frame->flags & NPU_FRAME_MOVED ?
		    frame->len < NPU_ENCLOSED_AT ||
			    frame->len - NPU_ENCLOSED_AT !=
				    npu_message_len(frame, payload) :
		    !npu_rts_parse(&rts, frame, payload))
		return -EPROTO;
	return accept_message(conn, frame, payload, find_recv(conn, frame));
}

/* No CQ is left for its messages, so they must not use up a shared queue's
 * receives. */
static void drop_arrivals(struct npu_worker *worker)
{
	struct npu_rx_queue *queue = worker->rx_queue;
	struct npu_matcher *matchers = queue->matchers;
	struct npu_arrival *arrival;

	for (size_t i = 0; i < count_of(queue->matchers); i++) {
		npu_list_foreach_safe (arrival, &matchers[i].unexpected,
				       match.order) {
			if (arrival->conn->worker != worker)
				continue;
			npu_unexpected_remove(&matchers[i], &arrival->match);
			npu_arrival_free(arrival);
		}
	}
	npu_list_foreach_safe (arrival, &queue->claimed, match.order) {
		if (arrival->conn->worker != worker)
			continue;
		npu_claimed_remove(&matchers[true], &arrival->match);
		npu_list_remove(&arrival->match.order);
		npu_arrival_free(arrival);
	}
}

struct npu_protocol npu_arrival_protocol = {
	.frames = (const struct npu_frame_ops[]){{NPU_EAGER, on_eager, NULL},
						 {NPU_RTS, on_rts, NULL},
						 {0}},
	.conn_size = sizeof(struct conn_state),
	.close_worker = drop_arrivals,
};
