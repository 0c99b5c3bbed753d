/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What transmits have in common: admission, fences, and when they complete. */
#ifndef NPU_CORE_TRANSMIT_H
#define NPU_CORE_TRANSMIT_H

#include "core/conn_av.h"
#include "core/request.h"

/* What every call that transmits is given. */
struct npu_transmit {
	fi_addr_t dest;
	uint64_t flags; /* with the operation's kind */
	uint64_t data; /* with FI_REMOTE_CQ_DATA */
	void *context;
	npu_callback *callback;
};

/* Whether a new transmit may go past the connection's queues. */
NPU_INLINE bool npu_transmit_is_unfenced(const struct npu_conn *conn,
					 uint64_t flags)
{
	return !(flags & FI_FENCE) &&
	       npu_list_empty(&conn->queues[NPU_Q_FENCE]);
}

/* Whether the queue and the CQ have room for one more. The worker has a CQ. */
NPU_INLINE bool npu_transmit_has_room(const struct npu_conn *conn,
				      uint64_t flags)
{
	const struct npu_cq *cq = conn->worker->tx_cq;

	return conn->load < conn->worker->tx_size &&
	       (!(flags & FI_COMPLETION) || npu_cq_count(cq) < cq->size);
}

/* Finds the connection, and says whether the transmit can be accepted now. */
int npu_transmit_admit(struct npu_worker *worker,
		       const struct npu_transmit *transmit, bool needs_link,
		       struct npu_conn **conn);
/* The request of a transmit that has been admitted. */
void *npu_transmit_new(struct npu_conn *conn, const struct npu_request_ops *ops,
		       const struct npu_transmit *transmit);
/* Queues it, minding fences. An inject that cannot start at once is freed, with
 * -FI_EAGAIN. */
int npu_transmit_submit(struct npu_request *req, enum npu_queue queue,
			npu_step *step);

/* Later fences wait for it. In place of npu_transmit_submit, for a transmit
 * whose first step came before its request. */
static inline void npu_transmit_release(struct npu_request *req)
{
	req->is_unfenced = true;
	req->conn->unfenced++;
}

/* Its frame has gone, so it no longer counts against the queue size. */
static inline void npu_transmit_sent(struct npu_request *req)
{
	req->conn->load -= req->is_load;
	req->is_load = false;
	req->is_owed = false;
	req->started = true;
}

/* Ends it on the acknowledgement that its frame asked for. */
void npu_transmit_await_ack(struct npu_request *req);
/* Ends it once what has been sent to the peer so far is safe from our exit. */
void npu_transmit_await_settling(struct npu_request *req);
/* The flag for the frame after which that will be called. */
unsigned int npu_transmit_settle_flag(const struct npu_request *req);

#endif /* NPU_CORE_TRANSMIT_H */
