/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Joining a collective group, and leaving it. */
#include "api/av_set.h"
#include "api/collective.h"
#include "api/nosys.h"
#include "util/system.h"
#include <stdlib.h>

struct mc {
	struct fid_mc fid;
	struct npu_ep *ep;
	struct npu_group *group; /* NULL if the endpoint is no member */
	/* Until the join has been reported. */
	struct fid *eq;
	struct npu_event *event;
};

static void report_join(struct mc *mc, int err)
{
	npu_eq_fulfil(mc->eq, mc->event, FI_JOIN_COMPLETE, &mc->fid.fid, err);
	mc->event = NULL;
}

static int joined(struct npu_worker *worker,
		  const struct npu_completion *completion)
{
	struct mc *mc = completion->entry.op_context;

	report_join(mc, completion->fault ? completion->fault->err : 0);
	return 0;
}

static void mc_free(struct mc *mc)
{
	struct npu_worker *worker = mc->ep->worker;

	npu_lock(&worker->lock);
	npu_eq_forget(mc->eq, mc->event, &mc->fid.fid);
	if (mc->group) {
		npu_group_disown_first(mc->group);
		npu_collectives_cancel_triggered(worker, mc->group);
		npu_group_close(mc->group);
	}
	npu_unlock(&worker->lock);
	npu_eq_release(mc->eq);
	mc->ep->users--;
	free(mc);
}

static int mc_close(struct fid *fid)
{
	struct mc *mc = container_of(fid, struct mc, fid.fid);

	if (!npu_domain_is_inherited(&mc->ep->domain->core))
		mc_free(mc);
	return 0;
}

static struct fi_ops mc_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = mc_close,
	.bind = npu_no_bind,
	.control = npu_no_control,
	.ops_open = npu_no_ops_open,
};

/* Every rank of a parent group may call, and those that the set lacks have
 * nothing to do. */
static int enter_group(struct mc *mc, struct npu_conn **members, uint32_t count,
		       uint64_t salt, bool has_parent)
{
	const struct npu_collective barrier = {.kind = FI_BARRIER,
					       .datatype = FI_VOID,
					       .op = FI_NOOP,
					       .size = 1};
	int ret;

	if (npu_members_rank(members, count) == NPU_NO_MEMBER) {
		if (!has_parent)
			return NPU_REFUSE(
				-FI_EINVAL, FI_LOG_EP_CTRL,
				"the set lacks the endpoint's own address\n");
		report_join(mc, 0);
		return 0;
	}
	ret = npu_group_open(members, count, salt, &mc->group);
	if (ret)
		return ret;
	mc->fid.fi_addr = npu_group_id(mc->group);
	return npu_group_start(mc->group, &barrier, 0, mc, joined);
}

static int join_list(struct mc *mc, const fi_addr_t *addrs, uint32_t count,
		     uint64_t salt, bool has_parent)
{
	struct npu_worker *worker = mc->ep->worker;
	struct npu_conn **members;
	uint32_t culprit;
	int ret;

	npu_lock(&worker->lock);
	ret = npu_members_resolve(worker, addrs, count, npu_deadline(-1),
				  &members, &culprit);
	if (ret == -FI_EALREADY)
		ret = NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_CTRL,
				 "rank %u and another are one endpoint\n",
				 culprit);
	if (!ret) {
		ret = enter_group(mc, members, count, salt, has_parent);
		npu_members_free(members, count);
	}
	npu_unlock(&worker->lock);
	return ret;
}

/* Another thread may change the set meanwhile. */
static int join_set(struct mc *mc, const struct npu_av_set *set,
		    bool has_parent)
{
	size_t count;
	fi_addr_t *addrs = npu_av_set_list(set, &count);
	int ret;

	if (!addrs)
		return -FI_ENOMEM;
	if (count && count <= NPU_GROUP_MAX)
		ret = join_list(mc, addrs, (uint32_t) count, set->salt,
				has_parent);
	else
		ret = NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_CTRL,
				 "a group has from 1 to %d members\n",
				 NPU_GROUP_MAX);
	free(addrs);
	return ret;
}

int npu_join(struct fid_ep *fid, const void *addr, uint64_t flags,
	     struct fid_mc **opened, void *context)
{
	const struct fi_collective_addr *target = addr;
	struct npu_ep *ep = npu_ep_of(fid);
	struct fid *eq = ep->eq ?: ep->owner->eq ?: ep->domain->eq;
	const struct npu_av_set *set;
	struct mc *mc;
	int ret;

	if (!(flags & FI_COLLECTIVE))
		return npu_nosys("multicast");
	if (flags & ~(FI_COLLECTIVE | FI_SEND | FI_RECV))
		return NPU_REFUSE(
			-FI_EBADFLAGS, FI_LOG_EP_CTRL,
			"fi_join_collective takes FI_SEND and FI_RECV\n");
	if (ep->tx.worker == ep->domain->idle)
		return NPU_REFUSE(
			-FI_EOPBADSTATE, FI_LOG_EP_CTRL,
			"only an enabled endpoint that transmits can join\n");
	set = npu_av_set_of(target->set, ep->owner->av);
	if (!set)
		return -FI_EINVAL;
	if (!eq)
		return NPU_REFUSE(
			-FI_ENOEQ, FI_LOG_EP_CTRL,
			"neither the endpoint nor its domain has an EQ\n");
	mc = calloc(1, sizeof(*mc));
	if (!mc)
		return -FI_ENOMEM;
	mc->fid = (struct fid_mc){{FI_CLASS_MC, context, &mc_fid_ops},
				  FI_ADDR_NOTAVAIL};
	/* An alias may be closed first. */
	mc->ep = ep->fid.fid.fclass == FI_CLASS_EP ? ep->owner : ep;
	mc->eq = eq;
	mc->ep->users++;
	npu_eq_hold(eq);
	mc->event = npu_eq_promise(eq);
	ret = mc->event ?
		      join_set(mc, set,
			       target->coll_addr != FI_ADDR_NOTAVAIL &&
				       target->coll_addr != (uintptr_t) set) :
		      -FI_ENOMEM;
	if (ret)
		mc_free(mc);
	else
		*opened = &mc->fid;
	return ret;
}
