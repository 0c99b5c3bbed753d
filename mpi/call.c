/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "call.h"
#include "orphan.h"
#include "request.h"
#include <limits.h>

#define LONG_UNIT (1 << 30)
/* A mirror's gaps take addresses, and those between a device and the host may
 * be more than the process has. */
#define GAPS_MAX ((size_t) 1 << 36)

void call_fail(struct call *call, int class, const char *cause)
{
	if (!call->err)
		call->err = make_error(call->name, class, cause);
}

void call_check(struct call *call, int ret)
{
	if (ret)
		call_fail(call,
			  ret == -FI_ENOMEM ? MPI_ERR_NO_MEM : MPI_ERR_OTHER,
			  fabric.strerror(-ret));
}

void call_expect_request(struct call *call, enum form form,
			 MPI_Request *request)
{
	call->form = form;
	call->request = request;
	if (request)
		*request = MPI_REQUEST_NULL;
	else
		call_fail(call, MPI_ERR_ARG, "the request's address is NULL");
}

struct record *call_record(struct call *call)
{
	if (!call->record)
		call->record = record_new(call->name);
	call_check(call, call->record ? 0 : -FI_ENOMEM);
	return call->record;
}

struct stage *call_add_stage(struct call *call, struct stage *stage)
{
	if (!stage)
		call_fail(
			call, MPI_ERR_NO_MEM,
			"there is no room for a host copy of a device buffer");
	if (stage && !call_record(call))
		stage_free(stage);
	if (!stage || !call->record)
		return NULL;
	stage->next = call->record->stages;
	call->record->stages = stage;
	if (stage->flags & STAGE_IN && call->form != FORM_PERSISTENT)
		call_check(call, stage_copy(stage, STAGE_IN, 0, SIZE_MAX));
	return stage;
}

static bool is_usable(struct call *call, struct layout *layout)
{
	call_check(call, layout->has_failed ? -FI_ENOMEM : 0);
	if (layout->len && !call->err)
		return true;
	layout_free(layout);
	return false;
}

bool call_lay_out(struct call *call, struct layout *layout,
		  struct buffer buffer)
{
	*layout = (struct layout){0};
	layout_add(layout, (intptr_t) buffer.addr, buffer.count, buffer.type);
	return is_usable(call, layout);
}

/* Frees the layout unless it has. */
static bool needs_stage(struct layout *layout)
{
	if (layout_has_device(layout))
		return true;
	layout_free(layout);
	return false;
}

static void *mirror(struct call *call, const void *addr, struct layout *layout,
		    unsigned int flags)
{
	struct stage *stage =
		needs_stage(layout) ?
			call_add_stage(call, stage_mirror(layout, flags)) :
			NULL;

	return (void *) ((uintptr_t) addr + (stage ? stage->origin : 0));
}

void *call_mirror(struct call *call, struct buffer buffer, unsigned int flags)
{
	struct layout layout;

	if (is_host(buffer.addr) || !call_lay_out(call, &layout, buffer))
		return buffer.addr;
	return mirror(call, buffer.addr, &layout, flags);
}

/*
 * A type with no gaps for one element of the layout, or MPI_DATATYPE_NULL if a
 * mirror is to do. Only on a communicator can bytes stand for any type.
 */
static MPI_Datatype make_compact_type(const struct call *call,
				      const struct layout *layout,
				      MPI_Datatype type)
{
	MPI_Datatype basic = layout->basic, compact = MPI_DATATYPE_NULL;
	size_t size, count;
	intptr_t low, high;

	layout_bounds(layout, &low, &high);
	if ((size_t) (high - low) < layout->len + GAPS_MAX)
		return MPI_DATATYPE_NULL;
	size = size_of(1, basic);
	if (!size || layout->is_mixed || (MPI_Count) size != extent_of(basic)) {
		if (call->comm == MPI_COMM_NULL)
			return MPI_DATATYPE_NULL;
		basic = MPI_BYTE;
		size = 1;
	}
	count = size_of(1, type) / size;
	if (count <= INT_MAX &&
	    !REAL(Type_contiguous, (int) count, basic, &compact))
		REAL(Type_commit, &compact);
	return compact;
}

void call_stage(struct call *call, struct buffer *buffer, int blocks,
		unsigned int flags)
{
	struct buffer all = {buffer->addr, buffer->count * blocks,
			     buffer->type};
	struct layout layout;
	MPI_Datatype compact;
	struct stage *stage;

	if (is_host(all.addr) || !call_lay_out(call, &layout, all) ||
	    !needs_stage(&layout))
		return;
	compact = make_compact_type(call, &layout, all.type);
	if (compact == MPI_DATATYPE_NULL) {
		buffer->addr = mirror(call, all.addr, &layout, flags);
		return;
	}
	stage = call_add_stage(call, stage_pack(&layout, flags, false));
	if (!stage) {
		REAL(Type_free, &compact);
		return;
	}
	buffer->addr = stage->memory;
	buffer->type = stage->type = compact;
}

