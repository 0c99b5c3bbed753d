/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The target of RMA and atomics that come as frames. */
#include "proto/access.h"
#include "proto/device_atomic.h"
#include "proto/pinned.h"
#include "proto/split.h"
#include "util/system.h"

/* The initiator has one write and one atomic under way, and may have given up
 * on some. */
#define INCOMING_MAX 64
/* Entries for CQ data answer to no call of the application's, so something must
 * bound them. */
#define UNREAD_ENTRIES_MAX 65536

/* A peer's access. It is on the stack, unless it takes several steps. */
struct service {
	struct npu_conn *conn;
	uint64_t id; /* the initiator's; 0 if no answer is due */
	uint64_t data;
	bool has_data;
	bool is_counted; /* or it was refused, and counts for nothing */
	bool is_private; /* no peer can map any of it */
	struct npu_access_header header;
	uint64_t slices[NPU_IOV_LIMIT];
	uint32_t counters[NPU_IOV_LIMIT];
	struct npu_buf memory;
};

struct long_service {
	struct npu_transfer transfer;
	struct service service;
	bool answers_in_one; /* with the transfer's buffer */
	struct npu_list
		incoming; /* in its connection's, until its input is in */
	struct npu_list serving; /* in its worker's */
	struct npu_device_atomic on_device; /* in its worker's burst */
};

struct worker_state {
	struct npu_list serving;
	/* Atomics on device memory that have come, and are yet to be applied.
	 */
	struct npu_list burst;
};

static struct long_service *long_of(struct npu_request *req)
{
	return (struct long_service *) req;
}

static struct npu_list *incoming_of(const struct npu_conn *conn)
{
	return npu_conn_state(conn, &npu_target_protocol);
}

static struct worker_state *state_of(const struct npu_worker *worker)
{
	return npu_worker_state(worker, &npu_target_protocol);
}

/* The bytes that come with an access of len bytes. */
NPU_INLINE size_t input_len(const struct npu_access_header *header, size_t len)
{
	if (!(npu_access_rights(header) & FI_REMOTE_WRITE))
		return 0;
	return header->kind == NPU_ACCESS_ATOMIC &&
			       header->form == NPU_ATOMIC_COMPARE ?
		       2 * len :
		       len;
}

static int write_entry(const struct service *service, struct npu_cq *cq)
{
	const struct npu_access_header *header = &service->header;
	struct fi_cq_tagged_entry entry = {
		.flags = FI_REMOTE_CQ_DATA |
			 (header->kind == NPU_ACCESS_ATOMIC ? FI_ATOMIC :
							      FI_RMA) |
			 (npu_access_is_read(header) ? FI_REMOTE_READ :
						       FI_REMOTE_WRITE),
		.len = npu_access_len(header),
		.data = service->data,
	};

	return npu_cq_write(cq, &entry, service->conn->index);
}

/* Tells the application, and then the initiator. After -FI_EAGAIN it goes on
 * where it was. */
NPU_INLINE int report(struct service *service, const struct npu_fault *fault,
		      const void *answer, size_t len)
{
	struct npu_conn *conn = service->conn;
	struct npu_worker *worker = conn->worker;
	struct npu_ctl *ctl = worker->domain->ctl;
	int ret = 0;

	if (!service->is_counted &&
	    (!fault->err || npu_access_counts_as_error(fault->err))) {
		if (!fault->err && service->has_data && worker->rx_cq &&
		    write_entry(service, worker->rx_cq))
			return -FI_EAGAIN;
		npu_access_count(ctl, ctl->ctlseg, worker->links.ep.shared,
				 npu_access_rights(&service->header),
				 service->counters,
				 service->header.segment_count, fault->err);
		service->is_counted = true;
	}
	if (service->id && !fault->err && len)
		ret = npu_reply(conn,
				npu_frame_word(NPU_DATA, NPU_FRAME_STREAM, len),
				service->id, 0, answer);
	else if (service->id && !fault->err)
		ret = npu_reply(conn, npu_frame_word(NPU_FIN, 0, 0),
				service->id, 0, NULL);
	else if (service->id)
		ret = npu_reply_fault(conn, service->id, fault);
	return ret ? -FI_EAGAIN : 0;
}

