/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/slice.h"
#include "hybm/adopt.h"
#include "hybm/shared.h"
#include "util/log.h"

static int find_own(struct npu_hybm *hybm, struct npu_slice_ref ref,
		    struct npu_slice_info *info)
{
	uint32_t generation;
	int ret;

	/* The writer is a thread of ours, and holds the lock until it has
	 * finished. */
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

/* Adoption leaves partial pages where they are. */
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
	adopted = npu_claim_touches_adopted(slice->claim);
	shared = adopted || npu_vma_may_be_shared(&hybm->vmas, local->addr);
	/* Without /proc there is no telling. */
	info->is_private =
		!shared && !info->by_address && hybm->vmas.maps_fd >= 0;
	if (!is_for_peers(hybm, local))
		return;
	if (shared && !adopted && info->by_address)
		NPU_WARN_ONCE(FI_LOG_MR,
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
	struct npu_slice_info twin,
		info = {
			.id = npu_slice_id(slice),
			.key = attr->key_kind == NPU_KEY_IS_ID ?
				       npu_slice_id(slice) :
				       attr->key,
			.origin = attr->origin,
			.addr = (uintptr_t) attr->addr,
			.len = attr->len,
			.access = (uint16_t) slice->local.access,
			.memory = (uint8_t) slice->local.memory,
			.device = slice->local.device ?
					  (uint8_t) slice->local.device->desc
						  .index :
					  0,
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
	npu_table_add(hybm->table, &info);
	return 0;
}

static int claim_pages(struct npu_hybm *hybm, const struct npu_local *local,
		       struct npu_claim **claim)
{
	*claim = NULL;
	if (!npu_feature_enabled(hybm->options, NPU_FEATURE_ADOPT) ||
	    local->memory != NPU_MEM_HOST || !local->addr || !local->len)
		return 0;
	return npu_claim_make(&hybm->vmas, local->addr, local->len,
			      is_for_peers(hybm, local), claim);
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
	struct npu_claim *claim;
	int ret;

	if (device == &npu_unusable_device)
		return -FI_ENODEV;
	ret = claim_pages(hybm, &local, &claim);
	if (ret)
		return ret;
	ret = -FI_ENOMEM;
	pthread_mutex_lock(&hybm->lock);
	slice = npu_pool_get(&hybm->slices);
	if (slice) {
		*slice = (struct npu_slice){.local = local, .claim = claim};
		ret = publish(hybm, attr, slice);
		if (ret)
			npu_pool_put(&hybm->slices, slice);
		else
			*registered = slice;
	}
	pthread_mutex_unlock(&hybm->lock);
	if (ret)
		npu_claim_drop(claim);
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
	pthread_mutex_lock(&hybm->lock);
	slice->is_closed = true;
	npu_table_remove(hybm->table, npu_slice_id(slice));
	if (slice->listed_in)
		npu_ranges_remove(slice->listed_in, &slice->range);
	npu_local_conceal(hybm, &slice->local);
	pthread_mutex_unlock(&hybm->lock);
}

void npu_slice_await_peers(struct npu_hybm *hybm, struct npu_slice *slice)
{
	bool is_mapped = slice->backing ? slice->backing->was_granted :
					  slice->many.count;
	unsigned int kinds = is_mapped ? NPU_HAZARD_ASYNC : 0;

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
	npu_claim_drop(slice->claim);
	pthread_mutex_lock(&hybm->lock);
	npu_pool_put(&hybm->slices, slice);
	pthread_mutex_unlock(&hybm->lock);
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
	pthread_mutex_lock(&hybm->lock);
	npu_table_set_counter(hybm->table, npu_slice_id(slice), counter);
	/* Peers without the table look the slice up again when its rkey
	 * fails. */
	npu_local_conceal(hybm, &slice->local);
	pthread_mutex_unlock(&hybm->lock);
}

static bool holds(const struct npu_slice_info *info, uint64_t id,
		  const void *addr, size_t len)
{
	return info->id == id && info->addr &&
	       npu_range_fits((uintptr_t) addr - info->addr, len, info->len);
}

struct npu_slice *npu_slice_hinted(struct npu_hybm_worker *worker,
				   uint64_t hint, const void *addr, size_t len)
{
	struct npu_hybm *hybm = worker->hybm;
	const struct npu_slice_info *info =
		&npu_table_record(hybm->table, hint)->info;
	struct npu_slice *slice;

	if (!hint)
		return NULL;
	pthread_mutex_lock(&hybm->lock);
	slice = npu_pool_find(&hybm->slices, hint);
	if (slice && (!holds(info, hint, addr, len) || info->by_address))
		slice = NULL;
	pthread_mutex_unlock(&hybm->lock);
	return slice;
}

static uint64_t search(struct npu_hybm *hybm, const void *addr, size_t len)
{
	struct npu_backing *backing;
	struct npu_range *range;
	uint64_t id = 0;

	pthread_mutex_lock(&hybm->lock);
	backing = npu_backing_find(hybm, addr, len);
	if (backing && backing->whole)
		id = backing->whole;
	else if ((range = npu_ranges_covering(&hybm->regions, addr, len)) ||
		 (range = npu_ranges_covering(&hybm->keyless, addr, len)))
		id = npu_slice_id(container_of(range, struct npu_slice, range));
	pthread_mutex_unlock(&hybm->lock);
	return id;
}

/* The record of a slice that holds the buffer. It lasts while the caller may
 * use the buffer. */
static const struct npu_slice_info *locate(struct npu_hybm_worker *worker,
					   uint64_t id, const void *addr,
					   size_t len)
{
	struct npu_hybm *hybm = worker->hybm;
	const struct npu_slice_info *info =
		&npu_table_record(hybm->table, id)->info;

	if (id && holds(info, id, addr, len))
		return info;
	for (size_t i = 0; i < NPU_RECENT_SLICES; i++) {
		id = worker->recent[i];
		info = &npu_table_record(hybm->table, id)->info;
		if (id && holds(info, id, addr, len))
			return info;
	}
	id = search(hybm, addr, len);
	if (!id)
		return NULL;
	worker->recent[worker->recent_count++ % NPU_RECENT_SLICES] = id;
	return &npu_table_record(hybm->table, id)->info;
}

bool npu_slice_locate(struct npu_hybm_worker *worker, uint64_t hint,
		      const void *addr, size_t len, struct npu_slice_info *info)
{
	const struct npu_slice_info *found = locate(worker, hint, addr, len);

	/* Only a caller that names such a region vouches for its pages. */
	if (!found || (found->may_be_replaced && found->id != hint))
		return false;
	*info = *found;
	return true;
}

bool npu_slice_is_current(struct npu_hybm *hybm, uint64_t id, const void *addr,
			  size_t len)
{
	uintptr_t at = (uintptr_t) addr, end = at + len;
	struct npu_backing *backing;
	struct npu_slice *slice;

	pthread_mutex_lock(&hybm->lock);
	slice = npu_pool_find(&hybm->slices, id);
	for (; slice && !slice->is_closed && at < end;
	     at = backing->range.end) {
		backing = npu_slice_backing_at(slice, at);
		if (!backing ||
		    (backing->name.id &&
		     !npu_ipc_is_current(npu_hybm_ipc(hybm, backing->device),
					 &backing->name)))
			break;
	}
	pthread_mutex_unlock(&hybm->lock);
	return at >= end;
}

struct npu_device *npu_slice_device_of(struct npu_hybm_worker *worker,
				       uint64_t hint, const void *addr,
				       size_t len)
{
	struct npu_hybm *hybm = worker->hybm;
	const struct npu_slice_info *info;

	if (!len || npu_granule_learn(addr) ||
	    !npu_devices_may_exist(hybm->devices))
		return NULL;
	info = locate(worker, hint, addr, len);
	if (!info)
		return npu_devices_identify(hybm->devices, addr);
	return info->memory == NPU_MEM_DEVICE ?
		       hybm->devices->opened[info->device] :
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
