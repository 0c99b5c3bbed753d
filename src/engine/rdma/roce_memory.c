/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * NICs soon give out a key again, and hns does so at once. A peer's rkey for a
 * closed region would then reach whatever is next pinned at its addresses. But
 * a key works only through queue pairs of its own protection domain, and a peer
 * uses an rkey only with the domain that the rkey names. So memory is never
 * pinned in a domain in which a peer may hold a stale rkey for it.
 */
#include "engine/rdma/roce.h"

/* Bounds what a domain remembers. After that many, it takes no new pins. */
#define RETIRED_MAX 4096

/* A segment's handle. */
struct roce_mr {
	struct npu_pin pin;
	struct roce_pd *pd; /* NULL for the port's own */
	char *addr;
	size_t len;
};

void npu_roce_pd_put(struct roce_pd *pd)
{
	if (pd && !--pd->users) {
		npu_pd_close(pd->verbs);
		npu_free_counted(pd);
	}
}

struct roce_pd *npu_roce_pd_get(struct roce_port *port, uint64_t id)
{
	struct roce_pd *pd;

	npu_guard(&port->lock);
	npu_list_foreach (pd, &port->pds, entry) {
		if (pd->id == id) {
			pd->users++;
			return pd;
		}
	}
	return NULL;
}

/* It takes no new pins, and goes with its last one. */
static void close_pd(struct roce_pd *pd)
{
	struct npu_range *range;

	pd->is_closed = true;
	while ((range = pd->retired.root)) {
		npu_ranges_remove(&pd->retired, range);
		free(range);
	}
	if (pd->pins)
		return;
	npu_list_remove(&pd->entry);
	pd->is_obsolete = true;
	npu_roce_pd_put(pd);
}

void npu_roce_close_pds(struct roce_port *port)
{
	struct roce_pd *pd;

	npu_list_foreach_safe (pd, &port->pds, entry) {
		if (!pd->pins)
			close_pd(pd);
	}
}

static int add_pd(struct roce_port *port, struct roce_pd **added)
{
	struct roce_pd *pd = *added = calloc(1, sizeof(*pd));
	int ret;

	npu_roce_close_pds(port);
	ret = pd ? npu_pd_open(port->base.nic, &pd->verbs) : -FI_ENOMEM;
	if (ret) {
		free(pd);
		return ret;
	}
	atomic_init(&pd->users, 1);
	pd->id = ++port->pd_count;
	pd->forks = npu_pin_forks();
	npu_list_append(&port->pds, &pd->entry);
	return 0;
}

/* A fork that revokes pins makes all their rkeys stale. */
static int choose_pd(struct roce_port *port, struct roce_mr *mr)
{
	struct roce_pd *pd;

	npu_list_foreach_safe (pd, &port->pds, entry) {
		if (pd->forks != npu_pin_forks()) {
			close_pd(pd);
		} else if (!pd->is_closed &&
			   !npu_ranges_touching(&pd->retired, mr->addr,
						mr->len)) {
			mr->pd = pd;
			return 0;
		}
	}
	return add_pd(port, &mr->pd);
}

/* The lock is held throughout, or a key could come free after the choice. */
static int pin_for_peers(struct roce_port *port, struct roce_mr *mr, int access)
{
	int ret;

	npu_guard(&port->lock);
	for (;;) {
		ret = choose_pd(port, mr);
		if (!ret)
			ret = npu_pin(port->base.nic, mr->pd->verbs, mr->addr,
				      mr->len, access, &mr->pin);
		if (ret || mr->pin.forks == mr->pd->forks)
			break;
		npu_unpin(&mr->pin);
	}
	if (!ret)
		mr->pd->pins++;
	return ret;
}

/* The target may poll memory that peers write, so writes must stay in order. */
static int nic_access(const struct rdma_port *port, uint64_t rights)
{
	int access = rights & FI_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0;

	if (rights & FI_REMOTE_WRITE)
		return access | IBV_ACCESS_LOCAL_WRITE |
		       IBV_ACCESS_REMOTE_WRITE |
		       (port->has_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
	return access |
	       (rights & FI_READ ? NPU_PIN_LOCAL : IBV_ACCESS_RELAXED_ORDERING);
}

int npu_roce_reg(struct rdma_port *base, const struct npu_local *local,
		 struct rdma_mr *registered, struct npu_fault *fault)
{
	struct roce_port *port = roce_port_of(base);
	struct roce_mr *mr = malloc(sizeof(*mr));
	int access = nic_access(base, local->access), ret;

	if (!mr)
		return npu_fail(fault, -FI_ENOMEM, "out of memory");
	*mr = (struct roce_mr){.addr = local->addr, .len = local->len};
	ret = local->access & (FI_REMOTE_READ | FI_REMOTE_WRITE) ?
		      pin_for_peers(port, mr, access) :
		      npu_pin(port->base.nic, port->base.nic->pd, mr->addr,
			      mr->len, access, &mr->pin);
	if (ret) {
		free(mr);
		return npu_fail(fault, ret, "%s", fi_strerror(-ret));
	}
	registered->segment = (struct rdma_segment){mr, mr->pin.lkey};
	registered->pd = mr->pd ? mr->pd->id : 0;
	rdma_pack(&registered->key, &mr->pin.rkey);
	return 0;
}

/* Returns false if the domain cannot remember any more. */
static bool retire(struct roce_pd *pd, const struct roce_mr *mr)
{
	struct npu_range *range = ++pd->retired_count < RETIRED_MAX ?
					  malloc(sizeof(*range)) :
					  NULL;

	if (range)
		npu_ranges_insert(&pd->retired, range, mr->addr, mr->len);
	return range;
}

void npu_roce_dereg(struct rdma_port *base, struct rdma_mr *registered,
		    bool is_stale)
{
	struct roce_mr *mr = registered->segment.handle;
	struct roce_port *port = roce_port_of(base);
	struct roce_pd *pd = mr->pd;

	if (pd)
		pthread_mutex_lock(&port->lock);
	npu_unpin(&mr->pin);
	if (pd) {
		pd->pins--;
		if (pd->is_closed || (is_stale && !retire(pd, mr)))
			close_pd(pd);
		pthread_mutex_unlock(&port->lock);
	}
	free(mr);
}

bool npu_roce_is_outdated(const struct rdma_mr *registered)
{
	const struct roce_mr *mr = registered->segment.handle;

	return npu_pin_is_outdated(&mr->pin);
}
