/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Finds the rings that have frames, and delivers those. */
#include "link/ring_link.h"
#include <unistd.h>

#define FRAMES_TO_WARM	16
#define FRAMES_AT_ONCE	64
#define POLLS_PER_CHORE 256
#define POLLS_TO_COOL	(64 * POLLS_PER_CHORE)

static NPU_NOINLINE void after_credit(struct ring_channel *ring)
{
	if (ring->memory.may_widen &&
	    npu_ring_peer_has_wide(&ring->memory, ring->side))
		npu_ring_map_wide(ring);
	/* Unfenced: a sender that waits for room also has a timer. */
	npu_sleepers_wake(ep_of(ring)->ctl, &ring->peer_ep->sleepers);
}

/* False if the frame makes no sense. */
static NPU_NOINLINE bool follow(struct ring_channel *ring,
				const struct npu_frame *frame)
{
	uint64_t tier = frame->tag;

	if (frame->len != MOVE_ON_LEN || tier < ring->in_tier || tier > WIDE ||
	    (tier == WIDE && !ring->memory.wide))
		return false;
	ring->in.position++;
	if (tier == ring->in_tier)
		npu_ring_rewind(&ring->in);
	else
		enter_tier(ring, &ring->in, (enum tier) tier, !ring->side);
	ring->in_tier = (enum tier) tier;
	return true;
}

NPU_INLINE const struct npu_link_sink *sink_of(const struct ring_channel *ring)
{
	return ring->channel.link->links->sink;
}

/* Returns 0, or what the sink has said against it. */
NPU_INLINE int deliver(struct ring_channel *ring, const struct npu_frame *frame,
		       uint32_t len)
{
	uint32_t bytes;
	int ret = sink_of(ring)->deliver(
		&ring->channel, frame,
		npu_ring_payload(&ring->in, frame, len, &bytes));

	if (npu_likely(!ret) &&
	    npu_unlikely(npu_ring_consume(&ring->in, len, bytes)))
		after_credit(ring);
	return ret;
}

/* After count frames. */
NPU_INLINE void pause_reading(struct ring_channel *ring, int count)
{
	/* So that the writer knows when it may reuse or free the pages. */
	if (ring->in_tier != WIDE && count) {
		npu_ring_give_credit(&ring->in);
		if (npu_ring_want_credit(&ring->in, false))
			after_credit(ring);
	}
	ring->warmth += (uint32_t) count;
}

/* Returns the frames delivered, or the error that has ended the channel. */
NPU_INLINE int drain(struct ring_channel *ring)
{
	const struct npu_frame *frame;
	int count = 0, ret = 0;
	uint32_t len;

	while (!ret && count < FRAMES_AT_ONCE &&
	       (frame = npu_ring_peek(&ring->in))) {
		len = frame->len;
		if (npu_unlikely(len > NPU_FRAME_PAYLOAD)) {
			ret = follow(ring, frame) ? 0 : -EPROTO;
			continue;
		}
		ret = deliver(ring, frame, len);
		count += !ret;
	}
	if (npu_unlikely(ret && ret != -FI_EAGAIN)) {
		sink_of(ring)->ended(&ring->channel, ret);
		return ret;
	}
	pause_reading(ring, count);
	return count;
}

/* Leaves a closed ring closed. */
static void set_state(struct ring_channel *ring, enum reader_state state)
{
	if (atomic_load_explicit(ring->in_state, memory_order_relaxed) !=
	    CLOSED)
		atomic_store(ring->in_state, state);
}

static void warm(struct ring_link *link, struct ring_channel *ring)
{
	npu_assert(!ring->hot && link->hot_count < HOT_MAX);
	npu_list_detach(&ring->cooling);
	link->hot[link->hot_count++] = ring;
	ring->hot = true;
	set_state(ring, HOT);
}

void npu_ring_cool(struct ring_link *link, struct ring_channel *ring)
{
	unsigned int i = 0;

	npu_assert(ring->hot);
	while (link->hot[i] != ring)
		i++;
	link->hot[i] = link->hot[--link->hot_count];
	ring->hot = false;
	ring->warmth = 0;
	set_state(ring, COLD);
	npu_list_append(&link->cooling, &ring->cooling);
	revisit(ring);
}

static int visit(struct ring_link *link, struct ring_channel *ring)
{
	/* Before draining, so that the peer's last frames are not missed. */
	bool gone = peer_is_gone(ring) ||
		    atomic_load_explicit(ring->in_state,
					 memory_order_relaxed) == CLOSED;
	int count;

	ring->channel.parted = gone;
	count = drain(ring);
	if (count < 0)
		return 1;
	if (npu_ring_peek(&ring->in)) {
		revisit(ring);
	} else if (gone) {
		link->link.links->sink->ended(&ring->channel, -FI_ECONNRESET);
		return count + 1;
	}
	/* Only after a frame: a caller that has armed will then not sleep. */
	if (count && !ring->hot && ring->may_be_hot &&
	    ring->warmth >= FRAMES_TO_WARM && link->hot_count < HOT_MAX)
		warm(link, ring);
	return count;
}

static int visit_bit(struct ring_link *link, uint64_t bit)
{
	struct npu_hash_node *node, *next;
	int count = 0;

	for (node = npu_hash_find(&link->by_bit, bit); node; node = next) {
		next = node->next;
		if (node->key == bit)
			count += visit(link,
				       container_of(node, struct ring_channel,
						    by_bit));
	}
	return count;
}

static NPU_NOINLINE int answer_doorbell(struct ring_link *link,
					struct npu_ctlseg_ep *ep)
{
	int count = 0, word;

