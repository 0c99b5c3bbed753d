/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory made of many VMM handles, as PyTorch's expandable segments are. */
#include "ascend/transfer.h"

#define BLOCK  (2 * MIB)
#define BLOCKS 70 /* more than one revocation names */
#define KEY    7

SUITE(blocks);

static char *pool;
static aclrtDrvMemHandle handles[BLOCKS];

static void map_block(size_t i)
{
	aclrtPhysicalMemProp prop = {.memAttr = ACL_HBM_MEM_HUGE,
				     .location.type =
					     ACL_MEM_LOCATION_TYPE_DEVICE};
	int32_t device;

	check_ok(SIM(aclrtGetDevice)(&device));
	prop.location.id = (uint32_t) device;
	check_ok(SIM(aclrtMallocPhysical)(&handles[i], BLOCK, &prop, 0));
	check_ok(SIM(aclrtMapMem)(pool + i * BLOCK, BLOCK, 0, handles[i], 0));
}

static void unmap_block(size_t i)
{
	check_ok(SIM(aclrtUnmapMem)(pool + i * BLOCK));
	check_ok(SIM(aclrtFreePhysical)(handles[i]));
}

static void pool_open(size_t count)
{
	check_ok(SIM(aclrtReserveMemAddress)((void **) &pool, BLOCKS * BLOCK, 0,
					     NULL, 0));
	for (size_t i = 0; i < count; i++)
		map_block(i);
}

/* The memory must come back, though the domain stays open. */
static void pool_close(size_t count)
{
	uint64_t before = SIM(npu_sim_device_bytes)();

	side_barrier();
	for (size_t i = 0; i < count; i++)
		unmap_block(i);
	check_ok(SIM(aclrtReleaseMemAddress)(pool));
	check_eq(before - SIM(npu_sim_device_bytes)(), count * BLOCK);
}

static struct buffer tensor_at(size_t offset, size_t len)
{
	return (struct buffer){
		.memory = MEMORY_DEVICE, .addr = pool + offset, .len = len};
}

/* Three times len, in a tensor that starts within a block. */
static void exercise(size_t len)
{
	static const enum verb verbs[] = {VERB_PUT, VERB_GET, VERB_SEND};
	struct buffer tensor = tensor_at(MIB + 512, len + TRANSFER_SLACK);
	struct transfer transfer = {.memory = {MEMORY_DEVICE, MEMORY_DEVICE},
				    .registered = true,
				    .len = len};

	for (size_t i = 0; i < LENGTH(verbs); i++) {
		transfer.verb = verbs[i];
		transfer_prepare(&transfer, &tensor);
		check_ok(transfer_run(&transfer, &tensor));
	}
	buffer_deregister(&tensor);
	side_barrier();
}

static void go_by_sdma_again_and_again(void)
{
	const size_t len = 3 * BLOCK;

	pool_open(5);
	exercise(len);
	exercise(len);
	/* The new handle may well have the old one's address. */
	unmap_block(1);
	map_block(1);
	exercise(len);
	pool_close(5);
	check_eq(SIM(npu_sim_bytes)(NPU_SIM_HOST_TO_DEVICE), 0);
	check_eq(side_disconnect().sdma, 9 * len);
}

/* Closing one region must leave the block that it shares, and free the rest. */
static void may_be_shared_by_regions(void)
{
	struct buffer low, high;

	pool_open(3);
	low = tensor_at(0, BLOCK + MIB);
	high = tensor_at(BLOCK + MIB, BLOCK + MIB);
	check_ok(buffer_register(&low, KEY));
	check_ok(buffer_register(&high, KEY + 1));
	buffer_fill(&low, 0, low.len, !side.rank);
	side_barrier();
	if (!side.rank) {
		check_ok(buffer_put_now(&low, low.len, KEY));
		check_ok(buffer_put_now(&low, low.len, KEY + 1));
		buffer_fill(&high, 0, high.len, 2);
	}
	side_barrier();
	buffer_check(&low, 0, low.len, 1);
	buffer_deregister(&low);
	unmap_block(0);
	map_block(0);
	side_barrier();
	if (!side.rank) {
		check_eq(buffer_put_now(&high, high.len, KEY), FI_ENOKEY);
		check_ok(buffer_put_now(&high, high.len, KEY + 1));
	}
	side_barrier();
	buffer_check(&high, 0, high.len, 2);
	buffer_deregister(&high);
	pool_close(3);
	check_eq(side_disconnect().sdma, 3 * low.len);
}

