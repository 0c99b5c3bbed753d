/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/conn.h"
#include "util/copy.h"
#include "util/system.h"
#include <stdlib.h>

/* How long a late service thread can put off the news of a death. */
#define NOTICE_PATIENCE_MS 1000
#define PROBE_MS	   200

struct npu_conn *npu_conn_find(struct npu_worker *worker,
			       const struct npu_addr *addr)
{
	return npu_hash_get(&worker->conns_by_addr, npu_addr_key(addr),
			    struct npu_conn, node);
}

static int meet_context(struct npu_worker *worker, size_t context)
{
	struct npu_slots *slots;

	if (context <= worker->context_count)
		return 0;
	slots = realloc(worker->context_slots, context * sizeof(*slots));
	if (!slots)
		return -FI_ENOMEM;
	while (worker->context_count < context)
		slots[worker->context_count++] = (struct npu_slots){0};
	worker->context_slots = slots;
	return 0;
}

static uint64_t source_for(struct npu_conn *conn)
{
	struct npu_addr first = npu_addr_context(npu_conn_addr(conn), 0);
	struct npu_conn *former = npu_conn_known(conn->worker, conn->index);

	return former ? former->source : npu_addr_key(&first) | 1;
}

struct npu_conn *npu_conn_get(struct npu_worker *worker,
			      const struct npu_addr *addr)
{
	struct npu_conn *conn = npu_conn_find(worker, addr);

	npu_worker_assert_locked(worker);
	if (conn) {
		npu_conn_hold(conn);
		return conn;
	}
	conn = meet_context(worker, addr->context) ?
		       NULL :
		       npu_alloc_apart(npu_protocols.conn_size);
	if (!conn)
		return NULL;
	conn->worker = worker;
	conn->users = 1;
	conn->index = npu_av_find(worker->av, addr);
	npu_hybm_peer_init(&conn->memory, &worker->memory, addr);
	conn->source = source_for(conn);
	for (size_t i = 0; i < NPU_Q_COUNT; i++)
		npu_list_init(&conn->queues[i]);
	npu_list_init(&conn->channels);
	npu_list_init(&conn->requests);
	npu_list_init(&conn->unacked);
	npu_list_init(&conn->busy);
	npu_foreach_protocol (protocol, init_conn)
		protocol->init_conn(conn);
	npu_list_append(&worker->conns, &conn->entry);
	npu_hash_insert(&worker->conns_by_addr, &conn->node,
			npu_addr_key(addr));
	return conn;
}

void npu_conn_put(struct npu_conn *conn)
{
	if (--conn->users)
		return;
	npu_assert(!conn->request_count && npu_list_empty(&conn->channels));
	npu_dial_free(conn->dial);
	npu_call_free(conn->call);
	npu_hybm_peer_reset(&conn->memory);
	npu_hash_remove(&conn->worker->conns_by_addr, &conn->node);
	npu_list_remove(&conn->entry);
	npu_free_counted(conn);
}

void npu_conn_mark_busy(struct npu_conn *conn)
{
	if (!npu_list_empty(&conn->busy))
		return;
	npu_conn_hold(conn);
	npu_list_append(&conn->worker->busy_conns, &conn->busy);
	/* A sleeper has set no timer for this. */
	npu_ctl_ep_wake(&conn->worker->links.ep);
}

int npu_unreachable(const struct npu_addr *addr, int err)
{
	return NPU_REFUSE(err, FI_LOG_EP_CTRL, "cannot reach %s: %s\n",
			  npu_addr_text(addr).str, fi_strerror(-err));
}

void npu_conn_clear_error(struct npu_conn *conn)
{
	conn->lives += conn->error != 0;
	conn->error = 0;
}

int npu_conn_report_failure(struct npu_conn *conn, int err)
{
	int ret = 0;

	npu_foreach_protocol (protocol, peer_failed)
		ret = protocol->peer_failed(conn, err) ?: ret;
	return ret;
}

void npu_conn_add_channel(struct npu_conn *conn, struct npu_channel *channel)
{
	channel->owner = conn;
	npu_list_append(&conn->channels, &channel->entry);
}

