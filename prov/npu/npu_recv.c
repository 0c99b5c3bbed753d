/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Receives, and the messages that arrive before theirs. */
#include "npu_msg.h"
#include "util/copy.h"
#include <stdlib.h>

/* More than receives make room for between two polls. */
#define OVERDRAFT_MIN (4 * NPU_MIB)

/* An unexpected message, or the announcement of one. */
struct arrival {
	struct npu_unexpected match;
	struct npu_peer *peer;
	unsigned int life; /* the peer's lives when it came */
	struct npu_frame frame;
	char payload[];
};

static struct npu_matcher *matcher_for(struct npu_ep *ep, bool tagged)
{
	return &ep->matchers[tagged];
}

static struct npu_recv *recv_of(struct npu_posted *posted)
{
	return container_of(posted, struct npu_recv, match);
}

static size_t message_len(const struct npu_frame *frame, const void *payload)
{
	uint64_t len = frame->len;

	if (frame->type == NPU_READY_TO_SEND)
		memcpy(&len,
		       (const char *) payload +
			       offsetof(struct npu_ready_to_send, len),
		       sizeof(len));
	return len;
}

static struct fi_cq_tagged_entry entry_for(const struct npu_recv *recv,
					   const struct npu_frame *frame,
					   size_t len)
{
	return (struct fi_cq_tagged_entry){
		.op_context = recv->match.context,
		.flags = FI_RECV | (recv->flags & (FI_MSG | FI_TAGGED)) |
			 (frame->flags & NPU_FRAME_CQ_DATA ? FI_REMOTE_CQ_DATA :
							     0),
		.len = len,
		.data = frame->data,
		.tag = frame->tag,
	};
}

int npu_recv_report(struct npu_ep *ep, const struct npu_receipt *receipt,
		    uint64_t flags, fi_addr_t source,
		    const struct npu_fault *fault)
{
	static const struct npu_fault truncated = {.err = -FI_ETRUNC};
	struct fi_cq_tagged_entry entry = receipt->entry;
	struct npu_recv *multi = receipt->multi;
	bool is_last = multi && multi->retired && multi->unreported == 1;

	if (is_last)
		entry.flags |= FI_MULTI_RECV;
	if (!fault || !fault->err)
		fault = receipt->olen ? &truncated : NULL;
	if (fault ? npu_cq_write_error(ep->rx.cq, &entry, receipt->olen,
				       fault) :
		    npu_cq_reserve(ep->rx.cq))
		return -FI_EAGAIN;
	/* CQ data has no other way to the user, so selective completion spares
	 * it. */
	if (!fault && (flags & FI_COMPLETION || is_last ||
		       entry.flags & FI_REMOTE_CQ_DATA))
		npu_cq_write(ep->rx.cq, &entry, source);
	npu_cntr_count(ep->cntrs[NPU_COUNT_RECV], fault);
	if (multi)
		multi->unreported--;
	if (is_last)
		npu_pool_put(&ep->recvs, multi);
	return 0;
}

/* The receive's share of a message: where it goes, and what will be said of it.
 */
static void allot(const struct npu_recv *recv, const struct npu_frame *frame,
		  const void *payload, struct npu_buf *buf,
		  struct npu_receipt *receipt)
{
	size_t offset = recv->flags & FI_MULTI_RECV ? recv->used : 0,
	       whole = message_len(frame, payload);
	size_t len = recv->flags & FI_DISCARD ?
			     0 :
			     npu_min(whole, recv->buf.len - offset);

	npu_buf_slice(buf, &recv->buf, offset, len);
	*receipt = (struct npu_receipt){.entry = entry_for(recv, frame, len),
					.olen = whole - len};
	if (recv->buf.count)
		receipt->entry.buf =
			(char *) recv->buf.iov[0].iov_base + offset;
	if (recv->flags & FI_DISCARD) {
		receipt->entry.len = whole;
		receipt->olen = 0;
	}
}

/* Returns whether the receive has room for more. If not, it is no longer
 * posted, nor the caller's. */
static bool consume(struct npu_ep *ep, struct npu_recv *recv, bool is_posted,
		    struct npu_receipt *receipt)
{
	bool is_multi = recv->flags & FI_MULTI_RECV;

	if (is_multi) {
		receipt->multi = recv;
		recv->unreported++;
		recv->used += receipt->entry.len;
		if (recv->buf.len - recv->used >=
		    npu_max(ep->min_multi_recv, 1))
			return true;
		recv->retired = true;
	}
	if (is_posted)
		npu_posted_remove(&recv->match);
	if (!is_multi)
		npu_pool_put(&ep->recvs, recv);
	return false;
}

