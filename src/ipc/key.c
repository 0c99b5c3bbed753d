/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Ordinary device allocations, by the driver's IPC keys. */
#include "device/share.h"
#include "ipc/method.h"

static int key_export(struct npu_device *device, struct npu_export *export)
{
	return device->ops->share->export(device, export->range.addr,
					  export->range.len, export->check_pid,
					  export->name.key);
}

static int key_trust(struct npu_device *device, struct npu_export *export,
		     const struct npu_ipc_peer *peers, size_t count)
{
	const struct npu_share_ops *share = device->ops->share;
	int32_t *pids = calloc(count, sizeof(*pids));
	size_t local = 0;
	int ret = 0;

	if (!pids)
		return -FI_ENOMEM;
	for (size_t i = 0; i < count && !ret; i++) {
		if (peers[i].other_server)
			ret = share->trust_remote(device, export->name.key,
						  peers[i].sdid, peers[i].pid);
		else if (export->check_pid)
			pids[local++] = peers[i].pid;
	}
	if (!ret)
		ret = share->trust(device, export->name.key, pids, local);
	free(pids);
	return ret;
}

static void key_destroy(struct npu_device *device, struct npu_export *export)
{
	device->ops->share->destroy(device, export->name.key);
}

static int key_import(struct npu_device *device,
		      struct npu_ipc_mapping *mapping, int fd)
{
	return device->ops->share->import(device, mapping->name.key,
					  &mapping->ptr);
}

static void key_unimport(struct npu_device *device,
			 struct npu_ipc_mapping *mapping)
{
	device->ops->share->unimport(device, mapping->name.key, mapping->ptr);
}

const struct npu_ipc_method npu_ipc_key_method = {
	.label = "IPC key",
	.memory = NPU_MEM_DEVICE,
	.export = key_export,
	.trust = key_trust,
	.destroy = key_destroy,
	.import = key_import,
	.unimport = key_unimport,
};
