/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A jetty is UDMA's queue pair. Its queue is counted in 64-byte blocks. */
#include "net/udma.h"
#include <stdlib.h>

#define ID_LIMIT       (1U << 16)
#define PLACE	       (SIM_UB_FUNCTION | SIM_UB_DIE << 7)
#define BLOCK_SIZE     64
#define WR_HEADER_SIZE 48
#define WR_SGE_SIZE    16
#define WR_NOTIFY_SIZE 32

struct jetty {
	struct sim_queue queue;
	struct ub_jetty_attr attr;
	struct sim_cq *send_cq, *receive_cq;
	struct sim_node *token_id;
	struct sim_remote *bound;
};

static struct jetty *find_jetty(const void *handle)
{
	return sim_node_find(SIM_OBJ_JETTY, handle, NULL);
}

static void complete(struct sim_queue *queue, struct sim_request *request)
{
	struct sim_cq *cq = ((struct jetty *) queue)->send_cq;

	if (request->signaled && !cq->drained) {
		if (cq->room)
			cq->room--;
		else if (!queue->failed)
			queue->failed = sim_violation(true, "the CQ overflows");
	}
	free(request);
}

static aclError check_attr(const struct ub_jetty_attr *attr)
{
	if (attr->transport != UB_RELIABLE_MESSAGE &&
	    attr->transport != UB_RELIABLE_CONNECTION)
		return sim_invalid(RA_IN_RDMA, "unknown transport");
	if (attr->mode != UB_USER_CONTROLLED || attr->relative_index ||
	    attr->own_flags)
		return sim_invalid(RA_IN_RDMA,
				   "only a user-controlled jetty with the "
				   "driver's queue and index is emulated");
	if (!attr->sq_depth || attr->sq_depth > SIM_UB_MAX_DEPTH)
		return sim_invalid(RA_IN_RDMA, "the depth is out of range");
	return 0;
}

static bool find_parts(struct jetty *jetty, const struct sim_node *context)
{
	const struct ub_jetty_attr *attr = &jetty->attr;

	jetty->send_cq = sim_node_find(SIM_OBJ_CQ, attr->send_cq, context);
	if (!jetty->send_cq)
		return false;
	jetty->receive_cq =
		sim_node_find(SIM_OBJ_CQ, attr->receive_cq, context);
	if (!jetty->receive_cq || !attr->token_id_handle)
		return jetty->receive_cq;
	jetty->token_id =
		sim_node_find(SIM_OBJ_TOKEN, attr->token_id_handle, context);
	return jetty->token_id;
}

static void use_parts(struct jetty *jetty, int change)
{
	jetty->send_cq->node.users += change;
	jetty->receive_cq->node.users += change;
	if (jetty->token_id)
		jetty->token_id->users += change;
}

aclError sim_RaCtxQpCreate(void *context_handle, struct ub_jetty_attr *attr,
			   struct ub_jetty_info *info, void **handle)
{
	struct sim_node *context =
		sim_node_find(SIM_OBJ_UB_CONTEXT, context_handle, NULL);
	struct sim_receiver *receiver;
	struct jetty *jetty;

	if (!attr || !info || !handle)
		return sim_null_in(RA_IN_RDMA);
	if (!context || check_attr(attr))
		return SIM_UB_INVALID;
	jetty = sim_queue_new(sizeof(*jetty), SIM_OBJ_JETTY, context, ID_LIMIT);
	if (!jetty)
		return RA_FULL + RA_IN_RDMA;
	jetty->attr = *attr;
	if (!find_parts(jetty, context)) {
		sim_queue_free(&jetty->queue);
		return SIM_UB_INVALID;
	}
	use_parts(jetty, 1);
	jetty->queue.complete = complete;
	receiver = jetty->queue.receiver;
	receiver->token = attr->token;
	*info = (struct ub_jetty_info){.id = receiver->number,
				       .block_size = BLOCK_SIZE};
	info->key.size = sim_ub_make_key(info->key.bytes, SIM_OBJ_REMOTE_JETTY,
					 receiver->address, receiver->number);
	*handle = jetty->queue.node.handle;
	return 0;
}

aclError sim_RaCtxQpDestroy(void *handle)
{
	struct jetty *jetty = find_jetty(handle);

	if (!jetty)
		return SIM_UB_INVALID;
	if (jetty->bound)
		return sim_invalid(RA_IN_RDMA, "the jetty is still bound");
	use_parts(jetty, -1);
	sim_queue_free(&jetty->queue);
	return 0;
}

aclError sim_RaCtxQpQueryBatch(void **handles, struct ub_jetty_state *list,
			       uint32_t *count)
{
	struct jetty *jetty;

	if (!handles || !list || !count || !*count || *count > 128)
		return sim_invalid(RA_IN_RDMA, "NULL list, or a bad count");
	for (uint32_t i = 0; i < *count; i++) {
		jetty = find_jetty(handles[i]);
		if (!jetty)
			return SIM_UB_INVALID;
		list[i] = (struct ub_jetty_state){
			.state = jetty->queue.failed ? UB_JETTY_SUSPENDED :
						       UB_JETTY_READY};
	}
	return 0;
}

