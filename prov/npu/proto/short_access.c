/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "proto/short_access.h"
#include "util/chooser.h"
#include "util/system.h"

#define SMALLEST_CLASS 64
#define SIZE_CLASSES   9
#define TIME_ONE_IN    16
/* A target that answers this many times slower than the kernel is computing. */
#define NOT_POLLING 64

_Static_assert(SMALLEST_CLASS << (SIZE_CLASSES - 1) == NPU_EAGER_SIZE,
	       "every length that fits a frame has a class");

enum way {
	BY_FRAME,
	BY_KERNEL,
	WAYS
};

struct worker_state {
	struct npu_chooser choosers[2][SIZE_CLASSES]; /* for reads, writes */
};

struct npu_protocol npu_short_access_protocol = {
	.worker_size = sizeof(struct worker_state),
};

static struct worker_state *state_of(const struct npu_conn *conn)
{
	return npu_worker_state(conn->worker, &npu_short_access_protocol);
}

static bool copy(struct npu_conn *conn, const struct npu_access *call)
{
	const struct npu_transmit *transmit = &call->transmit;
	const struct fi_rma_iov *segment = call->header.segments;
	uint64_t rights = npu_access_rights(&call->header);
	struct npu_import *import = conn->memory.recent;
	struct npu_move move = {.kind = rights & FI_REMOTE_READ ? NPU_MOVE_GET :
								  NPU_MOVE_PUT,
				.offset = segment->addr - import->info.origin,
				.len = segment->len,
				.buf = call->buf.iov[0].iov_base};
	struct npu_completion completion;

	if ((import->info.access & rights) != rights ||
	    !npu_range_fits(move.offset, move.len, import->info.len) ||
	    !npu_import_copy(import, &move))
		return false;
	npu_fence(memory_order_seq_cst);
	npu_access_count(conn->worker->domain->ctl, conn->memory.ctlseg,
			 conn->memory.ep, rights, &import->info.counter, 1,
			 false);
	completion = npu_tx_completion(transmit->flags, transmit->context);
	npu_report_success(conn->worker, &completion);
	return true;
}

static bool pick_and_time(struct npu_conn *conn, const struct npu_access *call,
			  struct npu_chooser *chooser)
{
	struct npu_initiator_conn *state = npu_initiator_conn(conn);
	uint64_t began;

	if (npu_chooser_pick(chooser, WAYS) == BY_FRAME) {
		state->timing = chooser;
		state->timed_since = npu_now_ns();
		return false;
	}
	began = npu_now_ns();
	if (!copy(conn, call))
		return false;
	npu_chooser_note(chooser, BY_KERNEL, npu_now_ns() - began);
	return true;
}

bool npu_short_access_try(struct npu_conn *conn, const struct npu_access *call)
{
	const struct npu_transmit *transmit = &call->transmit;
	const struct npu_import *import = conn->memory.recent;
	size_t len = call->buf.len;
	struct npu_chooser *chooser;

	if (call->buf.count != 1 || transmit->callback != npu_report ||
	    transmit->flags & FI_REMOTE_CQ_DATA || import->counted ||
	    !npu_import_is_addressable(import) ||
	    !npu_can_report(conn->worker, transmit->flags))
		return false;
	if (len > NPU_EAGER_SIZE)
		return copy(conn, call);
	chooser = &state_of(conn)
			   ->choosers[call->header.kind == NPU_ACCESS_WRITE]
				     [64 -
				      __builtin_clzll((len - 1) |
						      (SMALLEST_CLASS - 1)) -
				      __builtin_ctz(SMALLEST_CLASS)];
	if (npu_chooser_repeat(chooser, chooser->last, TIME_ONE_IN))
		return chooser->last == BY_KERNEL && copy(conn, call);
	return pick_and_time(conn, call, chooser);
}

/* Accesses that were posted meanwhile have travelled along with it. */
void npu_short_access_note(struct npu_conn *conn)
{
	struct npu_initiator_conn *state = npu_initiator_conn(conn);
	struct npu_chooser *chooser = state->timing;
	uint64_t cost = (npu_now_ns() - state->timed_since) /
			npu_max(conn->request_count, 1);

	state->timing = NULL;
	npu_chooser_note(chooser, BY_FRAME, cost);
	if (chooser->costs[BY_KERNEL] &&
	    cost / NOT_POLLING > chooser->costs[BY_KERNEL])
		npu_chooser_abandon_trial(chooser);
}
