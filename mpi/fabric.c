/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "fabric.h"
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <rdma/fi_endpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Allocating on a device is slow, so this much is kept for the next call. */
#define IDLE_BYTES_MAX ((size_t) 256 << 20)

struct scratch {
	struct scratch *next;
	void *addr;
	size_t len;
	int device;
	bool is_idle;
};

struct fabric fabric;
atomic_schar host_gibibytes[GIBIBYTES];

static struct fid_fabric *fid_fabric;
static struct fid_cq *cq;
static struct fid_eq *eq;

static pthread_mutex_t scratch_lock = PTHREAD_MUTEX_INITIALIZER;
static struct scratch *scratches;
static size_t idle_bytes;

/* Linking libfabric would load the system's copy, in place of the MPI's. */
#define LOADED(library, name) ((__typeof__(&(name))) dlsym(library, #name))

static int open_domain(void *library, struct fi_info **info)
{
	struct fi_info *hints = LOADED(library, fi_dupinfo)(NULL);
	int ret;

	if (!hints)
		return -FI_ENOMEM;
	hints->caps = FI_RMA | FI_ATOMIC | FI_COLLECTIVE;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	/* A non-blocking collective must not wait for room. */
	hints->tx_attr->size = INT_MAX;
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	hints->fabric_attr->prov_name = strdup("npu");
	ret = LOADED(library, fi_getinfo)(FI_VERSION(1, 17), NULL, NULL, 0,
					  hints, info);
	LOADED(library, fi_freeinfo)(hints);
	if (!ret)
		ret = LOADED(library, fi_fabric)((*info)->fabric_attr,
						 &fid_fabric, NULL);
	return ret ?: fi_domain(fid_fabric, *info, &fabric.domain, NULL);
}

static int open_endpoint(struct fi_info *info)
{
	struct fi_av_attr av_attr = {0};
	struct fi_cq_attr cq_attr = {0};
	struct fi_npu_ops_domain *npu;
	int ret = fi_eq_open(fid_fabric, &(struct fi_eq_attr){0}, &eq, NULL);

	ret = ret ?: fi_av_open(fabric.domain, &av_attr, &fabric.av, NULL);
	ret = ret ?: fi_cq_open(fabric.domain, &cq_attr, &cq, NULL);
	ret = ret ?: fi_endpoint(fabric.domain, info, &fabric.ep, NULL);
	ret = ret ?: fi_ep_bind(fabric.ep, &fabric.av->fid, 0);
	ret = ret ?: fi_ep_bind(fabric.ep, &eq->fid, 0);
	ret = ret ?: fi_ep_bind(fabric.ep, &cq->fid, FI_TRANSMIT | FI_RECV);
	ret = ret ?: fi_enable(fabric.ep);
	if (!ret)
		ret = fi_open_ops(&fabric.domain->fid, FI_NPU_DOMAIN_OPS, 0,
				  (void **) &npu, NULL);
	if (ret)
		return ret;
	if (!FI_CHECK_OP(npu, struct fi_npu_ops_domain, recv_redirect))
		return -FI_ENOSYS;
	fabric.npu = npu;
	return 0;
}

void fabric_open(void)
{
	void *library = dlopen("libfabric.so.1", RTLD_NOW);
	struct fi_info *info = NULL;
	const char *why;
	int ret;

	if (library) {
		fabric.strerror = LOADED(library, fi_strerror);
		ret = open_domain(library, &info) ?: open_endpoint(info);
		LOADED(library, fi_freeinfo)(info);
		why = ret ? fabric.strerror(-ret) : NULL;
	} else {
		why = dlerror();
	}
	if (!why)
		return;
	fprintf(stderr,
		"fi_npu: the MPI layer cannot open the provider (%s): device "
		"pointers are not safe in this job\n",
		why);
	fabric_close();
}

void fabric_close(void)
{
	struct fid *fids[] = {
		(struct fid *) fabric.ep,     (struct fid *) cq,
		(struct fid *) fabric.av,     (struct fid *) eq,
		(struct fid *) fabric.domain, (struct fid *) fid_fabric};

	for (size_t i = 0; i < sizeof(fids) / sizeof(*fids); i++) {
		if (fids[i])
			fi_close(fids[i]);
	}
	/* Their memory has gone with the domain. */
	for (struct scratch *next; scratches; scratches = next) {
		next = scratches->next;
		free(scratches);
	}
	idle_bytes = 0;
	fabric = (struct fabric){0};
	fid_fabric = NULL;
	cq = NULL;
	eq = NULL;
}

