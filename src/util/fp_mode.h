/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A thread's floating-point mode: rounding, traps and flushing to zero. Loading
 * a library can change it. Unlike fegetmode's, these can be compared.
 */
#ifndef NPU_UTIL_FP_MODE_H
#define NPU_UTIL_FP_MODE_H

#include "util/base.h"
#include <fpu_control.h>

#ifdef __x86_64__
#include <xmmintrin.h>

/* The x87's control word, and above it that of the vector unit. */
#define NPU_FP_DEFAULT ((uint64_t) _MM_MASK_MASK << 32 | _FPU_DEFAULT)
#else
#define NPU_FP_DEFAULT _FPU_DEFAULT
#endif

NPU_INLINE uint64_t npu_fp_mode(void)
{
	fpu_control_t word;
	uint64_t mode;

	_FPU_GETCW(word);
	mode = word;
#ifdef __x86_64__
	mode |= (uint64_t) (_mm_getcsr() & ~_MM_EXCEPT_MASK) << 32;
#endif
	return mode;
}

static inline void npu_fp_set_mode(uint64_t mode)
{
	fpu_control_t word = (fpu_control_t) mode;

	_FPU_SETCW(word);
#ifdef __x86_64__
	_mm_setcsr((_mm_getcsr() & _MM_EXCEPT_MASK) | mode >> 32);
#endif
}

#endif /* NPU_UTIL_FP_MODE_H */
