/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a back end gives to device.c and set.c, and takes from this folder. */
#ifndef NPU_DEVICE_BACKEND_H
#define NPU_DEVICE_BACKEND_H

#include "device/device.h"

struct npu_backend {
	enum npu_backend_choice choice;
	/*
	 * The number of devices, or -FI_E*. Unless the user demanded this back
	 * end, it looks only where the process already points.
	 */
	int (*count)(bool demanded);
	void (*describe)(int index, struct npu_device_desc *desc);
	/* Leaves the runtime's initialisation to the application. */
	int (*open)(const struct npu_device_desc *desc,
		    struct npu_device **device);

	/* The rest are NULL on the host back end. */

	/* As count, and says which runtime it uses, or why it finds none. */
	int (*explain)(bool demanded, char *buf, size_t len);
	/* Notices a runtime that was loaded late. Quick unless there is one. */
	bool (*is_loaded)(void);
	/* Initialises the runtime, unless the application has. */
	int (*initialise)(void);
	/* The index of the application's device on this thread, or -1. */
	int (*current)(void);
	/* That, or else any device that the application has open. */
	int (*in_use)(void);
	/*
	 * The index of the device that holds an address; -FI_ENOENT for host
	 * memory. -FI_EAGAIN if this thread can ask only by way of an open
	 * device, and via is NULL. The host device stands for none being open.
	 */
	int (*locate)(const void *addr, struct npu_device *via);
};

/* The back end with device memory that the options allow, or NULL. */
const struct npu_backend *npu_device_backend(const struct npu_options *options);
/* Describes a device of npu_device_list by name, and gives its back end. */
int npu_device_find(const struct npu_options *options, const char *name,
		    struct npu_device_desc *desc,
		    const struct npu_backend **backend);

extern const struct npu_backend npu_ascend_backend;
extern const struct npu_backend npu_host_backend;

/* Frees the stages that a closing device has kept for reuse. */

#endif /* NPU_DEVICE_BACKEND_H */
