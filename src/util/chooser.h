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
/* After a costly trial the next is put off further, by up to this many runs. */
#define NPU_CHOOSER_DEBT_MAX 16384

/* Starts out zeroed, and then tries each way in turn. */
struct npu_chooser {
	uint32_t costs[NPU_CHOOSER_WAYS]; /* 0 until known */
	uint32_t latest[NPU_CHOOSER_WAYS]; /* of each way's last timed run */
	uint16_t runs; /* since the last trial */
	uint16_t period;
	uint16_t debt; /* the runs that make up for what the last trial lost */
	uint8_t last; /* the way that it picked */
	uint8_t on_trial;
	uint8_t trial_left;
	uint8_t trial_runs; /* so far; 0 between trials */
};

/* One of the first count ways. */
unsigned int npu_chooser_pick(struct npu_chooser *chooser, unsigned int count);
/* Counts an untimed run of way, if that was the last pick and not on trial. It
 * refuses one run in every so many, which the caller then picks and times. */
static inline bool npu_chooser_repeat(struct npu_chooser *chooser,
				      unsigned int way, unsigned int every)
{
	if (chooser->last != way || chooser->trial_runs ||
	    !(chooser->runs % every))
		return false;
	chooser->runs++;
	return true;
}

/* Counts runs that were made along with the last pick. */
static inline void npu_chooser_count(struct npu_chooser *chooser,
				     unsigned int runs)
{
	chooser->runs =
		(uint16_t) npu_min(chooser->runs + runs, NPU_CHOOSER_DEBT_MAX);
}

/* If the last pick began a trial, gives it up to this many runs. */
void npu_chooser_lengthen_trial(struct npu_chooser *chooser, size_t runs);
/* Ends a lengthened trial, unless it is far past the ordinary length. */
void npu_chooser_shorten_trial(struct npu_chooser *chooser);
/* Ends a trial that has cost very much, and puts the next off. */
void npu_chooser_abandon_trial(struct npu_chooser *chooser);
void npu_chooser_note(struct npu_chooser *chooser, unsigned int way,
		      uint64_t cost);

#endif /* NPU_UTIL_CHOOSER_H */
