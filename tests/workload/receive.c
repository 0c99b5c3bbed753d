/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Receives, probes and cancels. They are drawn with no regard to what is sent.
 * Whatever they leave, an actor then sweeps up, so that every round ends.
 */
#include "workload/actor.h"

/* Enough of a message to tell which one it was. */
#define ROOM_MIN sizeof(uint64_t)

static fi_addr_t source_of(const struct receive *receive)
{
	return receive->source == ANY_ACTOR ? FI_ADDR_UNSPEC :
					      self->addrs[receive->source];
}

static uint64_t flags_of(const struct op *op)
{
	static const uint64_t flags[] = {
		[RECEIVE_PEEK] = FI_PEEK,
		[RECEIVE_CLAIM] = FI_PEEK | FI_CLAIM,
		[RECEIVE_DISCARD] = FI_PEEK | FI_DISCARD,
	};

	return op->claimed ? FI_CLAIM : flags[op->receive->kind];
}

static ssize_t receive_by_msg(struct op *op)
{
	const struct receive *receive = op->receive;
	const struct fi_msg_tagged tagged = {
		.msg_iov = op->iov,
		.desc = op->desc,
		.iov_count = flags_of(op) & FI_PEEK ? 0 : op->iov_count,
		.addr = source_of(receive),
		.tag = receive->tag,
		.ignore = receive->ignore,
		.context = op};

	if (receive->tagged)
		return fi_trecvmsg(self->node->ep, &tagged, flags_of(op));
	return fi_recvv(self->node->ep, op->iov, op->desc, op->iov_count,
			source_of(receive), op);
}

static ssize_t post_receive(struct op *op)
{
	const struct receive *receive = op->receive;
	const struct buffer *in = &op->in;

	if (op->by_msg || receive->kind != RECEIVE_POSTED)
		return receive_by_msg(op);
	if (receive->tagged)
		return fi_trecv(self->node->ep, in->addr, in->len, in->desc,
				source_of(receive), receive->tag,
				receive->ignore, op);
	return fi_recv(self->node->ep, in->addr, in->len, in->desc,
		       source_of(receive), op);
}

static void record(struct op *op, const struct fi_cq_err_entry *entry,
		   uint32_t source)
{
	struct receive *receive = op->receive;

	check_eq(entry->flags & (FI_SEND | FI_RECV | FI_MSG | FI_TAGGED),
		 FI_RECV | (receive->tagged ? FI_TAGGED : FI_MSG));
	/* Only an error entry names no source. */
	check(entry->err || source != ANY_ACTOR);
	if (op->claimed)
		check(receive->got.len == entry->len + entry->olen &&
		      receive->got.tag == entry->tag &&
		      (entry->err || receive->got.source == source));
	else
		receive->got.source = source;
	receive->got.len = entry->len + entry->olen;
	receive->got.tag = receive->tagged ? entry->tag : 0;
	receive->got.has_data = entry->flags & FI_REMOTE_CQ_DATA;
	receive->got.data = receive->got.has_data ? entry->data : 0;
}

static void check_arrival(struct op *op, const struct fi_cq_err_entry *entry)
{
	const char *bytes = buffer_load(&op->in);

	if (entry->err)
		check(entry->len == op->in.len && entry->olen);
	check(entry->len <= op->in.len);
	op->receive->got.id = payload_check(bytes, entry->len);
	if (!is_poison(bytes + entry->len, op->in.len - entry->len))
		fail("a receive changed bytes beyond the %zu of its message",
		     entry->len);
}

static void complete_receive(struct op *op, const struct fi_cq_err_entry *entry,
			     uint32_t source)
{
	bool got_one = !entry->err || entry->err == FI_ETRUNC;
	struct receive *receive = op->receive;

	if (got_one)
		record(op, entry, source);
	if (got_one && !(flags_of(op) & FI_PEEK))
		check_arrival(op, entry);
	if (entry->err == FI_ECANCELED &&
	    !is_poison(buffer_load(&op->in), op->in.len))
		fail("a cancelled receive has bytes in its buffer");
	if (got_one && receive->kind == RECEIVE_CLAIM && !op->claimed) {
		op->claimed = true;
		wait_until(op_post(op));
		return;
	}
	receive->outcome.err = entry->err;
	/* A kill between the stores must not leave half a record. */
	atomic_signal_fence(memory_order_release);
	receive->outcome.ended_at = tick();
}

static struct op *receive_start(struct receive receive)
{
	struct account *account = self->account;
	struct op *op = op_new(false);

