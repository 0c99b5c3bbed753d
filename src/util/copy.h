/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* memcpy for payloads. */
#ifndef NPU_UTIL_COPY_H
#define NPU_UTIL_COPY_H

#include "util/base.h"

/* memcpy of up to 48 bytes, as a few overlapping moves. */
NPU_INLINE void npu_copy_short(void *to, const void *from, size_t len)
{
	const char *src = from;
	char *dst = to;

	if (npu_likely(len == 8)) {
		memcpy(dst, src, 8);
	} else if (len >= 16) {
		memcpy(dst, src, 16);
		memcpy(dst + len / 2 - 8, src + len / 2 - 8, 16);
		memcpy(dst + len - 16, src + len - 16, 16);
	} else if (len > 8) {
		memcpy(dst, src, 8);
		memcpy(dst + len - 8, src + len - 8, 8);
	} else if (len >= 4) {
		memcpy(dst, src, 4);
		memcpy(dst + len - 4, src + len - 4, 4);
	} else if (len) {
		dst[0] = src[0];
		dst[len / 2] = src[len / 2];
		dst[len - 1] = src[len - 1];
	}
}

void npu_copy_long(void *to, const void *from, size_t len);

NPU_INLINE void npu_copy(void *to, const void *from, size_t len)
{
	if (npu_likely(len <= 48))
		npu_copy_short(to, from, len);
	else
		npu_copy_long(to, from, len);
}

#endif /* NPU_UTIL_COPY_H */
