/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The rounds of a row of threads. Rank 0 starts a thread for each of the two
 * CPUs, and each thread moves data between two endpoints of its own. Rank 1 and
 * rank 0's first thread sleep while they run.
 */
#include "bench/bench.h"
#include "bench/payload.h"
#include <math.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define THREADS	    2
#define ALL_THREADS ((1U << THREADS) - 1)
/* Thread t sends from lane 2t to lane 2t + 1. */
#define LANES	    (2 * THREADS)
#define REPEATS_MAX (1 << 20)
#define PROBES	    3

struct thread {
	alignas(BENCH_APART) pthread_t id;
	struct team *team;
	size_t index;
	/* The outcome of its last run. */
	uint64_t start_ns, end_ns;
	bool data_is_right;
};

struct team {
	const struct plan *plan;
	const struct row *row;
	/* The layout, over ordinary memory that all contestants use. */
	struct lane models[LANES];
	/* No endpoints where a contestant lacks the operation. */
	struct lane lanes[CONTESTANTS_MAX][LANES];
	unsigned int repeats[CONTESTANTS_MAX];

	/* The first thread writes the order, and then all pass the barrier. The
	 * others write their outcome, and then all pass it again. */
	pthread_barrier_t barrier;
	struct {
		/* A bit for each thread that runs. None tells them to end. */
		unsigned int threads;
		size_t contestant;
		uint64_t seed;
	} order;
	/* How often the threads that run have come to a meeting, together. */
	atomic_uint arrivals;
	struct thread threads[THREADS];
};

/* Spins, since a thread that slept would start late. */
static void meet(struct team *team, unsigned int meeting)
{
	unsigned int due = meeting * __builtin_popcount(team->order.threads);
	unsigned int polls = 0;

	team->arrivals++;
	while (team->arrivals < due)
		pair_idle(&polls);
}

static void run_order(struct thread *thread)
{
	struct team *team = thread->team;
	const struct workload *workload = team->row->workload;
	size_t who = team->order.contestant;
	struct lane *from = &team->lanes[who][2 * thread->index],
		    *to = from + 1;
	uint64_t seed = team->order.seed * THREADS + thread->index;
	size_t len = lane_used(from);

	payload_fill(from->out, len, seed);
	meet(team, 1);
	workload->run_local(from, to, team->repeats[who] / 8 + 1);
	payload_spoil(to->in, len, seed);
	meet(team, 2);
	thread->start_ns = pair_now_ns();
	workload->run_local(from, to, team->repeats[who]);
	thread->end_ns = pair_now_ns();
	thread->data_is_right = payload_matches(to->in, len, seed);
}

static void *serve(void *arg)
{
	struct thread *thread = arg;
	struct team *team = thread->team;

	pair_pin(team->plan->cpus[thread->index]);
	for (;;) {
		pthread_barrier_wait(&team->barrier);
		if (!team->order.threads)
			return NULL;
		if (team->order.threads & 1U << thread->index)
			run_order(thread);
		pthread_barrier_wait(&team->barrier);
	}
}

static void start_threads(struct team *team)
{
	int err = pthread_barrier_init(&team->barrier, NULL, THREADS + 1);

	for (size_t i = 0; i < THREADS && !err; i++) {
		struct thread *thread = &team->threads[i];

		thread->team = team;
		thread->index = i;
		err = pthread_create(&thread->id, NULL, serve, thread);
	}
	if (err)
		tool_die("cannot start a thread: %s", strerror(err));
}

static void stop_threads(struct team *team)
{
	team->order.threads = 0;
	pthread_barrier_wait(&team->barrier);
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(team->threads[i].id, NULL);
	pthread_barrier_destroy(&team->barrier);
}

/* Returns the nanoseconds from the first start to the last end. */
static uint64_t run(struct team *team, size_t who, unsigned int threads)
{
	const char *name = team->plan->contestants[who]->name;
	uint64_t start = UINT64_MAX, end = 0;

	pair_announce("%s of %s", team->row->name, name);
	team->order.threads = threads;
	team->order.contestant = who;
	team->order.seed++;
	team->arrivals = 0;
	pthread_barrier_wait(&team->barrier);
	pthread_barrier_wait(&team->barrier);

	for (size_t i = 0; i < THREADS; i++) {
		if (!(threads & 1U << i))
			continue;
		if (!team->threads[i].data_is_right)
			tool_die("%s delivered wrong data in %s", name,
				 team->row->name);
		start = npu_min(start, team->threads[i].start_ns);
		end = npu_max(end, team->threads[i].end_ns);
	}
	return end - start;
}

/* The best of a few, since first contact and preemption only add time. */
static uint64_t probe(struct team *team, size_t who)
{
	uint64_t best = UINT64_MAX;

	for (size_t i = 0; i < PROBES; i++) {
		uint64_t taken = run(team, who, 1U << i % THREADS);

		best = npu_min(best, taken);
	}
	return best;
}

