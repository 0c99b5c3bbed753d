/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sends that cannot take the short cut. */
#include "npu_access.h"
#include "npu_msg.h"

static const struct npu_op_class eager_class = {
	.report = npu_transmit_report,
};

static int step_eager(struct npu_op *op)
{
	bool wants_ack = op->flags & FI_DELIVERY_COMPLETE;
	int ret =
		npu_frame_with_buf(op, NPU_MESSAGE,
				   npu_message_frame_flags(op->flags) |
					   (wants_ack ? NPU_FRAME_WANTS_ACK :
							npu_op_settle_flag(op)),
				   op->tag, NULL, 0);

	if (ret)
		return ret;
	op->started = true;
	npu_transmit_unload(op);
	if (wants_ack) {
		npu_transmit_await_ack(op);
	} else {
		op->peer->unflushed = true;
		npu_op_end_when_settled(op);
	}
	return 0;
}

static const struct npu_op_class enclosed_class = {
	.report = npu_transmit_report,
	.finished_by_peer = npu_op_end,
};

/* It completes when it is matched, but its receive needs no more of us. */
static int step_enclosed(struct npu_op *op)
{
	struct npu_ready_to_send ready = {.id = npu_pool_id(op),
					  .len = op->len};
	int ret = npu_frame_with_buf(op, NPU_READY_TO_SEND,
				     npu_message_frame_flags(op->flags) |
					     NPU_FRAME_MOVED,
				     op->tag, &ready, NPU_ENCLOSED_AT);

	if (ret)
		return ret;
	op->started = true;
	npu_transmit_unload(op);
	npu_op_park(op);
	return 0;
}

/*
 * A close discards accesses and delivers short sends, but a fence forbids doing
 * both. So a short send never waits at the gate behind an access.
 */
static bool is_fenced_behind_access(const struct npu_op *send)
{
	const struct npu_peer *peer = send->peer;
	const struct npu_op *op;

	if (!(send->flags & FI_FENCE) &&
	    npu_list_empty(&peer->queues[NPU_Q_GATE]))
		return false;
	for (struct npu_list *at = send->by_peer.prev; at != &peer->ops;
	     at = at->prev) {
		op = container_of(at, struct npu_op, by_peer);
		if (op->class == &npu_access_class)
			return true;
		/* One at the gate has passed this test. */
		if (op->is_load && !op->is_unfenced && npu_send_is_short(op))
			break;
	}
	return false;
}

static int submit_short(struct npu_op *op)
{
	if (is_fenced_behind_access(op))
		return npu_transmit_discard(op, -FI_EAGAIN);
	if (!(op->flags & FI_MATCH_COMPLETE))
		return npu_transmit_submit(op, NPU_Q_SEND, step_eager);
	op->class = &enclosed_class;
	return npu_transmit_submit(op, NPU_Q_SEND, step_enclosed);
}

static int start_send(struct npu_ep *ep, const struct npu_buf *buf,
		      const struct npu_send_args *args)
{
	bool is_short = buf->len <= NPU_EAGER_SIZE;
	struct npu_op *op;
	int ret = npu_transmit_new(
		ep, args->dest, args->flags, true,
		is_short ? &eager_class : &npu_rendezvous_send_class, &op);

	if (ret)
		return ret;
	op->context = args->context;
	op->tag = args->tag;
	op->data = args->data;
	op->buf = *buf;
	op->len = buf->len;
	op->tx.kind = FI_SEND | (args->flags & (FI_MSG | FI_TAGGED));
	op->tx.count = NPU_COUNT_SEND;
	op->tx.temp_reg = NULL;
	op->tx.source_is_free = true;
	return is_short ?
		       submit_short(op) :
		       npu_transmit_submit(op, NPU_Q_SEND, npu_rendezvous_send);
}

ssize_t npu_send(struct npu_ep *ep, const struct iovec *iov, void **desc,
		 size_t count, const struct npu_send_args *args)
{
	struct npu_buf buf;
	int ret = npu_buf_from_iov(&buf, &ep->memory, iov, desc, count);

	if (!ret)
		ret = npu_transmit_check(args->flags & ~(FI_MSG | FI_TAGGED),
					 buf.len);
	return npu_transmit_return(ep, ret ? ret : start_send(ep, &buf, args));
}
