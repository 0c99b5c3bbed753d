/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "access.h"
#include "attachment.h"
#include "request.h"
#include "self.h"
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

/* Each piece in flight takes memory at the provider. */
#define PIECES_MAX 4096

/* Where an access goes. */
struct remote {
	fi_addr_t addr;
	uint64_t control_key;
	struct region region;
	struct layout layout; /* as displacements in bytes */
};

/* An accumulate's local buffers, in a row on the host. NULL if it has none. */
struct operands {
	char *origin, *result, *compare;
};

static void await_room(struct batch *batch)
{
	while (batch->pending >= PIECES_MAX)
		fabric_poll();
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
		offset -= remote->region.base;
		await_room(batch);
		POST(batch,
		     writes ? fi_write(fabric.ep, (void *) addr, len, NULL,
				       remote->addr, (uint64_t) offset,
				       remote->region.key, batch) :
			      fi_read(fabric.ep, (void *) addr, len, NULL,
				      remote->addr, (uint64_t) offset,
				      remote->region.key, batch));
		cursor_skip(&ours, len);
		cursor_skip(&theirs, len);
	}
	layout_free(&layout);
}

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

static void refuse_op(struct call *call)
{
	call_fail(call, MPI_ERR_OP,
		  "there is no such accumulate on that datatype");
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
	if (*op >= FI_ATOMIC_READ && size <= 16 && !(size & (size - 1)))
		*datatype = size == 16 ? FI_UINT128 :
					 FI_UINT8 + 2 * __builtin_ctzll(size);
	return !fi_query_atomic(fabric.domain, *datatype, *op, attr,
				access->compare.count ? FI_COMPARE_ATOMIC :
				access->result.count  ? FI_FETCH_ATOMIC :
							0);
}

static void accumulate_by_atomics(struct call *call,
				  const struct remote *remote,
				  const struct access *access,
				  struct operands local, enum fi_datatype type)
{
	struct cursor theirs = {.layout = &remote->layout};
	struct batch *batch = &call->record->batch;
	struct fi_atomic_attr attr;
	intptr_t offset;
	size_t count;
	enum fi_op op;

	if (!find_atomic(remote->layout.basic, access, &type, &op, &attr)) {
		refuse_op(call);
		return;
	}
	for (size_t done = 0;
	     !batch->err &&
	     (count = least(cursor_peek(&theirs, &offset) / attr.size,
			    attr.count));
	     done += count * attr.size) {
		offset -= remote->region.base;
		await_room(batch);
#define TO remote->addr, (uint64_t) offset, remote->region.key, type, op, batch
		POST(batch,
		     local.compare ?
			     fi_compare_atomic(fabric.ep, local.origin, 1, NULL,
					       local.compare, NULL,
					       local.result, NULL, TO) :
		     local.result ?
			     fi_fetch_atomic(
				     fabric.ep,
				     local.origin ? local.origin + done : NULL,
				     count, NULL, local.result + done, NULL,
				     TO) :
			     fi_atomic(fabric.ep, local.origin + done, count,
				       NULL, TO));
		cursor_skip(&theirs, count * attr.size);
	}
}

/* Returns what the target's lock held before. */
static uint64_t swap_lock(struct call *call, const struct remote *remote,
			  uint64_t value)
{
	struct batch batch = {0};
	uint64_t old = 0;

	POST(&batch,
	     fi_fetch_atomic(fabric.ep, &value, 1, NULL, &old, NULL,
			     remote->addr, offsetof(struct control, lock),
			     remote->control_key, FI_UINT64, FI_ATOMIC_WRITE,
			     &batch));
	batch_wait(&batch);
	call_check(call, batch.err);
	return old;
}

/* MPI_Reduce_local would raise its error, but a reduction of ours returns it.
 */
static void check_reduction(struct call *call, MPI_Op op, MPI_Datatype basic)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	enum fi_op found;
	char in, out;

	/* A communicator takes one collective at a time. */
	pthread_mutex_lock(&lock);
	if (!self_can_reduce())
		call_fail(call, MPI_ERR_OP,
			  "on that datatype and device memory, it needs "
			  "MPI_Init");
	else if (!(op == MPI_MINLOC || op == MPI_MAXLOC ||
		   find_op(op, &found)) ||
		 REAL(Reduce, &in, &out, 0, basic, op, 0, self_comm()))
		refuse_op(call);
	pthread_mutex_unlock(&lock);
}

