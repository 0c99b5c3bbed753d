/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The owner's ends of connections, which its service thread keeps. */
#include "device/hccp/library.h"
#include "engine/rdma/onboard.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"
#include <poll.h>
#include <stdlib.h>

struct guest {
	struct npu_hash_node node;
	struct npu_list entry;
	struct npu_onboard_qp *qp;
	struct npu_onboard_hello hello;
	uint64_t endpoint; /* ours, that it called */
	int lifeline; /* -1 until it is connected */
	uint64_t deadline; /* for the next call, until then */
};

static void dismiss(struct npu_onboard *onboard, struct guest *guest)
{
	onboard->driver->qp_close(guest->qp);
	npu_socket_close(guest->lifeline);
	npu_hash_remove(&onboard->guests, &guest->node);
	npu_list_remove(&guest->entry);
	free(guest);
}

static struct guest *admit(struct npu_onboard *onboard,
			   const struct npu_onboard_question *question,
			   const struct npu_ctl_ep *endpoint,
			   struct npu_fault *fault)
{
	struct guest *guest = calloc(1, sizeof(*guest));

	if (!guest) {
		npu_fault_set(fault, -FI_ENOMEM, "out of memory");
		return NULL;
	}
	if (onboard->driver->qp_open(onboard->port, question->id,
				     &question->hello, &guest->hello,
				     &guest->qp, fault)) {
		free(guest);
		return NULL;
	}
	guest->endpoint = endpoint->addr.id;
	guest->lifeline = -1;
	npu_hash_insert(&onboard->guests, &guest->node, question->id);
	npu_list_append(&onboard->guest_list, &guest->entry);
	return guest;
}

static struct guest *find(struct npu_onboard *onboard, uint64_t id)
{
	return npu_hash_get(&onboard->guests, id, struct guest, node);
}

static int refuse(struct npu_onboard *onboard, struct npu_ctl_request *request,
		  const struct npu_fault *fault)
{
	struct npu_onboard_answer answer = {0};

	NPU_WARN_ONCE(FI_LOG_EP_CTRL,
		      "%s cannot take a connection from %s: %s\n",
		      npu_onboard_name(onboard),
		      npu_addr_text(&request->in->wire.from).str, fault->text);
	memcpy(answer.reason, fault->text, strlen(fault->text));
	npu_message_put(&request->out, &answer);
	return -FI_EIO;
}

/* Each call takes this end a step further. The last one's socket is kept. */
static int serve_connect(struct npu_onboard *onboard,
			 const struct npu_onboard_question *question,
			 struct npu_ctl_request *request)
{
	struct guest *guest = find(onboard, question->id);
	struct npu_onboard_answer answer = {
		.beacon_addr = (uintptr_t) onboard->beacon,
		.beacon_key = onboard->beacon_memory->key,
	};
	struct npu_fault fault;
	int ret = 0;

	if (!guest)
		guest = admit(onboard, question, request->ep, &fault);
	if (!guest)
		return refuse(onboard, request, &fault);
	if (guest->lifeline < 0)
		ret = onboard->driver->qp_connect(guest->qp, &question->hello,
						  &fault);
	if (ret && ret != -FI_EAGAIN) {
		dismiss(onboard, guest);
		return refuse(onboard, request, &fault);
	}
	if (!ret) {
		npu_socket_close(guest->lifeline);
		guest->lifeline = request->sock;
		request->keep_sock = true;
	}
	guest->deadline = npu_deadline(NPU_ONBOARD_PATIENCE_MS);
	answer.is_connected = !ret;
	answer.hello = guest->hello;
	npu_message_put(&request->out, &answer);
	return 0;
}

static int serve_inquiry(struct npu_onboard *onboard,
			 const struct npu_onboard_question *question)
{
	if (!find(onboard, question->id))
		return -FI_ENOTCONN;
	for (size_t i = 0; i < NPU_ONBOARD_DEPTH && question->serials[i]; i++) {
		if (!npu_onboard_is_exposed(onboard, question->serials[i]))
			return -ESTALE;
	}
	return 0;
}

/* The caller has a token of that device, so its port is open. */
static struct npu_onboard *find_port(struct npu_onboard_engine *ports,
				     uint32_t physical)
{
	struct npu_onboard *onboard;

	for (size_t i = 0; (onboard = npu_onboard_next(ports, &i));) {
		if (onboard->device->desc.id.physical == physical)
			break;
	}
	return onboard;
}

static int serve(void *context, struct npu_ctl_request *request)
{
	struct npu_onboard_question question;
	struct npu_onboard *onboard;

	npu_message_get(request->in, &question);
	onboard = find_port(context, question.physical);
	if (!onboard)
		return -FI_ENODEV;
	switch (question.kind) {
	case NPU_ONBOARD_CONNECT:
		return serve_connect(onboard, &question, request);
	case NPU_ONBOARD_INQUIRE:
		return serve_inquiry(onboard, &question);
	default:
		return -FI_EINVAL;
	}
}

static bool is_open(struct npu_ctl *ctl, uint64_t endpoint)
{
	const struct npu_ctl_ep *ep;

	npu_list_foreach (ep, &ctl->eps, entry) {
		if (ep->addr.id == endpoint)
			return true;
	}
	return false;
}

/* Nothing is ever sent on a lifeline, so any event is its end. */
static bool has_left(const struct guest *guest)
{
	struct pollfd event = {.fd = guest->lifeline, .events = POLLIN};

	if (guest->lifeline < 0)
		return !npu_ms_until(guest->deadline);
	return poll(&event, 1, 0) > 0;
}

static void sweep(struct npu_watch *watch)
{
	struct npu_onboard_engine *ports =
		container_of(watch, struct npu_onboard_engine, watch);
	struct npu_onboard *onboard;
	struct guest *guest;

	for (size_t i = 0; (onboard = npu_onboard_next(ports, &i));) {
		npu_list_foreach_safe (guest, &onboard->guest_list, entry) {
			if (has_left(guest) ||
			    !is_open(ports->env.ctl, guest->endpoint))
				dismiss(onboard, guest);
		}
	}
}

static unsigned int service_of(const struct npu_onboard_engine *ports)
{
	return NPU_SERVICE_ENGINE + ports->engine.ops->path;
}

void npu_onboard_serve_start(struct npu_onboard_engine *ports)
{
	ports->watch.check = sweep;
	npu_ctl_watch(ports->env.ctl, &ports->watch);
	npu_ctl_serve(ports->env.ctl, service_of(ports), serve, ports);
}

void npu_onboard_serve_stop(struct npu_onboard_engine *ports)
{
	struct npu_onboard *onboard;
	struct guest *guest;

	npu_ctl_serve(ports->env.ctl, service_of(ports), NULL, NULL);
	npu_ctl_unwatch(ports->env.ctl, &ports->watch);
	for (size_t i = 0; (onboard = npu_onboard_next(ports, &i));) {
		npu_list_foreach_safe (guest, &onboard->guest_list, entry)
			dismiss(onboard, guest);
		npu_hash_destroy(&onboard->guests);
	}
}
