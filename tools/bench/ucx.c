/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* UCX's shared-memory transports as a contestant, loaded at run time. */
#include "bench/pair.h"
#include "bench/transport.h"
#include "config.h"
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

/* clang-format off */
#define UCX_CALLS(X) \
	X(ucp_atomic_op_nbx) X(ucp_cleanup) X(ucp_config_modify) \
	X(ucp_config_read) X(ucp_config_release) X(ucp_context_query) \
	X(ucp_ep_close_nbx) X(ucp_ep_create) X(ucp_worker_flush_nbx) \
	X(ucp_ep_rkey_unpack) X(ucp_get_nbx) X(ucp_get_version_string) \
	X(ucp_init_version) X(ucp_mem_map) X(ucp_mem_query) X(ucp_mem_unmap) \
	X(ucp_put_nbx) X(ucp_request_cancel) X(ucp_request_free) \
	X(ucp_rkey_buffer_release) X(ucp_rkey_destroy) X(ucp_rkey_pack) \
	X(ucp_tag_recv_nbx) X(ucp_tag_send_nbx) X(ucp_worker_create) \
	X(ucp_worker_destroy) X(ucp_worker_get_address) \
	X(ucp_worker_progress) X(ucp_worker_release_address) \
	X(ucs_status_string)
/* clang-format on */

#define DECLARE(name) __typeof__(name) *(name);
#define LOOK_UP(name) {#name, (void **) &ucx.name},

static struct {
	UCX_CALLS(DECLARE)
} ucx;

#define CHECK(call, ...) check(#call, ucx.call(__VA_ARGS__))

struct ucx_port {
	struct port port;
	ucp_worker_h worker;
	unsigned int started, completed;
	/* Requests live in our memory, which spares UCX its pool. */
	char *requests;
	size_t request_size;
	ucp_request_param_t send_param, recv_param, atomic_param;

	enum port_role role;
	ucp_context_h context;
	/* A peer is an index into these. */
	ucp_ep_h *eps;
	unsigned int ep_count;
	void **parked;
	unsigned int parked_count;
};

static struct ucx_port *to_ucx(struct port *port)
{
	return container_of(port, struct ucx_port, port);
}

static void check(const char *call, ucs_status_t status)
{
	if (status != UCS_OK)
		tool_die("%s: %s", call, ucx.ucs_status_string(status));
}

static void on_done(void *request, ucs_status_t status, void *port)
{
	check("an operation failed", status);
	((struct ucx_port *) port)->completed++;
}

static void on_received(void *request, ucs_status_t status,
			const ucp_tag_recv_info_t *info, void *port)
{
	on_done(request, status, port);
}

/* UCX keeps its part of a request below the address that it is given. */
static inline const ucp_request_param_t *
with_request(struct ucx_port *port, ucp_request_param_t *param)
{
	param->request =
		port->requests + (port->started + 1) * port->request_size;
	return param;
}

static inline void track(struct ucx_port *port, ucs_status_ptr_t request)
{
	if (UCS_PTR_IS_ERR(request))
		check("cannot start an operation", UCS_PTR_STATUS(request));
	port->started += request != NULL;
}

static inline void drain(struct ucx_port *port)
{
	unsigned int polls = 0;

	while (port->completed != port->started) {
		if (!ucx.ucp_worker_progress(port->worker))
			pair_idle(&polls);
	}
	port->started = port->completed = 0;
}

static void ucx_progress(struct port *port)
{
	ucx.ucp_worker_progress(to_ucx(port)->worker);
}

static void ucx_wait(struct port *port)
{
	drain(to_ucx(port));
}

static void set_flag(ucp_request_param_t *param, uint32_t flag, bool on)
{
	param->op_attr_mask = (param->op_attr_mask & ~flag) | (on ? flag : 0);
}

/* Tells UCX that the buffer is in memory that it has mapped, or not. */
static void set_handle(ucp_request_param_t *param, ucp_mem_h handle)
{
	param->memh = handle;
	set_flag(param, UCP_OP_ATTR_FIELD_MEMH, handle);
}

static void ucx_send(struct port *base, uint64_t peer,
		     const struct batch *batch)
{
	struct ucx_port *port = to_ucx(base);
	ucp_request_param_t *param = &port->send_param;
	ucp_ep_h ep = port->eps[peer];
	const char *buf = batch->buf;

	/* Selects the protocols for bandwidth, as ucx_perftest does. */
	set_flag(param, UCP_OP_ATTR_FLAG_MULTI_SEND, batch->count > 1);
	set_handle(param, batch->desc);
	for (unsigned int n = batch->count; n; n--, buf += batch->stride)
		track(port,
		      ucx.ucp_tag_send_nbx(ep, buf, batch->len, batch->tag,
					   with_request(port, param)));
}

static void ucx_recv(struct port *base, const struct batch *batch)
{
	struct ucx_port *port = to_ucx(base);
	ucp_request_param_t *param = &port->recv_param;
	char *buf = batch->buf;

	set_handle(param, batch->desc);
	for (unsigned int n = batch->count; n; n--, buf += batch->stride)
		track(port, ucx.ucp_tag_recv_nbx(port->worker, buf, batch->len,
						 batch->tag, UINT64_MAX,
						 with_request(port, param)));
}

