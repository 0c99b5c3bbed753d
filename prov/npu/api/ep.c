/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opening, naming and closing endpoints, and their options. */
#include "api/ep.h"
#include "api/collective.h"
#include "api/info.h"
#include "api/name.h"
#include "api/nosys.h"
#include "api/trigger.h"
#include "coll/team.h"
#include "core/close.h"
#include "core/progress.h"
#include "proto/recv.h"
#include <stdlib.h>

NPU_NOSYS(int, getpeer, struct fid_ep *ep, void *addr, size_t *len)
NPU_NOSYS(int, connect, struct fid_ep *ep, const void *addr, const void *param,
	  size_t len)
NPU_NOSYS(int, listen, struct fid_pep *pep)
NPU_NOSYS(int, accept, struct fid_ep *ep, const void *param, size_t len)
NPU_NOSYS(int, reject, struct fid_pep *pep, fid_t handle, const void *param,
	  size_t len)
NPU_NOSYS(int, shutdown, struct fid_ep *ep, uint64_t flags)
NPU_NOSYS(ssize_t, size_left, struct fid_ep *ep)

static struct npu_ep *ep_of(struct fid *fid)
{
	return container_of(fid, struct npu_ep, fid.fid);
}

static int refuse_nameless(void)
{
	return npu_nosys("a name for a shared receive context");
}

static int ep_getname(fid_t fid, void *addr, size_t *len)
{
	struct npu_ep *ep = ep_of(fid)->owner;
	size_t room = addr ? *len : 0;

	if (fid->fclass == FI_CLASS_SRX_CTX)
		return refuse_nameless();
	*len = npu_name_write(ep->domain->addr_format,
			      &ep->worker->links.ep.addr, addr, room);
	return room < *len ? -FI_ETOOSMALL : 0;
}

static int ep_setname(fid_t fid, void *addr, size_t len)
{
	struct npu_ep *ep = ep_of(fid)->owner;
	struct npu_ctl_ep *first = &ep->worker->links.ep;
	struct npu_addr place;
	int ret;

	if (fid->fclass == FI_CLASS_SRX_CTX)
		return refuse_nameless();
	if (ep->worker->av)
		return NPU_REFUSE(-FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				  "an enabled endpoint keeps its name\n");
	if (npu_name_read(ep->domain->addr_format, addr, len, &place))
		return -FI_EINVAL;
	ret = npu_ctl_ep_move(first, &place);
	for (size_t i = 1; i < ep->worker_count && !ret; i++)
		npu_ctl_ep_follow(&ep->workers[i].worker->links.ep, first);
	return ret;
}

static ssize_t ep_cancel(fid_t fid, void *context)
{
	struct npu_ep *ep = ep_of(fid);
	struct npu_worker *worker = ep->tx.worker;
	int ret;

	npu_lock(&worker->lock);
	ret = npu_trigger_cancel(worker, FI_TRANSMIT, context);
	npu_unlock(&worker->lock);
	if (ret != -FI_ENOENT)
		return ret;
	worker = ep->rx.worker;
	npu_lock(&worker->lock);
	ret = npu_trigger_cancel(worker, FI_RECV, context);
	if (ret == -FI_ENOENT)
		ret = npu_recv_cancel(worker, context);
	npu_unlock(&worker->lock);
	return ret;
}

static int ep_getopt(fid_t fid, int level, int name, void *value, size_t *len)
{
	bool fits = *len >= sizeof(size_t);

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	*len = sizeof(size_t);
	if (!fits)
		return -FI_ETOOSMALL;
	*(size_t *) value = ep_of(fid)->worker->rx_queue->min_multi_recv;
	return 0;
}

static void set_min_multi_recv(struct npu_worker *worker, size_t value)
{
	npu_lock(&worker->lock);
	worker->rx_queue->min_multi_recv = value;
	npu_unlock(&worker->lock);
}

