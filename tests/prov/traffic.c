/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Seeded random traffic between two processes. Each keeps many operations in
 * flight; each lane has buffers, a tag and a piece of the peer's region to
 * itself, so that every outcome is known.
 */
#include "support/harness.h"

#define LANES	  12
#define LANE_SIZE (128 * KIB)
#define STEPS	  120
#define WORD	  (LANE_SIZE - 8) /* the place of a lane's atomics */

enum action {
	SEND,
	WRITE,
	READ,
	ADD,
	ACTIONS
};

struct lane {
	uint64_t number;
	char *buf;
	size_t done;
	bool busy;
	enum action action;
	size_t len;
	uint64_t written; /* the pattern in the peer's region */
	size_t written_len;
	uint64_t sum, operand, fetched;
	uint64_t messages; /* sent or received */
};

struct side {
	struct node *node;
	uint64_t keys[2];
	struct lane out[LANES], in[LANES];
	size_t open_lanes;
};

SUITE(traffic);

static uint64_t message_id(const struct lane *lane)
{
	return (lane->messages + 1) * LANES + lane->number;
}

/* A lane's last action is a message with CQ data 1, which ends the lane. */
static ssize_t start(struct side *side, struct lane *lane)
{
	uint64_t key = side->keys[lane->number % 2],
		 at = lane->number * LANE_SIZE;
	struct node *node = side->node;
	bool last = lane->done == STEPS;

	lane->action = last ? SEND : random_below(ACTIONS);
	lane->len = random_len(lane->action == READ ? lane->written_len : WORD);
	lane->operand = random_u64() | 1;
	switch (lane->action) {
	case SEND:
		return fi_tsenddata(
			node->ep, fill(lane->buf, lane->len, message_id(lane)),
			lane->len, NULL, lane->len << 1 | last, node->peer,
			lane->number, lane);
	case WRITE:
		return write_with(node,
				  fill(lane->buf, lane->len, lane->operand),
				  lane->len, at, key, lane,
				  FI_DELIVERY_COMPLETE |
					  (random_below(50) ? 0 : FI_FENCE));
	case READ:
		return read_with(node, lane->buf, lane->len, at, key, lane, 0);
	default:
		return fi_fetch_atomic(node->ep, &lane->operand, 1, NULL,
				       &lane->fetched, NULL, node->peer,
				       at + WORD, key, FI_UINT64, FI_SUM, lane);
	}
}

static void finish(struct side *side, struct lane *lane)
{
	if (lane->action == SEND) {
		lane->messages++;
	} else if (lane->action == WRITE) {
		lane->written = lane->operand;
		lane->written_len = lane->len;
	} else if (lane->action == READ) {
		check_pattern(lane->buf, lane->len, lane->written);
	} else {
		check_eq(lane->fetched, lane->sum);
		lane->sum += lane->operand;
	}
	side->open_lanes -= lane->done++ == STEPS;
}

static void received(struct side *side, struct lane *lane,
		     const struct fi_cq_err_entry *entry)
{
	check_eq(entry->tag, lane->number);
	check_eq(entry->len, entry->data >> 1);
	check_pattern(lane->buf, entry->len, message_id(lane));
	lane->messages++;
	if (entry->data & 1) {
		lane->done = STEPS + 1;
		side->open_lanes--;
	}
}

static void post_somewhere(struct side *side)
{
	bool sending = random_below(2);
	struct lane *lane =
		&(sending ? side->out : side->in)[random_below(LANES)];
	ssize_t ret;

	if (lane->busy || lane->done > STEPS)
		return;
	ret = sending ? start(side, lane) :
			fi_trecv(side->node->ep, lane->buf, LANE_SIZE, NULL,
				 side->node->peer, lane->number, 0, lane);
	if (ret != -FI_EAGAIN)
		check_ok(ret);
	lane->busy = !ret;
}

static bool step(struct side *side)
{
	struct fi_cq_err_entry entry;
	struct lane *lane;

	for (size_t tries = random_below(LANES); tries; tries--)
		post_somewhere(side);
	if (!poll_entry(side->node->tx_cq, &entry, NULL))
		return false;
	check_ok(entry.err);
	lane = entry.op_context;
	check(lane->busy);
	lane->busy = false;
	if (entry.flags & FI_RECV)
		received(side, lane, &entry);
	else
		finish(side, lane);
	return true;
}

static char *lane_buffer(struct node *node)
{
	return random_below(2) ?
		       scratch(LANE_SIZE) :
		       region_open(node, MEMORY_MAPPED, LANE_SIZE, 0)->buf;
}

static void run_side(struct channel *channel, void *opts)
{
	struct side side = {.node = node_open(opts), .open_lanes = 2 * LANES};

	node_connect(side.node, channel);
	for (enum memory memory = MEMORY_HEAP; memory <= MEMORY_MAPPED;
	     memory++)
		side.keys[memory] = channel_swap(
			channel, region_open(side.node, memory,
					     LANES * LANE_SIZE, REMOTE_ACCESS)
					 ->key);
	for (size_t i = 0; i < LANES; i++) {
		side.out[i] = (struct lane){.number = i,
					    .buf = lane_buffer(side.node)};
		side.in[i] = (struct lane){.number = i,
					   .buf = lane_buffer(side.node)};
	}
	while (side.open_lanes)
		wait_until(step(&side));
	channel_barrier(channel);
	check(node_close(side.node).link > 0);
}

static void run_traffic(struct node_opts *opts)
{
	opts->one_cq = true;
	run_side(child_start(run_side, opts), opts);
}

Test(traffic, with_the_defaults)
{
	run_traffic(OPTS(0));
}

Test(traffic, as_mpich_opens_it)
{
	run_traffic(OPTS(.threading = FI_THREAD_DOMAIN,
			 .tx_flags = FI_DELIVERY_COMPLETE));
}

Test(traffic, by_frames_alone_through_a_tiny_cq)
{
	path_also_disable("mte,cma,roce");
	run_traffic(OPTS(.cq_size = 2));
}

Test(traffic, with_automatic_progress)
{
	run_traffic(OPTS(.progress = FI_PROGRESS_AUTO, .counters = true));
}
