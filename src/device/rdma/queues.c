/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Completion queues, shared receive queues and queue pairs. */
#include "device/rdma/library.h"
#include "util/system.h"
#include <fcntl.h>
#include <stdio.h>

/* Seven tries of 4.096 us * 2^16 take 1.9 s. To Soft-RoCE, 7 retries mean no
 * limit. */
#define ACK_TIMEOUT 16
#define RETRIES	    6
/* A receiver that has no buffer is alive: ask again every 0.64 ms, for ever. */
#define RNR_TIMER   12
#define RNR_RETRIES 7
#define READ_DEPTH  16
#define HOP_LIMIT   64
/* Kunpeng 920's NIC ignores a higher one. */
#define HNS_VENDOR	    0x19e5
#define HNS_ACK_TIMEOUT_MAX 20

/* Queues count as locked memory. These are about what ConnectX needs. */
#define CQ_ENTRY_SIZE	 64
#define SEND_ENTRY_SIZE	 512
#define CQ_SHARE	 16
#define SEND_QUEUE_SHARE 32
#define CQ_LEAST	 32
#define DEPTH_LEAST	 4

/* Drivers add an entry, and then round up to a power of two. */
static int cq_size(const struct npu_rdma *rdma, int wanted)
{
	unsigned int size = npu_rdma_afford(rdma, CQ_SHARE, CQ_ENTRY_SIZE,
					    CQ_LEAST, (unsigned int) wanted);

	return (int) npu_min(size - 1, (size_t) rdma->limits.max_cqe);
}

int npu_rdma_cq_open(struct npu_rdma *rdma, int size, bool wakes,
		     struct npu_rdma_cq *cq)
{
	int ret = 0;

	*cq = (struct npu_rdma_cq){0};
	if (wakes) {
		cq->events = npu_verbs.create_comp_channel(rdma->context);
		if (!cq->events || fcntl(cq->events->fd, F_SETFL, O_NONBLOCK))
			ret = npu_errno();
	}
	if (!ret)
		cq->verbs =
			npu_verbs.create_cq(rdma->context, cq_size(rdma, size),
					    NULL, cq->events, 0);
	if (cq->verbs)
		return 0;
	ret = ret ? ret : npu_verbs_failure();
	npu_rdma_cq_close(cq);
	return ret;
}

void npu_rdma_cq_close(struct npu_rdma_cq *cq)
{
	if (cq->verbs)
		npu_verbs.destroy_cq(cq->verbs);
	if (cq->events)
		npu_verbs.destroy_comp_channel(cq->events);
	*cq = (struct npu_rdma_cq){0};
}

void npu_rdma_cq_silence(struct npu_rdma_cq *cq)
{
	struct ibv_cq *which;
	void *context;

	while (!npu_verbs.get_cq_event(cq->events, &which, &context))
		npu_verbs.ack_cq_events(which, 1);
}

unsigned int npu_srq_limit(const struct npu_rdma *rdma)
{
	return rdma->limits.max_srq ? (unsigned int) rdma->limits.max_srq_wr :
				      0;
}

int npu_srq_open(struct npu_rdma *rdma, unsigned int size, struct ibv_srq **srq)
{
	struct ibv_srq_init_attr attr = {
		.attr = {.max_wr = size, .max_sge = 1}};

	*srq = npu_verbs.create_srq(rdma->pd, &attr);
	return *srq ? 0 : npu_verbs_failure();
}

void npu_srq_close(struct ibv_srq *srq)
{
	if (srq)
		npu_verbs.destroy_srq(srq);
}

/*
 * No query tells how much a NIC takes inline. Some drivers refuse too much, and
 * others grant less than was asked.
 */
static int create(struct npu_rdma *rdma, const struct npu_qp_attr *attr,
		  struct npu_qp *qp)
{
	static const uint32_t inline_sizes[] = {NPU_QP_INLINE_MAX, 96, 32, 0};
	unsigned int depth = npu_rdma_afford(
		rdma, SEND_QUEUE_SHARE, SEND_ENTRY_SIZE, DEPTH_LEAST,
		(unsigned int) npu_min(attr->depth,
				       (size_t) rdma->limits.max_qp_wr));
	struct ibv_qp_init_attr init;

	for (size_t i = 0; i < count_of(inline_sizes); i++) {
		init = (struct ibv_qp_init_attr){
			.send_cq = attr->cq->verbs,
			.recv_cq = attr->cq->verbs,
			.srq = attr->srq,
			.cap = {.max_send_wr = depth,
				.max_send_sge = 1,
				.max_recv_wr =
					attr->srq ? 0 :
						    (uint32_t) npu_max(
							    attr->receives, 1),
				.max_recv_sge = !attr->srq,
				.max_inline_data = inline_sizes[i]},
			.qp_type = IBV_QPT_RC,
		};
		qp->verbs = npu_verbs.create_qp(attr->pd, &init);
		if (!qp->verbs)
			continue;
		qp->depth = (uint32_t) npu_min(init.cap.max_send_wr, depth);
		qp->inline_size = (uint32_t) npu_min(init.cap.max_inline_data,
						     inline_sizes[i]);
		return 0;
	}
	return npu_verbs_failure();
}

static uint8_t patient_ack_timeout(const struct npu_rdma *rdma)
{
	uint64_t try_ns = rdma->timeout_ms * NPU_MS / (RETRIES + 1);
	uint8_t timeout = ACK_TIMEOUT;

	while (4096ULL << timeout < try_ns && timeout < 31)
		timeout++;
	return rdma->limits.vendor_id == HNS_VENDOR ?
		       (uint8_t) npu_min(timeout, HNS_ACK_TIMEOUT_MAX) :
		       timeout;
}

