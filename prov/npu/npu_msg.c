/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_msg(3) and fi_tagged(3), and the short cut for each. */
#include "npu_msg.h"

#define NEEDS_AN_OPERATION (FI_FENCE | FI_MATCH_COMPLETE)
#define RECV_FLAGS \
	(NPU_RX_OP_FLAGS | NPU_COMPLETION_LEVELS | FI_MORE | FI_REMOTE_CQ_DATA)
#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

NPU_INLINE bool may_skip_queues(struct npu_ep *ep, const struct npu_peer *peer,
				const void *buf, size_t len, void *desc,
				uint64_t flags)
{
	return peer && peer->express && !(flags & NEEDS_AN_OPERATION) &&
	       npu_list_empty(&peer->queues[NPU_Q_GATE]) &&
	       npu_list_empty(&peer->queues[NPU_Q_SEND]) &&
	       npu_ep_can_report(ep, flags) &&
	       !npu_device_of(&ep->memory, buf, len, desc);
}

static NPU_NOINLINE ssize_t send_iov(struct fid_ep *fid,
				     const struct iovec *iov, void **desc,
				     size_t count,
				     const struct npu_send_args *args)
{
	struct npu_ep *ep = npu_ep_of(fid);
	ssize_t ret;

	npu_lock(&ep->domain->lock);
	ret = npu_send(ep, iov, desc, count, args);
	npu_unlock(&ep->domain->lock);
	return ret;
}

NPU_INLINE bool send_at_once(struct npu_ep *ep, const void *buf, size_t len,
			     void *desc, fi_addr_t dest, uint64_t tag,
			     uint64_t data, void *context, uint64_t flags)
{
	struct npu_peer *peer = npu_peer_known(ep, dest);
	struct npu_channel *channel;

	if (npu_unlikely(!may_skip_queues(ep, peer, buf, len, desc, flags)))
		return false;
	if (npu_unlikely(len > (flags & FI_INJECT ? NPU_INJECT_SIZE :
						    NPU_EAGER_SIZE)))
		return ep->tx.cq &&
		       npu_express_announce(
			       peer, buf, len, desc,
			       &(struct npu_send_args){dest, tag, data, context,
						       flags});
	channel = peer->express;
	if (npu_unlikely(flags & FI_DELIVERY_COMPLETE))
		return ep->tx.cq &&
		       npu_express_deliver(
			       peer, buf, len,
			       &(struct npu_send_args){dest, tag, data, context,
						       flags});
	if (npu_unlikely(channel->ops->send(
		    channel,
		    npu_frame_word(NPU_MESSAGE, npu_message_frame_flags(flags),
				   len),
		    tag, data, buf)))
		return false;
	peer->unflushed = true;
	npu_ep_report(ep, flags, FI_SEND | (flags & (FI_MSG | FI_TAGGED)),
		      NPU_COUNT_SEND, context);
	return true;
}

NPU_INLINE ssize_t send_one(struct fid_ep *fid, const void *buf, size_t len,
			    void *desc, fi_addr_t dest, uint64_t tag,
			    uint64_t data, void *context, uint64_t flags)
{
	struct npu_ep *ep = npu_ep_of(fid);
	struct npu_lock *lock = &ep->domain->lock;
	bool sent = npu_trylock(lock);

	if (npu_likely(sent)) {
		sent = send_at_once(ep, buf, len, desc, dest, tag, data,
				    context, flags);
		npu_unlock(lock);
	}
	if (npu_likely(sent))
		return 0;
	return send_iov(
		fid, &(struct iovec){(void *) buf, len}, (void *[]){desc}, 1,
		&(struct npu_send_args){dest, tag, data, context, flags});
}

NPU_INLINE ssize_t send_many(struct fid_ep *fid, const struct iovec *iov,
			     void **desc, size_t count,
			     const struct npu_send_args *args)
{
	if (count != 1 || !iov ||
	    args->flags & ~(NPU_TX_CALL_FLAGS | FI_MSG | FI_TAGGED))
		return send_iov(fid, iov, desc, count, args);
	return send_one(fid, iov->iov_base, iov->iov_len, desc ? *desc : NULL,
			args->dest, args->tag, args->data, args->context,
			args->flags);
}

static uint64_t tx_flags(struct fid_ep *fid)
{
	return npu_ep_of(fid)->tx.flags;
}

/* Only a counter can tell how far an inject has got. */
static uint64_t inject_flags(struct fid_ep *fid)
{
	struct npu_ep *ep = npu_ep_of(fid);

	return FI_INJECT | (npu_unlikely(ep->cntrs[NPU_COUNT_SEND]) ?
				    ep->tx.flags & NPU_COMPLETION_LEVELS :
				    0);
}

static uint64_t call_flags(const struct npu_direction *direction,
			   uint64_t flags, uint64_t kind)
{
	return (flags & ~(FI_MSG | FI_TAGGED | FI_SEND | FI_RECV)) |
	       direction->forced_flags | kind;
}

