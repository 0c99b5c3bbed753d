/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The initiator's queue pairs: made on first use, and again after they break.
 */
#include "engine/roce.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"
#include <poll.h>
#include <stdlib.h>

#define CHECK_EVERY_NS (100 * NPU_MS)
/* For calls over a network that has just failed. */
#define DOUBTFUL_CALL_MS 1500
/* Moves fail at once for this long, so that those queued do not each wait in
 * turn. */
#define PAUSE_MS 1000

static void disconnect(struct roce_connection *conn)
{
	npu_call_free(conn->call);
	conn->call = NULL;
	npu_qp_close(&conn->qp);
	npu_socket_close(conn->lifeline);
	conn->lifeline = -1;
	conn->status = IBV_WC_SUCCESS;
}

static void give_up(struct roce_connection *conn, const struct npu_fault *fault)
{
	conn->fault = *fault;
	conn->next_dial = npu_deadline(PAUSE_MS);
	disconnect(conn);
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

static int start_call(struct roce_connection *conn, enum roce_question question,
		      const struct npu_qp_name *qp, int timeout_ms)
{
	struct roce_request request = {question, *qp};

	conn->call = npu_call_new(conn->peer->via, &conn->peer->addr,
				  ROCE_SERVICE, NPU_ROUTE_ANY);
	if (!conn->call)
		return -FI_ENOMEM;
	npu_message_put(&conn->call->request, &request);
	conn->call_deadline = npu_deadline(timeout_ms);
	return 0;
}

static int poll_call(struct roce_connection *conn, int timeout_ms)
{
	int ret = npu_call_poll(conn->call, timeout_ms);

	return ret == -FI_EAGAIN && !npu_ms_until(conn->call_deadline) ?
		       -FI_ETIMEDOUT :
		       ret;
}

static int start_dial(struct roce *roce, struct roce_connection *conn)
{
	struct npu_qp_attr attr = {.cq = &roce->cq, .depth = ROCE_DEPTH};
	int ret = npu_qp_open(roce->rdma, &attr, &conn->qp);

	if (!ret)
		ret = start_call(conn, ROCE_CONNECT, &conn->qp.name,
				 conn->fault.err ? DOUBTFUL_CALL_MS : -1);
	return ret ? ret : poll_call(conn, NPU_CALL_PATIENCE_MS);
}

static int dial(struct roce *roce, struct roce_connection *conn)
{
	int ret = conn->call ? poll_call(conn, 0) : start_dial(roce, conn);

	if (ret)
		return ret;
	npu_message_get(&conn->call->reply, &conn->other);
	ret = npu_qp_connect(roce->rdma, &conn->qp, &conn->other);
	if (ret)
		return ret;
	conn->lifeline = npu_call_take_sock(conn->call);
	npu_call_free(conn->call);
	conn->call = NULL;
	npu_fault_clear(&conn->fault);
	return 0;
}

static struct roce_connection *connection_of(struct npu_engine_peer *peer)
{
	struct roce_connection *conn = peer->state[ROCE_SLOT];

	if (conn)
		return conn;
	conn = calloc(1, sizeof(*conn));
	if (conn) {
		conn->peer = peer;
		conn->lifeline = -1;
		npu_list_init(&conn->flights);
		npu_list_init(&conn->flying);
	}
	return peer->state[ROCE_SLOT] = conn;
}

/* If the network has not failed before, frames will find out what is wrong. */
static int redial(struct roce *roce, struct roce_connection *conn,
		  struct npu_fault *fault)
{
	int ret;

	if (!npu_ms_until(conn->next_dial)) {
		ret = dial(roce, conn);
		if (!ret || ret == -FI_EAGAIN)
			return ret;
		if (!conn->fault.err && ret != -FI_ECONNREFUSED)
			NPU_WARN_ONCE(FI_LOG_EP_DATA,
				      "transfers to %s go as frames, as no "
				      "queue pair can be connected: %s\n",
				      npu_addr_text(&conn->peer->addr).str,
				      fi_strerror(-ret));
		give_up(conn, &conn->fault);
	}
	if (!conn->fault.err)
		return -FI_EOPNOTSUPP;
	if (!fault->err)
		*fault = conn->fault;
	return conn->fault.err;
}

int npu_roce_connect(struct roce *roce, struct npu_engine_peer *peer,
		     struct roce_connection **found, struct npu_fault *fault)
{
	struct roce_connection *conn = *found = connection_of(peer);

	if (!conn)
		return -FI_EOPNOTSUPP;
	if (conn->flight_count)
		return conn->status || conn->flight_count == ROCE_DEPTH ?
			       -FI_EAGAIN :
			       0;
	if (conn->lifeline >= 0 && has_hung_up(conn))
		disconnect(conn);
	return conn->lifeline < 0 ? redial(roce, conn, fault) : 0;
}

/* A target that refuses an access says so once. If that is lost, it looks dead.
 */
static int ask_whether_refused(struct roce_connection *conn)
{
	int ret = conn->call ? 0 :
			       start_call(conn, ROCE_DID_REFUSE, &conn->other,
					  DOUBTFUL_CALL_MS);

	return ret ? ret : poll_call(conn, 0);
}

/*
 * Nothing behind a refused access has happened. But when the target's answers
 * were lost, it is not known which access that was, so no atomic may be
 * repeated.
 */
bool npu_roce_has_ended(struct roce_connection *conn, struct npu_fault *copies,
			struct npu_fault *atomics)
{
	static const struct npu_fault stale = {.err = -ESTALE},
				      gone = {.err = -FI_ECONNRESET};
	bool refused = conn->status == IBV_WC_REM_ACCESS_ERR;
	int ret;

	if (!conn->status && !has_hung_up(conn))
		return false;
	*atomics = refused	? stale :
		   conn->status ? npu_rdma_fault(conn->status) :
				  gone;
	if (conn->status == IBV_WC_RETRY_EXC_ERR) {
		ret = ask_whether_refused(conn);
		if (ret == -FI_EAGAIN)
			return false;
		refused = !ret;
	}
	*copies = refused ? stale : *atomics;
	if (refused)
		disconnect(conn);
	else
		give_up(conn, copies);
	return true;
}

void npu_roce_forget(struct npu_engine *engine, struct npu_engine_peer *peer)
{
	struct roce_connection *conn = peer->state[ROCE_SLOT];

	disconnect(conn);
	free(conn);
	peer->state[ROCE_SLOT] = NULL;
}
