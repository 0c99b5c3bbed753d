/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* IPC keys, under both the ACL names and the runtime's older ones. */
#include "core/device.h"
#include "core/region.h"
#include "core/stream.h"
#include "core/vmm.h"
#include <stdlib.h>
#include <string.h>

#define MAX_PIDS_A_CALL 31
#define KEY_DIGITS	(2 * sizeof(struct sim_share_name))

struct sim_export {
	LIST_ENTRY(sim_export) entry;
	const char *base;
	size_t size;
	/* Without a record once the memory is freed. */
	struct sim_share share;
	/* The key is gone, but imports last until the memory is freed. */
	bool destroyed;
};

struct sim_import {
	TAILQ_ENTRY(sim_import) entry;
	struct sim_region region;
	struct sim_view view;
	unsigned int opens;
};

/* Sixteen characters from here on spell a key. On 950 they are not text. */
static unsigned char first_digit(void)
{
	return sim->config.soc == SIM_950 ? 0x80 : 'a';
}

static void write_key(const struct sim_share_name *name, char *key)
{
	const unsigned char *bytes = (const unsigned char *) name;
	size_t i;

	for (i = 0; i < KEY_DIGITS; i++)
		key[i] = first_digit() + (bytes[i / 2] >> (i % 2 * 4) & 0xf);
	for (; i < NPU_SIM_IPC_KEY_SIZE - 1; i++)
		key[i] = first_digit();
	key[i] = '\0';
}

static aclError read_key(const char *key, struct sim_share_name *name)
{
	unsigned char *bytes = (unsigned char *) name, digit;

	if (!key)
		return sim_null_argument();
	memset(name, 0, sizeof(*name));
	for (size_t i = 0; i < NPU_SIM_IPC_KEY_SIZE - 1; i++) {
		digit = key[i] - first_digit();
		if (digit > (i < KEY_DIGITS ? 0xf : 0))
			return sim_refused("not a key of this driver");
		if (i < KEY_DIGITS)
			bytes[i / 2] |= digit << (i % 2 * 4);
	}
	return 0;
}

static bool same_name(const struct sim_share_name *a,
		      const struct sim_share_name *b)
{
	return a->store.nonce == b->store.nonce && a->record == b->record;
}

/* The kernel looks at every page, but at the first handle alone. */
static aclError check_span(const struct sim_region *first, const char *ptr,
			   size_t size)
{
	const struct sim_region *region;

	if (!sim_in_one_reservation(ptr, size))
		return sim_refused("the range overruns its allocation");
	if (!sim->config.keys_span || size > SIM_MAX_PARTS * SIM_HUGE_PAGE)
		return sim_refused("the device refuses a key across blocks");
	for (const char *at = ptr; at < ptr + size;
	     at = region->base + region->size) {
		region = sim_region_at(at);
		if (!region || !region->block || region->read_only ||
		    region->device != first->device)
			return sim_refused(
				"%p is not writable memory of the same device",
				at);
	}
	return 0;
}

static aclError check_exportable(const struct sim_region *region,
				 const char *ptr, size_t size)
{
	if (!region || !region->block || region->read_only)
		return sim_refused("%p is not device memory of this process",
				   ptr);
	if (region->physical && (sim->config.soc == SIM_950 ||
				 sim_physical_is_shared(region->physical)))
		return sim_refused("this VMM memory cannot have an IPC key");
	if (!sim_is_aligned(ptr, region->page_size))
		return sim_refused("%p is not aligned to its page size, %zu",
				   ptr, region->page_size);
	if (size > (size_t) (region->base + region->size - ptr))
		return check_span(region, ptr, size);
	return 0;
}

static void publish(struct sim_export *export)
{
	const struct sim_region *region;
	size_t skip, len;

	for (size_t done = 0; done < export->size; done += len) {
		region = sim_region_at(export->base + done);
		skip = export->base + done - region->base;
		len = sim_min(region->size - skip, export->size - done);
		sim_share_add(&export->share, region->block->offset + skip,
			      len);
	}
	sim_share_publish(&export->share);
}

aclError sim_aclrtIpcMemGetExportKey(void *ptr, size_t size, char *key,
				     size_t key_size, uint64_t flags)
{
	struct sim_region *region = sim_region_at(ptr);
	struct sim_export *export;
	struct sim_share share;
	aclError ret;

	if (!ptr || !size || !key || flags > 1)
		return sim_bad_param("NULL pointer, size 0 or unknown flags");
	if (key_size < NPU_SIM_IPC_KEY_SIZE)
		return sim_bad_param("a key needs %d bytes",
				     NPU_SIM_IPC_KEY_SIZE);
	ret = check_exportable(region, ptr, size);
	if (!ret)
		ret = sim_share_new(region->device, region->page_size,
				    SIM_SHARE_IPC, flags, &share);
	if (ret)
		return ret;

	export = sim_new(sizeof(*export));
	export->base = ptr;
	export->size = sim_align_up(size, region->page_size);
	export->share = share;
	publish(export);
	LIST_INSERT_HEAD(&sim->exports, export, entry);
	sim->live[SIM_OBJ_EXPORT]++;
	write_key(&share.name, key);
	return 0;
}

