/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Maps an import. A slice of many backings is mapped a block at a time, as they
 * are used, and the blocks do not lie side by side here. So regions can share a
 * VMM handle, which a process can import only once.
 */
#include "hybm/import_map.h"
#include "util/log.h"

/* Sets *addr to the address here of what part describes. */
static int ask_for_mapping(struct npu_import *import,
			   const struct npu_slice_info *part, char **addr)
{
	struct npu_import_request body = {.slice = import->info.id,
					  .addr = part->addr,
					  .has_table =
						  import->peer->table != NULL};
	struct npu_import *first = import->first;
	int ret;

	npu_import_call_for(import, NPU_PATH_DIRECT);
	if (!import->call)
		import->asked_epoch = import->mapping->epoch;
	npu_mapping_introduce(import->mapping, &body);
	ret = npu_hybm_peer_ask(import->peer, &import->call, NPU_SERVICE_IMPORT,
				&body, sizeof(body));
	if (ret == -FI_EAGAIN)
		return ret;
	if (!ret)
		ret = npu_mapping_locate(import->mapping, &import->call->reply,
					 part, addr);
	npu_call_end(&import->call);
	/* The owner tells a peer without its table when the slice closes. */
	if (!ret && first->witness == &npu_unchanging) {
		first->witness = &import->mapping->epoch;
		first->generation = import->asked_epoch;
	}
	return ret;
}

static int open_mapping(struct npu_import *import,
			const struct npu_slice_info *part, char **addr)
{
	struct npu_hybm_peer *peer = import->peer;
	int ret = -FI_EAGAIN;

	if (!import->info.backing || import->unmappable ||
	    (import->remote.memory == NPU_MEM_HOST && !peer->table))
		return -FI_EOPNOTSUPP;
	if (!import->mapping)
		import->mapping = npu_mapping_get(peer, &import->info,
						  import->remote.device, true);
	if (!import->mapping) {
		NPU_FALLBACK(no_import, FI_LOG_MR,
			     "a transfer takes a slower path, as there is no "
			     "memory to keep track of an import\n");
		return -FI_EOPNOTSUPP;
	}
	if (peer->table && !import->call)
		ret = npu_mapping_locate(import->mapping, NULL, part, addr);
	if (ret == -FI_EAGAIN)
		ret = ask_for_mapping(import, part, addr);
	if (!ret || ret == -FI_EAGAIN || ret == -ESTALE)
		return ret;
	NPU_FALLBACK(no_import, FI_LOG_MR,
		     "memory of %s takes a slower path, as it cannot be "
		     "mapped: %s\n",
		     npu_addr_text(&peer->base.addr).str,
		     ret == -FI_EHOSTUNREACH ?
			     "the two devices do not reach each other" :
			     fi_strerror(-ret));
	import->unmappable = true;
	return -FI_EOPNOTSUPP;
}

static void allow_direct(struct npu_import *import)
{
	import->direct = import->remote.mapped;
	import->hazard_name =
		npu_hazard_name(import->peer->base.addr.id, import->info.id);
	/* With direct_part empty, accesses take the slow path, which fences. */
	if (!import->peer->hybm->hazards.may_skip_fence)
		return;
	import->direct_part = npu_slice_backed(&import->info);
	import->direct_part.offset += import->info.origin;
}

int npu_import_map(struct npu_import *import)
{
	int ret;

	if (import->remote.mapped)
		return 0;
	ret = open_mapping(import, &import->info, &import->remote.mapped);
	if (!ret && import->remote.memory == NPU_MEM_HOST &&
	    npu_hybm_peer_may_map(import->peer))
		allow_direct(import);
	return ret;
}

static void drop_mapping(struct npu_import *import)
{
	if (import->mapping)
		npu_mapping_put(import->mapping);
	import->mapping = NULL;
}

/* Goes on with the block that is being opened, or else starts on addr's. */
static int open_block(struct npu_import *import, uint64_t addr)
{
	struct npu_block *block = malloc(sizeof(*block));
	struct npu_slice_info byte = {.len = 1};
	char *here;
	int ret;

	if (!block)
		return -FI_EAGAIN;
	if (!import->mapping)
		import->asked_addr = addr;
	byte.addr = import->asked_addr;
	ret = open_mapping(import, &byte, &here);
	if (ret) {
		free(block);
		/* Any revoke by the owner hits a mapping whose backing is not
		 * known yet, so it may have been meant for another. */
		if (ret == -ESTALE && import->mapping->epoch) {
			drop_mapping(import);
			return -FI_EAGAIN;
		}
		return ret;
	}
	block->mapping = import->mapping;
	block->mapped = here - (byte.addr - import->info.addr);
	block->next = import->blocks;
	import->blocks = block;
	import->mapping = NULL;
	npu_ranges_insert(&import->blocks_by_addr, &block->range,
			  (void *) (uintptr_t) block->mapping->name.addr,
			  block->mapping->name.len);
	return 0;
}

int npu_import_map_at(struct npu_import *import, uint64_t offset,
		      struct npu_block *block)
{
	uint64_t addr = import->info.addr + offset;
	struct npu_range *range;
	int ret;

	if (import->info.backing != NPU_MANY_BACKINGS) {
		ret = npu_import_map(import);
		block->range.end = import->info.addr + import->info.len;
		block->mapped = import->remote.mapped;
		block->mapping = import->mapping;
		return ret;
	}
	while (!(range = npu_ranges_covering(&import->blocks_by_addr,
					     (void *) (uintptr_t) addr, 1))) {
		ret = open_block(import, addr);
		if (ret)
			return ret;
	}
	*block = *container_of(range, struct npu_block, range);
	return 0;
}

void npu_import_unmap(struct npu_import *import)
{
	struct npu_block *block;

	drop_mapping(import);
	while ((block = import->blocks)) {
		import->blocks = block->next;
		npu_mapping_put(block->mapping);
		free(block);
	}
}
