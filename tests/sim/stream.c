/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"
#include <pthread.h>

SIM_SUITE(stream);

static char *dst, *src;

static aclrtStream set_up(const char *settings)
{
	configure(settings);
	check_ok(aclrtSetDevice(0));
	dst = device_buffer(PAGE, 0);
	src = device_buffer(PAGE, 1);
	return new_stream();
}

static aclError queue_copy(aclrtStream stream)
{
	return aclrtMemcpyAsync(dst, PAGE, src, PAGE, D2D, stream);
}

Test(stream, runs_without_further_calls)
{
	aclrtStream stream = set_up("DELAY_US=20000");
	uint64_t start = now_ms();

	check_ok(queue_copy(stream));
	wait_until(npu_sim_bytes(NPU_SIM_DEVICE_TO_DEVICE));
	check(now_ms() - start >= 20);
	check_device(dst, PAGE, 1);
}

Test(stream, trap_12_complete_has_two_values)
{
	aclrtStream stream = set_up("HOLD=1");
	aclrtEventRecordedStatus event_status;
	aclrtStreamStatus stream_status;
	aclrtEvent event;

	check_ok(queue_copy(stream));
	event = recorded_event(stream);
	check_fails(aclrtSynchronizeStreamWithTimeout(stream, 1), 507046);
	for (int done = 0; done <= 1; done++) {
		check_ok(aclrtStreamQuery(stream, &stream_status));
		check_ok(aclrtQueryEventStatus(event, &event_status));
		check_eq(stream_status, !done);
		check_eq(event_status, done);
		check_ok(aclrtSynchronizeEvent(event));
	}
}

Test(stream, trap_12_only_an_ex_event_starts_complete)
{
	aclrtEvent plain, ex;

	check_ok(aclrtSetDevice(0));
	check_ok(aclrtCreateEvent(&plain));
	check_ok(aclrtCreateEventExWithFlag(&ex, 2));
	check(!is_complete(plain));
	check(is_complete(ex));
}

Test(stream, trap_13_an_event_completes_after_a_failed_copy)
{
	aclrtStream stream = set_up("FAIL_COPY=1");
	aclrtEvent event;

	check_ok(queue_copy(stream));
	event = recorded_event(stream);
	wait_until(is_complete(event));
	check_device(dst, PAGE, 0);
	check_fails(aclrtSynchronizeStream(stream), 507013);
	check(strstr(aclGetRecentErrMsg(), "aclrtMemcpyAsync"));
	check(!aclGetRecentErrMsg());
	check_ok(aclrtSynchronizeStream(stream));
}

Test(stream, trap_13_stop_mode_fails_the_whole_context)
{
	aclrtStream stream = set_up("HOLD=1"), other = new_stream();
	aclrtEventRecordedStatus status;
	aclrtContext fresh;
	aclrtEvent event;

	check_ok(aclrtSetStreamFailureMode(other, ACL_STOP_ON_FAILURE));
	check_violates(aclrtSetStreamFailureMode(other, 0), BAD_PARAM);
	npu_sim_fail_copy(1, 507053);
	check_ok(queue_copy(stream));
	check_ok(queue_copy(stream));
	event = recorded_event(stream);
	npu_sim_hold_streams(false);
	wait_until(aclrtQueryEventStatus(event, &status) == 507053);
	check_fails(aclrtSynchronizeStream(stream), 507053);
	check_fails(queue_copy(other), 507053);
	check_device(dst, PAGE, 0);

	check_ok(aclrtCreateContext(&fresh, 0));
	check_ok(copy_and_wait(dst, src, PAGE));
}

Test(stream, trap_14_streams_run_out)
{
	aclrtStream stream = NULL, extra;

	check_ok(aclrtSetDevice(0));
	for (int count = 1; count < 1984; count++)
		stream = new_stream();
	check_fails(aclrtCreateStream(&extra), 207008);
	check_ok(aclrtDestroyStream(stream));
	new_stream();
}

Test(stream, only_a_forced_destroy_drops_work)
{
	aclrtStream stream = set_up("HOLD=1");

	check_ok(queue_copy(stream));
	check_ok(aclrtDestroyStreamForce(stream));
	check_device(dst, PAGE, 0);
	stream = new_stream();
	check_ok(queue_copy(stream));
	check_ok(aclrtDestroyStream(stream));
	check_device(dst, PAGE, 1);
}

static void *round_trips(void *arg)
{
	aclrtContext context;
	char *host, *buf;

	for (uint64_t round = 1; round <= 30; round++) {
		check_ok(aclrtCreateContext(&context, round % 2));
		host = pinned_buffer(PAGE, 0);
		buf = device_buffer(PAGE, (uintptr_t) arg + round);
		check_ok(aclrtMemcpyAsync(host, PAGE, buf, PAGE, D2H, NULL));
		check_ok(aclrtSynchronizeStream(NULL));
		check_pattern(host, PAGE, (uintptr_t) arg + round);
		check_ok(aclrtFree(buf));
		check_ok(aclrtFreeHost(host));
		check_ok(aclrtDestroyContext(context));
	}
	return NULL;
}

Test(stream, threads_work_side_by_side)
{
	pthread_t threads[4];

	for (size_t i = 0; i < LENGTH(threads); i++)
		check_ok(pthread_create(&threads[i], NULL, round_trips,
					scratch(1)));
	for (size_t i = 0; i < LENGTH(threads); i++)
		check_ok(pthread_join(threads[i], NULL));
	check_ok(npu_sim_leaks());
}
