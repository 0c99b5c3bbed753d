/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The initiator of RMA and atomics. An engine does the work if one can; the
 * rest goes as frames, and completes when the target has answered.
 */
#include "npu_access.h"
#include "npu_share.h"

/* Then frames settle it: the target's own check cannot be out of date. */
#define RESTARTS_MAX 3
/* Below this, a second system call costs what a second core saves. */
#define SHARED_MIN (64 * NPU_KIB)

static npu_step step_route, step_atomic;

static bool is_atomic(const struct npu_op *op)
{
	return op->tx.request.kind == NPU_ACCESS_ATOMIC;
}

static void put_imports(struct npu_op *op, bool stale)
{
	for (size_t i = 0; i < op->tx.request.segment_count; i++) {
		if (!op->tx.imports[i])
			continue;
		if (stale)
			npu_import_drop(op->tx.imports[i]);
		npu_import_put(op->tx.imports[i]);
		op->tx.imports[i] = NULL;
	}
}

static void release_access(struct npu_op *op)
{
	npu_share_stop(op);
	put_imports(op, false);
	if (is_atomic(op)) {
		op->peer->atomics--;
		op->peer->framed_atomics -= op->tx.by_frames;
	}
}

static int report_access(struct npu_op *op)
{
	npu_share_stop(op);
	/* The target is waiting for data that will not come. */
	if (op->tx.is_streaming &&
	    npu_reply(op->peer,
		      npu_frame_word(NPU_ACCESS_DATA, NPU_FRAME_STREAM, 0),
		      npu_pool_id(op), 0, NULL))
		return -FI_EAGAIN;
	op->tx.is_streaming = false;
	return npu_transmit_report(op);
}

static void end_access(struct npu_op *op, int err)
{
	if (!op->tx.by_frames)
		return;
	op->tx.is_streaming = false;
	npu_op_end(op, !err && op->takes_data ? -EPROTO : err);
}

const struct npu_op_class npu_access_class = {
	.report = report_access,
	.release = release_access,
	.filled = npu_op_done,
	.finished_by_peer = end_access,
};

static unsigned int frame_flags(const struct npu_op *op)
{
	return op->flags & FI_REMOTE_CQ_DATA ? NPU_FRAME_CQ_DATA : 0;
}

static int send_request(struct npu_op *op, unsigned int flags)
{
	const struct npu_access_request *request = &op->tx.request;

	return npu_peer_send(
		op->peer,
		npu_frame_word(NPU_ACCESS, flags | frame_flags(op),
			       npu_access_request_size(request->segment_count)),
		npu_pool_id(op), op->data, request);
}

static void await_answer(struct npu_op *op)
{
	op->started = true;
	op->tx.source_is_free = true;
	op->tx.is_streaming = false;
	npu_op_park(op);
	if (is_atomic(op))
		op->buf = op->tx.result;
	op->len = op->buf.len;
	op->done = 0;
	op->takes_data = npu_access_is_read(&op->tx.request) && op->len;
}

static int step_stream(struct npu_op *op)
{
	int ret = npu_stream_out(op, NPU_ACCESS_DATA, npu_pool_id(op), 0);

	if (!ret)
		await_answer(op);
	return ret;
}

static int step_request(struct npu_op *op)
{
	const struct npu_access_request *request = &op->tx.request;
	size_t input = request->kind == NPU_ACCESS_READ ? 0 : op->buf.len;
	int ret = npu_peer_connect(op->peer, NPU_CALL_PATIENCE_MS);

	if (ret)
		return ret;
	if (input && input <= NPU_EAGER_SIZE)
		ret = npu_frame_with_buf(
			op, NPU_ACCESS, frame_flags(op), npu_pool_id(op),
			request,
			npu_access_request_size(request->segment_count));
	else
		ret = send_request(op, 0);
	if (ret)
		return ret;
	if (input <= NPU_EAGER_SIZE) {
		await_answer(op);
		return 0;
	}
	op->started = true;
	op->tx.is_streaming = true;
	op->len = input;
	op->done = 0;
	op->step = step_stream;
	return step_stream(op);
}

/* An atomic keeps its place, as those behind it must not overtake. */
static int go_by_frames(struct npu_op *op)
{
	put_imports(op, false);
	op->tx.by_frames = true;
	if (!is_atomic(op)) {
		npu_op_queue(op, NPU_Q_PUSH, step_request);
		return 0;
	}
	op->peer->framed_atomics++;
	op->step = step_request;
	return step_request(op);
}

