/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The verbs link's data path. All channels share one set of pinned slots. A
 * frame that the sink refuses is copied out of its slot, so that no peer holds
 * up another; credits bound those copies. They return as each send's immediate
 * data.
 */
#include "link/verbs.h"
#include "util/copy.h"
#include "util/log.h"
#include <endian.h>
#include <stdlib.h>

#define SIGNAL_EVERY	    16
#define COMPLETIONS_AT_ONCE 16
/* In a work request's id. The rest is the slot's offset; a send's id is its
 * number on the channel. */
#define IS_RECEIVE (1ULL << 63)

struct refused {
	struct npu_list entry;
	struct npu_frame frame;
	char payload[];
};

static struct verbs_link *link_of(const struct verbs_channel *conn)
{
	return verbs_link_of(conn->channel.link);
}

static struct verbs_channel *find(struct verbs_link *link, uint32_t qp_number)
{
	return npu_hash_get(&link->by_number, qp_number, struct verbs_channel,
			    by_number);
}

static void add_chore(struct verbs_channel *conn)
{
	if (npu_list_empty(&conn->chores))
		npu_list_append(&link_of(conn)->chores, &conn->chores);
}

void npu_verbs_fail(struct verbs_channel *conn, int err)
{
	if (!conn->err)
		conn->err = err;
	conn->channel.parted = true;
	add_chore(conn);
}

/* Each request has room in the CQ, as a failure reports even unsignalled ones.
 */
static int check_room(const struct verbs_channel *conn)
{
	if (conn->err)
		return conn->err;
	return conn->posted - conn->completed < VERBS_DEPTH &&
			       link_of(conn)->cq_room ?
		       0 :
		       -FI_EAGAIN;
}

/* A request goes unsignalled only behind one whose completion is still to come.
 */
static int post(struct verbs_channel *conn, struct ibv_send_wr *wr, char *slot)
{
	struct ibv_send_wr *bad;
	int ret;

	wr->wr_id = conn->posted + 1;
	wr->imm_data = htobe32(conn->credits_owed);
	if (conn->signalled <= conn->completed ||
	    wr->wr_id - conn->signalled >= SIGNAL_EVERY)
		wr->send_flags |= IBV_SEND_SIGNALED;
	ret = ibv_post_send(conn->qp.verbs, wr, &bad);
	if (ret) {
		NPU_WARN(FI_LOG_EP_DATA, "cannot post a send: %s\n",
			 fi_strerror(ret));
		npu_slot_give(&link_of(conn)->slots, slot);
		npu_verbs_fail(conn, -FI_EIO);
		return conn->err;
	}
	if (wr->opcode == IBV_WR_SEND_WITH_IMM)
		conn->credits_owed = 0;
	if (wr->send_flags & IBV_SEND_SIGNALED)
		conn->signalled = wr->wr_id;
	conn->channel.sent += (uint64_t) wr->num_sge;
	conn->work[conn->posted++ % VERBS_DEPTH] =
		(struct verbs_work){conn->channel.sent, slot};
	conn->slots_held += slot != NULL;
	link_of(conn)->cq_room--;
	return 0;
}

static int post_empty(struct verbs_channel *conn, enum ibv_wr_opcode opcode)
{
	struct ibv_send_wr wr = {.opcode = opcode,
				 .send_flags = IBV_SEND_SIGNALED};
	int ret = check_room(conn);

	return ret ? ret : post(conn, &wr, NULL);
}

/* An empty write needs neither a key nor a receive. */
void npu_verbs_probe(struct verbs_channel *conn)
{
	if (conn->signalled <= conn->completed)
		post_empty(conn, IBV_WR_RDMA_WRITE);
}

static void gather(char *to, const struct npu_frame *frame,
		   const struct iovec *iov, size_t count)
{
	memcpy(to, frame, sizeof(*frame));
	to += sizeof(*frame);
	for (size_t i = 0; i < count; to += iov[i++].iov_len)
		npu_copy(to, iov[i].iov_base, iov[i].iov_len);
}

/* A channel holds no more than it leaves, in case its peer has stopped. */
static char *take_slot(struct verbs_channel *conn)
{
	struct npu_slots *slots = &link_of(conn)->slots;

	return conn->slots_held < slots->free_count ? npu_slot_take(slots) :
						      NULL;
}

