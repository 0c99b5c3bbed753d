/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_atomic(3). */
#include "api/transmit.h"
#include "api/trigger.h"

struct operands {
	const struct fi_ioc *iov;
	void **desc;
	size_t count;
};

#define NONE ((struct operands){0})

/* How many elements one call takes; 0 if the atomic does not exist. */
static size_t max_count(struct npu_domain *domain, enum npu_atomic_form form,
			enum fi_op op, enum fi_datatype datatype)
{
	if (!npu_atomic_valid(form, op, datatype))
		return 0;
	return npu_min(NPU_ATOMIC_SIZE / npu_datatype_size(datatype),
		       npu_hybm_atomic_count(domain->hybm, op, datatype,
					     form != NPU_ATOMIC_BASE));
}

static int to_buf(struct npu_buf *buf, struct npu_worker *worker,
		  struct operands operands, size_t size, size_t len)
{
	struct iovec iov[NPU_IOV_LIMIT];
	int ret;

	for (size_t i = 0;
	     operands.iov && i < npu_min(operands.count, NPU_IOV_LIMIT); i++)
		iov[i] = (struct iovec){
			operands.iov[i].addr,
			npu_min(operands.iov[i].count, NPU_ATOMIC_SIZE + 1) *
				size};
	ret = npu_buf_from_iov(buf, worker, operands.iov ? iov : NULL,
			       operands.desc, operands.count);
	if (!ret && buf->len != len)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_DATA,
				  "a local buffer has %zu elements, but the "
				  "remote one has %zu\n",
				  buf->len / size, len / size);
	return ret;
}

static int to_segments(struct npu_access_header *header,
		       const struct fi_msg_atomic *msg, size_t limit)
{
	const struct fi_rma_ioc *remote = msg->rma_iov;
	size_t count = 0;

	if (!remote || !msg->rma_iov_count ||
	    msg->rma_iov_count > NPU_IOV_LIMIT)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_DATA,
				  "rma_iov is NULL or empty, or its %zu pieces "
				  "exceed rma_iov_limit\n",
				  msg->rma_iov_count);
	header->segment_count = (uint8_t) msg->rma_iov_count;
	for (size_t i = 0; i < msg->rma_iov_count; count += remote[i++].count) {
		if (remote[i].count > limit - count)
			return NPU_REFUSE(
				-FI_EMSGSIZE, FI_LOG_EP_DATA,
				"this atomic takes at most %zu elements\n",
				limit);
		header->segments[i] = (struct fi_rma_iov){
			remote[i].addr,
			remote[i].count * npu_datatype_size(msg->datatype),
			remote[i].key};
	}
	return 0;
}

static int describe(struct npu_worker *worker, struct npu_access *access,
		    const struct fi_msg_atomic *msg, struct operands compare,
		    struct operands result)
{
	enum npu_atomic_form form = access->header.form;
	size_t limit = max_count(worker->domain, form, msg->op, msg->datatype),
	       size = npu_datatype_size(msg->datatype), len;
	bool has_operands = msg->op != FI_ATOMIC_READ;
	int ret;

	if (!limit)
		return NPU_REFUSE(
			-FI_EOPNOTSUPP, FI_LOG_EP_DATA,
			"this call has no operation %d on datatype %d\n",
			msg->op, msg->datatype);
	ret = to_segments(&access->header, msg, limit);
	if (ret)
		return ret;
	len = npu_access_len(&access->header);
	ret = npu_check_tx_len(access->transmit.flags, has_operands ? len : 0);
	if (!ret)
		ret = to_buf(&access->buf, worker,
			     has_operands ?
				     (struct operands){msg->msg_iov, msg->desc,
						       msg->iov_count} :
				     NONE,
			     size, has_operands ? len : 0);
	if (!ret)
		ret = to_buf(&access->compare, worker, compare, size,
			     form == NPU_ATOMIC_COMPARE ? len : 0);
	return ret ? ret :
		     to_buf(&access->result, worker, result, size,
			    form == NPU_ATOMIC_BASE ? 0 : len);
}

NPU_INLINE uint64_t with_kind(enum npu_atomic_form form, uint64_t flags)
{
	return flags | FI_ATOMIC |
	       (form == NPU_ATOMIC_BASE ? FI_WRITE : FI_READ);
}

