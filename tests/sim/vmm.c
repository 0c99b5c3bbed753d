/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"
#include <unistd.h>

#define LEN	(2 * MIB)
#define ANY_PID 1
#define FABRIC	ACL_MEM_SHARE_HANDLE_TYPE_FABRIC
#define WANTED	((void *) (20ULL << 40))

SIM_SUITE(vmm);

static aclrtDrvMemHandle new_physical(size_t len)
{
	aclrtPhysicalMemProp prop = {
		.memAttr = ACL_HBM_MEM_HUGE,
		.location.type = ACL_MEM_LOCATION_TYPE_DEVICE,
	};
	aclrtDrvMemHandle handle;
	size_t granularity;

	check_ok(aclrtGetDevice((int32_t *) &prop.location.id));
	check_ok(aclrtMemGetAllocationGranularity(&prop, 0, &granularity));
	check_eq(granularity, LEN);
	check_ok(aclrtMallocPhysical(&handle, len, &prop, 0));
	return handle;
}

static char *reserve(size_t len)
{
	void *base;

	check_ok(aclrtReserveMemAddress(&base, len, 0, NULL, 1));
	return base;
}

static char *map(aclrtDrvMemHandle handle)
{
	char *base = reserve(LEN);

	check_ok(aclrtMapMem(base, LEN, 0, handle, 0));
	return base;
}

static void release(char *base, aclrtDrvMemHandle handle)
{
	check_ok(aclrtUnmapMem(base));
	check_ok(aclrtFreePhysical(handle));
	check_ok(aclrtReleaseMemAddress(base));
	check_ok(npu_sim_leaks());
	check_ok(npu_sim_device_bytes());
}

/* Shares a pattern, frees it when told to, and waits to be killed. */
static void own(struct channel *parent)
{
	aclrtDrvMemHandle handle = new_physical(LEN);
	int32_t pid = receive_pid(parent);
	char *base = map(handle);
	uint64_t shared;

	check_ok(npu_sim_poke(base, patterned(LEN, 1), LEN));
	check_ok(aclrtMemExportToShareableHandle(handle, 0, 0, &shared));
	check_ok(aclrtMemSetPidToShareableHandle(shared, &pid, 1));
	channel_swap(parent, shared);
	channel_barrier(parent);
	release(base, handle);
	channel_barrier(parent);
	pause();
}

static aclrtDrvMemHandle import_from(struct channel *owner, int device)
{
	aclrtDrvMemHandle handle, again;
	uint64_t shared;

	check_ok(aclrtSetDevice(device));
	send_pid(owner);
	shared = channel_swap(owner, 0);
	check_ok(aclrtMemImportFromShareableHandle(shared, device, &handle));
	check_violates(
		aclrtMemImportFromShareableHandle(shared, device, &again),
		REFUSED);
	return handle;
}

Test(vmm, trap_22_an_import_outlives_its_owner)
{
	struct channel *owner = peer_start("", 0, own);
	aclrtDrvMemHandle handle = import_from(owner, 1);
	char *base = map(handle), *local = device_buffer(LEN, 0);

	channel_barrier(owner);
	channel_barrier(owner);
	child_kill(owner);
	check_ok(copy_and_wait(local, base, LEN));
	check_device(local, LEN, 1);
	check_ok(aclrtFree(local));
	release(base, handle);
}

Test(vmm, the_old_driver_enables_no_peer_for_an_import)
{
	struct channel *owner = peer_start("", 0, own);
	char *base, *local;

	configure("DRIVER=old");
	base = map(import_from(owner, 1));
	local = device_buffer(LEN, 0);
	child_kill(owner);
	check_violates(copy_and_wait(local, base, LEN), BAD_PARAM);
	check_ok(rtEnableP2P(0, 1, 0));
	check_ok(rtEnableP2P(1, 0, 0));
	check_ok(copy_and_wait(local, base, LEN));
}

/* Shares the pattern that it is told, with the pid that it is told. */
static void offer(struct channel *parent)
{
	aclrtDrvMemHandle handle = new_physical(LEN);
	uint64_t pattern = channel_swap(parent, 0), shared;
	int32_t pid = channel_swap(parent, 0);

	check_ok(npu_sim_poke(map(handle), patterned(LEN, pattern), LEN));
	check_ok(aclrtMemExportToShareableHandle(handle, 0, 0, &shared));
	check_ok(aclrtMemSetPidToShareableHandle(shared, &pid, 1));
	channel_swap(parent, shared);
	channel_barrier(parent);
}

