/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Signals and host pools: accesses whose target, rank 1, makes no progress. */
#include "ascend/rig.h"

#define BLOCK	 (16 * KIB)
#define BLOCKS	 40
#define LEN	 (BLOCKS * BLOCK)
#define WORDS	 600
#define KEY	 7
#define FLAG_KEY 8

#define ENABLE "FI_NPU_ENABLE=hccp,udma"

SUITE(passive);

static ssize_t try_write(void *buf, size_t len, void *desc, uint64_t addr,
			 uint64_t key, uint64_t flags)
{
	const struct fi_msg_rma msg = {&(struct iovec){buf, len},
				       &desc,
				       1,
				       side.node->peer,
				       &(struct fi_rma_iov){addr, len, key},
				       1,
				       NULL,
				       0};

	return fi_writemsg(side.node->ep, &msg, flags | FI_COMPLETION);
}

#define write_msg(...) post(try_write(__VA_ARGS__))

static void expect_some(size_t count)
{
	while (count--)
		expect_done(side.node->tx_cq, NULL);
}

static uint64_t word_in(const struct buffer *buffer, size_t offset)
{
	uint64_t word;

	buffer_load(buffer, offset, &word, sizeof(word));
	return word;
}

static void go_passive(void)
{
	side_barrier();
	if (side.rank)
		drive_nothing();
	side_barrier();
}

/* The target watches the flag as a kernel would. Every other signal is an
 * inject, and the initiator reads each one back. */
static void signal_after_data(void)
{
	struct buffer *data = buffer_share(MEMORY_DEVICE, LEN, KEY),
		      *flag = buffer_share(MEMORY_DEVICE, 4 * KIB, FLAG_KEY);
	uint64_t seen;

	buffer_fill(flag, 0, flag->len, 0);
	go_passive();
	for (uint64_t round = 1; round <= 4; round++) {
		if (side.rank) {
			wait_until(word_in(flag, 8) == round);
			buffer_check(data, 0, LEN, round);
			side_barrier();
			continue;
		}
		buffer_fill(data, 0, LEN, round);
		for (size_t i = BLOCKS; i--;)
			write_msg(data->addr + i * BLOCK, BLOCK, data->desc,
				  i * BLOCK, KEY, FI_MORE);
		write_msg(&round, 8, NULL, 8, FLAG_KEY,
			  FI_FENCE | (round % 2 ? 0 : FI_INJECT));
		expect_some(BLOCKS + 1);
		post(fi_read(side.node->ep, &seen, 8, NULL, side.node->peer, 8,
			     FLAG_KEY, NULL));
		expect_some(1);
		check_eq(seen, round);
		side_barrier();
	}
	check_eq(word_in(flag, 0) | word_in(flag, 16), 0);
}

