/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The messages of a run. A short one is pushed, as is an operand or an
 * all-reduce's sum in host memory within a host: it goes unasked, in fragments,
 * which the receiver reduces straight out of the link. Any other is a
 * rendezvous, and lands in memory before it is reduced.
 */
#include "coll/group_state.h"
#include "proto/receipt.h"
#include "proto/send.h"

NPU_INLINE int push_fragment(struct npu_conn *conn, const struct npu_run *run,
			     const void *bytes, size_t len)
{
	if (npu_conn_send_owed(
		    conn,
		    npu_frame_word(NPU_GROUP_PUSH, NPU_FRAME_AWAITED, len),
		    run->group->id, run->data, bytes))
		return -FI_EAGAIN;
	conn->worker->activity++;
	return 0;
}

/* Without a request, and without overtaking an earlier message. */
NPU_INLINE bool may_push_at_once(const struct npu_conn *conn)
{
	return conn->settled_tx && npu_list_empty(&conn->queues[NPU_Q_SEND]);
}

static int push(struct npu_conn *conn, struct npu_task *task, const char *bytes)
{
	size_t len;

	do {
		len = npu_min(task->len - task->done, NPU_EAGER_SIZE);
		if (push_fragment(conn, task->run,
				  len ? bytes + task->done : NULL, len))
			return -FI_EAGAIN;
		task->done += len;
	} while (task->done < task->len);
	return 0;
}

/* The round goes on once it is sent, and the run once it has settled. */
static int step_push(struct npu_request *req)
{
	struct npu_task *task = req->context;
	struct npu_run *run = task->run;

	if (npu_run_has_failed(run))
		return -FI_ECANCELED;
	if (push(req->conn, task, req->copy ?: task->from.addr))
		return -FI_EAGAIN;
	npu_group_enter(run->group);
	run->pending--;
	npu_transmit_await_settling(req);
	npu_group_leave(run->group);
	return 0;
}

static int push_done(struct npu_worker *worker,
		     const struct npu_completion *completion)
{
	struct npu_task *task = completion->entry.op_context;

	/* step_push has counted it, or else the run fails. */
	task->run->pending++;
	return npu_task_done(worker, completion);
}

static struct npu_buf buf_at(struct npu_loc loc, size_t len)
{
	struct npu_buf buf;

	npu_buf_set(&buf, loc.addr, len, loc.device, loc.desc);
	return buf;
}

static int start_send(struct npu_task *task, struct npu_conn *conn)
{
	static const struct npu_request_ops push_ops;
	struct npu_run *run = task->run;
	bool on_device = task->from.device && task->len;
	bool is_short = task->len <= NPU_EAGER_SIZE;
	bool is_pushed =
		on_device ? is_short && !run->plan.device :
			    is_short || task->done ||
				    (conn->settled_tx && task->prefers_push);
	struct npu_request *req;
	struct npu_send *send;
	int ret;

	if (is_pushed && !on_device && may_push_at_once(conn) &&
	    !push(conn, task, task->from.addr)) {
		run->pending--;
		return 0;
	}
	ret = npu_conn_connect(conn, 0);
	if (ret && ret != -FI_EAGAIN)
		return ret;
	send = npu_request_new(conn,
			       is_pushed ? &push_ops : &npu_rndv_send_ops);
	if (!send)
		return -FI_ENOMEM;
	req = &send->transfer.req;
	req->flags = FI_COLLECTIVE | FI_SEND;
	req->context = task;
	req->callback = is_pushed ? push_done : npu_task_done;
	npu_transfer_init(&send->transfer);
	send->transfer.buf = buf_at(task->from, task->len);
	send->transfer.len = task->len;
	send->tag = run->group->id;
	send->data = run->data;
	send->temp_reg = NULL;
	run->requests++;
	ret = is_pushed && on_device ? npu_transfer_copy_buf(&send->transfer) :
				       0;
	if (ret)
		npu_request_end(req, ret);
	else
		npu_request_queue(req, NPU_Q_SEND,
				  is_pushed ? step_push : npu_rndv_announce);
	return 0;
}

static int has_landed(struct npu_worker *worker,
		      const struct npu_completion *completion)
{
	struct npu_task *task = completion->entry.op_context;
	struct npu_run *run = task->run;

	npu_group_enter(run->group);
	run->requests--;
	if (completion->fault)
		npu_run_fail(run, completion->fault->err, task->peer);
	else if (task->kind == NPU_TASK_REDUCE && !npu_run_has_failed(run))
		npu_task_reduce(task);
	else
		run->pending--;
	npu_group_leave(run->group);
	return 0;
}

/* An operand may land in the target, unless ours is there. */
static int find_landing(struct npu_task *task)
{
	struct npu_run *run = task->run;

	task->landing = task->to;
	if (task->kind == NPU_TASK_RECV ||
	    (task->to.addr != task->from.addr &&
	     task->to.device == run->plan.device))
		return 0;
	if (!run->landing)
		run->landing =
			npu_scratch_take(run->group->worker, run->plan.device);
	if (!run->landing)
		return -FI_ENOMEM;
	task->landing = npu_loc_at(run->landing->loc, run->landed);
	run->landed += task->len;
	npu_assert(run->landed <= NPU_SCRATCH_SIZE);
	return 0;
}