static uint64_t take_offer(struct channel *owner, uint64_t pattern,
			   bool trusted)
{
	int32_t pid = 1;

	if (trusted)
		check_ok(aclrtDeviceGetBareTgid(&pid));
	channel_swap(owner, pattern);
	channel_swap(owner, pid);
	return channel_swap(owner, 0);
}

/* The owner's card 4 is its logical device 0. */
static aclError import_in_container(const char *soc, const char *container)
{
	aclrtDrvMemHandle handle;
	struct channel *owner;
	aclError ret;

	configure(soc);
	owner = peer_start("PHYSICAL_IDS=4,5", 0, offer);
	configure(container);
	check_ok(aclrtSetDevice(0));
	ret = aclrtMemImportFromShareableHandle(take_offer(owner, 1, true), 0,
						&handle);
	if (!ret)
		check_device(map(handle), LEN, 1);
	channel_barrier(owner);
	return ret;
}

Test(vmm, trap_38_a_handle_holds_a_logical_id)
{
	check_fails(import_in_container("SOC=a3", "PHYSICAL_IDS=5,4"), REFUSED);
}

Test(vmm, a_handle_holds_no_user_id)
{
	struct channel *owner = peer_start("", 1, offer);
	aclrtDrvMemHandle handle;

	check_ok(setenv("ASCEND_RT_VISIBLE_DEVICES", "3", 1));
	check_ok(aclrtSetDevice(0));
	check_ok(aclrtMemImportFromShareableHandle(take_offer(owner, 1, true),
						   0, &handle));
	check_device(map(handle), LEN, 1);
	channel_barrier(owner);
}

Test(vmm, containers_that_agree_on_the_card_share_handles)
{
	check_ok(import_in_container("SOC=a2", "PHYSICAL_IDS=4,6"));
}

Test(vmm, a_950_handle_names_the_card_itself)
{
	check_ok(import_in_container("SOC=950", "PHYSICAL_IDS=5,4"));
}

Test(vmm, trap_38_the_owners_card_must_be_in_the_container)
{
	check_fails(import_in_container("SOC=950", "PHYSICAL_IDS=5"), REFUSED);
}

static aclError import_beside_a_namesake(bool trusted)
{
	struct channel *owner, *namesake;
	aclrtDrvMemHandle handle;
	aclError ret;

	own_job();
	owner = peer_start("PHYSICAL_IDS=0,1", 0, offer);
	configure("PHYSICAL_IDS=2,3");
	namesake = peer_start("", 0, offer);
	check_ok(aclrtSetDevice(1));
	take_offer(namesake, 2, trusted);
	ret = aclrtMemImportFromShareableHandle(take_offer(owner, 1, true), 1,
						&handle);
	if (!ret)
		check_device(map(handle), LEN, 2);
	channel_barrier(owner);
	channel_barrier(namesake);
	return ret;
}

Test(vmm, trap_38_a_handle_can_give_another_cards_memory)
{
	check_ok(import_beside_a_namesake(true));
}

Test(vmm, the_other_cards_export_must_trust_the_importer)
{
	check_fails(import_beside_a_namesake(false), REFUSED);
}

Test(vmm, dies_share_handles_without_peer_access)
{
	struct channel *owner;
	char *base;

	configure("SOC=a3 DIE_PEER_ACCESS=0");
	owner = peer_start("", 0, own);
	base = map(import_from(owner, 1));
	child_kill(owner);
	check_ok(copy_and_wait(device_buffer(LEN, 0), base, LEN));
}

Test(vmm, trap_23_exports_once_and_maps_whole)
{
	aclrtDrvMemHandle handle, own_import;
	uint64_t shared, again;
	char *base;

	check_ok(aclrtSetDevice(0));
	handle = new_physical(2 * LEN);
	base = reserve(2 * LEN);
	check_ok(aclrtMemExportToShareableHandle(handle, 0, ANY_PID, &shared));
	check_fails(aclrtMemExportToShareableHandle(handle, 0, ANY_PID, &again),
		    REFUSED);
	check_violates(
		aclrtMemImportFromShareableHandle(shared, 0, &own_import),
		REFUSED);
	check_violates(aclrtMapMem(base, LEN, 0, handle, 0), BAD_PARAM);
	check_violates(aclrtMapMem(base, 2 * LEN, LEN, handle, 0), BAD_PARAM);
	check_ok(aclrtMapMem(base, 2 * LEN, 0, handle, 0));
	check_violates(aclrtReleaseMemAddress(base), BAD_PARAM);
	release(base, handle);
}

