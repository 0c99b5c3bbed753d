/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "proto/pinned.h"
#include "device/stage.h"
#include <stdlib.h>

/* What a queue may have read and not sent, and what a transfer may have taken
 * and not written. */
#define WINDOW		(4 * NPU_STAGE_CHUNK)
#define READ_AHEAD_MOST 256

struct npu_pinned {
	struct npu_list copies; /* in the order of the buffer */
	size_t held; /* their bytes */
	/* Reading: the offset in the buffer that they reach. Writing: how much
	 * of the last one has been filled. */
	size_t end;
	uint64_t acks; /* that wait for these copies */
};

static bool is_short(const struct npu_transfer *transfer)
{
	return transfer->len <= NPU_EAGER_SIZE;
}

static struct npu_stage_copy *first_copy(const struct npu_pinned *pinned)
{
	return npu_list_empty(&pinned->copies) ?
		       NULL :
		       npu_list_first(&pinned->copies, struct npu_stage_copy,
				      by_owner);
}

static void drop(struct npu_pinned *pinned, struct npu_stage_copy *copy)
{
	pinned->held -= copy->len;
	npu_list_remove(&copy->by_owner);
	npu_stage_give(copy);
}

void npu_pinned_release(struct npu_transfer *transfer)
{
	struct npu_pinned *pinned = transfer->stage;
	struct npu_conn *conn = transfer->req.conn;
	struct npu_stage_copy *copy;

	npu_list_foreach_safe (copy, &pinned->copies, by_owner)
		drop(pinned, copy);
	if (conn->held_acks == &pinned->acks)
		conn->held_acks = NULL;
	conn->acks_due += pinned->acks;
	if (pinned->acks)
		npu_conn_mark_busy(conn);
	free(pinned);
	transfer->stage = NULL;
	transfer->req.may_read_ahead = false;
}

/* Only short messages and the results of atomics have no faster way. */
static int begin(struct npu_transfer *transfer)
{
	struct npu_request *req = &transfer->req;

	if (transfer->stage)
		return 0;
	transfer->stage = malloc(sizeof(*transfer->stage));
	if (!transfer->stage)
		return -FI_ENOMEM;
	*transfer->stage = (struct npu_pinned){.end = transfer->done};
	npu_list_init(&transfer->stage->copies);
	if (!is_short(transfer) ||
	    !(req->flags & (FI_SEND | FI_RECV | FI_ATOMIC)))
		NPU_FALLBACK(through_host, FI_LOG_EP_DATA,
			     "device memory goes through the host, as no "
			     "engine joins it to the memory of %s\n",
			     npu_addr_text(npu_conn_addr(req->conn)).str);
	return 0;
}

static int add_copy(struct npu_transfer *transfer, struct npu_piece piece,
		    bool to_device, enum npu_stage_need need,
		    struct npu_stage_copy **added)
{
	struct npu_worker *worker = transfer->req.conn->worker;
	size_t len = npu_min(piece.len, NPU_STAGE_CHUNK);
	struct npu_stage_copy *copy;
	int ret = npu_stage_take(&worker->stages, piece.device, piece.addr, len,
				 need, &copy);

	if (ret)
		return ret;
	copy->to_device = to_device;
	copy->fault = &transfer->req.job.fault;
	copy->may_block = is_short(transfer);
	copy->region = npu_region_around(worker, piece.desc, piece);
	npu_list_append(&transfer->stage->copies, &copy->by_owner);
	transfer->stage->held += len;
	*added = copy;
	return 0;
}

static void start(struct npu_transfer *transfer, struct npu_stage_copy *copy)
{
	npu_stage_start(copy);
	transfer->req.conn->worker->is_staging = true;
}

