/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"
#include <ctype.h>
#include <sys/prctl.h>
#include <unistd.h>

#define LEN	    (2 * PAGE)
#define ANY_PID	    1
#define ENABLE_PEER 1
#define NOBODY	    65534

SIM_SUITE(ipc);

static char key[NPU_SIM_IPC_KEY_SIZE];
static void *owned, *imported;

static void export(uint64_t flags)
{
	check_ok(aclrtSetDevice(0));
	owned = device_buffer(LEN, 1);
	check_ok(aclrtIpcMemGetExportKey(owned, LEN, key, sizeof(key), flags));
}

static void send_key(struct channel *channel)
{
	channel_send(channel, key, sizeof(key));
}

static aclError receive_and_import(struct channel *channel)
{
	channel_recv(channel, key, sizeof(key));
	return aclrtIpcMemImportByKey(&imported, key, ENABLE_PEER);
}

static void share_with(struct channel *peer)
{
	export(ANY_PID);
	send_key(peer);
}

static void swap_contents(struct channel *parent)
{
	void *copy = device_buffer(LEN, 0);

	check_ok(receive_and_import(parent));
	check_ok(copy_and_wait(copy, imported, LEN));
	check_device(copy, LEN, 1);
	check_ok(copy_and_wait(imported, device_buffer(LEN, 2), LEN));
	check_ok(aclrtIpcMemClose(key));
}

static void finish_swap(struct channel *peer)
{
	child_finish(peer);
	check_device(owned, LEN, 2);
	check_ok(aclrtIpcMemClose(key));
	check_ok(aclrtFree(owned));
	check_ok(npu_sim_leaks());
}

static void be_refused(struct channel *parent)
{
	check_fails(receive_and_import(parent), REFUSED);
	channel_barrier(parent);
}

static void swap_once_trusted(struct channel *parent)
{
	be_refused(parent);
	send_pid(parent);
	swap_contents(parent);
}

Test(ipc, trap_07_getpid_is_not_the_bare_tgid)
{
	struct channel *peer = peer_start("", 1, swap_once_trusted);
	int32_t pid = peer->pid;

	export(0);
	check_ok(aclrtIpcMemSetImportPid(key, &pid, 1));
	send_key(peer);
	channel_barrier(peer);
	pid = receive_pid(peer);
	check_ok(aclrtIpcMemSetImportPid(key, &pid, 1));
	send_key(peer);
	finish_swap(peer);
}

static void open_by_name(struct channel *parent)
{
	send_pid(parent);
	channel_recv(parent, key, sizeof(key));
	check_ok(rtEnableP2P(0, 0, 0));
	check_fails(aclrtIpcMemImportByKey(&imported, key, ENABLE_PEER),
		    REFUSED);
	check_fails(rtIpcOpenMemory(&imported, key), REFUSED);
	channel_barrier(parent);
	channel_barrier(parent);
	check_ok(rtIpcOpenMemory(&imported, key));
	check_ok(copy_and_wait(imported, device_buffer(LEN, 2), LEN));
	check_ok(rtIpcCloseMemory(imported));
}

Test(ipc, trap_15_containers_each_enable_one_direction)
{
	struct channel *peer = peer_start("PHYSICAL_IDS=5", 0, open_by_name);
	int32_t pid = receive_pid(peer);

	configure("PHYSICAL_IDS=0");
	export(0);
	check_ok(rtSetIpcMemPid(key, &pid, 1));
	send_key(peer);
	channel_barrier(peer);
	check_ok(rtEnableP2P(0, 5, 0));
	channel_barrier(peer);
	finish_swap(peer);
}

Test(ipc, trap_15_a2_groups_cannot_map_each_other)
{
	struct channel *peer = peer_start("DEVICES=16", 8, be_refused);

	share_with(peer);
	channel_barrier(peer);
}

static aclError try_export(void *ptr, size_t len)
{
	char other[sizeof(key)];

	return aclrtIpcMemGetExportKey(ptr, len, other, sizeof(other), 0);
}

static void export_the_import(struct channel *parent)
{
	check_ok(receive_and_import(parent));
	check_fails(try_export(imported, LEN), REFUSED);
}

