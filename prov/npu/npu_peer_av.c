/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which peer an index of the AV stands for. */
#include "npu_av.h"
#include "npu_msg.h"
#include "util/copy.h"
#include "util/system.h"
#include <stdlib.h>

#define IDENTIFY_TIMEOUT_MS 10000

static int grow_slots(struct npu_ep *ep)
{
	struct npu_peer **peers = calloc(ep->av->capacity, sizeof(*peers));

	if (!peers)
		return -FI_ENOMEM;
	npu_copy(peers, ep->peers, ep->peer_slots * sizeof(*peers));
	free(ep->peers);
	ep->peers = peers;
	ep->peer_slots = ep->av->capacity;
	return 0;
}

static void end_call(struct npu_peer *place)
{
	npu_call_free(place->call);
	place->call = NULL;
	npu_peer_put(place);
}

/* Between tries the call is kept by a peer with the node:service itself for
 * its address. Only the first try waits. */
static int identify(struct npu_ep *ep, const struct npu_addr *addr,
		    struct npu_addr *found)
{
	struct npu_peer *place = npu_peer_find(ep, addr);
	int timeout_ms = 0, ret;

	if (!place) {
		place = npu_peer_get(ep, addr);
		if (!place)
			return -FI_ENOMEM;
		place->call = npu_call_new(&ep->links.ep, addr,
					   NPU_SERVICE_IDENTIFY, NPU_ROUTE_ANY);
		timeout_ms = NPU_CALL_PATIENCE_MS;
	}
	ret = place->call ? npu_call_identity(place->call, timeout_ms, found) :
			    -FI_ENOMEM;
	if (ret != -FI_EAGAIN)
		end_call(place);
	return ret;
}

/* Gives up the reference of the peer's slot. */
static void release(struct npu_peer *peer)
{
	peer->unmap_due = peer->op_count;
	if (!peer->unmap_due)
		npu_hybm_peer_reset(&peer->memory);
	npu_peer_put(peer);
}

/* Receives that are directed at the index go on to wait for the successor. */
static void replace(struct npu_peer *former, struct npu_peer *successor)
{
	bool is_new = successor->users == 1;

	if (is_new)
		successor->source = former->source;
	if (successor->source != former->source)
		npu_recv_fail_directed(former, -FI_ECONNRESET);
	former->is_replaced = true;
	release(former);
}

static int fill_slot(struct npu_ep *ep, fi_addr_t index,
		     const struct npu_addr *addr)
{
	struct npu_peer *former = npu_peer_known(ep, index), *peer;

	if (former && former == npu_peer_find(ep, addr)) {
		former->is_in_doubt = former->error;
		return 0;
	}
	if (index >= ep->peer_slots && grow_slots(ep))
		return -FI_ENOMEM;
	peer = npu_peer_get(ep, addr);
	if (!peer)
		return -FI_ENOMEM;
	if (former)
		replace(former, peer);
	ep->peers[index] = peer;
	if (peer->index == FI_ADDR_NOTAVAIL)
		peer->index = index;
	/* It is wanted again, and the user may get pointers to its memory. */
	peer->unmap_due = false;
	return 0;
}

/* A slot keeps the peer, and so the news, for receives that are yet to come. */
void npu_peer_note_closed(struct npu_peer *peer)
{
	struct npu_ep *ep = peer->ep;

	peer->has_closed = true;
	if (!ep->closing && npu_av_entry(ep->av, peer->index) &&
	    !npu_peer_known(ep, peer->index))
		fill_slot(ep, peer->index, &peer->memory.base.addr);
}

/* If nobody answers, a peer that was there before stays, with its error. */
static int fill_well_known_slot(struct npu_ep *ep,
				const struct npu_av_entry *entry)
{
	struct npu_addr addr;
	int ret = identify(ep, &entry->addr, &addr);

	if (!ret)
		return fill_slot(ep, entry->index, &addr);
	if (ret == -FI_EAGAIN)
		return ret;
	return npu_peer_known(ep, entry->index) ?
		       0 :
		       npu_peer_unreachable(&entry->addr, ret);
}