static int modify(struct npu_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	int ret = -npu_verbs.modify_qp(qp->verbs, attr, IBV_QP_STATE | mask);

	return ret == -FI_EAGAIN ? -FI_EBUSY : ret;
}

int npu_qp_open(struct npu_rdma *rdma, const struct npu_qp_attr *attr,
		struct npu_qp *qp)
{
	struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT,
				   .port_num = (uint8_t) rdma->gid.port_num,
				   .qp_access_flags =
					   (unsigned int) attr->access};
	int ret;

	*qp = (struct npu_qp){.ack_timeout = attr->is_patient ?
						     patient_ack_timeout(rdma) :
						     ACK_TIMEOUT};
	ret = npu_random(&qp->name.psn, sizeof(qp->name.psn));
	if (!ret)
		ret = create(rdma, attr, qp);
	if (!ret)
		ret = modify(qp, &init,
			     IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				     IBV_QP_ACCESS_FLAGS);
	if (ret) {
		npu_qp_close(qp);
		return ret;
	}
	memcpy(qp->name.gid, rdma->gid.gid.raw, sizeof(qp->name.gid));
	qp->name.number = qp->verbs->qp_num;
	qp->name.psn &= NPU_PSN_MASK;
	qp->name.mtu = (uint8_t) rdma->port.active_mtu;
	qp->name.read_depth = (uint8_t) npu_min(
		READ_DEPTH, (size_t) rdma->limits.max_qp_rd_atom);
	return 0;
}

static int start_receiving(struct npu_rdma *rdma, struct npu_qp *qp,
			   const struct npu_qp_name *other)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = (enum ibv_mtu) qp->mtu,
		.dest_qp_num = other->number,
		.rq_psn = other->psn,
		.max_dest_rd_atomic = qp->name.read_depth,
		.min_rnr_timer = RNR_TIMER,
		.ah_attr = {.is_global = 1,
			    .port_num = (uint8_t) rdma->gid.port_num,
			    .grh = {.sgid_index = (uint8_t) rdma->gid.gid_index,
				    .hop_limit = HOP_LIMIT,
				    .traffic_class = rdma->traffic_class}},
	};

	memcpy(attr.ah_attr.grh.dgid.raw, other->gid, sizeof(other->gid));
	return modify(qp, &attr,
		      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			      IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			      IBV_QP_MIN_RNR_TIMER);
}

static int start_sending(struct npu_rdma *rdma, struct npu_qp *qp,
			 const struct npu_qp_name *other)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS,
		.timeout = qp->ack_timeout,
		.retry_cnt = RETRIES,
		.rnr_retry = RNR_RETRIES,
		.sq_psn = qp->name.psn,
		.max_rd_atomic = (uint8_t) npu_min(
			other->read_depth,
			(size_t) rdma->limits.max_qp_init_rd_atom),
	};

	return modify(qp, &attr,
		      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			      IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
}

int npu_qp_connect(struct npu_rdma *rdma, struct npu_qp *qp,
		   const struct npu_qp_name *other)
{
	int ret;

	if (other->mtu < IBV_MTU_256 || !other->read_depth)
		return -FI_EINVAL;
	qp->mtu = (uint8_t) npu_min(qp->name.mtu, other->mtu);
	/* The kernel looks up the route and the neighbour in this step. While
	 * the port lacks its address, older kernels give EINVAL. */
	ret = start_receiving(rdma, qp, other);
	if (ret == -ETIMEDOUT || ret == -ENETUNREACH || ret == -EHOSTUNREACH ||
	    ret == -ENODATA || ret == -EINVAL || ret == -ENODEV ||
	    ret == -EADDRNOTAVAIL || ret == -ENETDOWN)
		return -ENOLINK;
	return ret ? ret : start_sending(rdma, qp, other);
}

void npu_qp_stop(struct npu_qp *qp)
{
	modify(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, 0);
}

bool npu_qp_has_stopped(struct npu_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	return !npu_verbs.query_qp(qp->verbs, &attr, IBV_QP_STATE, &init) &&
	       attr.qp_state == IBV_QPS_ERR;
}

int npu_qp_expected_psn(struct npu_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr = {0};

	return npu_verbs.query_qp(qp->verbs, &attr, IBV_QP_RQ_PSN, &init) ?
		       -1 :
		       (int) (attr.rq_psn & NPU_PSN_MASK);
}

void npu_qp_close(struct npu_qp *qp)
{
	if (qp->verbs)
		npu_verbs.destroy_qp(qp->verbs);
	qp->verbs = NULL;
}

/* irdma may flush a queue pair without saying why. Soft-RoCE blames the queue
 * pair when its interface is down. */
bool npu_rdma_may_be_outage(enum ibv_wc_status status)
{
	return status == IBV_WC_RETRY_EXC_ERR ||
	       status == IBV_WC_RNR_RETRY_EXC_ERR ||
	       status == IBV_WC_WR_FLUSH_ERR || status == IBV_WC_GENERAL_ERR ||
	       status == IBV_WC_LOC_QP_OP_ERR;
}

struct npu_fault npu_rdma_fault(enum ibv_wc_status status)
{
	struct npu_fault fault = {
		.err = status == IBV_WC_RETRY_EXC_ERR ? -FI_ETIMEDOUT : -FI_EIO,
		.code = (int) status};

	snprintf(fault.text, sizeof(fault.text), "RDMA: %s",
		 npu_verbs.wc_status_str(status));
	return fault;
}
