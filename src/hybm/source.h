/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sources: how a sender describes a buffer so that the receiver can fetch it.
 */
#ifndef NPU_HYBM_SOURCE_H
#define NPU_HYBM_SOURCE_H

#include "hybm/import.h"

enum npu_source_kind {
	NPU_SOURCE_NONE,
	NPU_SOURCE_SLICE, /* which the receiver can map */
	NPU_SOURCE_ADDRESS, /* for an engine that needs no more */
	NPU_SOURCE_RKEY,
};

/* Goes into frames. */
struct npu_source {
	uint64_t addr;
	uint64_t slice;
	uint8_t kind;
	uint8_t memory;
	uint8_t path; /* the engine that an address or an rkey is for */
	uint8_t reserved[5];
	struct npu_rkey rkey; /* left out unless that is its kind */
};

static inline size_t npu_source_size(const struct npu_source *source)
{
	return source->kind == NPU_SOURCE_RKEY ?
		       sizeof(*source) :
		       offsetof(struct npu_source, rkey);
}

/* Whether the receiver's CPU can copy it, by itself or through the kernel. */
static inline bool npu_source_is_for_cpu(const struct npu_source *source)
{
	return source->memory == NPU_MEM_HOST &&
	       (source->kind == NPU_SOURCE_SLICE ||
		source->kind == NPU_SOURCE_ADDRESS);
}

/* Sets *temp_reg to a registration that it has made for this transfer, or to
 * NULL. npu_source_withdraw ends that, once the receiver has finished. */
void npu_source_describe(struct npu_hybm_peer *peer, uint64_t hint, void *addr,
			 size_t len, struct npu_device *device,
			 struct npu_source *source,
			 struct npu_local **temp_reg);
void npu_source_withdraw(struct npu_hybm *hybm, struct npu_local *temp_reg);

/* Describes host memory for a same-host peer's CPU to write to. False if it
 * could not. */
bool npu_source_describe_to_cpu(struct npu_hybm_peer *peer, uint64_t hint,
				void *addr, size_t len,
				struct npu_source *source);
/* Makes that move, if the CPU can and the peer's handoff with this ticket is
 * still on offer. Returns whether it took that, which tells the outcome. */
bool npu_source_help(struct npu_hybm_peer *peer,
		     const struct npu_source *source, uint64_t ticket,
		     const struct npu_move *move);

#define NPU_PULLS_MAX 16

/* Whole sources that are addresses, to be copied in one step and without an
 * import. */
struct npu_pulls {
	size_t count;
	size_t len;
	struct iovec ours[NPU_PULLS_MAX];
	struct iovec theirs[NPU_PULLS_MAX];
};

static inline void npu_pulls_init(struct npu_pulls *pulls)
{
	pulls->count = pulls->len = 0;
}

/* False if there is no room, or the source is of another kind. */
bool npu_pulls_add(struct npu_pulls *pulls, const struct npu_hybm_peer *peer,
		   const struct npu_source *source, void *buf, size_t len);
/* Takes at least one. False unless all has arrived. */
bool npu_pulls_run(const struct npu_pulls *pulls, struct npu_hybm_peer *peer);

/* Whether the kernel may be able to copy to and from the import's addresses. */
bool npu_import_is_addressable(const struct npu_import *import);
/* Has it do so in one step, however short the move is. False unless all has
 * moved. */
bool npu_import_copy(struct npu_import *import, const struct npu_move *move);

/* Whether staging buffers could be fetched between this device and the peer. */
bool npu_source_could_be_staged(struct npu_hybm_peer *peer,
				struct npu_device *device);

/* The receiver's side, for a buffer on that device or on none. *offset is where
 * the bytes start in the import. -FI_EOPNOTSUPP: have them sent. */
int npu_source_import(struct npu_hybm_peer *peer,
		      const struct npu_source *source, size_t len,
		      struct npu_device *device, struct npu_import **import,
		      uint64_t *offset);

#endif /* NPU_HYBM_SOURCE_H */
