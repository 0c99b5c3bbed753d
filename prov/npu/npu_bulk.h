/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the files that fetch messages share. */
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

/* Of a run of one way. The rest need no clock. */
#define NPU_BULK_TIMED_ONE_IN 8

static inline uint64_t npu_bulk_cost(uint64_t began, uint64_t now, size_t len)
{
	return (now - began) * 16 * NPU_KIB / npu_max(len, 1);
}

/* Whether the sender is there, and making an operation cannot fail. */
bool npu_bulk_may_fetch(struct npu_peer *peer);
/* Fills a plain receive from an address. After false the buffer may have
 * changed, so an operation must take the receive at once. */
bool npu_bulk_fetch(struct npu_peer *peer, const struct npu_recv *recv,
		    const struct npu_ready_to_send *ready);

/* Tells the sender, unless the link is full. */
static inline bool npu_bulk_finish(struct npu_peer *peer,
				   const struct npu_ready_to_send *ready)
{
	return !npu_peer_send(peer, npu_frame_word(NPU_FINISH, 0, 0), ready->id,
			      0, NULL);
}

/* For a receive into host memory, from host memory that this CPU can fetch. */
void npu_bulk_start(struct npu_op *op);
/* When all its data is there. */
void npu_bulk_done(struct npu_op *op);

#endif /* NPU_BULK_H */