static void ucx_park(struct port *base, uint64_t first_tag, unsigned int count)
{
	struct ucx_port *port = to_ucx(base);
	ucp_request_param_t param = {0};

	port->parked = tool_calloc(count, sizeof(*port->parked));
	port->parked_count = count;
	for (unsigned int i = 0; i < count; i++) {
		port->parked[i] =
			ucx.ucp_tag_recv_nbx(port->worker, NULL, 0,
					     first_tag + i, UINT64_MAX, &param);
		if (!UCS_PTR_IS_PTR(port->parked[i]))
			tool_die("UCX took only %u receives", i);
	}
}

static ucp_rkey_h rkey_of(const struct memory *memory)
{
	return (ucp_rkey_h) (uintptr_t) memory->peer_key;
}

static void ucx_put(struct port *base, const struct access *op)
{
	struct ucx_port *port = to_ucx(base);
	ucp_request_param_t *param = &port->send_param;
	ucp_ep_h ep = port->eps[op->peer];

	track(port,
	      ucx.ucp_put_nbx(ep, op->buf, op->len,
			      op->memory->peer_addr + op->offset,
			      rkey_of(op->memory), with_request(port, param)));
	track(port, ucx.ucp_worker_flush_nbx(port->worker,
					     with_request(port, param)));
	drain(port);
}

static void ucx_get(struct port *base, const struct access *op)
{
	struct ucx_port *port = to_ucx(base);

	track(port, ucx.ucp_get_nbx(port->eps[op->peer], op->buf, op->len,
				    op->memory->peer_addr + op->offset,
				    rkey_of(op->memory),
				    with_request(port, &port->send_param)));
	drain(port);
}

static void ucx_fetch_add(struct port *base, const struct access *op)
{
	struct ucx_port *port = to_ucx(base);
	ucp_request_param_t *param = &port->atomic_param;

	param->reply_buffer = op->buf + sizeof(uint64_t);
	track(port, ucx.ucp_atomic_op_nbx(
			    port->eps[op->peer], UCP_ATOMIC_OP_ADD, op->buf, 1,
			    op->memory->peer_addr + op->offset,
			    rkey_of(op->memory), with_request(port, param)));
	drain(port);
}

static void fill_blob(struct blob *blob, size_t at, const void *data,
		      size_t len)
{
	if (len > sizeof(blob->data) - at)
		tool_die("a UCX address or key of %zu bytes is too long", len);
	memcpy((char *) blob->data + at, data, len);
	blob->len = at + len;
}

static void pack_key(struct ucx_port *port, struct memory *memory,
		     struct blob *key)
{
	void *packed;
	size_t len;

	CHECK(ucp_rkey_pack, port->context, memory->handle, &packed, &len);
	key->data[0] = (uintptr_t) memory->buf;
	fill_blob(key, sizeof(key->data[0]), packed, len);
	ucx.ucp_rkey_buffer_release(packed);
}

static void ucx_memory_open(struct port *base, struct memory *memory, bool heap,
			    struct blob *key)
{
	struct ucx_port *port = to_ucx(base);
	ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
	ucp_mem_map_params_t params = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
			      UCP_MEM_MAP_PARAM_FIELD_LENGTH |
			      UCP_MEM_MAP_PARAM_FIELD_FLAGS,
		.address = heap ? NULL : memory->buf,
		.length = memory->len,
		.flags = heap ? UCP_MEM_MAP_ALLOCATE : 0,
	};
	ucp_mem_h handle;

	if (!heap && port->role == ROLE_MESSAGES)
		return;
	CHECK(ucp_mem_map, port->context, &params, &handle);
	memory->handle = memory->desc = handle;
	if (heap) {
		CHECK(ucp_mem_query, handle, &attr);
		memory->buf = attr.address;
	}
	if (port->role == ROLE_ONE_SIDED)
		pack_key(port, memory, key);
}

static void ucx_memory_import(struct port *port, struct memory *memory,
			      uint64_t peer, const struct blob *key)
{
	ucp_rkey_h rkey;

	CHECK(ucp_ep_rkey_unpack, to_ucx(port)->eps[peer], &key->data[1],
	      &rkey);
	memory->peer_addr = key->data[0];
	memory->peer_key = (uintptr_t) rkey;
}

static void ucx_memory_close(struct port *port, struct memory *memory)
{
	if (rkey_of(memory))
		ucx.ucp_rkey_destroy(rkey_of(memory));
	if (memory->handle)
		CHECK(ucp_mem_unmap, to_ucx(port)->context, memory->handle);
}

static void ucx_address(struct port *base, struct blob *blob)
{
	struct ucx_port *port = to_ucx(base);
	ucp_address_t *address;
	size_t len;

	CHECK(ucp_worker_get_address, port->worker, &address, &len);
	fill_blob(blob, 0, address, len);
	ucx.ucp_worker_release_address(port->worker, address);
}