static NPU_NOINLINE ssize_t atomic_any(struct fid_ep *fid,
				       enum npu_atomic_form form,
				       const struct fi_msg_atomic *msg,
				       struct operands compare,
				       struct operands result, uint64_t flags,
				       const struct fi_deferred_work *work)
{
	struct npu_worker *worker = npu_ep_of(fid)->tx.worker;
	int ret = npu_check_tx_flags(flags & ~FI_TRIGGER);
	struct npu_access access;

	if (ret)
		return ret;
	access.transmit = npu_transmit_for(msg->addr, with_kind(form, flags),
					   msg->data, msg->context);
	npu_access_header_init(&access.header, NPU_ACCESS_ATOMIC, form, msg->op,
			       msg->datatype);
	npu_lock(&worker->lock);
	ret = describe(worker, &access, msg, compare, result);
	if (npu_unlikely(flags & FI_TRIGGER)) {
		npu_unlock(&worker->lock);
		return ret ?: npu_trigger_access(npu_ep_of(fid), &access, work);
	}
	return npu_transmit_return(worker,
				   ret ?: npu_access_start(worker, &access));
}

static struct operands results_of(const struct fi_msg_fetch *fetch)
{
	return (struct operands){fetch->msg_iov, fetch->desc, fetch->iov_count};
}

int npu_defer_atomic(const struct fi_deferred_work *work)
{
	const struct fi_op_compare_atomic *swap = work->op.compare_atomic;
	const struct fi_op_fetch_atomic *fetch = work->op.fetch_atomic;
	const struct fi_op_atomic *base = work->op.atomic;

	if (work->op_type == FI_OP_ATOMIC)
		return (int) atomic_any(base->ep, NPU_ATOMIC_BASE, &base->msg,
					NONE, NONE, base->flags | FI_TRIGGER,
					work);
	if (work->op_type == FI_OP_FETCH_ATOMIC)
		return (int) atomic_any(fetch->ep, NPU_ATOMIC_FETCH,
					&fetch->msg, NONE,
					results_of(&fetch->fetch),
					fetch->flags | FI_TRIGGER, work);
	return (int) atomic_any(
		swap->ep, NPU_ATOMIC_COMPARE, &swap->msg,
		(struct operands){swap->compare.msg_iov, swap->compare.desc,
				  swap->compare.iov_count},
		results_of(&swap->fetch), swap->flags | FI_TRIGGER, work);
}

/* A call with one buffer of each kind. */
struct plain_call {
	enum npu_atomic_form form;
	struct npu_atomic atomic;
	void *desc;
	void *compare_desc;
	void *result_desc;
	fi_addr_t dest;
	uint64_t addr;
	uint64_t key;
	void *context;
	uint64_t flags;
};

NPU_INLINE struct operands one(struct fi_ioc *ioc, void *const *desc)
{
	return (struct operands){ioc, (void **) desc, 1};
}

/* For what has to be checked at length, if only to be refused. */
static NPU_NOINLINE ssize_t atomic_unusual(struct fid_ep *fid,
					   struct plain_call call)
{
	const struct npu_atomic *atomic = &call.atomic;
	struct fi_ioc operand = {(void *) atomic->operand, atomic->count},
		      compare = {(void *) atomic->compare, atomic->count},
		      result = {atomic->result, atomic->count};

	return atomic_any(
		fid, call.form,
		&(struct fi_msg_atomic){
			&operand, &call.desc, 1, call.dest,
			&(struct fi_rma_ioc){call.addr, atomic->count,
					     call.key},
			1, atomic->datatype, atomic->op, call.context, 0},
		call.form == NPU_ATOMIC_COMPARE ?
			one(&compare, &call.compare_desc) :
			NONE,
		call.form == NPU_ATOMIC_BASE ? NONE :
					       one(&result, &call.result_desc),
		call.flags, NULL);
}

/* The devices that hold its buffers; NULL for host memory. */
struct places {
	struct npu_device *operand;
	struct npu_device *compare;
	struct npu_device *result;
};

NPU_INLINE void set_if(bool is_used, struct npu_buf *buf, const void *addr,
		       size_t len, struct npu_device *device)
{
	if (is_used)
		npu_buf_set(buf, addr, len, device, NULL);
	else
		npu_buf_clear(buf);
}

