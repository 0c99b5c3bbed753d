/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/chooser.h"
#include "support/check.h"

TestSuite(chooser, .fini = check_no_leaks);

/* Returns how often it picked the way. */
static unsigned int run(struct npu_chooser *chooser, const uint64_t *costs,
			unsigned int count, unsigned int runs, unsigned int way)
{
	unsigned int picks = 0, picked;

	while (runs--) {
		picked = npu_chooser_pick(chooser, count);
		cr_assert_lt(picked, count);
		npu_chooser_note(chooser, picked, costs[picked]);
		picks += picked == way;
	}
	return picks;
}

Test(chooser, tries_every_way_first)
{
	const uint64_t costs[] = {10, 20, 30};
	struct npu_chooser chooser = {0};

	for (unsigned int way = 0; way < 3; way++)
		cr_assert_eq(run(&chooser, costs, 3, NPU_CHOOSER_TRIAL, way),
			     NPU_CHOOSER_TRIAL);
}

Test(chooser, follows_the_cheapest_way_as_costs_change)
{
	const uint64_t costs[][3] = {{100, 200, 300},
				     {100, 200, 50},
				     {100, 20, 50},
				     {100, 900, 900}};
	const unsigned int best[] = {0, 2, 1, 0};
	struct npu_chooser chooser = {0};

	for (size_t i = 0; i < count_of(best); i++) {
		run(&chooser, costs[i], 3, 3 * NPU_CHOOSER_PERIOD, 0);
		cr_assert_geq(run(&chooser, costs[i], 3, 1000, best[i]), 980,
			      "phase %zu", i);
	}
}

Test(chooser, one_interruption_changes_nothing)
{
	const uint64_t costs[] = {100, 150};
	struct npu_chooser chooser = {0};

	run(&chooser, costs, 2, 10, 0);
	npu_chooser_note(&chooser, 0, UINT64_MAX);
	cr_assert_eq(run(&chooser, costs, 2, 10, 0), 10);
}
