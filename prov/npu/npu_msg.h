/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Messages, tagged or not. Which, a flag says: FI_TAGGED or FI_MSG. */
#ifndef NPU_MSG_H
#define NPU_MSG_H

#include "npu_op.h"
#include "util/copy.h"

/* Below this, the copy through the link beats any system call. */
#define NPU_PREVIEW_MIN (8 * NPU_KIB)

/* A posted receive. */
struct npu_recv {
	struct npu_posted match;
	uint64_t flags;
	struct npu_buf buf;
	/* With FI_MULTI_RECV. */
	size_t used;
	unsigned int
		unreported; /* messages that are still on their way into it */
	bool retired;
};

_Static_assert(!offsetof(struct npu_recv, match),
	       "no match casts to no receive");

struct npu_send_args {
	fi_addr_t dest;
	uint64_t tag;
	uint64_t data;
	void *context;
	uint64_t flags;
};

NPU_INLINE unsigned int npu_message_frame_flags(uint64_t flags)
{
	return (flags & FI_TAGGED ? NPU_FRAME_TAGGED : 0) |
	       (flags & FI_REMOTE_CQ_DATA ? NPU_FRAME_CQ_DATA : 0);
}

/* Whether a transmit is a message that goes in one frame, and so outlives a
 * close. */
static inline bool npu_send_is_short(const struct npu_op *op)
{
	return op->flags & (FI_MSG | FI_TAGGED) && op->len <= NPU_EAGER_SIZE;
}

/* All need the domain's lock. */
ssize_t npu_send(struct npu_ep *ep, const struct iovec *iov, void **desc,
		 size_t count, const struct npu_send_args *args);
/* A send that may take the short cut, but completes on delivery. False if
 * nothing was done. */
bool npu_express_deliver(struct npu_peer *peer, const void *buf, size_t len,
			 const struct npu_send_args *args);
/* The same for a message that is too long to be eager. */
bool npu_express_announce(struct npu_peer *peer, const void *buf, size_t len,
			  void *desc, const struct npu_send_args *args);
/* The same for one of NPU_PREVIEW_MIN bytes or more, on delivery. */
bool npu_preview_send(struct npu_peer *peer, const void *buf, size_t len,
		      const struct npu_send_args *args);
/* Gives ready its id and sends it. Returns the parked operation, which has no
 * buffer yet; or NULL if nothing was done. */
struct npu_op *npu_send_announced(struct npu_peer *peer,
				  enum npu_frame_type type,
				  struct npu_ready_to_send *ready,
				  const struct npu_op_class *class,
				  const struct npu_send_args *args);
/* The receive has all filled in but its source, and is this call's from now on.
 */
int npu_recv_post(struct npu_ep *ep, struct npu_recv *recv, fi_addr_t source);
int npu_recv_cancel(struct npu_ep *ep, void *context);
/* -FI_EAGAIN if the CQ had no memory for them all. */
int npu_recv_fail_directed(struct npu_peer *peer, int err);
void npu_recv_discard_all(struct npu_ep *ep);
/* fault may be NULL. -FI_EAGAIN if the CQ has no memory. */
int npu_recv_report(struct npu_ep *ep, const struct npu_receipt *receipt,
		    uint64_t flags, fi_addr_t source,
		    const struct npu_fault *fault);

int npu_rendezvous_send(struct npu_op *op);
/* The operation that reports a message, and fetches it first if it was only
 * announced. */
struct npu_op *npu_receipt_op_new(struct npu_peer *peer,
				  const struct npu_frame *frame,
				  const void *payload);
/* Once its buffer and receipt are filled in. */
void npu_rendezvous_start(struct npu_op *op);
/* The same for a message that came with its announcement. */
void npu_rendezvous_take_enclosed(struct npu_op *op, const void *payload);
bool npu_ready_to_send_is_valid(const struct npu_frame *frame,
				const void *payload);
extern const struct npu_op_class npu_rendezvous_send_class;

/* Frame handlers. They return what the link sink's deliver does. */
typedef int npu_frame_handler(struct npu_peer *peer,
			      const struct npu_frame *frame,
			      const void *payload);
npu_frame_handler npu_on_message, npu_on_ready_to_send, npu_on_clear_to_send,
	npu_on_offer, npu_on_share, npu_on_preview, npu_on_previewed;

static inline void npu_ack_later(struct npu_peer *peer)
{
	peer->acks_due++;
	npu_peer_mark_busy(peer);
}

/* The receive for a message of len bytes, if it is one host buffer with room
 * for it, and the CQ has room too. */
NPU_INLINE struct npu_recv *npu_recv_find_plain(struct npu_peer *peer,
						const struct npu_frame *frame,
						size_t len)
{
	struct npu_ep *ep = peer->ep;
	struct npu_recv *recv = (struct npu_recv *) npu_posted_find(
		&ep->matchers[frame->flags & NPU_FRAME_TAGGED], frame->tag,
		peer->source);
	struct npu_cq *cq = ep->rx.cq;

	if (npu_unlikely(!recv || recv->flags & FI_MULTI_RECV ||
			 recv->buf.on_device || recv->buf.count != 1 ||
			 len > recv->buf.len || npu_cq_count(cq) > cq->mask))
		return NULL;
	return recv;
}

/* Reports and frees that receive, once the data is in it. */
NPU_INLINE void npu_recv_end_plain(struct npu_peer *peer, struct npu_recv *recv,
				   const struct npu_frame *frame, size_t len)
{
	bool has_data = frame->flags & NPU_FRAME_CQ_DATA;
	struct npu_ep *ep = peer->ep;

	if (npu_likely(recv->flags & FI_COMPLETION) || has_data) {
		npu_cq_write(
			ep->rx.cq,
			&(struct fi_cq_tagged_entry){
				.op_context = recv->match.context,
				.flags = FI_RECV |
					 (recv->flags & (FI_MSG | FI_TAGGED)) |
					 (has_data ? FI_REMOTE_CQ_DATA : 0),
				.len = len,
				.buf = recv->buf.iov[0].iov_base,
				.data = frame->data,
				.tag = frame->tag,
			},
			peer->index);
	}
	npu_cntr_count(ep->cntrs[NPU_COUNT_RECV], false);
	npu_posted_remove(&recv->match);
	npu_pool_put(&ep->recvs, recv);
}

/* Copies a short message into a plain receive and reports it, if that is all
 * there is to do. */
NPU_INLINE bool npu_recv_at_once(struct npu_peer *peer,
				 const struct npu_frame *frame,
				 const void *payload)
{
	size_t len = frame->len;
	struct npu_recv *recv = npu_recv_find_plain(peer, frame, len);

	if (npu_unlikely(!recv))
		return false;
	if (npu_unlikely(frame->flags & NPU_FRAME_WANTS_ACK))
		npu_ack_later(peer);
	npu_copy(recv->buf.iov[0].iov_base, payload, len);
	npu_recv_end_plain(peer, recv, frame, len);
	return true;
}

/* The same for an announced message that is to be pulled. */
bool npu_bulk_at_once(struct npu_peer *peer, const struct npu_frame *frame,
		      const void *payload);

#endif /* NPU_MSG_H */
