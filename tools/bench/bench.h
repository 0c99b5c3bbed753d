/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One run of the benchmark: its plan, its measuring and its report. */
#ifndef NPU_BENCH_H
#define NPU_BENCH_H

#include "bench/rows.h"
#include "bench/stats.h"

struct plan {
	/* Ratios compare the first with the others. */
	struct contestant *contestants[CONTESTANTS_MAX];
	size_t contestant_count;
	struct row_list rows;
	unsigned int rounds;
	unsigned int turn_us;
	unsigned int timeout_s;
	int cpus[2];
	const struct report *report;
};

/* Both ranks call it. Rank 0 gets plan->rounds results. */
void measure_row(const struct plan *plan, const struct row *row,
		 struct round *rounds);

/* The same for a row of threads. */
void measure_threads(const struct plan *plan, const struct row *row,
		     struct round *rounds);

/* Prints on stdout. row gets the rounds sorted by their line. */
struct report {
	void (*begin)(const struct plan *plan);
	void (*row)(const struct plan *plan, const struct row *row,
		    const struct round *rounds);
	void (*end)(const struct standing *standing);
};

extern const struct report table_report, json_report;

/* Times the opening of windows, and counts what they leave. Returns the exit
 * status. */
int bench_windows(unsigned int ranks, unsigned int timeout_s, bool json);

/* Runs or lists the device rows that match. Returns the exit status. */
int bench_device(const struct plan *plan, const char *pattern, bool lists);

#endif /* NPU_BENCH_H */
