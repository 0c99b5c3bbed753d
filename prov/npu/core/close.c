/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * How a worker takes leave of its peers. It owes each the messages that it
 * has accepted, the answers to what it has received, and NPU_GOODBYE, by which
 * a close differs from a death. It waits for all peers together, while they
 * live. NPU_GOODBYE alone is not worth that, as a call can stand in for it.
 * Meanwhile it reads and drops what they send, since they may be closing too,
 * and waiting just so.
 */
#include "core/close.h"
#include "core/conn_av.h"
#include "core/progress.h"
#include "core/request.h"
#include "core/stats.h"
#include "hybm/backing.h"
#include "util/system.h"
#include <poll.h>

/* A peer that is reading needs less than this. */
#define TELL_AFTER_MS 100
#define LOG_AFTER_MS  1000
/* A frame from an earlier close of a context may undo a call. */
#define TELL_EVERY_MS 1000
/* For a peer that is owed nothing, and neither reads nor answers a call. */
#define GOODBYE_PATIENCE_MS 2000

static int drop_frame(struct npu_channel *channel,
		      const struct npu_frame *frame, const void *payload)
{
	struct npu_conn *conn = channel->owner;

	if (!conn->tx)
		npu_conn_greeted(channel);
	return 0;
}

static void *place_nowhere(struct npu_channel *channel,
			   const struct npu_frame *frame, size_t *len)
{
	return NULL;
}

static const struct npu_link_sink closing_sink = {
	.accepted = npu_on_accepted,
	.deliver = drop_frame,
	.place = place_nowhere,
	.ended = npu_on_ended,
	.closing = npu_on_closing,
};

/* Its call has returned, but an engine or the link has yet to take it all. */
static bool is_unsent(const struct npu_request *req)
{
	return req->is_owed && (req->state == NPU_REQ_QUEUED ||
				req->state == NPU_REQ_AWAITS_JOB);
}

static void set_aside(struct npu_list *kept, struct npu_request *req)
{
	npu_list_remove(&req->by_conn);
	npu_list_append(kept, &req->by_conn);
}

static bool has_owed_request(struct npu_list *queue)
{
	for (struct npu_list *at = queue->prev; at != queue; at = at->prev) {
		if (container_of(at, struct npu_request, queued)->is_owed)
			return true;
	}
	return false;
}

/* Whatever waits at a fence before a request that is owed is for NPU_Q_SEND
 * too, and the link keeps those in order. */
static void lift_fences(struct npu_conn *conn)
{
	struct npu_list *fenced = &conn->queues[NPU_Q_FENCE];
	struct npu_request *req;

	while (has_owed_request(fenced)) {
		req = npu_list_first(fenced, struct npu_request, queued);
		npu_assert(req->next_queue == NPU_Q_SEND);
		npu_request_queue(req, NPU_Q_SEND, req->next_step);
	}
}

/* Ends every request but those with a frame still to send. Returns whether any
 * are left. */
static bool discard_requests(struct npu_conn *conn)
{
	struct npu_list *queues = conn->queues, kept;
	struct npu_request *req;

	if (!npu_list_empty(&queues[NPU_Q_FENCE]))
		conn->close.has_discarded = true;
	npu_list_init(&kept);
	npu_list_foreach_safe (req, &conn->requests, by_conn) {
		conn->close.has_announced |= req->ops->announces;
		if (is_unsent(req))
			set_aside(&kept, req);
	}
	npu_list_foreach (req, &queues[NPU_Q_REPLY], queued)
		set_aside(&kept, req);
	npu_list_foreach (req, &queues[NPU_Q_SEND], queued)
		set_aside(&kept, req);
	npu_requests_abort(conn, -FI_ECANCELED);
	npu_list_splice(&conn->requests, &kept);
	return !npu_list_empty(&conn->requests);
}

static bool say_goodbye_on(struct npu_channel *channel, uint64_t acks)
{
	const struct npu_conn *conn = channel->owner;

	return npu_channel_finish(
		channel, npu_frame_word(NPU_GOODBYE, NPU_FRAME_AWAITED, 0),
		conn->close.has_discarded, acks);
}

/* The peer may see any channel end first, so it is said on each. The others
 * follow tx, as it is true only once that has settled. */
static bool say_goodbye(struct npu_conn *conn)
{
	struct npu_channel *channel;
	bool is_said = true;

	if (conn->tx) {
		is_said = say_goodbye_on(conn->tx, conn->acks_due);
		if (conn->tx->has_sent_last && conn->acks_due) {
			conn->tx->owed = conn->tx->sent;
			conn->acks_due = 0;
		}
		if (!is_said)
			return false;
	}
	npu_list_foreach (channel, &conn->channels, entry)
		is_said &= say_goodbye_on(channel, 0);
	return is_said;
}

/* Returns whether all has been said. */
static bool pay(struct npu_conn *conn)
{
	return conn->error || (!discard_requests(conn) && say_goodbye(conn));
}

