/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The memory that a pair of endpoints shares. Only what is used takes pages. */
#ifndef NPU_LINK_RING_LAYOUT_H
#define NPU_LINK_RING_LAYOUT_H

#include "link/ring.h"

enum reader_state {
	COLD,
	HOT,
	CLOSED
};

/* At the start of the shared memory, one for each direction. The caller's
 * frames are direction 0. */
struct direction {
	/* The reader's enum reader_state. The writer loads it after each frame.
	 */
	_Alignas(NPU_WRITER_GAP) _Atomic uint32_t state;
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

/* The small rings share their pages with the directions and each other. */
static inline size_t ring_offset(enum tier tier, unsigned int direction)
{
	size_t offset = 2 * sizeof(struct direction);

	for (unsigned int i = 0; i < 2 * tier + direction; i++) {
		offset += npu_ring_size(tiers[i / 2].slots, tiers[i / 2].data);
		if (i)
			offset = npu_align_up(offset, 4 * NPU_KIB);
	}
	return offset;
}

static inline size_t memory_size(void)
{
	return ring_offset(TIERS, 0);
}

#endif /* NPU_LINK_RING_LAYOUT_H */
