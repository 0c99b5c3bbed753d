/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_rma(3). */
#include "api/transmit.h"
#include "api/trigger.h"

ssize_t npu_wake_and_unlock(struct npu_worker *worker, uint64_t flags)
{
	npu_wake_waiters(worker, flags);
	npu_unlock(&worker->lock);
	return 0;
}

NPU_INLINE uint64_t with_kind(enum npu_access_kind kind, uint64_t flags)
{
	return kind == NPU_ACCESS_READ ?
		       (flags & ~(FI_INJECT | FI_REMOTE_CQ_DATA)) | FI_RMA |
			       FI_READ :
		       flags | FI_RMA | FI_WRITE;
}

/* With FI_MORE, what the engines hold stays for the next call or progress. */
NPU_INLINE ssize_t rma_return(struct npu_worker *worker, uint64_t flags,
			      int ret)
{
	if (npu_likely(!(flags & FI_MORE)) || ret || !worker->memory.is_holding)
		return npu_transmit_return(worker, ret);
	npu_worker_keep_batch(worker);
	npu_unlock(&worker->lock);
	return 0;
}

static int take_segments(struct npu_access *access,
			 const struct fi_msg_rma *msg)
{
	size_t len = 0;

	if (msg->rma_iov_count > NPU_IOV_LIMIT ||
	    (msg->rma_iov_count && !msg->rma_iov))
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_DATA,
				  "rma_iov is NULL, or its %zu pieces exceed "
				  "rma_iov_limit\n",
				  msg->rma_iov_count);
	access->header.segment_count = (uint8_t) msg->rma_iov_count;
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		access->header.segments[i] = msg->rma_iov[i];
		if (__builtin_add_overflow(len, msg->rma_iov[i].len, &len))
			len = SIZE_MAX;
	}
	if (len != access->buf.len)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_DATA,
				  "the local buffer has %zu bytes, but the "
				  "remote one has %zu\n",
				  access->buf.len, len);
	return npu_check_tx_len(access->transmit.flags, len);
}

static NPU_NOINLINE ssize_t rma_any(struct fid_ep *fid,
				    enum npu_access_kind kind,
				    const struct fi_msg_rma *msg,
				    uint64_t flags,
				    const struct fi_deferred_work *work)
{
	struct npu_worker *worker = npu_ep_of(fid)->tx.worker;
	struct npu_access access;
	int ret;

	access.transmit = npu_transmit_for(msg->addr, with_kind(kind, flags),
					   msg->data, msg->context);
	npu_access_header_init(&access.header, kind, 0, 0, 0);
	npu_lock(&worker->lock);
	ret = npu_check_tx_flags(flags & ~FI_TRIGGER) ?:
		      npu_buf_from_iov(&access.buf, worker, msg->msg_iov, msg->desc, msg->iov_count) ?:
		      take_segments(&access, msg);
	if (npu_unlikely(flags & FI_TRIGGER) && !ret) {
		npu_unlock(&worker->lock);
		return npu_trigger_access(npu_ep_of(fid), &access, work);
	}
	return rma_return(worker, flags,
			  ret ?: npu_access_start(worker, &access));
}

int npu_defer_rma(const struct fi_deferred_work *work)
{
	const struct fi_op_rma *op = work->op.rma;

	return (int) rma_any(op->ep,
			     work->op_type == FI_OP_READ ? NPU_ACCESS_READ :
							   NPU_ACCESS_WRITE,
			     &op->msg, op->flags | FI_TRIGGER, work);
}

