/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the tests of faults and of scale need besides the harness. */
#ifndef NPU_TEST_FAULTS_H
#define NPU_TEST_FAULTS_H

#include "support/process.h"
#include <stdio.h>

/* The promised time from a peer's death to the errors, times the slowdown. */
#define DEATH_NOTICE_MS (patience_ms() / 15)

/* Traffic between two processes. Both ends make the same calls. */

struct party {
	struct node *node;
	struct channel *other;
	struct region *regions[2]; /* by enum memory */
	uint64_t keys[2]; /* the other's */
	char *out;
	char *in;
};

#define PARTY_LEN (256 * KIB)

/* Opens a node, which can sleep, and connects it. */
struct party party_join(struct channel *other);
/* Connects the same node to another process. */
void party_meet(struct party *party, struct channel *other);
/* Messages, writes, reads and atomics of several sizes, both ways, checked. */
void party_talk(struct party *party);
/* A child that joins, talks once and ends. */
void party_guest(struct channel *parent, void *arg);
/* One that joins, and then makes no progress until it is sent a byte. */
void party_idler(struct channel *parent, void *arg);

/* Blocks in fi_cq_sread, and fails unless it is woken in time. */
struct fi_cq_err_entry sleep_for_entry(struct fid_cq *cq, int limit_ms);
#endif /* NPU_TEST_FAULTS_H */
