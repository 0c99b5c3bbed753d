/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Device memory passes through pinned buffers. */
#include "proto/stream.h"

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
		npu_stage_close(transfer->stage);
	transfer->stage = NULL;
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

/* False if copies are to be synchronous: for one frame a pipeline gains
 * nothing, and it serves one device. */
static bool is_staged(struct npu_transfer *transfer, struct npu_device *device)
{
	if (!transfer->stage && transfer->len > NPU_EAGER_SIZE)
		transfer->stage = npu_stage_open(device);
	return transfer->stage && npu_stage_device(transfer->stage) == device;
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
				const struct npu_frame *frame,
				struct npu_piece piece)
{
	struct npu_fault *fault = &transfer->req.job.fault;
	struct npu_device *device = piece.device;
	char bounce[NPU_EAGER_SIZE];
	const void *bytes = bounce;
	ssize_t len = (ssize_t) npu_min(piece.len, sizeof(bounce));

	if (is_staged(transfer, device))
		len = npu_stage_read(transfer->stage, piece.addr, piece.len,
				     &bytes, fault);
	else
		len = device->ops->read(device, bounce, piece.addr, (size_t) len, fault) ?:
			      len;
	return len < 0 ? len :
			 send_data(transfer->req.conn, frame, bytes,
				   (size_t) len);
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
		if (transfer->done >= pause)
			return -FI_EAGAIN;
		piece = npu_buf_piece(&transfer->buf, transfer->done,
				      transfer->len - transfer->done);
		frame.data = base + transfer->done;
		sent = piece.device ?
			       send_from_device(transfer, &frame, piece) :
			       send_data(conn, &frame, piece.addr, piece.len);
		if (sent < 0)
			return (int) sent;
		transfer->done += (size_t) sent;
		conn->worker->activity++;
	}
	return 0;
}

static int step_drain(struct npu_request *req)
{
	int ret = npu_stage_drain(npu_transfer_of(req)->stage, &req->job.fault);

	if (!ret)
		npu_request_continue(req, req->next_step);
	return ret;
}

void npu_transfer_check_filled(struct npu_transfer *transfer)
{
	struct npu_request *req = &transfer->req;

	if (transfer->done + transfer->tail < transfer->len)
		return;
	req->next_step = transfer->filled;
	transfer->filled = NULL;
	if (transfer->stage)
		npu_request_queue(req, NPU_Q_ENGINE, step_drain);
	else
		npu_request_continue(req, req->next_step);
}

static ssize_t take_piece(struct npu_transfer *transfer, struct npu_piece piece,
			  const char *bytes)
{
	struct npu_fault *fault = &transfer->req.job.fault;
	struct npu_device *device = piece.device;

	if (!device) {
		if (piece.addr != bytes)
			npu_copy(piece.addr, bytes, piece.len);
		return (ssize_t) piece.len;
	}
	if (is_staged(transfer, device))
		return npu_stage_write(transfer->stage, piece.addr, bytes,
				       piece.len, fault);
	return device->ops->write(device, piece.addr, bytes, piece.len, fault) ?:
		       (ssize_t) piece.len;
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
		ret = take_piece(
			transfer,
			npu_buf_piece(&transfer->buf, offset + at, len - at),
			(const char *) payload + at);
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

	if (!transfer->filled || !*len ||
	    !npu_range_fits(frame->data, *len, transfer->len))
		return NULL;
	piece = npu_buf_piece(&transfer->buf, frame->data, *len);
	if (piece.device)
		return NULL;
	*len = piece.len;
	return piece.addr;
}
