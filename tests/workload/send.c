/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Messages: what they hold, and the calls that send them. */
#include "workload/actor.h"

#define ID_LEN sizeof(uint64_t)

static void payload_store(const struct buffer *buffer, uint64_t id)
{
	char *bytes = staging(buffer->len + ID_LEN);

	memcpy(bytes, &id, ID_LEN);
	fill(bytes + ID_LEN, buffer->len, id);
	buffer_store(buffer, bytes, buffer->len);
}

uint64_t payload_check(const char *bytes, size_t len)
{
	uint64_t id = 0;

	memcpy(&id, bytes, len < ID_LEN ? len : ID_LEN);
	if (len > ID_LEN)
		check_pattern(bytes + ID_LEN, len - ID_LEN, id);
	return id;
}

uint64_t random_tag(void)
{
	return random_u64() & TAG_BITS;
}

size_t random_size(size_t max)
{
	return one_in(4) ? random_below(max + 1) : random_len(max);
}

static ssize_t inject(const struct op *op, fi_addr_t to)
{
	const struct message *message = op->message;
	struct fid_ep *ep = self->node->ep;
	const void *buf = op->out.addr;

	if (!(message->flags & FI_REMOTE_CQ_DATA))
		return message->tagged ? fi_tinject(ep, buf, message->len, to,
						    message->tag) :
					 fi_inject(ep, buf, message->len, to);
	if (message->tagged)
		return fi_tinjectdata(ep, buf, message->len, message->data, to,
				      message->tag);
	return fi_injectdata(ep, buf, message->len, message->data, to);
}

static ssize_t send_plain(struct op *op, fi_addr_t to)
{
	const struct message *message = op->message;
	struct fid_ep *ep = self->node->ep;
	const struct buffer *out = &op->out;

	if (message->flags & FI_REMOTE_CQ_DATA && message->tagged)
		return fi_tsenddata(ep, out->addr, out->len, out->desc,
				    message->data, to, message->tag, op);
	if (message->flags & FI_REMOTE_CQ_DATA)
		return fi_senddata(ep, out->addr, out->len, out->desc,
				   message->data, to, op);
	if (message->tagged)
		return fi_tsend(ep, out->addr, out->len, out->desc, to,
				message->tag, op);
	return fi_send(ep, out->addr, out->len, out->desc, to, op);
}

static ssize_t send_by_msg(struct op *op, fi_addr_t to)
{
	const struct message *message = op->message;
	const struct fi_msg_tagged tagged = {.msg_iov = op->iov,
					     .desc = op->desc,
					     .iov_count = op->iov_count,
					     .addr = to,
					     .tag = message->tag,
					     .context = op,
					     .data = message->data};
	const struct fi_msg untagged = {.msg_iov = op->iov,
					.desc = op->desc,
					.iov_count = op->iov_count,
					.addr = to,
					.context = op,
					.data = message->data};

	if (message->tagged)
		return fi_tsendmsg(self->node->ep, &tagged, message->flags);
	return fi_sendmsg(self->node->ep, &untagged, message->flags);
}

static ssize_t post_send(struct op *op)
{
	struct message *message = op->message;
	fi_addr_t to = self->addrs[message->target];
	ssize_t ret;

	message->outcome.started_at = tick();
	if (message->injected)
		ret = inject(op, to);
	else
		ret = op->by_msg ? send_by_msg(op, to) : send_plain(op, to);
	if (!ret && message->injected)
		op_complete(op, 0);
	else if (!ret && message->flags & FI_INJECT)
		buffer_poison(&op->out);
	return ret;
}

static void complete_send(struct op *op, const struct fi_cq_err_entry *entry,
			  uint32_t source)
{
	struct message *message = op->message;

	if (!entry->err && !message->injected)
		check_eq(entry->flags &
				 (FI_SEND | FI_RECV | FI_MSG | FI_TAGGED),
			 FI_SEND | (message->tagged ? FI_TAGGED : FI_MSG));
	message->outcome.err = entry->err;
	/* A kill between the two stores must not leave a false success. */
	atomic_signal_fence(memory_order_release);
	message->outcome.ended_at = tick();
}

static struct op *send_new(struct op *op, struct message message)
{
	struct account *account = self->account;

	message.id = random_u64() | 1;
	op->message = &account->messages[account->message_count];
	*op->message = message;
	atomic_signal_fence(memory_order_release);
	account->message_count++;
	ledger->accounts[message.target].incoming[message.tagged]++;
	op->call = post_send;
	op->complete = complete_send;
	op->out = pools_take(&self->pools, message.len);
	payload_store(&op->out, message.id);
	op_split(op, &op->out);
	return op;
}

static uint64_t random_flags(size_t len)
{
	static const uint64_t levels[] = {
		0, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
		FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE};
	uint64_t flags = levels[random_below(LENGTH(levels))];

	if (len <= INJECT_SIZE && one_in(4))
		flags |= FI_INJECT;
	if (one_in(64))
		flags |= FI_FENCE;
	return flags;
}

struct op *send_random(void)
{
	struct message message = {.target = ledger->round.favourite};
	struct op *op = op_new(true);

	if (message.target == ANY_ACTOR || one_in(8))
		message.target = (uint32_t) random_below(ledger->actors);
	message.tagged = !one_in(4);
	message.tag = message.tagged ? random_tag() : 0;
	message.len = random_size(ledger->round.max_len);
	if (op->by_msg)
		message.flags = random_flags(message.len);
	else
		message.injected = message.len <= INJECT_SIZE && one_in(2);
	if (one_in(4)) {
		message.flags |= FI_REMOTE_CQ_DATA;
		message.data = random_u64();
	}
	return send_new(op, message);
}

/* An inject, so that it must arrive even if the endpoint closes next. */
struct op *send_last(uint32_t target)
{
	return send_new(op_new(true), (struct message){.target = target,
						       .tagged = true,
						       .injected = true,
						       .tag = TAG_LAST,
						       .len = ID_LEN});
}
