/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/heap.h"
#include <stdlib.h>
#include <sys/mman.h>

struct sim_heap {
	TAILQ_ENTRY(sim_heap) entry;
	enum sim_heap_kind kind;
	char *base;
	size_t size;
	/* In order of address. */
	TAILQ_HEAD(, sim_extent) extents;
};

/* @want is only a hint, as in the driver, so no mapping is ever replaced. */
static char *map_granules(char *want, size_t size)
{
	size_t slack = want ? 0 : SIM_GRANULE, head;
	char *start = mmap(want, size + slack, PROT_NONE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (start == MAP_FAILED)
		return NULL;
	if (want) {
		if (start == want)
			return start;
		munmap(start, size);
		return NULL;
	}
	head = -(uintptr_t) start & (SIM_GRANULE - 1);
	if (head)
		munmap(start, head);
	munmap(start + head + size, slack - head);
	return start + head;
}

static struct sim_heap *new_heap(enum sim_heap_kind kind, uintptr_t want,
				 size_t size)
{
	size_t head = want % SIM_GRANULE;
	struct sim_heap *heap;
	char *base;

	/* The first GiB holds address 0, which cannot be mapped. */
	if (want && want == head)
		return NULL;
	size = sim_align_up(head + size, SIM_GRANULE);
	base = map_granules((char *) (want - head), size);
	if (!base)
		return NULL;
	heap = sim_new(sizeof(*heap));
	heap->kind = kind;
	heap->base = base;
	heap->size = size;
	TAILQ_INIT(&heap->extents);
	TAILQ_INSERT_TAIL(&sim->heaps, heap, entry);
	return heap;
}

/* First fit, so that freed addresses come back and stale caches show. */
static bool fit(struct sim_heap *heap, void *want, size_t align,
		struct sim_extent *extent)
{
	uintptr_t at = (uintptr_t) (want ?: heap->base), end;
	struct sim_extent *next;

	TAILQ_FOREACH (next, &heap->extents, entry) {
		if (at + extent->size <= (uintptr_t) next->base)
			break;
		end = (uintptr_t) next->base + next->size;
		if (at < end)
			at = sim_align_up(end, align);
	}
	extent->base = (char *) at;
	if ((want && extent->base != want) ||
	    !sim_range_has(heap->base, heap->size, extent->base) ||
	    at + extent->size > (uintptr_t) heap->base + heap->size)
		return false;

	extent->heap = heap;
	if (next)
		TAILQ_INSERT_BEFORE(next, extent, entry);
	else
		TAILQ_INSERT_TAIL(&heap->extents, extent, entry);
	return true;
}

aclError sim_extent_take(enum sim_heap_kind kind, void *want, size_t size,
			 size_t align, struct sim_extent *extent)
{
	struct sim_heap *heap;

	extent->size = size;
	TAILQ_FOREACH (heap, &sim->heaps, entry) {
		if (heap->kind == kind && fit(heap, want, align, extent))
			return 0;
	}
	heap = new_heap(kind, (uintptr_t) want, size);
	if (!heap || !fit(heap, want, align, extent))
		return sim_no_memory("no free addresses for %zu bytes", size);
	return 0;
}

void sim_extent_give_back(struct sim_extent *extent)
{
	struct sim_heap *heap = extent->heap;

	TAILQ_REMOVE(&heap->extents, extent, entry);
	if (heap->kind != SIM_HEAP_RESERVED || !TAILQ_EMPTY(&heap->extents))
		return;
	munmap(heap->base, heap->size);
	TAILQ_REMOVE(&sim->heaps, heap, entry);
	free(heap);
}

enum sim_heap_kind sim_heap_kind_at(const void *addr)
{
	const struct sim_heap *heap;

	TAILQ_FOREACH (heap, &sim->heaps, entry) {
		if (sim_range_has(heap->base, heap->size, addr))
			return heap->kind;
	}
	return SIM_HEAP_NONE;
}