/* Finds the repeats that fill a turn of one thread. */
static void calibrate(struct team *team, size_t who)
{
	uint64_t turn_ns = team->plan->turn_us * 1000ULL, taken;
	unsigned int *repeats = &team->repeats[who];

	*repeats = 1;
	while ((taken = probe(team, who)) < turn_ns && *repeats < REPEATS_MAX)
		*repeats *= 4;
	if (taken > turn_ns)
		*repeats = *repeats * turn_ns / taken + 1;
}

/* Each thread runs alone, since the two CPUs may differ in speed. */
static void take_turn(struct team *team, size_t who, struct round *round)
{
	double operations =
		(double) THREADS * team->repeats[who] * team->models[0].window;
	uint64_t alone = 0;

	round->time[who] = round->time_alone[who] = NAN;
	if (!team->lanes[who][0].ep)
		return;
	for (size_t i = 0; i < THREADS; i++)
		alone += run(team, who, 1U << i);
	round->time_alone[who] = (double) alone / operations;
	round->time[who] = (double) run(team, who, ALL_THREADS) / operations;
}

/* The first endpoint owns the domain. NULL if the library cannot open it. */
static struct bench_ep *open_ep(struct team *team, size_t who, size_t lane)
{
	const struct contestant *contestant = team->plan->contestants[who];
	enum ep_role role = team->row->workload->role;
	struct ep_settings settings = contestant->settings;
	struct bench_ep *owner = team->lanes[who][0].ep, *ep;
	const char *why;

	settings.threaded = true;
	settings.thread_safe |= !!(team->row->flags & ROW_SAFE);
	settings.window = false;
	/* The target of a put needs its registration. */
	if (role == ROLE_ONE_SIDED && lane % 2)
		settings.unregistered = false;
	ep = contestant_open_ep(contestant, &settings, role, owner, &why);
	if (!ep && owner)
		tool_die("%s: %s", contestant->name, why);
	return ep;
}

static void open_memory(struct lane *lane, struct blob *key)
{
	lane->ep->ops->memory_open(lane->ep, &lane->memory,
				   lane->row->flags & ROW_HEAP, key);
	lane_place_buffers(lane);
}

static void connect_lanes(struct lane *from, struct lane *to)
{
	const struct transport *ops = from->ep->ops;
	struct blob address = {0}, key = {0};

	from->ep->partner = to->ep;
	to->ep->partner = from->ep;
	ops->address(to->ep, &address);
	from->peer = ops->connect(from->ep, &address);
	open_memory(from, &key);
	open_memory(to, &key);
	if (from->row->workload->role == ROLE_ONE_SIDED)
		ops->memory_import(from->ep, &from->memory, from->peer, &key);
}

static void open_lanes(struct team *team, size_t who)
{
	struct lane *lanes = team->lanes[who];

	pair_announce("%s of %s", team->row->name,
		      team->plan->contestants[who]->name);
	for (size_t i = 0; i < LANES; i++) {
		lanes[i] = team->models[i];
		lanes[i].ep = open_ep(team, who, i);
		if (!lanes[i].ep)
			return;
	}
	for (size_t i = 0; i < LANES; i += 2)
		connect_lanes(&lanes[i], &lanes[i + 1]);
	calibrate(team, who);
}

static void close_lanes(struct lane *lanes)
{
	const struct transport *ops;

	if (!lanes[0].ep)
		return;
	ops = lanes[0].ep->ops;
	for (size_t i = 0; i < LANES; i++)
		ops->memory_close(lanes[i].ep, &lanes[i].memory);
	for (size_t i = 0; i < LANES && ops->disconnect; i++)
		ops->disconnect(lanes[i].ep);
	for (size_t i = LANES; i--;)
		ops->close(lanes[i].ep);
}

static void lead(const struct plan *plan, const struct row *row,
		 struct round *rounds)
{
	struct team team = {.plan = plan, .row = row};
	size_t count = plan->contestant_count;

	for (size_t i = 0; i < LANES; i++)
		lane_lay_out(&team.models[i], row);
	start_threads(&team);
	for (size_t who = 0; who < count; who++)
		open_lanes(&team, who);
	for (size_t i = 0; i < plan->rounds; i++) {
		pair_await_rank_0();
		rounds[i].line = pair_time_line();
		rounds[i].limit = NAN;
		for (size_t turn = 0; turn < count; turn++)
			take_turn(&team, (i + turn) % count, &rounds[i]);
	}
	stop_threads(&team);
	for (size_t who = 0; who < count; who++)
		close_lanes(team.lanes[who]);
	for (size_t i = 0; i < LANES; i++)
		free(team.models[i].memory.buf);
}

void measure_threads(const struct plan *plan, const struct row *row,
		     struct round *rounds)
{
	pair_share_cpu(false);
	if (pair_rank == 0)
		lead(plan, row, rounds);
	/* Rank 1 wakes only to answer when the line is timed. */
	for (size_t i = 0; pair_rank && i < plan->rounds; i++) {
		pair_await_rank_0();
		pair_time_line();
	}
	pair_await_rank_0();
}
