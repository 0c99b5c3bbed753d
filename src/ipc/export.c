/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The owner's side: names and their trust lists. */
#include "device/share.h"
#include "ipc/method.h"
#include "util/log.h"

static const struct npu_ipc_method *method_of(const struct npu_export *export)
{
	return npu_ipc_methods[export->name.method];
}

static struct npu_export *find_id(struct npu_ipc_process *process, uint64_t id)
{
	return npu_hash_get(&process->exports, id, struct npu_export, by_id);
}

struct npu_export *npu_export_find(struct npu_ipc_process *process,
				   const struct npu_ipc_name *name)
{
	struct npu_export *export = find_id(process, name->id);

	return export && export->name.process == name->process ? export : NULL;
}

/* With the lock. NULL unless the name is one of this domain's exports. */
static struct npu_export *find_own(struct npu_ipc *ipc,
				   const struct npu_ipc_name *name)
{
	struct npu_export *export = npu_export_find(ipc->process, name);

	return export && export->ipc == ipc ? export : NULL;
}

/* A handle is exported once, so by the method that reaches furthest. */
static bool suits(const struct npu_export *export, unsigned int method)
{
	if (!export->range.handle)
		return npu_ipc_methods[method]->memory == export->range.memory;
	return method == (npu_device_spans_servers(&export->name.owner) ?
				  NPU_IPC_FABRIC :
				  NPU_IPC_VMM);
}

static int try_methods(struct npu_export *export, unsigned int first)
{
	int ret = -FI_EOPNOTSUPP, first_failure = 0;

	for (unsigned int id = first; ret && id < NPU_IPC_METHOD_COUNT; id++) {
		if (!suits(export, id))
			continue;
		memset(export->name.key, 0, sizeof(export->name.key));
		export->name.method = (uint8_t) id;
		ret = method_of(export)->export(export->ipc->device, export);
		/* The later methods suit little memory, and fail as a rule. */
		if (ret && !first_failure)
			first_failure = ret;
	}
	return ret && first_failure ? first_failure : ret;
}

static int create_export(struct npu_ipc *ipc, const struct npu_ipc_range *range,
			 bool check_pid, unsigned int first_method,
			 struct npu_export **out)
{
	struct npu_export *export = calloc(1, sizeof(*export));
	int ret;

	if (!export)
		return -FI_ENOMEM;
	export->ipc = ipc;
	export->range = *range;
	export->check_pid = check_pid;
	export->name = (struct npu_ipc_name){
		.version = NPU_IPC_VERSION,
		.memory = (uint8_t) range->memory,
		.physical = ipc->device->desc.id.physical,
		.logical = ipc->device->desc.logical,
		.process = ipc->process->token,
		.id = ++ipc->process->last_id,
		.addr = (uintptr_t) range->addr,
		.len = range->len,
		.file_offset = range->file_offset,
		.owner = ipc->device->desc.id,
	};
	ret = try_methods(export, first_method);
	if (ret) {
		free(export);
		return ret;
	}
	npu_hash_insert(&ipc->process->exports, &export->by_id,
			export->name.id);
	npu_list_append(&ipc->exports, &export->entry);
	*out = export;
	return 0;
}

int npu_ipc_export(struct npu_ipc *ipc, const struct npu_ipc_range *range,
		   unsigned int flags, struct npu_ipc_name *name)
{
	struct npu_export *export;
	int ret;

	if (!ipc || !range || !name || !range->addr || !range->len)
		return npu_ipc_refuse("an argument is NULL or zero");
	if (flags & ~NPU_IPC_NO_PID_CHECK)
		return npu_ipc_refuse("unknown export flags");
	if (range->memory != NPU_MEM_HOST && !ipc->device->has_memory)
		return -FI_EOPNOTSUPP;

	npu_guard(&ipc->process->lock);
	ret = create_export(ipc, range, !(flags & NPU_IPC_NO_PID_CHECK), 0,
			    &export);
	if (!ret)
		*name = export->name;
	return ret;
}

static bool is_listed(const struct npu_ipc_peer *list, size_t count,
		      const struct npu_ipc_peer *peer)
{
	for (size_t i = 0; i < count; i++) {
		if (list[i].pid == peer->pid &&
		    !list[i].other_server == !peer->other_server &&
		    (!peer->other_server || list[i].sdid == peer->sdid))
			return true;
	}
	return false;
}

/* Turning the check off opens a name to this server only. */
static bool is_trusted(const struct npu_export *export,
		       const struct npu_ipc_peer *peer)
{
	return (!export->check_pid && !peer->other_server) ||
	       is_listed(export->trusted, export->trusted_count, peer);
}

/* The driver's list is bounded, so it hears of each peer once. */
static int extend_trust(struct npu_export *export,
			const struct npu_ipc_peer *peers, size_t count)
{
	size_t before = export->trusted_count, after = before;
	struct npu_ipc_peer *list;
	int ret = 0;

	if (!count)
		return 0;
	list = reallocarray(export->trusted, before + count, sizeof(*list));
	if (!list)
		return -FI_ENOMEM;
	export->trusted = list;
	for (size_t i = 0; i < count; i++) {
		if (!is_listed(list, after, &peers[i]))
			list[after++] = peers[i];
	}
	if (after > before && method_of(export)->trust)
		ret = method_of(export)->trust(export->ipc->device, export,
					       list + before, after - before);
	if (!ret)
		export->trusted_count = after;
	return ret;
}