/* Then the target raises the counters too, so that none runs ahead of the entry
 * for CQ data. */
static bool target_must_hear(const struct npu_op *op)
{
	for (size_t i = 0; i < op->tx.request.segment_count; i++) {
		if (op->tx.imports[i]->counted)
			return true;
	}
	return op->flags & FI_REMOTE_CQ_DATA;
}

static int step_notify(struct npu_op *op)
{
	int ret = npu_peer_connect(op->peer, NPU_CALL_PATIENCE_MS);

	if (!ret)
		ret = send_request(op,
				   NPU_FRAME_MOVED | npu_op_settle_flag(op));
	if (ret)
		return ret;
	op->tx.source_is_free = true;
	npu_op_end_when_settled(op);
	return 0;
}

/* The data has arrived. What is left is to let the target know. */
static int complete_directly(struct npu_op *op)
{
	struct npu_hybm_peer *memory = &op->peer->memory;
	uint32_t counters[NPU_IOV_LIMIT] = {0};

	op->started = true;
	/* An inject stays until it has told the target. */
	op->tx.source_is_free = !target_must_hear(op);
	npu_fence(memory_order_seq_cst);
	if (target_must_hear(op)) {
		npu_op_queue(op, NPU_Q_REPLY, step_notify);
		return 0;
	}
	if (memory->ctlseg) {
		for (size_t i = 0; i < op->tx.request.segment_count; i++)
			counters[i] = op->tx.imports[i]->info.counter;
		npu_access_count(memory->hybm->ctl, memory->ctlseg, memory->ep,
				 npu_access_rights(&op->tx.request), counters,
				 op->tx.request.segment_count);
	}
	return npu_op_done(op);
}

/* Checks every segment before any byte moves. */
static int get_imports(struct npu_op *op)
{
	const struct npu_access_request *request = &op->tx.request;
	const struct fi_rma_iov *segment = request->segments;
	int ret = request->segment_count && op->tx.restarts <= RESTARTS_MAX ?
			  0 :
			  -FI_EOPNOTSUPP;

	for (size_t i = 0; i < request->segment_count && !ret; i++) {
		if (!op->tx.imports[i])
			ret = npu_import_access(
				&op->peer->memory, segment[i].key,
				segment[i].addr, segment[i].len,
				npu_access_rights(request), &op->tx.imports[i]);
	}
	return ret;
}

static void restart(struct npu_op *op)
{
	put_imports(op, true);
	npu_fault_clear(&op->job.fault);
	op->done = 0;
	op->tx.restarts++;
}

/* Finds the segment that byte op->done of the access goes to. Returns its
 * import. */
static struct npu_import *aim(const struct npu_op *op, struct npu_move *move)
{
	const struct fi_rma_iov *segments = op->tx.request.segments;
	size_t offset = op->done, i = 0;

	while (offset >= segments[i].len)
		offset -= segments[i++].len;
	move->offset =
		segments[i].addr - op->tx.imports[i]->info.origin + offset;
	move->len = segments[i].len - offset;
	move->total = op->len;
	return op->tx.imports[i];
}

static void describe_atomic(struct npu_op *op, struct npu_move *move)
{
	struct npu_atomic atomic =
		npu_access_atomic(&op->tx.request, op->len, op->done, move->len,
				  op->copy, op->copy + op->buf.len);

	move->kind = NPU_MOVE_ATOMIC;
	move->buf = (void *) atomic.operand;
	move->op = atomic.op;
	move->datatype = atomic.datatype;
	move->compare = atomic.compare;
	move->result = atomic.result;
}

static void describe_copy(struct npu_op *op, struct npu_move *move)
{
	struct npu_piece piece = npu_buf_piece(&op->buf, op->done, move->len);

	move->kind = op->tx.request.kind == NPU_ACCESS_READ ? NPU_MOVE_GET :
							      NPU_MOVE_PUT;
	move->len = piece.len;
	move->buf = piece.addr;
	move->memory = piece.memory;
	move->device = piece.device;
	move->region = npu_buf_region(&op->buf, op->peer->memory.worker, piece);
}

