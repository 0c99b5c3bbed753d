/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A peer's access that is long, or of device memory, and so needs a request. */
#include "proto/pinned.h"
#include "proto/target.h"

/* The initiator has one write and one atomic under way, and may have given up
 * on some. */
#define INCOMING_MAX 64

struct long_service {
	struct npu_transfer transfer;
	struct npu_target_service service;
	bool answers_in_one; /* with the transfer's buffer */
	struct npu_list
		incoming; /* in its connection's, until its input is in */
	struct npu_list serving; /* in its worker's */
	struct npu_device_atomic on_device; /* in its worker's burst */
};

static struct long_service *long_of(struct npu_request *req)
{
	return (struct long_service *) req;
}

static struct npu_list *incoming_of(const struct npu_conn *conn)
{
	return npu_conn_state(conn, &npu_target_steps_protocol);
}

static struct npu_list *serving_of(const struct npu_worker *worker)
{
	return npu_worker_state(worker, &npu_target_steps_protocol);
}

static int conclude(struct npu_request *req, struct npu_completion *completion)
{
	struct long_service *self = long_of(req);
	const struct iovec *answer = self->transfer.buf.iov;

	return self->answers_in_one ?
		       npu_target_report(&self->service, &req->job.fault,
					 answer->iov_base, answer->iov_len) :
		       npu_target_report(&self->service, &req->job.fault, NULL,
					 0);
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
		npu_target_apply_burst(req->conn->worker);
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
	       npu_target_input_len(&self->service.header,
				    self->service.memory.len);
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
		npu_target_apply_burst(req->conn->worker);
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
	const struct npu_target_service *service = &self->service;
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
	npu_list_append(npu_target_burst(worker), &self->on_device.entry);
	req->succeeded = !npu_access_is_read(&service->header);
	npu_request_queue(req, NPU_Q_DEVICE,
			  npu_list_empty(&req->conn->queues[NPU_Q_DEVICE]) ?
				  step_await_burst :
				  step_burst);
}

/* The input is in its copy, or lasts only for this call. */
static int apply_and_answer(struct long_service *self, const char *input)
{
	const struct npu_target_service *service = &self->service;
	const struct npu_buf *memory = &service->memory;
	struct npu_request *req = &self->transfer.req;

	if (memory->count != 1 || !memory->on_device ||
	    npu_target_is_left_to_engine(service,
					 npu_buf_piece(memory, 0, SIZE_MAX)))
		return npu_target_apply(service, input, results_of(self), &req->job.fault) ?:
			       answer_atomic(self);
	if (input != req->copy)
		npu_copy(req->copy, input,
			 npu_target_input_len(&service->header, memory->len));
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
	       input_size = npu_target_input_len(header, len);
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
static void service_assign(struct npu_target_service *to,
			   const struct npu_target_service *from)
{
	memcpy(to, from, offsetof(struct npu_target_service, header));
	npu_access_header_assign(&to->header, &from->header);
	for (size_t i = 0; i < from->header.segment_count; i++) {
		to->slices[i] = from->slices[i];
		to->counters[i] = from->counters[i];
	}
	npu_buf_assign(&to->memory, &from->memory);
}

void npu_target_serve_in_steps(const struct npu_target_service *service,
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
	npu_list_append(serving_of(service->conn->worker), &self->serving);
	ret = begin(self, input);
	if (ret)
		npu_request_end(&self->transfer.req, ret);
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

static int abort_on_slice(struct npu_worker *worker, void *slice)
{
	struct long_service *self;

	npu_list_foreach_safe (self, serving_of(worker), serving) {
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
	npu_list_init(serving_of(worker));
}

struct npu_protocol npu_target_steps_protocol = {
	.frames =
		(const struct npu_frame_ops[]){
			{NPU_ACCESS_DATA, on_input, place_input},
			{0},
		},
	.request_size = sizeof(struct long_service),
	.conn_size = sizeof(struct npu_list),
	.worker_size = sizeof(struct npu_list),
	.init_conn = init_conn,
	.init_worker = init_worker,
};
