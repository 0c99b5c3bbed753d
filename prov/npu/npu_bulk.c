/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Large messages between host buffers on one host. Which way is fastest depends
 * on the caches that the two cores share, on what the program did with the
 * buffers, and on whether the sender is polling. All that changes as a job
 * runs, so the receiver takes a peer's messages in turn and times them.
 * No way waits for a sender that is busy elsewhere.
 */
#include "npu_bulk.h"
#include "npu_share.h"
#include "util/system.h"

/* A sender that is polling answers well within this. */
#define SILENCE_NS (5 * NPU_US)
/* Between pieces, the receiver looks whether the sender is back. */
#define ASSIST_PIECE (512 * NPU_KIB)
/* Beyond this, an operation costs nothing beside the copy. */
#define AT_ONCE_MAX (4 * NPU_MIB)
/* The same for the system call, which shorter pulls share. */
#define TOGETHER_MAX (512 * NPU_KIB)
/* A relay shows its speed only once a lap has warmed the caches. */
#define RELAY_TRIAL (3 * NPU_MIB)

enum way {
	SHARE, /* each copies half, straight between the two buffers */
	PULL, /* the receiver copies it all */
	RELAY, /* the sender copies into the link as the receiver copies out */
	WAYS
};

_Static_assert(WAYS <= NPU_CHOOSER_WAYS, "the chooser knows every way");

static struct npu_chooser *
chooser_for(struct npu_peer *peer, const struct npu_source *source, size_t len)
{
	size_t size_class = (len > 48 * NPU_KIB) + (len > 256 * NPU_KIB);

	return &peer->bulk_ways[source->kind == NPU_SOURCE_SLICE][size_class];
}

static struct npu_chooser *chooser_of(const struct npu_op *op)
{
	return chooser_for(op->peer, &op->rx.source, op->len);
}

static int step_pull(struct npu_op *op)
{
	int ret = npu_rendezvous_fetch_until(op, op->len);

	if (!ret)
		npu_op_await_job(op, NPU_Q_DIRECT, npu_rendezvous_fetched);
	return ret;
}

static int step_share(struct npu_op *op)
{
	int ret = npu_rendezvous_fetch_until(op, op->own_share);

	if (!ret)
		ret = npu_share_settle(op, true);
	if (ret < 0)
		return ret;
	op->rx.was_shared = ret;
	op->step = step_pull;
	return step_pull(op);
}

static bool offer_share(struct npu_op *op)
{
	struct npu_ready_to_send share;

	if (!npu_share_offer(op, &share))
		return false;
	npu_peer_send(
		op->peer,
		npu_frame_word(NPU_SHARE, 0, npu_ready_to_send_size(&share)),
		op->peer_id, op->own_share, &share);
	return true;
}

static int step_choose(struct npu_op *op);
static int step_begin(struct npu_op *op);

/* If the sender cannot be asked to relay, step_assist fetches it all. */
static void choose(struct npu_op *op)
{
	/* One copy of mapped memory always beats two. */
	unsigned int ways =
		op->rx.source.kind == NPU_SOURCE_SLICE ? RELAY : WAYS;

	op->rx.way = npu_chooser_pick(chooser_of(op), ways);
	op->rx.was_shared = false;
	op->step = step_begin;
	if (op->rx.way != RELAY)
		return;
	npu_chooser_lengthen_trial(chooser_of(op), RELAY_TRIAL / op->len);
	npu_rendezvous_ask(op, 0);
}

static struct npu_op *next_to_choose(const struct npu_op *op)
{
	struct npu_op *next =
		container_of(op->queued.next, struct npu_op, queued);

	return op->queued.next != &op->peer->queues[NPU_Q_BULK] &&
			       next->step == step_choose ?
		       next :
		       NULL;
}

/*
 * Asks early for the message behind a relay that has been first since then, so
 * that the sender never pauses. The two overlap, so they are timed together.
 */
static void look_ahead(struct npu_op *op, uint64_t since)
{
	struct npu_op *next = next_to_choose(op);

	if (!next)
		return;
	choose(next);
	if (next->rx.way == RELAY) {
		next->rx.began = since;
		next->rx.timed_len = op->len + next->len;
	}
}

