/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What SDMA costs, reaches and reports, as a program sees it. */
#include "ascend/transfer.h"
#include <stdio.h>

#define LEN MIB
#define KEY 7

SUITE(sdma);

RIG_TEST(sdma, domains_start_with_the_threads_device, PROFILE_A2)
{
	struct fi_info *hints = hints_for(ALL_CAPS), *list;
	size_t count = 0;
	char name[16];

	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list));
	snprintf(name, sizeof(name), "ascend%d", side.rank);
	check(!strcmp(list->domain_attr->name, name));
	for (struct fi_info *info = list; info; info = info->next)
		count++;
	check_eq(count, DEVICE_COUNT);
	fi_freeinfo(list);
	fi_freeinfo(hints);
}

#define REACH(name, reach, ...)                \
	RIG_TEST(sdma, name, __VA_ARGS__)      \
	{                                      \
		check_eq(side_reach(), reach); \
	}

REACH(reaches_in_a_server, FI_NPU_REACH_MTE | FI_NPU_REACH_SDMA, PROFILE_A2)
REACH(stops_at_a_mesh, FI_NPU_REACH_MTE, PROFILE_A2,
      .env = "NPU_SIM_PHYSICAL_IDS=0,7,8,1,2,3,4,5")
REACH(reaches_in_a_superpod, FI_NPU_REACH_MTE | FI_NPU_REACH_SDMA, PROFILE_A3,
      .apart = true, .env = "NPU_SIM_POD=5")
REACH(stops_at_a_superpod, 0, PROFILE_A3, .apart = true,
      .env_of = {"NPU_SIM_POD=5", "NPU_SIM_POD=6"})

RIG_TEST(sdma, a_warm_put_is_one_copy_and_one_event, PROFILE_A2)
{
	/* All that may be called besides. */
	static const char *const free_of_charge[] = {"aclrtGetCurrentContext",
						     "aclrtSetCurrentContext",
						     "aclrtQueryEventStatus"};
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);
	uint64_t others;

	if (side.rank)
		return;
	check_ok(buffer_put_now(buffer, LEN, KEY));
	SIM(npu_sim_reset_counts)();
	check_ok(buffer_put_now(buffer, LEN, KEY));
	buffer->desc = NULL;
	check_ok(buffer_put_now(buffer, LEN, KEY));
	check_eq(SIM(npu_sim_calls)("aclrtMemcpyAsync"), 2);
	check_eq(SIM(npu_sim_calls)("aclrtRecordEvent"), 2);
	others = SIM(npu_sim_calls)(NULL) - 4;
	for (size_t i = 0; i < LENGTH(free_of_charge); i++)
		others -= SIM(npu_sim_calls)(free_of_charge[i]);
	check_eq(others, 0);
}

/* An inject has no descriptor, and a region for messages has no key. */
RIG_TEST(sdma, a_registered_buffer_needs_no_query_until_it_closes, PROFILE_A2)
{
	const char *query = "aclrtPointerGetAttributes";
	struct node *node = side.node;
	char *buf = buffer_new(MEMORY_DEVICE, 8)->addr;
	struct fid_mr *mr;

	check_ok(fi_mr_reg(node->domain, buf, 8, FI_SEND, 0, 0, 0, &mr, NULL));
	SIM(npu_sim_reset_counts)();
	for (int i = 0; i < 2; i++)
		post(fi_inject(node->ep, buf, 8, node->peer));
	check_eq(SIM(npu_sim_calls)(query), 0);
	check_ok(fi_close(&mr->fid));
	post(fi_inject(node->ep, buf, 8, node->peer));
	check(SIM(npu_sim_calls)(query) > 0);
	side_barrier();
}

RIG_TEST(sdma, a_poll_is_one_call, PROFILE_A2)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);

	if (side.rank)
		return;
	check_ok(buffer_put_now(buffer, LEN, KEY));
	SIM(npu_sim_hold_streams)(true);
	check_ok(buffer_put(buffer, 0, LEN, KEY));
	SIM(npu_sim_reset_counts)();
	expect_quiet(side.node->tx_cq);
	check(SIM(npu_sim_calls)(NULL) > 0);
	check_eq(SIM(npu_sim_calls)(NULL),
		 SIM(npu_sim_calls)("aclrtQueryEventStatus"));
	SIM(npu_sim_hold_streams)(false);
	expect_done(side.node->tx_cq, buffer);
}

static void put_at_odd_addresses(void)
{
	const struct transfer put = {
		VERB_PUT, {MEMORY_DEVICE, MEMORY_DEVICE}, true, LEN, {1, 3}};
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, LEN + TRANSFER_SLACK);

	transfer_prepare(&put, buffer);
	check_ok(transfer_run(&put, buffer));
}

RIG_TEST(sdma, an_old_release_may_take_any_alignment, PROFILE_OLD_RELEASE,
	 .env = "NPU_SIM_COPY_ALIGN=1")
{
	put_at_odd_addresses();
	check_eq(side_disconnect().sdma, LEN);
}

/* Physical ids 6 and 7 are the two dies of one chip. */
RIG_TEST(
	sdma, dies_of_a_chip_need_no_peer_access, PROFILE_A3,
	.env = "NPU_SIM_DIE_PEER_ACCESS=0 NPU_SIM_PHYSICAL_IDS=0,6,7,1,2,3,4,5")
{
	put_at_odd_addresses();
	check_eq(side_disconnect().sdma, LEN);
}

