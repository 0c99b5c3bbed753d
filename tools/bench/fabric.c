/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Any libfabric provider with RDM endpoints as a contestant. */
#include "bench/pair.h"
#include "bench/transport.h"
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_npu.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call, ...) check(#call, call(__VA_ARGS__))

/* Starts an operation that will write a completion, once there is room. */
#define START(ep, call, ...)                                               \
	do {                                                               \
		void *context_ = &(ep)->contexts[(ep)->started++];         \
		while (must_retry(ep, #call, call(__VA_ARGS__, context_))) \
			;                                                  \
	} while (0)

struct fabric_ep {
	struct bench_ep base;
	struct fid_ep *handle;
	struct fid_cq *cq;
	unsigned int started, completed;
	unsigned int retry_polls;
	size_t inject_size;
	/* Elements that one atomic call takes: floats, then doubles. */
	size_t sum_max[2];

	enum ep_role role;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	bool owns_domain;
	bool wants_windows;
	bool registers;
	/* This rank keeps the ordinary memory that it is given, as it is. */
	bool unregistered;

	struct fi_context2 *parked;
	struct fi_context2 contexts[EP_DEPTH];
};

static struct fabric_ep *to_fabric(struct bench_ep *ep)
{
	return container_of(ep, struct fabric_ep, base);
}

static void check(const char *call, ssize_t ret)
{
	if (ret < 0)
		tool_die("%s: %s", call, fi_strerror((int) -ret));
}

static _Noreturn void fail_completion(struct fabric_ep *ep, ssize_t ret)
{
	struct fi_cq_err_entry entry = {0};

	if (ret == -FI_EAVAIL && fi_cq_readerr(ep->cq, &entry, 0) == 1)
		tool_die("an operation failed: %s", fi_strerror(entry.err));
	tool_die("fi_cq_read: %s", fi_strerror((int) -ret));
}

static inline bool poll_cq(struct fabric_ep *ep)
{
	struct fi_cq_tagged_entry entries[EP_DEPTH];
	unsigned int due = ep->started - ep->completed;
	ssize_t ret;

	/* Asking for more than is due would make a provider look further. */
	ret = fi_cq_read(ep->cq, entries, due ? due : 1);
	if (ret > 0) {
		ep->completed += ret;
		return true;
	}
	if (ret && ret != -FI_EAGAIN)
		fail_completion(ep, ret);
	return false;
}

static void make_room(struct fabric_ep *ep, const char *call, ssize_t ret)
{
	if (ret != -FI_EAGAIN)
		check(call, ret);
	if (!poll_cq(ep))
		ep_idle(&ep->base, &ep->retry_polls);
}

static inline bool must_retry(struct fabric_ep *ep, const char *call,
			      ssize_t ret)
{
	if (__builtin_expect(!ret, 1))
		return false;
	make_room(ep, call, ret);
	return true;
}

static inline void drain(struct fabric_ep *ep)
{
	unsigned int polls = 0;

	while (ep->completed != ep->started) {
		if (!poll_cq(ep))
			ep_idle(&ep->base, &polls);
	}
	ep->started = ep->completed = 0;
}

static void fabric_progress(struct bench_ep *ep)
{
	poll_cq(to_fabric(ep));
}

static void fabric_wait(struct bench_ep *ep)
{
	drain(to_fabric(ep));
}

static void fabric_send(struct bench_ep *base, uint64_t peer,
			const struct batch *batch)
{
	struct fabric_ep *ep = to_fabric(base);
	const char *buf = batch->buf;

	for (unsigned int n = batch->count; n; n--, buf += batch->stride) {
		if (batch->len > ep->inject_size) {
			START(ep, fi_tsend, ep->handle, buf, batch->len,
			      batch->desc, peer, batch->tag);
			continue;
		}
		while (must_retry(ep, "fi_tinject",
				  fi_tinject(ep->handle, buf, batch->len, peer,
					     batch->tag)))
			;
	}
}

static void fabric_recv(struct bench_ep *base, const struct batch *batch)
{
	struct fabric_ep *ep = to_fabric(base);
	char *buf = batch->buf;

	for (unsigned int n = batch->count; n; n--, buf += batch->stride)
		START(ep, fi_trecv, ep->handle, buf, batch->len, batch->desc,
		      FI_ADDR_UNSPEC, batch->tag, 0);
}

static void fabric_park(struct bench_ep *base, uint64_t first_tag,
			unsigned int count)
{
	struct fabric_ep *ep = to_fabric(base);
	ssize_t ret;

	ep->parked = tool_calloc(count, sizeof(*ep->parked));
	for (unsigned int i = 0; i < count; i++) {
		ret = fi_trecv(ep->handle, NULL, 0, NULL, FI_ADDR_UNSPEC,
			       first_tag + i, 0, &ep->parked[i]);
		if (ret)
			tool_die("the provider took only %u receives: %s", i,
				 fi_strerror((int) -ret));
	}
}

static void fabric_put(struct bench_ep *base, const struct access *op)
{
	struct fabric_ep *ep = to_fabric(base);
	const struct memory *memory = op->memory;

	START(ep, fi_write, ep->handle, op->buf, op->len, memory->desc,
	      op->peer, memory->peer_addr + op->offset, memory->peer_key);
	drain(ep);
}

static void fabric_get(struct bench_ep *base, const struct access *op)
{
	struct fabric_ep *ep = to_fabric(base);
	const struct memory *memory = op->memory;

	START(ep, fi_read, ep->handle, op->buf, op->len, memory->desc, op->peer,
	      memory->peer_addr + op->offset, memory->peer_key);
	drain(ep);
}

static void fabric_fetch_add(struct bench_ep *base, const struct access *op)
{
	struct fabric_ep *ep = to_fabric(base);
	const struct memory *memory = op->memory;

	START(ep, fi_fetch_atomic, ep->handle, op->buf, 1, memory->desc,
	      op->buf + sizeof(uint64_t), memory->desc, op->peer,
	      memory->peer_addr + op->offset, memory->peer_key, FI_UINT64,
	      FI_SUM);
	drain(ep);
}

/* A vector too long for one call goes in pieces that are in flight together. */
static void fabric_sum(struct bench_ep *base, const struct access *op,
		       size_t width)
{
	struct fabric_ep *ep = to_fabric(base);
	const struct memory *memory = op->memory;
	bool wide = width == sizeof(double);
	size_t count;

	for (size_t done = 0; done < op->len; done += count * width) {
		count = (op->len - done) / width;
		if (count > ep->sum_max[wide])
			count = ep->sum_max[wide];
		START(ep, fi_atomic, ep->handle, op->buf + done, count,
		      memory->desc, op->peer,
		      memory->peer_addr + op->offset + done, memory->peer_key,
		      wide ? FI_DOUBLE : FI_FLOAT, FI_SUM);
		if (ep->started == BENCH_WINDOW)
			drain(ep);
	}
	drain(ep);
}

static struct fi_npu_ops_domain *allocator(struct fabric_ep *ep)
{
	void *ops;

	if (fi_open_ops(&ep->domain->fid, FI_NPU_DOMAIN_OPS, 0, &ops, NULL))
		return NULL;
	return ops;
}

static void register_memory(struct fabric_ep *ep, struct memory *memory,
			    struct blob *key)
{
	uint64_t access = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	bool by_address = ep->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
	static uint64_t next_key;
	struct fid_mr *mr;

	if (ep->role == ROLE_MESSAGES)
		access = FI_SEND | FI_RECV;
	CHECK(fi_mr_reg, ep->domain, memory->buf, memory->len, access, 0,
	      ++next_key, 0, &mr, NULL);
	memory->handle = mr;
	memory->desc = fi_mr_desc(mr);
	key->data[0] = by_address ? (uintptr_t) memory->buf : 0;
	key->data[1] = fi_mr_key(mr);
}

static void open_window(struct fabric_ep *ep, struct fi_npu_ops_domain *npu,
			struct memory *memory, struct blob *key)
{
	fi_addr_t group[2];
	struct fi_npu_window_attr attr = {.size = sizeof(attr),
					  .group = group,
					  .count = 2,
					  .len = memory->len};
	struct fi_npu_window *window;
	struct blob own;

	ep->base.ops->address(&ep->base, &own);
	group[pair_rank] = ep->base.ops->connect(&ep->base, &own);
	group[!pair_rank] = 0; /* it was inserted first */
	CHECK(npu->window_open, ep->handle, &attr, -1, &window);
	memory->window = window;
	memory->buf = window->bases[window->rank];
	memory->desc = window->desc;
	key->data[0] = 0;
	key->data[1] = window->key;
}

static void allocate_on_device(struct fabric_ep *ep,
			       struct fi_npu_ops_domain *npu,
			       struct memory *memory)
{
	void *buf;
	int ret = npu->mem_alloc(ep->domain, memory->len, FI_NPU_MEM_DEVICE,
				 &buf);

	if (ret)
		tool_die("+device got no device memory (%s); ASCEND_HOME_PATH "
			 "must name CANN or the emulator",
			 fi_strerror(-ret));
	memory->buf = buf;
	memory->allocated = true;
}

static void fabric_memory_open(struct bench_ep *base, struct memory *memory,
			       bool heap, struct blob *key)
{
	struct fabric_ep *ep = to_fabric(base);
	struct fi_npu_ops_domain *npu = heap ? allocator(ep) : NULL;
	void *buf;

	if (npu && memory->on_device) {
		allocate_on_device(ep, npu, memory);
		register_memory(ep, memory, key);
		return;
	}
	if (ep->unregistered)
		return;
	if (npu && ep->wants_windows) {
		open_window(ep, npu, memory, key);
		return;
	}
	if (npu) {
		CHECK(npu->mem_alloc, ep->domain, memory->len, 0, &buf);
		memory->buf = buf;
		memory->allocated = true;
	}
	if (ep->registers)
		register_memory(ep, memory, key);
}

static void fabric_memory_import(struct bench_ep *ep, struct memory *memory,
				 uint64_t peer, const struct blob *key)
{
	memory->peer_addr = key->data[0];
	memory->peer_key = key->data[1];
}

static void fabric_memory_close(struct bench_ep *base, struct memory *memory)
{
	struct fabric_ep *ep = to_fabric(base);
	struct fi_npu_ops_domain *npu = allocator(ep);
	struct fid_mr *mr = memory->handle;

	if (mr)
		CHECK(fi_close, &mr->fid);
	if (npu && memory->window)
		CHECK(npu->window_close, memory->window, -1);
	if (npu && memory->allocated)
		CHECK(npu->mem_free, ep->domain, memory->buf);
}

static void fabric_address(struct bench_ep *ep, struct blob *address)
{
	address->len = sizeof(address->data);
	CHECK(fi_getname, &to_fabric(ep)->handle->fid, address->data,
	      &address->len);
}

static uint64_t fabric_connect(struct bench_ep *ep, const struct blob *address)
{
	fi_addr_t peer;

	if (fi_av_insert(to_fabric(ep)->av, address->data, 1, &peer, 0, NULL) !=
	    1)
		tool_die("fi_av_insert refused the peer's address");
	return peer;
}

/* Loopback before other interfaces, then the provider itself before a utility
 * provider over it. */
static int merit(const struct fi_info *info, const char *provider)
{
	const char *domain = info->domain_attr->name;

	return 2 * (domain && !strcmp(domain, "lo")) +
	       !strcmp(info->fabric_attr->prov_name, provider);
}

static struct fi_info *choose_info(struct fi_info *list, const char *provider)
{
	struct fi_info *best = list;

	for (struct fi_info *info = list; info; info = info->next) {
		if (merit(info, provider) > merit(best, provider))
			best = info;
	}
	return best;
}

static enum fi_threading threading_for(const struct ep_settings *settings)
{
	if (settings->thread_safe)
		return FI_THREAD_SAFE;
	return settings->threaded ? FI_THREAD_COMPLETION : FI_THREAD_DOMAIN;
}

static struct fi_info *find_info(const struct ep_settings *settings,
				 uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo(), *list, *info = NULL;

	if (!hints)
		tool_die("out of memory");
	hints->caps = caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = tool_format("%s", settings->provider);
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR |
				      FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (settings->unregistered)
		hints->domain_attr->mr_mode &= ~FI_MR_LOCAL;
	hints->domain_attr->threading = threading_for(settings);
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	if (caps & FI_TAGGED)
		hints->tx_attr->msg_order = hints->rx_attr->msg_order =
			FI_ORDER_SAS;
	if (settings->delivery || caps & FI_RMA)
		hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;

	if (!fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &list)) {
		info = fi_dupinfo(choose_info(list, settings->provider));
		fi_freeinfo(list);
	}
	if (info)
		info->tx_attr->op_flags |= hints->tx_attr->op_flags;
	fi_freeinfo(hints);
	return info;
}

static struct fi_info *find_role(const struct ep_settings *settings,
				 enum ep_role role)
{
	struct fi_info *info;

	if (role == ROLE_MESSAGES)
		return find_info(settings, FI_TAGGED);
	info = find_info(settings, FI_RMA | FI_ATOMIC);
	return info ? info : find_info(settings, FI_RMA);
}

static void open_domain(struct fabric_ep *ep)
{
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};

	CHECK(fi_fabric, ep->info->fabric_attr, &ep->fabric, NULL);
	CHECK(fi_domain, ep->fabric, ep->info, &ep->domain, NULL);
	CHECK(fi_av_open, ep->domain, &av_attr, &ep->av, NULL);
	ep->owns_domain = true;
}

static void open_endpoint(struct fabric_ep *ep, struct bench_ep *owner)
{
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED};

	if (owner) {
		ep->domain = to_fabric(owner)->domain;
		ep->av = to_fabric(owner)->av;
	} else {
		open_domain(ep);
	}
	CHECK(fi_cq_open, ep->domain, &cq_attr, &ep->cq, NULL);
	CHECK(fi_endpoint, ep->domain, ep->info, &ep->handle, NULL);
	CHECK(fi_ep_bind, ep->handle, &ep->av->fid, 0);
	CHECK(fi_ep_bind, ep->handle, &ep->cq->fid, FI_TRANSMIT | FI_RECV);
	CHECK(fi_enable, ep->handle);
}

