/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The sender's side of a rendezvous. It says where the data is, and does what
 * the receiver asks: nothing, the front of a split copy, frames, or staging
 * buffers to fetch. The receiver ends it with NPU_FIN.
 *
 * Where only frames can carry it over a network, the sender pushes them at
 * once, so that a receive that is posted needs no more of it. Otherwise the
 * receiver drops them and asks again, and the sender pushes less often.
 */
#include "hybm/staging.h"
#include "proto/pinned.h"
#include "proto/send.h"
#include "proto/split.h"

#define STAGED_AT_ONCE 4
/* It bounds what a wrong guess costs, until a longer message has found its
 * receive posted. */
#define PUSHED_MAX (4 * NPU_MIB)
/* A push may keep its call for as long as the receiver reads. */
#define EXPECTED_MAX (64 * NPU_MIB)

struct conn_state {
	size_t pushed; /* the bytes of sends that have had no answer */
	size_t expected; /* the last longer message, if it was awaited */
	uint8_t to_skip; /* sends until the next push */
	uint8_t skips; /* after the next push in vain */
};

/* A part that goes through a staging buffer. Its tag and data are those of its
 * NPU_STAGED. */
struct staged {
	struct npu_send send;
	struct npu_transfer *whole;
};

static struct npu_send *send_of(struct npu_request *req)
{
	return (struct npu_send *) req;
}

static void withdraw(struct npu_request *req)
{
	struct npu_send *send = send_of(req);

	if (send->temp_reg)
		npu_source_withdraw(req->conn->memory.hybm, send->temp_reg);
	send->temp_reg = NULL;
}

static int conclude_send(struct npu_request *req,
			 struct npu_completion *completion)
{
	return npu_transfer_tell_peer(npu_transfer_of(req));
}

static void end_send(struct npu_request *req, int err)
{
	npu_transfer_of(req)->peer_id = 0;
	npu_request_end(req, err);
}

static struct conn_state *state_of(const struct npu_conn *conn)
{
	return npu_conn_state(conn, &npu_send_protocol);
}

static bool should_push(const struct npu_send *send, const struct npu_rts *rts)
{
	const struct npu_request *req = &send->transfer.req;
	struct conn_state *state = state_of(req->conn);

	if (req->conn->settled_tx || rts->source.kind != NPU_SOURCE_NONE ||
	    send->transfer.buf.on_device ||
	    state->pushed + rts->len > npu_max(PUSHED_MAX, state->expected))
		return false;
	if (!state->to_skip)
		return true;
	state->to_skip--;
	return false;
}

static void end_push(struct npu_send *send, bool was_taken)
{
	struct conn_state *state = state_of(send->transfer.req.conn);

	if (!send->pushes)
		return;
	send->pushes = false;
	state->pushed -= send->transfer.buf.len;
	state->skips =
		was_taken ? state->skips / 2 : (uint8_t) (state->skips * 4 + 3);
	state->to_skip = was_taken ? 0 : state->skips;
}

static void release_send(struct npu_request *req)
{
	withdraw(req);
	if (!req->started)
		return;
	end_push(send_of(req), true);
	npu_split_count_send(req->conn, -1);
}

const struct npu_request_ops npu_rndv_send_ops = {
	.stop = npu_transfer_stop,
	.conclude = conclude_send,
	.release = release_send,
	.on_fin = end_send,
	.announces = true,
};

/* A temporary registration is made afresh at each try, as the link is seldom
 * full. */
static int announce(struct npu_request *req, unsigned int type)
{
	struct npu_send *send = send_of(req);
	const struct npu_buf *buf = &send->transfer.buf;
	unsigned int flags = npu_frame_flags(req->flags);
	struct npu_channel *tx = req->conn->tx;
	struct npu_rts rts;
	int ret;

	if (!tx)
		return -FI_EAGAIN;
	rts.id = npu_request_id(req);
	rts.len = buf->len;
	if (buf->count == 1)
		npu_source_describe(&req->conn->memory, buf->desc,
				    buf->iov[0].iov_base, buf->len,
				    npu_buf_device(buf), &rts.source,
				    &send->temp_reg);
	else
		memset(&rts.source, 0, offsetof(struct npu_source, rkey));
	send->pushes = type == NPU_RTS && should_push(send, &rts);
	tx->has_more = send->pushes &&
		       npu_list_empty(&req->conn->queues[NPU_Q_STREAM]);
	ret = npu_conn_send(
		req->conn,
		npu_frame_word(type,
			       flags | (send->pushes ? NPU_FRAME_PUSHES : 0),
			       npu_rts_size(&rts)),
		send->tag, send->data, &rts);
	tx->has_more = false;
	if (ret) {
		withdraw(req);
		return -FI_EAGAIN;
	}
	npu_transmit_sent(req);
	npu_request_park(req);
	return 0;
}

