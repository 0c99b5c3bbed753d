/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_npu check: the command line, and the report. */
#include "check/check.h"
#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

static const char help[] =
	"Usage: fi_npu check [OPTION]...\n"
	"Runs every operation between this host's NPUs with its data checked,\n"
	"and through its RoCE NIC. Probes what the vendor's documents leave\n"
	"open, and prints a report.\n\n"
	"  -d, --devices LIST  user ids to use (default: all); the probes "
	"take\n"
	"                      the first two\n"
	"  -a, --all-pairs     each device to every other, not just the next\n"
	"  -o, --only PATTERN  just the cases whose name matches, such as\n"
	"                      matrix, roce or 'udma-*'\n"
	"      --timeout S     seconds without progress that count as a\n"
	"                      failure (default: 60)\n"
	"  -h, --help\n";

struct npu_device *card;
struct machine machine;

static struct {
	unsigned int devices[NPU_DEVICES_MAX];
	unsigned int device_count;
	bool all_pairs;
	const char *only;
	unsigned int timeout_s;
	unsigned int cases_run;
} plan = {.only = "*", .timeout_s = 60};

struct assignment {
	unsigned int devices[2];
	void (*run)(void);
};

static void run_rank(const void *arg)
{
	const struct assignment *assignment = arg;

	MUST(npu_device_open, &machine.options,
	     tool_format("ascend%u", assignment->devices[job_rank]), &card);
	machine_survey(&machine);
	assignment->run();
}

static struct job_verdict run_case(size_t first, size_t second,
				   void (*run)(void))
{
	struct assignment assignment = {
		{plan.devices[first], plan.devices[second % plan.device_count]},
		run};

	plan.cases_run++;
	return job_run(2, plan.timeout_s, run_rank, &assignment);
}

static void run_matrix(void)
{
	uint64_t reach;

	endpoint_open(card->desc.name);
	endpoint_join();
	matrix_run();
	MUST(endpoint.npu->reach, endpoint.ep, 1, &reach);
	if (!job_rank && reach & FI_NPU_REACH_SDMA && !endpoint_bytes("sdma"))
		job_fail("the data is right, but SDMA carried none of it; "
			 "FI_LOG_LEVEL=warn says why");
}

/* Returns the number of failures. */
static unsigned int run_matrices(void)
{
	unsigned int count = plan.device_count, failed = 0;
	unsigned int steps = plan.all_pairs && count > 1 ? count - 1 : 1;
	struct job_verdict verdict;

	puts("\nMatrix");
	for (unsigned int i = 0; i < count; i++) {
		for (unsigned int k = i + 1; k <= i + steps; k++) {
			verdict = run_case(i, k, run_matrix);
			failed += verdict.outcome != JOB_DONE;
			printf("ascend%u to ascend%u: %s: %s\n",
			       plan.devices[i], plan.devices[k % count],
			       verdict.outcome ? "FAILED" : "passed",
			       verdict.text);
		}
	}
	return failed;
}

static enum job_outcome run_roce(void)
{
	static const char *const answers[] = {[JOB_DONE] = "passed",
					      [JOB_FAILED] = "FAILED",
					      [JOB_SKIPPED] = "skipped"};
	struct job_verdict verdict;

	if (fnmatch(plan.only, "roce", 0))
		return JOB_SKIPPED;
	plan.cases_run++;
	verdict = job_run(2, plan.timeout_s, roce_run, NULL);
	printf("\nRoCE\n%s: %s\n", answers[verdict.outcome], verdict.text);
	return verdict.outcome;
}

static void run_probes(const struct probe *probe, size_t second)
{
	static const char *const answers[] = {
		[JOB_DONE] = "yes", [JOB_FAILED] = "no", [JOB_SKIPPED] = "-"};
	struct job_verdict verdict;

	for (; probe->name; probe++) {
		if (fnmatch(plan.only, probe->name, 0))
			continue;
		verdict = run_case(0, second, probe->run);
		printf("%-17s %-3s  %s%s%s\n", probe->name,
		       answers[verdict.outcome], probe->question,
		       *verdict.text ? ": " : "", verdict.text);
	}
}

static void describe_runtime(const void *arg)
{
	struct utsname system;
	int32_t version;

	machine_survey(&machine);
	machine_print(&machine);
	if (!machine.npu_count)
		job_fail("there is no NPU to check");
	if (!uname(&system))
		printf("system:    %s %s\n", system.release, system.machine);
	if (!CANN(NULL, aclsysGetVersionNum, "runtime", &version))
		printf("CANN:      %d\n", version);
	for (int i = 0; i < machine.npu_count; i++)
		job_say("%s%d", i ? "," : "", machine.npus[i].index);
}

static bool parse_devices(char *list)
{
	for (plan.device_count = 0; list; plan.device_count++) {
		if (plan.device_count == NPU_DEVICES_MAX ||
		    !tool_parse_number(strsep(&list, ","), 0,
				       NPU_DEVICES_MAX - 1,
				       &plan.devices[plan.device_count])) {
			tool_warn("--devices takes user ids, such as 0,1");
			return false;
		}
	}
	return true;
}

static bool parse_option(int option)
{
	switch (option) {
	case 'd':
		return parse_devices(optarg);
	case 'a':
		return plan.all_pairs = true;
	case 'o':
		plan.only = optarg;
		return true;
	case 'T':
		if (tool_parse_number(optarg, 1, 86400, &plan.timeout_s))
			return true;
		tool_warn("--timeout takes a number of seconds");
		return false;
	default:
		return false;
	}
}

/* The runtime does not survive a fork, so only children load it. */
static int run_plan(void)
{
	struct job_verdict devices;
	enum job_outcome roce;
	unsigned int failed;

	unsetenv("FI_PROVIDER");
	setenv("FI_NPU_IFACE", "lo", 0);
	devices = job_run(1, plan.timeout_s, describe_runtime, NULL);
	roce = run_roce();
	failed = roce == JOB_FAILED;
	if (devices.outcome != JOB_DONE && roce != JOB_SKIPPED) {
		printf("\n%s\n", devices.text);
		return failed ? EXIT_FAILURE : EXIT_SUCCESS;
	}
	if (devices.outcome != JOB_DONE)
		tool_die("%s; see \"fi_npu info\"", devices.text);
	if (!plan.device_count)
		parse_devices(devices.text);
	npu_options_define();
	npu_options_read(&machine.options);
	if (!fnmatch(plan.only, "matrix", 0))
		failed += run_matrices();
	puts("\nProbes");
	run_probes(runtime_probes, 1);
	run_probes(memory_probes, 1);
	run_probes(peer_probes, 1);
	run_probes(signal_probes, 1);
	run_probes(port_probes, 1);
	run_probes(shared_card_probes, 0);
	if (!plan.cases_run)
		tool_die("no case matches \"%s\"", plan.only);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int check_main(int argc, char **argv)
{
	static const struct option options[] = {
		{"devices", required_argument, NULL, 'd'},
		{"all-pairs", no_argument, NULL, 'a'},
		{"only", required_argument, NULL, 'o'},
		{"timeout", required_argument, NULL, 'T'},
		{"help", no_argument, NULL, 'h'},
		{0},
	};
	int option;

	while ((option = getopt_long(argc, argv, "d:ao:h", options, NULL)) !=
	       -1) {
		if (option == 'h')
			return fputs(help, stdout) < 0;
		if (!parse_option(option))
			return TOOL_EXIT_USAGE;
	}
	if (optind < argc) {
		tool_warn("unexpected argument \"%s\"", argv[optind]);
		return TOOL_EXIT_USAGE;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	return run_plan();
}
