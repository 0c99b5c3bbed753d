/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Copies whole pages between private memory and a sparse file, and changes
 * which of the two lies at an address. A thread that reads the address
 * meanwhile sees the same bytes throughout; one that writes may lose its write.
 */
#ifndef NPU_HYBM_PAGES_H
#define NPU_HYBM_PAGES_H

#include "util/vma.h"

/* Addresses, and the part of a file that lies, or is to lie, at them. */
struct npu_pages {
	char *addr;
	size_t len;
	int prot;
	int fd;
	uint64_t offset;
};

/* Each keeps the contents, but may fail with only the lower part moved. */
int npu_pages_to_file(const struct npu_vmas *vmas,
		      const struct npu_pages *pages);
int npu_pages_to_private(const struct npu_pages *pages);

/* A private copy elsewhere, which npu_pages_replace or munmap disposes of. */
int npu_pages_copy(const struct npu_pages *pages, char **copy);
int npu_pages_replace(const struct npu_pages *pages, char *copy);

#endif /* NPU_HYBM_PAGES_H */
