/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/atomic_model.h"
#include <math.h>

enum kind {
	SIGNED,
	UNSIGNED,
	REAL,
	COMPLEX
};

static const struct type {
	enum kind kind;
	size_t size;
	int fraction_bits; /* of the floats that C lacks */
} types[MODEL_TYPES] = {
	[FI_INT8] = {SIGNED, 1, 0},
	[FI_UINT8] = {UNSIGNED, 1, 0},
	[FI_INT16] = {SIGNED, 2, 0},
	[FI_UINT16] = {UNSIGNED, 2, 0},
	[FI_INT32] = {SIGNED, 4, 0},
	[FI_UINT32] = {UNSIGNED, 4, 0},
	[FI_INT64] = {SIGNED, 8, 0},
	[FI_UINT64] = {UNSIGNED, 8, 0},
	[FI_INT128] = {SIGNED, 16, 0},
	[FI_UINT128] = {UNSIGNED, 16, 0},
	[FI_FLOAT] = {REAL, sizeof(float), 0},
	[FI_DOUBLE] = {REAL, sizeof(double), 0},
	[FI_LONG_DOUBLE] = {REAL, sizeof(long double), 0},
	[FI_FLOAT_COMPLEX] = {COMPLEX, 2 * sizeof(float), 0},
	[FI_DOUBLE_COMPLEX] = {COMPLEX, 2 * sizeof(double), 0},
	[FI_LONG_DOUBLE_COMPLEX] = {COMPLEX, 2 * sizeof(long double), 0},
	[MODEL_FLOAT16] = {REAL, 2, 10},
	[MODEL_BFLOAT16] = {REAL, 2, 7},
	[MODEL_E4M3] = {REAL, 1, 3},
	[MODEL_E5M2] = {REAL, 1, 2},
};

/* An integer uses bits alone, any other type re and im alone. */
struct value {
	__uint128_t bits;
	long double re, im;
};

union real {
	float f;
	double d;
	long double l;
};

size_t model_size(unsigned int datatype)
{
	return types[datatype].size;
}

bool model_defined(unsigned int op, unsigned int datatype)
{
	switch (op) {
	case FI_BOR:
	case FI_BAND:
	case FI_BXOR:
	case FI_MSWAP:
		return types[datatype].kind <= UNSIGNED;
	case FI_MIN:
	case FI_MAX:
	case FI_CSWAP_LE:
	case FI_CSWAP_LT:
	case FI_CSWAP_GE:
	case FI_CSWAP_GT:
		return types[datatype].kind != COMPLEX;
	default:
		return true;
	}
}

bool model_compares(unsigned int op)
{
	return op >= FI_CSWAP && op != MODEL_DIFF;
}

static unsigned int sign_of(unsigned int datatype)
{
	return 1U << (8 * types[datatype].size - 1);
}

/* The code after that of the largest number. E4M3 has NaN there. */
static unsigned int overflow_of(unsigned int datatype)
{
	return sign_of(datatype) -
	       (datatype == MODEL_E4M3 ? 1 :
					 1U << types[datatype].fraction_bits);
}

/* As if every code were a number. */
static double magnitude_of(unsigned int datatype, unsigned int code)
{
	int bits = types[datatype].fraction_bits;
	int exponent = (int) code >> bits, fraction = (int) code % (1 << bits);
	int bias = (int) (sign_of(datatype) >> bits) / 2 - 1;

	return exponent ?
		       ldexp((1 << bits) + fraction, exponent - bias - bits) :
		       ldexp(fraction, 1 - bias - bits);
}

double model_decode(unsigned int datatype, unsigned int code)
{
	if (code >= sign_of(datatype))
		return -model_decode(datatype, code - sign_of(datatype));
	if (code < overflow_of(datatype))
		return magnitude_of(datatype, code);
	return code == overflow_of(datatype) && datatype != MODEL_E4M3 ?
		       INFINITY :
		       NAN;
}

/* Searches for the two neighbours, and takes the nearer. */
unsigned int model_encode(unsigned int datatype, double value)
{
	unsigned int low = 0, high = overflow_of(datatype), middle;
	double half;

	if (isnan(value))
		return sign_of(datatype) - 1;
	if (signbit(value))
		return sign_of(datatype) + model_encode(datatype, -value);
	while (high - low > 1) {
		middle = (low + high) / 2;
		if (magnitude_of(datatype, middle) <= value)
			low = middle;
		else
			high = middle;
	}
	half = (magnitude_of(datatype, low) + magnitude_of(datatype, high)) / 2;
	return value < half || (value == half && low % 2 == 0) ? low : high;
}

static long double load_real(const char *from, size_t size)
{
	union real real = {0};

	memcpy(&real, from, size);
	if (size == sizeof(float))
		return real.f;
	return size == sizeof(double) ? real.d : real.l;
}

static void store_real(char *to, size_t size, long double value)
{
	union real real = {.l = value};

	if (size == sizeof(float))
		real.f = (float) value;
	else if (size == sizeof(double))
		real.d = (double) value;
	memcpy(to, &real, size);
}

/* Integers are little-endian on every host that has an NPU. */
static struct value load(const struct type *type, const char *from)
{
	struct value value = {0};
	unsigned int code = 0;

	if (type->fraction_bits) {
		memcpy(&code, from, type->size);
		value.re = model_decode(type - types, code);
	} else if (type->kind == COMPLEX) {
		value.re = load_real(from, type->size / 2);
		value.im = load_real(from + type->size / 2, type->size / 2);
	} else if (type->kind == REAL) {
		value.re = load_real(from, type->size);
	} else {
		memcpy(&value.bits, from, type->size);
	}
	return value;
}

