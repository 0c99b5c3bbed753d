/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Within a server the first version of each call serves, which more drivers
 * have. */
#include "device/vmm.h"
#include "device/ascend/ascend.h"

static struct npu_aclrtMemLocation location_of(const struct npu_device *device)
{
	return (struct npu_aclrtMemLocation){(uint32_t) device->desc.index,
					     NPU_ACL_MEM_LOCATION_TYPE_DEVICE};
}

static struct npu_aclrtPhysicalMemProp
properties_of(const struct npu_device *device)
{
	return (struct npu_aclrtPhysicalMemProp){
		.handleType = NPU_ACL_MEM_HANDLE_TYPE_NONE,
		.allocationType = NPU_ACL_MEM_ALLOCATION_TYPE_PINNED,
		.memAttr = NPU_ACL_HBM_MEM_HUGE,
		.location = location_of(device),
	};
}

static int vmm_granularity(struct npu_device *device, size_t *size)
{
	struct npu_aclrtPhysicalMemProp properties = properties_of(device);

	return CANN_ON(device, aclrtMemGetAllocationGranularity, &properties,
		       NPU_ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM, size);
}

static int vmm_reserve(struct npu_device *device, size_t len, void **addr)
{
	return CANN_ON(device, aclrtReserveMemAddress, addr, len, 0, NULL, 0);
}

static void vmm_unreserve(struct npu_device *device, void *addr)
{
	CANN_UNDO(npu_context_of(device), aclrtReleaseMemAddress, addr);
}

static int vmm_create(struct npu_device *device, size_t len, void **handle)
{
	struct npu_aclrtPhysicalMemProp properties = properties_of(device);

	return CANN_ON(device, aclrtMallocPhysical, handle, len, &properties,
		       0);
}

static int vmm_retain(struct npu_device *device, void *addr, void **handle)
{
	return CANN_ON(device, aclrtMemRetainAllocationHandle, addr, handle);
}

static void vmm_release(struct npu_device *device, void *handle)
{
	CANN_UNDO(npu_context_of(device), aclrtFreePhysical, handle);
}

static int vmm_export(struct npu_device *device, void *handle,
		      enum npu_vmm_scope scope, bool check_pid, uint8_t *key)
{
	uint64_t flags =
		check_pid ? 0 :
			    NPU_ACL_RT_VMM_EXPORT_FLAG_DISABLE_PID_VALIDATION;
	uint64_t id = 0;
	int ret;

	memset(key, 0, NPU_KEY_SIZE);
	if (scope == NPU_VMM_SUPERPOD)
		return CANN_ON(device, aclrtMemExportToShareableHandleV2,
			       handle, flags,
			       NPU_ACL_MEM_SHARE_HANDLE_TYPE_FABRIC, key);
	ret = CANN_ON(device, aclrtMemExportToShareableHandle, handle,
		      NPU_ACL_MEM_HANDLE_TYPE_NONE, flags, &id);
	memcpy(key, &id, sizeof(id));
	return ret;
}

static uint64_t id_of(const uint8_t *key)
{
	uint64_t id;

	memcpy(&id, key, sizeof(id));
	return id;
}

static int vmm_trust(struct npu_device *device, enum npu_vmm_scope scope,
		     const uint8_t *key, const int32_t *pids, size_t count)
{
	int ret = 0;

	for (size_t some; count && !ret; count -= some, pids += some) {
		some = npu_min(count, NPU_PIDS_PER_CALL);
		if (scope == NPU_VMM_SUPERPOD)
			ret = CANN_ON(device, aclrtMemSetPidToShareableHandleV2,
				      (void *) key,
				      NPU_ACL_MEM_SHARE_HANDLE_TYPE_FABRIC,
				      (int32_t *) pids, some);
		else
			ret = CANN_ON(device, aclrtMemSetPidToShareableHandle,
				      id_of(key), (int32_t *) pids, some);
	}
	return ret;
}

/*
 * Before the 950, a handle holds its owner's logical id, which the driver looks
 * up in the importer's container. That may find another card's memory.
 */
static bool vmm_finds_owner(struct npu_device *device, unsigned int physical,
			    int logical)
{
	int index = npu_ascend_index(physical);

	return index >= 0 &&
	       (device->desc.id.soc == NPU_SOC_950 ||
		(logical >= 0 && npu_ascend_logical(index) == logical));
}

static int vmm_import(struct npu_device *device, enum npu_vmm_scope scope,
		      const uint8_t *key, void **handle)
{
	if (scope == NPU_VMM_SUPERPOD)
		return CANN_ON(device, aclrtMemImportFromShareableHandleV2,
			       (void *) key,
			       NPU_ACL_MEM_SHARE_HANDLE_TYPE_FABRIC, 0, handle);
	return CANN_ON(device, aclrtMemImportFromShareableHandle, id_of(key),
		       device->desc.index, handle);
}

static int vmm_map(struct npu_device *device, void *addr, size_t len,
		   void *handle)
{
	return CANN_ON(device, aclrtMapMem, addr, len, 0, handle, 0);
}

static int vmm_allow(struct npu_device *device, void *addr, size_t len)
{
	struct npu_aclrtMemAccessDesc access = {
		.flags = NPU_ACL_RT_MEM_ACCESS_FLAGS_READWRITE,
		.location = location_of(device),
	};

	return CANN_ON(device, aclrtMemSetAccess, addr, len, &access, 1);
}

static int vmm_clear(struct npu_device *device, void *addr, size_t len)
{
	return CANN_ON(device, aclrtMemset, addr, len, 0, len);
}

static void vmm_unmap(struct npu_device *device, void *addr)
{
	CANN_UNDO(npu_context_of(device), aclrtUnmapMem, addr);
}

static int vmm_host_extent(struct npu_device *device, void *host, void **base,
			   size_t *len)
{
	return CANN_ON(device, aclrtMemGetAddressRange, host, base, len);
}

static int vmm_host_register(struct npu_device *device, void *host, size_t len,
			     void **alias)
{
	return CANN_ON(device, aclrtHostRegister, host, len,
		       NPU_ACL_HOST_REGISTER_MAPPED, alias);
}

static void vmm_host_unregister(struct npu_device *device, void *host)
{
	CANN_UNDO(npu_context_of(device), aclrtHostUnregister, host);
}

const struct npu_vmm_ops npu_ascend_vmm_ops = {
	.granularity = vmm_granularity,
	.reserve = vmm_reserve,
	.unreserve = vmm_unreserve,
	.create = vmm_create,
	.retain = vmm_retain,
	.release = vmm_release,
	.export = vmm_export,
	.trust = vmm_trust,
	.finds_owner = vmm_finds_owner,
	.import = vmm_import,
	.map = vmm_map,
	.allow = vmm_allow,
	.clear = vmm_clear,
	.unmap = vmm_unmap,
	.host_extent = vmm_host_extent,
	.host_register = vmm_host_register,
	.host_unregister = vmm_host_unregister,
};
