/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Allocation and synchronous copies of device memory. */
#include "device/ascend/ascend.h"
#include "device/topology.h"

#define HUGE_PAGE (2 * NPU_MIB)

static bool starts_a_page(struct npu_device *device, const void *ptr)
{
	size_t page = npu_ascend_page_size(device, ptr);

	return page && (uintptr_t) ptr % page == 0;
}

/* Small blocks share a page of the runtime's, which cannot be exported. */
static int alloc_pages(struct npu_device *device, size_t len, void **ptr)
{
	int ret = CANN(NULL, aclrtMalloc, ptr, npu_align_up(len, 4 * NPU_KIB),
		       NPU_ACL_MEM_MALLOC_HUGE_FIRST);

	if (ret || len >= HUGE_PAGE || starts_a_page(device, *ptr))
		return ret;
	CANN(NULL, aclrtFree, *ptr);
	return CANN(NULL, aclrtMalloc, ptr, HUGE_PAGE,
		    NPU_ACL_MEM_MALLOC_HUGE_FIRST);
}

static int ascend_alloc(struct npu_device *device, size_t len, void **ptr)
{
	void *saved, *pages;
	int ret;

	if (!len)
		return -FI_EINVAL;
	if (len > SIZE_MAX / 2)
		return -FI_ENOMEM;
	ret = npu_context_enter(npu_context_of(device), &saved, NULL);
	if (!ret)
		ret = alloc_pages(device, len, &pages);
	if (!ret) {
		ret = CANN(NULL, aclrtMemset, pages, len, 0, len);
		if (ret)
			CANN(NULL, aclrtFree, pages);
		else
			*ptr = pages;
	}
	npu_context_leave(saved);
	return ret;
}

static void ascend_free(struct npu_device *device, void *ptr)
{
	if (ptr)
		CANN_UNDO(npu_context_of(device), aclrtFree, ptr);
}

static int copy_now(struct npu_device *device, void *to, const void *from,
		    size_t len, unsigned int kind, struct npu_fault *fault)
{
	npu_cost_add(NPU_COST_BLOCKING_COPIES, 1);
	if (kind != NPU_ACL_MEMCPY_DEVICE_TO_DEVICE)
		npu_cost_add(NPU_COST_STAGED_BYTES, len);
	return CANN_IN(npu_context_of(device), fault, aclrtMemcpy, to, len,
		       from, len, kind);
}

static int ascend_read(struct npu_device *device, void *host, const void *ptr,
		       size_t len, struct npu_fault *fault)
{
	return copy_now(device, host, ptr, len, NPU_ACL_MEMCPY_DEVICE_TO_HOST,
			fault);
}

static int ascend_write(struct npu_device *device, void *ptr, const void *host,
			size_t len, struct npu_fault *fault)
{
	return copy_now(device, ptr, host, len, NPU_ACL_MEMCPY_HOST_TO_DEVICE,
			fault);
}

static int ascend_copy(struct npu_device *device, void *to, const void *from,
		       size_t len, struct npu_fault *fault)
{
	return copy_now(device, to, from, len, NPU_ACL_MEMCPY_DEVICE_TO_DEVICE,
			fault);
}

struct pinning {
	struct npu_device *device;
	size_t len;
	void **host;
	int ret;
};

static void pin(void *arg)
{
	struct pinning *pinning = arg;

	pinning->ret = CANN_ON(pinning->device, aclrtMallocHost, pinning->host,
			       pinning->len);
}

/* The pages are pinned at once, so they cannot be placed afterwards. */
static int ascend_alloc_pinned(struct npu_device *device, size_t len,
			       void **host)
{
	struct pinning pinning = {device, len, host, 0};

	npu_topology_run_near(device->desc.numa_node, pin, &pinning);
	return pinning.ret;
}

static void ascend_free_pinned(struct npu_device *device, void *host)
{
	if (host)
		CANN_UNDO(npu_context_of(device), aclrtFreeHost, host);
}

const struct npu_device_ops npu_ascend_ops = {
	.close = npu_ascend_close,
	.alloc = ascend_alloc,
	.free = ascend_free,
	.read = ascend_read,
	.write = ascend_write,
	.copy = ascend_copy,
	.alloc_pinned = ascend_alloc_pinned,
	.free_pinned = ascend_free_pinned,
	.queue = &npu_ascend_queue_ops,
	.share = &npu_ascend_share_ops,
	.signal = &npu_ascend_signal_ops,
	.vmm = &npu_ascend_vmm_ops,
};
