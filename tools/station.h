/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* This process's endpoint of the provider. Any failure goes to crew_fail. */
#ifndef NPU_STATION_H
#define NPU_STATION_H

#include "crew.h"
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_npu.h>
#include <sys/types.h>

extern struct station {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fi_npu_ops_domain *npu;
} station;

#define MUST(call, ...) station_check(#call, call(__VA_ARGS__))
void station_check(const char *call, ssize_t ret);

/* What the provider offers under that domain name, or under any for NULL. */
int station_find(const char *domain, struct fi_info **info);
void station_open(const char *domain);
/* Every rank calls it. Afterwards a rank's number is its address. */
void station_join(void);
void station_close(void);

/* The same as MUST, for a call that may have to be made again. */
#define START(call, ...)                                         \
	do {                                                     \
		ssize_t ret_;                                    \
		while ((ret_ = call(__VA_ARGS__)) == -FI_EAGAIN) \
			station_progress();                      \
		station_check(#call, ret_);                      \
	} while (0)
void station_progress(void);
/* The next completion's error, which is positive, or 0. */
int station_wait(void);
/* The same, where an error is a failure. */
void station_finish(const char *what);
/* What a link or an engine has carried. */
uint64_t station_bytes(const char *path);

#endif /* NPU_STATION_H */
