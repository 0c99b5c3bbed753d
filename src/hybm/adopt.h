/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Adoption: private memory moves, at the same address, onto a file that peers
 * can map. That concerns every domain of the process, and an engine may have
 * pinned the pages of any slice. So each slice holds a reference to its range,
 * and pages move only while no other reference touches them.
 */
#ifndef NPU_HYBM_ADOPT_H
#define NPU_HYBM_ADOPT_H

#include "util/system.h"
#include "util/vma.h"

#define NPU_ADOPT_MIN NPU_MIB

struct npu_page_ref;

/* With adopt set, also adopts the whole pages of the range if they suit. That
 * they do not is no error. vmas must outlast the reference. */
int npu_page_ref_get(const struct npu_vmas *vmas, void *addr, size_t len,
		     bool adopt, struct npu_page_ref **ref);
/* Moves back what no other reference touches. ref may be NULL. */
void npu_page_ref_put(struct npu_page_ref *ref);

/* The answer holds for as long as the reference does. ref may be NULL. */
bool npu_page_ref_touches_adopted(const struct npu_page_ref *ref);

bool npu_is_adopted(const struct npu_vma *vma);

#endif /* NPU_HYBM_ADOPT_H */
