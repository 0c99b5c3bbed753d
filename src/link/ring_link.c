/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens and closes the ring link and its channels. */
#include "link/ring_link.h"
#include "util/fd.h"
#include "util/log.h"

#define STREAM_PAYLOAD (16 * NPU_KIB)

struct terms {
	uint32_t ep_slot;
	uint32_t doorbell_bit;
	uint32_t takes_barriers;
};

static atomic_bool takes_barriers;

/* Registering is slow once a process has threads. */
static void ring_prepare(void)
{
	takes_barriers =
		!npu_membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
	if (!takes_barriers)
		NPU_FALLBACK(no_membarrier, FI_LOG_DOMAIN,
			     "every small message will need a fence, as "
			     "membarrier(2) failed: %s\n",
			     fi_strerror(errno));
}

static int ring_open(struct npu_link *link)
{
	npu_list_init(&link_of(link)->cooling);
	npu_list_init(&link_of(link)->trimmable);
	return 0;
}

static void ring_close(struct npu_link *link)
{
	npu_hash_destroy(&link_of(link)->by_bit);
	npu_hash_destroy(&link_of(link)->by_peer);
}

static void check_peer(struct npu_watch *watch)
{
	struct ring_channel *ring =
		container_of(watch, struct ring_channel, watch);

	if (peer_is_gone(ring)) {
		revisit(ring);
		npu_ctl_ep_wake(ep_of(ring));
	}
}

/* If we have dialled a peer, we send on that channel. Only prefetches depend on
 * this guess. */
static void set_replies(struct ring_link *link, uint64_t peer)
{
	struct npu_hash_node *first = npu_hash_find(&link->by_peer, peer), *at;
	struct ring_channel *dialled = NULL, *ring;

	for (at = first; at; at = at->next) {
		ring = container_of(at, struct ring_channel, by_peer);
		if (at->key == peer && !ring->side)
			dialled = ring;
	}
	for (at = first; at; at = at->next) {
		ring = container_of(at, struct ring_channel, by_peer);
		if (at->key == peer)
			ring->reply = dialled ? dialled : ring;
	}
}

static int ring_start(struct npu_channel *channel)
{
	struct ring_channel *ring = ring_of(channel);
	struct ring_link *link = link_of(channel->link);

	npu_assert(!ring->started);
	npu_hash_insert(&link->by_bit, &ring->by_bit, ring->bit);
	npu_hash_insert(&link->by_peer, &ring->by_peer, channel->peer.id);
	set_replies(link, channel->peer.id);
	ring->started = true;
	ring->watch.check = check_peer;
	npu_ctl_watch(ep_of(ring)->ctl, &ring->watch);
	revisit(ring);
	return 0;
}

static void ring_shutdown(struct npu_channel *channel)
{
	struct ring_channel *ring = ring_of(channel);

	atomic_store(ring->in_state, CLOSED);
	npu_ring_notify(ring);
	revisit(ring);
}

static void ring_close_channel(struct npu_channel *channel)
{
	struct ring_channel *ring = ring_of(channel);
	struct ring_link *link = link_of(channel->link);

	if (ring->started) {
		npu_ctl_unwatch(ep_of(ring)->ctl, &ring->watch);
		if (ring->hot)
			npu_ring_cool(link, ring);
		npu_list_remove(&ring->cooling);
		npu_ring_drop_claims(ring);
		npu_hash_remove(&link->by_bit, &ring->by_bit);
		npu_hash_remove(&link->by_peer, &ring->by_peer);
		set_replies(link, channel->peer.id);
	}
	if (ring->memory.narrow) {
		atomic_store(ring->in_state, CLOSED);
		if (ring->ctlseg)
			npu_ring_notify(ring);
		npu_ring_memory_unmap(&ring->memory);
	}
	npu_ctlseg_put(&ep_of(ring)->ctl->peer_ctlsegs, ring->ctlseg);
	npu_fd_close(&ring->fd);
	free(ring);
}

/* Also runs on the service thread, so it touches nothing that poll does. */
static int ring_new(struct npu_link *link, int fd, unsigned int side,
		    struct npu_link_terms *ours, struct ring_channel **made)
{
	const struct npu_ctl_ep *ep = &link->links->ep;
	struct ring_channel *ring;
	struct terms terms;
	int ret;

