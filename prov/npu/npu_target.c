/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The target of RMA and atomics that come as frames. */
#include "npu_access.h"
#include "util/system.h"
#include <stdlib.h>

/* The initiator has one write and one atomic under way, and may have given up
 * on some. */
#define INCOMING_MAX 64
/* Entries for CQ data answer to no call of the application's, so something must
 * bound them. */
#define UNREAD_ENTRIES_MAX 65536

static struct npu_domain *domain_of(const struct npu_op *op)
{
	return op->peer->ep->domain;
}

static int report_access(struct npu_op *op)
{
	const struct npu_access_request *request = &op->target.request;
	struct npu_ep *ep = op->peer->ep;
	struct fi_cq_tagged_entry entry = {
		.flags = FI_REMOTE_CQ_DATA |
			 (request->kind == NPU_ACCESS_ATOMIC ? FI_ATOMIC :
							       FI_RMA) |
			 (npu_access_is_read(request) ? FI_REMOTE_READ :
							FI_REMOTE_WRITE),
		.len = npu_access_len(request),
		.data = op->data,
	};
	int err = op->job.fault.err;

	if (!err && op->flags & NPU_FRAME_CQ_DATA && ep->rx.cq) {
		if (npu_cq_reserve(ep->rx.cq))
			return -FI_EAGAIN;
		npu_cq_write(ep->rx.cq, &entry, op->peer->index);
	}
	if (!err && op->flags & NPU_FRAME_UNCOUNTED)
		npu_access_count(ep->domain->ctl, ep->domain->ctl->ctlseg,
				 ep->links.ep.shared,
				 npu_access_rights(request),
				 op->target.counters, request->segment_count);
	op->flags = 0;
	if (!op->peer_id)
		return 0;
	if (!err && op->target.answer_len)
		return npu_reply(op->peer,
				 npu_frame_word(NPU_DATA, NPU_FRAME_STREAM,
						op->target.answer_len),
				 op->peer_id, 0, op->target.answer) ?
			       -FI_EAGAIN :
			       0;
	return npu_reply_fault(op->peer, op->peer_id, &op->job.fault) ?
		       -FI_EAGAIN :
		       0;
}

static void release_access(struct npu_op *op)
{
	npu_list_remove(&op->target.incoming);
	npu_list_remove(&op->target.serving);
}

static int step_answer(struct npu_op *op)
{
	int ret = npu_stream_out(op, NPU_DATA, op->peer_id, 0);

	if (ret)
		return ret;
	op->peer_id = 0;
	return npu_op_done(op);
}

/* Sends op->buf back. A short answer goes with the report, after the counters.
 */
static int answer(struct npu_op *op)
{
	int ret = 0;

	op->len = op->buf.len;
	op->done = 0;
	if (op->len > NPU_EAGER_SIZE) {
		npu_op_queue(op, NPU_Q_PUSH, step_answer);
		return 0;
	}
	if (op->buf.count != 1 || op->buf.on_device)
		ret = npu_op_copy_buf(op);
	op->target.answer = op->buf.iov[0].iov_base;
	op->target.answer_len = op->len;
	return ret ? ret : npu_op_done(op);
}

/* The owner of such words is the engine, here as for every peer. */
static int apply_by_engine(struct npu_op *op, const struct npu_atomic *atomic,
			   struct npu_piece piece)
{
	struct npu_hybm_worker *worker = &op->peer->ep->memory;
	struct npu_move move = {.kind = NPU_MOVE_ATOMIC,
				.total = piece.len,
				.device = piece.device,
				.op = atomic->op,
				.datatype = atomic->datatype};
	unsigned int tries = 0;
	ssize_t ret = 0;

