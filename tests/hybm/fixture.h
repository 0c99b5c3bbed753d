/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An owner of memory and an initiator, and ways to look at the owner's pages.
 */
#ifndef NPU_TEST_HYBM_FIXTURE_H
#define NPU_TEST_HYBM_FIXTURE_H

#include "support/process.h"
#include <sys/mman.h>
#include <unistd.h>

#define PAGE ((size_t) getpagesize())
#define RW   (PROT_READ | PROT_WRITE)

extern struct node *owner, *initiator;

struct node *open_in_mode(int mr_mode);
void open_both_in_mode(int mr_mode);
/* With FI_MR_ALLOCATED. */
void open_both(void);

/* at may be NULL. Without a descriptor, private anonymous memory. */
char *map_at(void *at, size_t len, int fd, size_t offset);
int sized_memfd(size_t len);

/* With a key of its own. */
struct fid_mr *register_with(struct node *node, void *buf, size_t len,
			     uint64_t access);
struct fid_mr *expose(void *buf, size_t len);
void conceal(struct fid_mr *mr);

/* The initiator's address for a region, or NULL. */
char *mapped(struct fid_mr *mr);
/* A write, a read and a fetching add reach buf + offset. len is a multiple of
 * 8. */
void check_access(struct fid_mr *mr, char *buf, size_t offset, size_t len);
/* The same while the owner does not call the library. */
void check_direct_access(struct fid_mr *mr, char *buf, size_t offset,
			 size_t len);

/* What a link or an engine has carried for the node so far. */
uint64_t bytes_of(struct node *node, const char *path);

bool is_shared(const void *addr);
size_t descriptor_count(void);
size_t mapping_count(void);

#endif /* NPU_TEST_HYBM_FIXTURE_H */
