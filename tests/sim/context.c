/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"
#include <pthread.h>
#include <unistd.h>

SIM_SUITE(context);

static aclrtContext current(void)
{
	aclrtContext context;

	check_ok(aclrtGetCurrentContext(&context));
	return context;
}

static void *use_without_context(void *arg)
{
	aclrtContext context;
	void *buf;

	check_fails(aclrtGetCurrentContext(&context), 107002);
	check_violates(aclrtMalloc(&buf, 1, 0), 107002);
	return NULL;
}

Test(context, trap_02_a_new_thread_has_none)
{
	pthread_t thread;

	check_ok(aclrtSetDevice(0));
	check_ok(pthread_create(&thread, NULL, use_without_context, NULL));
	check_ok(pthread_join(thread, NULL));
}

Test(context, trap_02_a_stream_belongs_to_its_context)
{
	aclrtContext other;
	aclrtStream stream;
	char *buf;

	check_ok(aclrtSetDevice(0));
	stream = new_stream();
	buf = device_buffer(PAGE, 1);
	check_ok(aclrtCreateContext(&other, 0));
	check_violates(aclrtMemcpyAsync(buf, 8, buf + 8, 8, D2D, stream),
		       107003);
}

Test(context, trap_03_creating_and_setting_switch_the_thread)
{
	aclrtContext first, second;
	int32_t device;

	check_ok(aclrtSetDevice(1));
	first = current();
	check_ok(aclrtCreateContext(&second, 2));
	check(current() == second);
	check_ok(aclrtGetDevice(&device));
	check_eq(device, 2);
	check_ok(aclrtSetDevice(1));
	check(current() == first);
	check_violates(aclrtSetCurrentContext(NULL), BAD_PARAM);
	check(current() == first);
}

Test(context, trap_05_the_last_reset_takes_the_streams)
{
	aclrtContext context;
	aclrtStream stream;

	check_ok(aclrtSetDevice(0));
	check_ok(aclrtSetDevice(0));
	stream = new_stream();
	check_ok(aclrtResetDevice(0));
	check_ok(aclrtSynchronizeStream(stream));
	check_ok(aclrtResetDevice(0));
	check_fails(aclrtGetCurrentContext(&context), 107002);
	check_ok(aclrtSetDevice(0));
	new_stream();
	check_violates(aclrtSynchronizeStream(stream), 107017);
}

static void sit(struct channel *parent)
{
	channel_barrier(parent);
	pause();
}

static void sit_and_leave(struct channel *parent)
{
	channel_barrier(parent);
	channel_barrier(parent);
	check_ok(aclrtResetDevice(0));
	sit(parent);
}

Test(context, trap_39_a_device_takes_only_so_many_processes)
{
	struct channel *first, *second;
	aclrtContext context;

	own_job();
	configure("MAX_PROCESSES=1");
	first = peer_start("", 0, sit_and_leave);
	second = peer_start("PHYSICAL_IDS=1", 0, sit);
	channel_barrier(first);
	channel_barrier(second);
	check_fails(aclrtSetDevice(0), 507033);
	check_fails(aclrtCreateContext(&context, 1), 507033);
	check_ok(npu_sim_open_devices());
	check_ok(aclrtSetDevice(2));
	check_ok(aclrtCreateContext(&context, 2));

	channel_barrier(first);
	channel_barrier(first);
	check_ok(aclrtSetDevice(0));
	child_kill(second);
	check_ok(aclrtSetDevice(1));
	child_kill(first);
}

static void *query_event(void *event)
{
	aclrtEventRecordedStatus status;

	return (void *) (intptr_t) aclrtQueryEventStatus(event, &status);
}

static aclError query_event_without_context(void)
{
	pthread_t thread;
	void *ret;

	check_ok(aclrtSetDevice(0));
	check_ok(pthread_create(&thread, NULL, query_event,
				recorded_event(NULL)));
	check_ok(pthread_join(thread, &ret));
	return (intptr_t) ret;
}

Test(context, an_event_query_needs_none)
{
	check_ok(query_event_without_context());
}

Test(context, the_old_event_query_needs_one)
{
	configure("DRIVER=old");
	check_violates(query_event_without_context(), 107002);
}
