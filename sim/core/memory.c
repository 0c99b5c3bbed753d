/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Device and pinned allocations, and host registration. */
#include "core/region.h"
#include "core/stream.h"
#include <stdlib.h>
#include <sys/mman.h>

#define GIANT_PAGE	       ((size_t) 1 << 30)
#define LARGEST_ON_SMALL_PAGES ((size_t) 1 << 20)
#define MAX_SIZE	       ((size_t) 1 << 46)
/* A block smaller than a page starts this far in, as if carved from another. */
#define CARVED_OFFSET 64

struct sim_allocation {
	struct sim_region region;
	struct sim_block block;
};

struct sim_registration {
	LIST_ENTRY(sim_registration) entry;
	char *host;
	size_t len;
	struct sim_region alias;
};

static size_t page_size_for(size_t size, unsigned int policy)
{
	switch (policy &
		~(ACL_MEM_TYPE_LOW_BAND_WIDTH | ACL_MEM_TYPE_HIGH_BAND_WIDTH)) {
	case ACL_MEM_MALLOC_HUGE_FIRST:
	case ACL_MEM_MALLOC_HUGE_FIRST_P2P:
		return size > LARGEST_ON_SMALL_PAGES ? SIM_HUGE_PAGE : SIM_PAGE;
	case ACL_MEM_MALLOC_HUGE_ONLY:
	case ACL_MEM_MALLOC_HUGE_ONLY_P2P:
		return SIM_HUGE_PAGE;
	case ACL_MEM_MALLOC_NORMAL_ONLY:
	case ACL_MEM_MALLOC_NORMAL_ONLY_P2P:
		return SIM_PAGE;
	case ACL_MEM_MALLOC_HUGE1G_ONLY:
	case ACL_MEM_MALLOC_HUGE1G_ONLY_P2P:
		return GIANT_PAGE;
	default:
		return 0;
	}
}

static aclError check_request(void **ptr, size_t size)
{
	if (!ptr || !size)
		return sim_violation(ACL_ERROR_INVALID_PARAM,
				     "NULL result or size 0");
	return size > MAX_SIZE ? sim_no_memory("%zu bytes", size) : 0;
}

static aclError allocate(struct sim_allocation *allocation, size_t size,
			 size_t page_size)
{
	struct sim_region *region = &allocation->region;
	size_t skip =
		page_size == SIM_PAGE && size < SIM_PAGE ? CARVED_OFFSET : 0;
	aclError ret;

	region->kind = SIM_REGION_DEVICE;
	region->device = sim_current_device();
	region->page_size = page_size;
	region->size = sim_align_up(skip + size, page_size);
	region->block = &allocation->block;
	ret = sim_block_new(region->device, region->size, region->block);
	if (ret)
		return ret;
	ret = sim_region_place(region);
	if (ret) {
		sim_block_free(region->block, true);
		return ret;
	}
	region->bytes = region->block->bytes;
	region->first += skip;
	region->len = size;
	return 0;
}

aclError sim_aclrtMalloc(void **ptr, size_t size, aclrtMemMallocPolicy policy)
{
	size_t page_size = page_size_for(size, policy);
	struct sim_allocation *allocation;
	aclError ret = check_request(ptr, size);

	if (ret)
		return ret;
	if (!page_size)
		return sim_bad_param("unknown policy %#x", policy);
	allocation = sim_new(sizeof(*allocation));
	ret = allocate(allocation, size, page_size);
	if (ret) {
		free(allocation);
		return ret;
	}
	sim->live[SIM_OBJ_DEVICE_MEMORY]++;
	*ptr = allocation->region.first;
	return 0;
}

static aclError take_region(void *ptr, enum sim_region_kind kind,
			    struct sim_region **region)
{
	if (!ptr)
		return sim_violation(ACL_ERROR_INVALID_PARAM, "NULL pointer");
	*region = sim_region_at(ptr);
	if (!*region || (*region)->kind != kind || (*region)->first != ptr)
		return sim_bad_param("%p is not such an allocation", ptr);
	sim_region_remove(*region);
	return 0;
}

aclError sim_aclrtFree(void *ptr)
{
	struct sim_region *region;
	aclError ret = take_region(ptr, SIM_REGION_DEVICE, &region);

	if (ret)
		return ret;
	sim_revoke_exports(region);
	sim_block_free(region->block, true);
	sim->live[SIM_OBJ_DEVICE_MEMORY]--;
	free(region);
	return 0;
}

/*
 * The kernel cannot pin the driver's pages, so process_vm_readv() fails on
 * them. It does on a write-only mapping too, which the CPU can still read.
 */
static aclError back_pinned(struct sim_region *region)
{
	int prot = PROT_WRITE | (sim->config.pinned_readable ? PROT_READ : 0);

	if (mprotect(region->base, region->size, prot)) {
		sim_region_remove(region);
		return sim_no_memory("the host lacks %zu bytes", region->size);
	}
	region->bytes = region->base;
	return 0;
}

