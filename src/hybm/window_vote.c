/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How the ranks of a window agree, and how a failure is told. */
#include "hybm/window_parts.h"
#include "util/log.h"
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

/* Of the different values that a message lists. */
#define NAMED_MAX 6

/* The words of a ballot that all ranks must give alike. */
enum {
	CALL,
	STATUS,
	TERMS,
	WORDS = TERMS + NPU_BALLOT_TERMS
};

_Static_assert(WORDS <= NPU_SHARE_WORDS, "a ballot fits a share");

static const char *const term_names[NPU_CALL_COUNT][NPU_BALLOT_TERMS] = {
	[NPU_CALL_CREATE] = {"sizes", "flags"},
	[NPU_CALL_ALLOC] = {"sizes", "alignments"},
	[NPU_CALL_ALLOCATED] = {"offsets"},
	[NPU_CALL_FREE] = {"offsets"},
};

static _Thread_local char last_error[384];

int npu_window_fail(int err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(last_error, sizeof(last_error), format, args);
	va_end(args);
	NPU_WARN(FI_LOG_MR, "window: %s\n", last_error);
	return err;
}

const char *npu_window_error(void)
{
	return last_error;
}

static int blame(int err, uint32_t rank)
{
	if (rank == NPU_NO_RANK)
		return npu_window_fail(err, "%s",
				       err == -FI_ETIMEDOUT ?
					       "not every rank came in time" :
					       fi_strerror(-err));
	switch (err) {
	case -FI_ETIMEDOUT:
		return npu_window_fail(err, "rank %u did not come in time",
				       rank);
	case -FI_ECANCELED:
		return npu_window_fail(err, "rank %u has closed the window",
				       rank);
	case -FI_EINVAL:
		return npu_window_fail(
			err, "rank %u made another call than its peers", rank);
	default:
		return npu_window_fail(err,
				       "rank %u has died or is cut off: %s",
				       rank, fi_strerror(-err));
	}
}

int npu_window_gather(struct npu_window *window,
		      const uint64_t share[NPU_SHARE_WORDS], uint64_t deadline)
{
	struct npu_team *team = window->team;
	int ret = team->ops->allgather(team, share, NPU_SHARE_WORDS,
				       window->shares, deadline);

	return ret ? blame(ret, team->culprit) : 0;
}

int npu_window_barrier(struct npu_window *window, uint64_t deadline)
{
	struct npu_team *team = window->team;
	int ret;

	/* Orders the caller's own loads and stores, whatever the link. */
	npu_fence(memory_order_seq_cst);
	ret = team->ops->barrier(team, deadline);
	npu_fence(memory_order_seq_cst);
	return ret ? blame(ret, team->culprit) : 0;
}

static bool is_among(const uint64_t *values, size_t count, uint64_t value)
{
	while (count && values[count - 1] != value)
		count--;
	return count;
}

static int check_same(const struct npu_window *window, size_t word,
		      const char *what)
{
	char list[NAMED_MAX * 48];
	uint64_t named[NAMED_MAX], value;
	size_t count = 0, len = 0;

	for (uint32_t rank = 0; rank < window->view.count && count < NAMED_MAX;
	     rank++) {
		value = npu_window_share(window, rank)[word];
		if (is_among(named, count, value))
			continue;
		len += (size_t) snprintf(list + len, sizeof(list) - len,
					 "%s%" PRIu64 " on rank %u",
					 count ? ", " : "", value, rank);
		named[count++] = value;
	}
	if (count <= 1)
		return 0;
	return npu_window_fail(-FI_EINVAL, "the ranks ask for different %s: %s",
			       what, list);
}

/* Names the ranks and values at fault. The shares hold the ballots. */
static int explain(const struct npu_window *window, enum npu_window_call call)
{
	const char *const *names = term_names[call];
	const uint64_t *ballot;
	int ret = 0;

	for (uint32_t rank = 0; rank < window->view.count; rank++) {
		ballot = npu_window_share(window, rank);
		if (ballot[CALL] != npu_window_share(window, 0)[CALL])
			return blame(-FI_EINVAL, rank);
		if (ballot[STATUS])
			return npu_window_fail(
				-FI_EREMOTEIO, "rank %u has failed: %s", rank,
				fi_strerror(ballot[STATUS] < 4096 ?
						    (int) ballot[STATUS] :
						    FI_EOTHER));
	}
	for (size_t i = 0; i < NPU_BALLOT_TERMS && names[i] && !ret; i++)
		ret = check_same(window, TERMS + i, names[i]);
	return ret;
}

/*
 * The largest complement is that of the smallest word, so each rank learns
 * whether all gave the same. Only if they did not do they gather the ballots.
 * Every call votes with as many words, so different calls meet here too.
 */
int npu_window_vote(struct npu_window *window, struct npu_ballot *ballot,
		    uint64_t deadline)
{
	uint64_t mine[NPU_SHARE_WORDS] = {
		[CALL] = ballot->call, [STATUS] = (uint64_t) -ballot->status};
	uint64_t tally[2 * WORDS + 1], *largest = &tally[count_of(tally) - 1];
	struct npu_team *team = window->team;
	bool differs = false;
	int ret;

	memcpy(&mine[TERMS], ballot->terms, sizeof(ballot->terms));
	for (size_t i = 0; i < WORDS; i++) {
		tally[i] = mine[i];
		tally[WORDS + i] = ~mine[i];
	}
	*largest = ballot->largest;
	ret = team->ops->vote(team, tally, count_of(tally), deadline);
	ballot->largest = *largest;
	for (size_t i = 0; i < WORDS; i++)
		differs |= tally[i] != ~tally[WORDS + i];
	if (!ret && differs)
		ret = team->ops->allgather(team, mine, NPU_SHARE_WORDS,
					   window->shares, deadline);
	/* Our own failure has the better text. */
	if (ballot->status)
		return ballot->status;
	if (ret)
		return blame(ret, team->culprit);
	return differs ? explain(window, ballot->call) : 0;
}
