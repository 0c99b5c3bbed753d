/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_npu bench --device: runs the rows between NPUs, and reports them. */
#include "bench/device.h"
#include "bench/bench.h"
#include "util/system.h"
#include <dlfcn.h>
#include <fnmatch.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>

#define SLOT_ALIGN	512
#define EMULATOR_ROUNDS 2

/* The first few are the provider's costs. Only the emulator counts the rest. */
static const struct figure {
	const char *key;
	const char *heading;
	const char *calls[3]; /* patterns */
	unsigned int calls_each;
} figures[] = {
	{.key = "runtime_calls", .heading = "calls"},
	{.key = "blocking_copies", .heading = "blocking"},
	{.key = "staged_bytes", .heading = "staged B"},
	{.key = "fallbacks", .heading = "fallbacks"},
	{"polls", "polls", {"aclrtQueryEventStatus"}, 1},
	{"queued", "queued", {"*Async", "aclrtRecordEvent", "aclrtValue*"}, 1},
	{"context_switches", "switches", {"aclrtSetCurrentContext"}, 2},
};

#define FIGURE_COUNT count_of(figures)

struct result {
	double ns; /* like the figures, for each operation */
	double figures[FIGURE_COUNT];
};

static struct {
	const char *pattern;
	unsigned int rounds;
	bool json;
	size_t rows_before; /* the running test's */
} run;

struct row_name {
	char text[64];
};

static struct row_name name_of(const struct device_test *test, size_t size)
{
	size_t unit = size % NPU_KIB ? 1 : size % NPU_MIB ? NPU_KIB : NPU_MIB;
	struct row_name name;

	snprintf(name.text, sizeof(name.text), "%s/%zu%s", test->name,
		 size / unit,
		 unit == 1	 ? "" :
		 unit == NPU_KIB ? "k" :
				   "m");
	return name;
}

static bool is_chosen(const struct device_test *test, size_t size)
{
	return !fnmatch(run.pattern, test->name, 0) ||
	       !fnmatch(run.pattern, name_of(test, size).text, 0);
}

static bool is_known(const struct figure *figure)
{
	return !figure->calls_each || machine.is_emulator;
}

static double provider_cost(const char *name)
{
	struct fi_npu_stat costs[128];
	size_t count = count_of(costs);

	MUST(endpoint.npu->costs, costs, &count);
	while (count--) {
		if (!strcmp(costs[count].name, name))
			return (double) costs[count].value;
	}
	return 0;
}

static double emulator_calls(const struct figure *figure)
{
	void *emulator = dlopen("libnpu_sim.so", RTLD_LAZY | RTLD_NOLOAD);
	const char *(*name_at)(size_t), *name;
	uint64_t (*calls_of)(const char *), sum = 0;

	if (!emulator)
		return 0;
	name_at = dlsym(emulator, "npu_sim_function_name");
	calls_of = dlsym(emulator, "npu_sim_calls");
	for (size_t i = 0; (name = name_at(i)); i++) {
		for (size_t k = 0; k < count_of(figure->calls); k++) {
			if (figure->calls[k] &&
			    !fnmatch(figure->calls[k], name, 0))
				sum += calls_of(name);
		}
	}
	dlclose(emulator);
	return (double) sum / figure->calls_each;
}

/* Adds all ranks' figures so far, times a factor. */
static void add_figures(struct result *result, double factor)
{
	double mine[FIGURE_COUNT], all[NPU_DEVICES_MAX][FIGURE_COUNT];

	for (size_t i = 0; i < FIGURE_COUNT; i++)
		mine[i] = figures[i].calls_each ? emulator_calls(&figures[i]) :
						  provider_cost(figures[i].key);
	job_allgather(mine, sizeof(mine), all);
	for (unsigned int rank = 0; rank < job_size; rank++) {
		for (size_t i = 0; i < FIGURE_COUNT; i++)
			result->figures[i] += factor * all[rank][i];
	}
}

static struct pool pool_open(size_t size, size_t count)
{
	static uint64_t key;
	size_t slot = npu_align_up(size, SLOT_ALIGN), other;
	struct pool pool = {.block.memory = NPU_MEM_DEVICE,
			    .size = size,
			    .count = count,
			    .sources = tool_calloc(2 * count, sizeof(size_t))};
	size_t len = npu_align_up(2 * count * slot, 2 * NPU_MIB);
	unsigned short seed[3] = {1, 2, 3};
	void *addr;

	for (size_t i = 0; i < 2 * count; i++) {
		other = (size_t) nrand48(seed) % (i + 1);
		pool.sources[i] = pool.sources[other];
		pool.sources[other] = i * slot;
	}
	pool.targets = pool.sources + count;
	VENDOR(aclrtMalloc, &addr, len, NPU_ACL_MEM_MALLOC_HUGE_FIRST);
	pool.block.addr = addr;
	MUST(fi_mr_reg, endpoint.domain, addr, len,
	     FI_REMOTE_READ | FI_REMOTE_WRITE, 0, ++key, 0, &pool.block.mr,
	     NULL);
	return pool;
}

static void pool_close(struct pool *pool)
{
	MUST(fi_close, &pool->block.mr->fid);
	VENDOR(aclrtFree, pool->block.addr);
	free(pool->sources);
}

static int by_value(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *) a, right = *(const uint64_t *) b;

	return (left > right) - (left < right);
}

