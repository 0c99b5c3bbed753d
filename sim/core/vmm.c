/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reservations, physical memory, and the mappings that join them. */
#include "core/vmm.h"
#include "core/device.h"
#include "core/region.h"
#include <stdlib.h>

#define GRANULARITY SIM_HUGE_PAGE
#define MAX_SIZE    (8ULL << 40)
#define MAX_ADDRESS (256ULL << 40)

struct sim_reservation {
	LIST_ENTRY(sim_reservation) entry;
	struct sim_extent extent;
	size_t mappings;
	/* What all its mappings have in common. */
	bool holds_imports;
	uint64_t source;
};

static struct sim_reservation *reservation_at(const void *addr)
{
	struct sim_reservation *each;

	LIST_FOREACH (each, &sim->reservations, entry) {
		if (sim_range_has(each->extent.base, each->extent.size, addr))
			return each;
	}
	return NULL;
}

bool sim_in_one_reservation(const void *addr, size_t len)
{
	const struct sim_reservation *reservation = reservation_at(addr);

	return reservation &&
	       len <= (size_t) (reservation->extent.base +
				reservation->extent.size - (const char *) addr);
}

static aclError check_size(size_t size)
{
	if (!size || size % GRANULARITY)
		return sim_bad_param("%zu is not a multiple of 2 MiB", size);
	return size > MAX_SIZE ? sim_no_memory("%zu bytes", size) : 0;
}

static aclError check_wanted_address(void *want, size_t size)
{
	if (!want)
		return 0;
	if (sim->config.soc == SIM_950)
		return sim_unsupported("950 takes no requested address");
	if ((uintptr_t) want > MAX_ADDRESS - size ||
	    !sim_is_aligned(want, GRANULARITY))
		return sim_bad_param("%p is not a page below 256 TiB", want);
	return 0;
}

aclError sim_aclrtReserveMemAddress(void **ptr, size_t size, size_t align,
				    void *want, uint64_t flags)
{
	aclError ret = check_size(size) ?: check_wanted_address(want, size);
	struct sim_reservation *reservation;

	if (ret)
		return ret;
	if (!ptr || align || flags > 1)
		return sim_bad_param(
			"NULL result, an alignment or unknown flags");
	reservation = sim_new(sizeof(*reservation));
	ret = sim_extent_take(SIM_HEAP_RESERVED, want, size, GRANULARITY,
			      &reservation->extent);
	if (ret) {
		free(reservation);
		return ret;
	}
	LIST_INSERT_HEAD(&sim->reservations, reservation, entry);
	sim->live[SIM_OBJ_RESERVATION]++;
	*ptr = reservation->extent.base;
	return 0;
}

aclError sim_aclrtReleaseMemAddress(void *ptr)
{
	struct sim_reservation *reservation = reservation_at(ptr);

	if (!reservation || reservation->extent.base != ptr)
		return sim_bad_param("%p is not a reservation", ptr);
	if (reservation->mappings)
		return sim_bad_param("the reservation still has mappings");
	sim_extent_give_back(&reservation->extent);
	LIST_REMOVE(reservation, entry);
	sim->live[SIM_OBJ_RESERVATION]--;
	free(reservation);
	return 0;
}

static aclError device_of_prop(const aclrtPhysicalMemProp *prop,
			       struct sim_device **device)
{
	if (!prop)
		return sim_null_argument();
	if (prop->handleType || prop->allocationType || prop->reserve)
		return sim_bad_param("a field that must be 0 is not");
	if (prop->location.type != ACL_MEM_LOCATION_TYPE_DEVICE ||
	    prop->memAttr != ACL_HBM_MEM_HUGE)
		return sim_unsupported("only device huge pages are emulated");
	return sim_find_device(prop->location.id, device);
}