/* Fetches from the far end what a silent sender does not push. */
static int step_assist(struct npu_op *op)
{
	size_t end = op->len - op->fetched,
	       len = npu_min(end - op->done, ASSIST_PIECE), done = 0;
	struct npu_peer *peer = op->peer;
	uint64_t now = npu_now_ns();
	ssize_t ret;

	if (!peer->quiet_since)
		peer->quiet_since = now;
	if (now - peer->quiet_since < SILENCE_NS)
		return -FI_EAGAIN;
	for (; done < len; done += (size_t) ret) {
		ret = npu_rendezvous_fetch(op, end - len + done, len - done);
		if (ret == -FI_EAGAIN)
			return -FI_EAGAIN;
		if (ret < 0) {
			npu_op_park(op);
			return 0;
		}
	}
	op->fetched += len;
	if (op->done + op->fetched < op->len)
		return -FI_EAGAIN;
	npu_stream_check_filled(op);
	return 0;
}

/* Until the peer's next turn in progress, which is after the links' poll. */
static void expect_more(struct npu_peer *peer)
{
	peer->has_just_pulled = true;
	npu_peer_mark_busy(peer);
}

static bool add_pull(struct npu_pulls *pulls, const struct npu_op *op)
{
	return op->buf.count == 1 && pulls->len + op->len <= TOGETHER_MAX &&
	       npu_pulls_add(pulls, &op->peer->memory, &op->rx.source,
			     op->buf.iov[0].iov_base, op->len);
}

/* Pulls the like messages behind it in the same call. If that fails, each is
 * left to try for itself. */
static void pull_together(struct npu_op *first)
{
	struct npu_chooser *chooser = chooser_of(first);
	struct npu_op *op = first;
	struct npu_pulls pulls;

	npu_pulls_init(&pulls);
	while (op && chooser_of(op) == chooser && add_pull(&pulls, op))
		op = next_to_choose(op);
	if (pulls.count < 2 || !npu_pulls_run(&pulls, &first->peer->memory))
		return;
	first->rx.timed_len = pulls.len;
	npu_chooser_count(chooser, (unsigned int) pulls.count - 1);
	for (op = first; pulls.count--; op = next_to_choose(op)) {
		op->done = op->len;
		op->step = step_pull;
	}
}

static int step_begin(struct npu_op *op)
{
	uint64_t now;

	/* The rest of its burst may be right behind. */
	if (op->rx.way == PULL && op->peer->has_just_pulled)
		return -FI_EAGAIN;
	now = npu_now_ns();
	if (!op->rx.began) {
		op->rx.began = now;
		op->rx.timed_len = op->len;
	}
	if (op->rx.way == RELAY) {
		op->peer->quiet_since = now;
		op->step = step_assist;
		look_ahead(op, now);
	} else if (op->rx.way == SHARE && offer_share(op)) {
		op->step = step_share;
	} else {
		op->step = step_pull;
		if (op->rx.way == PULL) {
			pull_together(op);
			expect_more(op->peer);
		}
	}
	return op->step(op);
}

static int step_choose(struct npu_op *op)
{
	choose(op);
	return step_begin(op);
}

bool npu_bulk_may_fetch(struct npu_peer *peer)
{
	struct npu_pool *ops = &peer->ep->ops;
	struct npu_op *spare;

	if (peer->error || !peer->tx || !peer->memory.ctlseg ||
	    !npu_hybm_peer_is_alive(&peer->memory))
		return false;
	if (npu_likely(npu_pool_next_id(ops)))
		return true;
	spare = npu_pool_get(ops);
	if (spare)
		npu_pool_put(ops, spare);
	return spare;
}

bool npu_bulk_fetch(struct npu_peer *peer, const struct npu_recv *recv,
		    const struct npu_ready_to_send *ready)
{
	struct npu_pulls pulls;

	npu_pulls_init(&pulls);
	return npu_pulls_add(&pulls, &peer->memory, &ready->source,
			     recv->buf.iov[0].iov_base, ready->len) &&
	       npu_pulls_run(&pulls, &peer->memory);
}

static bool pull(struct npu_peer *peer, struct npu_recv *recv,
		 const struct npu_frame *frame,
		 const struct npu_ready_to_send *ready)
{
	if (!npu_bulk_fetch(peer, recv, ready) || !npu_bulk_finish(peer, ready))
		return false;
	npu_recv_end_plain(peer, recv, frame, ready->len);
	return true;
}