/* For a valid atomic of len bytes. */
NPU_INLINE ssize_t start_plain(struct npu_worker *worker,
			       const struct plain_call *call, size_t len,
			       struct places on)
{
	const struct npu_atomic *atomic = &call->atomic;
	struct npu_access access;

	access.transmit =
		npu_transmit_for(call->dest, with_kind(call->form, call->flags),
				 0, call->context);
	npu_access_header_init(&access.header, NPU_ACCESS_ATOMIC, call->form,
			       atomic->op, atomic->datatype);
	access.header.segments[0] =
		(struct fi_rma_iov){call->addr, len, call->key};
	set_if(atomic->op != FI_ATOMIC_READ, &access.buf, atomic->operand, len,
	       on.operand);
	set_if(call->form == NPU_ATOMIC_COMPARE, &access.compare,
	       atomic->compare, len, on.compare);
	set_if(call->form != NPU_ATOMIC_BASE, &access.result, atomic->result,
	       len, on.result);
	return npu_transmit_return(worker, npu_access_start(worker, &access));
}

static NPU_NOINLINE ssize_t atomic_on_devices(struct npu_worker *worker,
					      struct plain_call call,
					      size_t len, struct places on)
{
	return start_plain(worker, &call, len, on);
}

/* A valid atomic of len bytes, with buffers in host memory. is_counter is a
 * constant, so that the commonest one gets code of its own. */
NPU_INLINE ssize_t atomic_on_host(struct npu_worker *worker,
				  const struct plain_call *call, size_t size,
				  size_t len, bool is_counter)
{
	struct npu_atomic atomic = call->atomic;
	bool writes = is_counter || atomic.op != FI_ATOMIC_READ;
	uint64_t rights = (call->form == NPU_ATOMIC_BASE ? 0 : FI_REMOTE_READ) |
			  (writes ? FI_REMOTE_WRITE : 0);
	uint64_t flags = with_kind(call->form, call->flags);
	struct npu_conn *conn = npu_conn_known(worker, call->dest);
	char *target = npu_direct_begin(worker, conn, call->key, call->addr,
					len, rights, flags, false);

	if (npu_likely(target && !npu_atomics_are_pending(conn) &&
		       npu_atomic_is_lock_free(size, (uintptr_t) target))) {
		if (is_counter)
			npu_atomic_add_to_counter(&call->atomic, target);
		else
			npu_atomic_apply(&atomic, target);
		if (npu_unlikely(npu_direct_end(worker, conn, len, rights,
						flags, call->context, false)))
			npu_wake_waiters(worker, flags);
		return npu_transmit_return(worker, 0);
	}
	if (target)
		npu_direct_cancel(worker);
	return start_plain(worker, call, len, (struct places){0});
}

NPU_INLINE struct places locate(struct npu_worker *worker,
				const struct plain_call *call, size_t len)
{
	const struct npu_atomic *atomic = &call->atomic;
	struct places on = {0};

	if (atomic->op != FI_ATOMIC_READ)
		on.operand =
			npu_device_of(worker, atomic->operand, len, call->desc);
	if (call->form == NPU_ATOMIC_COMPARE)
		on.compare = npu_device_of(worker, atomic->compare, len,
					   call->compare_desc);
	if (call->form != NPU_ATOMIC_BASE)
		on.result = npu_device_of(worker, atomic->result, len,
					  call->result_desc);
	return on;
}

NPU_INLINE ssize_t atomic_plain(struct fid_ep *fid,
				const struct plain_call *call)
{
	struct npu_worker *worker = npu_ep_of(fid)->tx.worker;
	const struct npu_atomic *atomic = &call->atomic;
	bool is_counter = npu_likely(call->form != NPU_ATOMIC_COMPARE &&
				     npu_atomic_is_counter(atomic));
	size_t size = is_counter ? sizeof(uint64_t) :
				   npu_datatype_size(atomic->datatype);
	size_t len = atomic->count * size;
	struct places on;

	if (npu_unlikely(!npu_ep_of(fid)->has_cpu_atomics) ||
	    (!is_counter &&
	     (!npu_atomic_valid(call->form, atomic->op, atomic->datatype) ||
	      atomic->count > NPU_ATOMIC_SIZE ||
	      len > (call->flags & FI_INJECT ? NPU_INJECT_SIZE :
					       NPU_ATOMIC_SIZE))))
		return atomic_unusual(fid, *call);
	npu_lock(&worker->lock);
	on = locate(worker, call, len);
	if (npu_unlikely(on.operand || on.compare || on.result))
		return atomic_on_devices(worker, *call, len, on);
	return is_counter ? atomic_on_host(worker, call, sizeof(uint64_t),
					   sizeof(uint64_t), true) :
			    atomic_on_host(worker, call, size, len, false);
}

