/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_rma(3), and the short cut for mapped memory. */
#include "npu_access.h"
#include "util/copy.h"

static int check(const struct fi_msg_rma *msg, struct npu_access *access)
{
	size_t len = 0;

	if (msg->rma_iov_count > NPU_IOV_LIMIT ||
	    (msg->rma_iov_count && !msg->rma_iov))
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_DATA,
				  "rma_iov is NULL, or its %zu pieces exceed "
				  "rma_iov_limit\n",
				  msg->rma_iov_count);
	access->request.segment_count = (uint8_t) msg->rma_iov_count;
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		access->request.segments[i] = msg->rma_iov[i];
		if (__builtin_add_overflow(len, msg->rma_iov[i].len, &len))
			len = SIZE_MAX;
	}
	if (len != access->buf.len)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_DATA,
				  "the local buffer has %zu bytes, but the "
				  "remote one has %zu\n",
				  access->buf.len, len);
	return npu_transmit_check(access->flags, len);
}

static NPU_NOINLINE ssize_t rma_any(struct fid_ep *fid,
				    enum npu_access_kind kind,
				    const struct fi_msg_rma *msg,
				    uint64_t flags)
{
	struct npu_ep *ep = npu_ep_of(fid);
	struct npu_access access;
	ssize_t ret;

	access.dest = msg->addr;
	access.context = msg->context;
	access.data = msg->data;
	access.flags = kind == NPU_ACCESS_READ ?
			       flags & ~(FI_INJECT | FI_REMOTE_CQ_DATA) :
			       flags;
	access.request = (struct npu_access_request){.kind = (uint8_t) kind};
	npu_lock(&ep->domain->lock);
	ret = npu_buf_from_iov(&access.buf, &ep->memory, msg->msg_iov,
			       msg->desc, msg->iov_count);
	if (!ret)
		ret = check(msg, &access);
	if (!ret)
		ret = npu_access_start(ep, &access);
	npu_unlock(&ep->domain->lock);
	return ret;
}

NPU_INLINE bool rma_at_once(struct npu_ep *ep, enum npu_access_kind kind,
			    void *buf, size_t len, void *desc, fi_addr_t dest,
			    uint64_t addr, uint64_t key, void *context,
			    uint64_t flags)
{
	uint64_t rights =
		kind == NPU_ACCESS_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE;
	struct npu_peer *peer = npu_peer_known(ep, dest);
	char *target;

	if (npu_unlikely(!peer || npu_device_of(&ep->memory, buf, len, desc)))
		return false;
	target = npu_access_shortcut(ep, peer, key, addr, len, rights, flags);
	if (npu_unlikely(!target))
		return npu_express_access(
			peer,
			&(struct npu_short_access){
				.kind = kind,
				.segment = {addr, len, key},
				.input = kind == NPU_ACCESS_READ ? NULL : buf,
				.result = buf,
				.context = context,
				.flags = flags});
	if (kind == NPU_ACCESS_READ)
		npu_copy(buf, target, len);
	else
		npu_copy(target, buf, len);
	npu_access_shortcut_done(ep, peer, len, rights, FI_RMA, flags, context);
	return true;
}

NPU_INLINE ssize_t rma_one(struct fid_ep *fid, enum npu_access_kind kind,
			   const void *buf, size_t len, void *desc,
			   uint64_t data, fi_addr_t dest, uint64_t addr,
			   uint64_t key, void *context, uint64_t flags)
{
	struct npu_ep *ep = npu_ep_of(fid);
	struct npu_lock *lock = &ep->domain->lock;
	bool done = npu_trylock(lock);

	if (npu_likely(done)) {
		done = rma_at_once(ep, kind, (void *) buf, len, desc, dest,
				   addr, key, context, flags);
		npu_unlock(lock);
	}
	if (npu_likely(done))
		return 0;
	return rma_any(
		fid, kind,
		&(struct fi_msg_rma){&(struct iovec){(void *) buf, len},
				     (void *[]){desc}, 1, dest,
				     &(struct fi_rma_iov){addr, len, key}, 1,
				     context, data},
		flags);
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
		       npu_ep_of(fid)->tx.flags);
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
		return rma_any(fid, kind, msg, flags);
	return rma_one(fid, kind, iov->iov_base, iov->iov_len,
		       msg->desc ? *msg->desc : NULL, msg->data, msg->addr,
		       remote->addr, remote->key, msg->context, flags);
}

static uint64_t tx_flags(struct fid_ep *fid)
{
	return npu_ep_of(fid)->tx.flags & NPU_TX_OP_FLAGS;
}

static NPU_NOINLINE ssize_t read_any(struct fid_ep *fid, void *buf, size_t len,
				     void *desc, fi_addr_t dest, uint64_t addr,
				     uint64_t key, void *context)
{
	return rma_one(fid, NPU_ACCESS_READ, buf, len, desc, 0, dest, addr, key,
		       context, tx_flags(fid) & ~FI_INJECT);
}

static ssize_t rma_read(struct fid_ep *fid, void *buf, size_t len, void *desc,
			fi_addr_t dest, uint64_t addr, uint64_t key,
			void *context)
{
	struct npu_ep *ep = npu_ep_of(fid);
	void *word =
		npu_likely(len == sizeof(uint64_t)) && npu_is_known_host(buf) ?
			npu_word_shortcut(ep, dest, key, addr, FI_REMOTE_READ,
					  ep->tx.flags) :
			NULL;

	if (npu_unlikely(!word))
		return read_any(fid, buf, len, desc, dest, addr, key, context);
	memcpy(buf, word, sizeof(uint64_t));
	return npu_word_shortcut_done(ep, FI_REMOTE_READ, FI_RMA, ep->tx.flags,
				      context);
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
		       key, context, tx_flags(fid));
}

static ssize_t rma_write(struct fid_ep *fid, const void *buf, size_t len,
			 void *desc, fi_addr_t dest, uint64_t addr,
			 uint64_t key, void *context)
{
	struct npu_ep *ep = npu_ep_of(fid);
	uint64_t flags = ep->tx.flags, value;
	void *word =
		npu_likely(len == sizeof(uint64_t)) && npu_is_known_host(buf) ?
			npu_word_shortcut(ep, dest, key, addr, FI_REMOTE_WRITE,
					  flags) :
			NULL;

	if (npu_unlikely(!word))
		return write_any(fid, buf, len, desc, dest, addr, key, context);
	memcpy(&value, buf, sizeof(value));
	/* The store and the fence of delivery in one. */
	if (NPU_EXCHANGE_IS_FENCE && flags & FI_DELIVERY_COMPLETE &&
	    !((uintptr_t) word % sizeof(value))) {
		atomic_exchange((_Atomic uint64_t *) word, value);
		flags &= ~FI_DELIVERY_COMPLETE;
	} else {
		memcpy(word, &value, sizeof(value));
	}
	return npu_word_shortcut_done(ep, FI_REMOTE_WRITE, FI_RMA, flags,
				      context);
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
		       key, context, tx_flags(fid) | FI_REMOTE_CQ_DATA);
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
