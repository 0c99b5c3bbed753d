/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An announced message moves in one of these ways, and the receiver always ends
 * it with NPU_FIN:
 *
 *  - Between host buffers on one host, as a split copy.
 *  - The receiver fetches it with an engine.
 *  - The sender sends it as frames, when asked or right behind NPU_RTS.
 *  - Between device buffers, the sender stages it, and the receiver fetches
 * that.
 */
#include "proto/receipt.h"
#include "proto/split.h"

/* A receipt, or one staged part of it. */
struct receipt {
	struct npu_split split;
	struct npu_import *import;
	uint64_t offset; /* in the import */
	bool is_from_poll; /* which may bring more, and ends by flushing */
	union {
		struct npu_transfer *whole;
		struct {
			struct npu_completion completion;
			struct npu_recv *multi; /* that it is a part of */
			bool is_concluded; /* or it has no receive */
			bool is_pushed; /* it takes NPU_PUSHED */
		};
	};
	struct npu_rts rts;
};

static struct receipt *receipt_of(struct npu_request *req)
{
	return (struct receipt *) req;
}

static bool is_last(const struct receipt *receipt)
{
	return receipt->multi && receipt->multi->retired &&
	       receipt->multi->receipts == 1;
}

static int conclude(struct npu_request *req, struct npu_completion *completion)
{
	static const struct npu_fault truncated = {.err = -FI_ETRUNC};
	struct receipt *receipt = receipt_of(req);
	const struct npu_fault *fault = completion->fault;

	if (npu_transfer_tell_peer(&receipt->split.transfer))
		return -FI_EAGAIN;
	*completion = receipt->completion;
	completion->source = req->conn->index;
	completion->fault = fault ?: completion->olen ? &truncated : NULL;
	if (is_last(receipt)) {
		completion->entry.flags |= FI_MULTI_RECV;
		completion->wants_entry = true;
	}
	receipt->is_concluded = true;
	return 0;
}

static void release(struct npu_request *req)
{
	struct npu_rx_queue *queue = req->conn->worker->rx_queue;
	struct receipt *receipt = receipt_of(req);
	bool frees_multi = is_last(receipt);

	if (receipt->import)
		npu_import_put(receipt->import);
	/* Its worker is closing, but a shared queue's user wants the buffer. */
	if (!receipt->is_concluded) {
		receipt->completion.entry.flags |=
			frees_multi ? FI_MULTI_RECV : 0;
		npu_rx_queue_report(queue, &receipt->completion.entry,
				    -FI_ECANCELED);
	}
	if (frees_multi)
		npu_recv_free(queue, receipt->multi);
	else if (receipt->multi)
		receipt->multi->receipts--;
}

static void end_by_sender(struct npu_request *req, int err)
{
	npu_transfer_of(req)->peer_id = 0;
	npu_request_end(req, err ?: -EPROTO);
}

static const struct npu_request_ops receipt_ops = {
	.stop = npu_split_stop,
	.conclude = conclude,
	.release = release,
	.on_fin = end_by_sender,
	.on_data = npu_transfer_take,
	.place = npu_transfer_place,
};

/* The user may make no call after the completion, so that waits until the
 * sender has been told. */
static int step_fin(struct npu_request *req)
{
	struct npu_transfer *transfer = npu_transfer_of(req);

	if (!req->conn->error &&
	    npu_conn_send_owed(req->conn, npu_frame_word(NPU_FIN, 0, 0),
			       transfer->peer_id, 0, NULL))
		return -FI_EAGAIN;
	transfer->peer_id = 0;
	return npu_request_done(req);
}

static int filled(struct npu_request *req)
{
	req->succeeded = true;
	npu_split_done(&receipt_of(req)->split);
	npu_request_queue(req, NPU_Q_REPLY, step_fin);
	return 0;
}

/* Starts on [offset, offset + len), and returns how much of it.
 * -FI_EOPNOTSUPP: have it sent. */
