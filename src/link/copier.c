/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "link/copier.h"
#include "util/copy.h"
#include "util/system.h"

#define TIMED_ONE_IN 32
#define TRIED_ONE_IN 256
/* In ns a KiB, what streaming must save. The reader then has to go to memory,
 * and lines that were merely cold would have been warm in the next lap. */
#define LEAST_SAVING 200
/* Beyond this, a copy was interrupted. */
#define COST_MAX 600

#ifdef __x86_64__
#include <immintrin.h>

#define CAN_STREAM true

/* Returns how many bytes it has copied. */
static size_t stream_lines(char *to, const char *from, size_t len)
{
	size_t whole = len / NPU_CACHE_LINE * NPU_CACHE_LINE;

	for (size_t at = 0; at < whole; at += sizeof(__m128i))
		_mm_stream_si128((void *) (to + at),
				 _mm_loadu_si128((const void *) (from + at)));
	/* A release store alone would overtake them. */
	_mm_sfence();
	return whole;
}
#else
#define CAN_STREAM false

static size_t stream_lines(char *to, const char *from, size_t len)
{
	return 0;
}
#endif

void npu_copy_with(enum npu_stores stores, char *to, const char *from,
		   size_t len)
{
	size_t done = stores == NPU_STORES_STREAMING ?
			      stream_lines(to, from, len) :
			      0;

	npu_copy(to + done, from + done, len - done);
}

void npu_copier_note(struct npu_copier *copier, enum npu_stores stores,
		     uint64_t ns_a_kib)
{
	uint32_t *costs = copier->costs;

	costs[stores] =
		(7 * costs[stores] + (uint32_t) npu_min(ns_a_kib, COST_MAX)) /
		8;
	copier->stores =
		costs[NPU_STORES_CACHED] >
				costs[NPU_STORES_STREAMING] + LEAST_SAVING ?
			NPU_STORES_STREAMING :
			NPU_STORES_CACHED;
}

void npu_copier_copy(struct npu_copier *copier, char *to, const char *from,
		     size_t len)
{
	enum npu_stores stores = copier->stores;
	uint64_t began;

	if (!CAN_STREAM || ++copier->copies % TIMED_ONE_IN) {
		npu_copy_with(stores, to, from, len);
		return;
	}
	if (!(copier->copies % TRIED_ONE_IN))
		stores = stores == NPU_STORES_CACHED ? NPU_STORES_STREAMING :
						       NPU_STORES_CACHED;
	/* The fences charge a copy with its own stores, and with no others. */
	npu_fence(memory_order_seq_cst);
	began = npu_now_ns();
	npu_copy_with(stores, to, from, len);
	npu_fence(memory_order_seq_cst);
	npu_copier_note(copier, stores, (npu_now_ns() - began) * NPU_KIB / len);
}
