/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Binding and enabling endpoints, and their default flags. */
#include "api/ep.h"
#include "api/nosys.h"
#include "proto/recv.h"
#include <inttypes.h>

#define COUNT_FLAGS (NPU_TX_KINDS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)

#define REFUSE(err, ...) NPU_REFUSE(err, FI_LOG_EP_CTRL, __VA_ARGS__)

int npu_ep_set_op_flags(struct npu_ep *ep, uint64_t side, uint64_t flags)
{
	struct npu_ep_side *which = side == FI_TRANSMIT ? &ep->tx : &ep->rx;

	if (flags & ~(side == FI_TRANSMIT ? NPU_TX_OP_FLAGS : NPU_RX_OP_FLAGS))
		return REFUSE(-FI_EBADFLAGS,
			      "%#" PRIx64 " cannot be default flags\n", flags);
	which->op_flags = flags;
	which->flags = flags | which->forced_flags;
	return 0;
}

/* A context takes what is for its own side, and passes over the rest. */
static int bind_cq(struct npu_ep *ep, struct npu_cq *cq, uint64_t flags)
{
	uint64_t forced = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	struct npu_worker *worker = ep->worker;
	uint64_t sides = flags & ep->sides;

	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION) ||
	    !sides)
		return REFUSE(-FI_EBADFLAGS,
			      "a CQ is bound with FI_TRANSMIT or FI_RECV, as "
			      "suits the endpoint, and perhaps "
			      "FI_SELECTIVE_COMPLETION\n");
	if (cq->wait.domain != worker->domain ||
	    (sides & FI_TRANSMIT && worker->tx_cq) ||
	    (sides & FI_RECV && worker->rx_cq))
		return REFUSE(-FI_EINVAL,
			      "the CQ is of another domain, or that "
			      "direction has one already\n");
	npu_lock_join(&worker->lock, &cq->wait.lock);
	npu_lock(&worker->lock);
	if (sides & FI_TRANSMIT) {
		worker->tx_cq = cq;
		ep->tx.forced_flags = forced;
		ep->tx.flags = ep->tx.op_flags | forced;
		cq->users++;
	}
	if (sides & FI_RECV) {
		worker->rx_cq = cq;
		worker->rx_forced_flags = forced;
		cq->users++;
	}
	npu_unlock(&worker->lock);
	return 0;
}

static int bind_cntr(struct npu_ep *ep, struct npu_cntr *cntr, uint64_t flags)
{
	struct npu_worker *worker = ep->worker;
	int ret;

	if (flags & ~COUNT_FLAGS)
		return REFUSE(-FI_EBADFLAGS,
			      "a counter cannot be bound with %#llx\n",
			      flags & ~COUNT_FLAGS);
	flags &= (ep->sides & FI_TRANSMIT ? NPU_TX_KINDS : 0) |
		 (ep->sides & FI_RECV ? ~NPU_TX_KINDS : 0);
	for (size_t i = 0; i < NPU_COUNT_KINDS; i++) {
		if (cntr->wait.domain != worker->domain ||
		    (flags & NPU_COUNT_FLAG(i) && worker->cntrs[i]))
			return REFUSE(-FI_EINVAL,
				      "the counter is of another domain, or "
				      "those operations have one already\n");
	}
	npu_lock_join(&worker->lock, &cntr->wait.lock);
	npu_lock(&worker->lock);
	ret = flags & (FI_REMOTE_READ | FI_REMOTE_WRITE) ?
		      npu_cntr_share(cntr) :
		      0;
	for (size_t i = 0; i < NPU_COUNT_KINDS && !ret; i++) {
		if (flags & NPU_COUNT_FLAG(i)) {
			worker->cntrs[i] = cntr;
			cntr->users++;
		}
	}
	npu_unlock(&worker->lock);
	return ret;
}

/* All contexts of a scalable endpoint have its AV, which each may name again.
 */
static int bind_av(struct npu_ep *ep, struct npu_fi_av *av)
{
	struct npu_ep *owner = ep->owner;

	if (owner->av == av && owner->fid.fid.fclass == FI_CLASS_SEP)
		return 0;
	if (av->core.domain != &ep->domain->core || owner->av)
		return REFUSE(-FI_EINVAL, "the AV is of another domain, or the "
					  "endpoint has one already\n");
	owner->av = av;
	av->users++;
	return 0;
}

static int check_sharing(const struct npu_ep *ep,
			 const struct npu_fi_domain *domain, const void *former)
{
	if (ep->fid.fid.fclass == FI_CLASS_EP && domain == ep->domain &&
	    !former)
		return 0;
	return REFUSE(-FI_EINVAL, "a shared context is bound to an ordinary "
				  "endpoint of its domain that has none\n");
}

static int bind_stx(struct npu_ep *ep, struct npu_stx *stx)
{
	if (check_sharing(ep, stx->domain, ep->stx))
		return -FI_EINVAL;
	ep->stx = &stx->fid.fid;
	stx->users++;
	return 0;
}

static int bind_srx(struct npu_ep *ep, struct npu_ep *srx)
{
	struct npu_worker *worker = ep->worker;

	if (check_sharing(ep, srx->domain, ep->srx))
		return -FI_EINVAL;
	npu_lock_join(&worker->lock, &srx->worker->lock);
	npu_lock(&worker->lock);
	worker->rx_queue = srx->worker->rx_queue;
	worker->has_watchers = true;
	srx->worker->directed |= worker->directed;
	npu_unlock(&worker->lock);
	ep->srx = srx;
	srx->users++;
	return 0;
}