static ssize_t fetch(struct npu_split *split, size_t offset, size_t len)
{
	struct npu_transfer *transfer = &split->transfer;
	struct receipt *receipt = receipt_of(&transfer->req);
	struct npu_conn *conn = transfer->req.conn;
	struct npu_piece piece = npu_buf_piece(&transfer->buf, offset, len);
	struct npu_move move = {.kind = NPU_MOVE_GET,
				.len = piece.len,
				.total = transfer->len,
				.buf = piece.addr,
				.has_more =
					piece.len < len ||
					(piece.device && receipt->is_from_poll),
				.memory = piece.memory,
				.device = piece.device};
	ssize_t ret =
		receipt->import ?
			0 :
			npu_source_import(&conn->memory, &receipt->rts.source,
					  transfer->len, piece.device,
					  &receipt->import, &receipt->offset);

	if (ret)
		return ret;
	move.offset = receipt->offset + offset;
	move.region =
		npu_buf_region(&transfer->buf, &conn->worker->memory, piece);
	ret = npu_import_move(receipt->import, &move, &transfer->req.job);
	if (ret > 0 && conn->memory.ctlseg &&
	    !npu_hybm_peer_outlived_copy(&conn->memory))
		return -FI_ECONNRESET;
	conn->worker->activity += ret > 0;
	return ret == -ESTALE ? -FI_EOPNOTSUPP : ret;
}

/* Goes on to the step once the engines have done all that they will. */
static int fetch_rest(struct npu_request *req, npu_step *then)
{
	struct npu_transfer *transfer = npu_transfer_of(req);
	size_t end = transfer->len - transfer->tail;
	ssize_t ret = 0;

	for (; transfer->done < end; transfer->done += (size_t) ret) {
		ret = fetch(&receipt_of(req)->split, transfer->done,
			    end - transfer->done);
		if (ret == -FI_EOPNOTSUPP)
			break;
		if (ret < 0)
			return (int) ret;
	}
	if (req->job.pending)
		npu_request_await_job(req, NPU_Q_ENGINE, then);
	else
		npu_request_continue(req, then);
	return 0;
}

/* Whether the engines left the work undone, as opposed to failing at it. */
static bool was_declined(struct npu_transfer *transfer)
{
	struct npu_fault *fault = &transfer->req.job.fault;

	if (fault->err != -ESTALE)
		return !fault->err &&
		       transfer->done + transfer->tail < transfer->len;
	npu_fault_clear(fault);
	return true;
}

static int send_cts(struct npu_transfer *transfer, unsigned int flags)
{
	struct npu_device *device = npu_buf_device(&transfer->buf);
	struct npu_conn *conn = transfer->req.conn;
	struct npu_cts cts = {.len = transfer->len};

	if (device)
		cts.device = device->desc.id;
	transfer->filled = filled;
	transfer->done = transfer->tail = 0;
	return conn->error ?:
			     npu_reply(conn,
				       npu_frame_word(NPU_CTS, flags, sizeof(cts)),
				       transfer->peer_id,
				       npu_request_id(&transfer->req), &cts);
}

/* Only the sender knows whether its device reaches ours. Staging would fare no
 * better than an rkey has. */
static int ask_for_data(struct npu_request *req)
{
	struct npu_transfer *transfer = npu_transfer_of(req);
	bool wants_staging =
		transfer->buf.on_device &&
		receipt_of(req)->rts.source.kind != NPU_SOURCE_RKEY;

	npu_request_park(req);
	return send_cts(transfer,
			(wants_staging ? NPU_FRAME_WANTS_STAGING : 0) |
				(receipt_of(req)->is_from_poll ?
					 NPU_FRAME_WAS_POSTED :
					 0));
}

static int step_fetched(struct npu_request *req)
{
	if (!was_declined(npu_transfer_of(req)))
		return req->job.fault.err ?: filled(req);
	NPU_FALLBACK(not_fetched, FI_LOG_EP_DATA,
		     "%s must send a message itself, as no engine fetches it "
		     "into its buffer\n",
		     npu_addr_text(npu_conn_addr(req->conn)).str);
	return ask_for_data(req);
}

static int step_fetch(struct npu_request *req)
{
	return fetch_rest(req, step_fetched);
}

static bool offer_to_sender(struct npu_split *split,
			    const struct npu_rts *offer)
{
	return !npu_conn_send(split->transfer.req.conn,
			      npu_frame_word(NPU_SPLIT, 0, npu_rts_size(offer)),
			      split->transfer.peer_id, split->transfer.len,
			      offer);
}

/* If the sender cannot be asked, it is as if it were silent. */
static void ask_to_relay(struct npu_split *split)
{
	send_cts(&split->transfer, 0);
}

static const struct npu_source *source_of(struct npu_split *split)
{
	return &receipt_of(&split->transfer.req)->rts.source;
}

static const struct npu_split_ops split_ops = {
	.copy = fetch,
	.offer = offer_to_sender,
	.finish = step_fetch,
	.ask_for_frames = ask_to_relay,
	.source = source_of,
};