/* Starts copies until the transfer holds room bytes, or has no more to read. */
static int read_more(struct npu_transfer *transfer, size_t room, bool is_head)
{
	int ret = begin(transfer);
	struct npu_pinned *pinned = transfer->stage;
	struct npu_stage_copy *copy;
	struct npu_piece piece;
	bool is_due;

	while (!ret && pinned->end < transfer->len && pinned->held < room) {
		piece = npu_buf_piece(&transfer->buf, pinned->end,
				      transfer->len - pinned->end);
		if (!piece.device) {
			pinned->end += piece.len;
			continue;
		}
		is_due = is_head && (!pinned->held || is_short(transfer));
		ret = add_copy(transfer, piece, false,
			       is_due ? NPU_STAGE_SOON : NPU_STAGE_AHEAD,
			       &copy);
		if (ret)
			break;
		pinned->end += copy->len;
		start(transfer, copy);
	}
	return ret;
}

/* For the head of a queue, and then for those behind it. Only a failure of the
 * head's counts: the others try again in their turn. */
static int read_ahead(struct npu_transfer *head)
{
	const struct npu_list *queue = head->req.queued.prev;
	int ret = read_more(head, WINDOW, true);
	size_t held = ret ? WINDOW : head->stage->held, count = 0;
	struct npu_transfer *next;
	struct npu_request *req;

	for (struct npu_list *at = head->req.queued.next;
	     at != queue && held < WINDOW && ++count < READ_AHEAD_MOST;
	     at = at->next) {
		req = container_of(at, struct npu_request, queued);
		if (!req->may_read_ahead)
			continue;
		next = npu_transfer_of(req);
		if (read_more(next, WINDOW - held, false))
			break;
		held += next->stage->held;
	}
	return ret == -FI_EAGAIN ? 0 : ret;
}

ssize_t npu_pinned_read(struct npu_transfer *transfer, const void **host)
{
	struct npu_pinned *pinned = transfer->stage;
	struct npu_stage_copy *copy = pinned ? first_copy(pinned) : NULL;
	char *ptr = npu_buf_piece(&transfer->buf, transfer->done, 1).addr;
	int ret = 0;

	if (!copy || copy->state != NPU_COPY_ENDED || copy->ptr == ptr)
		ret = read_ahead(transfer);
	ret = ret ?: transfer->req.job.fault.err;
	if (ret)
		return ret;
	copy = first_copy(transfer->stage);
	if (!copy || copy->state != NPU_COPY_ENDED)
		return -FI_EAGAIN;
	*host = copy->host + (ptr - copy->ptr);
	return copy->ptr + copy->len - ptr;
}

void npu_pinned_sent(struct npu_transfer *transfer)
{
	drop(transfer->stage, first_copy(transfer->stage));
}

static bool has_read_all(const struct npu_transfer *transfer)
{
	const struct npu_pinned *pinned = transfer->stage;
	struct npu_stage_copy *copy;

	if (!pinned || pinned->end < transfer->len)
		return false;
	npu_list_foreach (copy, &pinned->copies, by_owner) {
		if (copy->state != NPU_COPY_ENDED)
			return false;
	}
	return true;
}

/* A transmit may be the only one for a while, so the first since progress does
 * not wait for the next. Those that follow it are a burst. */
static void hurry(struct npu_request *req)
{
	struct npu_worker *worker = req->conn->worker;

	if (!req->is_load || req->flags & FI_MORE || worker->has_hurried)
		return;
	worker->has_hurried = true;
	npu_conn_mark_busy(req->conn);
	npu_stages_progress(worker->stages);
}

int npu_pinned_view(struct npu_transfer *transfer, struct npu_buf *view)
{
	const struct npu_buf *buf = &transfer->buf;
	struct npu_stage_copy *copy;
	size_t i = 0;
	int ret;

	if (!has_read_all(transfer)) {
		ret = read_ahead(transfer);
		if (ret)
			return ret;
		hurry(&transfer->req);
		if (!has_read_all(transfer))
			return -FI_EAGAIN;
	}
	npu_buf_assign(view, buf);
	view->on_device = 0;
	npu_list_foreach (copy, &transfer->stage->copies, by_owner) {
		while (!(buf->on_device >> i & 1))
			i++;
		view->iov[i++].iov_base = copy->host;
	}
	return transfer->req.job.fault.err;
}

/* An inject's buffer is the user's again on return. One that the link refuses
 * is forgotten, and would be read again at each of the user's tries. */
