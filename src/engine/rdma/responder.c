/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The owner's ends of connections, on its service thread. They post nothing, so
 * the application need make no progress.
 */
#include "engine/rdma/rdma.h"
#include "util/fd.h"
#include "util/log.h"

struct responder {
	struct npu_list entry;
	uint64_t id; /* the caller's choice */
	int sock; /* the liveness socket, or -1 */
	/* The endpoint that was called, which is open while these two agree. */
	const struct npu_ctlseg_ep *ep;
	uint64_t ep_id;
	struct rdma_qp *qp;
	struct rdma_qp_address address;
};

static struct responder *find(struct rdma_engine *engine, uint64_t id)
{
	struct responder *responder;

	npu_list_foreach (responder, &engine->responders, entry) {
		if (responder->id == id)
			return responder;
	}
	return NULL;
}

static void hang_up(struct rdma_engine *engine, struct responder *responder)
{
	if (responder->sock >= 0)
		npu_liveness_remove(engine->responder_socks, responder->sock);
	npu_socket_close(responder->sock);
}

static void drop(struct rdma_engine *engine, struct responder *responder)
{
	hang_up(engine, responder);
	npu_list_remove(&responder->entry);
	engine->driver->qp_close(responder->qp);
	free(responder);
}

/*
 * Drops those whose caller has gone, whose endpoint has closed, or that are
 * obsolete. A caller sends nothing more on its socket, so any event is the end.
 */
static void sweep(struct npu_watch *watch)
{
	struct rdma_engine *engine =
		container_of(watch, struct rdma_engine, sweeper);
	struct responder *responder;

	while ((responder = npu_liveness_next(engine->responder_socks)))
		drop(engine, responder);
	npu_list_foreach_safe (responder, &engine->responders, entry) {
		if (responder->ep->id != responder->ep_id ||
		    (engine->driver->is_obsolete &&
		     engine->driver->is_obsolete(responder->qp)))
			drop(engine, responder);
	}
}

static struct responder *responder_new(struct rdma_context *context,
				       const struct rdma_request *body,
				       struct npu_fault *fault)
{
	const struct rdma_qp_attr attr = {body->id, &body->address, body->pd};
	struct responder *responder = calloc(1, sizeof(*responder));

	if (!responder) {
		npu_fault_set(fault, -FI_ENOMEM, "out of memory");
		return NULL;
	}
	sweep(&context->engine->sweeper);
	if (context->driver->qp_open(context->port, &attr, &responder->address,
				     &responder->qp, fault)) {
		free(responder);
		return NULL;
	}
	responder->id = body->id;
	responder->sock = -1;
	npu_list_append(&context->engine->responders, &responder->entry);
	return responder;
}

/* Each call takes this end a step further. The latest one's socket is kept. */
static int serve_connect(struct rdma_context *context,
			 struct responder *responder,
			 const struct rdma_request *body,
			 struct npu_ctl_request *request,
			 struct rdma_reply *reply, struct npu_fault *fault)
{
	struct rdma_engine *engine = context->engine;
	int ret;

	if (!responder)
		responder = responder_new(context, body, fault);
	if (!responder)
		return fault->err;
	ret = rdma_qp_connect(context, responder->qp, &body->address, fault);
	if (!ret || ret == -FI_EAGAIN) {
		ret = npu_liveness_add(engine->responder_socks, request->sock,
				       responder);
		npu_fault_set(fault, ret, "%s", fi_strerror(-ret));
	}
	if (ret) {
		drop(engine, responder);
		return ret;
	}
	hang_up(engine, responder);
	responder->sock = request->sock;
	responder->ep = request->ep->shared;
	responder->ep_id = request->ep->addr.id;
	request->keep_sock = true;
	reply->is_connected = responder->qp->is_connected;
	reply->address = responder->address;
	if (context->device) {
		reply->numbers_addr = (uintptr_t) context->numbers;
		reply->numbers_key = context->numbers_pin->mr.key;
	}
	return 0;
}

/* A responder that is stopped carries out no late packet. If there is none to
 * ask, memory that has closed counts as the reason for the failure. */
static void serve_drain(struct rdma_engine *engine, struct responder *responder,
			const struct rdma_request *body,
			struct rdma_reply *reply)
{
	size_t count = 0, closed = 0;

	while (count < RDMA_DEPTH && body->serials[count])
		closed += !npu_rdma_is_exposed(engine, body->serials[count++]);
	reply->has_closed_all = closed == count;
	reply->has_refused =
		responder && engine->driver->stop ?
			engine->driver->stop(responder->qp, &reply->packets) :
			closed > 0;
}

static int serve(void *arg, struct npu_ctl_request *request)
{
	struct rdma_reply reply = {.packets = -1};
	struct rdma_engine *engine = arg;
	struct rdma_context *context;
	struct responder *responder;
	struct rdma_request body;
	struct npu_fault fault;
	int ret = 0;

	npu_message_get(request->in, &body);
	/* A caller that has an rkey of the port finds it open. */
	context = body.port < NPU_DEVICES_MAX ? engine->contexts[body.port] :
						NULL;
	if (!context)
		return -FI_ENODEV;
	responder = find(engine, body.id);
	if (body.kind == RDMA_DRAIN)
		serve_drain(engine, responder, &body, &reply);
	else if (body.kind == RDMA_CONNECT)
		ret = serve_connect(context, responder, &body, request, &reply,
				    &fault);
	else
		return -FI_EINVAL;
	if (ret)
		memcpy(reply.reason, fault.text, strlen(fault.text));
	if (ret && context->device)
		NPU_FALLBACK(no_queue_pair, FI_LOG_EP_CTRL,
			     "%s cannot take a connection from %s: %s\n",
			     rdma_name(context),
			     npu_addr_text(&request->in->wire.from).str,
			     fault.text);
	npu_message_put(&request->out, &reply);
	return ret;
}

int npu_rdma_serve(struct rdma_engine *engine)
{
	npu_list_init(&engine->responders);
	engine->responder_socks = npu_liveness_set_open();
	if (engine->responder_socks < 0)
		return engine->responder_socks;
	engine->sweeper.check = sweep;
	npu_ctl_watch(engine->env.ctl, &engine->sweeper);
	npu_ctl_serve(engine->env.ctl,
		      NPU_SERVICE_ENGINE + engine->base.ops->path, serve,
		      engine);
	return 0;
}

void npu_rdma_stop_serving(struct rdma_engine *engine)
{
	struct responder *responder;

	npu_ctl_serve(engine->env.ctl,
		      NPU_SERVICE_ENGINE + engine->base.ops->path, NULL, NULL);
	npu_ctl_unwatch(engine->env.ctl, &engine->sweeper);
	npu_list_foreach_safe (responder, &engine->responders, entry)
		drop(engine, responder);
	npu_fd_close(&engine->responder_socks);
}
