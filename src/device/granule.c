/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/granule.h"
#include "util/system.h"
#include "util/vma.h"
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define GRANULE ((uintptr_t) 1 << NPU_GRANULE_BITS)
/* A granule that was full may have room by now. Looking costs as much as some
 * thousand pointer queries. */
#define SIGHTS_PER_SURVEY 65536

/*
 * The driver of the A2 and A3 maps fixed windows in here. One page of ours
 * would make it give them up, and then use these addresses with nothing mapped.
 */
#define WINDOWS_START ((uintptr_t) 7 << 40)
#define WINDOWS_END   ((uintptr_t) 24 << 40)

/* Linux 5.14's, which older headers lack and older kernels refuse. */
#define POPULATE_READ 22

_Atomic uint8_t npu_granules[NPU_GRANULES];

/* Where the brk heap starts, once a survey has met it. */
static _Atomic uintptr_t heap_start = UINTPTR_MAX;

struct survey {
	uintptr_t addr;
	uintptr_t at, end; /* what is left of the granule */
	uintptr_t gap; /* the first that a guard may take, or 0 */
	bool is_above_heap;
	bool is_mapped; /* addr is */
	bool has_stack;
};

static bool share_a_granule(uintptr_t a, uintptr_t b)
{
	return a / GRANULE == b / GRANULE;
}

/* Page 0, the program, this library and the main stack stay where they are. */
static bool has_permanent_mapping(uintptr_t addr)
{
	return share_a_granule(addr, 0) ||
	       share_a_granule(addr, getauxval(AT_PHDR)) ||
	       share_a_granule(addr, (uintptr_t) npu_granules) ||
	       share_a_granule(addr, getauxval(AT_RANDOM));
}

/* Never unmapped: the application may have mapped something over it. */
static bool place_guard(uintptr_t addr)
{
	void *page = mmap((void *) addr, npu_page_size(), PROT_NONE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (page == MAP_FAILED)
		return false;
	if (share_a_granule((uintptr_t) page, addr))
		return true;
	munmap(page, npu_page_size());
	return false;
}

/* A guard must not stand where the heap will grow, and keeps its distance from
 * other mappings, which may grow too. */
static void note_gap(struct survey *survey, uintptr_t end)
{
	uintptr_t at = survey->at;

	end = npu_min(end, survey->end);
	if (survey->gap || survey->is_above_heap || at >= end)
		return;
	survey->gap = at % GRANULE ?
			      (at + (end - at) / 2) & ~(npu_page_size() - 1) :
			      at;
}

static bool visit(const struct npu_vma *vma, void *arg)
{
	uintptr_t start = (uintptr_t) vma->start, end = (uintptr_t) vma->end;
	struct survey *survey = arg;

	note_gap(survey, start);
	survey->is_mapped |= survey->addr >= start && survey->addr < end;
	survey->has_stack |=
		start < survey->end && !strcmp(vma->name, "[stack]");
	survey->is_above_heap = !strcmp(vma->name, "[heap]");
	if (survey->is_above_heap)
		heap_start = npu_min(heap_start, start);
	survey->at = end;
	return end < survey->end;
}

static bool secure(uintptr_t addr)
{
	struct survey survey = {.addr = addr,
				.at = addr & ~(GRANULE - 1),
				.end = (addr | (GRANULE - 1)) + 1};

	if (addr >= WINDOWS_START && addr < WINDOWS_END)
		return false;
	if (has_permanent_mapping(addr))
		return true;
	if (npu_vma_each((void *) survey.at, visit, &survey) ||
	    !survey.is_mapped)
		return false;
	note_gap(&survey, survey.end);
	/* The stack never shrinks. */
	return survey.has_stack || (survey.gap && place_guard(survey.gap));
}

bool npu_granule_learn(const void *addr)
{
	static _Thread_local unsigned int sights;
	_Atomic uint8_t *granule = npu_granule_of(addr);
	uint8_t state = *granule;

	if (state >= NPU_GRANULE_CLAIMED)
		return true;
	if (state != NPU_GRANULE_UNSEEN && ++sights % SIGHTS_PER_SURVEY)
		return false;
	/* The entry stands for the address without its high bits, such as a
	 * tag. */
	if (secure((uintptr_t) addr % (NPU_GRANULES * GRANULE))) {
		*granule = NPU_GRANULE_HOST;
		return true;
	}
	atomic_compare_exchange_strong(granule, &state, NPU_GRANULE_FULL);
	return false;
}

static void set_whole_granules(uintptr_t addr, size_t len, uint8_t state)
{
	for (uintptr_t at = npu_align_up(addr, GRANULE);
	     at + GRANULE <= addr + len; at += GRANULE)
		*npu_granule_of((void *) at) = state;
}

void npu_granules_claim(const void *addr, size_t len)
{
	set_whole_granules((uintptr_t) addr, len, NPU_GRANULE_CLAIMED);
}

void npu_granules_release(const void *addr, size_t len)
{
	set_whole_granules((uintptr_t) addr, len, NPU_GRANULE_UNSEEN);
}

int npu_kernel_read(const void *addr)
{
	char byte;
	struct iovec to = {&byte, 1}, from = {(void *) addr, 1};

	return process_vm_readv((pid_t) syscall(SYS_gettid), &to, 1, &from, 1,
				0) < 0 ?
		       npu_errno() :
		       0;
}

/* The kernel will neither fault in a driver's mappings for us nor read them.
 * The first is the quicker question, but needs Linux 5.14. */
bool npu_kernel_knows_host(const void *addr)
{
	_Atomic uint8_t *granule = npu_granule_of(addr);
	uintptr_t at = (uintptr_t) addr;
	uint8_t state = *granule;
	bool is_host;

	if (at >= heap_start && at < (uintptr_t) sbrk(0))
		return true;
	if (state == NPU_GRANULE_UNPINNABLE)
		return false;
	if (state == NPU_GRANULE_FULL &&
	    !madvise((void *) (at & ~(npu_page_size() - 1)), 1, POPULATE_READ))
		return true;
	is_host = !npu_kernel_read(addr);
	if (state < NPU_GRANULE_CLAIMED)
		atomic_compare_exchange_strong(granule, &state,
					       is_host ?
						       NPU_GRANULE_READABLE :
						       NPU_GRANULE_UNPINNABLE);
	return is_host;
}
