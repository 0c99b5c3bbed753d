/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ipc/memfd.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

int npu_memfd_create(const char *name, size_t size)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), ret;

	if (fd < 0)
		return npu_errno();
	if (ftruncate(fd, (off_t) size) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL)) {
		ret = npu_errno();
		close(fd);
		return ret;
	}
	return fd;
}

int npu_memfd_map(int fd, uint64_t offset, size_t size, bool writable,
		  void **addr)
{
	struct stat file;
	void *mapped;

	if (fstat(fd, &file))
		return npu_errno();
	if (!npu_range_fits(offset, size, (uint64_t) file.st_size))
		return -FI_EINVAL;
	mapped = mmap(NULL, size, PROT_READ | (writable ? PROT_WRITE : 0),
		      MAP_SHARED, fd, (off_t) offset);
	if (mapped == MAP_FAILED)
		return npu_errno();
	*addr = mapped;
	return 0;
}

int npu_memfd_alloc(const char *name, size_t size, void **addr)
{
	int fd = npu_memfd_create(name, size), ret;

	if (fd < 0)
		return fd;
	ret = npu_memfd_map(fd, 0, size, true, addr);
	if (ret) {
		close(fd);
		return ret;
	}
	return fd;
}