/* Whether a message, an inject or an answer would be lost if we left now. */
static bool is_owed_more(struct npu_conn *conn)
{
	struct npu_channel *tx = conn->tx;
	struct npu_request *req;

	if (!npu_list_empty(&conn->queues[NPU_Q_REPLY]))
		return true;
	npu_list_foreach (req, &conn->requests, by_conn) {
		if (is_unsent(req))
			return true;
	}
	return tx && (conn->acks_due ||
		      (tx->ops->settled && tx->ops->settled(tx) < tx->owed));
}

/*
 * At its limit on unexpected messages the peer would take no more, and might
 * wait for our end in turn. Once it is owed nothing, a last call stands in for
 * NPU_GOODBYE. Returns whether that has been answered.
 */
static bool tell(struct npu_conn *conn, bool is_paid)
{
	bool is_due = is_paid ? !conn->close.is_told_all :
				!npu_ms_until(conn->close.next_tell);
	bool may_miss = conn->close.has_discarded || conn->close.has_announced;
	struct npu_worker *worker = conn->worker;
	int ret;

	if (is_due && !conn->call && npu_call_has_turn(worker->domain->ctl)) {
		conn->call = npu_links_closing_call(&worker->links,
						    npu_conn_addr(conn),
						    is_paid && !may_miss);
		if (conn->call)
			conn->close.next_tell = npu_deadline(TELL_EVERY_MS);
		conn->close.is_told_all = conn->call && is_paid;
	}
	ret = conn->call ? npu_call_poll(conn->call, 0) : -FI_EAGAIN;
	if (ret == -FI_EAGAIN)
		return false;
	npu_call_free(conn->call);
	conn->call = NULL;
	return !ret && conn->close.is_told_all;
}

/* For a peer that has yet to take what it is owed. */
static void press(struct npu_conn *conn, uint64_t waited_ms)
{
	if (waited_ms >= TELL_AFTER_MS)
		tell(conn, false);
	if (waited_ms >= LOG_AFTER_MS && !conn->close.is_logged) {
		NPU_WARN(FI_LOG_EP_CTRL,
			 "fi_close waits for %s to take what was sent to it\n",
			 npu_addr_text(npu_conn_addr(conn)).str);
		conn->close.is_logged = true;
	}
}

/* Returns whether to go on waiting. */
static bool bear_with(struct npu_conn *conn, uint64_t waited_ms)
{
	if (waited_ms < TELL_AFTER_MS)
		return true;
	if (!is_owed_more(conn)) {
		if (!conn->close.deadline)
			conn->close.deadline =
				npu_deadline(GOODBYE_PATIENCE_MS);
		return !tell(conn, true) && npu_ms_until(conn->close.deadline);
	}
	press(conn, waited_ms);
	return true;
}

/* Returns whether it is over. The peer then sees the end at once, whoever else
 * is still waited for. */
static bool take_leave(struct npu_conn *conn, uint64_t waited_ms)
{
	if (!pay(conn) && bear_with(conn, waited_ms))
		return false;
	npu_requests_abort(conn, -FI_ECANCELED);
	npu_conn_drop_channels(conn);
	/* Engines may still be using the buffers. */
	return !conn->request_count;
}

static bool take_leave_of_all(struct npu_worker *worker, uint64_t waited_ms)
{
	struct npu_conn *conn;
	bool is_over = true;

	npu_worker_progress(worker);
	npu_list_foreach_safe (conn, &worker->conns, entry) {
		npu_conn_hold(conn);
		is_over &= take_leave(conn, waited_ms);
		npu_conn_put(conn);
	}
	return is_over;
}

/* A wait in a close. Start it zeroed. */
struct patience {
	uint64_t began;
	uint64_t waited_ms;
	unsigned int tries;
};

/*
 * This thread may be the only one that could read for the process's other
 * workers. They may be among the peers, or be what a peer's own close waits
 * for. Other threads may have to post receives on them.
 */
static void let_others_run(struct npu_worker *worker, struct patience *patience)
{
	if (!patience->began)
		patience->began = npu_now_ns();
	npu_unlock(&worker->lock);
	/* Not at once in other domains, as it holds up their threads. */
	if (patience->waited_ms < TELL_AFTER_MS)
		npu_domain_visit(worker->domain, npu_progress_visitor, NULL);
	else
		npu_domains_visit(npu_progress_visitor, NULL);
	if (patience->waited_ms < LOG_AFTER_MS)
		npu_backoff(&patience->tries);
	else
		poll(NULL, 0, 1);
	patience->waited_ms = (npu_now_ns() - patience->began) / NPU_MS;
	npu_lock(&worker->lock);
}

