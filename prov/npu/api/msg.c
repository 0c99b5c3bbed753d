/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_msg(3) and fi_tagged(3). */
#include "api/transmit.h"
#include "api/trigger.h"
#include "proto/recv.h"
#include "proto/send.h"
#include <rdma/fi_ext_npu.h>

#define RECV_FLAGS                                           \
	(NPU_RX_OP_FLAGS | NPU_COMPLETION_LEVELS | FI_MORE | \
	 FI_REMOTE_CQ_DATA | FI_TRIGGER)
#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)
/* Some callers pass these along with a call's flags. */
#define MESSAGE_KINDS (FI_MSG | FI_TAGGED | FI_SEND | FI_RECV)

/* A send's flags have FI_MSG or FI_TAGGED, and so have a receive's. */
NPU_INLINE ssize_t send_any(struct fid_ep *fid, const struct fi_msg_tagged *msg,
			    uint64_t flags, const struct fi_deferred_work *work)
{
	struct npu_worker *worker = npu_ep_of(fid)->tx.worker;
	struct npu_transmit transmit = npu_transmit_for(
		msg->addr, flags | FI_SEND, msg->data, msg->context);
	struct npu_buf buf;
	int ret;

	npu_lock(&worker->lock);
	ret = npu_buf_from_iov(&buf, worker, msg->msg_iov, msg->desc,
			       msg->iov_count);
	if (!ret)
		ret = npu_check_tx_flags(flags & ~(MESSAGE_KINDS | FI_TRIGGER)) ?:
			      npu_check_tx_len(flags, buf.len);
	if (npu_unlikely(flags & FI_TRIGGER)) {
		npu_unlock(&worker->lock);
		return ret   ?:
			       npu_trigger_send(npu_ep_of(fid), &buf, msg->tag,
						&transmit, work);
	}
	return npu_transmit_return(
		worker, ret ?: npu_send(worker, &buf, msg->tag, &transmit));
}

static NPU_NOINLINE ssize_t send_iov(struct fid_ep *fid,
				     const struct fi_msg_tagged *msg,
				     uint64_t flags)
{
	return send_any(fid, msg, flags, NULL);
}

int npu_defer_send(struct fid_ep *fid, const struct fi_msg_tagged *msg,
		   uint64_t flags, uint64_t kind,
		   const struct fi_deferred_work *work)
{
	return (int) send_any(
		fid, msg, (flags & ~MESSAGE_KINDS) | kind | FI_TRIGGER, work);
}

/* Takes over from send_one. If that has found device memory, the runtime need
 * not be asked again. */
static NPU_NOINLINE ssize_t send_later(struct fid_ep *fid,
				       const struct fi_msg_tagged *msg,
				       struct npu_device *device,
				       uint64_t flags)
{
	struct npu_worker *worker = npu_ep_of(fid)->tx.worker;
	const struct iovec *iov = msg->msg_iov;
	struct npu_transmit transmit;
	struct npu_buf buf;

	if (!device)
		return send_iov(fid, msg, flags);
	transmit = npu_transmit_for(msg->addr, flags | FI_SEND, msg->data,
				    msg->context);
	npu_buf_set(&buf, iov->iov_base, iov->iov_len, device, *msg->desc);
	npu_lock(&worker->lock);
	return npu_transmit_return(
		worker, npu_check_tx_len(flags, buf.len) ?:
				npu_send(worker, &buf, msg->tag, &transmit));
}

NPU_INLINE ssize_t send_one(struct fid_ep *fid, const void *buf, size_t len,
			    void *desc, fi_addr_t dest, uint64_t tag,
			    uint64_t data, void *context, uint64_t flags)
{
	struct npu_worker *worker = npu_ep_of(fid)->tx.worker;
	bool is_sent = npu_trylock(&worker->lock);
	struct npu_device *device = NULL;

	if (npu_likely(is_sent)) {
		device = npu_device_of(worker, buf, len, desc);
		is_sent = !device &&
			  npu_send_at_once(worker, buf, len, dest, tag, data,
					   context, flags | FI_SEND);
		npu_unlock_biased(npu_lock_state(&worker->lock));
	}
	if (npu_likely(is_sent))
		return 0;
	return send_later(
		fid,
		&(struct fi_msg_tagged){&(struct iovec){(void *) buf, len},
					(void *[]){desc}, 1, dest, tag, 0,
					context, data},
		device, flags);
}

NPU_INLINE ssize_t send_msg(struct fid_ep *fid, const struct fi_msg_tagged *msg,
			    uint64_t flags, uint64_t kind)
{
	const struct iovec *iov = msg->msg_iov;

	flags = (flags & ~MESSAGE_KINDS) | npu_ep_of(fid)->tx.forced_flags;
	if (msg->iov_count != 1 || !iov || flags & ~NPU_TX_CALL_FLAGS)
		return send_iov(fid, msg, flags | kind);
	return send_one(fid, iov->iov_base, iov->iov_len,
			msg->desc ? *msg->desc : NULL, msg->addr, msg->tag,
			flags & FI_REMOTE_CQ_DATA ? msg->data : 0, msg->context,
			(flags & NPU_TX_CALL_FLAGS) | kind);
}

