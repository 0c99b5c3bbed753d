/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/owner.h"
#include "util/log.h"

int npu_serve_attach(void *context, struct npu_ctl_request *request)
{
	struct npu_attach_body body, reply = {request->ep->slot};
	struct npu_hybm *hybm = context;
	int ret;

	if (!request->local)
		return -FI_EOPNOTSUPP;
	npu_message_get(request->in, &body);
	ret = npu_hazards_add(&hybm->hazards, request, body.ep_slot);
	if (ret)
		return ret;
	npu_message_put(&request->out, &reply);
	npu_message_add_fd(&request->out, hybm->ctl->ctlseg_fd);
	npu_message_add_fd(&request->out, hybm->table->fd);
	return 0;
}

int npu_serve_resolve(void *context, struct npu_ctl_request *request)
{
	const struct npu_ctlseg_ep *ep = request->ep->shared;
	struct npu_resolve_reply reply = {.counted = ep->write_counter ||
						     ep->read_counter};
	struct npu_hybm *hybm = context;
	struct npu_slice_ref ref;
	uint32_t generation;
	int ret;

	npu_message_get(request->in, &ref);
	npu_guard(&hybm->lock);
	ret = npu_table_find(hybm->table, ref, &reply.info, &generation);
	if (!ret)
		npu_message_put(&request->out, &reply);
	return ret;
}

int npu_serve_import(void *context, struct npu_ctl_request *request)
{
	struct npu_hybm *hybm = context;
	struct npu_import_request body;
	struct npu_backing *backing;
	struct npu_slice *slice;

	npu_message_get(request->in, &body);
	npu_guard(&hybm->lock);
	slice = npu_slice_find(hybm, body.slice);
	if (!slice)
		return -ESTALE;
	backing = npu_slice_backing_at(slice, body.addr);
	return backing ? npu_backing_grant(hybm, backing, &body, request) :
			 -FI_EOPNOTSUPP;
}

int npu_serve_expose(void *context, struct npu_ctl_request *request)
{
	struct npu_rkey rkey = {0};
	struct npu_hybm *hybm = context;
	struct npu_expose_request body;
	struct npu_engine *engine;
	struct npu_slice *slice;
	int ret;

	npu_message_get(request->in, &body);
	engine = npu_hybm_engine(hybm, (unsigned int) body.path);
	if (!engine || engine->ops->kind != NPU_ENGINE_BY_RKEY)
		return -FI_ENODEV;
	npu_guard(&hybm->lock);
	slice = npu_slice_find(hybm, body.slice);
	if (!slice)
		return -ESTALE;
	/* A NIC would go on using the pages that it has pinned. An NPU's port
	 * can tell memory that will stay. */
	if (slice->local.may_move && engine->ops->memory == NPU_MEM_HOST) {
		NPU_FALLBACK(
			no_rkey, FI_LOG_MR,
			"accesses to the region at %p go as frames, as the "
			"domain's mr_mode lacks FI_MR_ALLOCATED\n",
			(void *) slice->local.addr);
		return -FI_EOPNOTSUPP;
	}
	ret = engine->ops->expose(engine, &slice->local, &rkey);
	npu_message_put(&request->out, &rkey);
	return ret;
}
