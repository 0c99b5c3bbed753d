/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Bounds the memory of an endpoint's outgoing rings. One of them may be wide,
 * and a few large. The narrow data areas share a budget of pages: beyond it, a
 * ring that is drained starts again at its first page, and others lose theirs.
 */
#include "link/ring_link.h"
#include "util/log.h"
#include <sys/mman.h>

#define LARGE_RINGS_MAX 4
#define RESIDENT_MAX	NPU_MIB
/* Each costs a cache miss. */
#define TRIM_TRIES 8

/* It may take the spare slot, as the next ring has others. */
static void move_on(struct ring_channel *ring, enum tier tier)
{
	npu_ring_publish(&ring->out, npu_frame_word(0, 0, MOVE_ON_LEN), tier,
			 0);
	if (tier == ring->out_tier)
		npu_ring_rewind(&ring->out);
	else
		enter_tier(ring, &ring->out, tier, ring->side);
	ring->out_tier = tier;
}

/* Both ends map the wide rings before either enters one, so that a reader with
 * no address space left is never sent where it cannot follow. */
NPU_COLD void npu_ring_map_wide(struct ring_channel *ring)
{
	bool is_first = !ring->memory.wide &&
			!npu_ring_peer_has_wide(&ring->memory, ring->side);

	npu_ring_memory_widen(&ring->memory, ring->side);
	if (is_first && ring->memory.wide)
		npu_device_place(ring->channel.link->links->device,
				 ring->memory.wide, wide_size());
}

void npu_ring_widen(struct ring_channel *ring, size_t len)
{
	struct ring_link *link = link_of(ring->channel.link);

	ring->long_bytes += len;
	if (!link->wide && ring->long_bytes > NARROW_DATA) {
		npu_ring_map_wide(ring);
		link->wide = ring->memory.wide ? ring : NULL;
	}
	if (link->wide != ring ||
	    !npu_ring_peer_has_wide(&ring->memory, ring->side))
		return;
	move_on(ring, WIDE);
	npu_list_detach(&ring->by_growth);
}

bool npu_ring_can_outgrow(const struct ring_channel *ring)
{
	return ring->out_tier == SMALL && !npu_ring_has_slot(&ring->out) &&
	       link_of(ring->channel.link)->large_rings < LARGE_RINGS_MAX;
}

bool npu_ring_outgrow(struct ring_channel *ring)
{
	if (!npu_ring_can_outgrow(ring))
		return false;
	ring->claims_large = true;
	link_of(ring->channel.link)->large_rings++;
	move_on(ring, LARGE);
	return true;
}

static void set_resident(struct ring_channel *ring, size_t resident)
{
	struct ring_link *link = link_of(ring->channel.link);

	link->resident += resident - ring->resident;
	ring->resident = resident;
	npu_list_detach(&ring->by_growth);
	if (resident)
		npu_list_append(&link->trimmable, &ring->by_growth);
}

static bool free_pages(struct ring_channel *ring)
{
	if (!madvise(ring->out.data, ring->resident, MADV_REMOVE))
		return true;
	NPU_FALLBACK(ring_pages_kept, FI_LOG_EP_DATA,
		     "idle rings keep their pages, as madvise fails: %s\n",
		     strerror(errno));
	return false;
}

bool npu_ring_trim(struct ring_link *link, struct ring_channel *spared,
		   size_t more)
{
	struct ring_channel *ring;
	bool is_freed;

	for (int tries = 0; link->resident + more > RESIDENT_MAX; tries++) {
		if (tries == TRIM_TRIES || npu_list_empty(&link->trimmable))
			return false;
		ring = npu_list_first(&link->trimmable, struct ring_channel,
				      by_growth);
		is_freed = ring != spared && npu_ring_is_drained(&ring->out) &&
			   free_pages(ring);
		set_resident(ring, is_freed ? 0 : ring->resident);
	}
	return true;
}

static size_t growth(const struct ring_channel *ring, size_t end)
{
	return end > ring->resident ?
		       npu_align_up(end, npu_page_size()) - ring->resident :
		       0;
}

/* A ring that is drained always gets its pages, so that no peer waits for
 * another to read. */
bool npu_ring_claim_pages(struct ring_channel *ring, size_t len)
{
	struct ring_link *link = link_of(ring->channel.link);
	struct npu_ring *out = &ring->out;
	uint32_t bytes;
	size_t at = (size_t) (npu_ring_locate(out, len, &bytes) - out->data);
	size_t more = growth(ring, at + len);
	bool is_drained;

	if (!more)
		return true;
	/* Short payloads share the cost of a rewind with many others. */
	if (len < NPU_RING_LONG || at > ring->resident ||
	    link->resident + more > RESIDENT_MAX) {
		is_drained = npu_ring_is_drained(out);
		if (is_drained && at) {
			if (!npu_ring_has_slot(out) && !npu_ring_outgrow(ring))
				return false;
			move_on(ring, ring->out_tier);
			more = growth(ring, len);
		}
		if (!npu_ring_trim(link, ring, more) && !is_drained) {
			npu_ring_want_credit(out, true);
			return false;
		}
	}
	set_resident(ring, ring->resident + more);
	return true;
}

void npu_ring_drop_claims(struct ring_channel *ring)
{
	struct ring_link *link = link_of(ring->channel.link);

	set_resident(ring, 0);
	link->large_rings -= ring->claims_large;
	if (link->wide == ring)
		link->wide = NULL;
}
