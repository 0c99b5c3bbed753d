/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Aliases, and FI_TRIGGER as a default flag, which is what they are for. The
 * calls with one buffer have no time to look for that flag. So an endpoint that
 * has it gets tables of its own, which pass those calls on to the general ones.
 */
#include "api/nosys.h"
#include "api/trigger.h"

static struct fi_ops_msg msg_ops;
static struct fi_ops_tagged tagged_ops;
static struct fi_ops_rma rma_ops;
static struct fi_ops_atomic atomic_ops;

#define IOV(buf, len)	(&(struct iovec){(void *) (buf), len})
#define IOC(buf, count) (&(struct fi_ioc){(void *) (buf), count})

static uint64_t data_flags(struct fid_ep *ep)
{
	return npu_ep_of(ep)->tx.op_flags | FI_REMOTE_CQ_DATA;
}

static ssize_t msg_recv(struct fid_ep *ep, void *buf, size_t len, void *desc,
			fi_addr_t source, void *context)
{
	return fi_recvv(ep, IOV(buf, len), &desc, 1, source, context);
}

static ssize_t msg_send(struct fid_ep *ep, const void *buf, size_t len,
			void *desc, fi_addr_t dest, void *context)
{
	return fi_sendv(ep, IOV(buf, len), &desc, 1, dest, context);
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buf, size_t len,
			    void *desc, uint64_t data, fi_addr_t dest,
			    void *context)
{
	struct fi_msg msg = {IOV(buf, len), &desc, 1, dest, context, data};

	return fi_sendmsg(ep, &msg, data_flags(ep));
}

static ssize_t tagged_recv(struct fid_ep *ep, void *buf, size_t len, void *desc,
			   fi_addr_t source, uint64_t tag, uint64_t ignore,
			   void *context)
{
	return fi_trecvv(ep, IOV(buf, len), &desc, 1, source, tag, ignore,
			 context);
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buf, size_t len,
			   void *desc, fi_addr_t dest, uint64_t tag,
			   void *context)
{
	return fi_tsendv(ep, IOV(buf, len), &desc, 1, dest, tag, context);
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buf, size_t len,
			       void *desc, uint64_t data, fi_addr_t dest,
			       uint64_t tag, void *context)
{
	struct fi_msg_tagged msg = {IOV(buf, len), &desc, 1,	   dest,
				    tag,	   0,	  context, data};

	return fi_tsendmsg(ep, &msg, data_flags(ep));
}

static ssize_t rma_read(struct fid_ep *ep, void *buf, size_t len, void *desc,
			fi_addr_t dest, uint64_t addr, uint64_t key,
			void *context)
{
	return fi_readv(ep, IOV(buf, len), &desc, 1, dest, addr, key, context);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buf, size_t len,
			 void *desc, fi_addr_t dest, uint64_t addr,
			 uint64_t key, void *context)
{
	return fi_writev(ep, IOV(buf, len), &desc, 1, dest, addr, key, context);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buf, size_t len,
			     void *desc, uint64_t data, fi_addr_t dest,
			     uint64_t addr, uint64_t key, void *context)
{
	struct fi_rma_iov remote = {addr, len, key};
	struct fi_msg_rma msg = {IOV(buf, len), &desc, 1,	dest,
				 &remote,	1,     context, data};

	return fi_writemsg(ep, &msg, data_flags(ep));
}

static ssize_t base(struct fid_ep *ep, const void *buf, size_t count,
		    void *desc, fi_addr_t dest, uint64_t addr, uint64_t key,
		    enum fi_datatype datatype, enum fi_op op, void *context)
{
	return fi_atomicv(ep, IOC(buf, count), &desc, 1, dest, addr, key,
			  datatype, op, context);
}

static ssize_t fetch(struct fid_ep *ep, const void *buf, size_t count,
		     void *desc, void *result, void *result_desc,
		     fi_addr_t dest, uint64_t addr, uint64_t key,
		     enum fi_datatype datatype, enum fi_op op, void *context)
{
	return fi_fetch_atomicv(ep, IOC(buf, count), &desc, 1,
				IOC(result, count), &result_desc, 1, dest, addr,
				key, datatype, op, context);
}