/*
 * Gives a message to a receive. Returns whether that has room for more; or
 * -FI_EAGAIN, with nothing changed, if memory is short. arrival is NULL if the
 * receive came first, and so is posted.
 */
static int take(struct npu_peer *peer, struct npu_recv *recv,
		const struct npu_frame *frame, const void *payload,
		const struct arrival *arrival)
{
	struct npu_op *op = npu_receipt_op_new(peer, frame, payload);
	bool is_orphan = arrival && arrival->life != peer->lives;
	bool has_room;

	if (!op)
		return -FI_EAGAIN;
	op->flags = recv->flags;
	allot(recv, frame, payload, &op->buf, &op->rx.receipt);
	op->len = op->buf.len;
	has_room = consume(peer->ep, recv, !arrival, &op->rx.receipt);
	/* The send ended with the connection that announced it. */
	if (is_orphan)
		op->peer_id = 0;
	if (frame->type != NPU_READY_TO_SEND)
		npu_op_end(op, npu_buf_write(&op->buf, payload, op->len,
					     &op->job.fault));
	else if (frame->flags & NPU_FRAME_MOVED)
		npu_rendezvous_take_enclosed(op, payload);
	else if (is_orphan)
		npu_op_end(op, op->len ? -FI_ECONNRESET : 0);
	else
		npu_rendezvous_start(op);
	return has_room;
}

static int take_arrival(struct arrival *arrival, struct npu_recv *recv)
{
	return take(arrival->peer, recv, &arrival->frame, arrival->payload,
		    arrival);
}

static size_t arrival_size(const struct npu_frame *frame)
{
	return sizeof(struct arrival) + frame->len;
}

/*
 * At the limit, whichever sender is polled first would get all the room that
 * receives make. So one that has less than an equal share may go a little
 * beyond the limit, and the others wait until that is made up.
 */
static bool has_room_for(const struct npu_peer *peer, size_t size)
{
	const struct npu_ep *ep = peer->ep;
	size_t limit = ep->domain->options.unexpected_limit;
	size_t own = peer->unexpected_bytes[0] + peer->unexpected_bytes[1];
	size_t senders = ep->matchers[0].senders + ep->matchers[1].senders;
	size_t total = ep->unexpected_bytes + size;

	if (total <= limit || !own)
		return true;
	return total - limit <= npu_max(limit / 8, OVERDRAFT_MIN) &&
	       own + size <= limit / senders;
}

static int keep(struct npu_peer *peer, const struct npu_frame *frame,
		const void *payload)
{
	struct npu_ep *ep = peer->ep;
	bool tagged = frame->flags & NPU_FRAME_TAGGED;
	struct arrival *arrival;

	if (!has_room_for(peer, arrival_size(frame)) &&
	    !npu_peer_has_gone(peer)) {
		NPU_WARN_ONCE(
			FI_LOG_EP_DATA,
			"unexpected messages fill FI_NPU_UNEXPECTED_LIMIT (%zu "
			"bytes): senders must wait until receives are posted\n",
			ep->domain->options.unexpected_limit);
		return -FI_EAGAIN;
	}
	arrival = malloc(arrival_size(frame));
	if (!arrival)
		return -FI_EAGAIN;
	arrival->match.tag = frame->tag;
	arrival->match.source = peer->source;
	arrival->peer = peer;
	arrival->life = peer->lives;
	arrival->frame = *frame;
	npu_copy(arrival->payload, payload, frame->len);
	npu_peer_hold(peer);
	ep->unexpected_bytes += arrival_size(frame);
	matcher_for(ep, tagged)->senders += !peer->unexpected_bytes[tagged];
	peer->unexpected_bytes[tagged] += arrival_size(frame);
	npu_unexpected_add(matcher_for(ep, tagged), &arrival->match);
	return 0;
}

/* It is in no list any more. */
static void arrival_free(struct arrival *arrival)
{
	bool tagged = arrival->frame.flags & NPU_FRAME_TAGGED;
	struct npu_peer *peer = arrival->peer;

	peer->ep->unexpected_bytes -= arrival_size(&arrival->frame);
	peer->unexpected_bytes[tagged] -= arrival_size(&arrival->frame);
	matcher_for(peer->ep, tagged)->senders -=
		!peer->unexpected_bytes[tagged];
	npu_peer_put(peer);
	free(arrival);
}

