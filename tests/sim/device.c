/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"
#include <dlfcn.h>

SIM_SUITE(device);

static uint32_t device_count(void)
{
	uint32_t count;

	check_ok(aclrtGetDeviceCount(&count));
	return count;
}

Test(device, is_one_a2_server_of_8_by_default)
{
	char bdf[13];

	check_eq(device_count(), 8);
	check(strstr(aclrtGetSocName(), "Ascend910B"));
	check_eq(attribute(0, ACL_DEV_ATTR_SUPER_POD_ID), 0xffffffff);
	check_eq(attribute(0, ACL_DEV_ATTR_SUPER_POD_SERVER_ID), 0x3ff);
	check_ok(aclrtDeviceGetPCIBusId(1, bdf, sizeof(bdf)));
	check_ok(strcmp(bdf, "0000:c2:00.0"));
	check_fails(aclrtSetDevice(8), 107001);
}

Test(device, reports_its_server_and_pod)
{
	int64_t value;

	configure("SOC=A3 SERVER=3 POD=7");
	check(strstr(aclrtGetSocName(), "Ascend910_93"));
	check_ok(rtGetDeviceInfo(0, 0, 27, &value));
	check_eq(value, 3);
	check_ok(rtGetDeviceInfo(0, 0, 29, &value));
	check_eq(value, 7);
	check_ok(rtGetDeviceInfo(1, 0, 26, &value));
	check_eq(value, attribute(1, ACL_DEV_ATTR_SUPER_POD_DEVICE_ID));
	check(value != attribute(0, ACL_DEV_ATTR_SUPER_POD_DEVICE_ID));
}

Test(device, trap_06_three_ids)
{
	int32_t id;

	configure("PHYSICAL_IDS=4,5,6,7");
	setenv("ASCEND_RT_VISIBLE_DEVICES", "1,3", 1);
	check_eq(device_count(), 2);
	check_ok(aclrtGetLogicDevIdByUserDevId(1, &id));
	check_eq(id, 3);
	check_ok(aclrtGetPhyDevIdByLogicDevId(1, &id));
	check_eq(id, 7);
	check_ok(aclrtGetUserDevIdByPhyDevId(5, &id));
	check_eq(id, 0);
	check_fails(aclrtGetUserDevIdByPhyDevId(4, &id), 107001);
}

static void expect_two_devices(struct channel *parent)
{
	check_eq(device_count(), 2);
}

Test(device, trap_06_the_visible_list_stops_at_a_fault)
{
	const char *lists[] = {"0,1, 2", "2,5,3,6", "0,1,8", "0,1x,2"};

	for (size_t i = 0; i < LENGTH(lists); i++) {
		note("%s", lists[i]);
		setenv("ASCEND_RT_VISIBLE_DEVICES", lists[i], 1);
		child_finish(peer_start("", -1, expect_two_devices));
	}
}

Test(device, trap_15_peer_access_needs_both_directions)
{
	void *here, *there;

	check_ok(aclrtSetDevice(1));
	there = device_buffer(PAGE, 1);
	check_ok(aclrtSetDevice(0));
	here = device_buffer(PAGE, 0);
	check_violates(aclrtDeviceEnablePeerAccess(0, 0), 100000);
	check_violates(aclrtDeviceEnablePeerAccess(1, 1), 200006);
	check_ok(aclrtDeviceEnablePeerAccess(1, 0));
	check_violates(copy_and_wait(here, there, PAGE), BAD_PARAM);
	check_violates(aclrtMemcpy(here, PAGE, there, PAGE, D2D), BAD_PARAM);
	check_ok(rtEnableP2P(1, 0, 0));
	check_ok(copy_and_wait(here, there, PAGE));
	check_device(here, PAGE, 1);
}

Test(device, trap_15_peers_run_out)
{
	configure("SOC=a3 DEVICES=16");
	for (uint32_t peer = 1; peer <= 8; peer++)
		check_ok(rtEnableP2P(0, peer, 0));
	check_fails(rtEnableP2P(0, 9, 0), REFUSED);
	check_ok(rtEnableP2P(0, 8, 0));
}

