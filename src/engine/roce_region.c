/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A region is pinned when it is first needed, and for as long as it is open. */
#include "engine/roce.h"
#include <stdlib.h>

/* Two registrations, as closing must stop peers at once but not our own moves.
 */
struct region {
	struct npu_pin exposed;
	struct roce_pin *own;
	bool cannot_pin;
};

/* With the lock. */
static struct region *region_of(struct npu_local *local)
{
	if (!local->state[ROCE_SLOT])
		local->state[ROCE_SLOT] = calloc(1, sizeof(struct region));
	return local->state[ROCE_SLOT];
}

struct roce_pin *npu_roce_pin(struct roce *roce, void *addr, size_t len,
			      int access)
{
	struct roce_pin *pin = malloc(sizeof(*pin));

	if (!pin || npu_pin(roce->rdma, addr, len, access, &pin->pin)) {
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
	if (region && !region->own && !region->cannot_pin) {
		region->own = npu_roce_pin(roce, local->addr, local->len,
					   IBV_ACCESS_LOCAL_WRITE);
		region->cannot_pin = !region->own;
	}
	if (region && region->own) {
		pin = region->own;
		pin->users++;
	}
	pthread_mutex_unlock(&roce->regions_lock);
	return pin;
}

static int remote_access(const struct roce *roce, const struct npu_local *local)
{
	int access =
		local->access & FI_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0;

	if (local->access & FI_REMOTE_WRITE)
		access |= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
			  (roce->has_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
	return access;
}

/* With the lock. A failure leaves no state behind. */
static int expose(struct roce *roce, struct npu_local *local,
		  struct roce_token *token)
{
	struct region *region = local->state[ROCE_SLOT];
	int access = remote_access(roce, local);
	struct npu_pin pin;
	int ret;

	if (local->memory != NPU_MEM_HOST || !access)
		return -FI_EOPNOTSUPP;
	if (!region || !region->exposed.mr) {
		ret = npu_pin(roce->rdma, local->addr, local->len, access,
			      &pin);
		if (ret)
			return ret;
		region = region_of(local);
		if (!region) {
			npu_unpin(&pin);
			return -FI_ENOMEM;
		}
		region->exposed = pin;
	}
	*token = (struct roce_token){region->exposed.iova,
				     region->exposed.mr->rkey,
				     (uint32_t) access};
	return 0;
}

int npu_roce_expose(struct npu_engine *engine, struct npu_local *local,
		    struct npu_engine_token *token)
{
	struct roce *roce = roce_of(engine);
	struct roce_token ours;
	int ret;

	pthread_mutex_lock(&roce->regions_lock);
	ret = expose(roce, local, &ours);
	pthread_mutex_unlock(&roce->regions_lock);
	if (!ret)
		memcpy(token, &ours, sizeof(ours));
	return ret;
}

void npu_roce_conceal(struct npu_engine *engine, struct npu_local *local)
{
	struct roce *roce = roce_of(engine);
	struct region *region;

	pthread_mutex_lock(&roce->regions_lock);
	region = local->state[ROCE_SLOT];
	local->state[ROCE_SLOT] = NULL;
	pthread_mutex_unlock(&roce->regions_lock);
	npu_unpin(&region->exposed);
	npu_roce_pin_put(region->own);
	free(region);
}

int npu_roce_bind(struct npu_engine *engine, struct npu_remote *remote,
		  const struct npu_engine_token *token)
{
	struct roce_token *copy = malloc(sizeof(*copy));

	if (!copy)
		return -FI_ENOMEM;
	memcpy(copy, token, sizeof(*copy));
	remote->state[ROCE_SLOT] = copy;
	return 0;
}

void npu_roce_unbind(struct npu_engine *engine, struct npu_remote *remote)
{
	free(remote->state[ROCE_SLOT]);
	remote->state[ROCE_SLOT] = NULL;
}