/* Returns 0 once the engines have all that they will take, up to end. */
static int start_moves(struct npu_op *op, size_t end)
{
	struct npu_import *import;
	struct npu_move move;
	ssize_t ret;

	for (; op->done < end && !op->job.fault.err; op->done += (size_t) ret) {
		move = (struct npu_move){0};
		import = aim(op, &move);
		move.len = npu_min(move.len, end - op->done);
		if (is_atomic(op))
			describe_atomic(op, &move);
		else
			describe_copy(op, &move);
		ret = npu_import_move(import, &move, &op->job);
		if (ret == -ESTALE)
			op->job.fault.err = -ESTALE;
		if (ret < 0)
			return ret == -FI_EOPNOTSUPP || ret == -ESTALE ?
				       0 :
				       (int) ret;
		op->started = true;
		/* An inject stays until it has told the target, as the user may
		 * make no further call. */
		if (op->flags & FI_INJECT && target_must_hear(op))
			op->tx.source_is_free = false;
		op->peer->ep->activity++;
	}
	return 0;
}

/* Its key may name other memory by now, which must not get a second try. */
static bool was_cut_short(const struct npu_op *op)
{
	for (size_t i = 0; i < op->tx.request.segment_count; i++) {
		if (op->done && !npu_import_is_open(op->tx.imports[i]))
			return true;
	}
	return false;
}

/* Moving the same bytes twice does no harm, so after any other change to a
 * region it is all done again. */
static int step_moved(struct npu_op *op)
{
	if (op->job.fault.err == -ESTALE && was_cut_short(op))
		op->job.fault.err = -FI_ENOKEY;
	if (op->job.fault.err == -ESTALE) {
		restart(op);
		npu_op_queue(op, NPU_Q_DIRECT, step_route);
		return 0;
	}
	if (op->job.fault.err)
		return op->job.fault.err;
	if (op->done == op->len)
		return complete_directly(op);
	if (op->tx.request.segment_count == 1 && !op->buf.on_device &&
	    op->peer->memory.table)
		op->tx.imports[0]->framed_len =
			npu_max(op->tx.imports[0]->framed_len, op->len);
	return go_by_frames(op);
}

static int step_move(struct npu_op *op)
{
	int ret = start_moves(op, op->len);

	if (ret || !op->job.pending)
		return ret ? ret : step_moved(op);
	npu_op_await_job(op, NPU_Q_DIRECT, step_moved);
	return 0;
}

static int step_share(struct npu_op *op)
{
	int ret = start_moves(op, op->own_share);

	if (!ret)
		ret = npu_share_settle(op, npu_access_is_read(&op->tx.request));
	if (ret < 0)
		return ret;
	if (ret)
		op->peer->unshared = 0;
	op->step = step_move;
	return step_move(op);
}

/* Whether it is a long copy that the kernel would have to make. */
static bool is_worth_sharing(const struct npu_op *op)
{
	const struct fi_rma_iov *segment = op->tx.request.segments;
	const struct npu_import *import = op->tx.imports[0];

	return op->len >= SHARED_MIN && !op->done &&
	       op->tx.request.segment_count == 1 && op->peer->tx &&
	       op->peer->memory.ctlseg && !op->buf.on_device &&
	       import->remote.memory == NPU_MEM_HOST &&
	       !npu_slice_maps(&import->info,
			       segment->addr - import->info.origin,
			       segment->len);
}

static bool offer_share(struct npu_op *op)
{
	const struct fi_rma_iov *segment = op->tx.request.segments;
	uint64_t unshared = op->peer->unshared++;
	struct npu_ready_to_send share;

	/* Ever rarer offers cannot fill the link to a passive target. */
	if (unshared & (unshared - 1) || !npu_share_offer(op, &share))
		return false;
	share.source.addr += op->own_share;
	npu_peer_send(op->peer,
		      npu_frame_word(NPU_ACCESS_SHARE,
				     op->tx.request.kind == NPU_ACCESS_WRITE ?
					     NPU_FRAME_WRITES :
					     0,
				     npu_ready_to_send_size(&share)),
		      segment->key, segment->addr + op->own_share, &share);
	return true;
}

static int step_route(struct npu_op *op)
{
	int ret = get_imports(op);

	if (ret)
		return ret == -FI_EOPNOTSUPP ? go_by_frames(op) : ret;
	op->step = is_worth_sharing(op) && offer_share(op) ? step_share :
							     step_move;
	return op->step(op);
}

