/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "proto/split.h"
#include "ctl/handoff.h"
#include "util/chooser.h"
#include "util/memcheck.h"
#include "util/system.h"

/* The peer starts later, by about the time it takes to copy this much. */
#define HEAD_START (4 * NPU_KIB)
/* Beyond this, the border between the halves moves until they take equally
 * long. In a shorter copy, the cache misses would cost more than that saves. */
#define LEAN_FROM  (128 * NPU_KIB)
#define LEAN_PARTS 512 /* it moves by one at a time */
#define LEAN_MAX   (LEAN_PARTS / 8)
/* A peer that is polling answers well within this. */
#define SILENCE_NS (5 * NPU_US)
/* After this much, the owner looks whether a silent peer is back. */
#define SILENT_PIECE (512 * NPU_KIB)
/* Beyond this, a system call costs nothing beside the copy. */
#define BATCH_MAX (512 * NPU_KIB)
/* A relay shows its speed only once a lap of the link has warmed the caches. */
#define RELAY_TRIAL (3 * NPU_MIB)

/* How the peer helps. */
enum way {
	SHARE, /* it copies half, straight between the two buffers */
	ALONE, /* it does not */
	RELAY, /* it copies into the link as the owner copies out */
	WAYS
};

_Static_assert(WAYS <= NPU_CHOOSER_WAYS, "the chooser knows every way");

/* The ways that are worth trying. One copy of mapped memory always beats two,
 * and a peer that has a copy of its own to make has no half to spare. */
static const struct {
	uint8_t first, last;
} ways_of[NPU_SPLIT_KINDS] = {
	[NPU_SPLIT_MESSAGE] = {SHARE, RELAY},
	[NPU_SPLIT_CROSSING_MESSAGE] = {ALONE, RELAY},
	[NPU_SPLIT_MAPPED_MESSAGE] = {SHARE, ALONE},
	[NPU_SPLIT_READ] = {SHARE, ALONE},
	[NPU_SPLIT_MAPPED_READ] = {SHARE, ALONE},
	[NPU_SPLIT_WRITE] = {SHARE, ALONE},
	[NPU_SPLIT_MAPPED_WRITE] = {SHARE, ALONE},
};

struct conn_state {
	struct npu_chooser choosers[NPU_SPLIT_KINDS][3]; /* and by size */
	/* The parts that the peer copies beyond its half. */
	int8_t leans[NPU_SPLIT_KINDS];
	unsigned int announced; /* our sends that the peer has yet to end */
	uint64_t next_turn; /* before which no message begins to move */
};

/* One handoff is enough to keep a worker's core busy. */
struct worker_state {
	struct npu_split *offerer;
};

struct npu_protocol npu_split_protocol = {
	.conn_size = sizeof(struct conn_state),
	.worker_size = sizeof(struct worker_state),
};

static struct npu_split *split_of(struct npu_request *req)
{
	return container_of(req, struct npu_split, transfer.req);
}

static struct npu_split **offerer_of(const struct npu_conn *conn)
{
	struct worker_state *state =
		npu_worker_state(conn->worker, &npu_split_protocol);

	return &state->offerer;
}

static _Atomic uint64_t *handoff_of(const struct npu_conn *conn)
{
	return &conn->worker->links.ep.shared->handoff;
}

static int8_t *lean_of(const struct npu_split *split)
{
	struct conn_state *state =
		npu_conn_state(split->transfer.req.conn, &npu_split_protocol);

	return &state->leans[split->kind];
}

/* The kernel writes to another process more slowly than it reads from one, and
 * cores differ in their caches and their way to memory. */
static void lean_on_the_faster(const struct npu_split *split)
{
	int8_t *lean = lean_of(split);

	if (split->has_waited && *lean > -LEAN_MAX)
		--*lean;
	else if (!split->has_waited && *lean < LEAN_MAX)
		++*lean;
}

static void begin_piece(struct npu_split *split, size_t front)
{
	split->front = front;
	split->copied = 0;
}

