/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Endpoints. The functions here need the domain's lock. */
#ifndef NPU_EP_H
#define NPU_EP_H

#include "link/link.h"
#include "npu_cntr.h"
#include "npu_cq.h"
#include "npu_match.h"

enum npu_count {
	NPU_COUNT_SEND,
	NPU_COUNT_RECV,
	NPU_COUNT_READ,
	NPU_COUNT_WRITE,
	NPU_COUNT_REMOTE_READ,
	NPU_COUNT_REMOTE_WRITE,
	NPU_COUNT_KINDS
};

struct npu_direction {
	struct npu_cq *cq;
	uint64_t op_flags; /* as the application set them */
	uint64_t forced_flags; /* FI_COMPLETION, unless completion is selective
				*/
	uint64_t flags; /* both: for calls that take none */
};

struct npu_ep {
	struct fid_ep fid;
	struct npu_domain *domain;
	struct npu_peer **peers; /* by fi_addr_t; NULL until first use */
	size_t peer_slots;
	struct npu_direction tx;
	struct npu_direction rx;
	struct npu_cntr *cntrs[NPU_COUNT_KINDS];
	bool enabled;
	bool receiving; /* enabled, and has a CQ for it */
	bool directed;
	/* Its lock is biased, and it leaves atomics to CPUs. */
	bool is_plain;
	bool stalled; /* has refused a frame for now */
	bool closing;
	struct npu_pool recvs;
	struct npu_list busy_peers;
	struct npu_list
		unreported; /* ended operations that the CQ had no memory for */
	struct npu_links links;
	struct npu_hybm_worker memory;
	unsigned int activity; /* rises whenever queued work gets anywhere */

	struct npu_matcher matchers[2]; /* untagged, tagged */
	struct npu_op *sharing; /* the operation that uses the port's claim */
	struct npu_list claimed;
	size_t unexpected_bytes;
	size_t min_multi_recv;
	struct npu_pool ops;
	size_t tx_size;
	struct npu_list all_peers;
	struct npu_hash peers_by_addr;
	struct npu_groups *groups; /* NULL before the first window */
	struct npu_av *av;
	struct fid *eq;
	uint64_t caps;
	struct npu_wait *waiters[NPU_EP_WAITERS];
	struct npu_list entry;
};

static inline struct npu_ep *npu_ep_of(struct fid_ep *fid)
{
	return container_of(fid, struct npu_ep, fid);
}

int npu_ep_open(struct fid_domain *domain, struct fi_info *info,
		struct fid_ep **ep, void *context);

/* What a link or an engine has carried for it. */
uint64_t npu_ep_bytes(const struct npu_ep *ep, enum npu_path path);

extern const struct npu_link_sink npu_ep_sink;
extern struct fi_ops_msg npu_msg_ops;
extern struct fi_ops_tagged npu_tagged_ops;
extern struct fi_ops_rma npu_rma_ops;
extern struct fi_ops_atomic npu_atomic_ops;

static inline bool npu_ep_has_work(const struct npu_ep *ep)
{
	return !npu_list_empty(&ep->busy_peers) ||
	       !npu_list_empty(&ep->unreported) || ep->memory.busy;
}

int npu_ep_work(struct npu_ep *ep);

/* Returns the number of events. */
NPU_INLINE int npu_ep_progress(struct npu_ep *ep)
{
	int events = npu_links_poll(&ep->links);

	return npu_unlikely(npu_ep_has_work(ep)) ? events + npu_ep_work(ep) :
						   events;
}

/* Whether a transmit with these flags can be reported at once. */
NPU_INLINE bool npu_ep_can_report(const struct npu_ep *ep, uint64_t flags)
{
	return npu_unlikely(!(flags & FI_COMPLETION)) ||
	       (npu_likely(ep->tx.cq) && npu_likely(npu_cq_is_open(ep->tx.cq)));
}

/* Reports a transmit that has succeeded. kind is its CQ flags. */
NPU_INLINE void npu_ep_report(struct npu_ep *ep, uint64_t flags, uint64_t kind,
			      enum npu_count count, void *context)
{
	if (flags & FI_COMPLETION)
		npu_cq_write(ep->tx.cq,
			     &(struct fi_cq_tagged_entry){.op_context = context,
							  .flags = kind},
			     FI_ADDR_NOTAVAIL);
	npu_cntr_count(ep->cntrs[count], false);
}

/* Drops the domain's lock, and returns 0. */
NPU_COLD ssize_t npu_ep_signal_transmit(struct npu_ep *ep,
					enum npu_count count);

/* The same as a call's last act: any wake-up is a tail call. Drops the
 * domain's lock, and returns 0. */
NPU_INLINE ssize_t npu_ep_report_last(struct npu_ep *ep, uint64_t flags,
				      uint64_t kind, enum npu_count count,
				      void *context)
{
	struct npu_cntr *cntr = ep->cntrs[count];
	struct npu_cq *cq = ep->tx.cq;
	bool awaited = false;

	if (npu_likely(flags & FI_COMPLETION)) {
		npu_cq_append(cq,
			      &(struct fi_cq_tagged_entry){
				      .op_context = context, .flags = kind},
			      FI_ADDR_NOTAVAIL);
		awaited = npu_wait_is_armed(&cq->wait);
	}
	if (npu_unlikely(cntr)) {
		cntr->value++;
		awaited |= npu_wait_is_armed(&cntr->wait);
	}
	if (npu_unlikely(awaited))
		return npu_ep_signal_transmit(ep, count);
	npu_unlock(&ep->domain->lock);
	return 0;
}

#endif /* NPU_EP_H */
