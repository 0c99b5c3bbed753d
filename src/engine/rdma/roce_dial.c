/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The initiator's queue pairs: made on first use, and again after they break.
 * Flights outlast an outage, and are posted again on the new queue pair.
 */
#include "engine/rdma/roce.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"
#include <poll.h>
#include <stdlib.h>

#define CHECK_EVERY_NS (100 * NPU_MS)
/* Moves fail at once for this long, so that those queued do not each wait in
 * turn. */
#define PAUSE_MS 1000
/* A path that has run out of retries this often and never worked has no route.
 */
#define FIRST_CONTACT_TRIES 2

static const struct npu_fault stale = {.err = -ESTALE},
			      gone = {.err = -FI_ECONNRESET};

static void drop_queue_pair(struct roce_connection *conn)
{
	npu_call_free(conn->call);
	conn->call = NULL;
	npu_qp_close(&conn->qp);
}

static void disconnect(struct roce_connection *conn)
{
	drop_queue_pair(conn);
	npu_socket_close(conn->lifeline);
	conn->lifeline = -1;
	conn->other = (struct npu_qp_name){0};
	conn->status = IBV_WC_SUCCESS;
	conn->is_broken = false;
	conn->outage_deadline = 0;
}

static void connection_free(struct roce_connection *conn)
{
	disconnect(conn);
	npu_list_remove(&conn->entry);
	free(conn);
}

/* A forked child keeps a dead parent's queue pairs working, but not its
 * sockets. */
static bool has_hung_up(struct roce_connection *conn)
{
	struct pollfd lifeline = {.fd = conn->lifeline, .events = POLLIN};
	uint64_t now = npu_now_ns();

	if (now < conn->next_check)
		return false;
	conn->next_check = now + CHECK_EVERY_NS;
	return poll(&lifeline, 1, 0) > 0;
}

/* An atomic cannot be repeated, so the NIC must see it through an outage. */
static int start_call(struct roce *roce, struct roce_connection *conn)
{
	const struct npu_engine_peer *peer = conn->peer->base;
	struct npu_qp_attr attr = {.pd = roce->rdma->pd,
				   .cq = &roce->cq,
				   .depth = ROCE_DEPTH,
				   .is_patient = roce->has_atomics};
	struct roce_request request = {.pd = conn->pd, .replaces = conn->other};
	int ret = npu_qp_open(roce->rdma, &attr, &conn->qp);

	if (ret)
		return ret;
	conn->call = npu_call_new(peer->via, &peer->addr, ROCE_SERVICE,
				  NPU_ROUTE_ANY);
	if (!conn->call)
		return -FI_ENOMEM;
	request.qp = conn->qp.name;
	npu_message_put(&conn->call->request, &request);
	return npu_call_poll(conn->call, NPU_CALL_PATIENCE_MS);
}

/* Has the owner make a queue pair, in place of any that it has for us. */
static int call_owner(struct roce *roce, struct roce_connection *conn,
		      struct roce_reply *reply)
{
	int ret = conn->call ? npu_call_poll(conn->call, 0) :
			       start_call(roce, conn);

	if (ret)
		return ret;
	npu_message_get(&conn->call->reply, reply);
	conn->other = reply->qp;
	npu_socket_close(conn->lifeline);
	conn->lifeline = npu_call_take_sock(conn->call);
	npu_call_free(conn->call);
	conn->call = NULL;
	return 0;
}

static int connect_queue_pair(struct roce *roce, struct roce_connection *conn)
{
	conn->connected_at = npu_now_ns();
	conn->first_psn = conn->next_psn = conn->qp.name.psn;
	return npu_qp_connect(roce->rdma, &conn->qp, &conn->other);
}

static bool may_do_without(const struct roce *roce,
			   const struct roce_peer *peer)
{
	return !peer->has_answered &&
	       npu_path_allowed(roce->options, NPU_PATH_SOCKET);
}

/* By when the failed try began: the application may have learnt late of it. */
static bool has_timed_out(const struct roce_connection *conn)
{
	return conn->connected_at >= conn->outage_deadline;
}

/* TCP works. A path that has answered may still drop long packets. */
static bool should_fall_back(const struct roce *roce,
			     const struct roce_connection *conn)
{
	return (conn->status && has_timed_out(conn) &&
		npu_path_allowed(roce->options, NPU_PATH_SOCKET)) ||
	       (may_do_without(roce, conn->peer) &&
		conn->peer->outages >= FIRST_CONTACT_TRIES);
}

/* The verbs link will fail likewise, and then logs it. */
static void do_without(struct roce *roce, struct roce_peer *peer)
{
	peer->is_unreachable = true;
	if (!npu_path_allowed(roce->options, NPU_PATH_VERBS))
		NPU_WARN_ONCE(FI_LOG_EP_DATA,
			      "transfers to %s go as frames, as RoCE does not "
			      "reach it\n",
			      npu_addr_text(&peer->base->addr).str);
}

/* The owner hangs up for the protection domains that it frees, at the latest
 * before it answers for a new one. */
