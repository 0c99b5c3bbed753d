/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The initiator's request, which initiator.c and route.c share. */
#ifndef NPU_PROTO_ACCESS_REQUEST_H
#define NPU_PROTO_ACCESS_REQUEST_H

#include "proto/initiator.h"
#include "proto/split.h"

/* An atomic's buffer is its copy: operands, compare values, and then room for
 * the results. */
struct npu_access_request {
	struct npu_split split;
	unsigned int restarts;
	bool by_frames;
	bool is_streaming;
	bool holds_caller; /* an inject may not return yet */
	/* The target has its frame, or would refuse it. So a failure from now
	 * on is no news for its counters. */
	bool is_accounted;
	uint64_t data;
	struct npu_access_header header;
	struct npu_import *imports[NPU_IOV_LIMIT]; /* one for each segment */
	struct npu_buf result;
};

static inline struct npu_access_request *npu_access_of(struct npu_request *req)
{
	return (struct npu_access_request *) req;
}

/* The first steps: they find who can do the work, and have it done. */
npu_step npu_route_rma, npu_route_atomic;
void npu_route_release(struct npu_access_request *access);
/* Adds an error to the target's counters. False if the target has to. */
bool npu_route_count_failure(struct npu_access_request *access);

/* How they go on if nobody can, and once an engine has moved the data of an
 * access that the target must hear of. */
npu_step npu_access_go_by_frames, npu_access_notify;

#endif /* NPU_PROTO_ACCESS_REQUEST_H */
