/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sends that cannot take the short cut. */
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

static int start_send(struct npu_ep *ep, const struct npu_buf *buf,
		      const struct npu_send_args *args)
{
	bool eager = buf->len <= NPU_EAGER_SIZE &&
		     !(args->flags & FI_MATCH_COMPLETE);
	struct npu_op *op;
	int ret = npu_transmit_new(
		ep, args->dest, args->flags, true,
		eager ? &eager_class : &npu_rendezvous_send_class, &op);

	if (ret)
		return ret;
	op->context = args->context;
	op->tag = args->tag;
	op->data = args->data;
	op->buf = *buf;
	op->len = buf->len;
	op->tx.kind = FI_SEND | (args->flags & (FI_MSG | FI_TAGGED));
	op->tx.count = NPU_COUNT_SEND;
	op->tx.loan = NULL;
	op->tx.source_is_free = true;
	ret = !eager && args->flags & FI_INJECT ? npu_op_copy_buf(op) : 0;
	if (ret)
		return npu_transmit_discard(op, ret);
	return npu_transmit_submit(op, NPU_Q_SEND,
				   eager ? step_eager : npu_rendezvous_send);
}

ssize_t npu_send(struct npu_ep *ep, const struct iovec *iov, void **desc,
		 size_t count, const struct npu_send_args *args)
{
	struct npu_buf buf;
	int ret = npu_buf_from_iov(&buf, ep->domain, iov, desc, count);

	if (!ret)
		ret = npu_transmit_check(args->flags & ~(FI_MSG | FI_TAGGED),
					 buf.len);
	return npu_transmit_return(ep, ret ? ret : start_send(ep, &buf, args));
}
