/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The nic process as hardware and wire: reliable connected work requests. */
#include "nic.h"
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>

#define PACKET	 (128U << MODEL_MTU)
#define PSN_MASK 0xffffff
#define PIECE	 ((size_t) 256 << 10)

enum outcome {
	ANSWERED, /* with work->status */
	NOT_READY, /* the other end has no receive */
	SILENCE,
};

/* Bytes that the NIC can reach: in an MR, or else its own. */
struct place {
	struct object *mr;
	uint64_t offset;
	char *own;
};

static LIST_HEAD(, object) waiting = LIST_HEAD_INITIALIZER(waiting);

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t) now.tv_sec * 1000000000 + (uint64_t) now.tv_nsec;
}

bool copy_with(pid_t pid, uint64_t addr, void *bytes, size_t len, bool writes)
{
	struct iovec ours = {bytes, len},
		     theirs = {(void *) (uintptr_t) addr, len};

	return (writes ? process_vm_writev : process_vm_readv)(
		       pid, &ours, 1, &theirs, 1, 0) == (ssize_t) len;
}

static bool locate(const struct object *qp, uint32_t key, uint64_t addr,
		   uint64_t len, unsigned int access, struct place *place)
{
	struct object *mr = object_of(key >> 8, MODEL_REG_MR);

	if (!mr || mr->key != key || mr->pd != qp->pd ||
	    (mr->access & access) != access || addr - mr->iova > mr->len ||
	    len > mr->len - (addr - mr->iova))
		return false;
	*place = (struct place){.mr = mr, .offset = addr - mr->iova};
	return true;
}

static bool touch(const struct place *place, size_t at, void *bytes, size_t len,
		  bool writes)
{
	const struct object *mr = place->mr;
	char *own = mr ? mr->old_pages : place->own;

	at += place->offset;
	if (mr && !own)
		return copy_with(mr->client->pid, mr->addr + at, bytes, len,
				 writes);
	memcpy(writes ? own + at : bytes, writes ? bytes : own + at, len);
	return true;
}

/* Fails if a process has died. */
static bool copy(const struct place *to, const struct place *from, size_t len)
{
	static char piece[PIECE];
	size_t part;

	for (size_t done = 0; done < len; done += part) {
		part = len - done < PIECE ? len - done : PIECE;
		if (!touch(from, done, piece, part, false) ||
		    !touch(to, done, piece, part, true))
			return false;
	}
	return true;
}

/* A short payload goes into the completion, for the library to copy. */
static void scatter(struct model_completion *completion, uint64_t addr,
		    uint32_t len, uint32_t most, struct place *to)
{
	if (len > most)
		return;
	completion->scatter_to = addr;
	completion->scatter_len = len;
	*to = (struct place){.own = completion->bytes};
}

static void complete(struct object *cq, const struct object *qp,
		     struct model_completion *completion)
{
	struct object *channel = object_of(cq->channel, MODEL_CREATE_CHANNEL);
	uintptr_t ring = (uintptr_t) cq->ring;
	pid_t pid = cq->client->pid;

	if (cq->added - cq->taken == cq->size &&
	    !copy_with(pid, ring + offsetof(struct model_ring, taken),
		       &cq->taken, sizeof(cq->taken), false))
		return;
	if (cq->added - cq->taken == cq->size)
		die("a CQ of process %d has overrun", pid);
	completion->qp = qp->self;
	completion->wc.qp_num = qp->handle;
	copy_with(pid,
		  ring + sizeof(struct model_ring) +
			  cq->added++ % cq->size * sizeof(*completion),
		  completion, sizeof(*completion), true);
	copy_with(pid, ring + offsetof(struct model_ring, added), &cq->added,
		  sizeof(cq->added), true);
	if (cq->is_armed && channel)
		send(channel->client->sock, (void *) &cq->self,
		     sizeof(cq->self), MSG_NOSIGNAL | MSG_DONTWAIT);
	cq->is_armed = false;
}

static void pop_send(struct object *qp)
{
	struct work *work = STAILQ_FIRST(&qp->sends);

	STAILQ_REMOVE_HEAD(&qp->sends, entry);
	free(work);
	if (STAILQ_EMPTY(&qp->sends))
		LIST_REMOVE(qp, waiting);
}

static void pop_receive(struct object *queue)
{
	struct work *work = STAILQ_FIRST(&queue->receives);

	STAILQ_REMOVE_HEAD(&queue->receives, entry);
	free(work);
	queue->receive_count--;
}

static void end_send(struct object *qp, struct model_completion *completion)
{
	const struct work *work = STAILQ_FIRST(&qp->sends);

	completion->wc.wr_id = work->is.id;
	completion->number = work->is.number;
	if (completion->wc.status || work->is.flags & IBV_SEND_SIGNALED)
		complete(qp->send_cq, qp, completion);
	pop_send(qp);
}

