/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a back end gives to device.c, and takes from this folder. */
#ifndef NPU_DEVICE_BACKEND_H
#define NPU_DEVICE_BACKEND_H

#include "device/device.h"

struct npu_backend {
	enum npu_backend_choice choice;
	/*
	 * The number of devices, or -FI_E*. Unless the user demanded this back
	 * end, it looks only where the process already points.
	 */
	int (*list)(bool demanded, struct npu_device_desc *descs);
	int (*open)(const struct npu_device_desc *desc,
		    struct npu_device **device);
	/* Optional: the runtime that list uses, or why it finds no device. */
	void (*explain)(bool demanded, char *buf, size_t len);
};

extern const struct npu_backend npu_ascend_backend;
extern const struct npu_backend npu_host_backend;

/* The stages that a device keeps for reuse. */
int npu_stage_pool_create(struct npu_device *device);
void npu_stage_pool_destroy(struct npu_device *device);

#endif /* NPU_DEVICE_BACKEND_H */