/* The elements are packed, and a pair may have gaps. */
static void reduce_packed(const char *origin, char *target, size_t len,
			  MPI_Datatype basic, MPI_Op op)
{
	size_t size = size_of(1, basic) ?: 1;
	MPI_Comm self = self_comm();
	max_align_t in[128], inout[128];
	size_t most = sizeof(in) / (size_t) extent_of(basic) * size;

	for (size_t done = 0; done < len; done += most) {
		int part = (int) least(len - done, most),
		    count = part / (int) size;

		REAL(Unpack, origin + done, part, &(int){0}, in, count, basic,
		     self);
		REAL(Unpack, target + done, part, &(int){0}, inout, count,
		     basic, self);
		REAL(Reduce_local, in, inout, count, basic, op);
		REAL(Pack, inout, count, basic, target + done, part, &(int){0},
		     self);
	}
}

/* Returns the target's new bytes, or NULL if it stays as it is. */
static char *apply(const struct layout *layout, MPI_Op op,
		   struct operands local, char *old)
{
	if (local.result)
		memcpy(local.result, old, layout->len);
	if (local.compare)
		return memcmp(local.compare, old, layout->len) ? NULL :
								 local.origin;
	if (op == MPI_REPLACE || op == MPI_NO_OP)
		return local.origin;
	reduce_packed(local.origin, old, layout->len, layout->basic, op);
	return old;
}

/* Only accumulates of one datatype need be atomic among themselves. So those of
 * a type that the provider lacks all take the target's lock. */
static void accumulate_locked(struct call *call, const struct remote *remote,
			      const struct access *access,
			      struct operands local)
{
	struct buffer bytes = {NULL, (MPI_Count) remote->layout.len, MPI_BYTE};
	struct batch *batch = &call->record->batch;
	char *old;

	if (!local.compare && access->op != MPI_REPLACE &&
	    access->op != MPI_NO_OP)
		check_reduction(call, access->op, remote->layout.basic);
	bytes.addr = old = malloc(remote->layout.len);
	call_check(call, old ? 0 : -FI_ENOMEM);
	while (!call->err && swap_lock(call, remote, 1))
		;
	if (old && !call->err) {
		copy(call, remote, bytes, false);
		batch_wait(batch);
		bytes.addr =
			call->err || batch->err ?
				NULL :
				apply(&remote->layout, access->op, local, old);
		if (bytes.addr)
			copy(call, remote, bytes, true);
		batch_wait(batch);
		swap_lock(call, remote, 0);
	}
	free(old);
}

static void accumulate(struct call *call, const struct remote *remote,
		       const struct access *access)
{
	size_t len = remote->layout.len;
	struct operands local = {pack(call, access->origin, len, STAGE_IN),
				 pack(call, access->result, len, STAGE_OUT),
				 pack(call, access->compare, len, STAGE_IN)};
	enum fi_datatype type;

	if (call->err || (!local.origin && access->op != MPI_NO_OP))
		return;
	if (find_datatype(remote->layout.basic, &type))
		accumulate_by_atomics(call, remote, access, local, type);
	else
		accumulate_locked(call, remote, access, local);
}

/* A get that has completed shows that the lock is ours. */
static void confirm_lock(struct window *window, const struct access *access,
			 MPI_Aint word)
{
	char byte;

	if (window->epochs[access->rank] != EPOCH_REQUESTED)
		return;
	REAL(Get, &byte, 1, MPI_BYTE, access->rank, word, 1, MPI_BYTE,
	     access->win);
	REAL(Win_flush, access->rank, access->win);
	window->epochs[access->rank] = EPOCH_OPEN;
}

/* Whether it has bytes that are the provider's. If so, the caller frees the
 * layout. */