Test(device, trap_15_a2_has_groups_of_8)
{
	int32_t can;

	configure("DEVICES=16");
	check_ok(aclrtDeviceCanAccessPeer(&can, 8, 15));
	check(can);
	check_ok(aclrtDeviceCanAccessPeer(&can, 7, 8));
	check(!can);
	check_fails(rtEnableP2P(7, 8, 0), REFUSED);
}

Test(device, trap_26_newer_calls_answer_207000)
{
	aclrtDrvMemHandle handle;
	size_t size;
	void *buf, *base;

	configure("DRIVER=old UNSUPPORTED=aclrtMallocHost,aclrtMemset");
	check_ok(aclrtSetDevice(0));
	buf = device_buffer(PAGE, 0);
	check_fails(aclrtMemGetAddressRange(buf, &base, &size), UNSUPPORTED);
	check_fails(aclrtMemRetainAllocationHandle(buf, &handle), UNSUPPORTED);
	check_fails(aclrtMemset(buf, 1, 0, 1), UNSUPPORTED);
}

Test(device, trap_26_a3_has_no_pci_address)
{
	char bdf[13];

	configure("SOC=a3");
	check_fails(aclrtDeviceGetPCIBusId(0, bdf, sizeof(bdf)), UNSUPPORTED);
}

Test(device, trap_26_the_old_release_lacks_symbols)
{
	void *old =
		dlopen(built("sim/home-old/lib64/libascendcl.so"), RTLD_NOW);
	size_t size;
	void *base;

	check(old);
	check(dlsym(old, "aclrtMalloc"));
	check(!dlsym(old, "aclrtDeviceGetPCIBusId"));
	check(!dlsym(old, "aclrtIpcMemGetExportKey"));
	check_fails(aclrtMemGetAddressRange(&size, &base, &size), UNSUPPORTED);
}

Test(device, both_library_names_share_their_state)
{
	void *other = dlopen(built("sim/home/lib64/libacl_rt.so"), RTLD_NOW);
	aclError (*get_device)(int32_t *);
	int32_t device;

	check(other);
	get_device = dlsym(other, "aclrtGetDevice");
	check(get_device && get_device != aclrtGetDevice);
	check(!dlsym(other, "rtEnableP2P"));
	check_ok(aclrtSetDevice(5));
	check_ok(get_device(&device));
	check_eq(device, 5);
}

Test(device, the_soc_can_have_another_name)
{
	configure("SOC_NAME=Ascend910B");
	check(!strcmp(aclrtGetSocName(), "Ascend910B"));
}

static void copy_from_the_other_die(struct channel *parent)
{
	char key[NPU_SIM_IPC_KEY_SIZE];
	void *remote, *local = device_buffer(PAGE, 0);

	channel_recv(parent, key, sizeof(key));
	check_ok(rtIpcOpenMemory(&remote, key));
	check_ok(copy_and_wait(local, remote, PAGE));
	check_device(local, PAGE, 1);
}

Test(device, dies_may_refuse_peer_access_and_not_need_it)
{
	char key[NPU_SIM_IPC_KEY_SIZE];
	struct channel *peer;
	uint64_t mask;
	int64_t link;

	configure("SOC=a3 DIE_PEER_ACCESS=0");
	peer = peer_start("", 3, copy_from_the_other_die);
	check_ok(aclrtSetDevice(2));
	check_fails(rtEnableP2P(2, 3, 0), REFUSED);
	check_fails(aclrtDeviceEnablePeerAccess(3, 0), REFUSED);
	check_ok(rtEnableP2P(2, 1, 0));
	check_ok(aclrtIpcMemGetExportKey(device_buffer(PAGE, 1), PAGE, key,
					 sizeof(key), 1));
	channel_send(peer, key, sizeof(key));
	children_finish();

	check_ok(rtGetPairPhyDevicesInfo(2, 3, 0, &link));
	check_eq(link, 5);
	check_ok(rtGetPairPhyDevicesInfo(2, 1, 0, &link));
	check_eq(link, 6);
	check_ok(aclrtGetDevicesTopo(2, 3, &mask));
	check_eq(mask, 0x20);
	check_ok(aclrtGetDevicesTopo(2, 1, &mask));
	check_eq(mask, 0x40);
}
