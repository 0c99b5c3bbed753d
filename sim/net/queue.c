/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "net/queue.h"
#include "core/device.h"
#include "core/region.h"
#include "core/stream.h"
#include <stdlib.h>
#include <string.h>

/* How long and how often a request is resent to a peer that is not ready. */
#define RETRY_NS	  2000000000ULL
#define RETRY_INTERVAL_NS 1000000ULL
#define NOT_READY	  UINT32_MAX

struct doorbell {
	struct sim_task task;
	enum sim_object type;
	void *queue;
	uint16_t index;
};

static uint32_t check_receiver(const struct sim_queue *queue,
			       const struct sim_target *target)
{
	const struct sim_receiver *receiver;
	uint32_t expected;

	if (!sim_peer_answers(target->peer, target->address))
		return RA_WC_RETRIES_EXCEEDED;
	receiver = &target->peer->directory
			    ->receivers[target->number % SIM_MAX_QUEUES];
	if (!target->number || receiver->number != target->number ||
	    receiver->address != target->address)
		return RA_WC_RETRIES_EXCEEDED;
	if (queue->node.type == SIM_OBJ_JETTY)
		return receiver->token == target->token ? 0 :
							  RA_WC_REMOTE_ACCESS;
	expected = receiver->peer_number;
	if (!expected)
		return NOT_READY;
	if (receiver->peer_address != queue->receiver->address ||
	    (expected != SIM_ANY_QUEUE && expected != queue->receiver->number))
		return RA_WC_RETRIES_EXCEEDED;
	return 0;
}

static const struct sim_window *remote_window(const struct sim_request *request)
{
	const struct sim_window *window = sim_window_find(
		request->target.peer->directory, request->target.address,
		request->remote_key, request->remote_addr, request->len,
		request->reading ? RA_REMOTE_READ : RA_REMOTE_WRITE);

	if (window && window->needs_token &&
	    window->token != request->remote_token)
		return NULL;
	return window;
}

static uint32_t move(struct sim_request *request)
{
	const char *local = (const char *) (uintptr_t) request->local_addr;
	const struct sim_window *window = remote_window(request);
	struct sim_span span = {.bytes = request->data, .len = request->len};

	if (!window)
		return RA_WC_REMOTE_ACCESS;
	for (size_t done = 0; done < request->len; done += span.len) {
		if (!request->is_inline &&
		    sim_resolve(local + done, request->len - done, UINT64_MAX,
				&span))
			return RA_WC_LOCAL_PROTECTION;
		if (!sim_peer_move(request->target.peer, window,
				   request->remote_addr + done, span.bytes,
				   span.len, request->reading))
			return RA_WC_REMOTE_ACCESS;
	}
	sim->bytes[NPU_SIM_NETWORK] += request->len;
	/* The owner may have closed the window meanwhile. */
	return remote_window(request) ? 0 : RA_WC_REMOTE_ACCESS;
}

static uint32_t serve(const struct sim_queue *queue,
		      struct sim_request *request)
{
	uint32_t status;

	if (queue->failed)
		return RA_WC_FLUSHED;
	sim->injected += request->doomed;
	if (request->doomed || sim_check_device(queue->node.device))
		return RA_WC_RETRIES_EXCEEDED;
	if (request->len && !request->is_inline &&
	    !sim_window_find(
		    sim->network->directory, queue->receiver->address,
		    request->local_key, request->local_addr, request->len,
		    request->reading ? RA_LOCAL_WRITE : SIM_LOCAL_READ))
		return RA_WC_LOCAL_PROTECTION;
	/* A no-op has no target. */
	if (!request->target.address && request->is_inline)
		return 0;
	status = check_receiver(queue, &request->target);
	if (status == NOT_READY && sim_now() > request->rung_at + RETRY_NS)
		return RA_WC_RETRIES_EXCEEDED;
	return status || !request->len ? status : move(request);
}

/* Whatever may overtake does, so that a missing fence shows. */
static struct sim_request *next_request(const struct sim_queue *queue)
{
	struct sim_request *first = TAILQ_FIRST(&queue->requests), *request;

	if (!first || !first->rung_at)
		return NULL;
	for (request = first; queue->unordered && request && request->rung_at;
	     request = TAILQ_NEXT(request, entry)) {
		if (request->unordered)
			return request;
	}
	return first;
}

static void take_request(struct sim_queue *queue, struct sim_request *request)
{
	TAILQ_REMOVE(&queue->requests, request, entry);
	queue->unordered -= request->unordered;
	sim_peer_put(request->target.peer);
	request->target.peer = NULL;
}

/* Serves at most one request. Gives the time to come back, or UINT64_MAX. */
static uint64_t advance(struct sim_queue *queue)
{
	struct sim_request *request = next_request(queue);
	uint64_t due, now = sim_now();

	if (!request)
		return UINT64_MAX;
	due = request->rung_at + sim->config.delay_us * 1000;
	if (now < due)
		return due;
	request->status = serve(queue, request);
	if (request->status == NOT_READY)
		return now + RETRY_INTERVAL_NS;
	if (request->status)
		queue->failed = true;
	take_request(queue, request);
	queue->complete(queue, request);
	return now;
}

