/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/request.h"
#include "util/copy.h"
#include <stdlib.h>

static void job_done(struct npu_job *job);

void *npu_request_new(struct npu_conn *conn, const struct npu_request_ops *ops)
{
	struct npu_request *req = npu_pool_get(&conn->worker->requests);

	npu_worker_assert_locked(conn->worker);
	if (!req)
		return NULL;
	memset(req, 0, offsetof(struct npu_request, next_step));
	req->ops = ops;
	req->conn = conn;
	req->job.pending = 0;
	req->job.done = job_done;
	npu_fault_clear(&req->job.fault);
	npu_list_init(&req->queued);
	npu_list_append(&conn->requests, &req->by_conn);
	conn->request_count++;
	npu_conn_hold(conn);
	return req;
}

int npu_request_alloc_copy(struct npu_request *req, size_t len)
{
	npu_assert(!req->copy);
	req->copy = len <= NPU_REQUEST_INLINE ? req->inline_copy : malloc(len);
	return req->copy ? 0 : -FI_ENOMEM;
}

void npu_request_free(struct npu_request *req)
{
	struct npu_conn *conn = req->conn;

	npu_assert(!req->job.pending);
	npu_list_remove(&req->queued);
	npu_list_remove(&req->by_conn);
	if (req->ops->release)
		req->ops->release(req);
	if (req->copy && req->copy != req->inline_copy)
		free(req->copy);
	req->copy = NULL;
	conn->load -= req->is_load;
	conn->unfenced -= req->is_unfenced;
	npu_pool_put(&conn->worker->requests, req);
	if (!--conn->request_count && conn->unmap_due) {
		conn->unmap_due = false;
		npu_hybm_peer_reset(&conn->memory);
	}
	npu_conn_put(conn);
}

static int call_back(struct npu_request *req)
{
	struct npu_completion completion =
		npu_tx_completion(req->flags, req->context);

	if (req->job.fault.err) {
		completion.fault = &req->job.fault;
		req->conn->is_in_doubt |= !!(req->flags & NPU_TX_KINDS);
	}
	if (req->ops->conclude && req->ops->conclude(req, &completion))
		return -FI_EAGAIN;
	return req->callback ? req->callback(req->conn->worker, &completion) :
			       0;
}

/* Returns whether it is gone. */
static bool finish(struct npu_request *req)
{
	struct npu_worker *worker = req->conn->worker;

	npu_assert(req->state == NPU_REQ_ENDED);
	if (req->ops->stop)
		req->ops->stop(req);
	if (!worker->closing && call_back(req))
		return false;
	worker->activity++;
	npu_request_free(req);
	return true;
}

void npu_requests_report(struct npu_worker *worker)
{
	while (!npu_list_empty(&worker->unreported) &&
	       finish(npu_list_first(&worker->unreported, struct npu_request,
				     queued)))
		;
}

void npu_request_park(struct npu_request *req)
{
	npu_assert(req->state != NPU_REQ_ENDED);
	npu_list_detach(&req->queued);
	req->state = NPU_REQ_PARKED;
}

void npu_request_end(struct npu_request *req, int err)
{
	npu_worker_assert_locked(req->conn->worker);
	if (req->state == NPU_REQ_ENDED)
		return;
	if (!req->job.fault.err && !req->succeeded)
		req->job.fault.err = err;
	req->state = NPU_REQ_ENDED;
	npu_list_detach(&req->queued);
	npu_list_detach(&req->by_conn);
	if (!req->job.pending && !finish(req))
		npu_list_append(&req->conn->worker->unreported, &req->queued);
}

/* Making a request cannot fail just after one has been freed. */
static NPU_NOINLINE void end_in_full(struct npu_request *bare,
				     struct npu_conn *conn, int err)
{
	static const struct npu_request_ops no_ops;
	npu_callback *callback = bare->callback;
	uint64_t flags = bare->flags;
	void *context = bare->context;
	struct npu_request *req;

	npu_request_free_bare(conn->worker, bare);
	req = npu_request_new(conn, &no_ops);
	req->flags = flags;
	req->context = context;
	req->callback = callback;
	npu_request_end(req, err);
}

void npu_request_end_bare(struct npu_request *req, struct npu_conn *conn,
			  int err)
{
	struct npu_completion completion =
		npu_tx_completion(req->flags, req->context);
	struct npu_worker *worker = conn->worker;

	if (npu_unlikely(err || worker->closing || !req->callback ||
			 req->callback(worker, &completion))) {
		end_in_full(req, conn, err);
		return;
	}
	worker->activity++;
	npu_request_free_bare(worker, req);
}

int npu_request_done(struct npu_request *req)
{
	npu_request_end(req, 0);
	return 0;
}

