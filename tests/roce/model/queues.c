/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The model's libibverbs: completion queues, receive queues and queue pairs. */
#include "library.h"
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#define SEND_HEADER_SIZE   36
#define RECEIVE_ENTRY_SIZE 32

struct channel {
	struct ibv_comp_channel verbs;
	uint32_t handle;
};

struct cq {
	struct ibv_cq verbs;
	struct model_ring *ring;
	size_t charged;
	atomic_uint unacknowledged; /* events */
};

struct srq {
	struct ibv_srq verbs;
	size_t charged;
};

struct qp {
	struct ibv_qp verbs;
	struct ibv_qp_cap cap;
	size_t charged;
	/* A request keeps its place until a later completion has been polled.
	 */
	uint64_t posted;
	_Atomic uint64_t polled;
};

static uint32_t queue_size(uint32_t wanted)
{
	uint32_t size = model_profile()->queue_least;

	while (size < wanted)
		size *= 2;
	return size;
}

EXPORT struct ibv_comp_channel *
ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel;
	int sock = connect_to_nic();

	if (sock < 0)
		return NULL;
	channel = zeroed(sizeof(*channel));
	channel->verbs =
		(struct ibv_comp_channel){.context = context, .fd = sock};
	channel->handle =
		ask_on(sock,
		       &(struct model_request){.command = MODEL_CREATE_CHANNEL})
			.handle;
	return &channel->verbs;
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	close(channel->fd);
	free(channel);
	return 0;
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel,
			    struct ibv_cq **which, void **context)
{
	struct cq *cq;

	if (recv(channel->fd, (void *) &cq, sizeof(void *), 0) <= 0)
		return -1;
	cq->unacknowledged++;
	*which = &cq->verbs;
	*context = cq->verbs.cq_context;
	return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	((struct cq *) cq)->unacknowledged -= count;
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int wanted,
				    void *cq_context,
				    struct ibv_comp_channel *channel,
				    int vector)
{
	struct model_request request = {.command = MODEL_CREATE_CQ};
	uint32_t size;
	size_t charged;
	struct cq *cq;

	if (wanted < 1 || wanted > CQ_MAX)
		return refuse(EINVAL);
	size = queue_size((uint32_t) wanted + 1);
	charged = charge_queue((size_t) size * model_profile()->cq_entry_size);
	if (!charged)
		return refuse(ENOMEM);
	cq = zeroed(sizeof(*cq));
	cq->verbs = (struct ibv_cq){.context = context,
				    .channel = channel,
				    .cq_context = cq_context,
				    .cqe = (int) --size};
	pthread_mutex_init(&cq->verbs.mutex, NULL);
	cq->ring =
		zeroed(sizeof(*cq->ring) + size * sizeof(*cq->ring->entries));
	cq->charged = charged;
	request.cq.ring = cq->ring;
	request.cq.self = cq;
	request.cq.size = size;
	request.cq.channel = channel ? ((struct channel *) channel)->handle : 0;
	cq->verbs.handle = ask(context, &request).handle;
	return &cq->verbs;
}

EXPORT int ibv_destroy_cq(struct ibv_cq *verbs)
{
	struct cq *cq = (void *) verbs;

	if (cq->unacknowledged)
		misuse("ibv_destroy_cq would wait for ever for an event's "
		       "acknowledgement");
	destroy(verbs->context, verbs->handle);
	uncharge_queue(cq->charged);
	free(cq->ring);
	free(cq);
	return 0;
}

static struct model_completion *entry_of(struct cq *cq, uint64_t number)
{
	return &cq->ring->entries[number % (uint64_t) cq->verbs.cqe];
}

static int poll_cq(struct ibv_cq *verbs, int most, struct ibv_wc *wcs)
{
	struct cq *cq = (void *) verbs;
	struct model_completion *entry;
	int count = 0;

	pthread_mutex_lock(&verbs->mutex);
	for (; count < most && cq->ring->taken != cq->ring->added;
	     cq->ring->taken++) {
		entry = entry_of(cq, cq->ring->taken);
		if (!entry->qp)
			continue;
		if (entry->scatter_len)
			memcpy((void *) (uintptr_t) entry->scatter_to,
			       entry->bytes, entry->scatter_len);
		if (entry->number)
			((struct qp *) entry->qp)->polled = entry->number;
		wcs[count++] = entry->wc;
	}
	pthread_mutex_unlock(&verbs->mutex);
	return count;
}

