/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"
#include <errno.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#define GRANULE ((size_t) 1 << 30)
#define LEN	(2 * MIB)

SIM_SUITE(heap);

static char *map_host(void *want, size_t len)
{
	return mmap(want, len, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static char *granule_of(const void *addr)
{
	return (char *) ((uintptr_t) addr & ~(GRANULE - 1));
}

static char *free_granule(void)
{
	char *start = map_host(NULL, 4 * GRANULE);

	check(start != MAP_FAILED);
	check_ok(munmap(start, 4 * GRANULE));
	return granule_of(start + GRANULE);
}

static aclError locate(const void *addr, aclrtMemLocationType *type)
{
	aclrtPtrAttributes attr = {0};
	aclError ret = aclrtPointerGetAttributes(addr, &attr);

	*type = attr.location.type;
	return ret;
}

/* All of it is mapped, and its unused end is not taken for plain memory. */
static void check_drivers_granule(const void *addr)
{
	unsigned char *pages = scratch(GRANULE / PAGE);
	aclrtMemLocationType type;

	check_ok(mincore(granule_of(addr), GRANULE, pages));
	check_fails(locate(granule_of(addr) + GRANULE - 1, &type), BAD_PARAM);
}

Test(heap, trap_34_the_driver_owns_whole_granules)
{
	void *reserved, *pinned, *large;

	check_ok(aclrtSetDevice(0));
	check_drivers_granule(device_buffer(8, 1));
	check_ok(aclrtMalloc(&large, GRANULE + LEN, 0));
	check_drivers_granule((char *) large + GRANULE);
	check_ok(aclrtReserveMemAddress(&reserved, LEN, 0, NULL, 0));
	check_drivers_granule(reserved);
	pinned = pinned_buffer(8, 1);
	check_drivers_granule(pinned);
	check_ok(aclrtFreeHost(pinned));
	check_drivers_granule(pinned);
}

Test(heap, a_granule_passes_from_host_to_driver_and_back)
{
	aclrtMemLocationType type;
	char *granule, *host;
	void *first, *second;

	check_ok(aclrtSetDevice(0));
	granule = free_granule();
	host = granule + GRANULE / 2;
	check(map_host(host, PAGE) == host);
	fill(host, PAGE, 1);
	check_fails(aclrtReserveMemAddress(&first, LEN, 0, granule, 0), 207001);
	check_pattern(host, PAGE, 1);
	check_ok(munmap(host, PAGE));

	check_ok(aclrtReserveMemAddress(&first, LEN, 0, host, 0));
	check(first == host);
	check_fails(aclrtReserveMemAddress(&second, LEN, 0, host, 0), 207001);
	check_ok(aclrtReserveMemAddress(&second, LEN, 0, granule, 0));
	check_ok(aclrtReleaseMemAddress(first));
	check_drivers_granule(granule);
	check_ok(aclrtReleaseMemAddress(second));

	check(map_host(host, PAGE) == host);
	check_ok(locate(host, &type));
	check_eq(type, ACL_MEM_LOCATION_TYPE_UNREGISTERED);
}

Test(heap, small_reservations_share_a_granule)
{
	void *first, *next;

	check_ok(aclrtSetDevice(0));
	check_ok(aclrtReserveMemAddress(&first, LEN, 0, NULL, 0));
	for (size_t i = 1; i < GRANULE / LEN; i++) {
		check_ok(aclrtReserveMemAddress(&next, LEN, 0, NULL, 0));
		check(granule_of(next) == first);
	}
}

static ssize_t read_pinned_through_kernel(void)
{
	struct iovec into = {scratch(PAGE), PAGE}, from = {NULL, PAGE};

	check_ok(aclrtSetDevice(0));
	from.iov_base = pinned_buffer(PAGE, 1);
	check_pattern(from.iov_base, PAGE, 1);
	return process_vm_readv(getpid(), &into, 1, &from, 1, 0);
}

Test(heap, trap_35_the_kernel_cannot_pin_pinned_memory)
{
	check(read_pinned_through_kernel() < 0 && errno == EFAULT);
}

Test(heap, pinned_memory_can_be_made_readable)
{
	configure("PINNED_READABLE=1");
	check_eq(read_pinned_through_kernel(), PAGE);
}
