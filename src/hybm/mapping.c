/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/mapping.h"
#include <stdio.h>

#define DEFAULT_MAX_MAP_COUNT 65530
/* The application and the links need the other parts. */
#define MAP_COUNT_PARTS	    8
#define DEVICE_MAPPINGS_MAX 256

/* Revocable ones of host memory, in all domains. */
static atomic_size_t host_mappings;
static size_t host_mappings_max;

static void read_max_map_count(void)
{
	FILE *file = fopen("/proc/sys/vm/max_map_count", "re");
	char text[32];
	size_t count = file && fgets(text, sizeof(text), file) ?
			       strtoul(text, NULL, 10) :
			       DEFAULT_MAX_MAP_COUNT;

	if (file)
		fclose(file);
	host_mappings_max =
		npu_min(count, DEFAULT_MAX_MAP_COUNT) / MAP_COUNT_PARTS;
}

bool npu_mappings_are_crowded(const struct npu_hybm_worker *worker,
			      enum npu_memory memory)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (memory == NPU_MEM_DEVICE)
		return npu_exceeds_share(worker->device_mapping_count,
					 worker->hybm->device_mapping_count,
					 DEVICE_MAPPINGS_MAX);
	pthread_once(&once, read_max_map_count);
	return npu_exceeds_share(worker->host_mapping_count, host_mappings,
				 host_mappings_max);
}

static bool is_host_import(const struct npu_mapping *mapping)
{
	return mapping->is_revocable && !mapping->device;
}

static struct npu_mapping *find(const struct npu_hybm_peer *peer,
				uint64_t backing,
				const struct npu_device *device,
				bool is_revocable)
{
	struct npu_mapping *mapping;

	npu_list_foreach (mapping, &peer->worker->mappings, entry) {
		if (mapping->peer == peer && mapping->backing == backing &&
		    mapping->device == device &&
		    mapping->is_revocable == is_revocable)
			return mapping;
	}
	return NULL;
}

struct npu_mapping *npu_mapping_get(struct npu_hybm_peer *peer,
				    const struct npu_slice_info *slice,
				    struct npu_device *device,
				    bool is_revocable)
{
	struct npu_hybm_worker *worker = peer->worker;
	bool is_known = slice->backing != NPU_MANY_BACKINGS;
	struct npu_ipc *ipc = npu_hybm_ipc(peer->hybm, device);
	struct npu_mapping *mapping =
		is_known ? find(peer, slice->backing, device, is_revocable) :
			   NULL;

	npu_assert(is_revocable || !device);
	if (mapping) {
		mapping->users++;
		return mapping;
	}
	mapping = ipc ? calloc(1, sizeof(*mapping)) : NULL;
	if (!mapping)
		return NULL;
	mapping->worker = worker;
	mapping->peer = peer;
	mapping->device = device;
	mapping->ipc = ipc;
	mapping->owner = peer->base.addr.id >> NPU_SERIAL_BITS;
	mapping->backing = slice->backing;
	mapping->is_revocable = is_revocable;
	mapping->users = 1;
	/* One region of many blocks must not push all others out. */
	mapping->is_counted = device && is_known;
	worker->device_mapping_count += mapping->is_counted;
	worker->hybm->device_mapping_count += mapping->is_counted;
	npu_guard(&worker->mapping_lock);
	npu_list_append(&worker->mappings, &mapping->entry);
	return mapping;
}

void npu_mapping_introduce(const struct npu_mapping *mapping,
			   struct npu_import_request *request)
{
	npu_ipc_self(mapping->ipc, &request->importer);
	request->importer.first_method = mapping->first_method;
	if (mapping->device)
		request->device = mapping->device->desc.id;
}

static void unmap(struct npu_mapping *mapping)
{
	if (!mapping->base)
		return;
	npu_ipc_close_name(mapping->ipc, &mapping->name);
	host_mappings -= is_host_import(mapping);
	mapping->worker->host_mapping_count -= is_host_import(mapping);
	mapping->base = NULL;
}

void npu_mapping_put(struct npu_mapping *mapping)
{
	struct npu_hybm_worker *worker = mapping->worker;

	npu_assert(mapping->users);
	if (--mapping->users)
		return;
	pthread_mutex_lock(&worker->mapping_lock);
	npu_list_remove(&mapping->entry);
	unmap(mapping);
	pthread_mutex_unlock(&worker->mapping_lock);
	worker->device_mapping_count -= mapping->is_counted;
	worker->hybm->device_mapping_count -= mapping->is_counted;
	free(mapping);
}

