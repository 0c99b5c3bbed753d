/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_npu bench --windows: how long opening takes, and what closing leaves. */
#include "bench/bench.h"
#include "device/ascend/ascend.h"
#include "endpoint.h"
#include "machine.h"
#include "util/system.h"
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#define PART_LEN (2 * NPU_MIB)
#define CYCLES	 1000
/* The cycles run between the first few ranks, as their cost is quadratic. */
#define CYCLE_RANKS 4

struct holdings {
	long descriptors;
	long mappings;
	long device_bytes;
};

static struct machine machine;
static struct npu_device *device; /* NULL without an NPU */

static struct fi_npu_window *open_window(unsigned int ranks, uint64_t flags)
{
	fi_addr_t group[JOB_SIZE_MAX];
	struct fi_npu_window_attr attr = {.size = sizeof(attr),
					  .group = group,
					  .count = ranks,
					  .len = PART_LEN,
					  .flags = flags};
	struct fi_npu_window *window;

	for (unsigned int rank = 0; rank < ranks; rank++)
		group[rank] = rank;
	if (endpoint.npu->window_open(endpoint.ep, &attr, -1, &window))
		job_fail("window_open: %s", endpoint.npu->window_error());
	return window;
}

/* Returns the seconds from the first rank's start to the last one's end. */
static double time_opening(void)
{
	uint64_t mine[2], all[JOB_SIZE_MAX][2], *part;
	struct fi_npu_window *window;

	job_barrier();
	mine[0] = npu_now_ns();
	window = open_window(job_size, 0);
	mine[1] = npu_now_ns();
	*(uint64_t *) window->bases[job_rank] = job_rank;
	MUST(endpoint.npu->window_barrier, window, -1);
	job_allgather(mine, sizeof(mine), all);
	for (unsigned int rank = 0; rank < job_size; rank++) {
		part = window->bases[rank];
		if (!part || *part != rank)
			job_fail("rank %u cannot read rank %u's part", job_rank,
				 rank);
		mine[0] = npu_min(mine[0], all[rank][0]);
		mine[1] = npu_max(mine[1], all[rank][1]);
	}
	MUST(endpoint.npu->window_close, window, -1);
	return (double) (mine[1] - mine[0]) / 1e9;
}

static void join(void)
{
	machine_survey(&machine);
	endpoint_open(machine.npu_count ?
			      machine.npus[job_rank % machine.npu_count].name :
			      NULL);
	endpoint_join();
}

static void open_twice(const void *json)
{
	double first, second;

	join();
	first = time_opening();
	second = time_opening();
	job_say(json ? "\"ranks\": %u, \"first_open_s\": %.4f, \"open_s\": "
		       "%.4f" :
		       "A host window of %u ranks opens in %.3f s at first "
		       "contact, and in %.3f s after.",
		job_size, first, second);
}

static struct holdings count_holdings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	DIR *fds = opendir("/proc/self/fd");
	struct holdings held = {0};
	size_t unused = 0, total = 0;

	if (!maps || !fds)
		job_fail("cannot read /proc/self");
	while (readdir(fds))
		held.descriptors++;
	for (int byte; (byte = getc(maps)) != EOF;)
		held.mappings += byte == '\n';
	closedir(fds);
	fclose(maps);
	if (device && CANN_IN(npu_context_of(device), NULL, aclrtGetMemInfo,
			      NPU_ACL_HBM_MEM, &unused, &total))
		job_fail("the runtime does not say how much memory is in use");
	held.device_bytes = (long) (total - unused);
	return held;
}

/* Every other window is on the device, if there is one. */
static struct holdings cycle(unsigned int count)
{
	while (count--) {
		MUST(endpoint.npu->window_close,
		     open_window(job_size,
				 device && count % 2 ? FI_NPU_MEM_DEVICE : 0),
		     -1);
		job_barrier();
	}
	/* The service thread hangs up a moment after it has answered. */
	nanosleep(&(struct timespec){.tv_nsec = 100 * NPU_MS}, NULL);
	return count_holdings();
}

static void open_many(const void *json)
{
	struct holdings before, after;

	join();
	if (machine.npu_count)
		MUST(npu_device_open, &machine.options,
		     endpoint.info->domain_attr->name, &device);
	before = cycle(20);
	after = cycle(CYCLES);
	job_say(json ? "\"cycles\": %d, \"descriptors_left\": %ld, "
		       "\"mappings_left\": %ld, \"device_bytes_left\": %ld" :
		       "%d windows leave %ld descriptors, %ld mappings and "
		       "%ld bytes of device memory",
		CYCLES, after.descriptors - before.descriptors,
		after.mappings - before.mappings,
		after.device_bytes - before.device_bytes);
	if (!json)
		job_say("%s.", !device		   ? " (there is no NPU)" :
			       machine.is_emulator ? " on the emulator" :
						     "");
}

static struct job_verdict run(unsigned int ranks, unsigned int timeout_s,
			      void (*body)(const void *json), bool json)
{
	struct job_verdict verdict =
		job_run(ranks, timeout_s, body, json ? "" : NULL);

	if (verdict.outcome != JOB_DONE)
		tool_die("%s", verdict.text);
	return verdict;
}

int bench_windows(unsigned int ranks, unsigned int timeout_s, bool json)
{
	struct job_verdict opening = run(ranks, timeout_s, open_twice, json),
			   closing = run(npu_min(ranks, CYCLE_RANKS), timeout_s,
					 open_many, json);

	printf(json ? "{\"format\": 1, %s, %s}\n" : "%s\n%s\n", opening.text,
	       closing.text);
	return EXIT_SUCCESS;
}
