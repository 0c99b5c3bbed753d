/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What an NPU's own port needs beyond the core. The host writes work requests
 * to a queue pair, and a task on a stream rings its doorbell.
 *
 * Where completions cannot be polled, each batch ends with a fence: a read from
 * the owner's table of numbers, whose entry i holds i. It leaves the count of
 * work requests so far in the connection's slot, which the host watches.
 */
#include "device/queue.h"
#include "engine/rdma/rdma.h"
#include "util/log.h"

#define NUMBERS 256
/* A page, since a port may grant access to whole pages. */
#define NUMBERS_ROOM (4 * NPU_KIB)
#define SLOTS_SIZE   (RDMA_FENCE_SLOTS * sizeof(uint32_t))
#define BOUNCES_SIZE (RDMA_BOUNCES * NPU_PORT_BOUNCE)
#define DOORBELLS    64
/* A fence gives no error: it just never completes. After this, find out why. */
#define OVERDUE_MS 50
/* Each look at a slot is a blocking copy, so pauses grow with the wait. */
#define LOOK_DIVISOR	  4
#define LOOK_PAUSE_MAX_MS 1

/* A queue's connections on one port share it, and each watches failures. */
struct rdma_stream {
	const struct npu_queue_ops *ops;
	struct npu_queue *queue;
	unsigned int unreaped;
	unsigned int failures;
	struct npu_fault fault; /* the latest */
};

static bool has_port(struct npu_engine *engine, const struct npu_device_id *id)
{
	return id->soc <= NPU_SOC_950 &&
	       rdma_engine_of(engine)->driver->socs & 1U << id->soc;
}

/* Peers that SDMA reaches too, for the sake of memory that cannot be mapped. A
 * peer that shows no device may load its runtime later. */
bool npu_port_reaches(struct npu_engine *engine, const struct npu_addr *peer,
		      bool same_host)
{
	return has_port(engine, npu_devices_sample(engine->devices)) &&
	       (peer->device.soc == NPU_SOC_NONE ||
		has_port(engine, &peer->device));
}

bool npu_port_joins(struct npu_engine *engine,
		    const struct npu_device_desc *ours,
		    const struct npu_device_id *theirs, bool same_host)
{
	return has_port(engine, &ours->id) && has_port(engine, theirs) &&
	       !rdma_engine_of(engine)->has_failed[ours->index];
}

/* A peer's host memory has a device only once no other engine has taken it. */
bool npu_port_takes(struct npu_engine *engine, const struct npu_remote *remote,
		    const struct npu_move *move)
{
	bool suits =
		move->memory == NPU_MEM_DEVICE ?
			remote->memory == NPU_MEM_DEVICE || remote->device :
			remote->memory == NPU_MEM_DEVICE &&
				move->total <= NPU_PORT_BOUNCE;

	return suits && move->device && move->kind != NPU_MOVE_ATOMIC &&
	       !(remote->peer->lost_paths & 1U << engine->ops->path) &&
	       npu_port_joins(engine, &move->device->desc,
			      &move->device->desc.id, false);
}

int npu_port_open(struct rdma_context *context, struct npu_fault *fault)
{
	struct npu_local numbers = {.len = NUMBERS_ROOM, .access = FI_READ},
			 slots = {.len = SLOTS_SIZE + BOUNCES_SIZE,
				  .access = FI_READ | FI_WRITE};
	struct npu_device *device = context->device;
	uint32_t entries[NUMBERS];
	void *block;
	int ret = device->ops->alloc(device, numbers.len + slots.len, &block);

	if (ret)
		return npu_fail(fault, ret, "no device memory: %s",
				fi_strerror(-ret));
	context->numbers = block;
	numbers.addr = block;
	slots.addr = numbers.addr + NUMBERS_ROOM;
	context->slots = (void *) slots.addr;
	context->bounces = slots.addr + SLOTS_SIZE;
	for (uint32_t i = 0; i < NUMBERS; i++)
		entries[i] = i;
	ret = device->ops->write(device, block, entries, sizeof(entries),
				 fault);
	if (!ret && context->driver->vet)
		ret = context->driver->vet(context->port, &numbers, fault);
	if (ret)
		return ret;
	numbers.access = FI_REMOTE_READ;
	context->numbers_pin = npu_rdma_pin(context, &numbers, fault);
	if (context->numbers_pin)
		context->slots_pin = npu_rdma_pin(context, &slots, fault);
	return context->slots_pin ? 0 : fault->err;
}

void npu_port_close(struct rdma_context *context)
{
	npu_rdma_pin_put(context->slots_pin);
	npu_rdma_pin_put(context->numbers_pin);
	context->device->ops->free(context->device, context->numbers);
}

