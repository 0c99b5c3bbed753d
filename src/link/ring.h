/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A ring of frames with one writer and one reader, in memory that both map.
 *
 * A frame takes one slot, which is one cache line, and a short payload shares
 * it or runs on into the next. Longer payloads go to a separate data area. Both
 * ends work out a payload's place from the lengths alone.
 */
#ifndef NPU_LINK_RING_H
#define NPU_LINK_RING_H

#include "link/link.h"

#define NPU_RING_ONE_SLOT (NPU_CACHE_LINE - sizeof(struct npu_frame))
#define NPU_RING_INLINE	  (NPU_RING_ONE_SLOT + NPU_CACHE_LINE)
#define NPU_RING_LONG	  512
#define NPU_RING_AHEAD	  4 /* slots */
#define NPU_RING_WATCHED  256 /* the longest payload that a reader polls */

struct npu_ring_slot {
	/* The writer stores frame.word last, with release; npu_ring_peek
	 * acquires it. */
	_Alignas(NPU_CACHE_LINE) struct npu_frame frame;
	char payload[NPU_RING_ONE_SLOT];
};

_Static_assert(sizeof(struct npu_ring_slot) == NPU_CACHE_LINE,
	       "a slot is a line");

struct npu_ring_credit {
	/*
	 * The reader's two counts. It stores them with release, after reading;
	 * the writer acquires them, and only when it seems to be short of room.
	 */
	_Atomic uint64_t counts;
	/* The writer sets it to be woken by the next credit, and the reader
	 * clears it. Unfenced: a writer that waits also has a timer. */
	atomic_bool is_wanted;
};

/* One end's private view. It counts slots and bytes for ever, modulo 2^32. */
struct npu_ring {
	struct npu_ring_slot *slots;
	char *data;
	struct npu_ring_credit *credit;
	uint32_t slot_count; /* a power of two, below 2^15 */
	uint32_t data_size; /* a power of two */
	/* Unused bytes after a long payload. The reader's CPU fetches beyond
	 * the end, and would take the next payload's lines from the writer. */
	uint32_t gap;
	uint32_t position; /* of the next slot */
	uint32_t bytes;
	uint32_t credited_position;
	uint32_t credited_bytes;
};

/* With a line for a payload that runs on from the last slot. */
static inline size_t npu_ring_slots_size(uint32_t slot_count)
{
	return npu_align_up((slot_count + 1) * sizeof(struct npu_ring_slot),
			    NPU_WRITER_GAP);
}

/* The bytes of its credit and its slots. */
static inline size_t npu_ring_head_size(uint32_t slot_count)
{
	return NPU_WRITER_GAP + npu_ring_slots_size(slot_count);
}

/* head starts out zeroed. */
static inline void npu_ring_init(struct npu_ring *ring, char *head,
				 uint32_t slot_count, char *data,
				 uint32_t data_size, uint32_t gap)
{
	*ring = (struct npu_ring){
		.credit = (void *) head,
		.slots = (void *) (head + NPU_WRITER_GAP),
		.data = data,
		.slot_count = slot_count,
		.data_size = data_size,
		.gap = gap,
	};
}

NPU_INLINE struct npu_ring_slot *npu_ring_slot(const struct npu_ring *ring)
{
	return &ring->slots[ring->position & (ring->slot_count - 1)];
}

NPU_INLINE bool npu_ring_runs_on(size_t len)
{
	return len > NPU_RING_ONE_SLOT && len <= NPU_RING_INLINE;
}

/* Differs from what the slot held a lap ago, and from zero. */
NPU_INLINE uint16_t npu_ring_stamp(uint32_t position)
{
	return (uint16_t) (position | 0x8000);
}

