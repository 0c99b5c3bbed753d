/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory that the provider allocates, so that peers can map it. */
#ifndef NPU_HYBM_HEAP_H
#define NPU_HYBM_HEAP_H

#include "hybm/slice.h"

/* Zeroed. Without a device it is host memory, which comes from one growing
 * arena, and is committed when touched. */
int npu_heap_alloc(struct npu_hybm *hybm, size_t len, struct npu_device *device,
		   void **addr);
/* -FI_EBUSY while a region is open on it. */
int npu_heap_free(struct npu_hybm *hybm, void *addr);
void npu_heap_destroy(struct npu_hybm *hybm);

#endif /* NPU_HYBM_HEAP_H */
