/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the kernel says about the mappings of this process. */
#ifndef NPU_UTIL_VMA_H
#define NPU_UTIL_VMA_H

#include "util/base.h"
#include <limits.h>
#include <sys/types.h>

struct npu_vma {
	char *start;
	char *end;
	int prot; /* PROT_* */
	bool shared;
	/* Of its file. The inode of anonymous memory is 0. */
	dev_t device;
	ino_t inode;
	uint64_t offset;
	char name[PATH_MAX];
};

/* Any thread may use it, but not a forked child. */
struct npu_vmas {
	int maps_fd;
	int pagemap_fd; /* -1 in a process that has changed its user */
	bool can_query; /* Linux 6.11 answers for one address */
	/* Private memory that stays where it is. */
	uintptr_t data_start, data_end, heap_start, stack_top;
};

/* Without /proc it knows of no mapping. */
void npu_vmas_open(struct npu_vmas *vmas);
void npu_vmas_close(struct npu_vmas *vmas);

/* The mapping that holds addr, or else the next; -FI_ENOENT if none. */
int npu_vma_from(const struct npu_vmas *vmas, const void *addr,
		 struct npu_vma *vma);
/* Visits the mappings that end above addr, in order, until visit returns false.
 * Takes a time that grows with the number of mappings. */
int npu_vma_each(const void *addr,
		 bool (*visit)(const struct npu_vma *vma, void *arg),
		 void *arg);
/* Rules out private memory in a time that does not grow with the number of
 * mappings, and with no system call for the program's data, the heap and the
 * main stack. */
bool npu_vma_may_be_shared(const struct npu_vmas *vmas, const void *addr);
/* Whether addr, which lies in vma, may be on the stack of a thread. */
bool npu_vma_may_be_stack(const struct npu_vma *vma, const void *addr);

#define NPU_VMA_PAGES_MAX 512

/* Clears touched[i] if page i from addr, of private anonymous memory, is known
 * never to have been used, and otherwise sets it. */
void npu_vma_touched(const struct npu_vmas *vmas, const void *addr,
		     size_t pages, bool *touched);

#endif /* NPU_UTIL_VMA_H */
