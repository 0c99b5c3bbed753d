/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "proto/recv.h"
#include "core/conn_av.h"
#include "core/progress.h"
#include "proto/arrival.h"

#define DEFAULT_MIN_MULTI_RECV 64

struct worker_state {
	struct npu_rx_queue queue;
	struct npu_worker *worker;
	struct npu_list member; /* of the queue that it uses */
};

static struct worker_state *state_of(const struct npu_worker *worker)
{
	return npu_worker_state(worker, &npu_recv_protocol);
}

/* Reports a receive that is to get no further message. */
static int fail(struct npu_rx_queue *queue, const struct npu_recv *recv,
		int err)
{
	bool releases = recv->flags & FI_MULTI_RECV && !recv->receipts;

	return npu_rx_queue_report(
		queue,
		&(struct fi_cq_tagged_entry){
			.op_context = recv->match.context,
			.flags = FI_RECV |
				 (recv->flags & (FI_MSG | FI_TAGGED)) |
				 (releases ? FI_MULTI_RECV : 0),
			.tag = recv->match.selector.tag},
		err);
}

static void retire(struct npu_rx_queue *queue, struct npu_recv *recv)
{
	if (recv->flags & FI_MULTI_RECV && recv->receipts)
		recv->retired = true;
	else
		npu_recv_free(queue, recv);
}

static struct npu_arrival *find_arrival(struct npu_rx_queue *queue,
					const struct npu_recv *recv)
{
	return npu_arrival_of(npu_unexpected_find(
		npu_matcher_for(queue, recv->flags), &recv->match.selector));
}

/* Returns 1 if the receive still has room, 0 if it is used up, or -FI_EAGAIN.
 */
static int take_unexpected(struct npu_rx_queue *queue, struct npu_recv *recv)
{
	struct npu_matcher *matcher = npu_matcher_for(queue, recv->flags);
	struct npu_arrival *arrival;
	int has_room = 1;

	while (has_room && (arrival = find_arrival(queue, recv))) {
		has_room = npu_arrival_deliver(arrival, recv);
		if (has_room < 0)
			return has_room;
		npu_unexpected_remove(matcher, &arrival->match);
		npu_arrival_free(arrival);
	}
	return has_room;
}

/* Only a channel shows that the peer has gone. Progress fails the receives that
 * are directed at it then. */
static void watch(struct npu_conn *source)
{
	if (npu_conn_connect(source, 0))
		npu_conn_mark_busy(source);
}

/* These three return 1 if the receive is still the caller's to free. */

static int peek(struct npu_rx_queue *queue, struct npu_recv *recv)
{
	struct npu_completion completion;
	struct worker_state *member;
	struct npu_arrival *arrival;

	npu_list_foreach (member, &queue->members, member)
		npu_worker_progress(member->worker);
	arrival = find_arrival(queue, recv);
	if (!arrival)
		return fail(queue, recv, -FI_ENOMSG) ?: 1;
	if (recv->flags & FI_DISCARD)
		return take_unexpected(queue, recv);
	completion = npu_recv_completion(
		recv, arrival->conn, &arrival->frame, NULL,
		npu_message_len(&arrival->frame, arrival->payload));
	if (npu_cq_write(arrival->conn->worker->rx_cq, &completion.entry,
			 completion.source))
		return -FI_EAGAIN;
	if (recv->flags & FI_CLAIM) {
		npu_claimed_add(&queue->matchers[true], &arrival->match,
				recv->match.context);
		npu_list_append(&queue->claimed, &arrival->match.order);
	}
	return 1;
}

static int take_claimed(struct npu_rx_queue *queue, struct npu_recv *recv)
{
	struct npu_matcher *matcher = &queue->matchers[true];
	struct npu_arrival *arrival =
		npu_arrival_of(npu_claimed_find(matcher, recv->match.context));

	if (!arrival)
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_EP_DATA,
			"no message was claimed with the context %p\n",
			recv->match.context);
	if (npu_arrival_deliver(arrival, recv) < 0)
		return -FI_EAGAIN;
	npu_claimed_remove(matcher, &arrival->match);
	npu_list_remove(&arrival->match.order);
	npu_arrival_free(arrival);
	return 0;
}