struct npu_atomic npu_access_atomic(const struct npu_access_request *request,
				    size_t total, size_t offset, size_t len,
				    const char *input, char *results)
{
	return (struct npu_atomic){
		.op = request->op,
		.datatype = request->datatype,
		.count = len / npu_datatype_size(request->datatype),
		.operand =
			request->op == FI_ATOMIC_READ ? NULL : input + offset,
		.compare = request->form == NPU_ATOMIC_COMPARE ?
				   input + total + offset :
				   NULL,
		.result = request->form == NPU_ATOMIC_BASE ? NULL :
							     results + offset,
	};
}

static int complete_atomic(struct npu_op *op)
{
	int ret = npu_buf_write(&op->tx.result, op->copy + op->buf.len,
				op->tx.result.len, &op->job.fault);

	return ret ? ret : complete_directly(op);
}

static int apply_directly(struct npu_op *op)
{
	struct npu_import *import;
	struct npu_atomic atomic;
	struct npu_move move;
	int ret;

	for (; op->done < op->len; op->done += move.len) {
		import = aim(op, &move);
		atomic = npu_access_atomic(&op->tx.request, op->len, op->done,
					   move.len, op->copy,
					   op->copy + op->buf.len);
		ret = npu_hybm_peer_enter(import->peer, import);
		if (ret)
			return ret == -ESTALE ? -FI_ENOKEY : ret;
		npu_atomic_apply(&atomic, import->direct + move.offset);
		npu_hybm_peer_leave(import->peer);
	}
	npu_hybm_count_direct(&op->peer->ep->memory, op->len);
	return complete_atomic(op);
}

/* It stays at the head of the queue until the engine has finished, which keeps
 * atomics in order. */
static int step_engine_atomic(struct npu_op *op)
{
	int ret = start_moves(op, op->len);

	if (ret || op->job.pending)
		return ret ? ret : -FI_EAGAIN;
	/* An atomic may be tried again only if none of it can have happened. */
	if (op->job.fault.err == -ESTALE &&
	    (!op->started ||
	     op->len == npu_datatype_size(op->tx.request.datatype))) {
		restart(op);
		op->step = step_atomic;
		return -FI_EAGAIN;
	}
	if (op->job.fault.err == -ESTALE)
		op->job.fault.err = -FI_ENOKEY;
	if (op->job.fault.err)
		return op->job.fault.err;
	if (op->done == op->len)
		return complete_atomic(op);
	return op->done ? -FI_EOPNOTSUPP : go_by_frames(op);
}

enum agent {
	BY_TARGET,
	BY_CPU,
	BY_ENGINE
};

/* Who applies an atomic to one segment; or an error. */
static int choose_agent(struct npu_op *op, size_t index)
{
	const struct npu_access_request *request = &op->tx.request;
	struct npu_import *import = op->tx.imports[index];
	uintptr_t target;
	int ret;

	if (!import)
		return BY_TARGET;
	target = import->info.addr +
		 (request->segments[index].addr - import->info.origin);

	if (!npu_atomic_is_aligned(request->datatype, target))
		return BY_TARGET;
	if (!npu_import_is_current(import))
		return -ESTALE;
	if (npu_hybm_atomic_engine(op->peer->memory.hybm, request->datatype,
				   import->remote.memory))
		return BY_ENGINE;
	if (import->remote.memory != NPU_MEM_HOST ||
	    !npu_hybm_peer_may_map(&op->peer->memory) ||
	    !npu_slice_maps(&import->info, target - import->info.addr,
			    request->segments[index].len) ||
	    !npu_atomic_is_lock_free(npu_datatype_size(request->datatype),
				     target))
		return BY_TARGET;
	ret = npu_import_map(import);
	return !ret ? BY_CPU : ret == -FI_EOPNOTSUPP ? BY_TARGET : ret;
}