static int step_push(struct npu_request *req)
{
	struct npu_transfer *transfer = npu_transfer_of(req);
	int ret = send_of(req)->pushes ?
			  npu_transfer_send(transfer, NPU_PUSHED,
					    npu_request_id(req), 0) :
			  npu_transfer_send(transfer, NPU_DATA,
					    transfer->peer_id, 0);

	if (!ret)
		npu_request_park(req);
	return ret;
}

int npu_rndv_announce(struct npu_request *req)
{
	int ret = announce(req, req->flags & FI_COLLECTIVE ? NPU_GROUP_RTS :
							     NPU_RTS);

	if (ret)
		return ret;
	npu_split_count_send(req->conn, 1);
	if (send_of(req)->pushes) {
		state_of(req->conn)->pushed += npu_transfer_of(req)->len;
		npu_request_queue(req, NPU_Q_STREAM, step_push);
	}
	return 0;
}

static int step_push_staged(struct npu_request *req)
{
	struct npu_send *send = send_of(req);

	return npu_transfer_send(&send->transfer, NPU_DATA, send->tag, send->data) ?:
		       npu_request_done(req);
}

static void end_staged(struct npu_request *req, int err)
{
	if (err == -FI_EOPNOTSUPP)
		npu_request_queue(req, NPU_Q_STREAM, step_push_staged);
	else
		npu_request_end(req, err);
}

static void release_staged(struct npu_request *req)
{
	struct npu_transfer *part = npu_transfer_of(req);

	withdraw(req);
	npu_staging_give(&req->conn->memory, part->buf.iov[0].iov_base);
	npu_part_release(part, ((struct staged *) req)->whole);
}

static const struct npu_request_ops staged_ops = {
	.stop = npu_transfer_stop,
	.release = release_staged,
	.on_fin = end_staged,
};

static int step_announce_staged(struct npu_request *req)
{
	return req->job.fault.err ?: announce(req, NPU_STAGED);
}

/* Copies the next part of a send into staging. Returns its length. */
static ssize_t stage_part(struct npu_transfer *whole, struct npu_piece piece,
			  struct npu_device *device, void *staging)
{
	struct npu_move move = {.kind = NPU_MOVE_PUT,
				.len = piece.len,
				.total = whole->len,
				.buf = piece.addr,
				.memory = piece.memory,
				.device = device};
	struct npu_conn *conn = whole->req.conn;
	struct staged *staged = npu_part_new(whole, &staged_ops);
	struct npu_transfer *part;
	ssize_t len;

	if (!staged) {
		npu_staging_give(&conn->memory, staging);
		return -FI_EAGAIN;
	}
	part = &staged->send.transfer;
	staged->whole = whole;
	staged->send.tag = whole->peer_id;
	staged->send.data = whole->done;
	staged->send.temp_reg = NULL;
	len = npu_hybm_move_within(&conn->worker->memory, staging, &move,
				   &part->req.job);
	part->len = len > 0 ? (size_t) len : 0;
	npu_buf_set(&part->buf, staging, part->len, device, NULL);
	if (len > 0) {
		npu_cost_add(NPU_COST_STAGED_BYTES,
			     piece.device ? part->len : 0);
		npu_request_await_job(&part->req, NPU_Q_REPLY,
				      step_announce_staged);
		return len;
	}
	whole->req.job.fault = part->req.job.fault;
	npu_fault_clear(&part->req.job.fault);
	npu_request_free(&part->req);
	return len;
}

/* The staging is on the device that holds the bytes, which needs no peer
 * access. */
