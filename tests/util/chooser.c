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

Test(chooser, a_short_disturbance_changes_nothing)
{
	const uint64_t costs[] = {100, 150};
	struct npu_chooser chooser = {0};

	run(&chooser, costs, 2, 2 * NPU_CHOOSER_TRIAL, 0);
	for (int i = 0; i < 10; i++)
		npu_chooser_note(&chooser, 0, UINT64_MAX);
	cr_assert_eq(run(&chooser, costs, 2, 10, 0), 10);
}

Test(chooser, soon_corrects_a_first_impression)
{
	const uint64_t first[] = {900, 200, 300}, later[] = {100, 200, 300};
	struct npu_chooser chooser = {0};

	run(&chooser, first, 3, 3 * NPU_CHOOSER_TRIAL, 0);
	run(&chooser, later, 3, 200, 0);
	cr_assert_eq(run(&chooser, later, 3, 10, 0), 10);
}

Test(chooser, repeats_leave_room_for_timings_and_trials)
{
	const uint64_t costs[] = {200, 100};
	unsigned int repeats = 0, others = 0;
	struct npu_chooser chooser = {0};

	for (int i = 0; i < 8000; i++) {
		cr_assert(!npu_chooser_repeat(&chooser, 0, 8));
		if (npu_chooser_repeat(&chooser, 1, 8))
			repeats++;
		else
			others += run(&chooser, costs, 2, 1, 0);
	}
	cr_assert(repeats > 6800 && repeats <= 7000, "%u", repeats);
	cr_assert_geq(others, 8 * NPU_CHOOSER_TRIAL);
}

Test(chooser, costly_trials_are_rarer)
{
	const uint64_t close[] = {100, 105}, far[] = {100, 500};
	struct npu_chooser one = {0}, other = {0};

	cr_assert_geq(run(&one, close, 2, 1000, 1), 5 * NPU_CHOOSER_TRIAL);
	cr_assert_eq(run(&other, far, 2, 1000, 1), NPU_CHOOSER_TRIAL);
	cr_assert_eq(run(&other, far, 2, 1000, 1), NPU_CHOOSER_TRIAL);
}

/* Returns how many runs the first trial had. */
static unsigned int first_trial(size_t wanted, unsigned int shortened_after)
{
	struct npu_chooser chooser = {0};
	unsigned int runs = 0;

	while (!npu_chooser_pick(&chooser, 2)) {
		npu_chooser_lengthen_trial(&chooser, wanted);
		if (++runs == shortened_after)
			npu_chooser_shorten_trial(&chooser);
		npu_chooser_note(&chooser, 0, 100);
	}
	return runs;
}

Test(chooser, a_trial_may_be_lengthened)
{
	cr_assert_eq(first_trial(0, 0), NPU_CHOOSER_TRIAL);
	cr_assert_eq(first_trial(48, 0), 48);
	cr_assert_eq(first_trial(100000, 0), UINT8_MAX);
}

Test(chooser, a_long_trial_is_given_up_only_near_its_start)
{
	cr_assert_eq(first_trial(48, 1), 48);
	cr_assert_eq(first_trial(48, NPU_CHOOSER_TRIAL), NPU_CHOOSER_TRIAL);
	cr_assert_eq(first_trial(48, 30), 48);
}

Test(chooser, one_lucky_run_changes_nothing)
{
	const uint64_t costs[] = {100, 150};
	struct npu_chooser chooser = {0};

	run(&chooser, costs, 2, 2 * NPU_CHOOSER_TRIAL, 0);
	npu_chooser_note(&chooser, 1, 10);
	cr_assert_eq(run(&chooser, costs, 2, 10, 0), 10);
	npu_chooser_note(&chooser, 1, 10);
	cr_assert_eq(run(&chooser, costs, 2, 1, 1), 1);
}

Test(chooser, an_abandoned_trial_is_not_soon_repeated)
{
	const uint64_t costs[] = {100, 105};
	struct npu_chooser chooser = {0};

	cr_assert_eq(run(&chooser, costs, 2, NPU_CHOOSER_TRIAL + 1, 1), 1);
	npu_chooser_abandon_trial(&chooser);
	cr_assert_eq(run(&chooser, costs, 2, NPU_CHOOSER_DEBT_MAX - 1, 1), 0);
	cr_assert_eq(run(&chooser, costs, 2, 1, 1), 1);
}