static uint64_t ucx_connect(struct port *base, const struct blob *address)
{
	struct ucx_port *port = to_ucx(base);
	ucp_ep_params_t params = {
		.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
		.address = (const ucp_address_t *) address->data,
	};

	port->eps =
		reallocarray(port->eps, port->ep_count + 1, sizeof(*port->eps));
	if (!port->eps)
		tool_die("out of memory");
	CHECK(ucp_ep_create, port->worker, &params, &port->eps[port->ep_count]);
	return port->ep_count++;
}

/* Returns why UCX cannot be loaded, or NULL. */
static const char *load(void)
{
	static const struct {
		const char *name;
		void **slot;
	} calls[] = {UCX_CALLS(LOOK_UP)};
	void *library;

	/* GPU modules would have UCX classify every buffer. */
	setenv("UCX_MODULES", "cma,knem,xpmem", 0);
	library = dlopen(UCX_LIBRARY, RTLD_NOW);
	if (!library)
		return dlerror();
	for (size_t i = 0; i < count_of(calls); i++) {
		*calls[i].slot = dlsym(library, calls[i].name);
		if (!*calls[i].slot)
			return dlerror();
	}
	return NULL;
}

static void open_worker(struct ucx_port *port, bool thread_safe)
{
	ucp_params_t params = {
		.field_mask = UCP_PARAM_FIELD_FEATURES,
		.features = port->role == ROLE_MESSAGES ?
				    UCP_FEATURE_TAG :
				    UCP_FEATURE_RMA | UCP_FEATURE_AMO64,
	};
	ucp_worker_params_t worker_params = {
		.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
		.thread_mode = thread_safe ? UCS_THREAD_MODE_MULTI :
					     UCS_THREAD_MODE_SINGLE,
	};
	ucp_config_t *config;

	CHECK(ucp_config_read, NULL, NULL, &config);
	CHECK(ucp_config_modify, config, "TLS", "sm");
	CHECK(ucp_init_version, UCP_API_MAJOR, UCP_API_MINOR, &params, config,
	      &port->context);
	ucx.ucp_config_release(config);
	CHECK(ucp_worker_create, port->context, &worker_params, &port->worker);
}

static void prepare_requests(struct ucx_port *port)
{
	ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};

	CHECK(ucp_context_query, port->context, &attr);
	port->request_size = (attr.request_size + 63) & ~(size_t) 63;
	port->requests = aligned_alloc(64, PORT_DEPTH * port->request_size);
	if (!port->requests)
		tool_die("out of memory");

	port->send_param = (ucp_request_param_t){
		.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST |
				UCP_OP_ATTR_FIELD_CALLBACK |
				UCP_OP_ATTR_FIELD_USER_DATA,
		.cb.send = on_done,
		.user_data = port,
	};
	port->recv_param = port->atomic_param = port->send_param;
	port->recv_param.cb.recv = on_received;
	port->atomic_param.op_attr_mask |=
		UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
	port->atomic_param.datatype = ucp_dt_make_contig(sizeof(uint64_t));
}

static struct port *ucx_open(const struct port_settings *settings,
			     enum port_role role, const char **why)
{
	struct ucx_port *port;

	*why = settings->delivery ? "UCX has no delivery-complete send" :
				    load();
	if (*why)
		return NULL;
	port = tool_calloc(1, sizeof(*port));
	port->role = role;
	open_worker(port, settings->thread_safe);
	prepare_requests(port);
	port->port.ops = &ucx_transport;
	port->port.features =
		role == ROLE_MESSAGES ? PORT_TAGGED : PORT_RMA | PORT_FETCH_ADD;
	snprintf(port->port.library, sizeof(port->port.library), "UCX %s",
		 ucx.ucp_get_version_string());
	return &port->port;
}

static void ucx_disconnect(struct port *base)
{
	struct ucx_port *port = to_ucx(base);

	for (unsigned int i = 0; i < port->ep_count; i++) {
		track(port, ucx.ucp_ep_close_nbx(
				    port->eps[i],
				    with_request(port, &port->send_param)));
		drain(port);
	}
}

static void ucx_close(struct port *base)
{
	struct ucx_port *port = to_ucx(base);

	for (unsigned int i = 0; i < port->parked_count; i++) {
		ucx.ucp_request_cancel(port->worker, port->parked[i]);
		ucx.ucp_request_free(port->parked[i]);
	}
	ucx.ucp_worker_destroy(port->worker);
	ucx.ucp_cleanup(port->context);
	free(port->requests);
	free(port->parked);
	free(port->eps);
	free(port);
}

const struct transport ucx_transport = {
	.open = ucx_open,
	.disconnect = ucx_disconnect,
	.close = ucx_close,
	.address = ucx_address,
	.connect = ucx_connect,
	.memory_open = ucx_memory_open,
	.memory_import = ucx_memory_import,
	.memory_close = ucx_memory_close,
	.progress = ucx_progress,
	.send = ucx_send,
	.recv = ucx_recv,
	.wait = ucx_wait,
	.park = ucx_park,
	.put = ucx_put,
	.get = ucx_get,
	.fetch_add = ucx_fetch_add,
};
