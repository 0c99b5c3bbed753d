/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The verbs link's completions, and its receiving side. A frame that the sink
 * refuses is copied out of its slot, so that no peer holds up another. The
 * window bounds those copies.
 */
#include "link/verbs.h"
#include "util/log.h"
#include <endian.h>

#define COMPLETIONS_AT_ONCE 16

struct refused {
	struct npu_list entry;
	struct npu_frame frame;
	char payload[];
};

static struct verbs_channel *find(struct verbs_link *link, uint32_t qp_number)
{
	return npu_hash_get(&link->by_number, qp_number, struct verbs_channel,
			    by_number);
}

static void note_failure(struct verbs_channel *conn, enum ibv_wc_status status)
{
	struct npu_fault fault;

	if (conn->state != VERBS_RUNNING || conn->err)
		return;
	conn->status = status;
	if (npu_rdma_may_be_outage(status)) {
		conn->state = VERBS_BROKEN;
		verbs_add_chore(conn);
		return;
	}
	fault = npu_rdma_fault(status);
	NPU_WARN(FI_LOG_EP_DATA, "%s, with %s\n", fault.text,
		 npu_addr_text(&conn->channel.peer).str);
	verbs_fail(conn, fault.err);
}

static void note_sent(struct verbs_channel *conn, uint64_t count)
{
	conn->settled = npu_max(conn->settled,
				conn->work[(count - 1) % VERBS_DEPTH].sent);
	conn->outage_deadline = 0;
	npu_verbs_retire(conn, count);
	if (conn->completed < conn->posted)
		npu_verbs_probe(conn, 1);
}

/* A channel's own slots are posted again with its next queue pair. */
static void give_back(struct verbs_link *link, struct verbs_channel *conn,
		      struct verbs_slot *slot)
{
	if (link->srq)
		npu_verbs_post_receive(link, NULL, slot);
	else if (conn && conn->state != VERBS_BROKEN)
		npu_verbs_post_receive(link, conn, slot);
}

static void note_completion(struct verbs_link *link, const struct ibv_wc *wc)
{
	struct verbs_slot *slot =
		wc->wr_id & VERBS_IS_RECEIVE ?
			(void *) (uintptr_t) (wc->wr_id & ~VERBS_IS_RECEIVE) :
			NULL;
	struct verbs_channel *conn;

	if (slot && !wc->status) {
		slot->qp_number = wc->qp_num;
		slot->len = wc->byte_len;
		slot->credit = be32toh(wc->imm_data);
		npu_list_append(&link->arrivals, &slot->entry);
		return;
	}
	if (slot)
		give_back(link, NULL, slot);
	conn = find(link, wc->qp_num);
	if (conn && wc->status)
		note_failure(conn, wc->status);
	else if (conn)
		note_sent(conn, wc->wr_id);
}

int npu_verbs_harvest(struct verbs_link *link)
{
	struct ibv_wc wcs[COMPLETIONS_AT_ONCE];
	struct verbs_channel *conn;
	int count, total = 0;

	do {
		count = ibv_poll_cq(link->cq.verbs, COMPLETIONS_AT_ONCE, wcs);
		for (int i = 0; i < count; i++, total++)
			note_completion(link, &wcs[i]);
	} while (count == COMPLETIONS_AT_ONCE);
	if (count < 0) {
		npu_list_foreach (conn, &link->channels, entry)
			verbs_fail(conn, -FI_EIO);
	}
	return total;
}

void npu_verbs_drop_backlog(struct verbs_channel *conn)
{
	struct refused *refused;

	npu_list_foreach_safe (refused, &conn->backlog, entry)
		free(refused);
	npu_list_init(&conn->backlog);
}

/* Nothing that follows a bad frame is delivered. */
static void reject(struct verbs_channel *conn, int err)
{
	conn->rejects = true;
	conn->err = err;
	verbs_add_chore(conn);
}

/* Returns false if the frame must come again. */
static bool offer_to_sink(struct verbs_channel *conn,
			  const struct npu_frame *frame, const void *payload)
{
	int ret = conn->rejects ? 0 :
				  conn->channel.link->links->sink->deliver(
					  &conn->channel, frame, payload);

	if (ret == -FI_EAGAIN)
		return false;
	if (ret)
		reject(conn, ret);
	if (++conn->delivered - conn->told >= verbs_owner(conn)->window / 2)
		verbs_add_chore(conn);
	return true;
}

