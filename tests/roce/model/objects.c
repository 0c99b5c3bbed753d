/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The nic process as the kernel's driver. A new object gets the lowest free
 * handle, so keys and queue pair numbers come back as soon as they can.
 */
#include "nic.h"
#include <errno.h>
#include <stdlib.h>

#define HANDLES		    (1 << 18)
#define LOSSES		    256
#define DEFAULT_ACK_TIMEOUT 16

static struct object *objects[HANDLES];
static uint32_t lowest_free = 1, highest;
static struct {
	pid_t pid;
	enum model_loss loss;
} losses[LOSSES];
static size_t loss_count;

struct object *object_of(uint32_t handle, enum model_command made_by)
{
	struct object *object = handle < HANDLES ? objects[handle] : NULL;

	return object && object->made_by == made_by ? object : NULL;
}

enum model_loss loss_of(pid_t pid)
{
	for (size_t i = 0; i < loss_count; i++) {
		if (losses[i].pid == pid)
			return losses[i].loss;
	}
	return MODEL_LOSES_NOTHING;
}

static void set_loss(pid_t pid, enum model_loss loss)
{
	size_t i = 0;

	while (i < loss_count && losses[i].pid != pid)
		i++;
	if (i == LOSSES)
		die("too many processes have set a loss");
	loss_count += i == loss_count;
	losses[i].pid = pid;
	losses[i].loss = loss;
}

static struct object *use(uint32_t handle)
{
	if (objects[handle])
		objects[handle]->users++;
	return objects[handle];
}

static struct object *make(struct client *client,
			   const struct model_request *request)
{
	struct object *object = zeroed(sizeof(*object));

	while (objects[lowest_free]) {
		if (++lowest_free == HANDLES)
			die("too many objects");
	}
	object->made_by = request->command;
	object->handle = lowest_free;
	object->client = client;
	object->pd = use(request->handle);
	STAILQ_INIT(&object->receives);
	STAILQ_INIT(&object->sends);
	highest = lowest_free > highest ? lowest_free : highest;
	return objects[lowest_free] = object;
}

static void unmake(struct object *object)
{
	struct object *used[] = {object->pd, object->send_cq, object->recv_cq,
				 object->srq};

	for (size_t i = 0; i < sizeof(used) / sizeof(void *); i++) {
		if (used[i])
			used[i]->users--;
	}
	drop_work(object);
	objects[object->handle] = NULL;
	if (object->handle < lowest_free)
		lowest_free = object->handle;
	free(object->old_pages);
	free(object);
}

void forget_client(const struct client *client)
{
	bool is_left;

	do {
		is_left = false;
		for (uint32_t i = 1; i <= highest; i++) {
			if (!objects[i] || objects[i]->client != client)
				continue;
			if (objects[i]->users)
				is_left = true;
			else
				unmake(objects[i]);
		}
	} while (is_left);
}

/* Pinning fails on memory that is not there. */
static struct model_reply reg_mr(struct client *client,
				 const struct model_request *request)
{
	static uint8_t variant;
	struct object *mr;
	char byte;

	if (!copy_with(client->pid, request->mr.addr, &byte, 1, false) ||
	    !copy_with(client->pid, request->mr.addr + request->mr.len - 1,
		       &byte, 1, false))
		return (struct model_reply){.err = EFAULT};
	mr = make(client, request);
	mr->addr = request->mr.addr;
	mr->len = request->mr.len;
	mr->iova = request->mr.iova;
	mr->access = request->mr.access;
	mr->key = mr->handle << 8 | (++variant & profile->key_variants);
	return (struct model_reply){.handle = mr->handle, .key = mr->key};
}

static void leave_behind(struct object *mr)
{
	if (mr->old_pages)
		return;
	mr->old_pages = zeroed(mr->len);
	copy_with(mr->client->pid, mr->addr, mr->old_pages, mr->len, false);
}

static uint32_t create_cq(struct client *client,
			  const struct model_request *request)
{
	struct object *cq = make(client, request);

	cq->ring = request->cq.ring;
	cq->self = request->cq.self;
	cq->size = request->cq.size;
	cq->channel = request->cq.channel;
	return cq->handle;
}

static uint32_t create_queue(struct client *client,
			     const struct model_request *request)
{
	struct object *queue = make(client, request);

	queue->self = request->queue.self;
	queue->size = request->queue.receives;
	queue->send_cq = use(request->queue.send_cq);
	queue->recv_cq = use(request->queue.recv_cq);
	queue->srq = use(request->queue.srq);
	return queue->handle;
}

static int modify(struct object *qp, const struct ibv_qp_attr *attr)
{
	uint8_t timeout = attr->timeout <= profile->ack_timeout_max ?
				  attr->timeout :
				  DEFAULT_ACK_TIMEOUT;

	switch (attr->qp_state) {
	case IBV_QPS_INIT:
		qp->access = attr->qp_access_flags;
		break;
	case IBV_QPS_RTR:
		if (loss_of(qp->client->pid) == MODEL_HAS_NO_ROUTE)
			return ETIMEDOUT;
		qp->other = attr->dest_qp_num;
		qp->first_psn = qp->expected_psn = attr->rq_psn;
		break;
	case IBV_QPS_RTS:
		qp->send_psn = attr->sq_psn;
		qp->patience_ns = (4096ULL << timeout) * (attr->retry_cnt + 1U);
		break;
	default:
		stop(qp);
	}
	qp->state = attr->qp_state;
	return 0;
}

/* For the commands that concern an object. */
static struct model_reply operate(struct object *object,
				  const struct model_request *request)
{
	struct model_reply reply = {0};

	switch (request->command) {
	case MODEL_DESTROY:
		if (object->users)
			reply.err = EBUSY;
		else
			unmake(object);
		break;
	case MODEL_MODIFY_QP:
		reply.err = modify(object, &request->attr);
		break;
	case MODEL_QUERY_QP:
		reply.state = object->state;
		reply.psn = profile->reports_psn ? object->expected_psn :
						   object->first_psn;
		break;
	case MODEL_POST_SEND:
		post_send(object, &request->work);
		break;
	case MODEL_POST_RECV:
		post_receive(object, &request->work);
		break;
	case MODEL_ARM_CQ:
		object->is_armed = true;
		break;
	default:
		leave_behind(object);
	}
	return reply;
}

struct model_reply serve(struct client *client,
			 const struct model_request *request)
{
	struct object *object =
		request->handle < HANDLES ? objects[request->handle] : NULL;

	if (request->handle && (!object || object->client != client))
		die("process %d names an object that is not its own",
		    client->pid);
	switch (request->command) {
	case MODEL_ALLOC_PD:
	case MODEL_CREATE_CHANNEL:
		return (struct model_reply){
			.handle = make(client, request)->handle};
	case MODEL_REG_MR:
		return reg_mr(client, request);
	case MODEL_CREATE_CQ:
		return (struct model_reply){.handle =
						    create_cq(client, request)};
	case MODEL_CREATE_SRQ:
	case MODEL_CREATE_QP:
		return (struct model_reply){
			.handle = create_queue(client, request)};
	case MODEL_SET_LOSS:
		set_loss(client->pid, request->loss);
		return (struct model_reply){0};
	default:
		return object ? operate(object, request) :
				(struct model_reply){.err = EINVAL};
	}
}
