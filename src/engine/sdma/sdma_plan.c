/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Three rules of the driver shape these plans. Queued copies reach only pinned
 * host memory. Imported memory takes only queued copies from device to device.
 * And on older runtimes, queued copies need aligned addresses.
 */
#include "engine/sdma/sdma_plan.h"
#include "util/atomic_op.h"

struct planner {
	struct npu_device *device;
	const struct npu_move *move;
	char *local;
	char *target;
	char *pinned;
	char *scratch;
	struct npu_sdma_plan *plan;
	struct npu_fault *fault;
};

static size_t skew_of(const struct npu_device *device, const void *ptr)
{
	return npu_queue_skew(device, (uintptr_t) ptr);
}

static bool is_import(const struct npu_remote *remote)
{
	return remote->peer && remote->memory == NPU_MEM_DEVICE;
}

bool npu_sdma_can_plan(struct npu_device *device,
		       const struct npu_remote *remote,
		       const struct npu_move *move, uintptr_t target)
{
	if (!device || !device->has_memory)
		return false;
	if (move->kind == NPU_MOVE_ATOMIC)
		return remote->memory == NPU_MEM_DEVICE && !move->result &&
		       npu_queue_can_reduce(&device->desc.id, move->op,
					    move->datatype) &&
		       target % npu_datatype_size(move->datatype) == 0;
	/* Starting a write earlier, to align it, would clobber other bytes. */
	if (move->kind == NPU_MOVE_PUT && is_import(remote))
		return !npu_queue_skew(device, target);
	return move->memory == NPU_MEM_DEVICE ||
	       remote->memory == NPU_MEM_DEVICE;
}

/* Whether one step, from buffer to buffer, does it all. */
static bool is_direct(struct npu_device *device,
		      const struct npu_remote *remote,
		      const struct npu_move *move)
{
	if (move->memory != NPU_MEM_DEVICE || remote->memory != NPU_MEM_DEVICE)
		return false;
	if (move->kind == NPU_MOVE_ATOMIC)
		return !((uintptr_t) move->buf %
			 npu_datatype_size(move->datatype));
	return !skew_of(device, move->buf) &&
	       !skew_of(device, remote->mapped + move->offset);
}

size_t npu_sdma_staging_need(struct npu_device *device,
			     const struct npu_remote *remote,
			     const struct npu_move *move)
{
	if (is_direct(device, remote, move))
		return 0;
	/* A read of an import may start before its first byte. */
	return npu_min(move->len + device->copy_align - 1, NPU_SDMA_PIECE);
}

static void add_step(struct planner *planner, enum npu_step_kind kind, void *to,
		     const void *from, size_t len)
{
	planner->plan->steps[planner->plan->step_count++] = (struct npu_step){
		.kind = kind,
		.to = to,
		.from = from,
		.len = len,
		.op = planner->move->op,
		.datatype = planner->move->datatype,
	};
}

static void deliver_later(struct planner *planner, void *to, const void *from,
			  enum npu_memory memory)
{
	planner->plan->delivery = (struct npu_sdma_delivery){
		to, from, planner->plan->taken, memory};
}

static void write_target(struct planner *planner, const void *from)
{
	add_step(planner,
		 planner->move->kind == NPU_MOVE_ATOMIC ? NPU_STEP_REDUCE :
							  NPU_STEP_ON_DEVICE,
		 planner->target, from, planner->plan->taken);
}

static int plan_direct(struct planner *planner)
{
	size_t len = planner->move->len;

	/* A sum is limited to 4 GiB, and the runtime splits copies itself. */
	if (planner->move->kind == NPU_MOVE_ATOMIC)
		len = npu_min(len, NPU_GIB);
	planner->plan->taken = len;
	if (planner->move->kind == NPU_MOVE_GET)
		add_step(planner, NPU_STEP_ON_DEVICE, planner->local,
			 planner->target, len);
	else
		write_target(planner, planner->local);
	return 0;
}

