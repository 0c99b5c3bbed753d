/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The owner's ends of connections, on its service thread. They post nothing, so
 * the application need make no progress.
 */
#include "engine/rdma/rdma.h"
#include "util/log.h"
#include <stdlib.h>

struct responder {
	struct npu_responder base;
	const struct rdma_driver *driver;
	struct rdma_qp *qp;
	struct rdma_qp_address address;
};

static struct responder *responder_of(struct npu_responder *base)
{
	return base ? container_of(base, struct responder, base) : NULL;
}

static bool is_obsolete(struct npu_responder *base)
{
	struct responder *responder = responder_of(base);

	return responder->driver->is_obsolete &&
	       responder->driver->is_obsolete(responder->qp);
}

static void responder_free(struct npu_responder *base)
{
	struct responder *responder = responder_of(base);

	responder->driver->qp_close(responder->qp);
	free(responder);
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
	npu_responders_sweep(&context->engine->responders);
	responder->driver = context->driver;
	if (context->driver->qp_open(context->port, &attr, &responder->address,
				     &responder->qp, fault)) {
		free(responder);
		return NULL;
	}
	npu_responders_add(&context->engine->responders, &responder->base,
			   body->id);
	return responder;
}

/* Each call takes this end a step further. The latest one's socket is kept. */
static int serve_connect(struct rdma_context *context,
			 struct responder *responder,
			 const struct rdma_request *body,
			 struct npu_ctl_request *request,
			 struct rdma_reply *reply, struct npu_fault *fault)
{
	struct npu_responders *responders = &context->engine->responders;
	int ret;

	if (!responder)
		responder = responder_new(context, body, fault);
	if (!responder)
		return fault->err;
	ret = rdma_qp_connect(context, responder->qp, &body->address, fault);
	if (!ret || ret == -FI_EAGAIN) {
		ret = npu_responders_keep(responders, &responder->base,
					  request);
		npu_fault_set(fault, ret, "%s", fi_strerror(-ret));
	}
	if (ret) {
		npu_responders_drop(responders, &responder->base);
		return ret;
	}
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
	responder =
		responder_of(npu_responders_find(&engine->responders, body.id));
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
		NPU_WARN_ONCE(FI_LOG_EP_CTRL,
			      "%s cannot take a connection from %s: %s\n",
			      rdma_name(context),
			      npu_addr_text(&request->in->wire.from).str,
			      fault.text);
	npu_message_put(&request->out, &reply);
	return ret;
}

int npu_rdma_serve(struct rdma_engine *engine)
{
	int ret;

	engine->responders.is_obsolete = is_obsolete;
	engine->responders.free = responder_free;
	ret = npu_responders_open(&engine->responders, engine->env.ctl);
	if (!ret)
		npu_ctl_serve(engine->env.ctl,
			      NPU_SERVICE_ENGINE + engine->base.ops->path,
			      serve, engine);
	return ret;
}

void npu_rdma_stop_serving(struct rdma_engine *engine)
{
	npu_ctl_serve(engine->env.ctl,
		      NPU_SERVICE_ENGINE + engine->base.ops->path, NULL, NULL);
	npu_responders_close(&engine->responders, engine->env.ctl);
}
