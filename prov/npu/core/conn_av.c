/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/conn_av.h"
#include "util/copy.h"
#include "util/system.h"
#include <stdlib.h>

#define IDENTIFY_TIMEOUT_MS 10000

static struct npu_slots *slots_for(struct npu_worker *worker, size_t context)
{
	return context ? &worker->context_slots[context - 1] : &worker->slots;
}

static struct npu_conn *in_slot(struct npu_worker *worker, fi_addr_t index,
				size_t context)
{
	struct npu_slots *slots = slots_for(worker, context);

	return index < slots->count ? slots->at[index] : NULL;
}

static int grow_slots(struct npu_slots *slots, fi_addr_t index)
{
	size_t count = npu_max(2 * slots->count, npu_align_up(index + 1, 64));
	struct npu_conn **at = npu_alloc_apart(count * sizeof(*at));

	if (!at)
		return -FI_ENOMEM;
	npu_copy(at, slots->at, slots->count * sizeof(*at));
	free(slots->at);
	*slots = (struct npu_slots){at, count};
	return 0;
}

void npu_slots_free(struct npu_worker *worker)
{
	for (size_t context = 0; context <= worker->context_count; context++)
		free(slots_for(worker, context)->at);
	free(worker->context_slots);
	worker->slots = (struct npu_slots){0};
	worker->at_hand = 0;
	worker->context_slots = NULL;
	worker->context_count = 0;
}

static void end_call(struct npu_conn *place)
{
	npu_call_free(place->call);
	place->call = NULL;
	npu_conn_put(place);
}

/* Between tries the call is kept by a connection with the node:service itself
 * for its address. Only the first try waits. */
static int identify(struct npu_worker *worker, const struct npu_addr *addr,
		    struct npu_addr *found)
{
	struct npu_conn *place = npu_conn_find(worker, addr);
	int timeout_ms = 0, ret;

	if (!place) {
		place = npu_conn_get(worker, addr);
		if (!place)
			return -FI_ENOMEM;
		place->call = npu_call_new(&worker->links.ep, addr,
					   NPU_SERVICE_IDENTIFY, NPU_ROUTE_ANY);
		timeout_ms = NPU_CALL_PATIENCE_MS;
	}
	ret = place->call ? npu_call_identity(place->call, timeout_ms, found) :
			    -FI_ENOMEM;
	if (ret != -FI_EAGAIN)
		end_call(place);
	return ret;
}

/* Gives up the reference of its slot. */
static void release(struct npu_conn *conn)
{
	conn->unmap_due = conn->request_count;
	if (!conn->unmap_due)
		npu_hybm_peer_reset(&conn->memory);
	npu_conn_put(conn);
}

/* Receives that are directed at the index go on to wait for the successor. */
static void replace(struct npu_conn *former, struct npu_conn *successor)
{
	bool is_new = successor->users == 1;

	if (is_new)
		successor->source = former->source;
	if (successor->source != former->source)
		npu_conn_report_failure(former, -FI_ECONNRESET);
	former->is_replaced = true;
	release(former);
}

static int fill_slot(struct npu_worker *worker, fi_addr_t index,
		     const struct npu_addr *addr)
{
	struct npu_conn *conn = npu_conn_get(worker, addr), *former;
	struct npu_slots *slots;

	if (!conn)
		return -FI_ENOMEM;
	slots = slots_for(worker, addr->context);
	former = in_slot(worker, index, addr->context);
	if (former == conn) {
		conn->is_in_doubt = conn->error;
		npu_conn_put(conn);
		return 0;
	}
	if (index >= slots->count && grow_slots(slots, index)) {
		npu_conn_put(conn);
		return -FI_ENOMEM;
	}
	if (former)
		replace(former, conn);
	slots->at[index] = conn;
	if (conn->index == FI_ADDR_NOTAVAIL)
		conn->index = index;
	/* It is wanted again, and the user may get pointers to its memory. */
	conn->unmap_due = false;
	return 0;
}

/* A slot keeps the connection, and so the news, for receives that are yet to
 * come. */
void npu_conn_note_closed(struct npu_conn *conn)
{
	struct npu_worker *worker = conn->worker;

	conn->has_closed = true;
	if (!worker->closing && npu_av_lookup(worker->av, conn->index, NULL) &&
	    !in_slot(worker, conn->index, npu_conn_addr(conn)->context))
		fill_slot(worker, conn->index, npu_conn_addr(conn));
}

/* All that the peer had sent has been delivered by then. */
static bool may_have_successor(const struct npu_conn *conn)
{
	return conn->is_in_doubt && npu_list_empty(&conn->channels);
}

