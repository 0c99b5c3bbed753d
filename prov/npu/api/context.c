/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The contexts of scalable endpoints, and shared contexts. */
#include "api/ep.h"
#include "api/info.h"
#include "api/nosys.h"
#include "coll/group.h"
#include "core/close.h"
#include "core/trigger.h"
#include "proto/recv.h"
#include <stdlib.h>

/*
 * The worker goes on for the other side. But a peer may fetch a long send at
 * any time, and only the end of the worker forbids that.
 */
static void close_side(struct npu_worker *worker, uint64_t side, size_t index)
{
	bool goes_on;

	npu_lock(&worker->lock);
	npu_triggers_discard(worker, side);
	if (side == FI_RECV)
		npu_recv_stop(worker);
	goes_on = npu_worker_discard(worker, side);
	npu_worker_unbind(worker, side);
	if (!goes_on)
		npu_recv_cancel_all(worker);
	npu_unlock(&worker->lock);
	if (goes_on)
		return;
	NPU_WARN(FI_LOG_EP_CTRL,
		 "transmit context %zu has closed with long sends under way, "
		 "so receive context %zu ends too\n",
		 index, index);
	npu_worker_close(worker);
}

static int context_close(struct fid *fid)
{
	struct npu_ep *ep = container_of(fid, struct npu_ep, fid.fid);
	struct npu_domain *domain = &ep->domain->core;

	if (npu_domain_is_inherited(domain))
		return 0;
	if (npu_ep_check_unused(ep))
		return -FI_EBUSY;
	close_side(ep->worker, ep->sides, ep->index);
	pthread_mutex_lock(&domain->lock);
	ep->owner->workers[ep->index].open_sides &= ~ep->sides;
	pthread_mutex_unlock(&domain->lock);
	ep->owner->users--;
	npu_ep_free(ep);
	return 0;
}

static struct fi_ops context_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = context_close,
	.bind = npu_ep_bind,
	.control = npu_ep_control,
	.ops_open = npu_no_ops_open,
};

static int take_side(struct npu_ep *sep, size_t index, uint64_t side)
{
	pthread_mutex_t *lock = &sep->domain->core.lock;
	struct npu_worker *worker = sep->workers[index].worker;
	bool is_free;

	pthread_mutex_lock(lock);
	npu_lock(&worker->lock);
	is_free = !(sep->workers[index].open_sides & side) && !worker->closing;
	npu_unlock(&worker->lock);
	if (is_free)
		sep->workers[index].open_sides |= side;
	pthread_mutex_unlock(lock);
	return is_free ?
		       0 :
		       NPU_REFUSE(-FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				  "context %zu is open, or has ended\n", index);
}

/* attrs has the context's tx_attr or rx_attr, or neither. */
static int context_open(struct npu_ep *sep, int index, uint64_t side,
			const struct fi_info *attrs, struct fid_ep **opened,
			void *context)
{
	size_t count = side == FI_TRANSMIT ? sep->tx_count : sep->rx_count;
	size_t fclass = side == FI_TRANSMIT ? FI_CLASS_TX_CTX : FI_CLASS_RX_CTX;
	int ret = npu_info_check(attrs, &sep->domain->core);
	struct npu_ep *ep;

	if (ret)
		return ret;
	if (index < 0 || (size_t) index >= count)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_CTRL,
				  "the endpoint has %zu such contexts, and so "
				  "none with the index %d\n",
				  count, index);
	ep = npu_ep_new(sep->domain,
			(struct fid){fclass, context, &context_fid_ops}, 0);
	ret = ep ? take_side(sep, (size_t) index, side) : -FI_ENOMEM;
	if (ret) {
		if (ep)
			npu_ep_free(ep);
		return ret;
	}
	ep->owner = sep;
	ep->index = (size_t) index;
	ep->worker = sep->workers[index].worker;
	ep->sides = side;
	ep->caps = sep->caps;
	if (attrs->rx_attr && attrs->rx_attr->caps)
		ep->caps = npu_caps_with_modifiers(attrs->rx_attr->caps);
	npu_ep_set_op_flags(ep, FI_TRANSMIT,
			    attrs->tx_attr ? attrs->tx_attr->op_flags :
					     sep->tx.op_flags);
	npu_ep_set_op_flags(ep, FI_RECV,
			    attrs->rx_attr ? attrs->rx_attr->op_flags :
					     sep->rx.op_flags);
	sep->users++;
	*opened = &ep->fid;
	return 0;
}