/* Only a counter can tell how far an inject has got. */
NPU_INLINE uint64_t inject_flags(struct fid_ep *fid)
{
	struct npu_ep_side *tx = &npu_ep_of(fid)->tx;

	return FI_INJECT | (npu_unlikely(tx->worker->cntrs[NPU_COUNT_SEND]) ?
				    tx->flags & NPU_COMPLETION_LEVELS :
				    0);
}

NPU_INLINE ssize_t recv_any(struct fid_ep *fid, const struct fi_msg_tagged *msg,
			    uint64_t flags, const struct fi_deferred_work *work)
{
	struct npu_ep *ep = npu_ep_of(fid);
	struct npu_worker *worker = ep->rx.worker;
	int ret;

	if (flags & FI_TAGGED)
		flags &= ~(ep->rx.op_flags & FI_MULTI_RECV);
	if (flags & ~(flags & FI_TAGGED ? (RECV_FLAGS & ~FI_MULTI_RECV) |
						  PROBE_FLAGS | FI_TAGGED :
					  RECV_FLAGS | FI_MSG) ||
	    (flags & PROBE_FLAGS) == FI_DISCARD)
		return NPU_REFUSE(-FI_EBADFLAGS, FI_LOG_EP_DATA,
				  "no support for the receive flags %#llx\n",
				  (unsigned long long) flags);
	if (npu_unlikely(flags & FI_TRIGGER))
		return npu_trigger_recv(ep, msg, flags, work);
	npu_lock(&worker->lock);
	if (worker == ep->domain->idle || worker->closing)
		ret = NPU_REFUSE(
			ep->enabled && !worker->closing ? -FI_ENOCQ :
							  -FI_EOPBADSTATE,
			FI_LOG_EP_DATA,
			"the endpoint is not enabled, or has no receive CQ\n");
	else
		ret = npu_recv_post(worker, msg, flags);
	npu_unlock(&worker->lock);
	return ret;
}

static NPU_NOINLINE ssize_t recv_iov(struct fid_ep *fid,
				     const struct fi_msg_tagged *msg,
				     uint64_t flags)
{
	return recv_any(fid, msg, flags, NULL);
}

int npu_defer_recv(struct fid_ep *fid, const struct fi_msg_tagged *msg,
		   uint64_t flags, uint64_t kind,
		   const struct fi_deferred_work *work)
{
	return (int) recv_any(
		fid, msg, (flags & ~MESSAGE_KINDS) | kind | FI_TRIGGER, work);
}

NPU_INLINE ssize_t recv_one(struct fid_ep *fid, void *buf, size_t len,
			    void *desc, fi_addr_t source, uint64_t tag,
			    uint64_t ignore, void *context, uint64_t flags)
{
	struct npu_worker *worker = npu_ep_of(fid)->rx.worker;
	bool is_posted = npu_trylock(&worker->lock);

	if (npu_likely(is_posted)) {
		is_posted = npu_recv_at_once(worker, buf, len, desc, source,
					     tag, ignore, context, flags);
		npu_unlock_biased(npu_lock_state(&worker->lock));
	}
	if (npu_likely(is_posted))
		return 0;
	return recv_iov(fid,
			&(struct fi_msg_tagged){&(struct iovec){buf, len},
						(void *[]){desc}, 1, source,
						tag, ignore, context, 0},
			flags);
}

static uint64_t rx_flags(struct fid_ep *fid)
{
	return npu_ep_of(fid)->rx.flags;
}

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc,
			fi_addr_t source, void *context)
{
	return recv_one(fid, buf, len, desc, source, 0, 0, context,
			(rx_flags(fid) & ~FI_TAGGED) | FI_MSG);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t source,
			 void *context)
{
	return recv_iov(fid,
			&(struct fi_msg_tagged){iov, desc, count, source, 0, 0,
						context, 0},
			rx_flags(fid) | FI_MSG);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg,
			   uint64_t flags)
{
	return recv_iov(fid,
			&(struct fi_msg_tagged){msg->msg_iov, msg->desc,
						msg->iov_count, msg->addr, 0, 0,
						msg->context, 0},
			(flags & ~MESSAGE_KINDS) | FI_MSG);
}

static ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len,
			void *desc, fi_addr_t dest, void *context)
{
	return send_one(fid, buf, len, desc, dest, 0, 0, context,
			npu_tx_flags(fid) | FI_MSG);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t dest,
			 void *context)
{
	return send_iov(fid,
			&(struct fi_msg_tagged){iov, desc, count, dest, 0, 0,
						context, 0},
			npu_tx_vector_flags(fid) | FI_MSG);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg,
			   uint64_t flags)
{
	return send_msg(fid,
			&(struct fi_msg_tagged){msg->msg_iov, msg->desc,
						msg->iov_count, msg->addr, 0, 0,
						msg->context, msg->data},
			flags, FI_MSG);
}