static void set_tx(struct npu_conn *conn, struct npu_channel *channel)
{
	conn->tx = channel;
	conn->settled_tx = channel && !channel->ops->settled ? channel : NULL;
	conn->settled = 0;
	conn->unreachable = 0;
	npu_dial_free(conn->dial);
	conn->dial = NULL;
}

/* The peer sends nothing on the channel before it has seen this. */
static int greet(struct npu_channel *channel)
{
	int ret = channel->ops->send(channel, npu_frame_word(NPU_HELLO, 0, 0),
				     0, 0, NULL);

	/* A new channel has room. If it is broken, it will end. */
	if (ret != -FI_EAGAIN)
		return 0;
	npu_channel_close(channel);
	return -FI_ENOMEM;
}

int npu_conn_poll_dial(struct npu_conn *conn, int timeout_ms)
{
	struct npu_channel *channel;
	int ret = npu_dial_poll(conn->dial, timeout_ms, &channel);

	if (ret == -FI_EAGAIN)
		return ret;
	if (!ret)
		ret = greet(channel);
	set_tx(conn, ret ? NULL : channel);
	conn->worker->activity++;
	if (ret) {
		conn->unreachable = npu_unreachable(npu_conn_addr(conn), ret);
		conn->patience_ends = npu_deadline(NOTICE_PATIENCE_MS);
		conn->drained = false;
		return ret;
	}
	npu_conn_hold(conn);
	npu_conn_add_channel(conn, channel);
	return 0;
}

int npu_conn_connect(struct npu_conn *conn, int timeout_ms)
{
	bool is_new = !conn->dial;
	int ret;

	if (conn->tx)
		return 0;
	if (conn->error || conn->unreachable)
		return conn->error ? conn->error : conn->unreachable;
	if (is_new)
		conn->dial =
			npu_dial_new(&conn->worker->links, npu_conn_addr(conn));
	if (!conn->dial)
		return -FI_ENOMEM;
	/* Only the first caller that can wait does. */
	ret = npu_conn_poll_dial(conn,
				 is_new || !conn->waited ? timeout_ms : 0);
	conn->waited = timeout_ms || (conn->waited && !is_new);
	if (ret)
		npu_conn_mark_busy(conn);
	return ret;
}

/* Until now the caller might have dropped the channel, and anything sent on it.
 */
void npu_conn_greeted(struct npu_channel *channel)
{
	struct npu_conn *conn = channel->owner;

	/* An error gives way only to a channel whose end would set it again. */
	if (conn->may_be_back)
		npu_conn_clear_error(conn);
	conn->may_be_back = false;
	if (!conn->tx && !conn->error)
		set_tx(conn, channel);
}

void npu_conn_drop_channel(struct npu_channel *channel)
{
	struct npu_conn *conn = channel->owner;

	if (conn->tx == channel || (conn->tx && conn->error))
		set_tx(conn, NULL);
	npu_list_remove(&channel->entry);
	if (npu_list_empty(&conn->channels))
		conn->may_be_back = false;
	npu_channel_close(channel);
	npu_conn_put(conn);
}

void npu_conn_drop_channels(struct npu_conn *conn)
{
	struct npu_channel *channel;

	set_tx(conn, NULL);
	while ((channel = npu_list_pop(&conn->channels, struct npu_channel,
				       entry)))
		npu_conn_drop_channel(channel);
}

bool npu_conn_has_gone(const struct npu_conn *conn)
{
	struct npu_channel *channel;

	npu_list_foreach (channel, &conn->channels, entry) {
		if (channel->parted)
			return true;
	}
	return conn->error || conn->is_closing;
}

/*
 * Over a network, the news of a death queues behind the frames that we refuse,
 * but a dead peer's kernel answers a frame of ours with a reset.
 */
int npu_conn_stall(struct npu_conn *conn)
{
	struct npu_worker *worker = conn->worker;
	bool may_be_awaited =
		conn->request_count || worker->directed || worker->has_watchers;

	worker->stalled = true;
	if (may_be_awaited && !conn->settled_tx &&
	    !npu_ms_until(conn->next_probe)) {
		conn->next_probe = npu_deadline(PROBE_MS);
		npu_conn_send(conn, npu_frame_word(NPU_HELLO, 0, 0), 0, 0,
			      NULL);
	}
	return -FI_EAGAIN;
}
