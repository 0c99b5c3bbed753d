/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * How an endpoint takes leave of its peers. It owes each the messages that it
 * has accepted, the answers to what it has received, and NPU_GOODBYE, by which
 * a close differs from a death. It waits for all peers together, while they
 * live. NPU_GOODBYE alone is not worth that, as a call can stand in for it.
 * Meanwhile it reads and drops what they send, since they may be closing too,
 * and waiting just so.
 */
#include "npu_msg.h"
#include "util/system.h"
#include <poll.h>
#include <stdlib.h>

/* A peer that is reading needs less than this. */
#define TELL_AFTER_MS 100
#define LOG_AFTER_MS  1000
/* For a peer that is owed nothing, and neither reads nor answers a call. */
#define GOODBYE_PATIENCE_MS 2000

static int drop_frame(struct npu_channel *channel,
		      const struct npu_frame *frame, const void *payload)
{
	struct npu_peer *peer = channel->owner;

	if (!peer->tx)
		npu_peer_greeted(channel);
	return 0;
}

static void *place_nowhere(struct npu_channel *channel,
			   const struct npu_frame *frame, size_t *len)
{
	return NULL;
}

static const struct npu_link_sink closing_sink = {
	.accepted = npu_peer_accepted,
	.deliver = drop_frame,
	.place = place_nowhere,
	.ended = npu_peer_channel_ended,
	.closing = npu_peer_is_closing,
};

/* Its call has returned, but an engine or the link has yet to take it all. */
static bool is_unsent_inject(const struct npu_op *op)
{
	return op->flags & FI_INJECT && op->tx.kind & (FI_RMA | FI_ATOMIC) &&
	       (op->awaits_job || !npu_list_empty(&op->queued));
}

static void set_aside(struct npu_list *kept, struct npu_op *op)
{
	npu_list_remove(&op->by_peer);
	npu_list_append(kept, &op->by_peer);
}

static bool has_short_send(struct npu_list *queue)
{
	for (struct npu_list *at = queue->prev; at != queue; at = at->prev) {
		if (npu_send_is_short(container_of(at, struct npu_op, queued)))
			return true;
	}
	return false;
}

/* Only messages come before a short send at the gate, and the link keeps those
 * in order. */
static void open_gate(struct npu_peer *peer)
{
	struct npu_list *gate = &peer->queues[NPU_Q_GATE];
	struct npu_op *op;

	while (has_short_send(gate)) {
		op = npu_list_first(gate, struct npu_op, queued);
		npu_op_queue(op, NPU_Q_SEND, op->tx.first_step);
	}
}

/* Ends every operation but those with a frame still to send. Returns whether
 * any are left. */
static bool discard_ops(struct npu_peer *peer)
{
	struct npu_list *queues = peer->queues, kept;
	struct npu_op *op;

	if (!npu_list_empty(&queues[NPU_Q_GATE]))
		peer->close.has_discarded = true;
	npu_list_init(&kept);
	npu_list_foreach_safe (op, &peer->ops, by_peer) {
		if (op->class == &npu_rendezvous_send_class)
			peer->close.has_long_sends = true;
		if (is_unsent_inject(op))
			set_aside(&kept, op);
	}
	npu_list_foreach (op, &queues[NPU_Q_REPLY], queued)
		set_aside(&kept, op);
	npu_list_foreach (op, &queues[NPU_Q_SEND], queued)
		set_aside(&kept, op);
	npu_ops_abort(peer, -FI_ECANCELED);
	npu_list_splice(&peer->ops, &kept);
	return !npu_list_empty(&peer->ops);
}

static bool say_goodbye_on(struct npu_channel *channel, uint64_t acks)
{
	const struct npu_peer *peer = channel->owner;

	return npu_channel_finish(
		channel, npu_frame_word(NPU_GOODBYE, NPU_FRAME_AWAITED, 0),
		peer->close.has_discarded, acks);
}

/* The peer may see any channel end first, so it is said on each. The others
 * follow tx, as it is true only once that has settled. */
static bool say_goodbye(struct npu_peer *peer)
{
	struct npu_channel *channel;
	bool is_said = true;

	if (peer->tx) {
		is_said = say_goodbye_on(peer->tx, peer->acks_due);
		if (peer->tx->has_sent_last && peer->acks_due) {
			peer->tx->owed = peer->tx->sent;
			peer->acks_due = 0;
		}
		if (!is_said)
			return false;
	}
	npu_list_foreach (channel, &peer->channels, entry)
		is_said &= say_goodbye_on(channel, 0);
	return is_said;
}

/* Returns whether all has been said. */
static bool pay(struct npu_peer *peer)
{
	return peer->error || (!discard_ops(peer) && say_goodbye(peer));
}