static void close_conns(struct npu_worker *worker)
{
	struct patience patience = {0};
	struct npu_conn *conn;

	worker->links.sink = &closing_sink;
	npu_foreach_protocol (protocol, close_worker)
		protocol->close_worker(worker);
	npu_list_foreach_safe (conn, &worker->conns, entry) {
		npu_conn_hold(conn);
		lift_fences(conn);
		discard_requests(conn);
		npu_conn_put(conn);
	}
	while (worker->enabled &&
	       !take_leave_of_all(worker, patience.waited_ms))
		let_others_run(worker, &patience);
	/* With everything else gone, the references that are left are the
	 * worker's own. */
	npu_list_foreach_safe (conn, &worker->conns, entry) {
		npu_list_remove(&conn->busy);
		conn->users = 1;
		npu_conn_put(conn);
	}
	npu_hash_destroy(&worker->conns_by_addr);
	npu_slots_free(worker);
}

void npu_worker_close(struct npu_worker *worker)
{
	struct npu_domain *domain = worker->domain;

	if (worker->links.sink == &closing_sink)
		return;
	pthread_mutex_lock(&domain->lock);
	npu_lock(&worker->lock);
	npu_list_remove(&worker->entry);
	pthread_mutex_unlock(&domain->lock);

	worker->closing = true;
	npu_unmet_tell(worker);
	close_conns(worker);
	if (domain->options.stats)
		npu_stats_print(worker);
	worker->enabled = false;
	npu_worker_unbind(worker, FI_TRANSMIT | FI_RECV);
	npu_links_close(&worker->links);
	npu_unlock(&worker->lock);
	npu_hazards_await_endpoint(&domain->hybm->hazards,
				   worker->links.ep.addr.id);
	npu_backings_recall(domain->hybm);
}

static bool has_announced(struct npu_worker *worker)
{
	struct npu_request *req;
	struct npu_conn *conn;

	npu_list_foreach (conn, &worker->conns, entry) {
		npu_list_foreach (req, &conn->requests, by_conn) {
			if (req->ops->announces && req->started)
				return true;
		}
	}
	return false;
}

/* Acknowledgements come by count, so those that await one keep their places. */
static bool may_discard(const struct npu_request *req, uint64_t kinds)
{
	return req->flags & kinds && !is_unsent(req) &&
	       req->state != NPU_REQ_AWAITS_ACK;
}

/* Returns whether a request of those kinds may still touch its buffer. Ending
 * one can end others, so it takes them off the list one by one. */
static bool discard_kinds(struct npu_conn *conn, uint64_t kinds)
{
	struct npu_request *req;
	struct npu_list kept;
	bool has_unsent = false;

	npu_list_init(&kept);
	while (!npu_list_empty(&conn->requests)) {
		req = npu_list_first(&conn->requests, struct npu_request,
				     by_conn);
		has_unsent |= req->flags & kinds && is_unsent(req);
		if (may_discard(req, kinds))
			npu_request_end(req, -FI_ECANCELED);
		else
			set_aside(&kept, req);
	}
	npu_list_splice(&conn->requests, &kept);
	return has_unsent;
}

/* Ended requests are in no list while an engine has their buffers. */
static bool silence(struct npu_worker *worker, uint64_t kinds)
{
	struct npu_request *req;
	bool has_jobs = false;

	for (size_t at = 0; (req = npu_pool_next(&worker->requests, &at));) {
		if (!(req->flags & kinds))
			continue;
		req->callback = NULL;
		has_jobs |= req->job.pending;
	}
	return has_jobs;
}

/* The worker goes on, so the peer's limit on unexpected messages holds again.
 */
static void stop_pressing(struct npu_conn *conn)
{
	if (!conn->close.next_tell)
		return;
	npu_call_free(conn->call);
	conn->call = NULL;
	memset(&conn->close, 0, sizeof(conn->close));
	npu_reply(conn, npu_frame_word(NPU_HELLO, 0, 0), true, 0, NULL);
}

bool npu_worker_discard(struct npu_worker *worker, uint64_t side)
{
	uint64_t kinds = side == FI_RECV ? FI_RECV : NPU_TX_KINDS;
	struct patience patience = {0};
	bool is_busy, goes_on = true;
	struct npu_conn *conn;

	if (!worker->enabled)
		return true;
	silence(worker, kinds);
	/* A poll need not take all the answers that have come. */
	for (size_t polls = 0; npu_worker_progress(worker) &&
			       polls < worker->tx_size && has_announced(worker);
	     polls++)
		;
	if (side == FI_TRANSMIT && has_announced(worker)) {
		/* At once, as nobody would report a receive posted later. */
		worker->closing = true;
		goes_on = false;
		kinds = FI_RECV;
	}
	for (;; let_others_run(worker, &patience)) {
		is_busy = false;
		npu_list_foreach_safe (conn, &worker->conns, entry) {
			npu_conn_hold(conn);
			if (discard_kinds(conn, kinds)) {
				is_busy = true;
				press(conn, patience.waited_ms);
			} else if (kinds != FI_RECV) {
				stop_pressing(conn);
			}
			npu_conn_put(conn);
		}
		if (!is_busy && !silence(worker, kinds))
			return goes_on;
	}
}
