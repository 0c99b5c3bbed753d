/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Messages that wait for their receive. The sender says where the data is, and
 * the receiver picks one of these:
 *
 *  - Between host buffers on one host, the fastest of the ways in npu_bulk.c.
 *  - It fetches the data with an engine.
 *  - It has the sender push frames.
 *  - Between device buffers, it has the sender offer staging buffers to fetch.
 *
 * The receiver always ends it with NPU_FINISH.
 */
#include "hybm/staging.h"
#include "npu_bulk.h"
#include "npu_share.h"

#define OFFERS_AT_ONCE 4

static struct npu_hybm *hybm_of(const struct npu_op *op)
{
	return op->peer->ep->domain->hybm;
}

bool npu_ready_to_send_is_valid(const struct npu_frame *frame,
				const void *payload)
{
	const size_t least = offsetof(struct npu_ready_to_send, source.rkey);
	struct npu_ready_to_send ready;

	if (frame->len < least)
		return false;
	memcpy(&ready, payload, least);
	return frame->len == npu_ready_to_send_size(&ready) &&
	       ready.len <= NPU_MAX_MSG_SIZE;
}

/* A part is a move of the whole's job, so the whole outlives it. */
static struct npu_op *part_new(struct npu_op *whole,
			       const struct npu_op_class *class)
{
	struct npu_op *part = npu_op_new(whole->peer, class);

	whole->job.pending += part != NULL;
	return part;
}

static void end_send(struct npu_op *op, int err)
{
	/* The receiver has ended it, and needs no telling. */
	op->peer_id = 0;
	npu_op_end(op, err);
}

static int report_send(struct npu_op *op)
{
	if (op->peer_id &&
	    npu_reply_fault(op->peer, op->peer_id, &op->job.fault))
		return -FI_EAGAIN;
	op->peer_id = 0;
	return npu_transmit_report(op);
}

static void release_send(struct npu_op *op)
{
	if (op->tx.temp_reg)
		npu_source_withdraw(hybm_of(op), op->tx.temp_reg);
}

const struct npu_op_class npu_rendezvous_send_class = {
	.report = report_send,
	.release = release_send,
	.finished_by_peer = end_send,
};

/* Describes op->buf to the peer. A temporary registration is made afresh at
 * each try, as the link is seldom full. */
static int announce(struct npu_op *op, enum npu_frame_type type,
		    unsigned int flags, uint64_t tag, uint64_t data,
		    struct npu_local **temp_reg)
{
	struct npu_ready_to_send ready;

	if (!op->peer->tx)
		return -FI_EAGAIN;
	ready.id = npu_pool_id(op);
	ready.len = op->len;
	memset(&ready.source, 0, offsetof(struct npu_source, rkey));
	if (op->buf.count == 1 && op->len)
		npu_source_describe(&op->peer->memory, op->buf.desc,
				    op->buf.iov[0].iov_base, op->len,
				    npu_buf_device(&op->buf), &ready.source,
				    temp_reg);
	if (!npu_peer_send(
		    op->peer,
		    npu_frame_word(type, flags, npu_ready_to_send_size(&ready)),
		    tag, data, &ready)) {
		npu_op_park(op);
		return 0;
	}
	if (*temp_reg)
		npu_source_withdraw(hybm_of(op), *temp_reg);
	*temp_reg = NULL;
	return -FI_EAGAIN;
}

int npu_rendezvous_send(struct npu_op *op)
{
	int ret = announce(op, NPU_READY_TO_SEND,
			   npu_message_frame_flags(op->flags), op->tag,
			   op->data, &op->tx.temp_reg);

	if (!ret) {
		op->started = true;
		npu_transmit_unload(op);
	}
	return ret;
}

static int step_push(struct npu_op *op)
{
	int ret = npu_stream_out(op, NPU_DATA, op->peer_id, 0);

	if (!ret)
		npu_op_park(op);
	return ret;
}

static int step_push_part(struct npu_op *op)
{
	int ret = npu_stream_out(op, NPU_DATA, op->peer_id, op->offer.offset);

	return ret ? ret : npu_op_done(op);
}

static void end_offer(struct npu_op *op, int err)
{
	if (err == -FI_EOPNOTSUPP)
		npu_op_queue(op, NPU_Q_PUSH, step_push_part);
	else
		npu_op_end(op, err);
}

static void release_part(struct npu_op *part, struct npu_op *whole)
{
	struct npu_fault *fault = &part->job.fault;

	if (fault->err && !whole->job.fault.err)
		whole->job.fault = *fault;
	if (fault->err)
		npu_op_end(whole, fault->err);
	npu_job_end_move(&whole->job, NULL);
}