static void job_has_no_waiter(struct npu_job *job)
{
}

/* The owner of such words is the engine, here as for every peer. */
static int apply_by_engine(struct npu_hybm_worker *worker,
			   const struct npu_atomic *atomic,
			   struct npu_piece piece, struct npu_fault *fault)
{
	struct npu_move move = {.kind = NPU_MOVE_ATOMIC,
				.total = piece.len,
				.device = piece.device,
				.op = atomic->op,
				.datatype = atomic->datatype};
	struct npu_job job = {.done = job_has_no_waiter};
	unsigned int tries = 0;
	ssize_t ret = 0;

	if (!piece.device || atomic->result ||
	    !npu_hybm_atomic_count(worker->hybm, atomic->op, atomic->datatype,
				   false))
		return NPU_REFUSE(-FI_EOPNOTSUPP, FI_LOG_EP_DATA,
				  "with FI_NPU_ATOMICS=engine, a peer's atomic "
				  "must come by the engine\n");
	while (job.pending ||
	       (move.offset < piece.len && (ret >= 0 || ret == -FI_EAGAIN))) {
		if (!job.pending) {
			move.buf = (char *) atomic->operand + move.offset;
			move.len = piece.len - move.offset;
			ret = npu_hybm_move_within(worker, piece.addr, &move,
						   &job);
			move.offset += ret > 0 ? (size_t) ret : 0;
		}
		npu_hybm_progress(worker);
		npu_backoff(&tries);
	}
	*fault = job.fault;
	return ret < 0 ? (int) ret : fault->err;
}

static NPU_NOINLINE int apply_on_device(const struct npu_atomic *atomic,
					struct npu_piece piece,
					struct npu_fault *fault)
{
	struct npu_device_atomic one = {
		.atomic = *atomic, .piece = piece, .fault = fault};
	struct npu_list alone;

	npu_list_init(&alone);
	npu_list_append(&alone, &one.entry);
	npu_device_atomics_apply(&alone);
	return fault->err;
}

/* Whatever else applies an atomic calls this first, which keeps their order. */
NPU_INLINE void apply_burst(struct npu_worker *worker)
{
	struct npu_list *burst = &state_of(worker)->burst;

	if (npu_unlikely(!npu_list_empty(burst)))
		npu_device_atomics_apply(burst);
}

NPU_INLINE bool is_left_to_engine(const struct service *service,
				  struct npu_piece piece)
{
	struct npu_hybm *hybm = service->conn->memory.hybm;
	unsigned int datatype = service->header.datatype;
	const struct npu_slice_info *slice;

	if (hybm->options->atomics == NPU_ATOMICS_SAFE ||
	    !npu_hybm_atomic_engine(hybm, datatype, piece.memory) ||
	    !npu_atomic_is_aligned(datatype, (uintptr_t) piece.addr))
		return false;
	/* No engine is given a region that is reached by its addresses. */
	for (size_t i = 0; i < service->header.segment_count; i++) {
		slice = &npu_table_record(hybm->table, service->slices[i])
				 ->info;
		if ((uintptr_t) piece.addr - slice->addr < slice->len)
			return !slice->by_address;
	}
	return true;
}

static int apply(const struct service *service, const char *input,
		 char *results, struct npu_fault *fault)
{
	const struct npu_buf *memory = &service->memory;
	struct npu_atomic atomic;
	struct npu_piece piece;
	int ret = 0;

	apply_burst(service->conn->worker);
	for (size_t done = 0; done < memory->len && !ret; done += piece.len) {
		piece = npu_buf_piece(memory, done, SIZE_MAX);
		atomic = npu_access_atomic(&service->header, memory->len, done,
					   piece.len, input, results);
		if (is_left_to_engine(service, piece))
			ret = apply_by_engine(&service->conn->worker->memory,
					      &atomic, piece, fault);
		else if (piece.device)
			ret = apply_on_device(&atomic, piece, fault);
		else
			npu_atomic_apply_as_owner(&atomic, piece.addr,
						  service->is_private);
	}
	return ret;
}

