/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens a device's own port, with its beacon. */
#include "device/hccp/library.h"
#include "device/queue.h"
#include "engine/rdma/onboard.h"
#include "util/log.h"
#include <stdlib.h>

/* A page, since a port may grant access to whole pages. */
#define BEACON_ROOM (4 * NPU_KIB)
#define SLOTS_SIZE  (NPU_ONBOARD_SLOTS * sizeof(uint32_t))

static int register_own(struct npu_onboard *onboard, void *addr, size_t len,
			uint64_t access, struct npu_onboard_memory **memory,
			struct npu_fault *fault)
{
	const struct npu_local local = {
		.addr = addr, .len = len, .access = access};

	return npu_onboard_memory_new(onboard, &local, memory, fault);
}

static int light_beacon(struct npu_onboard *onboard, struct npu_fault *fault)
{
	struct npu_device *device = onboard->device;
	uint32_t entries[NPU_ONBOARD_BEACON];
	void *block;
	int ret;

	ret = device->ops->alloc(device, BEACON_ROOM + SLOTS_SIZE, &block);
	if (ret)
		return npu_fail(fault, ret, "no device memory: %s",
				fi_strerror(-ret));
	onboard->beacon = block;
	onboard->slots = onboard->beacon + BEACON_ROOM / sizeof(uint32_t);
	for (uint32_t i = 0; i < NPU_ONBOARD_BEACON; i++)
		entries[i] = i;
	ret = device->ops->write(device, block, entries, sizeof(entries),
				 fault);
	if (!ret && onboard->driver->vet)
		ret = onboard->driver->vet(
			onboard->port,
			&(struct npu_local){.addr = block, .len = BEACON_ROOM},
			fault);
	if (!ret)
		ret = register_own(onboard, block, BEACON_ROOM, FI_REMOTE_READ,
				   &onboard->beacon_memory, fault);
	if (!ret)
		ret = register_own(onboard, onboard->slots, SLOTS_SIZE, 0,
				   &onboard->slot_memory, fault);
	return ret;
}

void npu_onboard_release(struct npu_onboard *onboard)
{
	struct npu_device *device = onboard->device;

	if (onboard->bells)
		device->ops->queue->close(onboard->bells);
	npu_onboard_memory_put(onboard, onboard->slot_memory);
	npu_onboard_memory_put(onboard, onboard->beacon_memory);
	device->ops->free(device, onboard->beacon);
	if (onboard->port)
		onboard->driver->close(onboard->port);
	npu_hash_destroy(&onboard->exposed);
	pthread_mutex_destroy(&onboard->lock);
	free(onboard);
}

static struct npu_onboard *open_port(struct npu_onboard_engine *ports,
				     struct npu_device *device)
{
	struct npu_onboard *onboard = calloc(1, sizeof(*onboard));
	struct npu_engine_env env = ports->env;
	struct npu_fault fault;

	if (!onboard)
		return NULL;
	onboard->engine = &ports->engine;
	onboard->device = env.device = device;
	onboard->driver = ports->driver;
	npu_list_init(&onboard->active);
	npu_list_init(&onboard->finished);
	npu_list_init(&onboard->guest_list);
	pthread_mutex_init(&onboard->lock, NULL);

	if (!ports->driver->open(&env, &onboard->port, &fault) &&
	    !light_beacon(onboard, &fault))
		return onboard;
	NPU_WARN_ONCE(FI_LOG_DOMAIN,
		      "no %s on %s, so what SDMA cannot reach is staged "
		      "through the host: %s\n",
		      npu_onboard_name(onboard), device->desc.name, fault.text);
	npu_onboard_release(onboard);
	return NULL;
}

struct npu_onboard *npu_onboard_get(struct npu_engine *engine,
				    struct npu_device *device)
{
	struct npu_onboard_engine *ports = npu_onboard_engine_of(engine);
	int index;

	if (!device || !npu_onboard_has_port(ports->driver, &device->desc.id))
		return NULL;
	index = device->desc.index;
	if (ports->opened[index])
		return ports->opened[index];
	pthread_mutex_lock(&ports->lock);
	if (!ports->opened[index] && !ports->failed[index]) {
		ports->opened[index] = open_port(ports, device);
		ports->failed[index] = !ports->opened[index];
	}
	pthread_mutex_unlock(&ports->lock);
	return ports->opened[index];
}