static void release_offer(struct npu_op *op)
{
	if (op->offer.temp_reg)
		npu_source_withdraw(hybm_of(op), op->offer.temp_reg);
	npu_staging_give(&op->peer->memory, op->buf.iov[0].iov_base);
	release_part(op, op->offer.whole);
}

static const struct npu_op_class offer_class = {
	.release = release_offer,
	.finished_by_peer = end_offer,
};

static int step_offer(struct npu_op *op)
{
	if (op->job.fault.err)
		return op->job.fault.err;
	return announce(op, NPU_OFFER, 0, op->peer_id, op->offer.offset,
			&op->offer.temp_reg);
}

/* Copies the next part of a send into staging. Returns its length. */
static ssize_t stage_part(struct npu_op *op, struct npu_piece piece,
			  struct npu_device *device, void *staging)
{
	struct npu_move move = {.kind = NPU_MOVE_PUT,
				.len = piece.len,
				.total = op->len,
				.buf = piece.addr,
				.memory = piece.memory,
				.device = device};
	struct npu_op *part = part_new(op, &offer_class);
	ssize_t len;

	if (!part) {
		npu_staging_give(&op->peer->memory, staging);
		return -FI_EAGAIN;
	}
	part->peer_id = op->peer_id;
	part->offer.whole = op;
	part->offer.offset = op->done;
	part->offer.temp_reg = NULL;
	len = npu_hybm_move_within(op->peer->memory.worker, staging, &move,
				   &part->job);
	npu_buf_set(&part->buf, staging, len > 0 ? (size_t) len : 0, device,
		    NULL);
	part->len = part->buf.len;
	if (len > 0) {
		npu_op_await_job(part, NPU_Q_REPLY, step_offer);
		return len;
	}
	op->job.fault = part->job.fault;
	npu_fault_clear(&part->job.fault);
	npu_op_free(part);
	return len;
}

/* The staging is on the device that holds the bytes, which needs no peer
 * access. */
static ssize_t stage_next(struct npu_op *op)
{
	struct npu_piece piece =
		npu_buf_piece(&op->buf, op->done,
			      npu_min(op->len - op->done, NPU_STAGING_SIZE));
	struct npu_device *device =
		piece.device ? piece.device : npu_buf_device(&op->buf);
	void *staging;
	int ret;

	if (op->job.pending >= OFFERS_AT_ONCE)
		return -FI_EAGAIN;
	if (!device->has_memory)
		return -FI_EOPNOTSUPP;
	ret = npu_staging_take(&op->peer->memory, device, &staging);
	if (ret)
		return ret == -FI_EAGAIN ? ret : -FI_EOPNOTSUPP;
	return stage_part(op, piece, device, staging);
}

static int step_stage(struct npu_op *op)
{
	ssize_t ret;

	while (op->done < op->len) {
		ret = stage_next(op);
		if (ret == -FI_EOPNOTSUPP) {
			NPU_WARN_ONCE(
				FI_LOG_EP_DATA,
				"device messages go through the host, as there "
				"is no staging memory on the device\n");
			npu_fault_clear(&op->job.fault);
			op->step = step_push;
			return step_push(op);
		}
		if (ret < 0)
			return (int) ret;
		op->done += (size_t) ret;
		op->peer->ep->activity++;
	}
	npu_op_park(op);
	return 0;
}

static bool can_stage(struct npu_op *op)
{
	struct npu_device *device = npu_buf_device(&op->buf);

	return device && npu_source_could_be_staged(&op->peer->memory, device);
}

int npu_on_clear_to_send(struct npu_peer *peer, const struct npu_frame *frame,
			 const void *payload)
{
	struct npu_op *op = npu_op_find(peer, frame->tag);
	struct npu_clear_to_send clear;

	if (!op)
		return 0;
	if (frame->len != sizeof(clear) ||
	    op->class != &npu_rendezvous_send_class || !op->started ||
	    op->peer_id || !frame->data)
		return -EPROTO;
	memcpy(&clear, payload, sizeof(clear));
	if (clear.len > op->len)
		return -EPROTO;
	op->peer_id = frame->data;
	op->len = clear.len;
	if (clear.device.soc != NPU_SOC_NONE)
		peer->memory.device = clear.device;
	npu_op_queue(op, NPU_Q_PUSH,
		     frame->flags & NPU_FRAME_WANTS_OFFERS && can_stage(op) ?
			     step_stage :
			     step_push);
	return 0;
}

