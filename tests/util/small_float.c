/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/small_float.h"
#include "support/atomic_model.h"
#include "util/atomic_op.h"
#include <math.h>

#define CODES 65536

static const unsigned int ops[] = {FI_SUM, MODEL_DIFF, FI_PROD, FI_MIN,
				   FI_MAX, FI_LOR,     FI_LAND, FI_LXOR};

static unsigned int expected(unsigned int op, unsigned int type, unsigned int a,
			     unsigned int b)
{
	double x = model_decode(type, a), y = model_decode(type, b);

	switch (op) {
	case FI_SUM:
		return model_encode(type, x + y);
	case MODEL_DIFF:
		return model_encode(type, x - y);
	case FI_PROD:
		return model_encode(type, x * y);
	case FI_MIN:
		return y < x ? b : a;
	case FI_MAX:
		return y > x ? b : a;
	case FI_LOR:
		return model_encode(type, x != 0 || y != 0);
	case FI_LAND:
		return model_encode(type, x != 0 && y != 0);
	default:
		return model_encode(type, (x != 0) != (y != 0));
	}
}

static bool same(unsigned int type, unsigned int a, unsigned int b)
{
	return a == b ||
	       (isnan(model_decode(type, a)) && isnan(model_decode(type, b)));
}

static unsigned int code_at(unsigned int type, const void *codes, size_t i)
{
	return model_size(type) == 1 ? ((const uint8_t *) codes)[i] :
				       ((const uint16_t *) codes)[i];
}

/* The vector code and the scalar code must also agree to the bit. */
static void check_pairs(unsigned int type, const void *left, const void *right)
{
	static uint16_t vector[CODES], scalar[CODES];
	unsigned int a, b, got;

	for (size_t op = 0; op < LENGTH(ops); op++) {
		npu_atomic_combine(&(struct npu_atomic){ops[op], type, CODES,
							right, NULL, NULL},
				   left, vector);
		npu_datatypes[type].update_each(ops[op], scalar, left, right,
						NULL, CODES);
		check_ok(memcmp(vector, scalar, CODES * model_size(type)));
		for (size_t i = 0; i < CODES; i++) {
			a = code_at(type, left, i);
			b = code_at(type, right, i);
			got = code_at(type, vector, i);
			if (!same(type, got, expected(ops[op], type, a, b)))
				fail("datatype %u: %#x op %u %#x gave %#x",
				     type, a, ops[op], b, got);
		}
	}
}

Test(small_float, every_pair_of_8_bit_floats)
{
	static uint8_t left[CODES], right[CODES];

	for (size_t i = 0; i < CODES; i++) {
		left[i] = i / 256;
		right[i] = i % 256;
	}
	check_pairs(MODEL_E4M3, left, right);
	check_pairs(MODEL_E5M2, left, right);
}

/* Partners of a like size round most often, or cancel. */
static uint16_t draw_partner(unsigned int type, unsigned int code)
{
	static const double edges[] = {0, INFINITY, NAN, 0.5, 1};
	unsigned int sign = random_below(2) << 15;

	switch (random_below(5)) {
	case 0:
		return sign ^
		       model_encode(type, edges[random_below(LENGTH(edges))]);
	case 1:
		return sign ^ (code + random_below(3) - 1);
	case 2:
		return sign ^ (code - random_below(2048));
	default:
		return random_below(CODES);
	}
}

Test(small_float, every_16_bit_float_with_a_partner)
{
	static uint16_t left[CODES], right[CODES];

	for (unsigned int type = MODEL_FLOAT16; type <= MODEL_BFLOAT16;
	     type++) {
		for (size_t i = 0; i < CODES; i++) {
			left[i] = i;
			right[i] = draw_partner(type, i);
		}
		check_pairs(type, left, right);
	}
}

/* Tries each code, the tie above it, and the floats on either side of that. */
static void check_rounding(unsigned int type, struct npu_float_format format)
{
	unsigned int sign = 1U << (8 * model_size(type) - 1), code;
	float value, step = 0, tie, tries[4];

	for (unsigned int i = 0; i < 2 * sign; i++) {
		value = (float) model_decode(type, i);
		if (isnan(value) ? !isnan(npu_float_widen(format, i)) :
				   npu_bits_of(npu_float_widen(format, i)) !=
					   npu_bits_of(value))
			fail("datatype %u: %#x is widened wrongly", type, i);
		if (isfinite(model_decode(type, (i + 1) % (2 * sign))))
			step = (float) model_decode(type,
						    (i + 1) % (2 * sign)) -
			       value;
		tie = value + step / 2;
		tries[0] = value;
		tries[1] = tie;
		tries[2] = npu_float_of(npu_bits_of(tie) - 1);
		tries[3] = npu_float_of(npu_bits_of(tie) + 1);
		for (size_t j = 0; j < LENGTH(tries); j++) {
			code = npu_float_narrow(format, tries[j]);
			if (!same(type, code, model_encode(type, tries[j])))
				fail("datatype %u: %a gave %#x", type, tries[j],
				     code);
		}
	}
}

Test(small_float, every_boundary_rounds_to_nearest_even)
{
	check_rounding(MODEL_FLOAT16, NPU_FORMAT_FLOAT16);
	check_rounding(MODEL_BFLOAT16, NPU_FORMAT_BFLOAT16);
	check_rounding(MODEL_E4M3, NPU_FORMAT_E4M3);
	check_rounding(MODEL_E5M2, NPU_FORMAT_E5M2);
}

Test(small_float, the_model_has_the_published_limits)
{
	check(model_decode(MODEL_FLOAT16, 0x7bff) == 65504);
	check(model_decode(MODEL_FLOAT16, 1) == 0x1p-24);
	check(model_decode(MODEL_BFLOAT16, 0x7f7f) == 0x1.fep127);
	check(model_decode(MODEL_BFLOAT16, 1) == 0x1p-133);
	check(model_decode(MODEL_E4M3, 0x7e) == 448);
	check(model_decode(MODEL_E4M3, 1) == 0x1p-9);
	check(isnan(model_decode(MODEL_E4M3, 0x7f)));
	check(model_decode(MODEL_E5M2, 0x7b) == 57344);
	check(model_decode(MODEL_E5M2, 1) == 0x1p-16);
	check(model_decode(MODEL_E5M2, 0xfc) == -INFINITY);
}
