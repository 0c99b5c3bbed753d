/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* From the times of rounds to medians and ratios. */
#ifndef NPU_BENCH_STATS_H
#define NPU_BENCH_STATS_H

#include "bench/contestant.h"

/* Times are nanoseconds an operation. NAN stands for "does not apply". */
struct round {
	double line;
	double limit;
	double time[CONTESTANTS_MAX];
	/* In a row of threads, time is over the operations of both together,
	 * and this is that of a thread that runs alone. */
	double time_alone[CONTESTANTS_MAX];
};

/* Medians over some rounds. A ratio is a rival's time over that of the first
 * contestant, taken within each round. */
struct summary {
	size_t rounds;
	struct round median;
	double ratio[CONTESTANTS_MAX];
	/* Against the fastest rival of each round. */
	double ratio_best;
	/* In a row of threads, the rate of both over that of one. */
	double scaling[CONTESTANTS_MAX];
};

/* The rows' ratios against the fastest rival. Starts out zeroed. */
struct standing {
	size_t rows;
	double log_sum;
	struct point {
		const char *name;
		double ratio;
	} worst, best;
};

/* Leaves out a row that had no rival. */
void stats_add_row(struct standing *standing, const char *name, double ratio);
/* The geometric mean. */
double stats_mean(const struct standing *standing);

/* Sorts values. NAN if there are none. */
double stats_median(double *values, size_t count);

void stats_summarize(const struct round *rounds, size_t count,
		     size_t contestants, struct summary *summary);

void stats_sort_by_line(struct round *rounds, size_t count);
/* How many of the sorted rounds have a line much like the first one's. */
size_t stats_group_size(const struct round *rounds, size_t count);

#endif /* NPU_BENCH_STATS_H */
