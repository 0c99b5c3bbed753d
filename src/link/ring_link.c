/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The shared-memory link: a ring each way for each pair of endpoints.
 *
 * A receiver polls its few busy ("hot") rings directly, and their senders do
 * nothing but publish. The sender of any other ring fences, sets a bit in the
 * receiver's doorbell and wakes its sleepers. So idle peers cost a poll
 * nothing.
 *
 * A hot sender has no fence between its store to the slot and its load of the
 * state, so it can miss a ring going cold while its frame is still invisible.
 * The receiver therefore keeps an eye on such "cooling" rings until it has run
 * membarrier(2), which it does only before sleeping.
 */
#include "link/ring_memory.h"
#include "util/copy.h"
#include "util/fd.h"
#include "util/hash.h"
#include "util/log.h"
#include "util/system.h"
#include <stdlib.h>
#include <unistd.h>

/* An endpoint's, so that memory does not grow by one for every pair. */
#define WIDE_RINGS_MAX 4
#define STREAM_PAYLOAD (16 * NPU_KIB)
/* The last frame of a ring that is outgrown. No real frame is this long. */
#define MOVE_ON_LEN UINT32_MAX

#define HOT_MAX		16
#define FRAMES_TO_WARM	16
#define FRAMES_AT_ONCE	64
#define POLLS_PER_CHORE 256
#define POLLS_TO_COOL	(64 * POLLS_PER_CHORE)

struct terms {
	uint32_t ep_slot;
	uint32_t doorbell_bit;
	uint32_t takes_barriers;
};

struct ring_channel {
	struct npu_ring out;
	_Atomic uint32_t *out_state;
	struct npu_ctlseg *ctlseg; /* the peer's */
	struct npu_ring in;
	uint32_t warmth; /* frames since it was cold, or since the last look if
			    hot */
	uint32_t sent_at_turn; /* out.frames, when the peer last answered */
	bool hot;
	bool may_be_hot;
	struct npu_channel channel;

	_Atomic uint32_t *in_state;
	struct npu_ctlseg_ep *peer_ep;
	uint32_t peer_bit;
	uint32_t bit;
	unsigned int side;
	enum tier out_tier, in_tier;
	size_t long_bytes; /* sent in the large ring */
	int fd; /* until the handshake is over */
	struct npu_ring_memory memory;
	bool claims_wide; /* it is one of the link's wide_rings */
	bool started;
	struct npu_hash_node by_bit;
	struct npu_list cooling;
	struct npu_watch watch;
	struct npu_copier copier;
};

struct ring_link {
	struct npu_link link;
	unsigned int polls;
	unsigned int hot_count;
	bool found_nothing; /* in the hot rings, since the last turn */
	struct ring_channel *hot[HOT_MAX];
	struct npu_list cooling;
	struct npu_hash by_bit;
	unsigned int wide_rings;
	atomic_uint next_bit;
};

static atomic_bool takes_barriers;

static struct ring_channel *ring_of(struct npu_channel *channel)
{
	return container_of(channel, struct ring_channel, channel);
}

static struct ring_link *link_of(struct npu_link *link)
{
	return container_of(link, struct ring_link, link);
}

static struct npu_ctl_ep *ep_of(const struct ring_channel *ring)
{
	return &ring->channel.link->links->ep;
}

static void enter_tier(struct ring_channel *ring, struct npu_ring *end,
		       enum tier tier, unsigned int direction)
{
	char *part = tier == WIDE ? ring->memory.wide : ring->memory.narrow;

	npu_ring_init(end, part + ring_offset(tier, direction),
		      tiers[tier].slots, tiers[tier].data, tiers[tier].gap);
	/* Faults all through the first lap would make the ring seem slow to
	 * those who time it. */
	if (tier == WIDE)
		npu_populate(end->data, end->data_size);
}

NPU_INLINE bool peer_is_gone(const struct ring_channel *ring)
{
	return atomic_load_explicit(ring->out_state, memory_order_acquire) ==
		       CLOSED ||
	       !npu_ctlseg_is_alive(ring->ctlseg);
}

/* Has our own next poll visit the ring. */
static void revisit(struct ring_channel *ring)
{
	npu_doorbell_set(ep_of(ring)->shared, ring->bit);
}

static NPU_NOINLINE int ring_doorbell(struct ring_channel *ring)
{
	npu_doorbell_set(ring->peer_ep, ring->peer_bit);
	npu_sleepers_wake(ep_of(ring)->ctl, &ring->peer_ep->sleepers);
	return 0;
}

