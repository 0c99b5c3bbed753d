/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Closing memory while a peer's device is copying to it, on the emulator. */
#include "ascend/rig.h"

#define LEN (2 * MIB)
#define KEY 7

SUITE(hazard_device);

/*
 * Rank 0's put stays in its stream for a while, and rank 0 makes no call. The
 * owner has a second region on the allocation, so its export goes on.
 */
static void close_during_put(bool closes_endpoint, int hold_ms)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);
	struct fid_mr *other;

	check_ok(fi_mr_reg(side.home.domain, buffer->addr, LEN, REMOTE_ACCESS,
			   0, KEY + 1, 0, &other, NULL));
	if (!side.rank) {
		check_ok(buffer_put_now(buffer, 64, KEY));
		buffer_fill(buffer, 0, LEN, 1);
		SIM(npu_sim_hold_streams)(true);
		check_ok(buffer_put(buffer, 0, LEN, KEY));
		drive_nothing();
	}
	side_barrier();
	if (!side.rank) {
		sleep_ms(hold_ms);
		SIM(npu_sim_hold_streams)(false);
		expect_done(side.node->tx_cq, buffer);
	} else {
		node_drive(side.node, false);
		if (closes_endpoint)
			node_close_endpoint(side.node);
		else
			buffer_deregister(buffer);
		buffer_fill(buffer, 0, LEN, 2);
	}
	side_barrier();
	if (side.rank)
		buffer_check(buffer, 0, LEN, 2);
	check_ok(fi_close(&other->fid));
}

RIG_TEST(hazard_device, closing_a_region_waits, PROFILE_A2)
{
	close_during_put(false, 300);
}

RIG_TEST(hazard_device, closing_an_endpoint_waits, PROFILE_A2)
{
	close_during_put(true, 300);
}

/* For longer than an importer on this host gets to unmap. */
RIG_TEST(hazard_device, closing_a_region_waits_for_another_server, PROFILE_A3,
	 .apart = true, .env = "NPU_SIM_POD=5")
{
	close_during_put(false, 2500);
}

RIG_TEST(hazard_device, closing_an_endpoint_waits_for_another_server,
	 PROFILE_A3, .apart = true, .env = "NPU_SIM_POD=5")
{
	close_during_put(true, 300);
}
