/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The provider follows the devices that the application takes, and when. */
#include "ascend/transfer.h"
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define LEN MIB
#define KEY 7

/* User ids 0 and 1 are in one mesh, and 2 and 3 in the other. */
#define TWO_MESHES "NPU_SIM_PHYSICAL_IDS=2,0,1,8,9,3,4,5"
#define ENABLE	   "FI_NPU_ENABLE=hccp,udma "

SUITE(devices);

static uint32_t open_devices(void)
{
	return SIM(npu_sim_open_devices)();
}

/* A message of each kind, a put and a get: 4 times LEN in all. */
static void exercise(struct buffer *buffer, enum memory theirs)
{
	static const struct {
		enum verb verb;
		bool registered;
	} steps[] = {{VERB_TAGGED, false},
		     {VERB_SEND, true},
		     {VERB_PUT, true},
		     {VERB_GET, false}};
	struct transfer transfer = {.len = LEN};

	transfer.memory[side.rank] = buffer->memory;
	transfer.memory[!side.rank] = theirs;
	for (size_t i = 0; i < LENGTH(steps); i++) {
		transfer.verb = steps[i].verb;
		transfer.registered = steps[i].registered;
		transfer_prepare(&transfer, buffer);
		check_ok(transfer_run(&transfer, buffer));
	}
	buffer_deregister(buffer);
}

static struct buffer *buffer_on(int device)
{
	side_set_device(device);
	return buffer_new(MEMORY_DEVICE, LEN + TRANSFER_SLACK);
}

static void exercise_host(void)
{
	exercise(buffer_new(MEMORY_HEAP, LEN + TRANSFER_SLACK), MEMORY_HEAP);
}

RIG_TEST(devices, host_traffic_leaves_the_runtime_alone, PROFILE_A2,
	 .late = true, .env = ENABLE)
{
	pid_t worker;
	int status;

	SIM(npu_sim_reset_counts)();
	exercise_host();
	check_eq(SIM(npu_sim_calls)(NULL), 0);
	check(!SIM(npu_sim_init_called)());
	check_eq(open_devices(), 0);

	worker = fork_safely();
	if (!worker)
		_exit(SIM(aclInit)(NULL) || SIM(aclrtSetDevice)(side.rank));
	check_eq(waitpid(worker, &status, 0), worker);
	check_eq(status, 0);
}

RIG_TEST(devices, warm_host_buffers_cost_no_call_beside_a_device, PROFILE_A2)
{
	exercise(buffer_on(side.rank), MEMORY_DEVICE);
	side_barrier();
	SIM(npu_sim_reset_counts)();
	exercise_host();
	check_eq(SIM(npu_sim_calls)(NULL), 0);
}

/* The peers have met before either has a device. */
static struct stats take_late(int first, int second)
{
	int mine = side.rank ? second : first;

	exercise_host();
	check_ok(SIM(aclInit)(NULL));
	exercise(buffer_on(mine), MEMORY_DEVICE);
	check_eq(open_devices(), 1U << mine);
	return side_disconnect();
}

#define TAKEN_LATE(name, first, second, engine, ...)                \
	RIG_TEST(devices, name, __VA_ARGS__, .late = true)          \
	{                                                           \
		check_eq(take_late(first, second).engine, 4 * LEN); \
	}

TAKEN_LATE(taken_late_on_a2, 2, 3, sdma, PROFILE_A2)
TAKEN_LATE(taken_late_on_950, 3, 1, sdma, PROFILE_950)
TAKEN_LATE(taken_late_on_an_old_release, 2, 3, sdma, PROFILE_OLD_RELEASE)
TAKEN_LATE(taken_late_in_a_superpod, 2, 3, sdma, PROFILE_A3, .apart = true,
	   .env = "NPU_SIM_POD=5")
TAKEN_LATE(taken_late_in_the_other_mesh, 2, 3, sdma, PROFILE_A2,
	   .env = TWO_MESHES)
TAKEN_LATE(taken_late_across_meshes_by_hccp, 1, 3, hccp, PROFILE_A2,
	   .env = ENABLE TWO_MESHES)
TAKEN_LATE(taken_late_across_servers_by_hccp, 2, 3, hccp, PROFILE_A2,
	   .apart = true, .env = ENABLE)
TAKEN_LATE(taken_late_across_servers_by_udma, 2, 3, udma, PROFILE_950,
	   .apart = true, .env = ENABLE)

RIG_TEST(devices, out_of_reach_are_staged, PROFILE_A2, .late = true,
	 .env = TWO_MESHES)
{
	check_eq(take_late(1, 3).sdma, 0);
}

static void *exercise_in_thread(void *buffer)
{
	node_drive(side.node, true);
	exercise(buffer, MEMORY_DEVICE);
	drive_nothing();
	return NULL;
}

