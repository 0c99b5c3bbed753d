/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Finds who can reach the memory of an access, and has them do it. */
#include "proto/access_request.h"

/* Then frames settle it: the target's own check cannot be out of date. */
#define RESTARTS_MAX 3
/* A link is not worth its memory for fewer long copies. */
#define COPIES_TO_CONNECT 4

void npu_route_release(struct npu_access_request *access)
{
	for (size_t i = 0; i < access->header.segment_count; i++) {
		if (access->imports[i])
			npu_import_put(access->imports[i]);
		access->imports[i] = NULL;
	}
}

static void restart(struct npu_access_request *access)
{
	struct npu_transfer *transfer = &access->split.transfer;

	for (size_t i = 0; i < access->header.segment_count; i++) {
		if (access->imports[i])
			npu_import_drop(access->imports[i]);
	}
	npu_route_release(access);
	npu_fault_clear(&transfer->req.job.fault);
	transfer->done = transfer->tail = 0;
	access->split.chooser = NULL;
	if (access->restarts++ == RESTARTS_MAX)
		NPU_FALLBACK(
			region_changing, FI_LOG_EP_DATA,
			"an access goes as frames, as its region at %s "
			"keeps changing\n",
			npu_addr_text(npu_conn_addr(transfer->req.conn)).str);
}

/* Checks every segment before any byte moves. */
static int get_imports(struct npu_request *req)
{
	struct npu_access_request *access = npu_access_of(req);
	const struct npu_access_header *header = &access->header;
	const struct fi_rma_iov *segment = header->segments;
	int ret = header->segment_count && access->restarts <= RESTARTS_MAX ?
			  0 :
			  -FI_EOPNOTSUPP;

	for (size_t i = 0; i < header->segment_count && !ret; i++) {
		if (!access->imports[i])
			ret = npu_import_access(
				&req->conn->memory, segment[i].key,
				segment[i].addr, segment[i].len,
				npu_access_rights(header), &access->imports[i]);
	}
	if (ret && ret != -FI_EAGAIN && ret != -FI_EOPNOTSUPP)
		access->is_accounted = true;
	return ret;
}

/* Whether only the target can raise its counters, or tell if it has any. */
static bool is_counted_by_target(const struct npu_access_request *access)
{
	for (size_t i = 0; i < access->header.segment_count; i++) {
		if (!access->imports[i] || access->imports[i]->counted)
			return true;
	}
	return false;
}

/* Then the target raises the counters too, so that none runs ahead of the entry
 * for CQ data. */
static bool target_must_hear(const struct npu_access_request *access)
{
	return is_counted_by_target(access) ||
	       access->split.transfer.req.flags & FI_REMOTE_CQ_DATA;
}

static void count_directly(struct npu_access_request *access, bool failed)
{
	struct npu_hybm_peer *peer = &access->split.transfer.req.conn->memory;
	uint32_t counters[NPU_IOV_LIMIT];

	if (!peer->ctlseg)
		return;
	for (size_t i = 0; i < access->header.segment_count; i++)
		counters[i] = access->imports[i]->info.counter;
	npu_access_count(peer->hybm->ctl, peer->ctlseg, peer->ep,
			 npu_access_rights(&access->header), counters,
			 access->header.segment_count, failed);
}

bool npu_route_count_failure(struct npu_access_request *access)
{
	if (is_counted_by_target(access))
		return false;
	count_directly(access, true);
	return true;
}

/* The data has arrived. What is left is to let the target know. */
static int complete(struct npu_request *req)
{
	struct npu_access_request *access = npu_access_of(req);

	req->started = true;
	access->holds_caller = target_must_hear(access);
	npu_fence(memory_order_seq_cst);
	if (access->holds_caller) {
		npu_request_queue(req, NPU_Q_REPLY, npu_access_notify);
		return 0;
	}
	count_directly(access, false);
	return npu_request_done(req);
}

