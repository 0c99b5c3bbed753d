/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A window's address space, and this rank's part of it. */
#include "device/vmm.h"
#include "hybm/window_parts.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/memfd.h"
#include "util/system.h"
#include <sys/mman.h>
#include <sys/resource.h>

#define STRIDE_ALIGN	   NPU_GIB
#define TIGHT_STRIDE_ALIGN (2 * NPU_MIB)
#define HOLE_FLAGS	   (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static char *slot_of(const struct npu_window *window, uint32_t rank)
{
	return window->slots + rank * window->stride;
}

/* Aligned like the stride, so that an aligned offset is an aligned address. */
static int reserve_aligned(struct npu_window *window, size_t align)
{
	size_t stride = npu_align_up(window->view.len, align),
	       len = stride * window->view.count, lead;
	char *area = mmap(NULL, len + align, PROT_NONE, HOLE_FLAGS, -1, 0);

	if (area == MAP_FAILED)
		return npu_errno();
	lead = -(uintptr_t) area % align;
	if (lead)
		munmap(area, lead);
	munmap(area + lead + len, align - lead);
	window->slots = area + lead;
	npu_granules_claim(window->slots, len);
	window->stride = stride;
	window->span = npu_align_up(window->view.len, npu_page_size());
	return 0;
}

/* Under ulimit -v, the gaps between parts would count against the program. */
static int reserve_host(struct npu_window *window)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur == RLIM_INFINITY)
		return reserve_aligned(window, STRIDE_ALIGN);
	NPU_WARN_ONCE(FI_LOG_MR, "the stride of host windows is a multiple of "
				 "2 MiB, not of 1 GiB, as ulimit -v is set\n");
	return reserve_aligned(window, TIGHT_STRIDE_ALIGN);
}

static int reserve_device(struct npu_window *window)
{
	size_t stride = npu_align_up(window->view.len, STRIDE_ALIGN), page;
	struct npu_device *device = window->device;
	int ret = device->ops->vmm->granularity(device, &page);

	if (ret)
		return ret;
	window->span = npu_align_up(window->view.len, page);
	if (npu_device_mixes_reservations(&device->desc.id) &&
	    !npu_ipc_space_reserve(device, stride * window->view.count,
				   &window->space))
		window->stride = stride;
	else
		ret = npu_ipc_space_reserve(device, window->span,
					    &window->space);
	if (!ret)
		window->slots = window->space->base;
	return ret;
}

static struct npu_device *open_device(const struct npu_window *window)
{
	struct npu_devices *devices = window->hybm->devices;
	struct npu_device *device;

	if (window->given)
		device = npu_devices_identify(devices, window->given);
	else if (npu_devices_get_home(devices, &device))
		return NULL;
	return device && device->has_memory ? device : NULL;
}

/* The shares hold each rank's device and its logical id. */
static bool finds_all_owners(const struct npu_window *window)
{
	struct npu_device *device = window->device;
	const uint64_t *share;
	struct npu_device_id id;
	bool same_host;

	for (uint32_t rank = 0; device && rank < window->view.count; rank++) {
		share = npu_window_share(window, rank);
		id = npu_device_of_word(share[0]);
		same_host = npu_window_shares_host(window, rank);
		if (rank != window->view.rank &&
		    npu_device_same_server(&device->desc.id, &id, same_host) &&
		    npu_device_can_map(&device->desc.id, &id, same_host) &&
		    !device->ops->vmm->finds_owner(device, id.physical,
						   (int) share[1]))
			return false;
	}
	return true;
}

