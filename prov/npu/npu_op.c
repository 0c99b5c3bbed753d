/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "npu_op.h"
#include "util/copy.h"
#include "util/system.h"
#include <stdlib.h>

static void job_done(struct npu_job *job);

struct npu_op *npu_op_new(struct npu_peer *peer,
			  const struct npu_op_class *class)
{
	struct npu_op *op = npu_pool_get(&peer->ep->ops);

	if (!op)
		return NULL;
	memset(op, 0, offsetof(struct npu_op, queued));
	op->class = class;
	op->peer = peer;
	op->job.pending = 0;
	op->job.done = job_done;
	npu_fault_clear(&op->job.fault);
	npu_list_init(&op->queued);
	npu_list_append(&peer->ops, &op->by_peer);
	peer->op_count++;
	npu_peer_hold(peer);
	return op;
}

struct npu_op *npu_op_find(struct npu_peer *peer, uint64_t id)
{
	struct npu_op *op = npu_pool_find(&peer->ep->ops, id);

	return op && op->peer == peer && !op->ended ? op : NULL;
}

int npu_op_alloc_copy(struct npu_op *op, size_t len)
{
	op->copy = len <= sizeof(op->small) ? op->small : malloc(len);
	return op->copy ? 0 : -FI_ENOMEM;
}

void npu_op_free(struct npu_op *op)
{
	struct npu_peer *peer = op->peer;

	npu_list_remove(&op->queued);
	npu_list_remove(&op->by_peer);
	if (op->class->release)
		op->class->release(op);
	if (op->copy != op->small)
		free(op->copy);
	op->copy = NULL;
	peer->load -= op->is_load;
	peer->unfenced -= op->is_unfenced;
	npu_pool_put(&peer->ep->ops, op);
	if (!--peer->op_count && peer->unmap_due) {
		peer->unmap_due = false;
		npu_hybm_peer_reset(&peer->memory);
	}
	npu_peer_put(peer);
}

static bool report(struct npu_op *op)
{
	struct npu_ep *ep = op->peer->ep;

	if (op->stage)
		npu_stage_close(op->stage);
	op->stage = NULL;
	if (!ep->closing && op->class->report && op->class->report(op))
		return false;
	ep->activity++;
	npu_op_free(op);
	return true;
}

void npu_ops_report(struct npu_ep *ep)
{
	while (!npu_list_empty(&ep->unreported) &&
	       report(npu_list_first(&ep->unreported, struct npu_op, queued)))
		;
}

void npu_op_park(struct npu_op *op)
{
	npu_list_detach(&op->queued);
}

void npu_op_end(struct npu_op *op, int err)
{
	if (op->ended)
		return;
	if (!op->job.fault.err && !op->succeeded)
		op->job.fault.err = err;
	op->ended = true;
	npu_op_park(op);
	npu_list_detach(&op->by_peer);
	if (!op->job.pending && !report(op))
		npu_list_append(&op->peer->ep->unreported, &op->queued);
}

int npu_op_done(struct npu_op *op)
{
	npu_op_end(op, 0);
	return 0;
}

/* Returns whether the operation has left its queue. */
static bool run(struct npu_op *op)
{
	int ret = op->step(op);

	if (ret && ret != -FI_EAGAIN)
		npu_op_end(op, ret);
	return ret != -FI_EAGAIN;
}

/* Returns whether it is the first. */
static bool enqueue(struct npu_op *op, enum npu_queue queue, npu_step *step)
{
	struct npu_list *head = &op->peer->queues[queue];

	npu_list_remove(&op->queued);
	npu_list_append(head, &op->queued);
	op->step = step;
	op->awaits_job = false;
	return head->next == &op->queued;
}

void npu_op_queue(struct npu_op *op, enum npu_queue queue, npu_step *step)
{
	struct npu_peer *peer = op->peer;

	if (!enqueue(op, queue, step) || !run(op))
		npu_peer_mark_busy(peer);
}

void npu_queue_run(struct npu_peer *peer, enum npu_queue queue)
{
	struct npu_list *head = &peer->queues[queue];

	while (!npu_list_empty(head) &&
	       run(npu_list_first(head, struct npu_op, queued)))
		peer->ep->activity++;
}

