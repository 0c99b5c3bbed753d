/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/slice.h"
#include "hybm/adopt.h"
#include "util/log.h"

static int find_own(struct npu_hybm *hybm, struct npu_slice_ref ref,
		    struct npu_slice_info *info)
{
	uint32_t generation;
	int ret;

	/* The writer is a thread of ours, so its lock is the way to wait. */
	while ((ret = npu_table_find(hybm->table, ref, info, &generation)) ==
	       -FI_EAGAIN) {
		pthread_mutex_lock(&hybm->lock);
		pthread_mutex_unlock(&hybm->lock);
	}
	return ret;
}

static bool is_for_peers(const struct npu_hybm *hybm,
			 const struct npu_local *local)
{
	return local->memory == NPU_MEM_HOST && local->access &&
	       npu_path_allowed(hybm->options, NPU_PATH_DIRECT);
}

/* Adoption moves only whole pages, so peers can map only those. */
static void back_adopted(struct npu_hybm *hybm, struct npu_slice *slice,
			 struct npu_slice_info *info)
{
	struct npu_span whole = npu_whole_pages(info->addr, info->len);
	struct npu_local pages = {.addr = (char *) slice->local.addr +
					  whole.offset,
				  .len = whole.len,
				  .access = slice->local.access};

	if (!whole.len || whole.len == info->len)
		return;
	slice->backing = npu_shared_get(hybm, &pages, true);
	info->trimmed = slice->backing != NULL;
}

static void back(struct npu_hybm *hybm, struct npu_slice *slice,
		 struct npu_slice_info *info)
{
	const struct npu_local *local = &slice->local;
	bool adopted, shared;

	slice->backing = npu_backing_get(hybm, local, &slice->many);
	if (slice->backing || local->memory != NPU_MEM_HOST || !local->access)
		return;
	adopted = npu_page_ref_touches_adopted(slice->page_ref);
	shared = adopted || npu_vma_may_be_shared(&hybm->vmas, local->addr);
	/* Without /proc we cannot know that nobody else has it mapped. */
	info->is_private =
		!shared && !info->by_address && hybm->vmas.maps_fd >= 0;
	if (!is_for_peers(hybm, local))
		return;
	if (shared && !adopted && info->by_address)
		NPU_FALLBACK(no_mr_allocated, FI_LOG_MR,
			     "peers do not map the shared memory at %p, as "
			     "the domain's mr_mode lacks FI_MR_ALLOCATED\n",
			     (void *) local->addr);
	else if (shared)
		slice->backing = npu_shared_get(hybm, local, adopted);
	if (adopted && !slice->backing)
		back_adopted(hybm, slice, info);
	info->may_be_replaced = slice->backing && !adopted;
}

static int publish(struct npu_hybm *hybm, const struct npu_slice_attr *attr,
		   struct npu_slice *slice)
{
	const struct npu_device *device = slice->local.device;
	struct npu_slice_info twin;
	struct npu_slice_info info = {
		.id = npu_slice_id(slice),
		.key = attr->key_kind == NPU_KEY_IS_ID ? npu_slice_id(slice) :
							 attr->key,
		.origin = attr->origin,
		.addr = (uintptr_t) attr->addr,
		.len = attr->len,
		.access = (uint16_t) slice->local.access,
		.memory = (uint8_t) slice->local.memory,
		.device = device ? (uint8_t) device->desc.index : 0,
		.has_key = attr->key_kind != NPU_KEY_NONE,
		.by_address = attr->may_be_remapped &&
			      slice->local.memory == NPU_MEM_HOST,
	};
	uint32_t generation;
	int ret;

	if ((uint32_t) info.id >= NPU_TABLE_RECORDS) {
		NPU_WARN(FI_LOG_MR, "a domain has room for %u regions\n",
			 NPU_TABLE_RECORDS);
		return -FI_ENOSPC;
	}
	ret = npu_table_make_room(hybm->table, info.id);
	if (ret)
		return ret;
	if (info.has_key &&
	    !npu_table_find(hybm->table,
			    (struct npu_slice_ref){.value = info.key}, &twin,
			    &generation)) {
		NPU_WARN(FI_LOG_MR, "key %#llx is in use\n",
			 (unsigned long long) info.key);
		return -FI_ENOKEY;
	}
	/* A region from address 0 says nothing about what lies in it. */
	if (attr->addr && attr->len) {
		back(hybm, slice, &info);
		if (info.has_key)
			slice->listed_in = &hybm->regions;
		else if (!npu_is_known_host(attr->addr))
			slice->listed_in = &hybm->keyless;
		if (slice->listed_in)
			npu_ranges_insert(slice->listed_in, &slice->range,
					  attr->addr, attr->len);
	}
	if (slice->backing || slice->many.count) {
		info.backing =
			slice->backing ? slice->backing->id : NPU_MANY_BACKINGS;
		atomic_store(&hybm->has_backings, true);
	}
	/* Pages that we have allocated or adopted stay where they are. */
	if (slice->backing)
		info.by_address = false;
	slice->local.may_move = info.by_address;
	npu_table_add(hybm->table, &info);
	return 0;
}

