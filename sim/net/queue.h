/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The send queue of a queue pair or a jetty. A request is posted by the host,
 * rung by a stream's task, and served later by the process's port thread.
 */
#ifndef SIM_QUEUE_H
#define SIM_QUEUE_H

#include "net/network.h"

#define SIM_MAX_INLINE 208

struct sim_target {
	struct sim_peer *peer;
	uint32_t address, number, token;
};

struct sim_request {
	TAILQ_ENTRY(sim_request) entry;
	/* Holds a reference to its peer. */
	struct sim_target target;
	uint64_t id, local_addr, remote_addr;
	uint32_t len, local_key, remote_key, remote_token;
	bool reading, signaled, is_inline;
	/* May be served before the requests that were posted earlier. */
	bool unordered;
	bool doomed;
	/* The queue's count of slots, up to and with this request. */
	uint64_t position;
	/* When it was rung, or 0. */
	uint64_t rung_at;
	uint32_t status;
	char data[];
};

TAILQ_HEAD(sim_requests, sim_request);

struct sim_queue {
	struct sim_node node;
	LIST_ENTRY(sim_queue) entry;
	struct sim_receiver *receiver;
	/* Takes a request that has been served, whose peer is gone. */
	void (*complete)(struct sim_queue *queue, struct sim_request *request);
	struct sim_requests requests;
	struct sim_request *first_unrung;
	/* Counts of slots. The host has been told of those up to @retired. */
	uint64_t posted, rung, retired;
	unsigned int unordered;
	bool failed;
};

/* @size is that of the object that starts with the queue. NULL if too many. */
void *sim_queue_new(size_t size, enum sim_object type, struct sim_node *parent,
		    uint32_t number_limit);
void sim_queue_free(struct sim_queue *queue);
/* Queues a copy of @request, with @data if it is inline, ending at @posted. */
void sim_queue_post(struct sim_queue *queue, const struct sim_request *request,
		    const void *data);
/* The count of slots whose requests have all been served. */
uint64_t sim_queue_served(const struct sim_queue *queue);

/* The doorbell of a queue of the current device. @index counts in 16 bits. */
aclError sim_queue_ring(enum sim_object type, uint32_t number, uint16_t index,
			aclrtStream stream);

#endif
