/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_ext_npu.h. */
#include "api/ep.h"
#include "api/window.h"
#include "core/conn_av.h"
#include "hybm/heap.h"
#include "hybm/window.h"
#include "util/system.h"
#include <stdlib.h>

#define PEER_PTR_TIMEOUT_MS 10000

static int ext_mem_alloc(struct fid_domain *fid, size_t len, uint64_t flags,
			 void **buf)
{
	struct npu_domain *domain = &npu_domain_of(fid)->core;
	struct npu_device *device = NULL;
	int ret;

	if (flags & ~FI_NPU_MEM_DEVICE)
		return NPU_REFUSE(-FI_EBADFLAGS, FI_LOG_MR,
				  "mem_alloc takes only FI_NPU_MEM_DEVICE\n");
	if (!fid || !len || !buf)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_MR,
				  "an argument of mem_alloc is NULL or 0\n");
	ret = flags & FI_NPU_MEM_DEVICE ?
		      npu_devices_get_home(domain->devices, &device) :
		      0;
	return ret ?: npu_heap_alloc(domain->hybm, len, device, buf);
}

static int ext_mem_free(struct fid_domain *fid, void *buf)
{
	struct npu_domain *domain = &npu_domain_of(fid)->core;

	if (!fid)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_MR,
				  "the domain of mem_free is NULL\n");
	return npu_domain_is_inherited(domain) ?
		       0 :
		       npu_heap_free(domain->hybm, buf);
}

NPU_INLINE struct npu_device *device_at(struct fid_domain *fid,
					const void *addr)
{
	return npu_is_known_host(addr) ?
		       NULL :
		       npu_devices_identify(npu_domain_of(fid)->core.devices,
					    addr);
}

static int ext_mem_device(struct fid_domain *fid, const void *addr)
{
	const struct npu_device *device = device_at(fid, addr);

	return device ? device->desc.index : -FI_ENOENT;
}

static int ext_mem_never_device(const void *addr)
{
	return npu_is_host_for_good(addr);
}

static int ext_mem_alloc_beside(struct fid_domain *fid, const void *addr,
				size_t len, void **buf)
{
	if (!fid || !len || !buf)
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_MR,
			"an argument of mem_alloc_beside is NULL or 0\n");
	return npu_heap_alloc(npu_domain_of(fid)->core.hybm, len,
			      device_at(fid, addr), buf);
}

/* Two devices may not reach each other, so that goes through the host. */
static int copy_across(struct npu_device *target, char *to,
		       struct npu_device *source, const char *from, size_t len,
		       struct npu_fault *fault)
{
	char *bounce = malloc(npu_min(len, NPU_MIB));
	int ret = bounce ? 0 : -FI_ENOMEM;

	NPU_FALLBACK(through_host, FI_LOG_MR,
		     "mem_copy goes through the host between two devices\n");
	for (size_t at = 0, part; at < len && !ret; at += part) {
		part = npu_min(len - at, NPU_MIB);
		ret = source->ops->read(source, bounce, from + at, part, fault) ?:
			      target->ops->write(target, to + at, bounce, part,
						 fault);
	}
	free(bounce);
	return ret;
}

static int ext_mem_copy(struct fid_domain *fid, void *to, const void *from,
			size_t len)
{
	struct npu_device *target, *source;
	struct npu_fault fault = {0};
	int ret = 0;

	if (!len)
		return 0;
	target = device_at(fid, to);
	source = device_at(fid, from);
	if (target && target == source)
		ret = target->ops->copy(target, to, from, len, &fault);
	else if (target && source)
		ret = copy_across(target, to, source, from, len, &fault);
	else if (target)
		ret = target->ops->write(target, to, from, len, &fault);
	else if (source)
		ret = source->ops->read(source, to, from, len, &fault);
	else
		memcpy(to, from, len);
	return ret ? NPU_REFUSE(ret, FI_LOG_MR,
				"mem_copy has failed: %s (%.*s)\n",
				fi_strerror(-ret), NPU_FAULT_TEXT, fault.text) :
		     0;
}

static int map_peer(struct npu_worker *worker, fi_addr_t index, uint64_t addr,
		    uint64_t key, void **ptr)
{
	struct npu_import *import;
	char *mapped;
	struct npu_conn *conn;
	int ret = npu_conn_await(worker, index, npu_deadline(-1), &conn);

	if (!ret)
		ret = conn->error ? conn->error :
				    npu_import_access(&conn->memory, key, addr,
						      1, 0, &import);
	if (ret)
		return ret;
	ret = npu_import_pin(import, &mapped);
	if (!ret) {
		*ptr = mapped + (addr - import->info.origin);
	} else if (ret == -ESTALE) {
		npu_import_drop(import);
		ret = -FI_EAGAIN;
	}
	npu_import_put(import);
	return ret;
}