int npu_slice_register(struct npu_hybm *hybm, const struct npu_slice_attr *attr,
		       struct npu_slice **registered)
{
	struct npu_device *device =
		attr->len ? npu_devices_identify(hybm->devices, attr->addr) :
			    NULL;
	struct npu_local local = {
		.addr = attr->addr,
		.len = attr->len,
		.memory = npu_memory_on(device),
		.device = device,
		.access = attr->access & (FI_REMOTE_READ | FI_REMOTE_WRITE),
	};
	struct npu_slice *slice;
	struct npu_page_ref *page_ref = NULL;
	int ret = 0;

	if (device == &npu_unusable_device)
		return -FI_ENODEV;
	if (npu_feature_enabled(hybm->options, NPU_FEATURE_ADOPT) && !device &&
	    local.addr && local.len)
		ret = npu_page_ref_get(&hybm->vmas, local.addr, local.len,
				       is_for_peers(hybm, &local), &page_ref);
	if (ret)
		return ret;
	ret = -FI_ENOMEM;
	pthread_mutex_lock(&hybm->lock);
	slice = npu_pool_get(&hybm->slices);
	if (slice) {
		*slice = (struct npu_slice){.local = local,
					    .page_ref = page_ref};
		ret = publish(hybm, attr, slice);
		if (ret)
			npu_pool_put(&hybm->slices, slice);
		else
			*registered = slice;
	}
	pthread_mutex_unlock(&hybm->lock);
	if (ret)
		npu_page_ref_put(page_ref);
	return ret;
}

void npu_local_conceal(struct npu_hybm *hybm, struct npu_local *local)
{
	for (struct npu_engine **engine = hybm->engines; *engine; engine++) {
		if (local->state[NPU_ENGINE_SLOT((*engine)->ops->path)])
			(*engine)->ops->conceal(*engine, local);
	}
}

void npu_slice_close(struct npu_hybm *hybm, struct npu_slice *slice)
{
	npu_guard(&hybm->lock);
	npu_assert(!slice->is_closed);
	slice->is_closed = true;
	npu_table_remove(hybm->table, npu_slice_id(slice));
	if (slice->listed_in)
		npu_ranges_remove(slice->listed_in, &slice->range);
	npu_local_conceal(hybm, &slice->local);
}

void npu_slice_await_peers(struct npu_hybm *hybm, struct npu_slice *slice)
{
	bool is_mapped = slice->backing ? slice->backing->was_granted :
					  slice->many.count;
	unsigned int kinds = is_mapped ? NPU_HAZARD_ASYNC : 0;

	npu_assert(slice->is_closed);
	if (is_mapped && slice->local.memory == NPU_MEM_HOST)
		kinds |= NPU_HAZARD_UNFENCED;
	/* A message may be fetched from a slice that allows no access. */
	if (slice->local.access || is_mapped)
		npu_hazards_await_slice(&hybm->hazards, npu_slice_id(slice),
					kinds);
	if (slice->backing)
		npu_backing_put(hybm, slice->backing);
	npu_backings_put(hybm, &slice->many);
}

void npu_slice_free(struct npu_hybm *hybm, struct npu_slice *slice)
{
	npu_page_ref_put(slice->page_ref);
	npu_guard(&hybm->lock);
	npu_pool_put(&hybm->slices, slice);
}

void npu_slice_deregister(struct npu_hybm *hybm, struct npu_slice *slice)
{
	npu_slice_close(hybm, slice);
	npu_slice_await_peers(hybm, slice);
	npu_slice_free(hybm, slice);
}

void npu_slice_set_counter(struct npu_hybm *hybm, struct npu_slice *slice,
			   uint32_t counter)
{
	npu_guard(&hybm->lock);
	npu_table_set_counter(hybm->table, npu_slice_id(slice), counter);
	/* Peers without the table look the slice up again when its rkey
	 * fails. */
	npu_local_conceal(hybm, &slice->local);
}

/* Whether the slice with this id is open and holds the buffer. */
static bool holds(const struct npu_hybm *hybm, uint64_t id, const void *addr,
		  size_t len, struct npu_slice_info *info)
{
	return npu_table_read(hybm->table, id, info) && info->addr &&
	       npu_range_fits((uintptr_t) addr - info->addr, len, info->len);
}

struct npu_slice *npu_slice_hinted(struct npu_hybm_worker *worker,
				   uint64_t hint, const void *addr, size_t len)
{
	struct npu_hybm *hybm = worker->hybm;
	size_t i = hint % NPU_RECENT_SLICES;
	struct npu_slice_info info;

	if (!holds(hybm, hint, addr, len, &info) || info.by_address)
		return NULL;
	if (worker->hinted[i].id != hint) {
		npu_guard(&hybm->lock);
		worker->hinted[i].id = hint;
		worker->hinted[i].slice = npu_slice_find(hybm, hint);
	}
	return worker->hinted[i].slice;
}

