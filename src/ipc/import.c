/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The opener's side. A process maps a name once, however many open it. */
#include "device/share.h"
#include "ipc/method.h"
#include "util/log.h"

/* One domain's uses of a mapping. */
struct opened {
	struct npu_ipc_mapping *mapping;
	unsigned int count;
	struct npu_hash_node by_name;
	struct npu_list entry;
};

/*
 * Distinct for the names of one process, and random between processes. But a
 * handle can be imported only once, whatever names its owner's domains give it.
 */
static uint64_t name_hash(const struct npu_ipc_name *name)
{
	bool is_handle =
		name->method == NPU_IPC_VMM || name->method == NPU_IPC_FABRIC;

	return name->process +
	       (is_handle ? npu_hash_bytes(name->key, sizeof(name->key)) :
			    name->id);
}

static int check_name(const struct npu_ipc_name *name)
{
	if (name->version != NPU_IPC_VERSION)
		return npu_ipc_refuse("the name is of another version");
	if (name->method >= NPU_IPC_METHOD_COUNT || !name->len || !name->id ||
	    npu_ipc_methods[name->method]->memory != name->memory)
		return npu_ipc_refuse("the name is malformed");
	return 0;
}

/* Makes a mapping that the process has usable by another of its devices. */
static int extend_mapping(struct npu_device *device,
			  struct npu_ipc_mapping *mapping)
{
	const struct npu_ipc_method *method =
		npu_ipc_methods[mapping->name.method];

	if (method->memory == NPU_MEM_HOST ||
	    mapping->physical == device->desc.id.physical)
		return 0;
	if (method->extend)
		return method->extend(device, mapping);
	if (!mapping->imported)
		return 0;
	/* A key's import serves one device, and drivers refuse a second. */
	NPU_FALLBACK(no_import, FI_LOG_MR,
		     "%s cannot open a peer's %s that another device of this "
		     "process has open\n",
		     device->desc.name, method->label);
	return -FI_EADDRINUSE;
}

/* A driver takes the close of its owner's import for the end of the export. */
static int map_own(struct npu_ipc *ipc, struct npu_ipc_mapping *mapping)
{
	struct npu_export *export =
		npu_export_find(ipc->process, &mapping->name);

	if (!export)
		return -FI_ENOENT;
	mapping->ptr = export->range.addr;
	mapping->physical = export->name.physical;
	return extend_mapping(ipc->device, mapping);
}

static int map_name(struct npu_ipc *ipc, struct npu_ipc_mapping *mapping,
		    int fd)
{
	const struct npu_ipc_name *name = &mapping->name;

	/* Our own file is mapped anew, so that it outlives the export. */
	if (name->process == ipc->process->token &&
	    (name->memory == NPU_MEM_DEVICE || fd < 0))
		return map_own(ipc, mapping);
	mapping->imported = true;
	return npu_ipc_methods[name->method]->import(ipc->device, mapping, fd);
}

static void unmap_name(struct npu_ipc *ipc, struct npu_ipc_mapping *mapping)
{
	if (mapping->imported)
		npu_ipc_methods[mapping->name.method]->unimport(ipc->device,
								mapping);
}

static int prove(struct npu_ipc *ipc, struct npu_ipc_mapping *mapping)
{
	const struct npu_ipc_name *name = &mapping->name;
	struct npu_device *device = ipc->device;

	if (name->memory == NPU_MEM_HOST ||
	    !npu_device_same_server(&name->owner, &device->desc.id, true) ||
	    !device->ops->share->prove_peer(device, name->physical,
					    mapping->ptr))
		return 0;
	unmap_name(ipc, mapping);
	return -FI_EHOSTUNREACH;
}

static int get_mapping(struct npu_ipc *ipc, const struct npu_ipc_name *name,
		       int fd, struct npu_ipc_place place,
		       struct npu_ipc_mapping **out)
{
	struct npu_hash *mappings = &ipc->process->mappings;
	struct npu_ipc_mapping *mapping = npu_hash_get(
		mappings, name_hash(name), struct npu_ipc_mapping, by_name);
	int ret;