NPU_INLINE ssize_t rma_one(struct fid_ep *fid, enum npu_access_kind kind,
			   const void *buf, size_t len, void *desc,
			   uint64_t data, fi_addr_t dest, uint64_t addr,
			   uint64_t key, void *context, uint64_t flags)
{
	uint64_t rights =
		kind == NPU_ACCESS_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE;
	struct npu_worker *worker = npu_ep_of(fid)->tx.worker;
	struct npu_device *device;
	struct npu_access access;
	struct npu_conn *conn;
	char *target;

	flags = with_kind(kind, flags);
	npu_lock(&worker->lock);
	conn = npu_conn_known(worker, dest);
	device = npu_device_of(worker, buf, len, desc);
	target = npu_unlikely(device) ?
			 NULL :
			 npu_direct_begin(worker, conn, key, addr, len, rights,
					  flags, false);
	if (npu_likely(target)) {
		if (kind == NPU_ACCESS_READ)
			npu_copy((void *) buf, target, len);
		else
			npu_copy(target, buf, len);
		if (npu_unlikely(npu_direct_end(worker, conn, len, rights,
						flags, context, false)))
			npu_wake_waiters(worker, flags);
		return npu_transmit_return(worker, 0);
	}
	access.transmit = npu_transmit_for(dest, flags, data, context);
	npu_access_header_init(&access.header, kind, 0, 0, 0);
	access.header.segments[0] = (struct fi_rma_iov){addr, len, key};
	npu_buf_set(&access.buf, buf, len, device, desc);
	return rma_return(worker, flags,
			  npu_check_tx_len(flags, len) ?:
				  npu_access_start(worker, &access));
}

static ssize_t rma_vector(struct fid_ep *fid, enum npu_access_kind kind,
			  const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t dest, uint64_t addr, uint64_t key,
			  void *context)
{
	struct fi_rma_iov remote = {addr, 0, key};

	for (size_t i = 0; iov && i < npu_min(count, NPU_IOV_LIMIT); i++)
		remote.len += iov[i].iov_len;
	return rma_any(fid, kind,
		       &(struct fi_msg_rma){iov, desc, count, dest, &remote, 1,
					    context, 0},
		       npu_tx_vector_flags(fid), NULL);
}

NPU_INLINE ssize_t rma_message(struct fid_ep *fid, enum npu_access_kind kind,
			       const struct fi_msg_rma *msg, uint64_t flags)
{
	const struct fi_rma_iov *remote = msg->rma_iov;
	const struct iovec *iov = msg->msg_iov;

	flags |= npu_ep_of(fid)->tx.forced_flags;
	if (npu_unlikely(msg->iov_count != 1 || msg->rma_iov_count != 1 ||
			 !iov || !remote || iov->iov_len != remote->len ||
			 flags & ~NPU_TX_CALL_FLAGS))
		return rma_any(fid, kind, msg, flags, NULL);
	return rma_one(fid, kind, iov->iov_base, iov->iov_len,
		       msg->desc ? *msg->desc : NULL, msg->data, msg->addr,
		       remote->addr, remote->key, msg->context,
		       flags & NPU_TX_CALL_FLAGS);
}

static NPU_NOINLINE ssize_t read_any(struct fid_ep *fid, void *buf, size_t len,
				     void *desc, fi_addr_t dest, uint64_t addr,
				     uint64_t key, void *context)
{
	return rma_one(fid, NPU_ACCESS_READ, buf, len, desc, 0, dest, addr, key,
		       context, npu_tx_flags(fid));
}

/* A word needs no length and no descriptor, which frees two registers. */
static NPU_NOINLINE ssize_t read_word_slowly(struct fid_ep *fid, void *buf,
					     fi_addr_t dest, uint64_t addr,
					     uint64_t key, void *context)
{
	return read_any(fid, buf, sizeof(uint64_t), NULL, dest, addr, key,
			context);
}

NPU_INLINE ssize_t read_word(struct fid_ep *fid, void *buf, fi_addr_t dest,
			     uint64_t addr, uint64_t key, void *context)
{
	struct npu_worker *worker = npu_ep_of(fid)->tx.worker;
	uint64_t flags = npu_ep_of(fid)->tx.flags;
	void *word =
		npu_word_begin(worker, dest, key, addr, FI_REMOTE_READ, flags);

	if (npu_unlikely(!word))
		return read_word_slowly(fid, buf, dest, addr, key, context);
	memcpy(buf, word, sizeof(uint64_t));
	return npu_word_end(worker, FI_REMOTE_READ, FI_RMA | FI_READ, flags,
			    context);
}