NPU_INLINE int publish(struct ring_channel *ring, uint64_t word, uint64_t tag,
		       uint64_t data)
{
	npu_ring_publish(&ring->out, word, tag, data);
	ring->channel.link->bytes += word >> 32;
	/* The compiler must keep the order; the receiver's membarrier does the
	 * rest. */
	atomic_signal_fence(memory_order_seq_cst);
	if (npu_likely(atomic_load_explicit(ring->out_state,
					    memory_order_relaxed) == HOT))
		return 0;
	return ring_doorbell(ring);
}

/* Both ends map the wide rings before either enters one, so that a reader with
 * no address space left is never sent where it cannot follow. */
static NPU_COLD void map_wide(struct ring_channel *ring)
{
	bool is_first = !ring->memory.wide &&
			!npu_ring_peer_has_wide(&ring->memory, ring->side);

	npu_ring_memory_widen(&ring->memory, ring->side);
	if (is_first && ring->memory.wide)
		npu_device_place(ring->channel.link->links->device,
				 ring->memory.wide, wide_size());
}

/* Asks for a wide ring, unless the endpoint has that many. */
static void claim_wide(struct ring_channel *ring, unsigned int most)
{
	struct ring_link *link = link_of(ring->channel.link);

	if (ring->claims_wide || link->wide_rings >= most)
		return;
	map_wide(ring);
	ring->claims_wide = ring->memory.wide;
	link->wide_rings += ring->claims_wide;
}

/* A wide ring has more room for payloads, but no more slots. */
static bool can_move_on(const struct ring_channel *ring)
{
	return ring->out_tier == SMALL ||
	       (ring->out_tier == LARGE && npu_ring_has_slot(&ring->out) &&
		ring->claims_wide &&
		npu_ring_peer_has_wide(&ring->memory, ring->side));
}

/* Whether long payloads have been round the ring, and would be faster in a
 * wide one. Half of those are kept for rings that fill. */
static bool wants_width(struct ring_channel *ring, size_t len)
{
	if (len < NPU_RING_LONG || ring->out_tier != LARGE)
		return false;
	ring->long_bytes += len;
	if (ring->long_bytes > tiers[LARGE].data / 4)
		claim_wide(ring, WIDE_RINGS_MAX / 2);
	return can_move_on(ring);
}

static NPU_NOINLINE char *outgrow(struct ring_channel *ring, size_t len)
{
	if (ring->out_tier == LARGE && npu_ring_has_slot(&ring->out))
		claim_wide(ring, WIDE_RINGS_MAX);
	if (!can_move_on(ring))
		return NULL;
	npu_ring_publish(&ring->out, npu_frame_word(0, 0, MOVE_ON_LEN), 0, 0);
	enter_tier(ring, &ring->out, ++ring->out_tier, ring->side);
	return npu_ring_reserve(&ring->out, len);
}

static int reserve(struct ring_channel *ring, size_t len, char **payload)
{
	if (peer_is_gone(ring)) {
		revisit(ring);
		return -FI_ECONNRESET;
	}
	*payload = len <= npu_ring_max_payload(&ring->out) &&
				   !wants_width(ring, len) ?
			   npu_ring_reserve(&ring->out, len) :
			   NULL;
	if (!*payload)
		*payload = outgrow(ring, len);
	return *payload ? 0 : -FI_EAGAIN;
}

static NPU_NOINLINE int send_any(struct ring_channel *ring, uint64_t word,
				 uint64_t tag, uint64_t data,
				 const void *payload)
{
	enum npu_copy_way way = NPU_COPY_WHOLE;
	size_t len = word >> 32;
	char *place;
	int ret = reserve(ring, len, &place);

	if (ret)
		return ret;
	if (len >= NPU_COPIER_MIN)
		way = npu_copy_to_reader(&ring->copier, place, payload, len);
	else
		npu_copy(place, payload, len);
	ret = publish(ring, word, tag, data);
	/* Between peers that take turns, a wait follows, and then a like frame.
	 */
	if (len > NPU_RING_INLINE && way != NPU_COPY_STREAMING &&
	    ring->out.frames - ring->sent_at_turn <= 3)
		npu_ring_prepare(&ring->out, len);
	return ret;
}

static int ring_send(struct npu_channel *channel, uint64_t word, uint64_t tag,
		     uint64_t data, const void *payload)
{
	struct ring_channel *ring = ring_of(channel);
	size_t len = word >> 32;

	if (npu_unlikely(len > NPU_RING_INLINE ||
			 !npu_ring_has_slot(&ring->out) || peer_is_gone(ring)))
		return send_any(ring, word, tag, data, payload);
	npu_copy_short(npu_ring_slot(&ring->out)->payload, payload, len);
	return publish(ring, word, tag, data);
}

