/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/memfd.h"
#include "util/log.h"
#include "util/system.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

size_t npu_memfd_max_size(void)
{
	struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

	getrlimit(RLIMIT_FSIZE, &limit);
	return limit.rlim_cur & ~(npu_page_size() - 1);
}

ssize_t npu_memfd_size(int fd)
{
	struct stat file;

	return fstat(fd, &file) ? NPU_SYSCALL_ERROR("fstat") : file.st_size;
}

int npu_memfd_grow(int fd, size_t size)
{
	size_t most = npu_memfd_max_size();
	ssize_t before = npu_memfd_size(fd);

	if (before < 0 || size <= (size_t) before)
		return before < 0 ? (int) before : 0;
	if (size > most) {
		NPU_WARN_ONCE(FI_LOG_CORE,
			      "cannot share %zu bytes, as ulimit -f allows "
			      "%zu\n",
			      size, most);
		return -EFBIG;
	}
	return ftruncate(fd, (off_t) size) ? NPU_SYSCALL_ERROR("ftruncate") : 0;
}

int npu_memfd_create(const char *name, size_t size)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), ret;

	if (fd < 0)
		return NPU_SYSCALL_ERROR("memfd_create");
	ret = npu_memfd_grow(fd, size);
	if (!ret && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL))
		ret = NPU_SYSCALL_ERROR("fcntl");
	if (ret)
		close(fd);
	return ret ? ret : fd;
}

/* After mlockall(2), EAGAIN means that ulimit -l is used up. Our callers would
 * take it as a reason to try again. */
static int map_error(int err)
{
	return err == -FI_EAGAIN ? -FI_ENOMEM : err;
}

static int map(int fd, uint64_t offset, size_t size, bool writable, void **addr)
{
	void *mapped = mmap(NULL, size, PROT_READ | (writable ? PROT_WRITE : 0),
			    fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED,
			    fd, (off_t) offset);

	if (mapped == MAP_FAILED)
		return map_error(NPU_SYSCALL_ERROR("mmap"));
	*addr = mapped;
	return 0;
}

static int check_range(int fd, uint64_t offset, size_t size)
{
	ssize_t file_size = npu_memfd_size(fd);

	if (file_size < 0)
		return (int) file_size;
	return npu_range_fits(offset, size, (uint64_t) file_size) ? 0 :
								    -FI_EINVAL;
}

int npu_memfd_map(int fd, uint64_t offset, size_t size, bool writable,
		  void **addr)
{
	int ret = check_range(fd, offset, size);

	return ret ? ret : map(fd, offset, size, writable, addr);
}

int npu_map_private(size_t size, void **addr)
{
	return map(-1, 0, size, true, addr);
}

int npu_memfd_map_first(int fd, size_t size, bool writable, char **piece,
			char **stub)
{
	int ret = check_range(fd, 0, size);
	void *mapped;

	if (!ret)
		ret = map(fd, 0, size + npu_page_size(), writable, &mapped);
	if (ret)
		return ret;
	*piece = mapped;
	*stub = *piece + size;
	return 0;
}

int npu_memfd_map_next(size_t size, char **piece, char **stub)
{
	size_t page = npu_page_size();
	char *mapped = mremap(*stub, page, size + page, MREMAP_MAYMOVE);

	if (mapped == MAP_FAILED)
		return map_error(NPU_SYSCALL_ERROR("mremap"));
	*piece = mapped;
	*stub = mapped + size;
	return 0;
}

int npu_memfd_alloc(const char *name, size_t size, void **addr)
{
	size_t file_size = npu_min(size, npu_memfd_max_size());
	int fd = npu_memfd_create(name, file_size);
	int ret = fd < 0 ? fd : map(fd, 0, size, true, addr);

	/* Private memory goes where the mapping reaches past the file's end. */
	if (!ret && file_size < size &&
	    mmap((char *) *addr + file_size, size - file_size,
		 PROT_READ | PROT_WRITE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
		 0) == MAP_FAILED) {
		ret = map_error(NPU_SYSCALL_ERROR("mmap"));
		munmap(*addr, size);
	}
	if (ret && fd >= 0)
		close(fd);
	return ret ? ret : fd;
}