static int trust(struct npu_export *export, const struct npu_ipc_peer *peers,
		 size_t count)
{
	struct npu_device *device = export->ipc->device;
	int ret = 0;

	for (size_t i = 0; i < count && !ret; i++) {
		if (export->range.memory == NPU_MEM_DEVICE &&
		    !peers[i].other_server)
			ret = device->ops->share->allow_peer(device,
							     peers[i].physical);
	}
	return ret ? ret : extend_trust(export, peers, count);
}

int npu_ipc_trust(struct npu_ipc *ipc, const struct npu_ipc_name *name,
		  const struct npu_ipc_peer *peers, size_t count)
{
	struct npu_export *export;

	if (!ipc || !name || !peers || !count)
		return npu_ipc_refuse("an argument is NULL or zero");
	npu_guard(&ipc->process->lock);
	export = find_own(ipc, name);
	return export ? trust(export, peers, count) : -FI_ENOENT;
}

/* Whether the peer's process was given this key for another of its devices. */
static bool is_taken(const struct npu_export *export,
		     const struct npu_ipc_peer *peer)
{
	const struct npu_ipc_peer *known = export->trusted;

	if (export->name.method != NPU_IPC_KEY)
		return false;
	for (size_t i = 0; i < export->trusted_count; i++) {
		if (known[i].pid == peer->pid)
			return known[i].physical != peer->physical;
	}
	return false;
}

int npu_ipc_offer(struct npu_ipc *ipc, const struct npu_ipc_name *name,
		  const struct npu_ipc_peer *peer, struct npu_ipc_name *offered)
{
	struct npu_export *export, *twin;
	int ret;

	if (!ipc || !name || !peer || !offered)
		return npu_ipc_refuse("an argument is NULL");
	npu_guard(&ipc->process->lock);
	export = find_own(ipc, name);
	if (!export)
		return -FI_ENOENT;
	for (; is_taken(export, peer); export = twin) {
		twin = find_id(ipc->process, export->twin_id);
		if (twin)
			continue;
		ret = create_export(ipc, &export->range, export->check_pid,
				    export->name.method, &twin);
		if (ret)
			return ret;
		export->twin_id = twin->name.id;
	}
	ret = trust(export, peer, 1);
	if (!ret)
		*offered = export->name;
	return ret;
}

int npu_ipc_grant(struct npu_ipc *ipc, const struct npu_ipc_name *name,
		  const struct npu_ipc_peer *peer, int *fd)
{
	struct npu_export *export;

	if (!ipc || !name || !peer || !fd)
		return npu_ipc_refuse("an argument is NULL");
	npu_guard(&ipc->process->lock);
	export = find_own(ipc, name);
	if (!export || !is_trusted(export, peer))
		return export ? -FI_EACCES : -FI_ENOENT;
	*fd = export->range.memory == NPU_MEM_HOST ? export->range.fd : -1;
	return 0;
}

void npu_ipc_distrust(struct npu_ipc *ipc, const struct npu_ipc_name *name)
{
	struct npu_export *export;

	npu_guard(&ipc->process->lock);
	export = find_own(ipc, name);
	if (export && export->range.memory == NPU_MEM_HOST)
		export->trusted_count = 0;
}

bool npu_ipc_is_current(struct npu_ipc *ipc, const struct npu_ipc_name *name)
{
	struct npu_export *export;

	npu_guard(&ipc->process->lock);
	export = find_own(ipc, name);
	return export && (!method_of(export)->is_mapped ||
			  method_of(export)->is_mapped(ipc->device, export));
}

int npu_ipc_fallback(struct npu_ipc *ipc, const struct npu_ipc_name *name,
		     struct npu_ipc_name *other)
{
	struct npu_export *export, *next;
	int ret;

	if (!ipc || !name || !other)
		return npu_ipc_refuse("an argument is NULL");
	npu_guard(&ipc->process->lock);
	export = find_own(ipc, name);
	if (!export)
		return -FI_ENOENT;
	next = find_id(ipc->process, export->fallback_id);
	if (!next) {
		ret = create_export(ipc, &export->range, export->check_pid,
				    export->name.method + 1U, &next);
		if (ret)
			return ret == -FI_ENOMEM ? ret : -FI_EOPNOTSUPP;
		export->fallback_id = next->name.id;
		NPU_FALLBACK(other_export, FI_LOG_MR,
			     "a peer could not open an %s: offering a %s\n",
			     method_of(export)->label, method_of(next)->label);
	}
	ret = extend_trust(next, export->trusted, export->trusted_count);
	if (!ret)
		*other = next->name;
	return ret;
}

/* With its twins and fallbacks. export may be NULL. */
static void destroy_family(struct npu_ipc *ipc, struct npu_export *export)
{
	if (!export)
		return;
	if (method_of(export)->destroy)
		method_of(export)->destroy(ipc->device, export);
	npu_hash_remove(&ipc->process->exports, &export->by_id);
	npu_list_remove(&export->entry);
	destroy_family(ipc, find_id(ipc->process, export->fallback_id));
	destroy_family(ipc, find_id(ipc->process, export->twin_id));
	free(export->trusted);
	free(export);
}

int npu_ipc_destroy(struct npu_ipc *ipc, const struct npu_ipc_name *name)
{
	struct npu_export *export;

	if (!ipc || !name)
		return npu_ipc_refuse("an argument is NULL");
	npu_guard(&ipc->process->lock);
	export = find_own(ipc, name);
	destroy_family(ipc, export);
	return export ? 0 : -FI_ENOENT;
}

void npu_ipc_destroy_all(struct npu_ipc *ipc)
{
	struct npu_export *export;

	while ((export = npu_list_pop(&ipc->exports, struct npu_export, entry)))
		destroy_family(ipc, export);
}
