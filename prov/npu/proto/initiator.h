/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The initiator of RMA and atomics. This CPU or an engine does the work if one
 * can. The rest goes as frames, and completes when the target has answered.
 */
#ifndef NPU_PROTO_INITIATOR_H
#define NPU_PROTO_INITIATOR_H

#include "core/buf.h"
#include "core/transmit.h"
#include "proto/access.h"

/* Below these, asking costs what a second core saves: for memory that only the
 * kernel can copy, and for mapped memory. */
#define NPU_SPLIT_MIN	     (48 * NPU_KIB)
#define NPU_MAPPED_SPLIT_MIN (256 * NPU_KIB)

/* A call, with its arguments checked. */
struct npu_access {
	struct npu_transmit transmit;
	struct npu_access_header header;
	struct npu_buf buf; /* RMA's buffer, or an atomic's operands */
	/* For an atomic alone. */
	struct npu_buf compare;
	struct npu_buf result;
};

extern struct npu_protocol npu_initiator_protocol;

int npu_access_start(struct npu_worker *worker,
		     const struct npu_access *access);

/*
 * The first step of the application's access to mapped memory, which then needs
 * no request. Returns where to load or store, or NULL. npu_direct_end or
 * npu_direct_cancel must follow at once.
 *
 * With is_leaf, a constant, it declines whatever would take a call: a lookup,
 * or a counter to raise. The caller then needs no stack frame. Its flags
 * are the endpoint's defaults.
 */
NPU_INLINE char *npu_direct_begin(struct npu_worker *worker,
				  struct npu_conn *conn, uint64_t key,
				  uint64_t addr, size_t len, uint64_t rights,
				  uint64_t flags, bool is_leaf)
{
	const struct npu_import *import;

	if (npu_unlikely(!conn) ||
	    npu_unlikely(len > NPU_INJECT_SIZE &&
			 (flags & FI_INJECT || len >= NPU_MAPPED_SPLIT_MIN)) ||
	    npu_unlikely(!npu_can_report(worker, flags)))
		return NULL;
	if (!is_leaf)
		return npu_transmit_is_unfenced(conn, flags) &&
				       !(flags & FI_REMOTE_CQ_DATA) ?
			       npu_import_shortcut(&conn->memory, key, addr,
						   len, rights) :
			       NULL;
	import = conn->memory.recent;
	if (npu_unlikely(!import) || npu_unlikely(import->info.key != key) ||
	    npu_unlikely(!import->direct) ||
	    npu_unlikely(conn->request_count | import->info.counter |
			 npu_remote_counter(conn->memory.ep, rights)))
		return NULL;
	return npu_import_address(&conn->memory, import, addr, len, rights);
}

/* Lets the owner's close go on. */
NPU_INLINE void npu_direct_cancel(struct npu_worker *worker)
{
	npu_hazard_clear(&worker->links.ep.shared->hazard);
}

/* Reports it. If this returns true, npu_wake_waiters must follow. */
NPU_INLINE bool npu_direct_end(struct npu_worker *worker, struct npu_conn *conn,
			       size_t len, uint64_t rights, uint64_t flags,
			       void *context, bool is_leaf)
{
	struct npu_completion completion = npu_tx_completion(flags, context);

	npu_hybm_count_direct(&worker->memory, len);
	/* Whoever learns of the completion from us must see the data. Delivery
	 * promises more: that the store has left this CPU before the caller's
	 * next load. */
	if (rights & FI_REMOTE_READ)
		npu_fence(memory_order_acq_rel);
	else if (flags & FI_DELIVERY_COMPLETE)
		npu_fence(memory_order_seq_cst);
	else
		npu_fence(memory_order_release);
	if (!is_leaf)
		npu_access_count(worker->domain->ctl, conn->memory.ctlseg,
				 conn->memory.ep, rights,
				 &conn->memory.recent->info.counter, 1, false);
	npu_direct_cancel(worker);
	return npu_record(worker, &completion);
}

struct npu_initiator_conn {
	unsigned int framed_atomics; /* that the target has yet to answer */
	uint64_t unanswered; /* split copies since the target saw an offer */
	uint8_t unlinked; /* those that found no link to it */
	/* The chooser that is timing the access that went first, as a frame. */
	struct npu_chooser *timing;
	uint64_t timed_since;
};

static inline struct npu_initiator_conn *
npu_initiator_conn(const struct npu_conn *conn)
{
	return npu_conn_state(conn, &npu_initiator_protocol);
}

/* Whether a direct atomic would overtake an earlier one. */
static inline bool npu_atomics_are_pending(const struct npu_conn *conn)
{
	return conn->request_count &&
	       (!npu_list_empty(&conn->queues[NPU_Q_ATOMIC]) ||
		npu_initiator_conn(conn)->framed_atomics);
}

#endif /* NPU_PROTO_INITIATOR_H */
