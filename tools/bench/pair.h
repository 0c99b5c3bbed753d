/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The two pinned processes of a benchmark, and how they keep in step. */
#ifndef NPU_BENCH_PAIR_H
#define NPU_BENCH_PAIR_H

#include "tool.h"
#include <sched.h>
#include <stdint.h>

#define PAIR_SWAP_MAX 8192

struct bench_ep;

/* 0 starts every operation and holds the clock; 1 answers. */
extern int pair_rank;
/* Empty polls after which a wait gives up the CPU. */
extern unsigned int pair_patience;

/* The first two CPUs that this process may use; twice the same if it has one.
 */
void pair_default_cpus(int cpus[2]);

/* Forks both ranks, and ends them if one fails or if neither announces anything
 * for timeout_s seconds. Returns the exit status. */
int pair_run(const int cpus[2], unsigned int timeout_s, void (*body)(void *),
	     void *arg);

/* Names the work in hand, for the report of a failure. */
void pair_announce(const char *format, ...) TOOL_PRINTF;

/* Pins the calling thread. */
void pair_pin(int cpu);
/* Moves rank 1 to rank 0's CPU, or back to its own. */
void pair_share_cpu(bool share);

/* A barrier. It drives the progress of ep, unless that is NULL. */
void pair_sync(struct bench_ep *ep);
/* Rank 1 sleeps, and so leaves its CPU free, until rank 0 makes the same call.
 */
void pair_await_rank_0(void);
/* Whether the other rank has reached the next barrier. */
bool pair_peer_waits(void);
/* Gives mine to the other rank and takes its in return. */
void pair_swap(const void *mine, void *theirs, size_t len);
/* Whether both ranks pass true. */
bool pair_agree(bool mine);

/* Nanoseconds in which a store of one rank reaches the other. */
double pair_time_line(void);

uint64_t pair_now_ns(void);

/* Follows each empty poll of a wait. Start polls at 0. */
static inline void pair_idle(unsigned int *polls)
{
	if (__builtin_expect(++*polls >= pair_patience, 0)) {
		*polls = 0;
		sched_yield();
	}
}

#endif /* NPU_BENCH_PAIR_H */