static int open_stream(struct rdma_conn *conn, struct npu_fault *fault)
{
	struct rdma_stream **known =
		&conn->queue->streams[conn->context->index];
	struct npu_device *device = conn->context->device;
	struct rdma_stream *stream;
	int ret;

	if (!*known) {
		stream = calloc(1, sizeof(*stream));
		ret = stream ? device->ops->queue->open(device, DOORBELLS,
							&stream->queue) :
			       -FI_ENOMEM;
		if (ret) {
			free(stream);
			return npu_fail(fault, ret,
					"no stream for doorbells: %s",
					fi_strerror(-ret));
		}
		stream->ops = device->ops->queue;
		*known = stream;
	}
	conn->fence.stream = *known;
	return 0;
}

void npu_port_close_streams(struct rdma_queue *queue)
{
	for (size_t i = 0; i < NPU_DEVICES_MAX; i++) {
		if (queue->streams[i])
			queue->streams[i]->ops->close(queue->streams[i]->queue);
		free(queue->streams[i]);
	}
}

static void reap(struct rdma_stream *stream)
{
	int ret;

	for (; stream->unreaped; stream->unreaped--) {
		ret = stream->ops->reap(stream->queue, &stream->fault);
		if (ret == -FI_EAGAIN)
			return;
		stream->failures += ret != 0;
	}
}

static int take_slot(struct rdma_conn *conn, struct npu_fault *fault)
{
	struct rdma_context *context = conn->context;
	const uint32_t zero = 0;

	for (size_t i = 0; i < RDMA_FENCE_SLOTS; i++) {
		if (atomic_exchange(&context->slot_is_taken[i], true))
			continue;
		conn->fence.slot = &context->slots[i];
		return context->device->ops->write(context->device,
						   conn->fence.slot, &zero,
						   sizeof(zero), fault);
	}
	return npu_fail(fault, -FI_ENOSPC,
			"a domain has room for %d connections on a port",
			RDMA_FENCE_SLOTS);
}

/* It waits only for its own, as other connections' may never come back. */
int npu_port_take_bounce(struct rdma_conn *conn, struct rdma_work *work,
			 const struct npu_move *move)
{
	struct rdma_context *context = conn->context;
	struct npu_device *device = context->device;
	size_t i = 0;
	int ret = 0;

	if (!npu_port_can_post(conn))
		return -FI_EAGAIN;
	while (i < RDMA_BOUNCES &&
	       atomic_exchange(&context->bounce_is_taken[i], true))
		i++;
	if (i == RDMA_BOUNCES && conn->count)
		return -FI_EAGAIN;
	if (i == RDMA_BOUNCES) {
		NPU_FALLBACK(no_port_bounce, FI_LOG_EP_DATA,
			     "an access from a host buffer goes as frames, as "
			     "other peers hold all of %s's bounce buffers\n",
			     rdma_name(context));
		return -FI_EOPNOTSUPP;
	}
	work->wr.addr = work->bounce = context->bounces + i * NPU_PORT_BOUNCE;
	work->wr.local = context->slots_pin->mr.segment;
	work->wr.len = (uint32_t) npu_min(work->wr.len, NPU_PORT_BOUNCE);
	if (move->kind == NPU_MOVE_PUT)
		ret = device->ops->write(device, work->bounce, move->buf,
					 work->wr.len, &conn->fault);
	else
		work->destination = move->buf;
	if (!ret)
		return 0;
	context->bounce_is_taken[i] = false;
	NPU_FALLBACK(no_port_bounce, FI_LOG_EP_DATA,
		     "an access from a host buffer goes as frames: %s\n",
		     conn->fault.text);
	return -FI_EOPNOTSUPP;
}

void npu_port_give_bounce(struct rdma_context *context, struct rdma_work *work,
			  bool delivers)
{
	struct npu_device *device = context->device;
	size_t i = (size_t) (work->bounce - context->bounces) / NPU_PORT_BOUNCE;
	struct npu_fault fault;

	if (delivers &&
	    device->ops->read(device, work->destination, work->bounce,
			      work->wr.len, &fault) &&
	    !work->job->fault.err)
		work->job->fault = fault;
	context->bounce_is_taken[i] = false;
}

/* A read that leaves count in the slot. */
static struct rdma_wr fence_for(const struct rdma_conn *conn, uint32_t count)
{
	return (struct rdma_wr){
		.opcode = RDMA_READ,
		.is_fence = true,
		.len = sizeof(count),
		.addr = conn->fence.slot,
		.remote_addr = conn->fence.numbers_addr +
			       count % NUMBERS * sizeof(count),
		.local = conn->context->slots_pin->mr.segment,
		.remote = conn->fence.numbers,
	};
}

int npu_port_start(struct rdma_conn *conn, const struct rdma_reply *reply,
		   struct rdma_wr *trial, struct npu_fault *fault)
{
	int ret = open_stream(conn, fault);

