/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls that start collectives. */
#include "api/collective.h"
#include "api/transmit.h"
#include "api/trigger.h"
#include <stdlib.h>

#define CALL_FLAGS                                                      \
	(FI_COMPLETION | NPU_COMPLETION_LEVELS | FI_MORE | FI_TRIGGER | \
	 FI_COLLECTIVE | FI_SEND | FI_RECV)

/* A call as the application has made it. */
struct call {
	enum fi_collective_op kind;
	enum fi_datatype datatype;
	enum fi_op op;
	size_t count;
	const void *buf;
	void *desc;
	void *result;
	void *result_desc;
	fi_addr_t group;
	fi_addr_t root;
	uint64_t flags;
	void *context;
};

/* Who uses a buffer, and how long it is. */
enum use {
	UNUSED = 0,
	BLOCK = 1,
	BLOCKS = 2, /* one for each rank */
	AT_ROOT = 4, /* and no other */
};

static const struct shape {
	uint8_t input;
	uint8_t result;
	bool has_root;
	bool reduces;
} shapes[] = {
	[FI_BARRIER] = {UNUSED, UNUSED, false, false},
	[FI_BROADCAST] = {BLOCK, BLOCK, true, false},
	[FI_ALLTOALL] = {BLOCKS, BLOCKS, false, false},
	[FI_ALLREDUCE] = {BLOCK, BLOCK, false, true},
	[FI_ALLGATHER] = {BLOCK, BLOCKS, false, false},
	[FI_REDUCE_SCATTER] = {BLOCKS, BLOCK, false, true},
	[FI_REDUCE] = {BLOCK, BLOCK | AT_ROOT, true, true},
	[FI_SCATTER] = {BLOCKS | AT_ROOT, BLOCK, true, false},
	[FI_GATHER] = {BLOCK, BLOCKS | AT_ROOT, true, false},
};

/* The size of its elements, or 0 if there is no such collective. */
NPU_INLINE size_t element_size(unsigned int kind, unsigned int datatype,
			       unsigned int op)
{
	if (kind >= count_of(shapes))
		return 0;
	if (kind == FI_BARRIER)
		return 1;
	if (shapes[kind].reduces &&
	    (op > FI_BXOR || !npu_atomic_valid(NPU_ATOMIC_BASE, op, datatype)))
		return 0;
	return npu_datatype_size(datatype);
}

/* So that a buffer with a block for each rank is within max_msg_size. */
static size_t max_count(size_t size)
{
	return NPU_MAX_MSG_SIZE / NPU_GROUP_MAX >> __builtin_ctzll(size);
}

int npu_query_collective(struct fid_domain *domain, enum fi_collective_op kind,
			 struct fi_collective_attr *attr, uint64_t flags)
{
	size_t size;

	if (!attr || attr->mode)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_DOMAIN,
				  "attr is NULL, or its mode is not 0\n");
	/* fi_collective(3) has the name of a collective for a flag. */
	if (flags && flags != FI_SCATTER)
		return NPU_REFUSE(
			-FI_EBADFLAGS, FI_LOG_DOMAIN,
			"fi_query_collective takes only FI_SCATTER\n");
	size = element_size(flags ? FI_REDUCE_SCATTER : kind, attr->datatype,
			    attr->op);
	if (!size)
		return -FI_EOPNOTSUPP;
	attr->datatype_attr.size = kind == FI_BARRIER ? 0 : size;
	attr->datatype_attr.count = kind == FI_BARRIER ? 0 : max_count(size);
	attr->max_members = NPU_GROUP_MAX;
	return 0;
}

NPU_INLINE int locate(struct npu_loc *loc, struct npu_worker *worker,
		      const struct npu_layout *layout,
		      const struct npu_collective *collective, unsigned int use,
		      const void *addr, void *desc)
{
	size_t len = collective->count * collective->size *
		     (use & BLOCKS ? layout->count : 1);

	*loc = (struct npu_loc){0};
	if (!use || !len || (use & AT_ROOT && collective->root != layout->rank))
		return 0;
	if (!addr)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_DATA,
				  "a buffer that this rank needs is NULL\n");
	*loc = (struct npu_loc){(char *) addr,
				npu_device_of(worker, addr, len, desc), desc};
	return 0;
}

