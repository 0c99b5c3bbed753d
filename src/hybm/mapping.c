/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/mapping.h"
#include "hybm/backing.h"
#include <stdlib.h>

struct npu_mapping *npu_mapping_get(struct npu_hybm *hybm,
				    const struct npu_engine_peer *peer,
				    const struct npu_slice_info *slice)
{
	struct npu_mapping *mapping;

	npu_list_foreach (mapping, &hybm->mappings, entry) {
		if (mapping->peer == peer &&
		    mapping->backing == slice->backing) {
			mapping->users++;
			return mapping;
		}
	}
	mapping = calloc(1, sizeof(*mapping));
	if (!mapping)
		return NULL;
	mapping->peer = peer;
	mapping->owner = peer->addr.id >> NPU_SERIAL_BITS;
	mapping->backing = slice->backing;
	mapping->memory = slice->memory;
	mapping->users = 1;
	hybm->device_mapping_count += mapping->memory == NPU_MEM_DEVICE;
	pthread_mutex_lock(&hybm->mapping_lock);
	npu_list_append(&hybm->mappings, &mapping->entry);
	pthread_mutex_unlock(&hybm->mapping_lock);
	return mapping;
}

static void unmap(struct npu_hybm *hybm, struct npu_mapping *mapping)
{
	if (mapping->base)
		npu_ipc_close_name(hybm->ipc, &mapping->name);
	mapping->base = NULL;
}

void npu_mapping_put(struct npu_hybm *hybm, struct npu_mapping *mapping)
{
	if (--mapping->users)
		return;
	pthread_mutex_lock(&hybm->mapping_lock);
	npu_list_remove(&mapping->entry);
	unmap(hybm, mapping);
	pthread_mutex_unlock(&hybm->mapping_lock);
	hybm->device_mapping_count -= mapping->memory == NPU_MEM_DEVICE;
	free(mapping);
}

static int map(struct npu_hybm *hybm, struct npu_mapping *mapping,
	       const struct npu_message *reply)
{
	void *base;
	int ret;

	if (mapping->revoked)
		return -ESTALE;
	if (mapping->base)
		return 0;
	if (!reply)
		return -FI_EAGAIN;
	npu_message_get(reply, &mapping->name);
	if (mapping->name.memory != mapping->memory)
		return -EPROTO;
	ret = npu_ipc_open(
		hybm->ipc, &mapping->name, reply->fd_count ? reply->fds[0] : -1,
		mapping->memory == NPU_MEM_DEVICE ? NPU_IPC_PEER_ACCESS : 0,
		&base);
	if (!ret)
		mapping->base = base;
	if (ret && mapping->memory == NPU_MEM_DEVICE &&
	    mapping->name.method < NPU_IPC_METHOD_COUNT) {
		mapping->first_method = npu_max(mapping->first_method,
						mapping->name.method + 1U);
		return -FI_EAGAIN;
	}
	return ret == -FI_EAGAIN ? -FI_EBUSY : ret;
}

int npu_mapping_locate(struct npu_hybm *hybm, struct npu_mapping *mapping,
		       const struct npu_message *reply,
		       const struct npu_slice_info *slice, char **addr)
{
	struct npu_span backed = npu_slice_backed(slice);
	uint64_t offset;
	int ret;

	pthread_mutex_lock(&hybm->mapping_lock);
	ret = map(hybm, mapping, reply);
	offset = slice->addr + backed.offset - mapping->name.addr;
	if (!ret && !npu_range_fits(offset, backed.len, mapping->name.len))
		ret = -EPROTO;
	if (!ret)
		*addr = mapping->base + offset - backed.offset;
	pthread_mutex_unlock(&hybm->mapping_lock);
	return ret;
}

static void quiesce(struct npu_hybm *hybm)
{
	for (struct npu_engine **engine = hybm->engines; *engine; engine++) {
		if ((*engine)->ops->quiesce)
			(*engine)->ops->quiesce(*engine);
	}
}

/* Moves on device memory start under the same lock, so none can slip in. */
int npu_serve_revoke(void *context, struct npu_request *request)
{
	uint64_t owner = request->in->wire.from.id >> NPU_SERIAL_BITS;
	struct npu_hybm *hybm = context;
	struct npu_mapping *mapping;
	struct npu_revoke_body body;

	npu_message_get(request->in, &body);
	pthread_mutex_lock(&hybm->mapping_lock);
	npu_list_foreach (mapping, &hybm->mappings, entry) {
		if (mapping->owner != owner ||
		    mapping->backing != body.backing ||
		    mapping->memory != NPU_MEM_DEVICE)
			continue;
		mapping->epoch++;
		if (body.unmap) {
			quiesce(hybm);
			unmap(hybm, mapping);
			mapping->revoked = true;
		}
	}
	pthread_mutex_unlock(&hybm->mapping_lock);
	return 0;
}
