/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* UDMA contexts, and all that they hold except jetties. */
#include "net/udma.h"
#include "core/device.h"
#include <stdio.h>
#include <string.h>

/* The index of an EID is not its place in the list. */
#define EIDS		2
#define FIRST_EID_INDEX 4

/* As long as the vendor's, with the part that counts at the end. */
struct key {
	uint32_t filler[9], type, address, number;
};

static struct sim_node *find_context(const void *handle)
{
	return sim_node_find(SIM_OBJ_UB_CONTEXT, handle, NULL);
}

void *sim_ub_child(void *context, enum sim_object type, void *handle)
{
	struct sim_node *parent = find_context(context);

	return parent ? sim_node_find_unused(type, handle, parent) : NULL;
}

static struct ub_eid eid_of(const struct sim_device *device, uint32_t index)
{
	return (struct ub_eid){{sim_port_address(device), index}};
}

aclError sim_RaGetDevEidInfoNum(struct ub_device device, uint32_t *count)
{
	if (!count)
		return sim_null_in(RA_IN_RDMA);
	if (!sim_find_nic(device.phy, device.position))
		return SIM_UB_INVALID;
	*count = sim->config.soc == SIM_950 ? EIDS : 0;
	return 0;
}

aclError sim_RaGetDevEidInfoList(struct ub_device device,
				 struct ub_eid_info *list, uint32_t *count)
{
	uint32_t present;
	aclError ret = list && count ?
			       sim_RaGetDevEidInfoNum(device, &present) :
			       sim_null_in(RA_IN_RDMA);

	if (ret)
		return ret;
	*count = sim_min(*count, present);
	for (uint32_t i = 0; i < *count; i++) {
		list[i] = (struct ub_eid_info){.index = FIRST_EID_INDEX + i,
					       .die = SIM_UB_DIE,
					       .chip = device.phy,
					       .function = SIM_UB_FUNCTION};
		list[i].eid = eid_of(sim_nic_of(device.phy)->session->device,
				     list[i].index);
		snprintf(list[i].name, sizeof(list[i].name), "udma%u", i);
	}
	return 0;
}

aclError sim_RaCtxInit(int *position, struct ub_context_attr *attr,
		       void **handle)
{
	struct sim_node *context;
	struct sim_nic *nic;
	struct ub_eid eid;

	if (!position || !attr || !handle)
		return sim_null_in(RA_IN_INIT);
	nic = sim_find_nic(attr->phy, *position);
	if (!nic)
		return RA_INVALID;
	if (sim->config.soc != SIM_950 ||
	    sim_check_device(nic->session->device))
		return sim_error(RA_NO_DEVICE, "the device has no UDMA port");
	eid = eid_of(nic->session->device, attr->eid_index);
	if (attr->eid_index - FIRST_EID_INDEX >= EIDS ||
	    memcmp(&eid, &attr->eid, sizeof(eid)) != 0)
		return sim_invalid(RA_IN_INIT, "no such EID, or not its index");
	context = sim_node_new(sizeof(*context), SIM_OBJ_UB_CONTEXT,
			       nic->session);
	*handle = context->handle;
	return 0;
}

static aclError free_plain(struct sim_node *node)
{
	if (!node)
		return SIM_UB_INVALID;
	sim_node_free(node);
	return 0;
}

static aclError new_plain(void *context_handle, enum sim_object type,
			  const void *info, void **handle)
{
	struct sim_node *context = find_context(context_handle), *node;

	if (!context)
		return SIM_UB_INVALID;
	if (!info || !handle)
		return sim_null_in(RA_IN_RDMA);
	node = sim_node_new(sizeof(*node), type, context);
	*handle = node->handle;
	return 0;
}

aclError sim_RaCtxDeinit(void *handle)
{
	return free_plain(
		sim_node_find_unused(SIM_OBJ_UB_CONTEXT, handle, NULL));
}

aclError sim_RaGetDevBaseAttr(void *handle, struct ub_limits *limits)
{
	struct sim_node *context = find_context(handle);

	if (!context)
		return SIM_UB_INVALID;
	if (!limits)
		return sim_null_in(RA_IN_RDMA);
	*limits = (struct ub_limits){
		.sq_depth = SIM_UB_MAX_DEPTH,
		.rq_depth = SIM_UB_MAX_DEPTH,
		.sq_sges = SIM_UB_MAX_SGES,
		.rq_sges = 1,
		.inline_size = SIM_MAX_INLINE,
		.remote_sges = 1,
		.die = SIM_UB_DIE,
		.chip = context->device->phy,
		.function = SIM_UB_FUNCTION,
		.read_size = SIM_UB_MAX_LEN,
		.write_size = SIM_UB_MAX_LEN,
		.message_size = SIM_UB_MAX_LEN,
	};
	return 0;
}

aclError sim_RaCtxTokenIdAlloc(void *context, uint32_t *id, void **handle)
{
	aclError ret = new_plain(context, SIM_OBJ_TOKEN, id, handle);

	if (!ret)
		*id = (uintptr_t) *handle;
	return ret;
}

aclError sim_RaCtxTokenIdFree(void *context, void *handle)
{
	return free_plain(sim_ub_child(context, SIM_OBJ_TOKEN, handle));
}

aclError sim_RaCtxChanCreate(void *context, struct ub_channel *info,
			     void **handle)
{
	aclError ret = new_plain(context, SIM_OBJ_CHANNEL, info, handle);

	if (!ret)
		info->fd = -1;
	return ret;
}

aclError sim_RaCtxChanDestroy(void *context, void *handle)
{
	return free_plain(sim_ub_child(context, SIM_OBJ_CHANNEL, handle));
}