static ssize_t msg_inject(struct fid_ep *fid, const void *buf, size_t len,
			  fi_addr_t dest)
{
	return send_one(fid, buf, len, NULL, dest, 0, 0, NULL,
			inject_flags(fid) | FI_MSG);
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buf, size_t len,
			    void *desc, uint64_t data, fi_addr_t dest,
			    void *context)
{
	return send_one(fid, buf, len, desc, dest, 0, data, context,
			npu_tx_flags(fid) | FI_MSG | FI_REMOTE_CQ_DATA);
}

static ssize_t msg_injectdata(struct fid_ep *fid, const void *buf, size_t len,
			      uint64_t data, fi_addr_t dest)
{
	return send_one(fid, buf, len, NULL, dest, 0, data, NULL,
			inject_flags(fid) | FI_MSG | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg npu_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

static ssize_t tagged_recv(struct fid_ep *fid, void *buf, size_t len,
			   void *desc, fi_addr_t source, uint64_t tag,
			   uint64_t ignore, void *context)
{
	return recv_one(fid, buf, len, desc, source, tag, ignore, context,
			(rx_flags(fid) & FI_COMPLETION) | FI_TAGGED);
}

static _Thread_local struct fi_npu_redirect *thread_redirect;

static ssize_t tagged_recv_redirected(struct fid_ep *fid, void *buf, size_t len,
				      void *desc, fi_addr_t source,
				      uint64_t tag, uint64_t ignore,
				      void *context)
{
	struct fi_npu_redirect *redirect = thread_redirect;
	bool applies =
		redirect && buf == redirect->from && len == redirect->len;
	ssize_t ret = tagged_recv(fid, applies ? redirect->to : buf, len,
				  applies ? NULL : desc, source, tag, ignore,
				  context);

	if (applies && !ret)
		redirect->is_taken = 1;
	return ret;
}

/* The table changes at the first use, so other processes pay nothing. Other
 * threads may call either function meanwhile. */
void npu_ext_recv_redirect(struct fi_npu_redirect *redirect)
{
	thread_redirect = redirect;
	if (redirect && npu_tagged_ops.recv != tagged_recv_redirected)
		__atomic_store_n(&npu_tagged_ops.recv, tagged_recv_redirected,
				 __ATOMIC_RELAXED);
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov,
			    void **desc, size_t count, fi_addr_t source,
			    uint64_t tag, uint64_t ignore, void *context)
{
	return recv_iov(fid,
			&(struct fi_msg_tagged){iov, desc, count, source, tag,
						ignore, context, 0},
			(rx_flags(fid) & (FI_COMPLETION | FI_TRIGGER)) |
				FI_TAGGED);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	flags = (flags & ~MESSAGE_KINDS) | FI_TAGGED;
	if (msg->iov_count != 1 || !msg->msg_iov ||
	    flags & ~(FI_TAGGED | FI_COMPLETION | FI_MORE | FI_REMOTE_CQ_DATA))
		return recv_iov(fid, msg, flags);
	return recv_one(fid, msg->msg_iov->iov_base, msg->msg_iov->iov_len,
			msg->desc ? *msg->desc : NULL, msg->addr, msg->tag,
			msg->ignore, msg->context, flags);
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buf, size_t len,
			   void *desc, fi_addr_t dest, uint64_t tag,
			   void *context)
{
	return send_one(fid, buf, len, desc, dest, tag, 0, context,
			npu_tx_flags(fid) | FI_TAGGED);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov,
			    void **desc, size_t count, fi_addr_t dest,
			    uint64_t tag, void *context)
{
	return send_iov(fid,
			&(struct fi_msg_tagged){iov, desc, count, dest, tag, 0,
						context, 0},
			npu_tx_vector_flags(fid) | FI_TAGGED);
}

static ssize_t tagged_sendmsg(struct fid_ep *fid,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	return send_msg(fid, msg, flags, FI_TAGGED);
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *buf, size_t len,
			     fi_addr_t dest, uint64_t tag)
{
	return send_one(fid, buf, len, NULL, dest, tag, 0, NULL,
			inject_flags(fid) | FI_TAGGED);
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buf, size_t len,
			       void *desc, uint64_t data, fi_addr_t dest,
			       uint64_t tag, void *context)
{
	return send_one(fid, buf, len, desc, dest, tag, data, context,
			npu_tx_flags(fid) | FI_TAGGED | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buf,
				 size_t len, uint64_t data, fi_addr_t dest,
				 uint64_t tag)
{
	return send_one(fid, buf, len, NULL, dest, tag, data, NULL,
			inject_flags(fid) | FI_TAGGED | FI_REMOTE_CQ_DATA);
}

struct fi_ops_tagged npu_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
