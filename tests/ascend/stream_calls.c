/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The two calls themselves: their order, their costs, and what they refuse. */
#include "ascend/stream_rig.h"
#include <pthread.h>

SUITE(stream_calls);

/* A token goes round the streams by way of counters that have no endpoint. Each
 * turn copies a word one place on, and there are more than a page of gates. */
ALONE_TEST(950, AUTO, stream_calls, random_turns_of_streams_run_in_order)
{
	enum {
		TURNS = 700
	};
	aclrtStream streams[] = {NULL, NULL, NULL, NULL}, which;
	uint64_t totals[COUNTERS] = {0}, *words, value;
	size_t latest = 0;

	SIM(npu_sim_set_delay)(0);
	for (size_t i = 1; i < LENGTH(streams); i++)
		streams[i] = new_stream();
	check_ok(SIM(aclrtMalloc)((void **) &words, (TURNS + 1) * 8UL, 0));
	totals[0] = 1;
	for (size_t turn = 0; turn < TURNS; turn++) {
		which = streams[random_below(LENGTH(streams))];
		check_ok(npu->cntr_wait_on_stream(counter(latest),
						  totals[latest], which));
		check_ok(SIM(aclrtMemcpyAsync)(
			&words[turn + 1], 8, &words[turn], 8,
			ACL_MEMCPY_DEVICE_TO_DEVICE, which));
		latest = 1 + random_below(COUNTERS - 1);
		value = 1 + random_below(1000);
		totals[latest] += value;
		check_ok(
			npu->cntr_add_on_stream(counter(latest), value, which));
	}
	check_ok(SIM(npu_sim_poke)(words, &(uint64_t){1729}, 8));
	check_ok(fi_cntr_add(counter(0), 1));
	check_ok(fi_cntr_wait(counter(latest), totals[latest], -1));
	check_ok(SIM(npu_sim_peek)(&value, &words[TURNS], 8));
	check_eq(value, 1729);
	for (size_t i = 0; i < COUNTERS; i++)
		check_eq(fi_cntr_read(counter(i)), totals[i]);
	for (size_t i = 1; i < LENGTH(streams); i++)
		check_ok(SIM(aclrtDestroyStream)(streams[i]));
	check_ok(SIM(aclrtFree)(words));
}

static void *raise_once_full(void *count)
{
	wait_until(CALLS("aclrtValueWait") >= 2048 / 5);
	check_ok(fi_cntr_add(counter(0), (uintptr_t) count));
	return NULL;
}

ALONE_TEST(A2, MANUAL, stream_calls, a_full_stream_keeps_no_lock)
{
	pthread_t thread;

	counter(0);
	check_ok(pthread_create(&thread, NULL, raise_once_full, CTX(600)));
	for (uint64_t i = 1; i <= 600; i++)
		check_ok(npu->cntr_wait_on_stream(counter(0), i, stream));
	check_ok(pthread_join(thread, NULL));
	expect_passed(stream);
}

ALONE_TEST(A2, MANUAL, stream_calls, costs_few_calls_and_reuses_its_words)
{
	uint64_t bytes;

	SIM(npu_sim_set_delay)(0);
	stream_hold(counter(0), 1);
	for (int i = 0; i < 61; i++)
		check_ok(npu->cntr_add_on_stream(counter(1), 1, stream));
	SIM(npu_sim_reset_counts)();
	check_eq(fi_cntr_read(counter(1)), 0);
	check_eq(CALLS(NULL), 1);

	bytes = SIM(npu_sim_device_bytes)();
	for (uint64_t i = 2; i < 1200; i++) {
		check_ok(npu->cntr_wait_on_stream(counter(0), i, stream));
		check_ok(fi_cntr_set(counter(0), i));
		if (i % 100 == 0)
			expect_passed(stream);
	}
	check_eq(SIM(npu_sim_device_bytes)(), bytes);
	check_eq(fi_cntr_read(counter(1)), 61);

	SIM(npu_sim_reset_counts)();
	check_ok(npu->cntr_wait_on_stream(counter(0), 1, stream));
	check_eq(CALLS("aclrtValueWait"), 0);
}

static void expect_refusals(struct fid_cntr *cntr, void *which, int err)
{
	check_eq(npu->cntr_add_on_stream(cntr, 1, which), err);
	check_eq(npu->cntr_wait_on_stream(cntr, 1, which), err);
}

static void *call_without_a_context(void *arg)
{
	expect_refusals(counter(0), NULL, -FI_ENODEV);
	return NULL;
}

ALONE_TEST(A2, MANUAL, stream_calls, refuses_what_cannot_work)
{
	pthread_t thread;

	expect_refusals(NULL, stream, -FI_EINVAL);
	expect_refusals((struct fid_cntr *) side.home.domain, stream,
			-FI_EINVAL);
	SIM(npu_sim_set_captured)(stream, true);
	expect_refusals(counter(0), stream, -FI_EOPNOTSUPP);
	check_ok(pthread_create(&thread, NULL, call_without_a_context, NULL));
	check_ok(pthread_join(thread, NULL));
	check_eq(fi_cntr_read(counter(0)) + fi_cntr_readerr(counter(0)), 0);
}

static void use_a_foreign_stream(void)
{
	stream_begin(FI_PROGRESS_MANUAL);
	check_ok(SIM(aclrtSetDevice)(2));
	expect_refusals(counter(0), stream, -FI_EINVAL);
	side.violations = 2;
	side_set_device(side.rank);
	stream_end();
}

RANKS_CASE(stream_calls, use_a_foreign_stream, a2, PROFILE_A2)

static void add_but_never_wait(void)
{
	stream_begin_alone(FI_PROGRESS_AUTO);
	check_ok(npu->cntr_add_on_stream(counter(0), 5, stream));
	check_ok(fi_cntr_wait(counter(0), 5, patience_ms()));
	check_eq(npu->cntr_wait_on_stream(counter(0), 6, stream),
		 -FI_EOPNOTSUPP);
	expect_passed(stream);
	stream_end_alone();
}

TEST_ON(OLD_RELEASE, stream_calls, an_old_release_cannot_wait)
{
	add_but_never_wait();
}

TEST_ON(OLD_DRIVER, stream_calls, an_old_driver_cannot_wait)
{
	add_but_never_wait();
}

TEST_ON(A2, stream_calls, the_first_910_cannot_wait)
{
	check_ok(setenv("NPU_SIM_SOC_NAME", "Ascend910B", 1));
	add_but_never_wait();
}
