/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_npu bench: the command line, and the course of a run. */
#include "bench/bench.h"
#include "bench/pair.h"
#include "job.h"
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static const char help[] =
	"Usage: fi_npu bench [OPTION]...\n"
	"Times libraries side by side: in two pinned processes, they take\n"
	"turns in short rounds, and each turn's data is checked at its end.\n\n"
	"  -p, --providers LIST  contestants; ratios compare the first with\n"
	"                        the others (default: npu,shm,ucx)\n"
	"  -r, --rows LIST       sets, rows or shell patterns (default: main)\n"
	"  -n, --rounds N        rounds of each row (default: 60)\n"
	"  -t, --turn-us N       length of a turn (default: 1000)\n"
	"  -c, --cpus A,B        the CPUs to pin to (default: the first two)\n"
	"      --timeout S       seconds without progress that count as a\n"
	"                        failure (default: 60)\n"
	"      --windows N       in place of rows, time windows of N ranks\n"
	"      --device[=ROWS]   in place of those, the rows between NPUs "
	"that\n"
	"                        match a shell pattern (default: all)\n"
	"  -j, --json            print JSON in place of a table\n"
	"  -l, --list            print the rows' names and stop\n"
	"  -h, --help\n\n"
	"Contestant: a libfabric provider or ucx, then any of\n"
	"  +safe +delivery +register +unregistered +window +device\n"
	"  +idle=N +posted=N +env:NAME=VALUE\n"
	"Sets: main fresh heap small adverse atomic vector threads sweep\n"
	"Row: TEST/SIZE[/VARIANT]..., such as put/1m/heap\n"
	"  TEST     tag-lat tag-stream tag-busy put get fetch-add (size 8)\n"
	"           sum-float sum-double\n"
	"  SIZE     bytes up to 64m, with k or m; from 8 to 4m, all for\n"
	"           each power of two and grid for the main set's sizes\n"
	"  VARIANT  heap, one-core, cold (tag-stream), fresh (tag-lat,\n"
	"           tag-stream, put, get), threads or threads/safe "
	"(tag-stream, put)\n";

static const struct option long_options[] = {
	{"providers", required_argument, NULL, 'p'},
	{"rows", required_argument, NULL, 'r'},
	{"rounds", required_argument, NULL, 'n'},
	{"turn-us", required_argument, NULL, 't'},
	{"cpus", required_argument, NULL, 'c'},
	{"timeout", required_argument, NULL, 'T'},
	{"windows", required_argument, NULL, 'W'},
	{"device", optional_argument, NULL, 'D'},
	{"json", no_argument, NULL, 'j'},
	{"list", no_argument, NULL, 'l'},
	{"help", no_argument, NULL, 'h'},
	{0},
};

static bool add_contestants(struct plan *plan, char *list)
{
	static struct contestant entered[CONTESTANTS_MAX];
	struct contestant *contestant;

	while (list) {
		if (plan->contestant_count == CONTESTANTS_MAX) {
			tool_warn("more than %d contestants", CONTESTANTS_MAX);
			return false;
		}
		contestant = &entered[plan->contestant_count];
		if (!contestant_parse(contestant, strsep(&list, ",")))
			return false;
		plan->contestants[plan->contestant_count++] = contestant;
	}
	return true;
}

static bool add_rows(struct plan *plan, char *list)
{
	while (list) {
		if (!rows_add(&plan->rows, strsep(&list, ",")))
			return false;
	}
	return true;
}

static bool parse_count(const char *option, unsigned int max,
			unsigned int *value)
{
	if (tool_parse_number(optarg, 1, max, value))
		return true;
	tool_warn("%s takes a number from 1 to %u, not \"%s\"", option, max,
		  optarg);
	return false;
}

static bool parse_cpus(struct plan *plan, char *list)
{
	unsigned int cpu;
	int count = 0;

	while (list && count < 2 &&
	       tool_parse_number(strsep(&list, ","), 0, CPU_SETSIZE - 1, &cpu))
		plan->cpus[count++] = (int) cpu;
	if (count == 2 && !list)
		return true;
	tool_warn("--cpus takes two CPU numbers, such as 0,1");
	return false;
}

