/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What kernels know of windows: fi_ext_npu_kernel.h, in device memory. */
#include "device/alias.h"
#include "device/vmm.h"
#include "hybm/window_parts.h"
#include "util/system.h"
#include <rdma/fi_ext_npu_kernel.h>
#include <stdlib.h>
#include <sys/utsname.h>

/* Of the tables and the data, so that a kernel can fetch each by DMA. */
#define SECTION_ALIGN 128

static struct npu_window *leading(const struct npu_kernel_context *context)
{
	return context
		->windows[context->windows[NPU_MEM_DEVICE] ? NPU_MEM_DEVICE :
							     NPU_MEM_HOST];
}

static uint64_t len_of(const struct npu_window *window)
{
	return window ? window->view.len : 0;
}

static struct fi_npu_kernel_context
header_of(const struct npu_kernel_context *context)
{
	uint32_t first = npu_align_up(sizeof(struct fi_npu_kernel_context),
				      SECTION_ALIGN),
		 table = npu_align_up(context->count * sizeof(uint64_t),
				      SECTION_ALIGN);

	return (struct fi_npu_kernel_context){
		.size = sizeof(struct fi_npu_kernel_context),
		.len = first + 3 * table + FI_NPU_CONTEXT_DATA_SIZE,
		.rank = leading(context)->view.rank,
		.count = context->count,
		.device_len = len_of(context->windows[NPU_MEM_DEVICE]),
		.host_len = len_of(context->windows[NPU_MEM_HOST]),
		.device_bases = first,
		.host_bases = first + table,
		.reach = first + 2 * table,
		.data = first + 3 * table,
	};
}

static int store(struct npu_kernel_context *context, size_t offset,
		 const void *data, size_t len)
{
	struct npu_device *device = context->device;
	struct npu_fault fault = {0};
	int ret =
		device->ops->write(device, (char *) context->view.addr + offset,
				   data, len, &fault);

	return ret ? npu_window_fail(ret, "cannot write the context: %s",
				     fault.text) :
		     0;
}

static int store_tables(struct npu_kernel_context *context)
{
	const struct npu_window *on_device = context->windows[NPU_MEM_DEVICE];
	struct fi_npu_kernel_context header = header_of(context);
	uint64_t *words = calloc(1, header.data);
	int ret;

	if (!words)
		return npu_window_fail(-FI_ENOMEM, "out of memory");
	memcpy(words, &header, sizeof(header));
	for (uint32_t rank = 0; rank < context->count; rank++) {
		words[header.device_bases / 8 + rank] =
			on_device ? (uintptr_t) on_device->bases[rank] : 0;
		words[header.host_bases / 8 + rank] =
			(uintptr_t) context->aliases[rank];
		words[header.reach / 8 + rank] =
			npu_window_engines(leading(context), rank);
	}
	ret = store(context, 0, words, header.data);
	free(words);
	return ret;
}

static int register_part(struct npu_kernel_context *context, uint32_t rank)
{
	const struct npu_window *window = context->windows[NPU_MEM_HOST];
	struct npu_fault fault;
	char *alias;

	if (npu_alias_get(context->device, window->bases[rank],
			  window->view.len, false, &alias, &fault))
		return npu_window_fail(fault.err,
				       "cannot map rank %u's part of the host "
				       "window for the device: %s",
				       rank, fault.text);
	context->aliases[rank] = alias;
	return 0;
}

static void unregister_part(struct npu_kernel_context *context, uint32_t rank)
{
	if (context->aliases[rank])
		npu_alias_put(context->device, context->aliases[rank],
			      context->windows[NPU_MEM_HOST]->view.len);
	context->aliases[rank] = NULL;
}

static int fill(struct npu_kernel_context *context)
{
	const struct npu_window *on_host = context->windows[NPU_MEM_HOST];
	struct npu_device *device = context->device;
	void *addr;
	int ret;

	context->view.len = header_of(context).len;
	ret = device->ops->alloc(device, context->view.len, &addr);
	if (ret)
		return npu_window_fail(ret, "cannot allocate the context: %s",
				       fi_strerror(-ret));
	context->view.addr = addr;
	for (uint32_t rank = 0; on_host && rank < context->count && !ret;
	     rank++) {
		if (on_host->bases[rank])
			ret = register_part(context, rank);
	}
	return ret ? ret : store_tables(context);
}

