/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/copy.h"

/* glibc's memcpy uses vectors up to this length, and rep movsb beyond. */
#define VECTOR_MAX (2 * NPU_KIB)
/* From here on, libc knows better what to do with the caches. */
#define PIECEWISE_MAX (256 * NPU_KIB)

/* On Zen 4, rep movsb copies a ring's payloads at half speed in about one
 * process in four. */
static bool rep_movsb_is_erratic(void)
{
#ifdef __x86_64__
	return __builtin_cpu_is("amd");
#else
	return false;
#endif
}

void npu_copy_long(void *to, const void *from, size_t len)
{
	/* Hidden from the compiler, which would turn a bounded copy into rep
	 * movs itself. */
	static const volatile size_t vector_max = VECTOR_MAX;
	size_t at = 0;

	if (len > VECTOR_MAX && len <= PIECEWISE_MAX && rep_movsb_is_erratic())
		for (size_t piece = vector_max; len - at > piece; at += piece)
			memcpy((char *) to + at, (const char *) from + at,
			       piece);
	memcpy((char *) to + at, (const char *) from + at, len - at);
}