static void prune_others(const struct roce_connection *kept)
{
	struct roce_connection *conn;

	npu_list_foreach_safe (conn, &kept->peer->connections, entry) {
		if (conn == kept || conn->flight_count || conn->call)
			continue;
		conn->next_check = 0;
		if (conn->lifeline < 0 || has_hung_up(conn))
			connection_free(conn);
	}
}

static int dial(struct roce *roce, struct roce_connection *conn)
{
	struct roce_reply reply;
	int ret = call_owner(roce, conn, &reply);

	if (ret)
		return ret;
	prune_others(conn);
	if (may_do_without(roce, conn->peer) &&
	    npu_rdma_is_unreachable(roce->rdma, conn->other.gid))
		return -ENOLINK;
	return connect_queue_pair(roce, conn);
}

static void note_dial_failure(struct roce *roce, struct roce_peer *peer,
			      int err)
{
	peer->next_dial = npu_deadline(PAUSE_MS);
	if (err == -ENOLINK && may_do_without(roce, peer))
		do_without(roce, peer);
	else if (!peer->fault.err && err != -FI_ECONNREFUSED)
		NPU_WARN_ONCE(FI_LOG_EP_DATA,
			      "transfers to %s go as frames, as no queue pair "
			      "can be connected: %s\n",
			      npu_addr_text(&peer->base->addr).str,
			      fi_strerror(-err));
}

/* If the network has not failed before, frames will find out what is wrong. */
static int redial(struct roce *roce, struct roce_connection *conn,
		  struct npu_fault *fault)
{
	struct roce_peer *peer = conn->peer;
	int ret;

	if (conn->call || !npu_ms_until(peer->next_dial)) {
		ret = dial(roce, conn);
		if (!ret)
			npu_fault_clear(&peer->fault);
		if (!ret || ret == -FI_EAGAIN)
			return ret;
		disconnect(conn);
		if (ret == -ESTALE)
			return ret;
		note_dial_failure(roce, peer, ret);
	}
	if (!peer->fault.err)
		return -FI_EOPNOTSUPP;
	if (!fault->err)
		*fault = peer->fault;
	return peer->fault.err;
}

static struct roce_peer *peer_of(struct npu_engine_peer *base)
{
	struct roce_peer *peer = base->state[ROCE_SLOT];

	if (!peer && (peer = calloc(1, sizeof(*peer)))) {
		peer->base = base;
		npu_list_init(&peer->connections);
	}
	return base->state[ROCE_SLOT] = peer;
}

static struct roce_connection *connection_to(struct roce_peer *peer,
					     uint64_t pd)
{
	struct roce_connection *conn;

	npu_list_foreach (conn, &peer->connections, entry) {
		if (conn->pd == pd)
			return conn;
	}
	conn = calloc(1, sizeof(*conn));
	if (!conn)
		return NULL;
	conn->peer = peer;
	conn->pd = pd;
	conn->lifeline = -1;
	npu_list_init(&conn->flights);
	npu_list_append(&peer->connections, &conn->entry);
	return conn;
}

int npu_roce_connect(struct roce *roce, struct npu_engine_peer *base,
		     uint64_t pd, struct roce_connection **found,
		     struct npu_fault *fault)
{
	struct roce_peer *peer = peer_of(base);
	struct roce_connection *conn = *found =
		peer && !peer->is_unreachable ? connection_to(peer, pd) : NULL;

	if (!conn)
		return -FI_EOPNOTSUPP;
	if (conn->flight_count)
		return conn->status || conn->is_broken ||
				       conn->flight_count >= conn->qp.depth ?
			       -FI_EAGAIN :
			       0;
	if (conn->lifeline >= 0 && has_hung_up(conn))
		disconnect(conn);
	return conn->lifeline < 0 ? redial(roce, conn, fault) : 0;
}

static void end_flights(struct roce *roce, struct roce_connection *conn,
			const struct npu_fault *copies,
			const struct npu_fault *atomics)
{
	struct roce_flight *flight;

	disconnect(conn);
	npu_list_foreach_safe (flight, &conn->flights, entry)
		npu_roce_land(roce, flight,
			      flight->is_atomic ? atomics : copies);
}

static void give_up(struct roce *roce, struct roce_connection *conn,
		    struct npu_fault fault)
{
	conn->peer->fault = fault;
	conn->peer->next_dial = npu_deadline(PAUSE_MS);
	end_flights(roce, conn, &fault, &fault);
}

static struct npu_fault fault_of(const struct roce_connection *conn)
{
	return conn->status ? npu_rdma_fault(conn->status) : gone;
}

/*
 * How many of the flights' packets the owner's NIC took, or -1 if there is no
 * telling. A driver that does not ask its NIC gives 0 or the first number.
 */
