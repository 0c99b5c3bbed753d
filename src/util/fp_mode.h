/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A thread's floating-point mode: rounding, traps and flushing to zero. Loading
 * a library can change it. */
#ifndef NPU_UTIL_FP_MODE_H
#define NPU_UTIL_FP_MODE_H

#include "util/base.h"
#include <fpu_control.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* fenv.h has no such test, and takes long to set a mode. */
NPU_INLINE bool npu_fp_mode_is_default(void)
{
#ifdef __x86_64__
	fpu_control_t word;

	if ((_mm_getcsr() & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK)
		return false;
#else
	unsigned long word;
#endif
	_FPU_GETCW(word);
	return word == _FPU_DEFAULT;
}

#endif /* NPU_UTIL_FP_MODE_H */
