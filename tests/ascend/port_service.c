/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How the NPU's own ports deal with the device's network service. */
#include "ascend/transfer.h"
#include "util/system.h"
#include <npu_sim_hccp.h>

#define LEN MIB
#define KEY 7

#define BESIDE_HCCL \
	.apart = true, .env = "FI_NPU_ENABLE=hccp,udma NPU_SIM_HCCL=1"

/* A test whose body runs in both ranks, before they have a domain. */
#define PORT_TEST(name, body, ...)               \
	Test(port_service, name)                 \
	{                                        \
		rig_run(RIG(__VA_ARGS__), body); \
	}

SUITE(port_service);

static void open_side(void)
{
	check_ok(side_open_domain());
	side_connect(OPTS(0));
}

/* Puts a new allocation's last bytes. Returns how many the ports carried. */
static uint64_t put_end_of(size_t size, size_t len)
{
	static uint64_t key = KEY;
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, size);
	struct stats stats;

	buffer_fill(buffer, size - len, len, !side.rank);
	check_ok(fi_mr_reg(side.home.domain, buffer->addr + size - len, len,
			   FI_WRITE | FI_REMOTE_WRITE, 0, ++key, 0, &buffer->mr,
			   NULL));
	side_barrier();
	if (!side.rank) {
		post(fi_write(side.node->ep, buffer->addr + size - len, len,
			      fi_mr_desc(buffer->mr), side.node->peer, 0, key,
			      buffer));
		expect_done(side.node->tx_cq, buffer);
	}
	stats = side_disconnect();
	buffer_check(buffer, size - len, len, 1);
	side_connect(OPTS(0));
	return stats.hccp + stats.udma;
}

static void put_by_the_port(void)
{
	open_side();
	check_eq(put_end_of(LEN, LEN), LEN);
}

static void put_from_a_pcie_card(void)
{
	SIM(npu_sim_set_board)(NPU_SIM_PCIE_CARD);
	put_by_the_port();
}
PORT_TEST(finds_the_port_of_a_pcie_card, put_from_a_pcie_card, PROFILE_A2,
	  PORTS)

static void put_from_bonded_dies(void)
{
	SIM(npu_sim_set_board)(NPU_SIM_BONDED_DIES);
	put_by_the_port();
}
PORT_TEST(finds_a_bonded_port, put_from_bonded_dies, PROFILE_A3, PORTS)

static void use_the_shared_service(void)
{
	put_by_the_port();
	check_eq(SIM(npu_sim_calls)("TsdProcessOpen"), 0);
}
PORT_TEST(works_with_old_firmware, use_the_shared_service, PROFILE_OLD_DRIVER,
	  PORTS)

static void use_a_service_of_our_own(void)
{
	put_by_the_port();
	check_eq(SIM(npu_sim_calls)("TsdOpen"), 0);
	side_close();
	check_ok(SIM(npu_sim_start_hccl)(side.rank));
}
PORT_TEST(is_ours_alone_and_ends_on_hccp, use_a_service_of_our_own, PROFILE_A2,
	  PORTS)
PORT_TEST(is_ours_alone_and_ends_on_udma, use_a_service_of_our_own, PROFILE_950,
	  PORTS)

static void wait_for_a_busy_service(void)
{
	SIM(npu_sim_set_busy)(3);
	put_by_the_port();
}
PORT_TEST(may_be_busy_on_hccp, wait_for_a_busy_service, PROFILE_A2, PORTS)
PORT_TEST(may_be_busy_on_udma, wait_for_a_busy_service, PROFILE_950, PORTS)

static void give_up_on_a_busy_service(void)
{
	size_t reasons;

	SIM(npu_sim_set_busy)(UINT64_MAX);
	open_side();
	check_eq(put_end_of(LEN, LEN), 0);
	reasons = log_count("RaInit: busy");
	check(reasons + channel_swap(side.other, reasons) > 0);
}
PORT_TEST(is_not_waited_for_without_end, give_up_on_a_busy_service, PROFILE_A2,
	  PORTS)

/* A second RaInit would initialise a lock again that HCCL may hold. */
static void leave_the_session_alone(void)
{
	put_by_the_port();
	check_eq(SIM(npu_sim_calls)("RaInit"), 0);
	check_eq(SIM(npu_sim_calls)("TsdProcessOpen"), 0);
}
PORT_TEST(is_not_started_twice, leave_the_session_alone, PROFILE_950,
	  BESIDE_HCCL)

/* An MPI has opened its domain by the time that a program can start HCCL. */
static void start_hccl_after_the_domain(void)
{
	open_side();
	buffer_share(MEMORY_DEVICE, LEN, KEY);
	check_ok(SIM(npu_sim_start_hccl)(side.rank));
	side_barrier();
	check_eq(put_end_of(LEN, LEN), LEN);
}
PORT_TEST(is_left_to_hccl_until_a_transfer_on_hccp, start_hccl_after_the_domain,
	  PROFILE_A2, PORTS)
PORT_TEST(is_left_to_hccl_until_a_transfer_on_udma, start_hccl_after_the_domain,
	  PROFILE_950, PORTS)

static void put_small_allocations(void)
{
	open_side();
	for (size_t size = 8; size < 4 * KIB; size *= 7)
		check_eq(put_end_of(size, 8), 0);
	check_eq(put_end_of(4 * KIB, 8), 8);
	check_eq(put_end_of(6 * KIB, 3 * KIB), 3 * KIB);
}
PORT_TEST(udma_registers_nothing_outside_an_allocation, put_small_allocations,
	  PROFILE_950, PORTS)

/* The emulator counts a close that would wait for the peer as a violation. */
RIG_TEST(port_service, closes_at_once_when_the_peer_is_lost, PROFILE_A2, PORTS)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);

	if (!side.rank)
		check_ok(buffer_put_now(buffer, LEN, KEY));
	side_barrier();
	if (side.rank)
		check_ok(SIM(npu_sim_lose_device)(side.rank));
	check_eq(side_disconnect().hccp, LEN);
}

RIG_TEST(port_service, reads_the_mark_of_a_slow_put_seldom, PROFILE_A2,
	 BESIDE_HCCL)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);
	uint64_t start;

	if (side.rank)
		return;
	check_ok(buffer_put_now(buffer, LEN, KEY));
	SIM(npu_sim_hold_network)(true);
	SIM(npu_sim_reset_counts)();
	start = npu_now_ns();
	post(buffer_put(buffer, 0, LEN, KEY));
	for (int i = 0; i < 5000; i++)
		fi_cq_read(side.node->tx_cq, NULL, 0);
	/* Once a millisecond, after a few dozen reads that come sooner. */
	check(SIM(npu_sim_calls)("aclrtMemcpy") <
	      100 + (npu_now_ns() - start) / NPU_MS);
	SIM(npu_sim_hold_network)(false);
	expect_done(side.node->tx_cq, buffer);
}