static void store(const struct type *type, char *to, struct value value)
{
	unsigned int code;

	if (type->fraction_bits) {
		code = model_encode(type - types, (double) value.re);
		memcpy(to, &code, type->size);
	} else if (type->kind == COMPLEX) {
		store_real(to, type->size / 2, value.re);
		store_real(to + type->size / 2, type->size / 2, value.im);
	} else if (type->kind == REAL) {
		store_real(to, type->size, value.re);
	} else {
		memcpy(to, &value.bits, type->size);
	}
}

static __uint128_t sign_bit(const struct type *type)
{
	return type->kind > UNSIGNED ? 0 :
				       (__uint128_t) 1 << (8 * type->size - 1);
}

static bool equal(struct value x, struct value y)
{
	return x.bits == y.bits && x.re == y.re && x.im == y.im;
}

static bool same(struct value x, struct value y)
{
	return equal(x, y) || (isnan(x.re) && isnan(y.re));
}

static bool less(const struct type *type, struct value x, struct value y)
{
	__uint128_t bias = type->kind == SIGNED ? sign_bit(type) : 0;

	return (x.bits ^ bias) < (y.bits ^ bias) || x.re < y.re;
}

static bool truth(struct value x)
{
	return !equal(x, (struct value){0});
}

static struct value from_truth(bool truth)
{
	return (struct value){.bits = truth, .re = truth};
}

static bool takes_operand(const struct type *type, unsigned int op,
			  struct value old, struct value operand,
			  struct value compare)
{
	switch (op) {
	case FI_MIN:
		return less(type, operand, old);
	case FI_MAX:
		return less(type, old, operand);
	case FI_CSWAP:
		return equal(compare, old);
	case FI_CSWAP_NE:
		return !equal(compare, old);
	case FI_CSWAP_LE:
		return !less(type, old, compare);
	case FI_CSWAP_LT:
		return less(type, compare, old);
	case FI_CSWAP_GE:
		return !less(type, compare, old);
	case FI_CSWAP_GT:
		return less(type, old, compare);
	default:
		return op == FI_ATOMIC_WRITE;
	}
}

static struct value apply(const struct type *type, unsigned int op,
			  struct value x, struct value y, struct value compare)
{
	switch (op) {
	case FI_SUM:
		return (struct value){x.bits + y.bits, x.re + y.re,
				      x.im + y.im};
	case MODEL_DIFF:
		return (struct value){x.bits - y.bits, x.re - y.re,
				      x.im - y.im};
	case FI_PROD:
		return (struct value){x.bits * y.bits,
				      x.re * y.re - x.im * y.im,
				      x.re * y.im + x.im * y.re};
	case FI_LOR:
		return from_truth(truth(x) || truth(y));
	case FI_LAND:
		return from_truth(truth(x) && truth(y));
	case FI_LXOR:
		return from_truth(truth(x) != truth(y));
	case FI_BOR:
		return (struct value){.bits = x.bits | y.bits};
	case FI_BAND:
		return (struct value){.bits = x.bits & y.bits};
	case FI_BXOR:
		return (struct value){.bits = x.bits ^ y.bits};
	case FI_MSWAP:
		return (struct value){
			.bits = x.bits ^ ((x.bits ^ y.bits) & compare.bits)};
	default:
		return takes_operand(type, op, x, y, compare) ? y : x;
	}
}

/* Quarters, so that every sum and product is exact as a float. */
static long double draw_real(void)
{
	return random_below(3) ? ((long double) random_below(801) - 400) / 4 :
				 0;
}

static struct value draw(const struct type *type)
{
	__uint128_t sign = sign_bit(type), any = random_u64();
	__uint128_t edges[] = {0, 0, 1, ~(__uint128_t) 0, sign, sign - 1};
	struct value value = {.bits = any << 64 | random_u64()};

	if (random_below(2))
		value.bits = edges[random_below(LENGTH(edges))];
	value.re = draw_real();
	value.im = draw_real();
	return value;
}

static void draw_element(struct model_case *drawn, size_t at)
{
	const struct type *type = &types[drawn->datatype];
	struct value old = draw(type);

	store(type, drawn->before + at, old);
	store(type, drawn->operand + at, draw(type));
	store(type, drawn->compare + at, random_below(3) ? draw(type) : old);
	store(type, drawn->after + at,
	      apply(type, drawn->op, load(type, drawn->before + at),
		    load(type, drawn->operand + at),
		    load(type, drawn->compare + at)));
}

struct model_case model_draw(unsigned int op, unsigned int datatype,
			     size_t count, void *target)
{
	size_t size = model_size(datatype), len = count * size;
	struct model_case drawn = {
		.op = op, .datatype = datatype, .count = count, .len = len};

	note("op %u, datatype %u, count %zu", op, datatype, count);
	drawn.before = calloc(5 * len + 1, 1);
	check(drawn.before);
	drawn.after = drawn.before + len;
	drawn.operand = drawn.after + len + 1;
	drawn.compare = drawn.operand + len;
	drawn.result = drawn.compare + len;
	for (size_t at = 0; at < len; at += size)
		draw_element(&drawn, at);
	memcpy(target, drawn.before, len);
	fill(drawn.result, len, 1);
	return drawn;
}

void model_check(struct model_case *drawn, const void *target, bool fetched)
{
	const struct type *type = &types[drawn->datatype];

	for (size_t at = 0; at < drawn->len; at += type->size) {
		if (!same(load(type, (const char *) target + at),
			  load(type, drawn->after + at)))
			fail("element %zu of the target is wrong",
			     at / type->size);
		if (fetched && !equal(load(type, drawn->result + at),
				      load(type, drawn->before + at)))
			fail("element %zu of the result is wrong",
			     at / type->size);
	}
	free(drawn->before);
}
