/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Host memory is recognised without the runtime, and never wrongly. */
#include "device/granule.h"
#include "device/emulator.h"
#include <sys/mman.h>
#include <unistd.h>

#define GIB (1024 * MIB)

SUITE(granule);

static char *map_at(uintptr_t addr, size_t len)
{
	char *mapped = mmap((void *) addr, len, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	check(mapped != MAP_FAILED && (!addr || mapped == (char *) addr));
	return mapped;
}

/* One with nothing in it, or beside it. */
static uintptr_t free_granule(void)
{
	char *area = map_at(0, 4 * GIB);

	check_ok(munmap(area, 4 * GIB));
	return npu_align_up((uintptr_t) area, GIB) + GIB;
}

/* Whether the driver could have the granule; if so, it is seen as the device's.
 */
static bool give_to_driver(uintptr_t granule)
{
	aclrtPhysicalMemProp prop = {
		.memAttr = ACL_HBM_MEM_HUGE,
		.location = {0, ACL_MEM_LOCATION_TYPE_DEVICE}};
	aclrtDrvMemHandle handle;
	void *addr;

	if (SIM(aclrtReserveMemAddress)(&addr, GIB, 0, (void *) granule, 0))
		return false;
	check(addr == (void *) granule);
	check_ok(SIM(aclrtMallocPhysical)(&handle, 2 * MIB, &prop, 0));
	check_ok(SIM(aclrtMapMem)(addr, 2 * MIB, 0, handle, 0));
	check_eq(memory_of(addr), NPU_MEM_DEVICE);
	check_ok(SIM(aclrtUnmapMem)(addr));
	check_ok(SIM(aclrtFreePhysical)(handle));
	check_ok(SIM(aclrtReleaseMemAddress)(addr));
	return true;
}

TEST_ON(A2, granule, ordinary_memory_needs_no_query)
{
	static char data;
	char stack, *mapped = map_at(free_granule(), MIB);
	const char *all[] = {&data, &stack, mapped, NULL};

	check_ok(SIM(aclrtSetDevice)(0));
	for (size_t i = 0; i < LENGTH(all); i++) {
		check_eq(memory_of(all[i]), NPU_MEM_HOST);
		check(npu_is_known_host(all[i]));
	}
	check_eq(SIM(npu_sim_calls)("aclrtPointerGetAttributes"), 0);
}

TEST_ON(A2, granule, the_driver_cannot_take_one_that_is_known)
{
	uintptr_t granule;
	char *mapped;

	check_ok(SIM(aclrtSetDevice)(0));
	granule = free_granule();
	check(give_to_driver(granule));
	granule = free_granule() + GIB;
	mapped = map_at(granule, MIB);
	check_eq(memory_of(mapped), NPU_MEM_HOST);
	check_ok(munmap(mapped, MIB));
	check(!give_to_driver(granule));
}

TEST_ON(A2, granule, a_full_one_may_change_hands)
{
	uintptr_t granule;
	char *mapped;

	check_ok(SIM(aclrtSetDevice)(0));
	granule = free_granule();
	for (int round = 0; round < 2; round++) {
		mapped = map_at(granule, GIB);
		check_eq(memory_of(mapped), NPU_MEM_HOST);
		check(!npu_is_known_host(mapped));
		check(round ||
		      !SIM(npu_sim_calls)("aclrtPointerGetAttributes"));
		check_ok(munmap(mapped, GIB));
		check(give_to_driver(granule));
	}
}

Test(granule, a_mapping_can_still_grow_in_place)
{
	char *mapped = map_at(free_granule(), MIB);

	check(npu_granule_learn(mapped));
	check(mremap(mapped, MIB, 100 * MIB, 0) == mapped);
}

Test(granule, an_address_with_nothing_mapped_teaches_nothing)
{
	check(!npu_granule_learn((void *) free_granule()));
}

/* The sanitizer keeps these addresses for itself. */
#ifndef __SANITIZE_ADDRESS__
Test(granule, none_in_the_drivers_windows_is_guarded)
{
	const uintptr_t granule = (uintptr_t) 17 << 40;
	char *mapped = map_at(granule + MIB, MIB);

	check(!npu_granule_learn(mapped));
	check_ok(munmap(mapped, MIB));
	check_ok(munmap(map_at(granule, GIB), GIB));
}
#endif

Test(granule, the_heap_can_still_grow)
{
	char *start = sbrk(2 * GIB), *top = start + 2 * GIB - 1;

	check(start != (void *) -1);
	check(npu_granule_learn(top) || npu_kernel_knows_host(top));
	check(sbrk(GIB) != (void *) -1);
}
