/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Copies, fills and value writes. */
#include "core/device.h"
#include "core/transfer.h"
#include <string.h>

#define ALIGNMENT  64
#define MAX_WIDTH  5000000
#define MAX_HEIGHT 5242880

static void apply_copy(const struct sim_transfer *copy, char *dst,
		       const char *src, size_t len)
{
	memmove(dst, src, len);
}

static void apply_fill(const struct sim_transfer *fill, char *dst,
		       const char *src, size_t len)
{
	memset(dst, (int) fill->value, len);
}

static void apply_value(const struct sim_transfer *write, char *dst,
			const char *src, size_t len)
{
	__atomic_store_n((uint64_t *) dst, write->value, __ATOMIC_RELEASE);
}

static enum npu_sim_traffic true_kind(const void *dst, const void *src)
{
	if (sim_is_device_address(src))
		return sim_is_device_address(dst) ? NPU_SIM_DEVICE_TO_DEVICE :
						    NPU_SIM_DEVICE_TO_HOST;
	return sim_is_device_address(dst) ? NPU_SIM_HOST_TO_DEVICE :
					    NPU_SIM_HOST_TO_HOST;
}

static aclError prepare_copy(struct sim_transfer *copy, size_t room,
			     aclrtMemcpyKind kind)
{
	aclError ret;

	if (!copy->dst || !copy->src)
		return sim_violation(ACL_ERROR_INVALID_PARAM, "NULL pointer");
	if ((unsigned int) kind > ACL_MEMCPY_DEFAULT)
		return sim_violation(ACL_ERROR_INVALID_PARAM,
				     "copy kind %d is refused", kind);
	sim_open_default_device();
	ret = sim_need_working_context();
	if (ret)
		return ret;
	if (copy->len > room)
		return sim_bad_param("%zu bytes do not fit %zu", copy->len,
				     room);

	copy->apply = apply_copy;
	copy->traffic = true_kind(copy->dst, copy->src);
	if (kind != ACL_MEMCPY_DEFAULT && (int) kind != (int) copy->traffic)
		return sim_bad_param("kind %d given for a copy of kind %d",
				     kind, copy->traffic);
	return sim_transfer_prepare(copy);
}

static aclError check_own_devices_are_peers(const struct sim_transfer *copy)
{
	const struct sim_region *dst = sim_region_at(copy->dst);
	const struct sim_region *src = sim_region_at(copy->src);

	if (copy->traffic != NPU_SIM_DEVICE_TO_DEVICE || !dst->block)
		return 0;
	return sim_check_access(src, dst->device);
}

static aclError copy_now(struct sim_transfer *copy, size_t room,
			 aclrtMemcpyKind kind)
{
	aclError ret;

	if (!copy->len)
		return 0;
	ret = prepare_copy(copy, room, kind) ?:
					       check_own_devices_are_peers(copy);
	return ret ?: sim_transfer_run(copy);
}

static bool has_pageable_end(const struct sim_transfer *transfer)
{
	if (!transfer->pinned_dst && !sim_is_device_address(transfer->dst))
		return true;
	return transfer->src && !transfer->pinned_src &&
	       !sim_is_device_address(transfer->src);
}

static bool needs_alignment(void)
{
	if (sim->config.alignment == SIM_ALIGN_BY_AGE)
		return sim_old_driver();
	return sim->config.alignment == SIM_ALIGN_64;
}

static aclError check_async_copy(const struct sim_transfer *copy)
{
	if (copy->traffic == NPU_SIM_HOST_TO_HOST)
		return sim_violation(
			ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
			"a stream does not copy from host to host");
	if (needs_alignment() && (!sim_is_aligned(copy->dst, ALIGNMENT) ||
				  !sim_is_aligned(copy->src, ALIGNMENT)))
		return sim_error(ACL_ERROR_RT_ADDR_UNALIGNED,
				 "this driver needs 64-byte alignment");
	if (sim_old_driver() && has_pageable_end(copy))
		return sim_bad_param("this driver needs pinned host memory");
	return 0;
}

static aclError queue_or_block(const struct sim_transfer *transfer,
			       aclrtStream stream)
{
	aclError ret = sim_transfer_queue(transfer, stream);

	if (!ret && has_pageable_end(transfer))
		return sim_aclrtSynchronizeStream(stream);
	return ret;
}

static aclError copy_later(struct sim_transfer *copy, size_t room,
			   aclrtMemcpyKind kind, aclrtStream stream)
{
	aclError ret;

	if (!copy->len)
		return 0;
	copy->flags |= SIM_ASYNC;
	if (kind == ACL_MEMCPY_DEVICE_TO_DEVICE)
		copy->flags |= SIM_TO_PEERS;
	ret = prepare_copy(copy, room, kind) ?: check_async_copy(copy);
	return ret ?: queue_or_block(copy, stream);
}

aclError sim_aclrtMemcpy(void *dst, size_t room, const void *src, size_t len,
			 aclrtMemcpyKind kind)
{
	struct sim_transfer copy = {.dst = dst, .src = src, .len = len};

	return copy_now(&copy, room, kind);
}

aclError sim_aclrtMemcpyAsync(void *dst, size_t room, const void *src,
			      size_t len, aclrtMemcpyKind kind,
			      aclrtStream stream)
{
	struct sim_transfer copy = {.dst = dst, .src = src, .len = len};

	return copy_later(&copy, room, kind, stream);
}