	if (!mapping) {
		mapping = calloc(1, sizeof(*mapping));
		if (!mapping)
			return -FI_ENOMEM;
		mapping->name = *name;
		mapping->place = place;
		mapping->physical = ipc->device->desc.id.physical;
		ret = map_name(ipc, mapping, fd);
		if (!ret)
			ret = prove(ipc, mapping);
		if (ret) {
			free(mapping);
			return ret;
		}
		npu_hash_insert(mappings, &mapping->by_name, name_hash(name));
	} else {
		ret = extend_mapping(ipc->device, mapping);
		if (ret)
			return ret;
	}
	mapping->users++;
	*out = mapping;
	return 0;
}

static void put_mapping(struct npu_ipc *ipc, struct npu_ipc_mapping *mapping)
{
	if (--mapping->users)
		return;
	unmap_name(ipc, mapping);
	npu_hash_remove(&ipc->process->mappings, &mapping->by_name);
	free(mapping);
}

static struct opened *find_name(struct npu_ipc *ipc,
				const struct npu_ipc_name *name)
{
	return npu_hash_get(&ipc->opens_by_name, name_hash(name), struct opened,
			    by_name);
}

static int prepare_device(struct npu_device *device,
			  const struct npu_ipc_name *name, unsigned int flags)
{
	if (!device->has_memory)
		return -FI_EOPNOTSUPP;
	/* Physical ids, and so peer access, mean nothing beyond a server. */
	if (!(flags & NPU_IPC_PEER_ACCESS) ||
	    !npu_device_same_server(&name->owner, &device->desc.id, true))
		return 0;
	return device->ops->share->allow_peer(device, name->physical);
}

static int open_name(struct npu_ipc *ipc, const struct npu_ipc_name *name,
		     int fd, unsigned int flags, struct npu_ipc_place place,
		     void **ptr)
{
	struct opened *opened;
	int ret;

	if (!ipc || !name || !ptr)
		return npu_ipc_refuse("an argument is NULL");
	if (flags & ~NPU_IPC_PEER_ACCESS)
		return npu_ipc_refuse("unknown open flags");
	ret = check_name(name);
	if (!ret && name->memory == NPU_MEM_DEVICE)
		ret = prepare_device(ipc->device, name, flags);
	if (ret)
		return ret;

	npu_guard(&ipc->process->lock);
	opened = find_name(ipc, name);
	if (!opened) {
		opened = calloc(1, sizeof(*opened));
		ret = opened ? get_mapping(ipc, name, fd, place,
					   &opened->mapping) :
			       -FI_ENOMEM;
		if (ret) {
			free(opened);
			return ret;
		}
		npu_hash_insert(&ipc->opens_by_name, &opened->by_name,
				name_hash(name));
		npu_list_append(&ipc->opens, &opened->entry);
	}
	opened->count++;
	*ptr = opened->mapping->ptr;
	return 0;
}

int npu_ipc_open(struct npu_ipc *ipc, const struct npu_ipc_name *name, int fd,
		 unsigned int flags, void **ptr)
{
	return open_name(ipc, name, fd, flags, (struct npu_ipc_place){0}, ptr);
}

int npu_ipc_open_at(struct npu_ipc *ipc, const struct npu_ipc_name *name,
		    struct npu_ipc_space *space, size_t offset, void **ptr)
{
	return open_name(ipc, name, -1, NPU_IPC_PEER_ACCESS,
			 (struct npu_ipc_place){space, offset}, ptr);
}

static void forget(struct npu_ipc *ipc, struct opened *opened)
{
	npu_hash_remove(&ipc->opens_by_name, &opened->by_name);
	npu_list_remove(&opened->entry);
	put_mapping(ipc, opened->mapping);
	free(opened);
}

int npu_ipc_close_name(struct npu_ipc *ipc, const struct npu_ipc_name *name)
{
	struct opened *opened;

	if (!ipc || !name)
		return npu_ipc_refuse("an argument is NULL");
	npu_guard(&ipc->process->lock);
	opened = find_name(ipc, name);
	if (!opened)
		return -FI_ENOENT;
	if (!--opened->count)
		forget(ipc, opened);
	return 0;
}

void npu_ipc_close_all(struct npu_ipc *ipc)
{
	struct opened *opened;

	while ((opened = npu_list_pop(&ipc->opens, struct opened, entry)))
		forget(ipc, opened);
}
