/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Device windows, and the contexts through which kernels see windows. */
#include "device/emulator.h"
#include "support/process.h"
#include "support/ranks.h"
#include <rdma/fi_ext_npu_kernel.h>
#include <stdio.h>

#define RANKS 3
#define GIB   (1024 * MIB)

SUITE(windows);

static struct {
	enum profile profile;
	bool two_servers; /* the last rank is on the second */
	bool two_containers; /* the last rank numbers the cards otherwise */
	void (*body)(void);
} setting;

static void run_rank(void)
{
	struct node *node;

	emulator_select(setting.profile);
	if (setting.two_servers) {
		setenv("NPU_SIM_SERVER", me.rank == RANKS - 1 ? "1" : "0", 1);
		setenv("NPU_SIM_POD", "5", 1);
	}
	if (setting.two_containers && me.rank == RANKS - 1)
		setenv("NPU_SIM_PHYSICAL_IDS", "7,5,6,4,3,2,1,0", 1);
	check_ok(SIM(aclInit)(NULL));
	check_ok(SIM(aclrtSetDevice)((int32_t) me.rank));
	node = node_open(OPTS(0));
	ranks_connect(node);
	setting.body();
	ranks_sync();
	node_close(node);
	emulator_check_clean();
}

#define ON(name, label, its_profile, apart)              \
	Test(windows, name##_on_##label)                 \
	{                                                \
		setting.profile = PROFILE_##its_profile; \
		setting.two_servers = apart;             \
		setting.body = name;                     \
		ranks_run(RANKS, NO_VICTIM, run_rank);   \
	}

static bool maps(uint32_t rank)
{
	return !setting.two_servers || setting.profile == PROFILE_A3 ||
	       (rank == RANKS - 1) == (me.rank == RANKS - 1);
}

static void parts_are_mapped_as_the_driver_allows(void)
{
	struct fi_npu_window *window = ranks_window(3 * MIB, FI_NPU_MEM_DEVICE);
	bool by_keys = getenv("NPU_SIM_UNSUPPORTED") || setting.two_containers;
	uint64_t engines;

	check_eq(CALLS("aclrtIpcMemImportByKey") > 0, by_keys);
	if (!by_keys && setting.profile == PROFILE_A3)
		check_eq(CALLS("aclrtMemImportFromShareableHandleV2"),
			 RANKS - 1);
	check_eq(window->stride,
		 getenv("NPU_SIM_MIXED_RESERVATIONS") ? GIB : 0);
	for (uint32_t rank = 0; rank < RANKS; rank++) {
		check_ok(me.npu->window_reach(window, rank, &engines));
		check_eq(engines,
			 maps(rank) ? FI_NPU_REACH_MTE | FI_NPU_REACH_SDMA : 0);
		check_eq(!!window->bases[rank], maps(rank));
	}
	ranks_check_window(window);
	ranks_close_window(window);
}

ON(parts_are_mapped_as_the_driver_allows, a2, A2, false)
ON(parts_are_mapped_as_the_driver_allows, two_a2, A2, true)
ON(parts_are_mapped_as_the_driver_allows, a_superpod, A3, true)
ON(parts_are_mapped_as_the_driver_allows, 950, 950, false)
ON(parts_are_mapped_as_the_driver_allows, an_old_release, OLD_RELEASE, false)

Test(windows, containers_that_number_cards_apart_use_keys)
{
	setting.two_containers = true;
	setting.body = parts_are_mapped_as_the_driver_allows;
	ranks_run(RANKS, NO_VICTIM, run_rank);
}

static uint64_t copies_for_a_message_from(void *buf)
{
	uint64_t before = CALLS("aclrtMemcpy") + CALLS("aclrtMemcpyAsync"), got;

	post(fi_recv(me.node->ep, &got, sizeof(got), NULL, FI_ADDR_UNSPEC,
		     &got));
	post(fi_send(me.node->ep, buf, sizeof(got), NULL, me.addrs[me.rank],
		     buf));
	expect_done(me.node->tx_cq, buf);
	expect_done(me.node->rx_cq, &got);
	return CALLS("aclrtMemcpy") + CALLS("aclrtMemcpyAsync") - before;
}

static void a_host_windows_addresses_may_pass_to_the_driver(void)
{
	aclrtPhysicalMemProp prop = {
		.memAttr = ACL_HBM_MEM_HUGE,
		.location = {me.rank, ACL_MEM_LOCATION_TYPE_DEVICE}};
	struct fi_npu_window *window = ranks_window(MIB, 0);
	void *part = window->bases[1], *addr;
	aclrtDrvMemHandle handle;

	check_eq(copies_for_a_message_from(part), 0);
	check(!me.npu->mem_never_device(part));
	ranks_close_window(window);
	check_ok(SIM(aclrtReserveMemAddress)(&addr, GIB, 0, part, 0));
	check(addr == part);
	check_ok(SIM(aclrtMallocPhysical)(&handle, 2 * MIB, &prop, 0));
	check_ok(SIM(aclrtMapMem)(addr, 2 * MIB, 0, handle, 0));
	check(copies_for_a_message_from(part));
	check_ok(SIM(aclrtUnmapMem)(addr));
	check_ok(SIM(aclrtFreePhysical)(handle));
	check_ok(SIM(aclrtReleaseMemAddress)(addr));
}

ON(a_host_windows_addresses_may_pass_to_the_driver, a2, A2, false)

static void run_with(enum profile profile, const char *name, const char *value)
{
	check_ok(setenv(name, value, 1));
	setting.profile = profile;
	setting.body = parts_are_mapped_as_the_driver_allows;
	ranks_run(RANKS, NO_VICTIM, run_rank);
}

Test(windows, one_reservation_holds_all_parts_where_it_may)
{
	run_with(PROFILE_950, "NPU_SIM_MIXED_RESERVATIONS", "1");
}

Test(windows, keys_stand_in_for_vmm)
{
	run_with(PROFILE_A2, "NPU_SIM_UNSUPPORTED", "aclrtMallocPhysical");
}

static void launch(struct fi_npu_context *context, uint64_t value)
{
	aclrtFuncHandle function;
	aclrtBinHandle binary;
	void *args;

	check_ok(me.npu->context_write(context,
				       FI_NPU_CONTEXT_DATA_SIZE - sizeof(value),
				       &value, sizeof(value)));
	check_ok(SIM(aclrtMalloc)(&args, sizeof(args),
				  ACL_MEM_MALLOC_HUGE_FIRST));
	check_ok(SIM(npu_sim_poke)(args, &context->addr, sizeof(args)));
	check_ok(SIM(aclrtBinaryLoadFromFile)(
		BUILDDIR "/tests/ascend/.libs/kernels.so", NULL, &binary));
	check_ok(SIM(aclrtBinaryGetFunction)(binary, "greet_all", &function));
	check_ok(SIM(aclrtLaunchKernel)(function, RANKS, args, sizeof(args),
					NULL));
	check_ok(SIM(aclrtSynchronizeStream)(NULL));
	check_ok(SIM(aclrtBinaryUnLoad)(binary));
	check_ok(SIM(aclrtFree)(args));
	ranks_sync();
}

static void a_kernel_writes_to_every_peer(void)
{
	struct fi_npu_window *device = ranks_window(MIB, FI_NPU_MEM_DEVICE),
			     *host = ranks_window(MIB, 0);
	const uint64_t *on_host = host->bases[me.rank];
	struct fi_npu_context *context;
	uint64_t words[RANKS];

	check_eq(me.npu->context_open(host, device, &context), -FI_EINVAL);
	check_ok(me.npu->context_open(device, host, &context));
	check_eq(me.npu->context_write(context, FI_NPU_CONTEXT_DATA_SIZE, words,
				       1),
		 -FI_EMSGSIZE);
	check_eq(me.npu->window_close(device, 0), -FI_EBUSY);
	for (uint64_t round = 1; round <= 2; round++) {
		launch(context, round * 100 + me.rank);
		check_ok(SIM(npu_sim_peek)(words, device->bases[me.rank],
					   sizeof(words)));
		for (uint32_t rank = 0; rank < RANKS; rank++) {
			check_eq(on_host[rank], round * 100 + rank);
			/* By the second round, rank 0 has removed rank 1. */
			check_eq(words[rank],
				 (me.rank == 1 && !rank ? 1 : round) * 100 +
					 rank);
		}
		if (!me.rank && round == 1)
			check_ok(me.npu->window_remove(device, 1));
		ranks_sync();
	}
	check_ok(me.npu->context_close(context));
	ranks_close_window(host);
	ranks_close_window(device);
}

ON(a_kernel_writes_to_every_peer, a2, A2, false)
ON(a_kernel_writes_to_every_peer, a_superpod, A3, true)
ON(a_kernel_writes_to_every_peer, 950, 950, false)

static void hundreds_live_at_once_and_leave_nothing(void)
{
	enum {
		COUNT = 511
	};
	struct fi_npu_window *windows[COUNT];
	struct usage usage = ranks_usage_when_warm(FI_NPU_MEM_DEVICE);
	uint64_t bytes = SIM(npu_sim_device_bytes)();

	for (size_t i = 0; i < COUNT; i++)
		windows[i] = ranks_window(4 * KIB, FI_NPU_MEM_DEVICE);
	ranks_check_window(windows[0]);
	ranks_check_window(windows[COUNT - 1]);
	for (size_t i = 0; i < COUNT; i++)
		ranks_close_window(windows[i * 2 % COUNT]);
	ranks_sync();
	check_eq(SIM(npu_sim_device_bytes)(), bytes);
	expect_usage_within(usage);
}

ON(hundreds_live_at_once_and_leave_nothing, a3, A3, false)

static void a_part_whose_owner_has_left_is_out_of_reach(void)
{
	struct fi_npu_window *window = ranks_window(MIB, FI_NPU_MEM_DEVICE);
	uint64_t engines;

	if (me.rank == 1)
		check_eq(me.npu->window_close(window, 0), -FI_ETIMEDOUT);
	ranks_sync();
	if (me.rank == 1)
		return;
	check_ok(me.npu->window_reach(window, 1, &engines));
	check_eq(engines, 0);
	check(me.npu->window_close(window, patience_ms()) < 0);
}

ON(a_part_whose_owner_has_left_is_out_of_reach, a2, A2, false)

static void any_vendor_call_may_fail(void)
{
	struct fi_npu_window_attr attr =
		ranks_window_attr(MIB, FI_NPU_MEM_DEVICE);
	struct fi_npu_window *window;

	for (uint64_t nth = 1; nth <= 120; nth++) {
		note("call %llu", (unsigned long long) nth);
		if (me.rank == 1)
			SIM(npu_sim_fail_call)(NULL, nth, 0);
		if (!ranks_try_window(attr, patience_ms(), &window))
			ranks_close_window(window);
		SIM(npu_sim_fail_call)(NULL, 0, 0);
		ranks_sync();
	}
	/* The last rounds went past the last call. */
	check(me.rank != 1 ||
	      (SIM(npu_sim_injected)() > 20 && SIM(npu_sim_injected)() < 120));
}

ON(any_vendor_call_may_fail, a2, A2, false)