static int step_start(struct npu_request *req)
{
	struct npu_split *split = &receipt_of(req)->split;
	const struct npu_source *source = source_of(split);

	if (!split->transfer.len)
		return filled(req);
	if (req->conn->error)
		return req->conn->error;
	if (npu_source_is_for_cpu(source) && !split->transfer.buf.on_device)
		npu_split_start(split, &split_ops,
				source->kind == NPU_SOURCE_SLICE ?
					NPU_SPLIT_MAPPED_MESSAGE :
					NPU_SPLIT_MESSAGE);
	else if (source->kind == NPU_SOURCE_SLICE ||
		 source->kind == NPU_SOURCE_RKEY)
		npu_request_queue(req, NPU_Q_ENGINE, step_fetch);
	else
		return ask_for_data(req);
	return 0;
}

/* Sets aside the message's share of the receive. Returns whether that has room
 * for more. */
static bool allot(struct receipt *receipt, struct npu_recv *recv,
		  const struct npu_frame *frame, size_t whole)
{
	struct npu_transfer *transfer = &receipt->split.transfer;
	struct npu_completion *completion = &receipt->completion;
	struct npu_conn *conn = transfer->req.conn;
	size_t offset = recv->flags & FI_MULTI_RECV ? recv->used : 0;

	transfer->len = npu_min(whole, recv->buf.len - offset);
	npu_buf_slice(&transfer->buf, &recv->buf, offset, transfer->len);
	*completion = npu_recv_completion(
		recv, conn, frame,
		recv->buf.count ? (char *) recv->buf.iov[0].iov_base + offset :
				  NULL,
		recv->flags & FI_DISCARD ? whole : transfer->len);
	completion->olen = whole - completion->entry.len;
	receipt->multi = recv->flags & FI_MULTI_RECV ? recv : NULL;
	if (!receipt->multi)
		return false;
	recv->receipts++;
	recv->used += transfer->len;
	recv->retired = recv->buf.len - recv->used <
			npu_max(conn->worker->rx_queue->min_multi_recv, 1);
	return !recv->retired;
}

static void take_data(struct receipt *receipt, const struct npu_frame *frame,
		      const char *payload, unsigned int flags)
{
	bool is_orphan = flags & NPU_RECEIPT_ORPHAN;
	struct npu_transfer *transfer = &receipt->split.transfer;
	struct npu_request *req = &transfer->req;
	bool is_announced = frame->type == NPU_RTS;
	npu_step *then;

	if (is_announced && !is_orphan)
		memcpy(&transfer->peer_id, payload, sizeof(transfer->peer_id));
	if (!is_announced || frame->flags & NPU_FRAME_MOVED) {
		payload += is_announced ? NPU_ENCLOSED_AT : 0;
		then = transfer->peer_id ? filled : npu_request_done;
		if (npu_buf_is_plain(&transfer->buf)) {
			npu_copy(transfer->buf.iov[0].iov_base, payload,
				 transfer->len);
			then(req);
		} else {
			npu_transfer_fill(transfer, payload, then);
		}
	} else if (is_orphan) {
		npu_request_end(req, transfer->len ? -FI_ECONNRESET : 0);
	} else if (flags & NPU_RECEIPT_POSTED &&
		   frame->flags & NPU_FRAME_PUSHES &&
		   transfer->len == npu_message_len(frame, payload)) {
		receipt->is_pushed = true;
		transfer->filled = filled;
		npu_request_park(req);
	} else {
		npu_rts_parse(&receipt->rts, frame, payload);
		receipt->is_from_poll = flags & NPU_RECEIPT_POSTED;
		npu_request_continue(req, step_start);
	}
}

int npu_receipt_start(struct npu_conn *conn, struct npu_recv *recv,
		      const struct npu_frame *frame, const void *payload,
		      unsigned int flags)
{
	struct receipt *receipt = npu_request_new(conn, &receipt_ops);
	bool has_room;

	if (!receipt)
		return -FI_EAGAIN;
	npu_split_init(&receipt->split);
	receipt->split.transfer.req.flags = FI_RECV;
	receipt->split.transfer.req.callback = npu_report;
	receipt->import = NULL;
	receipt->is_concluded = receipt->is_pushed = receipt->is_from_poll =
		false;
	has_room = allot(receipt, recv, frame, npu_message_len(frame, payload));
	if (!has_room && flags & NPU_RECEIPT_POSTED)
		npu_posted_remove(&recv->match);
	if (!receipt->multi)
		npu_recv_free(conn->worker->rx_queue, recv);
	take_data(receipt, frame, payload, flags);
	return has_room;
}