/* A handle that has been exported can have no IPC key, so this comes first. */
int npu_window_choose_method(struct npu_window *window, uint64_t deadline)
{
	struct npu_ballot ballot = {.call = NPU_CALL_METHOD};
	uint64_t share[NPU_SHARE_WORDS] = {0};
	int ret;

	window->device = open_device(window);
	share[0] = npu_word_of_device(window->device);
	share[1] = window->device ? (uint64_t) window->device->desc.logical : 0;
	ret = npu_window_gather(window, share, deadline);
	if (ret)
		return ret;
	ballot.largest = !finds_all_owners(window);
	ret = npu_window_vote(window, &ballot, deadline);
	if (ret)
		return ret;
	window->shares_handles = !ballot.largest;
	if (!window->shares_handles)
		NPU_FALLBACK(window_by_keys, FI_LOG_MR,
			     "device windows use IPC keys, as their ranks do "
			     "not all see and number the devices alike\n");
	return 0;
}

static bool falls_back_to_keys(int ret)
{
	if (ret == -FI_EOPNOTSUPP)
		NPU_FALLBACK(window_by_keys, FI_LOG_MR,
			     "device windows use IPC keys, as the "
			     "driver lacks a VMM call\n");
	return ret == -FI_EOPNOTSUPP;
}

int npu_window_reserve(struct npu_window *window)
{
	const struct npu_device_desc *home = &window->hybm->devices->home;
	int ret;

	/* The caller's memory stays where it is, so a table must serve. */
	if (window->given)
		return 0;
	if (window->memory == NPU_MEM_DEVICE && !window->device)
		return home->index < 0 ?
			       npu_window_fail(
				       -FI_ENODEV,
				       "the %s back end has no device memory",
				       home->backend) :
			       npu_window_fail(-FI_ENODEV, "cannot open %s",
					       home->name);
	if (window->memory == NPU_MEM_DEVICE && !window->shares_handles)
		return 0;
	ret = window->memory == NPU_MEM_HOST ? reserve_host(window) :
					       reserve_device(window);
	if (!ret || falls_back_to_keys(ret))
		return 0;
	return npu_window_fail(ret, "cannot reserve %u times %zu bytes: %s",
			       window->view.count, window->view.len,
			       fi_strerror(-ret));
}

void npu_window_unreserve(struct npu_window *window)
{
	size_t len = window->stride * window->view.count;

	if (window->space) {
		npu_ipc_space_put(window->device, window->space);
	} else if (window->slots) {
		npu_granules_release(window->slots, len);
		munmap(window->slots, len);
	}
	window->space = NULL;
	window->slots = NULL;
	window->stride = 0;
}