aclError sim_RaCtxQpImport(void *context, struct ub_jetty_import *info,
			   void **handle)
{
	if (!info)
		return sim_null_in(RA_IN_RDMA);
	return sim_ub_import(context, SIM_OBJ_REMOTE_JETTY, info->key.bytes,
			     info->key.size, info->token, handle);
}

aclError sim_RaCtxQpUnimport(void *context, void *handle)
{
	return sim_ub_unimport(context, SIM_OBJ_REMOTE_JETTY, handle);
}

static void *find_sibling(const struct jetty *jetty, enum sim_object type,
			  const void *handle)
{
	return sim_node_find(type, handle, jetty->queue.node.parent);
}

aclError sim_RaCtxQpBind(void *handle, void *remote_handle)
{
	struct jetty *jetty = find_jetty(handle);
	struct sim_remote *remote =
		jetty ? find_sibling(jetty, SIM_OBJ_REMOTE_JETTY,
				     remote_handle) :
			NULL;

	if (!remote)
		return SIM_UB_INVALID;
	if (jetty->bound || remote->node.users)
		return sim_invalid(RA_IN_RDMA, "bound already");
	if (jetty->attr.transport != UB_RELIABLE_CONNECTION)
		return sim_violation(SIM_UB_FAILED,
				     "only a connection is bound");
	jetty->bound = remote;
	remote->node.users++;
	return 0;
}

aclError sim_RaCtxQpUnbind(void *handle)
{
	struct jetty *jetty = find_jetty(handle);

	if (!jetty)
		return SIM_UB_INVALID;
	if (!jetty->bound)
		return sim_invalid(RA_IN_RDMA, "the jetty is not bound");
	jetty->bound->node.users--;
	jetty->bound = NULL;
	return 0;
}

static aclError check_source(const struct jetty *jetty, const struct ub_wr *wr)
{
	uint64_t len = 0;

	if (wr->flags & UB_INLINE)
		return wr->inline_data && wr->inline_size <= SIM_MAX_INLINE &&
				       wr->opcode != UB_READ ?
			       0 :
			       sim_invalid(RA_IN_RDMA, "bad inline data");
	if (!wr->sges || !wr->sge_count || wr->sge_count > SIM_UB_MAX_SGES)
		return sim_invalid(RA_IN_RDMA, "bad scatter list");
	for (uint32_t i = 0; i < wr->sge_count; i++) {
		if (!find_sibling(jetty, SIM_OBJ_NET_MEMORY,
				  wr->sges[i].memory))
			return SIM_UB_INVALID;
		len += wr->sges[i].len;
	}
	if (len > SIM_UB_MAX_LEN)
		return sim_invalid(RA_IN_RDMA, "a request moves up to 256 MiB");
	return 0;
}

static aclError check_wr(const struct jetty *jetty, const struct ub_wr *wr)
{
	struct sim_remote *remote;

	/* On a card, a fence behind a failed request then hangs the port. */
	if (wr->flags & UB_FENCE &&
	    !(jetty->attr.send_flags & UB_SUSPEND_ON_ERROR))
		return sim_invalid(RA_IN_RDMA,
				   "a fence needs suspension on error");
	if (wr->opcode == UB_NOP)
		return 0;
	if (wr->reduce || (wr->opcode != UB_WRITE && wr->opcode != UB_READ &&
			   wr->opcode != UB_WRITE_NOTIFY))
		return sim_invalid(RA_IN_RDMA,
				   "a reduce, or an unknown opcode");
	remote = find_sibling(jetty, SIM_OBJ_REMOTE_JETTY, wr->remote_jetty);
	if (!remote ||
	    !find_sibling(jetty, SIM_OBJ_REMOTE_MEMORY, wr->remote_memory) ||
	    (wr->opcode == UB_WRITE_NOTIFY &&
	     !find_sibling(jetty, SIM_OBJ_REMOTE_MEMORY, wr->notify_memory)))
		return SIM_UB_INVALID;
	if (jetty->attr.transport == UB_RELIABLE_CONNECTION &&
	    jetty->bound != remote)
		return sim_invalid(RA_IN_RDMA, "not bound to that jetty");
	return check_source(jetty, wr);
}

static uint32_t blocks_of(const struct ub_wr *wr)
{
	size_t size = WR_HEADER_SIZE;

	if (wr->opcode == UB_NOP)
		return 1;
	size += wr->flags & UB_INLINE ? wr->inline_size :
					wr->sge_count * WR_SGE_SIZE;
	if (wr->opcode == UB_WRITE_NOTIFY)
		size += WR_NOTIFY_SIZE;
	return sim_align_up(size, BLOCK_SIZE) / BLOCK_SIZE;
}