/* The first round connects and imports, and does not count. */
static struct result measure(const struct device_test *test,
			     const struct pool *pool)
{
	uint64_t *times = tool_calloc(run.rounds, sizeof(*times)), median;
	struct result result = {0};
	size_t operations;

	job_barrier();
	operations = test->round(pool);
	job_barrier();
	test->fill(pool);
	add_figures(&result, -1);
	for (unsigned int i = 0; i < run.rounds; i++) {
		times[i] = npu_now_ns();
		test->round(pool);
		job_barrier();
		times[i] = npu_now_ns() - times[i];
	}
	add_figures(&result, 1);
	qsort(times, run.rounds, sizeof(*times), by_value);
	median = times[run.rounds / 2];
	result.ns = (double) median / (double) operations;
	for (size_t i = 0; i < FIGURE_COUNT; i++)
		result.figures[i] /= (double) (operations * run.rounds);
	free(times);
	return result;
}

static void print_heading(void)
{
	if (run.json) {
		printf("{\"format\": 1, \"emulator\": %s, \"rows\": [",
		       machine.is_emulator ? "true" : "false");
		return;
	}
	puts(machine.is_emulator ?
		     "On the emulator, whose times mean nothing: counts for "
		     "each operation, of all ranks." :
		     "The median time of an operation, and counts for each, of "
		     "all ranks.");
	printf("\n%-16s %5s", "row", "ranks");
	if (!machine.is_emulator)
		printf(" %10s %8s", "us", "GB/s");
	for (size_t i = 0; i < FIGURE_COUNT; i++) {
		if (is_known(&figures[i]))
			printf(" %9s", figures[i].heading);
	}
	putchar('\n');
}

static void print_line(const char *name, size_t size,
		       const struct result *result)
{
	printf("%-16s %5u", name, job_size);
	if (!machine.is_emulator)
		printf(" %10.2f %8.2f", result->ns / 1000,
		       (double) size / result->ns);
	for (size_t i = 0; i < FIGURE_COUNT; i++) {
		if (is_known(&figures[i]))
			printf(" %9.*f", result->figures[i] < 1000 ? 2 : 0,
			       result->figures[i]);
	}
	putchar('\n');
}

static void print_member(const char *key, bool has_value, double value)
{
	printf(has_value ? ", \"%s\": %.3f" : ", \"%s\": null", key, value);
}

static void print_object(const struct device_test *test, size_t size,
			 const struct result *result)
{
	printf("%s\n  {\"name\": \"%s\", \"test\": \"%s\", \"bytes\": %zu, "
	       "\"ranks\": %u",
	       run.rows_before++ ? "," : "", name_of(test, size).text,
	       test->name, size, job_size);
	print_member("ns", !machine.is_emulator, result->ns);
	for (size_t i = 0; i < FIGURE_COUNT; i++)
		print_member(figures[i].key, is_known(&figures[i]),
			     result->figures[i]);
	putchar('}');
}

static void run_row(const struct device_test *test, size_t size)
{
	struct pool pool = pool_open(size, test->block_count(size));
	struct result result = measure(test, &pool);

	if (!test->is_right(&pool))
		job_fail("the data of %s is wrong", name_of(test, size).text);
	job_barrier();
	if (!job_rank && run.json)
		print_object(test, size, &result);
	else if (!job_rank)
		print_line(name_of(test, size).text, size, &result);
	fflush(stdout);
	pool_close(&pool);
}

static void run_test(const void *arg)
{
	const struct device_test *test = arg;

	machine_survey(&machine);
	MUST(npu_device_open, &machine.options,
	     machine.npus[job_rank % machine.npu_count].name, &card);
	VENDOR(aclrtSetCurrentContext, npu_context_of(card)->handle);
	if (machine.is_emulator)
		run.rounds = npu_min(run.rounds, EMULATOR_ROUNDS);
	endpoint_open_with(card->desc.name, test->caps);
	endpoint_join();
	for (const size_t *size = test->sizes; *size; size++) {
		if (is_chosen(test, *size))
			run_row(test, *size);
	}
}

static void survey(const void *arg)
{
	machine_survey(&machine);
	if (!machine.npu_count)
		job_fail("there is no NPU to measure; see \"fi_npu info\"");
	print_heading();
	job_say("%d", machine.npu_count);
}

static size_t count_rows(const struct device_test *test, bool prints)
{
	size_t count = 0;

	for (const size_t *size = test->sizes; *size; size++) {
		count += is_chosen(test, *size);
		if (prints && is_chosen(test, *size))
			puts(name_of(test, *size).text);
	}
	return count;
}

/* The runtime does not survive a fork, so only children load it. */
static void run_tests(unsigned int timeout_s)
{
	struct job_verdict verdict = job_run(1, timeout_s, survey, NULL);
	unsigned int npus;

	if (verdict.outcome != JOB_DONE ||
	    !tool_parse_number(verdict.text, 1, NPU_DEVICES_MAX, &npus))
		tool_die("%s", verdict.text);
	for (const struct device_test *test = device_tests; test->name;
	     test++) {
		if (!count_rows(test, false))
			continue;
		verdict = job_run(test->on_all_npus ? npu_max(npus, 2) : 2,
				  timeout_s, run_test, test);
		if (verdict.outcome == JOB_FAILED)
			tool_die("%s: %s", test->name, verdict.text);
		if (verdict.outcome == JOB_SKIPPED)
			tool_warn("skipping %s: %s", test->name, verdict.text);
		else
			run.rows_before += count_rows(test, false);
	}
	if (run.json)
		puts("\n]}");
}

int bench_device(const struct plan *plan, const char *pattern, bool lists)
{
	size_t count = 0;

	run.pattern = pattern;
	run.rounds = plan->rounds;
	run.json = plan->report == &json_report;
	for (const struct device_test *test = device_tests; test->name; test++)
		count += count_rows(test, lists);
	if (!count) {
		tool_warn("no device row matches \"%s\"", pattern);
		return TOOL_EXIT_USAGE;
	}
	if (!lists)
		run_tests(plan->timeout_s);
	return EXIT_SUCCESS;
}
