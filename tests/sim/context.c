/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"
#include <pthread.h>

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
