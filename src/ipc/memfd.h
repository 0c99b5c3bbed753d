/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Anonymous shared memory that leaves no file behind and cannot be cut short.
 */
#ifndef NPU_IPC_MEMFD_H
#define NPU_IPC_MEMFD_H

#include "util/base.h"

/* Returns a descriptor, sealed against shrinking, or -FI_E*. */
int npu_memfd_create(const char *name, size_t size);
/* Maps a peer's or our own memfd, after checking that the range exists. */
int npu_memfd_map(int fd, uint64_t offset, size_t size, bool writable,
		  void **addr);
/* Both of the above. */
int npu_memfd_alloc(const char *name, size_t size, void **addr);

#endif /* NPU_IPC_MEMFD_H */
