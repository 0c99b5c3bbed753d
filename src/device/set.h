/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The devices that a domain uses. An MPI opens its domain before the program
 * has chosen a device, so each is opened when its memory is first seen. Any
 * thread may call these.
 */
#ifndef NPU_DEVICE_SET_H
#define NPU_DEVICE_SET_H

#include "device/device.h"
#include "device/granule.h"

struct npu_devices {
	/* What the domain is named after, and where it allocates. */
	struct npu_device_desc home;
	/* Stands for the host. It lies where the device that was current when
	 * the domain opened does, or nowhere in particular. */
	struct npu_device *host;
	const struct npu_backend *backend; /* NULL if the user allows none */

	/* Written under the lock, and read without it. */
	pthread_mutex_t lock;
	struct npu_device *_Atomic opened[NPU_DEVICES_MAX]; /* by index */
	struct npu_device *_Atomic latest;
	uint64_t next_try[NPU_DEVICES_MAX]; /* after a failure to open */
};

/* Starts no runtime and opens no device. A NULL name is the list's first. */
int npu_devices_open(const struct npu_options *options, const char *name,
		     struct npu_devices **devices);
void npu_devices_close(struct npu_devices *devices);

/*
 * The device that holds an address, or NULL for host memory. If that device
 * cannot be opened it is npu_unusable_device.
 */
struct npu_device *npu_devices_identify(struct npu_devices *devices,
					const void *addr);
/* For our own allocations. Initialises the runtime if nobody has. */
int npu_devices_get_home(struct npu_devices *devices,
			 struct npu_device **device);
/* Opens the home device for a peer's memory. NULL if there is none. */
struct npu_device *npu_devices_try_home(struct npu_devices *devices);
/* Whether the process has a runtime by now, and so may have device memory. */
bool npu_devices_may_exist(const struct npu_devices *devices);
/* The application's device on this thread, or NULL. */
struct npu_device *npu_devices_current(struct npu_devices *devices);
/* Some device that the application is using, or NULL. */
struct npu_device *npu_devices_in_use(struct npu_devices *devices);

/* Of one of them, to tell the chip, the server and the super-pod by. */
static inline const struct npu_device_id *
npu_devices_sample(struct npu_devices *devices)
{
	struct npu_device *latest = devices->latest;

	return latest ? &latest->desc.id : &devices->home.id;
}

#endif /* NPU_DEVICE_SET_H */