NPU_INLINE bool is_one(struct operands operands, size_t count)
{
	return operands.count == 1 && operands.iov &&
	       operands.iov->count == count;
}

NPU_INLINE void *desc_of(struct operands operands)
{
	return operands.desc ? *operands.desc : NULL;
}

NPU_INLINE ssize_t atomic_message(struct fid_ep *fid, enum npu_atomic_form form,
				  const struct fi_msg_atomic *msg,
				  struct operands compare,
				  struct operands result, uint64_t flags)
{
	struct operands operands = {msg->msg_iov, msg->desc, msg->iov_count};
	const struct fi_rma_ioc *remote = msg->rma_iov;

	flags |= npu_ep_of(fid)->tx.forced_flags;
	if (npu_unlikely(flags & ~(NPU_TX_CALL_FLAGS & ~FI_REMOTE_CQ_DATA) ||
			 msg->rma_iov_count != 1 || !remote ||
			 !is_one(operands, remote->count) ||
			 (form == NPU_ATOMIC_COMPARE &&
			  !is_one(compare, remote->count)) ||
			 (form != NPU_ATOMIC_BASE &&
			  !is_one(result, remote->count))))
		return atomic_any(fid, form, msg, compare, result, flags, NULL);
	return atomic_plain(
		fid,
		&(struct plain_call){
			form,
			{msg->op, msg->datatype, remote->count,
			 operands.iov->addr,
			 form == NPU_ATOMIC_COMPARE ? compare.iov->addr : NULL,
			 form == NPU_ATOMIC_BASE ? NULL : result.iov->addr},
			desc_of(operands),
			desc_of(compare),
			desc_of(result),
			msg->addr,
			remote->addr,
			remote->key,
			msg->context,
			flags & NPU_TX_CALL_FLAGS});
}

/* msg lacks only its remote buffer, which is as long as the local ones. */
static ssize_t atomic_vector(struct fid_ep *fid, enum npu_atomic_form form,
			     struct fi_msg_atomic msg, struct operands compare,
			     struct operands result, uint64_t addr,
			     uint64_t key)
{
	struct operands sized =
		msg.op == FI_ATOMIC_READ ?
			result :
			(struct operands){msg.msg_iov, NULL, msg.iov_count};
	struct fi_rma_ioc remote = {addr, 0, key};

	for (size_t i = 0; sized.iov && i < npu_min(sized.count, NPU_IOV_LIMIT);
	     i++)
		remote.count +=
			npu_min(sized.iov[i].count, NPU_ATOMIC_SIZE + 1);
	msg.rma_iov = &remote;
	msg.rma_iov_count = 1;
	return atomic_any(fid, form, &msg, compare, result,
			  npu_tx_vector_flags(fid), NULL);
}

static ssize_t base(struct fid_ep *fid, const void *buf, size_t count,
		    void *desc, fi_addr_t dest, uint64_t addr, uint64_t key,
		    enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_plain(fid, &(struct plain_call){
					 NPU_ATOMIC_BASE,
					 {op, datatype, count, buf, NULL, NULL},
					 desc,
					 NULL,
					 NULL,
					 dest,
					 addr,
					 key,
					 context,
					 npu_tx_flags(fid)});
}

static ssize_t base_v(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
		      size_t count, fi_addr_t dest, uint64_t addr, uint64_t key,
		      enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_vector(fid, NPU_ATOMIC_BASE,
			     (struct fi_msg_atomic){iov, desc, count, dest,
						    NULL, 0, datatype, op,
						    context, 0},
			     NONE, NONE, addr, key);
}

static ssize_t base_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			uint64_t flags)
{
	return atomic_message(fid, NPU_ATOMIC_BASE, msg, NONE, NONE, flags);
}