/* The runtime queues a task for each row of a copy between devices. */
aclError sim_aclrtMemcpy2dAsync(void *dst, size_t dst_pitch, const void *src,
				size_t src_pitch, size_t width, size_t height,
				aclrtMemcpyKind kind, aclrtStream stream)
{
	aclError ret = 0;

	if (!width || !height)
		return 0;
	if (width > dst_pitch || width > src_pitch)
		return sim_violation(ACL_ERROR_INVALID_PARAM,
				     "rows of %zu bytes overlap", width);
	if (width > MAX_WIDTH || height > MAX_HEIGHT)
		return sim_bad_param("%zu rows of %zu bytes are too large",
				     height, width);
	if (sim_old_driver() && kind == ACL_MEMCPY_DEVICE_TO_DEVICE)
		return sim_error(ACL_ERROR_INVALID_PARAM,
				 "a 2D copy goes between host and device");
	for (size_t i = 0; i < height && !ret; i++)
		ret = sim_aclrtMemcpyAsync((char *) dst + i * dst_pitch, width,
					   (const char *) src + i * src_pitch,
					   width, kind, stream);
	return ret;
}

struct batch {
	void **dsts, **srcs;
	size_t *rooms, *lens;
	size_t count;
	const aclrtMemcpyBatchAttr *attrs;
	const size_t *attr_starts;
	size_t attr_count;
	bool async;
	aclrtStream stream;
};

static aclError copy_batch_item(const struct batch *batch, size_t i)
{
	struct sim_transfer copy = {.dst = batch->dsts[i],
				    .src = batch->srcs[i],
				    .len = batch->lens[i],
				    .flags = SIM_NO_IMPORTS};
	size_t attr = batch->attr_count - 1;
	bool to_device, from_device;
	aclrtMemcpyKind kind;

	while (attr && batch->attr_starts[attr] > i)
		attr--;
	to_device =
		batch->attrs[attr].dstLoc.type == ACL_MEM_LOCATION_TYPE_DEVICE;
	from_device =
		batch->attrs[attr].srcLoc.type == ACL_MEM_LOCATION_TYPE_DEVICE;
	if (to_device == from_device)
		return sim_bad_param("a batch goes between host and device");
	kind = to_device ? ACL_MEMCPY_HOST_TO_DEVICE :
			   ACL_MEMCPY_DEVICE_TO_HOST;
	if (batch->async)
		return copy_later(&copy, batch->rooms[i], kind, batch->stream);
	return copy_now(&copy, batch->rooms[i], kind);
}

/* Backwards, because a batch promises no order. */
static aclError copy_batch(const struct batch *batch, size_t *failed)
{
	aclError ret = 0;

	if (!batch->dsts || !batch->srcs || !batch->rooms || !batch->lens ||
	    !batch->attrs || !batch->attr_starts || !failed)
		return sim_null_argument();
	if (!batch->count || !batch->attr_count)
		return sim_bad_param("the batch is empty");
	*failed = SIZE_MAX;
	for (size_t i = batch->count; !ret && i--;) {
		ret = copy_batch_item(batch, i);
		if (ret)
			*failed = i;
	}
	return ret;
}

aclError sim_aclrtMemcpyBatch(void **dsts, size_t *rooms, void **srcs,
			      size_t *lens, size_t count,
			      aclrtMemcpyBatchAttr *attrs, size_t *attr_starts,
			      size_t attr_count, size_t *failed)
{
	struct batch batch = {dsts,  srcs,	  rooms,      lens,  count,
			      attrs, attr_starts, attr_count, false, NULL};

	return copy_batch(&batch, failed);
}

aclError sim_aclrtMemcpyBatchAsync(void **dsts, size_t *rooms, void **srcs,
				   size_t *lens, size_t count,
				   aclrtMemcpyBatchAttr *attrs,
				   size_t *attr_starts, size_t attr_count,
				   size_t *failed, aclrtStream stream)
{
	struct batch batch = {dsts,  srcs,	  rooms,      lens, count,
			      attrs, attr_starts, attr_count, true, stream};

	return copy_batch(&batch, failed);
}

static aclError prepare_fill(struct sim_transfer *fill, size_t room)
{
	if (!fill->dst)
		return sim_violation(ACL_ERROR_INVALID_PARAM, "NULL pointer");
	if (fill->len > room)
		return sim_bad_param("%zu bytes do not fit %zu", fill->len,
				     room);
	fill->apply = apply_fill;
	fill->traffic = NPU_SIM_TRAFFIC_KINDS;
	return sim_transfer_prepare(fill);
}

aclError sim_aclrtMemset(void *dst, size_t room, int32_t value, size_t len)
{
	struct sim_transfer fill = {.dst = dst, .len = len, .value = value};

	return prepare_fill(&fill, room) ?: sim_transfer_run(&fill);
}

aclError sim_aclrtMemsetAsync(void *dst, size_t room, int32_t value, size_t len,
			      aclrtStream stream)
{
	struct sim_transfer fill = {
		.dst = dst, .len = len, .value = value, .flags = SIM_ASYNC};

	return prepare_fill(&fill, room) ?: queue_or_block(&fill, stream);
}

aclError sim_aclrtValueWrite(void *dst, uint64_t value, uint32_t flags,
			     aclrtStream stream)
{
	struct sim_transfer write = {.apply = apply_value,
				     .dst = dst,
				     .len = sizeof(value),
				     .value = value,
				     .flags = SIM_ASYNC | SIM_TO_PEERS,
				     .traffic = NPU_SIM_TRAFFIC_KINDS};
	aclError ret;

	if (flags || !sim_is_device_address(dst))
		return sim_bad_param("needs a device address and flags 0");
	if (!sim_is_aligned(dst, sizeof(value)))
		return sim_violation(ACL_ERROR_RT_ADDR_UNALIGNED,
				     "%p is not aligned to 8 bytes", dst);
	ret = sim_transfer_prepare(&write) ?: sim_check_peer_update(dst);
	return ret ?: sim_transfer_queue(&write, stream);
}