static void init_with_default_device(void)
{
	char path[] = "/tmp/npu.XXXXXX";
	int fd = mkstemp(path);

	check(dprintf(fd, "{\"defaultDevice\": {\"default_device\": \"0\"}}") >
	      0);
	check_ok(close(fd));
	check_ok(SIM(aclInit)(path));
	check_ok(unlink(path));
}

RIG_TEST(devices, a_bare_thread_opens_no_default_device, PROFILE_A2,
	 .late = true)
{
	pthread_t thread;

	init_with_default_device();
	drive_nothing();
	check_ok(pthread_create(&thread, NULL, exercise_in_thread,
				buffer_on(2 + side.rank)));
	check_ok(pthread_join(thread, NULL));
	node_drive(side.node, true);
	check_eq(open_devices(), 1U << (2 + side.rank));
	check_eq(side_disconnect().sdma, 4 * LEN);
}

/* Rank 1's one region is read into two devices, and written from both at once.
 */
static struct stats use_two_devices(void)
{
	struct buffer *far =
		side.rank ? buffer_share(MEMORY_DEVICE, LEN, KEY) : NULL;
	struct node *node = side.node;
	struct buffer *near[2];
	struct iovec iov[2];

	if (far) {
		buffer_fill(far, 0, LEN, 1);
		side_barrier();
		side_barrier();
		buffer_check(far, 0, LEN / 2, 2);
		buffer_check(far, LEN / 2, LEN / 2, 3);
		return side_disconnect();
	}
	side_barrier();
	side_barrier();
	for (int i = 0; i < 2; i++) {
		near[i] = buffer_on(2 * i);
		post(fi_read(node->ep, near[i]->addr, LEN, NULL, node->peer, 0,
			     KEY, NULL));
		expect_done(node->tx_cq, NULL);
		buffer_check(near[i], 0, LEN, 1);
		buffer_fill(near[i], 0, LEN / 2, 2 + i);
		iov[i] = (struct iovec){near[i]->addr, LEN / 2};
	}
	post(fi_writev(node->ep, iov, NULL, 2, node->peer, 0, KEY, NULL));
	expect_done(node->tx_cq, NULL);
	side_barrier();
	return side_disconnect();
}

RIG_TEST(devices, two_share_a_peers_region_on_a2, PROFILE_A2)
{
	check_eq(use_two_devices().sdma, 3 * LEN);
}

RIG_TEST(devices, two_share_a_peers_region_on_950, PROFILE_950)
{
	check_eq(use_two_devices().sdma, 3 * LEN);
}

RIG_TEST(devices, two_share_a_peers_region_by_their_ports, PROFILE_A2,
	 .apart = true, .env = ENABLE)
{
	check_eq(use_two_devices().hccp, 3 * LEN);
}

RIG_TEST(devices, two_share_a_peers_region_that_one_cannot_reach, PROFILE_A2,
	 .env = TWO_MESHES)
{
	check(use_two_devices().sdma >= LEN);
}

RIG_TEST(devices, a_message_to_host_memory_opens_none, PROFILE_A2, .late = true)
{
	const struct transfer send = {
		VERB_SEND, {MEMORY_DEVICE, MEMORY_HEAP}, true, LEN, {0, 0}};
	struct buffer *buffer =
		side.rank ? buffer_new(MEMORY_HEAP, LEN + TRANSFER_SLACK) :
			    buffer_on(2);

	transfer_prepare(&send, buffer);
	check_ok(transfer_run(&send, buffer));
	check_eq(open_devices(), side.rank ? 0 : 1U << 2);
}

RIG_TEST(devices, a_put_from_host_memory_needs_no_target, PROFILE_A2,
	 .late = true)
{
	struct buffer *buffer =
		side.rank ? buffer_on(2) : buffer_new(MEMORY_HEAP, LEN);

	check_ok(buffer_register(buffer, KEY));
	buffer_fill(buffer, 0, LEN, !side.rank);
	if (side.rank)
		drive_nothing();
	side_barrier();
	if (!side.rank)
		check_ok(buffer_put_now(buffer, LEN, KEY));
	side_barrier();
	buffer_check(buffer, 0, LEN, 1);
	check(!SIM(npu_sim_init_called)());
}

RIG_TEST(devices, a_put_from_host_memory_finds_one_that_reaches, PROFILE_A2,
	 .late = true, .env = TWO_MESHES)
{
	struct buffer *buffer =
		side.rank ? buffer_on(3) : buffer_new(MEMORY_HEAP, LEN);

	check_ok(buffer_register(buffer, KEY));
	side_barrier();
	if (!side.rank) {
		side_set_device(0);
		check_ok(buffer_put_now(buffer, LEN, KEY));
	}
	side_barrier();
	buffer_fill(buffer, 0, LEN, !side.rank);
	if (side.rank)
		drive_nothing();
	side_barrier();
	if (!side.rank) {
		side_set_device(2);
		check_ok(buffer_put_now(buffer, LEN, KEY));
	}
	side_barrier();
	buffer_check(buffer, 0, LEN, 1);
}

