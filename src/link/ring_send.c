/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Writes frames. */
#include "link/ring_link.h"

NPU_NOINLINE int npu_ring_notify(struct ring_channel *ring)
{
	npu_doorbell_set(ring->peer_ep, ring->peer_bit);
	npu_sleepers_wake(ep_of(ring)->ctl, &ring->peer_ep->sleepers);
	return 0;
}

NPU_INLINE int tell_reader(struct ring_channel *ring, size_t len)
{
	ring->channel.link->bytes += len;
	/* Orders the compiler. The receiver's membarrier orders the CPU. */
	atomic_signal_fence(memory_order_seq_cst);
	if (npu_likely(atomic_load_explicit(ring->out_state,
					    memory_order_relaxed) == HOT))
		return 0;
	return npu_ring_notify(ring);
}

NPU_INLINE int publish(struct ring_channel *ring, uint64_t word, uint64_t tag,
		       uint64_t data)
{
	npu_ring_publish(&ring->out, word, tag, data);
	return tell_reader(ring, word >> 32);
}

/* As opposed to sending a stream. */
NPU_INLINE bool takes_turns(const struct ring_channel *ring)
{
	return ring->out.position - ring->sent_at_turn <= 3;
}

NPU_INLINE bool has_pages(struct ring_channel *ring, size_t len)
{
	return len <= NPU_RING_INLINE || ring->out_tier == WIDE ||
	       ring->resident >= NARROW_DATA || npu_ring_claim_pages(ring, len);
}

NPU_INLINE int reserve(struct ring_channel *ring, size_t len, char **payload)
{
	if (peer_is_gone(ring)) {
		revisit(ring);
		return -FI_ECONNRESET;
	}
	if (len >= NPU_RING_LONG && ring->out_tier != WIDE)
		npu_ring_widen(ring, len);
	if (!has_pages(ring, len))
		return -FI_EAGAIN;
	*payload = npu_ring_reserve(&ring->out, len);
	if (npu_unlikely(!*payload) && npu_ring_outgrow(ring))
		*payload = npu_ring_reserve(&ring->out, len);
	return *payload ? 0 : -FI_EAGAIN;
}

NPU_INLINE enum npu_copy_way fill(struct ring_channel *ring, char *place,
				  const void *bytes, size_t len)
{
	if (len < NPU_COPIER_MIN)
		npu_copy(place, bytes, len);
	else if (place != bytes)
		return npu_copy_to_reader(&ring->copier, place, bytes, len);
	return NPU_COPY_WHOLE;
}

static NPU_NOINLINE int send_any(struct ring_channel *ring, uint64_t word,
				 uint64_t tag, uint64_t data,
				 const void *payload)
{
	size_t len = word >> 32;
	enum npu_copy_way way;
	char *place;
	int ret = reserve(ring, len, &place);

	if (ret)
		return ret;
	way = fill(ring, place, payload, len);
	ret = publish(ring, word, tag, data);
	/* If the peers take turns, a similar frame follows after a wait. A
	 * reader would take shorter ones' lines back meanwhile. */
	if (len > NPU_RING_WATCHED && way != NPU_COPY_STREAMING &&
	    takes_turns(ring))
		npu_ring_prepare(&ring->out, len);
	return ret;
}

NPU_INLINE bool has_slot_at_once(const struct ring_channel *ring)
{
	return npu_likely(npu_ring_has_slot(&ring->out) && !peer_is_gone(ring));
}

NPU_INLINE int send_inline(struct ring_channel *ring, uint64_t word,
			   uint64_t tag, uint64_t data, const void *payload,
			   size_t len)
{
	struct npu_frame *frame = npu_ring_take(&ring->out, len, &word);

	if (len > NPU_RING_ONE_SLOT)
		npu_copy_lines(frame + 1, payload, len);
	else
		npu_copy_short(frame + 1, payload, len);
	npu_ring_fill(frame, word, tag, data);
	if (!takes_turns(ring))
		npu_ring_prepare_slots(&ring->out, len);
	return tell_reader(ring, len);
}

static NPU_NOINLINE int send_longer(struct ring_channel *ring, uint64_t word,
				    uint64_t tag, uint64_t data,
				    const void *payload)
{
	size_t len = word >> 32;

	if (!npu_ring_runs_on(len) || !has_slot_at_once(ring))
		return send_any(ring, word, tag, data, payload);
	return send_inline(ring, word, tag, data, payload, len);
}

int npu_ring_send(struct npu_channel *channel, uint64_t word, uint64_t tag,
		  uint64_t data, const void *payload)
{
	struct ring_channel *ring = ring_of(channel);
	size_t len = word >> 32;

	if (npu_unlikely(len > NPU_RING_ONE_SLOT || !has_slot_at_once(ring)))
		return send_longer(ring, word, tag, data, payload);
	return send_inline(ring, word, tag, data, payload, len);
}

int npu_ring_sendv(struct npu_channel *channel, const struct npu_frame *frame,
		   const struct iovec *iov, size_t count)
{
	struct ring_channel *ring = ring_of(channel);
	char *place;
	int ret = reserve(ring, frame->len, &place);

	if (ret)
		return ret;
	for (size_t i = 0; i < count; place += iov[i++].iov_len)
		fill(ring, place, iov[i].iov_base, iov[i].iov_len);
	return publish(ring, frame->word, frame->tag, frame->data);
}

/* A narrow ring may move on before it takes the frame. Where streaming stores
 * win, the caller's ordinary ones would cost more than the copy. */
void *npu_ring_place(struct npu_channel *channel, size_t len)
{
	struct ring_channel *ring = ring_of(channel);
	struct npu_ring trial = ring->out;

	if (ring->out_tier != WIDE || len < NPU_COPIER_MIN ||
	    npu_copier_streams(&ring->copier, len))
		return NULL;
	return npu_ring_reserve(&trial, len);
}

/* A ring that has refused a frame cannot move on, so its spare slot is free. */
void npu_ring_send_last(struct npu_channel *channel, uint64_t word,
			uint64_t tag, uint64_t data)
{
	publish(ring_of(channel), word, tag, data);
}

bool npu_ring_channel_is_full(struct npu_channel *channel, size_t len)
{
	struct ring_channel *ring = ring_of(channel);

	return !has_pages(ring, len) || (npu_ring_is_full(&ring->out, len) &&
					 !npu_ring_can_outgrow(ring));
}