static NPU_NOINLINE ssize_t recv_iov(struct fid_ep *fid,
				     const struct fi_msg_tagged *msg,
				     uint64_t flags)
{
	struct npu_ep *ep = npu_ep_of(fid);
	struct npu_recv *recv;
	ssize_t ret = -FI_ENOMEM;

	if (!ep->receiving)
		return NPU_REFUSE(
			ep->enabled ? -FI_ENOCQ : -FI_EOPBADSTATE,
			FI_LOG_EP_DATA,
			"the endpoint is not enabled, or has no receive CQ\n");
	if (flags & FI_TAGGED)
		flags &= ~(ep->rx.op_flags & FI_MULTI_RECV);
	if (flags & ~(flags & FI_TAGGED ? (RECV_FLAGS & ~FI_MULTI_RECV) |
						  PROBE_FLAGS | FI_TAGGED :
					  RECV_FLAGS | FI_MSG) ||
	    (flags & PROBE_FLAGS) == FI_DISCARD)
		return NPU_REFUSE(-FI_EBADFLAGS, FI_LOG_EP_DATA,
				  "no support for the receive flags %#llx\n",
				  (unsigned long long) flags);
	npu_lock(&ep->domain->lock);
	recv = npu_pool_get(&ep->recvs);
	if (recv) {
		recv->match.selector =
			(struct npu_selector){msg->tag, msg->ignore, 0};
		recv->match.context = msg->context;
		recv->flags = flags;
		ret = npu_buf_from_iov(
			&recv->buf, &ep->memory, msg->msg_iov, msg->desc,
			flags & (FI_PEEK | FI_DISCARD) ? 0 : msg->iov_count);
		if (ret)
			npu_pool_put(&ep->recvs, recv);
		else
			ret = npu_recv_post(ep, recv, msg->addr);
	}
	npu_unlock(&ep->domain->lock);
	return ret;
}

NPU_INLINE bool post_at_once(struct npu_ep *ep, void *buf, size_t len,
			     void *desc, fi_addr_t source, uint64_t tag,
			     uint64_t ignore, void *context, uint64_t flags)
{
	struct npu_matcher *matcher = &ep->matchers[!!(flags & FI_TAGGED)];
	struct npu_peer *peer;
	struct npu_recv *recv;
	uint64_t from = 0;

	if (npu_unlikely(!ep->receiving || flags & FI_MULTI_RECV ||
			 !npu_list_empty(&matcher->unexpected) ||
			 !ep->recvs.free))
		return false;
	if (source != FI_ADDR_UNSPEC && ep->directed) {
		peer = npu_peer_known(ep, source);
		if (npu_unlikely(!peer || !peer->tx))
			return false;
		from = peer->source;
	}
	recv = npu_pool_get(&ep->recvs);
	recv->match.selector = (struct npu_selector){tag, ignore, from};
	recv->match.context = context;
	recv->flags = flags;
	npu_posted_add(matcher, &recv->match);
	npu_buf_set(&recv->buf, buf, len,
		    npu_device_of(&ep->memory, buf, len, desc), desc);
	return true;
}

NPU_INLINE ssize_t recv_one(struct fid_ep *fid, void *buf, size_t len,
			    void *desc, fi_addr_t source, uint64_t tag,
			    uint64_t ignore, void *context, uint64_t flags)
{
	struct npu_ep *ep = npu_ep_of(fid);
	struct npu_lock *lock = &ep->domain->lock;
	bool posted = npu_trylock(lock);

	if (npu_likely(posted)) {
		posted = post_at_once(ep, buf, len, desc, source, tag, ignore,
				      context, flags);
		npu_unlock(lock);
	}
	if (npu_likely(posted))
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
			call_flags(&npu_ep_of(fid)->rx, flags, FI_MSG));
}

static ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len,
			void *desc, fi_addr_t dest, void *context)
{
	return send_one(fid, buf, len, desc, dest, 0, 0, context,
			(tx_flags(fid) & NPU_TX_OP_FLAGS) | FI_MSG);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t dest,
			 void *context)
{
	return send_iov(fid, iov, desc, count,
			&(struct npu_send_args){dest, 0, 0, context,
						tx_flags(fid) | FI_MSG});
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg,
			   uint64_t flags)
{
	return send_many(
		fid, msg->msg_iov, msg->desc, msg->iov_count,
		&(struct npu_send_args){
			msg->addr, 0, flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
			msg->context,
			call_flags(&npu_ep_of(fid)->tx, flags, FI_MSG)});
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
			(tx_flags(fid) & NPU_TX_OP_FLAGS) | FI_MSG |
				FI_REMOTE_CQ_DATA);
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

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov,
			    void **desc, size_t count, fi_addr_t source,
			    uint64_t tag, uint64_t ignore, void *context)
{
	return recv_iov(fid,
			&(struct fi_msg_tagged){iov, desc, count, source, tag,
						ignore, context, 0},
			(rx_flags(fid) & FI_COMPLETION) | FI_TAGGED);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	flags = call_flags(&npu_ep_of(fid)->rx, flags, FI_TAGGED);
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
			(tx_flags(fid) & NPU_TX_OP_FLAGS) | FI_TAGGED);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov,
			    void **desc, size_t count, fi_addr_t dest,
			    uint64_t tag, void *context)
{
	return send_iov(fid, iov, desc, count,
			&(struct npu_send_args){dest, tag, 0, context,
						tx_flags(fid) | FI_TAGGED});
}

static ssize_t tagged_sendmsg(struct fid_ep *fid,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	return send_many(
		fid, msg->msg_iov, msg->desc, msg->iov_count,
		&(struct npu_send_args){
			msg->addr, msg->tag,
			flags & FI_REMOTE_CQ_DATA ? msg->data : 0, msg->context,
			call_flags(&npu_ep_of(fid)->tx, flags, FI_TAGGED)});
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
			(tx_flags(fid) & NPU_TX_OP_FLAGS) | FI_TAGGED |
				FI_REMOTE_CQ_DATA);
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