/* The next payload's place in the data area, and the byte count after it. */
NPU_INLINE char *npu_ring_locate(const struct npu_ring *ring, size_t len,
				 uint32_t *bytes)
{
	uint32_t span = (uint32_t) npu_align_up(len, NPU_CACHE_LINE) +
			(len >= NPU_RING_LONG ? ring->gap : 0);
	uint32_t offset = ring->bytes & (ring->data_size - 1);

	*bytes = ring->bytes + span;
	if (offset + span <= ring->data_size)
		return ring->data + offset;
	*bytes += ring->data_size - offset;
	return ring->data;
}

/* For any frame. One more stays free, so that a last frame needs no
 * reservation. */
NPU_INLINE bool npu_ring_has_slot(const struct npu_ring *ring)
{
	return ring->position - ring->credited_position < ring->slot_count - 2;
}

NPU_INLINE bool npu_ring_has_room(const struct npu_ring *ring, uint32_t bytes)
{
	return npu_ring_has_slot(ring) &&
	       bytes - ring->credited_bytes <= ring->data_size;
}

NPU_INLINE void npu_ring_take_credit(struct npu_ring *ring)
{
	uint64_t credit = atomic_load_explicit(&ring->credit->counts,
					       memory_order_acquire);
	uint32_t bytes = (uint32_t) (credit >> 32);

	ring->credited_position = (uint32_t) credit;
	/* It lags behind a rewind that the reader has yet to see. */
	if ((int32_t) (bytes - ring->credited_bytes) > 0)
		ring->credited_bytes = bytes;
}

/* For the writer: whether the reader is known to be done with every payload. */
static inline bool npu_ring_is_drained(struct npu_ring *ring)
{
	npu_ring_take_credit(ring);
	return ring->credited_bytes == ring->bytes;
}

/* Puts the next payload at the start of the area. The writer does so only when
 * the ring is drained, and the reader must follow at the same frame. */
static inline void npu_ring_rewind(struct npu_ring *ring)
{
	ring->bytes = (uint32_t) npu_align_up(ring->bytes, ring->data_size);
	ring->credited_bytes = ring->bytes;
}

/* The payload's place, or NULL if the ring is full. Publishing must follow. */
NPU_INLINE void *npu_ring_reserve(struct npu_ring *ring, size_t len)
{
	void *payload = &npu_ring_slot(ring)->frame + 1;
	uint32_t bytes = ring->bytes;

	if (len > NPU_RING_INLINE)
		payload = npu_ring_locate(ring, len, &bytes);
	if (npu_unlikely(!npu_ring_has_room(ring, bytes))) {
		npu_ring_take_credit(ring);
		if (!npu_ring_has_room(ring, bytes))
			return NULL;
	}
	ring->bytes = bytes;
	return payload;
}

static inline bool npu_ring_is_full(const struct npu_ring *ring, size_t len)
{
	struct npu_ring trial = *ring;

	return !npu_ring_reserve(&trial, len);
}

/* The next frame's slots, which npu_ring_fill must follow. Stamps the word. */
NPU_INLINE struct npu_frame *npu_ring_take(struct npu_ring *ring, size_t len,
					   uint64_t *word)
{
	struct npu_frame *frame = &npu_ring_slot(ring)->frame;

	*word |= npu_ring_stamp(ring->position);
	ring->position += 1 + npu_ring_runs_on(len);
	return frame;
}

NPU_INLINE void npu_ring_fill(struct npu_frame *frame, uint64_t word,
			      uint64_t tag, uint64_t data)
{
	frame->tag = tag;
	frame->data = data;
	__atomic_store_n(&frame->word, word, __ATOMIC_RELEASE);
}

NPU_INLINE void npu_ring_publish(struct npu_ring *ring, uint64_t word,
				 uint64_t tag, uint64_t data)
{
	struct npu_frame *frame = npu_ring_take(ring, word >> 32, &word);

	npu_ring_fill(frame, word, tag, data);
}

/* Takes the lines for a next payload of len bytes out of the reader's cache,
 * unless it may still need them. */
