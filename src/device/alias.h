/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Aliases: addresses at which a device's kernels and ports find host memory.
 * The driver maps a page only once for a process, so their users share them.
 * Any thread may call these.
 */
#ifndef NPU_DEVICE_ALIAS_H
#define NPU_DEVICE_ALIAS_H

#include "device/set.h"

/* The device that has it mapped, or else one that is in use, or NULL. */
struct npu_device *npu_alias_device(struct npu_devices *devices,
				    const void *host, size_t len);
/* may_move: the application may put other pages at these addresses. */
int npu_alias_get(struct npu_device *device, void *host, size_t len,
		  bool may_move, char **alias, struct npu_fault *fault);
void npu_alias_put(struct npu_device *device, const char *alias, size_t len);

#endif /* NPU_DEVICE_ALIAS_H */
