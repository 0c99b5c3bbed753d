/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How the ranks of a window agree, and how a failure is told. */
#include "hybm/window_parts.h"
#include "util/log.h"
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

/* Of the different values that a message lists. */
#define NAMED_MAX 6

_Static_assert(sizeof(struct npu_ballot) <= NPU_TEAM_SHARE_MAX,
	       "a ballot fits a share");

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

static int count_ballots(const struct npu_window *window)
{
	const struct npu_ballot *ballots = window->ballots;
	int status;

	for (uint32_t rank = 0; rank < window->view.count; rank++) {
		if (ballots[rank].call != ballots[0].call)
			return blame(-FI_EINVAL, rank);
		status = ballots[rank].status;
		if (status)
			return npu_window_fail(
				-FI_EREMOTEIO, "rank %u has failed: %s", rank,
				fi_strerror(status < 0 && status > -4096 ?
						    -status :
						    FI_EOTHER));
	}
	return 0;
}

int npu_window_vote(struct npu_window *window, const struct npu_ballot *mine,
		    uint64_t deadline)
{
	struct npu_team *team = window->team;
	int ret = team->ops->allgather(team, mine, sizeof(*mine),
				       window->ballots, deadline);

	/* Our own failure has the better text. */
	if (mine->status)
		return mine->status;
	return ret ? blame(ret, team->culprit) : count_ballots(window);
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

int npu_window_check_same(const struct npu_window *window, size_t index,
			  const char *what)
{
	char list[NAMED_MAX * 48];
	uint64_t named[NAMED_MAX], value;
	size_t count = 0, len = 0;

	for (uint32_t rank = 0; rank < window->view.count && count < NAMED_MAX;
	     rank++) {
		value = window->ballots[rank].values[index];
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