int npu_pinned_view_to_send(struct npu_transfer *transfer, size_t header_len,
			    struct npu_buf *view)
{
	struct npu_channel *tx = transfer->req.conn->tx;
	int ret;

	if (!(transfer->req.flags & FI_INJECT))
		return npu_pinned_view(transfer, view);
	if (tx && tx->ops->is_full(tx, header_len + transfer->buf.len))
		return -FI_EAGAIN;
	ret = npu_transfer_copy_buf(transfer);
	npu_buf_assign(view, &transfer->buf);
	return ret;
}

/* The one that is being filled, or NULL. */
static struct npu_stage_copy *open_copy(const struct npu_pinned *pinned)
{
	struct npu_stage_copy *last;

	if (npu_list_empty(&pinned->copies))
		return NULL;
	last = container_of(pinned->copies.prev, struct npu_stage_copy,
			    by_owner);
	return last->state == NPU_COPY_TAKEN ? last : NULL;
}

static void start_writing(struct npu_transfer *transfer)
{
	struct npu_pinned *pinned = transfer->stage;
	struct npu_stage_copy *copy = open_copy(pinned);

	if (!copy)
		return;
	if (!pinned->end) {
		drop(pinned, copy);
		return;
	}
	pinned->held -= copy->len - pinned->end;
	copy->len = pinned->end;
	start(transfer, copy);
	npu_conn_mark_busy(transfer->req.conn);
}

static void drop_written(struct npu_pinned *pinned)
{
	struct npu_stage_copy *copy;

	npu_list_foreach_safe (copy, &pinned->copies, by_owner) {
		if (copy->state != NPU_COPY_ENDED)
			break;
		drop(pinned, copy);
	}
}

/* Frames that follow each other share a copy, as each costs microseconds. */
ssize_t npu_pinned_place(struct npu_transfer *transfer, struct npu_piece piece,
			 char **host)
{
	int ret = begin(transfer);
	struct npu_pinned *pinned = transfer->stage;
	struct npu_stage_copy *copy;

	if (ret)
		return ret;
	copy = open_copy(pinned);
	if (!copy || copy->ptr + pinned->end != piece.addr) {
		start_writing(transfer);
		drop_written(pinned);
		ret = transfer->req.job.fault.err;
		if (!ret && pinned->held >= WINDOW)
			ret = -FI_EAGAIN;
		if (!ret)
			ret = add_copy(transfer, piece, true,
				       is_short(transfer) ? NPU_STAGE_NOW :
							    NPU_STAGE_SOON,
				       &copy);
		if (ret) {
			npu_conn_mark_busy(transfer->req.conn);
			return ret;
		}
		pinned->end = 0;
	}
	*host = copy->host + pinned->end;
	return (ssize_t) (copy->len - pinned->end);
}

void npu_pinned_placed(struct npu_transfer *transfer, size_t len)
{
	struct npu_pinned *pinned = transfer->stage;

	pinned->end += len;
	if (pinned->end == open_copy(pinned)->len)
		start_writing(transfer);
}

static int step_written(struct npu_request *req)
{
	struct npu_transfer *transfer = npu_transfer_of(req);

	drop_written(transfer->stage);
	if (transfer->stage->held)
		return -FI_EAGAIN;
	if (req->job.fault.err)
		return req->job.fault.err;
	npu_pinned_release(transfer);
	npu_request_continue(req, req->next_step);
	return 0;
}

/* An acknowledgement says that all earlier frames have been handled, so it too
 * waits for the end of the queue. */
void npu_pinned_await(struct npu_transfer *transfer, npu_step *then)
{
	struct npu_request *req = &transfer->req;

	start_writing(transfer);
	req->succeeded = true;
	req->next_step = then;
	/* Progress runs no queue of a peer that has gone. */
	if (req->conn->error) {
		npu_pinned_release(transfer);
		npu_request_continue(
			req, req->job.fault.err ? npu_request_done : then);
		return;
	}
	req->conn->held_acks = &transfer->stage->acks;
	npu_request_queue(req, NPU_Q_DEVICE, step_written);
}