static int ring_sendv(struct npu_channel *channel,
		      const struct npu_frame *frame, const struct iovec *iov,
		      size_t count)
{
	struct ring_channel *ring = ring_of(channel);
	char *place;
	int ret = reserve(ring, frame->len, &place);

	if (ret)
		return ret;
	for (size_t i = 0; i < count; place += iov[i++].iov_len)
		npu_copy(place, iov[i].iov_base, iov[i].iov_len);
	return publish(ring, frame->word, frame->tag, frame->data);
}

/* A ring that has refused a frame cannot move on, so its spare slot is free. */
static void ring_send_last(struct npu_channel *channel, uint64_t word,
			   uint64_t tag, uint64_t data)
{
	publish(ring_of(channel), word, tag, data);
}

static bool ring_is_full(struct npu_channel *channel)
{
	const struct ring_channel *ring = ring_of(channel);

	return !can_move_on(ring) && npu_ring_is_full(&ring->out);
}

static NPU_NOINLINE void after_credit(struct ring_channel *ring)
{
	if (ring->memory.may_widen &&
	    npu_ring_peer_has_wide(&ring->memory, ring->side))
		map_wide(ring);
	/* Unfenced: a sender that waits for room also has a timer. */
	npu_sleepers_wake(ep_of(ring)->ctl, &ring->peer_ep->sleepers);
}

static bool can_follow(const struct ring_channel *ring)
{
	return ring->in_tier == SMALL ||
	       (ring->in_tier == LARGE && ring->memory.wide);
}

/* Returns the frames delivered, or the error with which it has ended the
 * channel. */
NPU_INLINE int drain(struct ring_channel *ring, int most)
{
	const struct npu_link_sink *sink = ring->channel.link->links->sink;
	const struct npu_frame *frame;
	int count = 0, ret;
	uint32_t bytes;

	while (count < most && (frame = npu_ring_peek(&ring->in))) {
		if (npu_unlikely(frame->len > NPU_FRAME_PAYLOAD)) {
			if (frame->len != MOVE_ON_LEN || !can_follow(ring)) {
				ret = -EPROTO;
				goto end;
			}
			enter_tier(ring, &ring->in, ++ring->in_tier,
				   !ring->side);
			continue;
		}
		ret = sink->deliver(&ring->channel, frame,
				    npu_ring_payload(&ring->in, frame, &bytes));
		if (npu_unlikely(ret)) {
			if (ret == -FI_EAGAIN)
				break;
			goto end;
		}
		if (npu_unlikely(npu_ring_consume(&ring->in, bytes)))
			after_credit(ring);
		count++;
	}
	ring->warmth += (uint32_t) count;
	return count;
end:
	sink->ended(&ring->channel, ret);
	return ret;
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
	npu_list_detach(&ring->cooling);
	link->hot[link->hot_count++] = ring;
	ring->hot = true;
	set_state(ring, HOT);
}

static void cool(struct ring_link *link, struct ring_channel *ring)
{
	unsigned int i = 0;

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
	count = drain(ring, FRAMES_AT_ONCE);
	if (count < 0)
		return 1;
	if (npu_ring_peek(&ring->in)) {
		revisit(ring);
	} else if (gone) {
		link->link.links->sink->ended(&ring->channel, -FI_ECONNRESET);
		return count + 1;
	}
	/* Only with a frame, which keeps a caller that has armed from sleeping.
	 */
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
	if (link->polls % POLLS_TO_COOL || link->hot_count < 2)
		return;
	for (unsigned int i = link->hot_count; i-- > 0;) {
		ring = link->hot[i];
		if (!ring->warmth)
			cool(link, ring);
		ring->warmth = 0;
	}
}

