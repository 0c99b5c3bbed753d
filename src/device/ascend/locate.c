/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Asks the runtime whose memory an address is. */
#include "device/ascend/ascend.h"
#include "device/granule.h"

struct location {
	bool on_device;
	uint32_t index;
	uint32_t page_size;
};

/* Returns the runtime's code. Older runtimes have only the second call. */
static int query(const void *ptr, struct location *location)
{
	int code = NPU_ACL_ERROR_RT_FEATURE_NOT_SUPPORT;
	struct npu_aclrtPtrAttributes acl = {0};
	struct npu_rtPointerAttributes_t rt = {0};

	if (npu_cann.aclrtPointerGetAttributes)
		code = CANN_RAW(aclrtPointerGetAttributes, ptr, &acl);
	*location = (struct location){acl.location.type ==
					      NPU_ACL_MEM_LOCATION_TYPE_DEVICE,
				      acl.location.id, acl.pageSize};
	if (code != NPU_ACL_ERROR_RT_FEATURE_NOT_SUPPORT ||
	    !npu_cann.rtPointerGetAttributes)
		return code;
	code = CANN_RAW(rtPointerGetAttributes, &rt, ptr);
	*location =
		(struct location){rt.locationType == NPU_RT_MEMORY_LOC_DEVICE,
				  rt.deviceID, rt.pageSize};
	return code;
}

/*
 * Some drivers fail the query for plain memory, and a sick one may fail it for
 * its own. To take that for host memory would crash the process.
 */
static int locate(const void *ptr)
{
	struct location location;

	if (query(ptr, &location)) {
		if (npu_kernel_read(ptr) != -EFAULT)
			return -FI_ENOENT;
		if (query(ptr, &location))
			return -FI_EIO;
	}
	return location.on_device ? (int) location.index : -FI_ENOENT;
}

/* On a thread with no context, the query opens the application's default
 * device. */
int npu_ascend_locate(const void *ptr, struct npu_device *via)
{
	void *saved;
	int ret;

	if (npu_cann_is_inherited())
		return -FI_ENOENT;
	if (!via)
		return npu_cann_has_context() ? locate(ptr) : -FI_EAGAIN;
	if (!via->has_memory)
		return locate(ptr);
	npu_context_enter(npu_context_of(via), &saved, NULL);
	ret = locate(ptr);
	npu_context_leave(saved);
	return ret;
}

size_t npu_ascend_page_size(struct npu_device *device, const void *ptr)
{
	struct location location;
	void *saved;
	int ret = npu_context_enter(npu_context_of(device), &saved, NULL);

	if (!ret)
		ret = query(ptr, &location);
	npu_context_leave(saved);
	if (ret || !location.on_device ||
	    location.index != (uint32_t) device->desc.index)
		return 0;
	return location.page_size;
}