int npu_on_message(struct npu_peer *peer, const struct npu_frame *frame,
		   const void *payload)
{
	struct npu_posted *posted = npu_posted_find(
		matcher_for(peer->ep, frame->flags & NPU_FRAME_TAGGED),
		frame->tag, peer->source);
	int ret = posted ? take(peer, recv_of(posted), frame, payload, NULL) :
			   keep(peer, frame, payload);

	if (ret < 0)
		return ret;
	if (frame->flags & NPU_FRAME_WANTS_ACK)
		npu_ack_later(peer);
	return 0;
}

static int on_enclosed(struct npu_peer *peer, const struct npu_frame *frame,
		       const void *payload)
{
	if (frame->len < NPU_ENCLOSED_AT ||
	    frame->len - NPU_ENCLOSED_AT != message_len(frame, payload))
		return -EPROTO;
	return npu_on_message(peer, frame, payload);
}

int npu_on_ready_to_send(struct npu_peer *peer, const struct npu_frame *frame,
			 const void *payload)
{
	if (frame->flags & NPU_FRAME_MOVED)
		return on_enclosed(peer, frame, payload);
	if (!npu_ready_to_send_is_valid(frame, payload))
		return -EPROTO;
	return npu_bulk_at_once(peer, frame, payload) ?
		       0 :
		       npu_on_message(peer, frame, payload);
}

static struct arrival *find_arrival(struct npu_ep *ep,
				    const struct npu_recv *recv)
{
	struct npu_unexpected *message =
		npu_unexpected_find(matcher_for(ep, recv->flags & FI_TAGGED),
				    &recv->match.selector);

	return message ? container_of(message, struct arrival, match) : NULL;
}

/* Ends a receive that is posted nowhere, without a message. */
static int fail(struct npu_ep *ep, struct npu_recv *recv, int err)
{
	struct npu_receipt receipt = {
		.entry = {.op_context = recv->match.context,
			  .flags = FI_RECV |
				   (recv->flags & (FI_MSG | FI_TAGGED)),
			  .tag = recv->match.selector.tag}};
	struct npu_fault fault = {.err = err};
	bool releases = recv->flags & FI_MULTI_RECV && !recv->unreported;

	receipt.entry.flags |= releases ? FI_MULTI_RECV : 0;
	if (npu_cq_write_error(ep->rx.cq, &receipt.entry, 0, &fault))
		return -FI_EAGAIN;
	if (err != -FI_ENOMSG)
		npu_cntr_count(ep->cntrs[NPU_COUNT_RECV], true);
	return 0;
}

/* Messages that are on their way into a multi-receive buffer keep it, and the
 * last one frees it. */
static void retire(struct npu_ep *ep, struct npu_recv *recv)
{
	if (recv->flags & FI_MULTI_RECV && recv->unreported)
		recv->retired = true;
	else
		npu_pool_put(&ep->recvs, recv);
}

static int peek(struct npu_ep *ep, struct npu_recv *recv)
{
	struct fi_cq_tagged_entry entry;
	struct arrival *arrival;

	npu_ep_progress(ep);
	arrival = find_arrival(ep, recv);
	if (!arrival)
		return fail(ep, recv, -FI_ENOMSG);
	if (npu_cq_reserve(ep->rx.cq))
		return -FI_EAGAIN;
	entry = entry_for(recv, &arrival->frame,
			  message_len(&arrival->frame, arrival->payload));
	/* The answer is the whole point, so it is not subject to selective
	 * completion. */
	npu_cq_write(ep->rx.cq, &entry, arrival->peer->index);
	if (recv->flags & FI_CLAIM) {
		npu_claimed_add(matcher_for(ep, true), &arrival->match,
				recv->match.context);
		npu_list_append(&ep->claimed, &arrival->match.order);
	}
	return 0;
}

static int take_claimed(struct npu_ep *ep, struct npu_recv *recv)
{
	struct npu_matcher *matcher = matcher_for(ep, true);
	struct npu_unexpected *message =
		npu_claimed_find(matcher, recv->match.context);
	struct arrival *arrival;

	if (!message)
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_EP_DATA,
			"no message was claimed with the context %p\n",
			recv->match.context);
	arrival = container_of(message, struct arrival, match);
	if (take_arrival(arrival, recv) < 0)
		return -FI_EAGAIN;
	npu_claimed_remove(matcher, message);
	npu_list_remove(&message->order);
	arrival_free(arrival);
	return 0;
}

/* Returns 1 if the receive still has room, 0 if it is used up, or -FI_EAGAIN.
 */