Test(ipc, trap_16_what_cannot_be_exported)
{
	struct channel *peer = peer_start("", 1, export_the_import);
	char *huge, *carved;

	share_with(peer);
	huge = device_buffer(4 * MIB, 0);
	carved = device_buffer(100, 0);
	check_ok(try_export((char *) owned + PAGE, 1));
	check_fails(try_export(huge + PAGE, 1), REFUSED);
	check_ok(try_export(huge + 2 * MIB, 1));
	check_fails(try_export(huge + 2 * MIB, 2 * MIB + 1), REFUSED);
	check_fails(try_export(carved, 100), REFUSED);
	check_ok(try_export(carved - 64, 164));
	check_fails(try_export(pinned_buffer(PAGE, 0), PAGE), REFUSED);
}

Test(ipc, trap_17_key_size_and_pids_a_call)
{
	int32_t pids[32] = {0};

	configure("SOC=950");
	export(0);
	check(!isprint((unsigned char) key[0]));
	check_violates(aclrtIpcMemGetExportKey(owned, LEN, key, 64, 0),
		       BAD_PARAM);
	check_violates(aclrtIpcMemGetExportKey(owned, 0, key, 65, 0),
		       BAD_PARAM);
	check_violates(aclrtIpcMemGetExportKey(owned, LEN, key, 65, 2),
		       BAD_PARAM);
	check_violates(aclrtIpcMemSetImportPid(key, pids, 32), REFUSED);
	check_ok(aclrtIpcMemSetImportPid(key, pids, 31));
	check_fails(aclrtIpcMemImportByKey(&imported, "nonsense", 0), REFUSED);
}

static void act_as_exporter(struct channel *parent)
{
	int32_t pid;

	check_fails(receive_and_import(parent), REFUSED);
	check_ok(aclrtDeviceGetBareTgid(&pid));
	check_violates(aclrtIpcMemSetImportPid(key, &pid, 1), REFUSED);
	check_violates(rtIpcDestroyMemoryName(key), REFUSED);
}

Test(ipc, trap_18_only_the_exporter_trusts_and_destroys)
{
	struct channel *peer = peer_start("", 1, act_as_exporter);

	export(0);
	send_key(peer);
}

static void misuse_import(struct channel *parent)
{
	aclrtMemcpyBatchAttr attr = {.dstLoc.type =
					     ACL_MEM_LOCATION_TYPE_DEVICE};
	void *local = device_buffer(LEN, 0), *host = pinned_buffer(LEN, 0);
	size_t len = 8, start = 0, failed;

	check_ok(receive_and_import(parent));
	check_violates(aclrtMemcpy(local, 8, imported, 8, D2D), BAD_PARAM);
	check_violates(aclrtMemcpy(host, 8, imported, 8, D2H), BAD_PARAM);
	check_violates(aclrtMemcpyAsync(imported, 8, host, 8, H2D, NULL),
		       BAD_PARAM);
	check_violates(aclrtMemcpyAsync(local, 8, imported, 8,
					ACL_MEMCPY_DEFAULT, NULL),
		       BAD_PARAM);
	check_violates(aclrtMemcpyBatch(&imported, &len, &host, &len, 1, &attr,
					&start, 1, &failed),
		       BAD_PARAM);
	check_ok(copy_and_wait(local, imported, 8));
}

static void read_to_host(struct channel *parent)
{
	void *host = scratch(LEN);

	check_ok(receive_and_import(parent));
	check_ok(aclrtMemcpy(host, LEN, imported, LEN, D2H));
	check_pattern(host, LEN, 1);
}

Test(ipc, trap_19_only_another_device_is_limited)
{
	struct channel *across = peer_start("", 1, misuse_import);
	struct channel *beside = peer_start("", 0, read_to_host);

	share_with(across);
	send_key(beside);
}

static void import_twice(struct channel *parent)
{
	bool counted = !strstr(aclrtGetSocName(), "950");
	void *again;

	check_ok(receive_and_import(parent));
	check_ok(aclrtIpcMemImportByKey(&again, key, 0));
	check_eq(again == imported, counted);
	check_ok(aclrtIpcMemClose(key));
	check_device(again, LEN, 1);
	check_ok(aclrtIpcMemClose(key));
	check_ok(npu_sim_leaks());
	check_violates(aclrtIpcMemClose(key), REFUSED);
	check(strstr(aclGetRecentErrMsg(), "destroy"));
}

Test(ipc, trap_20_21_a2_counts_opens_and_one_close_more_destroys)
{
	share_with(peer_start("", 1, import_twice));
}

Test(ipc, trap_20_950_maps_again)
{
	configure("SOC=950");
	share_with(peer_start("", 1, import_twice));
}

