/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Copies long payloads into memory that another core will read. If that core is
 * on another die, its cache is further away than memory, and streaming stores
 * are several times faster than ordinary ones. The scheduler may move the
 * reader at any time, so a copier times some of its copies.
 */
#ifndef NPU_LINK_COPIER_H
#define NPU_LINK_COPIER_H

#include "util/base.h"

/* Below this, the fence after streaming stores costs more than they save. */
#define NPU_COPIER_MIN (2 * NPU_KIB)

enum npu_stores {
	NPU_STORES_CACHED,
	NPU_STORES_STREAMING,
	NPU_STORES_KINDS
};

/* Starts out zeroed. */
struct npu_copier {
	uint32_t costs[NPU_STORES_KINDS]; /* running means, in ns a KiB */
	uint32_t copies;
	enum npu_stores stores;
};

/* to is the start of a cache line. A release store after it publishes all. */
void npu_copy_with(enum npu_stores stores, char *to, const char *from,
		   size_t len);
/* The same, with the copier's stores. Now and then it tries the other kind. */
void npu_copier_copy(struct npu_copier *copier, char *to, const char *from,
		     size_t len);
void npu_copier_note(struct npu_copier *copier, enum npu_stores stores,
		     uint64_t ns_a_kib);

#endif /* NPU_LINK_COPIER_H */
