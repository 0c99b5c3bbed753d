/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A region is registered when it is first needed, and until it closes. */
#include "device/alias.h"
#include "engine/rdma/rdma.h"
#include "util/log.h"

/* Below this, copying host memory is quicker than pinning it. */
#define PIN_MIN (64 * NPU_KIB)
/* The next piece is pinned while this one is on the wire. */
#define PIN_PIECE NPU_MIB

/* Several pins, as closing must stop peers at once but not our own moves. */
struct region {
	struct rdma_pin *exposed; /* with the region's rights */
	struct rdma_pin *readable; /* for messages, if those lack reading */
	struct rdma_pin *own;
	struct rdma_pin *borrowed; /* a temporary region's, from its parent */
	bool cannot_pin;
	bool has_given_rkey; /* that a peer keeps, unlike a message's */
};

static pthread_mutex_t *lock_of(struct rdma_engine *engine,
				const struct npu_local *local)
{
	return &engine->region_locks[(uintptr_t) local % RDMA_REGION_LOCKS]
			.mutex;
}

/* With the region's lock. NULL if memory is short. */
static struct region *region_of(struct rdma_engine *engine,
				struct npu_local *local)
{
	void **state = &RDMA_STATE(&engine->base, local);

	if (!*state)
		*state = calloc(1, sizeof(struct region));
	return *state;
}

struct rdma_pin *npu_rdma_pin(struct rdma_context *context,
			      const struct npu_local *local,
			      struct npu_fault *fault)
{
	struct rdma_pin *pin = calloc(1, sizeof(*pin));

	if (!pin) {
		npu_fault_set(fault, -FI_ENOMEM, "out of memory");
		return NULL;
	}
	if (context->driver->reg(context->port, local, &pin->mr, fault)) {
		free(pin);
		return NULL;
	}
	pin->context = context;
	atomic_init(&pin->users, 1);
	return pin;
}

/* The host's port logs its own failures. */
static struct rdma_pin *try_to_pin(struct rdma_context *context, void *addr,
				   size_t len, uint64_t access,
				   struct npu_fault *fault)
{
	const struct npu_local range = {
		.addr = addr, .len = len, .access = access};
	struct rdma_pin *pin = npu_rdma_pin(context, &range, fault);

	if (!pin && context->device)
		NPU_FALLBACK(no_rkey, FI_LOG_MR,
			     "%s cannot register %zu bytes, which may be "
			     "staged through the host: %s\n",
			     rdma_name(context), len, fault->text);
	return pin;
}

/* An NPU's port knows host memory by its alias on the device. */
static struct rdma_pin *pin_alias(struct rdma_context *context,
				  const struct npu_local *local,
				  uint64_t access, struct npu_fault *fault)
{
	struct npu_local range = {
		.len = local->len, .access = access, .is_alias = true};
	struct rdma_pin *pin = NULL;

	if (!npu_alias_get(context->device, local->addr, local->len,
			   local->may_move, &range.addr, fault))
		pin = npu_rdma_pin(context, &range, fault);
	if (pin) {
		pin->alias = range.addr;
		pin->alias_len = range.len;
		return pin;
	}
	if (range.addr)
		npu_alias_put(context->device, range.addr, range.len);
	NPU_FALLBACK(no_port_alias, FI_LOG_MR,
		     "%s cannot reach the host memory at %p, so peers' devices "
		     "need our progress: %s\n",
		     rdma_name(context), (void *) local->addr, fault->text);
	return NULL;
}

/* An exposed pin's registration has ended already, in withdraw. */
void npu_rdma_pin_put(struct rdma_pin *pin)
{
	if (!pin || --pin->users)
		return;
	if (!pin->serial.key)
		pin->context->driver->dereg(pin->context->port, &pin->mr,
					    false);
	npu_free_counted(pin);
}

bool npu_rdma_is_outdated(const struct rdma_pin *pin)
{
	return pin && pin->context->driver->is_outdated &&
	       pin->context->driver->is_outdated(&pin->mr);
}

static void drop_own(struct region *region)
{
	if (region->own)
		region->own->region = NULL;
	npu_rdma_pin_put(region->own);
	region->own = NULL;
}

static struct rdma_pin *pin_region(struct rdma_context *context,
				   struct npu_local *local)
{
	struct npu_fault fault;
	struct region *region;

