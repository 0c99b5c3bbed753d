/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The application's own shared mappings, as backings. */
#include "hybm/adopt.h"
#include "hybm/backing.h"
#include "util/log.h"
#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define DECLINE(addr, reason)                                                \
	NPU_FALLBACK(no_export, FI_LOG_MR,                                   \
		     "peers cannot map the shared memory at %p: %s\n", addr, \
		     reason)

static bool is_file_of(const struct stat *file, const struct npu_vma *vma)
{
	return S_ISREG(file->st_mode) && file->st_dev == vma->device &&
	       file->st_ino == vma->inode;
}

/* Closing a file drops the process's record locks on it, so files on disk,
 * which databases map and lock, are never opened. */
static bool is_in_memory(const struct statfs *system)
{
	return (uint32_t) system->f_type == TMPFS_MAGIC ||
	       (uint32_t) system->f_type == HUGETLBFS_MAGIC;
}

/* Another thread may have replaced the file since it was looked at. */
static int keep_if_right(int fd, const struct npu_vma *vma)
{
	struct stat file;

	if (fd < 0 || (!fstat(fd, &file) && is_file_of(&file, vma)))
		return fd;
	close(fd);
	return -1;
}

static int open_by_path(const struct npu_vma *vma)
{
	const char *path = vma->name;
	struct statfs system;
	struct stat file;

	if (stat(path, &file) || !is_file_of(&file, vma) ||
	    statfs(path, &system) || !is_in_memory(&system))
		return -1;
	return keep_if_right(
		open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK), vma);
}

/* The name counts too: System V segments number their inodes by themselves. */
static int duplicate_if_right(int dir, const char *number,
			      const struct npu_vma *vma)
{
	int fd = (int) strtol(number, NULL, 10);
	struct statfs system;
	char name[PATH_MAX];
	struct stat file;
	ssize_t len = readlinkat(dir, number, name, sizeof(name) - 1);

	if (len < 0)
		return -1;
	name[len] = '\0';
	if (strcmp(name, vma->name) != 0 || fstat(fd, &file) ||
	    !is_file_of(&file, vma) || fstatfs(fd, &system) ||
	    !is_in_memory(&system) ||
	    (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDWR)
		return -1;
	return keep_if_right(fcntl(fd, F_DUPFD_CLOEXEC, 0), vma);
}

static int open_by_descriptor(const struct npu_vma *vma)
{
	DIR *open_files = opendir("/proc/thread-self/fd");
	struct dirent *entry;
	int fd = -1;

	if (!open_files)
		return -1;
	while (fd < 0 && (entry = readdir(open_files)))
		fd = duplicate_if_right(dirfd(open_files), entry->d_name, vma);
	closedir(open_files);
	return fd;
}

static bool continues(const struct npu_vma *low, const struct npu_vma *high)
{
	return high->start == low->end && high->shared &&
	       high->device == low->device && high->inode == low->inode &&
	       high->offset == low->offset + (size_t) (low->end - low->start);
}

/* Joins the pieces that mprotect, mlock or madvise cut a mapping into. */
static bool reach_to(const struct npu_vmas *vmas, struct npu_vma *vma,
		     const char *end)
{
	struct npu_vma next;

	while (vma->end < end) {
		if (npu_vma_from(vmas, vma->end, &next) ||
		    !continues(vma, &next))
			return false;
		vma->end = next.end;
		vma->prot &= next.prot;
	}
	return true;
}

/* The address alone proves nothing: it may have been mapped anew. */
static struct npu_backing *find_export(struct npu_hybm *hybm,
				       const struct npu_vma *vma,
				       const struct npu_local *local)
{
	struct npu_range *range = npu_ranges_covering(&hybm->shared_backings,
						      local->addr, local->len);
	struct npu_backing *backing;
	struct stat file;

	if (!range)
		return NULL;
	backing = container_of(range, struct npu_backing, range);
	if (fstat(backing->fd, &file) || !is_file_of(&file, vma) ||
	    backing->name.addr - backing->name.file_offset !=
		    (uintptr_t) vma->start - vma->offset)
		return NULL;
	backing->users++;
	return backing;
}

static struct npu_backing *export_file(struct npu_hybm *hybm,
				       const struct npu_vma *vma, int fd,
				       const struct npu_local *local)
{
	size_t lead = (size_t) ((char *) local->addr - vma->start);
	struct npu_ipc_range range = {.addr = vma->start,
				      .memory = NPU_MEM_HOST,
				      .fd = fd,
				      .file_offset = vma->offset};
	struct npu_backing *backing;
	struct stat file;

	if (fstat(fd, &file) || !npu_range_fits(vma->offset + lead, local->len,
						(uint64_t) file.st_size)) {
		DECLINE(local->addr, "it goes beyond the end of its file");
		return NULL;
	}
	range.len = npu_min((size_t) (vma->end - vma->start),
			    (uint64_t) file.st_size - vma->offset);
	return npu_backing_export(hybm, NULL, &range, fd, &backing) ? NULL :
								      backing;
}

static struct npu_backing *export_mapping(struct npu_hybm *hybm,
					  const struct npu_vma *vma,
					  const struct npu_local *local)
{
	struct npu_backing *backing;
	int fd = open_by_path(vma);

	if (fd < 0)
		fd = open_by_descriptor(vma);
	if (fd < 0) {
		DECLINE(local->addr,
			"no writable descriptor or path leads to a file of "
			"tmpfs or hugetlbfs");
		return NULL;
	}
	backing = export_file(hybm, vma, fd, local);
	if (!backing)
		close(fd);
	return backing;
}

struct npu_backing *npu_shared_get(struct npu_hybm *hybm,
				   const struct npu_local *local, bool has_ref)
{
	int needed = local->access & FI_REMOTE_WRITE ? PROT_WRITE : PROT_READ;
	char *start = local->addr;
	struct npu_backing *backing;
	struct npu_vma vma;

	if (npu_vma_from(&hybm->vmas, start, &vma) || vma.start > start ||
	    !vma.shared || (!has_ref && npu_is_adopted(&vma)))
		return NULL;
	if (!reach_to(&hybm->vmas, &vma, start + local->len) ||
	    !(vma.prot & needed)) {
		DECLINE(start, "the region is not one mapping that allows its "
			       "access");
		return NULL;
	}
	backing = find_export(hybm, &vma, local);
	return backing ? backing : export_mapping(hybm, &vma, local);
}