/* All four providers take a destroyed queue pair's completions away. */
static void clean_cq(struct ibv_cq *verbs, const struct qp *qp)
{
	struct cq *cq = (void *) verbs;

	pthread_mutex_lock(&verbs->mutex);
	for (uint64_t i = cq->ring->taken; i != cq->ring->added; i++) {
		if (entry_of(cq, i)->qp == qp)
			entry_of(cq, i)->qp = NULL;
	}
	pthread_mutex_unlock(&verbs->mutex);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return ask(cq->context, &(struct model_request){.command = MODEL_ARM_CQ,
							.handle = cq->handle})
		.err;
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd,
				      struct ibv_srq_init_attr *init)
{
	struct model_request request = {.command = MODEL_CREATE_SRQ,
					.handle = pd->handle};
	struct srq *srq;
	size_t charged;

	if (!model_profile()->has_srq)
		return refuse(EOPNOTSUPP);
	if (init->attr.max_wr > QUEUE_MAX || init->attr.max_sge != 1)
		return refuse(EINVAL);
	request.queue.receives = init->attr.max_wr;
	charged = charge_queue((size_t) queue_size(init->attr.max_wr + 1) *
			       RECEIVE_ENTRY_SIZE);
	if (!charged)
		return refuse(ENOMEM);
	srq = zeroed(sizeof(*srq));
	srq->verbs =
		(struct ibv_srq){.context = pd->context,
				 .pd = pd,
				 .handle = ask(pd->context, &request).handle};
	srq->charged = charged;
	return &srq->verbs;
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	destroy(srq->context, srq->handle);
	uncharge_queue(((struct srq *) srq)->charged);
	free(srq);
	return 0;
}

static int grant(struct ibv_qp_init_attr *init)
{
	const struct model_profile *profile = model_profile();
	struct ibv_qp_cap *cap = &init->cap;

	if (init->qp_type != IBV_QPT_RC || !cap->max_send_wr ||
	    cap->max_send_wr > QUEUE_MAX || cap->max_recv_wr > QUEUE_MAX ||
	    cap->max_send_sge > 1 || cap->max_recv_sge > 1 ||
	    (cap->max_inline_data > profile->inline_max &&
	     !profile->clamps_inline))
		return EINVAL;
	if (cap->max_inline_data > profile->inline_max)
		cap->max_inline_data = profile->inline_max;
	cap->max_send_wr = queue_size(cap->max_send_wr);
	cap->max_recv_wr = init->srq ? 0 : queue_size(cap->max_recv_wr);
	return 0;
}

static size_t buffer_size(const struct ibv_qp_cap *cap)
{
	size_t entry = 64;

	while (entry < SEND_HEADER_SIZE + cap->max_inline_data)
		entry *= 2;
	return cap->max_send_wr * entry +
	       (size_t) cap->max_recv_wr * RECEIVE_ENTRY_SIZE;
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd,
				    struct ibv_qp_init_attr *init)
{
	struct model_request request = {.command = MODEL_CREATE_QP,
					.handle = pd->handle};
	size_t charged;
	struct qp *qp;

	if (grant(init))
		return refuse(EINVAL);
	charged = charge_queue(buffer_size(&init->cap));
	if (!charged)
		return refuse(ENOMEM);
	qp = zeroed(sizeof(*qp));
	qp->verbs = (struct ibv_qp){.context = pd->context,
				    .pd = pd,
				    .send_cq = init->send_cq,
				    .recv_cq = init->recv_cq,
				    .srq = init->srq,
				    .qp_type = IBV_QPT_RC};
	qp->cap = init->cap;
	qp->charged = charged;
	request.queue.self = qp;
	request.queue.send_cq = init->send_cq->handle;
	request.queue.recv_cq = init->recv_cq->handle;
	request.queue.srq = init->srq ? init->srq->handle : 0;
	request.queue.receives = init->cap.max_recv_wr;
	qp->verbs.qp_num = qp->verbs.handle = ask(pd->context, &request).handle;
	return &qp->verbs;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *verbs)
{
	struct qp *qp = (void *) verbs;

	destroy(verbs->context, verbs->handle);
	clean_cq(verbs->send_cq, qp);
	clean_cq(verbs->recv_cq, qp);
	uncharge_queue(qp->charged);
	free(qp);
	return 0;
}