static ssize_t base_inject(struct fid_ep *fid, const void *buf, size_t count,
			   fi_addr_t dest, uint64_t addr, uint64_t key,
			   enum fi_datatype datatype, enum fi_op op)
{
	return atomic_plain(fid, &(struct plain_call){
					 NPU_ATOMIC_BASE,
					 {op, datatype, count, buf, NULL, NULL},
					 NULL,
					 NULL,
					 NULL,
					 dest,
					 addr,
					 key,
					 NULL,
					 FI_INJECT});
}

static NPU_NOINLINE ssize_t fetch_any(struct fid_ep *fid, const void *buf,
				      size_t count, void *desc, void *result,
				      void *result_desc, fi_addr_t dest,
				      uint64_t addr, uint64_t key,
				      enum fi_datatype datatype, enum fi_op op,
				      void *context)
{
	return atomic_plain(fid, &(struct plain_call){NPU_ATOMIC_FETCH,
						      {op, datatype, count, buf,
						       NULL, result},
						      desc,
						      NULL,
						      result_desc,
						      dest,
						      addr,
						      key,
						      context,
						      npu_tx_flags(fid)});
}

/* With few arguments to keep, add_to_word has registers to spare. */
static NPU_NOINLINE ssize_t add_to_word_slowly(struct fid_ep *fid,
					       const void *buf, void *result,
					       fi_addr_t dest, uint64_t addr,
					       uint64_t key, void *context)
{
	return fetch_any(fid, buf, 1, NULL, result, NULL, dest, addr, key,
			 FI_UINT64, FI_SUM, context);
}

NPU_INLINE ssize_t add_to_word(struct fid_ep *fid, const void *buf,
			       void *result, fi_addr_t dest, uint64_t addr,
			       uint64_t key, void *context)
{
	const uint64_t rights = FI_REMOTE_READ | FI_REMOTE_WRITE;
	struct npu_worker *worker = npu_ep_of(fid)->tx.worker;
	uint64_t flags = npu_ep_of(fid)->tx.flags;
	void *word = npu_word_begin(worker, dest, key, addr, rights, flags);

	if (npu_unlikely(!word) ||
	    npu_unlikely(!npu_atomic_is_lock_free(sizeof(uint64_t),
						  (uintptr_t) word))) {
		if (word)
			npu_word_cancel(worker);
		return add_to_word_slowly(fid, buf, result, dest, addr, key,
					  context);
	}
	npu_atomic_add_to_counter(
		&(struct npu_atomic){.operand = buf, .result = result}, word);
	return npu_word_end(worker, rights, FI_ATOMIC | FI_READ, flags,
			    context);
}

static ssize_t fetch(struct fid_ep *fid, const void *buf, size_t count,
		     void *desc, void *result, void *result_desc,
		     fi_addr_t dest, uint64_t addr, uint64_t key,
		     enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct npu_atomic atomic = {op, datatype, count, buf, NULL, result};

	if (npu_likely(npu_atomic_is_counter(&atomic)) &&
	    npu_likely(npu_ep_of(fid)->has_cpu_atomics) &&
	    npu_is_known_host(buf) && npu_is_known_host(result))
		return add_to_word(fid, buf, result, dest, addr, key, context);
	return fetch_any(fid, buf, count, desc, result, result_desc, dest, addr,
			 key, datatype, op, context);
}

static ssize_t fetch_v(struct fid_ep *fid, const struct fi_ioc *iov,
		       void **desc, size_t count, struct fi_ioc *results,
		       void **result_desc, size_t result_count, fi_addr_t dest,
		       uint64_t addr, uint64_t key, enum fi_datatype datatype,
		       enum fi_op op, void *context)
{
	return atomic_vector(
		fid, NPU_ATOMIC_FETCH,
		(struct fi_msg_atomic){iov, desc, count, dest, NULL, 0,
				       datatype, op, context, 0},
		NONE, (struct operands){results, result_desc, result_count},
		addr, key);
}

static ssize_t fetch_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			 struct fi_ioc *results, void **result_desc,
			 size_t result_count, uint64_t flags)
{
	return atomic_message(
		fid, NPU_ATOMIC_FETCH, msg, NONE,
		(struct operands){results, result_desc, result_count}, flags);
}

