/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "link/ring_memory.h"
#include "util/log.h"
#include "util/memfd.h"
#include <sys/mman.h>

int npu_ring_memory_create(void)
{
	size_t size = narrow_size() + wide_size();

	if (size > npu_memfd_max_size()) {
		NPU_FALLBACK(no_wide_ring, FI_LOG_EP_CTRL,
			     "there are no wide rings, as ulimit -f is below "
			     "%zu KiB\n",
			     size / NPU_KIB);
		size = narrow_size();
	}
	return npu_memfd_create("fi_npu-ring", size);
}

int npu_ring_memory_map(struct npu_ring_memory *memory, int fd)
{
	ssize_t size = npu_memfd_size(fd);

	if (size < 0)
		return (int) size;
	memory->may_widen = (size_t) size >= narrow_size() + wide_size();
	return npu_memfd_map_first(fd, narrow_size(), true, &memory->narrow,
				   &memory->stub);
}

void npu_ring_memory_widen(struct npu_ring_memory *memory, unsigned int side)
{
	int ret;

	if (!memory->may_widen)
		return;
	memory->may_widen = false;
	ret = npu_memfd_map_next(wide_size(), &memory->wide, &memory->stub);
	if (ret)
		NPU_FALLBACK(no_wide_ring, FI_LOG_EP_DATA,
			     "a busy peer gets no wide ring: %s\n",
			     fi_strerror(-ret));
	else
		npu_ring_direction(memory, !side)->has_wide = true;
}

void npu_ring_memory_unmap(struct npu_ring_memory *memory)
{
	munmap(memory->narrow, narrow_size());
	if (memory->wide)
		munmap(memory->wide, wide_size());
	munmap(memory->stub, npu_page_size());
}