static int ext_peer_ptr(struct fid_ep *fid, fi_addr_t peer, uint64_t addr,
			uint64_t key, void **ptr)
{
	uint64_t deadline = npu_deadline(PEER_PTR_TIMEOUT_MS);
	struct npu_ep *ep = npu_ep_of(fid);
	unsigned int tries = 0;
	int ret;

	if (!fid || !ptr)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_MR,
				  "an argument of peer_ptr is NULL\n");
	for (;; npu_backoff(&tries)) {
		npu_lock(&ep->worker->lock);
		ret = map_peer(ep->worker, peer, addr, key, ptr);
		npu_unlock(&ep->worker->lock);
		if (ret != -FI_EAGAIN)
			return ret;
		if (!npu_ms_until(deadline))
			return -FI_ETIMEDOUT;
	}
}

static int find_reach(struct npu_ep *ep, fi_addr_t index, uint64_t *engines)
{
	struct npu_av *av = ep->owner->av ? &ep->owner->av->core : NULL;
	struct npu_worker *worker = ep->worker;
	struct npu_conn *conn = npu_conn_known(worker, index);
	const struct npu_addr *addr;
	struct npu_av_entry entry;
	unsigned int paths;
	int ret;

	if (!av ||
	    !npu_av_lookup(av, npu_addr_index(index, av->context_bits), &entry))
		return npu_av_missing(index);
	/* node:service does not say where the peer is. */
	ret = npu_addr_is_well_known(&entry.addr) ?
		      npu_conn_await(worker, index, npu_deadline(-1), &conn) :
		      0;
	if (ret)
		return ret;
	addr = conn ? npu_conn_addr(conn) : &entry.addr;
	paths = conn ? conn->memory.paths & ~conn->memory.base.lost_paths :
		       entry.paths;
	*engines = npu_hybm_reach(
		worker->domain->hybm, paths, &worker->domain->devices->home,
		&addr->device,
		npu_addr_may_share_host(&worker->links.ep.addr, addr));
	return 0;
}

static int ext_reach(struct fid_ep *fid, fi_addr_t peer, uint64_t *engines)
{
	struct npu_ep *ep = npu_ep_of(fid);
	int ret;

	if (!fid || !engines)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV,
				  "an argument of reach is NULL\n");
	npu_lock(&ep->worker->lock);
	ret = find_reach(ep, peer, engines);
	npu_unlock(&ep->worker->lock);
	return ret;
}

static void add_stats(struct npu_worker *worker, struct fi_npu_stat *stats,
		      size_t count)
{
	npu_lock(&worker->lock);
	for (enum npu_path path = 0; path < count; path++)
		stats[path].value += npu_worker_bytes(worker, path);
	npu_unlock(&worker->lock);
}

static int ext_stats(struct fid_ep *fid, struct fi_npu_stat *stats,
		     size_t *count)
{
	struct npu_ep *ep = npu_ep_of(fid);
	size_t room;

	if (!fid || !count || (*count && !stats))
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_CTRL,
				  "an argument of stats is NULL\n");
	room = npu_min(*count, NPU_PATH_COUNT);
	for (enum npu_path path = 0; path < room; path++)
		stats[path] = (struct fi_npu_stat){npu_path_names[path], 0};
	add_stats(ep->worker, stats, room);
	for (size_t i = 1; i < ep->worker_count; i++)
		add_stats(ep->workers[i].worker, stats, room);
	*count = NPU_PATH_COUNT;
	return room < NPU_PATH_COUNT ? -FI_ETOOSMALL : 0;
}

static int ext_costs(struct fi_npu_stat *stats, size_t *count)
{
	struct npu_figure costs[NPU_COSTS_MAX];
	size_t room;

	if (!count || (*count && !stats))
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_DOMAIN,
				  "an argument of costs is NULL\n");
	room = *count;
	*count = npu_costs_read(costs);
	for (size_t i = 0; i < npu_min(room, *count); i++)
		stats[i] = (struct fi_npu_stat){costs[i].name, costs[i].value};
	return room < *count ? -FI_ETOOSMALL : 0;
}

struct fi_npu_ops_domain npu_ext_ops = {
	.size = sizeof(struct fi_npu_ops_domain),
	.mem_alloc = ext_mem_alloc,
	.mem_free = ext_mem_free,
	.peer_ptr = ext_peer_ptr,
	.reach = ext_reach,
	.window_open = npu_ext_window_open,
	.window_close = npu_ext_window_close,
	.window_barrier = npu_ext_window_barrier,
	.window_alloc = npu_ext_window_alloc,
	.window_free = npu_ext_window_free,
	.window_reach = npu_ext_window_reach,
	.window_remove = npu_ext_window_remove,
	.window_create = npu_ext_window_create,
	.window_step = npu_ext_window_step,
	.window_error = npu_window_error,
	.context_open = npu_ext_context_open,
	.context_write = npu_ext_context_write,
	.context_close = npu_ext_context_close,
	.stats = ext_stats,
	.mem_device = ext_mem_device,
	.mem_never_device = ext_mem_never_device,
	.mem_alloc_beside = ext_mem_alloc_beside,
	.mem_copy = ext_mem_copy,
	.cntr_add_on_stream = npu_ext_cntr_add_on_stream,
	.cntr_wait_on_stream = npu_ext_cntr_wait_on_stream,
	.costs = ext_costs,
	.recv_redirect = npu_ext_recv_redirect,
};
