/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/vma.h"
#include "util/fd.h"
#include "util/system.h"
#include <dirent.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#define MAPS "/proc/self/maps"
/* The kernel places no mapping of its choosing this near the main stack. */
#define STACK_RESERVE (64 * NPU_MIB)

/* The kernel's struct procmap_query, which older headers lack. */
struct query {
	uint64_t size, flags, addr;
	uint64_t start, end, mode, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define QUERY	      _IOWR('f', 17, struct query)
#define QUERY_READ    0x01
#define QUERY_WRITE   0x02
#define QUERY_EXEC    0x04
#define QUERY_SHARED  0x08
#define QUERY_OR_NEXT 0x10

/* Bits of an entry of /proc/self/pagemap. */
#define PAGE_OF_FILE (1ULL << 61)
#define PAGE_SWAPPED (1ULL << 62)
#define PAGE_PRESENT (1ULL << 63)

static int ask(const struct npu_vmas *vmas, const void *addr,
	       struct query *query)
{
	query->size = sizeof(*query);
	query->addr = (uintptr_t) addr;
	return ioctl(vmas->maps_fd, QUERY, query) ? npu_errno() : 0;
}

static int prot_of(bool read, bool write, bool exec)
{
	return (read ? PROT_READ : 0) | (write ? PROT_WRITE : 0) |
	       (exec ? PROT_EXEC : 0);
}

static int find_by_query(const struct npu_vmas *vmas, const void *addr,
			 struct npu_vma *vma)
{
	struct query query = {.flags = QUERY_OR_NEXT,
			      .name_size = sizeof(vma->name),
			      .name = (uintptr_t) vma->name};
	int ret;

	vma->name[0] = '\0';
	ret = ask(vmas, addr, &query);
	if (ret)
		return ret;
	vma->start = (char *) (uintptr_t) query.start;
	vma->end = (char *) (uintptr_t) query.end;
	vma->prot = prot_of(query.mode & QUERY_READ, query.mode & QUERY_WRITE,
			    query.mode & QUERY_EXEC);
	vma->shared = query.mode & QUERY_SHARED;
	vma->device = makedev(query.major, query.minor);
	vma->inode = query.inode;
	vma->offset = query.offset;
	return 0;
}

/* "start-end rwxs offset major:minor inode name". False if it ends too low. */
static bool parse(char *at, const void *addr, struct npu_vma *vma)
{
	unsigned int major, minor;

	vma->start = (char *) strtoul(at, &at, 16);
	vma->end = (char *) strtoul(at + 1, &at, 16);
	if ((uintptr_t) vma->end <= (uintptr_t) addr)
		return false;
	vma->prot = prot_of(at[1] == 'r', at[2] == 'w', at[3] == 'x');
	vma->shared = at[4] == 's';
	vma->offset = strtoull(at + 5, &at, 16);
	major = (unsigned int) strtoul(at, &at, 16);
	minor = (unsigned int) strtoul(at + 1, &at, 16);
	vma->device = makedev(major, minor);
	vma->inode = strtoull(at, &at, 10);
	at += strspn(at, " ");
	snprintf(vma->name, sizeof(vma->name), "%.*s", (int) strcspn(at, "\n"),
		 at);
	return true;
}

int npu_vma_each(const void *addr,
		 bool (*visit)(const struct npu_vma *vma, void *arg), void *arg)
{
	/* Those of "self" are empty once the main thread has ended. */
	FILE *maps = fopen("/proc/thread-self/maps", "re");
	/* The kernel prints a newline in a path as four bytes. */
	char line[4 * PATH_MAX + 128];
	struct npu_vma vma;
	int ret;

	if (!maps)
		return errno == ENOENT ? -FI_ENOSYS : npu_errno();
	while (fgets(line, sizeof(line), maps)) {
		if (parse(line, addr, &vma) && !visit(&vma, arg))
			break;
	}
	ret = ferror(maps) ? -FI_EIO : 0;
	fclose(maps);
	return ret;
}

static bool take_first(const struct npu_vma *vma, void *first)
{
	*(struct npu_vma *) first = *vma;
	return false;
}

int npu_vma_from(const struct npu_vmas *vmas, const void *addr,
		 struct npu_vma *vma)
{
	int ret;

	if (vmas->can_query)
		return find_by_query(vmas, addr, vma);
	vma->end = NULL;
	ret = npu_vma_each(addr, take_first, vma);
	return ret || vma->end ? ret : -FI_ENOENT;
}

/* The first object is the program. */
static int note_data(struct dl_phdr_info *object, size_t size, void *arg)
{
	struct npu_vmas *vmas = arg;

	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD && segment->p_flags & PF_W) {
			vmas->data_start = object->dlpi_addr + segment->p_vaddr;
			vmas->data_end = vmas->data_start + segment->p_memsz;
		}
	}
	return 1;
}

