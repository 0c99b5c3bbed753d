/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Prints the figures of docs/limits.md. Each row has a process to itself. */
#include "scale/workloads.h"

SUITE(figures);

static void report(const char *name, struct cost (*workload)(size_t count),
		   size_t count)
{
	struct cost cost = workload(count);

	printf("%-6s %-22s %8zu %8.3f s %9.0f bytes each %6lld descriptors\n",
	       path_name(), name, count, cost.seconds,
	       (double) cost.resident / (double) count,
	       (long long) cost.descriptors);
	fflush(stdout);
}

#define FIGURES(workload, usual)                          \
	Test(figures, workload##_1x)                      \
	{                                                 \
		report(#workload, workload, usual);       \
	}                                                 \
	Test(figures, workload##_times_10)                \
	{                                                 \
		report(#workload, workload, (usual) *10); \
	}

FIGURES(insert_addresses, 100000)
FIGURES(match_unexpected, 100000)
FIGURES(match_posted, 100000)
FIGURES(use_regions, 100000)
FIGURES(open_domains, 1)
FIGURES(open_endpoints, 200)
FIGURES(serve_peers, 1024)
FIGURES(cross_calls_with_peers, 320)
