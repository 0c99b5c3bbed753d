/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An operation's buffer as frames, and back. Device memory passes through
 * pinned buffers. */
#include "npu_op.h"
#include "util/copy.h"

/* Then the links get a look in, as the peer may have had enough. */
#define BYTES_AT_ONCE NPU_MIB

/* False if copies are to be synchronous: for one frame a pipeline gains
 * nothing, and it serves one device. */
static bool is_staged(struct npu_op *op, struct npu_device *device)
{
	if (!op->stage && op->len > NPU_EAGER_SIZE)
		op->stage = npu_stage_open(device);
	return op->stage && npu_stage_device(op->stage) == device;
}

int npu_frame_with_buf(struct npu_op *op, unsigned int type, unsigned int flags,
		       uint64_t tag, const void *header, size_t header_len)
{
	struct npu_frame frame = {
		.word = npu_frame_word(type, flags, header_len + op->buf.len),
		.tag = tag,
		.data = op->data};
	struct iovec iov[1 + NPU_IOV_LIMIT] = {{(void *) header, header_len}};
	int ret = op->buf.on_device ? npu_op_copy_buf(op) : 0;

	if (ret)
		return ret;
	for (size_t i = 0; i < op->buf.count; i++)
		iov[1 + i] = op->buf.iov[i];
	return npu_peer_sendv(op->peer, &frame, iov, 1 + op->buf.count);
}

int npu_op_copy_buf(struct npu_op *op)
{
	int ret = npu_op_alloc_copy(op, op->buf.len);

	if (!ret)
		ret = npu_buf_read(&op->buf, op->copy, op->buf.len,
				   &op->job.fault);
	if (!ret)
		npu_buf_set(&op->buf, op->copy, op->buf.len, NULL, NULL);
	return ret;
}

static ssize_t send_data(struct npu_op *op, enum npu_frame_type type,
			 uint64_t id, uint64_t offset, const void *bytes,
			 size_t len)
{
	struct npu_channel *tx = op->peer->tx;

	if (!tx)
		return -FI_EAGAIN;
	len = npu_min(len, tx->ops->stream_payload);
	return npu_peer_send(op->peer,
			     npu_frame_word(type, NPU_FRAME_STREAM, len), id,
			     offset, bytes) ?
		       -FI_EAGAIN :
		       (ssize_t) len;
}

static ssize_t send_from_device(struct npu_op *op, enum npu_frame_type type,
				uint64_t id, uint64_t offset,
				struct npu_piece piece)
{
	struct npu_device *device = piece.device;
	char bounce[NPU_EAGER_SIZE];
	const void *bytes = bounce;
	ssize_t len = (ssize_t) npu_min(piece.len, sizeof(bounce));
	int ret = 0;

	if (is_staged(op, device))
		len = npu_stage_read(op->stage, piece.addr, piece.len, &bytes,
				     &op->job.fault);
	else
		ret = device->ops->read(device, bounce, piece.addr,
					(size_t) len, &op->job.fault);
	if (ret || len < 0)
		return ret ? ret : len;
	return send_data(op, type, id, offset, bytes, (size_t) len);
}

int npu_stream_out(struct npu_op *op, enum npu_frame_type type, uint64_t id,
		   uint64_t base)
{
	size_t pause = op->done + BYTES_AT_ONCE;
	struct npu_piece piece;
	ssize_t sent;

	while (op->done < op->len) {
		if (op->done >= pause)
			return -FI_EAGAIN;
		piece = npu_buf_piece(&op->buf, op->done, op->len - op->done);
		if (piece.memory == NPU_MEM_DEVICE)
			sent = send_from_device(op, type, id, base + op->done,
						piece);
		else
			sent = send_data(op, type, id, base + op->done,
					 piece.addr, piece.len);
		if (sent < 0)
			return (int) sent;
		op->done += (size_t) sent;
		op->peer->ep->activity++;
	}
	return 0;
}

static int step_drain(struct npu_op *op)
{
	int ret = op->stage ? npu_stage_drain(op->stage, &op->job.fault) : 0;

	if (!ret)
		npu_op_continue(op, op->class->filled);
	return ret;
}

void npu_stream_check_filled(struct npu_op *op)
{
	if (op->done + op->fetched < op->len)
		return;
	op->takes_data = false;
	if (op->stage)
		npu_op_queue(op, NPU_Q_DIRECT, step_drain);
	else
		npu_op_continue(op, op->class->filled);
}

static ssize_t take_piece(struct npu_op *op, struct npu_piece piece,
			  const char *bytes)
{
	struct npu_device *device = piece.device;
	int ret = 0;

	if (piece.memory == NPU_MEM_HOST) {
		if (piece.addr != bytes)
			npu_copy(piece.addr, bytes, piece.len);
	} else if (is_staged(op, device)) {
		return npu_stage_write(op->stage, piece.addr, bytes, piece.len,
				       &op->job.fault);
	} else {
		ret = device->ops->write(device, piece.addr, bytes, piece.len,
					 &op->job.fault);
	}
	return ret ? ret : (ssize_t) piece.len;
}

int npu_stream_in(struct npu_op *op, const struct npu_frame *frame,
		  const void *payload)
{
	size_t offset = frame->data, len = frame->len;
	ssize_t taken;

	if (!npu_range_fits(offset, len, op->len))
		return -EPROTO;
	for (; op->staged < len; op->staged += (size_t) taken) {
		taken = take_piece(op,
				   npu_buf_piece(&op->buf, offset + op->staged,
						 len - op->staged),
				   (const char *) payload + op->staged);
		if (taken == -FI_EAGAIN)
			return -FI_EAGAIN;
		if (taken < 0) {
			npu_op_end(op, (int) taken);
			return 0;
		}
	}
	op->staged = 0;
	op->done += len;
	npu_stream_check_filled(op);
	return 0;
}

void *npu_stream_place(struct npu_op *op, const struct npu_frame *frame,
		       size_t *len)
{
	struct npu_piece piece;

	if (!*len || !npu_range_fits(frame->data, *len, op->len))
		return NULL;
	piece = npu_buf_piece(&op->buf, frame->data, *len);
	if (piece.memory == NPU_MEM_DEVICE)
		return NULL;
	*len = piece.len;
	return piece.addr;
}
