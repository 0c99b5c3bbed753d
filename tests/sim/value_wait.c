/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"
#include <pthread.h>

SIM_SUITE(value_wait);

#define EQ ACL_STREAM_WAIT_VALUE_EQ

static uint64_t *word;
static aclrtStream stream;

static void store(uint64_t value)
{
	check_ok(aclrtMemcpy(word, 8, &value, 8, H2D));
}

static void set_up(const char *settings)
{
	configure(settings);
	check_ok(aclrtSetDevice(0));
	word = device_buffer(PAGE, 0);
	store(0);
	stream = new_stream();
}

static void expect_waiting(void)
{
	check_fails(aclrtSynchronizeStreamWithTimeout(stream, 3),
		    ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
}

Test(value_wait, each_test_holds_the_stream_until_it_is_met)
{
	static const struct {
		uint32_t test;
		uint64_t value, unmet, met;
	} cases[] = {
		{ACL_STREAM_WAIT_VALUE_GEQ, 5, 4, 6},
		{ACL_STREAM_WAIT_VALUE_GEQ, 5, UINT64_MAX, 5},
		{EQ, 5, 6, 5},
		{ACL_STREAM_WAIT_VALUE_AND, 6, 9, 2},
		{ACL_STREAM_WAIT_VALUE_NOR, 1, ~1ULL, ~2ULL},
	};

	set_up("");
	for (size_t i = 0; i < LENGTH(cases); i++) {
		store(cases[i].unmet);
		check_ok(aclrtValueWait(word, cases[i].value, cases[i].test,
					stream));
		expect_waiting();
		store(cases[i].met);
		check_ok(aclrtSynchronizeStream(stream));
	}
}

Test(value_wait, trap_40_the_word_is_device_memory_that_stays)
{
	set_up("");
	check_violates(aclrtValueWait(pinned_buffer(PAGE, 0), 1, EQ, stream),
		       BAD_PARAM);
	check_violates(aclrtValueWait(word, 1, 4, stream), BAD_PARAM);
	check_violates(aclrtValueWait((char *) word + 4, 1, EQ, stream),
		       ACL_ERROR_RT_ADDR_UNALIGNED);
	check_ok(aclrtValueWait(word, 1, EQ, stream));
	check_ok(aclrtFree(word));
	check_violates(aclrtSynchronizeStream(stream), ACL_ERROR_RT_SYS_DMA);
}

Test(value_wait, a_forced_destroy_ends_it)
{
	set_up("");
	check_ok(aclrtValueWait(word, 1, EQ, stream));
	expect_waiting();
	check_ok(aclrtDestroyStreamForce(stream));
}

Test(value_wait, the_first_910_lacks_it)
{
	set_up("SOC_NAME=Ascend910B");
	check_fails(aclrtValueWait(word, 0, EQ, stream), UNSUPPORTED);
	check_fails(aclrtValueWrite(word, 0, 0, stream), UNSUPPORTED);
}

static void *queue_waits(void *count)
{
	check_ok(aclrtSetDevice(0));
	for (size_t i = 0; i < (size_t) count; i++)
		check_ok(aclrtValueWait(word, 1, EQ, stream));
	return NULL;
}

static void fill_up(const char *settings, size_t room)
{
	pthread_t thread;

	set_up(settings);
	check_ok(pthread_create(&thread, NULL, queue_waits, CTX(room + 2)));
	wait_until(npu_sim_calls("aclrtValueWait") > room);
	expect_waiting();
	check_eq(npu_sim_calls("aclrtValueWait"), room + 1);
	store(1);
	check_ok(pthread_join(thread, NULL));
	check_ok(aclrtSynchronizeStream(stream));
}

Test(value_wait, trap_41_a_full_stream_blocks_on_a2)
{
	fill_up("SOC=a2", 512);
}

Test(value_wait, trap_41_a_full_stream_blocks_on_950)
{
	fill_up("SOC=950", 683);
}

Test(value_wait, the_default_stream_has_no_capture_status)
{
	aclmdlRICaptureStatus status;

	set_up("");
	check_violates(aclmdlRICaptureGetInfo(NULL, &status, NULL),
		       ACL_ERROR_INVALID_PARAM);
	for (int captured = 0; captured <= 1; captured++) {
		npu_sim_set_captured(stream, captured);
		check_ok(aclmdlRICaptureGetInfo(stream, &status, NULL));
		check_eq(status, captured);
	}
}
