/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Work of a given size, checked as it goes. The tests put bounds on the memory,
 * and the figures program prints that and the time.
 */
#ifndef NPU_TEST_WORKLOADS_H
#define NPU_TEST_WORKLOADS_H

#include "faults/faults.h"

struct cost {
	double seconds;
	int64_t resident; /* how many bytes more than before */
	int64_t descriptors; /* likewise */
};

struct cost insert_addresses(size_t count);
/* On one domain, each with an AV and two CQs. */
struct cost open_endpoints(size_t count);
/* Each on a domain of its own. */
struct cost open_domains(size_t count);
/* Of one endpoint, whose peers are in other processes and all call it. */
struct cost serve_peers(size_t count);
/* The same, if both ends of each pair call at once. */
struct cost cross_calls_with_peers(size_t count);
/* Tagged messages, which receives then ask for from last to first. */
struct cost match_unexpected(size_t count);
/* Tagged receives, whose messages then come from last to first. */
struct cost match_posted(size_t count);
/* Registers them all, and has a peer write to each. */
struct cost use_regions(size_t count);

#endif /* NPU_TEST_WORKLOADS_H */
