/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Turns moves into work requests, and their completions into ends of jobs. */
#include "engine/rdma/rdma.h"
#include "util/log.h"

static const struct npu_fault stale = {.err = -ESTALE};

/* A peer holds no more slots than it leaves, in case it is dead. */
static int use_bounce(struct rdma_conn *conn, struct rdma_work *work)
{
	struct rdma_context *context = conn->context;
	struct npu_slots *slots = &conn->queue->bounce;

	if (context->device)
		return -FI_EOPNOTSUPP;
	if (!slots->count &&
	    context->driver->open_bounce(context->port, slots)) {
		NPU_FALLBACK(no_pinning, FI_LOG_EP_DATA,
			     "a transfer goes as frames, as the NIC has no "
			     "bounce buffers\n");
		return -FI_EOPNOTSUPP;
	}
	if (conn->count >= slots->free_count)
		return -FI_EAGAIN;
	work->wr.addr = work->bounce = npu_slot_take(slots);
	work->wr.len = (uint32_t) npu_min(work->wr.len, slots->size);
	work->wr.local.key = slots->pin.lkey;
	return 0;
}

static int plan_copy(struct rdma_conn *conn, struct rdma_work *work,
		     uint64_t access, const struct npu_move *move)
{
	const struct rdma_port *port = conn->context->port;
	bool is_put = move->kind == NPU_MOVE_PUT;
	struct rdma_wr *wr = &work->wr;
	int ret;

	if (!(access & (is_put ? FI_REMOTE_WRITE : FI_REMOTE_READ)))
		return -FI_EOPNOTSUPP;
	wr->opcode = is_put ? RDMA_WRITE : RDMA_READ;
	wr->addr = move->buf;
	wr->len = (uint32_t) npu_min(move->len,
				     is_put ? port->write_max : port->read_max);
	wr->is_inline = is_put && wr->len <= conn->qp->inline_size;
	if (wr->is_inline)
		return 0;
	if (conn->context->device && move->memory == NPU_MEM_HOST)
		return npu_port_take_bounce(conn, work, move);
	if (npu_rdma_pin_buffer(conn, move, work)) {
		wr->local = work->pin->mr.segment;
		return 0;
	}
	ret = use_bounce(conn, work);
	if (!ret && is_put)
		memcpy(work->bounce, move->buf, wr->len);
	work->destination = is_put ? NULL : move->buf;
	return ret;
}

/* A read adds 0, unless the region cannot be written and so allows no add. */
static int plan_atomic(struct rdma_conn *conn, struct rdma_work *work,
		       uint64_t access, const struct npu_move *move)
{
	struct rdma_wr *wr = &work->wr;

	if (access & FI_ATOMIC)
		wr->opcode = move->op == FI_CSWAP ? RDMA_COMPARE_SWAP :
						    RDMA_FETCH_ADD;
	else if (move->op == FI_ATOMIC_READ && !(access & FI_REMOTE_WRITE))
		wr->opcode = RDMA_READ;
	else
		return -FI_EOPNOTSUPP;
	wr->len = sizeof(wr->operand);
	if (move->buf)
		memcpy(&wr->operand, move->buf, wr->len);
	if (move->compare)
		memcpy(&wr->compare, move->compare, wr->len);
	work->destination = move->result;
	return use_bounce(conn, work);
}

void npu_rdma_enqueue(struct rdma_conn *conn, struct rdma_work *work)
{
	npu_assert(conn->qp && conn->count < conn->qp->depth);
	if (!conn->count++)
		npu_list_append(&conn->queue->active, &conn->active);
	npu_list_append(&conn->works, &work->entry);
}

/* Posts the work that has not been. */
static int post(struct rdma_conn *conn)
{
	struct rdma_context *context = conn->context;
	size_t count = conn->count - conn->posted;
	struct npu_list *entry = conn->works.prev;
	struct rdma_wr *wrs[RDMA_DEPTH + 1];
	int ret;

	npu_assert(conn->state == RDMA_READY || conn->state == RDMA_ON_TRIAL);
	if (!count || (context->device && !npu_port_can_post(conn)))
		return 0;
	for (size_t i = count; i--; entry = entry->prev)
		wrs[i] = &container_of(entry, struct rdma_work, entry)->wr;
	ret = context->device ?
		      npu_port_post(conn, wrs, count) :
		      context->driver->post(conn->qp, wrs, count, &conn->fault);
	conn->posted = conn->count;
	while (count--)
		conn->packets += wrs[count]->packets;
	return ret;
}

/* A read whose pages a fork may have taken away is made again. */
static void complete_oldest(struct rdma_conn *conn)
{
	struct rdma_work *work =
		npu_list_first(&conn->works, struct rdma_work, entry);
	bool may_be_lost =
		work->wr.opcode == RDMA_READ && npu_rdma_is_outdated(work->pin);

	npu_assert(conn->posted);
	conn->posted--;
	conn->state = RDMA_READY;
	conn->outage_deadline = 0;
	conn->peer->has_answered = true;
	npu_rdma_finish(conn, work, may_be_lost ? &stale : NULL);
}

static int take_completions(struct rdma_conn *conn)
{
	struct rdma_context *context = conn->context;
	unsigned int count = 0;
	int ret = context->device ?
			  npu_port_poll(conn, &count) :
			  context->driver->poll(conn->qp, &count, &conn->fault);

	while (count--)
		complete_oldest(conn);
	return ret;
}

