/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the process has spent on devices and on slow paths. Any thread. */
#ifndef NPU_UTIL_COSTS_H
#define NPU_UTIL_COSTS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum npu_cost {
	NPU_COST_RUNTIME_CALLS, /* into the vendor's libraries */
	NPU_COST_BLOCKING_COPIES, /* of device memory */
	NPU_COST_STAGED_BYTES, /* between a device and a buffer of ours */
	NPU_COST_FALLBACKS,
	NPU_COST_KINDS
};

/* Those, and the names of fallbacks. */
#define NPU_COSTS_MAX 96

/* A place in the code where NPU_FALLBACK stands. */
struct npu_fallback {
	const char *name;
	_Atomic uint64_t count;
	struct npu_fallback *next;
};

struct npu_figure {
	const char *name;
	uint64_t value;
};

void npu_cost_add(enum npu_cost cost, uint64_t amount);
/* Returns whether it is the first time. */
bool npu_fallback_count(struct npu_fallback *site);
/* Gives each kind of cost, and then each fallback that has happened. Returns
 * how many that makes. */
size_t npu_costs_read(struct npu_figure figures[NPU_COSTS_MAX]);

#endif /* NPU_UTIL_COSTS_H */