	if (piece.memory != NPU_MEM_DEVICE || atomic->result ||
	    !npu_hybm_atomic_count(worker->hybm, atomic->op, atomic->datatype,
				   false))
		return NPU_REFUSE(-FI_EOPNOTSUPP, FI_LOG_EP_DATA,
				  "with FI_NPU_ATOMICS=engine, a peer's atomic "
				  "must come by the engine\n");
	while (op->job.pending ||
	       (move.offset < piece.len && (ret >= 0 || ret == -FI_EAGAIN))) {
		if (!op->job.pending) {
			move.buf = (char *) atomic->operand + move.offset;
			move.len = piece.len - move.offset;
			ret = npu_hybm_move_within(worker, piece.addr, &move,
						   &op->job);
			move.offset += ret > 0 ? (size_t) ret : 0;
		}
		npu_hybm_progress(worker);
		npu_backoff(&tries);
	}
	return ret < 0 ? (int) ret : op->job.fault.err;
}

static int apply_on_device(struct npu_op *op, const struct npu_atomic *atomic,
			   struct npu_piece piece)
{
	struct npu_device *device = piece.device;
	void *copy = malloc(piece.len);
	int ret;

	if (!copy)
		return -FI_ENOMEM;
	npu_atomic_lock();
	ret = device->ops->read(device, copy, piece.addr, piece.len,
				&op->job.fault);
	if (!ret)
		npu_atomic_apply_plain(atomic, copy);
	if (!ret && atomic->op != FI_ATOMIC_READ)
		ret = device->ops->write(device, piece.addr, copy, piece.len,
					 &op->job.fault);
	npu_atomic_unlock();
	free(copy);
	return ret;
}

/* No engine is given such a region, so its atomics are all this process's. */
static bool is_reached_by_address(const struct npu_op *op, const char *addr)
{
	const struct npu_slice_info *slice;

	for (size_t i = 0; i < op->target.request.segment_count; i++) {
		slice = &npu_table_record(domain_of(op)->hybm->table,
					  op->target.slices[i])
				 ->info;
		if ((uintptr_t) addr - slice->addr < slice->len)
			return slice->by_address;
	}
	return false;
}

static bool is_left_to_engine(const struct npu_op *op, struct npu_piece piece)
{
	unsigned int datatype = op->target.request.datatype;

	return npu_hybm_atomic_engine(domain_of(op)->hybm, datatype,
				      piece.memory) &&
	       npu_atomic_is_aligned(datatype, (uintptr_t) piece.addr) &&
	       !is_reached_by_address(op, piece.addr);
}

static int apply(struct npu_op *op, const char *input, char *results)
{
	const struct npu_buf *memory = &op->target.memory;
	struct npu_atomic atomic;
	struct npu_piece piece;
	int ret = 0;

	for (size_t done = 0; done < memory->len && !ret; done += piece.len) {
		piece = npu_buf_piece(memory, done, SIZE_MAX);
		atomic = npu_access_atomic(&op->target.request, memory->len,
					   done, piece.len, input, results);
		if (is_left_to_engine(op, piece))
			ret = apply_by_engine(op, &atomic, piece);
		else if (piece.memory == NPU_MEM_DEVICE)
			ret = apply_on_device(op, &atomic, piece);
		else
			npu_atomic_apply_as_owner(&atomic, piece.addr,
						  op->target.is_private);
	}
	if (ret || !npu_access_is_read(&op->target.request))
		return ret ? ret : npu_op_done(op);
	npu_buf_set(&op->buf, results, memory->len, NULL, NULL);
	return answer(op);
}

static int input_arrived(struct npu_op *op)
{
	npu_list_detach(&op->target.incoming);
	return op->target.request.kind == NPU_ACCESS_ATOMIC ?
		       apply(op, op->copy, op->copy + op->len) :
		       npu_op_done(op);
}

static const struct npu_op_class target_class = {
	.report = report_access,
	.release = release_access,
	.filled = input_arrived,
};

