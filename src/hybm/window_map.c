/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The other ranks' parts of a window, mapped in this process. */
#include "hybm/mapping.h"
#include "hybm/window_parts.h"
#include "util/log.h"
#include "util/system.h"
#include <sys/stat.h>

/* Owners that are asked at once. Each call holds two descriptors. */
#define BATCH 16

struct request {
	uint32_t rank;
	struct npu_call *call;
	int status;
};

static struct npu_hybm_peer *peer_of(const struct npu_window *window,
				     uint32_t rank)
{
	return window->team->ops->peer(window->team, rank);
}

bool npu_window_shares_host(const struct npu_window *window, uint32_t rank)
{
	const struct npu_engine_peer *peer = &peer_of(window, rank)->base;

	return npu_addr_may_share_host(&peer->via->addr, &peer->addr);
}

static bool can_be_mapped(const struct npu_window *window, uint32_t rank)
{
	const struct npu_window_part *part = &window->parts[rank];
	struct npu_hybm_peer *peer = peer_of(window, rank);

	npu_hybm_peer_refresh(peer);
	if (!part->backing || part->backing == NPU_MANY_BACKINGS ||
	    !npu_hybm_peer_may_map(peer))
		return false;
	if (window->memory == NPU_MEM_HOST)
		return peer->base.same_host;
	return window->device &&
	       npu_device_can_map(&window->device->desc.id, &part->device,
				  npu_window_shares_host(window, rank));
}

static struct npu_slice_info slice_of(const struct npu_window *window,
				      uint32_t rank)
{
	return (struct npu_slice_info){.addr = window->parts[rank].addr,
				       .len = window->view.len,
				       .backing = window->parts[rank].backing,
				       .memory = (uint8_t) window->memory};
}

static bool goes_in_slot(const struct npu_window *window, uint32_t rank)
{
	return window->stride && window->parts[rank].is_whole;
}

/* The mapping comes first, so that an owner who leaves meanwhile can revoke. */
static int ask_owner(struct npu_window *window, struct request *request)
{
	struct npu_window_part *part = &window->parts[request->rank];
	struct npu_engine_peer *peer = &peer_of(window, request->rank)->base;
	struct npu_import_request body = {.slice = part->slice,
					  .has_table = true};
	struct npu_slice_info slice = slice_of(window, request->rank);
	bool on_host = window->memory == NPU_MEM_HOST;

	if (!part->mapping &&
	    (!on_host || !goes_in_slot(window, request->rank))) {
		part->mapping =
			npu_mapping_get(peer_of(window, request->rank), &slice,
					window->device, !on_host);
		if (!part->mapping)
			return -FI_ENOMEM;
	}
	request->call = npu_call_new(peer->via, &peer->addr, NPU_SERVICE_IMPORT,
				     on_host ? NPU_ROUTE_LOCAL : NPU_ROUTE_ANY);
	if (!request->call)
		return -FI_ENOMEM;
	if (part->mapping)
		npu_mapping_introduce(part->mapping, &body);
	else
		npu_ipc_self(window->hybm->host_ipc, &body.importer);
	npu_message_put(&request->call->request, &body);
	return npu_call_poll(request->call, 0);
}

static int map_file(struct npu_window *window, uint32_t rank,
		    const struct npu_message *reply)
{
	struct stat file;

	if (!reply->fd_count || fstat(reply->fds[0], &file) ||
	    (uint64_t) file.st_size < window->span)
		return -EPROTO;
	return npu_window_fill_slot(window, rank, reply->fds[0]);
}

/* A process has one mapping of a name, so the first open says where it lies. */
static bool open_in_slot(struct npu_window *window, uint32_t rank,
			 const struct npu_ipc_name *name)
{
	void *addr;

	return goes_in_slot(window, rank) && name->len <= window->stride &&
	       !npu_ipc_open_at(window->parts[rank].mapping->ipc, name,
				window->space, rank * window->stride, &addr);
}

static int map_part(struct npu_window *window, uint32_t rank,
		    const struct npu_message *reply)
{
	struct npu_mapping *mapping = window->parts[rank].mapping;
	struct npu_slice_info slice = slice_of(window, rank);
	struct npu_ipc_name name;
	bool placed;
	char *addr;
	int ret;

	if (!mapping)
		return map_file(window, rank, reply);
	npu_message_get(reply, &name);
	placed = open_in_slot(window, rank, &name);
	ret = npu_mapping_locate(mapping, reply, &slice, &addr);
	if (placed)
		npu_ipc_close_name(mapping->ipc, &name);
	if (!ret)
		window->bases[rank] = addr;
	return ret;
}

