/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory that is exported from the start, so that peers can map it. */
#ifndef NPU_HYBM_HEAP_H
#define NPU_HYBM_HEAP_H

#include "hybm/slice.h"

#define NPU_STAGING_SIZE NPU_MIB

/* Zeroed. Host memory comes from one growing arena, and is committed when
 * touched. */
int npu_heap_alloc(struct npu_hybm *hybm, size_t len, enum npu_memory memory,
		   void **addr);
/* -FI_EBUSY while a region is open on it. */
int npu_heap_free(struct npu_hybm *hybm, void *addr);
void npu_heap_destroy(struct npu_hybm *hybm);

/* Device buffers for the data path. -FI_EAGAIN while all are in use. */
int npu_staging_take(struct npu_hybm *hybm, void **buf);
void npu_staging_give(struct npu_hybm *hybm, void *buf);

#endif /* NPU_HYBM_HEAP_H */
