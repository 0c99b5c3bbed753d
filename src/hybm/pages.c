/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/pages.h"
#include "util/system.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* No more than this is in memory twice during a move. */
#define STEP (64 * NPU_MIB)

static struct npu_pages part_of(const struct npu_pages *whole, size_t from,
				size_t max_len)
{
	struct npu_pages part = *whole;

	part.addr += from;
	part.offset += from;
	part.len = npu_min(whole->len - from, max_len);
	return part;
}

static int transfer(struct npu_pages run, bool to_file)
{
	ssize_t moved;

	while (run.len) {
		moved = to_file ? pwrite(run.fd, run.addr, run.len,
					 (off_t) run.offset) :
				  pread(run.fd, run.addr, run.len,
					(off_t) run.offset);
		if (moved > 0)
			run = part_of(&run, (size_t) moved, SIZE_MAX);
		else if (!moved || errno != EINTR)
			return moved ? npu_errno() : -FI_EIO;
	}
	return 0;
}

static bool is_zero(const char *page, size_t len)
{
	return !page[0] && !memcmp(page, page + 1, len - 1);
}

/* A page that has only been read counts as touched, but takes no memory. */
static int store_batch(const struct npu_vmas *vmas, struct npu_pages batch)
{
	size_t page = npu_page_size(), count = batch.len / page, first = 0;
	bool touched[NPU_VMA_PAGES_MAX];
	int ret = 0;

	npu_vma_touched(vmas, batch.addr, count, touched);
	for (size_t i = 0; i <= count && !ret; i++) {
		if (i < count && touched[i] &&
		    !is_zero(batch.addr + i * page, page))
			continue;
		ret = transfer(
			part_of(&batch, first * page, (i - first) * page),
			true);
		first = i + 1;
	}
	return ret;
}

static int step_to_file(const struct npu_vmas *vmas, struct npu_pages step)
{
	size_t batch = NPU_VMA_PAGES_MAX * npu_page_size();
	int ret = 0;

	for (size_t at = 0; at < step.len && !ret; at += batch)
		ret = store_batch(vmas, part_of(&step, at, batch));
	if (!ret && mmap(step.addr, step.len, step.prot, MAP_SHARED | MAP_FIXED,
			 step.fd, (off_t) step.offset) == MAP_FAILED)
		ret = npu_errno();
	return ret;
}

int npu_pages_to_file(const struct npu_vmas *vmas,
		      const struct npu_pages *pages)
{
	int ret = 0;

	for (size_t at = 0; at < pages->len && !ret; at += STEP)
		ret = step_to_file(vmas, part_of(pages, at, STEP));
	return ret;
}

/* Reads what is not a hole into zeroed memory. */
static int load(struct npu_pages pages, char *to)
{
	off_t start = (off_t) pages.offset, end = start + (off_t) pages.len,
	      data, hole = start;
	int ret = 0;

	pages.addr = to;
	while (!ret && hole < end) {
		data = lseek(pages.fd, hole, SEEK_DATA);
		if (data < 0 || data >= end)
			return data < 0 && errno != ENXIO ? npu_errno() : 0;
		hole = lseek(pages.fd, data, SEEK_HOLE);
		if (hole < 0)
			return npu_errno();
		ret = transfer(part_of(&pages, (size_t) (data - start),
				       (size_t) (hole - data)),
			       false);
	}
	return ret;
}

static int map_zeros(size_t len, char **addr)
{
	*addr = mmap(NULL, len, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	return *addr == MAP_FAILED ? npu_errno() : 0;
}

int npu_pages_copy(const struct npu_pages *pages, char **copy)
{
	int ret = map_zeros(pages->len, copy);

	if (ret)
		return ret;
	ret = load(*pages, *copy);
	if (ret)
		munmap(*copy, pages->len);
	return ret;
}

int npu_pages_replace(const struct npu_pages *pages, char *copy)
{
	if (mprotect(copy, pages->len, pages->prot) ||
	    mremap(copy, pages->len, pages->len, MREMAP_MAYMOVE | MREMAP_FIXED,
		   pages->addr) == MAP_FAILED)
		return npu_errno();
	return 0;
}

static int step_to_private(struct npu_pages step, char *copy)
{
	int ret = load(step, copy);

	if (!ret)
		ret = npu_pages_replace(&step, copy);
	/* Peers may keep the file mapped for a long time yet. */
	if (!ret)
		fallocate(step.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			  (off_t) step.offset, (off_t) step.len);
	return ret;
}

/* The steps come from one mapping, so that the kernel joins them again. */
int npu_pages_to_private(const struct npu_pages *pages)
{
	char *copy;
	int ret = map_zeros(pages->len, &copy);

	for (size_t at = 0; at < pages->len && !ret; at += STEP) {
		ret = step_to_private(part_of(pages, at, STEP), copy + at);
		if (ret)
			munmap(copy + at, pages->len - at);
	}
	return ret;
}
