/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Records: what the layer has yet to do for an operation that outlasts its
 * call. They are filed under the handle that will end it.
 */
#ifndef NPU_MPI_RECORD_H
#define NPU_MPI_RECORD_H

#include "error.h"
#include "stage.h"
#include <pthread.h>

enum shelf {
	SHELF_REQUESTS,
	SHELF_FILES, /* split collectives */
	SHELF_EPOCHS, /* RMA, under its window */
	SHELF_WINDOWS, /* that have device memory, or are dynamic */
	SHELF_BUFFERS, /* attached for MPI_Bsend, under the host copy */
	SHELF_MESSAGES, /* matched, and from this very process */
	SHELF_CLOSED, /* communicators that have no mailbox any more */
	SHELVES
};

struct record {
	struct record *next;
	enum shelf shelf;
	uintptr_t key;
	const char *name; /* of the call */
	struct owner owner; /* of its request */
	struct stage *stages;
	/* The provider's operations, if it has the work. */
	struct batch batch;
	void (*release)(void *data); /* or NULL */
	void *data;

	MPI_Request request;
	/* What a persistent collective of the provider's posts at each start.
	 * The program then holds the key, a request that is never started, and
	 * the one above is each start's own. */
	struct collective *collectives;
	int collective_count;
	bool is_general; /* a generalized request, yet to be completed */
	bool is_persistent;
	bool is_active;
	/* Of a receive: the bytes that the mailbox has put in its buffer. */
	size_t delivered;
	/* Of RMA: its rank, and its place among all accesses. */
	int target;
	uint64_t serial;
	/* A partitioned request's, and which have been copied back. */
	size_t partition_len;
	bool *has_arrived;
	pthread_mutex_t lock; /* for copying back */
};

/* How many are filed. A thread sees those that it may end. */
extern HIDDEN atomic_size_t shelved[SHELVES];

static inline bool shelf_is_empty(enum shelf shelf)
{
	return likely(
		!atomic_load_explicit(&shelved[shelf], memory_order_relaxed));
}

/* NULL if memory is short. */
struct record *record_new(const char *name);
/* Takes NULL too. */
void record_free(struct record *record);

void record_file(struct record *record, enum shelf shelf, uintptr_t key);
/* Takes no lock. False only if there is none. */
bool record_may_exist(enum shelf shelf, uintptr_t key);
/* These return NULL if there is none. The second takes it off the shelf. */
struct record *record_find(enum shelf shelf, uintptr_t key);
struct record *record_take(enum shelf shelf, uintptr_t key);
/* Takes it off unless it is persistent. */
struct record *record_borrow(enum shelf shelf, uintptr_t key);
void record_unfile(struct record *record);
/* Frees all on a shelf. */
void records_clear(enum shelf shelf);
/* Takes them all, linked by next, the oldest first. */
struct record *record_take_all(enum shelf shelf, uintptr_t key);

/* Turns its latest stage's bypass on or off, for this thread's calls. */
void record_redirect(const struct record *record, bool is_on);

/* These return a negative FI_E*, or 0. */
int record_copy_in(const struct record *record);
/* Unless that has been done since the request was started. */
int record_copy_partition_out(const struct record *record, size_t index);
/* After an operation that ended with an MPI error code. status may be NULL. */
int record_copy_out(const struct record *record, MPI_Status *status, int err);
/* The same, unless another call has done that since it was started. */
int record_finish(struct record *record, MPI_Status *status, int err);

#endif /* NPU_MPI_RECORD_H */