/* Does the whole access. results has room for whatever it reads. */
NPU_INLINE int perform(const struct service *service, const char *input,
		       char *results, struct npu_fault *fault)
{
	const struct npu_buf *memory = &service->memory;

	switch (service->header.kind) {
	case NPU_ACCESS_READ:
		return npu_buf_read(memory, results, memory->len, fault);
	case NPU_ACCESS_WRITE:
		return npu_buf_write(memory, input, memory->len, fault);
	default:
		return apply(service, input, results, fault);
	}
}

static int conclude(struct npu_request *req, struct npu_completion *completion)
{
	struct long_service *self = long_of(req);
	const struct iovec *answer = self->transfer.buf.iov;

	return self->answers_in_one ?
		       report(&self->service, &req->job.fault, answer->iov_base,
			      answer->iov_len) :
		       report(&self->service, &req->job.fault, NULL, 0);
}

static void release(struct npu_request *req)
{
	npu_list_remove(&long_of(req)->incoming);
	npu_list_remove(&long_of(req)->serving);
}

/* An atomic that has come whole is applied, even if its peer has gone since. */
static void stop(struct npu_request *req)
{
	struct npu_list *entry = &long_of(req)->on_device.entry;

	if (req->job.fault.err)
		npu_list_detach(entry);
	else if (!npu_list_empty(entry))
		apply_burst(req->conn->worker);
	npu_transfer_stop(req);
}

static const struct npu_request_ops service_ops = {
	.stop = stop,
	.conclude = conclude,
	.release = release,
};

static int step_answer(struct npu_request *req)
{
	struct long_service *self = long_of(req);
	int ret = npu_transfer_send(&self->transfer, NPU_DATA, self->service.id,
				    0);

	if (ret)
		return ret;
	self->service.id = 0;
	return npu_request_done(req);
}

static int step_answer_in_one(struct npu_request *req)
{
	struct npu_transfer *transfer = npu_transfer_of(req);
	struct npu_buf view;
	int ret = 0;

	if (transfer->buf.on_device) {
		ret = npu_pinned_view(transfer, &view);
		if (ret)
			return ret;
		npu_buf_assign(&transfer->buf, &view);
	}
	if (transfer->stage || !npu_buf_is_plain(&transfer->buf))
		ret = npu_transfer_copy_buf(transfer);
	long_of(req)->answers_in_one = true;
	return ret ?: npu_request_done(req);
}

/* Sends its buffer back. One frame goes with the report, after the counters. */
static int answer(struct long_service *self)
{
	struct npu_transfer *transfer = &self->transfer;

	transfer->len = transfer->buf.len;
	transfer->done = 0;
	npu_pinned_allow_read_ahead(transfer);
	if (transfer->len > NPU_EAGER_SIZE)
		npu_request_queue(&transfer->req, NPU_Q_STREAM, step_answer);
	else if (transfer->buf.on_device)
		npu_request_queue(&transfer->req, NPU_Q_DEVICE,
				  step_answer_in_one);
	else
		return step_answer_in_one(&transfer->req);
	return 0;
}

/* An atomic's copy has its input, and then room for its results. */
static char *results_of(const struct long_service *self)
{
	return self->transfer.req.copy +
	       input_len(&self->service.header, self->service.memory.len);
}

static int answer_atomic(struct long_service *self)
{
	if (!npu_access_is_read(&self->service.header))
		return npu_request_done(&self->transfer.req);
	npu_buf_set(&self->transfer.buf, results_of(self),
		    self->service.memory.len, NULL, NULL);
	return answer(self);
}

static int step_burst(struct npu_request *req)
{
	if (!npu_list_empty(&long_of(req)->on_device.entry))
		apply_burst(req->conn->worker);
	return req->job.fault.err ?: answer_atomic(long_of(req));
}

/* Lets the links deliver the frames that came with its own. */
static int step_await_burst(struct npu_request *req)
{
	req->step = step_burst;
	return -FI_EAGAIN;
}