static ssize_t compare(struct fid_ep *fid, const void *buf, size_t count,
		       void *desc, const void *values, void *compare_desc,
		       void *result, void *result_desc, fi_addr_t dest,
		       uint64_t addr, uint64_t key, enum fi_datatype datatype,
		       enum fi_op op, void *context)
{
	return atomic_plain(fid, &(struct plain_call){NPU_ATOMIC_COMPARE,
						      {op, datatype, count, buf,
						       values, result},
						      desc,
						      compare_desc,
						      result_desc,
						      dest,
						      addr,
						      key,
						      context,
						      npu_tx_flags(fid)});
}

static ssize_t compare_v(struct fid_ep *fid, const struct fi_ioc *iov,
			 void **desc, size_t count, const struct fi_ioc *values,
			 void **compare_desc, size_t compare_count,
			 struct fi_ioc *results, void **result_desc,
			 size_t result_count, fi_addr_t dest, uint64_t addr,
			 uint64_t key, enum fi_datatype datatype, enum fi_op op,
			 void *context)
{
	return atomic_vector(
		fid, NPU_ATOMIC_COMPARE,
		(struct fi_msg_atomic){iov, desc, count, dest, NULL, 0,
				       datatype, op, context, 0},
		(struct operands){values, compare_desc, compare_count},
		(struct operands){results, result_desc, result_count}, addr,
		key);
}

static ssize_t compare_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			   const struct fi_ioc *values, void **compare_desc,
			   size_t compare_count, struct fi_ioc *results,
			   void **result_desc, size_t result_count,
			   uint64_t flags)
{
	return atomic_message(
		fid, NPU_ATOMIC_COMPARE, msg,
		(struct operands){values, compare_desc, compare_count},
		(struct operands){results, result_desc, result_count}, flags);
}

static int valid(struct npu_domain *domain, enum npu_atomic_form form,
		 enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	size_t limit = max_count(domain, form, op, datatype);

	if (limit && count)
		*count = limit;
	return limit ? 0 : -FI_EOPNOTSUPP;
}

static int base_valid(struct fid_ep *fid, enum fi_datatype datatype,
		      enum fi_op op, size_t *count)
{
	return valid(&npu_ep_of(fid)->domain->core, NPU_ATOMIC_BASE, datatype,
		     op, count);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype datatype,
		       enum fi_op op, size_t *count)
{
	return valid(&npu_ep_of(fid)->domain->core, NPU_ATOMIC_FETCH, datatype,
		     op, count);
}

static int compare_valid(struct fid_ep *fid, enum fi_datatype datatype,
			 enum fi_op op, size_t *count)
{
	return valid(&npu_ep_of(fid)->domain->core, NPU_ATOMIC_COMPARE,
		     datatype, op, count);
}

int npu_query_atomic(struct fid_domain *fid, enum fi_datatype datatype,
		     enum fi_op op, struct fi_atomic_attr *attr, uint64_t flags)
{
	enum npu_atomic_form form = flags & FI_COMPARE_ATOMIC ?
					    NPU_ATOMIC_COMPARE :
				    flags & FI_FETCH_ATOMIC ? NPU_ATOMIC_FETCH :
							      NPU_ATOMIC_BASE;
	int ret;

	if (flags & ~(FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC | FI_TAGGED) ||
	    (flags & FI_FETCH_ATOMIC && flags & FI_COMPARE_ATOMIC))
		return NPU_REFUSE(-FI_EBADFLAGS, FI_LOG_DOMAIN,
				  "fi_query_atomic takes FI_FETCH_ATOMIC or "
				  "FI_COMPARE_ATOMIC\n");
	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	ret = valid(&npu_domain_of(fid)->core, form, datatype, op,
		    attr ? &attr->count : NULL);
	if (!ret && attr)
		attr->size = npu_datatype_size(datatype);
	return ret;
}

struct fi_ops_atomic npu_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = base,
	.writev = base_v,
	.writemsg = base_msg,
	.inject = base_inject,
	.readwrite = fetch,
	.readwritev = fetch_v,
	.readwritemsg = fetch_msg,
	.compwrite = compare,
	.compwritev = compare_v,
	.compwritemsg = compare_msg,
	.writevalid = base_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
