/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Short forms of common transfers. */
#include "support/harness.h"

static struct fi_msg message(struct iovec *iov, fi_addr_t addr, void *context)
{
	return (struct fi_msg){.msg_iov = iov,
			       .iov_count = 1,
			       .addr = addr,
			       .context = context,
			       .data = CQ_DATA};
}

ssize_t send_with(struct node *node, void *buf, size_t len, void *context,
		  uint64_t flags)
{
	struct iovec iov = {buf, len};
	struct fi_msg msg = message(&iov, node->peer, context);

	return fi_sendmsg(node->ep, &msg, flags);
}

ssize_t recv_with(struct node *node, void *buf, size_t len, void *context,
		  uint64_t flags)
{
	struct iovec iov = {buf, len};
	struct fi_msg msg = message(&iov, FI_ADDR_UNSPEC, context);

	return fi_recvmsg(node->ep, &msg, flags);
}

static struct fi_msg_rma rma_message(struct iovec *iov,
				     struct fi_rma_iov *remote, fi_addr_t addr,
				     void *context)
{
	return (struct fi_msg_rma){.msg_iov = iov,
				   .iov_count = 1,
				   .addr = addr,
				   .rma_iov = remote,
				   .rma_iov_count = 1,
				   .context = context,
				   .data = CQ_DATA};
}

ssize_t write_with(struct node *node, void *buf, size_t len, uint64_t addr,
		   uint64_t key, void *context, uint64_t flags)
{
	struct iovec iov = {buf, len};
	struct fi_rma_iov remote = {addr, len, key};
	struct fi_msg_rma msg = rma_message(&iov, &remote, node->peer, context);

	return fi_writemsg(node->ep, &msg, flags);
}

ssize_t read_with(struct node *node, void *buf, size_t len, uint64_t addr,
		  uint64_t key, void *context, uint64_t flags)
{
	struct iovec iov = {buf, len};
	struct fi_rma_iov remote = {addr, len, key};
	struct fi_msg_rma msg = rma_message(&iov, &remote, node->peer, context);

	return fi_readmsg(node->ep, &msg, flags);
}

void check_delivery(struct node *from, struct node *to, size_t len)
{
	uint64_t id = random_u64() | 1;
	void *out = patterned(len, id), *in = scratch(len);

	post(recv_with(to, in, len, in, FI_COMPLETION));
	post(send_with(from, out, len, out, FI_COMPLETION));
	check_eq(expect_done(to->rx_cq, in).len, len);
	expect_done(from->tx_cq, out);
	check_pattern(in, len, id);
}

/* Calls are served in order, so a later one shows it. */
void node_hear_callers(struct node *node)
{
	struct node *last = node_open(OPTS(.any_path = true));

	last->peer = node_insert(last, node);
	check_delivery(last, node, 8);
}

struct fi_triggered_context *trigger_at(struct fid_cntr *cntr, size_t threshold)
{
	struct fi_triggered_context *when = scratch(sizeof(*when));

	when->event_type = FI_TRIGGER_THRESHOLD;
	when->trigger.threshold =
		(struct fi_trigger_threshold){cntr, threshold};
	return when;
}

void split(void *buf, size_t len, struct iovec *iov, size_t count)
{
	size_t at = 0, piece;

	for (size_t i = 0; i < count; i++, at += piece) {
		piece = i + 1 < count ? random_below(len - at + 1) : len - at;
		iov[i] = (struct iovec){(char *) buf + at, piece};
	}
}

size_t random_len(size_t max)
{
	const size_t bounds[] = {16, 80, 80, 600, INJECT_SIZE, 3 * EAGER_SIZE,
				 max};
	size_t len = random_below(bounds[random_below(LENGTH(bounds))] + 1);

	if (!random_below(16))
		len = (random_below(2) ? INJECT_SIZE : EAGER_SIZE) +
		      random_below(3) - 1;
	return len < max ? len : max;
}
