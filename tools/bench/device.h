/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The tests of fi_npu bench --device. Rank r has NPU r. */
#ifndef NPU_BENCH_DEVICE_H
#define NPU_BENCH_DEVICE_H

#include "check/check.h"

/* One row's device memory: count blocks to send and as many to receive, in an
 * order that is scattered, and the same on every rank. */
struct pool {
	struct block block;
	size_t size; /* of a block */
	size_t count;
	size_t *sources; /* offsets */
	size_t *targets;
};

struct device_test {
	const char *name;
	const size_t *sizes; /* a 0 ends them */
	uint64_t caps; /* for endpoint_open_with */
	bool on_all_npus; /* and not just two */
	size_t (*block_count)(size_t size);
	void (*fill)(const struct pool *pool);
	/* Every rank calls it. Returns the number of operations. */
	size_t (*round)(const struct pool *pool);
	bool (*is_right)(const struct pool *pool);
};

/* The last has no name. */
extern const struct device_test device_tests[];

#endif /* NPU_BENCH_DEVICE_H */
