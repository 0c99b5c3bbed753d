/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the provider assumes in order to tell host memory from a device's. */
#include "check/check.h"
#include "device/vmm.h"
#include "util/system.h"
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#define GRANULE ((uintptr_t) 1 << 30)
#define QUERIES 100000
/* Linux 5.14's, which older headers lack and older kernels refuse. */
#define POPULATE_READ 22

static bool is_on_device(const void *ptr)
{
	struct npu_aclrtPtrAttributes attr = {0};

	VENDOR(aclrtPointerGetAttributes, ptr, &attr);
	return attr.location.type == NPU_ACL_MEM_LOCATION_TYPE_DEVICE;
}

static uint64_t time_query_ns(const void *ptr)
{
	struct npu_aclrtPtrAttributes attr;
	uint64_t start, end;
	void *saved;

	MUST(npu_context_enter, npu_context_of(card), &saved, NULL);
	start = npu_now_ns();
	for (int i = 0; i < QUERIES; i++)
		npu_cann.aclrtPointerGetAttributes(ptr, &attr);
	end = npu_now_ns();
	npu_context_leave(saved);
	return (end - start) / QUERIES;
}

static void pointer_query(void)
{
	struct block host = block_new(NPU_MEM_HOST);

	if (!is_on_device(block_new(NPU_MEM_DEVICE).addr) ||
	    is_on_device(host.addr))
		job_fail("it confuses host and device memory");
	if (!job_rank && !machine.is_emulator)
		job_say("%llu ns on host memory",
			(unsigned long long) time_query_ns(host.addr));
}

/* Reserved addresses are left out if the driver has no such call. */
static void try_drivers_memory(void (*try)(const char *kind, char *addr))
{
	const struct npu_vmm_ops *vmm = card->ops->vmm;
	void *addr, *handle;
	size_t page;

	try("device memory", block_new(NPU_MEM_DEVICE).addr);
	VENDOR(aclrtMalloc, &addr, 1, NPU_ACL_MEM_MALLOC_HUGE_FIRST);
	try("a small device allocation", addr);
	VENDOR(aclrtMallocHost, &addr, BLOCK_LEN);
	try("pinned memory", addr);
	if (vmm->granularity(card, &page) == -FI_EOPNOTSUPP)
		return;
	MUST(vmm->reserve, card, page, &addr);
	MUST(vmm->create, card, page, &handle);
	MUST(vmm->map, card, addr, page, handle);
	try("VMM memory", addr);
}

/* With MS_ASYNC, msync does nothing but fail on a hole. */
static void expect_whole_granule(const char *kind, char *addr)
{
	if (msync(addr - (uintptr_t) addr % GRANULE, GRANULE, MS_ASYNC))
		job_fail("the GiB around %s at %p has a hole", kind, addr);
}

static void whole_granules(void)
{
	try_drivers_memory(expect_whole_granule);
}

static void expect_no_pin(const char *kind, char *addr)
{
	char byte;
	struct iovec to = {&byte, 1}, from = {addr, 1};

	if (!madvise(addr - (uintptr_t) addr % npu_page_size(), 1,
		     POPULATE_READ))
		job_fail("MADV_POPULATE_READ works on %s", kind);
	if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) > 0)
		job_fail("process_vm_readv works on %s", kind);
}

static void kernel_refuses(void)
{
	try_drivers_memory(expect_no_pin);
}

const struct probe memory_probes[] = {
	{"pointer-query",
	 "aclrtPointerGetAttributes tells host from device memory",
	 pointer_query},
	{"whole-granules",
	 "the driver maps whole, aligned GiB around its memory",
	 whole_granules},
	{"kernel-refuses", "Linux refuses to pin the driver's memory",
	 kernel_refuses},
	{0},
};