static void join_burst(struct long_service *self, struct npu_piece piece)
{
	const struct service *service = &self->service;
	struct npu_request *req = &self->transfer.req;
	struct npu_worker *worker = req->conn->worker;

	self->on_device = (struct npu_device_atomic){
		.atomic = npu_access_atomic(&service->header, piece.len, 0,
					    piece.len, req->copy,
					    results_of(self)),
		.piece = piece,
		.region = npu_region_around(worker, service->slices[0], piece),
		.fault = &req->job.fault,
	};
	npu_list_append(&state_of(worker)->burst, &self->on_device.entry);
	req->succeeded = !npu_access_is_read(&service->header);
	npu_request_queue(req, NPU_Q_DEVICE,
			  npu_list_empty(&req->conn->queues[NPU_Q_DEVICE]) ?
				  step_await_burst :
				  step_burst);
}

/* The input is in its copy, or lasts only for this call. */
static int apply_and_answer(struct long_service *self, const char *input)
{
	const struct service *service = &self->service;
	const struct npu_buf *memory = &service->memory;
	struct npu_request *req = &self->transfer.req;

	if (memory->count != 1 || !memory->on_device ||
	    is_left_to_engine(service, npu_buf_piece(memory, 0, SIZE_MAX)))
		return apply(service, input, results_of(self), &req->job.fault) ?:
			       answer_atomic(self);
	if (input != req->copy)
		npu_copy(req->copy, input,
			 input_len(&service->header, memory->len));
	join_burst(self, npu_buf_piece(memory, 0, SIZE_MAX));
	return 0;
}

static int input_arrived(struct npu_request *req)
{
	struct long_service *self = long_of(req);

	npu_list_detach(&self->incoming);
	return self->service.header.kind == NPU_ACCESS_ATOMIC ?
		       apply_and_answer(self, req->copy) :
		       npu_request_done(req);
}

static int await_input(struct long_service *self)
{
	struct npu_list *incoming = incoming_of(self->service.conn);
	struct long_service *other;
	size_t waiting = 0;

	/* Some may only be waiting for the device by now. */
	npu_list_foreach_safe (other, incoming, incoming) {
		if (other->transfer.filled)
			waiting++;
		else
			npu_list_detach(&other->incoming);
	}
	if (waiting >= INCOMING_MAX)
		return -EPROTO;
	self->transfer.len = self->transfer.buf.len;
	self->transfer.filled = input_arrived;
	npu_list_append(incoming, &self->incoming);
	return 0;
}

/* input is NULL if it is still to come. */
static int begin(struct long_service *self, const char *input)
{
	const struct npu_access_header *header = &self->service.header;
	size_t len = self->service.memory.len,
	       input_size = input_len(header, len);
	struct npu_request *req = &self->transfer.req;
	int ret;

	if (header->kind != NPU_ACCESS_ATOMIC) {
		npu_buf_assign(&self->transfer.buf, &self->service.memory);
		self->transfer.buf.desc = self->service.slices[0];
		if (header->kind == NPU_ACCESS_READ)
			return answer(self);
		if (!input)
			return await_input(self);
		self->transfer.len = len;
		npu_transfer_fill(&self->transfer, input, npu_request_done);
		return 0;
	}
	ret = npu_request_alloc_copy(
		req, input_size + (npu_access_is_read(header) ? len : 0));
	if (ret || input)
		return ret ?: apply_and_answer(self, input);
	npu_buf_set(&self->transfer.buf, req->copy, input_size, NULL, NULL);
	return await_input(self);
}

/* Copies only the segments in use. */
static void service_assign(struct service *to, const struct service *from)
{
	memcpy(to, from, offsetof(struct service, header));
	npu_access_header_assign(&to->header, &from->header);
	for (size_t i = 0; i < from->header.segment_count; i++) {
		to->slices[i] = from->slices[i];
		to->counters[i] = from->counters[i];
	}
	npu_buf_assign(&to->memory, &from->memory);
}

/* Its request has been reserved. */
static NPU_NOINLINE void serve_in_steps(const struct service *service,
					const char *input)
{
	struct long_service *self =
		npu_request_new(service->conn, &service_ops);
	int ret;

	npu_transfer_init(&self->transfer);
	service_assign(&self->service, service);
	self->answers_in_one = false;
	npu_list_init(&self->incoming);
	npu_list_init(&self->on_device.entry);
	npu_list_append(&state_of(service->conn->worker)->serving,
			&self->serving);
	ret = begin(self, input);
	if (ret)
		npu_request_end(&self->transfer.req, ret);
}