static int ep_setopt(fid_t fid, int level, int name, const void *value,
		     size_t len)
{
	struct npu_ep *ep = ep_of(fid);

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	if (!value || len != sizeof(size_t))
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_CTRL,
				  "FI_OPT_MIN_MULTI_RECV is a size_t\n");
	set_min_multi_recv(ep->worker, *(const size_t *) value);
	for (size_t i = 1; i < ep->worker_count; i++)
		set_min_multi_recv(ep->workers[i].worker,
				   *(const size_t *) value);
	return 0;
}

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = npu_tx_context_open,
	.rx_ctx = npu_rx_context_open,
	.rx_size_left = no_size_left,
	.tx_size_left = no_size_left,
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = ep_setname,
	.getname = ep_getname,
	.getpeer = no_getpeer,
	.connect = no_connect,
	.listen = no_listen,
	.accept = no_accept,
	.reject = no_reject,
	.shutdown = no_shutdown,
	.join = npu_join,
};

struct npu_ep *npu_ep_new(struct npu_fi_domain *domain, struct fid fid,
			  size_t worker_count)
{
	struct npu_ep *ep = npu_alloc_apart(
		sizeof(*ep) + worker_count * sizeof(*ep->workers));

	if (!ep)
		return NULL;
	ep->fid = (struct fid_ep){.fid = fid,
				  .ops = &ep_ops,
				  .cm = &cm_ops,
				  .msg = &npu_msg_ops,
				  .rma = &npu_rma_ops,
				  .tagged = &npu_tagged_ops,
				  .atomic = &npu_atomic_ops,
				  .collective = &npu_collective_ops};
	ep->tx.worker = ep->rx.worker = domain->idle;
	ep->has_cpu_atomics = domain->core.options.atomics == NPU_ATOMICS_SAFE;
	ep->domain = domain;
	ep->owner = ep;
	domain->users++;
	for (; ep->worker_count < worker_count; ep->worker_count++) {
		ep->workers[ep->worker_count].worker =
			npu_worker_new(&domain->core);
		if (!ep->workers[ep->worker_count].worker) {
			npu_ep_free(ep);
			return NULL;
		}
	}
	ep->worker = worker_count ? ep->workers[0].worker : NULL;
	return ep;
}

void npu_ep_free(struct npu_ep *ep)
{
	for (size_t i = 0; i < ep->worker_count; i++)
		npu_worker_free(ep->workers[i].worker);
	if (ep->av)
		ep->av->users--;
	if (ep->stx)
		container_of(ep->stx, struct npu_stx, fid.fid)->users--;
	if (ep->srx)
		ep->srx->users--;
	npu_eq_release(ep->eq);
	ep->domain->users--;
	free(ep);
}

int npu_ep_check_unused(struct npu_ep *ep)
{
	int ret = 0;

	if (ep->users)
		return NPU_REFUSE(
			-FI_EBUSY, FI_LOG_EP_CTRL,
			"%u aliases, contexts, endpoints or groups still use "
			"it\n",
			ep->users);
	/* It may end its worker, whose connections a window holds. */
	if (ep->fid.fid.fclass == FI_CLASS_TX_CTX && ep->worker)
		ret = npu_teams_check_closed(ep->worker);
	for (size_t i = 0; i < ep->worker_count && !ret; i++)
		ret = npu_teams_check_closed(ep->workers[i].worker);
	return ret;
}

static int ep_close(struct fid *fid)
{
	struct npu_ep *ep = ep_of(fid);

	if (npu_domain_is_inherited(&ep->domain->core))
		return 0;
	if (npu_ep_check_unused(ep))
		return -FI_EBUSY;
	for (size_t i = 0; i < ep->worker_count; i++)
		npu_worker_close(ep->workers[i].worker);
	npu_ep_free(ep);
	return 0;
}

static struct fi_ops ep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = npu_ep_bind,
	.control = npu_alias_control,
	.ops_open = npu_no_ops_open,
};