static void free_export(struct sim_export *export)
{
	LIST_REMOVE(export, entry);
	free(export);
}

static bool covers(const struct sim_export *export,
		   const struct sim_region *region)
{
	return export->share.record &&
	       (sim_range_has(region->base, region->size, export->base) ||
		sim_range_has(export->base, export->size, region->base));
}

bool sim_is_held_by_key(const struct sim_region *region)
{
	const struct sim_export *export;

	LIST_FOREACH (export, &sim->exports, entry) {
		if (!export->destroyed && covers(export, region))
			return true;
	}
	return false;
}

void sim_revoke_exports(const struct sim_region *region)
{
	struct sim_export *export, *next;

	for (export = LIST_FIRST(&sim->exports); export; export = next) {
		next = LIST_NEXT(export, entry);
		if (!covers(export, region))
			continue;
		if (!export->destroyed &&
		    sim_share_has_live_viewer(&export->share))
			sim_report(true,
				   "another process still imports this memory");
		sim_share_revoke(&export->share);
		if (export->destroyed)
			free_export(export);
	}
}

static aclError find_export(const char *key, struct sim_export **result)
{
	struct sim_share_name name;
	struct sim_export *export;
	aclError ret = read_key(key, &name);

	if (ret)
		return ret;
	LIST_FOREACH (export, &sim->exports, entry) {
		if (!export->destroyed &&
		    same_name(&export->share.name, &name)) {
			*result = export;
			return 0;
		}
	}
	return sim_violation(
		ACL_ERROR_RT_DRV_INTERNAL_ERROR, "%s",
		sim_share_is_ours(&name) ?
			"the key has been destroyed" :
			"only its exporter may change or destroy a key");
}

aclError sim_rtIpcDestroyMemoryName(const char *key)
{
	struct sim_export *export;
	aclError ret = find_export(key, &export);

	if (ret)
		return ret;
	sim->live[SIM_OBJ_EXPORT]--;
	if (export->share.record && sim_share_has_live_viewer(&export->share)) {
		sim_report(true, "the exporter closed before its importers");
		export->share.record->state = SIM_SHARE_WITHDRAWN;
		export->destroyed = true;
		return 0;
	}
	if (export->share.record)
		sim_share_revoke(&export->share);
	free_export(export);
	return 0;
}

static aclError trust(const char *key, uint32_t sdid, const int32_t *pids,
		      int64_t count)
{
	struct sim_export *export;
	aclError ret;

	if (!pids || count <= 0)
		return sim_bad_param("no pids");
	if (count > MAX_PIDS_A_CALL)
		return sim_violation(ACL_ERROR_RT_DRV_INTERNAL_ERROR,
				     "at most %d pids a call", MAX_PIDS_A_CALL);
	ret = find_export(key, &export);
	if (ret)
		return ret;
	if (!export->share.record)
		return sim_refused("the memory has been freed");
	if (export->share.record->trust_all && sdid == SIM_THIS_SERVER)
		return sim_refused("the pid check is off for this key");
	return sim_share_trust(&export->share, sdid, pids, count);
}

static aclError trust_in_pod(const char *key, uint32_t sdid,
			     const int32_t *pids, int64_t count)
{
	if (sim->config.soc != SIM_A3)
		return sim_unsupported("only A3 has super-pods");
	if (sdid >= SIM_WHOLE_POD)
		return sim_bad_param("%#x is not an sdid", sdid);
	return trust(key, sdid, pids, count);
}

aclError sim_aclrtIpcMemSetImportPid(const char *key, int32_t *pids,
				     size_t count)
{
	return trust(key, SIM_THIS_SERVER, pids, count);
}

aclError sim_aclrtIpcMemImportPidInterServer(const char *key,
					     aclrtServerPid *servers,
					     size_t count)
{
	aclError ret = 0;

	if (!servers || !count)
		return sim_bad_param("no servers");
	for (size_t i = 0; !ret && i < count; i++)
		ret = trust_in_pod(key, servers[i].sdid, servers[i].pid,
				   servers[i].num);
	return ret;
}

static struct sim_import *oldest_import(const struct sim_share_name *name)
{
	struct sim_import *import;