static int bind_object(struct npu_ep *ep, struct fid *bfid, uint64_t flags)
{
	size_t fclass = bfid ? bfid->fclass : FI_CLASS_UNSPEC;

	if (ep->enabled)
		return REFUSE(-FI_EOPBADSTATE,
			      "nothing can be bound to an enabled endpoint\n");
	if (!ep->sides && (fclass == FI_CLASS_CQ || fclass == FI_CLASS_CNTR))
		return REFUSE(-FI_EINVAL, "CQs and counters are bound to the "
					  "contexts of a scalable endpoint\n");
	switch (fclass) {
	case FI_CLASS_CQ:
		return bind_cq(
			ep,
			&container_of(bfid, struct npu_fi_cq, fid.fid)->core,
			flags);
	case FI_CLASS_CNTR:
		return bind_cntr(
			ep,
			&container_of(bfid, struct npu_fi_cntr, fid.fid)->core,
			flags);
	case FI_CLASS_AV:
		return bind_av(ep,
			       container_of(bfid, struct npu_fi_av, fid.fid));
	case FI_CLASS_STX_CTX:
		return bind_stx(ep,
				container_of(bfid, struct npu_stx, fid.fid));
	case FI_CLASS_SRX_CTX:
		return bind_srx(ep, container_of(bfid, struct npu_ep, fid.fid));
	case FI_CLASS_EQ:
		npu_eq_hold(bfid);
		npu_eq_release(ep->eq);
		ep->eq = bfid;
		return 0;
	default:
		return REFUSE(-FI_EINVAL,
			      "only an AV, a CQ, a counter, an EQ or a shared "
			      "context can be bound to an endpoint\n");
	}
}

int npu_ep_bind(struct fid *fid, struct fid *bfid, uint64_t flags)
{
	struct npu_ep *ep = container_of(fid, struct npu_ep, fid.fid);
	int ret;

	pthread_mutex_lock(&ep->domain->core.lock);
	ret = bind_object(ep, bfid, flags);
	pthread_mutex_unlock(&ep->domain->core.lock);
	return ret;
}

static int check_bound(const struct npu_ep *ep)
{
	if (!ep->owner->av)
		return REFUSE(-FI_ENOAV, "the endpoint has no AV\n");
	if (ep->needs_srx && !ep->srx)
		return REFUSE(
			-FI_EOPBADSTATE,
			"the endpoint lacks its shared receive context\n");
	if ((ep->sides & FI_TRANSMIT && ep->caps & NPU_TX_KINDS &&
	     !ep->worker->tx_cq) ||
	    (ep->sides & FI_RECV && (ep->caps & FI_RECV || ep->srx) &&
	     !ep->worker->rx_cq))
		return REFUSE(-FI_ENOCQ, "the endpoint lacks a CQ for a "
					 "direction that its caps include\n");
	return 0;
}

/* All of an owner's workers start together, as peers may call any of them. */
static void enable_workers(struct npu_ep *owner)
{
	struct npu_worker *worker;

	for (size_t i = 0; i < owner->worker_count; i++) {
		worker = owner->workers[i].worker;
		npu_lock(&worker->lock);
		npu_worker_enable(worker, &owner->av->core);
		npu_unlock(&worker->lock);
	}
}

static int enable(struct npu_ep *ep)
{
	struct npu_worker *worker = ep->worker;
	int ret = ep->enabled ? 0 : check_bound(ep);

	if (ret || ep->enabled)
		return ret;
	/* The first worker gets its AV when it is enabled, and keeps it. */
	if (!ep->owner->worker->av)
		enable_workers(ep->owner);
	npu_lock(&worker->lock);
	if (worker->closing)
		ret = REFUSE(-FI_EOPBADSTATE, "the context has ended\n");
	else
		ret = npu_worker_join_waits(worker);
	ep->enabled = !ret;
	if (!ret && ep->sides & FI_TRANSMIT)
		ep->tx.worker = worker;
	if (!ret && ep->sides & FI_RECV && worker->rx_cq) {
		ep->rx.worker = worker;
		npu_recv_start(worker);
	}
	npu_unlock(&worker->lock);
	return ret;
}

static int control_op_flags(struct npu_ep *ep, int command, uint64_t *flags)
{
	uint64_t side = *flags & (FI_TRANSMIT | FI_RECV);

	if (side != FI_TRANSMIT && side != FI_RECV)
		return REFUSE(-FI_EINVAL, "the flags must have either "
					  "FI_TRANSMIT or FI_RECV\n");
	if (command == FI_SETOPSFLAG)
		return npu_ep_set_op_flags(ep, side, *flags & ~side);
	*flags = side == FI_TRANSMIT ? ep->tx.op_flags : ep->rx.op_flags;
	return 0;
}

int npu_ep_control(struct fid *fid, int command, void *arg)
{
	struct npu_ep *ep = container_of(fid, struct npu_ep, fid.fid);
	int ret;

	if (command != FI_ENABLE && command != FI_GETOPSFLAG &&
	    command != FI_SETOPSFLAG)
		return npu_no_control(fid, command, arg);
	pthread_mutex_lock(&ep->domain->core.lock);
	ret = command == FI_ENABLE ? enable(ep) :
				     control_op_flags(ep, command, arg);
	pthread_mutex_unlock(&ep->domain->core.lock);
	return ret;
}
