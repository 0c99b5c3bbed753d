/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/datatype.h"
#include "util/small_float.h"
#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

/*
 * What each operation leaves in the target, from its old element a, the operand
 * b and the compare value c. IN gives an element's value, and OUT the element
 * for a value. wrap_t is the type in which sums and products are defined for
 * all values. Each list extends the one before.
 */
#define COMPLEX_OPS(X, IN, OUT)                                 \
	X(FI_SUM, OUT((wrap_t) IN(a[i]) + (wrap_t) IN(b[i])))   \
	X(NPU_DIFF, OUT((wrap_t) IN(a[i]) - (wrap_t) IN(b[i]))) \
	X(FI_PROD, OUT((wrap_t) IN(a[i]) * (wrap_t) IN(b[i])))  \
	X(FI_LOR, OUT(TRUTH(IN(a[i])) | TRUTH(IN(b[i]))))       \
	X(FI_LAND, OUT(TRUTH(IN(a[i])) & TRUTH(IN(b[i]))))      \
	X(FI_LXOR, OUT(TRUTH(IN(a[i])) ^ TRUTH(IN(b[i]))))      \
	X(FI_ATOMIC_WRITE, b[i])                                \
	X(FI_CSWAP, SWAP_IF(IN(c[i]) == IN(a[i])))              \
	X(FI_CSWAP_NE, SWAP_IF(IN(c[i]) != IN(a[i])))

#define REAL_OPS(X, IN, OUT)                          \
	COMPLEX_OPS(X, IN, OUT)                       \
	X(FI_MIN, SWAP_IF(IN(b[i]) < IN(a[i])))       \
	X(FI_MAX, SWAP_IF(IN(b[i]) > IN(a[i])))       \
	X(FI_CSWAP_LE, SWAP_IF(IN(c[i]) <= IN(a[i]))) \
	X(FI_CSWAP_LT, SWAP_IF(IN(c[i]) < IN(a[i])))  \
	X(FI_CSWAP_GE, SWAP_IF(IN(c[i]) >= IN(a[i]))) \
	X(FI_CSWAP_GT, SWAP_IF(IN(c[i]) > IN(a[i])))

#define INTEGER_OPS(X, IN, OUT) \
	REAL_OPS(X, IN, OUT)    \
	X(FI_BOR, a[i] | b[i])  \
	X(FI_BAND, a[i] & b[i]) \
	X(FI_BXOR, a[i] ^ b[i]) \
	X(FI_MSWAP, (b[i] & c[i]) | (a[i] & ~c[i]))

/* Both are loaded first, as a load under a condition is not vectorised. */
#define SWAP_IF(condition)                        \
	({                                        \
		element_t old = a[i], new = b[i]; \
		(condition) ? new : old;          \
	})

#define TRUTH(value)  ((int) ((value) != 0))
#define SAME(value)   (value)
#define WIDEN(code)   npu_float_widen(format, code)
#define NARROW(value) npu_float_narrow(format, (float) (value))

#define INTEGER(X)     INTEGER_OPS(X, SAME, SAME)
#define REAL(X)	       REAL_OPS(X, SAME, SAME)
#define COMPLEX(X)     COMPLEX_OPS(X, SAME, SAME)
#define SMALL_FLOAT(X) REAL_OPS(X, WIDEN, NARROW)
#define NATIVE	       ((struct npu_float_format){0})

#define VECTOR_TYPES(X)                                                      \
	X(FI_INT8, int8_t, uint32_t, INTEGER, NATIVE)                        \
	X(FI_UINT8, uint8_t, uint32_t, INTEGER, NATIVE)                      \
	X(FI_INT16, int16_t, uint32_t, INTEGER, NATIVE)                      \
	X(FI_UINT16, uint16_t, uint32_t, INTEGER, NATIVE)                    \
	X(FI_INT32, int32_t, uint32_t, INTEGER, NATIVE)                      \
	X(FI_UINT32, uint32_t, uint32_t, INTEGER, NATIVE)                    \
	X(FI_INT64, int64_t, uint64_t, INTEGER, NATIVE)                      \
	X(FI_UINT64, uint64_t, uint64_t, INTEGER, NATIVE)                    \
	X(FI_FLOAT, float, float, REAL, NATIVE)                              \
	X(FI_DOUBLE, double, double, REAL, NATIVE)                           \
	X(FI_FLOAT_COMPLEX, float _Complex, float _Complex, COMPLEX, NATIVE) \
	X(NPU_FLOAT16, uint16_t, float, SMALL_FLOAT, NPU_FORMAT_FLOAT16)     \
	X(NPU_BFLOAT16, uint16_t, float, SMALL_FLOAT, NPU_FORMAT_BFLOAT16)   \
	X(NPU_FLOAT8_E4M3, uint8_t, float, SMALL_FLOAT, NPU_FORMAT_E4M3)     \
	X(NPU_FLOAT8_E5M2, uint8_t, float, SMALL_FLOAT, NPU_FORMAT_E5M2)

/* One of these fills a vector register. */
#define WIDE_TYPES(X)                                                         \
	X(FI_INT128, __int128_t, __uint128_t, INTEGER, NATIVE)                \
	X(FI_UINT128, __uint128_t, __uint128_t, INTEGER, NATIVE)              \
	X(FI_LONG_DOUBLE, long double, long double, REAL, NATIVE)             \
	X(FI_DOUBLE_COMPLEX, double _Complex, double _Complex, COMPLEX,       \
	  NATIVE)                                                             \
	X(FI_LONG_DOUBLE_COMPLEX, long double _Complex, long double _Complex, \
	  COMPLEX, NATIVE)

/* At -O2 gcc vectorises only loops of a fixed length, whose steps it knows to
 * be independent. */
