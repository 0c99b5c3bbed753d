/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What the two ends of a channel tell each other over its liveness socket.
 *
 * When a queue pair runs out of retries, each end closes its own, makes a new
 * one and sends RESTART with the count of frames that it has received. Each
 * then connects and sends READY. An end that has heard READY posts again what
 * the other lacks. Either end may begin, or both at once.
 */
#include "ctl/transport.h"
#include "link/verbs.h"
#include "util/log.h"
#include "util/system.h"

/* Neither end gets more than two notices ahead, so there is always room. */
void npu_verbs_tell(struct verbs_channel *conn, int kind)
{
	struct verbs_notice notice = {
		.kind = kind, .received = conn->received, .qp = conn->qp.name};

	if (send(conn->sock, &notice, sizeof(notice), MSG_NOSIGNAL) !=
	    sizeof(notice))
		verbs_fail(conn, -FI_ECONNRESET);
}

/* Ends the channel if a try that began after the time limit has failed. The
 * application may have learnt late of one that began before. */
static bool has_timed_out(struct verbs_channel *conn, uint64_t tried_at)
{
	unsigned int timeout_ms = verbs_owner(conn)->rdma->timeout_ms;

	if (!conn->outage_deadline)
		conn->outage_deadline = npu_deadline((int) timeout_ms);
	if (tried_at < conn->outage_deadline)
		return false;
	NPU_WARN(FI_LOG_EP_DATA,
		 "RoCE has not reached %s for %u s (see FI_NPU_TIMEOUT)\n",
		 npu_addr_text(&conn->channel.peer).str, timeout_ms / 1000);
	verbs_fail(conn, -FI_ETIMEDOUT);
	return true;
}

static void replace_qp(struct verbs_channel *conn)
{
	uint32_t inline_size = conn->qp.inline_size;
	int ret;

	npu_verbs_close_qp(conn);
	ret = npu_verbs_open_qp(conn);
	/* Queued frames were laid out for the old one. */
	if (!ret && conn->qp.inline_size < inline_size)
		ret = -FI_ENOMEM;
	if (ret) {
		verbs_fail(conn, ret);
		return;
	}
	npu_verbs_list(conn);
	conn->state = VERBS_AWAITS_NAME;
	conn->has_heard_ready = false;
	if (!conn->err)
		npu_verbs_tell(conn, VERBS_RESTART);
}

void npu_verbs_restart(struct verbs_channel *conn)
{
	if (has_timed_out(conn, conn->resumed_at))
		return;
	NPU_INFO(FI_LOG_EP_DATA, "%s, with %s; connecting again\n",
		 npu_rdma_fault(conn->status).text,
		 npu_addr_text(&conn->channel.peer).str);
	replace_qp(conn);
}

static void resume_if_ready(struct verbs_channel *conn)
{
	if (conn->state != VERBS_AWAITS_READY || !conn->has_heard_ready)
		return;
	conn->state = VERBS_RUNNING;
	conn->resumed_at = npu_now_ns();
	conn->other_is_ready = true;
	conn->must_tell = true;
	verbs_add_chore(conn);
}

static void try_to_connect(struct verbs_channel *conn)
{
	int ret = npu_qp_connect(verbs_owner(conn)->rdma, &conn->qp,
				 &conn->other.qp);

	if (ret == -ENOLINK) {
		has_timed_out(conn, npu_now_ns());
	} else if (ret) {
		verbs_fail(conn, ret);
	} else {
		conn->state = VERBS_AWAITS_READY;
		npu_verbs_tell(conn, VERBS_READY);
		resume_if_ready(conn);
	}
}

/* Drops the work that the peer has no more need of. */
static void skip_received(struct verbs_channel *conn, uint64_t received)
{
	uint64_t count = conn->completed;

	while (count < conn->queued &&
	       conn->work[count % VERBS_DEPTH].sent <= received)
		count++;
	npu_verbs_retire(conn, count);
	if (received > conn->settled)
		conn->outage_deadline = 0;
	conn->settled = received;
}

static int on_restart(struct verbs_channel *conn,
		      const struct verbs_notice *notice)
{
	if (conn->state == VERBS_RUNNING || conn->state == VERBS_BROKEN)
		replace_qp(conn);
	if (conn->err)
		return 0;
	if (conn->state != VERBS_AWAITS_NAME ||
	    notice->received < conn->settled ||
	    notice->received > conn->channel.sent - conn->owes_last)
		return -EPROTO;
	skip_received(conn, notice->received);
	conn->other.qp = notice->qp;
	conn->state = VERBS_CONNECTING;
	try_to_connect(conn);
	return 0;
}

/* Returns an error if nothing more is to be read. */
static int on_notice(struct verbs_channel *conn,
		     const struct verbs_notice *notice)
{
	switch (notice->kind) {
	case VERBS_GOODBYE:
		conn->settled =
			npu_max(conn->settled,
				npu_min(notice->received, conn->channel.sent));
		return -FI_ECONNRESET;
	case VERBS_RESTART:
		return conn->err ? 0 : on_restart(conn, notice);
	case VERBS_READY:
		conn->has_heard_ready = true;
		resume_if_ready(conn);
		return 0;
	default:
		return -EPROTO;
	}
}

static int read_notice(struct verbs_channel *conn)
{
	ssize_t got =
		recv(conn->sock, (char *) &conn->notice + conn->notice_len,
		     sizeof(conn->notice) - conn->notice_len, 0);

	if (got < 0 && (errno == EAGAIN || errno == EINTR))
		return 0;
	if (got <= 0)
		return got && errno == ETIMEDOUT ? -FI_ETIMEDOUT :
						   -FI_ECONNRESET;
	conn->notice_len += (size_t) got;
	if (conn->notice_len < sizeof(conn->notice))
		return 0;
	conn->notice_len = 0;
	return on_notice(conn, &conn->notice);
}

void npu_verbs_listen(struct verbs_channel *conn)
{
	int ret = read_notice(conn);

	if (!ret)
		return;
	npu_liveness_remove(verbs_owner(conn)->socks, conn->sock);
	verbs_fail(conn, ret);
}

/* A busy peer may take any time to answer a restart, as long as its host does.
 */
void npu_verbs_check(struct verbs_channel *conn)
{
	if (conn->err)
		return;
	if (conn->state == VERBS_RUNNING || conn->state == VERBS_CONNECTING)
		npu_silence_end(&conn->silence, conn->sock);
	if (conn->state == VERBS_RUNNING && conn->other_is_ready)
		npu_verbs_probe(conn, 1);
	else if (conn->state == VERBS_CONNECTING)
		try_to_connect(conn);
	else if (conn->state != VERBS_RUNNING &&
		 npu_silence_is_final(
			 &conn->silence, conn->sock,
			 conn->channel.link->links->ep.ctl->options->timeout))
		verbs_fail(conn, -FI_ETIMEDOUT);
}