/* Finds the segment that a byte of the access goes to. Returns its import. */
static struct npu_import *aim(const struct npu_access_request *access,
			      size_t offset, struct npu_move *move)
{
	const struct fi_rma_iov *segments = access->header.segments;
	size_t i = 0;

	while (offset >= segments[i].len)
		offset -= segments[i++].len;
	*move = (struct npu_move){.offset = segments[i].addr -
					    access->imports[i]->info.origin +
					    offset,
				  .len = segments[i].len - offset,
				  .total = access->split.transfer.len};
	return access->imports[i];
}

static struct npu_atomic atomic_at(const struct npu_access_request *access,
				   size_t offset, size_t len)
{
	const struct npu_transfer *transfer = &access->split.transfer;

	return npu_access_atomic(&access->header, transfer->len, offset, len,
				 transfer->req.copy,
				 transfer->req.copy + transfer->buf.len);
}

static void describe_atomic(struct npu_access_request *access, size_t offset,
			    struct npu_move *move)
{
	struct npu_atomic atomic = atomic_at(access, offset, move->len);

	move->kind = NPU_MOVE_ATOMIC;
	move->buf = (void *) atomic.operand;
	move->op = atomic.op;
	move->datatype = atomic.datatype;
	move->compare = atomic.compare;
	move->result = atomic.result;
}

static void describe_copy(struct npu_transfer *transfer, size_t offset,
			  struct npu_move *move)
{
	struct npu_piece piece =
		npu_buf_piece(&transfer->buf, offset, move->len);

	move->kind =
		transfer->req.flags & FI_READ ? NPU_MOVE_GET : NPU_MOVE_PUT;
	move->len = piece.len;
	move->buf = piece.addr;
	move->memory = piece.memory;
	move->device = piece.device;
	move->region = npu_buf_region(
		&transfer->buf, &transfer->req.conn->worker->memory, piece);
}

/* Starts on [offset, offset + len), and returns how much of it. */
static ssize_t start_move(struct npu_split *split, size_t offset, size_t len)
{
	struct npu_request *req = &split->transfer.req;
	struct npu_access_request *access = npu_access_of(req);
	struct npu_move move;
	struct npu_import *import = aim(access, offset, &move);
	ssize_t ret;

	move.len = npu_min(move.len, len);
	if (req->flags & FI_ATOMIC)
		describe_atomic(access, offset, &move);
	else
		describe_copy(&split->transfer, offset, &move);
	move.has_more = req->flags & FI_MORE || move.len < len;
	ret = npu_import_move(import, &move, &req->job);
	if (ret == -ESTALE)
		req->job.fault.err = -ESTALE;
	if (ret < 0)
		return ret;
	req->started = true;
	/* The user may make no further call. */
	access->holds_caller |=
		req->flags & FI_INJECT && target_must_hear(access);
	req->conn->worker->activity++;
	return ret;
}

/* Returns 0 once the engines have all that they will take. */
static int start_moves(struct npu_request *req)
{
	struct npu_transfer *transfer = npu_transfer_of(req);
	size_t end = transfer->len - transfer->tail;
	ssize_t ret;

	for (; transfer->done < end && !req->job.fault.err;
	     transfer->done += (size_t) ret) {
		ret = start_move(&npu_access_of(req)->split, transfer->done,
				 end - transfer->done);
		if (ret < 0)
			return ret == -FI_EOPNOTSUPP || ret == -ESTALE ?
				       0 :
				       (int) ret;
	}
	return 0;
}

/* Its key may name other memory by now, which must not get a second try. */
static bool was_cut_short(const struct npu_access_request *access)
{
	const struct npu_split *split = &access->split;

	if (!split->transfer.done && !(split->chooser && split->copied))
		return false;
	for (size_t i = 0; i < access->header.segment_count; i++) {
		if (!npu_import_is_open(access->imports[i]))
			return true;
	}
	return false;
}

/* Moving the same bytes twice does no harm, so after any other change to a
 * region it is all done again. */
