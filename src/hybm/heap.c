/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/heap.h"
#include "util/extents.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/memfd.h"
#include "util/system.h"
#include <sys/mman.h>
#include <sys/sysinfo.h>

/* A peer maps a segment whole, so they start small. They double the arena up to
 * this size, and then add a quarter. */
#define SEGMENT_STEP  (64 * NPU_MIB)
#define SEGMENT_ALIGN (2 * NPU_MIB)

/* One export: a part of the host arena, or a single device allocation. */
struct segment {
	struct npu_list entry;
	struct npu_ipc_range range;
	struct npu_device *device; /* NULL for host memory */
	struct npu_extents extents;
	struct npu_backing *backing; /* host memory only */
	struct npu_slice *slice;
};

static void segment_free(struct npu_hybm *hybm, struct segment *segment)
{
	if (segment->slice)
		npu_slice_deregister(hybm, segment->slice);
	if (segment->backing)
		npu_backing_put(hybm, segment->backing);
	if (segment->range.addr && segment->device)
		segment->device->ops->free(segment->device,
					   segment->range.addr);
	else if (segment->range.addr)
		munmap(segment->range.addr, segment->range.len);
	npu_extents_destroy(&segment->extents);
	free(segment);
}

/* With the lock. What ulimit -f leaves of the arena. */
static size_t arena_room(const struct npu_hybm *hybm)
{
	size_t most = npu_memfd_max_size();

	return most - npu_min(hybm->arena_size, most);
}

static int grow_arena(struct npu_hybm *hybm, struct segment *segment)
{
	struct npu_ipc_range *range = &segment->range;
	int ret;

	npu_guard(&hybm->lock);
	if (range->len > arena_room(hybm)) {
		NPU_FALLBACK(no_export, FI_LOG_MR,
			     "mem_alloc gives memory that peers cannot map, "
			     "as ulimit -f is used up\n");
		return npu_map_private(range->len, &range->addr);
	}
	if (hybm->arena_fd < 0)
		hybm->arena_fd = npu_memfd_create("fi_npu-heap", 0);
	if (hybm->arena_fd < 0)
		return hybm->arena_fd;
	range->fd = hybm->arena_fd;
	range->file_offset = hybm->arena_size;
	ret = npu_memfd_grow(range->fd, range->file_offset + range->len);
	if (!ret)
		ret = npu_memfd_map(range->fd, range->file_offset, range->len,
				    true, &range->addr);
	if (ret)
		return ret;
	hybm->arena_size += range->len;
	return npu_backing_export(hybm, NULL, range, -1, &segment->backing);
}

static int segment_fill(struct npu_hybm *hybm, struct segment *segment)
{
	struct npu_slice_attr attr = {.len = segment->range.len};
	int ret;

	if (segment->device)
		ret = segment->device->ops->alloc(segment->device, attr.len,
						  &segment->range.addr);
	else
		ret = grow_arena(hybm, segment);
	attr.addr = segment->range.addr;
	return ret ? ret : npu_slice_register(hybm, &attr, &segment->slice);
}

/* The first len bytes of the new segment are taken. */
static int alloc_in_new_segment(struct npu_hybm *hybm, size_t size, size_t len,
				struct npu_device *device, void **addr)
{
	struct segment *segment = calloc(1, sizeof(*segment));
	size_t offset;
	int ret;

	if (!segment)
		return -FI_ENOMEM;
	segment->range = (struct npu_ipc_range){
		.len = size, .memory = npu_memory_on(device)};
	segment->device = device;
	ret = npu_extents_init(&segment->extents, size);
	if (!ret)
		ret = npu_extents_take(&segment->extents, len, 1, &offset);
	if (!ret)
		ret = segment_fill(hybm, segment);
	if (ret) {
		segment_free(hybm, segment);
		return ret;
	}
	*addr = segment->range.addr;
	npu_guard(&hybm->lock);
	if (segment->slice->backing)
		segment->slice->backing->whole = npu_slice_id(segment->slice);
	npu_list_append(&hybm->segments, &segment->entry);
	return 0;
}

/* Whole pages go back to the kernel. */
static void zero(char *addr, size_t len)
{
	struct npu_span pages = npu_whole_pages((uintptr_t) addr, len);

	if (pages.len && madvise(addr + pages.offset, pages.len, MADV_REMOVE))
		pages.len = 0;
	memset(addr, 0, pages.offset);
	memset(addr + pages.offset + pages.len, 0,
	       len - pages.offset - pages.len);
}