	if (!ret)
		ret = take_slot(conn, fault);
	if (!ret)
		ret = npu_rdma_import(conn->context, &reply->numbers_key,
				      &conn->fence.numbers, fault);
	if (ret)
		return ret;
	conn->fence.has_numbers = true;
	conn->fence.numbers_addr = reply->numbers_addr;
	*trial = fence_for(conn, 0);
	return 0;
}

void npu_port_stop(struct rdma_conn *conn)
{
	struct rdma_context *context = conn->context;
	struct rdma_fence *fence = &conn->fence;

	/* A doorbell must not ring for a queue pair that has gone. */
	if (fence->stream && fence->stream->unreaped) {
		fence->stream->ops->wait(fence->stream->queue);
		reap(fence->stream);
	}
	context->driver->qp_close(conn->qp);
	if (fence->has_numbers && context->driver->unimport)
		context->driver->unimport(context->port, &fence->numbers);
	if (fence->slot)
		context->slot_is_taken[fence->slot - context->slots] = false;
	*fence = (struct rdma_fence){0};
}

static void restart_clock(struct rdma_conn *conn)
{
	conn->since = conn->fence.next_look = npu_now_ns();
	conn->fence.next_probe = conn->since + OVERDUE_MS * NPU_MS;
}

bool npu_port_can_post(struct rdma_conn *conn)
{
	reap(conn->fence.stream);
	return conn->fence.stream->unreaped < DOORBELLS;
}

int npu_port_post(struct rdma_conn *conn, struct rdma_wr **wrs, size_t count)
{
	const struct rdma_driver *driver = conn->context->driver;
	struct rdma_stream *stream = conn->fence.stream;
	struct rdma_wr fence = fence_for(
		conn, conn->fence.completed + conn->posted + (uint32_t) count);
	struct npu_step step = {.kind = NPU_STEP_TASK, .enqueue = driver->ring};
	size_t total = count + !conn->context->port->is_polled;
	int ret;

	if (!conn->posted) {
		conn->fence.stream_failures = stream->failures;
		restart_clock(conn);
	}
	wrs[count] = &fence;
	ret = driver->post(conn->qp, wrs, total, &conn->fault);
	if (!ret) {
		step.from = &wrs[total - 1]->doorbell;
		ret = stream->ops->submit(stream->queue, &step, 1,
					  &conn->fault);
	}
	stream->unreaped += !ret;
	/* The fence's entry is retired with the batch. */
	if (count && total > count)
		wrs[count - 1]->doorbell = fence.doorbell;
	wrs[count] = NULL;
	return ret;
}

static int look_at_slot(struct rdma_conn *conn, unsigned int *count)
{
	struct npu_device *device = conn->context->device;
	uint64_t now = npu_now_ns();
	uint32_t number;
	int ret;

	if (now < conn->fence.next_look)
		return 0;
	conn->fence.next_look =
		now + npu_min((now - conn->since) / LOOK_DIVISOR,
			      LOOK_PAUSE_MAX_MS * NPU_MS);
	ret = device->ops->read(device, &number, conn->fence.slot,
				sizeof(number), &conn->fault);
	if (!ret)
		*count = (number - conn->fence.completed) % NUMBERS;
	return ret;
}

int npu_port_poll(struct rdma_conn *conn, unsigned int *count)
{
	const struct rdma_driver *driver = conn->context->driver;
	struct npu_list *last = &conn->works;
	int ret = conn->context->port->is_polled ?
			  driver->poll(conn->qp, count, &conn->fault) :
			  look_at_slot(conn, count);

	if (*count > conn->posted) {
		*count = 0;
		return npu_fail(&conn->fault, -FI_EIO,
				"the port reports more work requests than were "
				"posted");
	}
	if (!*count)
		return ret;
	conn->fence.completed += *count;
	restart_clock(conn);
	if (ret || !driver->retire)
		return ret;
	for (unsigned int i = 0; i < *count; i++)
		last = last->next;
	return driver->retire(
		conn->qp,
		&container_of(last, struct rdma_work, entry)->wr.doorbell,
		&conn->fault);
}

int npu_port_watch(struct rdma_conn *conn)
{
	const struct rdma_driver *driver = conn->context->driver;
	struct rdma_fence *fence = &conn->fence;
	uint64_t now = npu_now_ns(), waited = now - conn->since;
	bool can_post = npu_port_can_post(conn);
	struct rdma_wr *only_a_fence[1];

	if (fence->stream_failures != fence->stream->failures) {
		conn->fault = fence->stream->fault;
		return conn->fault.err;
	}
	if (waited >= rdma_timeout_ns(conn))
		return npu_fail(&conn->fault, -FI_ETIMEDOUT,
				"nothing has arrived in time (see "
				"FI_NPU_TIMEOUT)");
	if (conn->context->port->is_polled || now < fence->next_probe)
		return 0;
	fence->next_probe = now + waited / 2;
	if (driver->check)
		return driver->check(conn->qp, &conn->fault);
	return can_post ? npu_port_post(conn, only_a_fence, 0) : 0;
}
