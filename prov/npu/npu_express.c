/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Short cuts for the commonest exchanges of frames: a short access to a peer's
 * ordinary memory, and a message that is to be acknowledged or fetched. The
 * frames are the usual ones. What is saved is the routing, and on the way out
 * the bookkeeping is done while the frame travels.
 */
#include "npu_access.h"
#include "util/copy.h"

/* The results fit an operation's own memory, so an answer cannot be lost. */
#define SHORT_MAX sizeof(((struct npu_op *) NULL)->small)

struct short_frame {
	char bytes[sizeof(struct npu_access_request) + 2 * SHORT_MAX];
};

static const struct npu_op_class message_class = {
	.report = npu_transmit_report,
};

/* The id that the next operation will have; 0 if making one could fail. */
static uint64_t next_id(const struct npu_ep *ep)
{
	return npu_pool_next_id(&ep->ops);
}

static struct npu_op *started_op(struct npu_peer *peer,
				 const struct npu_op_class *class,
				 uint64_t flags, void *context)
{
	struct npu_op *op = npu_op_new(peer, class);

	op->context = context;
	op->flags = flags;
	op->started = true;
	op->is_unfenced = true;
	peer->unfenced++;
	return op;
}

static struct npu_op *started_send(struct npu_peer *peer,
				   const struct npu_op_class *class,
				   const struct npu_send_args *args)
{
	struct npu_op *op = started_op(peer, class, args->flags, args->context);

	op->tx.kind = FI_SEND | (args->flags & (FI_MSG | FI_TAGGED));
	op->tx.count = NPU_COUNT_SEND;
	return op;
}

bool npu_express_deliver(struct npu_peer *peer, const void *buf, size_t len,
			 const struct npu_send_args *args)
{
	unsigned int flags =
		npu_message_frame_flags(args->flags) | NPU_FRAME_WANTS_ACK;

	/* In a stream, the two copies overlap and always win. */
	if (len >= NPU_PREVIEW_MIN && npu_list_empty(&peer->unacked) &&
	    npu_preview_send(peer, buf, len, args))
		return true;
	if (!next_id(peer->ep) ||
	    peer->express->ops->send(peer->express,
				     npu_frame_word(NPU_MESSAGE, flags, len),
				     args->tag, args->data, buf))
		return false;
	npu_transmit_await_ack(started_send(peer, &message_class, args));
	return true;
}

struct npu_op *npu_send_announced(struct npu_peer *peer,
				  enum npu_frame_type type,
				  struct npu_ready_to_send *ready,
				  const struct npu_op_class *class,
				  const struct npu_send_args *args)
{
	uint64_t word =
		npu_frame_word(type, npu_message_frame_flags(args->flags),
			       npu_ready_to_send_size(ready));
	struct npu_op *op;

	ready->id = next_id(peer->ep);
	if (!ready->id ||
	    peer->express->ops->send(peer->express, word, args->tag, args->data,
				     ready))
		return NULL;
	op = started_send(peer, class, args);
	op->tag = args->tag;
	op->data = args->data;
	op->len = ready->len;
	op->tx.temp_reg = NULL;
	return op;
}

bool npu_express_announce(struct npu_peer *peer, const void *buf, size_t len,
			  void *desc, const struct npu_send_args *args)
{
	struct npu_ready_to_send ready;
	struct npu_op *op;

	ready.len = len;
	if (len > NPU_MAX_MSG_SIZE || args->flags & FI_INJECT ||
	    !npu_source_describe_to_cpu(&peer->memory, (uintptr_t) desc,
					(void *) buf, len, &ready.source))
		return false;
	op = npu_send_announced(peer, NPU_READY_TO_SEND, &ready,
				&npu_rendezvous_send_class, args);
	if (op)
		npu_buf_set(&op->buf, buf, len, NULL, desc);
	return op;
}

static bool may_skip_routing(struct npu_peer *peer,
			     const struct npu_short_access *access)
{
	const struct npu_import *import = peer->memory.recent;
	struct npu_ep *ep = peer->ep;

	if (!import || import->info.key != access->segment.key ||
	    import->info.backing || !npu_import_is_current(import) ||
	    !peer->express || access->segment.len - 1 >= SHORT_MAX ||
	    access->flags & (FI_FENCE | FI_REMOTE_CQ_DATA) ||
	    peer->load >= ep->tx_size || !ep->tx.cq ||
	    !npu_ep_can_report(ep, access->flags) ||
	    !npu_list_empty(&peer->queues[NPU_Q_GATE]))
		return false;
	if (access->kind == NPU_ACCESS_ATOMIC)
		return npu_list_empty(&peer->queues[NPU_Q_ATOMIC]);
	return access->segment.len <= import->framed_len;
}

bool npu_express_access(struct npu_peer *peer,
			const struct npu_short_access *access)
{
	struct npu_access_request request = {.kind = access->kind,
					     .segment_count = 1,
					     .form = access->form,
					     .op = access->op,
					     .datatype = access->datatype};
	size_t size = npu_access_request_size(1), len = access->segment.len;
	uint64_t id = next_id(peer->ep);
	struct short_frame frame;
	struct npu_op *op;

	if (!id || !may_skip_routing(peer, access))
		return false;
	request.segments[0] = access->segment;
	memcpy(frame.bytes, &request, size);
	if (access->input) {
		npu_copy(frame.bytes + size, access->input, len);
		size += len;
	}
	if (access->compare) {
		npu_copy(frame.bytes + size, access->compare, len);
		size += len;
	}
	if (peer->express->ops->send(peer->express,
				     npu_frame_word(NPU_ACCESS, 0, size), id, 0,
				     frame.bytes))
		return false;
	op = started_op(peer, &npu_access_class, access->flags,
			access->context);
	op->is_load = true;
	peer->load++;
	npu_access_sent(op, &request, access->result);
	return true;
}

bool npu_express_serve(struct npu_peer *peer, const struct npu_frame *frame,
		       const struct npu_access_request *request,
		       const char *input)
{
	const struct fi_rma_iov *segment = request->segments;
	uint64_t rights = npu_access_rights(request);
	struct npu_ep *ep = peer->ep;
	struct npu_slice_info slice;
	struct npu_atomic atomic;
	char results[SHORT_MAX], *addr;

	if (frame->flags || request->segment_count != 1 ||
	    segment->len - 1 >= SHORT_MAX || !next_id(ep) ||
	    frame->len - npu_access_request_size(1) !=
		    npu_access_input_len(request, segment->len) ||
	    npu_slice_check(&ep->memory, segment->key, segment->addr,
			    segment->len, rights, &slice, &addr) ||
	    slice.memory != NPU_MEM_HOST)
		return false;
	if (request->kind == NPU_ACCESS_ATOMIC) {
		if (ep->domain->options.atomics != NPU_ATOMICS_SAFE)
			return false;
		atomic = npu_access_atomic(request, segment->len, 0,
					   segment->len, input, results);
		npu_atomic_apply_as_owner(&atomic, addr, slice.is_private);
		addr = results;
	} else if (request->kind == NPU_ACCESS_WRITE) {
		npu_copy(addr, input, segment->len);
	}
	npu_access_count(ep->domain->ctl, ep->domain->ctl->ctlseg,
			 ep->links.ep.shared, rights, &slice.counter, 1);
	if (npu_access_is_read(request))
		npu_reply(peer,
			  npu_frame_word(NPU_DATA, NPU_FRAME_STREAM,
					 segment->len),
			  frame->tag, 0, addr);
	else
		npu_reply(peer, npu_frame_word(NPU_FINISH, 0, 0), frame->tag, 0,
			  NULL);
	return true;
}
