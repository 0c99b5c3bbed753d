/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/set.h"
#include "device/backend.h"
#include "util/log.h"
#include "util/system.h"

#define TIME_PER_TRY 16

static int open_host(struct npu_devices *devices,
		     const struct npu_backend *lister)
{
	struct npu_device_desc desc, current;
	int index = lister->current ? lister->current() : -1;

	npu_host_backend.describe(0, &desc);
	if (index >= 0) {
		lister->describe(index, &current);
		desc.has_pci = current.has_pci;
		desc.pci = current.pci;
	}
	return npu_host_backend.open(&desc, &devices->host);
}

int npu_devices_open(const struct npu_options *options, const char *name,
		     struct npu_devices **opened)
{
	struct npu_devices *devices = npu_alloc_apart(sizeof(*devices));
	const struct npu_backend *lister;
	int ret;

	if (!devices)
		return -FI_ENOMEM;
	ret = npu_device_find(options, name, &devices->home, &lister);
	if (!ret)
		ret = open_host(devices, lister);
	if (ret) {
		free(devices);
		return ret;
	}
	devices->backend = npu_device_backend(options);
	pthread_mutex_init(&devices->lock, NULL);
	*opened = devices;
	return 0;
}

void npu_devices_close(struct npu_devices *devices)
{
	struct npu_device *device;

	for (size_t i = 0; i < NPU_DEVICES_MAX; i++) {
		device = devices->opened[i];
		if (device)
			device->ops->close(device);
	}
	devices->host->ops->close(devices->host);
	pthread_mutex_destroy(&devices->lock);
	free(devices);
}

/* A failing open can take seconds, so retries are spaced out in proportion. */
static int open_device(struct npu_devices *devices, int index)
{
	struct npu_device_desc desc;
	struct npu_device *device;
	uint64_t began;
	int ret;

	if (index < 0 || index >= NPU_DEVICES_MAX)
		return -FI_ENODEV;
	if (devices->opened[index])
		return 0;
	npu_guard(&devices->lock);
	if (devices->opened[index])
		return 0;
	began = npu_now_ns();
	if (began < devices->next_try[index])
		return -FI_ENODEV;
	devices->backend->describe(index, &desc);
	ret = devices->backend->open(&desc, &device);
	if (ret) {
		devices->next_try[index] =
			began + TIME_PER_TRY * (npu_now_ns() - began);
		return ret;
	}
	devices->opened[index] = device;
	devices->latest = device;
	return 0;
}

static struct npu_device *try_get(struct npu_devices *devices, int index)
{
	return open_device(devices, index) ? NULL : devices->opened[index];
}

bool npu_devices_may_exist(const struct npu_devices *devices)
{
	return devices->backend && devices->backend->is_loaded();
}

struct npu_device *npu_devices_current(struct npu_devices *devices)
{
	return npu_devices_may_exist(devices) ?
		       try_get(devices, devices->backend->current()) :
		       NULL;
}

struct npu_device *npu_devices_in_use(struct npu_devices *devices)
{
	struct npu_device *latest = devices->latest;

	if (latest || !npu_devices_may_exist(devices))
		return latest;
	return try_get(devices, devices->backend->in_use());
}

struct npu_device *npu_devices_identify(struct npu_devices *devices,
					const void *addr)
{
	const struct npu_backend *backend = devices->backend;
	struct npu_device *device;
	int index;

	if (npu_granule_learn(addr) || !npu_devices_may_exist(devices) ||
	    npu_kernel_knows_host(addr))
		return NULL;
	index = backend->locate(addr, NULL);
	if (index == -FI_EAGAIN)
		index = backend->locate(addr, npu_devices_in_use(devices) ?:
						      devices->host);
	if (index == -FI_ENOENT)
		return NULL;
	device = try_get(devices, index);
	return device ? device : &npu_unusable_device;
}

int npu_devices_get_home(struct npu_devices *devices,
			 struct npu_device **device)
{
	int ret;

	if (devices->home.index < 0) {
		NPU_WARN(FI_LOG_MR, "the %s back end has no device memory\n",
			 devices->home.backend);
		return -FI_ENODEV;
	}
	ret = devices->backend->initialise();
	if (!ret)
		ret = open_device(devices, devices->home.index);
	*device = devices->opened[devices->home.index];
	return ret;
}

struct npu_device *npu_devices_try_home(struct npu_devices *devices)
{
	return try_get(devices, devices->home.index);
}
