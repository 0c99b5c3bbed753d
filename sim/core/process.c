/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The life of an emulated process: first use, locks, threads, fork and exit. */
#include "core/seat.h"
#include "core/store.h"
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_S 1000000000ULL

struct sim_process *sim;

static pthread_mutex_t state_lock = PTHREAD_MUTEX_INITIALIZER;
/* Taken after state_lock. Queries need not wait for a long copy. */
static pthread_mutex_t transfer_lock = PTHREAD_MUTEX_INITIALIZER;
static struct sim_process *inherited;

void *sim_grow(void *array, size_t size)
{
	array = realloc(array, size);
	if (!array)
		abort();
	return array;
}

void *sim_new(size_t size)
{
	void *object = calloc(1, size);

	if (!object)
		abort();
	return object;
}

static void start_process(void)
{
	struct sim_config *config;

	sim = sim_new(sizeof(*sim));
	sim->parent = inherited;
	sim->forked_while_active =
		inherited && (inherited->forked_while_active ||
			      !LIST_EMPTY(&inherited->contexts));
	pthread_cond_init(&sim->progress, NULL);
	TAILQ_INIT(&sim->heaps);
	TAILQ_INIT(&sim->imports);

	config = &sim->config;
	sim_config_read(config);
	for (int i = 0; i < config->user_count; i++) {
		sim->devices[i].user = i;
		sim->devices[i].phy =
			config->phy_of_logical[config->logical_of_user[i]];
	}
}

void sim_lock(void)
{
	pthread_mutex_lock(&state_lock);
	if (!sim)
		start_process();
}

void sim_unlock(void)
{
	pthread_mutex_unlock(&state_lock);
}

void sim_begin_transfer(void)
{
	pthread_mutex_lock(&transfer_lock);
	pthread_mutex_unlock(&state_lock);
}

void sim_end_transfer(void)
{
	pthread_mutex_unlock(&transfer_lock);
	pthread_mutex_lock(&state_lock);
}

void sim_await_transfers(void)
{
	pthread_mutex_lock(&transfer_lock);
	pthread_mutex_unlock(&transfer_lock);
}

uint64_t sim_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

bool sim_wait(pthread_cond_t *cond, uint64_t deadline)
{
	struct timespec until = {deadline / NS_PER_S, deadline % NS_PER_S};

	if (!deadline)
		return !pthread_cond_wait(cond, &state_lock);
	return pthread_cond_clockwait(cond, &state_lock, CLOCK_MONOTONIC,
				      &until) != ETIMEDOUT;
}

/* The application's signals are for the application's threads. */
int sim_start_thread(pthread_t *thread, void *(*run)(void *), void *arg)
{
	sigset_t blocked, saved;
	int ret;

	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &blocked, &saved);
	ret = pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return ret;
}

static void before_fork(void)
{
	pthread_mutex_lock(&state_lock);
	sim_await_transfers();
}

/* The child is a new process, which reads the variables again. */
static void in_child(void)
{
	if (sim) {
		sim_store_drop_descriptors();
		for (int i = 0; i < sim->config.user_count; i++) {
			if (sim->devices[i].contexts)
				sim_seat_leave(&sim->devices[i]);
		}
		inherited = sim;
		sim = NULL;
	}
	sim_unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, sim_unlock, in_child);
}

__attribute__((destructor)) static void check_at_exit(void)
{
	bool check;

	pthread_mutex_lock(&state_lock);
	check = sim && sim->config.check;
	sim_unlock();
	if (!check || !(npu_sim_violations() + npu_sim_leaks()))
		return;

	npu_sim_print_leaks();
	fprintf(stderr, "npu_sim: NPU_SIM_CHECK found violations or leaks\n");
	fflush(NULL);
	_exit(NPU_SIM_CHECK_STATUS);
}
