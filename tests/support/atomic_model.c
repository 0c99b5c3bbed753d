/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/atomic_model.h"

enum kind {
	SIGNED,
	UNSIGNED,
	REAL,
	COMPLEX
};

static const struct type {
	enum kind kind;
	size_t size;
} types[MODEL_TYPES] = {
	[FI_INT8] = {SIGNED, 1},
	[FI_UINT8] = {UNSIGNED, 1},
	[FI_INT16] = {SIGNED, 2},
	[FI_UINT16] = {UNSIGNED, 2},
	[FI_INT32] = {SIGNED, 4},
	[FI_UINT32] = {UNSIGNED, 4},
	[FI_INT64] = {SIGNED, 8},
	[FI_UINT64] = {UNSIGNED, 8},
	[FI_INT128] = {SIGNED, 16},
	[FI_UINT128] = {UNSIGNED, 16},
	[FI_FLOAT] = {REAL, sizeof(float)},
	[FI_DOUBLE] = {REAL, sizeof(double)},
	[FI_LONG_DOUBLE] = {REAL, sizeof(long double)},
	[FI_FLOAT_COMPLEX] = {COMPLEX, 2 * sizeof(float)},
	[FI_DOUBLE_COMPLEX] = {COMPLEX, 2 * sizeof(double)},
	[FI_LONG_DOUBLE_COMPLEX] = {COMPLEX, 2 * sizeof(long double)},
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

	if (type->kind == COMPLEX) {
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
	if (type->kind == COMPLEX) {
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

/* Quarters, so that every sum and product is exact in every precision. */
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
		if (!equal(load(type, (const char *) target + at),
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