static int report_recv(struct npu_op *op)
{
	npu_share_stop(op);
	if (op->peer_id &&
	    npu_reply_fault(op->peer, op->peer_id, &op->job.fault))
		return -FI_EAGAIN;
	op->peer_id = 0;
	return npu_recv_report(op->peer->ep, &op->rx.receipt, op->flags,
			       op->peer->index, &op->job.fault);
}

static void release_import(struct npu_op *op)
{
	if (op->rx.import)
		npu_import_put(op->rx.import);
	op->rx.import = NULL;
}

static void release_recv(struct npu_op *op)
{
	npu_share_stop(op);
	release_import(op);
}

/* The user may make no call after the completion, so that waits until the
 * sender has been told. */
static int step_finish(struct npu_op *op)
{
	if (!op->peer->error &&
	    npu_peer_send(op->peer, npu_frame_word(NPU_FINISH, 0, 0),
			  op->peer_id, 0, NULL))
		return -FI_EAGAIN;
	op->peer_id = 0;
	return npu_op_done(op);
}

static int recv_filled(struct npu_op *op)
{
	op->succeeded = true;
	npu_bulk_done(op);
	npu_op_queue(op, NPU_Q_REPLY, step_finish);
	return 0;
}

static void end_recv(struct npu_op *op, int err)
{
	op->peer_id = 0;
	npu_op_end(op, err ? err : -EPROTO);
}

static const struct npu_op_class recv_class = {
	.report = report_recv,
	.release = release_recv,
	.filled = recv_filled,
	.finished_by_peer = end_recv,
};

static void take_announcement(struct npu_op *op, const struct npu_frame *frame,
			      const void *payload)
{
	struct npu_ready_to_send ready;

	memcpy(&ready, payload, frame->len);
	op->peer_id = ready.id;
	memcpy(&op->rx.source, &ready.source, npu_source_size(&ready.source));
}

struct npu_op *npu_receipt_op_new(struct npu_peer *peer,
				  const struct npu_frame *frame,
				  const void *payload)
{
	struct npu_op *op = npu_op_new(peer, &recv_class);

	if (!op)
		return NULL;
	op->rx.import = NULL;
	op->rx.began = 0;
	if (frame->type != NPU_READY_TO_SEND)
		return op;
	if (frame->flags & NPU_FRAME_MOVED)
		memcpy(&op->peer_id, payload, sizeof(op->peer_id));
	else
		take_announcement(op, frame, payload);
	return op;
}

ssize_t npu_rendezvous_fetch(struct npu_op *op, size_t offset, size_t len)
{
	struct npu_hybm_peer *memory = &op->peer->memory;
	struct npu_piece piece = npu_buf_piece(&op->buf, offset, len);
	struct npu_move move = {.kind = NPU_MOVE_GET,
				.len = piece.len,
				.total = op->len,
				.buf = piece.addr,
				.memory = piece.memory,
				.device = piece.device};
	ssize_t ret = op->rx.import ?
			      0 :
			      npu_source_import(memory, &op->rx.source, op->len,
						piece.device, &op->rx.import,
						&op->rx.offset);

	if (ret)
		return ret;
	move.offset = op->rx.offset + offset;
	move.region = npu_buf_region(&op->buf, memory->worker, piece);
	ret = npu_import_move(op->rx.import, &move, &op->job);
	if (ret > 0 && memory->ctlseg && !npu_hybm_peer_outlived_copy(memory))
		return -FI_ECONNRESET;
	op->peer->ep->activity += ret > 0;
	return ret == -ESTALE ? -FI_EOPNOTSUPP : ret;
}

int npu_rendezvous_ask(struct npu_op *op, unsigned int flags)
{
	struct npu_device *device = npu_buf_device(&op->buf);
	struct npu_clear_to_send clear = {.len = op->len};
	struct npu_peer *peer = op->peer;

	if (peer->error)
		return peer->error;
	if (device)
		clear.device = device->desc.id;
	op->takes_data = true;
	op->done = 0;
	return npu_reply(
		peer, npu_frame_word(NPU_CLEAR_TO_SEND, flags, sizeof(clear)),
		op->peer_id, npu_pool_id(op), &clear);
}

/* Only the sender knows whether its device reaches ours. Staging would fare no
 * better than an rkey has. */
static int ask_for_data(struct npu_op *op)
{
	bool wants_offers =
		op->buf.on_device && op->rx.source.kind != NPU_SOURCE_RKEY;

	npu_op_park(op);
	return npu_rendezvous_ask(op,
				  wants_offers ? NPU_FRAME_WANTS_OFFERS : 0);
}

