/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The target of RMA and atomics that come as frames. target.c checks each and
 * does the short ones at once, target_steps.c does those that need a request,
 * and target_atomic.c applies atomics for both.
 */
#ifndef NPU_PROTO_TARGET_H
#define NPU_PROTO_TARGET_H

#include "core/request.h"
#include "proto/access.h"
#include "proto/device_atomic.h"

/* A peer's access. It is on the stack, unless it takes several steps. */
struct npu_target_service {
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

extern struct npu_protocol npu_target_protocol;
extern struct npu_protocol npu_target_steps_protocol;

/* Its request has been reserved. input is NULL if it is still to come. */
void npu_target_serve_in_steps(const struct npu_target_service *service,
			       const char *input);

/* Does a whole atomic. results has room for whatever it reads. */
int npu_target_apply(const struct npu_target_service *service,
		     const char *input, char *results, struct npu_fault *fault);

/* Atomics on device memory that have come, and are yet to be applied. */
static inline struct npu_list *npu_target_burst(const struct npu_worker *worker)
{
	return npu_worker_state(worker, &npu_target_protocol);
}

/* Whatever else applies an atomic calls this first, which keeps their order. */
NPU_INLINE void npu_target_apply_burst(struct npu_worker *worker)
{
	struct npu_list *burst = npu_target_burst(worker);

	if (npu_unlikely(!npu_list_empty(burst)))
		npu_device_atomics_apply(burst);
}

NPU_INLINE bool
npu_target_is_left_to_engine(const struct npu_target_service *service,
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

/* The bytes that come with an access of len bytes. */
NPU_INLINE size_t npu_target_input_len(const struct npu_access_header *header,
				       size_t len)
{
	if (!(npu_access_rights(header) & FI_REMOTE_WRITE))
		return 0;
	return header->kind == NPU_ACCESS_ATOMIC &&
			       header->form == NPU_ATOMIC_COMPARE ?
		       2 * len :
		       len;
}

static inline int
npu_target_write_entry(const struct npu_target_service *service,
		       struct npu_cq *cq)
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
NPU_INLINE int npu_target_report(struct npu_target_service *service,
				 const struct npu_fault *fault,
				 const void *answer, size_t len)
{
	struct npu_conn *conn = service->conn;
	struct npu_worker *worker = conn->worker;
	struct npu_ctl *ctl = worker->domain->ctl;
	int ret = 0;

	if (!service->is_counted &&
	    (!fault->err || npu_access_counts_as_error(fault->err))) {
		if (!fault->err && service->has_data && worker->rx_cq &&
		    npu_target_write_entry(service, worker->rx_cq))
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

#endif /* NPU_PROTO_TARGET_H */
