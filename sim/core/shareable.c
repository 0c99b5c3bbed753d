/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The shareable handles that pass physical memory to other processes. */
#include "core/device.h"
#include "core/stream.h"
#include "core/vmm.h"
#include <string.h>

/* A 64-bit handle is a pid, a descriptor and a record. */
#define FD_BITS 20

static aclError kind_of_handle(const void *shared,
			       aclrtMemSharedHandleType type,
			       enum sim_share_kind *kind)
{
	if (!shared)
		return sim_null_argument();
	if (type == ACL_MEM_SHARE_HANDLE_TYPE_DEFAULT)
		*kind = SIM_SHARE_VMM;
	else if (type != ACL_MEM_SHARE_HANDLE_TYPE_FABRIC)
		return sim_bad_param("unknown handle type %d", type);
	else if (sim->config.soc == SIM_A2)
		return sim_unsupported("A2 has no fabric handles");
	else
		*kind = SIM_SHARE_FABRIC;
	return 0;
}

static void write_handle(const struct sim_share_name *name,
			 enum sim_share_kind kind, void *shared)
{
	uint64_t process =
		(uint64_t) name->store.pid << FD_BITS | name->store.fd;
	uint64_t word = process << SIM_RECORD_BITS | name->record;

	if (kind == SIM_SHARE_VMM) {
		memcpy(shared, &word, sizeof(word));
		return;
	}
	memset(shared, 0, sizeof(aclrtMemFabricHandle));
	memcpy(shared, name, sizeof(*name));
}

static struct sim_share_name read_handle(const void *shared,
					 enum sim_share_kind kind)
{
	struct sim_share_name name = {0};
	uint64_t word;

	if (kind == SIM_SHARE_FABRIC) {
		memcpy(&name, shared, sizeof(name));
		return name;
	}
	memcpy(&word, shared, sizeof(word));
	name.record = word % (1U << SIM_RECORD_BITS);
	name.store.fd = (word >> SIM_RECORD_BITS) % (1U << FD_BITS);
	name.store.pid = word >> (SIM_RECORD_BITS + FD_BITS);
	return name;
}

static aclError share_physical(struct sim_physical *physical,
			       enum sim_share_kind kind, bool trust_all)
{
	struct sim_device *device = physical->device;
	struct sim_share *share = &physical->share;
	aclError ret =
		sim_share_new(device, SIM_HUGE_PAGE, kind, trust_all, share);

	if (ret)
		return ret;
	share->record->logical = sim->config.logical_of_user[device->user];
	share->record->number = device->vmm_exports++;
	sim_share_add(share, physical->block.offset, physical->block.size);
	sim_share_publish(share);
	return 0;
}

aclError sim_aclrtMemExportToShareableHandleV2(aclrtDrvMemHandle handle,
					       uint64_t flags,
					       aclrtMemSharedHandleType type,
					       void *shared)
{
	struct sim_physical *physical = sim_physical_find(handle);
	enum sim_share_kind kind;
	aclError ret = physical ? kind_of_handle(shared, type, &kind) :
				  sim_bad_handle("physical memory");

	if (ret)
		return ret;
	if (flags > 1)
		return sim_bad_param("unknown flags");
	if (sim_physical_is_shared(physical))
		return sim_refused("a handle is exported once, by its creator");
	ret = share_physical(physical, kind, flags);
	if (!ret)
		write_handle(&physical->share.name, kind, shared);
	return ret;
}

aclError sim_aclrtMemExportToShareableHandle(aclrtDrvMemHandle handle,
					     aclrtMemHandleType type,
					     uint64_t flags, uint64_t *shared)
{
	if (type)
		return sim_bad_param("the handle type must be 0");
	return sim_aclrtMemExportToShareableHandleV2(
		handle, flags, ACL_MEM_SHARE_HANDLE_TYPE_DEFAULT, shared);
}

