/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A collective's work within one rank: copies, reductions and scratch memory.
 */
#include "coll/group_state.h"
#include "util/atomic_op.h"
#include "util/copy.h"
#include "util/fp_mode.h"
#include <fenv.h>
#include <stdlib.h>

/* What one group can use at a time. */
#define IDLE_SCRATCH_MAX (2 * NPU_RUNS)

static void scratch_free(struct npu_scratch *scratch)
{
	struct npu_device *device = scratch->loc.device;

	if (device)
		device->ops->free(device, scratch->loc.addr);
	else
		free(scratch->loc.addr);
	free(scratch);
}

struct npu_scratch *npu_scratch_take(struct npu_worker *worker,
				     struct npu_device *device)
{
	struct npu_groups *groups = npu_groups_of(worker);
	struct npu_scratch *scratch;
	void *addr = NULL;

	npu_list_foreach (scratch, &groups->idle_scratch, entry) {
		if (scratch->loc.device != device)
			continue;
		npu_list_remove(&scratch->entry);
		groups->idle_count--;
		return scratch;
	}
	if (device && device->ops->alloc(device, NPU_SCRATCH_SIZE, &addr)) {
		NPU_FALLBACK(collective_by_host, FI_LOG_EP_DATA,
			     "collectives go through the host, as there is no "
			     "scratch memory on the device\n");
		return npu_scratch_take(worker, NULL);
	}
	if (!device)
		addr = aligned_alloc(NPU_WRITER_GAP, NPU_SCRATCH_SIZE);
	scratch = addr ? malloc(sizeof(*scratch)) : NULL;
	if (scratch)
		scratch->loc = (struct npu_loc){addr, device, NULL};
	else if (device)
		device->ops->free(device, addr);
	else
		free(addr);
	return scratch;
}

void npu_scratch_give(struct npu_worker *worker, struct npu_scratch **scratch)
{
	struct npu_groups *groups = npu_groups_of(worker);

	if (!*scratch)
		return;
	npu_list_append(&groups->idle_scratch, &(*scratch)->entry);
	*scratch = NULL;
	if (groups->idle_count < IDLE_SCRATCH_MAX)
		groups->idle_count++;
	else
		scratch_free(npu_list_pop(&groups->idle_scratch,
					  struct npu_scratch, entry));
}

void npu_scratch_destroy(struct npu_groups *groups)
{
	struct npu_scratch *scratch;

	npu_list_foreach_safe (scratch, &groups->idle_scratch, entry)
		scratch_free(scratch);
}

static int log_fault(int ret, const struct npu_fault *fault)
{
	if (ret)
		NPU_WARN(FI_LOG_EP_DATA,
			 "a collective cannot copy device memory: %s (%.*s)\n",
			 fi_strerror(-ret), NPU_FAULT_TEXT, fault->text);
	return ret;
}

static int load(void *to, struct npu_loc from, size_t len)
{
	struct npu_fault fault;

	npu_fault_clear(&fault);
	return log_fault(
		from.device->ops->read(from.device, to, from.addr, len, &fault),
		&fault);
}

static int store(struct npu_loc to, const void *from, size_t len)
{
	struct npu_fault fault;

	if (!to.device) {
		npu_copy(to.addr, from, len);
		return 0;
	}
	npu_fault_clear(&fault);
	return log_fault(
		to.device->ops->write(to.device, to.addr, from, len, &fault),
		&fault);
}

/* Ranks that make the same sum must get the same bits, whatever their modes. */
static NPU_NOINLINE void
combine_in_default_mode(const struct npu_atomic *atomic, const void *left,
			void *to)
{
	fenv_t callers;

	fegetenv(&callers);
	fesetenv(FE_DFL_ENV);
	npu_atomic_combine(atomic, left, to);
	fesetenv(&callers);
}

static void combine(const struct npu_task *task, void *to, const void *ours,
		    const void *theirs, size_t len)
{
	const struct npu_run *run = task->run;
	struct npu_atomic atomic = {
		.op = run->call.op,
		.datatype = run->call.datatype,
		.count = len >> __builtin_ctzll(run->call.size),
		.operand = task->peer_is_left ? ours : theirs};
	const void *left = task->peer_is_left ? theirs : ours;

	if (npu_likely(npu_fp_mode_is_default()))
		npu_atomic_combine(&atomic, left, to);
	else
		combine_in_default_mode(&atomic, left, to);
}

/* Does a part of a task with the CPU, wherever the memory is. data is what is
 * to be stored, or the peer's operand. */
static NPU_NOINLINE int stage(const struct npu_task *task, size_t offset,
			      struct npu_loc data, size_t len)
{
	struct npu_loc to = npu_loc_at(task->to, offset),
		       ours = npu_loc_at(task->from, offset);
	struct npu_worker *worker = task->run->group->worker;
	struct npu_scratch *bounce = npu_scratch_take(worker, NULL);
	char *first, *second;
	int ret = 0;

	if (!bounce)
		return -FI_ENOMEM;
	if (task->len > NPU_EAGER_SIZE)
		NPU_FALLBACK(collective_by_host, FI_LOG_EP_DATA,
			     "a collective goes through the host, as no engine "
			     "has its reduction or joins its buffers\n");
	first = bounce->loc.addr;
	second = first + NPU_SCRATCH_SIZE / 2;
	for (size_t at = 0, part; at < len && !ret; at += part) {
		const char *bytes = data.device ? first : data.addr + at;

		part = npu_min(len - at, NPU_SCRATCH_SIZE / 2);
		if (data.device)
			ret = load(first, npu_loc_at(data, at), part);
		if (!ret && task->kind == NPU_TASK_REDUCE && ours.device)
			ret = load(second, npu_loc_at(ours, at), part);
		if (!ret && task->kind == NPU_TASK_REDUCE) {
			combine(task, second,
				ours.device ? second : ours.addr + at, bytes,
				part);
			bytes = second;
		}
		ret = ret ?: store(npu_loc_at(to, at), bytes, part);
	}
	npu_scratch_give(worker, &bounce);
	return ret;
}

