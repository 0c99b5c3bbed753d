/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The address space as the runtime sees it. A device address is PROT_NONE for
 * the CPU; its region says where the bytes really are.
 */
#ifndef SIM_REGION_H
#define SIM_REGION_H

#include "core/heap.h"
#include "core/share.h"

enum sim_region_kind {
	SIM_REGION_DEVICE,
	SIM_REGION_IMPORT,
	SIM_REGION_MAPPING,
	SIM_REGION_PINNED,
	SIM_REGION_ALIAS, /* registered host memory, as kernels address it */
};

struct sim_region {
	enum sim_region_kind kind;
	/* Whole pages, of which the caller owns @len bytes from @first. */
	char *base, *first;
	size_t size, len, page_size;
	char *bytes;
	/* Unused for a mapping, whose addresses are its reservation's. */
	struct sim_extent extent;
	/* Where it was allocated or, for an import, opened. */
	struct sim_device *device;
	/* The memory is one of these, unless it is the host's. */
	struct sim_block *block;
	struct sim_view *view;
	struct sim_physical *physical;
	bool read_only;
	/* The other devices that may use an imported mapping, by user id. */
	uint32_t granted;
	/* Rises with each new region, to tell it from an earlier one here. */
	uint64_t serial;
};

/* The part of an access that lies in one region. */
struct sim_span {
	/* NULL for host memory that the runtime did not allocate. */
	struct sim_region *region;
	char *bytes;
	size_t len;
};

/* region.c */
/* Gives @region the first free address of its kind, and adds it. */
aclError sim_region_place(struct sim_region *region);
void sim_region_add(struct sim_region *region);
void sim_region_remove(struct sim_region *region);
struct sim_region *sim_region_at(const void *addr);
bool sim_regions_overlap(const void *addr, size_t len);
/* True also where nothing is mapped now. */
bool sim_is_device_address(const void *addr);
/* Ignores regions made after @serial, as work queued then must. */
aclError sim_resolve(const void *addr, size_t len, uint64_t serial,
		     struct sim_span *span);
/* Whether the engines of @device are allowed to reach @region. */
aclError sim_check_access(const struct sim_region *region,
			  const struct sim_device *device);
/* Whether the memory behind @region is still there. */
aclError sim_check_backing(const struct sim_region *region);
bool sim_is_on_device(const struct sim_region *region,
		      const struct sim_device *device);

/* memory.c */
bool sim_is_pinned(const void *addr, size_t len);
/* ipc.c */
void sim_revoke_exports(const struct sim_region *region);
bool sim_is_held_by_key(const struct sim_region *region);
/* net/memory.c */
void sim_revoke_network_access(const struct sim_region *region);

#endif