static int post(struct npu_rx_queue *queue, struct npu_recv *recv,
		struct npu_conn *source)
{
	int ret = take_unexpected(queue, recv);

	if (ret < 0 && (recv->used || recv->receipts)) {
		/* Later messages must not overtake those that it had no memory
		 * for. */
		fail(queue, recv, -FI_ENOMEM);
		retire(queue, recv);
		return 0;
	}
	if (ret <= 0)
		return ret;
	npu_posted_add(npu_matcher_for(queue, recv->flags), &recv->match);
	if (source)
		watch(source);
	return 0;
}

static int recv_new(struct npu_worker *worker, const struct fi_msg_tagged *msg,
		    uint64_t flags, struct npu_recv **made)
{
	struct npu_recv *recv;
	struct npu_buf buf;
	int ret = npu_buf_from_iov(
		&buf, worker, msg->msg_iov, msg->desc,
		flags & (FI_PEEK | FI_DISCARD) ? 0 : msg->iov_count);

	if (ret)
		return ret;
	recv = *made = npu_pool_get(npu_recv_pool(worker->rx_queue, &buf));
	if (!recv)
		return -FI_ENOMEM;
	recv->match.selector = (struct npu_selector){msg->tag, msg->ignore, 0};
	recv->match.context = msg->context;
	/* A probe's answer is not subject to selective completion. */
	recv->flags = flags | (flags & FI_PEEK ? FI_COMPLETION : 0);
	recv->addr = msg->addr;
	recv->used = 0;
	recv->receipts = 0;
	recv->retired = false;
	npu_buf_assign(&recv->buf, &buf);
	return 0;
}

int npu_recv_post(struct npu_worker *worker, const struct fi_msg_tagged *msg,
		  uint64_t flags)
{
	bool by_context = (flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
	struct npu_rx_queue *queue = worker->rx_queue;
	struct npu_recv *recv = NULL;
	struct npu_conn *source = NULL;
	int ret = recv_new(worker, msg, flags, &recv);

	if (!ret && flags & FI_MULTI_RECV && recv->buf.count > 1)
		ret = NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_DATA,
				 "FI_MULTI_RECV takes one buffer\n");
	if (!ret && worker->directed && msg->addr != FI_ADDR_UNSPEC &&
	    !by_context)
		ret = npu_conn_resolve(queue->home ?: worker, msg->addr,
				       &source);
	if (!ret) {
		recv->match.selector.source = source ? source->source : 0;
		ret = flags & FI_PEEK ? peek(queue, recv) :
		      by_context      ? take_claimed(queue, recv) :
					post(queue, recv, source);
	}
	if (ret && recv)
		npu_recv_free(queue, recv);
	return ret < 0 ? ret : 0;
}

struct withdrawal {
	struct npu_rx_queue *queue;
	uint64_t source; /* 0 for all */
	int err;
};

static int withdraw(struct npu_posted *posted, void *arg)
{
	const struct withdrawal *which = arg;

	if (which->source && posted->selector.source != which->source)
		return 0;
	if (fail(which->queue, (struct npu_recv *) posted, which->err))
		return -FI_EAGAIN;
	npu_posted_remove(posted);
	retire(which->queue, (struct npu_recv *) posted);
	return 0;
}

static int withdraw_each(struct npu_rx_queue *queue, uint64_t source, int err)
{
	struct withdrawal which = {queue, source, err};

	return npu_posted_each(&queue->matchers[true], withdraw, &which) ?:
		       npu_posted_each(&queue->matchers[false], withdraw,
				       &which);
}

