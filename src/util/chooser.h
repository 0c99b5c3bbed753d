/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Picks the cheapest of a few ways to do a job, by what they have cost. Now and
 * then it tries the others, as their costs may have changed.
 */
#ifndef NPU_UTIL_CHOOSER_H
#define NPU_UTIL_CHOOSER_H

#include "util/base.h"

#define NPU_CHOOSER_WAYS 3
/* A trial's first runs only warm the caches. */
#define NPU_CHOOSER_TRIAL 5
/* The runs between trials double up to this, as first impressions mislead. */
#define NPU_CHOOSER_PERIOD 1024

/* Starts out zeroed, and then tries each way in turn. */
struct npu_chooser {
	uint32_t costs[NPU_CHOOSER_WAYS]; /* 0 until known */
	uint16_t runs; /* since the last trial */
	uint16_t period;
	uint8_t last; /* the way that it picked */
	uint8_t on_trial;
	uint8_t trial_left;
};

/* One of the first count ways. */
unsigned int npu_chooser_pick(struct npu_chooser *chooser, unsigned int count);
/* Counts another run of the last pick, if that was this way and no trial. For
 * one run in every, it refuses, so that it goes on learning the cost. */
static inline bool npu_chooser_repeat(struct npu_chooser *chooser,
				      unsigned int way, unsigned int every)
{
	if (chooser->last != way || !(chooser->runs % every))
		return false;
	chooser->runs++;
	return true;
}

void npu_chooser_note(struct npu_chooser *chooser, unsigned int way,
		      uint64_t cost);

#endif /* NPU_UTIL_CHOOSER_H */
