/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Anonymous shared memory that leaves no file behind and cannot shrink. */
#ifndef NPU_UTIL_MEMFD_H
#define NPU_UTIL_MEMFD_H

#include "util/base.h"

/* The largest file that ulimit -f allows, in whole pages. */
size_t npu_memfd_max_size(void);
/* Returns a descriptor, sealed against shrinking, or -FI_E*. */
int npu_memfd_create(const char *name, size_t size);
/* To at least size. -EFBIG beyond ulimit -f, where the kernel would send
 * SIGXFSZ. */
int npu_memfd_grow(int fd, size_t size);
ssize_t npu_memfd_size(int fd);

/* Maps a peer's or our own memfd, after checking that the range exists. */
int npu_memfd_map(int fd, uint64_t offset, size_t size, bool writable,
		  void **addr);
/* Creates and maps. Whatever ulimit -f keeps out of the file is private. */
int npu_memfd_alloc(const char *name, size_t size, void **addr);
/* Zeroed memory that stands in for a file which ulimit -f forbids. */
int npu_map_private(size_t size, void **addr);

/*
 * A file can be mapped piece by piece after its descriptor is closed. Each
 * piece is whole pages, and is mapped with one page more: the stub, which the
 * next piece is grown from. So no piece ever moves. The caller unmaps the
 * pieces and the last stub, and touches only what the file holds.
 */
int npu_memfd_map_first(int fd, size_t size, bool writable, char **piece,
			char **stub);
int npu_memfd_map_next(size_t size, char **piece, char **stub);

#endif /* NPU_UTIL_MEMFD_H */
