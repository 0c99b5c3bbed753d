/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/progress.h"
#include "proto/access_request.h"
#include "proto/pinned.h"
#include "proto/short_access.h"
#include "util/system.h"

/* Then an inject that has begun leaves the rest to progress, or to the close.
 */
#define INJECT_PATIENCE_MS 500

static int on_offer_left(struct npu_conn *conn, const struct npu_frame *frame,
			 const void *payload)
{
	npu_initiator_conn(conn)->unanswered = 0;
	return 0;
}

struct npu_protocol npu_initiator_protocol = {
	.frames =
		(const struct npu_frame_ops[]){
			{NPU_ACCESS_LEFT, on_offer_left, NULL},
			{0},
		},
	.request_size = sizeof(struct npu_access_request),
	.conn_size = sizeof(struct npu_initiator_conn),
};

/* Whoever waits for the target's counters would otherwise wait for ever, or
 * take a later access for this one. */
static NPU_COLD int tell_of_failure(struct npu_access_request *access)
{
	struct npu_request *req = &access->split.transfer.req;
	size_t size = npu_access_header_size(access->header.segment_count);
	struct npu_conn *conn = req->conn;

	if (!conn->error && !conn->has_closed &&
	    !npu_route_count_failure(access)) {
		npu_conn_connect(conn, 0);
		if (npu_reply(
			    conn,
			    npu_frame_word(NPU_ACCESS, NPU_FRAME_FAILED, size),
			    npu_request_id(req), 0, &access->header))
			return -FI_EAGAIN;
	}
	access->is_accounted = true;
	return 0;
}

static int conclude(struct npu_request *req, struct npu_completion *completion)
{
	struct npu_access_request *access = npu_access_of(req);

	if (npu_access_counts_as_error(req->job.fault.err) &&
	    !access->is_accounted)
		return tell_of_failure(access);
	/* The target is waiting for data that will not come. */
	if (access->is_streaming &&
	    npu_reply(req->conn,
		      npu_frame_word(NPU_ACCESS_DATA, NPU_FRAME_STREAM, 0),
		      npu_request_id(req), 0, NULL))
		return -FI_EAGAIN;
	access->is_streaming = false;
	return 0;
}

static void release(struct npu_request *req)
{
	struct npu_access_request *access = npu_access_of(req);

	if (!access->by_frames)
		npu_route_release(access);
	else if (req->flags & FI_ATOMIC)
		npu_initiator_conn(req->conn)->framed_atomics--;
	else if (npu_initiator_conn(req->conn)->timing)
		npu_short_access_note(req->conn);
}

static void end_by_target(struct npu_request *req, int err)
{
	struct npu_access_request *access = npu_access_of(req);

	if (!access->by_frames)
		return;
	access->is_streaming = false;
	npu_request_end(req,
			!err && access->split.transfer.filled ? -EPROTO : err);
}

static const struct npu_request_ops access_ops = {
	.stop = npu_split_stop,
	.conclude = conclude,
	.release = release,
	.on_fin = end_by_target,
	.on_data = npu_transfer_take,
	.place = npu_transfer_place,
};

/* For one that is a single frame from the start. */
static const struct npu_request_ops framed_ops = {
	.release = release,
	.on_fin = end_by_target,
	.on_data = npu_transfer_take,
	.place = npu_transfer_place,
};

static struct npu_frame frame_for(uint64_t id, uint64_t flags, uint64_t data)
{
	return (struct npu_frame){
		.word = npu_frame_word(NPU_ACCESS, npu_frame_flags(flags), 0),
		.tag = id,
		.data = data};
}

/* Sends the header, and the input if there is any. */
NPU_INLINE int send_header(struct npu_conn *conn, struct npu_frame frame,
			   const struct npu_access_header *header,
			   const struct npu_buf *input,
			   const struct npu_buf *more)
{
	static const struct npu_buf nothing;

	return npu_send_gathered(conn, frame, header,
				 npu_access_header_size(header->segment_count),
				 input ?: &nothing, more);
}

static void mark_framed(struct npu_request *req)
{
	npu_access_of(req)->by_frames = true;
	if (req->flags & FI_ATOMIC)
		npu_initiator_conn(req->conn)->framed_atomics++;
}