static int step_moved(struct npu_request *req)
{
	struct npu_access_request *access = npu_access_of(req);
	struct npu_transfer *transfer = &access->split.transfer;
	struct npu_import *first = access->imports[0];

	if (req->job.fault.err == -ESTALE && was_cut_short(access))
		req->job.fault.err = -FI_ENOKEY;
	if (req->job.fault.err == -ESTALE) {
		restart(access);
		npu_request_queue(req, NPU_Q_ENGINE, npu_route_rma);
		return 0;
	}
	if (req->job.fault.err)
		return req->job.fault.err;
	if (transfer->done + transfer->tail == transfer->len) {
		if (access->split.chooser && access->split.was_helped)
			npu_initiator_conn(req->conn)->unanswered = 0;
		npu_split_done(&access->split);
		return complete(req);
	}
	if (access->header.segment_count == 1 && !transfer->buf.on_device &&
	    req->conn->memory.table)
		first->framed_len = npu_max(first->framed_len, transfer->len);
	return npu_access_go_by_frames(req);
}

static int step_move(struct npu_request *req)
{
	int ret = start_moves(req);

	if (ret || !req->job.pending)
		return ret ?: step_moved(req);
	npu_request_await_job(req, NPU_Q_ENGINE, step_moved);
	return 0;
}

/* Ever rarer offers cannot fill the link to a passive target. */
static bool offer_to_target(struct npu_split *split,
			    const struct npu_rts *offer)
{
	struct npu_request *req = &split->transfer.req;
	const struct fi_rma_iov *segment = npu_access_of(req)->header.segments;
	struct npu_initiator_conn *state = npu_initiator_conn(req->conn);
	unsigned int flags = req->flags & FI_WRITE ? NPU_FRAME_WRITES : 0;

	if (!req->conn->tx) {
		if (++state->unlinked == COPIES_TO_CONNECT)
			npu_conn_connect(req->conn, 0);
		return false;
	}
	state->unanswered++;
	return !(state->unanswered & (state->unanswered - 1)) &&
	       !npu_conn_send(req->conn,
			      npu_frame_word(NPU_ACCESS_SPLIT, flags,
					     npu_rts_size(offer)),
			      segment->key, segment->addr, offer);
}

static const struct npu_split_ops split_ops = {
	.copy = start_move,
	.offer = offer_to_target,
	.finish = step_move,
};

/* NPU_SPLIT_KINDS unless it is a long copy that a CPU would have to make. */
static enum npu_split_kind split_kind(const struct npu_access_request *access)
{
	const struct npu_transfer *transfer = &access->split.transfer;
	const struct fi_rma_iov *segment = access->header.segments;
	const struct npu_import *import = access->imports[0];
	bool reads = transfer->req.flags & FI_READ;

	if (transfer->len < NPU_SPLIT_MIN ||
	    access->header.segment_count != 1 ||
	    !transfer->req.conn->memory.ctlseg || transfer->buf.on_device ||
	    import->remote.memory != NPU_MEM_HOST)
		return NPU_SPLIT_KINDS;
	if (!npu_slice_maps(&import->info, segment->addr - import->info.origin,
			    segment->len))
		return reads ? NPU_SPLIT_READ : NPU_SPLIT_WRITE;
	if (transfer->len < NPU_MAPPED_SPLIT_MIN)
		return NPU_SPLIT_KINDS;
	return reads ? NPU_SPLIT_MAPPED_READ : NPU_SPLIT_MAPPED_WRITE;
}

int npu_route_rma(struct npu_request *req)
{
	struct npu_access_request *access = npu_access_of(req);
	int ret = get_imports(req);
	enum npu_split_kind kind;

	if (ret)
		return ret == -FI_EOPNOTSUPP ? npu_access_go_by_frames(req) :
					       ret;
	kind = split_kind(access);
	if (kind == NPU_SPLIT_KINDS)
		return npu_request_go_on(req, step_move);
	npu_split_start(&access->split, &split_ops, kind);
	return 0;
}

static int complete_atomic(struct npu_request *req)
{
	const struct npu_buf *result = &npu_access_of(req)->result;

	return npu_buf_write(result, req->copy + npu_transfer_of(req)->buf.len, result->len, &req->job.fault) ?:
		       complete(req);
}

