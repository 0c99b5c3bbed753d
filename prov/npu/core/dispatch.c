/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Hands each frame to its protocol, and handles the core's own. */
#include "core/conn_av.h"
#include "core/progress.h"
#include "core/request.h"

static int on_hello(struct npu_conn *conn, const struct npu_frame *frame,
		    const void *payload)
{
	/* Only its transmit context was closing, and that is over. */
	if (frame->tag)
		conn->is_closing = false;
	return 0;
}

static int on_flush(struct npu_conn *conn, const struct npu_frame *frame,
		    const void *payload)
{
	npu_conn_ack_later(conn);
	return 0;
}

static int on_ack(struct npu_conn *conn, const struct npu_frame *frame,
		  const void *payload)
{
	for (uint64_t count = frame->data; count; count--) {
		if (npu_list_empty(&conn->unacked))
			return -EPROTO;
		npu_request_end(npu_list_first(&conn->unacked,
					       struct npu_request, queued),
				0);
	}
	return 0;
}

static int on_goodbye(struct npu_conn *conn, const struct npu_frame *frame,
		      const void *payload)
{
	conn->has_closed = false;
	if (!frame->tag)
		npu_conn_note_closed(conn);
	return on_ack(conn, frame, payload);
}

static int on_fin(struct npu_conn *conn, const struct npu_frame *frame,
		  const void *payload)
{
	struct npu_request *req = npu_request_find(conn, frame->tag);
	struct npu_fault_detail detail;

	if (!req)
		return 0;
	if (!req->ops->on_fin || frame->data > 4095 || frame->data == FI_EAGAIN)
		return -EPROTO;
	if (frame->data && frame->len == sizeof(detail) &&
	    !req->job.fault.err) {
		memcpy(&detail, payload, sizeof(detail));
		req->job.fault.code = detail.code;
		memcpy(req->job.fault.text, detail.text, sizeof(detail.text));
	}
	req->ops->on_fin(req, -(int) frame->data);
	return 0;
}

/* Its request may have fetched the data for itself meanwhile, and ended. */
static int on_data(struct npu_conn *conn, const struct npu_frame *frame,
		   const void *payload)
{
	struct npu_request *req = npu_request_find(conn, frame->tag);

	conn->data_frames++;
	return req && req->ops->on_data ?
		       req->ops->on_data(req, frame, payload) :
		       0;
}

static void *place_data(struct npu_conn *conn, const struct npu_frame *frame,
			size_t *len)
{
	struct npu_request *req = npu_request_find(conn, frame->tag);

	return req && req->ops->place ? req->ops->place(req, frame, len) : NULL;
}

struct npu_protocol npu_core_protocol = {
	.frames =
		(const struct npu_frame_ops[]){
			{NPU_HELLO, on_hello, NULL},
			{NPU_GOODBYE, on_goodbye, NULL},
			{NPU_FLUSH, on_flush, NULL},
			{NPU_ACK, on_ack, NULL},
			{NPU_FIN, on_fin, NULL},
			{NPU_DATA, on_data, place_data},
			{0},
		},
	.request_size = sizeof(struct npu_reply),
};

/* A channel's first frame, a stream frame, or nonsense. */
static NPU_NOINLINE int deliver_unusual(struct npu_channel *channel,
					const struct npu_frame *frame,
					const void *payload)
{
	const struct npu_frame_ops *ops = &npu_protocols.frames[frame->type];
	struct npu_conn *conn = channel->owner;

	if (!ops->handle || (frame->flags & NPU_FRAME_STREAM && !ops->place))
		return -EPROTO;
	if (!conn->tx)
		npu_conn_greeted(channel);
	return ops->handle(conn, frame, payload);
}

static int deliver(struct npu_channel *channel, const struct npu_frame *frame,
		   const void *payload)
{
	npu_frame_handler *handle = npu_protocols.frames[frame->type].handle;
	struct npu_conn *conn = channel->owner;

	if (npu_unlikely(!handle) || npu_unlikely(!conn->tx) ||
	    npu_unlikely(frame->flags & NPU_FRAME_STREAM))
		return deliver_unusual(channel, frame, payload);
	return handle(conn, frame, payload);
}

static void *place(struct npu_channel *channel, const struct npu_frame *frame,
		   size_t *len)
{
	const struct npu_frame_ops *ops = &npu_protocols.frames[frame->type];

	return ops->place ? ops->place(channel->owner, frame, len) : NULL;
}

const struct npu_link_sink npu_worker_sink = {
	.accepted = npu_on_accepted,
	.deliver = deliver,
	.place = place,
	.ended = npu_on_ended,
	.closing = npu_on_closing,
};