static int do_by_cpu(const struct npu_task *task, size_t offset,
		     struct npu_loc data, size_t len)
{
	if (!len)
		return 0;
	if (task->kind == NPU_TASK_RECV && task->skips_caches) {
		npu_copy_past_caches(task->to.addr + offset, data.addr, len,
				     task->from.addr + offset);
		return 0;
	}
	/* The sender of a fragment has copies of its own to make. */
	if (task->kind == NPU_TASK_RECV && task->len > NPU_EAGER_SIZE &&
	    !data.device && !task->to.device) {
		npu_copy_alone(&npu_groups_of(task->run->group->worker)->copier,
			       task->to.addr + offset, data.addr, len);
		return 0;
	}
	if (task->kind != NPU_TASK_REDUCE && !data.device)
		return store(npu_loc_at(task->to, offset), data.addr, len);
	if (task->kind != NPU_TASK_REDUCE && !task->to.device)
		return load(task->to.addr + offset, data, len);
	if (data.device || task->to.device || task->from.device)
		return stage(task, offset, data, len);
	combine(task, task->to.addr + offset, task->from.addr + offset,
		data.addr, len);
	return 0;
}

int npu_task_absorb(struct npu_task *task, const void *bytes, size_t len)
{
	int ret = do_by_cpu(task, task->done,
			    (struct npu_loc){.addr = (char *) bytes}, len);

	task->done += len;
	return ret;
}

void npu_task_absorb_by(struct npu_task *task, void *sum, const void *bytes,
			size_t len)
{
	const char *ours = task->from.addr + task->done;

	combine(task, sum, ours, bytes, len);
	npu_copy_past_caches(task->to.addr + task->done, sum, len, ours + len);
	task->done += len;
}

int npu_task_done(struct npu_worker *worker,
		  const struct npu_completion *completion)
{
	struct npu_task *task = completion->entry.op_context;
	struct npu_run *run = task->run;

	npu_group_enter(run->group);
	run->requests--;
	run->pending--;
	if (completion->fault)
		npu_run_fail(run, completion->fault->err,
			     task->kind == NPU_TASK_SEND ?
				     task->peer :
				     run->group->layout.rank);
	npu_group_leave(run->group);
	return 0;
}

static int step_finish(struct npu_request *req)
{
	return req->job.fault.err ?: npu_request_done(req);
}

/* A reduction's target holds one operand already: ours, or the peer's. */
static int step_move(struct npu_request *req)
{
	struct npu_task *task = req->context;
	bool reduces = task->kind == NPU_TASK_REDUCE;
	struct npu_loc from = reduces && task->landing.addr != task->to.addr ?
				      task->landing :
				      task->from;
	struct npu_move move = {.kind = reduces ? NPU_MOVE_ATOMIC :
						  NPU_MOVE_PUT,
				.total = task->len,
				.memory = NPU_MEM_DEVICE,
				.device = task->to.device,
				.op = task->run->call.op,
				.datatype = task->run->call.datatype};
	ssize_t ret = 0;

	for (; task->done < task->len; task->done += (size_t) ret) {
		move.offset = task->done;
		move.len = task->len - task->done;
		move.buf = from.addr + task->done;
		ret = npu_hybm_move_within(&req->conn->worker->memory,
					   task->to.addr, &move, &req->job);
		if (ret == -FI_EOPNOTSUPP && !task->done) {
			NPU_FALLBACK(collective_by_host, FI_LOG_EP_DATA,
				     "collectives go through the host, as no "
				     "engine takes their device buffers\n");
			return do_by_cpu(task, 0, reduces ? task->landing : from, task->len) ?:
				       npu_request_done(req);
		}
		if (ret < 0)
			return (int) ret;
	}
	npu_request_await_job(req, NPU_Q_ENGINE, step_finish);
	return 0;
}

/* The device does it if all the memory is its own. A rank's connection to
 * itself carries the request. */
static void finish_locally(struct npu_task *task, struct npu_loc data)
{
	static const struct npu_request_ops local_ops;
	struct npu_run *run = task->run;
	struct npu_device *device = run->plan.device;
	uint32_t rank = run->group->layout.rank;
	struct npu_request *req = NULL;
	int ret;

	if (device && task->to.device == device &&
	    task->from.device == device && data.device == device)
		req = npu_request_new(run->group->members[rank].conn,
				      &local_ops);
	if (!req) {
		ret = do_by_cpu(task, 0, data, task->len);
		run->pending--;
		if (ret)
			npu_run_fail(run, ret, rank);
		return;
	}
	req->flags = FI_COLLECTIVE | FI_SEND;
	req->context = task;
	req->callback = npu_task_done;
	task->done = 0;
	run->requests++;
	npu_request_queue(req, NPU_Q_ENGINE, step_move);
}

void npu_task_copy(struct npu_task *task)
{
	finish_locally(task, task->from);
}

void npu_task_reduce(struct npu_task *task)
{
	finish_locally(task, task->landing);
}
