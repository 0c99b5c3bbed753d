/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The verbs link's sending side. Work is queued in the channel, and stays there
 * until it is acknowledged, so that a new queue pair can post it again. Each
 * send's immediate data is its credit: how many of the peer's frames have been
 * delivered here.
 */
#include "link/verbs.h"
#include "util/copy.h"
#include "util/log.h"
#include <endian.h>

#define SIGNAL_EVERY 16

/* Each request has room in the CQ, as a failure reports even unsignalled ones.
 */
static bool can_post(const struct verbs_channel *conn)
{
	return conn->state == VERBS_RUNNING && !conn->err &&
	       conn->posted - conn->completed < conn->qp.depth &&
	       verbs_owner(conn)->send_room;
}

/* New work is taken only if it can be posted at once. */
static bool has_room(const struct verbs_channel *conn)
{
	return conn->queued == conn->posted && can_post(conn);
}

static void describe(struct verbs_channel *conn, struct verbs_work *work,
		     struct ibv_send_wr *wr)
{
	struct verbs_link *link = verbs_owner(conn);

	wr->opcode = IBV_WR_SEND_WITH_IMM;
	wr->imm_data = htobe32((uint32_t) conn->delivered);
	wr->num_sge = work->len > 0;
	wr->send_flags = IBV_SEND_SIGNALED;
	if (work->slot) {
		*wr->sg_list = npu_pin_sge(&link->slots.pin, work->slot->bytes,
					   work->len);
	} else if (work->kind == VERBS_FRAME) {
		*wr->sg_list =
			(struct ibv_sge){(uintptr_t) work->small, work->len, 0};
		wr->send_flags = IBV_SEND_INLINE;
	} else if (work->kind == VERBS_PROBE) {
		*wr->sg_list = npu_pin_sge(&link->probe.pin, link->probe.bytes,
					   work->len);
		wr->opcode = IBV_WR_RDMA_WRITE;
		wr->wr.rdma.remote_addr = conn->other.probe_addr;
		wr->wr.rdma.rkey = conn->other.probe_key;
	}
}

/* A request goes unsignalled only behind one whose completion is still to come.
 */
static void post_next(struct verbs_channel *conn)
{
	struct ibv_sge sge;
	struct ibv_send_wr *bad,
		wr = {.wr_id = conn->posted + 1, .sg_list = &sge};
	int ret;

	describe(conn, &conn->work[conn->posted % VERBS_DEPTH], &wr);
	if (conn->signalled <= conn->completed ||
	    wr.wr_id - conn->signalled >= SIGNAL_EVERY)
		wr.send_flags |= IBV_SEND_SIGNALED;
	ret = ibv_post_send(conn->qp.verbs, &wr, &bad);
	if (ret) {
		NPU_WARN(FI_LOG_EP_DATA, "cannot post a send: %s\n",
			 fi_strerror(ret));
		verbs_fail(conn, -FI_EIO);
		return;
	}
	if (wr.opcode == IBV_WR_SEND_WITH_IMM) {
		conn->told = conn->delivered;
		conn->must_tell = false;
	}
	if (wr.send_flags & IBV_SEND_SIGNALED)
		conn->signalled = wr.wr_id;
	conn->posted++;
	verbs_owner(conn)->send_room--;
}

static struct verbs_work *queue(struct verbs_channel *conn,
				enum verbs_work_kind kind, size_t len,
				struct verbs_slot *slot)
{
	struct verbs_work *work = &conn->work[conn->queued++ % VERBS_DEPTH];

	conn->channel.sent += kind == VERBS_FRAME;
	conn->slots_held += slot != NULL;
	work->sent = conn->channel.sent - conn->owes_last;
	work->slot = slot;
	work->len = (uint32_t) len;
	work->kind = (uint8_t) kind;
	return work;
}

void npu_verbs_probe(struct verbs_channel *conn, uint32_t len)
{
	if (conn->signalled > conn->completed || !has_room(conn))
		return;
	queue(conn, VERBS_PROBE, len, NULL);
	post_next(conn);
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
static bool has_slot(const struct verbs_channel *conn)
{
	return conn->slots_held < verbs_owner(conn)->slots.free_count;
}

static int send_frame(struct verbs_channel *conn, const struct npu_frame *frame,
		      const struct iovec *iov, size_t count)
{
	size_t len = sizeof(*frame) + frame->len;
	struct verbs_slot *slot = NULL;
	struct verbs_work *work;

	if (!has_room(conn))
		return conn->err ? conn->err : -FI_EAGAIN;
	if (len > conn->qp.inline_size) {
		if (!has_slot(conn))
			return -FI_EAGAIN;
		slot = (void *) npu_slot_take(&verbs_owner(conn)->slots);
	}
	work = queue(conn, VERBS_FRAME, len, slot);
	gather(slot ? slot->bytes : work->small, frame, iov, count);
	post_next(conn);
	conn->channel.link->bytes += frame->len;
	return conn->err;
}

static bool has_credit(const struct verbs_channel *conn)
{
	return conn->channel.sent - conn->credited < conn->other.window;
}

int npu_verbs_sendv(struct npu_channel *channel, const struct npu_frame *frame,
		    const struct iovec *iov, size_t count)
{
	struct verbs_channel *conn = verbs_channel_of(channel);

	if (!has_credit(conn) || conn->owes_last)
		return conn->err ? conn->err : -FI_EAGAIN;
	return send_frame(conn, frame, iov, count);
}

/* It counts as sent from now on, so that the close waits for it. */
void npu_verbs_send_last(struct npu_channel *channel, uint64_t word,
			 uint64_t tag, uint64_t data)
{
	struct verbs_channel *conn = verbs_channel_of(channel);

	conn->last = (struct npu_frame){.word = word, .tag = tag, .data = data};
	conn->owes_last = true;
	channel->sent++;
	verbs_add_chore(conn);
}

static void pay_last(struct verbs_channel *conn)
{
	conn->channel.sent--;
	conn->owes_last = false;
	if (send_frame(conn, &conn->last, NULL, 0) != -FI_EAGAIN)
		return;
	conn->channel.sent++;
	conn->owes_last = true;
}

static bool owes_credit(const struct verbs_channel *conn)
{
	return conn->must_tell ||
	       conn->delivered - conn->told >= verbs_owner(conn)->window / 2;
}

bool npu_verbs_flush(struct verbs_channel *conn)
{
	while (conn->posted < conn->queued && can_post(conn))
		post_next(conn);
	if (conn->owes_last)
		pay_last(conn);
	if (owes_credit(conn) && has_room(conn)) {
		queue(conn, VERBS_CREDIT, 0, NULL);
		post_next(conn);
	}
	return conn->posted == conn->queued && !conn->owes_last &&
	       !owes_credit(conn);
}

bool npu_verbs_is_full(struct npu_channel *channel, size_t len)
{
	const struct verbs_channel *conn = verbs_channel_of(channel);
	bool needs_slot = sizeof(struct npu_frame) + len > conn->qp.inline_size;

	return !conn->err && (!has_credit(conn) || !has_room(conn) ||
			      (needs_slot && !has_slot(conn)));
}

void npu_verbs_retire(struct verbs_channel *conn, uint64_t count)
{
	struct verbs_link *link = verbs_owner(conn);
	struct verbs_slot *slot;

	for (; conn->completed < count; conn->completed++) {
		slot = conn->work[conn->completed % VERBS_DEPTH].slot;
		npu_slot_give(&link->slots, (char *) slot);
		conn->slots_held -= slot != NULL;
		if (conn->completed < conn->posted)
			link->send_room++;
		else
			conn->posted++;
	}
}