int npu_window_fill_slot(struct npu_window *window, uint32_t rank, int fd)
{
	char *slot = slot_of(window, rank);

	if (mmap(slot, window->span, PROT_READ | PROT_WRITE,
		 MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED)
		return npu_errno();
	window->bases[rank] = slot;
	return 0;
}

/* Not munmap, which would let another mapping into the reservation. */
void npu_window_clear_slot(struct npu_window *window, uint32_t rank)
{
	if (mmap(slot_of(window, rank), window->span, PROT_NONE,
		 HOLE_FLAGS | MAP_FIXED, -1, 0) == MAP_FAILED)
		NPU_WARN(FI_LOG_MR, "cannot unmap a part of a window: %s\n",
			 fi_strerror(errno));
}

static int name_slot(struct npu_window *window)
{
	struct npu_ipc_range range = {
		.addr = window->bases[window->view.rank],
		.len = window->span,
		.memory = window->memory,
		.fd = window->fd,
		.handle = window->handle,
	};
	struct npu_hybm *hybm = window->hybm;
	int ret;

	pthread_mutex_lock(&hybm->lock);
	ret = npu_backing_export(hybm, window->device, &range, -1,
				 &window->backing);
	pthread_mutex_unlock(&hybm->lock);
	return ret;
}

static int allocate_file(struct npu_window *window)
{
	uint32_t rank = window->view.rank;
	int ret = npu_memfd_create("fi_npu-window", window->span);

	if (ret < 0)
		return ret;
	window->fd = ret;
	ret = npu_window_fill_slot(window, rank, window->fd);
	if (ret)
		return ret;
	npu_device_place(window->hybm->devices->host, window->bases[rank],
			 window->span);
	return name_slot(window);
}

/* It is named at once, as only that shows whether the driver can share it. */
static int allocate_handle(struct npu_window *window)
{
	struct npu_device *device = window->device;
	const struct npu_vmm_ops *vmm = device->ops->vmm;
	char *slot = slot_of(window, window->view.rank);
	void *handle;
	int ret = vmm->create(device, window->span, &handle);

	if (ret)
		return ret;
	window->handle = handle;
	ret = vmm->map(device, slot, window->span, handle);
	if (ret)
		return ret;
	window->bases[window->view.rank] = slot;
	ret = vmm->clear(device, slot, window->span);
	return ret ? ret : name_slot(window);
}

static int allocate_device(struct npu_window *window)
{
	struct npu_device *device = window->device;
	void *addr;
	int ret;

	if (window->space) {
		ret = allocate_handle(window);
		if (!falls_back_to_keys(ret))
			return ret;
		npu_window_release(window);
	}
	ret = device->ops->alloc(device, window->view.len, &addr);
	if (!ret)
		window->bases[window->view.rank] = addr;
	return ret;
}

static int take_given(struct npu_window *window)
{
	if (window->view.len > UINTPTR_MAX - (uintptr_t) window->given)
		return npu_window_fail(-FI_EINVAL,
				       "buf wraps around the address space");
	if (npu_memory_on(npu_devices_identify(
		    window->hybm->devices, window->given)) != window->memory)
		return npu_window_fail(
			-FI_EINVAL, "buf is not %s memory, as the flags say",
			window->memory == NPU_MEM_HOST ? "host" : "device");
	window->bases[window->view.rank] = window->given;
	return 0;
}

int npu_window_allocate(struct npu_window *window)
{
	int ret;

	if (window->given)
		return take_given(window);
	ret = window->memory == NPU_MEM_HOST ? allocate_file(window) :
					       allocate_device(window);
	if (!ret)
		return 0;
	npu_window_release(window);
	return npu_window_fail(ret, "cannot allocate a part of %zu bytes: %s",
			       window->view.len, fi_strerror(-ret));
}

int npu_window_export(struct npu_window *window)
{
	struct npu_slice_attr attr = {
		.addr = window->bases[window->view.rank],
		.len = window->view.len,
		.access = FI_REMOTE_READ | FI_REMOTE_WRITE,
		.key = window->view.key,
		.key_kind = NPU_KEY_GIVEN,
	};
	int ret = npu_slice_register(window->hybm, &attr, &window->slice);

	if (ret == -FI_ENOKEY)
		return npu_window_fail(ret, "a domain can hold only one rank "
					    "of a window");
	if (ret)
		return npu_window_fail(ret, "cannot register the part: %s",
				       fi_strerror(-ret));
	window->view.desc = (void *) (uintptr_t) npu_slice_id(window->slice);
	return 0;
}

static void free_part(struct npu_window *window, void *addr)
{
	struct npu_device *device = window->device;

	if (window->memory == NPU_MEM_HOST)
		npu_window_clear_slot(window, window->view.rank);
	else if (window->handle)
		device->ops->vmm->unmap(device, addr);
	else
		device->ops->free(device, addr);
}

/* Importers that still have device memory mapped must unmap it first. */
void npu_window_release(struct npu_window *window)
{
	struct npu_device *device = window->device;
	void **addr = &window->bases[window->view.rank];

	if (window->slice) {
		npu_slice_close(window->hybm, window->slice);
		window->team->ops->abort_accesses(window->team,
						  npu_slice_id(window->slice));
		npu_slice_await_peers(window->hybm, window->slice);
		npu_slice_free(window->hybm, window->slice);
	}
	if (window->backing)
		npu_backing_put(window->hybm, window->backing);
	if (*addr && !window->given)
		free_part(window, *addr);
	if (window->handle)
		device->ops->vmm->release(device, window->handle);
	npu_fd_close(&window->fd);
	window->slice = NULL;
	window->backing = NULL;
	window->handle = NULL;
	window->view.desc = NULL;
	*addr = NULL;
}