/* Another user's, in another namespace, or beyond the driver. If it is dead
 * instead, the vote that follows fails. */
static bool leaves_a_hole(int err)
{
	return err == -FI_ECONNREFUSED || err == -FI_EACCES ||
	       err == -FI_EOPNOTSUPP || err == -FI_EHOSTUNREACH;
}

/* -FI_EAGAIN: the owner may have a name by another method. */
static int finish(struct npu_window *window, const struct request *request)
{
	int ret = request->status ? request->status :
				    map_part(window, request->rank,
					     &request->call->reply);

	if (!ret || ret == -FI_EAGAIN)
		return ret;
	npu_window_unmap_part(window, request->rank);
	if (!leaves_a_hole(ret))
		return npu_window_fail(ret,
				       "cannot map the part of rank %u: %s",
				       request->rank, fi_strerror(-ret));
	NPU_FALLBACK(window_hole, FI_LOG_MR,
		     "rank %u is a hole in its window: %s\n", request->rank,
		     fi_strerror(-ret));
	return 0;
}

static int map_batch(struct npu_window *window, struct request *requests,
		     size_t count, uint64_t deadline)
{
	size_t again = 0;
	int ret = 0;

	for (size_t i = 0; i < count; i++)
		requests[i].status = ask_owner(window, &requests[i]);
	npu_unlock(window->team->lock);
	for (size_t i = 0; i < count; i++) {
		if (requests[i].status == -FI_EAGAIN)
			requests[i].status = npu_call_wait(
				requests[i].call, npu_ms_until(deadline));
	}
	npu_lock(window->team->lock);
	for (size_t i = 0; i < count; i++) {
		if (!ret)
			ret = finish(window, &requests[i]);
		npu_call_free(requests[i].call);
		if (ret == -FI_EAGAIN) {
			requests[again++] =
				(struct request){.rank = requests[i].rank};
			ret = 0;
		}
	}
	return ret || !again ? ret :
			       map_batch(window, requests, again, deadline);
}

/* Each rank starts after itself, so that no owner is asked by all at once. */
int npu_window_map_parts(struct npu_window *window, uint64_t deadline)
{
	uint32_t ranks = window->view.count, rank;
	struct request requests[BATCH];
	size_t count = 0;
	int ret = 0;

	for (uint32_t i = 1; i < ranks && !ret; i++) {
		rank = (window->view.rank + i) % ranks;
		if (can_be_mapped(window, rank))
			requests[count++] = (struct request){.rank = rank};
		if (count == BATCH || i == ranks - 1) {
			ret = map_batch(window, requests, count, deadline);
			count = 0;
		}
	}
	return ret;
}

void npu_window_unmap_part(struct npu_window *window, uint32_t rank)
{
	struct npu_window_part *part = &window->parts[rank];

	if (rank == window->view.rank)
		return;
	if (part->mapping)
		npu_mapping_put(part->mapping);
	else if (window->bases[rank])
		npu_window_clear_slot(window, rank);
	part->mapping = NULL;
	window->bases[rank] = NULL;
}

static void drop_import(struct npu_hash *imports, uint64_t value)
{
	struct npu_import *import =
		npu_hash_get(imports, value, struct npu_import, node);

	if (import)
		npu_import_drop(import);
}

void npu_window_forget_part(struct npu_window *window, uint32_t rank)
{
	struct npu_hybm_peer *peer = peer_of(window, rank);

	drop_import(&peer->imports[0], window->view.key);
	drop_import(&peer->imports[1], window->parts[rank].slice);
	npu_window_unmap_part(window, rank);
	window->parts[rank] = (struct npu_window_part){0};
}

uint64_t npu_window_engines(const struct npu_window *window, uint32_t rank)
{
	const struct npu_window_part *part = &window->parts[rank];
	const struct npu_hybm *hybm = window->hybm;
	unsigned int paths = hybm->paths_of[NPU_ENGINE_BY_RKEY][window->memory];

	if (!part->slice || (part->mapping && part->mapping->revoked))
		return 0;
	if (window->memory == NPU_MEM_DEVICE && part->backing)
		paths |= hybm->paths_of[NPU_ENGINE_MAPPED][NPU_MEM_DEVICE];
	return npu_hybm_reach(
		       window->hybm, peer_of(window, rank)->paths & paths,
		       window->device ? &window->device->desc :
					&window->hybm->devices->host->desc,
		       &part->device, npu_window_shares_host(window, rank)) |
	       (window->bases[rank] ? FI_NPU_REACH_MTE : 0);
}
