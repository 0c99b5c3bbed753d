/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The longest eager messages, if they complete on delivery. The sender's buffer
 * then outlasts the call, so it says where that is before it copies the message
 * into the link. The receiver may pull it meanwhile, which is quicker if it has
 * the bytes in its cache already. It times both ways. The copy is always made,
 * so nothing waits for a receive, and a pull may fail.
 *
 * A pull that fails may have written part of the message. So it takes the
 * receive all the same, which the copy then fills, or the sender's death fails.
 */
#include "npu_bulk.h"
#include "util/system.h"

enum way {
	COPY,
	PULL,
	WAYS
};

static const struct npu_op_class previewed_class = {
	.report = npu_transmit_report,
	.finished_by_peer = npu_op_end,
};

static int step_copy(struct npu_op *op)
{
	unsigned int flags =
		npu_message_frame_flags(op->flags) | NPU_FRAME_WANTS_ACK;

	if (npu_peer_send(op->peer,
			  npu_frame_word(NPU_PREVIEWED, flags, op->len),
			  op->tag, op->data, op->buf.iov[0].iov_base))
		return -FI_EAGAIN;
	npu_transmit_await_ack(op);
	return 0;
}

bool npu_preview_send(struct npu_peer *peer, const void *buf, size_t len,
		      const struct npu_send_args *args)
{
	struct npu_ready_to_send ready;
	struct npu_op *op;

	ready.len = len;
	if (!npu_source_describe_address(&peer->memory, buf, &ready.source))
		return false;
	op = npu_send_announced(peer, NPU_PREVIEW, &ready, &previewed_class,
				args);
	if (!op)
		return false;
	npu_buf_set(&op->buf, buf, len, NULL, NULL);
	npu_op_queue(op, NPU_Q_SEND, step_copy);
	return true;
}

static struct npu_chooser *chooser_for(struct npu_peer *peer, size_t len)
{
	return &peer->preview
			.ways[len > (NPU_PREVIEW_MIN + NPU_EAGER_SIZE) / 2];
}

static void note_cost(struct npu_peer *peer, enum way way, size_t len)
{
	if (peer->preview.began)
		npu_chooser_note(
			chooser_for(peer, len), way,
			npu_bulk_cost(peer->preview.began, npu_now_ns(), len));
	peer->preview.began = 0;
}

static int report_taken(struct npu_op *op)
{
	return npu_recv_report(op->peer->ep, &op->rx.receipt, op->flags,
			       op->peer->index, &op->job.fault);
}

static const struct npu_op_class taken_class = {
	.report = report_taken,
};

static void take_for_copy(struct npu_peer *peer, struct npu_recv *recv,
			  const struct npu_frame *frame, size_t len)
{
	struct npu_op *op = npu_op_new(peer, &taken_class);
	uint64_t flags = FI_RECV | (recv->flags & (FI_MSG | FI_TAGGED));

	if (frame->flags & NPU_FRAME_CQ_DATA)
		flags |= FI_REMOTE_CQ_DATA;
	op->flags = recv->flags;
	op->buf = recv->buf;
	op->len = len;
	op->rx.receipt = (struct npu_receipt){
		.entry = {.op_context = recv->match.context,
			  .flags = flags,
			  .len = len,
			  .buf = recv->buf.iov[0].iov_base,
			  .data = frame->data,
			  .tag = frame->tag}};
	npu_posted_remove(&recv->match);
	npu_pool_put(&peer->ep->recvs, recv);
	peer->preview.owes_ack = true;
}

static int fill_taken(struct npu_peer *peer, const struct npu_frame *frame,
		      const void *payload)
{
	struct npu_op *op;

	npu_list_foreach (op, &peer->ops, by_peer) {
		if (op->class != &taken_class)
			continue;
		if (frame->len != op->len)
			return -EPROTO;
		npu_copy(op->buf.iov[0].iov_base, payload, op->len);
		return npu_op_done(op);
	}
	return 0;
}

int npu_on_preview(struct npu_peer *peer, const struct npu_frame *frame,
		   const void *payload)
{
	struct npu_ready_to_send ready;
	struct npu_chooser *chooser;
	struct npu_recv *recv;
	bool is_timed;

	if (!npu_ready_to_send_is_valid(frame, payload))
		return -EPROTO;
	memcpy(&ready, payload,
	       offsetof(struct npu_ready_to_send, source.rkey));
	peer->preview.pulled = false;
	peer->preview.owes_ack = false;
	peer->preview.began = 0;
	recv = npu_recv_find_plain(peer, frame, ready.len);
	if (!recv || ready.source.kind != NPU_SOURCE_ADDRESS)
		return 0;
	chooser = chooser_for(peer, ready.len);
	is_timed = !npu_chooser_repeat(chooser, chooser->last,
				       NPU_BULK_TIMED_ONE_IN);
	if (is_timed) {
		if (npu_chooser_pick(chooser, WAYS) == PULL &&
		    npu_hybm_peer_attach(&peer->memory))
			return 0;
		peer->preview.began = npu_now_ns();
	}
	if (chooser->last == COPY)
		return 0;
	if (!npu_bulk_may_fetch(peer)) {
		peer->preview.began = 0;
		return 0;
	}
	peer->preview.pulled = npu_bulk_fetch(peer, recv, &ready);
	if (!peer->preview.pulled) {
		peer->preview.began = 0;
		take_for_copy(peer, recv, frame, ready.len);
		return 0;
	}
	peer->preview.owes_ack = !npu_bulk_finish(peer, &ready);
	npu_recv_end_plain(peer, recv, frame, ready.len);
	note_cost(peer, PULL, ready.len);
	return 0;
}

int npu_on_previewed(struct npu_peer *peer, const struct npu_frame *frame,
		     const void *payload)
{
	/* Its preview has taken the receive, and could not say NPU_FINISH. */
	if (peer->preview.owes_ack) {
		npu_ack_later(peer);
		return peer->preview.pulled ? 0 :
					      fill_taken(peer, frame, payload);
	}
	if (peer->preview.pulled)
		return 0;
	if (!npu_recv_at_once(peer, frame, payload))
		return npu_on_message(peer, frame, payload);
	note_cost(peer, COPY, frame->len);
	return 0;
}