int npu_rendezvous_fetch_until(struct npu_op *op, size_t end)
{
	ssize_t ret;

	for (; op->done < end; op->done += (size_t) ret) {
		ret = npu_rendezvous_fetch(op, op->done, end - op->done);
		if (ret < 0)
			return ret == -FI_EOPNOTSUPP ? 0 : (int) ret;
	}
	return 0;
}

/* Whether the engines left the work undone, as opposed to failing at it. */
static bool was_declined(struct npu_op *op)
{
	if (op->job.fault.err == -ESTALE)
		npu_fault_clear(&op->job.fault);
	else if (op->job.fault.err || op->done == op->len)
		return false;
	return true;
}

int npu_rendezvous_fetched(struct npu_op *op)
{
	if (was_declined(op))
		return ask_for_data(op);
	return op->job.fault.err ? op->job.fault.err : recv_filled(op);
}

static int step_fetch(struct npu_op *op)
{
	int ret = npu_rendezvous_fetch_until(op, op->len);

	if (!ret)
		npu_op_await_job(op, NPU_Q_DIRECT, npu_rendezvous_fetched);
	return ret;
}

static int step_start(struct npu_op *op)
{
	const struct npu_source *source = &op->rx.source;
	struct npu_peer *peer = op->peer;

	if (!op->len)
		return recv_filled(op);
	if (peer->error)
		return peer->error;
	if (npu_source_is_for_cpu(source) && !op->buf.on_device) {
		npu_bulk_start(op);
		return 0;
	}
	if (source->kind == NPU_SOURCE_SLICE ||
	    source->kind == NPU_SOURCE_RKEY) {
		npu_op_queue(op, NPU_Q_DIRECT, step_fetch);
		return 0;
	}
	return ask_for_data(op);
}

void npu_rendezvous_start(struct npu_op *op)
{
	npu_op_continue(op, step_start);
}

void npu_rendezvous_take_enclosed(struct npu_op *op, const void *payload)
{
	int ret = npu_buf_write(&op->buf,
				(const char *) payload + NPU_ENCLOSED_AT,
				op->len, &op->job.fault);

	if (ret || !op->peer_id)
		npu_op_end(op, ret);
	else
		recv_filled(op);
}

static void release_taken_part(struct npu_op *op)
{
	release_import(op);
	release_part(op, op->rx.whole);
}

static int report_taken_part(struct npu_op *op)
{
	if (!op->job.fault.err && op->done < op->len)
		return npu_reply_finish(op->peer, op->peer_id, -FI_EOPNOTSUPP) ?
			       -FI_EAGAIN :
			       0;
	return npu_reply_fault(op->peer, op->peer_id, &op->job.fault) ?
		       -FI_EAGAIN :
		       0;
}

static const struct npu_op_class taken_part_class = {
	.report = report_taken_part,
	.release = release_taken_part,
};

static int step_part_fetched(struct npu_op *op)
{
	struct npu_op *whole = op->rx.whole;

	if (was_declined(op)) {
		op->done = 0;
	} else if (!op->job.fault.err && !whole->ended) {
		whole->done += op->len;
		npu_stream_check_filled(whole);
	}
	return npu_op_done(op);
}

static int step_fetch_part(struct npu_op *op)
{
	int ret = npu_rendezvous_fetch_until(op, op->len);

	if (!ret)
		npu_op_await_job(op, NPU_Q_DIRECT, step_part_fetched);
	return ret;
}

int npu_on_offer(struct npu_peer *peer, const struct npu_frame *frame,
		 const void *payload)
{
	struct npu_op *whole = npu_op_find(peer, frame->tag), *part;
	struct npu_ready_to_send ready;

	if (!npu_ready_to_send_is_valid(frame, payload))
		return -EPROTO;
	memcpy(&ready, payload, frame->len);
	if (!whole)
		return npu_reply_finish(peer, ready.id, -FI_ECANCELED);
	if (whole->class != &recv_class || !whole->takes_data ||
	    !npu_range_fits(frame->data, ready.len, whole->len))
		return -EPROTO;
	part = part_new(whole, &taken_part_class);
	if (!part)
		return -FI_EAGAIN;
	part->rx.whole = whole;
	part->rx.import = NULL;
	part->len = ready.len;
	npu_buf_slice(&part->buf, &whole->buf, frame->data, part->len);
	take_announcement(part, frame, payload);
	npu_op_queue(part, NPU_Q_DIRECT, step_fetch_part);
	return 0;
}