static void aim(struct sim_request *request, const void *memory, uint64_t addr)
{
	const struct sim_remote *remote =
		sim_handle_find(SIM_OBJ_REMOTE_MEMORY, memory);

	/* Another port's key opens nothing at this one. */
	request->remote_key =
		remote->target.address == request->target.address ?
			remote->target.number :
			0;
	request->remote_token = remote->target.token;
	request->remote_addr = addr;
}

static void post_elements(struct jetty *jetty, const struct ub_wr *wr,
			  struct sim_request *request)
{
	const struct sim_memory *memory;

	for (uint32_t i = 0; i < wr->sge_count; i++) {
		memory =
			sim_handle_find(SIM_OBJ_NET_MEMORY, wr->sges[i].memory);
		request->local_key = memory->window->number;
		request->local_addr = wr->sges[i].addr;
		request->len = wr->sges[i].len;
		sim_queue_post(&jetty->queue, request, NULL);
		request->remote_addr += request->len;
		request->signaled = false;
	}
}

static void post_inline(struct jetty *jetty, struct sim_request *request,
			const void *data, uint32_t len)
{
	request->is_inline = true;
	request->len = len;
	sim_queue_post(&jetty->queue, request, data);
	request->signaled = false;
}

static void post_wr(struct jetty *jetty, const struct ub_wr *wr)
{
	struct sim_request request = {.signaled = wr->flags & UB_COMPLETE};
	const struct sim_remote *remote;

	jetty->queue.posted += blocks_of(wr);
	if (wr->opcode == UB_NOP) {
		post_inline(jetty, &request, NULL, 0);
		return;
	}
	remote = sim_handle_find(SIM_OBJ_REMOTE_JETTY, wr->remote_jetty);
	request.target = remote->target;
	request.reading = wr->opcode == UB_READ;
	request.unordered = request.reading && !(wr->flags & UB_FENCE) &&
			    (wr->flags & UB_PLACE_ORDER) != UB_STRONG_ORDER;
	aim(&request, wr->remote_memory, wr->remote_addr);
	if (wr->flags & UB_INLINE)
		post_inline(jetty, &request, wr->inline_data, wr->inline_size);
	else
		post_elements(jetty, wr, &request);
	if (wr->opcode != UB_WRITE_NOTIFY)
		return;
	aim(&request, wr->notify_memory, wr->notify_addr);
	post_inline(jetty, &request, &wr->notify_data, sizeof(wr->notify_data));
}

static bool has_room(const struct jetty *jetty, const struct ub_wr *wr)
{
	return jetty->queue.posted - jetty->queue.retired + blocks_of(wr) <=
	       jetty->attr.sq_depth;
}

/* What the device refuses is not an error: it only shortens @done. */
aclError sim_RaBatchSendWr(void *handle, struct ub_wr *list,
			   struct ub_posted *posted, uint32_t count,
			   uint32_t *done)
{
	struct jetty *jetty = find_jetty(handle);
	uint32_t i;

	if (!jetty)
		return SIM_UB_INVALID;
	if (!list || !posted || !count || !done)
		return sim_invalid(RA_IN_RDMA, "NULL list, or a bad count");
	for (i = 0; i < count; i++) {
		if (check_wr(jetty, &list[i]))
			return SIM_UB_INVALID;
	}
	for (i = 0; i < count && has_room(jetty, &list[i]); i++) {
		post_wr(jetty, &list[i]);
		posted[i] = (struct ub_posted){
			.place = PLACE,
			.jetty = jetty->queue.receiver->number,
			.index = jetty->queue.posted,
		};
	}
	*done = i;
	return 0;
}

aclError sim_RaCtxUpdateCi(void *handle, uint16_t index)
{
	struct jetty *jetty = find_jetty(handle);
	uint64_t retired;

	if (!jetty)
		return SIM_UB_INVALID;
	retired = jetty->queue.retired +
		  (uint16_t) (index - jetty->queue.retired);
	if (retired > sim_queue_served(&jetty->queue))
		return sim_invalid(RA_IN_RDMA,
				   "the index passes unfinished requests");
	jetty->queue.retired = retired;
	return 0;
}

aclError sim_rtUbDbSend(struct ub_doorbells *doorbells, aclrtStream stream)
{
	aclError ret = 0;

	if (sim->config.soc != SIM_950)
		return sim_unsupported("this chip has no UDMA doorbell");
	if (!doorbells || !doorbells->count || doorbells->count > 2 ||
	    (doorbells->count == 2 &&
	     doorbells->at[0].jetty == doorbells->at[1].jetty))
		return sim_bad_param("a task rings one or two jetties");
	for (int i = 0; !ret && i < doorbells->count; i++) {
		if ((doorbells->at[i].place & UINT8_MAX) != PLACE)
			return sim_bad_param("no such function or die");
		ret = sim_queue_ring(SIM_OBJ_JETTY, doorbells->at[i].jetty,
				     doorbells->at[i].index, stream);
	}
	return ret;
}