void npu_vmas_open(struct npu_vmas *vmas)
{
	struct npu_vma heap;

	*vmas = (struct npu_vmas){
		.maps_fd = open(MAPS, O_RDONLY | O_CLOEXEC),
		.pagemap_fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC),
		.heap_start = UINTPTR_MAX,
		.stack_top = getauxval(AT_RANDOM),
	};
	vmas->can_query = !ask(vmas, vmas, &(struct query){0});
	dl_iterate_phdr(note_data, vmas);
	if (!npu_vma_from(vmas, (char *) sbrk(0) - 1, &heap) &&
	    !strcmp(heap.name, "[heap]"))
		vmas->heap_start = (uintptr_t) heap.start;
}

void npu_vmas_close(struct npu_vmas *vmas)
{
	npu_fd_close(&vmas->maps_fd);
	npu_fd_close(&vmas->pagemap_fd);
}

static bool is_known_private(const struct npu_vmas *vmas, uintptr_t addr)
{
	return (addr >= vmas->heap_start && addr < (uintptr_t) sbrk(0)) ||
	       (addr >= vmas->data_start && addr < vmas->data_end) ||
	       vmas->stack_top - addr < STACK_RESERVE;
}

static bool read_pagemap(const struct npu_vmas *vmas, const void *addr,
			 size_t pages, uint64_t *entries)
{
	size_t len = pages * sizeof(*entries);

	return vmas->pagemap_fd >= 0 &&
	       pread(vmas->pagemap_fd, entries, len,
		     (off_t) ((uintptr_t) addr / npu_page_size() *
			      sizeof(*entries))) == (ssize_t) len;
}

/* Only a page that is present tells its kind. Reading an untouched private one
 * commits nothing, and by way of the kernel a bad address does no harm. */
static bool look_at_page(const struct npu_vmas *vmas, const void *addr,
			 uint64_t *page)
{
	char byte;

	if (!read_pagemap(vmas, addr, 1, page))
		return false;
	if (*page & PAGE_PRESENT)
		return true;
	return process_vm_readv(getpid(), &(struct iovec){&byte, 1}, 1,
				&(struct iovec){(void *) addr, 1}, 1, 0) == 1 &&
	       read_pagemap(vmas, addr, 1, page) && *page & PAGE_PRESENT;
}

bool npu_vma_may_be_shared(const struct npu_vmas *vmas, const void *addr)
{
	uint64_t page;

	if (is_known_private(vmas, (uintptr_t) addr))
		return false;
	if (vmas->can_query)
		return !ask(vmas, addr, &(struct query){.flags = QUERY_SHARED});
	if (look_at_page(vmas, addr, &page))
		return page & PAGE_OF_FILE;
	return vmas->maps_fd >= 0;
}

/* The C library keeps a thread's robust list at the top of its stack, except
 * for the main thread. */
static bool may_hold_stack_of(long thread, const void *from, const void *to)
{
	void *list;
	size_t len;

	if (thread <= 0 || thread == getpid())
		return false;
	if (syscall(SYS_get_robust_list, thread, &list, &len))
		return errno != ESRCH;
	return (uintptr_t) list >= (uintptr_t) from &&
	       (uintptr_t) list < (uintptr_t) to;
}

bool npu_vma_may_be_stack(const struct npu_vma *vma, const void *addr)
{
	uintptr_t frame = (uintptr_t) __builtin_frame_address(0);
	bool found = false;
	struct dirent *task;
	DIR *tasks;

	if (!strncmp(vma->name, "[stack", 6) ||
	    (frame >= (uintptr_t) vma->start && frame < (uintptr_t) vma->end))
		return true;
	tasks = opendir("/proc/self/task");
	if (!tasks)
		return true;
	while (!found && (task = readdir(tasks)))
		found = may_hold_stack_of(strtol(task->d_name, NULL, 10), addr,
					  vma->end);
	closedir(tasks);
	return found;
}

void npu_vma_touched(const struct npu_vmas *vmas, const void *addr,
		     size_t pages, bool *touched)
{
	uint64_t entries[NPU_VMA_PAGES_MAX];
	bool known = read_pagemap(vmas, addr, pages, entries);

	for (size_t i = 0; i < pages; i++)
		touched[i] =
			!known || entries[i] & (PAGE_PRESENT | PAGE_SWAPPED);
}
