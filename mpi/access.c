/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Puts, gets and accumulates. On a device window they end within the call. */
#include "request.h"
#include "window.h"
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

/* Where an access goes. */
struct remote {
	fi_addr_t addr;
	uint64_t key;
	struct layout layout; /* as offsets in the part */
};

static size_t least(size_t a, size_t b)
{
	return a < b ? a : b;
}

static void copy(struct call *call, const struct remote *remote,
		 struct buffer buffer, bool writes)
{
	struct batch *batch = &call->record->batch;
	struct cursor ours, theirs = {.layout = &remote->layout};
	intptr_t addr, offset;
	struct layout layout;
	size_t len;

	if (!call_lay_out(call, &layout, buffer))
		return;
	ours = (struct cursor){.layout = &layout};
	while (!batch->err && (len = least(cursor_peek(&ours, &addr),
					   cursor_peek(&theirs, &offset)))) {
		POST(batch,
		     writes ? fi_write(fabric.ep, (void *) addr, len, NULL,
				       remote->addr, (uint64_t) offset,
				       remote->key, batch) :
			      fi_read(fabric.ep, (void *) addr, len, NULL,
				      remote->addr, (uint64_t) offset,
				      remote->key, batch));
		cursor_skip(&ours, len);
		cursor_skip(&theirs, len);
	}
	layout_free(&layout);
}

/* Puts an atomic's local buffer in a row on the host. NULL if it has none. */
static char *pack(struct call *call, struct buffer buffer, size_t len,
		  unsigned int flags)
{
	struct layout layout;
	struct stage *stage;

	if (!call_lay_out(call, &layout, buffer))
		return NULL;
	if (layout.len != len)
		call_fail(call, MPI_ERR_TYPE,
			  "the origin and the target differ in size");
	stage = call_add_stage(call, stage_pack(&layout, flags, false));
	return stage ? stage->memory : NULL;
}

/* Replacing and reading need only a type's size. */
static bool find_atomic(MPI_Datatype basic, const struct access *access,
			enum fi_datatype *datatype, enum fi_op *op,
			struct fi_atomic_attr *attr)
{
	size_t size = size_of(1, basic);

	if (access->compare.count)
		*op = FI_CSWAP;
	else if (!find_op(access->op, op))
		return false;
	if (*op >= FI_ATOMIC_READ && size && size <= 16 && !(size & (size - 1)))
		*datatype = size == 16 ? FI_UINT128 :
					 FI_UINT8 + 2 * __builtin_ctzll(size);
	else if (!find_datatype(basic, datatype))
		return false;
	return !fi_query_atomic(fabric.domain, *datatype, *op, attr,
				access->compare.count ? FI_COMPARE_ATOMIC :
				access->result.count  ? FI_FETCH_ATOMIC :
							0);
}

static void accumulate(struct call *call, const struct remote *remote,
		       const struct access *access)
{
	struct cursor theirs = {.layout = &remote->layout};
	struct batch *batch = &call->record->batch;
	char *origin, *result, *compare;
	struct fi_atomic_attr attr;
	enum fi_datatype type;
	intptr_t offset;
	size_t count;
	enum fi_op op;

	if (!find_atomic(remote->layout.basic, access, &type, &op, &attr)) {
		call_fail(call, MPI_ERR_OP,
			  "a window on device memory has no such operation on "
			  "that datatype");
		return;
	}
	origin = pack(call, access->origin, remote->layout.len, STAGE_IN);
	result = pack(call, access->result, remote->layout.len, STAGE_OUT);
	compare = pack(call, access->compare, remote->layout.len, STAGE_IN);
	if (!origin && op != FI_ATOMIC_READ)
		return;
	for (size_t done = 0;
	     !call->err && !batch->err &&
	     (count = least(cursor_peek(&theirs, &offset) / attr.size,
			    attr.count));
	     done += count * attr.size) {
#define TO remote->addr, (uint64_t) offset, remote->key, type, op, batch
		POST(batch,
		     compare ? fi_compare_atomic(fabric.ep, origin, 1, NULL,
						 compare, NULL, result, NULL,
						 TO) :
		     result  ? fi_fetch_atomic(
				       fabric.ep, origin ? origin + done : NULL,
				       count, NULL, result + done, NULL, TO) :
			      fi_atomic(fabric.ep, origin + done, count, NULL,
					TO));
		cursor_skip(&theirs, count * attr.size);
	}
}

/* A get that has completed shows that the lock is ours. */
static void confirm_lock(struct window *window, const struct access *access)
{
	char byte;

	if (!window->is_unconfirmed[access->rank])
		return;
	REAL(Get, &byte, 1, MPI_BYTE, access->rank, 0, 1, MPI_BYTE,
	     access->win);
	REAL(Win_flush, access->rank, access->win);
	window->is_unconfirmed[access->rank] = false;
}

static void serve_access(struct call *call, struct window *window,
			 struct access *access)
{
	const struct part *part = &window->parts[access->rank];
	struct remote remote = {.addr = window->addrs[access->rank],
				.key = part->key};
	intptr_t low, high;

	access->target.addr = (void *) (access->disp * part->unit);
	if (!call_record(call) ||
	    !call_lay_out(call, &remote.layout, access->target))
		return;
	layout_bounds(&remote.layout, &low, &high);
	confirm_lock(window, access);
	if (low < 0 || high > part->size)
		call_fail(call, MPI_ERR_RMA_RANGE,
			  "the target's bytes lie outside its window");
	else if (access->op != MPI_OP_NULL || access->compare.count)
		accumulate(call, &remote, access);
	else
		copy(call, &remote,
		     access->origin.count ? access->origin : access->result,
		     access->origin.count);
	layout_free(&remote.layout);
}

void prepare_access(struct call *call, struct access *access)
{
	struct window *window = window_of(access->win);

	call->win = access->win;
	if (access->op == MPI_NO_OP)
		access->origin.count = 0;
	if (window) {
		call->is_served = true;
		if (access->rank >= 0 && access->rank < window->count)
			serve_access(call, window, access);
		else if (access->rank != MPI_PROC_NULL)
			call_fail(call, MPI_ERR_RANK,
				  "the window has no such rank");
		return;
	}
	if (access->rank == MPI_PROC_NULL)
		return;
	access->origin.addr = call_mirror(call, access->origin, STAGE_IN);
	access->compare.addr = call_mirror(call, access->compare, STAGE_IN);
	access->result.addr =
		call_mirror(call, access->result, STAGE_IN | STAGE_OUT);
	if (call->record && call->form == FORM_EPOCH) {
		call->record->target = access->rank;
		call->then = window_keep_access;
	}
}
