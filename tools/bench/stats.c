/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "bench/stats.h"
#include "tool.h"
#include <math.h>
#include <stdlib.h>

/* Cores that share a cache, a die or a socket differ by more than this. */
#define GROUP_SPREAD 1.6

static int compare_doubles(const void *left, const void *right)
{
	double a = *(const double *) left, b = *(const double *) right;

	return (a > b) - (a < b);
}

double stats_median(double *values, size_t count)
{
	if (!count || isnan(values[0]))
		return NAN;
	qsort(values, count, sizeof(*values), compare_doubles);
	return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static double best_rival(const struct round *round, size_t contestants)
{
	double best = NAN;

	for (size_t i = 1; i < contestants; i++) {
		if (isnan(best) || round->time[i] < best)
			best = round->time[i];
	}
	return best;
}

/* The median of an expression in "round". */
#define MEDIAN(result, expression)                              \
	do {                                                    \
		for (size_t n = 0; n < count; n++) {            \
			const struct round *round = &rounds[n]; \
			values[n] = (expression);               \
		}                                               \
		(result) = stats_median(values, count);         \
	} while (0)

void stats_summarize(const struct round *rounds, size_t count,
		     size_t contestants, struct summary *summary)
{
	double *values = tool_calloc(count, sizeof(*values));

	summary->rounds = count;
	MEDIAN(summary->median.line, round->line);
	MEDIAN(summary->median.limit, round->limit);
	MEDIAN(summary->ratio_best,
	       best_rival(round, contestants) / round->time[0]);
	for (size_t i = 0; i < contestants; i++) {
		MEDIAN(summary->median.time[i], round->time[i]);
		MEDIAN(summary->ratio[i], round->time[i] / round->time[0]);
		MEDIAN(summary->median.time_alone[i], round->time_alone[i]);
		MEDIAN(summary->scaling[i],
		       round->time_alone[i] / round->time[i]);
	}
	free(values);
}

static int compare_lines(const void *left, const void *right)
{
	return compare_doubles(&((const struct round *) left)->line,
			       &((const struct round *) right)->line);
}

void stats_sort_by_line(struct round *rounds, size_t count)
{
	qsort(rounds, count, sizeof(*rounds), compare_lines);
}

size_t stats_group_size(const struct round *rounds, size_t count)
{
	size_t size = 1;

	while (size < count &&
	       rounds[size].line <= rounds[0].line * GROUP_SPREAD)
		size++;
	return size;
}

void stats_add_row(struct standing *standing, const char *name, double ratio)
{
	if (isnan(ratio))
		return;
	if (!standing->rows || ratio < standing->worst.ratio)
		standing->worst = (struct point){name, ratio};
	if (!standing->rows || ratio > standing->best.ratio)
		standing->best = (struct point){name, ratio};
	standing->rows++;
	standing->log_sum += log(ratio);
}

double stats_mean(const struct standing *standing)
{
	return exp(standing->log_sum / (double) standing->rows);
}
