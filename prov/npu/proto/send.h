/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Sends. A short message is eager: it goes in one frame, and outlives a close.
 * A long one is announced, and then the receiver decides how it moves.
 */
#ifndef NPU_PROTO_SEND_H
#define NPU_PROTO_SEND_H

#include "core/transmit.h"
#include "proto/stream.h"

struct npu_send {
	struct npu_transfer transfer;
	uint64_t tag;
	uint64_t data;
	struct npu_local *temp_reg;
	bool pushes; /* set once it is announced */
};

extern struct npu_protocol npu_send_protocol;
extern const struct npu_request_ops npu_rndv_send_ops;
npu_step npu_rndv_announce;

int npu_send(struct npu_worker *worker, const struct npu_buf *buf, uint64_t tag,
	     const struct npu_transmit *transmit);

NPU_INLINE unsigned int npu_eager_flags(uint64_t flags)
{
	return npu_frame_flags(flags) |
	       (flags & FI_DELIVERY_COMPLETE ? NPU_FRAME_WANTS_ACK : 0);
}

/* Makes the request of an eager send whose frame has gone. */
void npu_eager_await_ack(struct npu_conn *conn, uint64_t flags, void *context);

/*
 * The first step of the application's eager send from host memory, where
 * nothing is queued and the link settles at once. It then needs no request, or
 * makes one while the frame travels. False if nothing was done.
 */
NPU_INLINE bool npu_send_at_once(struct npu_worker *worker, const void *buf,
				 size_t len, fi_addr_t dest, uint64_t tag,
				 uint64_t data, void *context, uint64_t flags)
{
	struct npu_conn *conn = npu_conn_at_hand(worker, dest);
	struct npu_completion completion;

	if (npu_unlikely(!conn || !conn->settled_tx ||
			 flags & FI_MATCH_COMPLETE ||
			 len > (flags & FI_INJECT ? NPU_INJECT_SIZE :
						    NPU_EAGER_SIZE) ||
			 !npu_transmit_is_unfenced(conn, flags) ||
			 !npu_list_empty(&conn->queues[NPU_Q_SEND]) ||
			 !npu_can_report(worker, flags)))
		return false;
	if (npu_unlikely(flags & FI_DELIVERY_COMPLETE) &&
	    (!worker->tx_cq || !npu_request_reserve(worker)))
		return false;
	if (npu_unlikely(conn->settled_tx->ops->send(
		    conn->settled_tx,
		    npu_frame_word(NPU_EAGER, npu_eager_flags(flags), len), tag,
		    data, buf)))
		return false;
	if (npu_unlikely(flags & FI_DELIVERY_COMPLETE)) {
		npu_eager_await_ack(conn, flags, context);
		return true;
	}
	conn->unflushed = true;
	completion = npu_tx_completion(flags, context);
	npu_report_success(worker, &completion);
	return true;
}

#endif /* NPU_PROTO_SEND_H */