int npu_receipt_fetch(struct npu_conn *conn, const struct npu_rts *rts,
		      const struct npu_buf *buf, uint64_t flags, void *context,
		      npu_callback *callback)
{
	struct receipt *receipt = npu_request_new(conn, &receipt_ops);
	struct npu_transfer *transfer;

	if (!receipt)
		return -FI_ENOMEM;
	transfer = &receipt->split.transfer;
	npu_split_init(&receipt->split);
	transfer->req.flags = flags;
	transfer->req.callback = callback;
	transfer->peer_id = rts->id;
	transfer->len = buf->len;
	npu_buf_assign(&transfer->buf, buf);
	receipt->import = NULL;
	receipt->completion = npu_tx_completion(flags, context);
	receipt->multi = NULL;
	receipt->is_concluded = true;
	receipt->is_pushed = receipt->is_from_poll = false;
	receipt->rts = *rts;
	npu_request_continue(&transfer->req, step_start);
	return 0;
}

/* The sender sends as frames a part that no engine would fetch. */
static int conclude_part(struct npu_request *req,
			 struct npu_completion *completion)
{
	struct npu_transfer *part = npu_transfer_of(req);

	if (req->job.fault.err || part->done == part->len)
		return npu_transfer_tell_peer(part);
	return npu_reply_fin(req->conn, part->peer_id, -FI_EOPNOTSUPP) ?
		       -FI_EAGAIN :
		       0;
}

static void release_part(struct npu_request *req)
{
	struct receipt *part = receipt_of(req);

	if (part->import)
		npu_import_put(part->import);
	npu_part_release(&part->split.transfer, part->whole);
}

static const struct npu_request_ops part_ops = {
	.conclude = conclude_part,
	.release = release_part,
};

static int step_part_fetched(struct npu_request *req)
{
	struct npu_transfer *part = npu_transfer_of(req),
			    *whole = receipt_of(req)->whole;

	if (was_declined(part)) {
		part->done = 0;
	} else if (!req->job.fault.err && whole->req.state != NPU_REQ_ENDED &&
		   whole->filled) {
		whole->done += part->len;
		npu_transfer_check_filled(whole);
	}
	return npu_request_done(req);
}

static int step_fetch_part(struct npu_request *req)
{
	return fetch_rest(req, step_part_fetched);
}

static int on_staged(struct npu_conn *conn, const struct npu_frame *frame,
		     const void *payload)
{
	struct npu_request *req = npu_request_find(conn, frame->tag);
	struct npu_transfer *whole, *transfer;
	struct receipt *part;
	struct npu_rts rts;

	if (!npu_rts_parse(&rts, frame, payload))
		return -EPROTO;
	if (!req)
		return npu_reply_fin(conn, rts.id, -FI_ECANCELED);
	whole = npu_transfer_of(req);
	if (req->ops != &receipt_ops || !whole->filled ||
	    !npu_range_fits(frame->data, rts.len, whole->len))
		return -EPROTO;
	part = npu_part_new(whole, &part_ops);
	if (!part)
		return npu_conn_stall(conn);
	part->whole = whole;
	part->import = NULL;
	part->is_from_poll = false;
	part->rts = rts;
	transfer = &part->split.transfer;
	transfer->peer_id = rts.id;
	transfer->len = rts.len;
	npu_buf_slice(&transfer->buf, &whole->buf, frame->data, rts.len);
	npu_request_queue(&transfer->req, NPU_Q_ENGINE, step_fetch_part);
	return 0;
}

/* Receipts are in the order of their messages, so it is seldom far. */
static struct npu_request *find_pushed(struct npu_conn *conn, uint64_t id)
{
	struct npu_request *req;

	npu_list_foreach (req, &conn->requests, by_conn) {
		if (req->ops == &receipt_ops && receipt_of(req)->is_pushed &&
		    npu_transfer_of(req)->peer_id == id)
			return req;
	}
	return NULL;
}

static int on_pushed(struct npu_conn *conn, const struct npu_frame *frame,
		     const void *payload)
{
	struct npu_request *req = find_pushed(conn, frame->tag);

	return req ? npu_transfer_take(req, frame, payload) : 0;
}

static void *place_pushed(struct npu_conn *conn, const struct npu_frame *frame,
			  size_t *len)
{
	struct npu_request *req = find_pushed(conn, frame->tag);

	return req ? npu_transfer_place(req, frame, len) : NULL;
}

struct npu_protocol npu_receipt_protocol = {
	.frames = (const struct npu_frame_ops[]){{NPU_STAGED, on_staged, NULL},
						 {NPU_PUSHED, on_pushed,
						  place_pushed},
						 {0}},
	.request_size = sizeof(struct receipt),
};
