/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The set-up that the examples share: a few processes on one host, each with an
 * npu endpoint that knows all the addresses. A launcher would do this. */
#ifndef NPU_EXAMPLES_JOB_H
#define NPU_EXAMPLES_JOB_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_ext_npu.h>
#include <rdma/fi_rma.h>

#define JOB_MAX	       16
#define JOB_TIMEOUT_MS 30000

struct job {
	unsigned int rank;
	unsigned int count;
	fi_addr_t addrs[JOB_MAX]; /* by rank */
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fi_npu_ops_domain *npu;
};

/* Ends the process with a message if a libfabric call fails. */
#define CHECK(call) job_check(call, #call)
void job_check(ssize_t ret, const char *call);

/* Ends the process with a message unless the condition holds. */
#define EXPECT(condition) job_expect(condition, #condition)
void job_expect(int holds, const char *condition);

/* Starts an operation, and waits for its completion. */
#define COMPLETE(job, call)                         \
	do {                                        \
		while (job_retry(job, call, #call)) \
			;                           \
		job_wait(job);                      \
	} while (0)
int job_retry(struct job *job, ssize_t ret, const char *call);
void job_wait(struct job *job);

void job_barrier(struct job *job);

/* Opens a window of len bytes a rank, on all ranks together. */
struct fi_npu_window *job_window(struct job *job, size_t len, uint64_t flags);

/* Runs body in count processes, which take the devices in turn. Their
 * operations complete on delivery. Returns the exit status for main. */
int job_run(unsigned int count, void (*body)(struct job *job));

/*
 * In place of job_run, for ranks 0 and 1 that are started by hand. They swap
 * addresses through a folder, and get triggers and a progress thread. Each is
 * on its thread's device. job_part returns once both have called it.
 */
void job_meet(struct job *job, unsigned int rank, const char *folder);
void job_part(struct job *job);
void job_close(struct job *job);

#endif /* NPU_EXAMPLES_JOB_H */