#define SIGNAL(name, ...)                                                \
	RIG_TEST(passive, a_signal_follows_its_data_##name, __VA_ARGS__) \
	{                                                                \
		signal_after_data();                                     \
	}

SIGNAL(by_sdma, PROFILE_A2, .env = "NPU_SIM_DELAY_US=200")
SIGNAL(in_a_superpod, PROFILE_A3, .apart = true, .env = "NPU_SIM_POD=5")
SIGNAL(by_hccp, PROFILE_A2, PORTS)
SIGNAL(by_borrowed_hccp, PROFILE_A2, .apart = true,
       .env = ENABLE " NPU_SIM_HCCL=1")
SIGNAL(by_udma, PROFILE_950, PORTS)
SIGNAL(between_meshes, PROFILE_A2,
       .env = ENABLE " NPU_SIM_PHYSICAL_IDS=0,7,8,1,2,3,4,5")

/* The signal must not leave while the data is stuck. */
RIG_TEST(passive, a_signal_waits_for_its_data, PROFILE_A2, PORTS)
{
	struct buffer *data = buffer_share(MEMORY_DEVICE, LEN, KEY);
	uint64_t one = 1;

	go_passive();
	if (!side.rank) {
		check_ok(buffer_put_now(data, LEN, KEY));
		SIM(npu_sim_hold_network)(true);
		SIM(npu_sim_reset_counts)();
		write_msg(data->addr, BLOCK, data->desc, 0, KEY, FI_MORE);
		check_eq(try_write(&one, 8, NULL, BLOCK, KEY,
				   FI_FENCE | FI_INJECT),
			 -FI_EAGAIN);
		check_ok(try_write(&one, 8, NULL, BLOCK, KEY, FI_FENCE));
		expect_quiet(side.node->tx_cq);
		check_eq(SIM(npu_sim_calls)("RaSendWrV2"), 1);
		SIM(npu_sim_hold_network)(false);
		expect_some(2);
	}
	side_barrier();
	check(!side.rank || word_in(data, BLOCK) == 1);
}

RIG_TEST(passive, injects_need_no_further_call, PROFILE_A2, PORTS)
{
	struct buffer *flags = buffer_share(MEMORY_DEVICE, 4 * KIB, KEY);

	go_passive();
	if (!side.rank) {
		check_ok(buffer_put_now(flags, 8, KEY));
		drive_nothing();
		SIM(npu_sim_hold_network)(true);
		for (uint64_t i = 1; i <= 3; i++)
			check_ok(fi_inject_write(side.node->ep, &i, 8,
						 side.node->peer, 8 * i, KEY));
		SIM(npu_sim_hold_network)(false);
	}
	for (uint64_t i = 1; side.rank && i <= 3; i++)
		wait_until(word_in(flags, 8 * i) == i);
	side_barrier();
}

/* More short accesses than the port has bounce buffers. */
RIG_TEST(passive, many_words_go_by_a_port, PROFILE_950, PORTS)
{
	struct buffer *flags = buffer_share(MEMORY_DEVICE, 8 * WORDS, KEY);
	static uint64_t seen[WORDS];

	go_passive();
	for (uint64_t i = 0; !side.rank && i < WORDS; i++)
		write_msg(&(uint64_t){~i}, 8, NULL, 8 * i, KEY,
			  FI_INJECT | FI_MORE);
	expect_some(side.rank ? 0 : WORDS);
	for (size_t i = 0; !side.rank && i < WORDS; i++)
		post(fi_read(side.node->ep, &seen[i], 8, NULL, side.node->peer,
			     8 * i, KEY, NULL));
	expect_some(side.rank ? 0 : WORDS);
	side_barrier();
	for (size_t i = 0; i < WORDS; i++)
		check_eq(side.rank ? word_in(flags, 8 * i) : seen[i], ~i);
}

/* Two regions of one allocation. They share a page unless the second's offset
 * is a multiple of it. */
static void use_a_pool(size_t second, bool is_passive)
{
	struct buffer *data = buffer_share(MEMORY_DEVICE, LEN, KEY);
	struct fid_mr *mrs[2];
	char *pool;

	check_ok(SIM(aclrtMallocHost)((void **) &pool, second + LEN));
	for (size_t i = 0; i < 2; i++)
		check_ok(fi_mr_reg(side.home.domain, pool + i * second,
				   i ? LEN : second, REMOTE_ACCESS, 0,
				   KEY + 1 + i, 0, &mrs[i], NULL));
	fill(pool, BLOCK, 2);
	buffer_fill(data, 0, LEN, 1);
	if (is_passive)
		go_passive();
	side_barrier();
	if (!side.rank) {
		for (size_t i = 0; i < BLOCKS; i++)
			write_msg(data->addr + i * BLOCK, BLOCK, data->desc,
				  i * BLOCK, KEY + 2, FI_MORE);
		expect_some(BLOCKS);
		post(fi_read(side.node->ep, data->addr, BLOCK, data->desc,
			     side.node->peer, 0, KEY + 1, NULL));
		expect_some(1);
		buffer_check(data, 0, BLOCK, 2);
	}
	side_barrier();
	if (side.rank)
		check_pattern(pool + second, LEN, 1);
	for (size_t i = 0; i < 2; i++)
		check_ok(fi_close(&mrs[i]->fid));
	check_ok(SIM(aclrtFreeHost)(pool));
	node_drive(side.node, true);
	side_barrier();
	if (!side.rank)
		check_eq(buffer_put_now(data, BLOCK, KEY + 2), FI_ENOKEY);
	side_barrier();
}

RIG_TEST(passive, a_pinned_pool_by_hccp, PROFILE_A2, PORTS)
{
	use_a_pool(BLOCK + 64, true);
}

RIG_TEST(passive, a_pinned_pool_by_udma, PROFILE_950, PORTS)
{
	use_a_pool(BLOCK, true);
}

RIG_TEST(passive, a_pinned_pool_on_an_old_driver, PROFILE_OLD_DRIVER, PORTS)
{
	use_a_pool(BLOCK, true);
}

RIG_TEST(passive, a_pinned_pool_on_one_server, PROFILE_A3, .env = ENABLE)
{
	use_a_pool(BLOCK, true);
}

/* The driver would refuse to map the allocation for the second device too. */
RIG_TEST(passive, a_pool_stays_with_its_first_device, PROFILE_A2, PORTS)
{
	struct buffer *data = buffer_share(MEMORY_DEVICE, BLOCK, KEY);
	struct buffer halves[2];
	char *pool;

	check_ok(SIM(aclrtMallocHost)((void **) &pool, 2 * BLOCK));
	buffer_fill(data, 0, BLOCK, 1);
	go_passive();
	for (size_t i = 0; i < 2; i++) {
		halves[i] = (struct buffer){.memory = MEMORY_HEAP,
					    .addr = pool + i * BLOCK,
					    .len = BLOCK};
		check_ok(buffer_register(&halves[i], KEY + 1 + i));
		side_barrier();
		if (!side.rank)
			check_ok(buffer_put_now(data, BLOCK, KEY + 1 + i));
		side_barrier();
		side_set_device(2 + side.rank);
		buffer_share(MEMORY_DEVICE, BLOCK, KEY + 3 + i);
	}
	for (size_t i = 0; i < 2; i++) {
		if (side.rank)
			buffer_check(&halves[i], 0, BLOCK, 1);
		buffer_deregister(&halves[i]);
	}
	check_ok(SIM(aclrtFreeHost)(pool));
}

/* The first region's mapping outlives it for the second's sake. Other pages may
 * lie under the rest of it by the time of the third. */
RIG_TEST(passive, a_closed_regions_mapping_serves_no_new_one, PROFILE_A2, PORTS,
	 .keeps_pages = true)
{
	struct buffer *data = buffer_share(MEMORY_DEVICE, BLOCK, KEY);
	char *pages = buffer_new(MEMORY_HEAP, 2 * BLOCK)->addr;
	struct buffer regions[] = {
		{.memory = MEMORY_HEAP, .addr = pages, .len = 2 * BLOCK},
		{.memory = MEMORY_HEAP, .addr = pages, .len = BLOCK},
		{.memory = MEMORY_HEAP, .addr = pages + BLOCK, .len = BLOCK},
	};

	for (size_t i = 0; i < LENGTH(regions); i++) {
		if (i == 2)
			buffer_deregister(&regions[0]);
		buffer_fill(data, 0, BLOCK, i + 1);
		check_ok(buffer_register(&regions[i], KEY + 1 + i));
		side_barrier();
		if (!side.rank)
			check_ok(buffer_put_now(data, BLOCK, KEY + 1 + i));
		side_barrier();
		if (side.rank)
			buffer_check(&regions[i], 0, BLOCK, i + 1);
	}
	buffer_deregister(&regions[1]);
	buffer_deregister(&regions[2]);
	check_eq(side_disconnect().hccp,
		 rig_maps_any_page(side.rig) ? 2 * BLOCK : 0);
}

RIG_TEST(passive, udma_opens_no_bytes_before_a_region, PROFILE_950, PORTS)
{
	use_a_pool(BLOCK + 64, false);
	check_eq(side_cost("fallback.no_port_alias") > 0, side.rank);
}

RIG_TEST(passive, without_a_port_a_pinned_pool_needs_its_owner, PROFILE_A2)
{
	use_a_pool(BLOCK, false);
	check_eq(side_cost("fallback.unreached_host_memory") > 0, !side.rank);
}

RIG_TEST(passive, a_pool_from_mem_alloc_needs_no_port, PROFILE_A2)
{
	struct buffer *buffer = buffer_share(
		side.rank ? MEMORY_MAPPED : MEMORY_DEVICE, LEN, KEY);

	buffer_fill(buffer, 0, LEN, !side.rank);
	go_passive();
	if (!side.rank)
		check_ok(buffer_put_now(buffer, LEN, KEY));
	side_barrier();
	buffer_check(buffer, 0, LEN, 1);
}
