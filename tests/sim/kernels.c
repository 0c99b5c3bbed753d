/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The shared object that kernel.c loads. */
#include "npu_sim.h"

npu_sim_kernel number_blocks;

/* The argument is the device address of an array of device addresses. */
void number_blocks(const struct npu_sim_launch *launch)
{
	uint32_t **table = launch->translate(*(void *const *) launch->args,
					     launch->blocks * sizeof(*table));
	uint32_t *word = launch->translate(table[launch->block], sizeof(*word));

	*word = launch->block + 1;
}