static struct sim_share *find_own_share(const struct sim_share_name *name)
{
	struct sim_physical *each;

	if (!sim_share_is_ours(name))
		return NULL;
	LIST_FOREACH (each, &sim->physicals, entry) {
		if (each->share.record &&
		    each->share.name.record == name->record)
			return &each->share;
	}
	return NULL;
}

aclError sim_aclrtMemSetPidToShareableHandleV2(void *shared,
					       aclrtMemSharedHandleType type,
					       int32_t *pids, size_t count)
{
	struct sim_share_name name;
	enum sim_share_kind kind;
	struct sim_share *share;
	aclError ret = kind_of_handle(shared, type, &kind);

	if (ret)
		return ret;
	if (!pids || !count)
		return sim_bad_param("no pids");
	name = read_handle(shared, kind);
	share = find_own_share(&name);
	if (!share)
		return sim_violation(ACL_ERROR_RT_DRV_INTERNAL_ERROR,
				     "not a handle that this process exports");
	return sim_share_trust(share,
			       kind == SIM_SHARE_FABRIC ? SIM_WHOLE_POD :
							  SIM_THIS_SERVER,
			       pids, count);
}

aclError sim_aclrtMemSetPidToShareableHandle(uint64_t shared, int32_t *pids,
					     size_t count)
{
	return sim_aclrtMemSetPidToShareableHandleV2(
		&shared, ACL_MEM_SHARE_HANDLE_TYPE_DEFAULT, pids, count);
}

static aclError check_first_import(const struct sim_share_name *name)
{
	const struct sim_physical *each;

	LIST_FOREACH (each, &sim->physicals, entry) {
		if (each->imported && each->view.name.record == name->record &&
		    each->view.name.store.nonce == name->store.nonce)
			return sim_violation(ACL_ERROR_RT_DRV_INTERNAL_ERROR,
					     "the handle is already imported");
	}
	return 0;
}

/* The old driver cannot name the owner's card, so it enables nothing. */
static aclError reach_owner(const struct sim_view *view,
			    const struct sim_device *device)
{
	aclError ret;

	if (sim_view_is_remote(view))
		return 0;
	ret = sim_check_in_container(view->phy);
	if (ret || sim_old_driver())
		return ret;
	return sim_enable_peers(device->phy, view->phy);
}

static aclError import(const void *shared, enum sim_share_kind kind,
		       struct sim_device *device, aclrtDrvMemHandle *handle)
{
	struct sim_physical physical = {.device = device, .imported = true};
	struct sim_share_name name = read_handle(shared, kind);
	aclError ret;

	if (!handle)
		return sim_null_argument();
	if (sim_share_is_ours(&name))
		return sim_violation(ACL_ERROR_RT_DRV_INTERNAL_ERROR,
				     "the handle is this process's own");
	ret = sim_view_open_handle(&name, kind, device, &physical.view);
	if (ret)
		return ret;
	ret = sim_view_admit(&physical.view, device) ?:
		      check_first_import(&physical.view.name);
	if (!ret)
		ret = reach_owner(&physical.view, device);
	if (ret)
		sim_view_close(&physical.view);
	else
		*handle = sim_physical_add(&physical);
	return ret;
}

aclError sim_aclrtMemImportFromShareableHandle(uint64_t shared, int32_t user,
					       aclrtDrvMemHandle *handle)
{
	struct sim_device *device;
	aclError ret = sim_find_device(user, &device);

	return ret ?: import(&shared, SIM_SHARE_VMM, device, handle);
}

aclError sim_aclrtMemImportFromShareableHandleV2(void *shared,
						 aclrtMemSharedHandleType type,
						 uint64_t flags,
						 aclrtDrvMemHandle *handle)
{
	enum sim_share_kind kind;
	aclError ret = flags ? sim_bad_param("flags must be 0") :
			       kind_of_handle(shared, type, &kind);

	return ret ?: import(shared, kind, sim_current_device(), handle);
}
