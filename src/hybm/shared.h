/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The application's own shared mappings, as backings. */
#ifndef NPU_HYBM_SHARED_H
#define NPU_HYBM_SHARED_H

#include "hybm/backing.h"

/*
 * Finds or exports the shared mapping that holds the memory; NULL if peers
 * cannot map it. Adopted memory may move, unless the caller has a reference.
 * Needs hybm->lock.
 */
struct npu_backing *npu_shared_get(struct npu_hybm *hybm,
				   const struct npu_local *local, bool has_ref);

#endif /* NPU_HYBM_SHARED_H */
