/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/stage.h"
#include "device/emulator.h"

/* More than a stage holds at once. */
#define SIZE (5 * MIB + 77)

static ssize_t write_all(struct npu_stage *stage, char *ptr, const char *host,
			 size_t len, struct npu_fault *fault)
{
	ssize_t ret = 0;
	size_t piece;

	for (size_t at = 0; at < len && ret >= 0; at += (size_t) ret) {
		piece = npu_min(len - at, 1 + random_below(100 * KIB));
		ret = retry(npu_stage_write(stage, ptr + at, host + at, piece,
					    fault));
	}
	return ret < 0 ? ret : retry(npu_stage_drain(stage, fault));
}

/* Takes only part of what is ready, as a link with little room does. */
static ssize_t read_all(struct npu_stage *stage, const char *ptr, char *host,
			size_t len, struct npu_fault *fault)
{
	const void *ready;
	ssize_t ret;

	for (size_t at = 0; at < len; at += (size_t) ret) {
		ret = retry(npu_stage_read(stage, ptr + at, len - at, &ready,
					   fault));
		if (ret < 0)
			return ret;
		check(ret > 0 && (size_t) ret <= len - at);
		ret = npu_min(ret, 1 + random_below(100 * KIB));
		memcpy(host + at, ready, ret);
	}
	return 0;
}

PROFILE_TEST(stage, carries_any_range_both_ways)
{
	static const size_t lens[] = {1, 63, 64, 4097, 512 * KIB, SIZE - 200};
	struct npu_device *device = device_open(0);
	char *ptr = device_patterned(device, SIZE, 1);
	char *model = patterned(SIZE, 1), *back = scratch(SIZE);
	uint64_t pinned = SIM(npu_sim_calls)("aclrtMallocHost");
	struct npu_stage *stage;
	struct npu_fault fault;
	size_t offset;

	for (size_t i = 0; i < LENGTH(lens); i++) {
		offset = random_below(200);
		note("%zu bytes at %zu", lens[i], offset);
		fill(model + offset, lens[i], 2 + i);
		check((stage = npu_stage_open(device)));
		check_ok(write_all(stage, ptr + offset, model + offset, lens[i],
				   &fault));
		npu_stage_close(stage);
		check_ok(SIM(npu_sim_peek)(back, ptr, SIZE));
		check_ok(memcmp(back, model, SIZE));

		check((stage = npu_stage_open(device)));
		check_ok(read_all(stage, ptr + offset, back, lens[i], &fault));
		npu_stage_close(stage);
		check_pattern(back, lens[i], 2 + i);
	}
	check_eq(SIM(npu_sim_calls)("aclrtMallocHost"), pinned + 1);
	device->ops->free(device, ptr);
	device->ops->close(device);
}

TEST_ON(A2, stage, reads_ahead_and_does_not_wait)
{
	struct npu_device *device = device_open(0);
	char *ptr = device_patterned(device, SIZE, 1);
	struct npu_stage *stage = npu_stage_open(device);
	struct npu_fault fault;
	const void *host;

	SIM(npu_sim_hold_streams)(true);
	check_eq(npu_stage_read(stage, ptr, SIZE, &host, &fault), -FI_EAGAIN);
	check(SIM(npu_sim_calls)("aclrtMemcpyAsync") > 1);
	SIM(npu_sim_hold_streams)(false);
	/* Freeing memory under a queued copy would be a violation. */
	npu_stage_close(stage);
	device->ops->free(device, ptr);
	device->ops->close(device);
}

PROFILE_TEST(stage, a_fault_ends_one_transfer_only)
{
	struct npu_device *device = device_open(0);
	char *ptr = device_patterned(device, SIZE, 1), *host = scratch(SIZE);
	struct npu_stage *stage = npu_stage_open(device);
	struct npu_stage *other = npu_stage_open(device);
	struct npu_fault fault;
	const void *ready;

	check_eq(retry(npu_stage_read(other, ptr, 64, &ready, &fault)), 64);
	SIM(npu_sim_fail_copy)(2, 0);
	check_eq(read_all(stage, ptr, host, SIZE, &fault), -FI_EIO);
	check_eq(fault.code, ACL_ERROR_RT_SYS_DMA);
	check_ok(read_all(other, ptr, host, SIZE, &fault));
	check_pattern(host, SIZE, 1);
	npu_stage_close(other);
	npu_stage_close(stage);

	check(npu_stage_open(device) == stage);
	SIM(npu_sim_fail_copy)(1, 0);
	check_eq(write_all(stage, ptr, host, 100, &fault), -FI_EIO);
	npu_stage_close(stage);

	check(npu_stage_open(device) == stage);
	check_ok(write_all(stage, ptr, fill(host, SIZE, 2), SIZE, &fault));
	check_device_pattern(ptr, SIZE, 2);
	npu_stage_close(stage);
	device->ops->free(device, ptr);
	device->ops->close(device);
}

TEST_ON(A2, stage, their_number_is_bounded)
{
	struct npu_device *device = device_open(0);
	struct npu_stage *stages[64];
	size_t count = 0;

	while ((stages[count] = npu_stage_open(device)))
		check(++count < LENGTH(stages));
	check(count > 1);
	while (count)
		npu_stage_close(stages[--count]);
	device->ops->close(device);
}
