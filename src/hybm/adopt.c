/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/adopt.h"
#include "hybm/pages.h"
#include "util/fd.h"
#include "util/list.h"
#include "util/log.h"
#include "util/memfd.h"
#include "util/ranges.h"
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME "fi_npu-adopted"

struct npu_page_ref {
	struct npu_range range;
	const struct npu_vmas *vmas;
	bool touches_adopted;
};

struct adoption {
	struct npu_list entry;
	struct npu_pages pages;
	ino_t inode;
};

/* What a child is to have in place of some adopted pages. */
struct fork_copy {
	struct npu_list entry;
	struct npu_pages pages;
	char *copy; /* NULL if memory was short */
};

/* Covers the three below. No other lock of ours is taken while it is held. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct npu_ranges refs;
static struct npu_list adoptions = {&adoptions, &adoptions};
static struct npu_list fork_copies = {&fork_copies, &fork_copies};

bool npu_is_adopted(const struct npu_vma *vma)
{
	return vma->shared &&
	       !strcmp(vma->name, "/memfd:" FILE_NAME " (deleted)");
}

/* Visits what is still mapped from the file. The application may have unmapped
 * or protected parts, or put other memory there. */
static int for_each_piece(const struct npu_vmas *vmas,
			  const struct adoption *adoption,
			  int (*visit)(const struct npu_pages *piece))
{
	char *at = adoption->pages.addr, *end = at + adoption->pages.len;
	struct npu_vma vma;
	int ret = 0;

	for (; !ret && at < end; at = vma.end) {
		ret = npu_vma_from(vmas, at, &vma);
		if (ret || vma.start >= end)
			return ret == -FI_ENOENT ? 0 : ret;
		if (npu_is_adopted(&vma) && vma.inode == adoption->inode)
			ret = visit(&(struct npu_pages){
				vma.start, (size_t) (vma.end - vma.start),
				vma.prot, adoption->pages.fd, vma.offset});
	}
	return ret;
}

static void forget(struct adoption *adoption)
{
	npu_list_remove(&adoption->entry);
	close(adoption->pages.fd);
	free(adoption);
}

/* What cannot move now stays listed, for fork and for the next attempt. */
static void move_back(const struct npu_vmas *vmas, struct adoption *adoption)
{
	int ret = for_each_piece(vmas, adoption, npu_pages_to_private);

	if (ret)
		NPU_WARN(FI_LOG_MR, "adopted memory at %p stays shared: %s\n",
			 (void *) adoption->pages.addr, fi_strerror(-ret));
	else
		forget(adoption);
}

static int copy_for_child(const struct npu_pages *piece)
{
	struct fork_copy *saved = malloc(sizeof(*saved));

	if (!saved)
		return -FI_ENOMEM;
	saved->pages = *piece;
	if (npu_pages_copy(piece, &saved->copy))
		saved->copy = NULL;
	npu_list_append(&fork_copies, &saved->entry);
	return 0;
}

/* Copies before the fork, as the parent may write right after it. */
static void before_fork(void)
{
	/* This works without a domain's descriptors. */
	const struct npu_vmas vmas = {.maps_fd = -1, .pagemap_fd = -1};
	struct adoption *adoption;

	pthread_mutex_lock(&lock);
	npu_list_foreach (adoption, &adoptions, entry) {
		if (for_each_piece(&vmas, adoption, copy_for_child))
			NPU_WARN(FI_LOG_MR,
				 "a child shares the adopted memory at %p\n",
				 (void *) adoption->pages.addr);
	}
}

static void after_fork_in_parent(void)
{
	struct fork_copy *saved;
	int saved_errno = errno;

	while ((saved = npu_list_pop(&fork_copies, struct fork_copy, entry))) {
		if (saved->copy)
			munmap(saved->copy, saved->pages.len);
		free(saved);
	}
	pthread_mutex_unlock(&lock);
	errno = saved_errno;
}

/* Without a copy, the child's writes at least stay its own. */
static void inherit(const struct fork_copy *saved)
{
	const struct npu_pages *pages = &saved->pages;

	if (!saved->copy || npu_pages_replace(pages, saved->copy))
		(void) mmap(pages->addr, pages->len, pages->prot,
			    MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, pages->fd,
			    (off_t) pages->offset);
}

static void after_fork_in_child(void)
{
	struct adoption *adoption;
	struct fork_copy *saved;

	while ((saved = npu_list_pop(&fork_copies, struct fork_copy, entry))) {
		inherit(saved);
		free(saved);
	}
	npu_list_foreach_safe (adoption, &adoptions, entry)
		forget(adoption);
	refs = (struct npu_ranges){0};
	pthread_mutex_unlock(&lock);
}

