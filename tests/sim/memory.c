/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

SIM_SUITE(memory);

static aclrtPtrAttributes attributes(const void *ptr)
{
	aclrtPtrAttributes attr;

	check_ok(aclrtPointerGetAttributes(ptr, &attr));
	return attr;
}

/* The kernel's own access, so that no sanitizer's handler is in the way. */
Test(memory, trap_01_the_cpu_cannot_touch_device_memory)
{
	int fds[2];
	void *buf;

	check_ok(aclrtSetDevice(0));
	buf = device_buffer(PAGE, 1);
	check_ok(pipe(fds));
	check_eq(syscall(SYS_write, fds[1], buf, 1), -1);
	check_eq(errno, EFAULT);
	check_eq(write(fds[1], "x", 1), 1);
	check_eq(syscall(SYS_read, fds[0], buf, 1), -1);
	check_eq(errno, EFAULT);
}

Test(memory, trap_08_is_dirty_and_barely_aligned)
{
	void *buf;

	check_ok(aclrtSetDevice(0));
	check_violates(aclrtMalloc(&buf, 0, 0), 100000);
	check_ok(aclrtMalloc(&buf, 100, 0));
	check_eq((uintptr_t) buf % 128, 64);
	check(!memchr(peek(buf, 100), 0, 100));
}

Test(memory, describes_pointers)
{
	char *small, *large;
	size_t size;
	void *base;

	check_ok(aclrtSetDevice(3));
	small = device_buffer(MIB, 0);
	large = device_buffer(MIB + 1, 0);
	check_eq(attributes(small + 5).location.type, 1);
	check_eq(attributes(small).location.id, 3);
	check_eq(attributes(small).pageSize, PAGE);
	check_eq(attributes(large).pageSize, 2 * MIB);
	check_eq(attributes(pinned_buffer(1, 0)).location.type, 0);
	check_eq(attributes(&size).location.type, 2);
	check_ok(aclrtMemGetAddressRange(large + MIB, &base, &size));
	check(base == large && size == MIB + 1);
}

Test(memory, a_driver_may_refuse_to_describe_plain_memory)
{
	aclrtPtrAttributes attr;

	configure("PAGEABLE=error");
	check_fails(aclrtPointerGetAttributes("host", &attr), REFUSED);
}

Test(memory, runs_out_and_comes_back_at_the_same_address)
{
	void *first, *second;

	configure("MEMORY_MB=4");
	check_ok(aclrtSetDevice(0));
	first = device_buffer(4 * MIB, 1);
	check_eq(npu_sim_device_bytes(), 4 * MIB);
	check_fails(aclrtMalloc(&second, 1, 0), 207001);
	check_ok(aclrtFree(first));
	check_violates(aclrtFree(first), BAD_PARAM);
	check_ok(aclrtMalloc(&second, 4 * MIB, 0));
	check(first == second);
}

Test(memory, random_allocations_keep_their_own_bytes)
{
	void *bufs[32] = {0};
	size_t lens[LENGTH(bufs)], i;

	check_ok(aclrtSetDevice(0));
	for (int round = 0; round < 300; round++) {
		i = random_below(LENGTH(bufs));
		if (bufs[i]) {
			check_device(bufs[i], lens[i], i + 1);
			check_ok(aclrtFree(bufs[i]));
		}
		lens[i] = 1 + random_below((size_t) 2 << random_below(21));
		bufs[i] = device_buffer(lens[i], i + 1);
	}
}

Test(memory, registration_pins_and_its_alias_is_for_kernels)
{
	char *host = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	aclrtPtrAttributes attr;
	void *alias;

	check_ok(aclrtSetDevice(0));
	check_violates(aclrtHostRegister(host + 64, PAGE, 0, &alias),
		       BAD_PARAM);
	check_ok(aclrtHostRegister(host, PAGE, 0, &alias));
	check_eq(attributes(host).location.type, 0);
	check_violates(aclrtPointerGetAttributes(alias, &attr), BAD_PARAM);
	check_violates(aclrtMemcpy(&attr, 8, alias, 8, D2H), BAD_PARAM);
	check_ok(aclrtHostUnregister(host));
	check_eq(attributes(host).location.type, 2);
	check_ok(npu_sim_leaks());
}

Test(memory, the_older_query_gives_user_ids)
{
	rtPointerAttributes_t attr;

	check_ok(setenv("ASCEND_RT_VISIBLE_DEVICES", "3,5", 1));
	check_ok(aclrtSetDevice(1));
	check_ok(rtPointerGetAttributes(&attr, device_buffer(PAGE, 1)));
	check_eq(attr.memoryType, RT_MEMORY_TYPE_DEVICE);
	check_eq(attr.locationType, ACL_MEM_LOCATION_TYPE_DEVICE);
	check_eq(attr.deviceID, 1);
	check_ok(rtPointerGetAttributes(&attr, pinned_buffer(PAGE, 1)));
	check_eq(attr.memoryType, RT_MEMORY_TYPE_HOST);
	check_eq(attr.locationType, ACL_MEM_LOCATION_TYPE_HOST);
	check_ok(rtPointerGetAttributes(&attr, "host"));
	check_eq(attr.memoryType, RT_MEMORY_TYPE_USER);
	check_eq(attr.locationType, ACL_MEM_LOCATION_TYPE_UNREGISTERED);
}
