/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A copy between host buffers on one host, of which the peer may do the second
 * half. It is taken back unless the peer has begun, so nothing waits for a peer
 * that is busy elsewhere.
 */
#ifndef NPU_SHARE_H
#define NPU_SHARE_H

#include "npu_op.h"

/*
 * Sets op->own_share and describes the rest, which the caller sends to the
 * peer. If the link is full, the share is withdrawn like any that is not taken.
 */
bool npu_share_offer(struct npu_op *op, struct npu_ready_to_send *share);
/* After its own share. 1 if the peer has done the rest, which then counts in
 * op->done; 0 if that is left to us; -FI_EAGAIN while the peer is at it. */
int npu_share_settle(struct npu_op *op, bool fills_buf);
/* Returns once the peer will not touch the buffer, even if it is stopped for
 * long. */
void npu_share_stop(struct npu_op *op);

#endif /* NPU_SHARE_H */
