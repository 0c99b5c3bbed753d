/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"
#include <sys/wait.h>
#include <unistd.h>

SIM_SUITE(control);

Test(control, counts_calls_bytes_and_leaks)
{
	uint64_t total = 0;
	void *device, *host;
	const char *name;

	check_ok(aclrtSetDevice(0));
	device = device_buffer(PAGE, 0);
	host = pinned_buffer(PAGE, 0);
	npu_sim_reset_counts();
	check_ok(aclrtMemcpy(device, PAGE, host, 10, H2D));
	check_ok(aclrtMemcpy(host, PAGE, device, 20, D2H));
	check_ok(aclrtDestroyEvent(recorded_event(NULL)));
	check_eq(npu_sim_calls("aclrtMemcpy"), 2);
	check_eq(npu_sim_calls(NULL), 5);
	for (size_t i = 0; (name = npu_sim_function_name(i)); i++)
		total += npu_sim_calls(name);
	check_eq(total, 5);
	check_eq(npu_sim_bytes(NPU_SIM_HOST_TO_DEVICE), 10);
	check_eq(npu_sim_bytes(NPU_SIM_DEVICE_TO_HOST), 20);
	check_eq(npu_sim_leaks(), 2);
}

Test(control, fails_the_nth_call_once)
{
	uint32_t count;

	configure("FAIL_CALL=aclrtSetDevice:2:207001");
	check_ok(aclrtSetDevice(0));
	check_ok(aclrtGetDeviceCount(&count));
	check_fails(aclrtSetDevice(0), 207001);
	check_ok(aclrtSetDevice(0));

	npu_sim_fail_call(NULL, 2, 0);
	check_ok(aclrtGetDeviceCount(&count));
	check(!aclrtGetSocName());
	check_eq(npu_sim_injected(), 2);
}

Test(control, a_failed_release_leaks_nothing)
{
	check_ok(aclrtSetDevice(0));
	npu_sim_fail_call("aclrtFree", 1, 0);
	check_fails(aclrtFree(device_buffer(1, 0)), REFUSED);
	check_ok(npu_sim_leaks());
}

Test(control, loses_a_device_at_the_nth_copy)
{
	char *buf;
	void *more;

	configure("LOSE_DEVICE=2:2");
	check_ok(aclrtSetDevice(2));
	buf = device_buffer(PAGE, 0);
	check_ok(copy_and_wait(buf, buf + 8, 8));
	check_fails(copy_and_wait(buf, buf + 8, 8), 507056);
	check_fails(aclrtMalloc(&more, 1, 0), 507056);
	check_ok(aclrtFree(buf));
	check_ok(aclrtSetDevice(1));
}

static void expect_refusal(struct channel *parent)
{
	check_fails(aclrtSetDevice(0), REFUSED);
}

Test(control, refuses_a_setting_that_means_nothing)
{
	const char *settings[] = {
		"SOC=a4",	    "DEVICES=33",     "SERVER=-1",
		"PHYSICAL_IDS=1,1", "FAIL_CALL=typo", "FAIL_COPY=1:2:3",
		"UNSUPPORTED=typo", "LOSE_DEVICE=8",  "DELAY_US=1ms"};

	for (size_t i = 0; i < LENGTH(settings); i++) {
		note("%s", settings[i]);
		child_finish(peer_start(settings[i], -1, expect_refusal));
	}
}

static int status_of_child(void (*run)(void))
{
	pid_t pid = fork_safely();
	int status;

	check(pid >= 0);
	if (!pid) {
		run();
		_exit(EXIT_FAILURE);
	}
	check_eq(waitpid(pid, &status, 0), pid);
	check(WIFEXITED(status));
	return WEXITSTATUS(status);
}

static void leak_and_exit(void)
{
	configure("CHECK=1");
	check_ok(aclrtSetDevice(0));
	new_stream();
	exit(EXIT_SUCCESS);
}

Test(control, checks_at_exit_when_asked)
{
	check_eq(status_of_child(leak_and_exit), NPU_SIM_CHECK_STATUS);
}

static void be_refused_and_exec(void)
{
	check_violates(aclrtSetDevice(0), REFUSED);
	execlp("true", "true", NULL);
}

Test(control, a_child_of_an_active_process_can_only_exec)
{
	char *dst, *src;

	configure("HOLD=1");
	check_ok(aclrtSetDevice(0));
	dst = device_buffer(PAGE, 0);
	src = device_buffer(PAGE, 1);
	check_ok(aclrtMemcpyAsync(dst, PAGE, src, PAGE, D2D, NULL));
	check_ok(status_of_child(be_refused_and_exec));
	check_ok(aclrtSynchronizeStream(NULL));
	check_device(dst, PAGE, 1);
}

static void expect_950(struct channel *parent)
{
	check(strstr(aclrtGetSocName(), "Ascend950"));
}

Test(control, a_child_of_an_idle_process_starts_afresh)
{
	check(strstr(aclrtGetSocName(), "Ascend910B"));
	peer_start("SOC=950", 0, expect_950);
}
