/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Floats of 8 and 16 bits, to and from float. A float has more than twice their
 * precision, so a sum or product that is rounded to float and then narrowed is
 * still rounded correctly. Masks stand in for branches, so that loops over
 * these are vectorised.
 */
#ifndef NPU_UTIL_SMALL_FLOAT_H
#define NPU_UTIL_SMALL_FLOAT_H

#include "util/base.h"

#define NPU_FLOAT_FRACTION_BITS 23
#define NPU_FLOAT_BIAS		127
#define NPU_FLOAT_INFINITY	0x7f800000

struct npu_float_format {
	int exponent_bits;
	int fraction_bits;
	/* The first code past the finite numbers: infinity, if there is one. */
	int32_t overflow;
	int32_t nan;
};

#define NPU_FORMAT_FLOAT16  ((struct npu_float_format){5, 10, 0x7c00, 0x7e00})
#define NPU_FORMAT_BFLOAT16 ((struct npu_float_format){8, 7, 0x7f80, 0x7fc0})
/* As the Open Compute Project defines them. E4M3 has no infinity. */
#define NPU_FORMAT_E4M3 ((struct npu_float_format){4, 3, 0x7f, 0x7f})
#define NPU_FORMAT_E5M2 ((struct npu_float_format){5, 2, 0x7c, 0x7e})

NPU_INLINE float npu_float_of(uint32_t bits)
{
	return (union {
		       uint32_t bits;
		       float value;
	       }){bits}
		.value;
}

NPU_INLINE uint32_t npu_bits_of(float value)
{
	return (union {
		       float value;
		       uint32_t bits;
	       }){value}
		.bits;
}

/* What to add to a code that is shifted into place, to make a float of it. */
NPU_INLINE int32_t npu_float_rebias(int exponent_bits)
{
	return (NPU_FLOAT_BIAS + 1 - (1 << (exponent_bits - 1)))
	       << NPU_FLOAT_FRACTION_BITS;
}

NPU_INLINE float npu_float_widen(struct npu_float_format format, uint32_t code)
{
	const int width = format.exponent_bits + format.fraction_bits;
	const int shift = NPU_FLOAT_FRACTION_BITS - format.fraction_bits;
	const int32_t rebias = npu_float_rebias(format.exponent_bits);
	const int32_t one = 1 << NPU_FLOAT_FRACTION_BITS;
	int32_t bits = (int32_t) (code & ((1U << width) - 1)) << shift;
	int32_t subnormal = -(bits < one);
	int32_t special = -(bits >= format.overflow << shift);
	float magnitude;

	if (!rebias)
		return npu_float_of(code << shift);
	/* A subnormal number is given a leading one, which is then taken off.
	 */
	magnitude = npu_float_of(bits + rebias + (subnormal & one)) -
		    npu_float_of(subnormal & (rebias + one));
	return npu_float_of(npu_bits_of(magnitude) |
			    (special & NPU_FLOAT_INFINITY) |
			    code >> width << 31);
}

/* Has the adder do the rounding: the sum's last bit is the format's. */
NPU_INLINE int32_t npu_float_round(struct npu_float_format format, int32_t bits)
{
	const int shift = NPU_FLOAT_FRACTION_BITS - format.fraction_bits;
	const int32_t rebias = npu_float_rebias(format.exponent_bits);
	const int32_t least = rebias + (1 << NPU_FLOAT_FRACTION_BITS);
	const int32_t limit = rebias + (format.overflow << shift);
	int32_t exponent, big, units;

	bits -= (bits - limit) & -(bits > limit);
	exponent = bits & NPU_FLOAT_INFINITY;
	exponent += (least - exponent) & -(exponent < least);
	big = exponent + (shift << NPU_FLOAT_FRACTION_BITS);
	units = (int32_t) npu_bits_of(npu_float_of(bits) + npu_float_of(big)) -
		big;
	/* The leading one, and any carry, add to the exponent. */
	return units + ((exponent - least) >> shift);
}

/* To nearest, ties to even. Every NaN gives the same code. */
NPU_INLINE uint32_t npu_float_narrow(struct npu_float_format format,
				     float value)
{
	const int width = format.exponent_bits + format.fraction_bits;
	const int shift = NPU_FLOAT_FRACTION_BITS - format.fraction_bits;
	uint32_t bits = npu_bits_of(value), code;
	int32_t magnitude = (int32_t) (bits & INT32_MAX);
	uint32_t nan = -(uint32_t) (magnitude > NPU_FLOAT_INFINITY);

	if (npu_float_rebias(format.exponent_bits))
		code = npu_float_round(format, magnitude) | bits >> 31 << width;
	else
		code = (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >>
		       shift;
	return (code & ~nan) | (format.nan & nan);
}

#endif /* NPU_UTIL_SMALL_FLOAT_H */
