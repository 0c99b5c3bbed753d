/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"

static char *device, *pinned;

static void set_up(const char *settings)
{
	configure(settings);
	check_ok(aclrtSetDevice(0));
	device = device_buffer(PAGE, 1);
	pinned = pinned_buffer(PAGE, 2);
}

SIM_SUITE(copy);

Test(copy, trap_09_free_does_not_wait)
{
	set_up("HOLD=1");
	check_ok(aclrtMemcpyAsync(device, PAGE, pinned, PAGE, H2D, NULL));
	check_ok(aclrtFree(device));
	check(device_buffer(PAGE, 3) == device);
	check_violates(aclrtSynchronizeStream(NULL), 507013);
	check_device(device, PAGE, 3);

	check_ok(aclrtMemcpyAsync(device, PAGE, pinned, PAGE, H2D, NULL));
	check_ok(aclrtFreeHost(pinned));
	check_violates(aclrtSynchronizeStream(NULL), 507013);
}

Test(copy, a_2d_copy_leaves_the_gaps_between_its_rows)
{
	const size_t half = PAGE / 2;
	char *wide, *seen = scratch(2 * PAGE), *expected = scratch(2 * PAGE);

	set_up("HOLD=1");
	wide = device_buffer(2 * PAGE, 3);
	check_ok(npu_sim_peek(expected, wide, 2 * PAGE));
	check_ok(npu_sim_peek(expected, device, half));
	check_ok(npu_sim_peek(expected + PAGE, device + half, half));
	check_ok(aclrtMemcpy2dAsync(wide, PAGE, device, half, half, 2, D2D,
				    NULL));
	check_ok(aclrtSynchronizeStream(NULL));
	check_ok(npu_sim_peek(seen, wide, 2 * PAGE));
	check(!memcmp(seen, expected, 2 * PAGE));
	check_violates(
		aclrtMemcpy2dAsync(wide, 8, device, 16, 16, 2, D2D, NULL),
		100000);
}

Test(copy, trap_09_memcpy_overtakes_streams)
{
	char *seen = scratch(PAGE);

	set_up("HOLD=1");
	check_ok(aclrtMemcpyAsync(device, PAGE, pinned, PAGE, H2D, NULL));
	check_ok(aclrtMemcpy(seen, PAGE, device, PAGE, D2H));
	check_pattern(seen, PAGE, 1);
}

Test(copy, trap_10_a_pinned_source_is_read_late)
{
	set_up("HOLD=1");
	check_ok(aclrtMemcpyAsync(device, PAGE, pinned, PAGE, H2D, NULL));
	fill(pinned, PAGE, 3);
	check_ok(aclrtSynchronizeStream(NULL));
	check_device(device, PAGE, 3);
}

Test(copy, trap_10_pageable_blocks_and_host_to_host_fails)
{
	char *pageable = scratch(PAGE);

	set_up("HOLD=1");
	check_ok(aclrtMemcpyAsync(pageable, PAGE, device, PAGE, D2H, NULL));
	check_pattern(pageable, PAGE, 1);
	check_violates(aclrtMemcpyAsync(pinned, 8, pinned + 8, 8, H2H, NULL),
		       UNSUPPORTED);
}

Test(copy, trap_11_kinds_and_zero_lengths)
{
	check_ok(aclrtMemcpy(NULL, 0, NULL, 0, 7));
	check_ok(aclrtMemcpyAsync(NULL, 0, NULL, 0, 7, NULL));
	set_up("");
	check_violates(aclrtMemcpy(device, 8, device + 8, 8, 6), 100000);
	check_violates(aclrtMemcpyAsync(device, 8, device + 8, 8, 7, NULL),
		       100000);
	check_violates(aclrtReduceAsync(device, device + 8, 0, 10, ACL_INT8,
					NULL, NULL),
		       BAD_PARAM);
}

Test(copy, refuses_a_false_kind_and_an_overrun)
{
	set_up("");
	check_violates(aclrtMemcpy(device, 8, pinned, 8, D2H), BAD_PARAM);
	check_violates(aclrtMemcpy(device, 7, pinned, 8, H2D), BAD_PARAM);
	check_violates(aclrtMemcpy(device + 1, PAGE, pinned, PAGE, H2D),
		       BAD_PARAM);
	check_device(device, PAGE, 1);
	check_ok(aclrtMemcpy(device, PAGE, pinned, PAGE, ACL_MEMCPY_DEFAULT));
	check_device(device, PAGE, 2);
}

Test(copy, the_old_driver_wants_aligned_pinned_memory)
{
	set_up("DRIVER=old");
	check_fails(aclrtMemcpyAsync(device + 1, 8, pinned, 8, H2D, NULL),
		    107008);
	check_fails(aclrtMemcpyAsync(device, 8, pinned + 32, 8, H2D, NULL),
		    107008);
	check_violates(aclrtMemcpyAsync(device, 8, scratch(8), 8, H2D, NULL),
		       BAD_PARAM);
	check_ok(aclrtMemcpyAsync(device + 64, 3, pinned, 3, H2D, NULL));
	check_ok(aclrtMemcpy(device + 1, 8, pinned, 8, H2D));
}

Test(copy, fills_and_value_writes_keep_stream_order)
{
	uint64_t *words;

	set_up("");
	check_ok(aclrtMemsetAsync(device, PAGE, 0x11, 24, NULL));
	check_violates(aclrtValueWrite(device + 4, 42, 0, NULL), 107008);
	check_ok(aclrtValueWrite(device + 8, 42, 0, NULL));
	check_ok(aclrtSynchronizeDevice());
	check_ok(aclrtMemset(device + 16, 8, 0, 8));
	words = peek(device, 24);
	check_eq(words[0], 0x1111111111111111);
	check_eq(words[1], 42);
	check_eq(words[2], 0);
}

Test(copy, a_batch_moves_each_item)
{
	aclrtMemcpyBatchAttr attr = {.dstLoc.type =
					     ACL_MEM_LOCATION_TYPE_DEVICE};
	size_t lens[] = {64, PAGE - 64}, start = 0, failed;
	void *dsts[2], *srcs[2];

	set_up("");
	dsts[0] = device;
	dsts[1] = device + 64;
	srcs[0] = pinned;
	srcs[1] = pinned + 64;
	check_ok(aclrtMemcpyBatchAsync(dsts, lens, srcs, lens, 2, &attr, &start,
				       1, &failed, NULL));
	check_ok(aclrtSynchronizeStream(NULL));
	check_device(device, PAGE, 2);
}

static aclError copy_unaligned(const char *settings)
{
	char *buf;

	configure(settings);
	check_ok(aclrtSetDevice(0));
	buf = device_buffer(PAGE, 1);
	check_ok(copy_and_wait(buf + 64, buf, 3));
	return copy_and_wait(buf + 65, buf, 3);
}

Test(copy, a_new_driver_may_need_alignment)
{
	check_fails(copy_unaligned("COPY_ALIGN=64"), 107008);
}

Test(copy, an_old_driver_may_need_no_alignment)
{
	check_ok(copy_unaligned("DRIVER=old COPY_ALIGN=1"));
}
