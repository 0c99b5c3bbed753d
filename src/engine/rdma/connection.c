/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The initiator's end of a connection, in steps that never wait for long.
 *
 *   CLOSED -> CONNECTING -> ON_TRIAL (on an NPU's port) -> READY
 *                 ^                                          |
 *                 `------------- DRAINING <------------------'
 *
 * Any state may end in CLOSED. Work on the host's port outlasts an outage: it
 * is posted again on a new queue pair, unless it had arrived.
 */
#include "engine/rdma/rdma.h"
#include "util/fd.h"
#include "util/log.h"

#define CHECK_EVERY_NS (100 * NPU_MS)
/* Moves fail at once for this long, so that those queued do not each wait. */
#define PAUSE_MS 1000
/* A path that has failed this often, and never worked, has no route. */
#define FIRST_CONTACT_TRIES 2
/* The owner's time to explain a failure, once the timeout has passed. */
#define LAST_CALL_MS 2000
/* A device may give up a set-up that has had no progress for this long. */
#define NEGLECT_NS (5000 * NPU_MS)
/* How often a set-up starts anew after such a pause, and after a clash. */
#define NEGLECTS_MAX 4
#define CLASHES_MAX  4096

static const struct npu_fault stale = {.err = -ESTALE},
			      gone = {.err = -FI_ECONNRESET,
				      .text = "the peer has gone"};

static bool may_use_sockets(const struct rdma_conn *conn)
{
	return npu_path_allowed(conn->context->engine->env.options,
				NPU_PATH_SOCKET);
}

static unsigned int path_bit(const struct rdma_conn *conn)
{
	return 1U << conn->context->engine->base.ops->path;
}

static void close_qp(struct rdma_conn *conn)
{
	npu_call_end(&conn->dialler.call);
	if (conn->qp && conn->context->device)
		npu_port_stop(conn);
	else if (conn->qp)
		conn->context->driver->qp_close(conn->qp);
	conn->qp = NULL;
	conn->posted = 0;
	conn->dialler = (struct npu_dialler){0};
}

static bool is_atomic(const struct rdma_work *work)
{
	return work->wr.opcode >= RDMA_FETCH_ADD;
}

/* Ends the work that is left, each kind with its own fault. */
static void disconnect(struct rdma_conn *conn, const struct npu_fault *copies,
		       const struct npu_fault *atomics)
{
	struct rdma_work *work;

	close_qp(conn);
	npu_socket_close(conn->sock);
	conn->sock = -1;
	conn->outage_deadline = 0;
	npu_list_foreach_safe (work, &conn->works, entry)
		npu_rdma_finish(conn, work, is_atomic(work) ? atomics : copies);
	conn->state = RDMA_CLOSED;
}

static void conn_free(struct rdma_conn *conn)
{
	disconnect(conn, &gone, &gone);
	npu_list_remove(&conn->by_peer);
	free(conn);
}

static bool has_hung_up(struct rdma_conn *conn)
{
	uint64_t now = npu_now_ns();

	if (now < conn->next_check)
		return false;
	conn->next_check = now + CHECK_EVERY_NS;
	return npu_liveness_has_ended(conn->sock);
}

static int start_call(struct rdma_conn *conn)
{
	const struct npu_engine_peer *peer = conn->peer->base;
	struct rdma_request request = {.kind = conn->state == RDMA_DRAINING ?
						       RDMA_DRAIN :
						       RDMA_CONNECT,
				       .port = conn->port,
				       .pd = conn->pd,
				       .id = conn->id,
				       .address = conn->ours};
	struct rdma_work *work;
	size_t count = 0;
	int ret = npu_dialler_start(
		&conn->dialler, peer->via, &peer->addr,
		NPU_SERVICE_ENGINE + conn->context->engine->base.ops->path,
		NPU_ROUTE_ANY);

	if (ret)
		return ret;
	npu_list_foreach (work, &conn->works, entry)
		request.serials[count++] = work->serial;
	npu_message_put(&conn->dialler.call->request, &request);
	return npu_call_poll(conn->dialler.call,
			     conn->dialler.setbacks ? 0 : NPU_CALL_PATIENCE_MS);
}

/* Asks what the state calls for. -FI_EAGAIN until the owner has answered. */
static int call_owner(struct rdma_conn *conn, struct rdma_reply *reply,
		      struct npu_fault *fault)
{
	struct npu_dialler *dialler = &conn->dialler;
	int ret = dialler->call ? npu_call_poll(dialler->call, 0) :
				  start_call(conn);

	if (ret == -FI_EAGAIN)
		return ret;
	*reply = (struct rdma_reply){0};
	if (dialler->call)
		npu_message_get(&dialler->call->reply, reply);
	if (!ret && conn->state == RDMA_CONNECTING) {
		npu_socket_close(conn->sock);
		conn->sock = npu_call_take_sock(dialler->call);
	}
	npu_call_end(&dialler->call);
	if (npu_dialler_may_repeat(dialler, ret))
		return -FI_EAGAIN;
	if (ret)
		npu_fault_set(fault, ret, "at the peer: %.100s",
			      *reply->reason ? reply->reason :
					       fi_strerror(-ret));
	return ret;
}

static int open_qp(struct rdma_conn *conn, struct npu_fault *fault)
{
	struct rdma_context *context = conn->context;
	int ret = npu_random(&conn->id, sizeof(conn->id));

	if (ret)
		return npu_fail(fault, ret, "no random numbers");
	conn->since = conn->stepped_at = npu_now_ns();
	conn->was_neglected = false;
	conn->packets = 0;
	return context->driver->qp_open(context->port,
					&(struct rdma_qp_attr){.id = conn->id},
					&conn->ours, &conn->qp, fault);
}

/* The owner hangs up for the protection domains that it frees, at the latest
 * before it answers for a new one. */
static void prune_others(const struct rdma_conn *kept)
{
	struct rdma_conn *conn;

	npu_list_foreach_safe (conn, &kept->peer->connections, by_peer) {
		if (conn->state == RDMA_CLOSED ||
		    (conn != kept && conn->state == RDMA_READY &&
		     !conn->count && npu_liveness_has_ended(conn->sock)))
			conn_free(conn);
	}
}

/* Until RoCE has worked, a peer that it does not reach is served by frames. */
static bool may_do_without(const struct rdma_conn *conn)
{
	return !conn->peer->has_answered && may_use_sockets(conn);
}

static int start_trial(struct rdma_conn *conn, const struct rdma_reply *reply,
		       struct npu_fault *fault)
{
	struct rdma_work *trial = npu_pool_get(&conn->queue->works);

	if (!trial)
		return npu_fail(fault, -FI_ENOMEM, "out of memory");
	*trial = (struct rdma_work){0};
	npu_rdma_enqueue(conn, trial);
	return npu_port_start(conn, reply, &trial->wr, fault);
}

/* Takes both ends a step further. -FI_EAGAIN until both are connected. */
static int connect_ends(struct rdma_conn *conn, struct npu_fault *fault)
{
	struct rdma_context *context = conn->context;
	struct rdma_reply reply;
	int ret = conn->qp ? 0 : open_qp(conn, fault);

	npu_assert(conn->state == RDMA_CONNECTING);
	if (!ret)
		ret = call_owner(conn, &reply, fault);
	if (ret)
		return ret;
	conn->theirs = reply.address;
	if (!context->device && !conn->count && may_do_without(conn) &&
	    npu_rdma_is_unreachable(context->port->nic, conn->theirs.bytes))
		return npu_fail(fault, -ENOLINK, "its port does not answer");
	ret = rdma_qp_connect(context, conn->qp, &conn->theirs, fault);
	if (ret && ret != -FI_EAGAIN)
		return ret;
	if (!ret && reply.is_connected) {
		conn->since = npu_now_ns();
		conn->state = context->device ? RDMA_ON_TRIAL : RDMA_READY;
		return context->device ? start_trial(conn, &reply, fault) : 0;
	}
	conn->dialler.setbacks++;
	if (npu_now_ns() - conn->since < rdma_timeout_ns(conn))
		return -FI_EAGAIN;
	return npu_fail(fault, -FI_ETIMEDOUT,
			"no connection in time (see FI_NPU_TIMEOUT)");
}

/* From now on the engine takes no moves for this peer. */
static void do_without(struct rdma_conn *conn, const struct npu_fault *fault)
{
	struct npu_engine_peer *peer = conn->peer->base;

	peer->lost_paths |= path_bit(conn);
	if (conn->context->device)
		NPU_FALLBACK(no_queue_pair, FI_LOG_EP_DATA,
			     "%s cannot connect to %s, so device memory is "
			     "staged through the host: %s\n",
			     rdma_name(conn->context),
			     npu_addr_text(&peer->addr).str, fault->text);
	/* The verbs link will fail likewise, and then logs it. */
	else if (!npu_path_allowed(conn->context->engine->env.options,
				   NPU_PATH_VERBS))
		NPU_FALLBACK(no_queue_pair, FI_LOG_EP_DATA,
			     "transfers to %s go as frames, as RoCE does not "
			     "reach it\n",
			     npu_addr_text(&peer->addr).str);
	disconnect(conn, &stale, &stale);
}

static void note_step(struct rdma_conn *conn)
{
	uint64_t now = npu_now_ns();

	if (now - conn->stepped_at >
	    npu_min(NEGLECT_NS, rdma_timeout_ns(conn) / 2))
		conn->was_neglected = true;
	conn->stepped_at = now;
}

/* A time-out says nothing of the route if the application made no progress. */
static bool should_start_anew(struct rdma_conn *conn, int err)
{
	if (!conn->context->device || conn->state != RDMA_CONNECTING)
		return false;
	if (err == -FI_ETIMEDOUT && conn->was_neglected)
		return ++conn->restarts <= NEGLECTS_MAX;
	return err == -FI_EADDRINUSE && ++conn->restarts <= CLASHES_MAX;
}

/* A step of a set-up that no work waits for. Returns 0 or -ESTALE. */
static int set_up(struct rdma_conn *conn)
{
	struct rdma_peer *peer = conn->peer;
	struct npu_fault fault;
	int ret = connect_ends(conn, &fault);

	note_step(conn);
	if (ret == -FI_EAGAIN)
		return 0;
	if (!ret) {
		conn->restarts = 0;
		npu_fault_clear(&peer->fault);
		prune_others(conn);
	} else if (should_start_anew(conn, ret)) {
		close_qp(conn);
	} else if (conn->context->device ||
		   (ret == -ENOLINK && may_do_without(conn))) {
		do_without(conn, &fault);
	} else {
		disconnect(conn, NULL, NULL);
		if (ret == -ESTALE)
			return ret;
		peer->next_dial = npu_deadline(PAUSE_MS);
		if (!peer->fault.err && ret != -FI_ECONNREFUSED)
			NPU_FALLBACK(no_queue_pair, FI_LOG_EP_DATA,
				     "transfers to %s go as frames, as no "
				     "queue pair can be connected: %s\n",
				     npu_addr_text(&peer->base->addr).str,
				     fault.text);
	}
	return 0;
}

/* NULL if memory is short. */
static struct rdma_conn *conn_for(struct rdma_queue *queue,
				  const struct npu_remote *remote)
{
	const struct rdma_import *import =
		RDMA_STATE(queue->base.engine, remote);
	struct rdma_peer *peer = RDMA_STATE(queue->base.engine, remote->peer);
	struct rdma_conn *conn;

	if (!peer) {
		peer = calloc(1, sizeof(*peer));
		if (!peer)
			return NULL;
		peer->base = remote->peer;
		npu_list_init(&peer->connections);
		RDMA_STATE(queue->base.engine, remote->peer) = peer;
	}
	npu_list_foreach (conn, &peer->connections, by_peer) {
		if (conn->pd == import->rkey.pd &&
		    conn->port == import->rkey.port &&
		    conn->context == import->context)
			return conn;
	}
	conn = malloc(sizeof(*conn));
	if (!conn)
		return NULL;
	*conn = (struct rdma_conn){.peer = peer,
				   .queue = queue,
				   .context = import->context,
				   .port = import->rkey.port,
				   .pd = import->rkey.pd,
				   .sock = -1};
	npu_list_init(&conn->works);
	npu_list_append(&peer->connections, &conn->by_peer);
	return conn;
}

/* Unless the peer was given up, frames will find out what is wrong. */
static int refuse(const struct rdma_conn *conn, struct npu_fault *fault)
{
	const struct rdma_peer *peer = conn->peer;

	if (!peer->fault.err || peer->base->lost_paths & path_bit(conn))
		return -FI_EOPNOTSUPP;
	if (!fault->err)
		*fault = peer->fault;
	return peer->fault.err;
}

int npu_rdma_connect(struct rdma_queue *queue, const struct npu_remote *remote,
		     struct rdma_conn **found, struct npu_fault *fault)
{
	struct rdma_conn *conn = *found = conn_for(queue, remote);

	if (!conn || remote->peer->lost_paths & path_bit(conn))
		return -FI_EOPNOTSUPP;
	if (conn->state == RDMA_READY && !conn->count && has_hung_up(conn))
		disconnect(conn, NULL, NULL);
	if (conn->state == RDMA_CLOSED && !npu_ms_until(conn->peer->next_dial))
		conn->state = RDMA_CONNECTING;
	if (conn->state == RDMA_CONNECTING && !conn->count && set_up(conn))
		return -ESTALE;
	if (conn->state == RDMA_ON_TRIAL)
		npu_rdma_advance(conn);
	if (conn->state == RDMA_CLOSED)
		return refuse(conn, fault);
	if (!conn->qp || conn->state != RDMA_READY)
		return -FI_EAGAIN;
	/* Refilling one at a time would cost a doorbell each. */
	conn->is_full = conn->count == conn->qp->depth ||
			(conn->is_full && conn->context->device &&
			 conn->count > conn->qp->depth / 2);
	return conn->is_full ? -FI_EAGAIN : 0;
}

static void end_in_error(struct rdma_conn *conn)
{
	/* Some bytes may have moved: this is no cue to try another way. */
	if (conn->fault.err == -FI_EOPNOTSUPP)
		conn->fault.err = -FI_EIO;
	NPU_WARN(FI_LOG_EP_DATA, "%s to %s has failed: %s\n",
		 rdma_name(conn->context),
		 npu_addr_text(&conn->peer->base->addr).str, conn->fault.text);
	disconnect(conn, &conn->fault, &conn->fault);
}

static void give_up(struct rdma_conn *conn, const struct npu_fault *fault)
{
	conn->peer->fault = conn->fault = *fault;
	conn->peer->next_dial = npu_deadline(PAUSE_MS);
	end_in_error(conn);
}

/* By when the failed try began: the application may have learnt late of it. */
static bool has_timed_out(const struct rdma_conn *conn)
{
	return conn->since >= conn->outage_deadline;
}

static void start_draining(struct rdma_conn *conn)
{
	uint64_t now = npu_now_ns();

	conn->next_check = conn->outage_deadline ? now + CHECK_EVERY_NS : 0;
	if (conn->context->device) {
		conn->outage_deadline =
			npu_max(conn->since + rdma_timeout_ns(conn),
				npu_deadline(LAST_CALL_MS));
	} else if (!conn->outage_deadline) {
		conn->outage_deadline = now + rdma_timeout_ns(conn);
	} else if (has_timed_out(conn) && !may_use_sockets(conn)) {
		give_up(conn, &conn->fault);
		return;
	}
	conn->peer->outages += !conn->has_hung_up;
	conn->state = RDMA_DRAINING;
	close_qp(conn);
}

/* Nothing behind a refused access has happened. A fence that does not complete
 * gives no reason, so the owner must be asked. */
void npu_rdma_fail(struct rdma_conn *conn, int err)
{
	npu_assert(conn->state == RDMA_READY || conn->state == RDMA_ON_TRIAL);
	conn->has_hung_up = err == -ESHUTDOWN;
	if (conn->state == RDMA_ON_TRIAL)
		do_without(conn, &conn->fault);
	else if (err == -ESTALE || !conn->count)
		disconnect(conn, &stale, &stale);
	else if (err == -ENOLINK || conn->has_hung_up ||
		 !conn->context->port->is_polled)
		start_draining(conn);
	else
		end_in_error(conn);
}

/* How many of the work's packets the responder took, or -1 if unknown. */
static int64_t packets_taken(const struct rdma_conn *conn, int32_t in_all)
{
	uint32_t missing = (conn->packets - (uint32_t) in_all) & NPU_PSN_MASK;
	struct rdma_work *work;
	int64_t posted = 0;

	npu_list_foreach (work, &conn->works, entry)
		posted += work->wr.packets;
	if (in_all < 0 || posted > NPU_PSN_MASK / 2 || missing > posted)
		return -1;
	return posted - missing;
}

/*
 * Ends the work that must not be posted again: a write that has arrived, since
 * the target may have changed the bytes since, and an atomic that may have.
 */
static void finish_arrived(struct rdma_conn *conn, int64_t taken)
{
	struct rdma_work *work;
	int64_t end = 0;
	bool was_posted;

	npu_list_foreach_safe (work, &conn->works, entry) {
		/* This is out of order, so each needs its own reference. */
		if (work->pin && !work->holds_pin)
			work->pin->users++;
		work->holds_pin = work->pin;
		was_posted = work->wr.packets;
		end += work->wr.packets;
		work->wr.packets = 0;
		if (!was_posted)
			continue;
		if (is_atomic(work) && (taken < 0 || end <= taken))
			npu_rdma_finish(conn, work, &conn->fault);
		else if (work->wr.opcode == RDMA_WRITE && end <= taken)
			npu_rdma_finish(conn, work, NULL);
	}
}

/* TCP works. A path that has answered may still drop long packets. */
static bool should_fall_back(const struct rdma_conn *conn)
{
	return (!conn->has_hung_up && has_timed_out(conn) &&
		may_use_sockets(conn)) ||
	       (may_do_without(conn) &&
		conn->peer->outages >= FIRST_CONTACT_TRIES);
}

/*
 * A responder that refuses an access says so once. If that was lost, it is not
 * known which access it refused, so no atomic may be repeated. The exception is
 * an owner that hung up because it had closed all the memory.
 */
static int drain(struct rdma_conn *conn, struct npu_fault *fault)
{
	struct rdma_context *context = conn->context;
	struct rdma_reply reply;
	int ret = call_owner(conn, &reply, fault);

	if (ret)
		return ret;
	if (reply.has_refused) {
		disconnect(conn, &stale,
			   conn->has_hung_up && reply.has_closed_all ?
				   &stale :
				   &conn->fault);
		return 0;
	}
	if (context->device) {
		end_in_error(conn);
		return 0;
	}
	finish_arrived(conn, packets_taken(conn, reply.packets));
	if (should_fall_back(conn)) {
		npu_rdma_note_unreachable(context->port->nic,
					  conn->theirs.bytes);
		do_without(conn, &conn->fault);
	} else if (conn->count) {
		conn->state = RDMA_CONNECTING;
	} else {
		disconnect(conn, NULL, NULL);
	}
	return 0;
}

/* A step for work that has no queue pair. An owner that is stopped is waited
 * for only if the work can then go on. */
static void recover(struct rdma_conn *conn)
{
	struct npu_fault fault;
	int ret;

	if (!conn->dialler.call && npu_ms_until(conn->next_check))
		return;
	ret = conn->state == RDMA_DRAINING ? drain(conn, &fault) :
					     connect_ends(conn, &fault);
	if (!ret || (ret == -FI_EAGAIN && !conn->context->device))
		return;
	if (ret != -FI_EAGAIN) {
		close_qp(conn);
		conn->next_check = npu_now_ns() + CHECK_EVERY_NS;
	}
	if (ret == -ESTALE)
		disconnect(conn, &stale, &stale);
	else if (ret == -FI_ECONNREFUSED || ret == -FI_ECONNRESET ||
		 ret == -FI_EACCES)
		give_up(conn, &gone);
	else if (!npu_ms_until(conn->outage_deadline))
		give_up(conn, &conn->fault);
}

/* The socket is read first: the peer may have closed because the data came. */
void npu_rdma_advance(struct rdma_conn *conn)
{
	bool has_ended;
	int ret;

	npu_assert(conn->count && conn->state != RDMA_CLOSED);
	if (conn->state == RDMA_DRAINING || conn->state == RDMA_CONNECTING) {
		recover(conn);
		return;
	}
	has_ended = has_hung_up(conn);
	if (has_ended)
		conn->fence.next_look = 0;
	ret = npu_rdma_run(conn);
	if (!ret && has_ended) {
		conn->fault = gone;
		ret = -ESHUTDOWN;
	}
	if (ret)
		npu_rdma_fail(conn, ret);
}

void npu_rdma_forget(struct npu_engine_queue *queue,
		     struct npu_engine_peer *base)
{
	struct rdma_peer *peer = RDMA_STATE(queue->engine, base);
	struct rdma_conn *conn;

	npu_list_foreach_safe (conn, &peer->connections, by_peer)
		conn_free(conn);
	free(peer);
	RDMA_STATE(queue->engine, base) = NULL;
}
