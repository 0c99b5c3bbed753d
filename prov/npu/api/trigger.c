/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "api/trigger.h"
#include "api/nosys.h"
#include "proto/recv.h"
#include "proto/send.h"
#include <stdlib.h>

#define REFUSE(err, ...) NPU_REFUSE(err, FI_LOG_EP_DATA, __VA_ARGS__)

/* A call, kept until it starts; or until it ends, if it is deferred work. */
struct operation {
	struct npu_trigger trigger;
	/* Deferred work's: the counter that it raises or sets, if any, and its
	 * own context. */
	struct npu_cntr *target;
	void *context;
	union {
		struct {
			/* A send has its transmit and buf. */
			struct npu_access access;
			uint64_t tag;
			bool was_tried;
		};
		struct {
			struct fi_msg_tagged msg;
			struct iovec iov[NPU_IOV_LIMIT];
			void *desc[NPU_IOV_LIMIT];
		} recv;
		struct {
			bool adds;
			uint64_t value;
		} change;
	};
	char injected[];
};

static struct operation *operation_of(struct npu_trigger *trigger)
{
	return container_of(trigger, struct operation, trigger);
}

static void operation_free(struct npu_trigger *trigger)
{
	struct operation *op = operation_of(trigger);

	if (op->target)
		op->target->users--;
	free(op);
}

static int find_counter(struct npu_fi_domain *domain, struct fid_cntr *fid,
			const char *name, struct npu_cntr **cntr)
{
	if (fid && fid->fid.fclass == FI_CLASS_CNTR) {
		*cntr = &container_of(fid, struct npu_fi_cntr, fid)->core;
		if ((*cntr)->wait.domain == &domain->core)
			return 0;
	}
	return REFUSE(-FI_EINVAL, "%s is not a counter of this domain\n", name);
}

static int find_worker(struct npu_ep *ep, struct npu_trigger *trigger)
{
	bool receives = trigger->flags & FI_RECV;

	trigger->worker = receives ? ep->rx.worker : ep->tx.worker;
	if (!(ep->caps & FI_TRIGGER) && ep->fid.fid.fclass != FI_CLASS_SRX_CTX)
		return REFUSE(-FI_EBADFLAGS,
			      "the endpoint was opened without FI_TRIGGER\n");
	if (trigger->worker == ep->domain->idle ||
	    (!receives && !trigger->worker->tx_cq))
		return REFUSE(ep->enabled ? -FI_ENOCQ : -FI_EOPBADSTATE,
			      "the endpoint is not enabled, or has no CQ for "
			      "that direction\n");
	return 0;
}

int npu_ep_trigger(struct npu_ep *ep, struct npu_trigger *trigger,
		   struct fi_triggered_context *context)
{
	int ret = find_worker(ep, trigger);

	if (ret)
		return ret;
	if (!context)
		return REFUSE(-FI_EINVAL, "FI_TRIGGER needs a struct "
					  "fi_triggered_context\n");
	if (context->event_type != FI_TRIGGER_THRESHOLD)
		return REFUSE(-FI_ENOSYS,
			      "only FI_TRIGGER_THRESHOLD is offered\n");
	trigger->callback = trigger->callback ?: npu_report;
	trigger->context = context;
	trigger->threshold = context->trigger.threshold.threshold;
	trigger->work = NULL;
	return find_counter(ep->domain, context->trigger.threshold.cntr, "the trigger's cntr", &trigger->cntr) ?:
		       npu_trigger_post(trigger);
}

/* Whoever waits for the target may poll nothing else, so it drives them all. */
static int post_work(struct npu_fi_domain *domain, struct operation *op,
		     const struct fi_deferred_work *work,
		     struct fid_cntr *target)
{
	struct npu_trigger *trigger = &op->trigger;
	struct npu_cntr *cntr = NULL;
	int ret = find_counter(domain, work->triggering_cntr, "triggering_cntr",
			       &trigger->cntr);

	if (!ret && target)
		ret = find_counter(domain, target, "the counter to change",
				   &cntr);
	if (ret)
		return ret;
	if (cntr) {
		npu_trigger_join(&domain->core, &trigger->cntr->wait.lock,
				 &cntr->wait.lock);
		npu_lock(&cntr->wait.lock);
		if (!trigger->worker ||
		    !npu_wait_drives(&cntr->wait, trigger->worker))
			npu_wait_add_domain(&cntr->wait);
		cntr->users++;
		npu_unlock(&cntr->wait.lock);
	}
	op->target = cntr;
	trigger->threshold = work->threshold;
	trigger->work = work;
	return npu_trigger_post(trigger);
}

