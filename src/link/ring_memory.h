/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One end's mappings of the memory that ring_layout.h describes. */
#ifndef NPU_LINK_RING_MEMORY_H
#define NPU_LINK_RING_MEMORY_H

#include "link/ring_layout.h"

struct npu_ring_memory {
	char *narrow;
	char *wide; /* NULL until it is wanted */
	char *stub; /* see npu_memfd_map_first */
	bool may_widen; /* the file has wide rings, and no attempt was made yet
			 */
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
