/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/costs.h"
#include "util/base.h"

static const char *const names[NPU_COST_KINDS] = {
	[NPU_COST_RUNTIME_CALLS] = "runtime_calls",
	[NPU_COST_BLOCKING_COPIES] = "blocking_copies",
	[NPU_COST_STAGED_BYTES] = "staged_bytes",
	[NPU_COST_FALLBACKS] = "fallbacks",
};

/* Apart, so that counting does not disturb the readers of other variables. */
static struct {
	_Alignas(NPU_WRITER_GAP) _Atomic uint64_t sums[NPU_COST_KINDS];
	struct npu_fallback *_Atomic sites; /* that have been reached */
} costs;

void npu_cost_add(enum npu_cost cost, uint64_t amount)
{
	atomic_fetch_add_explicit(&costs.sums[cost], amount,
				  memory_order_relaxed);
}

bool npu_fallback_count(struct npu_fallback *site)
{
	struct npu_fallback *first;

	npu_cost_add(NPU_COST_FALLBACKS, 1);
	if (atomic_fetch_add_explicit(&site->count, 1, memory_order_relaxed))
		return false;
	first = costs.sites;
	do
		site->next = first;
	while (!atomic_compare_exchange_weak(&costs.sites, &first, site));
	return true;
}

size_t npu_costs_read(struct npu_figure figures[NPU_COSTS_MAX])
{
	size_t count, at;

	for (count = 0; count < NPU_COST_KINDS; count++)
		figures[count] =
			(struct npu_figure){names[count], costs.sums[count]};
	for (const struct npu_fallback *site = costs.sites;
	     site && count < NPU_COSTS_MAX; site = site->next) {
		for (at = 0;
		     at < count && strcmp(figures[at].name, site->name) != 0;)
			at++;
		if (at == count)
			figures[count++] = (struct npu_figure){site->name, 0};
		figures[at].value += site->count;
	}
	return count;
}
