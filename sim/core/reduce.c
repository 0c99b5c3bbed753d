/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* SDMA reduces. Each element is updated atomically, and integers wrap. */
#include "core/transfer.h"
#include <math.h>
#include <string.h>

#define MAX_SUM_BYTES (4ULL << 30)

/* A double holds every value of every type, so all are combined as doubles. */
struct sim_element {
	aclDataType type;
	size_t size;
	/* Both 0 for an integer. */
	int exponent_bits, fraction_bits;
};

static const struct sim_element elements[] = {
	{ACL_FLOAT, 4, 8, 23}, {ACL_FLOAT16, 2, 5, 10}, {ACL_BF16, 2, 8, 7},
	{ACL_INT8, 1, 0, 0},   {ACL_INT16, 2, 0, 0},	{ACL_INT32, 4, 0, 0},
	{ACL_UINT32, 4, 0, 0},
};

static uint32_t sign_bit(const struct sim_element *element)
{
	return 1U << (element->size * 8 - 1);
}

static uint32_t infinity_bits(const struct sim_element *element)
{
	return ((1U << element->exponent_bits) - 1) << element->fraction_bits;
}

/* The exponent of the smallest normal number. */
static int least_exponent(const struct sim_element *element)
{
	return 2 - (1 << (element->exponent_bits - 1));
}

static double decode_magnitude(const struct sim_element *element, uint32_t bits)
{
	uint32_t one = 1U << element->fraction_bits, fraction = bits % one;
	int scale = least_exponent(element) - element->fraction_bits;

	if (bits >= infinity_bits(element))
		return fraction ? NAN : INFINITY;
	if (bits < one)
		return ldexp(fraction, scale);
	return ldexp(one + fraction, scale + (int) (bits / one) - 1);
}

static uint32_t encode_magnitude(const struct sim_element *element,
				 double value)
{
	int exponent = least_exponent(element);
	uint64_t bits;

	if (!isfinite(value))
		return infinity_bits(element) |
		       (isnan(value) ? 1U << (element->fraction_bits - 1) : 0);
	if (value >= ldexp(1, exponent))
		exponent = ilogb(value);
	/* The leading one, and any carry from rounding, add to the exponent. */
	bits = (uint64_t) (exponent - least_exponent(element))
	       << element->fraction_bits;
	bits += llrint(ldexp(value, element->fraction_bits - exponent));
	return sim_min(bits, infinity_bits(element));
}

static double decode(const struct sim_element *element, uint32_t bits)
{
	uint32_t sign =
		element->type == ACL_UINT32 ? 0 : bits & sign_bit(element);
	double magnitude;

	if (!element->exponent_bits)
		return (double) bits - 2.0 * sign;
	magnitude = decode_magnitude(element, bits - sign);
	return sign ? -magnitude : magnitude;
}

static uint32_t add(const struct sim_element *element, uint32_t a, uint32_t b)
{
	double sum;

	if (!element->exponent_bits)
		return a + b;
	sum = decode(element, a) + decode(element, b);
	return encode_magnitude(element, fabs(sum)) |
	       (signbit(sum) ? sign_bit(element) : 0);
}

static uint32_t combine(const struct sim_transfer *transfer, uint32_t old,
			uint32_t operand)
{
	const struct sim_element *element = transfer->reduce.element;

	switch (transfer->reduce.kind) {
	case ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM:
		return add(element, old, operand);
	case ACL_RT_MEMCPY_SDMA_AUTOMATIC_MAX:
		return decode(element, operand) > decode(element, old) ?
			       operand :
			       old;
	default:
		return decode(element, operand) < decode(element, old) ?
			       operand :
			       old;
	}
}

#define DEFINE_APPLY(name, type)                                              \
	static void name(const struct sim_transfer *transfer, char *dst,      \
			 const char *src, size_t len)                         \
	{                                                                     \
		type old, operand;                                            \
                                                                              \
		for (size_t at = 0; at < len; at += sizeof(type)) {           \
			memcpy(&operand, src + at, sizeof(type));             \
			old = __atomic_load_n((type *) (dst + at),            \
					      __ATOMIC_RELAXED);              \
			while (!__atomic_compare_exchange_n(                  \
				(type *) (dst + at), &old,                    \
				(type) combine(transfer, old, operand), true, \
				__ATOMIC_ACQ_REL, __ATOMIC_RELAXED))          \
				;                                             \
		}                                                             \
	}

DEFINE_APPLY(apply_8, uint8_t)
DEFINE_APPLY(apply_16, uint16_t)
DEFINE_APPLY(apply_32, uint32_t)

static const struct sim_element *find_element(aclDataType type)
{
	if (type == ACL_UINT32 && sim->config.soc != SIM_950)
		return NULL;
	for (size_t i = 0; i < sizeof(elements) / sizeof(*elements); i++) {
		if (elements[i].type == type)
			return &elements[i];
	}
	return NULL;
}

static aclError check_reduce(const struct sim_transfer *transfer)
{
	const struct sim_element *element = transfer->reduce.element;
	aclrtReduceKind kind = transfer->reduce.kind;

	if (!sim_is_device_address(transfer->dst) ||
	    !sim_is_device_address(transfer->src))
		return sim_bad_param("both buffers must be device memory");
	if (!transfer->len || (kind == ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM &&
			       transfer->len > MAX_SUM_BYTES))
		return sim_bad_param("cannot reduce %zu bytes", transfer->len);
	if (!element || kind < ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM ||
	    kind > ACL_RT_MEMCPY_SDMA_AUTOMATIC_MIN)
		return sim_unsupported("the chip lacks this kind or type");
	if (!sim_is_aligned(transfer->dst, element->size) ||
	    !sim_is_aligned(transfer->src, element->size) ||
	    transfer->len % element->size)
		return sim_violation(ACL_ERROR_RT_ADDR_UNALIGNED,
				     "addresses and the count of bytes must be "
				     "multiples of %zu",
				     element->size);
	return 0;
}

aclError sim_aclrtReduceAsync(void *dst, const void *src, uint64_t len,
			      aclrtReduceKind kind, aclDataType type,
			      aclrtStream stream, void *reserved)
{
	struct sim_transfer transfer = {
		.dst = dst,
		.src = src,
		.len = len,
		.flags = SIM_ASYNC | SIM_TO_PEERS,
		.traffic = NPU_SIM_REDUCED,
		.reduce = {kind, find_element(type)},
	};
	aclError ret;
	size_t size;

	if (reserved)
		return sim_bad_param("the last argument must be NULL");
	ret = check_reduce(&transfer) ?: sim_transfer_prepare(&transfer);
	if (!ret)
		ret = sim_check_peer_update(dst) ?: sim_check_peer_update(src);
	if (ret)
		return ret;
	size = transfer.reduce.element->size;
	transfer.apply = size == 1 ? apply_8 : size == 2 ? apply_16 : apply_32;
	return sim_transfer_queue(&transfer, stream);
}
