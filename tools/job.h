/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Forked processes that run one function under a time limit. Whatever happens
 * to them, the caller gets a verdict.
 */
#ifndef NPU_JOB_H
#define NPU_JOB_H

#include "tool.h"

#define JOB_SIZE_MAX   256
#define JOB_GATHER_MAX 256

enum job_outcome {
	JOB_DONE,
	JOB_FAILED,
	JOB_SKIPPED,
};

struct job_verdict {
	enum job_outcome outcome;
	char text[1024];
};

extern unsigned int job_rank, job_size;
/* If set, every wait calls it. */
extern void (*job_idle)(void);

/* The limit is on the time between two calls of job_barrier. */
struct job_verdict job_run(unsigned int count, unsigned int timeout_s,
			   void (*body)(const void *arg), const void *arg);

/* Every rank calls these two. all has room for each rank's len bytes. */
void job_barrier(void);
void job_allgather(const void *mine, size_t len, void *all);

/* Rank 0 adds to the verdict's text. The others' calls do nothing. */
void job_say(const char *format, ...) TOOL_PRINTF;
/* Ends all ranks. Outside a job, it ends the process as tool_die does. */
_Noreturn void job_end(enum job_outcome outcome, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

#define job_fail(...) job_end(JOB_FAILED, __VA_ARGS__)
#define job_skip(...) job_end(JOB_SKIPPED, __VA_ARGS__)

#endif /* NPU_JOB_H */
