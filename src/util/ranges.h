/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An intrusive set of address ranges that may overlap. It starts zeroed. */
#ifndef NPU_UTIL_RANGES_H
#define NPU_UTIL_RANGES_H

#include "util/base.h"

struct npu_range {
	uintptr_t start;
	uintptr_t end;
	uintptr_t subtree_end;
	struct npu_range *child[2];
};

struct npu_ranges {
	struct npu_range *root;
};

void npu_ranges_insert(struct npu_ranges *set, struct npu_range *range,
		       const void *addr, size_t len);
void npu_ranges_remove(struct npu_ranges *set, struct npu_range *range);
/* Each returns one such range, or NULL. len is not 0. */
struct npu_range *npu_ranges_covering(const struct npu_ranges *set,
				      const void *addr, size_t len);
struct npu_range *npu_ranges_touching(const struct npu_ranges *set,
				      const void *addr, size_t len);

#endif /* NPU_UTIL_RANGES_H */
