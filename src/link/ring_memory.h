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
	LARGE, /* more slots, with the same credit and data area */
	WIDE,
};

#define SMALL_SLOTS 64
#define LARGE_SLOTS 1024
#define NARROW_DATA (256 * NPU_KIB)
/* A line has left the reader's L2 by the time it is written again, so the
 * writer need not wait for the reader's core to give it up. */
#define WIDE_DATA (2 * NPU_MIB)
#define WIDE_GAP  (33 * NPU_CACHE_LINE)

/* A quarter of an area may be read but not credited, and as much again may be
 * skipped at its end. */
_Static_assert(NPU_FRAME_PAYLOAD <= NARROW_DATA / 4, "every frame fits");

/* The file starts with the narrow part. Each of these takes a direction, and 2
 * gives the end. The small rings share their pages with the directions. */
static inline size_t small_head_at(unsigned int direction)
{
	return 2 * sizeof(struct direction) +
	       direction * npu_ring_head_size(SMALL_SLOTS);
}

static inline size_t large_slots_at(unsigned int direction)
{
	return small_head_at(2) + direction * npu_ring_slots_size(LARGE_SLOTS);
}

static inline size_t narrow_data_at(unsigned int direction)
{
	return npu_align_up(large_slots_at(2), npu_page_size()) +
	       direction * NARROW_DATA;
}

static inline size_t narrow_size(void)
{
	return narrow_data_at(2);
}

/* The wide part follows, if ulimit -f leaves room for it. */
static inline size_t wide_ring_at(unsigned int direction)
{
	return direction *
	       npu_align_up(npu_ring_head_size(LARGE_SLOTS) + WIDE_DATA,
			    npu_page_size());
}

static inline size_t wide_size(void)
{
	return wide_ring_at(2);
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