/* If nobody answers at a node:service, a connection that was there before
 * stays, with its error. */
static int fill_from_av(struct npu_worker *worker, fi_addr_t addr,
			const struct npu_conn *known)
{
	size_t context = npu_addr_rx_context(addr, worker->context_bits);
	struct npu_av_entry entry;
	struct npu_addr peer;
	int ret;

	if (context >= NPU_CONTEXTS_MAX ||
	    !npu_av_lookup(worker->av,
			   npu_addr_index(addr, worker->context_bits), &entry))
		return npu_av_missing(addr);
	peer = entry.addr;
	if (npu_addr_is_well_known(&entry.addr)) {
		ret = identify(worker, &entry.addr, &peer);
		if (ret == -FI_EAGAIN)
			return ret;
		if (ret)
			return known ? 0 : npu_unreachable(&entry.addr, ret);
	} else if (known) {
		return 0;
	}
	peer = npu_addr_context(&peer, (unsigned int) context);
	return fill_slot(worker, entry.index, &peer);
}

int npu_conn_resolve(struct npu_worker *worker, fi_addr_t addr,
		     struct npu_conn **conn)
{
	int ret;

	*conn = npu_conn_known(worker, addr);
	if (npu_likely(*conn && !may_have_successor(*conn)))
		return 0;
	if (!worker->enabled)
		return NPU_REFUSE(-FI_EOPBADSTATE, FI_LOG_EP_DATA,
				  "the endpoint is not enabled for this\n");
	ret = fill_from_av(worker, addr, *conn);
	*conn = npu_conn_known(worker, addr);
	return ret;
}

int npu_conn_await(struct npu_worker *worker, fi_addr_t addr, uint64_t deadline,
		   struct npu_conn **conn)
{
	unsigned int tries = 0;
	int ret;

	deadline = npu_min(deadline, npu_deadline(IDENTIFY_TIMEOUT_MS));
	while ((ret = npu_conn_resolve(worker, addr, conn)) == -FI_EAGAIN) {
		if (!npu_ms_until(deadline))
			return NPU_REFUSE(-FI_ETIMEDOUT, FI_LOG_EP_CTRL,
					  "address %llu does not answer\n",
					  (unsigned long long) addr);
		npu_unlock(&worker->lock);
		npu_backoff(&tries);
		npu_lock(&worker->lock);
	}
	return ret;
}

static void reindex(struct npu_conn *conn, fi_addr_t old)
{
	if (conn && conn->index == old)
		conn->index =
			npu_av_find(conn->worker->av, npu_conn_addr(conn));
}

/* Looks up again the connections that had the index old, and that the entry may
 * stand for. */
static void reindex_all(struct npu_worker *worker,
			const struct npu_av_entry *entry, fi_addr_t old)
{
	struct npu_conn *conn;
	struct npu_addr addr;

	if (npu_addr_is_well_known(&entry->addr)) {
		npu_list_foreach (conn, &worker->conns, entry)
			reindex(conn, old);
		return;
	}
	for (unsigned int i = 0; i <= worker->context_count; i++) {
		addr = npu_addr_context(&entry->addr, i);
		reindex(npu_conn_find(worker, &addr), old);
	}
}

void npu_conns_note_insert(struct npu_worker *worker,
			   const struct npu_av_entry *entry)
{
	reindex_all(worker, entry, FI_ADDR_NOTAVAIL);
	worker->has_new_peers = worker->has_watches;
	if (worker->has_new_peers && worker->enabled)
		npu_ctl_ep_wake(&worker->links.ep);
}

/* The channels stay, as the peer may still be sending. */
static void empty_slot(struct npu_worker *worker, fi_addr_t index,
		       size_t context)
{
	struct npu_conn *conn = in_slot(worker, index, context);

	if (!conn)
		return;
	slots_for(worker, context)->at[index] = NULL;
	npu_conn_report_failure(conn, -FI_ECANCELED);
	/* Its unexpected messages keep it, but inserting it again is a new try.
	 */
	if (!conn->request_count && npu_list_empty(&conn->channels))
		npu_conn_clear_error(conn);
	release(conn);
}

void npu_conns_note_remove(struct npu_worker *worker,
			   const struct npu_av_entry *entry)
{
	struct npu_conn *place = npu_conn_find(worker, &entry->addr);

	if (place && npu_addr_is_well_known(&entry->addr))
		end_call(place);
	reindex_all(worker, entry, entry->index);
	for (size_t context = 0; context <= worker->context_count; context++)
		empty_slot(worker, entry->index, context);
}