static int plan_staged_write(struct planner *planner)
{
	struct npu_device *device = planner->device;
	size_t len = planner->plan->taken;
	int ret = 0;

	if (planner->move->memory == NPU_MEM_HOST) {
		memcpy(planner->pinned, planner->local, len);
		add_step(planner, NPU_STEP_TO_DEVICE, planner->scratch,
			 planner->pinned, len);
	} else {
		ret = device->ops->copy(device, planner->scratch,
					planner->local, len, planner->fault);
	}
	write_target(planner, planner->scratch);
	return ret;
}

static int plan_staged_read(struct planner *planner)
{
	size_t skew = skew_of(planner->device, planner->target);
	size_t len = npu_min(skew + planner->move->len, NPU_SDMA_PIECE);
	enum npu_memory memory = planner->move->memory;
	char *landing = planner->scratch;

	planner->plan->taken = len - skew;
	add_step(planner, NPU_STEP_ON_DEVICE, landing, planner->target - skew,
		 len);
	if (memory == NPU_MEM_HOST) {
		landing = planner->pinned;
		add_step(planner, NPU_STEP_TO_HOST, landing, planner->scratch,
			 len);
	}
	deliver_later(planner, planner->local, landing + skew, memory);
	return 0;
}

/* Copies now up to the first address that the queue accepts. */
static int plan_head(struct planner *planner, char *ptr, char *host,
		     bool to_device)
{
	struct npu_device *device = planner->device;
	size_t len = npu_min(planner->move->len,
			     device->copy_align - skew_of(device, ptr));

	planner->plan->taken = len;
	if (to_device)
		return device->ops->write(device, ptr, host, len,
					  planner->fault);
	return device->ops->read(device, host, ptr, len, planner->fault);
}

/* Between the host and this process's own device memory at ptr. */
static int plan_pinned(struct planner *planner, char *ptr, char *host,
		       bool to_device)
{
	size_t len = planner->plan->taken;

	if (skew_of(planner->device, ptr))
		return plan_head(planner, ptr, host, to_device);
	if (to_device) {
		memcpy(planner->pinned, host, len);
		add_step(planner, NPU_STEP_TO_DEVICE, ptr, planner->pinned,
			 len);
	} else {
		add_step(planner, NPU_STEP_TO_HOST, planner->pinned, ptr, len);
		deliver_later(planner, host, planner->pinned, NPU_MEM_HOST);
	}
	return 0;
}

static int plan_unaligned_local(struct planner *planner, bool put)
{
	struct npu_device *device = planner->device;

	return device->ops->copy(device, put ? planner->target : planner->local,
				 put ? planner->local : planner->target,
				 planner->plan->taken, planner->fault);
}

int npu_sdma_plan(struct npu_device *device, const struct npu_remote *remote,
		  const struct npu_move *move,
		  const struct npu_sdma_staging *staging,
		  struct npu_sdma_plan *plan, struct npu_fault *fault)
{
	struct planner planner = {
		.device = device,
		.move = move,
		.local = move->buf,
		.target = remote->mapped + move->offset,
		.pinned = staging->pinned,
		.scratch = staging->scratch,
		.plan = plan,
		.fault = fault,
	};
	bool put = move->kind != NPU_MOVE_GET;

	*plan = (struct npu_sdma_plan){
		.taken = npu_min(move->len, NPU_SDMA_PIECE),
	};
	if (is_direct(device, remote, move))
		return plan_direct(&planner);
	if (is_import(remote) || move->kind == NPU_MOVE_ATOMIC)
		return put ? plan_staged_write(&planner) :
			     plan_staged_read(&planner);
	if (remote->memory == NPU_MEM_HOST)
		return plan_pinned(&planner, planner.local, planner.target,
				   !put);
	if (move->memory == NPU_MEM_HOST)
		return plan_pinned(&planner, planner.target, planner.local,
				   put);
	return plan_unaligned_local(&planner, put);
}

int npu_sdma_deliver(struct npu_device *device,
		     const struct npu_sdma_delivery *delivery,
		     struct npu_fault *fault)
{
	if (!delivery->to)
		return 0;
	if (delivery->memory == NPU_MEM_DEVICE)
		return device->ops->copy(device, delivery->to, delivery->from,
					 delivery->len, fault);
	memcpy(delivery->to, delivery->from, delivery->len);
	return 0;
}
