/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The results as a table or as JSON. */
#include "bench/bench.h"
#include "config.h"
#include "tool.h"
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

/* Raised when a member goes or changes its meaning. */
#define JSON_FORMAT 1

#define NAME_WIDTH   26
#define ROUNDS_WIDTH 6
#define CELL_WIDTH   10

static const char *cpu_model(void)
{
	static struct utsname host;
	static char line[256];
	FILE *file = fopen("/proc/cpuinfo", "re");
	const char *model = NULL;

	while (file && !model && fgets(line, sizeof(line), file)) {
		line[strcspn(line, "\n")] = '\0';
		if (!strncmp(line, "model name", strlen("model name")))
			model = strstr(line, ": ");
	}
	if (file)
		fclose(file);
	if (model)
		return model + 2;
	uname(&host);
	return host.machine;
}

/* Summarizes the group that starts at *next. False when none is left. */
static bool next_group(const struct plan *plan, const struct round *rounds,
		       size_t *next, struct summary *summary)
{
	size_t size;

	if (*next == plan->rounds)
		return false;
	size = stats_group_size(rounds + *next, plan->rounds - *next);
	stats_summarize(rounds + *next, size, plan->contestant_count, summary);
	*next += size;
	return true;
}

static int column_width(const struct contestant *contestant)
{
	int width = (int) (strlen(contestant->name) + strlen("  vs "));

	return width > CELL_WIDTH ? width : CELL_WIDTH;
}

static void table_begin(const struct plan *plan)
{
	struct contestant *const *all = plan->contestants;
	size_t count = plan->contestant_count;

	printf("%s, CPUs %d and %d; medians of %u rounds\n", cpu_model(),
	       plan->cpus[0], plan->cpus[1], plan->rounds);
	for (size_t i = 0; i < count; i++)
		printf("%s: %s\n", all[i]->name, all[i]->library);
	if (count > 1)
		printf("\"vs\" is a rival's time over that of %s, round by "
		       "round: above 1, the rival is slower.\n",
		       all[0]->name);

	printf("\n%-*s%*s%*s", NAME_WIDTH, "row", ROUNDS_WIDTH, "rounds",
	       CELL_WIDTH, "line");
	for (size_t i = 0; i < count; i++)
		printf("%*s", column_width(all[i]), all[i]->name);
	printf("%*s%*s", CELL_WIDTH, "limit", CELL_WIDTH, "rate");
	for (size_t i = 1; i < count; i++)
		printf("%*s%s",
		       column_width(all[i]) - (int) strlen(all[i]->name), "vs ",
		       all[i]->name);
	if (count > 2)
		printf("%*s", CELL_WIDTH, "vs best");
	putchar('\n');
}

static void print_cell(int width, double value, const char *unit)
{
	int decimals = value < 10 ? 2 : value < 100;

	if (isnan(value))
		printf("%*s", width, "-");
	else
		printf(" %*.*f%s", width - 1 - (int) strlen(unit), decimals,
		       value, unit);
}

static void print_time(int width, double ns)
{
	if (ns >= 1e6)
		print_cell(width, ns / 1e6, " ms");
	else if (ns >= 1e3)
		print_cell(width, ns / 1e3, " us");
	else
		print_cell(width, ns, " ns");
}

static void print_rate(int width, const struct row *row, double ns)
{
	if (row->size < 1024)
		print_cell(width, 1e3 / ns, " M/s");
	else
		print_cell(width, (double) row->size / ns, " GB/s");
}

/* Starts a line that has cells only under the contestants. */
static void print_label(const char *label)
{
	printf("%-*s", NAME_WIDTH + ROUNDS_WIDTH + CELL_WIDTH, label);
}

static void table_rates(const struct plan *plan, const struct row *row,
			const char *label, const double *times)
{
	print_label(label);
	for (size_t i = 0; i < plan->contestant_count; i++)
		print_rate(column_width(plan->contestants[i]), row, times[i]);
	putchar('\n');
}

static void table_scaling(const struct plan *plan, const struct row *row,
			  const struct summary *summary)
{
	table_rates(plan, row, "    one thread", summary->median.time_alone);
	table_rates(plan, row, "    two threads", summary->median.time);
	print_label("    two over one");
	for (size_t i = 0; i < plan->contestant_count; i++)
		print_cell(column_width(plan->contestants[i]),
			   summary->scaling[i], "");
	putchar('\n');
}