RIG_TEST(sdma, a_first_generation_910_is_staged, PROFILE_A2,
	 .env = "NPU_SIM_SOC_NAME=Ascend910B")
{
	check_eq(side_reach(), FI_NPU_REACH_MTE);
	put_at_odd_addresses();
	check_eq(side_disconnect().sdma, 0);
}

/* Rank 1 has two endpoints, and makes no progress on the first. */
RIG_TEST(sdma, an_idle_peer_holds_up_no_other, PROFILE_A2)
{
	enum {
		HELD = 200,
		SIZE = 64 * KIB
	};
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, LEN);
	struct node *node = side.node, *second = node;
	fi_addr_t idle = node->peer;

	if (side.rank)
		second = node_open_info(fi_dupinfo(side.home.info),
					OPTS(.domain_of = &side.home));
	node_connect(second, side.other);
	buffer_fill(buffer, 0, LEN, !side.rank);
	for (size_t i = 0; !side.rank && i < HELD; i++)
		post(fi_tsend(node->ep, buffer->addr, SIZE, NULL, idle, 1,
			      NULL));
	if (side.rank) {
		/* An empty message shows that all have been announced. */
		post(fi_trecv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 2, 0,
			      CTX(2)));
		expect_done(node->rx_cq, CTX(2));
		node_drive(node, false);
		for (size_t i = 0; i < HELD; i++)
			check_ok(fi_trecv(node->ep, buffer->addr, SIZE, NULL,
					  FI_ADDR_UNSPEC, 1, 0, NULL));
	} else {
		post(fi_tinject(node->ep, NULL, 0, idle, 2));
	}
	side_barrier();
	if (side.rank) {
		post(fi_recv(second->ep, buffer->addr, LEN, NULL,
			     FI_ADDR_UNSPEC, buffer));
		expect_done(second->rx_cq, buffer);
		buffer_check(buffer, 0, LEN, 1);
		check_eq(node_close(second).sdma, LEN);
	} else {
		progress_for(50);
		post(fi_send(node->ep, buffer->addr, LEN, NULL, node->peer,
			     buffer));
		expect_done(node->tx_cq, buffer);
	}
	side_barrier();
	node_drive(node, true);
	for (size_t i = 0; i < HELD; i++)
		expect_done(side.rank ? node->rx_cq : node->tx_cq, NULL);
}

RIG_TEST(sdma, many_are_in_flight_and_need_no_target, PROFILE_A3)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);
	const size_t count = 32, piece = LEN / count;

	buffer_fill(buffer, 0, LEN, !side.rank);
	if (side.rank)
		drive_nothing();
	side_barrier();
	if (!side.rank) {
		check_ok(buffer_put_now(buffer, 64, KEY));
		SIM(npu_sim_hold_streams)(true);
		SIM(npu_sim_reset_counts)();
		for (size_t i = 0; i < count; i++)
			check_ok(buffer_put(buffer, i * piece, piece, KEY));
		check_eq(SIM(npu_sim_calls)("aclrtMemcpyAsync"), count);
		expect_quiet(side.node->tx_cq);
		SIM(npu_sim_hold_streams)(false);
		for (size_t i = 0; i < count; i++)
			expect_done(side.node->tx_cq, buffer);
	}
	side_barrier();
	buffer_check(buffer, 0, LEN, 1);
}

RIG_TEST(sdma, an_inject_has_read_its_source_on_return, PROFILE_A2,
	 .env = "NPU_SIM_DELAY_US=20000")
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);

	if (!side.rank) {
		buffer_fill(buffer, 0, INJECT_SIZE, 1);
		post(fi_inject_write(side.node->ep, buffer->addr, INJECT_SIZE,
				     side.node->peer, 0, KEY));
		buffer_fill(buffer, 0, INJECT_SIZE, 2);
	}
	side_barrier();
	if (side.rank)
		buffer_check(buffer, 0, INJECT_SIZE, 1);
}

static void expect_vendor_error(struct buffer *buffer, int code)
{
	struct fi_cq_err_entry entry;
	char text[256], number[16];

	post(buffer_put(buffer, 0, LEN, KEY));
	wait_until(poll_entry(side.node->tx_cq, &entry, NULL));
	check(entry.err && entry.op_context == buffer);
	check_eq(entry.prov_errno, code);
	snprintf(number, sizeof(number), "%d", code);
	check(strstr(fi_cq_strerror(side.node->tx_cq, entry.prov_errno,
				    entry.err_data, text, sizeof(text)),
		     number));
	check(strstr(text, "aclrt"));
}

RIG_TEST(sdma, a_failed_copy_carries_the_vendors_code, PROFILE_A2)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);

	if (side.rank)
		return;
	SIM(npu_sim_fail_copy)(1, 507013);
	expect_vendor_error(buffer, 507013);
	check_ok(buffer_put_now(buffer, LEN, KEY));
}

RIG_TEST(sdma, host_traffic_outlives_the_device, PROFILE_A2)
{
	struct transfer transfer = {.memory = {MEMORY_HEAP, MEMORY_HEAP},
				    .len = ATOMIC_SIZE};
	struct buffer *device = buffer_share(MEMORY_DEVICE, LEN, KEY),
		      *host = buffer_new(MEMORY_HEAP, LEN);

	if (!side.rank) {
		check_ok(buffer_put_now(device, LEN, KEY));
		check_ok(SIM(npu_sim_lose_device)(0));
		expect_vendor_error(device, 507056);
		expect_vendor_error(device, 507056);
	}
	for (; transfer.verb < VERB_COUNT; transfer.verb++) {
		transfer_prepare(&transfer, host);
		check_ok(transfer_run(&transfer, host));
	}
}