static void are_all_given_back(void)
{
	struct node *node = side.node;
	struct buffer all;

	pool_open(BLOCKS);
	all = tensor_at(0, BLOCKS * BLOCK);
	check_ok(buffer_register(&all, KEY));
	side_barrier();
	for (size_t i = 1; !side.rank && i < BLOCKS; i++) {
		buffer_fill(&all, i * BLOCK - KIB, 2 * KIB, i);
		post(buffer_put(&all, i * BLOCK - KIB, 2 * KIB, KEY));
	}
	for (size_t i = 1; !side.rank && i < BLOCKS; i++)
		expect_done(node->tx_cq, &all);
	side_barrier();
	for (size_t i = 1; i < BLOCKS; i++)
		buffer_check(&all, i * BLOCK - KIB, 2 * KIB, i);
	buffer_deregister(&all);
	pool_close(BLOCKS);
	check_eq(side_disconnect().sdma, (BLOCKS - 1) * 2 * KIB);
}

#define ON(name, label, ...)                             \
	RIG_TEST(blocks, name##_on_##label, __VA_ARGS__) \
	{                                                \
		name();                                  \
	}
#define ON_EACH_SOC(name)                               \
	ON(name, a2, PROFILE_A2)                        \
	ON(name, a3, PROFILE_A3)                        \
	ON(name, a_superpod, PROFILE_A3, .apart = true, \
	   .env = "NPU_SIM_POD=5")                      \
	ON(name, 950, PROFILE_950)

ON_EACH_SOC(go_by_sdma_again_and_again)
ON_EACH_SOC(may_be_shared_by_regions)
ON_EACH_SOC(are_all_given_back)

RIG_TEST(blocks, can_be_unmapped_until_a_peer_needs_them, PROFILE_A2)
{
	struct fid_mr *mr;

	pool_open(2);
	check_ok(fi_mr_reg(side.home.domain, pool, BLOCK, FI_SEND | FI_RECV, 0,
			   0, 0, &mr, NULL));
	unmap_block(0);
	map_block(0);
	check_ok(fi_close(&mr->fid));
	pool_close(2);
	check_eq(SIM(npu_sim_calls)("aclrtIpcMemGetExportKey"), 0);
}

/* On a 950 the receiver's import does not keep the old block mapped. */
RIG_TEST(blocks, a_message_comes_from_the_one_that_is_mapped_now, PROFILE_950)
{
	const struct transfer send = {
		VERB_SEND, {MEMORY_DEVICE, MEMORY_DEVICE}, true, BLOCK, {0, 0}};
	struct buffer tensor;

	pool_open(2);
	tensor = tensor_at(0, 2 * BLOCK);
	transfer_prepare(&send, &tensor);
	for (size_t i = 0; i < 2; i++) {
		check_ok(transfer_run(&send, &tensor));
		unmap_block(i);
		map_block(i);
	}
	check_ok(transfer_run(&send, &tensor));
	buffer_deregister(&tensor);
	pool_close(2);
}

/* Each rank sees the other's card, but under another logical id. */
RIG_TEST(blocks, are_not_imported_by_handle_where_cards_are_numbered_apart,
	 PROFILE_A2,
	 .env = "NPU_SIM_UNSUPPORTED=aclrtIpcMemImportByKey,rtIpcOpenMemory",
	 .env_of = {"NPU_SIM_PHYSICAL_IDS=0,1,3,2,4",
		    "NPU_SIM_PHYSICAL_IDS=0,3,2,1,4"})
{
	pool_open(1);
	exercise(MIB / 2);
	pool_close(1);
	check_eq(SIM(npu_sim_calls)("aclrtMemImportFromShareableHandle"), 0);
}
