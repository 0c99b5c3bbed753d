/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The memory that a pair of endpoints shares. Only what is used takes pages,
 * and the wide rings take address space only once an end asks for one.
 */
#ifndef NPU_LINK_RING_MEMORY_H
#define NPU_LINK_RING_MEMORY_H

#include "link/ring.h"
#include "util/system.h"

enum reader_state {
	COLD,
	HOT,
	CLOSED
};

/* At the start of the shared memory, one for each direction. The caller's
 * frames are direction 0. */
struct direction {
	/* The reader's enum reader_state, which the writer loads per frame. */
	_Alignas(NPU_WRITER_GAP) _Atomic uint32_t state;
	/* The reader sets it once it has mapped the wide rings. It publishes no
	 * data, so the writer's load needs no order. */
	atomic_bool has_wide;
};

/* A sender moves on for good when it outgrows its ring. */
enum tier {
	SMALL,
	LARGE,
	WIDE,
	TIERS
};

static const struct {
	uint32_t slots;
	uint32_t data;
	uint32_t gap;
} tiers[TIERS] = {
	[SMALL] = {64, 4 * NPU_KIB, 0},
	[LARGE] = {1024, 256 * NPU_KIB, 0},
	/* A line has left the reader's L2 by the time it is written again, so
	 * the writer need not wait for the reader's core to give it up. */
	[WIDE] = {1024, 2 * NPU_MIB, 33 * NPU_CACHE_LINE},
};

/* Within the narrow part, or the wide one. The small rings share their pages
 * with the directions and each other. */
static inline size_t ring_offset(enum tier tier, unsigned int direction)
{
	size_t offset = tier == WIDE ? 0 : 2 * sizeof(struct direction);

	for (unsigned int i = tier == WIDE ? 2 * WIDE : 0;
	     i < 2 * tier + direction; i++) {
		offset += npu_ring_size(tiers[i / 2].slots, tiers[i / 2].data);
		if (i)
			offset = npu_align_up(offset, 4 * NPU_KIB);
	}
	return offset;
}

/* The file starts with the small and the large rings. */
static inline size_t narrow_size(void)
{
	return npu_align_up(ring_offset(LARGE, 2), npu_page_size());
}

/* The wide rings follow, if ulimit -f leaves room for them. */
static inline size_t wide_size(void)
{
	return npu_align_up(ring_offset(WIDE, 2), npu_page_size());
}

/* One end's mappings of it. */
struct npu_ring_memory {
	char *narrow;
	char *wide; /* NULL until it is wanted */
	char *stub; /* see npu_memfd_map_first */
	bool may_widen; /* the file has wide rings that we have not tried */
};

/* Returns the descriptor of a new file. */
int npu_ring_memory_create(void);
/* fd stays the caller's. */
int npu_ring_memory_map(struct npu_ring_memory *memory, int fd);
/* Maps the wide rings if it can, and tells the other end. */
void npu_ring_memory_widen(struct npu_ring_memory *memory, unsigned int side);
void npu_ring_memory_unmap(struct npu_ring_memory *memory);

static inline struct direction *
npu_ring_direction(const struct npu_ring_memory *memory, unsigned int direction)
{
	return (struct direction *) (void *) memory->narrow + direction;
}

static inline bool npu_ring_peer_has_wide(const struct npu_ring_memory *memory,
					  unsigned int side)
{
	return atomic_load_explicit(&npu_ring_direction(memory, side)->has_wide,
				    memory_order_relaxed);
}

#endif /* NPU_LINK_RING_MEMORY_H */