/* Checks every segment before any byte moves. */
static int find_memory(struct service *service)
{
	const struct npu_access_header *header = &service->header;
	const struct fi_rma_iov *segment = header->segments;
	struct npu_worker *worker = service->conn->worker;
	struct npu_slice_info slice;
	char *addr;
	int ret;

	service->is_private = true;
	npu_buf_clear(&service->memory);
	for (size_t i = 0; i < header->segment_count; i++) {
		ret = npu_slice_check(&worker->memory, segment[i].key,
				      segment[i].addr, segment[i].len,
				      npu_access_rights(header), &slice, &addr);
		if (ret) {
			/* Data that an engine has moved is still counted. */
			memset(&service->counters[i], 0,
			       (NPU_IOV_LIMIT - i) * sizeof(uint32_t));
			return ret;
		}
		service->slices[i] = slice.id;
		service->counters[i] = slice.counter;
		service->is_private &= slice.is_private;
		if (segment[i].len)
			npu_buf_append(
				&service->memory, addr, segment[i].len,
				slice.memory == NPU_MEM_HOST ?
					NULL :
					npu_slice_device_of(&worker->memory,
							    slice.id, addr,
							    segment[i].len));
	}
	return 0;
}

static bool atomic_is_valid(const struct npu_access_header *header, size_t len)
{
	if (header->form > NPU_ATOMIC_COMPARE ||
	    !npu_atomic_valid(header->form, header->op, header->datatype) ||
	    len > NPU_ATOMIC_SIZE)
		return false;
	for (size_t i = 0; i < header->segment_count; i++) {
		if (header->segments[i].len &
		    (npu_datatype_size(header->datatype) - 1))
			return false;
	}
	return true;
}

/* Sets *input to what follows the header, or to NULL if that is still to come.
 * False if the frame makes no sense. */
static bool parse(const struct npu_frame *frame, const char *payload,
		  struct npu_access_header *header, const char **input)
{
	size_t size = npu_access_header_size(0), len = 0;

	if (frame->len < size || !frame->tag)
		return false;
	memcpy(header, payload, size);
	size = npu_access_header_size(header->segment_count);
	if (header->kind > NPU_ACCESS_ATOMIC ||
	    header->segment_count > NPU_IOV_LIMIT || frame->len < size)
		return false;
	for (size_t i = 0; i < header->segment_count;
	     len += header->segments[i++].len) {
		memcpy(&header->segments[i],
		       payload + npu_access_header_size(i),
		       sizeof(header->segments[i]));
		if (header->segments[i].len > NPU_MAX_MSG_SIZE - len)
			return false;
	}
	if (header->kind == NPU_ACCESS_ATOMIC && !atomic_is_valid(header, len))
		return false;
	*input = frame->len - size == input_len(header, len) ? payload + size :
							       NULL;
	return *input || frame->len == size;
}

static bool has_room_for_entry(const struct npu_conn *conn)
{
	struct npu_cq *cq = conn->worker->rx_cq;

	return !cq ||
	       ((npu_cq_count(cq) < npu_max(cq->size, UNREAD_ENTRIES_MAX) ||
		 npu_conn_has_gone(conn)) &&
		!npu_cq_reserve(cq));
}

/* With an entry and a request in reserve, a short answer cannot be lost. */
static int on_access(struct npu_conn *conn, const struct npu_frame *frame,
		     const void *payload)
{
	char results[NPU_REQUEST_INLINE];
	struct service service;
	struct npu_fault fault;
	const char *input;
	size_t len = 0;
	int ret;

	if (!parse(frame, payload, &service.header, &input))
		return -EPROTO;
	service.conn = conn;
	service.id = frame->tag;
	service.data = frame->data;
	service.has_data = frame->flags & NPU_FRAME_CQ_DATA;
	if ((service.has_data && !has_room_for_entry(conn)) ||
	    !npu_request_reserve(conn->worker))
		return npu_conn_stall(conn);
	npu_fault_clear(&fault);
	ret = find_memory(&service);
	service.is_counted = ret;
	if (frame->flags & NPU_FRAME_FAILED) {
		service.id = 0;
		ret = -FI_EIO;
	} else if (frame->flags & NPU_FRAME_MOVED) {
		/* That the region has closed since undoes nothing. */
		service.id = 0;
		service.is_counted = false;
		ret = 0;
	} else if (!ret) {
		len = npu_access_is_read(&service.header) ? service.memory.len :
							    0;
		if (!input || len > sizeof(results) ||
		    service.memory.on_device) {
			serve_in_steps(&service, input);
			return 0;
		}
		ret = perform(&service, input, results, &fault);
	}
	if (!fault.err)
		fault.err = ret;
	report(&service, &fault, results, len);
	return 0;
}