static unsigned int find_features(struct fabric_ep *ep)
{
	unsigned int features = EP_RMA;
	size_t count;

	if (ep->role == ROLE_MESSAGES)
		return EP_TAGGED;
	if (!(ep->info->caps & FI_ATOMIC))
		return features;
	if (!fi_fetch_atomicvalid(ep->handle, FI_UINT64, FI_SUM, &count))
		features |= EP_FETCH_ADD;
	if (!fi_atomicvalid(ep->handle, FI_FLOAT, FI_SUM, &ep->sum_max[0]) &&
	    !fi_atomicvalid(ep->handle, FI_DOUBLE, FI_SUM, &ep->sum_max[1]))
		features |= EP_VECTOR_SUM;
	return features;
}

static struct bench_ep *fabric_open(const struct ep_settings *settings,
				    enum ep_role role, struct bench_ep *owner,
				    const char **why)
{
	struct fi_info *info = find_role(settings, role);
	struct fabric_ep *ep;

	if (!info) {
		*why = "libfabric has no such provider with RDM endpoints and "
		       "these settings (FI_LOG_LEVEL=info tells more)";
		return NULL;
	}
	ep = tool_alloc_aligned(BENCH_APART, sizeof(*ep));
	ep->info = info;
	ep->role = role;
	ep->wants_windows = settings->window;
	ep->registers = settings->registers || role == ROLE_ONE_SIDED ||
			info->domain_attr->mr_mode & FI_MR_LOCAL;
	/* Rank 1 is the target of every one-sided operation. */
	ep->unregistered = settings->unregistered &&
			   (role == ROLE_MESSAGES || pair_rank == 0);
	/* An injected send has no completion to tell of its delivery. */
	ep->inject_size = settings->delivery ? 0 : info->tx_attr->inject_size;
	open_endpoint(ep, owner);
	ep->base.ops = &fabric_transport;
	ep->base.features = find_features(ep);
	snprintf(ep->base.library, sizeof(ep->base.library),
		 "%s on libfabric %u.%u", info->fabric_attr->prov_name,
		 FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
	return &ep->base;
}

static void fabric_close(struct bench_ep *base)
{
	struct fabric_ep *ep = to_fabric(base);

	CHECK(fi_close, &ep->handle->fid);
	CHECK(fi_close, &ep->cq->fid);
	if (ep->owns_domain) {
		CHECK(fi_close, &ep->av->fid);
		CHECK(fi_close, &ep->domain->fid);
		CHECK(fi_close, &ep->fabric->fid);
	}
	fi_freeinfo(ep->info);
	free(ep->parked);
	free(ep);
}

const struct transport fabric_transport = {
	.open = fabric_open,
	.close = fabric_close,
	.address = fabric_address,
	.connect = fabric_connect,
	.memory_open = fabric_memory_open,
	.memory_import = fabric_memory_import,
	.memory_close = fabric_memory_close,
	.progress = fabric_progress,
	.send = fabric_send,
	.recv = fabric_recv,
	.wait = fabric_wait,
	.park = fabric_park,
	.put = fabric_put,
	.get = fabric_get,
	.fetch_add = fabric_fetch_add,
	.sum = fabric_sum,
};