/* The chooser's pick stands only if it was a pull, and that worked. */
static NPU_NOINLINE bool pull_if_picked(struct npu_peer *peer,
					struct npu_recv *recv,
					const struct npu_frame *frame,
					const struct npu_ready_to_send *ready,
					struct npu_chooser *chooser)
{
	struct npu_chooser after = *chooser;
	uint64_t began;

	if (npu_chooser_pick(&after, WAYS) != PULL)
		return false;
	began = npu_now_ns();
	if (!pull(peer, recv, frame, ready))
		return false;
	*chooser = after;
	npu_chooser_note(chooser, PULL,
			 npu_bulk_cost(began, npu_now_ns(), ready->len));
	return true;
}

/* If it gives up half way, the long way takes the same receive and does it all
 * again. */
bool npu_bulk_at_once(struct npu_peer *peer, const struct npu_frame *frame,
		      const void *payload)
{
	struct npu_ready_to_send ready;
	struct npu_chooser *chooser;
	struct npu_recv *recv;

	memcpy(&ready, payload,
	       offsetof(struct npu_ready_to_send, source.rkey));
	if (ready.source.kind != NPU_SOURCE_ADDRESS ||
	    ready.len > AT_ONCE_MAX || peer->has_just_pulled ||
	    !npu_list_empty(&peer->queues[NPU_Q_BULK]) ||
	    !npu_list_empty(&peer->queues[NPU_Q_REPLY]))
		return false;
	recv = npu_recv_find_plain(peer, frame, ready.len);
	if (!recv || !npu_bulk_may_fetch(peer))
		return false;
	chooser = chooser_for(peer, &ready.source, ready.len);
	if (npu_chooser_repeat(chooser, PULL, NPU_BULK_TIMED_ONE_IN) ?
		    !pull(peer, recv, frame, &ready) :
		    !pull_if_picked(peer, recv, frame, &ready, chooser))
		return false;
	expect_more(peer);
	return true;
}

void npu_bulk_start(struct npu_op *op)
{
	npu_op_queue(op, NPU_Q_BULK, step_choose);
}

/* Without the sender, the other ways are a pull and some waste, whatever a
 * lucky timing says. */
static uint64_t least_cost(const struct npu_op *op)
{
	uint64_t pull = chooser_of(op)->costs[PULL];
	bool was_helped =
		op->rx.way == RELAY ? op->fetched < op->len : op->rx.was_shared;

	return op->rx.way == PULL || was_helped ? 0 : pull + pull / 32;
}

void npu_bulk_done(struct npu_op *op)
{
	struct npu_list *queue = &op->peer->queues[NPU_Q_BULK];
	struct npu_op *next = npu_list_first(queue, struct npu_op, queued);
	uint64_t now;

	if (!op->rx.began)
		return;
	now = npu_now_ns();
	if (op->rx.way == RELAY && least_cost(op))
		npu_chooser_shorten_trial(chooser_of(op));
	npu_chooser_note(
		chooser_of(op), op->rx.way,
		npu_max(least_cost(op),
			npu_bulk_cost(op->rx.began, now, op->rx.timed_len)));
	/* Its data may be right behind, and fill it before it takes a step. */
	if (!npu_list_empty(queue) && next->takes_data)
		look_ahead(next, now);
}

int npu_on_share(struct npu_peer *peer, const struct npu_frame *frame,
		 const void *payload)
{
	struct npu_op *op = npu_op_find(peer, frame->tag);
	struct npu_ready_to_send share;

	if (!npu_ready_to_send_is_valid(frame, payload))
		return -EPROTO;
	if (!op)
		return 0;
	memcpy(&share, payload, frame->len);
	if (op->class != &npu_rendezvous_send_class || !op->started ||
	    op->buf.count != 1 || op->buf.on_device ||
	    !npu_range_fits(frame->data, share.len, op->len))
		return -EPROTO;
	npu_source_copy_share(
		&peer->memory, &share.source, share.id,
		&(struct npu_move){.kind = NPU_MOVE_PUT,
				   .offset = frame->data,
				   .len = share.len,
				   .total = frame->data + share.len,
				   .buf = (char *) op->buf.iov[0].iov_base +
					  frame->data,
				   .memory = NPU_MEM_HOST});
	return 0;
}
