/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Connections as their channels come and go, and their turns in progress. */
#include "core/progress.h"
#include "core/conn_av.h"
#include "core/request.h"
#include "core/trigger.h"
#include "device/stage.h"
#include "util/system.h"

static struct npu_worker *worker_of(struct npu_links *links)
{
	return container_of(links, struct npu_worker, links);
}

/* Returns false if the CQ had no memory for it all. */
static bool fail_dependents(struct npu_conn *conn, int err)
{
	npu_requests_abort(conn, err);
	conn->acks_due = 0;
	conn->unflushed = false;
	conn->is_in_doubt = true;
	npu_foreach_protocol (protocol, peer_gone)
		protocol->peer_gone(conn, err);
	if (conn->has_closed || conn->is_replaced || conn->worker->closing)
		return true;
	if (npu_conn_report_failure(conn, err))
		return false;
	npu_triggers_lose_peer(conn->worker);
	return true;
}

int npu_on_accepted(struct npu_channel *channel)
{
	struct npu_conn *conn =
		npu_conn_get(worker_of(channel->link->links), &channel->peer);
	int ret;

	if (!conn)
		return -FI_ENOMEM;
	ret = npu_channel_start(channel);
	if (ret) {
		npu_conn_put(conn);
		return ret;
	}
	/* Either only the network had failed, or it called before it died. */
	if (conn->error && npu_list_empty(&conn->channels)) {
		fail_dependents(conn, conn->error);
		conn->may_be_back = true;
	}
	npu_conn_add_channel(conn, channel);
	return 0;
}

void npu_on_closing(struct npu_links *links, const struct npu_addr *addr,
		    bool has_closed)
{
	struct npu_conn *conn = npu_conn_get(worker_of(links), addr);

	if (!conn)
		return;
	conn->is_closing = true;
	if (has_closed && !conn->error)
		npu_conn_note_closed(conn);
	npu_conn_put(conn);
}

void npu_on_ended(struct npu_channel *channel, int err)
{
	struct npu_conn *conn = channel->owner;
	struct npu_channel *other;

	if (err != -FI_ECONNRESET)
		NPU_WARN(FI_LOG_EP_CTRL,
			 "the connection to %s has failed: %s\n",
			 npu_addr_text(&channel->peer).str, fi_strerror(-err));
	npu_conn_hold(conn);
	if (channel == conn->tx || (conn->tx && err != -FI_ECONNRESET)) {
		npu_queue_run(conn, NPU_Q_SETTLE);
		conn->error =
			err == -EPROTO ? -FI_ECONNABORTED : -FI_ECONNRESET;
	}
	npu_conn_drop_channel(channel);
	if (conn->error && !conn->may_be_back) {
		/* What the others hold is delivered before anything fails. */
		npu_list_foreach (other, &conn->channels, entry)
			other->ops->shutdown(other);
	}
	if (conn->error)
		npu_conn_mark_busy(conn);
	npu_conn_put(conn);
}

NPU_INLINE void send_acks(struct npu_conn *conn)
{
	if (!conn->acks_due)
		return;
	if (npu_unlikely(conn->held_acks))
		*conn->held_acks += conn->acks_due;
	else if (npu_conn_send_owed(conn, npu_frame_word(NPU_ACK, 0, 0), 0,
				    conn->acks_due, NULL))
		return;
	conn->acks_due = 0;
}

/* The notice of a close in good order may lie unread. */
static bool may_have_told(const struct npu_conn *conn)
{
	return !conn->drained && npu_ms_until(conn->patience_ends) &&
	       npu_ctl_is_behind(conn->worker->domain->ctl);
}

/* The peer may have called us, sent and left, and what it sent comes first. So
 * the links get one more poll before anything fails. */
static void give_up_on(struct npu_conn *conn)
{
	if (conn->unreachable == -FI_ECONNREFUSED &&
	    (!npu_list_empty(&conn->channels) || may_have_told(conn)))
		return;
	if (conn->drained && fail_dependents(conn, conn->unreachable))
		conn->unreachable = 0;
	conn->drained = true;
	conn->worker->activity++;
}

static bool has_queued_requests(const struct npu_conn *conn)
{
	for (size_t i = 0; i < NPU_Q_COUNT; i++) {
		if (!npu_list_empty(&conn->queues[i]))
			return true;
	}
	return false;
}

/* Returns whether there is more to do. */
NPU_INLINE bool attend(struct npu_conn *conn)
{
	if (conn->dial)
		npu_conn_poll_dial(conn, 0);
	if (conn->error)
		return npu_list_empty(&conn->channels) &&
		       !fail_dependents(conn, conn->error);
	if (conn->unreachable) {
		give_up_on(conn);
		return conn->unreachable;
	}
	send_acks(conn);
	if (!conn->request_count)
		return conn->dial || conn->acks_due;
	for (enum npu_queue queue = 0; queue < NPU_Q_COUNT; queue++) {
		if (!npu_list_empty(&conn->queues[queue]))
			npu_queue_run(conn, queue);
	}
	/* The application may make no call after the completion of a receive
	 * that has held them. */
	send_acks(conn);
	return conn->dial || conn->unreachable || conn->acks_due ||
	       has_queued_requests(conn);
}

NPU_INLINE void attend_to_all(struct npu_worker *worker)
{
	struct npu_conn *conn;

	npu_list_foreach_safe (conn, &worker->busy_conns, busy) {
		conn->turns++;
		if (attend(conn))
			continue;
		conn->turns++;
		npu_list_detach(&conn->busy);
		npu_conn_put(conn);
	}
}

/* The copies that this turn's frames and steps have started go together. */
static NPU_NOINLINE void drive_stages(struct npu_worker *worker)
{
	if (npu_stages_progress(worker->stages)) {
		worker->activity++;
		attend_to_all(worker);
	}
	worker->is_staging = npu_stages_are_busy(worker->stages);
	worker->has_hurried = false;
}

int npu_worker_work(struct npu_worker *worker)
{
	unsigned int before = worker->activity;

	if (worker->memory.busy)
		npu_hybm_progress(&worker->memory);
	/* The moves of one pass go as a batch. */
	worker->memory.gathers = true;
	attend_to_all(worker);
	if (npu_unlikely(worker->is_staging))
		drive_stages(worker);
	npu_requests_report(worker);
	if (npu_unlikely(worker->has_watches))
		npu_triggers_progress(worker);
	worker->memory.gathers = false;
	npu_hybm_flush(&worker->memory);
	return worker->activity != before;
}

int npu_progress_visitor(struct npu_worker *worker, void *arg)
{
	return npu_worker_progress(worker);
}