	if (ep->slot >= ep->ctl->ctlseg->shared_eps)
		return -EFBIG;
	ring = npu_alloc_apart(sizeof(*ring));
	if (!ring)
		return -FI_ENOMEM;
	ret = npu_ring_memory_map(&ring->memory, fd);
	if (ret) {
		free(ring);
		return ret;
	}
	if (!side)
		npu_device_place(link->links->device, ring->memory.narrow,
				 narrow_size());
	ring->channel.link = link;
	ring->fd = -1;
	ring->side = side;
	ring->out_state = &npu_ring_direction(&ring->memory, side)->state;
	ring->in_state = &npu_ring_direction(&ring->memory, !side)->state;
	enter_tier(ring, &ring->out, SMALL, side);
	enter_tier(ring, &ring->in, SMALL, !side);
	npu_list_init(&ring->cooling);
	npu_list_init(&ring->by_growth);
	ring->bit = atomic_fetch_add(&link_of(link)->next_bit, 1) %
		    NPU_DOORBELL_BITS;

	terms = (struct terms){ep->slot, ring->bit, takes_barriers};
	memcpy(ours, &terms, sizeof(terms));
	*made = ring;
	return 0;
}

/* The peer's control segment is the first descriptor of its message. */
static int meet_peer(struct ring_channel *ring,
		     const struct npu_message *message,
		     const struct npu_link_terms *theirs)
{
	struct terms terms;
	int ret;

	memcpy(&terms, theirs, sizeof(terms));
	if (!message->fd_count || terms.ep_slot >= NPU_CTLSEG_EPS ||
	    terms.doorbell_bit >= NPU_DOORBELL_BITS)
		return -FI_EINVAL;
	ret = npu_ctlseg_get(&ep_of(ring)->ctl->peer_ctlsegs,
			     message->wire.from.id >> NPU_SERIAL_BITS,
			     message->fds[0], terms.ep_slot, &ring->ctlseg);
	if (ret)
		return ret;
	ring->peer_ep = &ring->ctlseg->eps[terms.ep_slot];
	ring->peer_bit = terms.doorbell_bit;
	ring->may_be_hot = takes_barriers && terms.takes_barriers;
	return 0;
}

static int ring_offer(struct npu_link *link, struct npu_call *call,
		      struct npu_link_terms *offer,
		      struct npu_channel **channel)
{
	int fd = npu_ring_memory_create();
	struct ring_channel *ring;
	int ret = fd < 0 ? fd : ring_new(link, fd, 0, offer, &ring);

	if (ret) {
		npu_fd_close(&fd);
		return ret;
	}
	ring->fd = fd;
	npu_message_add_fd(&call->request, link->links->ep.ctl->ctlseg_fd);
	npu_message_add_fd(&call->request, fd);
	*channel = &ring->channel;
	return 0;
}

static int ring_accept(struct npu_link *link, struct npu_ctl_request *request,
		       const struct npu_link_terms *offer,
		       struct npu_link_terms *answer,
		       struct npu_channel **channel)
{
	struct ring_channel *ring;
	int ret =
		request->in->fd_count == 2 ?
			ring_new(link, request->in->fds[1], 1, answer, &ring) :
			-FI_EINVAL;

	if (ret)
		return ret;
	ret = meet_peer(ring, request->in, offer);
	if (ret) {
		ring_close_channel(&ring->channel);
		return ret;
	}
	npu_message_add_fd(&request->out, request->ep->ctl->ctlseg_fd);
	*channel = &ring->channel;
	return 0;
}

static int ring_confirm(struct npu_channel *channel, struct npu_call *call,
			const struct npu_link_terms *answer)
{
	struct ring_channel *ring = ring_of(channel);

	npu_fd_close(&ring->fd);
	return meet_peer(ring, &call->reply, answer);
}

const struct npu_link_ops npu_ring_link = {
	.send = npu_ring_send,
	.sendv = npu_ring_sendv,
	.send_last = npu_ring_send_last,
	.poll = npu_ring_poll,
	.place = npu_ring_place,
	.is_full = npu_ring_channel_is_full,
	.stream_payload = STREAM_PAYLOAD,
	.path = NPU_PATH_RING,
	.route = NPU_ROUTE_LOCAL,
	.prepare = ring_prepare,
	.size = sizeof(struct ring_link),
	.open = ring_open,
	.close = ring_close,
	.offer = ring_offer,
	.accept = ring_accept,
	.confirm = ring_confirm,
	.start = ring_start,
	.shutdown = ring_shutdown,
	.close_channel = ring_close_channel,
	.arm = npu_ring_arm,
};
