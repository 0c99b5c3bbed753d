/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/transmit.h"
#include "core/progress.h"
#include "util/system.h"

int npu_transmit_admit(struct npu_worker *worker,
		       const struct npu_transmit *transmit, bool needs_link,
		       struct npu_conn **found)
{
	int ret = npu_conn_resolve(worker, transmit->dest, found);
	struct npu_conn *conn = *found;

	if (ret)
		return ret;
	if (!worker->tx_cq)
		return NPU_REFUSE(-FI_ENOCQ, FI_LOG_EP_DATA,
				  "the endpoint has no transmit CQ\n");
	/* Those that waited for a failed dial are told first, so that this
	 * transmit gets a dial of its own. */
	for (int turn = 0; npu_unlikely(conn->unreachable) && turn < 2; turn++)
		npu_worker_progress(worker);
	if (conn->error)
		return conn->error;
	/* They still wait for a notice that the peer has closed. */
	if (npu_unlikely(conn->unreachable == -FI_ECONNREFUSED) &&
	    npu_list_empty(&conn->channels))
		return -FI_EAGAIN;
	if (!npu_transmit_has_room(conn, transmit->flags))
		return -FI_EAGAIN;
	if (!needs_link || conn->tx)
		return 0;
	ret = npu_conn_connect(conn, NPU_CALL_PATIENCE_MS);
	return ret == -FI_EAGAIN && !(transmit->flags & FI_INJECT) ? 0 : ret;
}

void *npu_transmit_new(struct npu_conn *conn, const struct npu_request_ops *ops,
		       const struct npu_transmit *transmit)
{
	struct npu_request *req = npu_request_new(conn, ops);

	if (!req)
		return NULL;
	req->callback = transmit->callback;
	req->context = transmit->context;
	req->flags = transmit->flags;
	req->is_load = true;
	conn->load++;
	return req;
}

void npu_transmit_await_ack(struct npu_request *req)
{
	npu_request_park(req);
	req->state = NPU_REQ_AWAITS_ACK;
	npu_list_append(&req->conn->unacked, &req->queued);
	/* Frames are handled in order, so this answers for all before it. */
	req->conn->unflushed = false;
}

static int step_settle(struct npu_request *req)
{
	struct npu_conn *conn = req->conn;

	if (conn->settled < req->mark && conn->tx)
		conn->settled = conn->tx->ops->settled(conn->tx);
	return conn->settled < req->mark ? -FI_EAGAIN : npu_request_done(req);
}

/* Nobody hears when an inject without a CQ entry or a counter ends. */
unsigned int npu_transmit_settle_flag(const struct npu_request *req)
{
	return req->flags & FI_INJECT && !(req->flags & FI_COMPLETION) &&
			       !req->conn->worker
					->cntrs[npu_count_of(req->flags)] ?
		       0 :
		       NPU_FRAME_AWAITED;
}

void npu_transmit_await_settling(struct npu_request *req)
{
	if (req->conn->settled_tx || !npu_transmit_settle_flag(req)) {
		npu_request_end(req, 0);
		return;
	}
	req->mark = req->conn->tx->sent;
	npu_request_queue(req, NPU_Q_SETTLE, step_settle);
}

static void start(struct npu_request *req, enum npu_queue queue, npu_step *step)
{
	npu_transmit_release(req);
	npu_request_queue(req, queue, step);
}

static int step_flush(struct npu_request *req)
{
	if (npu_conn_send(req->conn, npu_frame_word(NPU_FLUSH, 0, 0), 0, 0,
			  NULL))
		return -FI_EAGAIN;
	npu_transmit_await_ack(req);
	return 0;
}

/* A message completes when it is sent, but a fence must also wait until it has
 * been taken. */
static bool fence_is_clear(struct npu_conn *conn)
{
	static const struct npu_request_ops flush_ops;
	struct npu_request *flush;

	if (conn->unfenced)
		return false;
	if (!conn->unflushed) {
		/* A direct store may still be in this CPU's store buffer. */
		npu_fence(memory_order_seq_cst);
		return true;
	}
	flush = npu_request_new(conn, &flush_ops);
	if (flush)
		start(flush, NPU_Q_SEND, step_flush);
	return false;
}

static int step_fence(struct npu_request *req)
{
	if (req->flags & FI_FENCE && !fence_is_clear(req->conn))
		return -FI_EAGAIN;
	start(req, req->next_queue, req->next_step);
	return 0;
}

/* The user may make no further call, so nothing of an inject may wait for one.
 */
static int inject(struct npu_request *req, enum npu_queue queue, npu_step *step)
{
	uint64_t id = npu_request_id(req);
	struct npu_conn *conn = req->conn;

	if (npu_list_empty(&conn->queues[NPU_Q_FENCE]) &&
	    (!(req->flags & FI_FENCE) || fence_is_clear(conn))) {
		start(req, queue, step);
		if (!npu_request_find(conn, id) || req->started)
			return 0;
	}
	npu_request_free(req);
	return -FI_EAGAIN;
}

int npu_transmit_submit(struct npu_request *req, enum npu_queue queue,
			npu_step *step)
{
	if (req->flags & FI_INJECT)
		return inject(req, queue, step);
	if (npu_transmit_is_unfenced(req->conn, req->flags)) {
		start(req, queue, step);
		return 0;
	}
	req->next_queue = (uint8_t) queue;
	req->next_step = step;
	npu_request_queue(req, NPU_Q_FENCE, step_fence);
	return 0;
}
