/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A connection's flights: posted in batches, landed in order, or failed. */
#include "device/hccp/library.h"
#include "device/queue.h"
#include "engine/rdma/onboard.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"
#include <stdlib.h>

#define BELLS 64
/* A fence gives no error: it just never lands. After this, find out why. */
#define OVERDUE_MS 50
/* The owner's time to explain, once the patience has run out. */
#define LAST_INQUIRY_MS 2000
/* Each look at a slot is a blocking copy, so pauses grow with the wait. */
#define LOOK_DIVISOR	  4
#define LOOK_PAUSE_MAX_MS 1

struct npu_onboard_conn *npu_onboard_conn_new(struct npu_onboard *onboard,
					      struct npu_engine_peer *peer,
					      unsigned int physical)
{
	struct npu_onboard_conn *conn = calloc(1, sizeof(*conn));

	if (!conn)
		return NULL;
	conn->onboard = onboard;
	conn->peer = peer;
	conn->physical = physical;
	conn->lifeline = -1;
	conn->slot = -1;
	npu_list_init(&conn->flights);
	npu_list_init(&conn->entry);
	return conn;
}

static void hang_up(struct npu_onboard_conn *conn)
{
	npu_call_free(conn->call);
	conn->call = NULL;
}

int npu_onboard_ask(struct npu_onboard_conn *conn,
		    const struct npu_onboard_question *question,
		    struct npu_onboard_answer *answer)
{
	int ret;

	*answer = (struct npu_onboard_answer){0};
	if (!conn->call) {
		conn->call = npu_call_new(
			conn->peer->via, &conn->peer->addr,
			NPU_SERVICE_ENGINE + conn->onboard->engine->ops->path,
			NPU_ROUTE_ANY);
		if (!conn->call)
			return -FI_ENOMEM;
		npu_message_put(&conn->call->request, question);
	}
	ret = npu_call_poll(conn->call, 0);
	if (ret == -FI_EAGAIN)
		return ret;
	npu_message_get(&conn->call->reply, answer);
	if (!ret && answer->is_connected && conn->lifeline < 0)
		conn->lifeline = npu_call_take_sock(conn->call);
	hang_up(conn);
	return ret;
}

/* Connections share the stream, and each looks out for a change of count. */
static void reap_bells(struct npu_onboard *onboard)
{
	const struct npu_queue_ops *ops = onboard->device->ops->queue;
	int ret;

	for (; onboard->bells_unreaped; onboard->bells_unreaped--) {
		ret = ops->reap(onboard->bells, &onboard->bell_fault);
		if (ret == -FI_EAGAIN)
			return;
		onboard->bell_failures += ret != 0;
	}
}

static int ring(struct npu_onboard *onboard,
		const struct npu_onboard_bell *bell, struct npu_fault *fault)
{
	struct npu_device *device = onboard->device;
	const struct npu_step step = {.kind = NPU_STEP_TASK,
				      .from = bell,
				      .enqueue = onboard->driver->ring};
	int ret = 0;

	if (!onboard->bells)
		ret = device->ops->queue->open(device, BELLS, &onboard->bells);
	if (ret)
		return npu_fail(fault, ret, "no stream for doorbells: %s",
				fi_strerror(-ret));
	ret = device->ops->queue->submit(onboard->bells, &step, 1, fault);
	onboard->bells_unreaped += !ret;
	return ret;
}

static void finish_oldest(struct npu_onboard_conn *conn,
			  const struct npu_fault *fault)
{
	struct npu_onboard_flight *flight =
		npu_list_pop(&conn->flights, struct npu_onboard_flight, entry);

	if (fault)
		flight->fault = *fault;
	if (flight->job)
		npu_list_append(&conn->onboard->finished, &flight->entry);
	else
		free(flight);
	if (++conn->landed == conn->queued)
		npu_list_detach(&conn->entry);
}

static void close_end(struct npu_onboard_conn *conn)
{
	struct npu_onboard *onboard = conn->onboard;

	/* A doorbell must not ring for a queue pair that has gone. */
	if (onboard->bells_unreaped && conn->has_beacon) {
		onboard->device->ops->queue->wait(onboard->bells);
		reap_bells(onboard);
	}
	if (conn->qp)
		onboard->driver->qp_close(conn->qp);
	if (conn->has_beacon && onboard->driver->unimport)
		onboard->driver->unimport(onboard->port, &conn->beacon);
	if (conn->slot >= 0)
		onboard->slot_taken[conn->slot] = false;
	npu_socket_close(conn->lifeline);
	hang_up(conn);
}