static int take_unexpected(struct npu_ep *ep, struct npu_recv *recv)
{
	struct npu_matcher *matcher = matcher_for(ep, recv->flags & FI_TAGGED);
	struct arrival *arrival;
	int has_room = 1;

	while (has_room && (arrival = find_arrival(ep, recv))) {
		has_room = take_arrival(arrival, recv);
		if (has_room < 0)
			return has_room;
		npu_unexpected_remove(matcher, &arrival->match);
		arrival_free(arrival);
	}
	return has_room;
}

/* Only a connection shows that the peer has gone. Progress fails the receive
 * then. */
static void watch_source(struct npu_peer *peer)
{
	if (npu_peer_connect(peer, 0))
		npu_peer_mark_busy(peer);
}

/* Returns 1 if the receive is still the caller's to free. */
static int post(struct npu_ep *ep, struct npu_recv *recv,
		struct npu_peer *source)
{
	int ret;

	if (recv->flags & FI_PEEK && recv->flags & FI_DISCARD) {
		npu_ep_progress(ep);
		ret = take_unexpected(ep, recv);
		return ret <= 0			  ? ret :
		       fail(ep, recv, -FI_ENOMSG) ? -FI_EAGAIN :
						    1;
	}
	if (recv->flags & FI_PEEK)
		return peek(ep, recv) ? -FI_EAGAIN : 1;
	if (recv->flags & FI_CLAIM)
		return take_claimed(ep, recv);

	ret = take_unexpected(ep, recv);
	if (ret < 0 && (recv->used || recv->unreported)) {
		/* Later messages must not overtake those that it had no memory
		 * for. */
		fail(ep, recv, -FI_ENOMEM);
		retire(ep, recv);
		return 0;
	}
	if (ret <= 0)
		return ret;
	npu_posted_add(matcher_for(ep, recv->flags & FI_TAGGED), &recv->match);
	if (source)
		watch_source(source);
	return 0;
}

int npu_recv_post(struct npu_ep *ep, struct npu_recv *recv, fi_addr_t source)
{
	bool by_context = (recv->flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
	struct npu_peer *peer = NULL;
	int ret = 0;

	recv->used = 0;
	recv->unreported = 0;
	recv->retired = false;
	if (recv->flags & FI_PEEK)
		recv->flags |= FI_COMPLETION;
	if (recv->flags & FI_MULTI_RECV && recv->buf.count > 1)
		ret = NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_DATA,
				 "FI_MULTI_RECV takes one buffer\n");
	else if (ep->directed && source != FI_ADDR_UNSPEC && !by_context)
		ret = npu_peer_try(ep, source, &peer);
	recv->match.selector.source = peer ? peer->source : 0;
	if (!ret)
		ret = post(ep, recv, peer);
	if (ret)
		npu_pool_put(&ep->recvs, recv);
	return ret < 0 ? ret : 0;
}

static int withdraw(struct npu_ep *ep, struct npu_posted *posted, int err)
{
	if (fail(ep, recv_of(posted), err))
		return -FI_EAGAIN;
	npu_posted_remove(posted);
	retire(ep, recv_of(posted));
	return 0;
}

/* What has completed or been matched already is no error. */
int npu_recv_cancel(struct npu_ep *ep, void *context)
{
	struct npu_posted *posted;

	if (!context)
		return 0;
	posted = npu_posted_with_context(matcher_for(ep, true), context);
	if (!posted)
		posted = npu_posted_with_context(matcher_for(ep, false),
						 context);
	return posted ? withdraw(ep, posted, -FI_ECANCELED) : 0;
}

struct withdrawal {
	struct npu_peer *peer;
	int err;
};

static int withdraw_by_source(struct npu_posted *posted, void *arg)
{
	const struct withdrawal *withdrawal = arg;

	return posted->selector.source == withdrawal->peer->source ?
		       withdraw(withdrawal->peer->ep, posted, withdrawal->err) :
		       0;
}

int npu_recv_fail_directed(struct npu_peer *peer, int err)
{
	struct withdrawal withdrawal = {peer, err};
	struct npu_ep *ep = peer->ep;
	int ret;

	if (!ep->directed)
		return 0;
	ret = npu_posted_each(matcher_for(ep, true), withdraw_by_source,
			      &withdrawal);
	return ret ? ret :
		     npu_posted_each(matcher_for(ep, false), withdraw_by_source,
				     &withdrawal);
}

/* The posted receives go with their pool. */
void npu_recv_discard_all(struct npu_ep *ep)
{
	struct arrival *arrival;

	npu_list_splice(&ep->claimed, &matcher_for(ep, false)->unexpected);
	npu_list_splice(&ep->claimed, &matcher_for(ep, true)->unexpected);
	npu_list_foreach_safe (arrival, &ep->claimed, match.order)
		arrival_free(arrival);
}
