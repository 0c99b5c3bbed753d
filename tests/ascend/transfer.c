/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ascend/transfer.h"

#define KEY   0x7a
#define TAG   0x1234
#define GUARD 128
/* Of an atomic, past its operand. */
#define RESULT_OFFSET (ATOMIC_SIZE + GUARD)

/* The patterns of one transfer; the same in both ranks. */
static uint64_t serial;
#define GUARD_ID      (serial * 3 + 1)
#define DATA_ID(rank) (serial * 3 + 2 + (uint64_t) (rank))

static size_t offset_in(const struct transfer *transfer, int rank)
{
	return GUARD + transfer->skew[rank];
}

void transfer_prepare(const struct transfer *transfer, struct buffer *buffer)
{
	if (!transfer->registered &&
	    (!side.rank || transfer_is_message(transfer)))
		buffer_deregister(buffer);
	else if (!buffer->mr)
		check_ok(buffer_register(buffer, KEY));
}

static ssize_t initiate(const struct transfer *transfer, struct buffer *buffer)
{
	char *addr = buffer->addr + offset_in(transfer, 0);
	uint64_t remote = offset_in(transfer, 1);
	struct fid_ep *ep = side.node->ep;
	fi_addr_t peer = side.node->peer;
	size_t len = transfer->len;
	void *desc = buffer->desc;

	switch (transfer->verb) {
	case VERB_SEND:
		return fi_send(ep, addr, len, desc, peer, buffer);
	case VERB_TAGGED:
		return fi_tsend(ep, addr, len, NULL, peer, TAG, buffer);
	case VERB_PUT:
		return fi_write(ep, addr, len, desc, peer, remote, KEY, buffer);
	case VERB_GET:
		return fi_read(ep, addr, len, desc, peer, remote, KEY, buffer);
	default:
		return fi_fetch_atomic(ep, addr, len, desc,
				       addr + RESULT_OFFSET, desc, peer, remote,
				       KEY, FI_UINT8, FI_BXOR, buffer);
	}
}

static ssize_t receive(const struct transfer *transfer, struct buffer *buffer)
{
	char *addr = buffer->addr + offset_in(transfer, 1);

	if (transfer->verb == VERB_SEND)
		return fi_recv(side.node->ep, addr, transfer->len, buffer->desc,
			       FI_ADDR_UNSPEC, buffer);
	return fi_trecv(side.node->ep, addr, transfer->len, NULL,
			FI_ADDR_UNSPEC, TAG, 0, buffer);
}

static int await(struct fid_cq *cq, struct buffer *buffer)
{
	struct fi_cq_err_entry entry;

	wait_until(poll_entry(cq, &entry, NULL));
	check(entry.op_context == buffer);
	return entry.err;
}

static void check_xor(const struct buffer *buffer, size_t offset, size_t len)
{
	char *bytes = malloc(2 * len);

	check(bytes);
	buffer_load(buffer, offset, bytes, len);
	fill(bytes + len, len, DATA_ID(0));
	for (size_t i = 0; i < len; i++)
		bytes[i] ^= bytes[len + i];
	check_pattern(bytes, len, DATA_ID(1));
	free(bytes);
}

static void check_data(const struct transfer *transfer,
		       const struct buffer *buffer)
{
	size_t offset = offset_in(transfer, side.rank), len = transfer->len;

	if (transfer->verb != VERB_ATOMIC)
		buffer_check(buffer, offset, len,
			     DATA_ID(transfer->verb == VERB_GET));
	else if (side.rank)
		check_xor(buffer, offset, len);
	else
		buffer_check(buffer, offset + RESULT_OFFSET, len, DATA_ID(1));
}

static int run_initiator(const struct transfer *transfer, struct buffer *buffer)
{
	int err;

	side_barrier();
	err = (int) -retry(initiate(transfer, buffer));
	if (!err)
		err = await(side.node->tx_cq, buffer);
	channel_swap(side.other, (uint64_t) err);
	return err;
}

static int run_target(const struct transfer *transfer, struct buffer *buffer)
{
	int err;

	if (transfer_is_message(transfer))
		post(receive(transfer, buffer));
	side_barrier();
	err = (int) channel_swap(side.other, 0);
	if (!transfer_is_message(transfer))
		return err;
	/* A send that has failed may never have left. */
	if (err)
		fi_cancel(&side.node->ep->fid, buffer);
	return await(side.node->rx_cq, buffer);
}

int transfer_run(const struct transfer *transfer, struct buffer *buffer)
{
	static const char *const verbs[] = {"send", "tagged", "put", "get",
					    "atomic"};
	static const char *const kinds[] = {"heap", "mapped", "device"};
	size_t offset = offset_in(transfer, side.rank), len = transfer->len;
	int err, theirs;

	note("rank %d: %s of %zu, %s+%zu on %s+%zu, %sregistered", side.rank,
	     verbs[transfer->verb], len, kinds[transfer->memory[0]],
	     transfer->skew[0], kinds[transfer->memory[1]], transfer->skew[1],
	     transfer->registered ? "" : "not ");
	serial++;
	buffer_fill(buffer, offset - GUARD, GUARD, GUARD_ID);
	buffer_fill(buffer, offset, len, DATA_ID(side.rank));
	buffer_fill(buffer, offset + len, GUARD, GUARD_ID);
	err = side.rank ? run_target(transfer, buffer) :
			  run_initiator(transfer, buffer);
	if (!err)
		check_data(transfer, buffer);
	buffer_check(buffer, offset - GUARD, GUARD, GUARD_ID);
	buffer_check(buffer, offset + len, GUARD, GUARD_ID);
	theirs = (int) channel_swap(side.other, (uint64_t) err);
	return err > theirs ? err : theirs;
}
