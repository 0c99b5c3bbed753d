/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Progress: frames from the links go to their handlers, and queued work gets
 * its turn. */
#include "npu_access.h"
#include "npu_group.h"

static int on_hello(struct npu_peer *peer, const struct npu_frame *frame,
		    const void *payload)
{
	return 0;
}

static struct npu_op *data_taker(struct npu_peer *peer, uint64_t id)
{
	struct npu_op *op = npu_op_find(peer, id);

	return op && op->takes_data ? op : NULL;
}

/* Data that the receiver has fetched for itself meanwhile has no taker. */
static int on_data(struct npu_peer *peer, const struct npu_frame *frame,
		   const void *payload)
{
	struct npu_op *op = data_taker(peer, frame->tag);

	peer->quiet_since = 0;
	return op ? npu_stream_in(op, frame, payload) : 0;
}

static int on_finish(struct npu_peer *peer, const struct npu_frame *frame,
		     const void *payload)
{
	struct npu_op *op = npu_op_find(peer, frame->tag);
	struct npu_fault_detail detail;

	if (!op)
		return 0;
	if (!op->class->finished_by_peer || frame->data > 4095 ||
	    frame->data == FI_EAGAIN)
		return -EPROTO;
	if (frame->data && frame->len == sizeof(detail) && !op->job.fault.err) {
		memcpy(&detail, payload, sizeof(detail));
		op->job.fault.code = detail.code;
		memcpy(op->job.fault.text, detail.text, sizeof(detail.text));
	}
	op->class->finished_by_peer(op, -(int) frame->data);
	return 0;
}

static int on_flush(struct npu_peer *peer, const struct npu_frame *frame,
		    const void *payload)
{
	npu_ack_later(peer);
	return 0;
}

static int on_ack(struct npu_peer *peer, const struct npu_frame *frame,
		  const void *payload)
{
	for (uint64_t count = frame->data; count; count--) {
		if (npu_list_empty(&peer->unacked))
			return -EPROTO;
		npu_op_end(
			npu_list_first(&peer->unacked, struct npu_op, queued),
			0);
	}
	return 0;
}

static int on_goodbye(struct npu_peer *peer, const struct npu_frame *frame,
		      const void *payload)
{
	peer->has_closed = false;
	if (!frame->tag)
		npu_peer_note_closed(peer);
	return on_ack(peer, frame, payload);
}

static npu_frame_handler *const handlers[NPU_FRAME_TYPES] = {
	[NPU_HELLO] = on_hello,
	[NPU_MESSAGE] = npu_on_message,
	[NPU_READY_TO_SEND] = npu_on_ready_to_send,
	[NPU_CLEAR_TO_SEND] = npu_on_clear_to_send,
	[NPU_OFFER] = npu_on_offer,
	[NPU_SHARE] = npu_on_share,
	[NPU_GROUP] = npu_on_group,
	[NPU_DATA] = on_data,
	[NPU_FINISH] = on_finish,
	[NPU_FLUSH] = on_flush,
	[NPU_ACK] = on_ack,
	[NPU_ACCESS] = npu_on_access,
	[NPU_ACCESS_DATA] = npu_on_access_data,
	[NPU_PREVIEW] = npu_on_preview,
	[NPU_PREVIEWED] = npu_on_previewed,
	[NPU_ACCESS_SHARE] = npu_on_access_share,
	[NPU_GOODBYE] = on_goodbye,
};

static NPU_NOINLINE int dispatch(struct npu_channel *channel,
				 const struct npu_frame *frame,
				 const void *payload)
{
	struct npu_peer *peer = channel->owner;
	bool may_stream =
		frame->type == NPU_DATA || frame->type == NPU_ACCESS_DATA;
	int ret;

	if (frame->type >= NPU_FRAME_TYPES ||
	    (frame->flags & NPU_FRAME_STREAM && !may_stream))
		return -EPROTO;
	if (!peer->tx)
		npu_peer_greeted(channel);
	ret = handlers[frame->type](peer, frame, payload);
	if (ret == -FI_EAGAIN)
		npu_peer_stalled(peer);
	return ret;
}

static int deliver(struct npu_channel *channel, const struct npu_frame *frame,
		   const void *payload)
{
	if (npu_likely(frame->type == NPU_MESSAGE) &&
	    npu_recv_at_once(channel->owner, frame, payload))
		return 0;
	return dispatch(channel, frame, payload);
}

static void *place(struct npu_channel *channel, const struct npu_frame *frame,
		   size_t *len)
{
	struct npu_op *op = NULL;

	if (frame->type == NPU_DATA)
		op = data_taker(channel->owner, frame->tag);
	else if (frame->type == NPU_ACCESS_DATA)
		op = npu_target_find(channel->owner, frame->tag);
	return op ? npu_stream_place(op, frame, len) : NULL;
}

const struct npu_link_sink npu_ep_sink = {
	.accepted = npu_peer_accepted,
	.deliver = deliver,
	.place = place,
	.ended = npu_peer_channel_ended,
	.closing = npu_peer_is_closing,
};

int npu_ep_work(struct npu_ep *ep)
{
	unsigned int before = ep->activity;
	struct npu_peer *peer;

	if (ep->memory.busy)
		npu_hybm_progress(&ep->memory);
	npu_list_foreach_safe (peer, &ep->busy_peers, busy)
		npu_peer_work(peer);
	npu_ops_report(ep);
	return ep->activity != before;
}