bool is_on_device(const void *addr)
{
	if (is_never_device(addr))
		return false;
	if (fabric.npu->mem_device(fabric.domain, addr) != -FI_ENOENT)
		return true;
	if (fabric.npu->mem_never_device(addr))
		*gibibyte_of(addr) = -1;
	return false;
}

/* The batch may be gone as soon as nothing is pending. */
void batch_end_one(struct batch *batch, int err)
{
	int none = 0;

	if (err)
		atomic_compare_exchange_strong(&batch->err, &none, err);
	batch->pending--;
}

void fabric_poll(void)
{
	struct fi_cq_entry entries[16];
	ssize_t count =
		fi_cq_read(cq, entries, sizeof(entries) / sizeof(*entries));
	struct fi_cq_err_entry error = {0};

	for (ssize_t i = 0; i < count; i++)
		batch_end_one(entries[i].op_context, 0);
	if (count == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1)
		batch_end_one(error.op_context, -error.err);
}

static ssize_t start_collective(const struct collective *c, void *context)
{
	switch (c->kind) {
	case FI_BROADCAST:
		return fi_broadcast(fabric.ep, c->result, c->count, NULL,
				    c->group, c->root, c->datatype, 0, context);
	case FI_ALLGATHER:
		return fi_allgather(fabric.ep, c->input, c->count, NULL,
				    c->result, NULL, c->group, c->datatype, 0,
				    context);
	case FI_ALLTOALL:
		return fi_alltoall(fabric.ep, c->input, c->count, NULL,
				   c->result, NULL, c->group, c->datatype, 0,
				   context);
	case FI_REDUCE:
		return fi_reduce(fabric.ep, c->input, c->count, NULL, c->result,
				 NULL, c->group, c->root, c->datatype, c->op, 0,
				 context);
	case FI_ALLREDUCE:
		return fi_allreduce(fabric.ep, c->input, c->count, NULL,
				    c->result, NULL, c->group, c->datatype,
				    c->op, 0, context);
	default:
		return fi_reduce_scatter(fabric.ep, c->input, c->count, NULL,
					 c->result, NULL, c->group, c->datatype,
					 c->op, 0, context);
	}
}

void collective_post(const struct collective *collective, struct batch *batch)
{
	POST(batch, start_collective(collective, batch));
}

/* The events of earlier joins would only pile up: a failed one fails its
 * collectives too. */
int fabric_join(struct fid_av_set *set, struct fid_mc **mc)
{
	struct fi_eq_entry entry;
	uint32_t event;
	ssize_t ret;

	do {
		ret = fi_eq_read(eq, &event, &entry, sizeof(entry), 0);
		if (ret == -FI_EAVAIL)
			ret = fi_eq_readerr(eq, &(struct fi_eq_err_entry){0},
					    0);
	} while (ret > 0);
	return fi_join_collective(fabric.ep, FI_ADDR_NOTAVAIL, set, 0, mc,
				  NULL);
}

void *scratch_take(const void *beside, size_t len)
{
	int device = fabric.npu->mem_device(fabric.domain, beside);
	struct scratch *scratch;

	pthread_mutex_lock(&scratch_lock);
	for (scratch = scratches; scratch; scratch = scratch->next) {
		if (scratch->is_idle && scratch->device == device &&
		    scratch->len >= len && scratch->len / 4 <= len)
			break;
	}
	if (scratch) {
		scratch->is_idle = false;
		idle_bytes -= scratch->len;
	} else if ((scratch = malloc(sizeof(*scratch)))) {
		*scratch =
			(struct scratch){scratches, NULL, len, device, false};
		if (fabric.npu->mem_alloc_beside(fabric.domain, beside, len,
						 &scratch->addr)) {
			free(scratch);
			scratch = NULL;
		} else {
			scratches = scratch;
		}
	}
	pthread_mutex_unlock(&scratch_lock);
	return scratch ? scratch->addr : NULL;
}

void scratch_give(void *addr)
{
	struct scratch **link = &scratches, *scratch;

	pthread_mutex_lock(&scratch_lock);
	while ((*link)->addr != addr)
		link = &(*link)->next;
	scratch = *link;
	scratch->is_idle = idle_bytes + scratch->len <= IDLE_BYTES_MAX;
	if (scratch->is_idle) {
		idle_bytes += scratch->len;
	} else {
		*link = scratch->next;
		fabric.npu->mem_free(fabric.domain, addr);
		free(scratch);
	}
	pthread_mutex_unlock(&scratch_lock);
}
