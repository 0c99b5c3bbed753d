/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Device memory that has a physical handle, by sharing that handle. */
#include "device/vmm.h"
#include "ipc/method.h"
#include <stdlib.h>

static enum npu_vmm_scope scope_of(const struct npu_ipc_name *name)
{
	return name->method == NPU_IPC_FABRIC ? NPU_VMM_SUPERPOD :
						NPU_VMM_SERVER;
}

/* A handle can be exported only once, so all its names carry the same key. */
struct shared_handle {
	struct npu_hash_node by_handle;
	void *handle;
	unsigned int names;
	uint8_t method;
	bool check_pid;
	uint8_t key[NPU_KEY_SIZE];
};

static int share_handle(struct npu_device *device, struct npu_export *export,
			void *handle, struct shared_handle **out)
{
	struct shared_handle *shared = calloc(1, sizeof(*shared));
	int ret;

	if (!shared)
		return -FI_ENOMEM;
	ret = device->ops->vmm->export(device, handle, scope_of(&export->name),
				       export->check_pid, shared->key);
	if (ret) {
		free(shared);
		return ret;
	}
	shared->handle = handle;
	shared->method = export->name.method;
	shared->check_pid = export->check_pid;
	npu_hash_insert(&export->ipc->process->handles, &shared->by_handle,
			(uintptr_t) handle);
	*out = shared;
	return 0;
}

/* A handle that came with the range was never retained. */
static void let_go(struct npu_device *device, const struct npu_export *export,
		   void *handle)
{
	if (!export->range.handle)
		device->ops->vmm->release(device, handle);
}

static int vmm_export(struct npu_device *device, struct npu_export *export)
{
	void *handle = export->range.handle;
	struct shared_handle *shared;
	int ret = 0;

	if (!handle)
		ret = device->ops->vmm->retain(device, export->range.addr,
					       &handle);
	if (ret)
		return ret;
	shared =
		npu_hash_get(&export->ipc->process->handles, (uintptr_t) handle,
			     struct shared_handle, by_handle);
	if (!shared)
		ret = share_handle(device, export, handle, &shared);
	else if (shared->method != export->name.method ||
		 shared->check_pid != export->check_pid)
		ret = -FI_EOPNOTSUPP;
	if (ret) {
		let_go(device, export, handle);
		return ret;
	}
	shared->names++;
	export->state = shared;
	memcpy(export->name.key, shared->key, NPU_KEY_SIZE);
	return 0;
}

static int fabric_export(struct npu_device *device, struct npu_export *export)
{
	if (!npu_device_spans_servers(&device->desc.id))
		return -FI_EOPNOTSUPP;
	return vmm_export(device, export);
}

static int vmm_trust(struct npu_device *device, struct npu_export *export,
		     const struct npu_ipc_peer *peers, size_t count)
{
	int32_t *pids;
	int ret;

	if (!export->check_pid)
		return 0;
	pids = calloc(count, sizeof(*pids));
	if (!pids)
		return -FI_ENOMEM;
	for (size_t i = 0; i < count; i++)
		pids[i] = peers[i].pid;
	ret = device->ops->vmm->trust(device, scope_of(&export->name),
				      export->name.key, pids, count);
	free(pids);
	return ret;
}

static void vmm_destroy(struct npu_device *device, struct npu_export *export)
{
	struct shared_handle *shared = export->state;

	let_go(device, export, shared->handle);
	if (--shared->names)
		return;
	npu_hash_remove(&export->ipc->process->handles, &shared->by_handle);
	free(shared);
}

int npu_ipc_space_reserve(struct npu_device *device, size_t len,
			  struct npu_ipc_space **reserved)
{
	struct npu_ipc_space *space = malloc(sizeof(*space));
	void *base;
	int ret = space ? device->ops->vmm->reserve(device, len, &base) :
			  -FI_ENOMEM;

	if (ret) {
		free(space);
		return ret;
	}
	space->base = base;
	atomic_init(&space->users, 1);
	*reserved = space;
	return 0;
}

void npu_ipc_space_put(struct npu_device *device, struct npu_ipc_space *space)
{
	if (--space->users)
		return;
	device->ops->vmm->unreserve(device, space->base);
	free(space);
}

static int vmm_import(struct npu_device *device, struct npu_mapping *mapping,
		      int fd)
{
	const struct npu_vmm_ops *vmm = device->ops->vmm;
	const struct npu_ipc_name *name = &mapping->name;
	struct npu_ipc_place *place = &mapping->place;
	int ret;

	ret = vmm->import(device, scope_of(name), name->key, &mapping->state);
	if (ret)
		return ret;
	if (place->space)
		place->space->users++;
	else
		ret = npu_ipc_space_reserve(device, name->len, &place->space);
	if (ret)
		goto release;
	mapping->ptr = place->space->base + place->offset;
	ret = vmm->map(device, mapping->ptr, name->len, mapping->state);
	if (ret)
		goto unreserve;
	return 0;

unreserve:
	npu_ipc_space_put(device, place->space);
release:
	vmm->release(device, mapping->state);
	return ret;
}

static int vmm_extend(struct npu_device *device, struct npu_mapping *mapping)
{
	return device->ops->vmm->allow(device, mapping->ptr, mapping->name.len);
}

static void vmm_unimport(struct npu_device *device, struct npu_mapping *mapping)
{
	const struct npu_vmm_ops *vmm = device->ops->vmm;

	vmm->unmap(device, mapping->ptr);
	npu_ipc_space_put(device, mapping->place.space);
	vmm->release(device, mapping->state);
}

const struct npu_ipc_method npu_ipc_fabric_method = {
	.label = "fabric handle",
	.memory = NPU_MEM_DEVICE,
	.export = fabric_export,
	.trust = vmm_trust,
	.destroy = vmm_destroy,
	.import = vmm_import,
	.extend = vmm_extend,
	.unimport = vmm_unimport,
};

const struct npu_ipc_method npu_ipc_vmm_method = {
	.label = "VMM handle",
	.memory = NPU_MEM_DEVICE,
	.export = vmm_export,
	.trust = vmm_trust,
	.destroy = vmm_destroy,
	.import = vmm_import,
	.extend = vmm_extend,
	.unimport = vmm_unimport,
};