aclError sim_aclrtMallocHost(void **ptr, size_t size)
{
	aclError ret = check_request(ptr, size);
	struct sim_region *region;

	if (ret)
		return ret;
	region = sim_new(sizeof(*region));
	region->kind = SIM_REGION_PINNED;
	region->size = sim_align_up(size, SIM_PAGE);
	region->page_size = SIM_PAGE;
	ret = sim_region_place(region) ?: back_pinned(region);
	if (ret) {
		free(region);
		return ret;
	}
	region->len = size;
	sim->live[SIM_OBJ_PINNED_MEMORY]++;
	*ptr = region->base;
	return 0;
}

static struct sim_registration *registration_over(const void *addr, size_t len)
{
	struct sim_registration *each;

	LIST_FOREACH (each, &sim->registrations, entry) {
		if (sim_range_has(each->host, each->len, addr) ||
		    sim_range_has(addr, len, each->host))
			return each;
	}
	return NULL;
}

static void unregister(struct sim_registration *registration)
{
	if (registration->alias.base)
		sim_region_remove(&registration->alias);
	sim_await_transfers();
	LIST_REMOVE(registration, entry);
	sim->live[SIM_OBJ_REGISTRATION]--;
	free(registration);
}

aclError sim_aclrtFreeHost(void *ptr)
{
	struct sim_region *region = sim_region_at(ptr);
	aclError ret;

	if (region && registration_over(region->base, region->size))
		return sim_bad_param("%p is still registered", ptr);
	ret = take_region(ptr, SIM_REGION_PINNED, &region);
	if (ret)
		return ret;
	/* In one step, so that the heap never has a hole. */
	if (mmap(region->base, region->size, PROT_NONE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1,
		 0) == MAP_FAILED)
		abort();
	sim->live[SIM_OBJ_PINNED_MEMORY]--;
	free(region);
	return 0;
}

aclError sim_aclrtGetMemInfo(aclrtMemAttr attr, size_t *unused, size_t *total)
{
	if (!unused || !total)
		return sim_null_argument();
	*total = sim->config.memory;
	*unused = *total - sim_current_device()->allocated;
	return 0;
}

bool sim_is_pinned(const void *addr, size_t len)
{
	const struct sim_region *region = sim_region_at(addr);
	const struct sim_registration *registration;

	if (region)
		return region->kind == SIM_REGION_PINNED;
	registration = registration_over(addr, 1);
	return registration &&
	       sim_range_has(registration->host, registration->len,
			     (const char *) addr + len - 1);
}

static aclError check_registration(void *ptr, uint64_t size)
{
	if (!ptr || !size || size > MAX_SIZE || sim_is_device_address(ptr))
		return sim_bad_param("not a range of host memory");
	if (!sim_is_aligned(ptr, SIM_PAGE))
		return sim_bad_param("%p is not aligned to 4 KiB", ptr);
	if (registration_over(ptr, size))
		return sim_refused("%p is already registered", ptr);
	if (sim_old_driver() && !sim_region_at(ptr))
		return sim_unsupported("this driver registers only memory "
				       "from aclrtMallocHost");
	if (msync(ptr, size, MS_ASYNC))
		return sim_refused("the range at %p is not all mapped", ptr);
	return 0;
}

static aclError place_alias(struct sim_registration *registration)
{
	struct sim_region *alias = &registration->alias;

	alias->kind = SIM_REGION_ALIAS;
	alias->device = sim_current_device();
	alias->bytes = registration->host;
	alias->page_size = SIM_PAGE;
	alias->size = sim_align_up(registration->len, SIM_PAGE);
	return sim_region_place(alias);
}

aclError sim_aclrtHostRegisterV2(void *ptr, uint64_t size, uint32_t flags)
{
	struct sim_registration *registration;
	aclError ret = check_registration(ptr, size);

	if (ret)
		return ret;
	if (!flags || flags & ~(ACL_HOST_REG_MAPPED | ACL_HOST_REG_PINNED))
		return sim_bad_param("unknown flags %#x", flags);
	registration = sim_new(sizeof(*registration));
	registration->host = ptr;
	registration->len = size;
	LIST_INSERT_HEAD(&sim->registrations, registration, entry);
	sim->live[SIM_OBJ_REGISTRATION]++;
	if (flags & ACL_HOST_REG_MAPPED)
		ret = place_alias(registration);
	if (ret)
		unregister(registration);
	return ret;
}

aclError sim_aclrtHostGetDevicePointer(void *ptr, void **alias, uint32_t flags)
{
	struct sim_registration *registration = registration_over(ptr, 1);

	if (!alias || flags)
		return sim_bad_param("NULL result, or flags other than 0");
	if (!registration || !registration->alias.base)
		return sim_refused("%p is not mapped for the device", ptr);
	*alias = registration->alias.base + ((char *) ptr - registration->host);
	return 0;
}

aclError sim_aclrtHostRegister(void *ptr, uint64_t size,
			       aclrtHostRegisterType type, void **alias)
{
	if (!alias || type != ACL_HOST_REGISTER_MAPPED)
		return sim_bad_param("NULL result or unknown type");
	return sim_aclrtHostRegisterV2(ptr, size, ACL_HOST_REG_MAPPED) ?:
		       sim_aclrtHostGetDevicePointer(ptr, alias, 0);
}

aclError sim_aclrtHostUnregister(void *ptr)
{
	struct sim_registration *registration = registration_over(ptr, 1);

	if (!registration || registration->host != ptr)
		return sim_bad_param("%p is not registered", ptr);
	unregister(registration);
	return 0;
}