#define BLOCK 64
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#define INDEPENDENT \
	_Pragma("clang loop vectorize(assume_safety) unroll(disable)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#define EACH_CASE(op, element)                          \
	case op:                                        \
		for (size_t i = 0; i < count; i++)      \
			out[i] = (element_t) (element); \
		break;

/* Swaps are left to the scalar code, to keep the library small. */
#define BLOCK_CASE(op, element)                                          \
	case op:                                                         \
		if (npu_op_compares(op))                                 \
			break;                                           \
		for (; count >= step;                                    \
		     count -= step, out += step, a += step, b += step) { \
			INDEPENDENT                                      \
			for (size_t i = 0; i < step; i++)                \
				out[i] = (element_t) (element);          \
		}                                                        \
		break;

#define UPDATE_FN(name)                                               \
	static void name(unsigned int op, void *to, const void *left, \
			 const void *operand, const void *compare,    \
			 size_t count)

#define DECLARE_BUFFERS(type, wrap, FORMAT)                                    \
	typedef __typeof__(type) __attribute__((may_alias, aligned(1)))        \
	element_t;                                                             \
	typedef wrap wrap_t;                                                   \
	__attribute__((unused)) const struct npu_float_format format = FORMAT; \
	const element_t *a = left, *b = operand, *c = compare;                 \
	element_t *out = to

#define DEFINE_EACH(id, type, wrap, OPS, FORMAT)     \
	NPU_NOINLINE UPDATE_FN(each_##id)            \
	{                                            \
		DECLARE_BUFFERS(type, wrap, FORMAT); \
                                                     \
		switch (op) {                        \
			OPS(EACH_CASE)               \
		}                                    \
	}

#define DEFINE_BLOCKS(name, each, type, wrap, OPS, FORMAT) \
	UPDATE_FN(name)                                    \
	{                                                  \
		DECLARE_BUFFERS(type, wrap, FORMAT);       \
		const size_t step = BLOCK / sizeof(type);  \
                                                           \
		switch (op) {                              \
			OPS(BLOCK_CASE)                    \
		}                                          \
		if (count)                                 \
			each(op, out, a, b, c, count);     \
	}

#ifdef __x86_64__
static bool has_avx2;

/* Not target_clones, whose resolver runs before a sanitizer is ready. */
__attribute__((constructor)) static void look_at_cpu(void)
{
	unsigned int eax, ebx, ecx, edx;

	__builtin_cpu_init();
	has_avx2 = __builtin_cpu_supports("avx2") &&
		   __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
}

/* The CPU converts this type several times as fast, but gcc does not vectorise
 * that. The bits are the same. */
__attribute__((target("avx2,f16c"))) UPDATE_FN(float16_arithmetic)
{
	const __m256 nan = _mm256_set1_ps(__builtin_nanf(""));
	const __m128i_u *a = left, *b = operand;
	__m128i_u *out = to;
	__m256 x, y;

	for (; count >= 8; count -= 8) {
		x = _mm256_cvtph_ps(_mm_loadu_si128(a++));
		y = _mm256_cvtph_ps(_mm_loadu_si128(b++));
		x = op == FI_SUM ? x + y : op == FI_PROD ? x * y : x - y;
		x = _mm256_blendv_ps(x, nan, _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
		_mm_storeu_si128(out++,
				 _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
	}
	npu_datatypes[NPU_FLOAT16].update_each(op, out, a, b, compare, count);
}

static bool is_float16_arithmetic(unsigned int datatype, unsigned int op)
{
	return datatype == NPU_FLOAT16 &&
	       (op == FI_SUM || op == FI_PROD || op == NPU_DIFF);
}

#define DEFINE_VECTOR(id, ...)                                            \
	DEFINE_BLOCKS(sse2_##id, each_##id, __VA_ARGS__)                  \
	__attribute__((target("avx2")))                                   \
	DEFINE_BLOCKS(avx2_##id, each_##id, __VA_ARGS__)                  \
		UPDATE_FN(vector_##id)                                    \
	{                                                                 \
		npu_update_fn *update = has_avx2 ? avx2_##id : sse2_##id; \
                                                                          \
		if (has_avx2 && is_float16_arithmetic(id, op))            \
			update = float16_arithmetic;                      \
		update(op, to, left, operand, compare, count);            \
	}
#else
#define DEFINE_VECTOR(id, ...) \
	DEFINE_BLOCKS(vector_##id, each_##id, __VA_ARGS__)
#endif

VECTOR_TYPES(DEFINE_EACH)
WIDE_TYPES(DEFINE_EACH)
VECTOR_TYPES(DEFINE_VECTOR)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a piece of an expression */
#define OP_BIT(op, element) (1U << (op)) |
#define DESCRIBE(each, update, type, OPS)                                     \
	{                                                                     \
		each, update, OPS(OP_BIT) 1U << FI_ATOMIC_READ, sizeof(type), \
			_Alignof(type)                                        \
	}
#define DESCRIBE_VECTOR(id, type, wrap, OPS, FORMAT) \
	[id] = DESCRIBE(each_##id, vector_##id, type, OPS),
#define DESCRIBE_WIDE(id, type, wrap, OPS, FORMAT) \
	[id] = DESCRIBE(each_##id, each_##id, type, OPS),

const struct npu_datatype npu_datatypes[NPU_DATATYPES] = {
	VECTOR_TYPES(DESCRIBE_VECTOR) WIDE_TYPES(DESCRIBE_WIDE)};

size_t npu_datatype_size(unsigned int datatype)
{
	return datatype < NPU_DATATYPES ? npu_datatypes[datatype].size : 0;
}

size_t npu_datatype_align(unsigned int datatype)
{
	return datatype < NPU_DATATYPES ? npu_datatypes[datatype].align : 1;
}
