/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/chooser.h"

#define COST_MAX     (UINT32_MAX / 2)
#define FIRST_PERIOD 64
/* Trials are to lose one part in this many of the time. */
#define LOSS_ONE_IN 64

static unsigned int cheapest(const struct npu_chooser *chooser,
			     unsigned int count)
{
	unsigned int best = 0;

	for (unsigned int way = 1; way < count; way++) {
		if (chooser->costs[way] < chooser->costs[best])
			best = way;
	}
	return best;
}

static unsigned int begin_trial(struct npu_chooser *chooser, unsigned int way)
{
	chooser->on_trial = (uint8_t) way;
	chooser->trial_left = NPU_CHOOSER_TRIAL - 1;
	chooser->costs[way] = chooser->latest[way] = COST_MAX;
	chooser->trial_runs = 1;
	chooser->runs = chooser->debt = 0;
	return way;
}

static unsigned int pick(struct npu_chooser *chooser, unsigned int count)
{
	unsigned int best, next;

	if (chooser->trial_left) {
		chooser->trial_left--;
		chooser->trial_runs++;
		return chooser->on_trial;
	}
	chooser->trial_runs = 0;
	best = cheapest(chooser, count);
	if (!chooser->costs[best])
		return begin_trial(chooser, best);
	if (++chooser->runs < npu_max(chooser->period, FIRST_PERIOD) ||
	    (chooser->runs < chooser->debt && best != chooser->on_trial))
		return best;
	chooser->period = (uint16_t) npu_min(
		2 * npu_max(chooser->period, FIRST_PERIOD), NPU_CHOOSER_PERIOD);
	next = (chooser->on_trial + 1U) % count;
	return begin_trial(chooser, next == best ? (next + 1) % count : next);
}

unsigned int npu_chooser_pick(struct npu_chooser *chooser, unsigned int count)
{
	chooser->last = (uint8_t) pick(chooser, count);
	return chooser->last;
}

void npu_chooser_lengthen_trial(struct npu_chooser *chooser, size_t runs)
{
	if (chooser->trial_runs == 1 && runs > NPU_CHOOSER_TRIAL)
		chooser->trial_left = (uint8_t) (npu_min(runs, UINT8_MAX) - 1);
}

void npu_chooser_shorten_trial(struct npu_chooser *chooser)
{
	if (chooser->trial_runs >= NPU_CHOOSER_TRIAL &&
	    chooser->trial_runs < 2 * NPU_CHOOSER_TRIAL)
		chooser->trial_left = 0;
}

void npu_chooser_abandon_trial(struct npu_chooser *chooser)
{
	if (!chooser->trial_runs)
		return;
	chooser->trial_left = 0;
	chooser->debt = NPU_CHOOSER_DEBT_MAX;
}

/* Adds what a trial run lost to the debt, with a cap for interrupted runs. */
static void note_loss(struct npu_chooser *chooser, uint64_t cost)
{
	uint64_t least = cost;

	for (unsigned int way = 0; way < NPU_CHOOSER_WAYS; way++) {
		if (way != chooser->on_trial && chooser->costs[way])
			least = npu_min(least, chooser->costs[way]);
	}
	chooser->debt = (uint16_t) npu_min(
		chooser->debt +
			npu_min(cost - least, 4 * least) * LOSS_ONE_IN / least,
		NPU_CHOOSER_DEBT_MAX);
}

/* Interruptions only ever add time, and a change of way costs cache misses. So
 * a high cost is believed only if it lasts, and a low one if it comes twice in
 * a row: once may be luck, such as lines that had been prefetched. */
void npu_chooser_note(struct npu_chooser *chooser, unsigned int way,
		      uint64_t cost)
{
	uint32_t *known = &chooser->costs[way];

	cost = npu_min(npu_max(cost, 1), COST_MAX);
	if (chooser->trial_runs)
		note_loss(chooser, cost);
	if (cost >= *known)
		*known += (uint32_t) (npu_min(cost - *known, *known) + 63) / 64;
	else if (chooser->latest[way] < *known)
		*known = (uint32_t) npu_max(cost, chooser->latest[way]);
	chooser->latest[way] = (uint32_t) cost;
}
