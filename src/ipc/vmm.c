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

static int vmm_export(struct npu_device *device, struct npu_export *export)
{
	const struct npu_vmm_ops *vmm = device->ops->vmm;
	int ret = vmm->retain(device, export->range.addr, &export->state);

	if (ret)
		return ret;
	ret = vmm->export(device, export->state, scope_of(&export->name),
			  export->check_pid, export->name.key);
	if (ret)
		vmm->release(device, export->state);
	return ret;
}

static int fabric_export(struct npu_device *device, struct npu_export *export)
{
	if (device->desc.id.superpod == NPU_NO_SUPERPOD)
		return -FI_EOPNOTSUPP;
	return vmm_export(device, export);
}

static int vmm_trust(struct npu_device *device, struct npu_export *export,
		     const struct npu_ipc_peer *peers, size_t count)
{
	int32_t *pids = calloc(count, sizeof(*pids));
	int ret;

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
	device->ops->vmm->release(device, export->state);
}

static int vmm_import(struct npu_device *device, struct npu_mapping *mapping,
		      int fd)
{
	const struct npu_vmm_ops *vmm = device->ops->vmm;
	const struct npu_ipc_name *name = &mapping->name;
	int ret;

	ret = vmm->import(device, scope_of(name), name->key, &mapping->state);
	if (ret)
		return ret;
	ret = vmm->reserve(device, name->len, &mapping->ptr);
	if (ret)
		goto release;
	ret = vmm->map(device, mapping->ptr, name->len, mapping->state);
	if (ret)
		goto unreserve;
	return 0;

unreserve:
	vmm->unreserve(device, mapping->ptr);
release:
	vmm->release(device, mapping->state);
	return ret;
}

static void vmm_unimport(struct npu_device *device, struct npu_mapping *mapping)
{
	const struct npu_vmm_ops *vmm = device->ops->vmm;

	vmm->unmap(device, mapping->ptr);
	vmm->unreserve(device, mapping->ptr);
	vmm->release(device, mapping->state);
}

const struct npu_ipc_method npu_ipc_fabric_method = {
	.label = "fabric handle",
	.memory = NPU_MEM_DEVICE,
	.export = fabric_export,
	.trust = vmm_trust,
	.destroy = vmm_destroy,
	.import = vmm_import,
	.unimport = vmm_unimport,
};

const struct npu_ipc_method npu_ipc_vmm_method = {
	.label = "VMM handle",
	.memory = NPU_MEM_DEVICE,
	.export = vmm_export,
	.trust = vmm_trust,
	.destroy = vmm_destroy,
	.import = vmm_import,
	.unimport = vmm_unimport,
};
