/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "bench/pair.h"
#include "bench/stats.h"
#include "bench/transport.h"
#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* With a core each, only a wait far longer than any transfer step yields. */
#define OWN_CORE_PATIENCE 16384
#define LINE_SAMPLES	  7
#define LINE_TRIPS	  32
#define GRACE_S		  3

/* One rank stores it with release; the other loads it with acquire. The gap
 * keeps the adjacent-line prefetcher from joining two of them. */
struct signal_word {
	alignas(128) _Atomic uint64_t value;
};

/* Arrays are indexed by the rank that writes. */
static struct shared {
	struct signal_word barriers[2];
	struct signal_word line[2];
	/* Rank 0 posts it, and rank 1 waits. */
	sem_t wake_up;
	/* Rank 0 writes these, for the supervisor. */
	struct signal_word announcements;
	char activity[256];
	char mailbox[2][PAIR_SWAP_MAX];
} * shared;

int pair_rank;
unsigned int pair_patience;

static int rank_cpus[2];
static uint64_t barriers, line_trips;

uint64_t pair_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t) now.tv_sec * 1000000000 + now.tv_nsec;
}

static void publish(struct signal_word *word, uint64_t value)
{
	atomic_store_explicit(&word->value, value, memory_order_release);
}

static bool reached(struct signal_word *word, uint64_t value)
{
	return atomic_load_explicit(&word->value, memory_order_acquire) >=
	       value;
}

void pair_sync(struct bench_ep *ep)
{
	unsigned int polls = 0;

	publish(&shared->barriers[pair_rank], ++barriers);
	while (!reached(&shared->barriers[!pair_rank], barriers)) {
		if (ep)
			ep->ops->progress(ep);
		pair_idle(&polls);
	}
}

void pair_await_rank_0(void)
{
	if (pair_rank ? TEMP_FAILURE_RETRY(sem_wait(&shared->wake_up)) :
			sem_post(&shared->wake_up))
		tool_die("a semaphore failed: %s", strerror(errno));
}

bool pair_peer_waits(void)
{
	return reached(&shared->barriers[!pair_rank], barriers + 1);
}

void pair_swap(const void *mine, void *theirs, size_t len)
{
	memcpy(shared->mailbox[pair_rank], mine, len);
	pair_sync(NULL);
	memcpy(theirs, shared->mailbox[!pair_rank], len);
	pair_sync(NULL);
}

bool pair_agree(bool mine)
{
	bool theirs;

	pair_swap(&mine, &theirs, sizeof(mine));
	return mine && theirs;
}

static void bounce_line(void)
{
	struct signal_word *mine = &shared->line[pair_rank];
	struct signal_word *theirs = &shared->line[!pair_rank];
	uint64_t trip = ++line_trips;
	unsigned int polls = 0;

	if (pair_rank == 0)
		publish(mine, trip);
	while (!reached(theirs, trip))
		pair_idle(&polls);
	if (pair_rank == 1)
		publish(mine, trip);
}

double pair_time_line(void)
{
	double samples[LINE_SAMPLES];
	uint64_t start;

	for (int i = 0; i < LINE_SAMPLES; i++) {
		bounce_line();
		start = pair_now_ns();
		for (int trip = 0; trip < LINE_TRIPS; trip++)
			bounce_line();
		samples[i] = (double) (pair_now_ns() - start) / LINE_TRIPS / 2;
	}
	return stats_median(samples, LINE_SAMPLES);
}

void pair_announce(const char *format, ...)
{
	va_list args;

	if (pair_rank)
		return;
	va_start(args, format);
	vsnprintf(shared->activity, sizeof(shared->activity), format, args);
	va_end(args);
	atomic_fetch_add(&shared->announcements.value, 1);
}

void pair_pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		tool_die("cannot run on CPU %d: %s", cpu, strerror(errno));
}

void pair_share_cpu(bool share)
{
	pair_pin(rank_cpus[share ? 0 : pair_rank]);
	share = share || rank_cpus[0] == rank_cpus[1];
	pair_patience = share ? 1 : OWN_CORE_PATIENCE;
}

void pair_default_cpus(int cpus[2])
{
	cpu_set_t allowed;
	int found = 0;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		tool_die("cannot list the CPUs: %s", strerror(errno));
	for (int cpu = 0; cpu < CPU_SETSIZE && found < 2; cpu++) {
		if (CPU_ISSET(cpu, &allowed))
			cpus[found++] = cpus[1] = cpu;
	}
}

/* On SIGTERM, but not on exit, the shm provider removes its files. */
static void on_rank_exit(int status, void *unused)
{
	if (status)
		raise(SIGTERM);
}

static pid_t start_rank(int rank, void (*body)(void *), void *arg)
{
	pid_t pid = fork();

	if (pid < 0)
		tool_die("cannot start a process: %s", strerror(errno));
	if (pid)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	on_exit(on_rank_exit, NULL);
	pair_rank = rank;
	pair_share_cpu(false);
	body(arg);
	exit(EXIT_SUCCESS);
}

static bool child_event(unsigned int seconds)
{
	struct timespec limit = {.tv_sec = seconds};
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	return sigtimedwait(&set, NULL, &limit) >= 0 || errno != EAGAIN;
}

/* Clears the pid of a rank that has ended. False if it ended badly. */
static bool reap(pid_t *pid)
{
	int status;

	if (!*pid || waitpid(*pid, &status, WNOHANG) != *pid)
		return true;
	*pid = 0;
	if (WIFSIGNALED(status) && WTERMSIG(status) != SIGTERM)
		tool_warn("a process died: %s", strsignal(WTERMSIG(status)));
	return !status;
}

static void stop(pid_t *pid)
{
	if (!*pid)
		return;
	kill(*pid, SIGTERM);
	while (*pid && child_event(GRACE_S))
		reap(pid);
	if (*pid) {
		kill(*pid, SIGKILL);
		waitpid(*pid, NULL, 0);
	}
}

static bool supervise(pid_t pids[2], unsigned int timeout_s)
{
	uint64_t seen;

	while (reap(&pids[0]) && reap(&pids[1])) {
		if (!pids[0] && !pids[1])
			return true;
		seen = atomic_load(&shared->announcements.value);
		if (!child_event(timeout_s) &&
		    !reached(&shared->announcements, seen + 1)) {
			tool_warn("no progress in %u s", timeout_s);
			break;
		}
	}
	return false;
}

int pair_run(const int cpus[2], unsigned int timeout_s, void (*body)(void *),
	     void *arg)
{
	pid_t pids[2];
	sigset_t set;

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		tool_die("cannot map shared memory: %s", strerror(errno));
	sem_init(&shared->wake_up, true, 0);
	memcpy(rank_cpus, cpus, sizeof(rank_cpus));
	pair_announce("start-up");

	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigprocmask(SIG_BLOCK, &set, NULL);
	fflush(stdout);
	for (int rank = 0; rank < 2; rank++)
		pids[rank] = start_rank(rank, body, arg);
	if (supervise(pids, timeout_s))
		return EXIT_SUCCESS;

	stop(&pids[0]);
	stop(&pids[1]);
	tool_warn("the benchmark failed during %s", shared->activity);
	return EXIT_FAILURE;
}
