/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A peer's atomic, by the CPU, the device or the engine that owns its words. */
#include "proto/target.h"
#include "util/system.h"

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

int npu_target_apply(const struct npu_target_service *service,
		     const char *input, char *results, struct npu_fault *fault)
{
	const struct npu_buf *memory = &service->memory;
	struct npu_atomic atomic;
	struct npu_piece piece;
	int ret = 0;

	npu_target_apply_burst(service->conn->worker);
	for (size_t done = 0; done < memory->len && !ret; done += piece.len) {
		piece = npu_buf_piece(memory, done, SIZE_MAX);
		atomic = npu_access_atomic(&service->header, memory->len, done,
					   piece.len, input, results);
		if (npu_target_is_left_to_engine(service, piece))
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
