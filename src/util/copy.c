/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/copy.h"
#include "util/system.h"

/* glibc's memcpy uses vectors up to this length, and rep movsb beyond. */
#define PIECE (2 * NPU_KIB)

#ifdef __x86_64__
#include <immintrin.h>

/* Returns how many bytes it has copied. */
__attribute__((target("avx"))) static size_t
stream_lines(char *to, const char *from, size_t len, const char *next)
{
	size_t at = npu_min(-(uintptr_t) to % NPU_CACHE_LINE, len);
	size_t end = len - (len - at) % NPU_CACHE_LINE;

	memcpy(to, from, at);
	for (; at < end; at += NPU_CACHE_LINE) {
		const __m256i_u *source = (const void *) (from + at);
		__m256i *line = (void *) (to + at);

		__builtin_prefetch(next + at, 0, 2);
		_mm256_stream_si256(line, source[0]);
		_mm256_stream_si256(line + 1, source[1]);
	}
	/* A release store alone would overtake them. */
	_mm_sfence();
	return end;
}
#else
#define stream_lines(to, from, len, next) 0
#endif

void npu_copy_by(enum npu_copy_way way, char *to, const char *from, size_t len)
{
	/* Volatile, or the compiler would use rep movs for the pieces. */
	static const volatile size_t piece_len = PIECE;
	size_t at = 0;

	if (way == NPU_COPY_STREAMING && npu_copy_can_stream())
		at = stream_lines(to, from, len, from);
	if (way == NPU_COPY_PIECES)
		for (size_t piece = piece_len; len - at > piece; at += piece)
			memcpy(to + at, from + at, piece);
	memcpy(to + at, from + at, len - at);
}

void npu_copy_past_caches(char *to, const char *from, size_t len,
			  const char *next)
{
	size_t at =
		npu_copy_can_stream() ? stream_lines(to, from, len, next) : 0;

	memcpy(to + at, from + at, len - at);
}

enum role {
	TO_READER,
	BESIDE_WRITER, /* which may be waiting to fill the source again */
	ALONE,
};

/* What a way costs the other core, which its own time does not show. Costs are
 * in ns a MiB. */
static uint64_t harm(enum npu_copy_way way, enum role role, uint64_t cost)
{
	/* Whichever the way, fetching the lines costs the reader about what
	 * placing them has cost the writer. So this is only a margin, since all
	 * cores share the memory's bandwidth. */
	if (way == NPU_COPY_STREAMING)
		return cost / 4;
	/* rep movsb out of a ring can halve the speed of a stream through it.
	 */
	return way == NPU_COPY_WHOLE && role == BESIDE_WRITER ? cost : 0;
}

static NPU_NOINLINE void copy_and_time(struct npu_chooser *chooser,
				       enum role role, char *to,
				       const char *from, size_t len)
{
	/* Any other copy may be read next by this core, and never streams. */
	enum npu_copy_way way = npu_chooser_pick(
		chooser, role == TO_READER && npu_copy_can_stream() ?
				 NPU_COPY_WAYS :
				 NPU_COPY_STREAMING);
	uint64_t began, cost;

	/* The fences charge a copy with its own stores, and with no others. */
	npu_fence(memory_order_seq_cst);
	began = npu_now_ns();
	npu_copy_by(way, to, from, len);
	npu_fence(memory_order_seq_cst);
	cost = (npu_now_ns() - began) * NPU_MIB / len;
	npu_chooser_note(chooser, way, cost + harm(way, role, cost));
}

NPU_INLINE int size_of(size_t len)
{
	npu_assert(len >= NPU_COPIER_MIN && len <= NPU_COPIER_MAX);
	return 63 - __builtin_clzll(len / NPU_COPIER_MIN);
}

bool npu_copier_streams(const struct npu_copier *copier, size_t len)
{
	return copier->by_size[size_of(len)].last == NPU_COPY_STREAMING;
}

/* Times one copy in every NPU_COPIER_MAX bytes or so. */
NPU_INLINE enum npu_copy_way copy_by_choice(struct npu_copier *copier,
					    enum role role, char *to,
					    const char *from, size_t len)
{
	int size = size_of(len);
	struct npu_chooser *chooser = &copier->by_size[size];

	if (npu_chooser_repeat(chooser, chooser->last,
			       1U << (NPU_COPIER_SIZES - 1 - size)))
		npu_copy_by(chooser->last, to, from, len);
	else
		copy_and_time(chooser, role, to, from, len);
	return chooser->last;
}

enum npu_copy_way npu_copy_to_reader(struct npu_copier *copier, char *to,
				     const char *from, size_t len)
{
	return copy_by_choice(copier, TO_READER, to, from, len);
}

void npu_copy_alone(struct npu_copier *copier, void *to, const void *from,
		    size_t len)
{
	if (len > PIECE && len <= NPU_COPIER_MAX)
		copy_by_choice(copier, ALONE, to, from, len);
	else
		npu_copy(to, from, len);
}

static NPU_NOINLINE void copy_as_thread(void *to, const void *from, size_t len)
{
	static _Thread_local _Alignas(NPU_WRITER_GAP) struct npu_copier copier;

	copy_by_choice(&copier, BESIDE_WRITER, to, from, len);
}

void npu_copy_long(void *to, const void *from, size_t len)
{
	if (len >= 32 && len <= 128)
		npu_copy_lines(to, from, len);
	else if (len > PIECE && len <= NPU_COPIER_MAX)
		copy_as_thread(to, from, len);
	else
		memcpy(to, from, len);
}
