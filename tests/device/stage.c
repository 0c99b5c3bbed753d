/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/stage.h"
#include "device/emulator.h"

#define COUNT 40
#define SIZE  (2 * MIB)

static struct npu_stage *stages;

static struct npu_stage_copy *start(struct npu_device *device, char *ptr,
				    size_t len, const char *bytes,
				    struct npu_fault *fault)
{
	struct npu_stage_copy *copy;

	check_ok(npu_stage_take(&stages, device, ptr, len, NPU_STAGE_NOW,
				&copy));
	copy->to_device = bytes;
	copy->fault = fault;
	if (bytes)
		memcpy(copy->host, bytes, len);
	npu_stage_start(copy);
	return copy;
}

static bool has_ended(const struct npu_stage_copy *copy)
{
	npu_stages_progress(stages);
	return copy->state == NPU_COPY_ENDED;
}

static void close_all(struct npu_device *device, char *ptr)
{
	npu_stages_close(stages);
	stages = NULL;
	device->ops->free(device, ptr);
	device->ops->close(device);
}

PROFILE_TEST(stage, carries_any_ranges_both_ways)
{
	struct npu_device *device = device_open(0);
	char *ptr = device_patterned(device, SIZE, 1);
	char *model = patterned(SIZE, 1), *back = scratch(SIZE);
	struct npu_stage_copy *copies[COUNT];
	size_t at[COUNT], len[COUNT], end = 0;
	struct npu_fault fault = {0};

	for (size_t i = 0; i < COUNT; end = at[i] + len[i], i++) {
		at[i] = end + (random_below(2) ? 0 : random_below(200));
		len[i] = 1 + random_below(random_below(2) ? 100 : 48 * KIB);
		copies[i] = start(device, ptr + at[i], len[i],
				  fill(model + at[i], len[i], 2 + i), &fault);
		copies[i]->region = random_below(2);
	}
	for (size_t i = 0; i < COUNT; i++)
		npu_stage_give(copies[i]);
	check_ok(SIM(npu_sim_peek)(back, ptr, SIZE));
	check_ok(memcmp(back, model, SIZE));

	for (size_t i = 0; i < COUNT; i++) {
		copies[i] = start(device, ptr + at[i], len[i], NULL, &fault);
		copies[i]->region = random_below(2);
	}
	for (size_t i = 0; i < COUNT; i++) {
		wait_until(has_ended(copies[i]));
		check_pattern(copies[i]->host, len[i], 2 + i);
		npu_stage_give(copies[i]);
	}
	check_ok(fault.err);
	close_all(device, ptr);
}

TEST_ON(A2, stage, a_batch_has_one_event_and_does_not_wait)
{
	struct npu_device *device = device_open(0);
	char *ptr = device_patterned(device, SIZE, 1);
	struct npu_stage_copy *copies[COUNT];
	struct npu_fault fault = {0};

	SIM(npu_sim_hold_streams)(true);
	SIM(npu_sim_reset_counts)();
	for (size_t i = 0; i < COUNT; i++) {
		copies[i] = start(device, ptr + i * KIB, KIB, NULL, &fault);
		copies[i]->region = 1 + i / 10;
	}
	check(!has_ended(copies[0]));
	check_eq(SIM(npu_sim_calls)("aclrtMemcpyAsync"), COUNT / 10);
	check_eq(SIM(npu_sim_calls)("aclrtRecordEvent"), 1);
	SIM(npu_sim_hold_streams)(false);
	/* Freeing memory under a queued copy would be a violation. */
	for (size_t i = 0; i < COUNT; i++)
		npu_stage_give(copies[i]);
	close_all(device, ptr);
}

PROFILE_TEST(stage, a_fault_is_reported_unless_it_may_be_anothers)
{
	struct npu_device *device = device_open(0);
	char *ptr = device_patterned(device, SIZE, 1);
	struct npu_fault faults[2] = {0};
	struct npu_stage_copy *copy, *other;

	SIM(npu_sim_fail_copy)(1, 0);
	copy = start(device, ptr, KIB, NULL, &faults[0]);
	other = start(device, ptr, SIZE / 4, NULL, &faults[1]);
	wait_until(has_ended(other));
	check(!faults[0].err && !faults[1].err);
	check_pattern(copy->host, KIB, 1);
	check_pattern(other->host, SIZE / 4, 1);
	npu_stage_give(copy);
	npu_stage_give(other);

	SIM(npu_sim_fail_copy)(1, 0);
	npu_stage_give(start(device, ptr, KIB, NULL, &faults[0]));
	check_eq(faults[0].err, -FI_EIO);
	check_eq(faults[0].code, ACL_ERROR_RT_SYS_DMA);

	npu_stage_give(start(device, ptr, KIB, patterned(KIB, 2), &faults[1]));
	check_ok(faults[1].err);
	check_device_pattern(ptr, KIB, 2);
	close_all(device, ptr);
}

TEST_ON(A2, stage, pinned_memory_is_bounded_and_nobody_waits_for_it)
{
	struct npu_device *device = device_open(0);
	char *ptr = device_patterned(device, SIZE, 1);
	struct npu_stage_copy *held[256], *copy;
	struct npu_fault fault = {0};
	size_t count = 0, ahead;

	while (!npu_stage_take(&stages, device, ptr, NPU_STAGE_CHUNK,
			       NPU_STAGE_AHEAD, &held[count]))
		check(++count < LENGTH(held));
	ahead = count;
	do {
		check(count < LENGTH(held));
		check_ok(npu_stage_take(&stages, device, ptr, NPU_STAGE_CHUNK,
					NPU_STAGE_SOON, &held[count]));
	} while (held[count++]->slab);
	check(ahead > 1 && count > ahead + 1);

	SIM(npu_sim_reset_counts)();
	copy = start(device, ptr, NPU_STAGE_CHUNK, NULL, &fault);
	check(has_ended(copy));
	check_pattern(copy->host, NPU_STAGE_CHUNK, 1);
	check_eq(SIM(npu_sim_calls)("aclrtMemcpy"), 1);
	npu_stage_give(copy);
	while (count)
		npu_stage_give(held[--count]);
	close_all(device, ptr);
}
