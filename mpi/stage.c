/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "stage.h"
#include "self.h"
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>

/* A longer mirror may be mostly gaps, which then take no memory. */
#define MALLOC_MAX ((size_t) 32 << 20)
/* Mirrors keep the buffer's alignment up to this. */
#define ALIGNMENT 64

bool layout_has_device(const struct layout *layout)
{
	for (const struct run *run = layout->runs;
	     run < layout->runs + layout->count; run++) {
		if (is_on_device((void *) run->addr) ||
		    (run->count > 1 &&
		     is_on_device((void *) (run->addr + run->stride))))
			return true;
	}
	return false;
}

static struct stage *stage_new(struct layout *layout, unsigned int flags)
{
	struct stage *stage = malloc(sizeof(*stage));

	if (stage)
		*stage = (struct stage){.layout = *layout,
					.flags = flags,
					.type = MPI_DATATYPE_NULL};
	else
		layout_free(layout);
	return stage;
}

static struct stage *with_host_memory(struct stage *stage, size_t len)
{
	if (len <= MALLOC_MAX) {
		stage->memory = aligned_alloc(
			ALIGNMENT, (len + ALIGNMENT) & -(size_t) ALIGNMENT);
	} else {
		stage->memory = mmap(
			NULL, len, PROT_READ | PROT_WRITE,
			MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		if (stage->memory == MAP_FAILED)
			stage->memory = NULL;
		else
			stage->mapped_len = len;
	}
	stage->origin += (uintptr_t) stage->memory;
	if (stage->memory)
		return stage;
	stage_free(stage);
	return NULL;
}

struct stage *stage_mirror(struct layout *layout, unsigned int flags)
{
	struct stage *stage = stage_new(layout, flags);
	intptr_t low, high;

	if (!stage)
		return NULL;
	layout_bounds(&stage->layout, &low, &high);
	low &= -ALIGNMENT;
	stage->origin = -(uintptr_t) low;
	return with_host_memory(stage, (size_t) (high - low));
}

static bool is_worth_a_device(const struct layout *layout)
{
	return layout->len > DEVICE_MIN &&
	       is_on_device((void *) layout->runs->addr);
}

static void *scratch_for(const struct layout *layout)
{
	return scratch_take((void *) layout->runs->addr, layout->len);
}

struct stage *stage_pack(struct layout *layout, unsigned int flags,
			 bool may_use_device)
{
	struct stage *stage = stage_new(layout, flags);

	if (!stage)
		return NULL;
	stage->is_packed = true;
	if (may_use_device && is_worth_a_device(&stage->layout))
		stage->memory = scratch_for(&stage->layout);
	stage->is_on_device = stage->memory;
	stage->origin = (uintptr_t) stage->memory;
	return stage->memory ? stage :
			       with_host_memory(stage, stage->layout.len);
}

void stage_add_bypass(struct stage *stage, int own_rank)
{
	const struct layout *layout = &stage->layout;

	if (!is_worth_a_device(layout))
		return;
	stage->own_rank = own_rank;
	stage->bypass = (struct fi_npu_redirect){
		.from = stage->memory,
		.to = layout_is_contiguous(layout) ?
			      (void *) layout->runs->addr :
			      scratch_for(layout),
		.len = layout->len};
}

struct stage *stage_pack_host(struct buffer buffer, unsigned int flags,
			      bool outlasts_call)
{
	struct layout layout = {.len = size_of(buffer.count, buffer.type)};
	struct stage *stage = stage_new(&layout, flags);

	if (!stage)
		return NULL;
	stage->host = buffer;
	/* A duplicate would run the callbacks of the program's attributes. */
	if (outlasts_call) {
		REAL(Type_contiguous, 1, buffer.type, &stage->type);
		REAL(Type_commit, &stage->type);
		stage->host.type = stage->type;
	}
	return with_host_memory(stage, layout.len);
}

static int copy_by_mpi(const struct stage *stage, unsigned int direction)
{
	MPI_Datatype type = stage->host.type;
	MPI_Count size = (MPI_Count) stage->layout.len / stage->host.count;
	MPI_Count most = INT_MAX / size, extent = extent_of(type);
	MPI_Comm self = self_comm();
	int ret = MPI_SUCCESS;

	for (MPI_Count at = 0; at < stage->host.count && !ret; at += most) {
		MPI_Count rest = stage->host.count - at;
		int count = (int) (rest < most ? rest : most), position = 0;
		char *spread = (char *) stage->host.addr + at * extent;
		char *packed = (char *) stage->memory + at * size;

		ret = direction == STAGE_IN ?
			      REAL(Pack, spread, count, type, packed,
				   (int) (count * size), &position, self) :
			      REAL(Unpack, packed, (int) (count * size),
				   &position, spread, count, type, self);
	}
	return ret ? -FI_EINVAL : 0;
}

void stage_free(struct stage *stage)
{
	if (stage->bypass.to && !layout_is_contiguous(&stage->layout))
		scratch_give(stage->bypass.to);
	if (stage->is_on_device)
		scratch_give(stage->memory);
	else if (stage->mapped_len)
		munmap(stage->memory, stage->mapped_len);
	else
		free(stage->memory);
	if (stage->type != MPI_DATATYPE_NULL)
		REAL(Type_free, &stage->type);
	layout_free(&stage->layout);
	free(stage);
}

int stage_copy(const struct stage *stage, unsigned int direction, size_t from,
	       size_t to)
{
	struct cursor cursor = {.layout = &stage->layout};
	void *ends[2];
	intptr_t addr;
	int ret = 0;

	if (stage->host.count)
		return copy_by_mpi(stage, direction);
	cursor_skip(&cursor, from);
	for (size_t len;
	     from < to && !ret && (len = cursor_peek(&cursor, &addr));
	     from += len) {
		len = len < to - from ? len : to - from;
		ends[0] = (void *) addr;
		ends[1] =
			(void *) (stage->origin +
				  (stage->is_packed ? from : (uintptr_t) addr));
		/* A bypass may be the buffer itself. */
		if (ends[0] != ends[1])
			ret = fabric.npu->mem_copy(
				fabric.domain, ends[direction == STAGE_IN],
				ends[direction != STAGE_IN], len);
		cursor_skip(&cursor, len);
	}
	return ret;
}

int layout_copy(const struct layout *to, const struct layout *from)
{
	struct cursor target = {.layout = to}, source = {.layout = from};
	intptr_t ends[2];
	size_t len;
	int ret = 0;

	while (!ret && (len = least(cursor_peek(&target, &ends[0]),
				    cursor_peek(&source, &ends[1])))) {
		ret = fabric.npu->mem_copy(fabric.domain, (void *) ends[0],
					   (void *) ends[1], len);
		cursor_skip(&target, len);
		cursor_skip(&source, len);
	}
	return ret;
}