/* Copies from the front of the piece to the tail, which then includes it. */
static int copy_piece(struct npu_split *split)
{
	struct npu_transfer *transfer = &split->transfer;
	size_t end = transfer->len - transfer->tail;
	ssize_t ret;

	for (size_t at; (at = split->front + split->copied) < end;
	     split->copied += (size_t) ret) {
		ret = split->ops->copy(split, at, end - at);
		if (ret < 0)
			return (int) ret;
	}
	transfer->tail = transfer->len - split->front;
	return 0;
}

/* Takes back the offer, unless the peer has taken it up. */
static int step_settle(struct npu_request *req)
{
	enum npu_handoff_state state =
		npu_handoff_settle(handoff_of(req->conn));
	struct npu_split *split = split_of(req);

	if (state == NPU_HANDOFF_TAKEN) {
		split->has_waited = true;
		return -FI_EAGAIN;
	}
	*offerer_of(req->conn) = NULL;
	split->was_helped = state == NPU_HANDOFF_DONE;
	if (split->was_helped) {
		if (split->transfer.len > LEAN_FROM)
			lean_on_the_faster(split);
		split->transfer.done = split->front;
		if (split->kind < NPU_SPLIT_WRITE)
			npu_mark_initialized(
				split->transfer.buf.iov[0].iov_base,
				split->front);
	}
	return npu_request_go_on(req, split->ops->finish);
}

/* Whatever stops the copy here stops the finish too, which deals with it. */
static int step_share(struct npu_request *req)
{
	return copy_piece(split_of(req)) == -FI_EAGAIN ?
		       -FI_EAGAIN :
		       npu_request_go_on(req, step_settle);
}

static npu_step *offer_front(struct npu_split *split)
{
	struct npu_transfer *transfer = &split->transfer;
	struct npu_conn *conn = transfer->req.conn;
	uintptr_t start = (uintptr_t) transfer->buf.iov[0].iov_base;
	struct npu_rts offer;

	/* Only the peer's control segment tells npu_split_stop of its death. */
	if (*offerer_of(conn) || transfer->buf.count != 1 ||
	    transfer->len <= NPU_EAGER_SIZE ||
	    npu_hybm_peer_attach(&conn->memory) || !conn->memory.ctlseg ||
	    !npu_source_describe_to_cpu(&conn->memory, transfer->buf.desc,
					(void *) start, transfer->len,
					&offer.source))
		return split->ops->finish;
	offer.len = (transfer->len - HEAD_START) / 2;
	if (transfer->len > LEAN_FROM)
		offer.len += (ssize_t) (transfer->len / LEAN_PARTS) *
			     *lean_of(split);
	offer.len -= (start + offer.len) % (4 * NPU_KIB);
	offer.id = npu_handoff_offer(handoff_of(conn));
	begin_piece(split, offer.len);
	*offerer_of(conn) = split;
	return split->ops->offer(split, &offer) ? step_share : step_settle;
}

/* Copies what a silent peer does not send. */
static int step_relay(struct npu_request *req)
{
	struct npu_split *split = split_of(req);
	struct npu_transfer *transfer = &split->transfer;
	size_t end = transfer->len - transfer->tail;
	uint64_t now = npu_now_ns();
	int ret;

	if (split->data_frames != req->conn->data_frames) {
		split->data_frames = req->conn->data_frames;
		split->quiet_since = now;
	}
	if (now - split->quiet_since < SILENCE_NS)
		return -FI_EAGAIN;
	begin_piece(split, end - npu_min(end - transfer->done, SILENT_PIECE));
	ret = copy_piece(split);
	if (ret == -FI_EAGAIN || (!ret && split->front > transfer->done))
		return -FI_EAGAIN;
	if (ret)
		npu_request_park(req);
	else
		npu_transfer_check_filled(transfer);
	return 0;
}

static npu_step step_choose, step_begin;

