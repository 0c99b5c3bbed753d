/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the files behind import.h share. */
#ifndef NPU_HYBM_IMPORT_MAP_H
#define NPU_HYBM_IMPORT_MAP_H

#include "hybm/import.h"
#include "hybm/mapping.h"

/* The part of a slice that lies in one backing. */
struct npu_block {
	struct npu_range range; /* in the owner */
	char *mapped; /* add an offset in the slice to get its address here */
	struct npu_mapping *mapping;
	struct npu_block *next;
};

/* The witness of an import that nothing can outdate. */
extern const _Atomic uint32_t npu_unchanging;

/* Starts the call if *call is NULL. After anything but -FI_EAGAIN the caller
 * ends it. */
int npu_hybm_peer_ask(struct npu_hybm_peer *peer, struct npu_call **call,
		      enum npu_service service, const void *body, size_t len);

/* An import makes one call at a time. Another engine's is started again when it
 * is next needed. */
static inline void npu_import_call_for(struct npu_import *import,
				       unsigned int path)
{
	if (import->call_path != path)
		npu_call_end(&import->call);
	import->call_path = path;
}

/* Maps the block that holds an offset. Returns as npu_import_map does. */
int npu_import_map_at(struct npu_import *import, uint64_t offset,
		      struct npu_block *block);
void npu_import_unmap(struct npu_import *import);

#endif /* NPU_HYBM_IMPORT_MAP_H */