static void *run_ports(void *arg)
{
	struct sim_network *network = arg;
	struct sim_queue *queue;
	uint64_t due;

	sim_lock();
	sim_set_caller("the port");
	for (;;) {
		due = UINT64_MAX;
		LIST_FOREACH (queue, &network->queues, entry) {
			if (!sim->network_held)
				due = sim_min(due, advance(queue));
		}
		if (due > sim_now())
			sim_wait(&network->wake, due == UINT64_MAX ? 0 : due);
	}
	return NULL;
}

static bool start_ports(struct sim_network *network)
{
	pthread_t thread;

	if (!network->has_thread &&
	    !sim_start_thread(&thread, run_ports, network)) {
		pthread_detach(thread);
		network->has_thread = true;
	}
	return network->has_thread;
}

void npu_sim_hold_network(bool hold)
{
	sim_lock();
	sim->network_held = hold;
	if (sim->network)
		pthread_cond_signal(&sim->network->wake);
	sim_unlock();
}

void *sim_queue_new(size_t size, enum sim_object type, struct sim_node *parent,
		    uint32_t number_limit)
{
	struct sim_receiver *receivers = sim->network->directory->receivers;
	uint32_t number = sim_free_number(receivers, sizeof(*receivers),
					  SIM_MAX_QUEUES, number_limit);
	struct sim_queue *queue;

	if (sim_check_device(parent->device))
		return NULL;
	if (!number || !start_ports(sim->network))
		return sim_error(NULL, "too many queues or threads");
	queue = sim_node_new(size, type, parent);
	TAILQ_INIT(&queue->requests);
	queue->receiver = &receivers[number % SIM_MAX_QUEUES];
	queue->receiver->address = sim_port_address(parent->device);
	queue->receiver->peer_number = 0;
	queue->receiver->number = number;
	LIST_INSERT_HEAD(&sim->network->queues, queue, entry);
	return queue;
}

void sim_queue_free(struct sim_queue *queue)
{
	struct sim_request *request, *next;

	for (request = TAILQ_FIRST(&queue->requests); request; request = next) {
		next = TAILQ_NEXT(request, entry);
		sim_peer_put(request->target.peer);
		free(request);
	}
	queue->receiver->number = 0;
	LIST_REMOVE(queue, entry);
	sim_node_free(&queue->node);
}

void sim_queue_post(struct sim_queue *queue, const struct sim_request *wanted,
		    const void *data)
{
	size_t extra = wanted->is_inline ? wanted->len : 0;
	struct sim_request *request = sim_new(sizeof(*request) + extra);

	*request = *wanted;
	if (extra)
		memcpy(request->data, data, extra);
	if (request->target.peer)
		request->target.peer->refs++;
	request->position = queue->posted;
	request->doomed = sim_arrange_faults();
	queue->unordered += request->unordered;
	TAILQ_INSERT_TAIL(&queue->requests, request, entry);
	if (!queue->first_unrung)
		queue->first_unrung = request;
}

uint64_t sim_queue_served(const struct sim_queue *queue)
{
	const struct sim_request *first = TAILQ_FIRST(&queue->requests);

	return first ? first->position - 1 : queue->posted;
}

static aclError run_doorbell(struct sim_task *task, struct sim_device *device)
{
	const struct doorbell *doorbell = (const struct doorbell *) task;
	struct sim_queue *queue =
		sim_handle_find(doorbell->type, doorbell->queue);
	struct sim_request *request;
	uint64_t rung, now = sim_now();

	if (!queue)
		return 0;
	rung = queue->rung + (uint16_t) (doorbell->index - queue->rung);
	if (rung > queue->posted)
		return sim_bad_param("the doorbell is stale, or ahead of the "
				     "requests");
	queue->rung = rung;
	for (request = queue->first_unrung;
	     request && request->position <= rung;
	     request = TAILQ_NEXT(request, entry))
		request->rung_at = now;
	queue->first_unrung = request;
	pthread_cond_signal(&sim->network->wake);
	return 0;
}

static struct sim_queue *find_queue(enum sim_object type, uint32_t number)
{
	struct sim_queue *queue;

	if (!sim->network)
		return NULL;
	LIST_FOREACH (queue, &sim->network->queues, entry) {
		if (queue->node.type == type &&
		    queue->receiver->number == number)
			return queue;
	}
	return NULL;
}

aclError sim_queue_ring(enum sim_object type, uint32_t number, uint16_t index,
			aclrtStream stream)
{
	struct sim_queue *queue = find_queue(type, number);
	struct doorbell *doorbell;

	if (!queue || queue->node.device != sim_current_device())
		return sim_bad_param("the current device has no queue %u",
				     number);
	doorbell = sim_new(sizeof(*doorbell));
	doorbell->task.run = run_doorbell;
	doorbell->type = type;
	doorbell->queue = queue->node.handle;
	doorbell->index = index;
	return sim_submit(stream, &doorbell->task);
}
