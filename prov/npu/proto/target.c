/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Checks the accesses that come as frames, and does the short ones at once. */
#include "proto/target.h"
#include "proto/split.h"

/* Entries for CQ data answer to no call of the application's, so something must
 * bound them. */
#define UNREAD_ENTRIES_MAX 65536

/* Does the whole access. results has room for whatever it reads. */
NPU_INLINE int perform(const struct npu_target_service *service,
		       const char *input, char *results,
		       struct npu_fault *fault)
{
	const struct npu_buf *memory = &service->memory;

	switch (service->header.kind) {
	case NPU_ACCESS_READ:
		return npu_buf_read(memory, results, memory->len, fault);
	case NPU_ACCESS_WRITE:
		return npu_buf_write(memory, input, memory->len, fault);
	default:
		return npu_target_apply(service, input, results, fault);
	}
}

/* Checks every segment before any byte moves. */
static int find_memory(struct npu_target_service *service)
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
	*input = frame->len - size == npu_target_input_len(header, len) ?
			 payload + size :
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
	struct npu_target_service service;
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
			npu_target_serve_in_steps(&service, input);
			return 0;
		}
		ret = perform(&service, input, results, &fault);
	}
	if (!fault.err)
		fault.err = ret;
	npu_target_report(&service, &fault, results, len);
	return 0;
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

static void init_worker(struct npu_worker *worker)
{
	npu_list_init(npu_target_burst(worker));
}

struct npu_protocol npu_target_protocol = {
	.frames =
		(const struct npu_frame_ops[]){
			{NPU_ACCESS, on_access, NULL},
			{NPU_ACCESS_SPLIT, on_split, NULL},
			{0},
		},
	.worker_size = sizeof(struct npu_list),
	.init_worker = init_worker,
};
