/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The table of a named AV, in memory that all its holders share. Readers take
 * no lock, and a writer may die at any point.
 */
#ifndef NPU_CORE_AV_FILE_H
#define NPU_CORE_AV_FILE_H

#include "core/av.h"

#define NPU_AV_FILE_MAGIC 0x76616e66 /* "fnav" */
#define NPU_AV_FILE_LOG	  1024

struct npu_av_record {
	/* The insertions, in the low half. The high half counts the writes, so
	 * that a reader notices one. addr is written only while there are no
	 * insertions, before the store that releases this. */
	_Atomic uint64_t state;
	struct npu_addr addr;
};

struct npu_av_header {
	/* These two keep their places in every version. */
	uint32_t magic;
	uint32_t version;
	uint64_t capacity;
	_Atomic uint64_t count; /* one more than the highest index so far */
	_Atomic uint64_t changes; /* rises after each record is written */
	_Atomic uint64_t begun; /* and this before */
	/* The index that change n wrote is at n % NPU_AV_FILE_LOG. */
	_Atomic uint32_t log[NPU_AV_FILE_LOG];
	/* An fi_addr_t for each record follows them. */
	struct npu_av_record records[];
};

struct npu_av_file {
	struct npu_av_header *header;
	size_t capacity;
	uint64_t seen; /* the changes that this holder has read */
};

/* For at least count addresses. */
size_t npu_av_file_size(size_t count);
/* A new file is given its header. That of any other is checked. */
int npu_av_file_map(struct npu_av_file *file, int fd, bool is_new,
		    bool writable);
void npu_av_file_unmap(struct npu_av_file *file);
/* Holds each fi_addr_t that has been given out, at its index. */
fi_addr_t *npu_av_file_addrs(const struct npu_av_file *file);

/* Gets an entry's address, index and insertions, which are 0 for a hole. */
typedef int npu_av_reader(const struct npu_av_entry *entry, void *arg);

/* Calls read for each entry that may have changed since the last success. */
int npu_av_file_read(struct npu_av_file *file, npu_av_reader *read, void *arg);

/* Writers take turns. Each first repairs, then reads, and then writes. */
void npu_av_file_repair(struct npu_av_file *file);
void npu_av_file_write(struct npu_av_file *file,
		       const struct npu_av_entry *entry);

#endif /* NPU_CORE_AV_FILE_H */
