/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The provider's account of its costs, against the emulator's. */
#include "ascend/transfer.h"

#define LEN (300 * KIB)

SUITE(costs);

static void run_each_verb(struct buffer *buffer)
{
	struct transfer transfer = {.memory = {MEMORY_DEVICE, MEMORY_DEVICE},
				    .registered = true};

	for (; transfer.verb < VERB_COUNT; transfer.verb++) {
		transfer.len = transfer.verb == VERB_ATOMIC ? 8 : LEN;
		transfer_prepare(&transfer, buffer);
		check_ok(transfer_run(&transfer, buffer));
	}
}

static void compare_with_the_emulator(void)
{
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, LEN + TRANSFER_SLACK);
	uint64_t calls = side_cost("runtime_calls");

	SIM(npu_sim_reset_counts)();
	run_each_verb(buffer);
	side_disconnect();
	/* The service thread may still be closing what the peer has used. */
	wait_until(side_cost("runtime_calls") - calls ==
		   SIM(npu_sim_calls)(NULL));
	check_eq(side_cost("blocking_copies"),
		 SIM(npu_sim_calls)("aclrtMemcpy"));
	check_eq(side_cost("staged_bytes"),
		 SIM(npu_sim_bytes)(NPU_SIM_HOST_TO_DEVICE) +
			 SIM(npu_sim_bytes)(NPU_SIM_DEVICE_TO_HOST));
}

RIG_TEST(costs, are_exact_through_the_host, PROFILE_A2, .apart = true)
{
	compare_with_the_emulator();
	check(side_cost("staged_bytes") >= 4 * LEN);
}

RIG_TEST(costs, are_exact_over_a_port, PROFILE_A2, .apart = true,
	 .env = "FI_NPU_ENABLE=hccp")
{
	compare_with_the_emulator();
	check(side_cost("staged_bytes") < LEN);
}

RIG_TEST(costs, only_an_unregistered_message_is_a_fallback, PROFILE_A3)
{
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, LEN + TRANSFER_SLACK);
	struct transfer transfer = {.memory = {MEMORY_DEVICE, MEMORY_DEVICE},
				    .len = LEN};
	uint64_t before = side_cost("fallbacks");

	for (uint64_t i = 0; i < 3; i++) {
		transfer.registered = !i;
		transfer_prepare(&transfer, buffer);
		check_ok(transfer_run(&transfer, buffer));
		check_eq(side_cost("fallbacks") - before, side.rank ? 0 : i);
	}
	check_eq(side_cost("staged_bytes"), side.rank ? 0 : 2 * LEN);
	check_eq(side_cost("fallback.device_staging"), side.rank ? 0 : 2);
	check_eq(log_count("fallback.device_staging"), !side.rank);
}

RIG_TEST(costs, a_fallback_is_counted_logged_and_printed, PROFILE_A3,
	 .env = "FI_NPU_ATOMICS=engine NPU_SIM_PEER_REDUCE=0")
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, KIB, 1);
	struct node *node = side.node;
	struct fi_npu_stat first;
	size_t count = 1;
	int32_t one = 1;
	char *text;

	post(fi_atomic(node->ep, &one, 1, NULL, node->peer, 0, buffer->key,
		       FI_INT32, FI_SUM, NULL));
	expect_done(node->tx_cq, NULL);
	side_barrier();
	check_eq(side_cost("fallback.no_peer_reduce"), 1);
	check_eq(log_count("warn: fallback.no_peer_reduce: reduces are"), 1);
	check(side_cost("fallbacks") >= 1);

	check_eq(node->npu->costs(&first, &count), -FI_ETOOSMALL);
	check(count > 4 && !strcmp(first.name, "runtime_calls"));
	check_eq(node->npu->costs(NULL, &count), -FI_EINVAL);

	stderr_capture();
	check_ok(fi_close(&node->ep->fid));
	text = stderr_release();
	node->ep = NULL;
	check(strstr(text, "\nnpu-costs runtime_calls="));
	check(strstr(text, " fallback.no_peer_reduce=1 "));
	free(text);
}

RIG_TEST(costs, an_old_runtime_is_a_fallback, PROFILE_OLD_RELEASE)
{
	buffer_share(MEMORY_DEVICE, KIB, 1);
	check_eq(side_cost("fallback.old_runtime"), 1);
	check_eq(log_count("fallback.old_runtime: each poll"), 1);
}
