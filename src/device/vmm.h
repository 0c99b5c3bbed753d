/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Device address space and physical memory, managed apart. Each call returns
 * -FI_EOPNOTSUPP on a driver that lacks it.
 */
#ifndef NPU_DEVICE_VMM_H
#define NPU_DEVICE_VMM_H

#include "device/share.h"

/* How far a shareable handle is valid. */
enum npu_vmm_scope {
	NPU_VMM_SERVER,
	NPU_VMM_SUPERPOD, /* a fabric handle */
};

struct npu_vmm_ops {
	/* What lengths and mapped addresses must be a multiple of. */
	int (*granularity)(struct npu_device *device, size_t *size);
	/* A reservation may hold our own handles or one peer's, not a mix. */
	int (*reserve)(struct npu_device *device, size_t len, void **addr);
	void (*unreserve)(struct npu_device *device, void *addr);

	/* Does not clear. create, retain and import each need a release. */
	int (*create)(struct npu_device *device, size_t len, void **handle);
	/* The handle that the application has mapped at addr. */
	int (*retain)(struct npu_device *device, void *addr, void **handle);
	void (*release)(struct npu_device *device, void *handle);

	/* Once in a handle's life. Fills NPU_KEY_SIZE bytes. */
	int (*export)(struct npu_device *device, void *handle,
		      enum npu_vmm_scope scope, bool check_pid, uint8_t *key);
	int (*trust)(struct npu_device *device, enum npu_vmm_scope scope,
		     const uint8_t *key, const int32_t *pids, size_t count);
	/*
	 * Whether import is known to find a device of this server that has this
	 * logical id in its own container.
	 */
	bool (*finds_owner)(struct npu_device *device, unsigned int physical,
			    int logical);
	/* Not in the exporter, and once at a time in any other process. */
	int (*import)(struct npu_device *device, enum npu_vmm_scope scope,
		      const uint8_t *key, void **handle);

	/* The whole handle, readable and writable by this device. */
	int (*map)(struct npu_device *device, void *addr, size_t len,
		   void *handle);
	/* Lets this device use what another of the process has mapped. */
	int (*allow)(struct npu_device *device, void *addr, size_t len);
	int (*clear)(struct npu_device *device, void *addr, size_t len);
	void (*unmap)(struct npu_device *device, void *addr);

	/* The runtime's allocation of host memory that holds an address. */
	int (*host_extent)(struct npu_device *device, void *host, void **base,
			   size_t *len);
	/* For device/alias.h. The host memory is page-aligned. */
	int (*host_register)(struct npu_device *device, void *host, size_t len,
			     void **alias);
	void (*host_unregister)(struct npu_device *device, void *host);
};

#endif /* NPU_DEVICE_VMM_H */