/* Returns whether the request has left its queue. */
static bool run(struct npu_request *req)
{
	int ret = req->step(req);

	if (ret && ret != -FI_EAGAIN)
		npu_request_end(req, ret);
	return ret != -FI_EAGAIN;
}

/* Returns whether it is the first. */
static bool enqueue(struct npu_request *req, enum npu_queue queue,
		    npu_step *step)
{
	struct npu_list *head = &req->conn->queues[queue];

	npu_assert(req->state != NPU_REQ_ENDED &&
		   req->state != NPU_REQ_AWAITS_ACK);
	npu_list_remove(&req->queued);
	npu_list_append(head, &req->queued);
	req->step = step;
	req->state = NPU_REQ_QUEUED;
	return head->next == &req->queued;
}

void npu_request_queue(struct npu_request *req, enum npu_queue queue,
		       npu_step *step)
{
	struct npu_conn *conn = req->conn;

	if (!enqueue(req, queue, step) || !run(req))
		npu_conn_mark_busy(conn);
}

void npu_queue_run(struct npu_conn *conn, enum npu_queue queue)
{
	struct npu_list *head = &conn->queues[queue];

	while (!npu_list_empty(head) &&
	       run(npu_list_first(head, struct npu_request, queued)))
		conn->worker->activity++;
}

void npu_request_continue(struct npu_request *req, npu_step *step)
{
	npu_request_park(req);
	req->step = step;
	run(req);
}

void npu_request_await_job(struct npu_request *req, enum npu_queue queue,
			   npu_step *step)
{
	if (!req->job.pending) {
		npu_request_queue(req, queue, step);
		return;
	}
	npu_request_park(req);
	req->next_queue = (uint8_t) queue;
	req->step = step;
	req->state = NPU_REQ_AWAITS_JOB;
	/* A sleeper has set no timer for the engine. */
	npu_ctl_ep_wake(&req->conn->worker->links.ep);
}

/* Inside an engine's progress, so nothing here may call an engine. */
static void job_done(struct npu_job *job)
{
	struct npu_request *req = container_of(job, struct npu_request, job);
	struct npu_worker *worker = req->conn->worker;

	npu_worker_assert_locked(worker);
	if (req->state == NPU_REQ_ENDED) {
		npu_list_append(&worker->unreported, &req->queued);
		npu_ctl_ep_wake(&worker->links.ep);
	} else if (req->state == NPU_REQ_AWAITS_JOB) {
		enqueue(req, req->next_queue, req->step);
		npu_conn_mark_busy(req->conn);
	}
}

void npu_requests_abort(struct npu_conn *conn, int err)
{
	while (!npu_list_empty(&conn->requests))
		npu_request_end(npu_list_first(&conn->requests,
					       struct npu_request, by_conn),
				err);
}

static int step_reply(struct npu_request *req)
{
	const struct npu_frame *frame = &((struct npu_reply *) req)->frame;

	return npu_conn_send_owed(req->conn, frame->word, frame->tag, frame->data, req->copy) ?:
		       npu_request_done(req);
}

int npu_reply_later(struct npu_conn *conn, uint64_t word, uint64_t tag,
		    uint64_t data, const void *payload)
{
	static const struct npu_request_ops reply_ops;
	struct npu_reply *reply;

	if (conn->error || conn->unreachable)
		return 0;
	reply = npu_request_new(conn, &reply_ops);
	if (!reply)
		return -FI_ENOMEM;
	reply->frame =
		(struct npu_frame){.word = word, .tag = tag, .data = data};
	if (npu_request_alloc_copy(&reply->req, reply->frame.len)) {
		npu_request_free(&reply->req);
		return -FI_ENOMEM;
	}
	if (payload)
		npu_copy(reply->req.copy, payload, reply->frame.len);
	npu_request_queue(&reply->req, NPU_Q_REPLY, step_reply);
	return 0;
}

int npu_reply_fin(struct npu_conn *conn, uint64_t id, int err)
{
	return npu_reply(conn, npu_frame_word(NPU_FIN, 0, 0), id,
			 (uint64_t) -err, NULL);
}

/* If memory is too short for the detail, the error goes alone. */
int npu_reply_fault(struct npu_conn *conn, uint64_t id,
		    const struct npu_fault *fault)
{
	struct npu_fault_detail detail;

	if (fault->err && fault->code) {
		detail = (struct npu_fault_detail){.code = fault->code};
		memcpy(detail.text, fault->text,
		       strnlen(fault->text, sizeof(detail.text)));
		if (!npu_reply(conn, npu_frame_word(NPU_FIN, 0, sizeof(detail)),
			       id, (uint64_t) -fault->err, &detail))
			return 0;
	}
	return npu_reply_fin(conn, id, fault->err);
}