/* Checks every segment before any byte moves. */
static int find_memory(struct npu_op *op)
{
	const struct npu_access_request *request = &op->target.request;
	const struct fi_rma_iov *segment = request->segments;
	struct npu_slice_info slice;
	char *addr;
	int ret;

	for (size_t i = 0; i < request->segment_count; i++) {
		ret = npu_slice_check(&op->peer->ep->memory, segment[i].key,
				      segment[i].addr, segment[i].len,
				      npu_access_rights(request), &slice,
				      &addr);
		if (ret)
			return ret;
		op->target.slices[i] = slice.id;
		op->target.counters[i] = slice.counter;
		op->target.is_private &= slice.is_private;
		if (segment[i].len)
			npu_buf_append(
				&op->target.memory, addr, segment[i].len,
				slice.memory == NPU_MEM_HOST ?
					NULL :
					npu_device_of(
						&op->peer->ep->memory, addr,
						segment[i].len,
						(void *) (uintptr_t) slice.id));
	}
	return 0;
}

static int await_input(struct npu_op *op, size_t len)
{
	size_t waiting = 0;

	for (struct npu_list *at = op->peer->incoming.next;
	     at != &op->peer->incoming; at = at->next)
		waiting++;
	if (waiting >= INCOMING_MAX)
		return -EPROTO;
	op->len = len;
	op->takes_data = true;
	npu_list_append(&op->peer->incoming, &op->target.incoming);
	return 0;
}

/* input is NULL if it is still to come. */
static int serve(struct npu_op *op, const char *input, size_t input_len)
{
	const struct npu_access_request *request = &op->target.request;
	size_t results_len =
		npu_access_is_read(request) ? op->target.memory.len : 0;
	int ret;

	if (request->kind == NPU_ACCESS_ATOMIC) {
		ret = npu_op_alloc_copy(op,
					(input ? 0 : input_len) + results_len);
		if (ret || input)
			return ret ? ret : apply(op, input, op->copy);
		npu_buf_set(&op->buf, op->copy, input_len, NULL, NULL);
		return await_input(op, input_len);
	}
	op->buf = op->target.memory;
	if (request->kind == NPU_ACCESS_READ)
		return answer(op);
	if (!input)
		return await_input(op, input_len);
	ret = npu_buf_write(&op->buf, input, input_len, &op->job.fault);
	return ret ? ret : npu_op_done(op);
}

static bool atomic_is_valid(const struct npu_access_request *request,
			    size_t len)
{
	if (request->form > NPU_ATOMIC_COMPARE ||
	    !npu_atomic_valid(request->form, request->op, request->datatype) ||
	    len > NPU_ATOMIC_SIZE)
		return false;
	for (size_t i = 0; i < request->segment_count; i++) {
		if (request->segments[i].len %
		    npu_datatype_size(request->datatype))
			return false;
	}
	return true;
}

/* Returns the size of the request, or 0 if it makes no sense. */
static size_t parse(const struct npu_frame *frame, const void *payload,
		    struct npu_access_request *request)
{
	size_t size = npu_access_request_size(0), len = 0;

	if (frame->len < size)
		return 0;
	memcpy(request, payload, size);
	size = npu_access_request_size(request->segment_count);
	if (request->kind > NPU_ACCESS_ATOMIC ||
	    request->segment_count > NPU_IOV_LIMIT || frame->len < size ||
	    !frame->tag)
		return 0;
	for (size_t i = 0; i < request->segment_count;
	     len += request->segments[i++].len) {
		memcpy(&request->segments[i],
		       (const char *) payload + npu_access_request_size(i),
		       sizeof(request->segments[i]));
		if (request->segments[i].len > NPU_MAX_MSG_SIZE - len)
			return 0;
	}
	if (request->kind == NPU_ACCESS_ATOMIC &&
	    !atomic_is_valid(request, len))
		return 0;
	return frame->len == size ||
			       frame->len - size ==
				       npu_access_input_len(request, len) ?
		       size :
		       0;
}

static void target_init(struct npu_op *op, const struct npu_frame *frame)
{
	op->flags = frame->flags;
	op->data = frame->data;
	op->target.is_private = true;
	op->target.answer_len = 0;
	memset(op->target.slices, 0, sizeof(op->target.slices));
	memset(op->target.counters, 0, sizeof(op->target.counters));
	npu_buf_clear(&op->target.memory);
	npu_list_init(&op->target.incoming);
	npu_list_append(&domain_of(op)->serving, &op->target.serving);
}

