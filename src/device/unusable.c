/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Stands for a device that cannot be opened: its memory gives errors. */
#include "device/backend.h"

static int refuse_copy(struct npu_device *device, void *to, const void *from,
		       size_t len, struct npu_fault *fault)
{
	if (fault)
		*fault = (struct npu_fault){
			.err = -FI_ENODEV,
			.text = "the device that holds the buffer cannot be "
				"opened; FI_LOG_LEVEL=warn says why",
		};
	return -FI_ENODEV;
}

static const struct npu_device_ops unusable_ops = {
	.read = refuse_copy,
	.write = refuse_copy,
	.copy = refuse_copy,
};

struct npu_device npu_unusable_device = {
	.ops = &unusable_ops,
	.desc = {.name = "unusable",
		 .index = -1,
		 .id = {.superpod = NPU_NO_SUPERPOD, .soc = NPU_SOC_NONE},
		 .numa_node = -1},
};