/* Whether a message, an inject or an answer would be lost if we left now. */
static bool is_owed_more(struct npu_peer *peer)
{
	struct npu_channel *tx = peer->tx;
	struct npu_op *op;

	if (has_short_send(&peer->queues[NPU_Q_SEND]) ||
	    !npu_list_empty(&peer->queues[NPU_Q_REPLY]))
		return true;
	npu_list_foreach (op, &peer->ops, by_peer) {
		if (is_unsent_inject(op))
			return true;
	}
	return tx && (peer->acks_due ||
		      (tx->ops->settled && tx->ops->settled(tx) < tx->owed));
}

/*
 * At its limit on unexpected messages the peer would take no more, and might
 * wait for our end in turn. Once it is owed nothing, a last call stands in for
 * NPU_GOODBYE. Returns whether that has been answered.
 */
static bool tell(struct npu_peer *peer, bool is_paid)
{
	bool is_due = is_paid ? !peer->close.is_told_all : !peer->close.is_told;
	bool may_miss = peer->close.has_discarded || peer->close.has_long_sends;
	struct npu_ep *ep = peer->ep;
	int ret;

	if (is_due && !peer->call && npu_call_has_turn(ep->domain->ctl)) {
		peer->call = npu_links_closing_call(&ep->links,
						    &peer->memory.base.addr,
						    is_paid && !may_miss);
		peer->close.is_told = peer->call;
		peer->close.is_told_all = peer->call && is_paid;
	}
	ret = peer->call ? npu_call_poll(peer->call, 0) : -FI_EAGAIN;
	if (ret == -FI_EAGAIN)
		return false;
	npu_call_free(peer->call);
	peer->call = NULL;
	return !ret && peer->close.is_told_all;
}

/* Returns whether to go on waiting. */
static bool bear_with(struct npu_peer *peer, uint64_t waited_ms)
{
	if (waited_ms < TELL_AFTER_MS)
		return true;
	if (!is_owed_more(peer)) {
		if (!peer->close.deadline)
			peer->close.deadline =
				npu_deadline(GOODBYE_PATIENCE_MS);
		return !tell(peer, true) && npu_ms_until(peer->close.deadline);
	}
	tell(peer, false);
	if (waited_ms >= LOG_AFTER_MS && !peer->close.is_logged) {
		NPU_WARN(FI_LOG_EP_CTRL,
			 "fi_close waits for %s to take what was sent to it\n",
			 npu_addr_text(&peer->memory.base.addr).str);
		peer->close.is_logged = true;
	}
	return true;
}

/* Returns whether it is over. The peer then sees the end at once, whoever else
 * is still waited for. */
static bool take_leave(struct npu_peer *peer, uint64_t waited_ms)
{
	if (!pay(peer) && bear_with(peer, waited_ms))
		return false;
	npu_ops_abort(peer, -FI_ECANCELED);
	npu_peer_drop_channels(peer);
	/* Engines may still be using the buffers. */
	return !peer->op_count;
}

static bool take_leave_of_all(struct npu_ep *ep, uint64_t waited_ms)
{
	struct npu_peer *peer;
	bool is_over = true;

	npu_ep_progress(ep);
	npu_list_foreach_safe (peer, &ep->all_peers, entry) {
		npu_peer_hold(peer);
		is_over &= take_leave(peer, waited_ms);
		npu_peer_put(peer);
	}
	return is_over;
}

/*
 * This thread may be the only one that could read for the process's other
 * endpoints. They may be among the peers, or be what a peer's own close waits
 * for. Other threads may have to post receives on them.
 */
static void let_others_run(struct npu_domain *domain, uint64_t waited_ms,
			   unsigned int *tries)
{
	struct npu_ep *other;

	npu_list_foreach (other, &domain->endpoints, entry)
		npu_ep_progress(other);
	npu_unlock_control(&domain->lock);
	/* Not at once, as it holds up the threads of other domains. */
	if (waited_ms >= TELL_AFTER_MS)
		npu_domains_progress();
	if (waited_ms < LOG_AFTER_MS)
		npu_backoff(tries);
	else
		poll(NULL, 0, 1);
	npu_lock_control(&domain->lock);
}

void npu_peers_close(struct npu_ep *ep)
{
	uint64_t began = npu_now_ns(), waited_ms = 0;
	unsigned int tries = 0;
	struct npu_peer *peer;

	ep->links.sink = &closing_sink;
	npu_recv_discard_all(ep);
	npu_list_foreach_safe (peer, &ep->all_peers, entry) {
		npu_peer_hold(peer);
		open_gate(peer);
		discard_ops(peer);
		npu_peer_put(peer);
	}
	while (ep->enabled && !take_leave_of_all(ep, waited_ms)) {
		let_others_run(ep->domain, waited_ms, &tries);
		waited_ms = (npu_now_ns() - began) / NPU_MS;
	}
	/* With everything else gone, the references that are left are the
	 * endpoint's own. */
	npu_list_foreach_safe (peer, &ep->all_peers, entry) {
		npu_list_remove(&peer->busy);
		peer->users = 1;
		npu_peer_put(peer);
	}
	npu_hash_destroy(&ep->peers_by_addr);
	free(ep->peers);
}