static void end_receive(struct object *qp, struct object *queue,
			struct model_completion *completion)
{
	completion->wc.wr_id = STAILQ_FIRST(&queue->receives)->is.id;
	complete(qp->recv_cq, qp, completion);
	pop_receive(queue);
}

void stop(struct object *qp)
{
	struct model_completion flushed = {.wc.status = IBV_WC_WR_FLUSH_ERR};

	qp->state = IBV_QPS_ERR;
	while (!STAILQ_EMPTY(&qp->receives))
		end_receive(qp, qp, &flushed);
	while (!STAILQ_EMPTY(&qp->sends))
		end_send(qp, &flushed);
}

void drop_work(struct object *queue)
{
	while (!STAILQ_EMPTY(&queue->sends))
		pop_send(queue);
	while (!STAILQ_EMPTY(&queue->receives))
		pop_receive(queue);
}

static bool is_atomic(const struct model_work *work)
{
	return work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
	       work->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static bool has_response(const struct model_work *work)
{
	return is_atomic(work) || work->opcode == IBV_WR_RDMA_READ;
}

static bool find_local(const struct object *qp, struct model_work *work,
		       struct place *place)
{
	*place = (struct place){.own = work->bytes};
	return !work->sge.length || work->flags & IBV_SEND_INLINE ||
	       locate(qp, work->sge.lkey, work->sge.addr, work->sge.length,
		      has_response(work) ? IBV_ACCESS_LOCAL_WRITE : 0, place);
}

static bool find_remote(const struct object *other,
			const struct model_work *work, struct place *place)
{
	unsigned int access = is_atomic(work)	 ? IBV_ACCESS_REMOTE_ATOMIC :
			      has_response(work) ? IBV_ACCESS_REMOTE_READ :
						   IBV_ACCESS_REMOTE_WRITE;

	return other->access & access &&
	       locate(other, work->rkey, work->remote_addr, work->sge.length,
		      access, place);
}

static enum outcome deliver(struct object *other, struct work *work,
			    const struct place *from)
{
	struct object *queue = other->srq ? other->srq : other;
	const struct work *receive = STAILQ_FIRST(&queue->receives);
	uint32_t len = work->is.sge.length;
	struct model_completion completion = {
		.wc = {.opcode = IBV_WC_RECV,
		       .byte_len = len,
		       .imm_data = work->is.imm,
		       .wc_flags = work->is.opcode == IBV_WR_SEND_WITH_IMM ?
					   IBV_WC_WITH_IMM :
					   0}};
	struct place to;

	if (!receive)
		return NOT_READY;
	if (len > receive->is.sge.length ||
	    !locate(queue, receive->is.sge.lkey, receive->is.sge.addr, len,
		    IBV_ACCESS_LOCAL_WRITE, &to))
		die("a receive of process %d is too short, or not registered",
		    other->client->pid);
	scatter(&completion, receive->is.sge.addr, len,
		profile->scattered_receive, &to);
	if (!copy(&to, from, len))
		return SILENCE;
	end_receive(other, queue, &completion);
	return ANSWERED;
}

static bool apply_atomic(struct work *work, const struct place *place)
{
	uint64_t word;

	if (!touch(place, 0, &work->old_word, sizeof(word), false))
		return false;
	if (work->is.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		word = work->old_word + work->is.compare_add;
	else
		word = work->old_word == work->is.compare_add ? work->is.swap :
								work->old_word;
	return word == work->old_word ||
	       touch(place, 0, &word, sizeof(word), true);
}

/* A read's bytes move with its answer. */
static enum outcome access_memory(struct object *other, struct work *work,
				  const struct place *local)
{
	struct place remote;

	if (!find_remote(other, &work->is, &remote))
		work->status = IBV_WC_REM_ACCESS_ERR;
	else if (is_atomic(&work->is) &&
		 work->is.remote_addr % sizeof(uint64_t))
		work->status = IBV_WC_REM_INV_REQ_ERR;
	else if (is_atomic(&work->is))
		return apply_atomic(work, &remote) ? ANSWERED : SILENCE;
	else if (!has_response(&work->is))
		return copy(&remote, local, work->is.sge.length) ? ANSWERED :
								   SILENCE;
	return ANSWERED;
}

static enum model_loss loss_between(const struct object *qp,
				    const struct object *other)
{
	enum model_loss loss = loss_of(qp->client->pid);

	return loss ? loss : loss_of(other->client->pid);
}

static struct object *other_end(const struct object *qp)
{
	struct object *other = object_of(qp->other, MODEL_CREATE_QP);

	return other && other->other == qp->handle &&
			       other->expected_psn == qp->send_psn ?
		       other :
		       NULL;
}

static bool gets_through(const struct object *qp, const struct object *other,
			 const struct work *work)
{
	enum model_loss loss = loss_between(qp, other);

	if (other->state != IBV_QPS_RTR && other->state != IBV_QPS_RTS)
		return false;
	return !loss || loss == MODEL_LOSES_ANSWERS ||
	       (loss == MODEL_LOSES_LONG_PACKETS &&
		work->is.sge.length < PACKET);
}

static enum outcome carry_out(struct object *qp, struct object *other,
			      struct work *work)
{
	uint32_t len = work->is.sge.length;
	enum outcome outcome;
	struct place local;

	if (!find_local(qp, &work->is, &local) || len > profile->message_max)
		die("a request of process %d is too long, or not registered",
		    qp->client->pid);
	if (!gets_through(qp, other, work))
		return SILENCE;
	outcome = work->is.opcode == IBV_WR_SEND ||
				  work->is.opcode == IBV_WR_SEND_WITH_IMM ?
			  deliver(other, work, &local) :
			  access_memory(other, work, &local);
	work->is_carried_out = outcome == ANSWERED;
	if (work->status)
		stop(other);
	else if (outcome == ANSWERED)
		other->expected_psn = qp->send_psn =
			(qp->send_psn +
			 (len ? (len + PACKET - 1) / PACKET : 1)) &
			PSN_MASK;
	return outcome;
}

/* Returns false if the other end has died. */
static bool respond(struct object *qp, struct object *other, struct work *work,
		    struct model_completion *completion)
{
	struct place to, from = {.own = (char *) &work->old_word};

	if (!find_local(qp, &work->is, &to))
		die("process %d has deregistered a buffer that is in use",
		    qp->client->pid);
	if (!is_atomic(&work->is) && !find_remote(other, &work->is, &from)) {
		completion->wc.status = IBV_WC_REM_ACCESS_ERR;
		stop(other);
		return true;
	}
	scatter(completion, work->is.sge.addr, work->is.sge.length,
		profile->scattered_response, &to);
	return copy(&to, &from, work->is.sge.length);
}

static void fail(struct object *qp, enum ibv_wc_status status)
{
	end_send(qp, &(struct model_completion){.wc.status = status});
	stop(qp);
}

static enum outcome run_first(struct object *qp, struct object *other)
{
	struct work *work = STAILQ_FIRST(&qp->sends);
	struct model_completion completion = {0};
	enum outcome outcome =
		work->is_carried_out ? ANSWERED : carry_out(qp, other, work);

	if (outcome != ANSWERED)
		return outcome;
	completion.wc.status = work->status;
	if (!work->status && has_response(&work->is) &&
	    !respond(qp, other, work, &completion))
		return SILENCE;
	end_send(qp, &completion);
	if (completion.wc.status)
		stop(qp);
	return ANSWERED;
}

/* A refusal is said once, so if that is lost the queue pair seems dead. */
static enum outcome run_unanswered(struct object *qp, struct object *other)
{
	struct work *work;

	STAILQ_FOREACH(work, &qp->sends, entry)
	{
		if (!work->is_carried_out &&
		    carry_out(qp, other, work) != ANSWERED)
			break;
	}
	return SILENCE;
}

static enum outcome step(struct object *qp)
{
	struct object *other = other_end(qp);

	if (!other || !gets_through(qp, other, STAILQ_FIRST(&qp->sends)))
		return SILENCE;
	if (loss_between(qp, other) == MODEL_LOSES_ANSWERS)
		return run_unanswered(qp, other);
	return run_first(qp, other);
}

static void run(struct object *qp)
{
	enum outcome outcome = ANSWERED;

	while (outcome == ANSWERED && !STAILQ_EMPTY(&qp->sends)) {
		outcome = step(qp);
		if (outcome != SILENCE)
			qp->silent_since = 0;
		else if (!qp->silent_since)
			qp->silent_since = now_ns();
		else if (now_ns() - qp->silent_since > qp->patience_ns)
			fail(qp, IBV_WC_RETRY_EXC_ERR);
	}
}

/* Running one may end the next one's wait too, and so this round. */
bool retry_waiting(void)
{
	struct object *next;

	for (struct object *qp = LIST_FIRST(&waiting);
	     qp && !STAILQ_EMPTY(&qp->sends); qp = next) {
		next = LIST_NEXT(qp, waiting);
		run(qp);
	}
	return !LIST_EMPTY(&waiting);
}

static struct work *work_new(const struct model_work *posted)
{
	struct work *work = zeroed(sizeof(*work));

	work->is = *posted;
	return work;
}

void post_send(struct object *qp, const struct model_work *posted)
{
	struct work *work = work_new(posted);

	if (STAILQ_EMPTY(&qp->sends))
		LIST_INSERT_HEAD(&waiting, qp, waiting);
	STAILQ_INSERT_TAIL(&qp->sends, work, entry);
	if (qp->state == IBV_QPS_ERR)
		stop(qp);
	else
		run(qp);
}

void post_receive(struct object *queue, const struct model_work *posted)
{
	struct work *work = work_new(posted);

	if (queue->receive_count++ == queue->size)
		die("process %d has overfilled a receive queue",
		    queue->client->pid);
	STAILQ_INSERT_TAIL(&queue->receives, work, entry);
	if (queue->state == IBV_QPS_ERR)
		stop(queue);
}
