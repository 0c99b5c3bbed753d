/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The names of rows, and the choice among them. */
#ifndef NPU_BENCH_ROWS_H
#define NPU_BENCH_ROWS_H

#include "bench/workload.h"

#define ROWS_MAX 512

struct row_list {
	size_t count;
	struct row rows[ROWS_MAX];
};

/* Appends what a set, a row's name or a shell pattern over the sets' rows
 * stands for, less repeats. Says what is wrong with word, if anything is. */
bool rows_add(struct row_list *list, const char *word);

#endif /* NPU_BENCH_ROWS_H */