/* Frees the operation unless it was posted. */
static int posted(struct operation *op, int ret)
{
	if (ret)
		operation_free(&op->trigger);
	return ret;
}

/* Deferred work passes the endpoint's counters by. Only a failure has an entry
 * unasked. */
static int report_work(struct npu_worker *worker,
		       const struct npu_completion *completion)
{
	struct operation *op = completion->entry.op_context;
	struct fi_cq_tagged_entry entry = completion->entry;
	int ret = 0;

	entry.op_context = op->context;
	if (completion->fault)
		ret = npu_cq_write_error(worker->tx_cq, &entry,
					 completion->olen, completion->fault);
	else if (completion->wants_entry)
		ret = npu_cq_write(worker->tx_cq, &entry, completion->source);
	if (ret || !op->target)
		return ret;
	if (completion->fault)
		op->target->errors++;
	else
		op->target->value++;
	npu_wait_signal(&op->target->wait);
	npu_triggers_note(op->target);
	return 0;
}

static int end_work(struct npu_worker *worker,
		    const struct npu_completion *completion)
{
	struct operation *op = completion->entry.op_context;

	if (report_work(worker, completion))
		return -FI_EAGAIN;
	npu_list_remove(&op->trigger.by_worker);
	operation_free(&op->trigger);
	return 0;
}

/* An inject does not wait for a dial, so each try would only begin another. */
static int check_reachable(struct operation *op)
{
	struct npu_conn *conn;
	int ret;

	if (!op->was_tried) {
		op->was_tried = true;
		return 0;
	}
	ret = npu_conn_resolve(op->trigger.worker, op->access.transmit.dest,
			       &conn);
	return ret ? ret : conn->unreachable;
}

static int start_transmit(struct npu_trigger *trigger)
{
	struct operation *op = operation_of(trigger);
	/* It may end, and be freed, before the call returns. */
	struct npu_access access = op->access;
	bool is_work = trigger->work;
	int ret = trigger->flags & FI_INJECT ? check_reachable(op) : 0;

	if (ret)
		return ret;
	if (is_work)
		npu_trigger_keep(trigger);
	ret = trigger->flags & FI_SEND ?
		      npu_send(trigger->worker, &access.buf, op->tag,
			       &access.transmit) :
		      npu_access_start(trigger->worker, &access);
	if (!ret && !is_work)
		operation_free(trigger);
	return ret;
}

static void cancel_transmit(struct npu_trigger *trigger)
{
	struct npu_cntr *target = operation_of(trigger)->target;

	if (target && trigger->worker->closing)
		npu_cntr_abandon(target, "an endpoint has closed");
	operation_free(trigger);
}

static const struct npu_trigger_ops transmit_ops = {start_transmit,
						    cancel_transmit};

static int copy_in(struct npu_buf *buf, char *to)
{
	struct npu_fault fault = {0};

	if (!buf->len)
		return 0;
	if (npu_buf_read(buf, to, buf->len, &fault))
		return REFUSE(fault.err, "cannot read the buffer: %s\n",
			      fault.text);
	npu_buf_set(buf, to, buf->len, NULL, NULL);
	return 0;
}

/* The buffers are the caller's again on return. */
static int copy_injected(struct npu_ep *ep, struct operation *op)
{
	struct npu_access *access = &op->access;
	int ret;

	npu_lock(&ep->tx.worker->lock);
	ret = copy_in(&access->buf, op->injected);
	if (!ret && access->transmit.flags & FI_ATOMIC)
		ret = copy_in(&access->compare, op->injected + access->buf.len);
	npu_unlock(&ep->tx.worker->lock);
	return ret;
}

static int post_transmit(struct npu_ep *ep, const struct npu_access *access,
			 uint64_t tag, const struct fi_deferred_work *work)
{
	uint64_t flags = access->transmit.flags &
			 ~(FI_TRIGGER | FI_MORE | (work ? FI_INJECT : 0));
	size_t input =
		access->buf.len + (flags & FI_ATOMIC ? access->compare.len : 0);
	struct operation *op =
		calloc(1, sizeof(*op) + (flags & FI_INJECT ? input : 0));
	int ret;

	if (!op)
		return -FI_ENOMEM;
	op->trigger.ops = &transmit_ops;
	op->trigger.flags = flags;
	op->trigger.has_more = access->transmit.flags & FI_MORE;
	op->access = *access;
	op->access.transmit.flags = flags;
	op->tag = tag;
	if (!work) {
		ret = flags & FI_INJECT ? copy_injected(ep, op) : 0;
		if (!ret)
			ret = npu_ep_trigger(ep, &op->trigger,
					     access->transmit.context);
		return posted(op, ret);
	}
	op->context = access->transmit.context;
	op->trigger.context = op->access.transmit.context = op;
	op->trigger.callback = report_work;
	op->access.transmit.callback = end_work;
	ret = find_worker(ep, &op->trigger);
	return posted(
		op,
		ret ?: post_work(ep->domain, op, work, work->completion_cntr));
}

