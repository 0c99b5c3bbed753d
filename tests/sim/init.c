/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define DEVICE_2 "{\n \"defaultDevice\": {\n  \"default_device\": \"2\"\n }\n}"

SIM_SUITE(init);

static aclError init_with(const char *json)
{
	int fd = memfd_create("acl.json", 0);
	char path[32];
	aclError ret;

	check_eq(write(fd, json, strlen(json)), strlen(json));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	ret = aclInit(path);
	close(fd);
	return ret;
}

static bool is_set(int device)
{
	int32_t active;

	check_ok(aclrtGetPrimaryCtxState(device, NULL, &active));
	return active;
}

Test(init, trap_04_a_repeated_init_counts)
{
	uint64_t left;

	check_ok(aclInit(NULL));
	check_fails(aclInit(NULL), 100002);
	check_ok(aclFinalizeReference(&left));
	check_eq(left, 1);
	check_ok(aclFinalizeReference(&left));
	check_fails(aclFinalizeReference(&left), 100037);
}

Test(init, trap_04_one_finalize_ends_it_for_all)
{
	void *buf;

	check_ok(aclInit(NULL));
	check_fails(aclInit(NULL), 100002);
	check_ok(aclrtSetDevice(0));
	check_ok(aclFinalize());
	check_violates(aclrtMalloc(&buf, 1, 0), 100037);
}

Test(init, trap_04_waiting_and_releasing_outlive_finalize)
{
	aclrtContext context;
	aclrtStream stream;
	aclrtEvent event;
	char *buf, *host;

	configure("HOLD=1");
	check_ok(aclInit(NULL));
	check_ok(aclrtSetDevice(1));
	check_ok(aclrtCreateContext(&context, 1));
	stream = new_stream();
	buf = device_buffer(PAGE, 1);
	host = pinned_buffer(PAGE, 2);
	check_ok(aclrtMemcpyAsync(host, PAGE, buf, PAGE, D2H, stream));
	event = recorded_event(stream);
	check_ok(aclrtResetDeviceForce(1));
	check_ok(aclFinalize());
	check_eq(npu_sim_open_devices(), 1 << 1);

	check_ok(aclrtSetCurrentContext(context));
	check_ok(aclrtRecordEvent(event, stream));
	check_ok(aclrtSynchronizeStream(stream));
	check(is_complete(event));
	check_pattern(host, PAGE, 1);
	check_violates(aclrtMemcpyAsync(host, 8, buf, 8, D2H, stream), 100037);
	check_ok(aclrtDestroyEvent(event));
	check_ok(aclrtDestroyStream(stream));
	check_ok(aclrtFreeHost(host));
	check_ok(aclrtFree(buf));
	check_ok(aclrtDestroyContext(context));
	check_ok(npu_sim_open_devices());
	check_ok(npu_sim_leaks());
}

Test(init, a_context_needs_no_init_and_leaves_it_to_the_program)
{
	aclrtContext context;

	check_ok(aclrtCreateContext(&context, 3));
	check_device(device_buffer(PAGE, 1), PAGE, 1);
	check_eq(npu_sim_open_devices(), 1 << 3);
	check(!is_set(3));
	check(!npu_sim_init_called());
	check_ok(aclInit(NULL));
	check(npu_sim_init_called());
}

static void *ask_harmlessly(void *arg)
{
	aclrtContext context;
	int32_t device;

	check_fails(aclrtGetCurrentContext(&context), 107002);
	check_ok(aclrtGetDevice(&device));
	check_eq(device, 2);
	return NULL;
}

static void *query_pointer(void *arg)
{
	aclrtPtrAttributes attr;

	check_ok(aclrtPointerGetAttributes("host", &attr));
	return NULL;
}

static void *query_pointer_the_old_way(void *arg)
{
	rtPointerAttributes_t attr;

	check_ok(rtPointerGetAttributes(&attr, "host"));
	return NULL;
}

static void *fetch_error_text(void *arg)
{
	aclGetRecentErrMsg();
	return NULL;
}

static void *create_stream(void *arg)
{
	new_stream();
	return NULL;
}

static bool opens_device_2(void *(*run)(void *) )
{
	pthread_t thread;
	bool opened;

	check_ok(pthread_create(&thread, NULL, run, NULL));
	check_ok(pthread_join(thread, NULL));
	opened = is_set(2);
	check_eq(npu_sim_open_devices(), opened << 2);
	if (opened)
		check_ok(aclrtResetDevice(2));
	return opened;
}

Test(init, trap_33_a_thread_without_context_opens_the_default_device)
{
	check_ok(init_with(DEVICE_2));
	check(!opens_device_2(ask_harmlessly));
	check(opens_device_2(query_pointer));
	check(opens_device_2(query_pointer_the_old_way));
	check(opens_device_2(fetch_error_text));
	check(opens_device_2(create_stream));
	check_ok(aclFinalize());
	check(!opens_device_2(query_pointer));
}

Test(init, a_thread_with_a_context_opens_nothing)
{
	check_ok(init_with(DEVICE_2));
	check_ok(aclrtSetDevice(1));
	query_pointer(NULL);
	check_eq(npu_sim_open_devices(), 1 << 1);
}

Test(init, only_the_first_configuration_counts)
{
	check_ok(init_with("{}"));
	check_fails(init_with(DEVICE_2), 100002);
	check(!opens_device_2(query_pointer));
	check_ok(aclFinalize());
	check_fails(init_with(DEVICE_2), 100000);
	check_ok(init_with("{}"));
}

Test(init, a_bad_configuration_starts_nothing)
{
	configure("DEVICES=2");
	check_fails(aclInit("/no/such/acl.json"), 100003);
	check_fails(init_with("{\"defaultDevice\":{\"default_device\":\"x\"}}"),
		    500001);
	check_fails(init_with(DEVICE_2), 107001);
	check(!npu_sim_init_called());
}