static bool locate(struct call *call, const struct window *window,
		   const struct access *access, struct remote *remote)
{
	struct buffer target = access->target;
	const struct part *part;

	if (access->rank < 0 || access->rank >= window->count ||
	    (window->is_dynamic && !has_attachments))
		return false;
	part = &window->parts[access->rank];
	*remote = (struct remote){.addr = window->addrs[access->rank],
				  .control_key = part->control_key,
				  .region = part->region};
	target.addr = (void *) (access->disp * part->unit);
	if (!call_lay_out(call, &remote->layout, target))
		return false;
	if (!window->is_dynamic ||
	    attachment_find(call, window, access->rank, &remote->layout,
			    &remote->region))
		return true;
	layout_free(&remote->layout);
	return false;
}

static void serve_access(struct call *call, const struct remote *remote,
			 const struct access *access)
{
	intptr_t low, high;

	layout_bounds(&remote->layout, &low, &high);
	if (low < remote->region.base ||
	    high - remote->region.base > remote->region.size)
		call_fail(call, MPI_ERR_RMA_RANGE,
			  "the target's bytes lie outside its window, or its "
			  "attached memory");
	else if (access->op != MPI_OP_NULL || access->compare.count)
		accumulate(call, remote, access);
	else
		copy(call, remote,
		     access->origin.count ? access->origin : access->result,
		     access->origin.count);
}

void refuse_device_target(struct call *call, const struct access *access)
{
	struct window *window = window_of(access->win);
	struct remote remote;

	if (!window || !locate(call, window, access, &remote))
		return;
	layout_free(&remote.layout);
	call_fail(call, MPI_ERR_WIN,
		  "this extension takes no window on device memory");
}

/* What the MPI would refuse, if it had the call. */
static void check_access(struct call *call, const struct window *window,
			 const struct access *access)
{
	const struct buffer all[] = {access->origin, access->result,
				     access->target};
	size_t sizes[count_of(all)];

	for (size_t i = 0; i < count_of(all); i++) {
		if (all[i].count < 0)
			call_fail(call, MPI_ERR_COUNT, "a count is negative");
		else if (all[i].count && all[i].type == MPI_DATATYPE_NULL)
			call_fail(call, MPI_ERR_TYPE, "a datatype is null");
		sizes[i] = size_of(all[i].count, all[i].type);
	}
	if (access->takes_op && access->op == MPI_OP_NULL)
		refuse_op(call);
	if (access->op == MPI_OP_NULL && access->rank != MPI_PROC_NULL &&
	    (sizes[0] > sizes[2] ||
	     (access->result.type != MPI_DATATYPE_NULL && sizes[2] > sizes[1])))
		call_fail(call, MPI_ERR_TRUNCATE,
			  "the data is longer than its destination");
	if (access->rank >= 0 && access->rank < window->count &&
	    !window->is_fenced && window->epochs[access->rank] == EPOCH_NONE)
		call_fail(call, MPI_ERR_RMA_SYNC,
			  "no access epoch is open to that rank");
}

void prepare_access(struct call *call, struct access *access)
{
	struct window *window = window_of(access->win);
	struct remote remote;

	call->win = access->win;
	if (access->op == MPI_NO_OP)
		access->origin.count = 0;
	if (window && locate(call, window, access, &remote)) {
		call->is_served = true;
		check_access(call, window, access);
		confirm_lock(window, access, remote.region.word);
		if (!call->err && call_record(call))
			serve_access(call, &remote, access);
		layout_free(&remote.layout);
		return;
	}
	if (window && !window->is_dynamic) {
		call->is_served = true;
		if ((access->rank < 0 && access->rank != MPI_PROC_NULL) ||
		    access->rank >= window->count)
			call_fail(call, MPI_ERR_RANK,
				  "the window has no such rank");
		check_access(call, window, access);
		return;
	}
	if (access->rank == MPI_PROC_NULL)
		return;
	call_stage(call, &access->origin, 1, STAGE_IN);
	call_stage(call, &access->compare, 1, STAGE_IN);
	call_stage(call, &access->result, 1, BOTH_WAYS);
	if (call->record)
		window_keep_access(call, access->rank);
}
