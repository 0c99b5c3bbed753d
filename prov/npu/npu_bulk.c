/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Large messages between host buffers on one host. Which way is fastest depends
 * on the caches that the two cores share, on what the program did with the
 * buffers, and on whether the sender is polling. All that changes as a job
 * runs, so the receiver takes a peer's messages in turn and times them.
 * No way waits for a sender that is busy elsewhere.
 */
#include "npu_bulk.h"
#include "ctl/claim.h"
#include "util/system.h"

/* A sender that is polling answers well within this. */
#define SILENCE_NS (5 * NPU_US)
/* Between pieces, the receiver looks whether the sender is back. */
#define ASSIST_PIECE (512 * NPU_KIB)
/* The sender starts later, by about the time it takes to copy this much. */
#define HEAD_START (4 * NPU_KIB)
/* Larger shares would only keep a closing receiver waiting longer. */
#define SHARE_MAX	  (256 * NPU_MIB)
#define SHARE_PATIENCE_MS 5000
/* Of a run of pulls. The rest need no clock and no operation. */
#define TIMED_ONE_IN 8
/* Beyond this, an operation costs nothing beside the copy. */
#define AT_ONCE_MAX (4 * NPU_MIB)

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

static _Atomic uint64_t *claim_of(const struct npu_op *op)
{
	return &op->peer->ep->links.port.shared->claim;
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
	int ret = npu_rendezvous_fetch_until(op, op->rx.own_share);
	enum npu_claim_state state;

	if (ret)
		return ret;
	state = npu_claim_settle(claim_of(op));
	if (state == NPU_CLAIM_TAKEN)
		return -FI_EAGAIN;
	op->peer->ep->sharing = NULL;
	op->rx.was_shared = state == NPU_CLAIM_DONE;
	if (op->rx.was_shared && op->done == op->rx.own_share)
		op->done = op->len;
	op->step = step_pull;
	return step_pull(op);
}

/* An endpoint has one claim, which is enough to keep its core busy. */
static bool offer_share(struct npu_op *op)
{
	struct npu_peer *peer = op->peer;
	struct npu_ready_to_send share;
	char *start = op->buf.iov[0].iov_base;

	if (peer->ep->sharing || op->buf.count != 1 ||
	    op->len <= NPU_EAGER_SIZE)
		return false;
	share.len = npu_min((op->len - HEAD_START) / 2, SHARE_MAX);
	op->rx.own_share = npu_align_up((uintptr_t) start + op->len - share.len,
					4 * NPU_KIB) -
			   (uintptr_t) start;
	share.len = op->len - op->rx.own_share;
	if (!npu_source_describe_to_cpu(&peer->memory, op->buf.desc, start,
					op->len, &share.source))
		return false;
	share.id = npu_claim_offer(claim_of(op));
	peer->ep->sharing = op;
	/* If the link is full, the share is withdrawn like any that is not
	 * taken. */
	npu_peer_send(
		peer,
		npu_frame_word(NPU_SHARE, 0, npu_ready_to_send_size(&share)),
		op->peer_id, op->rx.own_share, &share);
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
	if (op->rx.way == RELAY)
		npu_rendezvous_ask(op, 0);
}

/*
 * Asks early for the message behind a relay that has been first since then, so
 * that the sender never pauses. The two overlap, so they are timed together.
 */
static void look_ahead(struct npu_op *op, uint64_t since)
{
	struct npu_op *next =
		container_of(op->queued.next, struct npu_op, queued);

	if (op->queued.next == &op->peer->queues[NPU_Q_BULK] ||
	    next->step != step_choose)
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

static int step_begin(struct npu_op *op)
{
	uint64_t now = npu_now_ns();

	if (!op->rx.began) {
		op->rx.began = now;
		op->rx.timed_len = op->len;
	}
	if (op->rx.way == RELAY) {
		op->peer->quiet_since = now;
		op->step = step_assist;
		look_ahead(op, now);
	} else {
		op->step = op->rx.way == SHARE && offer_share(op) ? step_share :
								    step_pull;
	}
	return op->step(op);
}

static int step_choose(struct npu_op *op)
{
	choose(op);
	return step_begin(op);
}

/* If it gives up half way, the long way does it all again. */
bool npu_bulk_at_once(struct npu_peer *peer, const struct npu_frame *frame,
		      const void *payload)
{
	struct npu_ready_to_send ready;
	struct npu_recv *recv;

	memcpy(&ready, payload,
	       offsetof(struct npu_ready_to_send, source.token));
	if (ready.source.kind != NPU_SOURCE_ADDRESS ||
	    ready.len > AT_ONCE_MAX || peer->error ||
	    !npu_list_empty(&peer->queues[NPU_Q_BULK]) ||
	    !npu_list_empty(&peer->queues[NPU_Q_REPLY]))
		return false;
	recv = npu_recv_find_plain(peer, frame, ready.len);
	if (!recv ||
	    !npu_chooser_repeat(chooser_for(peer, &ready.source, ready.len),
				PULL, TIMED_ONE_IN) ||
	    !npu_source_pull(&peer->memory, &ready.source,
			     recv->buf.iov[0].iov_base, ready.len) ||
	    npu_peer_send(peer, npu_frame_word(NPU_FINISH, 0, 0), ready.id, 0,
			  NULL))
		return false;
	peer->memory.bytes[ready.source.path] += ready.len;
	npu_recv_end_plain(peer, recv, frame, ready.len);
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
	npu_chooser_note(
		chooser_of(op), op->rx.way,
		npu_max(least_cost(op), (now - op->rx.began) * 16 * NPU_KIB /
						op->rx.timed_len));
	/* Its data may be right behind, and fill it before it takes a step. */
	if (!npu_list_empty(queue) && next->takes_data)
		look_ahead(next, now);
}

void npu_bulk_stop(struct npu_op *op)
{
	struct npu_peer *peer = op->peer;
	unsigned int tries = 0;
	uint64_t deadline;

	if (npu_likely(peer->ep->sharing != op))
		return;
	peer->ep->sharing = NULL;
	deadline = npu_deadline(SHARE_PATIENCE_MS);
	while (npu_claim_settle(claim_of(op)) == NPU_CLAIM_TAKEN &&
	       (peer->memory.board ? npu_hybm_peer_is_alive(&peer->memory) :
				     !peer->error)) {
		if (!npu_ms_until(deadline)) {
			NPU_WARN(FI_LOG_EP_DATA,
				 "%s stopped while writing to the receive "
				 "buffer at %p, and may still change it\n",
				 npu_addr_text(&peer->memory.base.addr).str,
				 op->buf.iov[0].iov_base);
			return;
		}
		npu_backoff(&tries);
	}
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
	npu_source_fill(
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
