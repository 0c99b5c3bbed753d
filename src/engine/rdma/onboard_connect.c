/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The initiator's set-up of a connection, in steps that never wait. */
#include "device/hccp/library.h"
#include "engine/rdma/onboard.h"
#include "util/log.h"
#include "util/system.h"
#include <stdlib.h>

/* Each pause between two steps is this part of the time spent so far. */
#define PAUSE_DIVISOR 16

static int take_slot(struct npu_onboard_conn *conn)
{
	struct npu_onboard *onboard = conn->onboard;
	struct npu_device *device = onboard->device;
	const uint32_t zero = 0;
	const bool *unused =
		memchr(onboard->slot_taken, false, sizeof(onboard->slot_taken));

	if (!unused)
		return npu_fail(&conn->fault, -FI_ENOSPC,
				"a domain has room for %d connections",
				NPU_ONBOARD_SLOTS);
	conn->slot = (int) (unused - onboard->slot_taken);
	onboard->slot_taken[conn->slot] = true;
	return device->ops->write(device, &onboard->slots[conn->slot], &zero,
				  sizeof(zero), &conn->fault);
}

static int begin(struct npu_onboard_conn *conn)
{
	struct npu_onboard *onboard = conn->onboard;
	int ret = npu_random(&conn->id, sizeof(conn->id));

	if (ret)
		return npu_fail(&conn->fault, ret, "no random numbers");
	conn->state = NPU_ONBOARD_CONNECTING;
	conn->since = conn->next_try = npu_now_ns();
	ret = take_slot(conn);
	return ret ? ret :
		     onboard->driver->qp_open(onboard->port, conn->id, NULL,
					      &conn->ours, &conn->qp,
					      &conn->fault);
}

/* Has the owner take a step. -FI_EAGAIN until it answers. */
static int step_theirs(struct npu_onboard_conn *conn)
{
	const struct npu_onboard_question question = {
		.kind = NPU_ONBOARD_CONNECT,
		.physical = conn->physical,
		.id = conn->id,
		.hello = conn->ours};
	struct npu_onboard_answer answer;
	int ret = npu_onboard_ask(conn, &question, &answer);

	if (ret == -FI_EAGAIN)
		return ret;
	if (ret)
		return npu_fail(&conn->fault, -FI_EIO, "at the peer: %.100s",
				*answer.reason ? answer.reason :
						 fi_strerror(-ret));
	conn->theirs = answer.hello;
	conn->beacon_addr = answer.beacon_addr;
	conn->beacon_key = answer.beacon_key;
	return 0;
}

static int step_ours(struct npu_onboard_conn *conn)
{
	int ret = conn->onboard->driver->qp_connect(conn->qp, &conn->theirs,
						    &conn->fault);

	conn->is_connected = !ret;
	return ret;
}

static int start_trial(struct npu_onboard_conn *conn)
{
	struct npu_onboard *onboard = conn->onboard;
	struct npu_onboard_flight *flight;
	int ret = onboard->driver->import(onboard->port, &conn->beacon_key,
					  &conn->beacon, &conn->fault);

	if (ret)
		return ret;
	conn->has_beacon = true;
	flight = calloc(1, sizeof(*flight));
	if (!flight)
		return npu_fail(&conn->fault, -FI_ENOMEM, "out of memory");
	flight->request = npu_onboard_fence(conn, 0);
	conn->state = NPU_ONBOARD_ON_TRIAL;
	npu_onboard_launch(conn, flight);
	return -FI_EAGAIN;
}

static int step_both(struct npu_onboard_conn *conn)
{
	uint64_t now = npu_now_ns();
	int ret;

	if (now < conn->next_try)
		return -FI_EAGAIN;
	if (now - conn->since > NPU_ONBOARD_PATIENCE_MS * NPU_MS)
		return npu_fail(&conn->fault, -FI_ETIMEDOUT,
				"no connection after %d seconds",
				NPU_ONBOARD_PATIENCE_MS / 1000);
	conn->next_try = now + (now - conn->since) / PAUSE_DIVISOR;
	ret = conn->lifeline < 0 ? step_theirs(conn) : 0;
	if (!ret && !conn->is_connected)
		ret = step_ours(conn);
	if (ret)
		return ret;
	return conn->lifeline < 0 ? -FI_EAGAIN : start_trial(conn);
}

/* After a long time without progress, the owner may have given up its end. */
static bool was_neglected(const struct npu_onboard_conn *conn)
{
	return npu_now_ns() >
	       conn->next_try + NPU_ONBOARD_PATIENCE_MS / 4 * NPU_MS;
}

static int step(struct npu_onboard_conn *conn)
{
	int ret;

	if (conn->state == NPU_ONBOARD_ON_TRIAL) {
		npu_onboard_advance(conn);
		return conn->state == NPU_ONBOARD_READY ? 0 : -FI_EAGAIN;
	}
	if (conn->state == NPU_ONBOARD_CONNECTING && was_neglected(conn))
		npu_onboard_disconnect(conn);
	ret = conn->state == NPU_ONBOARD_DOWN ? begin(conn) : 0;
	if (!ret)
		ret = step_both(conn);
	if (ret == -FI_EADDRINUSE && ++conn->clashes < NPU_ONBOARD_SLOTS) {
		npu_onboard_disconnect(conn);
		return -FI_EAGAIN;
	}
	if (ret != -FI_EAGAIN)
		npu_onboard_fail(conn);
	return -FI_EAGAIN;
}

int npu_onboard_connect(struct npu_onboard_conn *conn)
{
	int ret = 0;

	if (conn->state != NPU_ONBOARD_READY &&
	    conn->state != NPU_ONBOARD_REFUSED)
		ret = step(conn);
	return conn->state == NPU_ONBOARD_REFUSED ? -FI_EOPNOTSUPP : ret;
}
