/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/backing.h"
#include "npu_av.h"
#include "npu_group.h"
#include "npu_info.h"
#include "npu_msg.h"
#include "npu_name.h"
#include "npu_nosys.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_MIN_MULTI_RECV 64

static const uint64_t count_flags[NPU_COUNT_KINDS] = {
	FI_SEND, FI_RECV, FI_READ, FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE};

NPU_NOSYS(int, getpeer, struct fid_ep *ep, void *addr, size_t *len)
NPU_NOSYS(int, connect, struct fid_ep *ep, const void *addr, const void *param,
	  size_t len)
NPU_NOSYS(int, listen, struct fid_pep *pep)
NPU_NOSYS(int, accept, struct fid_ep *ep, const void *param, size_t len)
NPU_NOSYS(int, reject, struct fid_pep *pep, fid_t handle, const void *param,
	  size_t len)
NPU_NOSYS(int, shutdown, struct fid_ep *ep, uint64_t flags)
NPU_NOSYS(int, join, struct fid_ep *ep, const void *addr, uint64_t flags,
	  struct fid_mc **mc, void *context)
NPU_NOSYS(int, tx_context, struct fid_ep *sep, int index,
	  struct fi_tx_attr *attr, struct fid_ep **tx, void *context)
NPU_NOSYS(int, rx_context, struct fid_ep *sep, int index,
	  struct fi_rx_attr *attr, struct fid_ep **rx, void *context)
NPU_NOSYS(ssize_t, size_left, struct fid_ep *ep)

static struct npu_ep *ep_of(struct fid *fid)
{
	return container_of(fid, struct npu_ep, fid.fid);
}

static int ep_getname(fid_t fid, void *addr, size_t *len)
{
	struct npu_ep *ep = ep_of(fid);
	size_t room = addr ? *len : 0;

	*len = npu_name_write(ep->domain->addr_format, &ep->links.ep.addr, addr,
			      room);
	return room < *len ? -FI_ETOOSMALL : 0;
}

static int ep_setname(fid_t fid, void *addr, size_t len)
{
	struct npu_ep *ep = ep_of(fid);
	struct npu_addr place;

	if (ep->enabled)
		return NPU_REFUSE(-FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				  "an enabled endpoint keeps its name\n");
	return npu_name_read(ep->domain->addr_format, addr, len, &place) ?
		       -FI_EINVAL :
		       npu_ctl_ep_move(&ep->links.ep, &place);
}

static ssize_t ep_cancel(fid_t fid, void *context)
{
	struct npu_ep *ep = ep_of(fid);
	int ret;

	npu_lock(&ep->domain->lock);
	ret = npu_recv_cancel(ep, context);
	npu_unlock(&ep->domain->lock);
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
	*(size_t *) value = ep_of(fid)->min_multi_recv;
	return 0;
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
	npu_lock_control(&ep->domain->lock);
	ep->min_multi_recv = *(const size_t *) value;
	npu_unlock_control(&ep->domain->lock);
	return 0;
}

static void set_op_flags(struct npu_direction *direction, uint64_t flags)
{
	direction->op_flags = flags;
	direction->flags = flags | direction->forced_flags;
}

static void bind_direction(struct npu_direction *direction, struct npu_cq *cq,
			   uint64_t flags)
{
	direction->cq = cq;
	direction->forced_flags =
		flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	set_op_flags(direction, direction->op_flags);
	cq->users++;
}

static int bind_cq(struct npu_ep *ep, struct npu_cq *cq, uint64_t flags)
{
	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION) ||
	    !(flags & (FI_TRANSMIT | FI_RECV)))
		return NPU_REFUSE(-FI_EBADFLAGS, FI_LOG_EP_CTRL,
				  "a CQ is bound with FI_TRANSMIT or FI_RECV, "
				  "and perhaps FI_SELECTIVE_COMPLETION\n");
	if (cq->wait.domain != ep->domain ||
	    (flags & FI_TRANSMIT && ep->tx.cq) ||
	    (flags & FI_RECV && ep->rx.cq))
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_CTRL,
				  "the CQ is of another domain, or that "
				  "direction has one already\n");
	if (flags & FI_TRANSMIT)
		bind_direction(&ep->tx, cq, flags);
	if (flags & FI_RECV)
		bind_direction(&ep->rx, cq, flags);
	return 0;
}

