/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Messages as they arrive, and as they wait for their receives. */
#ifndef NPU_PROTO_ARRIVAL_H
#define NPU_PROTO_ARRIVAL_H

#include "proto/rx_queue.h"

/* An unexpected message, or the announcement of one. */
struct npu_arrival {
	struct npu_unexpected match;
	struct npu_conn *conn;
	unsigned int life; /* the connection's lives when it came */
	struct npu_frame frame;
	char payload[];
};

extern struct npu_protocol npu_arrival_protocol;

static inline struct npu_arrival *npu_arrival_of(struct npu_unexpected *message)
{
	return message ? container_of(message, struct npu_arrival, match) :
			 NULL;
}

/* Gives it to a receive that is not posted. Returns as npu_receipt_start. */
int npu_arrival_deliver(struct npu_arrival *arrival, struct npu_recv *recv);
/* Once it is in no list. */
void npu_arrival_free(struct npu_arrival *arrival);

#endif /* NPU_PROTO_ARRIVAL_H */
