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
#ifndef NPU_LINK_RING_LINK_H
#define NPU_LINK_RING_LINK_H

#include "link/ring_memory.h"
#include "util/copy.h"

#define HOT_MAX 16
/* No real frame is this long. Its tag is a tier to move on to, or else the
 * present one, to rewind. */
#define MOVE_ON_LEN UINT32_MAX

struct ring_channel {
	struct npu_ring out;
	_Atomic uint32_t *out_state;
	struct npu_ctlseg *ctlseg; /* the peer's */
	struct npu_ring in;
	/* The channel on which we send to this peer. It is another one if both
	 * ends connected at once. */
	struct ring_channel *reply;
	uint32_t warmth; /* frames since it cooled or was last checked */
	uint32_t watched; /* the length of payload that it expects, or 0 */
	uint32_t sent_at_turn; /* out.position, when the peer last answered */
	bool hot;
	bool may_be_hot;
	struct npu_channel channel;

	_Atomic uint32_t *in_state;
	struct npu_ctlseg_ep *peer_ep;
	uint32_t peer_bit;
	uint32_t bit;
	unsigned int side;
	enum tier out_tier, in_tier;
	size_t long_bytes; /* sent in a narrow ring */
	size_t resident; /* the start of its narrow data area that has pages */
	struct npu_list by_growth; /* while that may be trimmed */
	int fd; /* until the handshake is over */
	struct npu_ring_memory memory;
	bool claims_large; /* it counts in the link's large_rings */
	bool started;
	struct npu_hash_node by_bit;
	struct npu_hash_node by_peer;
	struct npu_list cooling;
	struct npu_watch watch;
	struct npu_copier copier;
};

struct ring_link {
	struct npu_link link;
	unsigned int polls;
	unsigned int hot_count;
	bool took_a_turn; /* in the last poll */
	struct ring_channel *hot[HOT_MAX];
	struct npu_list cooling;
	struct npu_hash by_bit;
	struct npu_hash by_peer;
	/* What its outgoing rings have of the endpoint's budget. */
	struct ring_channel *wide;
	unsigned int large_rings;
	size_t resident;
	struct npu_list trimmable;
	atomic_uint next_bit;
};

static inline struct ring_channel *ring_of(struct npu_channel *channel)
{
	return container_of(channel, struct ring_channel, channel);
}

static inline struct ring_link *link_of(struct npu_link *link)
{
	return container_of(link, struct ring_link, link);
}

static inline struct npu_ctl_ep *ep_of(const struct ring_channel *ring)
{
	return &ring->channel.link->links->ep;
}

static inline void enter_tier(struct ring_channel *ring, struct npu_ring *end,
			      enum tier tier, unsigned int direction)
{
	char *part = ring->memory.narrow;

	if (tier == SMALL) {
		npu_ring_init(end, part + small_head_at(direction), SMALL_SLOTS,
			      part + narrow_data_at(direction), NARROW_DATA, 0);
	} else if (tier == LARGE) {
		end->slots = (void *) (part + large_slots_at(direction));
		end->slot_count = LARGE_SLOTS;
	} else {
		npu_assert(ring->memory.wide);
		part = ring->memory.wide + wide_ring_at(direction);
		npu_ring_init(end, part + WIDE_DATA, LARGE_SLOTS, part,
			      WIDE_DATA, WIDE_GAP);
		/* Page faults in the first lap would spoil the timing of
		 * copies. */
		npu_populate(end->data, end->data_size);
	}
}

NPU_INLINE bool peer_is_gone(const struct ring_channel *ring)
{
	return atomic_load_explicit(ring->out_state, memory_order_acquire) ==
		       CLOSED ||
	       !npu_ctlseg_is_alive(ring->ctlseg);
}

/* Has our own next poll visit the ring. */
static inline void revisit(struct ring_channel *ring)
{
	npu_doorbell_set(ep_of(ring)->shared, ring->bit);
}

/* ring_send.c */
int npu_ring_send(struct npu_channel *channel, uint64_t word, uint64_t tag,
		  uint64_t data, const void *payload);
int npu_ring_sendv(struct npu_channel *channel, const struct npu_frame *frame,
		   const struct iovec *iov, size_t count);
void npu_ring_send_last(struct npu_channel *channel, uint64_t word,
			uint64_t tag, uint64_t data);
void *npu_ring_place(struct npu_channel *channel, size_t len);
bool npu_ring_channel_is_full(struct npu_channel *channel, size_t len);
/* Rings the peer's doorbell and wakes it. Returns 0, to suit a tail call. */
int npu_ring_notify(struct ring_channel *ring);

/* ring_budget.c */
NPU_COLD void npu_ring_map_wide(struct ring_channel *ring);
/* Counts a long payload, and moves to the wide ring once that is worth it. */
void npu_ring_widen(struct ring_channel *ring, size_t len);
/* Moves to a ring with more slots, if it lacks those and can. */
bool npu_ring_outgrow(struct ring_channel *ring);
bool npu_ring_can_outgrow(const struct ring_channel *ring);
/* Takes the pages of drained rings but spared, until more bytes fit. */
bool npu_ring_trim(struct ring_link *link, struct ring_channel *spared,
		   size_t more);
/* Whether a payload of len bytes may take the pages that it needs. */
bool npu_ring_claim_pages(struct ring_channel *ring, size_t len);
void npu_ring_drop_claims(struct ring_channel *ring);

/* ring_receive.c */
int npu_ring_poll(struct npu_link *base);
int npu_ring_arm(struct npu_link *base);
void npu_ring_cool(struct ring_link *link, struct ring_channel *ring);

#endif /* NPU_LINK_RING_LINK_H */