void npu_op_continue(struct npu_op *op, npu_step *step)
{
	npu_op_park(op);
	op->step = step;
	run(op);
}

void npu_op_await_job(struct npu_op *op, enum npu_queue queue, npu_step *step)
{
	if (!op->job.pending) {
		npu_op_queue(op, queue, step);
		return;
	}
	npu_op_park(op);
	op->queue = (uint8_t) queue;
	op->step = step;
	op->awaits_job = true;
	/* A sleeper has set no timer for the engine. */
	npu_ctl_ep_wake(&op->peer->ep->links.ep);
}

/* Inside an engine's progress, so nothing here may call an engine. */
static void job_done(struct npu_job *job)
{
	struct npu_op *op = container_of(job, struct npu_op, job);
	struct npu_ep *ep = op->peer->ep;

	if (op->ended) {
		npu_list_append(&ep->unreported, &op->queued);
		npu_ctl_ep_wake(&ep->links.ep);
	} else if (op->awaits_job) {
		enqueue(op, op->queue, op->step);
		npu_peer_mark_busy(op->peer);
	}
}

static int step_settle(struct npu_op *op)
{
	struct npu_peer *peer = op->peer;

	if (peer->settled < op->tx.mark && peer->tx)
		peer->settled = peer->tx->ops->settled(peer->tx);
	return peer->settled < op->tx.mark ? -FI_EAGAIN : npu_op_done(op);
}

/* Nobody hears when a plain inject ends. */
unsigned int npu_op_settle_flag(const struct npu_op *op)
{
	return op->flags & FI_INJECT && !(op->flags & FI_COMPLETION) &&
			       !op->peer->ep->cntrs[op->tx.count] ?
		       0 :
		       NPU_FRAME_AWAITED;
}

void npu_op_end_when_settled(struct npu_op *op)
{
	struct npu_channel *tx = op->peer->tx;

	if (!tx->ops->settled || !npu_op_settle_flag(op)) {
		npu_op_end(op, 0);
		return;
	}
	op->tx.mark = tx->sent;
	npu_op_queue(op, NPU_Q_SETTLE, step_settle);
}

void npu_ops_abort(struct npu_peer *peer, int err)
{
	while (!npu_list_empty(&peer->ops))
		npu_op_end(npu_list_first(&peer->ops, struct npu_op, by_peer),
			   err);
}

static int step_reply(struct npu_op *op)
{
	return npu_peer_send(op->peer, op->word, op->tag, op->data, op->copy) ?
		       -FI_EAGAIN :
		       npu_op_done(op);
}

int npu_reply(struct npu_peer *peer, uint64_t word, uint64_t tag, uint64_t data,
	      const void *payload)
{
	static const struct npu_op_class reply_class;
	struct npu_op *op;

	if (peer->error || peer->unreachable ||
	    (npu_list_empty(&peer->queues[NPU_Q_REPLY]) &&
	     !npu_peer_send(peer, word, tag, data, payload)))
		return 0;
	op = npu_op_new(peer, &reply_class);
	if (!op)
		return -FI_ENOMEM;
	if (npu_op_alloc_copy(op, word >> 32)) {
		npu_op_free(op);
		return -FI_ENOMEM;
	}
	npu_copy(op->copy, payload, word >> 32);
	op->word = word;
	op->tag = tag;
	op->data = data;
	npu_op_queue(op, NPU_Q_REPLY, step_reply);
	return 0;
}

int npu_reply_finish(struct npu_peer *peer, uint64_t id, int err)
{
	return npu_reply(peer, npu_frame_word(NPU_FINISH, 0, 0), id,
			 (uint64_t) -err, NULL);
}

int npu_reply_fault(struct npu_peer *peer, uint64_t id,
		    const struct npu_fault *fault)
{
	struct npu_fault_detail detail;

	if (!fault->err || !fault->code)
		return npu_reply_finish(peer, id, fault->err);
	detail = (struct npu_fault_detail){.code = fault->code};
	memcpy(detail.text, fault->text,
	       strnlen(fault->text, sizeof(detail.text)));
	return npu_reply(peer, npu_frame_word(NPU_FINISH, 0, sizeof(detail)),
			 id, (uint64_t) -fault->err, &detail);
}
