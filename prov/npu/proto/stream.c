/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "proto/stream.h"
#include "proto/pinned.h"

/* Then the links are polled, as the peer may have fetched the rest itself. */
#define BYTES_AT_ONCE NPU_MIB

/* A part is a move of the whole's job. */
void *npu_part_new(struct npu_transfer *whole,
		   const struct npu_request_ops *ops)
{
	struct npu_transfer *part = npu_request_new(whole->req.conn, ops);

	if (!part)
		return NULL;
	npu_transfer_init(part);
	whole->req.job.pending++;
	return part;
}

void npu_part_release(struct npu_transfer *part, struct npu_transfer *whole)
{
	struct npu_fault *fault = &part->req.job.fault;

	if (fault->err && !whole->req.job.fault.err)
		whole->req.job.fault = *fault;
	if (fault->err)
		npu_request_end(&whole->req, fault->err);
	npu_job_end_move(&whole->req.job, NULL);
}

void npu_transfer_stop(struct npu_request *req)
{
	struct npu_transfer *transfer = npu_transfer_of(req);

	if (transfer->stage)
		npu_pinned_release(transfer);
}

int npu_transfer_tell_peer(struct npu_transfer *transfer)
{
	if (transfer->peer_id &&
	    npu_reply_fault(transfer->req.conn, transfer->peer_id,
			    &transfer->req.job.fault))
		return -FI_EAGAIN;
	transfer->peer_id = 0;
	return 0;
}

int npu_transfer_copy_buf(struct npu_transfer *transfer)
{
	struct npu_request *req = &transfer->req;
	struct npu_buf *buf = &transfer->buf;
	int ret =
		npu_request_alloc_copy(req, buf->len) ?:
			npu_buf_read(buf, req->copy, buf->len, &req->job.fault);

	if (!ret)
		npu_buf_set(buf, req->copy, buf->len, NULL, NULL);
	return ret;
}

/* frame lacks its length. Returns how much has gone. */
static ssize_t send_data(struct npu_conn *conn, const struct npu_frame *frame,
			 const void *bytes, size_t len)
{
	if (!conn->tx)
		return -FI_EAGAIN;
	len = npu_min(len, conn->tx->ops->stream_payload);
	return npu_conn_send(conn, frame->word | npu_frame_word(0, 0, len), frame->tag, frame->data, bytes) ?:
		       (ssize_t) len;
}

static ssize_t send_from_device(struct npu_transfer *transfer,
				const struct npu_frame *frame)
{
	const void *bytes;
	ssize_t ready = npu_pinned_read(transfer, &bytes), sent;

	if (ready < 0)
		return ready;
	sent = send_data(transfer->req.conn, frame, bytes, (size_t) ready);
	if (sent == ready)
		npu_pinned_sent(transfer);
	return sent;
}

int npu_transfer_send(struct npu_transfer *transfer, unsigned int type,
		      uint64_t id, uint64_t base)
{
	struct npu_frame frame = {
		.word = npu_frame_word(type, NPU_FRAME_STREAM, 0), .tag = id};
	size_t pause = transfer->done + BYTES_AT_ONCE;
	struct npu_conn *conn = transfer->req.conn;
	struct npu_piece piece;
	ssize_t sent;

	while (transfer->done < transfer->len) {
		/* A push has its own bound, and may get no other turn. */
		if (transfer->done >= pause && type != NPU_PUSHED)
			return -FI_EAGAIN;
		piece = npu_buf_piece(&transfer->buf, transfer->done,
				      transfer->len - transfer->done);
		frame.data = base + transfer->done;
		sent = piece.device ?
			       send_from_device(transfer, &frame) :
			       send_data(conn, &frame, piece.addr, piece.len);
		if (sent < 0)
			return (int) sent;
		transfer->done += (size_t) sent;
		conn->worker->activity++;
	}
	return 0;
}

void npu_transfer_check_filled(struct npu_transfer *transfer)
{
	npu_step *filled = transfer->filled;

	if (transfer->done + transfer->tail < transfer->len)
		return;
	transfer->filled = NULL;
	if (transfer->stage)
		npu_pinned_await(transfer, filled);
	else
		npu_request_continue(&transfer->req, filled);
}

static NPU_NOINLINE ssize_t take_for_device(struct npu_transfer *transfer,
					    struct npu_piece piece,
					    const char *bytes, size_t len)
{
	char *place;
	ssize_t room = npu_pinned_place(transfer, piece, &place);

	if (room < 0)
		return room;
	len = npu_min(len, (size_t) room);
	if (place != bytes)
		memcpy(place, bytes, len);
	npu_pinned_placed(transfer, len);
	return (ssize_t) len;
}

/* Returns how many of the bytes it took. */
NPU_INLINE ssize_t take_piece(struct npu_transfer *transfer, size_t offset,
			      const char *bytes, size_t len)
{
	const struct npu_buf *buf = &transfer->buf;
	struct npu_piece piece = {
		.addr = (char *) buf->iov[0].iov_base + offset, .len = len};

	if (!npu_buf_is_plain(buf))
		piece = npu_buf_piece(buf, offset, transfer->len - offset);
	if (npu_unlikely(piece.device))
		return take_for_device(transfer, piece, bytes, len);
	len = npu_min(len, piece.len);
	if (piece.addr != bytes)
		npu_copy(piece.addr, bytes, len);
	return (ssize_t) len;
}

void npu_transfer_fill(struct npu_transfer *transfer, const void *bytes,
		       npu_step *then)
{
	ssize_t ret;

	for (; transfer->done < transfer->len; transfer->done += (size_t) ret) {
		ret = take_piece(transfer, transfer->done,
				 (const char *) bytes + transfer->done,
				 transfer->len - transfer->done);
		if (ret < 0) {
			npu_request_end(&transfer->req, (int) ret);
			return;
		}
	}
	transfer->filled = then;
	npu_transfer_check_filled(transfer);
}

int npu_transfer_take(struct npu_request *req, const struct npu_frame *frame,
		      const void *payload)
{
	struct npu_transfer *transfer = npu_transfer_of(req);
	size_t offset = frame->data, len = frame->len;
	ssize_t ret;

	if (!transfer->filled)
		return 0;
	if (!npu_range_fits(offset, len, transfer->len))
		return -EPROTO;
	for (size_t at = transfer->taken; at < len; at += (size_t) ret) {
		ret = take_piece(transfer, offset + at,
				 (const char *) payload + at, len - at);
		if (ret == -FI_EAGAIN) {
			transfer->taken = at;
			return npu_conn_stall(req->conn);
		}
		if (ret < 0) {
			npu_request_end(req, (int) ret);
			return 0;
		}
	}
	transfer->taken = 0;
	transfer->done += len;
	npu_transfer_check_filled(transfer);
	return 0;
}

void *npu_transfer_place(struct npu_request *req, const struct npu_frame *frame,
			 size_t *len)
{
	struct npu_transfer *transfer = npu_transfer_of(req);
	struct npu_piece piece;
	ssize_t room;
	char *place;

	if (!transfer->filled || !*len || transfer->taken ||
	    !npu_range_fits(frame->data, *len, transfer->len))
		return NULL;
	piece = npu_buf_piece(&transfer->buf, frame->data,
			      transfer->len - frame->data);
	place = piece.addr;
	room = piece.device ? npu_pinned_place(transfer, piece, &place) :
			      (ssize_t) piece.len;
	if (room < 0)
		return NULL;
	*len = npu_min(*len, (size_t) room);
	return place;
}
