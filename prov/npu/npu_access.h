/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Accesses to a peer's regions: RMA and atomics. */
#ifndef NPU_ACCESS_H
#define NPU_ACCESS_H

#include "npu_msg.h"
#include "util/atomic_op.h"

/* A call of the user's, with its arguments checked. */
struct npu_access {
	fi_addr_t dest;
	void *context;
	uint64_t flags;
	uint64_t data;
	struct npu_access_request request;
	struct npu_buf buf; /* RMA's buffer, or an atomic's operands */
	struct npu_buf compare;
	struct npu_buf result;
};

/* One with a single piece of host memory for each buffer that it has. */
struct npu_short_access {
	uint8_t kind, form, op, datatype;
	struct fi_rma_iov segment;
	const void *input;
	const void *compare;
	void *result;
	void *context;
	uint64_t flags;
};

/* Whether it returns data, and so counts as a read. */
static inline bool npu_access_is_read(const struct npu_access_request *request)
{
	return request->kind == NPU_ACCESS_READ ||
	       (request->kind == NPU_ACCESS_ATOMIC &&
		request->form != NPU_ATOMIC_BASE);
}

/* The rights that it needs. */
static inline uint64_t
npu_access_rights(const struct npu_access_request *request)
{
	bool only_reads = request->kind == NPU_ACCESS_READ ||
			  (request->kind == NPU_ACCESS_ATOMIC &&
			   request->op == FI_ATOMIC_READ);

	return (npu_access_is_read(request) ? FI_REMOTE_READ : 0) |
	       (only_reads ? 0 : FI_REMOTE_WRITE);
}

static inline size_t npu_access_len(const struct npu_access_request *request)
{
	size_t len = 0;

	for (size_t i = 0; i < request->segment_count; i++)
		len += request->segments[i].len;
	return len;
}

/* The bytes that go to the target, for an access of len bytes. */
static inline size_t
npu_access_input_len(const struct npu_access_request *request, size_t len)
{
	if (!(npu_access_rights(request) & FI_REMOTE_WRITE))
		return 0;
	return request->kind == NPU_ACCESS_ATOMIC &&
			       request->form == NPU_ATOMIC_COMPARE ?
		       2 * len :
		       len;
}

/* The atomic for [offset, offset + len) of an access of total bytes, whose
 * input and results are contiguous. */
struct npu_atomic npu_access_atomic(const struct npu_access_request *request,
				    size_t total, size_t offset, size_t len,
				    const char *input, char *results);

NPU_INLINE uint32_t npu_remote_counter(const struct npu_ctlseg_ep *ep,
				       uint64_t rights)
{
	return atomic_load_explicit(rights & FI_REMOTE_READ ?
					    &ep->read_counter :
					    &ep->write_counter,
				    memory_order_relaxed);
}

/* Raises the counters that an access concerns, each region's once. By initiator
 * and target alike. */
NPU_INLINE void npu_access_count(struct npu_ctl *ctl, struct npu_ctlseg *ctlseg,
				 const struct npu_ctlseg_ep *ep,
				 uint64_t rights,
				 const uint32_t *region_counters, size_t count)
{
	size_t first;

	npu_ctlseg_counter_raise(ctl, ctlseg, npu_remote_counter(ep, rights));
	for (size_t i = 0; i < count && rights & FI_REMOTE_WRITE; i++) {
		for (first = 0;
		     first < i && region_counters[first] != region_counters[i];)
			first++;
		if (first == i)
			npu_ctlseg_counter_raise(ctl, ctlseg,
						 region_counters[i]);
	}
}

/* Where a plain access can be made by load and store, or NULL. The domain's
 * lock is held. Unless it is NULL, npu_access_shortcut_done or npu_access_leave
 * must follow at once. */
NPU_INLINE char *npu_access_shortcut(struct npu_ep *ep, struct npu_peer *peer,
				     uint64_t key, uint64_t addr, size_t len,
				     uint64_t rights, uint64_t flags)
{
	if (npu_unlikely(!peer || flags & (FI_FENCE | FI_REMOTE_CQ_DATA) ||
			 (len > NPU_INJECT_SIZE &&
			  (flags & FI_INJECT || len > NPU_HAZARD_PIECE)) ||
			 !npu_list_empty(&peer->queues[NPU_Q_GATE]) ||
			 !npu_ep_can_report(ep, flags)))
		return NULL;
	return npu_import_shortcut(&peer->memory, key, addr, len, rights);
}

