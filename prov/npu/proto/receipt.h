/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Receipts: messages that have met their receives, until they are reported. */
#ifndef NPU_PROTO_RECEIPT_H
#define NPU_PROTO_RECEIPT_H

#include "proto/rx_queue.h"

extern struct npu_protocol npu_receipt_protocol;

/*
 * Gives a receive the message of an NPU_EAGER or a valid NPU_RTS. Returns
 * whether it has room for more. If not, it is no longer posted, nor the
 * caller's. -FI_EAGAIN, with nothing changed, if memory is short.
 */
int npu_receipt_start(struct npu_conn *conn, struct npu_recv *recv,
		      const struct npu_frame *frame, const void *payload,
		      unsigned int flags);

/* Fetches an announced message into a buffer of its length, without a receive.
 * The callback may run before this returns. */
int npu_receipt_fetch(struct npu_conn *conn, const struct npu_rts *rts,
		      const struct npu_buf *buf, uint64_t flags, void *context,
		      npu_callback *callback);

#define NPU_RECEIPT_POSTED 0x1 /* the receive is in its matcher */
#define NPU_RECEIPT_ORPHAN 0x2 /* the connection has ended since it came */

#endif /* NPU_PROTO_RECEIPT_H */