static struct npu_request *find_incoming(struct npu_conn *conn, uint64_t id)
{
	struct long_service *self;

	npu_list_foreach (self, incoming_of(conn), incoming) {
		if (self->service.id == id && self->transfer.filled &&
		    self->transfer.req.state != NPU_REQ_ENDED)
			return &self->transfer.req;
	}
	return NULL;
}

static int on_input(struct npu_conn *conn, const struct npu_frame *frame,
		    const void *payload)
{
	struct npu_request *req = find_incoming(conn, frame->tag);

	if (req && frame->len)
		return npu_transfer_take(req, frame, payload);
	if (req)
		npu_request_end(req, -FI_ECANCELED);
	return 0;
}

static void *place_input(struct npu_conn *conn, const struct npu_frame *frame,
			 size_t *len)
{
	struct npu_request *req = find_incoming(conn, frame->tag);

	return req ? npu_transfer_place(req, frame, len) : NULL;
}

/* An offer that is refused is left to the initiator, whose own checks decide.
 */
static int on_split(struct npu_conn *conn, const struct npu_frame *frame,
		    const void *payload)
{
	bool writes = frame->flags & NPU_FRAME_WRITES;
	struct npu_slice_info slice;
	struct npu_rts offer;
	char *addr;

	if (!npu_rts_parse(&offer, frame, payload))
		return -EPROTO;
	if (npu_slice_check(
		    &conn->worker->memory, frame->tag, frame->data, offer.len,
		    writes ? FI_REMOTE_WRITE : FI_REMOTE_READ, &slice, &addr) ||
	    slice.memory != NPU_MEM_HOST)
		return 0;
	/* So that the initiator goes on offering, now that we poll. */
	if (!npu_split_help(conn, &offer, writes ? NPU_MOVE_GET : NPU_MOVE_PUT,
			    addr, offer.len) &&
	    conn->tx)
		npu_conn_send(conn, npu_frame_word(NPU_ACCESS_LEFT, 0, 0), 0, 0,
			      NULL);
	return 0;
}

static int abort_on_slice(struct npu_worker *worker, void *slice)
{
	struct long_service *self;

	npu_list_foreach_safe (self, &state_of(worker)->serving, serving) {
		for (size_t i = 0; i < self->service.header.segment_count;
		     i++) {
			if (self->service.slices[i] != *(uint64_t *) slice)
				continue;
			/* Even one that has ended may point into the region. */
			self->transfer.req.job.fault.err = -FI_ENOKEY;
			npu_request_end(&self->transfer.req, -FI_ENOKEY);
			break;
		}
	}
	return 0;
}

void npu_target_abort(struct npu_domain *domain, uint64_t slice)
{
	npu_domain_visit(domain, abort_on_slice, &slice);
}

static void init_conn(struct npu_conn *conn)
{
	npu_list_init(incoming_of(conn));
}

static void init_worker(struct npu_worker *worker)
{
	npu_list_init(&state_of(worker)->serving);
	npu_list_init(&state_of(worker)->burst);
}

struct npu_protocol npu_target_protocol = {
	.frames =
		(const struct npu_frame_ops[]){
			{NPU_ACCESS, on_access, NULL},
			{NPU_ACCESS_DATA, on_input, place_input},
			{NPU_ACCESS_SPLIT, on_split, NULL},
			{0},
		},
	.request_size = sizeof(struct long_service),
	.conn_size = sizeof(struct npu_list),
	.worker_size = sizeof(struct worker_state),
	.init_conn = init_conn,
	.init_worker = init_worker,
};
