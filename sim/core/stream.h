/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Contexts, their streams, and the tasks that streams run. */
#ifndef SIM_STREAM_H
#define SIM_STREAM_H

#include "core/sim.h"

struct sim_failure {
	aclError code;
	char text[SIM_MESSAGE_SIZE];
};

struct sim_context {
	LIST_ENTRY(sim_context) entry;
	aclrtContext handle;
	struct sim_device *device;
	LIST_HEAD(, sim_stream) streams;
	struct sim_stream *default_stream;
	bool is_default, stop_on_failure;
	/* Set for good, and only with stop_on_failure. */
	struct sim_failure failure;
};

/* The first member of an object from sim_new(); the stream frees it. */
struct sim_task {
	/* Called on the stream's thread, with the lock, which it may drop. */
	aclError (*run)(struct sim_task *task, struct sim_device *device);
	/* A copy or reduce: the faults that tests arrange count these. */
	bool moves_data;
	/* It ends only when something outside its stream has happened. */
	bool waits;

	struct sim_stream *stream;
	STAILQ_ENTRY(sim_task) entry;
	const char *caller;
	uint64_t queued_at;
	aclError injected;
};

struct sim_stream {
	LIST_ENTRY(sim_stream) entry;
	aclrtStream handle;
	struct sim_context *context;
	STAILQ_HEAD(, sim_task) tasks;
	uint64_t queued, finished;
	/* Of the tasks that have not finished, those that wait. */
	uint64_t waits;
	/* A hold does not stop the tasks up to this one. */
	uint64_t awaited;
	/* The latest, until a synchronise reports it. */
	struct sim_failure failure;
	bool mode_set, has_thread, closing, abandoned, captured;
	unsigned int waiters;
	pthread_t thread;
	pthread_cond_t wake;
};

/* context.c */
/* Does nothing if the thread has a context, or aclInit named no device. */
void sim_open_default_device(void);
aclError sim_need_context(void);
/* One that can take new work. */
aclError sim_need_working_context(void);
/* These two may follow either of the above. */
struct sim_context *sim_current_context(void);
struct sim_device *sim_current_device(void);
/* An error if the context has stopped or its device is lost. */
aclError sim_check_context(const struct sim_context *context);

/* stream.c */
aclError sim_stream_new(struct sim_context *context,
			struct sim_stream **stream);
/* Drops the lock while the stream drains. */
void sim_stream_destroy(struct sim_stream *stream);
/* A stream of the current context; NULL names its default one. */
aclError sim_find_stream(aclrtStream handle, struct sim_stream **stream);
/* Counts one more transfer, and gives the failure arranged for it, if any. */
aclError sim_arrange_faults(void);
/* Takes @task, even when it fails. */
aclError sim_submit(aclrtStream handle, struct sim_task *task);
/* Waits for the first @position tasks and reports any failure so far. */
aclError sim_stream_await(struct sim_stream *stream, uint64_t position,
			  uint64_t deadline);
void sim_wake_streams(void);

#endif
