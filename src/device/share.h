/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The driver's keys for ordinary device allocations. */
#ifndef NPU_DEVICE_SHARE_H
#define NPU_DEVICE_SHARE_H

#include "device/device.h"

/* Of a key or a shareable handle, with room to spare. */
#define NPU_KEY_SIZE 128

struct npu_share_ops {
	/*
	 * The pages of this device's allocation, or of the one mapped block,
	 * where a range starts. They may end before it does.
	 */
	int (*extent)(struct npu_device *device, const void *addr, size_t len,
		      void **base, size_t *size);
	/*
	 * Lets this device access another of its server. Copies work once that
	 * device has done the same.
	 */
	int (*allow_peer)(struct npu_device *device, unsigned int physical);

	int (*export)(struct npu_device *device, void *addr, size_t len,
		      bool check_pid, uint8_t *key);
	/* Any number of bare tgids on this server. */
	int (*trust)(struct npu_device *device, const uint8_t *key,
		     const int32_t *pids, size_t count);
	/* A process on another server of the super-pod. */
	int (*trust_remote)(struct npu_device *device, const uint8_t *key,
			    uint32_t sdid, int32_t pid);
	/*
	 * Whether copies work through a new import from another device of the
	 * server, where allow_peer cannot tell.
	 */
	int (*prove_peer)(struct npu_device *device, unsigned int physical,
			  const void *imported);
	/* Never of a key of this process. */
	int (*import)(struct npu_device *device, const uint8_t *key,
		      void **ptr);
	void (*unimport)(struct npu_device *device, const uint8_t *key,
			 void *ptr);
	/* The owner's, after every import has been undone. */
	void (*destroy)(struct npu_device *device, const uint8_t *key);
};

#endif /* NPU_DEVICE_SHARE_H */