	for (uint64_t words = npu_doorbell_take(&ep->summary); words;
	     words &= words - 1) {
		word = __builtin_ctzll(words);
		for (uint64_t bits = npu_doorbell_take(&ep->doorbell[word]);
		     bits; bits &= bits - 1)
			count += visit_bit(
				link, (uint64_t) word * 64 +
					      (uint64_t) __builtin_ctzll(bits));
	}
	return count;
}

static NPU_NOINLINE void do_chores(struct ring_link *link)
{
	struct ring_channel *ring =
		npu_list_pop(&link->cooling, struct ring_channel, cooling);

	if (ring) {
		npu_list_append(&link->cooling, &ring->cooling);
		if (npu_ring_peek(&ring->in))
			revisit(ring);
	}
	npu_ring_trim(link, NULL, 0);
	if (link->polls % POLLS_TO_COOL || link->hot_count < 2)
		return;
	for (unsigned int i = link->hot_count; i-- > 0;) {
		ring = link->hot[i];
		if (!ring->warmth)
			npu_ring_cool(link, ring);
		ring->warmth = 0;
	}
}

static NPU_NOINLINE int serve_rings(struct ring_link *link)
{
	struct npu_ctlseg_ep *ep = link->link.links->ep.shared;
	int count = 0, ret;

	link->took_a_turn = false;
	for (unsigned int i = 0; i < link->hot_count; i++) {
		if (npu_ring_peek(&link->hot[i]->in)) {
			/* Watching would slow the writer of a stream. */
			link->hot[i]->watched = 0;
			ret = drain(link->hot[i]);
			count += ret < 0 ? 1 : ret;
		}
	}
	if (npu_unlikely(npu_doorbell_is_set(ep)))
		count += answer_doorbell(link, ep);
	if (npu_unlikely(!(++link->polls % POLLS_PER_CHORE)))
		do_chores(link);
	return count;
}

/*
 * For the first frame since we last sent. It is likely to get a similar answer,
 * so fetch the lines for that now. A look at the next slot would be a cache
 * miss, or find a message whose receive is just about to be posted.
 */
NPU_INLINE int take_turn(struct ring_channel *ring,
			 const struct npu_frame *frame, uint32_t len)
{
	struct ring_channel *reply = ring->reply;
	int ret;

	ring->watched =
		len > NPU_RING_ONE_SLOT && len <= NPU_RING_WATCHED ? len : 0;
	/* Lines are asked for in the order of their use. The peer's polls take
	 * back one that comes while its store waits behind another. */
	if (ring->watched)
		npu_ring_watch(&ring->in, len);
	if (npu_ring_runs_on(len))
		npu_prefetch_to_write(npu_ring_slot(&reply->out) + 1);
	else if (ring->watched)
		npu_ring_prepare(&reply->out, len);
	/* A longer answer takes so long that the peer's polls undo this. */
	if (len <= NPU_RING_WATCHED)
		npu_prefetch_to_write(npu_ring_slot(&reply->out));
	reply->sent_at_turn = reply->out.position;
	ret = deliver(ring, frame, len);
	if (npu_likely(!ret))
		pause_reading(ring, 1);
	else if (ret != -FI_EAGAIN)
		sink_of(ring)->ended(&ring->channel, ret);
	return ret != -FI_EAGAIN;
}

/* The compiler makes a short path for each place that a payload can have. */
static NPU_NOINLINE int take_any_turn(struct ring_link *link,
				      struct ring_channel *ring,
				      const struct npu_frame *frame)
{
	uint32_t len = frame->len;

	link->took_a_turn = true;
	if (npu_likely(len <= NPU_RING_ONE_SLOT))
		return take_turn(ring, frame, len);
	if (len <= NPU_RING_INLINE)
		return take_turn(ring, frame, len);
	return len <= NPU_FRAME_PAYLOAD ? take_turn(ring, frame, len) :
					  serve_rings(link);
}

/*
 * A turn passes over the other rings and the rest of a burst, so no two polls
 * in a row take one. A new peer must be heard at once, as its messages come
 * before the news that it cannot be called.
 */
NPU_INLINE bool may_take_turn(const struct ring_link *link,
			      const struct ring_channel *ring)
{
	return ring->reply->sent_at_turn != ring->reply->out.position &&
	       !link->took_a_turn &&
	       !npu_doorbell_is_set(link->link.links->ep.shared);
}

/* Most polls find nothing, and should find that out without a stack frame. */
int npu_ring_poll(struct npu_link *base)
{
	struct ring_link *link = link_of(base);
	const struct npu_frame *frame;
	struct ring_channel *ring;

	for (unsigned int i = 0; i < link->hot_count; i++) {
		ring = link->hot[i];
		frame = npu_ring_peek(&ring->in);
		if (!frame) {
			if (ring->watched)
				npu_ring_watch(&ring->in, ring->watched);
			continue;
		}
		return may_take_turn(link, ring) ?
			       take_any_turn(link, ring, frame) :
			       serve_rings(link);
	}
	link->took_a_turn = false;
	if (npu_unlikely(npu_doorbell_is_set(base->links->ep.shared) ||
			 !((link->polls + 1) % POLLS_PER_CHORE)))
		return serve_rings(link);
	link->polls++;
	return 0;
}

int npu_ring_arm(struct npu_link *base)
{
	struct ring_link *link = link_of(base);
	struct ring_channel *ring;

	npu_ring_trim(link, NULL, 0);
	while (link->hot_count)
		npu_ring_cool(link, link->hot[0]);
	if (npu_list_empty(&link->cooling))
		return -1;
	/* If seccomp now forbids it, wait for the store buffers to drain. */
	if (npu_membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED)) {
		NPU_SYSCALL_ERROR("membarrier");
		usleep(1000);
	}
	while ((ring = npu_list_pop(&link->cooling, struct ring_channel,
				    cooling)))
		revisit(ring);
	return -1;
}