static aclError map_own_beside_imported(void)
{
	struct channel *owner = peer_start("", 0, own);
	aclrtDrvMemHandle imported = import_from(owner, 0);
	char *base = reserve(2 * LEN);

	child_kill(owner);
	check_ok(aclrtMapMem(base, LEN, 0, imported, 0));
	return aclrtMapMem(base + LEN, LEN, 0, new_physical(LEN), 0);
}

Test(vmm, trap_24_a_reservation_does_not_mix)
{
	check_fails(map_own_beside_imported(), REFUSED);
}

Test(vmm, a_driver_may_allow_mixing)
{
	configure("MIXED_RESERVATIONS=1");
	check_ok(map_own_beside_imported());
}

Test(vmm, trap_24_950_takes_no_address)
{
	void *base;

	configure("SOC=950");
	check_ok(aclrtSetDevice(0));
	check_fails(aclrtReserveMemAddress(&base, LEN, 0, WANTED, 0),
		    UNSUPPORTED);
}

Test(vmm, a_copy_crosses_mappings_but_not_holes)
{
	char *base, *data = patterned(2 * PAGE, 1);
	size_t size;
	void *block;

	check_ok(aclrtSetDevice(0));
	base = reserve(3 * LEN);
	check_ok(aclrtMapMem(base, LEN, 0, new_physical(LEN), 0));
	check_ok(aclrtMapMem(base + LEN, LEN, 0, new_physical(LEN), 0));
	check_ok(aclrtMemcpy(base + LEN - 5, PAGE, data, PAGE, H2D));
	check_device(base + LEN - 5, PAGE, 1);
	check_violates(aclrtMemcpy(base + 2 * LEN - 5, 6, data, 6, H2D),
		       BAD_PARAM);
	check_ok(aclrtMemGetAddressRange(base + LEN + 1, &block, &size));
	check(block == base + LEN && size == LEN);
}

Test(vmm, access_can_be_narrowed_and_a_handle_retained)
{
	aclrtMemAccessDesc desc = {
		.flags = ACL_RT_MEM_ACCESS_FLAGS_READ,
		.location.type = ACL_MEM_LOCATION_TYPE_DEVICE,
	};
	aclrtDrvMemHandle handle;
	char *base;

	check_ok(aclrtSetDevice(0));
	handle = new_physical(LEN);
	base = map(handle);
	check_ok(aclrtFreePhysical(handle));
	check_ok(aclrtMemset(base, LEN, 0, 1));
	check_ok(aclrtMemSetAccess(base, LEN, &desc, 1));
	check_violates(aclrtMemset(base, LEN, 0, 1), BAD_PARAM);
	check_ok(aclrtMemRetainAllocationHandle(base + 1, &handle));
	release(base, handle);
}

Test(vmm, trap_23_an_export_outlives_a_retained_reference)
{
	aclrtDrvMemHandle handle, retained;
	uint64_t shared;
	char *base;

	check_ok(aclrtSetDevice(0));
	handle = new_physical(LEN);
	base = map(handle);
	check_ok(aclrtMemRetainAllocationHandle(base, &retained));
	check(retained == handle);
	check_ok(aclrtMemExportToShareableHandle(retained, 0, 0, &shared));
	check_ok(aclrtFreePhysical(retained));
	check_ok(aclrtFreePhysical(handle));

	check_ok(aclrtMemRetainAllocationHandle(base, &retained));
	check(retained == handle);
	check_fails(aclrtMemExportToShareableHandle(retained, 0, 0, &shared),
		    REFUSED);
	check_ok(aclrtMemSetPidToShareableHandle(shared, &(int32_t){1}, 1));
	release(base, retained);
}

Test(vmm, trap_36_a_freed_handle_comes_again_but_not_its_export)
{
	aclrtDrvMemHandle handle;
	uint64_t shared, again;

	check_ok(aclrtSetDevice(0));
	handle = new_physical(LEN);
	check_ok(aclrtMemExportToShareableHandle(handle, 0, 0, &shared));
	check_ok(aclrtFreePhysical(handle));
	check_violates(aclrtFreePhysical(handle), 107017);
	check(new_physical(LEN) == handle);
	check_ok(aclrtMemExportToShareableHandle(handle, 0, 0, &again));
	check(again != shared);
}