/* Its buffer is the one for the answer by now. */
static void await_answer(struct npu_access_request *access)
{
	struct npu_transfer *transfer = &access->split.transfer;

	transfer->req.started = true;
	transfer->req.is_owed = false;
	access->holds_caller = false;
	access->is_streaming = false;
	transfer->done = 0;
	if (transfer->req.flags & FI_READ && transfer->len)
		transfer->filled = npu_request_done;
}

static int input_has_gone(struct npu_request *req)
{
	struct npu_transfer *transfer = npu_transfer_of(req);

	npu_transfer_stop(req);
	if (req->flags & FI_ATOMIC)
		npu_buf_assign(&transfer->buf, &npu_access_of(req)->result);
	transfer->len = transfer->buf.len;
	npu_request_park(req);
	await_answer(npu_access_of(req));
	return 0;
}

static int step_stream(struct npu_request *req)
{
	return npu_transfer_send(npu_transfer_of(req), NPU_ACCESS_DATA, npu_request_id(req), 0) ?:
		       input_has_gone(req);
}

static int step_request(struct npu_request *req)
{
	struct npu_access_request *access = npu_access_of(req);
	struct npu_transfer *transfer = &access->split.transfer;
	size_t input =
		access->header.kind == NPU_ACCESS_READ ? 0 : transfer->buf.len;
	bool encloses = input && input <= NPU_EAGER_SIZE;
	int ret = npu_conn_connect(req->conn, NPU_CALL_PATIENCE_MS);
	const struct npu_buf *buf = encloses ? &transfer->buf : NULL;
	struct npu_buf view;

	if (!ret && buf && buf->on_device) {
		ret = npu_pinned_view_to_send(
			transfer,
			npu_access_header_size(access->header.segment_count),
			&view);
		buf = &view;
	}
	if (!ret)
		ret = send_header(req->conn,
				  frame_for(npu_request_id(req), req->flags,
					    access->data),
				  &access->header, buf, NULL);
	if (ret)
		return ret;
	access->is_accounted = true;
	if (input <= NPU_EAGER_SIZE)
		return input_has_gone(req);
	req->started = true;
	access->is_streaming = true;
	transfer->len = input;
	return npu_request_go_on(req, step_stream);
}

/* An atomic keeps its place, as those behind it must not overtake. */
int npu_access_go_by_frames(struct npu_request *req)
{
	npu_route_release(npu_access_of(req));
	npu_transfer_of(req)->done = npu_transfer_of(req)->tail = 0;
	mark_framed(req);
	if (req->flags & FI_ATOMIC)
		return npu_request_go_on(req, step_request);
	if ((req->flags & (FI_WRITE | FI_INJECT)) == FI_WRITE)
		npu_pinned_allow_read_ahead(npu_transfer_of(req));
	npu_request_queue(req, NPU_Q_STREAM, step_request);
	return 0;
}

int npu_access_notify(struct npu_request *req)
{
	struct npu_access_request *access = npu_access_of(req);
	struct npu_frame frame =
		frame_for(npu_request_id(req), req->flags, access->data);
	int ret = npu_conn_connect(req->conn, NPU_CALL_PATIENCE_MS);

	frame.flags |= NPU_FRAME_MOVED | npu_transmit_settle_flag(req);
	if (!ret)
		ret = send_header(req->conn, frame, &access->header, NULL,
				  NULL);
	if (ret)
		return ret;
	access->is_accounted = true;
	req->is_owed = false;
	access->holds_caller = false;
	npu_transmit_await_settling(req);
	return 0;
}

static struct npu_access_request *request_new(struct npu_conn *conn,
					      const struct npu_request_ops *ops,
					      const struct npu_access *call)
{
	struct npu_access_request *access =
		npu_transmit_new(conn, ops, &call->transmit);

	if (!access)
		return NULL;
	npu_split_init(&access->split);
	memset(&access->restarts, 0,
	       offsetof(struct npu_access_request, data) -
		       offsetof(struct npu_access_request, restarts));
	return access;
}

/* Whether it is between a host buffer and the import that was used last, which
 * cannot be mapped, and no fence holds it. */
static bool is_familiar(struct npu_conn *conn, const struct npu_access *call)
{
	const struct npu_import *import = conn->memory.recent;

	return import && call->header.segment_count == 1 &&
	       import->info.key == call->header.segments[0].key &&
	       !import->info.backing && npu_import_is_current(import) &&
	       !call->buf.on_device &&
	       npu_transmit_is_unfenced(conn, call->transmit.flags);
}