static void watch_forks(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

#define DECLINE(pages, reason)                                            \
	({                                                                \
		NPU_FALLBACK(not_adopted, FI_LOG_MR,                      \
			     "the region around %p is not adopted: %s\n", \
			     (void *) (pages)->addr, reason);             \
		false;                                                    \
	})

static bool is_plain(const struct npu_vma *vma)
{
	return !vma->shared && !vma->inode &&
	       vma->prot == (PROT_READ | PROT_WRITE);
}

static bool suits(const struct npu_vmas *vmas, const struct npu_pages *pages)
{
	struct npu_vma vma;

	for (char *at = pages->addr; at < pages->addr + pages->len;
	     at = vma.end) {
		if (npu_vma_from(vmas, at, &vma) || vma.start > at)
			return DECLINE(pages, "not all of it is in "
					      "/proc/self/maps");
		if (vma.shared && at == pages->addr)
			return false;
		if (!is_plain(&vma))
			return DECLINE(pages, "not all of it is private, "
					      "anonymous and writable");
		if (npu_vma_may_be_stack(&vma, at))
			return DECLINE(pages, "it may be a thread's stack");
	}
	if (npu_ranges_touching(&refs, pages->addr, pages->len))
		return DECLINE(pages, "another open region overlaps it");
	return true;
}

static int move_in(const struct npu_vmas *vmas, const struct npu_pages *pages)
{
	struct adoption *adoption = malloc(sizeof(*adoption));
	int fd =
		adoption ? npu_memfd_create(FILE_NAME, pages->len) : -FI_ENOMEM;
	struct stat file;
	int ret;

	if (fd < 0 || fstat(fd, &file)) {
		ret = fd < 0 ? fd : -FI_EIO;
		npu_fd_close(&fd);
		free(adoption);
		return ret;
	}
	*adoption = (struct adoption){.pages = *pages, .inode = file.st_ino};
	adoption->pages.fd = fd;
	npu_list_append(&adoptions, &adoption->entry);
	ret = npu_pages_to_file(vmas, &adoption->pages);
	if (ret)
		move_back(vmas, adoption);
	return ret;
}

static void try_to_adopt(const struct npu_vmas *vmas, char *addr, size_t len)
{
	struct npu_span whole = npu_whole_pages((uintptr_t) addr, len);
	struct npu_pages pages = {.addr = addr + whole.offset,
				  .len = whole.len,
				  .prot = PROT_READ | PROT_WRITE};
	int ret;

	if (len < NPU_ADOPT_MIN || !suits(vmas, &pages))
		return;
	ret = move_in(vmas, &pages);
	if (ret)
		(void) DECLINE(&pages, fi_strerror(-ret));
	else
		NPU_INFO(FI_LOG_MR, "adopted %zu bytes at %p\n", pages.len,
			 (void *) pages.addr);
}

static bool overlaps(const struct npu_range *range,
		     const struct npu_pages *pages)
{
	return range->start < (uintptr_t) pages->addr + pages->len &&
	       (uintptr_t) pages->addr < range->end;
}

static bool touches_adopted(const struct npu_range *range)
{
	struct adoption *adoption;

	npu_list_foreach (adoption, &adoptions, entry) {
		if (overlaps(range, &adoption->pages))
			return true;
	}
	return false;
}

int npu_page_ref_get(const struct npu_vmas *vmas, void *addr, size_t len,
		     bool adopt, struct npu_page_ref **made)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct npu_page_ref *ref = malloc(sizeof(*ref));

	if (!ref)
		return -FI_ENOMEM;
	ref->vmas = vmas;
	pthread_once(&once, watch_forks);
	npu_guard(&lock);
	if (adopt)
		try_to_adopt(vmas, addr, len);
	npu_ranges_insert(&refs, &ref->range, addr, len);
	ref->touches_adopted = touches_adopted(&ref->range);
	*made = ref;
	return 0;
}

bool npu_page_ref_touches_adopted(const struct npu_page_ref *ref)
{
	return ref && ref->touches_adopted;
}

void npu_page_ref_put(struct npu_page_ref *ref)
{
	struct adoption *adoption;

	if (!ref)
		return;
	npu_guard(&lock);
	npu_ranges_remove(&refs, &ref->range);
	npu_list_foreach_safe (adoption, &adoptions, entry) {
		if (overlaps(&ref->range, &adoption->pages) &&
		    !npu_ranges_touching(&refs, adoption->pages.addr,
					 adoption->pages.len))
			move_back(ref->vmas, adoption);
	}
	free(ref);
}
