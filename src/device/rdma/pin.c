/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Pinned memory. Nothing here outlives its user, so nothing can go stale. */
#include "device/rdma/library.h"
#include "util/log.h"
#include <stdlib.h>
#include <sys/mman.h>

/* An IOVA keeps the address's offset in a huge page, so the NIC can use those.
 */
#define IOVA_ALIGN (2 * NPU_MIB)
#define IOVA_SPACE (1ULL << 62)
#define PIN_MAX	   (1ULL << 46)

/*
 * NICs soon give out a key again. As no range of IOVAs comes round again, a
 * peer that holds the old key still cannot touch the new memory.
 */
static uint64_t fresh_iova(struct npu_rdma *rdma, const void *addr, size_t len)
{
	size_t offset = (uintptr_t) addr % IOVA_ALIGN;
	uint64_t base = atomic_fetch_add(
		&rdma->next_iova, npu_align_up(offset + len, IOVA_ALIGN));

	return IOVA_ALIGN + base % IOVA_SPACE + offset;
}

int npu_pin(struct npu_rdma *rdma, void *addr, size_t len, int access,
	    struct npu_pin *pin)
{
	int ret = -FI_E2BIG;

	*pin = (struct npu_pin){0};
	if (len <= npu_min(rdma->limits.max_mr_size, PIN_MAX)) {
		pin->iova = fresh_iova(rdma, addr, len);
		pin->mr = npu_verbs.reg_mr_iova(rdma->pd, addr, len, pin->iova,
						access);
		if (pin->mr)
			return 0;
		ret = npu_verbs_failure();
	}
	if (ret != -FI_ENOMEM)
		NPU_WARN_ONCE(FI_LOG_MR,
			      "%zu bytes at %p are copied, as the NIC cannot "
			      "pin them: %s\n",
			      len, addr, fi_strerror(-ret));
	return ret;
}

void npu_unpin(struct npu_pin *pin)
{
	if (pin->mr)
		npu_verbs.dereg_mr(pin->mr);
	pin->mr = NULL;
}

static int pin_slots(struct npu_rdma *rdma, struct npu_slots *slots)
{
	size_t len = slots->size * slots->count;
	void *bytes = mmap(NULL, len, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int ret;

	if (bytes == MAP_FAILED)
		return -FI_ENOMEM;
	/* A fork would have to copy pinned pages at once. */
	madvise(bytes, len, MADV_DONTFORK);
	npu_device_place(rdma->device, bytes, len);
	ret = npu_pin(rdma, bytes, len, IBV_ACCESS_LOCAL_WRITE, &slots->pin);
	if (ret)
		munmap(bytes, len);
	else
		slots->bytes = bytes;
	return ret;
}

int npu_slots_open(struct npu_rdma *rdma, size_t size, unsigned int count,
		   unsigned int least, struct npu_slots *slots)
{
	int ret;

	*slots = (struct npu_slots){
		.size = size, .free = calloc(count, sizeof(*slots->free))};
	if (!slots->free)
		return -FI_ENOMEM;
	slots->count = count;
	while ((ret = pin_slots(rdma, slots)) == -FI_ENOMEM &&
	       slots->count > least)
		slots->count = (unsigned int) npu_max(slots->count / 2, least);
	if (ret) {
		npu_slots_close(slots);
		return ret;
	}
	for (unsigned int i = slots->count; i--;)
		npu_slot_give(slots, slots->bytes + i * size);
	return 0;
}

void npu_slots_close(struct npu_slots *slots)
{
	npu_unpin(&slots->pin);
	if (slots->bytes)
		munmap(slots->bytes, slots->size * slots->count);
	free(slots->free);
	*slots = (struct npu_slots){0};
}