static ssize_t rma_read(struct fid_ep *fid, void *buf, size_t len, void *desc,
			fi_addr_t dest, uint64_t addr, uint64_t key,
			void *context)
{
	if (npu_likely(len == sizeof(uint64_t)) && npu_is_known_host(buf))
		return read_word(fid, buf, dest, addr, key, context);
	return read_any(fid, buf, len, desc, dest, addr, key, context);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t dest,
			 uint64_t addr, uint64_t key, void *context)
{
	return rma_vector(fid, NPU_ACCESS_READ, iov, desc, count, dest, addr,
			  key, context);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg,
			   uint64_t flags)
{
	return rma_message(fid, NPU_ACCESS_READ, msg, flags);
}

static NPU_NOINLINE ssize_t write_any(struct fid_ep *fid, const void *buf,
				      size_t len, void *desc, fi_addr_t dest,
				      uint64_t addr, uint64_t key,
				      void *context)
{
	return rma_one(fid, NPU_ACCESS_WRITE, buf, len, desc, 0, dest, addr,
		       key, context, npu_tx_flags(fid));
}

static NPU_NOINLINE ssize_t write_word_slowly(struct fid_ep *fid,
					      const void *buf, fi_addr_t dest,
					      uint64_t addr, uint64_t key,
					      void *context)
{
	return write_any(fid, buf, sizeof(uint64_t), NULL, dest, addr, key,
			 context);
}

NPU_INLINE ssize_t write_word(struct fid_ep *fid, const void *buf,
			      fi_addr_t dest, uint64_t addr, uint64_t key,
			      void *context)
{
	struct npu_worker *worker = npu_ep_of(fid)->tx.worker;
	uint64_t flags = npu_ep_of(fid)->tx.flags, value;
	void *word =
		npu_word_begin(worker, dest, key, addr, FI_REMOTE_WRITE, flags);

	if (npu_unlikely(!word))
		return write_word_slowly(fid, buf, dest, addr, key, context);
	memcpy(&value, buf, sizeof(value));
	/* The store and the fence of delivery in one. */
	if (NPU_EXCHANGE_IS_FENCE && flags & FI_DELIVERY_COMPLETE &&
	    !((uintptr_t) word % sizeof(value))) {
		atomic_exchange((_Atomic uint64_t *) word, value);
		flags &= ~FI_DELIVERY_COMPLETE;
	} else {
		memcpy(word, &value, sizeof(value));
	}
	return npu_word_end(worker, FI_REMOTE_WRITE, FI_RMA | FI_WRITE, flags,
			    context);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buf, size_t len,
			 void *desc, fi_addr_t dest, uint64_t addr,
			 uint64_t key, void *context)
{
	if (npu_likely(len == sizeof(uint64_t)) && npu_is_known_host(buf))
		return write_word(fid, buf, dest, addr, key, context);
	return write_any(fid, buf, len, desc, dest, addr, key, context);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov,
			  void **desc, size_t count, fi_addr_t dest,
			  uint64_t addr, uint64_t key, void *context)
{
	return rma_vector(fid, NPU_ACCESS_WRITE, iov, desc, count, dest, addr,
			  key, context);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg,
			    uint64_t flags)
{
	return rma_message(fid, NPU_ACCESS_WRITE, msg, flags);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buf, size_t len,
			  fi_addr_t dest, uint64_t addr, uint64_t key)
{
	return rma_one(fid, NPU_ACCESS_WRITE, buf, len, NULL, 0, dest, addr,
		       key, NULL, FI_INJECT);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buf, size_t len,
			     void *desc, uint64_t data, fi_addr_t dest,
			     uint64_t addr, uint64_t key, void *context)
{
	return rma_one(fid, NPU_ACCESS_WRITE, buf, len, desc, data, dest, addr,
		       key, context, npu_tx_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buf, size_t len,
			      uint64_t data, fi_addr_t dest, uint64_t addr,
			      uint64_t key)
{
	return rma_one(fid, NPU_ACCESS_WRITE, buf, len, NULL, data, dest, addr,
		       key, NULL, FI_INJECT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma npu_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
