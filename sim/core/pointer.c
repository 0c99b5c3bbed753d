/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the runtime tells of an address. */
#include "core/region.h"

static aclError describe_host_memory(const void *ptr, aclrtPtrAttributes *attr)
{
	enum sim_pageable answer = sim->config.pageable;

	if (sim_is_pinned(ptr, 1))
		answer = SIM_PAGEABLE_HOST;
	if (answer == SIM_PAGEABLE_ERROR)
		return sim_refused("the driver does not know %p", ptr);
	*attr = (aclrtPtrAttributes){.pageSize = SIM_PAGE};
	attr->location.type = answer == SIM_PAGEABLE_HOST ?
				      ACL_MEM_LOCATION_TYPE_HOST :
				      ACL_MEM_LOCATION_TYPE_UNREGISTERED;
	return 0;
}

static aclError find_queried_region(const void *ptr, struct sim_region **region)
{
	*region = sim_region_at(ptr);
	if (!*region)
		return sim_error(ACL_ERROR_RT_PARAM_INVALID,
				 "nothing is allocated at %p", ptr);
	if ((*region)->kind == SIM_REGION_ALIAS)
		return sim_bad_param("%p is for kernels only", ptr);
	return 0;
}

aclError sim_aclrtPointerGetAttributes(const void *ptr,
				       aclrtPtrAttributes *attr)
{
	struct sim_region *region;
	aclError ret;

	if (!ptr || !attr)
		return sim_error(ACL_ERROR_INVALID_PARAM, "NULL pointer");
	if (sim_heap_kind_at(ptr) == SIM_HEAP_NONE || sim_is_pinned(ptr, 1))
		return describe_host_memory(ptr, attr);
	ret = find_queried_region(ptr, &region);
	if (!ret)
		*attr = (aclrtPtrAttributes){
			.location = {region->device->user,
				     ACL_MEM_LOCATION_TYPE_DEVICE},
			.pageSize = region->page_size,
		};
	return ret;
}

static rtMemoryType_t memory_type(const void *ptr)
{
	if (sim_is_device_address(ptr))
		return RT_MEMORY_TYPE_DEVICE;
	return sim_region_at(ptr) ? RT_MEMORY_TYPE_HOST : RT_MEMORY_TYPE_USER;
}

aclError sim_rtPointerGetAttributes(rtPointerAttributes_t *attr,
				    const void *ptr)
{
	aclrtPtrAttributes found;
	aclError ret;

	if (!ptr || !attr)
		return sim_error(ACL_ERROR_RT_PARAM_INVALID, "NULL pointer");
	ret = sim_aclrtPointerGetAttributes(ptr, &found);
	if (!ret)
		*attr = (rtPointerAttributes_t){
			.memoryType = memory_type(ptr),
			.locationType = found.location.type,
			.deviceID = found.location.id,
			.pageSize = found.pageSize,
		};
	return ret;
}

aclError sim_aclrtMemGetAddressRange(void *ptr, void **base, size_t *size)
{
	struct sim_region *region;
	aclError ret = find_queried_region(ptr, &region);

	if (ret)
		return ret;
	if (base)
		*base = region->first;
	if (size)
		*size = region->len;
	return 0;
}