static ssize_t compare(struct fid_ep *ep, const void *buf, size_t count,
		       void *desc, const void *values, void *compare_desc,
		       void *result, void *result_desc, fi_addr_t dest,
		       uint64_t addr, uint64_t key, enum fi_datatype datatype,
		       enum fi_op op, void *context)
{
	return fi_compare_atomicv(ep, IOC(buf, count), &desc, 1,
				  IOC(values, count), &compare_desc, 1,
				  IOC(result, count), &result_desc, 1, dest,
				  addr, key, datatype, op, context);
}

static void fill_tables(void)
{
	msg_ops = npu_msg_ops;
	msg_ops.recv = msg_recv;
	msg_ops.send = msg_send;
	msg_ops.senddata = msg_senddata;
	tagged_ops = npu_tagged_ops;
	tagged_ops.recv = tagged_recv;
	tagged_ops.send = tagged_send;
	tagged_ops.senddata = tagged_senddata;
	rma_ops = npu_rma_ops;
	rma_ops.read = rma_read;
	rma_ops.write = rma_write;
	rma_ops.writedata = rma_writedata;
	atomic_ops = npu_atomic_ops;
	atomic_ops.write = base;
	atomic_ops.readwrite = fetch;
	atomic_ops.compwrite = compare;
}

static void choose_tables(struct npu_ep *ep)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	bool triggers = (ep->tx.op_flags | ep->rx.op_flags) & FI_TRIGGER;

	pthread_once(&once, fill_tables);
	ep->fid.msg = triggers ? &msg_ops : &npu_msg_ops;
	ep->fid.tagged = triggers ? &tagged_ops : &npu_tagged_ops;
	ep->fid.rma = triggers ? &rma_ops : &npu_rma_ops;
	ep->fid.atomic = triggers ? &atomic_ops : &npu_atomic_ops;
}

static int set_flags(struct npu_ep *ep, uint64_t flags)
{
	struct npu_ep_side *side = flags & FI_TRANSMIT ? &ep->tx : &ep->rx;
	uint64_t trigger = flags & ep->caps & FI_TRIGGER;
	int ret;

	flags &= ~trigger;
	ret = npu_ep_control(&ep->fid.fid, FI_SETOPSFLAG, &flags);
	if (ret)
		return ret;
	pthread_mutex_lock(&ep->domain->core.lock);
	side->op_flags |= trigger;
	side->flags |= trigger;
	choose_tables(ep);
	pthread_mutex_unlock(&ep->domain->core.lock);
	return 0;
}

static int alias_close(struct fid *fid)
{
	struct npu_ep *alias = container_of(fid, struct npu_ep, fid.fid);

	if (npu_domain_is_inherited(&alias->domain->core))
		return 0;
	alias->owner->users--;
	npu_ep_free(alias);
	return 0;
}

static struct fi_ops alias_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = alias_close,
	.bind = npu_ep_bind,
	.control = npu_alias_control,
	.ops_open = npu_no_ops_open,
};

/* What it copies is fixed once the endpoint is enabled. */
static int alias_open(struct npu_ep *ep, const struct fi_alias *request)
{
	struct npu_ep *alias;
	int ret;

	if (!(ep->caps & FI_TRIGGER))
		return npu_nosys("an alias of an endpoint without FI_TRIGGER");
	if (!ep->enabled)
		return NPU_REFUSE(-FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				  "only an enabled endpoint has aliases\n");
	alias = npu_ep_new(
		ep->domain,
		(struct fid){FI_CLASS_EP, ep->fid.fid.context, &alias_fid_ops},
		0);
	if (!alias)
		return -FI_ENOMEM;
	alias->tx = ep->tx;
	alias->rx = ep->rx;
	alias->enabled = true;
	alias->worker = ep->worker;
	alias->sides = ep->sides;
	alias->caps = ep->caps;
	alias->owner = ep->owner;
	alias->owner->users++;
	ret = set_flags(alias, request->flags);
	if (ret)
		alias_close(&alias->fid.fid);
	else
		*request->fid = &alias->fid.fid;
	return ret;
}

int npu_alias_control(struct fid *fid, int command, void *arg)
{
	struct npu_ep *ep = container_of(fid, struct npu_ep, fid.fid);

	if (fid->fclass == FI_CLASS_EP && command == FI_ALIAS)
		return alias_open(ep, arg);
	if (fid->fclass == FI_CLASS_EP && command == FI_SETOPSFLAG)
		return set_flags(ep, *(uint64_t *) arg);
	return npu_ep_control(fid, command, arg);
}
