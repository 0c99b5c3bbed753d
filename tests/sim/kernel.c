/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"

SIM_SUITE(kernel);

static aclrtBinHandle binary;

static void load(void)
{
	check_ok(aclrtSetDevice(0));
	check_ok(aclrtBinaryLoadFromFile(built("tests/sim/.libs/kernels.so"),
					 NULL, &binary));
}

static void *on_device(const void *host, size_t len)
{
	void *device = device_buffer(len, 0);

	check_ok(npu_sim_poke(device, host, len));
	return device;
}

static aclError number_blocks(void *first, void *second)
{
	void *words[] = {first, second};
	void *table = on_device(words, sizeof(words));
	aclrtFuncHandle function;

	check_ok(aclrtBinaryGetFunction(binary, "number_blocks", &function));
	check_violates(
		aclrtLaunchKernel(function, 2, &table, sizeof(table), NULL),
		BAD_PARAM);
	check_ok(aclrtLaunchKernel(function, 2,
				   on_device(&table, sizeof(table)),
				   sizeof(table), NULL));
	return aclrtSynchronizeStream(NULL);
}

Test(kernel, writes_device_and_registered_memory)
{
	uint32_t *host, *device;
	void *alias;

	load();
	host = pinned_buffer(PAGE, 0);
	device = device_buffer(PAGE, 0);
	check_ok(aclrtHostRegister(host, PAGE, 0, &alias));
	check_ok(number_blocks(device, alias));
	check_eq(*(uint32_t *) peek(device, 4), 1);
	check_eq(*host, 2);
	check_ok(aclrtBinaryUnLoad(binary));
}

Test(kernel, faults_on_what_its_device_cannot_reach)
{
	char *here, *elsewhere;

	check_ok(aclrtSetDevice(1));
	elsewhere = device_buffer(PAGE, 0);
	load();
	here = device_buffer(PAGE, 0);
	check_violates(number_blocks(here, pinned_buffer(4, 0)), 507015);
	check_violates(number_blocks(here, here + PAGE - 2), 507015);
	check_violates(number_blocks(here, elsewhere), 507015);
	check_violates(npu_sim_translate(here, 1), NULL);
}

Test(kernel, unknown_names_fail_loudly)
{
	aclrtFuncHandle function;
	aclrtBinHandle other;

	load();
	check_violates(aclrtBinaryGetFunction(binary, "absent", &function),
		       507027);
	check_violates(aclrtBinaryGetFunction(binary, "malloc", &function),
		       507027);
	check_violates(aclrtBinaryLoadFromFile("absent.so", NULL, &other),
		       107009);
}
