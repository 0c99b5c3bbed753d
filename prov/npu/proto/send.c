/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "proto/send.h"
#include "proto/pinned.h"

static const struct npu_request_ops eager_ops = {.stop = npu_transfer_stop};
/* For one whose frame went before it was made. */
static const struct npu_request_ops sent_ops;
static const struct npu_request_ops enclosed_ops = {
	.stop = npu_transfer_stop,
	.on_fin = npu_request_end,
};

void npu_eager_await_ack(struct npu_conn *conn, uint64_t flags, void *context)
{
	struct npu_request *req = npu_transmit_new(
		conn, &sent_ops,
		&(struct npu_transmit){.flags = flags,
				       .context = context,
				       .callback = npu_report});

	npu_transmit_release(req);
	npu_transmit_sent(req);
	npu_transmit_await_ack(req);
}

static int send_whole(struct npu_request *req, unsigned int type,
		      unsigned int flags, const void *header, size_t header_len)
{
	struct npu_send *send = (struct npu_send *) req;
	struct npu_frame frame = {.word = npu_frame_word(type, flags, 0),
				  .tag = send->tag,
				  .data = send->data};
	const struct npu_buf *buf = &send->transfer.buf;
	struct npu_buf view;
	int ret = 0;

	if (buf->on_device) {
		ret = npu_pinned_view_to_send(&send->transfer, header_len,
					      &view);
		buf = &view;
	}
	if (!ret)
		ret = npu_send_gathered(req->conn, frame, header, header_len,
					buf, NULL);
	if (ret)
		return ret;
	if (buf == &view)
		npu_transfer_stop(req);
	npu_transmit_sent(req);
	return 0;
}

static int step_eager(struct npu_request *req)
{
	bool wants_ack = req->flags & FI_DELIVERY_COMPLETE;
	int ret = send_whole(
		req, NPU_EAGER,
		npu_eager_flags(req->flags) |
			(wants_ack ? 0 : npu_transmit_settle_flag(req)),
		NULL, 0);

	if (ret)
		return ret;
	if (wants_ack) {
		npu_transmit_await_ack(req);
	} else {
		req->conn->unflushed = true;
		npu_transmit_await_settling(req);
	}
	return 0;
}

/* It completes when it is matched, but its receive needs no more of us. */
static int step_enclosed(struct npu_request *req)
{
	const uint64_t header[] = {npu_request_id(req),
				   npu_transfer_of(req)->len};
	int ret = send_whole(req, NPU_RTS,
			     npu_frame_flags(req->flags) | NPU_FRAME_MOVED,
			     header, NPU_ENCLOSED_AT);

	if (!ret)
		npu_request_park(req);
	return ret;
}

/*
 * A close discards RMA and atomics, and delivers short sends, but a fence
 * forbids doing both. So a short send never waits at a fence behind those.
 */
static bool is_fenced_behind_access(const struct npu_conn *conn, uint64_t flags)
{
	const struct npu_request *req;

	if (npu_transmit_is_unfenced(conn, flags))
		return false;
	for (struct npu_list *at = conn->requests.prev; at != &conn->requests;
	     at = at->prev) {
		req = container_of(at, struct npu_request, by_conn);
		if (req->flags & (FI_RMA | FI_ATOMIC))
			return true;
		/* One that is waiting there has passed this test. */
		if (req->is_owed && !req->is_unfenced)
			break;
	}
	return false;
}

static int start(struct npu_worker *worker, const struct npu_buf *buf,
		 uint64_t tag, const struct npu_transmit *transmit)
{
	const struct npu_request_ops *ops = &npu_rndv_send_ops;
	bool is_short = buf->len <= NPU_EAGER_SIZE;
	npu_step *step = npu_rndv_announce;
	struct npu_send *send;
	struct npu_conn *conn;
	int ret = npu_transmit_admit(worker, transmit, true, &conn);

	if (ret)
		return ret;
	if (is_short && is_fenced_behind_access(conn, transmit->flags))
		return -FI_EAGAIN;
	if (is_short && transmit->flags & FI_MATCH_COMPLETE) {
		ops = &enclosed_ops;
		step = step_enclosed;
	} else if (is_short) {
		ops = &eager_ops;
		step = step_eager;
	}
	send = npu_transmit_new(conn, ops, transmit);
	if (!send)
		return -FI_ENOMEM;
	npu_transfer_init(&send->transfer);
	send->transfer.req.is_owed = is_short;
	npu_buf_assign(&send->transfer.buf, buf);
	send->transfer.len = buf->len;
	send->tag = tag;
	send->data = transmit->data;
	send->temp_reg = NULL;
	if (is_short)
		npu_pinned_allow_read_ahead(&send->transfer);
	return npu_transmit_submit(&send->transfer.req, NPU_Q_SEND, step);
}

int npu_send(struct npu_worker *worker, const struct npu_buf *buf, uint64_t tag,
	     const struct npu_transmit *transmit)
{
	if (npu_buf_is_plain(buf) && transmit->callback == npu_report &&
	    npu_send_at_once(worker, buf->iov[0].iov_base, buf->len,
			     transmit->dest, tag, transmit->data,
			     transmit->context, transmit->flags))
		return 0;
	return start(worker, buf, tag, transmit);
}
