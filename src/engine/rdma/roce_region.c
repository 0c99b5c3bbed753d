/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A region is pinned when it is first needed, and for as long as it is open. */
#include "engine/rdma/roce.h"
#include <stdlib.h>

/* A pin that peers can use. */
struct exposure {
	struct npu_pin pin;
	struct roce_pd *pd; /* NULL while there is no pin */
};

/* Several pins, as closing must stop peers at once but not our own moves. */
struct region {
	struct exposure exposed; /* with the region's rights */
	struct exposure lent; /* for messages, if those rights lack reading */
	struct roce_pin *own;
	bool cannot_pin;
	bool has_given_rkey; /* other than for a loan */
	unsigned int users; /* its memory's state slot, and loans */
	struct region *lender; /* of a loan that has no pin of its own */
};

/* With the lock, as are the other static functions. */
static struct region *region_of(struct npu_local *local)
{
	struct region *region = local->state[ROCE_SLOT];

	if (!region && (region = calloc(1, sizeof(*region))))
		region->users = 1;
	return local->state[ROCE_SLOT] = region;
}

static void region_put(struct region *region)
{
	if (region && !--region->users)
		npu_free_counted(region);
}

struct roce_pin *npu_roce_pin(struct roce *roce, void *addr, size_t len,
			      int access)
{
	struct roce_pin *pin = malloc(sizeof(*pin));

	if (!pin ||
	    npu_pin(roce->rdma, roce->rdma->pd, addr, len, access, &pin->pin)) {
		free(pin);
		return NULL;
	}
	atomic_init(&pin->users, 1);
	return pin;
}

void npu_roce_pin_put(struct roce_pin *pin)
{
	if (pin && !--pin->users) {
		npu_unpin(&pin->pin);
		free(pin);
	}
}

struct roce_pin *npu_roce_pin_region(struct roce *roce, struct npu_local *local)
{
	struct roce_pin *pin = NULL;
	struct region *region;

	pthread_mutex_lock(&roce->regions_lock);
	region = region_of(local);
	if (region && region->own && npu_pin_is_outdated(&region->own->pin)) {
		npu_roce_pin_put(region->own);
		region->own = NULL;
	}
	if (region && !region->own && !region->cannot_pin) {
		region->own = npu_roce_pin(roce, local->addr, local->len,
					   NPU_PIN_LOCAL);
		region->cannot_pin = !region->own;
	}
	if (region && region->own) {
		pin = region->own;
		pin->users++;
	}
	pthread_mutex_unlock(&roce->regions_lock);
	return pin;
}

/* The target may poll memory that peers write, so writes must stay in order. */
static int nic_access(const struct roce *roce, uint64_t rights)
{
	int access = rights & FI_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0;

	if (!(rights & FI_REMOTE_WRITE))
		return access | IBV_ACCESS_RELAXED_ORDERING;
	return access | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
	       (roce->has_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static void withdraw(struct exposure *exposure, const struct npu_local *local,
		     bool may_be_held)
{
	if (exposure->pd)
		npu_roce_pd_unpin(exposure->pd, local, &exposure->pin,
				  may_be_held);
	exposure->pd = NULL;
}

static int make_rkey(struct roce *roce, const struct npu_local *local,
		     uint64_t rights, struct exposure *exposure,
		     struct roce_rkey *rkey)
{
	int access = nic_access(roce, rights), ret;

	if (npu_pin_is_outdated(&exposure->pin))
		withdraw(exposure, local, true);
	ret = exposure->pd ? 0 :
			     npu_roce_pd_pin(roce, local, access,
					     &exposure->pin, &exposure->pd);
	if (!ret)
		*rkey = (struct roce_rkey){(uintptr_t) local->addr,
					   exposure->pd->id, exposure->pin.rkey,
					   (uint32_t) access};
	return ret;
}

/* Serves a loan from a pin that lasts as long as the region that holds it. */
static bool borrow(struct roce *roce, const struct npu_local *loan,
		   struct region *borrower, struct roce_rkey *rkey)
{
	struct npu_local *local = loan->parent;
	struct region *lender = local ? region_of(local) : NULL;
	bool is_readable = local && local->access & FI_REMOTE_READ;

	if (!lender || lender->cannot_pin)
		return false;
	if (make_rkey(roce, local, is_readable ? local->access : FI_REMOTE_READ,
		      is_readable ? &lender->exposed : &lender->lent, rkey)) {
		lender->cannot_pin = true;
		return false;
	}
	rkey->addr = (uintptr_t) loan->addr;
	borrower->lender = lender;
	lender->users++;
	return true;
}

/* A failure leaves no new state behind. */
static int expose(struct roce *roce, struct npu_local *local,
		  struct roce_rkey *rkey)
{
	bool is_new = !local->state[ROCE_SLOT];
	struct region *region;
	int ret;

	if (local->memory != NPU_MEM_HOST || !local->access || !local->len)
		return -FI_EOPNOTSUPP;
	region = region_of(local);
	if (!region)
		return -FI_ENOMEM;
	if (borrow(roce, local, region, rkey))
		return 0;
	ret = make_rkey(roce, local, local->access, &region->exposed, rkey);
	if (!ret) {
		region->has_given_rkey = !local->is_temporary;
	} else if (is_new) {
		local->state[ROCE_SLOT] = NULL;
		free(region);
	}
	return ret;
}

int npu_roce_expose(struct npu_engine *engine, struct npu_local *local,
		    struct npu_rkey *rkey)
{
	struct roce *roce = roce_of(engine);
	struct roce_rkey ours;
	int ret;

	pthread_mutex_lock(&roce->regions_lock);
	ret = expose(roce, local, &ours);
	pthread_mutex_unlock(&roce->regions_lock);
	if (!ret)
		memcpy(rkey, &ours, sizeof(ours));
	return ret;
}

void npu_roce_conceal(struct npu_engine *engine, struct npu_local *local)
{
	struct roce *roce = roce_of(engine);
	struct region *region;
	bool is_lent;

	pthread_mutex_lock(&roce->regions_lock);
	region = local->state[ROCE_SLOT];
	local->state[ROCE_SLOT] = NULL;
	is_lent = region->users > 1;
	withdraw(&region->exposed, local, is_lent || region->has_given_rkey);
	withdraw(&region->lent, local, is_lent);
	npu_roce_pin_put(region->own);
	region_put(region->lender);
	region_put(region);
	pthread_mutex_unlock(&roce->regions_lock);
}

int npu_roce_bind(struct npu_engine_queue *queue, struct npu_remote *remote,
		  const struct npu_rkey *rkey)
{
	struct roce_rkey *copy = malloc(sizeof(*copy));

	if (!copy)
		return -FI_ENOMEM;
	memcpy(copy, rkey, sizeof(*copy));
	remote->state[ROCE_SLOT] = copy;
	return 0;
}

void npu_roce_unbind(struct npu_engine_queue *queue, struct npu_remote *remote)
{
	free(remote->state[ROCE_SLOT]);
	remote->state[ROCE_SLOT] = NULL;
}