int npu_verbs_sendv(struct npu_channel *channel, const struct npu_frame *frame,
		    const struct iovec *iov, size_t count)
{
	struct verbs_channel *conn = verbs_channel_of(channel);
	char small[NPU_QP_INLINE_MAX], *slot = NULL;
	struct ibv_sge sge = {(uintptr_t) small, sizeof(*frame) + frame->len,
			      0};
	struct ibv_send_wr wr = {.sg_list = &sge,
				 .num_sge = 1,
				 .opcode = IBV_WR_SEND_WITH_IMM,
				 .send_flags = IBV_SEND_INLINE};
	int ret = check_room(conn);

	if (ret || !conn->credits)
		return ret ? ret : -FI_EAGAIN;
	if (sge.length > conn->qp.inline_size) {
		slot = take_slot(conn);
		if (!slot)
			return -FI_EAGAIN;
		sge = npu_pin_sge(&link_of(conn)->slots.pin, slot, sge.length);
		wr.send_flags = IBV_SEND_SIGNALED;
	}
	gather(slot ? slot : small, frame, iov, count);
	ret = post(conn, &wr, slot);
	if (ret)
		return ret;
	conn->credits--;
	channel->link->bytes += frame->len;
	return 0;
}

int npu_verbs_send(struct npu_channel *channel, uint64_t word, uint64_t tag,
		   uint64_t data, const void *payload)
{
	struct npu_frame frame = {.word = word, .tag = tag, .data = data};
	struct iovec iov = {(void *) payload, frame.len};

	return npu_verbs_sendv(channel, &frame, &iov, 1);
}

bool npu_verbs_is_full(struct npu_channel *channel)
{
	const struct verbs_channel *conn = verbs_channel_of(channel);

	return !conn->credits || check_room(conn) == -FI_EAGAIN;
}

void npu_verbs_retire(struct verbs_channel *conn, uint64_t count)
{
	struct verbs_link *link = link_of(conn);
	char *slot;

	for (; conn->completed < count; conn->completed++) {
		slot = conn->work[conn->completed % VERBS_DEPTH].slot;
		npu_slot_give(&link->slots, slot);
		conn->slots_held -= slot != NULL;
		link->cq_room++;
	}
}

static void note_failure(struct verbs_channel *conn, enum ibv_wc_status status)
{
	struct npu_fault fault = npu_rdma_fault(status);

	if (!conn->err)
		NPU_WARN(FI_LOG_EP_DATA, "%s, with %s\n", fault.text,
			 npu_addr_text(&conn->channel.peer).str);
	npu_verbs_fail(conn, fault.err);
}

static void note_sent(struct verbs_channel *conn, uint64_t count)
{
	conn->settled = npu_max(conn->settled,
				conn->work[(count - 1) % VERBS_DEPTH].sent);
	npu_verbs_retire(conn, count);
	if (conn->completed < conn->posted)
		npu_verbs_probe(conn);
}

int npu_verbs_post_receive(struct verbs_link *link, char *slot)
{
	struct ibv_sge sge =
		npu_pin_sge(&link->slots.pin, slot, VERBS_SLOT_SIZE);
	struct ibv_recv_wr *bad,
		wr = {.wr_id = IS_RECEIVE |
			       (uint64_t) (slot - link->slots.bytes),
		      .sg_list = &sge,
		      .num_sge = 1};
	int ret = ibv_post_srq_recv(link->srq, &wr, &bad);

	if (ret)
		NPU_WARN_ONCE(FI_LOG_EP_DATA, "cannot post a receive: %s\n",
			      fi_strerror(ret));
	return ret ? -FI_EIO : 0;
}

static void note_completion(struct verbs_link *link, const struct ibv_wc *wc)
{
	char *slot = wc->wr_id & IS_RECEIVE ?
			     link->slots.bytes + (wc->wr_id & ~IS_RECEIVE) :
			     NULL;
	struct verbs_channel *conn;

	if (slot && !wc->status) {
		link->arrivals[link->arrivals_added++ % VERBS_SLOTS] =
			(struct verbs_arrival){slot, wc->qp_num, wc->byte_len,
					       wc->wc_flags & IBV_WC_WITH_IMM ?
						       be32toh(wc->imm_data) :
						       0};
		return;
	}
	if (slot)
		npu_verbs_post_receive(link, slot);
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
			npu_verbs_fail(conn, -FI_EIO);
	}
	return total;
}