static ssize_t stage_next(struct npu_transfer *whole)
{
	struct npu_piece piece = npu_buf_piece(
		&whole->buf, whole->done,
		npu_min(whole->len - whole->done, NPU_STAGING_SIZE));
	struct npu_device *device = piece.device ?: npu_buf_device(&whole->buf);
	void *staging;
	int ret;

	if (whole->req.job.pending >= STAGED_AT_ONCE)
		return -FI_EAGAIN;
	if (!device || !device->has_memory)
		return -FI_EOPNOTSUPP;
	ret = npu_staging_take(&whole->req.conn->memory, device, &staging);
	if (ret)
		return ret == -FI_EAGAIN ? ret : -FI_EOPNOTSUPP;
	return stage_part(whole, piece, device, staging);
}

static int step_stage(struct npu_request *req)
{
	struct npu_transfer *whole = npu_transfer_of(req);
	ssize_t ret;

	while (whole->done < whole->len) {
		ret = stage_next(whole);
		if (ret == -FI_EOPNOTSUPP) {
			NPU_FALLBACK(
				no_device_staging, FI_LOG_EP_DATA,
				"device messages go through the host, as there "
				"is no staging memory on the device\n");
			npu_fault_clear(&req->job.fault);
			return npu_request_go_on(req, step_push);
		}
		if (ret < 0)
			return (int) ret;
		whole->done += (size_t) ret;
		req->conn->worker->activity++;
	}
	npu_request_park(req);
	return 0;
}

static bool is_announced(const struct npu_request *req)
{
	return req->ops == &npu_rndv_send_ops && req->started;
}

static int on_cts(struct npu_conn *conn, const struct npu_frame *frame,
		  const void *payload)
{
	struct npu_request *req = npu_request_find(conn, frame->tag);
	struct npu_transfer *transfer;
	struct npu_device *device;
	struct npu_cts cts;
	bool stages;

	if (!req)
		return 0;
	transfer = npu_transfer_of(req);
	if (frame->len != sizeof(cts) || !is_announced(req) ||
	    transfer->peer_id || !frame->data)
		return -EPROTO;
	memcpy(&cts, payload, sizeof(cts));
	if (cts.len > transfer->len)
		return -EPROTO;
	end_push(send_of(req), false);
	if (transfer->len > PUSHED_MAX)
		state_of(conn)->expected =
			frame->flags & NPU_FRAME_WAS_POSTED ?
				npu_min(cts.len, EXPECTED_MAX) :
				0;
	transfer->done = 0;
	transfer->peer_id = frame->data;
	transfer->len = cts.len;
	if (cts.device.soc != NPU_SOC_NONE)
		conn->memory.device = cts.device;
	device = npu_buf_device(&transfer->buf);
	stages = frame->flags & NPU_FRAME_WANTS_STAGING && device &&
		 npu_source_could_be_staged(&conn->memory, device);
	if (stages)
		NPU_FALLBACK(
			device_staging, FI_LOG_EP_DATA,
			"a device message is copied twice, as it is not one "
			"piece of a region that its receiver can map\n");
	else if (device)
		npu_pinned_allow_read_ahead(transfer);
	else if (transfer->buf.count > 1 && conn->memory.paths)
		NPU_FALLBACK(scattered_message, FI_LOG_EP_DATA,
			     "a long message goes as frames, as engines fetch "
			     "only those of one piece\n");
	npu_request_queue(req, NPU_Q_STREAM, stages ? step_stage : step_push);
	return 0;
}

static int on_split(struct npu_conn *conn, const struct npu_frame *frame,
		    const void *payload)
{
	struct npu_request *req = npu_request_find(conn, frame->tag);
	const struct npu_buf *buf;
	struct npu_rts offer;

	if (!npu_rts_parse(&offer, frame, payload))
		return -EPROTO;
	if (!req)
		return 0;
	buf = &npu_transfer_of(req)->buf;
	if (!is_announced(req) || !npu_buf_is_plain(buf) ||
	    offer.len > frame->data || frame->data > buf->len)
		return -EPROTO;
	npu_split_help(conn, &offer, NPU_MOVE_PUT, buf->iov[0].iov_base,
		       frame->data);
	return 0;
}

struct npu_protocol npu_send_protocol = {
	.frames = (const struct npu_frame_ops[]){{NPU_CTS, on_cts, NULL},
						 {NPU_SPLIT, on_split, NULL},
						 {0}},
	.request_size = sizeof(struct staged),
	.conn_size = sizeof(struct conn_state),
};
