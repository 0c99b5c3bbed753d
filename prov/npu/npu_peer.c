/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "npu_av.h"
#include "npu_msg.h"
#include "util/system.h"
#include <stdlib.h>

#define PROBE_MS 200

struct npu_peer *npu_peer_find(struct npu_ep *ep, const struct npu_addr *addr)
{
	return npu_hash_get(&ep->peers_by_addr, npu_addr_key(addr),
			    struct npu_peer, node);
}

struct npu_peer *npu_peer_get(struct npu_ep *ep, const struct npu_addr *addr)
{
	struct npu_peer *peer = npu_peer_find(ep, addr), *former;

	if (peer) {
		npu_peer_hold(peer);
		return peer;
	}
	peer = calloc(1, sizeof(*peer));
	if (!peer)
		return NULL;
	peer->ep = ep;
	peer->users = 1;
	peer->index = npu_av_find(ep->av, addr);
	former = npu_peer_known(ep, peer->index);
	peer->source = former ? former->source : npu_addr_key(addr) | 1;
	for (size_t i = 0; i < NPU_Q_COUNT; i++)
		npu_list_init(&peer->queues[i]);
	npu_list_init(&peer->channels);
	npu_list_init(&peer->ops);
	npu_list_init(&peer->unacked);
	npu_list_init(&peer->incoming);
	npu_list_init(&peer->busy);
	npu_hybm_peer_init(&peer->memory, &ep->memory, addr);
	npu_list_append(&ep->all_peers, &peer->entry);
	npu_hash_insert(&ep->peers_by_addr, &peer->node, npu_addr_key(addr));
	return peer;
}

void npu_peer_put(struct npu_peer *peer)
{
	if (--peer->users)
		return;
	npu_dial_free(peer->dial);
	npu_call_free(peer->call);
	npu_hybm_peer_reset(&peer->memory);
	npu_hash_remove(&peer->ep->peers_by_addr, &peer->node);
	npu_list_remove(&peer->entry);
	npu_free_counted(peer);
}

int npu_peer_unreachable(const struct npu_addr *addr, int err)
{
	return NPU_REFUSE(err, FI_LOG_EP_CTRL, "cannot reach %s: %s\n",
			  npu_addr_text(addr).str, fi_strerror(-err));
}

void npu_peer_clear_error(struct npu_peer *peer)
{
	peer->lives += peer->error != 0;
	peer->error = 0;
}

void npu_peer_mark_busy(struct npu_peer *peer)
{
	if (!npu_list_empty(&peer->busy))
		return;
	npu_peer_hold(peer);
	npu_list_append(&peer->ep->busy_peers, &peer->busy);
	/* A sleeper has set no timer for this. */
	npu_ctl_ep_wake(&peer->ep->links.ep);
}

static void add_channel(struct npu_peer *peer, struct npu_channel *channel)
{
	channel->owner = peer;
	npu_list_append(&peer->channels, &channel->entry);
}

static void set_tx(struct npu_peer *peer, struct npu_channel *channel)
{
	peer->tx = channel;
	peer->express = channel && !channel->ops->settled ? channel : NULL;
	peer->settled = 0;
	peer->unreachable = 0;
	npu_dial_free(peer->dial);
	peer->dial = NULL;
}

/* The peer sends nothing on the channel before it has seen this. */
static int greet(struct npu_channel *channel)
{
	int ret = channel->ops->send(channel, npu_frame_word(NPU_HELLO, 0, 0),
				     0, 0, NULL);

	/* A new channel has room. If it is broken, it will end. */
	if (ret != -FI_EAGAIN)
		return 0;
	npu_channel_close(channel);
	return -FI_ENOMEM;
}

static int poll_dial(struct npu_peer *peer, int timeout_ms)
{
	struct npu_channel *channel;
	int ret = npu_dial_poll(peer->dial, timeout_ms, &channel);

	if (ret == -FI_EAGAIN)
		return ret;
	if (!ret)
		ret = greet(channel);
	set_tx(peer, ret ? NULL : channel);
	peer->ep->activity++;
	if (ret) {
		peer->unreachable =
			npu_peer_unreachable(&peer->memory.base.addr, ret);
		peer->drained = false;
		return ret;
	}
	npu_peer_hold(peer);
	add_channel(peer, channel);
	return 0;
}

