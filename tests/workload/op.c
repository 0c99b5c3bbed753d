/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What all operations share: their start, their completion and their buffers.
 */
#include "workload/actor.h"
#include <errno.h>
#include <poll.h>

struct op *op_new(bool is_transmit)
{
	struct op *op = &self->ops[self->op_count++];

	check(self->op_count <= LENGTH(self->ops));
	*op = (struct op){.is_transmit = is_transmit, .by_msg = one_in(2)};
	return op;
}

void op_split(struct op *op, const struct buffer *buffer)
{
	op->iov_count = one_in(2) ? 1 : 1 + random_below(IOV_MAX_COUNT);
	split(buffer->addr, buffer->len, op->iov, op->iov_count);
	for (size_t i = 0; i < op->iov_count; i++)
		op->desc[i] = buffer->desc;
}

static void poison_buffers(struct op *op)
{
	buffer_poison(&op->out);
	buffer_poison(&op->compare);
	buffer_poison(&op->in);
}

static void finish(struct op *op, const struct fi_cq_err_entry *entry,
		   uint32_t source)
{
	if (!op->open)
		fail("operation %td ended twice", op - self->ops);
	op->open = false;
	self->open_ops--;
	op->complete(op, entry, source);
	/* A claim goes on with a second call. */
	if (!op->open)
		poison_buffers(op);
}

void op_complete(struct op *op, int err)
{
	finish(op, &(struct fi_cq_err_entry){.err = err}, ANY_ACTOR);
}

bool op_post(struct op *op)
{
	ssize_t ret;

	op->open = true;
	self->open_ops++;
	ret = op->call(op);
	if (ret == -FI_EAGAIN) {
		op->open = false;
		self->open_ops--;
	} else if (ret) {
		op_complete(op, (int) -ret);
	}
	return ret != -FI_EAGAIN;
}

static uint32_t actor_at(fi_addr_t addr)
{
	for (uint32_t actor = 0; actor < ledger->actors; actor++) {
		if (self->addrs[actor] == addr)
			return actor;
	}
	check_eq(addr, FI_ADDR_NOTAVAIL);
	return ANY_ACTOR;
}

/* Takes the result of a read of one entry. */
static bool dispatch(ssize_t ret, struct fi_cq_err_entry *entry,
		     fi_addr_t source)
{
	uintptr_t offset;

	if (ret == -FI_EAGAIN)
		return false;
	if (ret == -FI_EAVAIL) {
		ret = fi_cq_readerr(self->node->rx_cq, entry, 0);
		source = FI_ADDR_NOTAVAIL;
		check(entry->err > 0);
	}
	check_eq(ret, 1);
	offset = (uintptr_t) entry->op_context - (uintptr_t) self->ops;
	if (offset >= self->op_count * sizeof(struct op) ||
	    offset % sizeof(struct op))
		fail("an entry for no operation: %p", entry->op_context);
	finish(entry->op_context, entry, actor_at(source));
	return true;
}

bool ops_poll(void)
{
	struct fi_cq_err_entry entry = {0};
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	ssize_t ret = fi_cq_readfrom(self->node->rx_cq, &entry, 1, &source);

	return dispatch(ret, &entry, source);
}

static bool sread(int timeout_ms)
{
	struct fi_cq_err_entry entry = {0};
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	ssize_t ret = fi_cq_sreadfrom(self->node->rx_cq, &entry, 1, &source,
				      NULL, timeout_ms);

	/* Being stopped and continued may interrupt the wait. */
	return ret != -FI_EINTR && dispatch(ret, &entry, source);
}

bool ops_wait_briefly(void)
{
	return sread(1);
}

/* No short time-out hides a wake-up that was lost. */
static void wait_in_sread(void)
{
	uint64_t deadline = now_ms() + (uint64_t) patience_ms();
	bool got_one;

	do {
		got_one = sread(patience_ms());
		if (now_ms() >= deadline)
			fail("nothing woke fi_cq_sread");
	} while (!got_one);
}

static void wait_on_descriptor(void)
{
	uint64_t deadline = now_ms() + (uint64_t) patience_ms();
	struct pollfd waiting = {.events = POLLIN};
	struct fid *cq = &self->node->rx_cq->fid;
	int ret;

	check_ok(fi_control(cq, FI_GETWAIT, &waiting.fd));
	while (!ops_poll()) {
		ret = fi_trywait(self->node->fabric, &cq, 1);
		check(!ret || ret == -FI_EAGAIN);
		if (!ret)
			check(poll(&waiting, 1, patience_ms()) >= 0 ||
			      errno == EINTR);
		if (now_ms() >= deadline)
			fail("the CQ's descriptor brought no entry");
	}
}

void ops_wait(void)
{
	if (ledger->settings.waiting == WAIT_SREAD)
		wait_in_sread();
	else if (ledger->settings.waiting == WAIT_DESCRIPTOR)
		wait_on_descriptor();
	else
		wait_until(ops_poll());
}

void ops_abandon(void)
{
	for (size_t i = 0; i < self->op_count; i++)
		poison_buffers(&self->ops[i]);
}

static void verify_buffer(const struct op *op, struct buffer *buffer)
{
	if (!is_poison(buffer_load(buffer), buffer->len))
		fail("a buffer of %zu bytes changed after %s %td had ended",
		     buffer->len, op->is_transmit ? "transmit" : "receive",
		     op - self->ops);
	buffer_free(self->node, buffer);
}

void ops_verify(void)
{
	for (struct op *op = self->ops; op < self->ops + self->op_count; op++) {
		verify_buffer(op, &op->out);
		verify_buffer(op, &op->compare);
		verify_buffer(op, &op->in);
		free(op->access.expected);
	}
	self->op_count = 0;
	pools_reset(&self->pools);
}