static int check_window(const struct npu_window *window, enum npu_memory memory)
{
	if (!window)
		return 0;
	if (window->memory != memory)
		return npu_window_fail(-FI_EINVAL,
				       "a context takes a device window first, "
				       "and a host window second");
	if (window->state != NPU_WINDOW_MAPPED)
		return npu_window_fail(-FI_EOPBADSTATE,
				       "a context needs mapped windows");
	return npu_window_check_unused(window);
}

/* On older kernels the driver maps only host memory that it allocated. */
static int check_linux(void)
{
	struct utsname system;

	if (uname(&system) || strverscmp(system.release, "5.11") >= 0)
		return 0;
	return npu_window_fail(-FI_EOPNOTSUPP,
			       "the driver needs Linux 5.11 to map a host "
			       "window for the device, and this is %s",
			       system.release);
}

static bool share_a_group(const struct npu_window *a,
			  const struct npu_window *b)
{
	uint32_t rank = 0;

	if (a->view.count != b->view.count)
		return false;
	while (rank < a->view.count &&
	       a->team->ops->peer(a->team, rank) ==
		       b->team->ops->peer(b->team, rank))
		rank++;
	return rank == a->view.count;
}

static void mark_windows(struct npu_kernel_context *context,
			 struct npu_kernel_context *mark)
{
	for (size_t i = 0; i < count_of(context->windows); i++) {
		if (context->windows[i])
			context->windows[i]->context = mark;
	}
}

int npu_kernel_context_open(struct npu_kernel_context *context,
			    struct npu_window *on_device,
			    struct npu_window *on_host)
{
	struct npu_window *either = on_device ? on_device : on_host;
	struct npu_device *device;
	int ret = check_window(on_device, NPU_MEM_DEVICE);

	if (!ret)
		ret = check_window(on_host, NPU_MEM_HOST);
	if (!ret && on_host)
		ret = check_linux();
	if (ret)
		return ret;
	if (on_device && on_host && !share_a_group(on_device, on_host))
		return npu_window_fail(-FI_EINVAL,
				       "the windows differ in their group or "
				       "their endpoint");
	device = either->device;
	if (!device && npu_devices_get_home(either->hybm->devices, &device))
		return npu_window_fail(-FI_ENODEV,
				       "the domain %s runs no kernels",
				       either->hybm->devices->home.name);
	*context = (struct npu_kernel_context){
		.devices = either->hybm->devices,
		.device = device,
		.windows = {[NPU_MEM_HOST] = on_host,
			    [NPU_MEM_DEVICE] = on_device},
		.count = either->view.count,
		.aliases = calloc(either->view.count, sizeof(void *)),
	};
	if (!context->aliases)
		return npu_window_fail(-FI_ENOMEM, "out of memory");
	mark_windows(context, context);
	ret = fill(context);
	if (ret)
		npu_kernel_context_close(context);
	return ret;
}

int npu_kernel_context_write(struct npu_kernel_context *context, size_t offset,
			     const void *data, size_t len)
{
	if (!npu_range_fits(offset, len, FI_NPU_CONTEXT_DATA_SIZE))
		return npu_window_fail(-FI_EMSGSIZE,
				       "%zu bytes at %zu exceed the %d of a "
				       "context's data",
				       len, offset, FI_NPU_CONTEXT_DATA_SIZE);
	if (len && (!data || npu_devices_identify(context->devices, data)))
		return npu_window_fail(-FI_EINVAL,
				       "the data is not in host memory");
	return len ? store(context, header_of(context).data + offset, data,
			   len) :
		     0;
}

int npu_kernel_context_drop(struct npu_kernel_context *context,
			    struct npu_window *window, uint32_t rank)
{
	static const uint64_t none;
	struct fi_npu_kernel_context header = header_of(context);
	bool on_host = window->memory == NPU_MEM_HOST;
	size_t entry = rank * sizeof(none);
	int ret = store(context,
			(on_host ? header.host_bases : header.device_bases) +
				entry,
			&none, sizeof(none));

	if (!ret && window == leading(context))
		ret = store(context, header.reach + entry, &none, sizeof(none));
	if (!ret && on_host)
		unregister_part(context, rank);
	return ret;
}

void npu_kernel_context_close(struct npu_kernel_context *context)
{
	for (uint32_t rank = 0; rank < context->count; rank++)
		unregister_part(context, rank);
	context->device->ops->free(context->device, context->view.addr);
	mark_windows(context, NULL);
	free(context->aliases);
}
