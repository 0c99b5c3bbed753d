/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Hands out parts of [0, size) without touching them. The same calls in the
 * same order give the same offsets.
 */
#ifndef NPU_UTIL_EXTENTS_H
#define NPU_UTIL_EXTENTS_H

#include "util/hash.h"
#include "util/list.h"

struct npu_extents {
	struct npu_list all; /* by offset */
	struct npu_list free;
	struct npu_hash taken;
};

int npu_extents_init(struct npu_extents *extents, size_t size);
void npu_extents_destroy(struct npu_extents *extents);
/* -FI_ENOSPC if nothing fits. align is a power of two. */
int npu_extents_take(struct npu_extents *extents, size_t len, size_t align,
		     size_t *offset);
/* The length of what was taken at offset; 0 if nothing was. */
size_t npu_extents_len(struct npu_extents *extents, size_t offset);
/* offset must have been taken. */
void npu_extents_give(struct npu_extents *extents, size_t offset);

#endif /* NPU_UTIL_EXTENTS_H */