aclError sim_aclrtMemGetAllocationGranularity(aclrtPhysicalMemProp *prop,
					      aclrtMemGranularityOptions option,
					      size_t *granularity)
{
	struct sim_device *device;
	aclError ret = device_of_prop(prop, &device);

	if (ret)
		return ret;
	if (!granularity || option > ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED)
		return sim_bad_param("NULL result or unknown option");
	*granularity = GRANULARITY;
	return 0;
}

struct sim_physical *sim_physical_find(aclrtDrvMemHandle handle)
{
	struct sim_physical *physical =
		sim_handle_find(SIM_OBJ_PHYSICAL, handle);

	return physical && physical->handle_refs ? physical : NULL;
}

static aclrtDrvMemHandle take_handle(struct sim_physical *physical)
{
	physical->handle_refs++;
	sim->live[SIM_OBJ_PHYSICAL]++;
	return physical->handle;
}

/* The driver's handles come from malloc, so the last one freed comes next. */
aclrtDrvMemHandle sim_physical_add(const struct sim_physical *contents)
{
	struct sim_physical *physical = LIST_FIRST(&sim->freed_physicals);
	aclrtDrvMemHandle handle;

	if (physical) {
		LIST_REMOVE(physical, entry);
		handle = physical->handle;
	} else {
		physical = sim_new(sizeof(*physical));
		handle = sim_handle_new(SIM_OBJ_PHYSICAL, physical);
	}
	*physical = *contents;
	physical->handle = handle;
	LIST_INSERT_HEAD(&sim->physicals, physical, entry);
	return take_handle(physical);
}

static void free_if_unused(struct sim_physical *physical)
{
	if (physical->handle_refs || physical->mappings)
		return;
	if (physical->imported)
		sim_view_close(&physical->view);
	else
		sim_block_free(&physical->block,
			       !physical->share.record ||
				       sim_share_release(&physical->share));
	LIST_REMOVE(physical, entry);
	LIST_INSERT_HEAD(&sim->freed_physicals, physical, entry);
}

aclError sim_aclrtMallocPhysical(aclrtDrvMemHandle *handle, size_t size,
				 const aclrtPhysicalMemProp *prop,
				 uint64_t flags)
{
	struct sim_physical physical = {0};
	aclError ret =
		check_size(size) ?: device_of_prop(prop, &physical.device);

	if (ret)
		return ret;
	if (!handle || flags)
		return sim_bad_param("NULL result, or flags other than 0");
	ret = sim_block_new(physical.device, size, &physical.block);
	if (!ret)
		*handle = sim_physical_add(&physical);
	return ret;
}

aclError sim_aclrtFreePhysical(aclrtDrvMemHandle handle)
{
	struct sim_physical *physical = sim_physical_find(handle);

	if (!physical)
		return sim_bad_handle("physical memory");
	sim->live[SIM_OBJ_PHYSICAL]--;
	physical->handle_refs--;
	free_if_unused(physical);
	return 0;
}

static size_t size_of(const struct sim_physical *physical)
{
	return physical->imported ? physical->view.size : physical->block.size;
}

/* The server and device that the memory is on. */
static uint64_t source_of(const struct sim_physical *physical)
{
	if (!physical->imported)
		return physical->device->phy;
	return (uint64_t) physical->view.owner->server << 32 |
	       physical->view.phy;
}

static aclError admit_mapping(char *ptr, const struct sim_physical *physical)
{
	struct sim_reservation *reservation = reservation_at(ptr);
	size_t size = size_of(physical);

	if (!sim_is_aligned(ptr, GRANULARITY) ||
	    !sim_in_one_reservation(ptr, size))
		return sim_bad_param("%p is not a page of a large enough "
				     "reservation",
				     ptr);
	if (sim_regions_overlap(ptr, size))
		return sim_bad_param("%p is already mapped", ptr);
	if (reservation->mappings && !sim->config.mixed_reservations &&
	    (reservation->holds_imports != physical->imported ||
	     reservation->source != source_of(physical)))
		return sim_refused("a reservation holds one device's memory, "
				   "all own or all imported");
	reservation->holds_imports = physical->imported;
	reservation->source = source_of(physical);
	reservation->mappings++;
	return 0;
}

