/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the two files of the rendezvous share. */
#ifndef NPU_BULK_H
#define NPU_BULK_H

#include "npu_msg.h"

/* Starts on [offset, offset + len) of a receive's buffer, and returns how much
 * of it. -FI_EOPNOTSUPP: have it sent. */
ssize_t npu_rendezvous_fetch(struct npu_op *op, size_t offset, size_t len);
/* Returns 0 once the engines have all that they will take of the buffer up to
 * end. */
int npu_rendezvous_fetch_until(struct npu_op *op, size_t end);
/* The step after that: ends the receive, or has the sender push what no engine
 * took. */
npu_step npu_rendezvous_fetched;
/* Has the sender push it all. */
int npu_rendezvous_ask(struct npu_op *op, unsigned int flags);

/* For a receive into host memory, from host memory that this CPU can fetch. */
void npu_bulk_start(struct npu_op *op);
/* When all its data is there. */
void npu_bulk_done(struct npu_op *op);
/* Before its buffer goes back to the user. */
void npu_bulk_stop(struct npu_op *op);

#endif /* NPU_BULK_H */
