/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Posting, probing and cancelling receives. */
#ifndef NPU_PROTO_RECV_H
#define NPU_PROTO_RECV_H

#include "core/conn.h"
#include "proto/rx_queue.h"

extern struct npu_protocol npu_recv_protocol;

/* The worker starts or stops receiving from its queue. It has a receive CQ
 * meanwhile. Stopping discards the receives, unless the queue is shared. */
void npu_recv_start(struct npu_worker *worker);
void npu_recv_stop(struct npu_worker *worker);

/* Either kind: msg has tag 0 with FI_MSG. */
int npu_recv_post(struct npu_worker *worker, const struct fi_msg_tagged *msg,
		  uint64_t flags);
/* What has completed or been matched already is no error. */
int npu_recv_cancel(struct npu_worker *worker, void *context);
/* Ends every posted receive with -FI_ECANCELED. */
void npu_recv_cancel_all(struct npu_worker *worker);

NPU_INLINE struct npu_matcher *npu_matcher_for(struct npu_rx_queue *queue,
					       uint64_t flags)
{
	return &queue->matchers[!!(flags & FI_TAGGED)];
}

/* The first step of npu_recv_post, where there is no message to look at and no
 * peer to call. False if nothing was done. */
NPU_INLINE bool npu_recv_at_once(struct npu_worker *worker, void *buf,
				 size_t len, void *desc, fi_addr_t source,
				 uint64_t tag, uint64_t ignore, void *context,
				 uint64_t flags)
{
	struct npu_rx_queue *queue = worker->rx_queue;
	struct npu_matcher *matcher = npu_matcher_for(queue, flags);
	struct npu_conn *conn;
	struct npu_recv *recv;
	uint64_t from = 0;

	if (npu_unlikely(flags & FI_MULTI_RECV || !queue->recvs.free ||
			 worker->closing ||
			 !npu_list_empty(&matcher->unexpected)))
		return false;
	if (source != FI_ADDR_UNSPEC && worker->directed) {
		conn = npu_conn_known(worker, source);
		if (npu_unlikely(!conn || !conn->tx))
			return false;
		from = conn->source;
	}
	recv = npu_pool_get(&queue->recvs);
	recv->match.selector = (struct npu_selector){tag, ignore, from};
	recv->match.context = context;
	recv->flags = flags;
	recv->addr = source;
	npu_posted_add(matcher, &recv->match);
	npu_buf_set(&recv->buf, buf, len, npu_device_of(worker, buf, len, desc),
		    desc);
	return true;
}

#endif /* NPU_PROTO_RECV_H */