/* All that it had sent has been delivered by then. */
static bool may_have_successor(const struct npu_peer *peer, fi_addr_t index)
{
	return peer->is_in_doubt && npu_list_empty(&peer->channels) &&
	       npu_addr_is_well_known(&npu_av_entry(peer->ep->av, index)->addr);
}

int npu_peer_try(struct npu_ep *ep, fi_addr_t index, struct npu_peer **found)
{
	struct npu_av_entry *entry;
	int ret;

	*found = npu_peer_known(ep, index);
	if (*found && !may_have_successor(*found, index))
		return 0;
	if (!ep->enabled)
		return NPU_REFUSE(-FI_EOPBADSTATE, FI_LOG_EP_DATA,
				  "the endpoint is not enabled\n");
	entry = npu_av_entry(ep->av, index);
	if (!entry)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_DATA,
				  "address %llu is not in the AV\n",
				  (unsigned long long) index);
	ret = npu_addr_is_well_known(&entry->addr) ?
		      fill_well_known_slot(ep, entry) :
		      fill_slot(ep, index, &entry->addr);
	*found = npu_peer_known(ep, index);
	return ret;
}

int npu_peer_for(struct npu_ep *ep, fi_addr_t index, struct npu_peer **found)
{
	uint64_t deadline = npu_deadline(IDENTIFY_TIMEOUT_MS);
	unsigned int tries = 0;
	int ret;

	while ((ret = npu_peer_try(ep, index, found)) == -FI_EAGAIN) {
		if (!npu_ms_until(deadline))
			return npu_peer_unreachable(
				&npu_av_entry(ep->av, index)->addr,
				-FI_ETIMEDOUT);
		npu_unlock(&ep->domain->lock);
		npu_backoff(&tries);
		npu_lock(&ep->domain->lock);
	}
	return ret;
}

void npu_peers_note_insert(struct npu_av *av, const struct npu_av_entry *entry)
{
	struct npu_peer *peer;
	struct npu_ep *ep;

	npu_list_foreach (ep, &av->domain->endpoints, entry) {
		if (ep->av != av)
			continue;
		peer = npu_peer_find(ep, &entry->addr);
		if (peer && peer->index == FI_ADDR_NOTAVAIL)
			peer->index = entry->index;
		if (!npu_addr_is_well_known(&entry->addr))
			continue;
		npu_list_foreach (peer, &ep->all_peers, entry) {
			if (peer->index == FI_ADDR_NOTAVAIL)
				peer->index = npu_av_find(
					av, &peer->memory.base.addr);
		}
	}
}

/* The channels stay, as the peer may still be sending. */
static void forget_index(struct npu_ep *ep, const struct npu_av_entry *entry)
{
	struct npu_peer *peer = npu_peer_known(ep, entry->index), *other;

	if (npu_addr_is_well_known(&entry->addr)) {
		other = npu_peer_find(ep, &entry->addr);
		if (other)
			end_call(other);
		npu_list_foreach (other, &ep->all_peers, entry) {
			if (other->index == entry->index)
				other->index = npu_av_find(
					ep->av, &other->memory.base.addr);
		}
	} else if ((other = npu_peer_find(ep, &entry->addr))) {
		other->index = npu_av_find(ep->av, &entry->addr);
	}
	if (!peer)
		return;
	ep->peers[entry->index] = NULL;
	npu_recv_fail_directed(peer, -FI_ECANCELED);
	/* Its unexpected messages keep it, but inserting it again is a new try.
	 */
	if (!peer->op_count && npu_list_empty(&peer->channels))
		npu_peer_clear_error(peer);
	release(peer);
}

void npu_peers_note_remove(struct npu_av *av, const struct npu_av_entry *entry)
{
	struct npu_ep *ep;

	npu_list_foreach (ep, &av->domain->endpoints, entry) {
		if (ep->av != av)
			continue;
		forget_index(ep, entry);
		/* If the peer has gone already, let go of it now. */
		npu_ep_progress(ep);
	}
}