static NPU_NOINLINE int serve_rings(struct ring_link *link)
{
	struct npu_ctlseg_ep *ep = link->link.links->ep.shared;
	int count = 0, ret;

	for (unsigned int i = 0; i < link->hot_count; i++) {
		if (npu_ring_peek(&link->hot[i]->in)) {
			ret = drain(link->hot[i], FRAMES_AT_ONCE);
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
 * A frame that we have waited for since our own last one is likely to be alone,
 * and to be answered in kind. So fetch the line for the answer meanwhile, and
 * do not wait for the next slot's.
 */
static NPU_NOINLINE int take_turn(struct ring_link *link,
				  struct ring_channel *ring)
{
	int ret;

	/* While a longer answer is written, the peer's polls take it back. */
	if (npu_ring_slot(&ring->in)->frame.len <= NPU_RING_INLINE)
		npu_prefetch_to_write(npu_ring_slot(&ring->out));
	ring->sent_at_turn = ring->out.frames;
	link->found_nothing = false;
	ret = drain(ring, 1);
	return ret < 0 ? 1 : ret;
}

/* Most polls find nothing, and should find that out without a stack frame. */
static int ring_poll(struct npu_link *base)
{
	struct ring_link *link = link_of(base);
	struct ring_channel *ring;

	for (unsigned int i = 0; i < link->hot_count; i++) {
		ring = link->hot[i];
		if (!npu_ring_peek(&ring->in))
			continue;
		return link->found_nothing &&
				       ring->sent_at_turn != ring->out.frames ?
			       take_turn(link, ring) :
			       serve_rings(link);
	}
	link->found_nothing = true;
	if (npu_unlikely(npu_doorbell_is_set(base->links->ep.shared) ||
			 !((link->polls + 1) % POLLS_PER_CHORE)))
		return serve_rings(link);
	link->polls++;
	return 0;
}

static int ring_arm(struct npu_link *base)
{
	struct ring_link *link = link_of(base);
	struct ring_channel *ring;

	while (link->hot_count)
		cool(link, link->hot[0]);
	if (npu_list_empty(&link->cooling))
		return -1;
	/* If a filter installed since forbids the call, let the store buffers
	 * drain by waiting. */
	if (npu_membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED)) {
		NPU_SYSCALL_ERROR("membarrier");
		usleep(1000);
	}
	while ((ring = npu_list_pop(&link->cooling, struct ring_channel,
				    cooling)))
		revisit(ring);
	return -1;
}

/* Registering is slow once a process has threads. */
static void ring_prepare(void)
{
	takes_barriers =
		!npu_membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
	if (!takes_barriers)
		NPU_WARN_ONCE(FI_LOG_DOMAIN,
			      "every small message will need a fence, as "
			      "membarrier(2) failed: %s\n",
			      fi_strerror(errno));
}

static int ring_open(struct npu_links *links, struct npu_link **opened)
{
	struct ring_link *link = calloc(1, sizeof(*link));

	if (!link)
		return -FI_ENOMEM;
	npu_list_init(&link->cooling);
	*opened = &link->link;
	return 0;
}

static void ring_close(struct npu_link *base)
{
	struct ring_link *link = link_of(base);

	npu_hash_destroy(&link->by_bit);
	free(link);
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

static int ring_start(struct npu_channel *channel)
{
	struct ring_channel *ring = ring_of(channel);

	npu_hash_insert(&link_of(channel->link)->by_bit, &ring->by_bit,
			ring->bit);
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
	ring_doorbell(ring);
	revisit(ring);
}

static void ring_close_channel(struct npu_channel *channel)
{
	struct ring_channel *ring = ring_of(channel);

	if (ring->started) {
		npu_ctl_unwatch(ep_of(ring)->ctl, &ring->watch);
		if (ring->hot)
			cool(link_of(channel->link), ring);
		npu_list_remove(&ring->cooling);
		link_of(channel->link)->wide_rings -= ring->claims_wide;
		npu_hash_remove(&link_of(channel->link)->by_bit, &ring->by_bit);
	}
	if (ring->memory.narrow) {
		atomic_store(ring->in_state, CLOSED);
		if (ring->ctlseg)
			ring_doorbell(ring);
		npu_ring_memory_unmap(&ring->memory);
	}
	npu_ctlseg_put(&ep_of(ring)->ctl->peer_ctlsegs, ring->ctlseg);
	npu_fd_close(&ring->fd);
	free(ring);
}

/* On the service thread too, so it touches nothing that poll does. */
static int ring_new(struct npu_link *link, int fd, unsigned int side,
		    struct npu_link_terms *ours, struct ring_channel **made)
{
	const struct npu_ctl_ep *ep = &link->links->ep;
	struct ring_channel *ring;
	struct terms terms;
	int ret;

	if (ep->slot >= ep->ctl->ctlseg->shared_eps)
		return -EFBIG;
	ring = calloc(1, sizeof(*ring));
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
	.send = ring_send,
	.sendv = ring_sendv,
	.send_last = ring_send_last,
	.poll = ring_poll,
	.is_full = ring_is_full,
	.stream_payload = STREAM_PAYLOAD,
	.path = NPU_PATH_RING,
	.route = NPU_ROUTE_LOCAL,
	.prepare = ring_prepare,
	.open = ring_open,
	.close = ring_close,
	.offer = ring_offer,
	.accept = ring_accept,
	.confirm = ring_confirm,
	.start = ring_start,
	.shutdown = ring_shutdown,
	.close_channel = ring_close_channel,
	.arm = ring_arm,
};
