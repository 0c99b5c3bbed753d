/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "net/network.h"
#include <stdlib.h>

aclError sim_network_start(void)
{
	struct sim_directory *directory;
	aclError ret = sim_store_start();

	if (ret || sim->network)
		return ret;
	directory = sim_directory_new();
	if (!directory)
		return sim_no_memory("mmap: %m");
	sim->network = sim_new(sizeof(*sim->network));
	sim->network->directory = directory;
	/* So that the two ends of a test do not agree by chance. */
	sim->network->last_number = sim->store->id.nonce >> 8;
	pthread_cond_init(&sim->network->wake, NULL);
	return 0;
}

void *sim_node_new(size_t size, enum sim_object type, struct sim_node *parent)
{
	struct sim_node *node = sim_new(size);

	node->type = type;
	node->handle = sim_handle_new(type, node);
	node->parent = parent;
	if (parent) {
		node->device = parent->device;
		parent->users++;
	}
	sim->live[type]++;
	return node;
}

void sim_node_lend(struct sim_node *node)
{
	node->borrowed = true;
	sim->live[node->type]--;
}

void *sim_node_find(enum sim_object type, const void *handle,
		    const struct sim_node *parent)
{
	struct sim_node *node = sim_handle_find(type, handle);

	if (node && (!parent || node->parent == parent))
		return node;
	sim_report(true, "%p is none of the %s%s", handle,
		   sim_object_name(type), node ? " made from this handle" : "");
	return NULL;
}

void *sim_node_find_unused(enum sim_object type, const void *handle,
			   const struct sim_node *parent)
{
	struct sim_node *node = sim_node_find(type, handle, parent);

	if (!node || (!node->borrowed && !node->users))
		return node;
	sim_report(true, "one of the %s is %s", sim_object_name(type),
		   node->borrowed ? "HCCL's to release" : "still in use");
	return NULL;
}

void sim_node_free(struct sim_node *node)
{
	if (node->parent)
		node->parent->users--;
	sim->live[node->type]--;
	sim_handle_free(node->handle);
	free(node);
}

uint32_t sim_free_number(const void *table, size_t size, uint32_t count,
			 uint32_t limit)
{
	const _Atomic uint32_t *entry;
	uint32_t number;

	for (uint32_t tries = 0; tries <= count; tries++) {
		number = ++sim->network->last_number % limit;
		entry = (const void *) ((const char *) table +
					number % count * size);
		if (number && !*entry)
			return number;
	}
	return 0;
}
