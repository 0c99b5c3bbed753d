/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A handle is a slot's number below the count of that slot's uses. */
#include "core/sim.h"

#define INDEX_BITS 24

struct sim_slot {
	uintptr_t handle;
	enum sim_object type;
	void *object;
	size_t next_free;
};

static size_t index_of(const void *handle)
{
	return (uintptr_t) handle & ((1UL << INDEX_BITS) - 1);
}

static void add_slots(void)
{
	size_t count = sim->slot_count * 2 + 64;

	sim->slots = sim_grow(sim->slots, count * sizeof(*sim->slots));
	for (size_t i = sim->slot_count; i < count; i++)
		sim->slots[i] =
			(struct sim_slot){.handle = i, .next_free = i + 1};
	sim->slot_count = count;
}

void *sim_handle_new(enum sim_object type, void *object)
{
	struct sim_slot *slot;

	if (sim->free_slot == sim->slot_count)
		add_slots();
	slot = &sim->slots[sim->free_slot];
	sim->free_slot = slot->next_free;
	slot->handle += 1UL << INDEX_BITS;
	slot->type = type;
	slot->object = object;
	return (void *) slot->handle;
}

void *sim_handle_find(enum sim_object type, const void *handle)
{
	struct sim_slot *slot;

	if (index_of(handle) >= sim->slot_count)
		return NULL;
	slot = &sim->slots[index_of(handle)];
	if (slot->handle != (uintptr_t) handle || slot->type != type)
		return NULL;
	return slot->object;
}

void sim_handle_free(const void *handle)
{
	struct sim_slot *slot = &sim->slots[index_of(handle)];

	slot->object = NULL;
	slot->next_free = sim->free_slot;
	sim->free_slot = index_of(handle);
}
