/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The host, as one device with no memory of its own. */
#include "device/backend.h"
#include "device/topology.h"
#include <unistd.h>

static void host_close(struct npu_device *device)
{
	free(device);
}

static const struct npu_device_ops host_ops = {
	.close = host_close,
};

static int host_count(bool demanded)
{
	return 1;
}

static void host_describe(int index, struct npu_device_desc *desc)
{
	*desc = (struct npu_device_desc){
		.name = "host",
		.backend = "host",
		.index = -1,
		.id = {.superpod = NPU_NO_SUPERPOD, .soc = NPU_SOC_NONE},
		.numa_node = -1,
	};
}

static int host_open(const struct npu_device_desc *desc,
		     struct npu_device **device)
{
	struct npu_device *host = calloc(1, sizeof(*host));

	if (!host)
		return -FI_ENOMEM;
	host->ops = &host_ops;
	host->desc = *desc;
	if (desc->has_pci)
		host->desc.numa_node = npu_topology_numa_node(&desc->pci);
	host->pid = getpid();
	*device = host;
	return 0;
}

const struct npu_backend npu_host_backend = {
	.choice = NPU_BACKEND_HOST,
	.count = host_count,
	.describe = host_describe,
	.open = host_open,
};