	TAILQ_FOREACH (import, &sim->imports, entry) {
		if (same_name(&import->view.name, name))
			return import;
	}
	return NULL;
}

static aclError connect_devices(const struct sim_view *view, int phy,
				bool enable)
{
	if (sim_view_is_remote(view) || view->phy == phy)
		return 0;
	if (enable)
		return sim_check_in_container(view->phy) ?:
			       sim_enable_peers(phy, view->phy);
	if (!sim_peers_enabled(phy, view->phy, view->owner))
		return sim_refused(
			"physical devices %d and %d lack peer access "
			"in both directions",
			phy, view->phy);
	return 0;
}

static aclError map_import(struct sim_import *import, bool enable_peers)
{
	struct sim_region *region = &import->region;
	struct sim_view *view = &import->view;
	struct sim_device *device = sim_current_device();
	aclError ret = sim_view_admit(view, device) ?:
			       connect_devices(view, device->phy, enable_peers);

	region->kind = SIM_REGION_IMPORT;
	region->device = device;
	region->view = view;
	region->bytes = view->bytes;
	region->size = view->size;
	region->page_size = view->page_size;
	return ret ?: sim_region_place(region);
}

static aclError new_import(const struct sim_share_name *name, bool enable_peers,
			   struct sim_import **result)
{
	struct sim_import *import = sim_new(sizeof(*import));
	aclError ret = sim_view_open(name, SIM_SHARE_IPC, &import->view);

	if (ret)
		goto free;
	ret = map_import(import, enable_peers);
	if (ret)
		goto close;
	TAILQ_INSERT_TAIL(&sim->imports, import, entry);
	*result = import;
	return 0;

close:
	sim_view_close(&import->view);
free:
	free(import);
	return ret;
}

static aclError check_reopen(const struct sim_import *import)
{
	if (import->region.device != sim_current_device())
		return sim_refused("the key is open on another device");
	if (import->view.record->state != SIM_SHARE_OPEN ||
	    !sim_store_is_alive(import->view.owner))
		return sim_refused("the owner no longer shares this memory");
	return 0;
}

aclError sim_aclrtIpcMemImportByKey(void **ptr, const char *key, uint64_t flags)
{
	struct sim_import *import;
	struct sim_share_name name;
	aclError ret;

	if (!ptr || flags > 1)
		return sim_bad_param("NULL result or unknown flags");
	ret = read_key(key, &name);
	if (ret)
		return ret;
	if (sim_share_is_ours(&name))
		return sim_violation(ACL_ERROR_RT_DRV_INTERNAL_ERROR,
				     "the key is this process's own");

	import = sim->config.soc == SIM_950 ? NULL : oldest_import(&name);
	ret = import ? check_reopen(import) : new_import(&name, flags, &import);
	if (ret)
		return ret;
	import->opens++;
	sim->live[SIM_OBJ_IMPORT]++;
	*ptr = import->region.base;
	return 0;
}

static aclError close_import(struct sim_import *import)
{
	sim->live[SIM_OBJ_IMPORT]--;
	if (--import->opens)
		return 0;
	sim_region_remove(&import->region);
	sim_view_close(&import->view);
	TAILQ_REMOVE(&sim->imports, import, entry);
	free(import);
	return 0;
}

aclError sim_aclrtIpcMemClose(const char *key)
{
	struct sim_import *import;
	struct sim_share_name name;
	aclError ret = read_key(key, &name);

	if (ret)
		return ret;
	import = oldest_import(&name);
	return import ? close_import(import) : sim_rtIpcDestroyMemoryName(key);
}

aclError sim_rtIpcCloseMemory(const void *ptr)
{
	struct sim_import *import;

	TAILQ_FOREACH (import, &sim->imports, entry) {
		if (import->region.base == ptr)
			return close_import(import);
	}
	return sim_bad_param("%p is not an import", ptr);
}

aclError sim_rtIpcSetMemoryName(const void *ptr, uint64_t size, char *key,
				uint32_t key_size)
{
	return sim_aclrtIpcMemGetExportKey((void *) ptr, size, key, key_size,
					   0);
}

aclError sim_rtSetIpcMemPid(const char *key, int32_t *pids, int32_t count)
{
	return trust(key, SIM_THIS_SERVER, pids, count);
}

aclError sim_rtSetIpcMemorySuperPodPid(const char *key, uint32_t sdid,
				       int32_t *pids, int32_t count)
{
	return trust_in_pod(key, sdid, pids, count);
}

aclError sim_rtIpcOpenMemory(void **ptr, const char *key)
{
	return sim_aclrtIpcMemImportByKey(ptr, key, 0);
}
