/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "link/copier.h"
#include "support/check.h"

#define LEN_MAX (16 * KIB)

TestSuite(copier, .fini = check_no_leaks);

/* Without a copier, it uses streaming stores. */
static void check_random_copies(struct npu_copier *copier)
{
	char *to = scratch(LEN_MAX + NPU_CACHE_LINE);
	char *source = scratch(LEN_MAX + NPU_CACHE_LINE);

	for (size_t i = 1; i <= 600; i++) {
		size_t len = 1 + random_below(LEN_MAX);
		char *from = fill(source + i % NPU_CACHE_LINE, len, i);

		note("copy %zu, of %zu bytes", i, len);
		memset(to, 0, len + NPU_CACHE_LINE);
		if (copier)
			npu_copier_copy(copier, to, from, len);
		else
			npu_copy_with(NPU_STORES_STREAMING, to, from, len);
		check_pattern(to, len, i);
		check_zero(to + len, NPU_CACHE_LINE);
	}
}

Test(copier, streams_any_length_from_any_address)
{
	check_random_copies(NULL);
}

Test(copier, copies_alike_while_it_times_and_tries)
{
	check_random_copies(&(struct npu_copier){0});
}

static enum npu_stores after(struct npu_copier *copier, uint64_t cached,
			     uint64_t streaming)
{
	for (int i = 0; i < 40; i++) {
		npu_copier_note(copier, NPU_STORES_CACHED, cached);
		npu_copier_note(copier, NPU_STORES_STREAMING, streaming);
	}
	return copier->stores;
}

Test(copier, streams_only_while_that_saves_much)
{
	struct npu_copier copier = {0};

	check_eq(after(&copier, 30, 60), NPU_STORES_CACHED);
	check_eq(after(&copier, 150, 60), NPU_STORES_CACHED);
	check_eq(after(&copier, 400, 60), NPU_STORES_STREAMING);
	check_eq(after(&copier, 30, 60), NPU_STORES_CACHED);
}

Test(copier, an_interrupted_copy_changes_nothing)
{
	struct npu_copier copier = {0};

	after(&copier, 30, 60);
	npu_copier_note(&copier, NPU_STORES_CACHED, UINT64_MAX);
	check_eq(copier.stores, NPU_STORES_CACHED);
	after(&copier, 400, 60);
	npu_copier_note(&copier, NPU_STORES_STREAMING, UINT64_MAX);
	check_eq(copier.stores, NPU_STORES_STREAMING);
}
