/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The rounds of one row, in which the contestants take turns. */
#include "bench/bench.h"
#include "bench/pair.h"
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINE_PAYLOAD  64
#define LIMIT_BYTES   (4 * NPU_MIB)
#define LIMIT_REPEATS 4096
/* Keeps a turn's vector sums exact. */
#define REPEATS_MAX	  (1 << 20)
#define SETTLE_TURNS	  8
#define SETTLE_OPERATIONS 1024
#define PROBES		  3

/* What the contestants of a row have in common. */
struct course {
	const struct plan *plan;
	/* The layout, over ordinary memory. All use the same pages, so that
	 * none is luckier with the caches. */
	struct lane model;
	/* No endpoint where a contestant lacks the operation. */
	struct lane lanes[CONTESTANTS_MAX];
	char *sweep;
	size_t sweep_len;
};

static void open_lane(struct lane *lane, const struct contestant *contestant)
{
	const struct workload *workload = lane->row->workload;
	struct bench_ep *ep = contestant->eps[workload->role];
	struct blob mine = {0}, theirs;

	if (!ep || !(ep->features & workload->needs))
		return;
	lane->ep = ep;
	lane->peer = contestant->peers[workload->role];
	ep->ops->memory_open(ep, &lane->memory, lane->row->flags & ROW_HEAP,
			     &mine);
	lane_place_buffers(lane);
	memset(lane->memory.buf, 0, lane->memory.len);
	pair_swap(&mine, &theirs, sizeof(mine));
	if (workload->role == ROLE_ONE_SIDED)
		ep->ops->memory_import(ep, &lane->memory, lane->peer, &theirs);
}

static double run_together(struct lane *lane, unsigned int repeats)
{
	double time;

	pair_sync(lane->ep);
	time = lane->row->workload->run(lane, repeats);
	pair_sync(lane->ep);
	return time;
}

/* The best of a few, since first contact and preemption only add time. */
static uint64_t probe(struct lane *lane, unsigned int repeats)
{
	uint64_t best = UINT64_MAX, start, taken, theirs;

	for (int i = 0; i < PROBES; i++) {
		start = pair_now_ns();
		run_together(lane, repeats);
		taken = pair_now_ns() - start;
		best = taken < best ? taken : best;
	}
	pair_swap(&best, &theirs, sizeof(best));
	return pair_rank ? theirs : best;
}

/* Libraries fault their buffer pools in as they first cycle through them. */
static void settle(struct lane *lane, uint64_t turn_ns)
{
	unsigned int repeats = 1;

	while (probe(lane, repeats) < SETTLE_TURNS * turn_ns &&
	       repeats * lane->window < SETTLE_OPERATIONS)
		repeats *= 4;
}

static void calibrate(struct lane *lane, uint64_t turn_ns)
{
	uint64_t repeats = 1, taken;

	lane->row->workload->fill(lane);
	settle(lane, turn_ns);
	while ((taken = probe(lane, repeats)) < turn_ns / 8 &&
	       repeats < REPEATS_MAX)
		repeats *= 4;
	repeats = repeats * turn_ns / (taken + 1) + 1;
	if (lane->row->flags & ROW_COLD)
		repeats = 1;
	lane->repeats = repeats < REPEATS_MAX ? repeats : REPEATS_MAX;
}

/* Pushes all else out of this rank's caches. */
static void sweep_caches(struct course *course)
{
	long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);

	if (!course->sweep) {
		course->sweep_len =
			cache > 0 ? 2 * (size_t) cache : 128 * NPU_MIB;
		course->sweep =
			tool_alloc_aligned(BENCH_APART, course->sweep_len);
	}
	for (size_t at = 0; at < course->sweep_len; at += 64)
		((volatile char *) course->sweep)[at]++;
}

static double take_turn(struct course *course, size_t who)
{
	static uint64_t turns;
	const char *name = course->plan->contestants[who]->name;
	struct lane *lane = &course->lanes[who];
	const struct row *row = lane->row;
	double time;

	if (!lane->ep)
		return NAN;
	pair_announce("%s of %s", row->name, name);
	lane->seed = ++turns;
	row->workload->fill(lane);
	run_together(lane, lane->repeats / 8 + 1);
	if (row->workload->receivers & 1U << pair_rank)
		row->workload->reset(lane);
	if (row->flags & ROW_COLD)
		sweep_caches(course);
	time = run_together(lane, lane->repeats);
	if (!row->workload->check(lane, lane->repeats))
		tool_die("%s delivered wrong data in %s", name, row->name);
	pair_sync(lane->ep);
	return time;
}

static double time_memcpy(struct course *course)
{
	const struct lane *lane = &course->model;
	size_t size = lane->row->size, repeats = LIMIT_BYTES / size + 1, at;
	uint64_t start;

	if (repeats > LIMIT_REPEATS)
		repeats = LIMIT_REPEATS;
	memcpy(lane->in, lane->out, lane->span);
	if (lane->row->flags & ROW_COLD) {
		repeats = lane->window;
		sweep_caches(course);
	}
	start = pair_now_ns();
	for (size_t n = 0; n < repeats; n++) {
		at = (n & (lane->window - 1)) * lane->stride;
		memcpy(lane->in + at, lane->out + at, size);
		__asm__ volatile("" ::: "memory");
	}
	return (double) (pair_now_ns() - start) / (double) repeats;
}

static double time_locked_add(void)
{
	static volatile _Atomic uint64_t word;
	uint64_t start = pair_now_ns();

	for (int n = 0; n < LIMIT_REPEATS; n++)
		atomic_fetch_add(&word, 1);
	return (double) (pair_now_ns() - start) / LIMIT_REPEATS;
}

static double time_limit(struct course *course, double line)
{
	const struct row *row = course->model.row;
	enum limit limit = row->workload->limit;

	if (limit == LIMIT_NONE)
		return NAN;
	if (limit == LIMIT_LOCKED_ADD)
		return time_locked_add();
	if (limit == LIMIT_LINE && row->size <= LINE_PAYLOAD)
		return line;
	return time_memcpy(course);
}

static void run_round(struct course *course, size_t first, struct round *round)
{
	size_t count = course->plan->contestant_count, who;

	round->line = pair_time_line();
	for (size_t i = 0; i < count; i++) {
		who = (first + i) % count;
		round->time[who] = take_turn(course, who);
	}
	if (pair_rank == 0)
		round->limit = time_limit(course, round->line);
	pair_sync(NULL);
}

void measure_row(const struct plan *plan, const struct row *row,
		 struct round *rounds)
{
	struct course course = {.plan = plan};
	struct lane *lane;

	pair_share_cpu(row->flags & ROW_ONE_CORE);
	lane_lay_out(&course.model, row);
	for (size_t i = 0; i < plan->contestant_count; i++) {
		pair_announce("%s of %s", row->name,
			      plan->contestants[i]->name);
		lane = &course.lanes[i];
		*lane = course.model;
		open_lane(lane, plan->contestants[i]);
		if (lane->ep)
			calibrate(lane, plan->turn_us * 1000ULL);
		pair_sync(lane->ep);
	}
	for (size_t i = 0; i < plan->rounds; i++)
		run_round(&course, i, &rounds[i]);

	for (size_t i = 0; i < plan->contestant_count; i++) {
		lane = &course.lanes[i];
		if (lane->ep)
			lane->ep->ops->memory_close(lane->ep, &lane->memory);
	}
	free(course.model.memory.buf);
	free(course.sweep);
}
