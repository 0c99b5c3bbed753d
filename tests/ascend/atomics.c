/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Atomics on device memory, by the target and by SDMA. */
#include "ascend/rig.h"
#include "support/atomic_model.h"

#define LEN    (4 * KIB)
#define KEY    7
#define ENGINE "FI_NPU_ATOMICS=engine"

SUITE(atomics);

static ssize_t initiate(const struct model_case *drawn, bool fetch)
{
	struct fid_ep *ep = side.node->ep;
	fi_addr_t peer = side.node->peer;

	if (model_compares(drawn->op))
		return fi_compare_atomic(ep, drawn->operand, drawn->count, NULL,
					 drawn->compare, NULL, drawn->result,
					 NULL, peer, 0, KEY, drawn->datatype,
					 drawn->op, NULL);
	if (fetch)
		return fi_fetch_atomic(ep, drawn->operand, drawn->count, NULL,
				       drawn->result, NULL, peer, 0, KEY,
				       drawn->datatype, drawn->op, NULL);
	return fi_atomic(ep, drawn->operand, drawn->count, NULL, peer, 0, KEY,
			 drawn->datatype, drawn->op, NULL);
}

/* The target's words travel to it and back outside the provider. */
static void try_against_model(struct buffer *buffer, unsigned int op,
			      unsigned int type, bool fetch)
{
	static _Alignas(64) char words[LEN];
	struct model_case drawn;

	note("op %u, datatype %u, fetch %d", op, type, fetch);
	if (side.rank) {
		channel_recv(side.other, words, LEN);
		buffer_store(buffer, 0, words, LEN);
		side_barrier();
		side_barrier();
		buffer_load(buffer, 0, words, LEN);
		channel_send(side.other, words, LEN);
		return;
	}
	drawn = model_draw(op, type, 1 + random_below(20), words);
	channel_send(side.other, words, LEN);
	side_barrier();
	post(initiate(&drawn, fetch));
	expect_done(side.node->tx_cq, NULL);
	side_barrier();
	channel_recv(side.other, words, LEN);
	model_check(&drawn, words, fetch);
}

RIG_TEST(atomics, every_one_agrees_with_the_model, PROFILE_A2)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);

	for (unsigned int i = 0; i < MODEL_TYPES * MODEL_OPS; i++) {
		if (model_defined(i % MODEL_OPS, i / MODEL_OPS))
			try_against_model(buffer, i % MODEL_OPS, i / MODEL_OPS,
					  true);
	}
	check_eq(SIM(npu_sim_calls)("aclrtReduceAsync"), 0);
}

/* Returns how many bytes this process's SDMA has reduced. */
static uint64_t reduce_each_type(void)
{
	static const unsigned int ops[] = {FI_SUM, FI_MIN, FI_MAX},
				  types[] = {FI_INT8, FI_INT16, FI_INT32,
					     MODEL_FLOAT16, MODEL_BFLOAT16};
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);

	for (size_t i = 0; i < LENGTH(ops) * LENGTH(types); i++)
		try_against_model(buffer, ops[i % LENGTH(ops)],
				  types[i / LENGTH(ops)], false);
	return SIM(npu_sim_bytes)(NPU_SIM_REDUCED);
}

RIG_TEST(atomics, the_initiators_sdma_reduces, PROFILE_A3, .env = ENGINE)
{
	check_eq(reduce_each_type() > 0, side.rank == 0);
}

RIG_TEST(atomics, the_targets_does_if_that_is_refused, PROFILE_A3,
	 .env = ENGINE " NPU_SIM_PEER_REDUCE=0")
{
	check_eq(reduce_each_type() > 0, side.rank == 1);
	check_eq(log_count("left to the SDMA of their target"), !side.rank);
}

RIG_TEST(atomics, and_for_a_peer_on_another_server, PROFILE_A2, .apart = true,
	 .env = ENGINE)
{
	check_eq(reduce_each_type() > 0, side.rank == 1);
}

RIG_TEST(atomics, no_cpu_shares_a_datatype_with_sdma, PROFILE_A3, .env = ENGINE)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);
	struct fid_ep *ep = side.node->ep;
	int32_t word = 0;
	size_t count;

	check_ok(fi_atomicvalid(ep, FI_FLOAT, FI_SUM, &count));
	check_eq(fi_atomicvalid(ep, FI_INT32, FI_BXOR, &count), -FI_EOPNOTSUPP);
	check_eq(fi_fetch_atomicvalid(ep, FI_INT32, FI_SUM, &count),
		 -FI_EOPNOTSUPP);
	check_eq(fi_atomic(ep, &word, 1, NULL, side.node->peer, 0, KEY,
			   FI_INT32, FI_BXOR, NULL),
		 -FI_EOPNOTSUPP);
	try_against_model(buffer, FI_BXOR, FI_UINT64, true);
}