/* What the kernel demands of each step. */
static bool is_complete(const struct ibv_qp *qp, const struct ibv_qp_attr *attr,
			int mask)
{
	switch (attr->qp_state) {
	case IBV_QPS_INIT:
		return qp->state == IBV_QPS_RESET &&
		       mask == (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				IBV_QP_ACCESS_FLAGS);
	case IBV_QPS_RTR:
		return qp->state == IBV_QPS_INIT && attr->ah_attr.is_global &&
		       attr->path_mtu <= MODEL_MTU &&
		       mask == (IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
				IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC |
				IBV_QP_MIN_RNR_TIMER);
	case IBV_QPS_RTS:
		return qp->state == IBV_QPS_RTR &&
		       mask == (IBV_QP_STATE | IBV_QP_TIMEOUT |
				IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
	default:
		return attr->qp_state == IBV_QPS_ERR && mask == IBV_QP_STATE;
	}
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	int err =
		is_complete(qp, attr, mask) ?
			ask(qp->context,
			    &(struct model_request){.command = MODEL_MODIFY_QP,
						    .handle = qp->handle,
						    .attr = *attr})
				.err :
			EINVAL;

	if (!err)
		qp->state = attr->qp_state;
	return err;
}

EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
			struct ibv_qp_init_attr *init)
{
	struct model_reply reply = ask(
		qp->context, &(struct model_request){.command = MODEL_QUERY_QP,
						     .handle = qp->handle});

	*attr = (struct ibv_qp_attr){.qp_state = reply.state,
				     .rq_psn = reply.psn};
	*init = (struct ibv_qp_init_attr){.cap = ((struct qp *) qp)->cap};
	return 0;
}

static int describe(const struct qp *qp, const struct ibv_send_wr *wr,
		    struct model_work *work)
{
	bool is_atomic = wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
			 wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;

	*work = (struct model_work){
		.id = wr->wr_id,
		.number = qp->posted + 1,
		.opcode = wr->opcode,
		.flags = wr->send_flags,
		.imm = wr->imm_data,
		.remote_addr = is_atomic ? wr->wr.atomic.remote_addr :
					   wr->wr.rdma.remote_addr,
		.rkey = is_atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey,
		.compare_add = wr->wr.atomic.compare_add,
		.swap = wr->wr.atomic.swap};
	if (wr->num_sge > 1 || (is_atomic && !model_profile()->has_atomics))
		return EINVAL;
	if (wr->num_sge)
		work->sge = *wr->sg_list;
	if (wr->num_sge && !work->sge.length)
		misuse("to some NICs a length of 0 means 2 GiB");
	if (!(wr->send_flags & IBV_SEND_INLINE) || !wr->num_sge)
		return 0;
	if (work->sge.length > qp->cap.max_inline_data || is_atomic ||
	    wr->opcode == IBV_WR_RDMA_READ)
		return EINVAL;
	memcpy(work->bytes, (void *) (uintptr_t) work->sge.addr,
	       work->sge.length);
	return 0;
}

static int post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr,
		     struct ibv_send_wr **bad)
{
	struct model_request request = {.command = MODEL_POST_SEND,
					.handle = verbs->handle};
	struct qp *qp = (void *) verbs;
	int err;

	for (; wr; wr = wr->next, qp->posted++) {
		*bad = wr;
		if (verbs->state < IBV_QPS_RTS)
			return EINVAL;
		if (qp->posted - qp->polled >= qp->cap.max_send_wr)
			return ENOMEM;
		err = describe(qp, wr, &request.work);
		if (err)
			return err;
		ask(verbs->context, &request);
	}
	return 0;
}

static int post_receives(struct ibv_context *context, uint32_t queue,
			 struct ibv_recv_wr *wr)
{
	for (; wr; wr = wr->next) {
		if (wr->num_sge != 1)
			return EINVAL;
		ask(context,
		    &(struct model_request){
			    .command = MODEL_POST_RECV,
			    .handle = queue,
			    .work = {.id = wr->wr_id, .sge = *wr->sg_list}});
	}
	return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr,
		     struct ibv_recv_wr **bad)
{
	*bad = wr;
	return qp->srq || qp->state == IBV_QPS_RESET ?
		       EINVAL :
		       post_receives(qp->context, qp->handle, wr);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
			 struct ibv_recv_wr **bad)
{
	*bad = wr;
	return post_receives(srq->context, srq->handle, wr);
}

const struct ibv_context_ops queue_ops = {
	.poll_cq = poll_cq,
	.req_notify_cq = req_notify_cq,
	.post_srq_recv = post_srq_recv,
	.post_send = post_send,
	.post_recv = post_recv,
};
