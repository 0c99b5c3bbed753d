/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The kernels of kv_cache.c for the emulator, where a kernel is a host
 * function. Each launch block takes one block of the request. */
#include "kv_cache.h"
#include <npu_sim.h>

npu_sim_kernel prefill, attend;

static uint32_t *page_of(const struct npu_sim_launch *launch)
{
	const struct layer *layer = launch->args;

	return launch->translate(layer->pages + layer->table[launch->block],
				 sizeof(page));
}

static uint32_t value(const struct npu_sim_launch *launch, uint32_t word)
{
	const struct layer *layer = launch->args;

	return (layer->number * BLOCKS + launch->block) * WORDS + word + 1;
}

void prefill(const struct npu_sim_launch *launch)
{
	uint32_t *words = page_of(launch);

	for (uint32_t i = 0; i < WORDS; i++)
		words[i] = value(launch, i);
}

void attend(const struct npu_sim_launch *launch)
{
	const struct layer *layer = launch->args;
	uint32_t *right =
		launch->translate(layer->right_blocks, sizeof(*right));
	const uint32_t *words = page_of(launch);
	uint32_t i = 0;

	while (i < WORDS && words[i] == value(launch, i))
		i++;
	*right += i == WORDS;
}