static int bind_cntr(struct npu_ep *ep, struct npu_cntr *cntr, uint64_t flags)
{
	uint64_t unknown = flags;
	int ret;

	for (size_t i = 0; i < NPU_COUNT_KINDS; i++) {
		unknown &= ~count_flags[i];
		if (cntr->wait.domain != ep->domain ||
		    (flags & count_flags[i] && ep->cntrs[i]))
			return NPU_REFUSE(
				-FI_EINVAL, FI_LOG_EP_CTRL,
				"the counter is of another domain, or those "
				"operations have one already\n");
	}
	if (unknown)
		return NPU_REFUSE(-FI_EBADFLAGS, FI_LOG_EP_CTRL,
				  "a counter cannot be bound with %#" PRIx64
				  "\n",
				  unknown);
	ret = flags & (FI_REMOTE_READ | FI_REMOTE_WRITE) ?
		      npu_cntr_share(cntr) :
		      0;
	for (size_t i = 0; i < NPU_COUNT_KINDS && !ret; i++) {
		if (flags & count_flags[i]) {
			ep->cntrs[i] = cntr;
			cntr->users++;
		}
	}
	return ret;
}

static int bind_av(struct npu_ep *ep, struct npu_av *av)
{
	if (av->domain != ep->domain || ep->av)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_CTRL,
				  "the AV is of another domain, or the "
				  "endpoint has one already\n");
	ep->av = av;
	av->users++;
	return 0;
}

static int bind_object(struct npu_ep *ep, struct fid *bfid, uint64_t flags)
{
	if (ep->enabled)
		return NPU_REFUSE(
			-FI_EOPBADSTATE, FI_LOG_EP_CTRL,
			"nothing can be bound to an enabled endpoint\n");
	switch (bfid ? bfid->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_CQ:
		return bind_cq(ep, container_of(bfid, struct npu_cq, fid.fid),
			       flags);
	case FI_CLASS_CNTR:
		return bind_cntr(ep,
				 container_of(bfid, struct npu_cntr, fid.fid),
				 flags);
	case FI_CLASS_AV:
		return bind_av(ep, container_of(bfid, struct npu_av, fid.fid));
	case FI_CLASS_EQ:
		npu_eq_hold(bfid);
		npu_eq_release(ep->eq);
		ep->eq = bfid;
		return 0;
	default:
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_CTRL,
				  "only an AV, a CQ, a counter or an EQ can be "
				  "bound to an endpoint\n");
	}
}

static int ep_bind(struct fid *fid, struct fid *bfid, uint64_t flags)
{
	struct npu_ep *ep = ep_of(fid);
	int ret;

	npu_lock_control(&ep->domain->lock);
	ret = bind_object(ep, bfid, flags);
	npu_unlock_control(&ep->domain->lock);
	return ret;
}

/* Fills waits with those of the bound CQs and counters, and returns how many.
 */
static size_t list_waits(struct npu_ep *ep,
			 struct npu_wait *waits[2 + NPU_COUNT_KINDS])
{
	size_t count = 0;

	if (ep->tx.cq)
		waits[count++] = &ep->tx.cq->wait;
	if (ep->rx.cq)
		waits[count++] = &ep->rx.cq->wait;
	for (size_t i = 0; i < NPU_COUNT_KINDS; i++) {
		if (ep->cntrs[i])
			waits[count++] = &ep->cntrs[i]->wait;
	}
	return count;
}

static void leave_waits(struct npu_ep *ep)
{
	struct npu_wait *waits[2 + NPU_COUNT_KINDS];

	for (size_t i = list_waits(ep, waits); i-- > 0;)
		npu_wait_remove(waits[i], ep);
}

static uint32_t ctlseg_index(const struct npu_cntr *cntr)
{
	return cntr ? cntr->ctlseg_index : 0;
}