static NPU_NOINLINE int start_serving(struct npu_peer *peer,
				      const struct npu_frame *frame,
				      const struct npu_access_request *request,
				      const char *input)
{
	struct npu_cq *cq = peer->ep->rx.cq;
	size_t size = npu_access_request_size(request->segment_count),
	       input_len;
	struct npu_op *op;
	int ret;

	if (frame->flags & NPU_FRAME_CQ_DATA && cq &&
	    npu_cq_count(cq) >= npu_max(cq->size, UNREAD_ENTRIES_MAX) &&
	    !npu_peer_has_gone(peer))
		return -FI_EAGAIN;
	op = npu_op_new(peer, &target_class);
	if (!op)
		return -FI_EAGAIN;
	target_init(op, frame);
	memcpy(&op->target.request, request, size);
	ret = find_memory(op);
	op->flags |= NPU_FRAME_UNCOUNTED;
	/* That the region has closed since changes nothing about what was done.
	 */
	if (frame->flags & NPU_FRAME_MOVED)
		return npu_op_done(op);
	op->peer_id = frame->tag;
	input_len = npu_access_input_len(&op->target.request,
					 op->target.memory.len);
	if (!ret)
		ret = serve(op, frame->len - size == input_len ? input : NULL,
			    input_len);
	if (ret)
		npu_op_end(op, ret);
	return 0;
}

int npu_on_access(struct npu_peer *peer, const struct npu_frame *frame,
		  const void *payload)
{
	struct npu_access_request request;
	size_t size = parse(frame, payload, &request);
	const char *input = (const char *) payload + size;

	if (!size)
		return -EPROTO;
	return npu_express_serve(peer, frame, &request, input) ?
		       0 :
		       start_serving(peer, frame, &request, input);
}

struct npu_op *npu_target_find(struct npu_peer *peer, uint64_t id)
{
	struct npu_op *op;

	npu_list_foreach (op, &peer->incoming, target.incoming) {
		if (op->peer_id == id && op->takes_data && !op->ended)
			return op;
	}
	return NULL;
}

int npu_on_access_data(struct npu_peer *peer, const struct npu_frame *frame,
		       const void *payload)
{
	struct npu_op *op = npu_target_find(peer, frame->tag);

	if (op && frame->len)
		return npu_stream_in(op, frame, payload);
	if (op)
		npu_op_end(op, -FI_ECANCELED);
	return 0;
}

/* A share that is refused is left to the initiator, whose own checks decide. */
int npu_on_access_share(struct npu_peer *peer, const struct npu_frame *frame,
			const void *payload)
{
	bool writes = frame->flags & NPU_FRAME_WRITES;
	struct npu_ready_to_send share;
	struct npu_slice_info slice;
	char *addr;

	if (!npu_ready_to_send_is_valid(frame, payload))
		return -EPROTO;
	memcpy(&share, payload, frame->len);
	if (npu_slice_check(
		    &peer->ep->memory, frame->tag, frame->data, share.len,
		    writes ? FI_REMOTE_WRITE : FI_REMOTE_READ, &slice, &addr) ||
	    slice.memory != NPU_MEM_HOST)
		return 0;
	npu_source_copy_share(
		&peer->memory, &share.source, share.id,
		&(struct npu_move){.kind = writes ? NPU_MOVE_GET : NPU_MOVE_PUT,
				   .len = share.len,
				   .total = share.len,
				   .buf = addr,
				   .memory = NPU_MEM_HOST});
	return 0;
}

void npu_target_abort(struct npu_domain *domain, uint64_t slice)
{
	struct npu_op *op;

	npu_list_foreach_safe (op, &domain->serving, target.serving) {
		for (size_t i = 0; i < op->target.request.segment_count; i++) {
			if (op->target.slices[i] == slice) {
				/* An answer that waits for memory points into
				 * the region. */
				op->job.fault.err = -FI_ENOKEY;
				npu_op_end(op, -FI_ENOKEY);
				break;
			}
		}
	}
}