static enum npu_split_kind kind_now(const struct npu_split *split)
{
	struct conn_state *state =
		npu_conn_state(split->transfer.req.conn, &npu_split_protocol);

	return split->kind == NPU_SPLIT_MESSAGE && state->announced ?
		       NPU_SPLIT_CROSSING_MESSAGE :
		       split->kind;
}

static struct npu_chooser *chooser_for(const struct npu_split *split)
{
	struct conn_state *state =
		npu_conn_state(split->transfer.req.conn, &npu_split_protocol);
	size_t len = split->transfer.len;

	return &state->choosers[kind_now(split)]
			       [(len > 48 * NPU_KIB) + (len > 256 * NPU_KIB)];
}

static void choose(struct npu_split *split)
{
	unsigned int first;

	split->kind = (uint8_t) kind_now(split);
	split->chooser = chooser_for(split);
	first = ways_of[split->kind].first;
	split->way =
		(uint8_t) (first + npu_chooser_pick(split->chooser,
						    ways_of[split->kind].last +
							    1 - first));
	split->transfer.req.step = step_begin;
	if (split->way != RELAY)
		return;
	npu_chooser_lengthen_trial(split->chooser,
				   RELAY_TRIAL / split->transfer.len);
	split->ops->ask_for_frames(split);
}

/* The one behind it in the queue, if that has yet to choose. */
static struct npu_split *next_to_choose(const struct npu_split *split)
{
	const struct npu_request *req = &split->transfer.req;
	struct npu_request *next =
		container_of(req->queued.next, struct npu_request, queued);

	return req->queued.next != &req->conn->queues[NPU_Q_COPY] &&
			       next->step == step_choose ?
		       split_of(next) :
		       NULL;
}

/*
 * Asks early for the one behind a relay that has been first since then, so that
 * the peer never pauses. The two overlap, so they are timed together.
 */
static void look_ahead(struct npu_split *split, uint64_t since)
{
	struct npu_split *next = next_to_choose(split);

	if (!next)
		return;
	choose(next);
	if (next->way == RELAY) {
		next->began = since;
		next->timed_len = split->transfer.len + next->transfer.len;
	}
}

static bool add_to_batch(struct npu_pulls *pulls, struct npu_split *split)
{
	struct npu_transfer *transfer = &split->transfer;

	return transfer->buf.count == 1 &&
	       pulls->len + transfer->len <= BATCH_MAX &&
	       npu_pulls_add(pulls, &transfer->req.conn->memory,
			     split->ops->source(split),
			     transfer->buf.iov[0].iov_base, transfer->len);
}

/* Pulls it and the like ones behind it in one system call. If that fails, each
 * is left to try for itself. */
static void pull_batch(struct npu_split *first)
{
	struct npu_conn *conn = first->transfer.req.conn;
	struct npu_split *split = first;
	struct npu_pulls pulls;

	npu_pulls_init(&pulls);
	while (split && chooser_for(split) == first->chooser &&
	       add_to_batch(&pulls, split))
		split = next_to_choose(split);
	if (!pulls.count || !npu_pulls_run(&pulls, &conn->memory))
		return;
	first->timed_len = pulls.len;
	npu_chooser_count(first->chooser, (unsigned int) pulls.count - 1);
	for (split = first; pulls.count--; split = next_to_choose(split)) {
		split->transfer.done = split->transfer.len;
		split->transfer.req.step = split->ops->finish;
	}
}

static int step_begin(struct npu_request *req)
{
	struct npu_split *split = split_of(req);
	uint64_t now = npu_now_ns();

	if (!split->began) {
		split->began = now;
		split->timed_len = split->transfer.len;
	}
	if (split->way == SHARE)
		return npu_request_go_on(req, offer_front(split));
	if (split->way == RELAY) {
		split->quiet_since = now;
		split->data_frames = req->conn->data_frames;
		look_ahead(split, now);
		return npu_request_go_on(req, step_relay);
	}
	if (split->ops->source)
		pull_batch(split);
	return npu_request_go_on(req, split->ops->finish);
}