	npu_guard(lock_of(context->engine, local));
	region = region_of(context->engine, local);
	if (!region)
		return NULL;
	if (npu_rdma_is_outdated(region->own))
		drop_own(region);
	if (!region->own && !region->cannot_pin) {
		region->own = try_to_pin(context, local->addr, local->len,
					 FI_READ | FI_WRITE, &fault);
		region->cannot_pin = !region->own;
	}
	if (region->own) {
		region->own->region = local;
		region->own->users++;
	}
	return region->own;
}

/*
 * Work completes in order, so the newest can hold a pin for all before it. A
 * stream of moves from one region thus writes nothing that workers share.
 */
static struct rdma_pin *take_over_pin(struct rdma_conn *conn,
				      const struct npu_local *region)
{
	struct rdma_work *last =
		container_of(conn->works.prev, struct rdma_work, entry);

	if (!conn->count || !last->holds_pin || last->pin->region != region ||
	    npu_rdma_is_outdated(last->pin))
		return NULL;
	last->holds_pin = false;
	return last->pin;
}

bool npu_rdma_pin_buffer(struct rdma_conn *conn, const struct npu_move *move,
			 struct rdma_work *work)
{
	struct rdma_context *context = conn->context;
	struct npu_fault fault;

	if (move->region)
		work->pin = take_over_pin(conn, move->region) ?:
				    pin_region(context, move->region);
	if (!work->pin && (context->device || move->len >= PIN_MIN)) {
		if (!context->device)
			work->wr.len =
				(uint32_t) npu_min(work->wr.len, PIN_PIECE);
		work->pin = try_to_pin(context, move->buf, work->wr.len,
				       move->kind == NPU_MOVE_GET ? FI_READ :
								    FI_WRITE,
				       &fault);
	}
	work->holds_pin = work->pin;
	return work->pin;
}

bool npu_rdma_is_exposed(struct rdma_engine *engine, uint32_t serial)
{
	npu_guard(&engine->exposed_lock);
	return npu_hash_find(&engine->exposed, serial);
}

/* Makes the pin's rkeys fail at once, even those of messages that borrow it. */
static void withdraw(struct rdma_pin **exposed, bool is_stale)
{
	struct rdma_pin *pin = *exposed;
	struct rdma_engine *engine;

	if (!pin)
		return;
	engine = pin->context->engine;
	pthread_mutex_lock(&engine->exposed_lock);
	npu_hash_remove(&engine->exposed, &pin->serial);
	pthread_mutex_unlock(&engine->exposed_lock);
	engine->driver->dereg(pin->context->port, &pin->mr,
			      is_stale || pin->users > 1);
	if (pin->alias)
		npu_alias_put(pin->context->device, pin->alias, pin->alias_len);
	npu_rdma_pin_put(pin);
	*exposed = NULL;
}

/* With the region's lock. Registers *exposed unless it is there already. */
static int make_rkey(struct rdma_context *context,
		     const struct npu_local *local, uint64_t access,
		     struct rdma_pin **exposed, struct rdma_rkey *rkey)
{
	struct rdma_engine *engine = context->engine;
	struct npu_fault fault;

	if (npu_rdma_is_outdated(*exposed))
		withdraw(exposed, true);
	if (!*exposed) {
		*exposed = context->device && local->memory == NPU_MEM_HOST ?
				   pin_alias(context, local, access, &fault) :
				   try_to_pin(context, local->addr, local->len,
					      access, &fault);
		if (!*exposed)
			return context->device ? -FI_EIO : fault.err;
		npu_guard(&engine->exposed_lock);
		engine->last_serial = engine->last_serial % UINT32_MAX + 1;
		npu_hash_insert(&engine->exposed, &(*exposed)->serial,
				engine->last_serial);
	}
	if (context->port->has_atomics && access & FI_REMOTE_WRITE)
		access |= FI_ATOMIC;
	*rkey = (struct rdma_rkey){.addr = (uintptr_t) (*exposed)->alias,
				   .access = access,
				   .pd = (*exposed)->mr.pd,
				   .port = (*exposed)->context->index,
				   .serial = (uint32_t) (*exposed)->serial.key,
				   .key = (*exposed)->mr.key};
	return 0;
}

/* Serves a message from a pin that lasts as long as the region it lies in. */
static struct rdma_pin *borrow(struct rdma_context *context,
			       struct npu_local *parent, struct rdma_rkey *rkey)
{
	bool is_readable = parent->access & FI_REMOTE_READ;
	struct rdma_pin **exposed;
	struct region *region;

