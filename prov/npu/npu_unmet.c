/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A peer that we never had contact with gets no NPU_GOODBYE. If it directed a
 * receive at us later, it would find nobody and take that for a death. So a
 * closing endpoint calls those in its AV.
 */
#include "npu_av.h"
#include "npu_msg.h"
#include "util/system.h"

/* A larger job would end in a storm of connections between all its hosts. */
#define AV_MAX_ACROSS_HOSTS 256
#define CALLS_MAX	    16
/* One that is stopped reads the request when it goes on. */
#define PATIENCE_MS 100

static bool is_unmet(struct npu_ep *ep, const struct npu_av_entry *entry)
{
	const struct npu_peer *peer;

	if (!entry || npu_addr_is_well_known(&entry->addr) ||
	    entry->addr.id == ep->links.ep.addr.id)
		return false;
	if (ep->av->count > AV_MAX_ACROSS_HOSTS &&
	    !npu_addr_may_share_host(&ep->links.ep.addr, &entry->addr))
		return false;
	peer = npu_peer_find(ep, &entry->addr);
	return !peer || (npu_list_empty(&peer->channels) && !peer->op_count &&
			 !peer->error && !peer->has_closed);
}

/* Returns how many are still under way. */
static size_t poll_calls(struct npu_call **calls, size_t count)
{
	for (size_t i = count; i--;) {
		if (npu_call_poll(calls[i], 0) == -FI_EAGAIN)
			continue;
		npu_call_free(calls[i]);
		calls[i] = calls[--count];
	}
	return count;
}

static void finish_calls(struct npu_call **calls, size_t count)
{
	uint64_t deadline = npu_deadline(PATIENCE_MS);
	unsigned int tries = 0;

	while ((count = poll_calls(calls, count)) && npu_ms_until(deadline))
		npu_backoff(&tries);
	while (count)
		npu_call_free(calls[--count]);
}

void npu_unmet_tell(struct npu_ep *ep)
{
	struct npu_call *calls[CALLS_MAX];
	size_t count = 0;

	/* Its peers are taken to be of its own kind. */
	if (!ep->enabled || !ep->directed)
		return;
	for (size_t i = 0; i < ep->av->count; i++) {
		if (!is_unmet(ep, ep->av->entries[i]))
			continue;
		calls[count] = npu_links_closing_call(
			&ep->links, &ep->av->entries[i]->addr, true);
		if (calls[count] && ++count == CALLS_MAX) {
			finish_calls(calls, count);
			count = 0;
		}
	}
	finish_calls(calls, count);
}