static bool is_short_rma(const struct npu_access *call)
{
	return call->buf.len > NPU_SHORT_ACCESS_MIN &&
	       call->buf.len < NPU_SPLIT_MIN &&
	       call->header.kind != NPU_ACCESS_ATOMIC;
}

/* Whether routing is known to end in one frame, with nothing queued before it.
 */
static bool goes_as_frame(struct npu_conn *conn, const struct npu_access *call)
{
	size_t len = call->header.segments[0].len;

	if (call->header.kind != NPU_ACCESS_ATOMIC)
		return len <= NPU_EAGER_SIZE &&
		       len - 1 < conn->memory.recent->framed_len;
	return len <= NPU_EAGER_SIZE / 2 &&
	       !(call->compare.on_device | call->result.on_device) &&
	       conn->worker->domain->options.atomics == NPU_ATOMICS_SAFE &&
	       npu_list_empty(&conn->queues[NPU_Q_ATOMIC]);
}

/* Sends that frame first, and makes the request while it travels. */
static bool send_at_once(struct npu_conn *conn, const struct npu_access *call)
{
	const struct npu_transmit *transmit = &call->transmit;
	bool is_atomic = call->header.kind == NPU_ACCESS_ATOMIC;
	uint64_t id = npu_request_reserve(conn->worker);
	struct npu_access_request *access;

	if (!id ||
	    send_header(conn, frame_for(id, transmit->flags, transmit->data),
			&call->header,
			call->header.kind == NPU_ACCESS_READ ? NULL :
							       &call->buf,
			is_atomic ? &call->compare : NULL))
		return false;
	access = request_new(conn, &framed_ops, call);
	access->split.transfer.len = call->header.segments[0].len;
	if (transmit->flags & FI_READ)
		npu_buf_assign(&access->split.transfer.buf,
			       is_atomic ? &call->result : &call->buf);
	npu_transmit_release(&access->split.transfer.req);
	mark_framed(&access->split.transfer.req);
	await_answer(access);
	return true;
}

static int step_read_input(struct npu_request *req)
{
	struct npu_transfer *transfer = npu_transfer_of(req);
	struct npu_buf view;
	int ret = npu_pinned_view(transfer, &view);

	if (ret)
		return ret;
	npu_buf_read(&view, req->copy, view.len, NULL);
	npu_transfer_stop(req);
	npu_buf_set(&transfer->buf, req->copy, view.len, NULL, NULL);
	transfer->len = npu_access_len(&npu_access_of(req)->header);
	return npu_request_go_on(req, npu_route_atomic);
}

/* Leaves an atomic's input on its device for step_read_input, so that a burst
 * shares its waits. False if it must be read now. */
static NPU_NOINLINE bool leave_input(struct npu_transfer *transfer,
				     const struct npu_access *call)
{
	const struct npu_buf *compare = &call->compare;

	if (transfer->req.flags & FI_INJECT ||
	    transfer->buf.len > NPU_EAGER_SIZE ||
	    call->buf.count + compare->count > NPU_IOV_LIMIT)
		return false;
	npu_buf_assign(&transfer->buf, &call->buf);
	for (size_t i = 0; i < compare->count; i++)
		npu_buf_append(&transfer->buf, compare->iov[i].iov_base,
			       compare->iov[i].iov_len,
			       npu_buf_device_of(compare, i));
	transfer->len = transfer->buf.len;
	npu_pinned_allow_read_ahead(transfer);
	return true;
}

static int take_buffers(struct npu_access_request *access,
			const struct npu_access *call)
{
	struct npu_transfer *transfer = &access->split.transfer;
	struct npu_request *req = &transfer->req;
	size_t operands = call->buf.len, input;
	int ret;

	if (!(req->flags & FI_ATOMIC)) {
		npu_buf_assign(&transfer->buf, &call->buf);
		if (!(req->flags & FI_INJECT))
			return 0;
		access->holds_caller = call->buf.on_device;
		return call->buf.on_device ? 0 :
					     npu_transfer_copy_buf(transfer);
	}
	input = operands + call->compare.len;
	ret = npu_request_alloc_copy(req, input + call->result.len);
	if (ret)
		return ret;
	npu_buf_set(&transfer->buf, req->copy, input, NULL, NULL);
	npu_buf_assign(&access->result, &call->result);
	if (npu_unlikely(call->buf.on_device | call->compare.on_device) &&
	    leave_input(transfer, call))
		return 0;
	return npu_buf_read(&call->buf, req->copy, operands, &req->job.fault) ?:
		       npu_buf_read(&call->compare, req->copy + operands,
				    call->compare.len, &req->job.fault);
}

