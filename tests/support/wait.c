/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Progress, and waits for completions. */
#include "support/harness.h"
#include <sched.h>
#include <unistd.h>

#define MAX_DRIVEN   2048
#define BUSY_STEPS   16
#define YIELD_STEPS  64
#define QUIET_MS     20
#define QUIET_ROUNDS 20

static _Thread_local struct node *driven[MAX_DRIVEN];
static _Thread_local size_t driven_count;

void node_drive(struct node *node, bool drive)
{
	for (size_t i = 0; i < driven_count; i++) {
		if (driven[i] == node)
			driven[i] = driven[--driven_count];
	}
	check(driven_count < MAX_DRIVEN);
	if (drive)
		driven[driven_count++] = node;
}

void drive_nothing(void)
{
	driven_count = 0;
}

void progress(void)
{
	for (size_t i = 0; i < driven_count; i++) {
		fi_cq_read(driven[i]->tx_cq, NULL, 0);
		fi_cq_read(driven[i]->rx_cq, NULL, 0);
	}
}

void progress_for(unsigned int ms)
{
	uint64_t end = now_ms() + ms;

	for (int round = 0; round < QUIET_ROUNDS || now_ms() < end; round++) {
		progress();
		usleep(200);
	}
}

void wait_step(struct waiter *waiter)
{
	progress();
	if (++waiter->steps < BUSY_STEPS)
		return;
	if (!waiter->deadline)
		waiter->deadline = now_ms() + (uint64_t) patience_ms();
	else if (now_ms() > waiter->deadline)
		fail_at(waiter->file, waiter->line, "timed out on %s",
			waiter->what);
	if (waiter->steps < YIELD_STEPS)
		sched_yield();
	else
		usleep(50);
}

void wait_step_unlimited(struct waiter *waiter)
{
	waiter->deadline = UINT64_MAX;
	wait_step(waiter);
}

bool poll_entry(struct fid_cq *cq, struct fi_cq_err_entry *entry,
		fi_addr_t *source)
{
	ssize_t ret;

	/* Every format is a prefix of the error entry. */
	*entry = (struct fi_cq_err_entry){0};
	ret = source ? fi_cq_readfrom(cq, entry, 1, source) :
		       fi_cq_read(cq, entry, 1);
	if (ret == -FI_EAVAIL) {
		ret = fi_cq_readerr(cq, entry, 0);
		check(ret != 1 || entry->err > 0);
	}
	if (ret != -FI_EAGAIN)
		check_eq(ret, 1);
	return ret == 1;
}

struct fi_cq_err_entry expect_at(const char *file, int line, struct fid_cq *cq,
				 const void *context, int err)
{
	struct waiter waiter = {.file = file, .line = line, .what = "a CQ"};
	struct fi_cq_err_entry entry;

	while (!poll_entry(cq, &entry, NULL))
		wait_step(&waiter);
	if (entry.op_context != context || entry.err != err)
		fail_at(file, line,
			"context %p ended with \"%s\"; expected %p and \"%s\"",
			entry.op_context, fi_strerror(entry.err), context,
			fi_strerror(err));
	return entry;
}

void expect_quiet_at(const char *file, int line, struct fid_cq *cq)
{
	struct fi_cq_err_entry entry;

	progress_for(QUIET_MS);
	if (poll_entry(cq, &entry, NULL))
		fail_at(file, line,
			"unexpected entry: context %p, flags %#llx, \"%s\"",
			entry.op_context, (unsigned long long) entry.flags,
			fi_strerror(entry.err));
}
