/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "job.h"
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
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

unsigned int job_rank, job_size;
void (*job_idle)(void);

static struct {
	/* Each rank raises it after writing its slot. */
	atomic_uint arrivals;
	char slots[JOB_SIZE_MAX][JOB_GATHER_MAX];
	/* Rank 0 writes the one, and whoever sets the flag first the other. The
	 * parent reads them once that rank has ended. */
	struct job_verdict said;
	atomic_flag has_ended;
	struct job_verdict ending;
} * shared;

void job_barrier(void)
{
	unsigned int round = shared->arrivals++ / job_size;

	while (shared->arrivals / job_size == round) {
		if (job_idle)
			job_idle();
		sched_yield();
	}
}

void job_allgather(const void *mine, size_t len, void *all)
{
	memcpy(shared->slots[job_rank], mine, len);
	job_barrier();
	for (unsigned int rank = 0; rank < job_size; rank++)
		memcpy((char *) all + rank * len, shared->slots[rank], len);
	job_barrier();
}

void job_say(const char *format, ...)
{
	char *text = shared->said.text;
	va_list args;
	size_t len;

	if (job_rank)
		return;
	len = strlen(text);
	va_start(args, format);
	vsnprintf(text + len, sizeof(shared->said.text) - len, format, args);
	va_end(args);
}

void job_end(enum job_outcome outcome, const char *format, ...)
{
	struct job_verdict verdict = {.outcome = outcome};
	va_list args;

	va_start(args, format);
	vsnprintf(verdict.text, sizeof(verdict.text), format, args);
	va_end(args);
	if (!shared)
		tool_die("%s", verdict.text);
	/* A second one waits to be killed. */
	while (atomic_flag_test_and_set(&shared->has_ended))
		pause();
	shared->ending = verdict;
	_exit(EXIT_FAILURE);
}

static pid_t start_rank(void (*body)(const void *arg), const void *arg)
{
	pid_t pid = fork();

	if (pid < 0)
		tool_die("cannot start a process: %s", strerror(errno));
	if (pid)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	body(arg);
	job_barrier();
	fflush(stdout);
	_exit(EXIT_SUCCESS);
}

/* Returns the first wait status that is not 0; or -1 at the time limit. */
static int await_ranks(pid_t *pids, unsigned int timeout_s)
{
	unsigned int arrivals = 0, rank = 0, left = job_size;
	time_t since = time(NULL);
	int status = 0;

	for (; left && !status; rank = (rank + 1) % job_size) {
		if (pids[rank] && waitpid(pids[rank], &status, WNOHANG) > 0) {
			pids[rank] = 0;
			left--;
		} else if (!rank) {
			poll(NULL, 0, 10);
		}
		if (arrivals != shared->arrivals) {
			arrivals = shared->arrivals;
			since = time(NULL);
		} else if (time(NULL) - since > timeout_s) {
			return -1;
		}
	}
	return status;
}

static struct job_verdict verdict_for(int status, unsigned int timeout_s)
{
	struct job_verdict verdict = {.outcome = JOB_FAILED};

	if (!status)
		return shared->said;
	if (shared->ending.outcome)
		return shared->ending;
	if (status < 0)
		snprintf(verdict.text, sizeof(verdict.text),
			 "no progress for %u s", timeout_s);
	else if (WIFSIGNALED(status))
		snprintf(verdict.text, sizeof(verdict.text),
			 "a process crashed: %s", strsignal(WTERMSIG(status)));
	else
		snprintf(verdict.text, sizeof(verdict.text),
			 "a process exited with status %d",
			 WEXITSTATUS(status));
	return verdict;
}

struct job_verdict job_run(unsigned int count, unsigned int timeout_s,
			   void (*body)(const void *arg), const void *arg)
{
	struct job_verdict verdict;
	pid_t pids[JOB_SIZE_MAX] = {0};
	int status;

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		tool_die("out of memory");
	fflush(stdout);
	job_size = count;
	for (job_rank = 0; job_rank < count; job_rank++)
		pids[job_rank] = start_rank(body, arg);
	status = await_ranks(pids, timeout_s);
	for (unsigned int rank = 0; rank < count; rank++) {
		if (pids[rank] && !kill(pids[rank], SIGKILL))
			waitpid(pids[rank], NULL, 0);
	}
	verdict = verdict_for(status, timeout_s);
	munmap(shared, sizeof(*shared));
	shared = NULL;
	return verdict;
}