/* Checks the call, and finds its group. */
NPU_INLINE int describe(struct npu_worker *worker, const struct call *call,
			struct npu_group **group,
			struct npu_collective *collective)
{
	const struct shape *shape = &shapes[call->kind];
	const struct npu_layout *layout;
	int root;

	*group = npu_group_find(worker, call->group);
	if (!*group)
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_EP_DATA,
			"the address is not fi_mc_addr of a group that "
			"this endpoint has joined\n");
	if (!worker->tx_cq)
		return NPU_REFUSE(-FI_ENOCQ, FI_LOG_EP_DATA,
				  "the endpoint has no transmit CQ\n");
	layout = npu_group_layout(*group);
	collective->kind = call->kind;
	collective->datatype = call->datatype;
	collective->op = shape->reduces ? call->op : FI_NOOP;
	collective->count = call->count;
	collective->size = element_size(call->kind, call->datatype, call->op);
	if (!collective->size)
		return NPU_REFUSE(
			-FI_EOPNOTSUPP, FI_LOG_EP_DATA,
			"this collective has no operation %d on datatype %d\n",
			call->op, call->datatype);
	if (call->count > max_count(collective->size))
		return NPU_REFUSE(
			-FI_EMSGSIZE, FI_LOG_EP_DATA,
			"this collective takes at most %zu elements\n",
			max_count(collective->size));
	root = shape->has_root ? npu_group_rank_of(*group, call->root) : 0;
	if (root < 0)
		return root;
	collective->root = (uint32_t) root;
	return locate(&collective->input, worker, layout, collective, shape->input, call->buf, call->desc) ?:
		       locate(&collective->result, worker, layout, collective,
			      shape->result, call->result, call->result_desc);
}

/* A collective that waits for a counter. */
struct triggered {
	struct npu_trigger trigger;
	fi_addr_t group;
	struct npu_collective collective;
};

static void triggered_free(struct npu_trigger *trigger)
{
	free(container_of(trigger, struct triggered, trigger));
}

static int triggered_start(struct npu_trigger *trigger)
{
	struct triggered *self =
		container_of(trigger, struct triggered, trigger);
	struct npu_group *group = npu_group_find(trigger->worker, self->group);
	int ret = group ? npu_group_start(group, &self->collective,
					  trigger->flags, trigger->context,
					  trigger->callback) :
			  -FI_ECANCELED;

	if (!ret)
		free(self);
	return ret;
}

static const struct npu_trigger_ops triggered_ops = {triggered_start,
						     triggered_free};

static bool is_of_group(struct npu_trigger *trigger, const void *group)
{
	return trigger->ops == &triggered_ops &&
	       container_of(trigger, struct triggered, trigger)->group ==
		       npu_group_id(group);
}

void npu_collectives_cancel_triggered(struct npu_worker *worker,
				      const struct npu_group *group)
{
	npu_triggers_cancel_if(worker, is_of_group, group);
}

static NPU_NOINLINE int start_later(struct npu_ep *ep, fi_addr_t group,
				    const struct npu_collective *collective,
				    uint64_t flags, void *context)
{
	struct triggered *self = malloc(sizeof(*self));
	int ret;

	if (!self)
		return -FI_ENOMEM;
	*self = (struct triggered){{.ops = &triggered_ops,
				    .flags = flags | FI_COLLECTIVE | FI_SEND},
				   group,
				   *collective};
	ret = npu_ep_trigger(ep, &self->trigger, context);
	if (ret)
		free(self);
	return ret;
}