aclError sim_RaCtxCqCreate(void *context_handle, struct ub_cq *info,
			   void **handle)
{
	struct sim_node *context = find_context(context_handle);
	struct sim_node *channel = NULL;
	struct sim_cq *cq;

	if (!context)
		return SIM_UB_INVALID;
	if (!info || !handle || !info->depth || info->mode > UB_USER_CONTROLLED)
		return sim_invalid(RA_IN_RDMA, "bad pointer, depth or mode");
	if (info->channel) {
		channel =
			sim_node_find(SIM_OBJ_CHANNEL, info->channel, context);
		if (!channel)
			return SIM_UB_INVALID;
		channel->users++;
	}
	cq = sim_node_new(sizeof(*cq), SIM_OBJ_CQ, context);
	cq->channel = channel;
	cq->drained = info->mode == UB_CQ_POLLED_BY_SCHEDULER;
	cq->room = info->depth;
	*handle = cq->node.handle;
	return 0;
}

aclError sim_RaCtxCqDestroy(void *context, void *handle)
{
	struct sim_cq *cq = sim_ub_child(context, SIM_OBJ_CQ, handle);

	if (cq && cq->channel)
		cq->channel->users--;
	return free_plain((struct sim_node *) cq);
}

uint8_t sim_ub_make_key(uint8_t *bytes, enum sim_object type, uint32_t address,
			uint32_t number)
{
	struct key key = {.type = type, .address = address, .number = number};

	memcpy(bytes, &key, sizeof(key));
	return sizeof(key);
}

/* The owner is not asked, so a stale key or a wrong token fails only in use. */
aclError sim_ub_import(void *context_handle, enum sim_object type,
		       const uint8_t *bytes, uint8_t size, uint32_t token,
		       void **handle)
{
	struct sim_node *context = find_context(context_handle);
	struct sim_remote *remote;
	struct key key;

	if (!context)
		return SIM_UB_INVALID;
	if (!handle)
		return sim_null_in(RA_IN_RDMA);
	memcpy(&key, bytes, sizeof(key));
	if (size != sizeof(key) || key.type != type)
		return sim_error(SIM_UB_FAILED, "this is no such key");
	remote = sim_node_new(sizeof(*remote), type, context);
	remote->target = (struct sim_target){sim_peer_get(key.address),
					     key.address, key.number, token};
	*handle = remote->node.handle;
	return 0;
}

aclError sim_ub_unimport(void *context, enum sim_object type, void *handle)
{
	struct sim_remote *remote = sim_ub_child(context, type, handle);

	if (remote)
		sim_peer_put(remote->target.peer);
	return free_plain((struct sim_node *) remote);
}

static struct sim_window window_of(const struct ub_registration *info)
{
	uint32_t asked = info->flags >> UB_ACCESS_SHIFT;
	uint32_t access = SIM_LOCAL_READ | RA_LOCAL_WRITE;

	if (asked & UB_MAY_READ && !(asked & UB_LOCAL_ONLY))
		access |= RA_REMOTE_READ;
	if (asked & UB_MAY_WRITE && !(asked & UB_LOCAL_ONLY))
		access |= RA_REMOTE_WRITE;
	return (struct sim_window){.addr = info->addr,
				   .size = info->size,
				   .access = access,
				   .token = info->token,
				   .needs_token =
					   info->flags & UB_TOKEN_POLICY};
}

aclError sim_RaCtxLmemRegister(void *context_handle,
			       struct ub_registration *info, void **handle)
{
	struct sim_node *context = find_context(context_handle), *token = NULL;
	struct sim_memory *memory;
	struct sim_window window;
	aclError ret;

	if (!context)
		return SIM_UB_INVALID;
	if (!info || !handle)
		return sim_null_in(RA_IN_RDMA);
	if (info->addr % SIM_PAGE)
		return sim_invalid(RA_IN_RDMA, "a segment starts on a page");
	/* The vendor's libraries never have the port pin device memory. */
	if (!(info->flags & UB_NOT_PINNED))
		return sim_invalid(RA_IN_RDMA, "pinning is not emulated");
	if (info->flags & UB_TOKEN_ID_VALID) {
		token = sim_node_find(SIM_OBJ_TOKEN, info->token_id_handle,
				      context);
		if (!token)
			return SIM_UB_INVALID;
	}
	window = window_of(info);
	ret = sim_memory_new(context, &window, &memory);
	if (ret)
		return ret;
	memory->token_id = token;
	if (token)
		token->users++;
	info->key.size = sim_ub_make_key(info->key.bytes, SIM_OBJ_REMOTE_MEMORY,
					 memory->window->address,
					 memory->window->number);
	info->token_id = token ? (uintptr_t) token->handle : 0;
	*handle = memory->node.handle;
	return 0;
}

aclError sim_RaCtxLmemUnregister(void *context, void *handle)
{
	struct sim_memory *memory =
		sim_ub_child(context, SIM_OBJ_NET_MEMORY, handle);

	if (!memory)
		return SIM_UB_INVALID;
	sim_memory_free(memory);
	return 0;
}

aclError sim_RaCtxRmemImport(void *context, struct ub_memory_import *info,
			     void **handle)
{
	if (!info)
		return sim_null_in(RA_IN_RDMA);
	return sim_ub_import(context, SIM_OBJ_REMOTE_MEMORY, info->key.bytes,
			     info->key.size, info->token, handle);
}

aclError sim_RaCtxRmemUnimport(void *context, void *handle)
{
	return sim_ub_unimport(context, SIM_OBJ_REMOTE_MEMORY, handle);
}
