/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/region.h"
#include "core/device.h"
#include <string.h>

/* The index of the first region that ends above @addr. */
static size_t search(const void *addr)
{
	size_t low = 0, high = sim->region_count, middle;
	const struct sim_region *region;

	while (low < high) {
		middle = (low + high) / 2;
		region = sim->regions[middle];
		if ((uintptr_t) region->base + region->size <= (uintptr_t) addr)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

bool sim_regions_overlap(const void *addr, size_t len)
{
	size_t i = search(addr);

	return i < sim->region_count &&
	       (uintptr_t) sim->regions[i]->base < (uintptr_t) addr + len;
}

struct sim_region *sim_region_at(const void *addr)
{
	size_t i = search(addr);

	if (i < sim->region_count &&
	    (uintptr_t) sim->regions[i]->base <= (uintptr_t) addr)
		return sim->regions[i];
	return NULL;
}

void sim_region_add(struct sim_region *region)
{
	size_t i = search(region->base);

	if (sim->region_count == sim->region_room) {
		sim->region_room = sim->region_room * 2 + 64;
		sim->regions = sim_grow(sim->regions,
					sim->region_room * sizeof(region));
	}
	memmove(&sim->regions[i + 1], &sim->regions[i],
		(sim->region_count++ - i) * sizeof(region));
	sim->regions[i] = region;
	region->serial = ++sim->region_serial;
	region->first = region->base;
	region->len = region->size;
}

void sim_region_remove(struct sim_region *region)
{
	size_t i = search(region->base);

	memmove(&sim->regions[i], &sim->regions[i + 1],
		(--sim->region_count - i) * sizeof(region));
	sim_revoke_network_access(region);
	sim_await_transfers();
	if (region->extent.heap)
		sim_extent_give_back(&region->extent);
}

aclError sim_region_place(struct sim_region *region)
{
	aclError ret = sim_extent_take(
		region->kind == SIM_REGION_PINNED ? SIM_HEAP_PINNED :
						    SIM_HEAP_DEVICE,
		NULL, region->size, region->page_size, &region->extent);

	if (ret)
		return ret;
	region->base = region->extent.base;
	sim_region_add(region);
	return 0;
}

bool sim_is_device_address(const void *addr)
{
	enum sim_heap_kind kind = sim_heap_kind_at(addr);

	return kind == SIM_HEAP_DEVICE || kind == SIM_HEAP_RESERVED;
}

aclError sim_resolve(const void *addr, size_t len, uint64_t serial,
		     struct sim_span *span)
{
	struct sim_region *region = sim_region_at(addr);
	size_t room;

	if (!region && sim_heap_kind_at(addr) == SIM_HEAP_NONE) {
		*span = (struct sim_span){NULL, (char *) addr, len};
		return 0;
	}
	if (!region || region->serial > serial ||
	    !sim_range_has(region->first, region->len, addr))
		return sim_bad_param("%p is not allocated, or was freed", addr);

	/* Only mappings may continue in the next region. */
	room = region->first + region->len - (const char *) addr;
	if (len > room && (region->kind != SIM_REGION_MAPPING ||
			   !sim_is_device_address(region->base + region->size)))
		return sim_bad_param("%zu bytes at %p overrun the allocation",
				     len, addr);
	span->region = region;
	span->bytes = region->bytes + ((const char *) addr - region->base);
	span->len = sim_min(len, room);
	return 0;
}

bool sim_is_on_device(const struct sim_region *region,
		      const struct sim_device *device)
{
	if (!region->view)
		return region->device == device;
	return !sim_view_is_remote(region->view) &&
	       region->view->phy == device->phy;
}

aclError sim_check_access(const struct sim_region *region,
			  const struct sim_device *device)
{
	const struct sim_view *view = region->view;
	int phy = view ? view->phy : region->device->phy;

	if ((view || !region->block) && region->device != device &&
	    !(region->granted >> device->user & 1))
		return sim_bad_param("%p was mapped for device %d, not %d",
				     region->base, region->device->user,
				     device->user);
	if (view && sim_view_is_remote(view))
		return 0;
	if (!sim_peers_enabled(device->phy, phy, view ? view->owner : NULL))
		return sim_bad_param("physical devices %d and %d lack peer "
				     "access in both directions",
				     device->phy, phy);
	return 0;
}

aclError sim_check_backing(const struct sim_region *region)
{
	if (!region)
		return 0;
	if (region->view)
		return sim_view_check(region->view);
	return region->block ? sim_check_device(region->device) : 0;
}

static int peek_or_poke(const char *device, char *into, const char *from,
			size_t len)
{
	struct sim_span span;
	size_t done = 0;

	sim_lock();
	sim_set_caller(into ? "npu_sim_peek" : "npu_sim_poke");
	sim_await_transfers();
	for (; done < len; done += span.len) {
		if (sim_resolve(device + done, len - done, UINT64_MAX, &span) ||
		    !span.region || sim_check_backing(span.region))
			break;
		if (into)
			memcpy(into + done, span.bytes, span.len);
		else if (from)
			memcpy(span.bytes, from + done, span.len);
		else
			break;
	}
	sim_unlock();
	return done == len ? 0 : -1;
}

int npu_sim_peek(void *host, const void *device, size_t len)
{
	return peek_or_poke(device, host, NULL, len);
}

int npu_sim_poke(void *device, const void *host, size_t len)
{
	return peek_or_poke(device, NULL, host, len);
}
