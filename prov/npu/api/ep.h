/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Endpoints of every class. An ordinary one owns a worker, and transmits and
 * receives through it. A scalable one owns several, and its contexts with the
 * same index stand for the two sides of one. A shared receive context owns a
 * worker only for its receive queue.
 */
#ifndef NPU_API_EP_H
#define NPU_API_EP_H

#include "api/objects.h"
#include "core/worker.h"

struct npu_ep_side {
	struct npu_worker
		*worker; /* the domain's idle one, until it is enabled */
	uint64_t flags; /* for calls that take none: the next two */
	uint64_t op_flags; /* as the application set them */
	uint64_t forced_flags; /* FI_COMPLETION, unless that is selective */
};

struct npu_ep {
	struct fid_ep fid;
	struct npu_ep_side tx;
	struct npu_ep_side rx; /* its worker forces flags itself */
	bool has_cpu_atomics;

	/* The rest changes under the domain's lock. */
	bool enabled;
	struct npu_fi_domain *domain;
	struct npu_worker *worker; /* its only one, or its first */
	uint64_t sides; /* FI_TRANSMIT, FI_RECV, both or neither */
	uint64_t caps;
	struct npu_ep
		*owner; /* of its worker: itself, unless it is a context */
	size_t index; /* of that worker */
	struct fid *stx;
	struct npu_ep *srx;
	bool needs_srx;
	atomic_uint users; /* its contexts and groups, or those that share it */

	/* An owner's. */
	struct npu_fi_av *av;
	struct fid *eq;
	size_t tx_count;
	size_t rx_count;
	size_t worker_count;
	struct {
		struct npu_worker *worker;
		uint64_t open_sides; /* of a scalable endpoint */
	} workers[];
};

static inline struct npu_ep *npu_ep_of(struct fid_ep *fid)
{
	return container_of(fid, struct npu_ep, fid);
}

/* With that many workers of its own, which do not listen yet. */
struct npu_ep *npu_ep_new(struct npu_fi_domain *domain, struct fid fid,
			  size_t worker_count);
/* After its workers have been closed, if they listened. */
void npu_ep_free(struct npu_ep *ep);
/* Makes one that has an address, for fi_endpoint or fi_scalable_ep. */
int npu_ep_create(struct npu_fi_domain *domain, const struct fi_info *info,
		  size_t fclass, void *context, struct fid_ep **opened);
/* -FI_EBADFLAGS unless they can be that side's default flags. */
int npu_ep_set_op_flags(struct npu_ep *ep, uint64_t side, uint64_t flags);
/* -FI_EBUSY while something uses it. */
int npu_ep_check_unused(struct npu_ep *ep);

/* For struct fi_ops. */
int npu_ep_bind(struct fid *fid, struct fid *bfid, uint64_t flags);
int npu_ep_control(struct fid *fid, int command, void *arg);

/* In context.c. */
int npu_tx_context_open(struct fid_ep *sep, int index, struct fi_tx_attr *attr,
			struct fid_ep **tx, void *context);
int npu_rx_context_open(struct fid_ep *sep, int index, struct fi_rx_attr *attr,
			struct fid_ep **rx, void *context);
int npu_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr,
		 struct fid_stx **stx, void *context);
int npu_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr,
		 struct fid_ep **srx, void *context);

/* Each endpoint has a transmit queue of its own all the same, as they cost
 * nothing while they are empty. */
struct npu_stx {
	struct fid_stx fid;
	struct npu_fi_domain *domain;
	atomic_uint users;
};

struct fi_npu_redirect;
void npu_ext_recv_redirect(struct fi_npu_redirect *redirect);

extern struct fi_ops_msg npu_msg_ops;
extern struct fi_ops_tagged npu_tagged_ops;
extern struct fi_ops_rma npu_rma_ops;
extern struct fi_ops_atomic npu_atomic_ops;

#endif /* NPU_API_EP_H */
