/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The back end for machines without an NPU: one device, with no memory. */
#include "device/backend.h"
#include <stdlib.h>
#include <unistd.h>

static void host_close(struct npu_device *device)
{
	free(device);
}

static const struct npu_device_ops host_ops = {
	.close = host_close,
};

static int host_list(bool demanded, struct npu_device_desc *descs)
{
	descs[0] = (struct npu_device_desc){
		.name = "host",
		.backend = "host",
		.id = {.superpod = NPU_NO_SUPERPOD, .soc = NPU_SOC_NONE},
		.numa_node = -1,
	};
	return 1;
}

static int host_open(const struct npu_device_desc *desc,
		     struct npu_device **device)
{
	struct npu_device *host = calloc(1, sizeof(*host));

	if (!host)
		return -FI_ENOMEM;
	host->ops = &host_ops;
	host->desc = *desc;
	host->pid = getpid();
	*device = host;
	return 0;
}

const struct npu_backend npu_host_backend = {
	.choice = NPU_BACKEND_HOST,
	.list = host_list,
	.open = host_open,
};
