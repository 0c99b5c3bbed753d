/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Device memory that has a physical handle, by sharing that handle. */
#include "device/vmm.h"
#include "ipc/method.h"
#include "util/log.h"

static enum npu_vmm_scope scope_of(const struct npu_ipc_name *name)
{
	return name->method == NPU_IPC_FABRIC ? NPU_VMM_SUPERPOD :
						NPU_VMM_SERVER;
}

/*
 * A handle can be exported only once, so all its names carry the same key. The
 * record outlives them, in case the application registers the memory again. It
 * holds no reference then, which would keep the application's memory.
 */
struct shared_handle {
	struct npu_hash_node by_handle;
	void *handle;
	unsigned int names;
	uint8_t method;
	bool check_pid;
	void *addr;
	size_t len;
	uint8_t key[NPU_KEY_SIZE];
};

static struct shared_handle *record_of(struct npu_ipc_process *process,
				       void *handle)
{
	struct shared_handle *shared =
		npu_hash_get(&process->handles, (uintptr_t) handle,
			     struct shared_handle, by_handle);

	if (shared)
		return shared;
	shared = calloc(1, sizeof(*shared));
	if (!shared)
		return NULL;
	shared->handle = handle;
	npu_hash_insert(&process->handles, &shared->by_handle,
			(uintptr_t) handle);
	return shared;
}

/* The handle may be a new one at the address of one that was freed. Keys do not
 * recur, so the driver then no longer knows ours. */
static bool key_still_holds(struct npu_device *device,
			    const struct npu_export *export,
			    const struct shared_handle *shared)
{
	return shared->addr == export->range.addr &&
	       shared->len == export->range.len &&
	       !device->ops->vmm->trust(device, scope_of(&export->name),
					shared->key, &device->pid, 1);
}

static int get_key(struct npu_device *device, const struct npu_export *export,
		   struct shared_handle *shared)
{
	bool is_alike = shared->method == export->name.method &&
			shared->check_pid == export->check_pid;
	uint8_t key[NPU_KEY_SIZE];
	int ret;

	if (shared->names)
		return is_alike ? 0 : -FI_EOPNOTSUPP;
	ret = device->ops->vmm->export(device, shared->handle,
				       scope_of(&export->name),
				       export->check_pid, key);
	if (ret)
		return is_alike && key_still_holds(device, export, shared) ?
			       0 :
			       ret;
	shared->method = export->name.method;
	shared->check_pid = export->check_pid;
	shared->addr = export->range.addr;
	shared->len = export->range.len;
	memcpy(shared->key, key, sizeof(key));
	return 0;
}

/* A handle that came with the range was never retained. */
static void let_go(struct npu_device *device, const struct npu_export *export,
		   void *handle)
{
	if (!export->range.handle)
		device->ops->vmm->release(device, handle);
}

/* Only an application's handle that has a key can be met again. */
static void forget_if_spent(const struct npu_export *export,
			    struct shared_handle *shared)
{
	if (shared->names || (shared->len && !export->range.handle))
		return;
	npu_hash_remove(&export->ipc->process->handles, &shared->by_handle);
	free(shared);
}

static int vmm_export(struct npu_device *device, struct npu_export *export)
{
	void *handle = export->range.handle;
	struct shared_handle *shared;
	int ret = 0;

	if (export->name.method == NPU_IPC_FABRIC &&
	    !npu_device_spans_servers(&device->desc.id))
		return -FI_EOPNOTSUPP;
	if (!handle)
		ret = device->ops->vmm->retain(device, export->range.addr,
					       &handle);
	if (ret)
		return ret;
	shared = record_of(export->ipc->process, handle);
	ret = shared ? get_key(device, export, shared) : -FI_ENOMEM;
	if (ret) {
		if (shared)
			forget_if_spent(export, shared);
		let_go(device, export, handle);
		return ret;
	}
	shared->names++;
	export->state = shared;
	memcpy(export->name.key, shared->key, NPU_KEY_SIZE);
	return 0;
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

static bool vmm_is_mapped(struct npu_device *device, struct npu_export *export)
{
	const struct shared_handle *shared = export->state;
	void *handle;

	if (export->range.handle)
		return true;
	if (device->ops->vmm->retain(device, export->range.addr, &handle))
		return false;
	device->ops->vmm->release(device, handle);
	return handle == shared->handle;
}

static void vmm_destroy(struct npu_device *device, struct npu_export *export)
{
	struct shared_handle *shared = export->state;

	let_go(device, export, shared->handle);
	shared->names--;
	forget_if_spent(export, shared);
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

/* On a 950 an import can only fail, so it is worth trying. */
static bool may_find_wrong_memory(struct npu_device *device,
				  const struct npu_ipc_name *name)
{
	if (device->desc.id.soc == NPU_SOC_950 ||
	    !npu_device_same_server(&name->owner, &device->desc.id, true) ||
	    device->ops->vmm->finds_owner(device, name->physical,
					  name->logical))
		return false;
	NPU_FALLBACK(no_import, FI_LOG_MR,
		     "VMM handles of physical device %u are not imported, as "
		     "it is hidden here or has another logical id\n",
		     name->physical);
	return true;
}

static int vmm_import(struct npu_device *device,
		      struct npu_ipc_mapping *mapping, int fd)
{
	const struct npu_vmm_ops *vmm = device->ops->vmm;
	const struct npu_ipc_name *name = &mapping->name;
	struct npu_ipc_place *place = &mapping->place;
	int ret;

	if (may_find_wrong_memory(device, name))
		return -FI_ENODEV;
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

static int vmm_extend(struct npu_device *device,
		      struct npu_ipc_mapping *mapping)
{
	return device->ops->vmm->allow(device, mapping->ptr, mapping->name.len);
}

static void vmm_unimport(struct npu_device *device,
			 struct npu_ipc_mapping *mapping)
{
	const struct npu_vmm_ops *vmm = device->ops->vmm;

	vmm->unmap(device, mapping->ptr);
	npu_ipc_space_put(device, mapping->place.space);
	vmm->release(device, mapping->state);
}

#define HANDLE_METHOD(name)                                         \
	{                                                           \
		.label = (name), .memory = NPU_MEM_DEVICE,          \
		.export = vmm_export, .trust = vmm_trust,           \
		.is_mapped = vmm_is_mapped, .destroy = vmm_destroy, \
		.import = vmm_import, .extend = vmm_extend,         \
		.unimport = vmm_unimport,                           \
	}

const struct npu_ipc_method npu_ipc_fabric_method =
	HANDLE_METHOD("fabric handle");
const struct npu_ipc_method npu_ipc_vmm_method = HANDLE_METHOD("VMM handle");