int npu_recv_cancel(struct npu_worker *worker, void *context)
{
	struct withdrawal which = {worker->rx_queue, 0, -FI_ECANCELED};
	struct npu_matcher *matchers = which.queue->matchers;
	struct npu_posted *posted;

	if (!context)
		return 0;
	posted = npu_posted_with_context(&matchers[true], context) ?:
			 npu_posted_with_context(&matchers[false], context);
	return posted ? withdraw(posted, &which) : 0;
}

void npu_recv_cancel_all(struct npu_worker *worker)
{
	withdraw_each(worker->rx_queue, 0, -FI_ECANCELED);
}

static bool is_shared(const struct npu_worker *worker)
{
	return worker->rx_queue != &state_of(worker)->queue;
}

/* A live peer may lack one context. A channel to another shows its death. */
static bool is_reached_otherwise(const struct npu_conn *conn)
{
	struct npu_conn *other;

	npu_list_foreach (other, &conn->worker->conns, entry) {
		if (other->source == conn->source && other->tx)
			return true;
	}
	return false;
}

static int fail_directed(struct npu_conn *conn, int err)
{
	if (err == conn->unreachable && is_reached_otherwise(conn))
		return 0;
	return conn->worker->directed || is_shared(conn->worker) ?
		       withdraw_each(conn->worker->rx_queue, conn->source,
				     err) :
		       0;
}

static int watch_source(struct npu_posted *posted, void *home)
{
	struct npu_conn *source;

	if (posted->selector.source &&
	    !npu_conn_resolve(home, ((struct npu_recv *) posted)->addr,
			      &source))
		watch(source);
	return 0;
}

/* A new one takes over watching the sources of directed receives. */
static void find_home(struct npu_rx_queue *queue)
{
	struct npu_worker *former = queue->home;

	queue->home = npu_list_empty(&queue->members) ?
			      NULL :
			      npu_list_first(&queue->members,
					     struct worker_state, member)
				      ->worker;
	if (!queue->home || queue->home == former)
		return;
	npu_posted_each(&queue->matchers[false], watch_source, queue->home);
	npu_posted_each(&queue->matchers[true], watch_source, queue->home);
}

void npu_recv_start(struct npu_worker *worker)
{
	npu_assert(worker->rx_cq && npu_list_empty(&state_of(worker)->member));
	npu_list_append(&worker->rx_queue->members, &state_of(worker)->member);
	find_home(worker->rx_queue);
}

void npu_recv_stop(struct npu_worker *worker)
{
	npu_list_detach(&state_of(worker)->member);
	find_home(worker->rx_queue);
	if (!is_shared(worker))
		npu_recv_cancel_all(worker);
}

static void init_worker(struct npu_worker *worker)
{
	struct worker_state *state = state_of(worker);
	struct npu_rx_queue *queue = &state->queue;

	npu_pool_init(&queue->recvs,
		      offsetof(struct npu_recv, buf) + NPU_BUF_SHORT);
	npu_pool_init(&queue->vector_recvs, sizeof(struct npu_recv));
	npu_matcher_init(&queue->matchers[0]);
	npu_matcher_init(&queue->matchers[1]);
	npu_list_init(&queue->claimed);
	npu_list_init(&queue->members);
	queue->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
	npu_list_init(&state->member);
	state->worker = worker;
	worker->rx_queue = queue;
}

static void free_worker(struct npu_worker *worker)
{
	struct npu_rx_queue *queue = &state_of(worker)->queue;

	npu_matcher_destroy(&queue->matchers[0]);
	npu_matcher_destroy(&queue->matchers[1]);
	npu_pool_destroy(&queue->recvs);
	npu_pool_destroy(&queue->vector_recvs);
}

struct npu_protocol npu_recv_protocol = {
	.worker_size = sizeof(struct worker_state),
	.init_worker = init_worker,
	.close_worker = npu_recv_stop,
	.free_worker = free_worker,
	.peer_failed = fail_directed,
};