/* Shrinks a gap around an address until nothing in the set touches it. */
static void narrow(struct npu_lookup *gap, const struct npu_ranges *set,
		   uintptr_t addr)
{
	const struct npu_range *range;

	while (gap->start < gap->end &&
	       (range = npu_ranges_touching(set, (void *) gap->start,
					    gap->end - gap->start))) {
		if (range->start > addr)
			gap->end = range->start;
		else
			gap->start = range->end;
	}
}

static struct npu_lookup search(struct npu_hybm *hybm, const void *addr,
				size_t len)
{
	struct npu_lookup gap = {.end = UINTPTR_MAX};
	struct npu_backing *backing;
	struct npu_range *range;

	npu_guard(&hybm->lock);
	backing = npu_backing_find(hybm, addr, len);
	if (backing && backing->whole)
		return (struct npu_lookup){backing->range.start,
					   backing->range.end, backing->whole,
					   0};
	range = npu_ranges_covering(&hybm->regions, addr, len) ?:
			npu_ranges_covering(&hybm->keyless, addr, len);
	if (range)
		return (struct npu_lookup){
			range->start, range->end,
			npu_slice_id(
				container_of(range, struct npu_slice, range)),
			0};
	gap.sequence = hybm->table->header->sequence;
	narrow(&gap, &hybm->backings, (uintptr_t) addr);
	narrow(&gap, &hybm->regions, (uintptr_t) addr);
	narrow(&gap, &hybm->keyless, (uintptr_t) addr);
	return gap;
}

/* Finds some slice that holds the buffer. */
static bool locate(struct npu_hybm_worker *worker, uint64_t hint,
		   const void *addr, size_t len, struct npu_slice_info *info)
{
	struct npu_hybm *hybm = worker->hybm;
	struct npu_lookup *at;

	if (holds(hybm, hint, addr, len, info))
		return true;
	for (at = worker->recent; at < worker->recent + NPU_RECENT_SLICES;
	     at++) {
		if ((uintptr_t) addr < at->start || (uintptr_t) addr >= at->end)
			continue;
		if (!at->id && at->sequence == hybm->table->header->sequence)
			return false;
		if (holds(hybm, at->id, addr, len, info))
			return true;
	}
	at = &worker->recent[worker->recent_count++ % NPU_RECENT_SLICES];
	*at = search(hybm, addr, len);
	return holds(hybm, at->id, addr, len, info);
}

/* The user may have mapped other pages over a region since registering it.
 * Passing its descriptor promises that they are still the same. */
bool npu_slice_locate(struct npu_hybm_worker *worker, uint64_t hint,
		      const void *addr, size_t len, struct npu_slice_info *info)
{
	return locate(worker, hint, addr, len, info) &&
	       (!info->may_be_replaced || info->id == hint);
}

bool npu_slice_is_current(struct npu_hybm *hybm, uint64_t id, const void *addr,
			  size_t len)
{
	uintptr_t at = (uintptr_t) addr, end = at + len;
	struct npu_backing *backing;
	struct npu_slice *slice;

	npu_guard(&hybm->lock);
	slice = npu_slice_find(hybm, id);
	for (; slice && at < end; at = backing->range.end) {
		backing = npu_slice_backing_at(slice, at);
		if (!backing ||
		    (backing->name.id &&
		     !npu_ipc_is_current(npu_hybm_ipc(hybm, backing->device),
					 &backing->name)))
			break;
	}
	return at >= end;
}

struct npu_device *npu_slice_device_of(struct npu_hybm_worker *worker,
				       uint64_t hint, const void *addr,
				       size_t len)
{
	struct npu_hybm *hybm = worker->hybm;
	struct npu_slice_info info;

	/* A descriptor answers sooner than the loader does. */
	if (!len || npu_granule_learn(addr) ||
	    (!hint && !npu_devices_may_exist(hybm->devices)))
		return NULL;
	if (!locate(worker, hint, addr, len, &info))
		return npu_devices_identify(hybm->devices, addr);
	return info.memory == NPU_MEM_DEVICE ?
		       hybm->devices->opened[info.device] :
		       NULL;
}

int npu_slice_check(struct npu_hybm_worker *worker, uint64_t key, uint64_t addr,
		    uint64_t len, uint64_t access, struct npu_slice_info *info,
		    char **target)
{
	int ret = find_own(worker->hybm, (struct npu_slice_ref){.value = key},
			   info);

	if (ret)
		return ret;
	if (!npu_slice_allows(info, addr, len, access))
		return -FI_EACCES;
	*target = (char *) (uintptr_t) (info->addr + (addr - info->origin));
	/* A region from address 0 holds memory of every kind. */
	if (npu_unlikely(!info->addr))
		info->memory = (uint8_t) npu_memory_on(
			npu_slice_device_of(worker, 0, *target, len));
	return 0;
}
