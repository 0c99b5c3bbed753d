/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Regions of device memory: exports, imports, and their ends. */
#include "ascend/transfer.h"
#include "support/process.h"
#include <signal.h>
#include <unistd.h>

#define LEN (2 * MIB)
#define KEY 7

SUITE(regions);

static uint64_t open_imports(void)
{
	return CALLS("aclrtIpcMemImportByKey") - CALLS("aclrtIpcMemClose");
}

RIG_TEST(regions, ten_thousand_in_four_allocations_cost_four_exports,
	 PROFILE_A2)
{
	enum {
		BLOCKS = 4,
		REGIONS = 10000,
		SIZE = 100
	};
	struct fid_mr **mrs = scratch(REGIONS * sizeof(*mrs));
	struct buffer *blocks[BLOCKS];

	for (size_t i = 0; i < BLOCKS; i++)
		blocks[i] = buffer_new(MEMORY_DEVICE, LEN);
	for (size_t i = 0; side.rank && i < REGIONS; i++)
		check_ok(fi_mr_reg(side.home.domain,
				   blocks[i % BLOCKS]->addr + i * SIZE, SIZE,
				   REMOTE_ACCESS, 0, i, 0, &mrs[i], NULL));
	buffer_fill(blocks[0], 0, SIZE, !side.rank);
	side_barrier();
	for (size_t i = 0; !side.rank && i < REGIONS; i += 7)
		check_ok(buffer_put_now(blocks[0], SIZE, i));
	side_barrier();
	check_eq(CALLS(side.rank ? "aclrtIpcMemGetExportKey" :
				   "aclrtIpcMemImportByKey"),
		 BLOCKS);
	for (size_t i = 0; side.rank && i < REGIONS; i++) {
		if (i % 7 == 0)
			buffer_check(blocks[i % BLOCKS], i * SIZE, SIZE, 1);
		check_ok(fi_close(&mrs[i]->fid));
	}
}

RIG_TEST(regions, imports_stay_within_a_bound, PROFILE_A3)
{
	enum {
		BLOCKS = 300,
		BOUND = 256
	};
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, LEN);

	for (size_t key = 0; side.rank && key < BLOCKS; key++)
		check_ok(buffer_register(buffer_new(MEMORY_DEVICE, LEN), key));
	side_barrier();
	for (size_t i = 0; !side.rank && i < BLOCKS + 10; i++) {
		check_ok(buffer_put_now(buffer, 64, i % BLOCKS));
		check(open_imports() <= BOUND);
	}
	check(side.rank || CALLS("aclrtIpcMemImportByKey") >= BLOCKS);
}

RIG_TEST(regions, closing_revokes_the_import_of_an_idle_peer, PROFILE_A2)
{
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, LEN);

	if (side.rank)
		check_ok(buffer_register(buffer, KEY));
	side_barrier();
	if (!side.rank) {
		check_ok(buffer_put_now(buffer, LEN, KEY));
		check_eq(open_imports(), 1);
		drive_nothing();
	}
	side_barrier();
	buffer_deregister(buffer);
	side_barrier();
	if (side.rank)
		return;
	check_eq(open_imports(), 0);
	check_eq(buffer_put_now(buffer, LEN, KEY), FI_ENOKEY);
}

RIG_TEST(regions, closing_gives_up_on_a_stopped_importer, PROFILE_950)
{
	pid_t other = (pid_t) channel_swap(side.other, (uint64_t) getpid());
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, LEN);

	if (side.rank)
		check_ok(buffer_register(buffer, KEY));
	side_barrier();
	if (!side.rank)
		check_ok(buffer_put_now(buffer, LEN, KEY));
	side_barrier();
	if (side.rank) {
		process_stop(other);
		buffer_deregister(buffer);
		check_ok(kill(other, SIGCONT));
		check_eq(log_count("did not give up its import"), 1);
		/* To destroy a key before its imports end is the lesser evil.
		 */
		side.violations = 1;
	}
	side_barrier();
	if (!side.rank)
		check_eq(buffer_put_now(buffer, LEN, KEY), FI_ENOKEY);
}

static void allocate_again_and_again(void)
{
	struct transfer transfer = {.memory = {MEMORY_DEVICE, MEMORY_DEVICE},
				    .len = MIB};
	struct buffer *buffer;
	char *first = NULL;

	for (unsigned int round = 0; round < 4 * VERB_ATOMIC; round++) {
		transfer.verb = round / 4;
		transfer.registered = round % 4 < 2;
		buffer = buffer_new(MEMORY_DEVICE, LEN);
		transfer_prepare(&transfer, buffer);
		check_ok(transfer_run(&transfer, buffer));
		check(!first || buffer->addr == first);
		first = buffer->addr;
		buffer_free(buffer);
	}
}