/* Whether an inject, once its data has moved, could only wait for room to tell
 * the target. */
static bool could_not_notify(const struct npu_conn *conn, uint64_t flags)
{
	return (flags & FI_REMOTE_CQ_DATA || !conn->memory.ctlseg) &&
	       conn->tx &&
	       (!npu_list_empty(&conn->queues[NPU_Q_REPLY]) ||
		conn->tx->ops->is_full(conn->tx, 2 * NPU_CACHE_LINE));
}

/*
 * An engine may be reading the user's own buffer, which is the user's again on
 * return. The target may be yet to be told, but might take no frame before this
 * very thread has posted a receive.
 */
static void finish_inject(struct npu_worker *worker, uint64_t id)
{
	struct npu_access_request *access;
	struct npu_transfer *transfer;
	unsigned int tries = 0;
	uint64_t deadline = 0;

	while ((access = npu_pool_find(&worker->requests, id)) &&
	       access->holds_caller) {
		transfer = &access->split.transfer;
		if (!deadline)
			deadline = npu_deadline(INJECT_PATIENCE_MS);
		if (!transfer->req.job.pending &&
		    (transfer->req.state == NPU_REQ_ENDED ||
		     (!npu_ms_until(deadline) &&
		      (!transfer->buf.on_device ||
		       !npu_transfer_copy_buf(transfer)))))
			return;
		npu_worker_progress(worker);
		npu_backoff(&tries);
	}
}

static int submit(struct npu_conn *conn, const struct npu_access *call)
{
	struct npu_access_request *access =
		request_new(conn, &access_ops, call);
	struct npu_request *req;
	int ret;

	if (!access)
		return -FI_ENOMEM;
	req = &access->split.transfer.req;
	req->is_owed = req->flags & FI_INJECT;
	npu_access_header_assign(&access->header, &call->header);
	access->imports[0] = NULL;
	for (size_t i = 1; i < call->header.segment_count; i++)
		access->imports[i] = NULL;
	access->data = call->transmit.data;
	access->split.transfer.len = npu_access_len(&call->header);
	ret = take_buffers(access, call);
	if (ret == -FI_ENOMEM) {
		npu_request_free(req);
		return ret;
	}
	if (ret) {
		npu_request_end(req, ret);
		return 0;
	}
	return req->flags & FI_ATOMIC ?
		       npu_transmit_submit(req, NPU_Q_ATOMIC,
					   req->may_read_ahead ?
						   step_read_input :
						   npu_route_atomic) :
		       npu_transmit_submit(req, NPU_Q_ENGINE, npu_route_rma);
}

static NPU_NOINLINE int start(struct npu_worker *worker,
			      const struct npu_access *call)
{
	uint64_t flags = call->transmit.flags, id;
	struct npu_conn *conn;
	int ret = npu_transmit_admit(worker, &call->transmit,
				     flags & FI_REMOTE_CQ_DATA, &conn);

	if (ret)
		return ret;
	if (!(flags & FI_INJECT))
		return submit(conn, call);
	if (could_not_notify(conn, flags))
		return -FI_EAGAIN;
	id = npu_request_reserve(worker);
	ret = id ? submit(conn, call) : -FI_ENOMEM;
	if (!ret)
		finish_inject(worker, id);
	return ret;
}

int npu_access_start(struct npu_worker *worker, const struct npu_access *call)
{
	struct npu_conn *conn = npu_conn_known(worker, call->transmit.dest);

	if (!conn || !is_familiar(conn, call))
		return start(worker, call);
	if (is_short_rma(call) && !conn->request_count &&
	    npu_short_access_try(conn, call))
		return 0;
	if (conn->tx && worker->tx_cq && goes_as_frame(conn, call) &&
	    npu_transmit_has_room(conn, call->transmit.flags) &&
	    send_at_once(conn, call))
		return 0;
	return start(worker, call);
}