static int apply_directly(struct npu_request *req)
{
	struct npu_transfer *transfer = npu_transfer_of(req);
	struct npu_import *import;
	struct npu_atomic atomic;
	struct npu_move move;
	int ret;

	for (; transfer->done < transfer->len; transfer->done += move.len) {
		import = aim(npu_access_of(req), transfer->done, &move);
		atomic =
			atomic_at(npu_access_of(req), transfer->done, move.len);
		ret = npu_hybm_peer_enter(import->peer, import);
		if (ret)
			return ret == -ESTALE ? -FI_ENOKEY : ret;
		npu_atomic_apply(&atomic, import->direct + move.offset);
		npu_hybm_peer_leave(import->peer);
	}
	npu_hybm_count_direct(&req->conn->worker->memory, transfer->len);
	return complete_atomic(req);
}

/* It stays at the head of the queue until the engine has finished, which keeps
 * atomics in order. */
static int step_engine_atomic(struct npu_request *req)
{
	struct npu_access_request *access = npu_access_of(req);
	struct npu_transfer *transfer = &access->split.transfer;
	int ret = start_moves(req);

	if (ret || req->job.pending)
		return ret ?: -FI_EAGAIN;
	/* An atomic may be tried again only if none of it can have happened. */
	if (req->job.fault.err == -ESTALE &&
	    (!req->started ||
	     transfer->len == npu_datatype_size(access->header.datatype))) {
		restart(access);
		req->step = npu_route_atomic;
		return -FI_EAGAIN;
	}
	if (req->job.fault.err == -ESTALE)
		req->job.fault.err = -FI_ENOKEY;
	if (req->job.fault.err)
		return req->job.fault.err;
	if (transfer->done == transfer->len)
		return complete_atomic(req);
	return transfer->done ? -FI_EOPNOTSUPP : npu_access_go_by_frames(req);
}

enum agent {
	BY_TARGET,
	BY_CPU,
	BY_ENGINE
};

/* Who applies an atomic to one segment; or an error. */
static int choose_agent(const struct npu_access_request *access, size_t index)
{
	const struct fi_rma_iov *segment = &access->header.segments[index];
	struct npu_import *import = access->imports[index];
	unsigned int datatype = access->header.datatype;
	uint64_t offset = segment->addr - import->info.origin;
	uintptr_t target = import->info.addr + offset;
	int ret;

	if (!npu_atomic_is_aligned(datatype, target))
		return BY_TARGET;
	if (!npu_import_is_current(import))
		return -ESTALE;
	if (npu_hybm_atomic_engine(import->peer->hybm, datatype,
				   import->remote.memory))
		return BY_ENGINE;
	if (import->remote.memory != NPU_MEM_HOST ||
	    !npu_hybm_peer_may_map(import->peer) ||
	    !npu_slice_maps(&import->info, offset, segment->len) ||
	    !npu_atomic_is_lock_free(npu_datatype_size(datatype), target))
		return BY_TARGET;
	ret = npu_import_map(import);
	return !ret ? BY_CPU : ret == -FI_EOPNOTSUPP ? BY_TARGET : ret;
}

int npu_route_atomic(struct npu_request *req)
{
	struct npu_access_request *access = npu_access_of(req);
	int agent = get_imports(req) ?: choose_agent(access, 0), other;

	for (size_t i = 1;
	     i < access->header.segment_count && agent > BY_TARGET; i++) {
		other = choose_agent(access, i);
		if (other != agent)
			agent = other < 0 ? other : BY_TARGET;
	}
	if (agent == -ESTALE) {
		restart(access);
		return npu_route_atomic(req);
	}
	if (agent == BY_TARGET || agent == -FI_EOPNOTSUPP)
		return npu_access_go_by_frames(req);
	if (agent < 0)
		return agent;
	if (npu_initiator_conn(req->conn)->framed_atomics)
		return -FI_EAGAIN;
	return agent == BY_CPU ? apply_directly(req) :
				 npu_request_go_on(req, step_engine_atomic);
}
