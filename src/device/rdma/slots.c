/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The provider's own pinned buffers. */
#include "device/rdma/library.h"
#include <sys/mman.h>

static int pin_slots(struct npu_rdma *rdma, int access, struct npu_slots *slots)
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
	ret = npu_pin_private(rdma, rdma->pd, bytes, len, access, &slots->pin);
	if (ret)
		munmap(bytes, len);
	else
		slots->bytes = bytes;
	return ret;
}

int npu_slots_open(struct npu_rdma *rdma, size_t size, unsigned int count,
		   unsigned int least, int access, struct npu_slots *slots)
{
	int ret;

	*slots = (struct npu_slots){
		.size = size, .free = calloc(count, sizeof(*slots->free))};
	if (!slots->free)
		return -FI_ENOMEM;
	slots->count = count;
	while ((ret = pin_slots(rdma, access, slots)) == -FI_ENOMEM &&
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