static void table_line(const struct plan *plan, const struct row *row,
		       const char *label, const struct summary *summary)
{
	size_t count = plan->contestant_count;
	const double *time = summary->median.time;

	printf("%-*s%*zu", NAME_WIDTH, label, ROUNDS_WIDTH, summary->rounds);
	print_time(CELL_WIDTH, summary->median.line);
	for (size_t i = 0; i < count; i++)
		print_time(column_width(plan->contestants[i]), time[i]);
	print_time(CELL_WIDTH, summary->median.limit);
	print_rate(CELL_WIDTH, row, time[0]);
	for (size_t i = 1; i < count; i++)
		print_cell(column_width(plan->contestants[i]),
			   summary->ratio[i], "");
	if (count > 2)
		print_cell(CELL_WIDTH, summary->ratio_best, "");
	putchar('\n');
	if (row->flags & ROW_THREADS)
		table_scaling(plan, row, summary);
}

static void table_row(const struct plan *plan, const struct row *row,
		      const struct round *rounds)
{
	struct summary summary;
	size_t next = 0;

	stats_summarize(rounds, plan->rounds, plan->contestant_count, &summary);
	table_line(plan, row, row->name, &summary);
	while (next_group(plan, rounds, &next, &summary) &&
	       summary.rounds < plan->rounds)
		table_line(plan, row, "  of which", &summary);
}

static void table_end(const struct standing *standing)
{
	if (standing->rows > 1)
		printf("\nAgainst the fastest rival, over %zu rows: geometric "
		       "mean %.2f,\n"
		       "worst %.2f (%s), best %.2f (%s)\n",
		       standing->rows, stats_mean(standing),
		       standing->worst.ratio, standing->worst.name,
		       standing->best.ratio, standing->best.name);
}

const struct report table_report = {table_begin, table_row, table_end};

static void json_begin(const struct plan *plan)
{
	printf("{\"format\": %d, \"version\": \"%s\", \"cpu_model\": ",
	       JSON_FORMAT, PACKAGE_VERSION);
	tool_print_json(cpu_model());
	printf(", \"cpus\": [%d, %d], \"turn_us\": %u,\n \"contestants\": [",
	       plan->cpus[0], plan->cpus[1], plan->turn_us);
	for (size_t i = 0; i < plan->contestant_count; i++) {
		printf("%s\n  {\"name\": ", i ? "," : "");
		tool_print_json(plan->contestants[i]->name);
		printf(", \"library\": ");
		tool_print_json(plan->contestants[i]->library);
		putchar('}');
	}
	printf("],\n \"rows\": [");
}

static void json_number(const char *before, double value)
{
	if (isfinite(value))
		printf("%s%.6g", before, value);
	else
		printf("%snull", before);
}

static void json_array(const char *name, const double *values, size_t count)
{
	printf(", \"%s\": [", name);
	for (size_t i = 0; i < count; i++)
		json_number(i ? ", " : "", values[i]);
	putchar(']');
}

static void json_rates(const char *name, const double *times, size_t count)
{
	double rates[CONTESTANTS_MAX] = {0};

	for (size_t i = 0; i < count; i++)
		rates[i] = 1e9 / times[i];
	json_array(name, rates, count);
}

static void json_scaling(const struct summary *summary, size_t count)
{
	json_rates("one_thread_rate", summary->median.time_alone, count);
	json_rates("two_thread_rate", summary->median.time, count);
	json_array("scaling", summary->scaling, count);
}

static void json_summary(const struct plan *plan, const struct row *row,
			 const struct summary *summary)
{
	printf("\"rounds\": %zu", summary->rounds);
	json_number(", \"line_ns\": ", summary->median.line);
	json_number(", \"limit_ns\": ", summary->median.limit);
	json_array("ns", summary->median.time, plan->contestant_count);
	json_array("ratio", summary->ratio, plan->contestant_count);
	json_number(", \"ratio_best\": ", summary->ratio_best);
	if (row->flags & ROW_THREADS)
		json_scaling(summary, plan->contestant_count);
}

static void json_row(const struct plan *plan, const struct row *row,
		     const struct round *rounds)
{
	struct summary summary;
	size_t next = 0;

	printf("%s\n  {\"name\": \"%s\", \"test\": \"%s\", \"bytes\": %zu, ",
	       row == plan->rows.rows ? "" : ",", row->name,
	       row->workload->name, row->size);
	stats_summarize(rounds, plan->rounds, plan->contestant_count, &summary);
	json_summary(plan, row, &summary);
	printf(", \"groups\": [");
	while (next_group(plan, rounds, &next, &summary)) {
		printf("\n    {");
		json_summary(plan, row, &summary);
		printf("}%s", next < plan->rounds ? "," : "");
	}
	printf("]}");
}

static void json_point(const char *name, const struct point *point)
{
	printf(", \"%s\": {\"name\": \"%s\"", name, point->name);
	json_number(", \"ratio\": ", point->ratio);
	putchar('}');
}

static void json_end(const struct standing *standing)
{
	putchar(']');
	if (standing->rows) {
		json_number(",\n \"mean_ratio\": ", stats_mean(standing));
		json_point("worst", &standing->worst);
		json_point("best", &standing->best);
	}
	printf("}\n");
}

const struct report json_report = {json_begin, json_row, json_end};
