/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The verbs link's queues. All channels share one CQ and the slots to send
 * from. They also share the slots to receive into, if the NIC has shared
 * receive queues.
 */
#include "link/verbs.h"
#include "util/fd.h"
#include "util/log.h"

#define CQ_SIZE		8192
#define SEND_SLOTS	64
#define SHARED_RECEIVES 128
/* Without an SRQ each peer costs slots and room in the CQ. */
#define OWN_WINDOW   32
#define OWN_RECEIVES (OWN_WINDOW + 2)
#define OWN_CQ_SIZE  65536
/* The parts of a low limit on locked memory that slots may take. */
#define SLOTS_SHARE	   4
#define OWN_RECEIVES_SHARE 16

int npu_verbs_post_receive(struct verbs_link *link, struct verbs_channel *conn,
			   struct verbs_slot *slot)
{
	struct ibv_sge sge =
		npu_pin_sge(conn ? &conn->receives.pin : &link->slots.pin,
			    slot->bytes, sizeof(slot->bytes));
	struct ibv_recv_wr *bad,
		wr = {.wr_id = VERBS_IS_RECEIVE | (uintptr_t) slot,
		      .sg_list = &sge,
		      .num_sge = 1};
	int ret = conn ? ibv_post_recv(conn->qp.verbs, &wr, &bad) :
			 ibv_post_srq_recv(link->srq, &wr, &bad);

	if (ret)
		NPU_WARN_ONCE(FI_LOG_EP_DATA, "cannot post a receive: %s\n",
			      fi_strerror(ret));
	return ret ? -FI_EIO : 0;
}

void npu_verbs_close_queues(struct verbs_link *link)
{
	npu_srq_close(link->srq);
	link->srq = NULL;
	npu_rdma_cq_close(&link->cq);
	npu_slots_close(&link->slots);
	npu_slots_close(&link->probe);
	npu_fd_close(&link->socks);
}

static int open_slots(struct npu_rdma *rdma, unsigned int share,
		      unsigned int least, unsigned int most,
		      struct npu_slots *slots)
{
	size_t size = sizeof(struct verbs_slot);

	return npu_slots_open(rdma, size,
			      npu_rdma_afford(rdma, share, size, least, most),
			      least, NPU_PIN_LOCAL, slots);
}

/* Two thirds of the slots receive. */
static int share_receives(struct verbs_link *link)
{
	unsigned int room = (unsigned int) link->cq.verbs->cqe, count;
	int ret = open_slots(link->rdma, SLOTS_SHARE, 2,
			     SEND_SLOTS + SHARED_RECEIVES, &link->slots);

	if (ret)
		return ret;
	count = (unsigned int) npu_min(
		link->slots.count * 2 / 3,
		npu_min(npu_srq_limit(link->rdma), room / 2));
	link->send_room = room - count;
	link->window = VERBS_WINDOW;
	ret = npu_srq_open(link->rdma, count, &link->srq);
	while (!ret && count--)
		ret = npu_verbs_post_receive(
			link, NULL, (void *) npu_slot_take(&link->slots));
	return ret;
}

static int share_sends_only(struct verbs_link *link)
{
	unsigned int room = (unsigned int) link->cq.verbs->cqe;

	link->send_room = room / 8 + 1;
	link->receive_room = room - link->send_room;
	link->window = OWN_WINDOW;
	return open_slots(link->rdma, 2 * SLOTS_SHARE, 1, SEND_SLOTS,
			  &link->slots);
}

static int open_queues(struct verbs_link *link)
{
	struct npu_rdma *rdma = link->rdma;
	bool has_srq = npu_srq_limit(rdma);
	int ret;

	link->socks = npu_liveness_set_open();
	if (link->socks < 0)
		return link->socks;
	ret = npu_rdma_cq_open(rdma, has_srq ? CQ_SIZE : OWN_CQ_SIZE, true,
			       &link->cq);
	if (!ret)
		ret = npu_slots_open(
			rdma, npu_mtu_bytes(rdma->port.active_mtu), 1, 1,
			NPU_PIN_LOCAL | IBV_ACCESS_REMOTE_WRITE, &link->probe);
	if (!ret)
		ret = has_srq ? share_receives(link) : share_sends_only(link);
	if (ret)
		npu_verbs_close_queues(link);
	return ret;
}

static int open_receives(struct verbs_link *link, struct verbs_channel *conn)
{
	size_t most = npu_min(npu_min(OWN_RECEIVES, link->receive_room),
			      (size_t) link->rdma->limits.max_qp_wr);
	int ret = most ? open_slots(link->rdma, OWN_RECEIVES_SHARE, 1,
				    (unsigned int) most, &conn->receives) :
			 -FI_ENOSPC;

	link->receive_room -= conn->receives.count;
	return ret;
}

void npu_verbs_close_receives(struct verbs_channel *conn)
{
	struct verbs_link *link = verbs_owner(conn);

	pthread_mutex_lock(&link->lock);
	link->receive_room += conn->receives.count;
	pthread_mutex_unlock(&link->lock);
	npu_slots_close(&conn->receives);
}

int npu_verbs_open_qp(struct verbs_channel *conn)
{
	struct verbs_link *link = verbs_owner(conn);
	struct npu_qp_attr attr = {.pd = link->rdma->pd,
				   .cq = &link->cq,
				   .depth = VERBS_DEPTH,
				   .access = IBV_ACCESS_REMOTE_WRITE};
	struct verbs_slot *slots;
	int ret;

	npu_guard(&link->lock);
	ret = link->cq.verbs ? 0 : open_queues(link);
	if (!ret && !link->srq && !conn->receives.count)
		ret = open_receives(link, conn);
	if (ret)
		return ret;
	attr.srq = link->srq;
	attr.receives = conn->receives.count;
	ret = npu_qp_open(link->rdma, &attr, &conn->qp);
	slots = (void *) conn->receives.bytes;
	for (size_t i = 0; !ret && i < conn->receives.count; i++)
		ret = npu_verbs_post_receive(link, conn, &slots[i]);
	if (ret)
		npu_qp_close(&conn->qp);
	return ret;
}

void npu_verbs_list(struct verbs_channel *conn)
{
	if (!conn->is_listed)
		npu_hash_insert(&verbs_owner(conn)->by_number, &conn->by_number,
				conn->qp.name.number);
	conn->is_listed = true;
}

/*
 * Some drivers drop a queue pair's completions with it, and so would lose our
 * slots. Others add completions up to the end. The lock keeps its number from
 * going to a new queue pair meanwhile.
 */
void npu_verbs_close_qp(struct verbs_channel *conn)
{
	struct verbs_link *link = verbs_owner(conn);

	if (!conn->qp.verbs)
		return;
	conn->state = VERBS_BROKEN;
	pthread_mutex_lock(&link->lock);
	npu_qp_stop(&conn->qp);
	npu_verbs_harvest(link);
	npu_qp_close(&conn->qp);
	npu_verbs_harvest(link);
	npu_verbs_set_aside(conn);
	pthread_mutex_unlock(&link->lock);
	if (conn->is_listed)
		npu_hash_remove(&link->by_number, &conn->by_number);
	conn->is_listed = false;
	link->send_room += (unsigned int) (conn->posted - conn->completed);
	conn->posted = conn->signalled = conn->completed;
}
