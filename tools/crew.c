/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "crew.h"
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

unsigned int crew_rank, crew_count;
void (*crew_idle)(void);

static struct {
	/* Each rank raises it after writing its share. */
	atomic_uint arrivals;
	char shares[CREW_MAX][CREW_SHARE_MAX];
	/* Rank 0 writes the one, and whoever sets the flag first the other. The
	 * parent reads them once that rank has ended. */
	struct crew_verdict said;
	atomic_flag has_ended;
	struct crew_verdict ending;
} * shared;

void crew_sync(void)
{
	unsigned int round = shared->arrivals++ / crew_count;

	while (shared->arrivals / crew_count == round) {
		if (crew_idle)
			crew_idle();
		sched_yield();
	}
}

void crew_gather(const void *mine, size_t len, void *all)
{
	memcpy(shared->shares[crew_rank], mine, len);
	crew_sync();
	for (unsigned int rank = 0; rank < crew_count; rank++)
		memcpy((char *) all + rank * len, shared->shares[rank], len);
	crew_sync();
}

void crew_say(const char *format, ...)
{
	char *text = shared->said.text;
	va_list args;
	size_t len;

	if (crew_rank)
		return;
	len = strlen(text);
	va_start(args, format);
	vsnprintf(text + len, sizeof(shared->said.text) - len, format, args);
	va_end(args);
}

void crew_end(enum crew_outcome outcome, const char *format, ...)
{
	struct crew_verdict verdict = {.outcome = outcome};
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
	crew_sync();
	fflush(stdout);
	_exit(EXIT_SUCCESS);
}

/* Returns the first wait status that is not 0; or -1 at the time limit. */
static int await_ranks(pid_t *pids, unsigned int timeout_s)
{
	unsigned int arrivals = 0, rank = 0, left = crew_count;
	time_t since = time(NULL);
	int status = 0;

	for (; left && !status; rank = (rank + 1) % crew_count) {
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

static struct crew_verdict verdict_for(int status, unsigned int timeout_s)
{
	struct crew_verdict verdict = {.outcome = CREW_FAILED};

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

struct crew_verdict crew_run(unsigned int count, unsigned int timeout_s,
			     void (*body)(const void *arg), const void *arg)
{
	struct crew_verdict verdict;
	pid_t pids[CREW_MAX] = {0};
	int status;

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		tool_die("out of memory");
	fflush(stdout);
	crew_count = count;
	for (crew_rank = 0; crew_rank < count; crew_rank++)
		pids[crew_rank] = start_rank(body, arg);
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