NPU_INLINE ssize_t start(struct fid_ep *fid, const struct call *call)
{
	struct npu_ep *ep = npu_ep_of(fid);
	uint64_t flags = call->flags | ep->tx.forced_flags;
	struct npu_worker *worker = ep->tx.worker;
	struct npu_collective collective;
	struct npu_group *group;
	int ret;

	if (call->flags & ~CALL_FLAGS)
		return NPU_REFUSE(
			-FI_EBADFLAGS, FI_LOG_EP_DATA,
			"no support for the flags %#llx in a collective\n",
			(unsigned long long) (call->flags & ~CALL_FLAGS));
	npu_lock(&worker->lock);
	ret = describe(worker, call, &group, &collective);
	if (!ret && npu_unlikely(flags & FI_TRIGGER)) {
		npu_unlock(&worker->lock);
		return start_later(ep, call->group, &collective,
				   flags & FI_COMPLETION, call->context);
	}
	flags &= FI_COMPLETION;
	if (!ret && flags && npu_cq_count(worker->tx_cq) >= worker->tx_cq->size)
		ret = -FI_EAGAIN;
	return npu_transmit_return(
		worker, ret   ?:
				npu_group_start(group, &collective, flags,
						call->context, npu_report));
}

static ssize_t barrier2(struct fid_ep *ep, fi_addr_t group, uint64_t flags,
			void *context)
{
	return start(ep, &(struct call){.kind = FI_BARRIER,
					.datatype = FI_VOID,
					.group = group,
					.flags = flags,
					.context = context});
}

/* The only call that has no flags to override the endpoint's. */
static ssize_t barrier(struct fid_ep *ep, fi_addr_t group, void *context)
{
	return barrier2(ep, group, npu_ep_of(ep)->tx.flags & CALL_FLAGS,
			context);
}

static ssize_t broadcast(struct fid_ep *ep, void *buf, size_t count, void *desc,
			 fi_addr_t group, fi_addr_t root,
			 enum fi_datatype datatype, uint64_t flags,
			 void *context)
{
	return start(ep, &(struct call){FI_BROADCAST, datatype, FI_NOOP, count,
					buf, desc, buf, desc, group, root,
					flags, context});
}

#define BUFFERS                                                       \
	struct fid_ep *ep, const void *buf, size_t count, void *desc, \
		void *result, void *result_desc, fi_addr_t group
#define ENDING uint64_t flags, void *context
#define START(kind, op, root)                                                  \
	start(ep, &(struct call){kind, datatype, op, count, buf, desc, result, \
				 result_desc, group, root, flags, context})

static ssize_t alltoall(BUFFERS, enum fi_datatype datatype, ENDING)
{
	return START(FI_ALLTOALL, FI_NOOP, 0);
}

static ssize_t allgather(BUFFERS, enum fi_datatype datatype, ENDING)
{
	return START(FI_ALLGATHER, FI_NOOP, 0);
}

static ssize_t allreduce(BUFFERS, enum fi_datatype datatype, enum fi_op op,
			 ENDING)
{
	return START(FI_ALLREDUCE, op, 0);
}

static ssize_t reduce_scatter(BUFFERS, enum fi_datatype datatype, enum fi_op op,
			      ENDING)
{
	return START(FI_REDUCE_SCATTER, op, 0);
}

static ssize_t reduce(BUFFERS, fi_addr_t root, enum fi_datatype datatype,
		      enum fi_op op, ENDING)
{
	return START(FI_REDUCE, op, root);
}

static ssize_t scatter(BUFFERS, fi_addr_t root, enum fi_datatype datatype,
		       ENDING)
{
	return START(FI_SCATTER, FI_NOOP, root);
}

static ssize_t gather(BUFFERS, fi_addr_t root, enum fi_datatype datatype,
		      ENDING)
{
	return START(FI_GATHER, FI_NOOP, root);
}

/* libfabric has no call for it, and its manual gives it no meaning. */
static ssize_t no_msg(struct fid_ep *ep, const struct fi_msg_collective *msg,
		      struct fi_ioc *results, void **result_desc,
		      size_t result_count, uint64_t flags)
{
	return -FI_ENOSYS;
}

struct fi_ops_collective npu_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = barrier,
	.broadcast = broadcast,
	.alltoall = alltoall,
	.allreduce = allreduce,
	.allgather = allgather,
	.reduce_scatter = reduce_scatter,
	.reduce = reduce,
	.scatter = scatter,
	.gather = gather,
	.msg = no_msg,
	.barrier2 = barrier2,
};