void npu_onboard_disconnect(struct npu_onboard_conn *conn)
{
	close_end(conn);
	while (conn->landed != conn->queued)
		finish_oldest(conn, &conn->fault);
	conn->state = NPU_ONBOARD_DOWN;
	conn->qp = NULL;
	conn->lifeline = conn->slot = -1;
	conn->is_connected = conn->has_beacon = false;
	conn->landed = conn->posted = conn->queued = 0;
}

void npu_onboard_fail(struct npu_onboard_conn *conn)
{
	const char *name = npu_onboard_name(conn->onboard);
	struct npu_addr_text peer = npu_addr_text(&conn->peer->addr);
	bool had_worked = conn->state == NPU_ONBOARD_READY;

	/* Some bytes may have moved: this is no cue to try another way. */
	if (conn->fault.err == -FI_EOPNOTSUPP)
		conn->fault.err = -FI_EIO;
	if (!had_worked)
		NPU_WARN_ONCE(FI_LOG_EP_DATA,
			      "%s cannot connect to %s, so device memory is "
			      "staged through the host: %s\n",
			      name, peer.str, conn->fault.text);
	else if (conn->fault.err != -ESTALE)
		NPU_WARN(FI_LOG_EP_DATA, "%s to %s has failed: %s\n", name,
			 peer.str, conn->fault.text);
	npu_onboard_disconnect(conn);
	if (had_worked)
		return;
	conn->state = NPU_ONBOARD_REFUSED;
	conn->peer->lost_paths |= 1U << conn->onboard->engine->ops->path;
}

struct npu_onboard_request npu_onboard_fence(struct npu_onboard_conn *conn,
					     uint32_t count)
{
	struct npu_onboard *onboard = conn->onboard;

	return (struct npu_onboard_request){
		.is_read = true,
		.is_fence = true,
		.len = sizeof(uint32_t),
		.local_addr = (uintptr_t) &onboard->slots[conn->slot],
		.remote_addr = conn->beacon_addr +
			       count % NPU_ONBOARD_BEACON * sizeof(uint32_t),
		.local = &onboard->slot_memory->segment,
		.remote = &conn->beacon,
	};
}

static void restart_clock(struct npu_onboard_conn *conn)
{
	conn->since = npu_now_ns();
	conn->next_look = conn->since;
	conn->next_try = conn->since + OVERDUE_MS * NPU_MS;
	hang_up(conn);
}

/* Posts the flights that have not been, if any, and rings for them. */
static int post(struct npu_onboard_conn *conn)
{
	struct npu_onboard_request requests[NPU_ONBOARD_BATCH];
	struct npu_onboard *onboard = conn->onboard;
	uint32_t skipped = 0, count = 0;
	struct npu_onboard_flight *flight, *last = NULL;
	struct npu_onboard_bell bell;
	int ret;

	npu_list_foreach (flight, &conn->flights, entry) {
		if (skipped++ < conn->posted - conn->landed)
			continue;
		requests[count++] = flight->request;
		last = flight;
	}
	if (!onboard->port->is_polled)
		requests[count++] = npu_onboard_fence(conn, conn->queued);
	if (conn->posted == conn->landed) {
		conn->bell_failures = onboard->bell_failures;
		restart_clock(conn);
	}
	conn->posted = conn->queued;
	ret = onboard->driver->post(conn->qp, requests, count, &bell,
				    &conn->fault);
	if (ret)
		return ret;
	if (last)
		last->bell = bell;
	return ring(onboard, &bell, &conn->fault);
}

static bool can_post(struct npu_onboard *onboard)
{
	reap_bells(onboard);
	return onboard->bells_unreaped < BELLS;
}

/* While earlier flights are out, later ones gather into a batch. */
void npu_onboard_launch(struct npu_onboard_conn *conn,
			struct npu_onboard_flight *flight)
{
	npu_list_append(&conn->flights, &flight->entry);
	if (conn->queued++ != conn->landed)
		return;
	npu_list_append(&conn->onboard->active, &conn->entry);
	if (can_post(conn->onboard) && post(conn))
		npu_onboard_fail(conn);
}

/* How many more flights have arrived. Sets conn->fault if the next will not. */
static uint32_t count_arrivals(struct npu_onboard_conn *conn)
{
	struct npu_onboard *onboard = conn->onboard;
	struct npu_device *device = onboard->device;
	uint32_t mark, count = 0;

	npu_fault_clear(&conn->fault);
	if (onboard->port->is_polled)
		count = onboard->driver->poll(conn->qp, &conn->fault);
	else if (!device->ops->read(device, &mark, &onboard->slots[conn->slot],
				    sizeof(mark), &conn->fault))
		count = (mark - conn->landed) % NPU_ONBOARD_BEACON;
	if (count <= conn->posted - conn->landed)
		return count;
	npu_fault_set(&conn->fault, -FI_EIO,
		      "the port reports more requests than were posted");
	return 0;
}