static int step_atomic(struct npu_op *op)
{
	int agent = get_imports(op), other;

	if (!agent)
		agent = choose_agent(op, 0);
	for (size_t i = 1;
	     i < op->tx.request.segment_count && agent > BY_TARGET; i++) {
		other = choose_agent(op, i);
		if (other != agent)
			agent = other < 0 ? other : BY_TARGET;
	}
	if (agent == -ESTALE) {
		restart(op);
		return step_atomic(op);
	}
	if (agent == BY_TARGET || agent == -FI_EOPNOTSUPP)
		return go_by_frames(op);
	if (agent < 0)
		return agent;
	if (op->peer->framed_atomics)
		return -FI_EAGAIN;
	if (agent == BY_CPU)
		return apply_directly(op);
	op->step = step_engine_atomic;
	return step_engine_atomic(op);
}

/* Gathers operands and compare values into op->copy, with room for the results
 * behind them. */
static int gather_atomic(struct npu_op *op, const struct npu_access *access)
{
	size_t input = access->buf.len + access->compare.len;
	int ret = npu_op_alloc_copy(op, input + access->result.len);

	if (!ret)
		ret = npu_buf_read(&access->buf, op->copy, access->buf.len,
				   &op->job.fault);
	if (!ret)
		ret = npu_buf_read(&access->compare, op->copy + access->buf.len,
				   access->compare.len, &op->job.fault);
	npu_buf_set(&op->buf, op->copy, input, NULL, NULL);
	op->tx.result = access->result;
	return ret;
}

static int take_buffers(struct npu_op *op, const struct npu_access *access)
{
	bool must_copy = op->flags & FI_INJECT &&
			 access->request.kind == NPU_ACCESS_WRITE;

	op->tx.source_is_free = !must_copy || !access->buf.on_device;
	if (is_atomic(op))
		return gather_atomic(op, access);
	op->buf = access->buf;
	return must_copy && !op->buf.on_device ? npu_op_copy_buf(op) : 0;
}

static void take_request(struct npu_op *op,
			 const struct npu_access_request *request)
{
	bool is_read = npu_access_is_read(request),
	     atomic = request->kind == NPU_ACCESS_ATOMIC;

	op->len = npu_access_len(request);
	op->tx.request = *request;
	op->tx.kind =
		(atomic ? FI_ATOMIC : FI_RMA) | (is_read ? FI_READ : FI_WRITE);
	op->tx.count = is_read ? NPU_COUNT_READ : NPU_COUNT_WRITE;
	op->tx.restarts = 0;
	op->tx.by_frames = false;
	op->tx.is_streaming = false;
	memset(op->tx.imports, 0, sizeof(op->tx.imports));
	op->peer->atomics += atomic;
}

void npu_access_sent(struct npu_op *op,
		     const struct npu_access_request *request, void *result)
{
	take_request(op, request);
	op->tx.by_frames = true;
	op->peer->framed_atomics += is_atomic(op);
	op->takes_data = npu_access_is_read(request);
	npu_buf_set(&op->buf, result, op->len, NULL, NULL);
}

/* Once its data has moved, it could only wait for room to tell the target. */
static bool would_have_to_wait(const struct npu_op *op)
{
	struct npu_peer *peer = op->peer;

	return op->flags & FI_INJECT &&
	       (op->flags & FI_REMOTE_CQ_DATA || !peer->memory.ctlseg) &&
	       peer->tx &&
	       (!npu_list_empty(&peer->queues[NPU_Q_REPLY]) ||
		peer->tx->ops->is_full(peer->tx));
}

static int start(struct npu_ep *ep, const struct npu_access *access)
{
	struct npu_op *op;
	int ret = npu_transmit_new(ep, access->dest, access->flags,
				   access->flags & FI_REMOTE_CQ_DATA,
				   &npu_access_class, &op);

	if (ret)
		return ret;
	op->context = access->context;
	op->data = access->flags & FI_REMOTE_CQ_DATA ? access->data : 0;
	take_request(op, &access->request);
	if (would_have_to_wait(op))
		return npu_transmit_discard(op, -FI_EAGAIN);
	ret = take_buffers(op, access);
	if (ret == -FI_ENOMEM)
		return npu_transmit_discard(op, ret);
	if (ret) {
		npu_op_end(op, ret);
		return 0;
	}
	return is_atomic(op) ?
		       npu_transmit_submit(op, NPU_Q_ATOMIC, step_atomic) :
		       npu_transmit_submit(op, NPU_Q_DIRECT, step_route);
}

ssize_t npu_access_start(struct npu_ep *ep, const struct npu_access *access)
{
	return npu_transmit_return(ep, start(ep, access));
}
