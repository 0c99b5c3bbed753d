/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/transfer.h"

static aclError check_region(const struct sim_region *region,
			     unsigned int flags, bool writing)
{
	const struct sim_device *device = sim_current_device();

	if (!region || region->kind == SIM_REGION_PINNED)
		return 0;
	if (region->kind == SIM_REGION_ALIAS)
		return sim_bad_param("%p is for kernels only", region->base);
	if (writing && region->read_only)
		return sim_bad_param("%p is read-only", region->base);
	if (region->view && flags & SIM_NO_IMPORTS)
		return sim_bad_param("%p is an import", region->base);
	if (region->kind == SIM_REGION_IMPORT && !(flags & SIM_TO_PEERS) &&
	    !sim_is_on_device(region, device))
		return sim_bad_param("an import from another device takes only "
				     "explicit asynchronous device-to-device "
				     "copies");
	/* The driver, not this device, serves a synchronous call. */
	if (!(flags & SIM_ASYNC) && !region->view)
		return 0;
	return sim_check_access(region, device);
}

static aclError check_end(const struct sim_transfer *transfer, const char *addr,
			  bool writing)
{
	struct sim_span span;
	aclError ret;

	for (size_t done = 0; done < transfer->len; done += span.len) {
		ret = sim_resolve(addr + done, transfer->len - done, UINT64_MAX,
				  &span);
		if (!ret)
			ret = check_region(span.region, transfer->flags,
					   writing);
		if (ret)
			return ret;
	}
	return 0;
}

aclError sim_transfer_prepare(struct sim_transfer *transfer)
{
	aclError ret = check_end(transfer, transfer->dst, true);

	if (!ret && transfer->src)
		ret = check_end(transfer, transfer->src, false);
	if (ret)
		return ret;
	transfer->serial = sim->region_serial;
	transfer->pinned_dst = sim_is_pinned(transfer->dst, transfer->len);
	transfer->pinned_src =
		transfer->src && sim_is_pinned(transfer->src, transfer->len);
	return 0;
}

static aclError resolve_now(const char *addr, size_t len, uint64_t serial,
			    bool was_pinned, struct sim_span *span)
{
	if (was_pinned && !sim_is_pinned(addr, len))
		return sim_violation(ACL_ERROR_RT_SYS_DMA,
				     "%p was unpinned while work was queued",
				     addr);
	if (sim_resolve(addr, len, serial, span))
		return ACL_ERROR_RT_SYS_DMA;
	return sim_check_backing(span->region);
}

aclError sim_transfer_run(struct sim_transfer *transfer)
{
	struct sim_span dst, src = {0};
	aclError ret;

	for (size_t done = 0; done < transfer->len; done += src.len) {
		ret = resolve_now(transfer->dst + done, transfer->len - done,
				  transfer->serial, transfer->pinned_dst, &dst);
		if (ret)
			return ret;
		src.len = dst.len;
		if (transfer->src)
			ret = resolve_now(transfer->src + done, dst.len,
					  transfer->serial,
					  transfer->pinned_src, &src);
		if (ret)
			return ret;

		sim_begin_transfer();
		transfer->apply(transfer, dst.bytes, src.bytes, src.len);
		sim_end_transfer();
		if (transfer->traffic < NPU_SIM_TRAFFIC_KINDS)
			sim->bytes[transfer->traffic] += src.len;
	}
	return 0;
}

static bool is_still_backed(const void *addr)
{
	return !sim_check_backing(sim_region_at(addr));
}

static aclError run_queued(struct sim_task *task, struct sim_device *device)
{
	struct sim_transfer *transfer = (struct sim_transfer *) task;
	aclError ret = sim_transfer_run(transfer);

	/* An owner that freed the memory meanwhile has spoilt the data. */
	if (!ret && transfer->src && !is_still_backed(transfer->src))
		return ACL_ERROR_RT_SYS_DMA;
	return ret;
}

aclError sim_transfer_queue(const struct sim_transfer *transfer,
			    aclrtStream stream)
{
	struct sim_transfer *queued = sim_new(sizeof(*queued));

	*queued = *transfer;
	queued->task.run = run_queued;
	queued->task.moves_data = transfer->src;
	return sim_submit(stream, &queued->task);
}

aclError sim_check_peer_update(const void *addr)
{
	if (sim->config.peer_reduce ||
	    sim_is_on_device(sim_region_at(addr), sim_current_device()))
		return 0;
	return sim_unsupported("%p is on another device", addr);
}