static void post_or_fail(struct rdma_conn *conn)
{
	int ret = post(conn);

	if (!ret)
		return;
	/* Earlier work may have succeeded, or may be the cause. */
	if (!conn->context->device)
		ret = take_completions(conn) ?: ret;
	npu_rdma_fail(conn, ret);
}

/* Has the newest work request carry the work too, if that is not posted yet and
 * the work carries on from it at both ends. */
static bool ride(struct rdma_conn *conn, struct rdma_work *work)
{
	struct rdma_work *last =
		container_of(conn->works.prev, struct rdma_work, entry);
	const struct rdma_wr *wr = &work->wr;

	if (conn->count == conn->posted || !work->pin ||
	    work->pin != last->pin || work->serial != last->serial ||
	    wr->opcode != last->wr.opcode ||
	    wr->addr != (char *) last->wr.addr + last->wr.len ||
	    wr->remote_addr != last->wr.remote_addr + last->wr.len ||
	    wr->len > RDMA_DEVICE_PIECE - last->wr.len)
		return false;
	/* The newest work holds the pin, and needs only one reference. */
	if (last->holds_pin)
		npu_rdma_pin_put(work->pin);
	last->holds_pin = true;
	last->wr.len += wr->len;
	work->rider = last->rider;
	last->rider = work;
	return true;
}

/* A doorbell on a stream is slow, so work gathers while more is to come, and
 * while other work is out. But bounced work may be an inject, after which the
 * application need make no call. */
static void start(struct rdma_conn *conn, struct rdma_work *work, bool has_more)
{
	bool is_on_npu = conn->context->device;

	work->job->pending++;
	conn->queue->base.busy++;
	if (!is_on_npu || !ride(conn, work))
		npu_rdma_enqueue(conn, work);
	if (!is_on_npu || conn->count == conn->qp->depth ||
	    (!has_more && (!conn->posted || work->bounce)))
		post_or_fail(conn);
}

void npu_rdma_flush(struct npu_engine_queue *base)
{
	struct rdma_conn *conn;

	npu_list_foreach_safe (conn, &rdma_queue_of(base)->active, active) {
		if (conn->context->device && conn->state == RDMA_READY)
			post_or_fail(conn);
	}
}

ssize_t npu_rdma_move(struct npu_engine_queue *base, struct npu_remote *remote,
		      const struct npu_move *move, struct npu_job *job)
{
	const struct rdma_import *import = RDMA_STATE(base->engine, remote);
	struct rdma_queue *queue = rdma_queue_of(base);
	struct rdma_conn *conn;
	struct rdma_work *work;
	int ret;

	if (!move->len)
		return 0;
	ret = npu_rdma_connect(queue, remote, &conn, &job->fault);
	if (ret)
		return ret;
	work = npu_pool_get(&queue->works);
	if (!work)
		return -FI_EAGAIN;
	*work = (struct rdma_work){
		.wr = {.remote_addr = import->rkey.addr + move->offset,
		       .remote = import->segment},
		.job = job,
		.serial = import->rkey.serial};
	ret = move->kind == NPU_MOVE_ATOMIC ?
		      plan_atomic(conn, work, import->rkey.access, move) :
		      plan_copy(conn, work, import->rkey.access, move);
	if (ret) {
		npu_pool_put(&queue->works, work);
		return ret;
	}
	start(conn, work, move->has_more);
	return work->wr.len;
}

static void give_bounce(struct rdma_conn *conn, struct rdma_work *work,
			bool delivers)
{
	if (conn->context->device) {
		npu_port_give_bounce(conn->context, work, delivers);
		return;
	}
	if (delivers)
		memcpy(work->destination, work->bounce, work->wr.len);
	npu_slot_give(&conn->queue->bounce, work->bounce);
}

void npu_rdma_finish(struct rdma_conn *conn, struct rdma_work *work,
		     const struct npu_fault *fault)
{
	const struct rdma_work *carrier = work;
	struct rdma_queue *queue = conn->queue;

	if (work->bounce)
		give_bounce(conn, work, !fault && work->destination);
	if (work->holds_pin)
		npu_rdma_pin_put(work->pin);
	npu_list_remove(&work->entry);
	if (!--conn->count)
		npu_list_remove(&conn->active);
	if (!work->job) {
		npu_pool_put(&queue->works, work);
		return;
	}
	/* The riders are listed newest first, so each goes before the last. */
	for (struct npu_list *next = &queue->finished; work;
	     work = work->rider) {
		if (fault && !work->job->fault.err)
			work->job->fault = *fault;
		npu_list_append(next, &work->entry);
		if (work != carrier)
			next = &work->entry;
	}
}

int npu_rdma_run(struct rdma_conn *conn)
{
	int ret = conn->posted ? take_completions(conn) : 0;

	if (!ret && conn->posted && conn->context->device)
		ret = npu_port_watch(conn);
	return ret ? ret : post(conn);
}

void npu_rdma_progress(struct npu_engine_queue *base)
{
	struct rdma_queue *queue = rdma_queue_of(base);
	struct rdma_conn *conn;
	struct rdma_work *work;
	struct npu_job *job;

	npu_list_foreach_safe (conn, &queue->active, active)
		npu_rdma_advance(conn);
	/* Last, as a job's callback may start a move or forget the peer. */
	while ((work = npu_list_pop(&queue->finished, struct rdma_work,
				    entry))) {
		job = work->job;
		npu_pool_put(&queue->works, work);
		base->busy--;
		npu_job_end_move(job, NULL);
	}
}
