/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "bench/stats.h"
#include "tool.h"
#include <criterion/criterion.h>
#include <math.h>
#include <rdma/fabric.h>

Test(bench_stats, median)
{
	cr_assert_eq(stats_median((double[]){9, 1, 4}, 3), 4);
	cr_assert_eq(stats_median((double[]){9, 1, 4, 2}, 4), 3);
	cr_assert(isnan(stats_median(NULL, 0)));
}

/* The ratio of the medians would be 1.5 here, and 1 against the best. */
Test(bench_stats, ratios_are_taken_within_rounds)
{
	const struct round rounds[] = {
		{.time = {10, 30, 20}},
		{.time = {20, 10, 10}},
		{.time = {40, 160, 120}},
	};
	struct summary summary;

	stats_summarize(rounds, count_of(rounds), 3, &summary);
	cr_assert_eq(summary.median.time[1], 30);
	cr_assert_eq(summary.ratio[1], 3);
	cr_assert_eq(summary.ratio_best, 2);
}

Test(bench_stats, a_rival_without_the_operation_is_left_out)
{
	const struct round round = {.time = {10, NAN, 30, NAN}};
	struct summary summary;

	stats_summarize(&round, 1, 4, &summary);
	cr_assert(isnan(summary.ratio[1]));
	cr_assert_eq(summary.ratio_best, 3);
	stats_summarize(&round, 1, 2, &summary);
	cr_assert(isnan(summary.ratio_best));
}

Test(bench_stats, rounds_group_by_their_line)
{
	struct round rounds[] = {{.line = 300}, {.line = 84}, {.line = 30},
				 {.line = 76},	{.line = 95}, {.line = 290}};

	stats_sort_by_line(rounds, 6);
	cr_assert_eq(stats_group_size(rounds, 6), 1);
	cr_assert_eq(stats_group_size(rounds + 1, 5), 3);
	cr_assert_eq(stats_group_size(rounds + 4, 2), 2);
}

Test(bench_stats, scaling_is_taken_within_each_round)
{
	const struct round rounds[] = {
		{.time = {10, NAN}, .time_alone = {20, NAN}},
		{.time = {40, NAN}, .time_alone = {10, NAN}},
		{.time = {20, NAN}, .time_alone = {30, NAN}},
	};
	struct summary summary;

	stats_summarize(rounds, 3, 2, &summary);
	cr_assert_eq(summary.median.time_alone[0], 20);
	cr_assert_eq(summary.scaling[0], 1.5);
	cr_assert(isnan(summary.scaling[1]));
}
