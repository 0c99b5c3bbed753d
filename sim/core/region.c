/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/region.h"
#include "core/device.h"
#include <string.h>
#include <sys/mman.h>

#define ARENA_SIZE ((size_t) 128 << 30)

char *sim_reserve_addresses(void *want, size_t size, size_t align)
{
	size_t slack = want ? 0 : align, head;
	char *start = mmap(want, size + slack, PROT_NONE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (start == MAP_FAILED)
		return NULL;
	if (want) {
		if (start == want)
			return start;
		munmap(start, size);
		return NULL;
	}
	head = -(uintptr_t) start & (align - 1);
	if (head)
		munmap(start, head);
	munmap(start + head + size, slack - head);
	return start + head;
}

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
}

/* First fit, so that freed addresses come back and stale caches show. */
aclError sim_region_place(struct sim_region *region)
{
	uintptr_t at, end;
	const struct sim_region *next;

	if (!sim->arena)
		sim->arena =
			sim_reserve_addresses(NULL, ARENA_SIZE, SIM_HUGE_PAGE);
	if (!sim->arena)
		return sim_no_memory("cannot reserve device addresses: %m");

	at = sim_align_up((uintptr_t) sim->arena, region->page_size);
	end = (uintptr_t) sim->arena + ARENA_SIZE;
	for (size_t i = search(sim->arena); i < sim->region_count; i++) {
		next = sim->regions[i];
		if (at + region->size <= (uintptr_t) next->base || at >= end)
			break;
		at = sim_align_up((uintptr_t) next->base + next->size,
				  region->page_size);
	}
	if (at + region->size > end)
		return sim_no_memory("out of device addresses");
	region->base = (char *) at;
	sim_region_add(region);
	return 0;
}

bool sim_is_device_address(const void *addr)
{
	return (sim->arena && sim_range_has(sim->arena, ARENA_SIZE, addr)) ||
	       sim_is_reserved(addr);
}

aclError sim_resolve(const void *addr, size_t len, uint64_t serial,
		     struct sim_span *span)
{
	struct sim_region *region = sim_region_at(addr);
	size_t room;

	if (!region && !sim_is_device_address(addr)) {
		*span = (struct sim_span){NULL, (char *) addr, len};
		return 0;
	}
	if (!region || region->serial > serial ||
	    !sim_range_has(region->first, region->len, addr))
		return sim_bad_param("%p is not allocated, or was freed", addr);

	/* Only mappings may continue in the next region. */
	room = region->first + region->len - (const char *) addr;
	if (len > room && (region->kind != SIM_REGION_MAPPING ||
			   !sim_is_reserved(region->base + region->size)))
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

	if ((view || !region->block) && region->device != device)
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
