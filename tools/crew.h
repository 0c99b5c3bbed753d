/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Forked processes that run one function under a time limit. Whatever happens
 * to them, the caller gets a verdict.
 */
#ifndef NPU_CREW_H
#define NPU_CREW_H

#include "tool.h"

#define CREW_MAX       256
#define CREW_SHARE_MAX 256

enum crew_outcome {
	CREW_DONE,
	CREW_FAILED,
	CREW_SKIPPED,
};

struct crew_verdict {
	enum crew_outcome outcome;
	char text[1024];
};

extern unsigned int crew_rank, crew_count;
/* If set, every wait calls it. */
extern void (*crew_idle)(void);

/* The limit is on the time between two calls of crew_sync. */
struct crew_verdict crew_run(unsigned int count, unsigned int timeout_s,
			     void (*body)(const void *arg), const void *arg);

/* Every rank calls these two. all has room for each rank's len bytes. */
void crew_sync(void);
void crew_gather(const void *mine, size_t len, void *all);

/* Rank 0 adds to the verdict's text. The others' calls do nothing. */
void crew_say(const char *format, ...) TOOL_PRINTF;
/* Ends all ranks. Outside a crew, it ends the process as tool_die does. */
_Noreturn void crew_end(enum crew_outcome outcome, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

#define crew_fail(...) crew_end(CREW_FAILED, __VA_ARGS__)
#define crew_skip(...) crew_end(CREW_SKIPPED, __VA_ARGS__)

#endif /* NPU_CREW_H */