static bool keep(struct verbs_channel *conn, const struct npu_frame *frame)
{
	struct refused *refused = malloc(sizeof(*refused) + frame->len);

	if (!refused)
		return false;
	refused->frame = *frame;
	memcpy(refused->payload, frame + 1, frame->len);
	npu_list_append(&conn->backlog, &refused->entry);
	verbs_add_chore(conn);
	return true;
}

/* A peer's last frame may exceed the window. */
static bool is_valid(const struct verbs_channel *conn,
		     const struct verbs_slot *slot)
{
	const struct npu_frame *frame = (const void *) slot->bytes;

	if (slot->credit - (uint32_t) conn->credited >
	    conn->channel.sent - conn->credited)
		return false;
	return !slot->len ||
	       (slot->len >= sizeof(*frame) &&
		slot->len - sizeof(*frame) == frame->len &&
		conn->received - conn->told <= verbs_owner(conn)->window);
}

/* Returns false if memory is short, and the frame must stay in its slot. */
static bool take(struct verbs_channel *conn, const struct verbs_slot *slot,
		 bool may_deliver)
{
	const struct npu_frame *frame = (const void *) slot->bytes;

	if (!is_valid(conn, slot)) {
		reject(conn, -EPROTO);
		return true;
	}
	conn->other_is_ready = true;
	conn->credited += slot->credit - (uint32_t) conn->credited;
	if (!slot->len)
		return true;
	if (!(may_deliver && npu_list_empty(&conn->backlog) &&
	      offer_to_sink(conn, frame, frame + 1)) &&
	    !keep(conn, frame))
		return false;
	conn->received++;
	return true;
}

/* Returns false if it must wait, for memory or for a postponed channel. */
static bool take_oldest(struct verbs_link *link)
{
	struct verbs_slot *slot =
		npu_list_first(&link->arrivals, struct verbs_slot, entry);
	struct verbs_channel *conn = find(link, slot->qp_number);
	struct npu_links *links = link->link.links;

	/* The service thread may have accepted the channel just now. */
	if (!conn && atomic_load(&links->inbox_filled))
		return npu_links_adopt(links);
	if (conn && !take(conn, slot, conn->started))
		return false;
	npu_list_remove(&slot->entry);
	give_back(link, conn, slot);
	return true;
}

static int take_all(struct verbs_link *link)
{
	int count = 0;

	while (!npu_list_empty(&link->arrivals) && take_oldest(link))
		count++;
	return count;
}

void npu_verbs_set_aside(struct verbs_channel *conn)
{
	struct verbs_link *link = verbs_owner(conn);
	struct verbs_slot *slot;
	bool has_gap = false;

	npu_list_foreach_safe (slot, &link->arrivals, entry) {
		if (slot->qp_number != conn->qp.name.number)
			continue;
		has_gap = has_gap || !take(conn, slot, false);
		npu_list_remove(&slot->entry);
		give_back(link, conn, slot);
	}
	if (has_gap)
		verbs_fail(conn, -FI_ENOMEM);
}

static int deliver_backlog(struct verbs_channel *conn)
{
	struct refused *refused;
	int events = 0;

	npu_list_foreach_safe (refused, &conn->backlog, entry) {
		if (!offer_to_sink(conn, &refused->frame, refused->payload))
			break;
		npu_list_remove(&refused->entry);
		free(refused);
		events++;
	}
	return events;
}

/* Returns the events. The channel may be gone afterwards. */
static int do_chores(struct verbs_channel *conn)
{
	int events;

	if (conn->state == VERBS_BROKEN && !conn->err)
		npu_verbs_restart(conn);
	/* What has arrived is delivered before the channel ends. */
	if (conn->err)
		npu_verbs_close_qp(conn);
	events = deliver_backlog(conn);
	if (conn->err && !conn->qp.verbs && npu_list_empty(&conn->backlog)) {
		conn->channel.link->links->sink->ended(&conn->channel,
						       conn->err);
		return events + 1;
	}
	if ((conn->state == VERBS_RUNNING && !npu_verbs_flush(conn)) ||
	    !npu_list_empty(&conn->backlog))
		verbs_add_chore(conn);
	return events;
}

int npu_verbs_deliver(struct verbs_link *link)
{
	struct verbs_channel *conn;
	struct npu_list chores;
	int events = take_all(link);

	npu_list_init(&chores);
	npu_list_splice(&chores, &link->chores);
	/* Closing a queue pair harvests, and so may bring frames for others. */
	while ((conn = npu_list_pop(&chores, struct verbs_channel, chores))) {
		events += do_chores(conn);
		events += take_all(link);
	}
	return events;
}
