/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The choice of stores, on a clock of the test's own. */
#include "coll/group_state.h"
#include "support/check.h"

#define CALLS ((size_t) 200)

static struct npu_group group = {.layout = {.count = 2, .host_count = 1}};
static char input, result;
static uint64_t now_ns = 1;

static void need_streaming_stores(void)
{
	if (!npu_copy_can_stream())
		cr_skip_test("this CPU has no streaming stores");
}

TestSuite(stores, .init = need_streaming_stores, .fini = check_no_leaks);

static struct npu_collective all_reduce(size_t segments)
{
	return (struct npu_collective){.kind = FI_ALLREDUCE,
				       .size = 1,
				       .count = segments * NPU_SEGMENT_SIZE,
				       .input.addr = &input,
				       .result.addr = &result};
}

/* A segment takes 1 ms in the caches, and past_us past them. Returns whether
 * the call has skipped them. */
static bool skips(struct npu_collective call, uint64_t past_us)
{
	struct npu_run run = {.group = &group, .call = call};
	bool has_skipped = false;

	for (size_t at = 0; at < call.count; at += NPU_SEGMENT_SIZE) {
		npu_stores_choose(&run, at);
		if (!at)
			has_skipped = run.plan.skips_caches;
		check_eq(run.plan.skips_caches, has_skipped);
		if (run.chooser)
			npu_stores_start_clock(&run, now_ns);
		now_ns += 1000 * (has_skipped ? past_us : 1000);
	}
	if (run.chooser)
		npu_stores_stop_clock(&run, now_ns);
	/* The program computes. */
	now_ns += random_below(1000) * 1000000;
	return has_skipped;
}

static size_t count_skips(size_t segments, uint64_t past_us)
{
	size_t count = 0;

	for (size_t i = 0; i < CALLS; i++)
		count += skips(all_reduce(segments), past_us);
	return count;
}

Test(stores, each_size_keeps_to_its_faster_way)
{
	check(count_skips(4, 1200) < CALLS / 10);
	check(count_skips(16, 800) > CALLS * 9 / 10);
	check(count_skips(5, 1200) < CALLS / 10);
	check(count_skips(1024, 800) > CALLS * 9 / 10);
}

Test(stores, the_choice_follows_a_change)
{
	check(count_skips(8, 800) > CALLS * 9 / 10);
	check(count_skips(8, 1500) < CALLS / 4);
}

Test(stores, only_long_host_all_reduces_within_a_host_skip_the_caches)
{
	struct npu_collective calls[5];
	struct npu_device device;

	for (size_t i = 0; i < LENGTH(calls); i++)
		calls[i] = all_reduce(8);
	calls[0] = all_reduce(3);
	calls[1].kind = FI_BROADCAST;
	calls[2].input.device = &device;
	calls[3].result.device = &device;
	calls[4].input = calls[4].result;
	for (size_t i = 0; i < LENGTH(calls); i++)
		check(!skips(calls[i], 1));
	check(skips(all_reduce(8), 1));
	group.layout.host_count = 2;
	check(!skips(all_reduce(8), 1));
}