RIG_TEST(regions, a_reused_address_is_never_stale, PROFILE_A2)
{
	allocate_again_and_again();
}

RIG_TEST(regions, nor_across_a_superpod, PROFILE_A3, .apart = true,
	 .env = "NPU_SIM_POD=5")
{
	allocate_again_and_again();
}

static struct stats put_and_get(struct buffer *buffer)
{
	struct transfer transfer = {
		VERB_PUT, {MEMORY_DEVICE, MEMORY_DEVICE}, true, MIB, {0, 0}};

	transfer_prepare(&transfer, buffer);
	check_ok(transfer_run(&transfer, buffer));
	transfer.verb = VERB_GET;
	check_ok(transfer_run(&transfer, buffer));
	buffer_deregister(buffer);
	return side_disconnect();
}

#define NO_KEYS "NPU_SIM_UNSUPPORTED=aclrtIpcMemImportByKey,rtIpcOpenMemory"

RIG_TEST(regions, a_failed_import_tries_the_vmm_handle, PROFILE_A2,
	 .env = NO_KEYS)
{
	const aclrtPhysicalMemProp prop = {
		.memAttr = ACL_HBM_MEM_HUGE,
		.location = {(uint32_t) side.rank,
			     ACL_MEM_LOCATION_TYPE_DEVICE}};
	struct buffer buffer = {.memory = MEMORY_DEVICE, .len = LEN};
	aclrtDrvMemHandle handle;
	void *addr;

	check_ok(SIM(aclrtReserveMemAddress)(&addr, LEN, 0, NULL, 0));
	check_ok(SIM(aclrtMallocPhysical)(&handle, LEN, &prop, 0));
	check_ok(SIM(aclrtMapMem)(addr, LEN, 0, handle, 0));
	buffer.addr = addr;
	check_eq(put_and_get(&buffer).sdma, 2 * MIB);
	check(side.rank || CALLS("aclrtIpcMemImportByKey"));
	check_ok(SIM(aclrtUnmapMem)(addr));
	check_ok(SIM(aclrtFreePhysical)(handle));
	check_ok(SIM(aclrtReleaseMemAddress)(addr));
}

RIG_TEST(regions, without_a_handle_the_host_stages_and_says_so_once, PROFILE_A2,
	 .env = NO_KEYS)
{
	check_eq(put_and_get(buffer_new(MEMORY_DEVICE, LEN)).sdma, 0);
	check_eq(log_count("as it cannot be mapped"), !side.rank);
}

RIG_TEST(regions, the_pid_check_is_on_by_default, PROFILE_A2)
{
	check_eq(put_and_get(buffer_new(MEMORY_DEVICE, LEN)).sdma, 2 * MIB);
	check_eq(CALLS("aclrtIpcMemSetImportPid"), side.rank);
}

RIG_TEST(regions, the_pid_check_can_be_turned_off, PROFILE_A2,
	 .env = "FI_NPU_IPC_PID_CHECK=no")
{
	check_eq(put_and_get(buffer_new(MEMORY_DEVICE, LEN)).sdma, 2 * MIB);
	check_eq(CALLS("aclrtIpcMemSetImportPid"), 0);
}

RIG_TEST(regions, mem_alloc_gives_zeroed_device_memory, PROFILE_A3)
{
	struct buffer buffer = {.memory = MEMORY_DEVICE, .len = LEN};
	struct fi_npu_ops_domain *npu = side.home.npu;
	void *addr;

	check_ok(npu->mem_alloc(side.home.domain, LEN, FI_NPU_MEM_DEVICE,
				&addr));
	buffer.addr = addr;
	buffer_check(&buffer, 0, LEN, 0);
	check_eq(put_and_get(&buffer).sdma, 2 * MIB);
	check_ok(npu->mem_free(side.home.domain, addr));
}

RIG_TEST(regions, another_vendors_iface_is_refused, PROFILE_A2)
{
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, LEN);
	struct fi_mr_attr attr = {.mr_iov = &(struct iovec){buffer->addr, LEN},
				  .iov_count = 1,
				  .iface = FI_HMEM_CUDA};

	check_eq(fi_mr_regattr(side.home.domain, &attr, 0, &buffer->mr),
		 -FI_ENOSYS);
	check_eq(log_count("another vendor's"), 1);
}
