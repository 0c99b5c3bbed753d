/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/av_file.h"
#include "util/memfd.h"
#include <sys/mman.h>

/* Only the pages that are used take memory. */
#define CAPACITY_MIN ((size_t) 1 << 18)
#define CAPACITY_MAX ((size_t) 1 << 26)
#define ENTRY_SIZE   (sizeof(struct npu_av_record) + sizeof(fi_addr_t))

_Static_assert(sizeof(struct npu_av_header) == 4136 && ENTRY_SIZE == 72,
	       "a new layout needs a new NPU_WIRE_VERSION");

static size_t size_for(size_t capacity)
{
	return sizeof(struct npu_av_header) + capacity * ENTRY_SIZE;
}

size_t npu_av_file_size(size_t count)
{
	return size_for(npu_min(npu_max(count, CAPACITY_MIN), CAPACITY_MAX));
}

static int check(const struct npu_av_header *header, size_t size)
{
	if (header->magic == NPU_AV_FILE_MAGIC &&
	    header->version != NPU_WIRE_VERSION)
		return NPU_REFUSE(-EPROTONOSUPPORT, FI_LOG_AV,
				  "the shared AV has layout version %u, but "
				  "this provider has version %u\n",
				  header->version, NPU_WIRE_VERSION);
	if (header->magic != NPU_AV_FILE_MAGIC ||
	    header->capacity > CAPACITY_MAX ||
	    size_for(header->capacity) != size)
		return NPU_REFUSE(-EPROTO, FI_LOG_AV,
				  "the shared AV's header is damaged\n");
	return 0;
}

int npu_av_file_map(struct npu_av_file *file, int fd, bool is_new,
		    bool writable)
{
	ssize_t found = npu_memfd_size(fd);
	size_t size = npu_max((size_t) found, size_for(0));
	size_t capacity = (size - size_for(0)) / ENTRY_SIZE;
	struct npu_av_header *header;
	void *mapped;
	int ret;

	if (found < 0)
		return (int) found;
	ret = npu_memfd_map(fd, 0, size, writable, &mapped);
	if (ret)
		return ret;
	header = mapped;
	if (is_new) {
		header->magic = NPU_AV_FILE_MAGIC;
		header->version = NPU_WIRE_VERSION;
		header->capacity = capacity;
	}
	ret = check(header, size);
	if (ret)
		munmap(mapped, size);
	else
		*file = (struct npu_av_file){header, capacity, 0};
	return ret;
}

void npu_av_file_unmap(struct npu_av_file *file)
{
	if (file->header)
		munmap(file->header, size_for(file->capacity));
}

fi_addr_t *npu_av_file_addrs(const struct npu_av_file *file)
{
	return (fi_addr_t *) &file->header->records[file->capacity];
}

static int read_record(struct npu_av_file *file, size_t index,
		       npu_av_reader *read, void *arg)
{
	struct npu_av_entry entry = {.index = index};
	struct npu_av_record *record;
	uint64_t state;

	if (index >= file->capacity)
		return 0;
	record = &file->header->records[index];
	do {
		state = record->state;
		entry.addr = record->addr;
		npu_fence(memory_order_acquire);
	} while (record->state != state);
	entry.insertions = (uint32_t) state;
	return read(&entry, arg);
}

static bool is_overrun(const struct npu_av_file *file)
{
	return file->header->begun - file->seen > NPU_AV_FILE_LOG;
}

int npu_av_file_read(struct npu_av_file *file, npu_av_reader *read, void *arg)
{
	struct npu_av_header *header = file->header;
	uint64_t changes = header->changes;
	size_t count = npu_min(header->count, file->capacity);
	int ret = 0;

	for (uint64_t i = file->seen; i < changes && !ret && !is_overrun(file);
	     i++)
		ret = read_record(file, header->log[i % NPU_AV_FILE_LOG], read,
				  arg);
	/* Also if that happened while the log was being read. */
	if (is_overrun(file)) {
		for (size_t i = 0; i < count && !ret; i++)
			ret = read_record(file, i, read, arg);
	}
	if (!ret)
		file->seen = changes;
	return ret;
}

/* The last writer may have died between a record and the news of it. */
void npu_av_file_repair(struct npu_av_file *file)
{
	file->header->changes = file->header->begun;
}

void npu_av_file_write(struct npu_av_file *file,
		       const struct npu_av_entry *entry)
{
	struct npu_av_header *header = file->header;
	struct npu_av_record *record = &header->records[entry->index];
	uint64_t state = record->state;

	header->begun = file->seen + 1;
	header->log[file->seen % NPU_AV_FILE_LOG] = (uint32_t) entry->index;
	header->count = npu_max(header->count, entry->index + 1);
	npu_av_file_addrs(file)[entry->index] = entry->index;
	if (!(uint32_t) state) {
		npu_fence(memory_order_release);
		record->addr = entry->addr;
	}
	record->state = ((state >> 32) + 1) << 32 | entry->insertions;
	header->changes = ++file->seen;
}