static bool parse_option(struct plan *plan, int option)
{
	switch (option) {
	case 'p':
		return add_contestants(plan, optarg);
	case 'r':
		return add_rows(plan, optarg);
	case 'n':
		return parse_count("--rounds", 100000, &plan->rounds);
	case 't':
		return parse_count("--turn-us", 1000000, &plan->turn_us);
	case 'T':
		return parse_count("--timeout", 86400, &plan->timeout_s);
	case 'c':
		return parse_cpus(plan, optarg);
	case 'j':
		plan->report = &json_report;
		return true;
	default:
		return false;
	}
}

/* Drops the optional contestants that are unavailable. */
static void open_contestants(struct plan *plan)
{
	unsigned int roles = 0;
	size_t kept = 0;

	for (size_t i = 0; i < plan->rows.count; i++)
		roles |= 1U << plan->rows.rows[i].workload->role;
	for (size_t i = 0; i < plan->contestant_count; i++) {
		if (contestant_open(plan->contestants[i], roles))
			plan->contestants[kept++] = plan->contestants[i];
	}
	plan->contestant_count = kept;
	if (!kept && pair_rank == 0)
		tool_die("no contestant is left");
	pair_sync(NULL);
}

static void flush_output(void)
{
	if (fflush(stdout) || ferror(stdout))
		tool_die("cannot write the output");
}

static void run_rank(void *arg)
{
	struct plan *plan = arg;
	struct round *rounds = tool_calloc(plan->rounds, sizeof(*rounds));
	struct standing standing = {0};
	struct summary summary;

	open_contestants(plan);
	if (pair_rank == 0)
		plan->report->begin(plan);
	for (size_t i = 0; i < plan->rows.count; i++) {
		const struct row *row = &plan->rows.rows[i];

		if (row->flags & ROW_THREADS)
			measure_threads(plan, row, rounds);
		else
			measure_row(plan, row, rounds);
		if (pair_rank)
			continue;
		stats_sort_by_line(rounds, plan->rounds);
		stats_summarize(rounds, plan->rounds, plan->contestant_count,
				&summary);
		stats_add_row(&standing, row->name, summary.ratio_best);
		plan->report->row(plan, row, rounds);
		flush_output();
	}
	if (pair_rank == 0)
		plan->report->end(&standing);
	flush_output();
	for (size_t i = 0; i < plan->contestant_count; i++)
		contestant_close(plan->contestants[i]);
	free(rounds);
}

static void prepare_process(void)
{
	struct rlimit files;

	/* It would hide the other contestants. */
	unsetenv("FI_PROVIDER");
	setenv("FI_NPU_IFACE", "lo", 0);
	/* Each idle peer holds descriptors. */
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

int bench_main(int argc, char **argv)
{
	static char default_contestants[] = "npu,shm,ucx";
	static struct plan plan;
	unsigned int window_ranks = 0;
	const char *device_rows = NULL;
	bool list = false;
	int option;

	plan.rounds = plan.timeout_s = 60;
	plan.turn_us = 1000;
	plan.report = &table_report;
	pair_default_cpus(plan.cpus);
	while ((option = getopt_long(argc, argv, "p:r:n:t:c:jlh", long_options,
				     NULL)) != -1) {
		if (option == 'h')
			return fputs(help, stdout) < 0;
		if (option == 'l')
			list = true;
		else if (option == 'D')
			device_rows = optarg ?: "*";
		else if (option == 'W' ? !parse_count("--windows", JOB_SIZE_MAX,
						      &window_ranks) :
					 !parse_option(&plan, option))
			return TOOL_EXIT_USAGE;
	}
	if (optind < argc) {
		tool_warn("unexpected argument \"%s\"", argv[optind]);
		return TOOL_EXIT_USAGE;
	}
	if (device_rows) {
		prepare_process();
		return bench_device(&plan, device_rows, list);
	}
	if (!plan.contestant_count)
		add_contestants(&plan, default_contestants);
	if (!plan.rows.count)
		rows_add(&plan.rows, "main");
	if (list) {
		for (size_t i = 0; i < plan.rows.count; i++)
			puts(plan.rows.rows[i].name);
		return EXIT_SUCCESS;
	}
	prepare_process();
	if (window_ranks)
		return bench_windows(window_ranks, plan.timeout_s,
				     plan.report == &json_report);
	return pair_run(plan.cpus, plan.timeout_s, run_rank, &plan);
}