/* Lets the owner's close go on. By itself, it calls the access off. */
NPU_INLINE void npu_access_leave(struct npu_ep *ep)
{
	npu_hazard_clear(&ep->links.ep.shared->hazard);
}

/*
 * Whoever learns of the completion from us must see the data. Delivery promises
 * more: that the store has left this CPU before the caller's next load.
 */
NPU_INLINE void npu_access_fence(bool is_read, uint64_t flags)
{
	if (is_read)
		npu_fence(memory_order_acq_rel);
	else if (flags & FI_DELIVERY_COMPLETE)
		npu_fence(memory_order_seq_cst);
	else
		npu_fence(memory_order_release);
}

/* After the load or store. */
NPU_INLINE void npu_access_shortcut_done(struct npu_ep *ep,
					 struct npu_peer *peer, size_t len,
					 uint64_t rights, uint64_t kind,
					 uint64_t flags, void *context)
{
	struct npu_hybm_peer *memory = &peer->memory;
	bool is_read = rights & FI_REMOTE_READ;

	npu_hybm_count_direct(&ep->memory, len);
	npu_access_fence(is_read, flags);
	npu_access_count(ep->domain->ctl, memory->ctlseg, memory->ep, rights,
			 &memory->recent->info.counter, 1);
	npu_access_leave(ep);
	npu_ep_report(ep, flags, kind | (is_read ? FI_READ : FI_WRITE),
		      is_read ? NPU_COUNT_READ : NPU_COUNT_WRITE, context);
}

/*
 * The same two for one 64-bit word, where they need no lookup or wake-up. That
 * leaves no call to make, so the caller needs no stack frame. The first takes a
 * biased lock, and the second drops it. After NULL the long way must follow,
 * which takes it again and drops it.
 */
NPU_INLINE void *npu_word_shortcut(struct npu_ep *ep, fi_addr_t dest,
				   uint64_t key, uint64_t addr, uint64_t rights,
				   uint64_t flags)
{
	const struct npu_import *import;
	struct npu_peer *peer;

	if (npu_unlikely(!ep->is_plain) ||
	    npu_unlikely(!npu_trylock_biased(&ep->domain->lock)))
		return NULL;
	peer = npu_peer_known(ep, dest);
	if (npu_unlikely(!peer))
		return NULL;
	import = peer->memory.recent;
	if (npu_unlikely(!import) || npu_unlikely(import->info.key != key) ||
	    npu_unlikely(!import->direct) ||
	    npu_unlikely(peer->op_count | import->info.counter |
			 npu_remote_counter(peer->memory.ep, rights)) ||
	    npu_unlikely(!npu_ep_can_report(ep, flags)))
		return NULL;
	return npu_import_address(&peer->memory, import, addr, sizeof(uint64_t),
				  rights);
}

NPU_INLINE ssize_t npu_word_shortcut_done(struct npu_ep *ep, uint64_t rights,
					  uint64_t kind, uint64_t flags,
					  void *context)
{
	bool is_read = rights & FI_REMOTE_READ;

	npu_access_leave(ep);
	npu_hybm_count_direct(&ep->memory, sizeof(uint64_t));
	npu_access_fence(is_read, flags);
	return npu_ep_report_last(
		ep, flags, kind | (is_read ? FI_READ : FI_WRITE),
		is_read ? NPU_COUNT_READ : NPU_COUNT_WRITE, context);
}

/* The initiator. Needs the domain's lock. */
ssize_t npu_access_start(struct npu_ep *ep, const struct npu_access *access);

extern const struct npu_op_class npu_access_class;
/* Makes a new operation wait for the answer to a request that has been sent. */
void npu_access_sent(struct npu_op *op,
		     const struct npu_access_request *request, void *result);

/* These do the whole job or nothing, and say which. The first follows a failed
 * npu_access_shortcut. */
bool npu_express_access(struct npu_peer *peer,
			const struct npu_short_access *access);
bool npu_express_serve(struct npu_peer *peer, const struct npu_frame *frame,
		       const struct npu_access_request *request,
		       const char *input);

/* The target. */
npu_frame_handler npu_on_access, npu_on_access_data, npu_on_access_share;
/* The operation that takes an initiator's NPU_ACCESS_DATA, or NULL. */
struct npu_op *npu_target_find(struct npu_peer *peer, uint64_t id);
/* Fails the accesses that are under way on a slice. */
void npu_target_abort(struct npu_domain *domain, uint64_t slice);

#endif /* NPU_ACCESS_H */
