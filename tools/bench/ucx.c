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

struct ucx_ep {
	struct bench_ep base;
	ucp_worker_h worker;
	unsigned int started, completed;
	/* Requests live in our memory, which spares UCX its pool. */
	char *requests;
	size_t request_size;
	ucp_request_param_t send_param, recv_param, atomic_param;

	enum ep_role role;
	ucp_context_h context;
	bool owns_context;
	/* A peer is an index into these. */
	ucp_ep_h *peers;
	unsigned int peer_count;
	void **parked;
	unsigned int parked_count;
};

static struct ucx_ep *to_ucx(struct bench_ep *ep)
{
	return container_of(ep, struct ucx_ep, base);
}

static void check(const char *call, ucs_status_t status)
{
	if (status != UCS_OK)
		tool_die("%s: %s", call, ucx.ucs_status_string(status));
}

static void on_done(void *request, ucs_status_t status, void *ep)
{
	check("an operation failed", status);
	((struct ucx_ep *) ep)->completed++;
}

static void on_received(void *request, ucs_status_t status,
			const ucp_tag_recv_info_t *info, void *ep)
{
	on_done(request, status, ep);
}

/* UCX keeps its part of a request below the address that it is given. */
static inline const ucp_request_param_t *
with_request(struct ucx_ep *ep, ucp_request_param_t *param)
{
	param->request = ep->requests + (ep->started + 1) * ep->request_size;
	return param;
}

static inline void track(struct ucx_ep *ep, ucs_status_ptr_t request)
{
	if (UCS_PTR_IS_ERR(request))
		check("cannot start an operation", UCS_PTR_STATUS(request));
	ep->started += request != NULL;
}

static inline void drain(struct ucx_ep *ep)
{
	unsigned int polls = 0;

	while (ep->completed != ep->started) {
		if (!ucx.ucp_worker_progress(ep->worker))
			ep_idle(&ep->base, &polls);
	}
	ep->started = ep->completed = 0;
}

static void ucx_progress(struct bench_ep *ep)
{
	ucx.ucp_worker_progress(to_ucx(ep)->worker);
}