static void add_mapping(char *ptr, struct sim_physical *physical)
{
	struct sim_region *region = sim_new(sizeof(*region));

	region->kind = SIM_REGION_MAPPING;
	region->base = ptr;
	region->size = size_of(physical);
	region->page_size = GRANULARITY;
	region->device = physical->device;
	region->physical = physical;
	if (physical->imported) {
		region->view = &physical->view;
		region->bytes = physical->view.bytes;
	} else {
		region->block = &physical->block;
		region->bytes = physical->block.bytes;
	}
	sim_region_add(region);
	physical->mappings++;
	sim->live[SIM_OBJ_MAPPING]++;
}

aclError sim_aclrtMapMem(void *ptr, size_t size, size_t offset,
			 aclrtDrvMemHandle handle, uint64_t flags)
{
	struct sim_physical *physical = sim_physical_find(handle);
	aclError ret;

	if (!physical)
		return sim_bad_handle("physical memory");
	if (offset || flags || size != size_of(physical))
		return sim_bad_param("a handle is mapped whole, with flags 0");
	ret = admit_mapping(ptr, physical);
	if (!ret)
		add_mapping(ptr, physical);
	return ret;
}

static struct sim_region *mapping_from(const void *ptr)
{
	struct sim_region *region = sim_region_at(ptr);

	return region && region->physical && region->base == ptr ? region :
								   NULL;
}

aclError sim_aclrtUnmapMem(void *ptr)
{
	struct sim_region *region = mapping_from(ptr);

	if (!region)
		return sim_bad_param("no mapping starts at %p", ptr);
	if (sim_is_held_by_key(region))
		return sim_refused("%p is busy: an IPC key holds it", ptr);
	sim_revoke_exports(region);
	sim_region_remove(region);
	reservation_at(ptr)->mappings--;
	region->physical->mappings--;
	free_if_unused(region->physical);
	sim->live[SIM_OBJ_MAPPING]--;
	free(region);
	return 0;
}

static aclError set_access(struct sim_region *region,
			   const aclrtMemAccessDesc *desc)
{
	struct sim_device *device;
	aclError ret;

	if (desc->flags != ACL_RT_MEM_ACCESS_FLAGS_READ &&
	    desc->flags != ACL_RT_MEM_ACCESS_FLAGS_READWRITE)
		return sim_bad_param("unknown access %d", desc->flags);
	if (desc->location.type != ACL_MEM_LOCATION_TYPE_DEVICE)
		return sim_unsupported("only devices can be given access");
	ret = sim_find_device(desc->location.id, &device);
	if (!ret && device == region->device)
		region->read_only = desc->flags == ACL_RT_MEM_ACCESS_FLAGS_READ;
	else if (!ret)
		region->granted |= 1U << device->user;
	return ret;
}

aclError sim_aclrtMemSetAccess(void *ptr, size_t size,
			       aclrtMemAccessDesc *descs, size_t count)
{
	struct sim_region *region;
	aclError ret = 0;

	if (!size || !descs || !count)
		return sim_bad_param("size 0, or no descriptors");
	for (size_t done = 0; !ret && done < size; done += region->size) {
		region = mapping_from((char *) ptr + done);
		if (!region || region->size > size - done)
			return sim_bad_param("the range is not whole mappings");
		for (size_t i = 0; !ret && i < count; i++)
			ret = set_access(region, &descs[i]);
	}
	return ret;
}

aclError sim_aclrtMemRetainAllocationHandle(void *ptr,
					    aclrtDrvMemHandle *handle)
{
	struct sim_region *region = sim_region_at(ptr);

	if (!handle)
		return sim_null_argument();
	if (!region || !region->physical)
		return sim_refused("%p is not VMM memory", ptr);
	*handle = take_handle(region->physical);
	return 0;
}