static int step_choose(struct npu_request *req)
{
	struct conn_state *state =
		npu_conn_state(req->conn, &npu_split_protocol);

	if (req->conn->turns < state->next_turn)
		return -FI_EAGAIN;
	choose(split_of(req));
	return step_begin(req);
}

void npu_split_start(struct npu_split *split, const struct npu_split_ops *ops,
		     enum npu_split_kind kind)
{
	struct npu_request *req = &split->transfer.req;
	struct conn_state *state =
		npu_conn_state(req->conn, &npu_split_protocol);

	npu_assert(split->transfer.len && !split->transfer.done &&
		   !split->transfer.tail);
	/* The rest of a burst may be right behind a message, or the caller may
	 * be about to send one that the peer could copy meanwhile. */
	if (ops->source && npu_list_empty(&req->conn->queues[NPU_Q_COPY]))
		state->next_turn = req->conn->turns + 1;
	split->chooser = NULL;
	split->ops = ops;
	split->kind = (uint8_t) kind;
	split->was_helped = split->has_waited = false;
	split->began = 0;
	split->copied = 0;
	npu_request_queue(req, NPU_Q_COPY, step_choose);
}

void npu_split_count_send(struct npu_conn *conn, int change)
{
	struct conn_state *state = npu_conn_state(conn, &npu_split_protocol);

	state->announced += (unsigned int) change;
}

void npu_split_done(struct npu_split *split)
{
	struct npu_list *queue = &split->transfer.req.conn->queues[NPU_Q_COPY];
	struct npu_request *next =
		npu_list_first(queue, struct npu_request, queued);
	struct npu_chooser *chooser = split->chooser;
	uint64_t now, cost, alone;

	if (!chooser || !split->began)
		return;
	now = npu_now_ns();
	cost = (now - split->began) * 16 * NPU_KIB / split->timed_len;
	if (split->way == RELAY)
		split->was_helped = split->transfer.tail < split->transfer.len;
	/* The peer's part puts off its own message, mostly unseen by us. */
	if (split->way == RELAY && split->kind == NPU_SPLIT_CROSSING_MESSAGE)
		cost += cost / 2;
	/* Without the peer, another way is the same copy and some waste,
	 * whatever a lucky timing says. */
	if (split->way != ALONE && !split->was_helped) {
		alone = chooser->costs[ALONE - ways_of[split->kind].first];
		cost = npu_max(cost, alone + alone / 32);
		if (split->way == RELAY && alone)
			npu_chooser_shorten_trial(chooser);
	}
	npu_chooser_note(chooser, split->way - ways_of[split->kind].first,
			 cost);
	/* Its data may be right behind, and fill it before it takes a step. */
	if (!npu_list_empty(queue) && split_of(next)->transfer.filled)
		look_ahead(split_of(next), now);
}

void npu_split_stop(struct npu_request *req)
{
	const struct npu_hybm_peer *peer = &req->conn->memory;
	struct npu_copy_wait wait = {0};

	if (npu_unlikely(split_of(req)->transfer.stage))
		npu_transfer_stop(req);
	if (npu_likely(*offerer_of(req->conn) != split_of(req)))
		return;
	*offerer_of(req->conn) = NULL;
	while (npu_handoff_recall(handoff_of(req->conn)) &&
	       npu_copy_wait_step(&wait, peer->ctlseg, &peer->base.addr,
				  peer->base.pid))
		;
}

bool npu_split_help(struct npu_conn *conn, const struct npu_rts *offer,
		    enum npu_move_kind kind, void *buf, size_t total)
{
	return npu_source_help(&conn->memory, &offer->source, offer->id,
			       &(struct npu_move){.kind = kind,
						  .len = offer->len,
						  .total = total,
						  .buf = buf,
						  .memory = NPU_MEM_HOST});
}