static int enable(struct npu_ep *ep)
{
	struct npu_wait *waits[2 + NPU_COUNT_KINDS];

	if (ep->enabled)
		return 0;
	if (!ep->av)
		return NPU_REFUSE(-FI_ENOAV, FI_LOG_EP_CTRL,
				  "the endpoint has no AV\n");
	if ((!ep->tx.cq && ep->caps & (FI_SEND | FI_READ | FI_WRITE)) ||
	    (!ep->rx.cq && ep->caps & FI_RECV))
		return NPU_REFUSE(-FI_ENOCQ, FI_LOG_EP_CTRL,
				  "the endpoint lacks a CQ for a direction "
				  "that its caps include\n");
	for (size_t i = list_waits(ep, waits); i-- > 0;) {
		if (npu_wait_add(waits[i], ep)) {
			leave_waits(ep);
			return -FI_ENOMEM;
		}
	}
	ep->links.ep.shared->read_counter =
		ctlseg_index(ep->cntrs[NPU_COUNT_REMOTE_READ]);
	ep->links.ep.shared->write_counter =
		ctlseg_index(ep->cntrs[NPU_COUNT_REMOTE_WRITE]);
	ep->enabled = true;
	ep->receiving = ep->rx.cq;
	npu_list_append(&ep->domain->endpoints, &ep->entry);
	npu_wait_signal_domain(ep->domain);
	return 0;
}

static int op_flags_control(struct npu_ep *ep, int command, uint64_t *flags)
{
	uint64_t side = *flags & (FI_TRANSMIT | FI_RECV);
	struct npu_direction *direction =
		side == FI_TRANSMIT ? &ep->tx : &ep->rx;

	if (side != FI_TRANSMIT && side != FI_RECV)
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_EP_CTRL,
			"the flags must have either FI_TRANSMIT or FI_RECV\n");
	if (command == FI_GETOPSFLAG)
		*flags = direction->op_flags;
	else if (*flags & ~side &
		 ~(side == FI_TRANSMIT ? NPU_TX_OP_FLAGS : NPU_RX_OP_FLAGS))
		return NPU_REFUSE(-FI_EBADFLAGS, FI_LOG_EP_CTRL,
				  "%#" PRIx64 " cannot be default flags\n",
				  *flags);
	else
		set_op_flags(direction, *flags & ~side);
	return 0;
}

static int ep_control(struct fid *fid, int command, void *arg)
{
	struct npu_ep *ep = ep_of(fid);
	int ret;

	if (command != FI_ENABLE && command != FI_GETOPSFLAG &&
	    command != FI_SETOPSFLAG)
		return npu_no_control(fid, command, arg);
	npu_lock_control(&ep->domain->lock);
	ret = command == FI_ENABLE ? enable(ep) :
				     op_flags_control(ep, command, arg);
	npu_unlock_control(&ep->domain->lock);
	return ret;
}

uint64_t npu_ep_bytes(const struct npu_ep *ep, enum npu_path path)
{
	return path < NPU_LINK_COUNT && ep->links.all[path] ?
		       ep->links.all[path]->bytes :
		       ep->memory.bytes[path];
}

/* In one write, so that the lines of several processes do not mix. */
static void print_stats(const struct npu_ep *ep)
{
	char line[32 * (NPU_PATH_COUNT + 1)] = "npu-stats";
	size_t len = strlen(line);

	for (enum npu_path path = 0; path < NPU_PATH_COUNT; path++)
		len += (size_t) snprintf(line + len, sizeof(line) - len,
					 " %s=%" PRIu64, npu_path_names[path],
					 npu_ep_bytes(ep, path));
	line[len++] = '\n';
	fwrite(line, 1, len, stderr);
}

static void unbind(struct npu_ep *ep)
{
	leave_waits(ep);
	if (ep->tx.cq)
		ep->tx.cq->users--;
	if (ep->rx.cq)
		ep->rx.cq->users--;
	for (size_t i = 0; i < NPU_COUNT_KINDS; i++) {
		if (ep->cntrs[i])
			ep->cntrs[i]->users--;
	}
	if (ep->av)
		ep->av->users--;
	npu_eq_release(ep->eq);
}

