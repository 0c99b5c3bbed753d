/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The set-up that the examples share: two processes on one host, each with an
 * npu endpoint that knows the other's address. */
#ifndef NPU_EXAMPLES_PAIR_H
#define NPU_EXAMPLES_PAIR_H

#include <rdma/fi_ext_npu.h>
#include <sys/types.h>

struct pair {
	/* 0 in the first process, 1 in the second. */
	int rank;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fi_npu_ops_domain *npu;
	fi_addr_t peer;
	/* Carries what a launcher would: addresses and barriers. */
	int channel;
};

/* Ends the process with a message if a libfabric call fails. */
#define CHECK(call) pair_check(call, #call)
void pair_check(ssize_t ret, const char *call);

/* Ends the process with a message unless the condition holds. */
#define EXPECT(condition) pair_expect(condition, #condition)
void pair_expect(int holds, const char *condition);

/* Starts an operation, and waits for its completion. */
#define COMPLETE(pair, call)                          \
	do {                                          \
		while (pair_retry(pair, call, #call)) \
			;                             \
		pair_wait(pair);                      \
	} while (0)
int pair_retry(struct pair *pair, ssize_t ret, const char *call);
void pair_wait(struct pair *pair);

/* Gives len bytes to the other process and takes as many from it. */
void pair_exchange(struct pair *pair, const void *mine, void *theirs,
		   size_t len);
void pair_barrier(struct pair *pair);

/* Runs body in two processes whose endpoints have caps, and whose operations
 * complete on delivery. Returns the exit status for main. */
int pair_run(uint64_t caps, void (*body)(struct pair *pair));

#endif /* NPU_EXAMPLES_PAIR_H */
