/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Each test also takes the ways that are left on older kernels. */
#include "util/vma.h"
#include "support/check.h"
#include "util/fd.h"
#include "util/system.h"
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define RW (PROT_READ | PROT_WRITE)

TestSuite(vma, .fini = check_no_leaks);

static void for_each_way(void (*body)(const struct npu_vmas *vmas))
{
	struct npu_vmas vmas;

	npu_vmas_open(&vmas);
	body(&vmas);
	note_variant("no query");
	vmas.can_query = false;
	body(&vmas);
	note_variant("no query and no pagemap");
	npu_fd_close(&vmas.pagemap_fd);
	body(&vmas);
	npu_vmas_close(&vmas);
}

static char *map(char *at, size_t len, int prot, int fd, size_t offset)
{
	char *addr = mmap(at, len, prot,
			  (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) |
				  (at ? MAP_FIXED : 0),
			  fd, (off_t) offset);

	check(addr != MAP_FAILED);
	return addr;
}

static void describes_mappings(const struct npu_vmas *vmas)
{
	size_t page = npu_page_size();
	char *base = map(NULL, 8 * page, PROT_NONE, -1, 0);
	int fd = memfd_create("a name", 0);
	struct npu_vma vma;
	struct stat file;

	check_ok(ftruncate(fd, (off_t) (32 * page)) || fstat(fd, &file));
	map(base + page, 2 * page, RW, fd, 26 * page);
	map(base + 4 * page, page, PROT_READ, -1, 0);
	check_ok(npu_vma_from(vmas, base + 3 * page - 1, &vma));
	check(vma.start == base + page && vma.end == base + 3 * page);
	check(vma.shared && vma.prot == RW && vma.offset == 26 * page);
	check(vma.device == file.st_dev && vma.inode == file.st_ino);
	check_ok(strcmp(vma.name, "/memfd:a name (deleted)"));
	check(npu_vma_may_be_shared(vmas, vma.start));
	*vma.start = 1;
	check(npu_vma_may_be_shared(vmas, vma.start));

	check_ok(npu_vma_from(vmas, base + 4 * page, &vma));
	check(vma.start == base + 4 * page && vma.end == base + 5 * page);
	check(!vma.shared && vma.prot == PROT_READ);
	check(!vma.inode && !*vma.name);
	check_eq(npu_vma_from(vmas, (void *) UINTPTR_MAX, &vma), -FI_ENOENT);
	check_ok(munmap(base, 8 * page) || close(fd));
}

Test(vma, describes_mappings)
{
	for_each_way(describes_mappings);
}

static void rules_out_private_memory(const struct npu_vmas *vmas)
{
	char *anonymous = map(NULL, MIB, RW, -1, 0);
	static char data;

	check(!npu_vma_may_be_shared(vmas, &data));
	check(!npu_vma_may_be_shared(vmas, __builtin_frame_address(0)));
	madvise(anonymous, MIB, MADV_NOHUGEPAGE);
	for (int touched = 0; touched < 2; touched++) {
		check_eq(npu_vma_may_be_shared(vmas, anonymous),
			 !vmas->can_query && vmas->pagemap_fd < 0);
		*anonymous = 1;
	}
	check_ok(munmap(anonymous, MIB));
}

Test(vma, rules_out_private_memory)
{
	for_each_way(rules_out_private_memory);
}

static void knows_touched_pages(const struct npu_vmas *vmas)
{
	size_t page = npu_page_size(), len = NPU_VMA_PAGES_MAX * page;
	bool written[NPU_VMA_PAGES_MAX], touched[NPU_VMA_PAGES_MAX];
	char *base = map(NULL, len, RW, -1, 0);

	madvise(base, len, MADV_NOHUGEPAGE);
	for (size_t i = 0; i < NPU_VMA_PAGES_MAX; i++) {
		written[i] = random_below(2);
		if (written[i])
			base[i * page] = 1;
	}
	npu_vma_touched(vmas, base, NPU_VMA_PAGES_MAX, touched);
	for (size_t i = 0; i < NPU_VMA_PAGES_MAX; i++)
		check_eq(touched[i], written[i] || vmas->pagemap_fd < 0);
	check_ok(munmap(base, len));
}

Test(vma, knows_touched_pages)
{
	for_each_way(knows_touched_pages);
}
