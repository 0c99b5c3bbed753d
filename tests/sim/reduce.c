/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"
#include <math.h>

#define SUM ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM
#define MAX ACL_RT_MEMCPY_SDMA_AUTOMATIC_MAX
#define MIN ACL_RT_MEMCPY_SDMA_AUTOMATIC_MIN

SIM_SUITE(reduce);

static char *dst, *src;

static void set_up(const char *settings)
{
	configure(settings);
	check_ok(aclrtSetDevice(0));
	dst = device_buffer(PAGE, 1);
	src = device_buffer(PAGE, 2);
}

static aclError reduce(size_t len, aclrtReduceKind kind, aclDataType type)
{
	return aclrtReduceAsync(dst, src, len, kind, type, NULL, NULL) ?:
		       aclrtSynchronizeStream(NULL);
}

Test(reduce, trap_25_counts_bytes)
{
	uint32_t *before, *operand, *after;

	set_up("");
	before = peek(dst, 32);
	operand = peek(src, 32);
	check_ok(reduce(8, SUM, ACL_INT32));
	after = peek(dst, 32);
	for (int i = 0; i < 8; i++)
		check_eq(after[i], before[i] + (i < 2 ? operand[i] : 0));
	check_eq(npu_sim_bytes(NPU_SIM_REDUCED), 8);
}

Test(reduce, trap_25_types_and_alignment)
{
	set_up("");
	check_fails(reduce(8, SUM, ACL_INT64), UNSUPPORTED);
	check_fails(reduce(8, SUM, ACL_DOUBLE), UNSUPPORTED);
	check_fails(reduce(8, SUM, ACL_UINT32), UNSUPPORTED);
	dst += 2;
	check_violates(reduce(8, SUM, ACL_INT32), 107008);
	check_ok(reduce(8, SUM, ACL_INT16));
}

Test(reduce, knows_each_type)
{
	static const struct {
		aclDataType type;
		aclrtReduceKind kind;
		uint32_t size, old, operand, result;
	} cases[] = {
		{ACL_INT8, MAX, 1, 0x80, 0x01, 0x01},
		{ACL_INT8, SUM, 1, 0xff, 0x03, 0x02},
		{ACL_INT16, MIN, 2, 0x0001, 0xffff, 0xffff},
		{ACL_INT32, MAX, 4, 0xffffffff, 7, 7},
		{ACL_UINT32, MAX, 4, 0xffffffff, 7, 0xffffffff},
		{ACL_FLOAT16, SUM, 2, 0x3c00, 0x4000, 0x4200}, /* 1 + 2 */
		{ACL_FLOAT16, SUM, 2, 0x6800, 0x3c00, 0x6800}, /* a tie */
		{ACL_FLOAT16, SUM, 2, 0x03ff, 0x0001, 0x0400}, /* subnormal */
		{ACL_FLOAT16, SUM, 2, 0x7bff, 0x7bff, 0x7c00}, /* overflow */
		{ACL_FLOAT16, MIN, 2, 0xbc00, 0xc000, 0xc000}, /* -1, -2 */
		{ACL_BF16, SUM, 2, 0x3f80, 0xc040, 0xc000}, /* 1 - 3 */
	};

	set_up("SOC=950");
	for (size_t i = 0; i < LENGTH(cases); i++) {
		note("case %zu", i);
		check_ok(npu_sim_poke(dst, &cases[i].old, 4));
		check_ok(npu_sim_poke(src, &cases[i].operand, 4));
		check_ok(reduce(cases[i].size, cases[i].kind, cases[i].type));
		check_eq(*(uint32_t *) peek(dst, 4), cases[i].result);
	}
}

Test(reduce, adds_random_floats_as_the_cpu_does)
{
	float *old, *operand, *sums, want;
	uint32_t *bits = scratch(PAGE);

	set_up("");
	old = peek(dst, PAGE);
	/* Near in exponent, so that most sums need rounding. */
	memcpy(bits, old, PAGE);
	for (size_t i = 0; i < PAGE / 4; i++)
		bits[i] ^= random_u64() & 0x83ffffff;
	check_ok(npu_sim_poke(src, bits, PAGE));
	operand = peek(src, PAGE);
	check_ok(reduce(PAGE, SUM, ACL_FLOAT));
	sums = peek(dst, PAGE);
	for (size_t i = 0; i < PAGE / 4; i++) {
		note("%a + %a", old[i], operand[i]);
		want = old[i] + operand[i];
		check(isnan(want) ? isnan(sums[i]) : sums[i] == want);
	}
}

Test(reduce, a_card_may_refuse_a_peer)
{
	aclrtAtomicOperation op = ACL_RT_ATOMIC_OPERATION_DMA_ADD;
	uint32_t caps;

	set_up("PEER_REDUCE=0");
	check_ok(rtEnableP2P(0, 1, 0));
	check_ok(rtEnableP2P(1, 0, 0));
	check_ok(aclrtSetDevice(1));
	src = device_buffer(PAGE, 2);
	check_fails(reduce(8, SUM, ACL_INT32), UNSUPPORTED);
	check_ok(aclrtDeviceGetP2PAtomicCapabilities(&caps, &op, 1, 1, 0));
	check_eq(caps, 0);
}
