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
	NPU_SOURCE_TOKEN,
};

/* Goes into frames. */
struct npu_source {
	uint64_t addr;
	uint64_t slice;
	uint8_t kind;
	uint8_t memory;
	uint8_t path; /* the engine that an address or a token is for */
	uint8_t reserved[5];
	struct npu_engine_token token; /* left out unless that is its kind */
};

static inline size_t npu_source_size(const struct npu_source *source)
{
	return source->kind == NPU_SOURCE_TOKEN ?
		       sizeof(*source) :
		       offsetof(struct npu_source, token);
}

/* Sets *loan to what npu_source_withdraw must end once the receiver has
 * finished, or to NULL. */
void npu_source_describe(struct npu_hybm_peer *peer, uint64_t hint, void *addr,
			 size_t len, enum npu_memory memory,
			 struct npu_source *source, struct npu_local **loan);
void npu_source_withdraw(struct npu_hybm *hybm, struct npu_local *loan);

/* Whether device memory that the peer has staged could be fetched from there.
 */
bool npu_source_could_be_staged(struct npu_hybm_peer *peer);

/* The receiver's side. *offset is where the bytes start in the import.
 * -FI_EOPNOTSUPP: have them sent. */
int npu_source_import(struct npu_hybm_peer *peer,
		      const struct npu_source *source, size_t len,
		      struct npu_import **import, uint64_t *offset);

#endif /* NPU_HYBM_SOURCE_H */