static inline void npu_ring_prepare(const struct npu_ring *ring, size_t len)
{
	uint32_t bytes;
	const char *next = npu_ring_locate(ring, len, &bytes);

	if (!npu_ring_has_room(ring, bytes))
		return;
	for (size_t at = 0; at < len; at += NPU_CACHE_LINE)
		npu_prefetch_to_write(next + at);
}

/* The same for the slots of a later frame in a stream, which the reader is not
 * polling yet. A caller's locked instruction would wait for each otherwise. */
NPU_INLINE void npu_ring_prepare_slots(const struct npu_ring *ring, size_t len)
{
	const struct npu_ring_slot *slot =
		&ring->slots[(ring->position + NPU_RING_AHEAD) &
			     (ring->slot_count - 1)];

	npu_prefetch_to_write(slot);
	if (npu_ring_runs_on(len))
		npu_prefetch_to_write(slot + 1);
}

/* Polls the lines of a next payload of len bytes too, so that they cross to the
 * reader along with its slot, and not after it. */
NPU_INLINE void npu_ring_watch(const struct npu_ring *ring, size_t len)
{
	const char *next;
	uint32_t bytes;

	if (len <= NPU_RING_INLINE) {
		__builtin_prefetch(npu_ring_slot(ring) + 1);
		return;
	}
	next = npu_ring_locate(ring, len, &bytes);
	for (size_t at = 0; at < len; at += NPU_CACHE_LINE)
		__builtin_prefetch(next + at);
}

/* The next frame, or NULL. */
NPU_INLINE const struct npu_frame *npu_ring_peek(const struct npu_ring *ring)
{
	const struct npu_frame *frame = &npu_ring_slot(ring)->frame;

	return (uint16_t) __atomic_load_n(&frame->word, __ATOMIC_ACQUIRE) ==
			       npu_ring_stamp(ring->position) ?
		       frame :
		       NULL;
}

/* That frame's payload, and the byte count to give npu_ring_consume. */
NPU_INLINE const void *npu_ring_payload(const struct npu_ring *ring,
					const struct npu_frame *frame,
					size_t len, uint32_t *bytes)
{
	*bytes = ring->bytes;
	return len <= NPU_RING_INLINE ? (const void *) (frame + 1) :
					npu_ring_locate(ring, len, bytes);
}

NPU_INLINE void npu_ring_give_credit(const struct npu_ring *ring)
{
	atomic_store_explicit(&ring->credit->counts,
			      (uint64_t) ring->bytes << 32 | ring->position,
			      memory_order_release);
}

/* Changes that flag, and returns what it was. */
static inline bool npu_ring_want_credit(const struct npu_ring *ring, bool wants)
{
	bool was = atomic_load_explicit(&ring->credit->is_wanted,
					memory_order_relaxed);

	if (npu_unlikely(was != wants))
		atomic_store_explicit(&ring->credit->is_wanted, wants,
				      memory_order_relaxed);
	return was;
}

/* A slot that a payload has taken holds no new stamp, and what it does hold
 * must not pass for one a lap later. The writer keeps off until it has credit.
 */
NPU_INLINE void npu_ring_pass_over(struct npu_ring *ring)
{
	struct npu_frame *frame = &npu_ring_slot(ring)->frame;

	if (npu_unlikely(frame->stamp ==
			 npu_ring_stamp(ring->position + ring->slot_count)))
		frame->stamp = 0;
	ring->position++;
}

/* Returns whether it gave the writer credit, as it does every quarter lap. */
NPU_INLINE bool npu_ring_consume(struct npu_ring *ring, size_t len,
				 uint32_t bytes)
{
	ring->position++;
	if (npu_ring_runs_on(len))
		npu_ring_pass_over(ring);
	ring->bytes = bytes;
	if (npu_likely(ring->position - ring->credited_position <
			       ring->slot_count / 4 &&
		       bytes - ring->credited_bytes < ring->data_size / 4))
		return false;
	ring->credited_position = ring->position;
	ring->credited_bytes = bytes;
	npu_ring_give_credit(ring);
	return true;
}

#endif /* NPU_LINK_RING_H */
