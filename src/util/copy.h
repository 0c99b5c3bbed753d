/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * memcpy for payloads. The fastest way to make a long copy depends on the CPU,
 * on where the buffers lie and on who reads them, so a chooser times the ways.
 */
#ifndef NPU_UTIL_COPY_H
#define NPU_UTIL_COPY_H

#include "util/chooser.h"

/* Shorter copies gain nothing by a choice. Longer ones are left to libc, which
 * knows the sizes of the caches. */
#define NPU_COPIER_MIN	 (2 * NPU_KIB)
#define NPU_COPIER_SIZES 8
#define NPU_COPIER_MAX	 (NPU_COPIER_MIN << (NPU_COPIER_SIZES - 1))

enum npu_copy_way {
	NPU_COPY_WHOLE, /* one memcpy */
	NPU_COPY_PIECES, /* avoids rep movsb */
	NPU_COPY_STREAMING, /* past the caches, for a reader on another die */
	NPU_COPY_WAYS
};

/* A chooser for each power of two. It starts zeroed, and has no lock. */
struct npu_copier {
	struct npu_chooser by_size[NPU_COPIER_SIZES];
};

/* Whether we have stores that go past the caches. */
static inline bool npu_copy_can_stream(void)
{
#ifdef __x86_64__
	return __builtin_cpu_supports("avx");
#else
	return false;
#endif
}

void npu_copy_by(enum npu_copy_way way, char *to, const char *from, size_t len);
/* Fills lines that another core will read, and returns the way that it took. A
 * release store after it publishes them. */
enum npu_copy_way npu_copy_to_reader(struct npu_copier *copier, char *to,
				     const char *from, size_t len);
/* Whether its last copy of about this length went past the caches. */
bool npu_copier_streams(const struct npu_copier *copier, size_t len);

/* For a copy that no other core waits on, so that only its own time counts. */
void npu_copy_alone(struct npu_copier *copier, void *to, const void *from,
		    size_t len);

/* For a target that nothing reads soon. Its stores leave the memory's reads
 * idle, so it fetches len bytes at next meanwhile. They need not be mapped. */
void npu_copy_past_caches(char *to, const char *from, size_t len,
			  const char *next);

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

/* The same for 32 to 128 bytes. */
NPU_INLINE void npu_copy_lines(void *to, const void *from, size_t len)
{
	const char *src = from;
	char *dst = to;

	memcpy(dst, src, 32);
	if (len > 64) {
		memcpy(dst + 32, src + 32, 32);
		memcpy(dst + len - 64, src + len - 64, 32);
	}
	memcpy(dst + len - 32, src + len - 32, 32);
}

void npu_copy_long(void *to, const void *from, size_t len);

/* For any thread: each has a copier of its own. */
NPU_INLINE void npu_copy(void *to, const void *from, size_t len)
{
	if (npu_likely(len <= 48))
		npu_copy_short(to, from, len);
	else
		npu_copy_long(to, from, len);
}

#endif /* NPU_UTIL_COPY_H */
