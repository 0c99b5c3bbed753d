/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the user's transmits have in common: admission, fences and completions.
 */
#include "npu_op.h"
#include "util/system.h"

/* Then an inject that has begun leaves the rest to progress, or to the close.
 */
#define INJECT_PATIENCE_MS 500

int npu_transmit_new(struct npu_ep *ep, fi_addr_t dest, uint64_t flags,
		     bool needs_link, const struct npu_op_class *class,
		     struct npu_op **made)
{
	struct npu_peer *peer;
	struct npu_op *op;
	int ret = npu_peer_try(ep, dest, &peer);

	if (ret)
		return ret;
	if (!ep->tx.cq)
		return NPU_REFUSE(-FI_ENOCQ, FI_LOG_EP_DATA,
				  "the endpoint has no transmit CQ\n");
	/* Once those that waited for a failed dial are told, this gets its own.
	 */
	for (int turn = 0; turn < 2 && peer->unreachable; turn++)
		npu_ep_progress(ep);
	if (peer->error)
		return peer->error;
	if (peer->load >= ep->tx_size ||
	    (flags & FI_COMPLETION &&
	     npu_cq_count(ep->tx.cq) >= ep->tx.cq->size))
		return -FI_EAGAIN;
	ret = needs_link ? npu_peer_connect(peer, NPU_CALL_PATIENCE_MS) : 0;
	if (ret && (ret != -FI_EAGAIN || flags & FI_INJECT))
		return ret;
	op = *made = npu_op_new(peer, class);
	if (!op)
		return -FI_ENOMEM;
	op->flags = flags;
	op->is_load = true;
	peer->load++;
	return 0;
}

int npu_transmit_discard(struct npu_op *op, int err)
{
	npu_op_free(op);
	return err;
}

void npu_transmit_unload(struct npu_op *op)
{
	op->peer->load -= op->is_load;
	op->is_load = false;
}

int npu_transmit_report(struct npu_op *op)
{
	struct fi_cq_tagged_entry entry = {.op_context = op->context,
					   .flags = op->tx.kind};
	struct npu_ep *ep = op->peer->ep;

	if (op->job.fault.err) {
		op->peer->is_in_doubt = true;
		if (npu_cq_write_error(ep->tx.cq, &entry, 0, &op->job.fault))
			return -FI_EAGAIN;
		npu_cntr_count(ep->cntrs[op->tx.count], true);
		return 0;
	}
	if (op->flags & FI_COMPLETION && npu_cq_reserve(ep->tx.cq))
		return -FI_EAGAIN;
	npu_ep_report(ep, op->flags, op->tx.kind, op->tx.count, op->context);
	return 0;
}

ssize_t npu_ep_signal_transmit(struct npu_ep *ep, enum npu_count count)
{
	if (ep->tx.cq)
		npu_wait_signal(&ep->tx.cq->wait);
	if (ep->cntrs[count])
		npu_wait_signal(&ep->cntrs[count]->wait);
	npu_unlock(&ep->domain->lock);
	return 0;
}

void npu_transmit_await_ack(struct npu_op *op)
{
	npu_op_park(op);
	npu_list_append(&op->peer->unacked, &op->queued);
	/* Frames are handled in order, so this answers for all before it. */
	op->peer->unflushed = false;
}

static void release(struct npu_op *op, enum npu_queue queue, npu_step *step)
{
	op->is_unfenced = true;
	op->peer->unfenced++;
	npu_op_queue(op, queue, step);
}

static int step_flush(struct npu_op *op)
{
	if (npu_peer_send(op->peer, npu_frame_word(NPU_FLUSH, 0, 0), 0, 0,
			  NULL))
		return -FI_EAGAIN;
	npu_transmit_await_ack(op);
	return 0;
}

/* A message completes when it is sent, but a fence must also wait until it has
 * been taken. */
static bool fence_is_clear(struct npu_peer *peer)
{
	static const struct npu_op_class flush_class;
	struct npu_op *flush;

	if (peer->unfenced)
		return false;
	if (!peer->unflushed) {
		/* A direct store may still be in this CPU's store buffer. */
		npu_fence(memory_order_seq_cst);
		return true;
	}
	flush = npu_op_new(peer, &flush_class);
	if (flush)
		release(flush, NPU_Q_SEND, step_flush);
	return false;
}

static int step_gate(struct npu_op *op)
{
	if (op->flags & FI_FENCE && !fence_is_clear(op->peer))
		return -FI_EAGAIN;
	release(op, op->queue, op->tx.first_step);
	return 0;
}

/* Whether it can do without the user's buffer. One in host memory is a copy. */
static bool let_go_of_source(struct npu_op *op)
{
	return !op->job.pending && (!op->buf.on_device || !npu_op_copy_buf(op));
}

/*
 * An engine may be reading the user's own buffer, which is the user's again on
 * return. The target may be yet to be told, but might take no frame before
 * this very thread has posted a receive.
 */
static void finish_reading(struct npu_op *op, uint64_t id)
{
	struct npu_peer *peer = op->peer;
	unsigned int tries = 0;
	uint64_t deadline = 0;

	while (npu_pool_id(op) == id && !op->tx.source_is_free &&
	       (op->job.pending || !op->ended)) {
		if (!deadline)
			deadline = npu_deadline(INJECT_PATIENCE_MS);
		if (!npu_ms_until(deadline) && let_go_of_source(op))
			return;
		npu_ep_progress(peer->ep);
		npu_backoff(&tries);
	}
}

static int inject(struct npu_op *op, enum npu_queue queue, npu_step *step)
{
	uint64_t id = npu_pool_id(op);
	struct npu_peer *peer = op->peer;

	if (!npu_list_empty(&peer->queues[NPU_Q_GATE]) ||
	    (op->flags & FI_FENCE && !fence_is_clear(peer)))
		return npu_transmit_discard(op, -FI_EAGAIN);
	release(op, queue, step);
	if (npu_pool_id(op) != id)
		return 0;
	/* The user may make no further call, so nothing of an inject may wait
	 * for one. */
	if (!op->started && !op->ended)
		return npu_transmit_discard(op, -FI_EAGAIN);
	finish_reading(op, id);
	return 0;
}

int npu_transmit_submit(struct npu_op *op, enum npu_queue queue, npu_step *step)
{
	if (op->flags & FI_INJECT)
		return inject(op, queue, step);
	if (op->flags & FI_FENCE ||
	    !npu_list_empty(&op->peer->queues[NPU_Q_GATE])) {
		op->queue = (uint8_t) queue;
		op->tx.first_step = step;
		npu_op_queue(op, NPU_Q_GATE, step_gate);
	} else {
		release(op, queue, step);
	}
	return 0;
}

ssize_t npu_transmit_return(struct npu_ep *ep, int ret)
{
	if (ret == -FI_EAGAIN)
		npu_ep_progress(ep);
	return ret;
}

int npu_transmit_check(uint64_t flags, size_t len)
{
	if (flags & ~NPU_TX_CALL_FLAGS)
		return NPU_REFUSE(-FI_EBADFLAGS, FI_LOG_EP_DATA,
				  "no support for some of the flags %#llx\n",
				  (unsigned long long) flags);
	if (len > (flags & FI_INJECT ? NPU_INJECT_SIZE : NPU_MAX_MSG_SIZE))
		return NPU_REFUSE(-FI_EMSGSIZE, FI_LOG_EP_DATA,
				  "%zu bytes are more than %s\n", len,
				  flags & FI_INJECT ? "inject_size" :
						      "max_msg_size");
	return 0;
}