static void outlast_the_owner(struct channel *parent)
{
	void *local = device_buffer(LEN, 0);

	check_ok(receive_and_import(parent));
	channel_barrier(parent);
	channel_barrier(parent);
	check_fails(copy_and_wait(local, imported, LEN), 507013);
	check_ok(aclrtIpcMemClose(key));
	check_fails(aclrtIpcMemImportByKey(&imported, key, 0), REFUSED);
}

Test(ipc, trap_21_the_exporter_closes_last)
{
	struct channel *peer = peer_start("", 1, outlast_the_owner);

	share_with(peer);
	channel_barrier(peer);
	check_violates(aclrtIpcMemClose(key), 0);
	check_ok(aclrtFree(owned));
	channel_barrier(peer);
}

Test(ipc, trap_22_an_import_dies_with_the_memory)
{
	struct channel *peer = peer_start("", 1, outlast_the_owner);

	share_with(peer);
	channel_barrier(peer);
	check_violates(aclrtFree(owned), 0);
	channel_barrier(peer);
}

static void export_and_wait(struct channel *parent)
{
	share_with(parent);
	pause();
}

Test(ipc, a_killed_exporter_fails_copies)
{
	struct channel *peer = peer_start("", 0, export_and_wait);

	check_ok(aclrtSetDevice(1));
	check_ok(receive_and_import(peer));
	child_kill(peer);
	check_fails(copy_and_wait(device_buffer(LEN, 0), imported, LEN),
		    507013);
	check_ok(aclrtIpcMemClose(key));
	check_fails(aclrtIpcMemImportByKey(&imported, key, 0), REFUSED);
}

static void import_and_wait(struct channel *parent)
{
	check_ok(receive_and_import(parent));
	channel_barrier(parent);
	pause();
}

Test(ipc, a_killed_importer_is_not_waited_for)
{
	struct channel *peer = peer_start("", 1, import_and_wait);

	share_with(peer);
	channel_barrier(peer);
	child_kill(peer);
	check_ok(aclrtIpcMemClose(key));
	check_ok(aclrtFree(owned));
}

static void meet_a_lost_device(struct channel *parent)
{
	check_ok(receive_and_import(parent));
	channel_barrier(parent);
	channel_barrier(parent);
	check_fails(copy_and_wait(device_buffer(8, 0), imported, 8), 507056);
}

Test(ipc, peers_see_a_lost_device)
{
	struct channel *peer = peer_start("", 1, meet_a_lost_device);

	share_with(peer);
	channel_barrier(peer);
	check_ok(npu_sim_lose_device(0));
	channel_barrier(peer);
}

/* Not dumpable, so that /proc does not show the memory to the peer. */
Test(ipc, works_unprivileged_and_without_proc)
{
	struct channel *peer;

	if (!geteuid() && setuid(NOBODY))
		cr_skip_test("no unprivileged user is mapped here");
	check_ok(prctl(PR_SET_DUMPABLE, 0));
	peer = peer_start("", 1, swap_contents);
	share_with(peer);
	finish_swap(peer);
	/* LeakSanitizer traces this process as it exits. */
	check_ok(prctl(PR_SET_DUMPABLE, 1));
}

static void swap_in_pod(struct channel *parent)
{
	send_pid(parent);
	channel_swap(parent, attribute(0, ACL_DEV_ATTR_SUPER_POD_DEVICE_ID));
	be_refused(parent);
	swap_contents(parent);
}

Test(ipc, a_pod_trusts_by_sdid)
{
	struct channel *peer;
	int32_t pid;
	aclrtServerPid server = {.pid = &pid, .num = 1};

	configure("SOC=a3 POD=1");
	peer = peer_start("SERVER=1", 0, swap_in_pod);
	pid = receive_pid(peer);
	server.sdid = channel_swap(peer, 0);
	export(0);
	check_ok(aclrtIpcMemSetImportPid(key, &pid, 1));
	send_key(peer);
	channel_barrier(peer);
	check_ok(aclrtIpcMemImportPidInterServer(key, &server, 1));
	send_key(peer);
	finish_swap(peer);
}

static void be_out_of_reach(struct channel *parent)
{
	check_fails(receive_and_import(parent), REFUSED);
	check(strstr(aclGetRecentErrMsg(), "super-pod"));
}

Test(ipc, servers_share_no_pod_unless_told)
{
	configure("SOC=a3");
	share_with(peer_start("SERVER=1", 0, be_out_of_reach));
}