int npu_peer_connect(struct npu_peer *peer, int timeout_ms)
{
	bool is_new = !peer->dial;
	int ret;

	if (peer->tx)
		return 0;
	if (peer->error || peer->unreachable)
		return peer->error ? peer->error : peer->unreachable;
	if (is_new)
		peer->dial =
			npu_dial_new(&peer->ep->links, &peer->memory.base.addr);
	if (!peer->dial)
		return -FI_ENOMEM;
	/* Only the first caller that can wait does. */
	ret = poll_dial(peer, is_new || !peer->waited ? timeout_ms : 0);
	peer->waited = timeout_ms || (peer->waited && !is_new);
	if (ret)
		npu_peer_mark_busy(peer);
	return ret;
}

/* Answers are owed. Requests and streams are not, as a close discards their
 * operations. */
static bool is_owed(struct npu_frame frame)
{
	if (frame.type == NPU_DATA)
		return !frame.data && frame.len <= NPU_EAGER_SIZE;
	return frame.type == NPU_FINISH || frame.type == NPU_ACK ||
	       frame.type == NPU_GROUP || frame.type == NPU_PREVIEWED ||
	       frame.flags & NPU_FRAME_MOVED;
}

static NPU_NOINLINE int send_and_note(struct npu_channel *tx, uint64_t word,
				      uint64_t tag, uint64_t data,
				      const void *payload)
{
	if (!tx || tx->ops->send(tx, word, tag, data, payload))
		return -FI_EAGAIN;
	if (is_owed((struct npu_frame){.word = word, .data = data}))
		tx->owed = tx->sent;
	return 0;
}

/* What an express channel has taken is settled already. */
int npu_peer_send(struct npu_peer *peer, uint64_t word, uint64_t tag,
		  uint64_t data, const void *payload)
{
	struct npu_channel *express = peer->express;

	if (!express)
		return send_and_note(peer->tx, word, tag, data, payload);
	return express->ops->send(express, word, tag, data, payload) ?
		       -FI_EAGAIN :
		       0;
}

/* These frames hold a whole message or access, so they are all owed. */
int npu_peer_sendv(struct npu_peer *peer, const struct npu_frame *frame,
		   const struct iovec *iov, size_t count)
{
	struct npu_channel *tx = peer->tx;

	if (!tx || tx->ops->sendv(tx, frame, iov, count))
		return -FI_EAGAIN;
	tx->owed = tx->sent;
	return 0;
}

bool npu_peer_has_gone(const struct npu_peer *peer)
{
	struct npu_channel *channel;

	npu_list_foreach (channel, &peer->channels, entry) {
		if (channel->parted)
			return true;
	}
	return peer->error || peer->is_closing;
}

/*
 * Over a network, the news of a death queues behind the frames that we refuse,
 * but a dead peer's kernel answers a frame of ours with a reset.
 */
void npu_peer_stalled(struct npu_peer *peer)
{
	struct npu_ep *ep = peer->ep;
	bool may_be_awaited = peer->op_count || ep->directed || ep->groups;

	ep->stalled = true;
	if (!may_be_awaited || peer->express || npu_ms_until(peer->next_probe))
		return;
	peer->next_probe = npu_deadline(PROBE_MS);
	npu_peer_send(peer, npu_frame_word(NPU_HELLO, 0, 0), 0, 0, NULL);
}

/* Returns false if the CQ had no memory for it all. */
static bool fail_dependents(struct npu_peer *peer, int err)
{
	npu_ops_abort(peer, err);
	peer->acks_due = 0;
	peer->unflushed = false;
	peer->is_in_doubt = true;
	if (peer->has_closed || peer->is_replaced || peer->ep->closing)
		return true;
	return !npu_recv_fail_directed(peer, err);
}

int npu_peer_accepted(struct npu_channel *channel)
{
	struct npu_peer *peer = npu_peer_get(
		container_of(channel->link->links, struct npu_ep, links),
		&channel->peer);
	int ret;

	if (!peer)
		return -FI_ENOMEM;
	ret = npu_channel_start(channel);
	if (ret) {
		npu_peer_put(peer);
		return ret;
	}
	/* Either only the network had failed, or it called before it died. */
	if (peer->error && npu_list_empty(&peer->channels)) {
		fail_dependents(peer, peer->error);
		peer->may_be_back = true;
	}
	add_channel(peer, channel);
	return 0;
}

/* Until now the caller might have dropped the channel, and anything sent on it.
 */