static void drop_backlog(struct verbs_channel *conn)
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
	add_chore(conn);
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
	conn->undelivered--;
	if (++conn->credits_owed >= VERBS_WINDOW / 2)
		add_chore(conn);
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
	add_chore(conn);
	return true;
}

static bool is_valid(const struct verbs_channel *conn,
		     const struct verbs_arrival *arrival)
{
	const struct npu_frame *frame = (const void *) arrival->slot;

	if (arrival->credits > VERBS_WINDOW - conn->credits)
		return false;
	return !arrival->len ||
	       (arrival->len >= sizeof(*frame) &&
		arrival->len - sizeof(*frame) == frame->len &&
		frame->len <= NPU_FRAME_PAYLOAD &&
		conn->undelivered + conn->credits_owed < VERBS_WINDOW);
}

/* Returns false if memory is short, and the frame must stay in its slot. */
static bool take(struct verbs_channel *conn, struct verbs_arrival *arrival)
{
	const struct npu_frame *frame = (const void *) arrival->slot;

	if (!is_valid(conn, arrival)) {
		reject(conn, -EPROTO);
		return true;
	}
	conn->other_is_ready = true;
	conn->credits += arrival->credits;
	arrival->credits = 0;
	if (!arrival->len)
		return true;
	conn->received++;
	conn->undelivered++;
	if ((npu_list_empty(&conn->backlog) &&
	     offer_to_sink(conn, frame, frame + 1)) ||
	    keep(conn, frame))
		return true;
	conn->received--;
	conn->undelivered--;
	return false;
}

/* Returns false if it must wait, for memory or for a postponed channel. */
static bool take_oldest(struct verbs_link *link)
{
	struct verbs_arrival arrival =
		link->arrivals[link->arrivals_taken % VERBS_SLOTS];
	struct verbs_channel *conn = find(link, arrival.qp_number);
	struct npu_links *links = link->link.links;

	/* The service thread may have accepted the channel just now. */
	if (!conn && npu_links_adopt(links))
		conn = find(link, arrival.qp_number);
	if (!conn && atomic_load(&links->inbox_filled))
		return false;
	link->arrivals_taken++;
	if (conn && !take(conn, &arrival)) {
		link->arrivals[--link->arrivals_taken % VERBS_SLOTS] = arrival;
		return false;
	}
	npu_verbs_post_receive(link, arrival.slot);
	return true;
}

static int take_all(struct verbs_link *link)
{
	int count = 0;

	while (link->arrivals_taken != link->arrivals_added &&
	       take_oldest(link))
		count++;
	return count;
}

/* Returns the events. The channel may be gone afterwards. */
static int do_chores(struct verbs_channel *conn)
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
	if (conn->err && npu_list_empty(&conn->backlog)) {
		conn->channel.link->links->sink->ended(&conn->channel,
						       conn->err);
		return events + 1;
	}
	if ((conn->credits_owed >= VERBS_WINDOW / 2 &&
	     post_empty(conn, IBV_WR_SEND_WITH_IMM)) ||
	    !npu_list_empty(&conn->backlog))
		add_chore(conn);
	return events;
}

int npu_verbs_deliver(struct verbs_link *link)
{
	struct verbs_channel *conn;
	struct npu_list chores;
	int events = take_all(link);

	npu_list_init(&chores);
	npu_list_splice(&chores, &link->chores);
	/* Closing a channel harvests, and so may bring frames for the next. */
	while ((conn = npu_list_pop(&chores, struct verbs_channel, chores))) {
		events += do_chores(conn);
		events += take_all(link);
	}
	return events;
}

void npu_verbs_discard(struct verbs_link *link, struct verbs_channel *only)
{
	uint64_t end = link->arrivals_added;
	struct verbs_arrival arrival;
	struct verbs_channel *conn;

	link->arrivals_added = link->arrivals_taken;
	for (uint64_t i = link->arrivals_taken; i < end; i++) {
		arrival = link->arrivals[i % VERBS_SLOTS];
		if (only && arrival.qp_number != only->qp.name.number) {
			link->arrivals[link->arrivals_added++ % VERBS_SLOTS] =
				arrival;
			continue;
		}
		conn = only ? only : find(link, arrival.qp_number);
		if (conn && arrival.len)
			conn->received++;
		npu_verbs_post_receive(link, arrival.slot);
	}
	if (only)
		drop_backlog(only);
}