static void ucx_wait(struct bench_ep *ep)
{
	drain(to_ucx(ep));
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

static void ucx_send(struct bench_ep *base, uint64_t peer,
		     const struct batch *batch)
{
	struct ucx_ep *ep = to_ucx(base);
	ucp_request_param_t *param = &ep->send_param;
	ucp_ep_h peer_ep = ep->peers[peer];
	const char *buf = batch->buf;

	/* Selects the protocols for bandwidth, as ucx_perftest does. */
	set_flag(param, UCP_OP_ATTR_FLAG_MULTI_SEND, batch->count > 1);
	set_handle(param, batch->desc);
	for (unsigned int n = batch->count; n; n--, buf += batch->stride)
		track(ep,
		      ucx.ucp_tag_send_nbx(peer_ep, buf, batch->len, batch->tag,
					   with_request(ep, param)));
}

static void ucx_recv(struct bench_ep *base, const struct batch *batch)
{
	struct ucx_ep *ep = to_ucx(base);
	ucp_request_param_t *param = &ep->recv_param;
	char *buf = batch->buf;

	set_handle(param, batch->desc);
	for (unsigned int n = batch->count; n; n--, buf += batch->stride)
		track(ep, ucx.ucp_tag_recv_nbx(ep->worker, buf, batch->len,
					       batch->tag, UINT64_MAX,
					       with_request(ep, param)));
}

static void ucx_park(struct bench_ep *base, uint64_t first_tag,
		     unsigned int count)
{
	struct ucx_ep *ep = to_ucx(base);
	ucp_request_param_t param = {0};

	ep->parked = tool_calloc(count, sizeof(*ep->parked));
	ep->parked_count = count;
	for (unsigned int i = 0; i < count; i++) {
		ep->parked[i] = ucx.ucp_tag_recv_nbx(
			ep->worker, NULL, 0, first_tag + i, UINT64_MAX, &param);
		if (!UCS_PTR_IS_PTR(ep->parked[i]))
			tool_die("UCX took only %u receives", i);
	}
}

static ucp_rkey_h rkey_of(const struct memory *memory)
{
	return (ucp_rkey_h) (uintptr_t) memory->peer_key;
}

static void ucx_put(struct bench_ep *base, const struct access *op)
{
	struct ucx_ep *ep = to_ucx(base);
	ucp_request_param_t *param = &ep->send_param;
	ucp_ep_h peer_ep = ep->peers[op->peer];

	track(ep,
	      ucx.ucp_put_nbx(peer_ep, op->buf, op->len,
			      op->memory->peer_addr + op->offset,
			      rkey_of(op->memory), with_request(ep, param)));
	track(ep,
	      ucx.ucp_worker_flush_nbx(ep->worker, with_request(ep, param)));
	drain(ep);
}

static void ucx_get(struct bench_ep *base, const struct access *op)
{
	struct ucx_ep *ep = to_ucx(base);

	track(ep, ucx.ucp_get_nbx(ep->peers[op->peer], op->buf, op->len,
				  op->memory->peer_addr + op->offset,
				  rkey_of(op->memory),
				  with_request(ep, &ep->send_param)));
	drain(ep);
}

static void ucx_fetch_add(struct bench_ep *base, const struct access *op)
{
	struct ucx_ep *ep = to_ucx(base);
	ucp_request_param_t *param = &ep->atomic_param;

	param->reply_buffer = op->buf + sizeof(uint64_t);
	track(ep, ucx.ucp_atomic_op_nbx(
			  ep->peers[op->peer], UCP_ATOMIC_OP_ADD, op->buf, 1,
			  op->memory->peer_addr + op->offset,
			  rkey_of(op->memory), with_request(ep, param)));
	drain(ep);
}

static void fill_blob(struct blob *blob, size_t at, const void *data,
		      size_t len)
{
	if (len > sizeof(blob->data) - at)
		tool_die("a UCX address or key of %zu bytes is too long", len);
	memcpy((char *) blob->data + at, data, len);
	blob->len = at + len;
}

static void pack_key(struct ucx_ep *ep, struct memory *memory, struct blob *key)
{
	void *packed;
	size_t len;

	CHECK(ucp_rkey_pack, ep->context, memory->handle, &packed, &len);
	key->data[0] = (uintptr_t) memory->buf;
	fill_blob(key, sizeof(key->data[0]), packed, len);
	ucx.ucp_rkey_buffer_release(packed);
}

static void ucx_memory_open(struct bench_ep *base, struct memory *memory,
			    bool heap, struct blob *key)
{
	struct ucx_ep *ep = to_ucx(base);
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

	if (!heap && ep->role == ROLE_MESSAGES)
		return;
	CHECK(ucp_mem_map, ep->context, &params, &handle);
	memory->handle = memory->desc = handle;
	if (heap) {
		CHECK(ucp_mem_query, handle, &attr);
		memory->buf = attr.address;
	}
	if (ep->role == ROLE_ONE_SIDED)
		pack_key(ep, memory, key);
}

static void ucx_memory_import(struct bench_ep *ep, struct memory *memory,
			      uint64_t peer, const struct blob *key)
{
	ucp_rkey_h rkey;

	CHECK(ucp_ep_rkey_unpack, to_ucx(ep)->peers[peer], &key->data[1],
	      &rkey);
	memory->peer_addr = key->data[0];
	memory->peer_key = (uintptr_t) rkey;
}

static void ucx_memory_close(struct bench_ep *ep, struct memory *memory)
{
	if (rkey_of(memory))
		ucx.ucp_rkey_destroy(rkey_of(memory));
	if (memory->handle)
		CHECK(ucp_mem_unmap, to_ucx(ep)->context, memory->handle);
}

static void ucx_address(struct bench_ep *base, struct blob *blob)
{
	struct ucx_ep *ep = to_ucx(base);
	ucp_address_t *address;
	size_t len;

	CHECK(ucp_worker_get_address, ep->worker, &address, &len);
	fill_blob(blob, 0, address, len);
	ucx.ucp_worker_release_address(ep->worker, address);
}

static uint64_t ucx_connect(struct bench_ep *base, const struct blob *address)
{
	struct ucx_ep *ep = to_ucx(base);
	ucp_ep_params_t params = {
		.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
		.address = (const ucp_address_t *) address->data,
	};

	ep->peers =
		reallocarray(ep->peers, ep->peer_count + 1, sizeof(*ep->peers));
	if (!ep->peers)
		tool_die("out of memory");
	CHECK(ucp_ep_create, ep->worker, &params, &ep->peers[ep->peer_count]);
	return ep->peer_count++;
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

static void open_context(struct ucx_ep *ep, bool threaded)
{
	ucp_params_t params = {
		.field_mask = UCP_PARAM_FIELD_FEATURES |
			      UCP_PARAM_FIELD_MT_WORKERS_SHARED,
		.mt_workers_shared = threaded,
		.features = ep->role == ROLE_MESSAGES ?
				    UCP_FEATURE_TAG :
				    UCP_FEATURE_RMA | UCP_FEATURE_AMO64,
	};
	ucp_config_t *config;

	CHECK(ucp_config_read, NULL, NULL, &config);
	CHECK(ucp_config_modify, config, "TLS", "sm");
	CHECK(ucp_init_version, UCP_API_MAJOR, UCP_API_MINOR, &params, config,
	      &ep->context);
	ucx.ucp_config_release(config);
	ep->owns_context = true;
}

static void open_worker(struct ucx_ep *ep, const struct ep_settings *settings)
{
	ucp_worker_params_t params = {
		.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
		.thread_mode = UCS_THREAD_MODE_SINGLE,
	};

	if (settings->thread_safe)
		params.thread_mode = UCS_THREAD_MODE_MULTI;
	else if (settings->threaded)
		params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
	CHECK(ucp_worker_create, ep->context, &params, &ep->worker);
}

static void prepare_requests(struct ucx_ep *ep)
{
	ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};

	CHECK(ucp_context_query, ep->context, &attr);
	ep->request_size = (attr.request_size + 63) & ~(size_t) 63;
	ep->requests =
		tool_alloc_aligned(BENCH_APART, EP_DEPTH * ep->request_size);

	ep->send_param = (ucp_request_param_t){
		.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST |
				UCP_OP_ATTR_FIELD_CALLBACK |
				UCP_OP_ATTR_FIELD_USER_DATA,
		.cb.send = on_done,
		.user_data = ep,
	};
	ep->recv_param = ep->atomic_param = ep->send_param;
	ep->recv_param.cb.recv = on_received;
	ep->atomic_param.op_attr_mask |=
		UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
	ep->atomic_param.datatype = ucp_dt_make_contig(sizeof(uint64_t));
}

static struct bench_ep *ucx_open(const struct ep_settings *settings,
				 enum ep_role role, struct bench_ep *owner,
				 const char **why)
{
	struct ucx_ep *ep;

	*why = settings->delivery ? "UCX has no delivery-complete send" :
				    load();
	if (*why)
		return NULL;
	ep = tool_alloc_aligned(BENCH_APART, sizeof(*ep));
	ep->role = role;
	if (owner)
		ep->context = to_ucx(owner)->context;
	else
		open_context(ep, settings->threaded);
	open_worker(ep, settings);
	prepare_requests(ep);
	ep->base.ops = &ucx_transport;
	ep->base.features =
		role == ROLE_MESSAGES ? EP_TAGGED : EP_RMA | EP_FETCH_ADD;
	snprintf(ep->base.library, sizeof(ep->base.library), "UCX %s",
		 ucx.ucp_get_version_string());
	return &ep->base;
}

static void ucx_disconnect(struct bench_ep *base)
{
	struct ucx_ep *ep = to_ucx(base);

	for (unsigned int i = 0; i < ep->peer_count; i++) {
		track(ep,
		      ucx.ucp_ep_close_nbx(ep->peers[i],
					   with_request(ep, &ep->send_param)));
		drain(ep);
	}
}

static void ucx_close(struct bench_ep *base)
{
	struct ucx_ep *ep = to_ucx(base);

	for (unsigned int i = 0; i < ep->parked_count; i++) {
		ucx.ucp_request_cancel(ep->worker, ep->parked[i]);
		ucx.ucp_request_free(ep->parked[i]);
	}
	ucx.ucp_worker_destroy(ep->worker);
	if (ep->owns_context)
		ucx.ucp_cleanup(ep->context);
	free(ep->requests);
	free(ep->parked);
	free(ep->peers);
	free(ep);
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
