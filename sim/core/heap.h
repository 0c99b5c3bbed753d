/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Every address that the driver hands out lies in a heap: whole, aligned GiB
 * that are mapped entirely, so that nothing else can be mapped in them.
 */
#ifndef SIM_HEAP_H
#define SIM_HEAP_H

#include "core/sim.h"

#define SIM_GRANULE ((size_t) 1 << 30)

enum sim_heap_kind {
	SIM_HEAP_NONE,
	SIM_HEAP_DEVICE,
	SIM_HEAP_PINNED,
	SIM_HEAP_RESERVED, /* unmapped when its last extent goes */
};

/* The part of a heap that one allocation or reservation takes. */
struct sim_extent {
	TAILQ_ENTRY(sim_extent) entry;
	struct sim_heap *heap;
	char *base;
	size_t size;
};

/* Takes @size bytes at @want or, for NULL, wherever there is room. */
aclError sim_extent_take(enum sim_heap_kind kind, void *want, size_t size,
			 size_t align, struct sim_extent *extent);
void sim_extent_give_back(struct sim_extent *extent);
enum sim_heap_kind sim_heap_kind_at(const void *addr);

static inline bool sim_range_has(const void *base, size_t size,
				 const void *addr)
{
	return (uintptr_t) addr - (uintptr_t) base < size;
}

#endif