static int fetch(struct npu_task *task, struct npu_conn *conn,
		 const struct npu_frame *frame, const void *payload)
{
	struct npu_buf buf;
	struct npu_rts rts;
	int ret;

	if (!npu_rts_parse(&rts, frame, payload) || rts.len != task->len ||
	    task->done)
		return -FI_EINVAL;
	ret = find_landing(task);
	if (ret)
		return ret;
	buf = buf_at(task->landing, task->len);
	task->is_open = false;
	task->run->requests++;
	ret = npu_receipt_fetch(conn, &rts, &buf, FI_COLLECTIVE | FI_SEND, task,
				has_landed);
	task->run->requests -= !!ret;
	return ret;
}

/* Unless one has found no room before. The last is always left to the send. */
static bool may_cut_through(const struct npu_task *task, size_t len)
{
	const struct npu_run *run = task->run;

	return task->cuts_through && run->sent_early == task->done &&
	       task->done + len < task->len &&
	       may_push_at_once(run->group->members[task[1].peer].conn);
}

/* Reduces a fragment, and pushes the sum on while it is in the cache. */
static NPU_NOINLINE int cut_through(struct npu_task *task, const void *bytes,
				    size_t len)
{
	struct npu_run *run = task->run;
	struct npu_conn *conn = run->group->members[task[1].peer].conn;
	struct npu_channel *tx = conn->settled_tx;
	void *sum = task->skips_caches && tx->ops->place ?
			    tx->ops->place(tx, len) :
			    NULL;
	int ret = 0;

	if (sum) {
		npu_task_absorb_by(task, sum, bytes, len);
	} else {
		sum = task->to.addr + task->done;
		ret = npu_task_absorb(task, bytes, len);
	}
	if (!ret && !push_fragment(conn, run, sum, len))
		run->sent_early += len;
	return ret;
}

static int absorb(struct npu_task *task, const void *bytes, size_t len)
{
	int ret;

	if (len > task->len - task->done || len & (task->run->call.size - 1))
		return -FI_EINVAL;
	ret = may_cut_through(task, len) ? cut_through(task, bytes, len) :
					   npu_task_absorb(task, bytes, len);
	task->is_open = task->done < task->len;
	task->run->pending -= !task->is_open;
	return ret;
}

bool npu_run_take(struct npu_run *run, struct npu_conn *conn,
		  const struct npu_frame *frame, const void *payload,
		  bool is_orphan)
{
	struct npu_task *tasks = run->plan.tasks;
	uint32_t peer = npu_coll_sender(frame);
	size_t i;
	int ret;

	while (run->open < run->end && !tasks[run->open].is_open)
		run->open++;
	for (i = run->open;
	     i < run->end && (!tasks[i].is_open || tasks[i].peer != peer);)
		i++;
	if (i == run->end)
		return false;
	if (frame->type == NPU_GROUP_PUSH)
		ret = absorb(&tasks[i], payload, frame->len);
	else
		ret = is_orphan ? -FI_ECONNRESET :
				  fetch(&tasks[i], conn, frame, payload);
	if (!ret)
		return true;
	npu_run_fail(run, ret, peer);
	if (!is_orphan)
		npu_message_refuse(conn, frame, payload);
	return true;
}

bool npu_run_check(struct npu_run *run, const struct npu_conn *conn,
		   const struct npu_frame *frame)
{
	const struct npu_group *group = run->group;
	uint32_t peer = npu_coll_sender(frame);

	if (peer < group->layout.count && group->members[peer].conn == conn &&
	    !((frame->data ^ run->data) << (64 - NPU_SIGNATURE_BITS)))
		return true;
	npu_run_fail(run, -FI_EINVAL, peer);
	return false;
}

static void read_letters(struct npu_run *run)
{
	struct npu_letter *letter;

	npu_list_foreach_safe (letter, &run->letters, entry) {
		if (!npu_run_has_failed(run) &&
		    npu_run_take(run, letter->conn, &letter->frame,
				 letter->payload,
				 letter->life != letter->conn->lives))
			npu_letter_free(letter);
	}
}

/* Only a channel shows that a peer has gone. Progress says so then. */
static void watch_senders(struct npu_run *run)
{
	const struct npu_task *task;
	struct npu_conn *conn;

	for (size_t i = run->open; i < run->end; i++) {
		task = &run->plan.tasks[i];
		conn = run->group->members[task->peer].conn;
		if (task->is_open && !conn->tx && npu_conn_connect(conn, 0))
			npu_conn_mark_busy(conn);
	}
}

void npu_run_start_round(struct npu_run *run)
{
	struct npu_task *task;
	int ret = 0;

	if (npu_unlikely(run->chooser) && run->end)
		npu_stores_start_clock(run, npu_now_ns());
	run->open = run->end;
	run->landed = 0;
	do {
		task = &run->plan.tasks[run->end++];
		task->run = run;
		task->done = run->sent_early;
		run->sent_early = 0;
		task->is_open = task->kind == NPU_TASK_RECV ||
				task->kind == NPU_TASK_REDUCE;
		run->pending++;
		if (task->kind == NPU_TASK_COPY)
			npu_task_copy(task);
		else if (task->kind == NPU_TASK_SEND)
			ret = start_send(task,
					 run->group->members[task->peer].conn);
		if (ret)
			npu_run_fail(run, ret, task->peer);
	} while (!task->ends_round && !npu_run_has_failed(run));
	if (!run->pending)
		return;
	read_letters(run);
	watch_senders(run);
}
