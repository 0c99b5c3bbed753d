/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Groups of a job's ranks, and collectives whose results are checked. */
#ifndef NPU_SUPPORT_COLLECTIVE_H
#define NPU_SUPPORT_COLLECTIVE_H

#include "support/ranks.h"
#include <rdma/fi_collective.h>
#include <rdma/fi_trigger.h>

#define COLLECTIVE_CAPS (ALL_CAPS | FI_COLLECTIVE | FI_TRIGGER)
#define KIND_COUNT	(FI_GATHER + 1)

struct group {
	struct fid_mc *mc;
	uint32_t count;
	uint32_t rank;
	fi_addr_t addrs[RANKS_MAX];
};

/* A node with this EQ. */
extern struct fid_eq *collective_eq;
struct node *collective_open(struct node_opts *opts);
/* The same as me.node. Every rank calls these. */
void collective_connect(struct node_opts *opts);
struct stats collective_disconnect(void);

/* Of the job's ranks in that order, which include this one. NULL stands for the
 * first count. */
void group_begin_join(struct group *group, const uint32_t *ranks,
		      uint32_t count);
/* Returns a positive FI_E*, or 0. */
int group_finish_join(struct group *group);
struct group *group_join(const uint32_t *ranks, uint32_t count);

/* Where a trial's buffers are. */
struct memory_kind {
	void *(*alloc)(size_t len);
	void (*free)(void *buf);
	void (*store)(void *to, const void *from, size_t len);
	void (*load)(void *to, const void *from, size_t len);
};

struct trial {
	struct fi_triggered_context context;
	const struct group *group;
	enum fi_collective_op kind;
	enum fi_datatype datatype; /* one that put_value knows */
	enum fi_op op; /* FI_MIN, FI_MAX, FI_SUM or FI_BXOR */
	size_t count;
	uint32_t root;
	uint64_t id; /* which the data depends on */
	bool is_in_place;
	uint64_t flags;
	/* These may differ between the ranks. NULL is host memory. */
	const struct memory_kind *input_memory;
	const struct memory_kind *result_memory;
	size_t skew; /* elements before each buffer */
	bool is_registered;

	char *bases[2];
	struct fid_mr *mrs[2];
	char *input;
	char *result;
};

/* The same on every rank that has drawn the same numbers so far. */
struct trial trial_random(const struct group *group, size_t most_bytes);
void trial_prepare(struct trial *trial);
void trial_post(struct trial *trial);
/* After its completion. It checks the bytes around the result too. */
void trial_check(struct trial *trial);
void trial_release(struct trial *trial);
/* All four. */
void trial_run(struct trial trial);

#endif /* NPU_SUPPORT_COLLECTIVE_H */
