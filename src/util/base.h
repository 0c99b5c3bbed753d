/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Small helpers that every layer uses. */
#ifndef NPU_UTIL_BASE_H
#define NPU_UTIL_BASE_H

#include "config.h"
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define npu_likely(x)	__builtin_expect(!!(x), 1)
#define npu_unlikely(x) __builtin_expect(!!(x), 0)
#define NPU_INLINE	static inline __attribute__((always_inline))
#define NPU_NOINLINE	__attribute__((noinline))
/* Seldom called, so callers need not keep registers free for the call. */
#define NPU_COLD __attribute__((cold))

/* Checked only with --enable-debug. Otherwise cond is compiled, not run. */
#ifdef ENABLE_DEBUG
#define npu_assert(cond) assert(cond)
#else
#define npu_assert(cond) ((void) (0 && (cond)))
#endif

/* clang's analyzer cannot count references, so it must not see the last go. */
#ifdef __clang_analyzer__
void npu_free_counted(void *object);
#else
#define npu_free_counted free
#endif

/* libfabric 2 no longer has these in its installed headers. */
#ifndef container_of
#define container_of(ptr, type, field) \
	((type *) ((char *) (ptr) -offsetof(type, field)))
#endif
#ifndef count_of
#define count_of(array) (sizeof(array) / sizeof((array)[0]))
#endif

/* As container_of, but NULL stays NULL. */
static inline void *npu_owner_of(void *member, size_t offset)
{
	return member ? (char *) member - offset : NULL;
}

#define NPU_KIB ((size_t) 1 << 10)
#define NPU_MIB ((size_t) 1 << 20)
#define NPU_GIB ((size_t) 1 << 30)

#define NPU_CACHE_LINE 64
/* Keeps different writers apart: x86 prefetches lines in pairs, and Kunpeng's
 * L3 line is this long. */
#define NPU_WRITER_GAP 128

static inline size_t npu_min(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline size_t npu_max(size_t a, size_t b)
{
	return a > b ? a : b;
}

/* align is a power of two. */
static inline size_t npu_align_up(size_t value, size_t align)
{
	return (value + align - 1) & ~(align - 1);
}

/* Zeroed memory that shares no cache line with any other allocation. */
static inline void *npu_alloc_apart(size_t size)
{
	size_t padded = npu_align_up(size, NPU_WRITER_GAP);
	void *memory = aligned_alloc(NPU_WRITER_GAP, padded);

	return memory ? memset(memory, 0, padded) : NULL;
}

/* Whether [offset, offset + len) lies in [0, size), safe against overflow. */
static inline bool npu_range_fits(uint64_t offset, uint64_t len, uint64_t size)
{
	return offset <= size && len <= size - offset;
}

/* The failure of the last system call. FI_E* values below 256 are errno's. */
static inline int npu_errno(void)
{
	int err = -errno;

	return err < 0 ? err : -FI_EOTHER;
}

static inline void npu_guard_end(pthread_mutex_t **held)
{
	pthread_mutex_unlock(*held);
}

/* Holds a mutex until its block is left, after any value to return is made. */
#define npu_guard(mutex)                                                 \
	pthread_mutex_t *held_ __attribute__((cleanup(npu_guard_end))) = \
		mutex;                                                   \
	pthread_mutex_lock(held_)

/* Whether an atomic exchange also orders later plain loads. */
#ifdef __x86_64__
#define NPU_EXCHANGE_IS_FENCE true
#else
#define NPU_EXCHANGE_IS_FENCE false
#endif

/* ThreadSanitizer has no fences, and gcc refuses to build one for it. */
static inline void npu_fence(memory_order order)
{
#ifdef __SANITIZE_THREAD__
	atomic_signal_fence(order);
#else
	atomic_thread_fence(order);
#endif
}

static inline void npu_cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

/* The compilers' own write prefetch only reads, unless told the x86 model. */
NPU_INLINE void npu_prefetch_to_write(const void *line)
{
#ifdef __x86_64__
	__asm__ volatile("prefetchw %0" : : "m"(*(const char *) line));
#else
	__builtin_prefetch(line, 1);
#endif
}

#endif /* NPU_UTIL_BASE_H */
