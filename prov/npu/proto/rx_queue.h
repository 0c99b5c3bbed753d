/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A receive queue: posted receives, and the messages that have come before
 * theirs. Each worker has one, but may use a shared receive context's instead.
 * Their locks are then joined. A message completes at the worker that it came
 * to.
 */
#ifndef NPU_PROTO_RX_QUEUE_H
#define NPU_PROTO_RX_QUEUE_H

#include "core/buf.h"
#include "core/completion.h"
#include "core/conn.h"
#include "core/match.h"
#include "proto/wire.h"
#include <rdma/fi_tagged.h>

struct npu_rx_queue {
	struct npu_pool recvs; /* with room for one piece of a buffer */
	struct npu_pool vector_recvs;
	struct npu_matcher matchers[2]; /* untagged, tagged */
	struct npu_list claimed;
	size_t unexpected_bytes;
	size_t min_multi_recv;
	struct npu_list members; /* the workers that receive from it now */
	/* The first of those, or NULL. It reports what no message has caused.
	 */
	struct npu_worker *home;
};

/* A posted receive. */
struct npu_recv {
	struct npu_posted match;
	uint64_t flags; /* with the operation's kind */
	fi_addr_t addr; /* of its source */
	/* With FI_MULTI_RECV. */
	size_t used;
	unsigned int
		receipts; /* messages that are still on their way into it */
	bool retired; /* the last of those frees it */
	struct npu_buf buf; /* last, as it may be short */
};

_Static_assert(!offsetof(struct npu_recv, match),
	       "no match casts to no receive");

NPU_INLINE struct npu_pool *npu_recv_pool(struct npu_rx_queue *queue,
					  const struct npu_buf *buf)
{
	return buf->count > 1 ? &queue->vector_recvs : &queue->recvs;
}

NPU_INLINE void npu_recv_free(struct npu_rx_queue *queue, struct npu_recv *recv)
{
	npu_pool_put(npu_recv_pool(queue, &recv->buf), recv);
}

/* What the receive reports of a message that has left len bytes at buf. */
NPU_INLINE struct npu_completion
npu_recv_completion(const struct npu_recv *recv, const struct npu_conn *conn,
		    const struct npu_frame *frame, void *buf, size_t len)
{
	bool has_data = frame->flags & NPU_FRAME_CQ_DATA;

	return (struct npu_completion){
		.entry = {.op_context = recv->match.context,
			  .flags = FI_RECV |
				   (recv->flags & (FI_MSG | FI_TAGGED)) |
				   (has_data ? FI_REMOTE_CQ_DATA : 0),
			  .len = len,
			  .buf = buf,
			  .data = frame->data,
			  .tag = frame->tag},
		.source = conn->index,
		/* CQ data has no other way to the user, so selective completion
		 * spares it. */
		.wants_entry = npu_likely((recv->flags |
					   conn->worker->rx_forced_flags) &
					  FI_COMPLETION) ||
			       has_data,
	};
}

/* Reports a receive that has got no message, unless nobody is there to hear. */
static inline int npu_rx_queue_report(struct npu_rx_queue *queue,
				      const struct fi_cq_tagged_entry *entry,
				      int err)
{
	struct npu_fault fault = {.err = err};

	if (!queue->home)
		return 0;
	/* A probe that finds nothing is no failure to count. */
	if (err == -FI_ENOMSG)
		return npu_cq_write_error(queue->home->rx_cq, entry, 0, &fault);
	return npu_report(
		queue->home,
		&(struct npu_completion){.entry = *entry, .fault = &fault});
}

#endif /* NPU_PROTO_RX_QUEUE_H */