static int64_t packets_taken(const struct roce_connection *conn,
			     int32_t expected_psn)
{
	uint32_t missing =
		(conn->next_psn - (uint32_t) expected_psn) & NPU_PSN_MASK;
	struct roce_flight *flight;
	int64_t posted = 0;

	npu_list_foreach (flight, &conn->flights, entry)
		posted += flight->packets;
	if (expected_psn <= 0 || (uint32_t) expected_psn == conn->first_psn ||
	    posted > NPU_PSN_MASK / 2 || missing > posted)
		return -1;
	return posted - missing;
}

/*
 * Ends the flights that must not be posted again: a write that has arrived,
 * since the target may have changed the bytes since, and an atomic that may
 * have.
 */
static void weed(struct roce *roce, struct roce_connection *conn, int64_t taken)
{
	struct npu_fault lost = fault_of(conn);
	struct roce_flight *flight;
	int64_t end = 0;
	bool was_posted;

	npu_list_foreach_safe (flight, &conn->flights, entry) {
		was_posted = flight->packets;
		end += flight->packets;
		flight->packets = 0;
		if (!was_posted)
			continue;
		if (flight->is_atomic && (taken < 0 || end <= taken))
			npu_roce_land(roce, flight, &lost);
		else if (flight->wr.opcode == IBV_WR_RDMA_WRITE && end <= taken)
			npu_roce_land(roce, flight, NULL);
	}
}

static int resume(struct roce *roce, struct roce_connection *conn)
{
	struct roce_flight *flight;
	int ret = connect_queue_pair(roce, conn);

	if (ret)
		return ret;
	conn->is_broken = false;
	conn->status = IBV_WC_SUCCESS;
	npu_list_foreach (flight, &conn->flights, entry)
		npu_roce_post(flight);
	return 0;
}

/*
 * A target that refuses an access says so once. If that was lost, it is not
 * known which access it refused, so no atomic may be repeated.
 */
static int take_reply(struct roce *roce, struct roce_connection *conn,
		      const struct roce_reply *reply)
{
	struct npu_fault lost = fault_of(conn);

	if (reply->has_refused) {
		end_flights(roce, conn, &stale, &lost);
		return 0;
	}
	weed(roce, conn, packets_taken(conn, reply->expected_psn));
	if (should_fall_back(roce, conn)) {
		npu_rdma_note_unreachable(roce->rdma, conn->other.gid);
		do_without(roce, conn->peer);
		end_flights(roce, conn, &stale, &stale);
		return 0;
	}
	if (conn->flight_count)
		return resume(roce, conn);
	disconnect(conn);
	return 0;
}

static void mend(struct roce *roce, struct roce_connection *conn)
{
	struct npu_fault lost;
	struct roce_reply reply;
	int ret;

	if (!conn->call && npu_ms_until(conn->next_check))
		return;
	ret = call_owner(roce, conn, &reply);
	if (!ret)
		ret = take_reply(roce, conn, &reply);
	if (!ret || ret == -FI_EAGAIN)
		return;
	lost = fault_of(conn);
	drop_queue_pair(conn);
	conn->next_check = npu_now_ns() + CHECK_EVERY_NS;
	if (ret == -ESTALE)
		end_flights(roce, conn, &stale, conn->status ? &lost : &stale);
	else if (ret == -FI_ECONNREFUSED || ret == -FI_ECONNRESET ||
		 ret == -FI_EACCES)
		give_up(roce, conn, gone);
	else if (!npu_ms_until(conn->outage_deadline))
		give_up(roce, conn, lost);
}

/* Mending waits for the next progress, which first drains the old queue pair's
 * completions. */
static void note_outage(struct roce *roce, struct roce_connection *conn)
{
	conn->next_check = npu_now_ns() + CHECK_EVERY_NS;
	if (!conn->outage_deadline) {
		conn->next_check = 0;
		conn->outage_deadline =
			npu_deadline((int) roce->rdma->timeout_ms);
	} else if (has_timed_out(conn) &&
		   !npu_path_allowed(roce->options, NPU_PATH_SOCKET)) {
		give_up(roce, conn, fault_of(conn));
		return;
	}
	conn->peer->outages += conn->status != IBV_WC_SUCCESS;
	conn->is_broken = true;
	drop_queue_pair(conn);
}

/* Nothing behind a refused access has happened. */
void npu_roce_watch(struct roce *roce, struct roce_connection *conn)
{
	if (conn->is_broken)
		mend(roce, conn);
	else if (conn->status == IBV_WC_REM_ACCESS_ERR)
		end_flights(roce, conn, &stale, &stale);
	else if (conn->status && !npu_rdma_may_be_outage(conn->status))
		give_up(roce, conn, fault_of(conn));
	else if (conn->status || has_hung_up(conn))
		note_outage(roce, conn);
}

void npu_roce_forget(struct npu_engine_queue *queue,
		     struct npu_engine_peer *base)
{
	struct roce_peer *peer = base->state[ROCE_SLOT];
	struct roce_connection *conn;

	npu_list_foreach_safe (conn, &peer->connections, entry)
		connection_free(conn);
	free(peer);
	base->state[ROCE_SLOT] = NULL;
}