static int listen_first(struct npu_ep *ep, const struct fi_info *info)
{
	struct npu_links *links = &ep->worker->links;
	struct npu_fi_domain *domain = ep->domain;
	struct npu_addr place;
	int ret;

	links->ep.auth_key = domain->auth_key;
	links->ep.well_known = npu_format_is_sockaddr(domain->addr_format);
	links->ep.is_local_only = npu_caps_are_local(info->caps);
	links->ep.context_count = (unsigned int) ep->worker_count;
	if (info->src_addr)
		ret = npu_name_read(domain->addr_format, info->src_addr,
				    info->src_addrlen, &place);
	else
		ret = npu_addr_resolve(NULL, NULL, domain->core.options.iface,
				       true, &place);
	if (!ret)
		ret = npu_name_check(domain->addr_format, &place);
	if (!ret && info->ep_attr)
		ret = npu_auth_key_set(&links->ep.auth_key,
				       info->ep_attr->auth_key,
				       info->ep_attr->auth_key_size);
	return ret ?: npu_links_open(links, domain->core.ctl, &place);
}

static int start_workers(struct npu_ep *ep, const struct fi_info *info)
{
	struct npu_worker *worker;
	size_t i;
	int ret;

	for (i = 0; i < ep->worker_count; i++) {
		worker = ep->workers[i].worker;
		worker->directed = info->caps & FI_DIRECTED_RECV;
		/* Its peers are taken to have the same capabilities. */
		worker->tells_unmet =
			info->caps & (FI_DIRECTED_RECV | FI_TRIGGER);
		if (info->tx_attr)
			worker->tx_size =
				npu_max(worker->tx_size, info->tx_attr->size);
		worker->links.sink = &npu_worker_sink;
		ret = i ? npu_links_open_context(&worker->links,
						 &ep->worker->links,
						 (unsigned int) i) :
			  listen_first(ep, info);
		if (ret)
			goto close;
	}
	return 0;

close:
	while (i--)
		npu_links_close(&ep->workers[i].worker->links);
	return ret;
}

static size_t context_count(size_t asked)
{
	return asked && asked != FI_SHARED_CONTEXT ? asked : 1;
}

int npu_ep_create(struct npu_fi_domain *domain, const struct fi_info *info,
		  size_t fclass, void *context, struct fid_ep **opened)
{
	int ret = npu_info_check(info, &domain->core);
	size_t tx_count = 0, rx_count = 0;
	const struct fi_ep_attr *attr;
	struct npu_ep *ep;

	if (ret)
		return ret;
	attr = info->ep_attr ?: &(struct fi_ep_attr){0};
	if (fclass == FI_CLASS_SEP) {
		tx_count = context_count(attr->tx_ctx_cnt);
		rx_count = context_count(attr->rx_ctx_cnt);
	}
	ep = npu_ep_new(domain, (struct fid){fclass, context, &ep_fid_ops},
			npu_max(1, npu_max(tx_count, rx_count)));
	if (!ep)
		return -FI_ENOMEM;
	ep->tx_count = tx_count;
	ep->rx_count = rx_count;
	ep->sides = fclass == FI_CLASS_EP ? FI_TRANSMIT | FI_RECV : 0;
	ep->needs_srx = ep->sides && attr->rx_ctx_cnt == FI_SHARED_CONTEXT;
	ep->caps = npu_caps_with_modifiers(info->caps);
	/* npu_info_check has passed these. */
	npu_ep_set_op_flags(ep, FI_TRANSMIT,
			    info->tx_attr ? info->tx_attr->op_flags : 0);
	npu_ep_set_op_flags(ep, FI_RECV,
			    info->rx_attr ? info->rx_attr->op_flags : 0);
	ret = start_workers(ep, info);
	if (ret)
		npu_ep_free(ep);
	else
		*opened = &ep->fid;
	return ret;
}