int npu_trigger_send(struct npu_ep *ep, const struct npu_buf *buf, uint64_t tag,
		     const struct npu_transmit *transmit,
		     const struct fi_deferred_work *work)
{
	return post_transmit(
		ep, &(struct npu_access){.transmit = *transmit, .buf = *buf},
		tag, work);
}

int npu_trigger_access(struct npu_ep *ep, const struct npu_access *access,
		       const struct fi_deferred_work *work)
{
	return post_transmit(ep, access, 0, work);
}

static int start_recv(struct npu_trigger *trigger)
{
	int ret =
		npu_recv_post(trigger->worker, &operation_of(trigger)->recv.msg,
			      trigger->flags & ~FI_RECV);

	if (!ret)
		operation_free(trigger);
	return ret;
}

static const struct npu_trigger_ops recv_ops = {start_recv, operation_free};

/* A shared receive context has no CQ of its own. */
static int report_recv(struct npu_worker *worker,
		       const struct npu_completion *completion)
{
	return npu_rx_queue_report(worker->rx_queue, &completion->entry,
				   completion->fault->err);
}

/* A receive has no callback, so it can only report as any other does. */
static int post_recv_work(struct npu_ep *ep, struct operation *op,
			  const struct fi_deferred_work *work)
{
	struct npu_cntr *cntr = NULL;
	int ret = find_worker(ep, &op->trigger);
	struct npu_worker *worker = op->trigger.worker;

	if (!ret && work->completion_cntr)
		ret = find_counter(ep->domain, work->completion_cntr,
				   "completion_cntr", &cntr);
	if (ret)
		return ret;
	if (!worker->rx_cq || cntr != worker->cntrs[NPU_COUNT_RECV] ||
	    worker->rx_forced_flags & ~op->trigger.flags)
		return npu_nosys("a deferred receive that does not report to "
				 "its endpoint's own CQ and counter");
	op->trigger.context = op->recv.msg.context;
	return post_work(ep->domain, op, work, NULL);
}

static int check_recv(struct npu_worker *worker,
		      const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct npu_buf buf;
	int ret;

	if (flags & (FI_PEEK | FI_CLAIM))
		return REFUSE(-FI_EBADFLAGS,
			      "FI_PEEK and FI_CLAIM cannot be triggered\n");
	npu_lock(&worker->lock);
	ret = npu_buf_from_iov(&buf, worker, msg->msg_iov, msg->desc,
			       msg->iov_count);
	npu_unlock(&worker->lock);
	return ret;
}

int npu_trigger_recv(struct npu_ep *ep, const struct fi_msg_tagged *msg,
		     uint64_t flags, const struct fi_deferred_work *work)
{
	int ret = check_recv(ep->rx.worker, msg, flags);
	struct operation *op = ret ? NULL : calloc(1, sizeof(*op));

	if (!op)
		return ret ?: -FI_ENOMEM;
	op->trigger.ops = &recv_ops;
	op->trigger.callback = report_recv;
	op->trigger.flags = (flags & ~FI_TRIGGER) | FI_RECV;
	op->recv.msg = *msg;
	op->recv.msg.msg_iov = op->recv.iov;
	op->recv.msg.desc = op->recv.desc;
	for (size_t i = 0; i < msg->iov_count; i++) {
		op->recv.iov[i] = msg->msg_iov[i];
		op->recv.desc[i] = msg->desc ? msg->desc[i] : NULL;
	}
	return posted(op,
		      work ? post_recv_work(ep, op, work) :
			     npu_ep_trigger(ep, &op->trigger, msg->context));
}

static int start_change(struct npu_trigger *trigger)
{
	struct operation *op = operation_of(trigger);

	npu_cntr_change(op->target, false, op->change.adds, op->change.value);
	operation_free(trigger);
	return 0;
}

static const struct npu_trigger_ops change_ops = {start_change, operation_free};