	npu_guard(lock_of(context->engine, parent));
	region = region_of(context->engine, parent);
	if (!region || region->cannot_pin)
		return NULL;
	exposed = is_readable ? &region->exposed : &region->readable;
	region->cannot_pin = make_rkey(
		context, parent, is_readable ? parent->access : FI_REMOTE_READ,
		exposed, rkey);
	if (*exposed)
		(*exposed)->users++;
	return *exposed;
}

/*
 * A failure leaves no new state behind. Device memory never borrows, as other
 * memory may have been mapped at the addresses of a region that is still open.
 */
static int expose(struct rdma_context *context, struct npu_local *local,
		  struct rdma_rkey *rkey)
{
	struct rdma_pin *borrowed =
		local->parent && !context->device ?
			borrow(context, local->parent, rkey) :
			NULL;
	void **state = &RDMA_STATE(&context->engine->base, local);
	struct region *region;
	bool is_new;
	int ret;

	npu_guard(lock_of(context->engine, local));
	is_new = !*state;
	region = region_of(context->engine, local);
	ret = region ? 0 : -FI_ENOMEM;
	if (!region)
		npu_rdma_pin_put(borrowed);
	else if (borrowed)
		region->borrowed = borrowed;
	else
		ret = make_rkey(context, local, local->access, &region->exposed,
				rkey);
	if (!ret) {
		region->has_given_rkey = !local->is_temporary;
	} else if (is_new) {
		*state = NULL;
		free(region);
	}
	return ret;
}

int npu_rdma_expose(struct npu_engine *engine, struct npu_local *local,
		    struct npu_rkey *packed)
{
	bool by_alias = local->memory == NPU_MEM_HOST &&
			engine->ops->memory == NPU_MEM_DEVICE;
	struct rdma_context *context;
	struct rdma_rkey rkey;
	int ret;

	if ((local->memory != engine->ops->memory && !by_alias) ||
	    !local->access || !local->len)
		return -FI_EOPNOTSUPP;
	context = npu_rdma_context(
		engine, by_alias ? npu_alias_device(engine->devices,
						    local->addr, local->len) :
				   local->device);
	/* -FI_ENODEV would rule the port out for devices that we use later. */
	if (!context)
		return by_alias ? -FI_EOPNOTSUPP : -FI_ENODEV;
	ret = expose(context, local, &rkey);
	if (ret)
		return ret;
	if (!by_alias)
		rkey.addr = (uintptr_t) local->addr;
	rdma_pack(packed, &rkey);
	return 0;
}

void npu_rdma_conceal(struct npu_engine *engine, struct npu_local *local)
{
	struct region *region;

	npu_guard(lock_of(rdma_engine_of(engine), local));
	region = RDMA_STATE(engine, local);
	if (!region)
		return;
	RDMA_STATE(engine, local) = NULL;
	withdraw(&region->exposed, region->has_given_rkey);
	withdraw(&region->readable, false);
	drop_own(region);
	npu_rdma_pin_put(region->borrowed);
	free(region);
}

int npu_rdma_import(struct rdma_context *context, const struct rdma_key *key,
		    struct rdma_segment *segment, struct npu_fault *fault)
{
	if (context->driver->import)
		return context->driver->import(context->port, key, segment,
					       fault);
	rdma_unpack(key, &segment->key);
	return 0;
}

int npu_rdma_bind(struct npu_engine_queue *queue, struct npu_remote *remote,
		  const struct npu_rkey *rkey)
{
	struct rdma_context *context =
		npu_rdma_context(queue->engine, remote->device);
	struct rdma_import *import;
	struct npu_fault fault;

	if (!context)
		return -FI_EOPNOTSUPP;
	import = malloc(sizeof(*import));
	if (!import)
		return -FI_ENOMEM;
	*import = (struct rdma_import){.context = context};
	rdma_unpack(rkey, &import->rkey);
	if (npu_rdma_import(context, &import->rkey.key, &import->segment,
			    &fault)) {
		NPU_FALLBACK(no_rkey, FI_LOG_MR,
			     "%s cannot import memory of %s, which is staged "
			     "through the host: %s\n",
			     rdma_name(context),
			     npu_addr_text(&remote->peer->addr).str,
			     fault.text);
		free(import);
		return -FI_EIO;
	}
	RDMA_STATE(queue->engine, remote) = import;
	return 0;
}

void npu_rdma_unbind(struct npu_engine_queue *queue, struct npu_remote *remote)
{
	struct rdma_import *import = RDMA_STATE(queue->engine, remote);
	struct rdma_context *context = import->context;

	if (context->driver->unimport)
		context->driver->unimport(context->port, &import->segment);
	free(import);
	RDMA_STATE(queue->engine, remote) = NULL;
}
