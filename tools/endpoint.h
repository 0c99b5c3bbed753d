/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* This process's endpoint of the provider. Any failure goes to job_fail. */
#ifndef NPU_ENDPOINT_H
#define NPU_ENDPOINT_H

#include "job.h"
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_npu.h>
#include <sys/types.h>

extern struct endpoint {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fid_cntr *arrivals; /* of peers' writes, with FI_RMA_EVENT */
	struct fi_npu_ops_domain *npu;
} endpoint;

#define MUST(call, ...) endpoint_check(#call, call(__VA_ARGS__))
void endpoint_check(const char *call, ssize_t ret);

/* What the provider offers under that domain name, or under any for NULL. */
int endpoint_find(const char *domain, struct fi_info **info);
void endpoint_open(const char *domain);
/* The same with more capabilities. These two also bring a progress thread. */
#define STREAM_CAPS (FI_TRIGGER | FI_RMA_EVENT)
void endpoint_open_with(const char *domain, uint64_t caps);
/* A new one, which the caller closes. */
struct fid_cntr *endpoint_counter(void);
/* Every rank calls it. Afterwards a rank's number is its address. */
void endpoint_join(void);
void endpoint_close(void);

/* The same as MUST, for a call that may have to be made again. */
#define START(call, ...)                                         \
	do {                                                     \
		ssize_t ret_;                                    \
		while ((ret_ = call(__VA_ARGS__)) == -FI_EAGAIN) \
			endpoint_progress();                     \
		endpoint_check(#call, ret_);                     \
	} while (0)
void endpoint_progress(void);
/* The next completion's error, which is positive, or 0. */
int endpoint_wait(void);
/* The same, where an error is a failure. */
void endpoint_finish(const char *what);
/* What a link or an engine has carried. */
uint64_t endpoint_bytes(const char *path);

#endif /* NPU_ENDPOINT_H */