static int defer_change(struct npu_fi_domain *domain,
			const struct fi_deferred_work *work)
{
	struct operation *op;

	if (work->completion_cntr || !work->op.cntr->cntr)
		return REFUSE(-FI_EINVAL, "a counter operation has a cntr, and "
					  "no completion_cntr\n");
	op = calloc(1, sizeof(*op));
	if (!op)
		return -FI_ENOMEM;
	op->trigger.ops = &change_ops;
	op->change.adds = work->op_type == FI_OP_CNTR_ADD;
	op->change.value = work->op.cntr->value;
	return posted(op, post_work(domain, op, work, work->op.cntr->cntr));
}

static int defer_message(const struct fi_deferred_work *work)
{
	const struct fi_op_msg *op = work->op.msg;
	const struct fi_msg_tagged msg = {.msg_iov = op->msg.msg_iov,
					  .desc = op->msg.desc,
					  .iov_count = op->msg.iov_count,
					  .addr = op->msg.addr,
					  .context = op->msg.context,
					  .data = op->msg.data};

	return (work->op_type == FI_OP_SEND ? npu_defer_send : npu_defer_recv)(
		op->ep, &msg, op->flags, FI_MSG, work);
}

static int defer_tagged(const struct fi_deferred_work *work)
{
	const struct fi_op_tagged *op = work->op.tagged;

	return (work->op_type == FI_OP_TSEND ? npu_defer_send : npu_defer_recv)(
		op->ep, &op->msg, op->flags, FI_TAGGED, work);
}

static int queue_work(struct npu_fi_domain *domain,
		      const struct fi_deferred_work *work)
{
	struct fid_ep *ep;

	if (!work || !work->op.msg)
		return REFUSE(-FI_EINVAL, "the work or its op is NULL\n");
	if (work->op_type == FI_OP_CNTR_SET || work->op_type == FI_OP_CNTR_ADD)
		return defer_change(domain, work);
	if ((unsigned int) work->op_type > FI_OP_COMPARE_ATOMIC)
		return npu_nosys("deferred work of that op_type");
	/* Every other kind begins with its endpoint. */
	ep = work->op.msg->ep;
	if (!ep || npu_ep_of(ep)->domain != domain)
		return REFUSE(-FI_EINVAL,
			      "the work's ep is not of this domain\n");
	switch (work->op_type) {
	case FI_OP_RECV:
	case FI_OP_SEND:
		return defer_message(work);
	case FI_OP_TRECV:
	case FI_OP_TSEND:
		return defer_tagged(work);
	case FI_OP_READ:
	case FI_OP_WRITE:
		return npu_defer_rma(work);
	default:
		return npu_defer_atomic(work);
	}
}

static bool drop_work(struct npu_cntr *cntr, const void *work)
{
	bool has_found;

	npu_lock(&cntr->wait.lock);
	has_found = npu_triggers_drop_work(cntr, work);
	npu_unlock(&cntr->wait.lock);
	return has_found;
}

static int cancel_work(struct npu_fi_domain *domain,
		       const struct fi_deferred_work *work)
{
	struct npu_cntr *cntr;

	if (find_counter(domain, work ? work->triggering_cntr : NULL,
			 "triggering_cntr", &cntr))
		return -FI_EINVAL;
	return drop_work(cntr, work) ? 0 : -FI_ENOENT;
}

static int flush_work(struct npu_fi_domain *domain,
		      const struct fi_deferred_work *work)
{
	struct npu_cntr *only = NULL;
	struct npu_fi_cntr *cntr;

	if (work && work->triggering_cntr &&
	    find_counter(domain, work->triggering_cntr, "triggering_cntr",
			 &only))
		return -FI_EINVAL;
	pthread_mutex_lock(&domain->core.lock);
	npu_list_foreach (cntr, &domain->cntrs, entry) {
		if (!only || only == &cntr->core)
			drop_work(&cntr->core, NULL);
	}
	pthread_mutex_unlock(&domain->core.lock);
	return 0;
}

int npu_work_control(struct fid *fid, int command, void *arg)
{
	struct npu_fi_domain *domain =
		container_of(fid, struct npu_fi_domain, fid.fid);

	switch (command) {
	case FI_QUEUE_WORK:
		return queue_work(domain, arg);
	case FI_CANCEL_WORK:
		return cancel_work(domain, arg);
	case FI_FLUSH_WORK:
		return flush_work(domain, arg);
	default:
		return npu_no_control(fid, command, arg);
	}
}
