/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain's slices, published for same-host peers to map read-only. The owner
 * is the only writer. The table grows by pieces, each of which doubles it, and
 * no record ever moves.
 */
#ifndef NPU_HYBM_TABLE_H
#define NPU_HYBM_TABLE_H

#include "util/system.h"

#define NPU_TABLE_FIRST_RECORDS 512U
#define NPU_TABLE_PIECES	12
#define NPU_TABLE_RECORDS	(NPU_TABLE_FIRST_RECORDS << (NPU_TABLE_PIECES - 1))

/* The backing of device memory that spans several, such as many VMM handles. */
#define NPU_MANY_BACKINGS UINT64_MAX

struct npu_slice_info {
	uint64_t id; /* its low half is the record's index */
	uint64_t key;
	uint64_t origin; /* what peers call the first byte */
	uint64_t addr; /* in the owner */
	uint64_t len;
	uint64_t backing; /* the export that holds it, or 0 */
	uint32_t counter; /* on the control segment, for writes; 0 for none */
	uint16_t access; /* FI_REMOTE_READ, FI_REMOTE_WRITE */
	uint8_t memory : 1; /* enum npu_memory */
	uint8_t device : 7; /* its index in the owner */
	uint8_t has_key : 1;
	uint8_t is_private : 1; /* no other process has the memory mapped */
	/* Its pages may change, so it is neither mapped nor pinned: it is
	 * reached by its addresses. */
	uint8_t by_address : 1;
	uint8_t trimmed : 1; /* the backing holds only its whole pages */
	uint8_t may_be_replaced : 1; /* the user made the backing's mapping */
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

/*
 * The records are followed by a bucket for each record of this piece and of
 * those before it. Only the last piece's buckets are in use, and only the first
 * piece's header.
 */
struct npu_table_piece {
	/* Odd during a change. A reader acquires it, reads, and checks that it
	 * is the same. */
	_Alignas(NPU_WRITER_GAP) _Atomic uint32_t sequence;
	_Atomic uint32_t piece_count;
	/* How many of them ulimit -f has let into the file. Raised before
	 * piece_count. */
	_Atomic uint32_t shared_count;
	_Alignas(NPU_WRITER_GAP) struct npu_record records[];
};

/* One process's view: the owner's, or a peer's. */
struct npu_table {
	struct npu_table_piece *header; /* the first */
	/* NULL until mapped. The owner sets one before it raises piece_count,
	 * for those of its threads that read without the lock. */
	struct npu_table_piece *_Atomic pieces[NPU_TABLE_PIECES];
	unsigned int mapped;
	/* The last piece's. The mask is stored second and loaded first, so that
	 * it never exceeds the buckets. */
	_Atomic uint32_t *_Atomic buckets;
	_Atomic uint32_t bucket_mask;
	int fd; /* the owner's */
	char *stub; /* a peer's; see npu_memfd_map_first */
};

/* A slice is asked for by the caller's key, or by its id. */
struct npu_slice_ref {
	uint64_t value;
	uint64_t is_id;
};

int npu_table_create(struct npu_table **table);
/* A peer's view. fd stays the caller's. -EFBIG if the table is not shared. */
int npu_table_open(int fd, struct npu_table **table);
/* table may be NULL. */
void npu_table_close(struct npu_table *table);

/* The owner makes one change at a time, and room for an id before adding it. */
int npu_table_make_room(struct npu_table *table, uint64_t id);
void npu_table_add(struct npu_table *table, const struct npu_slice_info *info);
void npu_table_set_counter(struct npu_table *table, uint64_t id,
			   uint32_t counter);
void npu_table_remove(struct npu_table *table, uint64_t id);

/* -FI_ENOKEY if there is no such slice; -FI_EAGAIN while the owner is busy
 * changing the table. */
int npu_table_find(const struct npu_table *table, struct npu_slice_ref ref,
		   struct npu_slice_info *info, uint32_t *generation);
/* The same for a peer, which first maps what the owner has added. Any other
 * error says why it cannot. */
int npu_table_find_in_view(struct npu_table *table, struct npu_slice_ref ref,
			   struct npu_slice_info *info, uint32_t *generation);

/* Copies one slice's record, whatever happens to the others meanwhile. False if
 * that slice is not open. */
bool npu_table_read(const struct npu_table *table, uint64_t id,
		    struct npu_slice_info *info);
/* An empty record if the view does not reach that far. */
const struct npu_record *npu_table_record(const struct npu_table *table,
					  uint64_t id);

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