int npu_tx_context_open(struct fid_ep *sep, int index, struct fi_tx_attr *attr,
			struct fid_ep **tx, void *context)
{
	return context_open(npu_ep_of(sep), index, FI_TRANSMIT,
			    &(struct fi_info){.tx_attr = attr}, tx, context);
}

int npu_rx_context_open(struct fid_ep *sep, int index, struct fi_rx_attr *attr,
			struct fid_ep **rx, void *context)
{
	return context_open(npu_ep_of(sep), index, FI_RECV,
			    &(struct fi_info){.rx_attr = attr}, rx, context);
}

static int stx_close(struct fid *fid)
{
	struct npu_stx *stx = container_of(fid, struct npu_stx, fid.fid);

	if (npu_domain_is_inherited(&stx->domain->core))
		return 0;
	if (stx->users)
		return NPU_REFUSE(-FI_EBUSY, FI_LOG_EP_CTRL,
				  "%u endpoints still use it\n", stx->users);
	stx->domain->users--;
	free(stx);
	return 0;
}

static struct fi_ops stx_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = stx_close,
	.bind = npu_no_bind,
	.control = npu_no_control,
	.ops_open = npu_no_ops_open,
};

int npu_stx_open(struct fid_domain *fid, struct fi_tx_attr *attr,
		 struct fid_stx **opened, void *context)
{
	struct npu_fi_domain *domain = npu_domain_of(fid);
	int ret = npu_info_check(&(struct fi_info){.tx_attr = attr},
				 &domain->core);
	struct npu_stx *stx = ret ? NULL : calloc(1, sizeof(*stx));

	if (!stx)
		return ret ?: -FI_ENOMEM;
	stx->fid.fid = (struct fid){FI_CLASS_STX_CTX, context, &stx_fid_ops};
	stx->domain = domain;
	domain->users++;
	*opened = &stx->fid;
	return 0;
}

static int srx_close(struct fid *fid)
{
	struct npu_ep *srx = container_of(fid, struct npu_ep, fid.fid);

	if (npu_domain_is_inherited(&srx->domain->core))
		return 0;
	if (npu_ep_check_unused(srx))
		return -FI_EBUSY;
	npu_ep_free(srx);
	return 0;
}

static int srx_bind(struct fid *fid, struct fid *bfid, uint64_t flags)
{
	return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_CTRL,
			  "a shared receive context reports to the CQs and "
			  "counters of the endpoints that use it\n");
}

static struct fi_ops srx_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = srx_close,
	.bind = srx_bind,
	.control = npu_ep_control,
	.ops_open = npu_no_ops_open,
};

int npu_srx_open(struct fid_domain *fid, struct fi_rx_attr *attr,
		 struct fid_ep **opened, void *context)
{
	struct npu_fi_domain *domain = npu_domain_of(fid);
	int ret = npu_info_check(&(struct fi_info){.rx_attr = attr},
				 &domain->core);
	struct npu_ep *srx;

	if (ret)
		return ret;
	srx = npu_ep_new(domain,
			 (struct fid){FI_CLASS_SRX_CTX, context, &srx_fid_ops},
			 1);
	if (!srx)
		return -FI_ENOMEM;
	srx->enabled = true;
	srx->rx.worker = srx->worker;
	if (attr) {
		srx->worker->directed = attr->caps & FI_DIRECTED_RECV;
		npu_ep_set_op_flags(srx, FI_RECV, attr->op_flags);
	}
	*opened = &srx->fid;
	return 0;
}