static int ep_close(struct fid *fid)
{
	struct npu_ep *ep = ep_of(fid);
	struct npu_domain *domain = ep->domain;

	if (npu_domain_is_inherited(domain))
		return 0;
	npu_lock_control(&domain->lock);
	if (npu_groups_close(ep)) {
		npu_unlock_control(&domain->lock);
		return -FI_EBUSY;
	}
	ep->closing = true;
	npu_list_remove(&ep->entry);
	npu_unmet_tell(ep);
	npu_peers_close(ep);
	if (domain->options.stats)
		print_stats(ep);
	npu_links_close(&ep->links);
	unbind(ep);
	npu_unlock_control(&domain->lock);
	npu_hazards_await_endpoint(&domain->hybm->hazards,
				   ep->links.ep.addr.id);
	npu_backings_recall(domain->hybm);
	npu_hybm_worker_fini(&ep->memory);

	npu_matcher_destroy(&ep->matchers[0]);
	npu_matcher_destroy(&ep->matchers[1]);
	npu_pool_destroy(&ep->recvs);
	npu_pool_destroy(&ep->ops);
	free(ep);
	domain->users--;
	return 0;
}

static struct fi_ops ep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = ep_bind,
	.control = ep_control,
	.ops_open = npu_no_ops_open,
};

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = no_tx_context,
	.rx_ctx = no_rx_context,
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
	.join = no_join,
};

static void ep_init(struct npu_ep *ep, const struct fi_info *info)
{
	ep->fid.ops = &ep_ops;
	ep->fid.cm = &cm_ops;
	ep->fid.msg = &npu_msg_ops;
	ep->fid.tagged = &npu_tagged_ops;
	ep->fid.rma = &npu_rma_ops;
	ep->fid.atomic = &npu_atomic_ops;
	ep->fid.collective = &npu_no_collective_ops;
	ep->caps = npu_caps_with_modifiers(info->caps);
	ep->directed = info->caps & FI_DIRECTED_RECV;
	ep->is_plain = ep->domain->lock.is_biased &&
		       ep->domain->options.atomics == NPU_ATOMICS_SAFE;
	set_op_flags(&ep->tx, info->tx_attr ? info->tx_attr->op_flags : 0);
	set_op_flags(&ep->rx, info->rx_attr ? info->rx_attr->op_flags : 0);
	ep->tx_size = npu_max(NPU_QUEUE_SIZE,
			      info->tx_attr ? info->tx_attr->size : 0);
	ep->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
	npu_pool_init(&ep->recvs, sizeof(struct npu_recv));
	npu_pool_init(&ep->ops, sizeof(struct npu_op));
	npu_matcher_init(&ep->matchers[0]);
	npu_matcher_init(&ep->matchers[1]);
	npu_list_init(&ep->busy_peers);
	npu_list_init(&ep->unreported);
	npu_list_init(&ep->claimed);
	npu_list_init(&ep->all_peers);
	npu_list_init(&ep->entry);
}

static int ep_listen(struct npu_ep *ep, const struct fi_info *info)
{
	struct npu_domain *domain = ep->domain;
	struct npu_addr place;
	int ret;

	ep->links.sink = &npu_ep_sink;
	ep->links.device = domain->devices->host;
	ep->links.ep.auth_key = domain->auth_key;
	ep->links.ep.well_known = npu_format_is_sockaddr(domain->addr_format);
	ep->links.ep.is_local_only = npu_caps_are_local(info->caps);
	if (info->src_addr)
		ret = npu_name_read(domain->addr_format, info->src_addr,
				    info->src_addrlen, &place);
	else
		ret = npu_addr_resolve(NULL, NULL, domain->options.iface, true,
				       &place);
	if (!ret)
		ret = npu_name_check(domain->addr_format, &place);
	if (!ret && info->ep_attr)
		ret = npu_auth_key_set(&ep->links.ep.auth_key,
				       info->ep_attr->auth_key,
				       info->ep_attr->auth_key_size);
	return ret ? ret : npu_links_open(&ep->links, domain->ctl, &place);
}

int npu_ep_open(struct fid_domain *fid, struct fi_info *info,
		struct fid_ep **opened, void *context)
{
	struct npu_domain *domain = container_of(fid, struct npu_domain, fid);
	int ret = npu_info_check(info, domain);
	struct npu_ep *ep;

	if (ret)
		return ret;
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	ep->fid.fid = (struct fid){FI_CLASS_EP, context, &ep_fid_ops};
	ep->domain = domain;
	ep_init(ep, info);
	ret = ep_listen(ep, info);
	if (ret) {
		free(ep);
		return ret;
	}
	npu_hybm_worker_init(&ep->memory, domain->hybm, &ep->links.ep);
	domain->users++;
	*opened = &ep->fid;
	return 0;
}