static int land(struct npu_onboard_conn *conn)
{
	const struct npu_onboard_driver *driver = conn->onboard->driver;
	uint32_t count = count_arrivals(conn);
	struct npu_onboard_bell bell;

	if (!count)
		return conn->fault.err;
	do {
		bell = npu_list_first(&conn->flights, struct npu_onboard_flight,
				      entry)
			       ->bell;
		finish_oldest(conn, NULL);
	} while (--count);
	restart_clock(conn);
	if (driver->retire && driver->retire(conn->qp, &bell, &conn->fault))
		return conn->fault.err;
	conn->state = NPU_ONBOARD_READY;
	return conn->fault.err;
}

/* Asks the owner whether it is still there, and the flights' memory too. */
static int inquire(struct npu_onboard_conn *conn)
{
	struct npu_onboard_question question = {.kind = NPU_ONBOARD_INQUIRE,
						.physical = conn->physical,
						.id = conn->id};
	const struct npu_onboard_flight *flight;
	struct npu_onboard_answer answer;
	size_t count = 0;
	int ret;

	npu_list_foreach (flight, &conn->flights, entry)
		question.serials[count++] = flight->serial;
	ret = npu_onboard_ask(conn, &question, &answer);
	if (ret == -ESTALE)
		return npu_fail(&conn->fault, ret,
				"the peer has closed the region");
	if (ret == -FI_ENOTCONN || ret == -FI_ECONNREFUSED)
		return npu_fail(&conn->fault, -FI_ECONNRESET,
				"the peer has gone");
	/* A call that fails in another way says nothing about the flights. */
	return ret == -FI_EAGAIN ? ret : 0;
}

static int check_port(struct npu_onboard_conn *conn)
{
	struct npu_onboard *onboard = conn->onboard;

	if (onboard->driver->check)
		return onboard->driver->check(conn->qp, &conn->fault);
	return !onboard->port->is_polled && can_post(onboard) ? post(conn) : 0;
}

/* The peer may have closed just because the data had come. */
static int look_once_more(struct npu_onboard_conn *conn)
{
	const struct npu_fault verdict = conn->fault;
	uint32_t landed = conn->landed;

	if (!land(conn) && conn->landed != landed)
		return 0;
	conn->fault = verdict;
	return verdict.err;
}

static int watch(struct npu_onboard_conn *conn)
{
	struct npu_onboard *onboard = conn->onboard;
	uint64_t now = npu_now_ns();
	uint64_t deadline = conn->since + NPU_ONBOARD_PATIENCE_MS * NPU_MS;
	int ret;

	reap_bells(onboard);
	if (conn->bell_failures != onboard->bell_failures) {
		conn->fault = onboard->bell_fault;
		return conn->fault.err;
	}
	if (now < conn->next_try)
		return 0;
	if (!conn->call)
		conn->asked = now;
	ret = inquire(conn);
	if (ret == -FI_EAGAIN &&
	    now < npu_max(deadline, conn->asked + LAST_INQUIRY_MS * NPU_MS))
		return 0;
	conn->next_try = npu_min(now + (now - conn->since) / 2, deadline);
	if (ret && ret != -FI_EAGAIN)
		return look_once_more(conn);
	if (now < deadline)
		return check_port(conn);
	return npu_fail(&conn->fault, -FI_ETIMEDOUT,
			"nothing has arrived for %d seconds",
			NPU_ONBOARD_PATIENCE_MS / 1000);
}

static bool is_time_to_look(struct npu_onboard_conn *conn)
{
	uint64_t now;

	if (conn->onboard->port->is_polled)
		return true;
	now = npu_now_ns();
	if (now < conn->next_look)
		return false;
	conn->next_look = now + npu_min((now - conn->since) / LOOK_DIVISOR,
					LOOK_PAUSE_MAX_MS * NPU_MS);
	return true;
}

void npu_onboard_advance(struct npu_onboard_conn *conn)
{
	int ret = conn->posted != conn->landed && is_time_to_look(conn) ?
			  land(conn) :
			  0;

	if (!ret && conn->posted != conn->landed)
		ret = watch(conn);
	if (!ret && conn->posted != conn->queued && can_post(conn->onboard))
		ret = post(conn);
	if (ret)
		npu_onboard_fail(conn);
}
