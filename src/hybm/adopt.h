/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Adoption: private memory moves, at the same address, onto a file that peers
 * can map. That concerns every domain of the process, and an engine may have
 * pinned the pages of any slice. So each slice claims its range, and pages move
 * only while no other claim touches them.
 */
#ifndef NPU_HYBM_ADOPT_H
#define NPU_HYBM_ADOPT_H

#include "util/system.h"
#include "util/vma.h"

#define NPU_ADOPT_MIN NPU_MIB

struct npu_claim;

/* With adopt set, also adopts the whole pages of the range if they suit. That
 * they do not is no error. vmas must outlast the claim. */
int npu_claim_make(const struct npu_vmas *vmas, void *addr, size_t len,
		   bool adopt, struct npu_claim **claim);
/* Moves back what no other claim touches. claim may be NULL. */
void npu_claim_drop(struct npu_claim *claim);

/* The answer holds for as long as the claim does. claim may be NULL. */
bool npu_claim_touches_adopted(const struct npu_claim *claim);

bool npu_is_adopted(const struct npu_vma *vma);

#endif /* NPU_HYBM_ADOPT_H */