void npu_peer_greeted(struct npu_channel *channel)
{
	struct npu_peer *peer = channel->owner;

	/* An error gives way only to a channel whose end would set it again. */
	if (peer->may_be_back)
		npu_peer_clear_error(peer);
	peer->may_be_back = false;
	if (!peer->tx && !peer->error)
		set_tx(peer, channel);
}

static void drop_channel(struct npu_channel *channel)
{
	struct npu_peer *peer = channel->owner;

	if (peer->tx == channel)
		set_tx(peer, NULL);
	npu_list_remove(&channel->entry);
	if (npu_list_empty(&peer->channels))
		peer->may_be_back = false;
	npu_channel_close(channel);
	npu_peer_put(peer);
}

void npu_peer_drop_channels(struct npu_peer *peer)
{
	struct npu_channel *channel;

	set_tx(peer, NULL);
	while ((channel = npu_list_pop(&peer->channels, struct npu_channel,
				       entry)))
		drop_channel(channel);
}

void npu_peer_is_closing(struct npu_links *links, const struct npu_addr *addr,
			 bool has_closed)
{
	struct npu_ep *ep = container_of(links, struct npu_ep, links);
	struct npu_peer *peer = npu_peer_get(ep, addr);

	if (!peer)
		return;
	peer->is_closing = true;
	if (has_closed && !peer->error)
		npu_peer_note_closed(peer);
	npu_peer_put(peer);
}

void npu_peer_channel_ended(struct npu_channel *channel, int err)
{
	struct npu_peer *peer = channel->owner;
	struct npu_channel *other;

	if (err != -FI_ECONNRESET)
		NPU_WARN(FI_LOG_EP_CTRL,
			 "the connection to %s has failed: %s\n",
			 npu_addr_text(&channel->peer).str, fi_strerror(-err));
	npu_peer_hold(peer);
	if (channel == peer->tx || (peer->tx && err != -FI_ECONNRESET)) {
		npu_queue_run(peer, NPU_Q_SETTLE);
		peer->error =
			err == -EPROTO ? -FI_ECONNABORTED : -FI_ECONNRESET;
		set_tx(peer, NULL);
	}
	drop_channel(channel);
	if (peer->error && !peer->may_be_back) {
		/* What the others hold is delivered before anything fails. */
		npu_list_foreach (other, &peer->channels, entry)
			other->ops->shutdown(other);
	}
	if (peer->error)
		npu_peer_mark_busy(peer);
	npu_peer_put(peer);
}

static bool has_queued_ops(const struct npu_peer *peer)
{
	for (size_t i = 0; i < NPU_Q_COUNT; i++) {
		if (!npu_list_empty(&peer->queues[i]))
			return true;
	}
	return false;
}

static void send_acks(struct npu_peer *peer)
{
	if (peer->acks_due &&
	    !npu_peer_send(peer, npu_frame_word(NPU_ACK, 0, 0), 0,
			   peer->acks_due, NULL))
		peer->acks_due = 0;
}

/* It may have called us, sent and left, and what it sent comes first. */
static void give_up_on(struct npu_peer *peer)
{
	if (peer->unreachable == -FI_ECONNREFUSED &&
	    !npu_list_empty(&peer->channels))
		return;
	if (peer->drained && fail_dependents(peer, peer->unreachable))
		peer->unreachable = 0;
	peer->drained = true;
	peer->ep->activity++;
}

/* Returns whether there is more to do. */
static bool attend(struct npu_peer *peer)
{
	if (peer->dial)
		poll_dial(peer, 0);
	if (peer->error)
		return npu_list_empty(&peer->channels) &&
		       !fail_dependents(peer, peer->error);
	if (peer->unreachable) {
		give_up_on(peer);
		return peer->unreachable;
	}
	send_acks(peer);
	for (enum npu_queue queue = 0; queue < NPU_Q_COUNT; queue++) {
		if (!npu_list_empty(&peer->queues[queue]))
			npu_queue_run(peer, queue);
	}
	return peer->dial || peer->unreachable || peer->acks_due ||
	       has_queued_ops(peer);
}

void npu_peer_work(struct npu_peer *peer)
{
	peer->has_just_pulled = false;
	if (attend(peer))
		return;
	peer->has_just_pulled = false;
	npu_list_detach(&peer->busy);
	npu_peer_put(peer);
}