static bool exceeds_host_memory(size_t len)
{
	struct sysinfo host;

	return len > SIZE_MAX / 2 ||
	       (!sysinfo(&host) &&
		len / host.mem_unit > host.totalram + host.totalswap);
}

/* With the lock. */
static size_t next_segment_size(const struct npu_hybm *hybm, size_t len)
{
	size_t room = arena_room(hybm), total = 0, size;
	const struct segment *segment;

	npu_list_foreach (segment, &hybm->segments, entry)
		total += segment->device ? 0 : segment->range.len;
	size = npu_max(npu_min(total, SEGMENT_STEP), total / 4);
	size = npu_align_up(npu_max(len, size), SEGMENT_ALIGN);
	return len <= room ? npu_min(size, room) : size;
}

static int alloc_host(struct npu_hybm *hybm, size_t len, void **addr)
{
	size_t align = len >= npu_page_size() ? npu_page_size() :
						NPU_CACHE_LINE,
	       offset, size;
	struct segment *segment;
	int ret = -FI_ENOSPC;

	if (exceeds_host_memory(len))
		return -FI_ENOMEM;
	len = npu_align_up(len, align);
	pthread_mutex_lock(&hybm->lock);
	npu_list_foreach (segment, &hybm->segments, entry) {
		if (segment->range.memory == NPU_MEM_HOST)
			ret = npu_extents_take(&segment->extents, len, align,
					       &offset);
		if (!ret)
			*addr = (char *) segment->range.addr + offset;
		if (ret != -FI_ENOSPC)
			break;
	}
	size = ret == -FI_ENOSPC ? next_segment_size(hybm, len) : 0;
	pthread_mutex_unlock(&hybm->lock);
	if (ret != -FI_ENOSPC)
		return ret;
	ret = alloc_in_new_segment(hybm, size, len, NULL, addr);
	/* ulimit -v may leave room for no more than was asked. */
	if (ret == -FI_ENOMEM)
		ret = alloc_in_new_segment(hybm,
					   npu_align_up(len, npu_page_size()),
					   len, NULL, addr);
	return ret;
}

int npu_heap_alloc(struct npu_hybm *hybm, size_t len, struct npu_device *device,
		   void **addr)
{
	return device ? alloc_in_new_segment(hybm, len, len, device, addr) :
			alloc_host(hybm, len, addr);
}

/* Regions without a key keep an export alive too. */
static bool is_shared_with_a_region(const struct segment *segment)
{
	const struct npu_backing *backing = segment->slice->backing;

	return segment->range.memory == NPU_MEM_DEVICE && backing &&
	       backing->users > 1;
}

/* Returns a segment that is no longer needed in *spent. */
static int give_back(struct npu_hybm *hybm, char *addr, struct segment **spent)
{
	struct segment *segment;
	size_t offset, len;

	npu_guard(&hybm->lock);
	npu_list_foreach (segment, &hybm->segments, entry) {
		offset = (uintptr_t) addr - (uintptr_t) segment->range.addr;
		len = npu_extents_len(&segment->extents, offset);
		if (!len)
			continue;
		if (npu_ranges_touching(&hybm->regions, addr, len) ||
		    is_shared_with_a_region(segment))
			return -FI_EBUSY;
		if (segment->range.memory == NPU_MEM_DEVICE) {
			npu_list_remove(&segment->entry);
			*spent = segment;
		} else {
			zero(addr, len);
			npu_extents_give(&segment->extents, offset);
		}
		return 0;
	}
	return -FI_EINVAL;
}

int npu_heap_free(struct npu_hybm *hybm, void *addr)
{
	struct segment *spent = NULL;
	int ret = give_back(hybm, addr, &spent);

	if (spent)
		segment_free(hybm, spent);
	if (ret)
		NPU_WARN(FI_LOG_MR, "cannot free %p: %s\n", addr,
			 ret == -FI_EBUSY ?
				 "a region is still open on it" :
				 "it is not from mem_alloc of this domain");
	return ret;
}

void npu_heap_destroy(struct npu_hybm *hybm)
{
	struct segment *segment;

	npu_list_foreach_safe (segment, &hybm->segments, entry)
		segment_free(hybm, segment);
	npu_fd_close(&hybm->arena_fd);
}
