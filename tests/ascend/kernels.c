/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The kernels that windows.c and streams.c launch. */
#include "npu_sim.h"
#include <rdma/fi_ext_npu_kernel.h>

npu_sim_kernel greet_all, add_one;

static void store(const struct npu_sim_launch *launch, uint64_t addr,
		  uint64_t value)
{
	if (addr)
		*(uint64_t *) launch->translate((void *) addr, sizeof(value)) =
			value;
}

/* Block b stores the caller's last word at rank b, in both windows. */
void greet_all(const struct npu_sim_launch *launch)
{
	const void *addr = *(void *const *) launch->args;
	fi_npu_kernel_t context = launch->translate(addr, sizeof(*context));
	uint64_t offset = context->rank * sizeof(uint64_t), value;
	const uint64_t *data;

	context = launch->translate(addr, context->len);
	data = fi_npu_kernel_data(context);
	value = data[FI_NPU_CONTEXT_DATA_SIZE / sizeof(*data) - 1];
	if (fi_npu_kernel_reach(context, launch->block))
		store(launch,
		      fi_npu_kernel_device_addr(context, offset, launch->block),
		      value);
	store(launch, fi_npu_kernel_host_addr(context, offset, launch->block),
	      value);
}

/* Its arguments are where to, where from, and the number of integers. */
void add_one(const struct npu_sim_launch *launch)
{
	const uint64_t *args = launch->args;
	size_t len = args[2] * sizeof(int32_t);
	int32_t *to = launch->translate((void *) args[0], len);
	const int32_t *from = launch->translate((void *) args[1], len);

	for (size_t i = 0; i < args[2]; i++)
		to[i] = from[i] + 1;
}
