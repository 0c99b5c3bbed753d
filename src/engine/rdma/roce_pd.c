/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * NICs soon give out a key again, and hns does so at once. A peer's rkey for a
 * closed region would then reach whatever is next pinned at its addresses. But
 * a key works only through queue pairs of its own protection domain, and a peer
 * uses an rkey only with the domain that the rkey names. So memory is never
 * pinned in a domain in which a peer may hold a stale rkey for it.
 */
#include "engine/rdma/roce.h"
#include <stdlib.h>

/* Bounds what a domain remembers. After that many, it takes no new pins. */
#define RETIRED_MAX 4096

static void close_pd(struct roce_pd *pd)
{
	struct npu_range *range;

	pd->is_closed = true;
	while ((range = pd->retired.root)) {
		npu_ranges_remove(&pd->retired, range);
		free(range);
	}
}

void npu_roce_pd_free(struct roce_pd *pd)
{
	close_pd(pd);
	npu_pd_close(pd->verbs);
	npu_list_remove(&pd->entry);
	free(pd);
}

/* The service thread frees the empty ones, with their queue pairs. */
static int add_pd(struct roce *roce, struct roce_pd **added)
{
	struct roce_pd *pd;
	int ret;

	npu_list_foreach (pd, &roce->pds, entry) {
		if (!pd->users)
			close_pd(pd);
	}
	pd = *added = calloc(1, sizeof(*pd));
	ret = pd ? npu_pd_open(roce->rdma, &pd->verbs) : -FI_ENOMEM;
	if (ret) {
		free(pd);
		return ret;
	}
	pd->id = ++roce->pd_count;
	pd->forks = npu_pin_forks();
	npu_list_append(&roce->pds, &pd->entry);
	return 0;
}

/* A fork that revokes pins makes all their rkeys stale. */
static int choose_pd(struct roce *roce, const struct npu_local *local,
		     struct roce_pd **chosen)
{
	struct roce_pd *pd;

	npu_list_foreach (pd, &roce->pds, entry) {
		if (pd->forks != npu_pin_forks())
			close_pd(pd);
		if (!pd->is_closed &&
		    !npu_ranges_touching(&pd->retired, local->addr,
					 local->len)) {
			*chosen = pd;
			return 0;
		}
	}
	return add_pd(roce, chosen);
}

int npu_roce_pd_pin(struct roce *roce, const struct npu_local *local,
		    int access, struct npu_pin *pin, struct roce_pd **pinned_in)
{
	struct roce_pd *pd;
	int ret;

	for (;;) {
		ret = choose_pd(roce, local, &pd);
		if (!ret)
			ret = npu_pin(roce->rdma, pd->verbs, local->addr,
				      local->len, access, pin);
		if (ret)
			return ret;
		if (pin->forks == pd->forks)
			break;
		npu_unpin(pin);
	}
	pd->users++;
	*pinned_in = pd;
	return 0;
}

void npu_roce_pd_unpin(struct roce_pd *pd, const struct npu_local *local,
		       struct npu_pin *pin, bool may_be_held)
{
	struct npu_range *range;

	npu_unpin(pin);
	pd->users--;
	if (!may_be_held || pd->is_closed)
		return;
	range = ++pd->retired_count < RETIRED_MAX ? malloc(sizeof(*range)) :
						    NULL;
	if (range)
		npu_ranges_insert(&pd->retired, range, local->addr, local->len);
	else
		close_pd(pd);
}
