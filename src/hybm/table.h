/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain's slices, published for same-host peers to map read-only. The owner
 * is the only writer. The memory is sparse, so an empty table costs nothing.
 */
#ifndef NPU_HYBM_TABLE_H
#define NPU_HYBM_TABLE_H

#include "util/system.h"
#include <rdma/fabric.h>

#define NPU_TABLE_RECORDS (1U << 20)
#define NPU_TABLE_BUCKETS (1U << 17)

/* The backing of device memory that spans several, such as many VMM handles. */
#define NPU_MANY_BACKINGS UINT64_MAX

struct npu_slice_info {
	uint64_t id; /* its low half is the record's index */
	uint64_t key;
	uint64_t origin; /* what peers call the first byte */
	uint64_t addr; /* in the owner */
	uint64_t len;
	uint64_t backing; /* the export that holds it; 0 if it cannot be mapped
			   */
	uint32_t counter; /* on the board, for writes; 0 for none */
	uint16_t access; /* FI_REMOTE_READ, FI_REMOTE_WRITE */
	uint8_t memory : 1; /* enum npu_memory */
	uint8_t device : 7; /* its index in the owner */
	uint8_t has_key : 1;
	uint8_t is_private : 1; /* no other process has the memory mapped */
	/* Its pages may change, so it is neither mapped nor pinned: it is
	 * reached by its addresses. */
	uint8_t by_address : 1;
	uint8_t trimmed : 1; /* the backing holds only its whole pages */
	uint8_t may_be_replaced : 1; /* the backing is a mapping of the user's
				      */
};

struct npu_record {
	/* Changes whenever info does. Whoever holds a copy compares it before
	 * each access. */
	_Atomic uint32_t generation;
	_Atomic uint32_t next; /* an index plus one, as in the buckets */
	struct npu_slice_info info;
};

_Static_assert(sizeof(struct npu_record) == NPU_CACHE_LINE,
	       "a record is a line");

struct npu_table {
	/* Odd during a change. A reader acquires it, reads, and checks that it
	 * is the same. */
	_Alignas(NPU_WRITER_GAP) _Atomic uint32_t sequence;
	_Alignas(NPU_WRITER_GAP) struct npu_record records[NPU_TABLE_RECORDS];
	_Atomic uint32_t buckets[NPU_TABLE_BUCKETS];
};

/* A slice is asked for by the caller's key, or by its id. */
struct npu_slice_ref {
	uint64_t value;
	uint64_t is_id;
};

/* The owner makes one change at a time. */
void npu_table_add(struct npu_table *table, const struct npu_slice_info *info);
void npu_table_set_counter(struct npu_table *table, uint64_t id,
			   uint32_t counter);
void npu_table_remove(struct npu_table *table, uint64_t id);

/* -FI_ENOKEY if there is no such slice; -FI_EAGAIN while the owner is busy
 * changing the table. */
int npu_table_find(const struct npu_table *table, struct npu_slice_ref ref,
		   struct npu_slice_info *info, uint32_t *generation);

static inline const struct npu_record *
npu_table_record(const struct npu_table *table, uint64_t id)
{
	return &table->records[id % NPU_TABLE_RECORDS];
}

/* Whether the slice allows this access to [addr, addr + len), as peers count
 * addresses. */
static inline bool npu_slice_allows(const struct npu_slice_info *info,
				    uint64_t addr, uint64_t len,
				    uint64_t access)
{
	return npu_likely((info->access & access) == access) &&
	       npu_likely(addr >= info->origin) &&
	       npu_likely(npu_range_fits(addr - info->origin, len, info->len));
}

/* The part of a slice that its backing holds. */
static inline struct npu_span
npu_slice_backed(const struct npu_slice_info *info)
{
	return info->trimmed ? npu_whole_pages(info->addr, info->len) :
			       (struct npu_span){0, info->len};
}

/* Whether peers can map these bytes, which lie in the slice. */
static inline bool npu_slice_maps(const struct npu_slice_info *info,
				  uint64_t offset, uint64_t len)
{
	struct npu_span backed = npu_slice_backed(info);

	return info->backing &&
	       npu_range_fits(offset - backed.offset, len, backed.len);
}

#endif /* NPU_HYBM_TABLE_H */