void *call_mirror_blocks(struct call *call, const void *addr,
			 struct blocks blocks, unsigned int flags)
{
	struct layout layout = {0};
	MPI_Count unit = 1;

	if (is_host(addr) || !blocks.counts.at || !blocks.displs.at ||
	    (!blocks.types && blocks.type == MPI_DATATYPE_NULL))
		return (void *) addr;
	if (!blocks.types)
		unit = extent_of(blocks.type);
	for (int i = 0; i < blocks.count; i++)
		layout_add(&layout,
			   (intptr_t) addr + number_at(blocks.displs, i) * unit,
			   number_at(blocks.counts, i),
			   blocks.types ? blocks.types[i] : blocks.type);
	return is_usable(call, &layout) ? mirror(call, addr, &layout, flags) :
					  (void *) addr;
}

/* For more bytes than an int can count. */
static MPI_Datatype make_long_type(size_t len)
{
	int lengths[] = {(int) (len / LONG_UNIT), (int) (len % LONG_UNIT)};
	MPI_Aint displs[] = {0, (MPI_Aint) (len - len % LONG_UNIT)};
	MPI_Datatype types[] = {MPI_BYTE, MPI_BYTE}, type = MPI_DATATYPE_NULL;

	REAL(Type_contiguous, LONG_UNIT, MPI_BYTE, &types[0]);
	REAL(Type_create_struct, 2, lengths, displs, types, &type);
	REAL(Type_commit, &type);
	REAL(Type_free, &types[0]);
	return type;
}

void call_flatten(struct call *call, struct buffer *buffer, unsigned int flags,
		  bool may_use_device)
{
	struct layout layout;
	struct stage *stage;
	size_t len;

	if (is_host(buffer->addr) || !call_lay_out(call, &layout, *buffer) ||
	    !needs_stage(&layout))
		return;
	len = layout.len;
	if (may_use_device && !(flags & STAGE_APART) &&
	    layout_is_contiguous(&layout)) {
		/* So long a one keeps its type, in which the MPI sees no gaps
		 * either. */
		if (len <= INT_MAX)
			*buffer = (struct buffer){(void *) layout.runs->addr,
						  (MPI_Count) len, MPI_BYTE};
		layout_free(&layout);
		return;
	}
	stage = call_add_stage(call,
			       stage_pack(&layout, flags, may_use_device));
	if (!stage)
		return;
	/* A call that fails, yet returns success, leaves its status alone. */
	if (flags & STAGE_BY_STATUS && call->status)
		REAL(Status_set_elements_x, call->status, MPI_BYTE, 0);
	*buffer = (struct buffer){stage->memory, (MPI_Count) len, MPI_BYTE};
	if (len > INT_MAX) {
		stage->type = make_long_type(len);
		*buffer = (struct buffer){stage->memory, 1, stage->type};
	}
}

void call_refuse_device(struct call *call, struct buffer buffer)
{
	struct layout layout;

	if (is_host(buffer.addr) || !call_lay_out(call, &layout, buffer))
		return;
	if (layout_has_device(&layout))
		call_fail(call, MPI_ERR_BUFFER,
			  "this extension takes no device memory");
	layout_free(&layout);
}

static struct owner call_owner(const struct call *call)
{
	return owner_of(call->comm, call->win, call->file);
}

/* Files the record of an operation that goes on. */
static int leave_running(struct call *call, struct record *record)
{
	call->record = NULL;
	record->owner = call_owner(call);
	record->is_persistent = call->form == FORM_PERSISTENT;
	/* Only a split collective goes on without one. */
	if (!call->request) {
		record_file(record, SHELF_FILES, (uintptr_t) call->file);
		return MPI_SUCCESS;
	}
	return call->is_served ? request_make(record, call->request) :
				 request_adopt(record, *call->request);
}

static bool goes_on(const struct call *call)
{
	return call->form == FORM_REQUEST || call->form == FORM_PERSISTENT ||
	       call->form == FORM_BEGIN ||
	       (call->form == FORM_EPOCH_REQUEST && !call->is_served);
}

int call_end(struct call *call, int ret)
{
	bool is_refused = call->request && !call->is_served &&
			  *call->request == MPI_REQUEST_NULL;
	bool has_begun = !ret && !call->err && !is_refused;

	record_redirect(call->record, false);
	if (has_begun && call->then)
		call->then(call);
	if (has_begun && call->record && goes_on(call))
		return leave_running(call, call->record);
	if (has_begun && call->form == FORM_EPOCH_REQUEST && call->is_served)
		ret = request_make(NULL, call->request);
	if (call->record) {
		batch_wait(&call->record->batch);
		if (!call->err && !is_refused)
			call_check(call, record_copy_out(call->record,
							 call->status, ret));
		record_free(call->record);
	}
	/* A call that only starts an operation shows nothing to have come. */
	if (call->form == FORM_BLOCKING)
		orphans_visit();
	return call->err ? raise_error(call_owner(call), call->err) : ret;
}