	check(account->receive_count < RECEIVES_MAX);
	op->call = post_receive;
	op->complete = complete_receive;
	op->in = pools_take(&self->pools, receive.room);
	op_split(op, &op->in);
	receive.outcome.started_at = tick();
	op->receive = &account->receives[account->receive_count];
	*op->receive = receive;
	atomic_signal_fence(memory_order_release);
	account->receive_count++;
	wait_until(op_post(op));
	return op;
}

/* It may have matched already. Returns whether this was the first try. */
static bool cancel(struct op *op)
{
	ssize_t ret;

	if (!op->open || op->is_transmit ||
	    op->receive->kind != RECEIVE_POSTED || op->receive->cancelled_at)
		return false;
	op->receive->cancelled_at = tick();
	ret = fi_cancel(&self->node->ep->fid, op);
	check(!ret || ret == -FI_ENOENT);
	return true;
}

/* These come first, so that no wildcard takes a last message. */
void receives_begin(void)
{
	for (uint32_t actor = 0; actor < ledger->actors; actor++)
		self->last[actor] =
			receive_start((struct receive){.tagged = true,
						       .source = actor,
						       .tag = TAG_LAST,
						       .room = ROOM_MIN});
	self->sweepers[0] = self->sweepers[1] = NULL;
}

static size_t full_room(void)
{
	return ROOM_MIN + ledger->round.max_len;
}

static void cancel_random(void)
{
	size_t first = ledger->actors, count = self->op_count - first;

	for (size_t i = 0, start = random_u64() >> 1; i < count; i++) {
		if (cancel(&self->ops[first + (start + i) % count]))
			return;
	}
}

void receive_random(void)
{
	struct receive receive = {.source = ANY_ACTOR, .tagged = !one_in(5)};

	if (one_in(10)) {
		cancel_random();
		return;
	}
	if (one_in(2))
		receive.source = (uint32_t) random_below(ledger->actors);
	if (receive.tagged) {
		receive.tag = random_tag();
		if (one_in(2))
			receive.ignore = one_in(4) ? ~0ULL : random_u64();
		if (one_in(3))
			receive.kind = RECEIVE_PEEK + random_below(3);
	}
	if (receive.kind == RECEIVE_POSTED || receive.kind == RECEIVE_CLAIM)
		receive.room = one_in(4) ? ROOM_MIN + random_size(full_room()) :
					   full_room();
	receive_start(receive);
}

/* Messages keep their order, so all of the round's are here after these. */
static bool last_messages_are_in(void)
{
	for (uint32_t actor = 0; actor < ledger->actors; actor++) {
		if (self->last[actor]->open)
			return false;
	}
	return true;
}

/* A sweeper that could be cancelled has found nothing left. */
static bool is_swept(const struct op *sweeper)
{
	return sweeper && sweeper->receive->outcome.err == FI_ECANCELED;
}

static struct op *start_sweeper(bool tagged)
{
	struct op *op =
		receive_start((struct receive){.tagged = tagged,
					       .source = ANY_ACTOR,
					       .ignore = tagged ? ~0ULL : 0,
					       .room = full_room()});

	op->is_sweeper = true;
	return op;
}

static bool sweep(bool tagged)
{
	struct op **sweeper = &self->sweepers[tagged];

	if (is_swept(*sweeper))
		return false;
	if (*sweeper && (*sweeper)->open)
		return last_messages_are_in() && cancel(*sweeper);
	*sweeper = start_sweeper(tagged);
	return true;
}

bool receives_sweep(void)
{
	bool acted = sweep(false);

	acted |= sweep(true);
	if (is_swept(self->sweepers[0]) && is_swept(self->sweepers[1])) {
		for (size_t i = 0; i < self->op_count; i++)
			acted |= cancel(&self->ops[i]);
	}
	return acted;
}

/* The messages of that kind that have been taken, or that a sweeper will take.
 */
static unsigned int count_provided_for(bool tagged)
{
	unsigned int count = 0;

	for (struct op *op = self->ops; op < self->ops + self->op_count; op++) {
		if (op->is_transmit || op->receive->tagged != tagged ||
		    op->receive->kind == RECEIVE_PEEK)
			continue;
		count += op->open ? op->is_sweeper : !op->receive->outcome.err;
	}
	return count;
}

void receives_unblock(void)
{
	for (int tagged = 0; tagged < 2 && !last_messages_are_in(); tagged++) {
		if (count_provided_for(tagged) <
		    self->account->incoming[tagged])
			start_sweeper(tagged);
	}
}
