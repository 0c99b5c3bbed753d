/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/copy.h"
#include "support/check.h"
#include <pthread.h>
#include <sys/mman.h>

#define LEN_MAX (512 * KIB)
#define MARGIN	64

TestSuite(copy, .fini = check_no_leaks);

static void check_copy(char *to, char *from, size_t len)
{
	size_t lead = random_below(MARGIN);

	note("%zu bytes", len);
	from = fill(from + random_below(MARGIN), len, len);
	memset(to, 0, lead + len + MARGIN);
	npu_copy(to + lead, from, len);
	check_zero(to, lead);
	check_pattern(to + lead, len, len);
	check_zero(to + lead + len, MARGIN);
}

Test(copy, moves_exactly_the_bytes_of_any_length)
{
	char *to = scratch(LEN_MAX + 3 * MARGIN);
	char *from = scratch(LEN_MAX + 2 * MARGIN);

	for (size_t len = 0; len < 128; len++)
		check_copy(to, from, len);
	for (size_t edge = 128; edge <= LEN_MAX; edge *= 2) {
		for (size_t len = edge - 1; len <= edge + 1; len++)
			check_copy(to, from, len);
		check_copy(to, from, random_below(edge));
	}
}

Test(copy, every_way_takes_any_length_from_any_address)
{
	char *to = scratch(17 * KIB), *from = scratch(17 * KIB);

	for (size_t i = 1; i <= 600; i++) {
		size_t len = 1 + random_below(16 * KIB), at = random_below(64);

		note("copy %zu, of %zu bytes", i, len);
		memset(to, 0, at + len + MARGIN);
		npu_copy_by(i % NPU_COPY_WAYS, to + at,
			    fill(from + i % MARGIN, len, i), len);
		check_zero(to, at);
		check_pattern(to + at, len, i);
		check_zero(to + at + len, MARGIN);
	}
}

Test(copy, past_the_caches_it_only_fetches_what_is_next)
{
	char *to = scratch(17 * KIB), *from = scratch(17 * KIB);
	char *next = mmap(NULL, 16 * KIB, PROT_NONE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	check(next != MAP_FAILED);
	for (size_t i = 1; i <= 300; i++) {
		size_t len = i <= 200 ? i : 1 + random_below(16 * KIB);
		size_t at = random_below(64);

		note("%zu bytes at %zu", len, at);
		memset(to, 0, at + len + MARGIN);
		npu_copy_past_caches(to + at, fill(from + i % MARGIN, len, i),
				     len, next);
		check_zero(to, at);
		check_pattern(to + at, len, i);
		check_zero(to + at + len, MARGIN);
	}
	check_ok(munmap(next, 16 * KIB));
}

/* Returns how many copies of 4 KiB took the way. */
static size_t count_way(struct npu_copier *copier, size_t copies,
			enum npu_copy_way way)
{
	char *to = scratch(4 * KIB), *from = scratch(4 * KIB);
	size_t count = 0;

	for (size_t i = 1; i <= copies; i++) {
		count += npu_copy_to_reader(copier, to, fill(from, 4 * KIB, i),
					    4 * KIB) == way;
		check_pattern(to, 4 * KIB, i);
	}
	return count;
}

Test(copy, a_copier_times_each_way_for_the_size_at_hand)
{
	struct npu_copier copier = {0};

	check_eq(count_way(&copier, NPU_CHOOSER_TRIAL, NPU_COPY_WHOLE),
		 NPU_CHOOSER_TRIAL);
	check_eq(count_way(&copier, NPU_CHOOSER_TRIAL, NPU_COPY_PIECES),
		 NPU_CHOOSER_TRIAL);
	for (size_t size = 0; size < NPU_COPIER_SIZES; size++)
		check_eq(!!copier.by_size[size].costs[NPU_COPY_PIECES],
			 size == 1);
}

Test(copy, a_copier_keeps_to_the_cheapest_way)
{
	const uint32_t dear = UINT32_MAX / 2;
	struct npu_copier copier = {.by_size[1].costs = {dear, 1, dear}};

	check_eq(count_way(&copier, 50, NPU_COPY_PIECES), 50);
}

static void *copy_a_while(void *buf)
{
	for (int i = 0; i < 200; i++)
		check_copy(buf, (char *) buf + 8 * KIB, 4 * KIB);
	return NULL;
}

Test(copy, threads_copy_at_once)
{
	pthread_t threads[2];

	for (size_t i = 0; i < LENGTH(threads); i++)
		check_ok(pthread_create(&threads[i], NULL, copy_a_while,
					scratch(16 * KIB)));
	for (size_t i = 0; i < LENGTH(threads); i++)
		check_ok(pthread_join(threads[i], NULL));
}
