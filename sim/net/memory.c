/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory that is registered with a port. */
#include "core/device.h"
#include "core/region.h"
#include "net/network.h"

static aclError add_piece(struct sim_window *window, int index,
			  const struct sim_span *span,
			  const struct sim_device *device)
{
	const struct sim_region *region = span->region;

	if (!region || region->kind == SIM_REGION_PINNED)
		return sim_error(RA_FULL + RA_IN_RDMA,
				 "host memory needs its device alias");
	if (region->view || region->device != device)
		return sim_error(RA_FULL + RA_IN_RDMA,
				 "the memory is not this device's own");
	if (index == SIM_MAX_PIECES)
		return sim_error(RA_FULL + RA_IN_RDMA, "too many mappings");
	window->on_host = !region->block;
	window->pieces[index].size = span->len;
	window->pieces[index].offset =
		region->block ? region->block->offset +
					(span->bytes - region->block->bytes) :
				(uintptr_t) span->bytes;
	return 0;
}

static aclError find_pieces(struct sim_window *window,
			    const struct sim_device *device)
{
	const char *addr = (const char *) (uintptr_t) window->addr;
	struct sim_span span;
	aclError ret;
	int index = 0;

	for (size_t done = 0; done < window->size; done += span.len) {
		if (sim_resolve(addr + done, window->size - done, UINT64_MAX,
				&span))
			return RA_INVALID + RA_IN_RDMA;
		ret = add_piece(window, index++, &span, device);
		if (ret)
			return ret;
	}
	return 0;
}

aclError sim_memory_new(struct sim_node *parent,
			const struct sim_window *wanted,
			struct sim_memory **result)
{
	struct sim_window *windows = sim->network->directory->windows;
	struct sim_window window = *wanted;
	struct sim_memory *memory;
	uint32_t key;
	aclError ret;

	if (!window.addr || !window.size)
		return sim_invalid(RA_IN_RDMA, "the range is empty");
	ret = sim_check_device(parent->device) ?:
		      find_pieces(&window, parent->device);
	if (ret)
		return ret;
	key = sim_free_number(windows, sizeof(*windows), SIM_MAX_WINDOWS,
			      1U << 31);
	if (!key)
		return sim_error(RA_FULL + RA_IN_RDMA,
				 "too many registrations");

	window.address = sim_port_address(parent->device);
	memory = sim_node_new(sizeof(*memory), SIM_OBJ_NET_MEMORY, parent);
	memory->window = &windows[key % SIM_MAX_WINDOWS];
	*memory->window = window;
	memory->window->number = key;
	LIST_INSERT_HEAD(&sim->network->memories, memory, entry);
	*result = memory;
	return 0;
}

void sim_memory_free(struct sim_memory *memory)
{
	memory->window->number = 0;
	LIST_REMOVE(memory, entry);
	if (memory->token_id)
		memory->token_id->users--;
	sim_node_free(&memory->node);
}

void sim_revoke_network_access(const struct sim_region *region)
{
	uintptr_t base = (uintptr_t) region->base;
	struct sim_memory *memory;
	struct sim_window *window;

	if (!sim->network)
		return;
	LIST_FOREACH (memory, &sim->network->memories, entry) {
		window = memory->window;
		if (window->addr < base + region->size &&
		    base < window->addr + window->size)
			window->access = 0;
	}
}

const struct sim_window *sim_window_find(const struct sim_directory *directory,
					 uint32_t address, uint32_t key,
					 uint64_t addr, uint64_t len,
					 uint32_t access)
{
	const struct sim_window *window =
		&directory->windows[key % SIM_MAX_WINDOWS];

	if (!key || window->number != key || window->address != address ||
	    !(window->access & access) || addr < window->addr ||
	    len > window->size || addr - window->addr > window->size - len)
		return NULL;
	return window;
}