static void load_the_runtime_late(void)
{
	char *home = strdup(getenv("ASCEND_HOME_PATH") ?: "");

	check_ok(unsetenv("ASCEND_HOME_PATH"));
	check_ok(side_open_domain());
	check(!strcmp(side.home.info->domain_attr->name, "host"));
	side_connect(OPTS(0));
	exercise_host();

	/* The variable is for SIM to load it by; the provider never sees it. */
	check_ok(setenv("ASCEND_HOME_PATH", home, 1));
	check_ok(SIM(aclInit)(NULL));
	check_ok(unsetenv("ASCEND_HOME_PATH"));
	free(home);
	exercise(buffer_on(2 + side.rank), MEMORY_DEVICE);
	check_eq(side_disconnect().sdma, 4 * LEN);
}

Test(devices, a_runtime_that_is_loaded_late_is_found)
{
	rig_run(RIG(PROFILE_A2, .late = true), load_the_runtime_late);
}

RIG_TEST(devices, the_runtime_may_end_first, PROFILE_A2)
{
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, LEN + TRANSFER_SLACK);

	exercise(buffer, MEMORY_DEVICE);
	buffer_free(buffer);
	check_ok(side.rank ? SIM(aclrtResetDeviceForce)(1) :
			     SIM(aclrtResetDevice)(0));
	check_ok(SIM(aclFinalize)());
	side.context = NULL;
	exercise_host();
	side_close();
	check_eq(open_devices(), 0);
}

RIG_TEST(devices, one_that_cannot_be_opened_gives_errors, PROFILE_A2)
{
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, LEN + TRANSFER_SLACK);
	struct node *node = side.node;

	SIM(npu_sim_fail_call)("aclrtCreateContext", 1, 0);
	check_eq(buffer_register(buffer, KEY), -FI_ENODEV);
	SIM(npu_sim_fail_call)("aclrtCreateContext", 1, 0);
	post(fi_send(node->ep, buffer->addr, 8, NULL, node->peer, buffer));
	expect_error(node->tx_cq, buffer, FI_ENODEV);
	check_eq(log_count("cannot open ascend"), 1);
	wait_until(!buffer_register(buffer, KEY));
	exercise(buffer, MEMORY_DEVICE);
}

/* MPICH's dynamic windows are such regions. */
RIG_TEST(devices, a_region_from_address_0_holds_both_kinds, PROFILE_A2)
{
	struct buffer *buffers[] = {buffer_new(MEMORY_HEAP, LEN),
				    buffer_new(MEMORY_DEVICE, LEN)};
	static const size_t lens[] = {8, LEN};
	struct node *node = side.node;
	struct fid_mr *mr;
	uint64_t addr;

	check_ok(fi_mr_reg(node->domain, NULL, SIZE_MAX, REMOTE_ACCESS, 0, KEY,
			   0, &mr, NULL));
	for (size_t i = 0; i < 4; i++) {
		buffer_fill(buffers[0], 0, lens[i / 2], side.rank ? 0 : i + 1);
		addr = channel_swap(side.other,
				    (uintptr_t) buffers[i % 2]->addr);
		if (!side.rank) {
			post(fi_write(node->ep, buffers[0]->addr, lens[i / 2],
				      NULL, node->peer, addr, KEY, NULL));
			expect_done(node->tx_cq, NULL);
		}
		side_barrier();
		buffer_check(buffers[side.rank ? i % 2 : 0], 0, lens[i / 2],
			     i + 1);
	}
	check_ok(fi_close(&mr->fid));
}

RIG_TEST(devices, nic_has_no_address_that_hwloc_lacks, PROFILE_A2,
	 .env = "HWLOC_SYNTHETIC=pu:2")
{
	check(!side.home.info->nic);
}

RIG_TEST(devices, pinned_memory_is_not_offered_to_the_kernel, PROFILE_A2)
{
	struct transfer transfer = {
		VERB_SEND, {MEMORY_HEAP, MEMORY_HEAP}, false, LEN, {0, 0}};
	struct buffer pinned = {.memory = MEMORY_HEAP,
				.len = LEN + TRANSFER_SLACK};

	check_ok(SIM(aclrtMallocHost)((void **) &pinned.addr, pinned.len));
	transfer_prepare(&transfer, &pinned);
	for (int i = 0; i < 20; i++)
		check_ok(transfer_run(&transfer, &pinned));
	check(!side.rank || !log_count("cannot pin"));
	transfer.verb = VERB_GET;
	transfer_prepare(&transfer, &pinned);
	check_ok(transfer_run(&transfer, &pinned));
	buffer_deregister(&pinned);
	check_ok(SIM(aclrtFreeHost)(pinned.addr));
}