/* Three blocks, made in another order than they are mapped, and a hole. */
static char *map_three_blocks(void)
{
	char *base;

	check_ok(aclrtSetDevice(0));
	base = reserve(5 * LEN);
	check_ok(aclrtMapMem(base + 3 * LEN, LEN, 0, new_physical(LEN), 0));
	check_ok(aclrtMapMem(base, 2 * LEN, 0, new_physical(2 * LEN), 0));
	check_ok(aclrtMapMem(base + 2 * LEN, LEN, 0, new_physical(LEN), 0));
	return base;
}

static aclError make_key(void *ptr, size_t len, char *key)
{
	return aclrtIpcMemGetExportKey(ptr, len, key, NPU_SIM_IPC_KEY_SIZE,
				       ANY_PID);
}

static void write_through_key(struct channel *parent)
{
	char key[NPU_SIM_IPC_KEY_SIZE];
	void *ptr;

	channel_recv(parent, key, sizeof(key));
	check_ok(aclrtIpcMemImportByKey(&ptr, key, 1));
	check_ok(copy_and_wait(ptr, device_buffer(3 * LEN, 2), 3 * LEN));
	check_ok(aclrtIpcMemClose(key));
}

Test(vmm, a_key_spans_blocks)
{
	struct channel *peer = peer_start("", 1, write_through_key);
	char key[NPU_SIM_IPC_KEY_SIZE], *base = map_three_blocks();

	check_ok(npu_sim_poke(base, patterned(LEN, 1), LEN));
	check_fails(make_key(base + LEN, 4 * LEN, key), REFUSED);
	check_ok(make_key(base + LEN, 3 * LEN, key));
	channel_send(peer, key, sizeof(key));
	children_finish();
	check_device(base, LEN, 1);
	check_device(base + LEN, 3 * LEN, 2);
}

Test(vmm, a_device_may_refuse_a_key_across_blocks)
{
	char key[NPU_SIM_IPC_KEY_SIZE], *base;

	configure("KEYS_SPAN=0");
	base = map_three_blocks();
	check_fails(make_key(base, 3 * LEN, key), REFUSED);
	check_ok(make_key(base, 2 * LEN, key));
}

Test(vmm, trap_37_a_key_holds_its_mappings)
{
	char key[NPU_SIM_IPC_KEY_SIZE], *base = map_three_blocks();

	check_ok(make_key(base + LEN, 2 * LEN, key));
	check_fails(aclrtUnmapMem(base), REFUSED);
	check_fails(aclrtUnmapMem(base + 2 * LEN), REFUSED);
	check_ok(aclrtUnmapMem(base + 3 * LEN));
	check_ok(aclrtIpcMemClose(key));
	check_ok(aclrtUnmapMem(base));
	check_ok(aclrtUnmapMem(base + 2 * LEN));
}

static aclError import_fabric(struct channel *parent, aclrtDrvMemHandle *handle)
{
	aclrtMemFabricHandle shared;

	channel_recv(parent, &shared, sizeof(shared));
	return aclrtMemImportFromShareableHandleV2(&shared, FABRIC, 0, handle);
}

static void write_through_fabric(struct channel *parent)
{
	aclrtDrvMemHandle handle;

	check_ok(import_fabric(parent, &handle));
	check_ok(copy_and_wait(map(handle), device_buffer(LEN, 2), LEN));
}

static void miss_the_fabric(struct channel *parent)
{
	aclrtDrvMemHandle handle;

	check_fails(import_fabric(parent, &handle), REFUSED);
}

Test(vmm, a_fabric_handle_reaches_its_pod)
{
	struct channel *inside, *outside;
	aclrtMemFabricHandle shared;
	aclrtDrvMemHandle handle;

	configure("SOC=a3 POD=1");
	inside = peer_start("SERVER=1", 3, write_through_fabric);
	outside = peer_start("SERVER=2 POD=2", 3, miss_the_fabric);
	check_ok(aclrtSetDevice(0));
	handle = new_physical(LEN);
	check_ok(aclrtMemExportToShareableHandleV2(handle, ANY_PID, FABRIC,
						   &shared));
	channel_send(inside, &shared, sizeof(shared));
	channel_send(outside, &shared, sizeof(shared));
	children_finish();
	check_device(map(handle), LEN, 2);
}