static int map(struct npu_mapping *mapping, const struct npu_message *reply)
{
	struct npu_import_reply body;
	void *base;
	int ret;

	if (mapping->revoked)
		return -ESTALE;
	if (mapping->base)
		return 0;
	if (!reply)
		return -FI_EAGAIN;
	npu_message_get(reply, &body);
	if (body.name.memory != npu_memory_on(mapping->device))
		return -EPROTO;
	mapping->name = body.name;
	if (mapping->backing == NPU_MANY_BACKINGS)
		mapping->backing = body.backing;
	ret = npu_ipc_open(mapping->ipc, &mapping->name,
			   reply->fd_count ? reply->fds[0] : -1,
			   mapping->device ? NPU_IPC_PEER_ACCESS : 0, &base);
	if (!ret) {
		mapping->base = base;
		host_mappings += is_host_import(mapping);
		mapping->worker->host_mapping_count += is_host_import(mapping);
	}
	/* No other method would bring the two devices any nearer. */
	if (ret && ret != -FI_EHOSTUNREACH && mapping->device &&
	    mapping->name.method < NPU_IPC_METHOD_COUNT) {
		mapping->first_method = npu_max(mapping->first_method,
						mapping->name.method + 1U);
		return -FI_EAGAIN;
	}
	return ret == -FI_EAGAIN ? -FI_EBUSY : ret;
}

int npu_mapping_locate(struct npu_mapping *mapping,
		       const struct npu_message *reply,
		       const struct npu_slice_info *slice, char **addr)
{
	struct npu_hybm_worker *worker = mapping->worker;
	struct npu_span backed = npu_slice_backed(slice);
	uint64_t offset;
	int ret;

	npu_guard(&worker->mapping_lock);
	ret = map(mapping, reply);
	offset = slice->addr + backed.offset - mapping->name.addr;
	if (ret || !npu_range_fits(offset, backed.len, mapping->name.len))
		return ret ? ret : -EPROTO;
	*addr = mapping->base + offset - backed.offset;
	return 0;
}

static void quiesce(struct npu_hybm *hybm)
{
	for (struct npu_engine **engine = hybm->engines; *engine; engine++) {
		if ((*engine)->ops->is_async &&
		    (*engine)->ops->kind == NPU_ENGINE_MAPPED)
			(*engine)->ops->quiesce(*engine);
	}
}

/* The bits of the backings that may be the mapping's. */
static uint64_t matches(const struct npu_revoke_body *body,
			const struct npu_mapping *mapping)
{
	if (mapping->backing == NPU_MANY_BACKINGS)
		return UINT64_MAX;
	for (size_t i = 0; i < NPU_REVOKE_MAX && body->backings[i]; i++) {
		if (body->backings[i] == mapping->backing)
			return 1ULL << i;
	}
	return 0;
}

/* Moves on device memory start under the same lock, so none can slip in. */
static void revoke_from(struct npu_hybm_worker *worker, uint64_t owner,
			const struct npu_revoke_body *body)
{
	struct npu_mapping *mapping;
	uint64_t bits;

	npu_guard(&worker->mapping_lock);
	npu_list_foreach (mapping, &worker->mappings, entry) {
		bits = mapping->owner == owner && mapping->is_revocable ?
			       matches(body, mapping) :
			       0;
		if (!bits)
			continue;
		mapping->epoch++;
		if (mapping->device)
			quiesce(worker->hybm);
		if (body->unmap & bits) {
			unmap(mapping);
			mapping->revoked = true;
		}
	}
}

int npu_serve_revoke(void *context, struct npu_ctl_request *request)
{
	uint64_t owner = request->in->wire.from.id >> NPU_SERIAL_BITS;
	struct npu_hybm *hybm = context;
	struct npu_hybm_worker *worker;
	struct npu_revoke_body body;

	npu_message_get(request->in, &body);
	if (!body.backings[0]) {
		quiesce(hybm);
		return 0;
	}
	npu_guard(&hybm->workers_lock);
	npu_list_foreach (worker, &hybm->workers, entry)
		revoke_from(worker, owner, &body);
	return 0;
}
