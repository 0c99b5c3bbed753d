/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the calls that transmit have in common. */
#ifndef NPU_API_TRANSMIT_H
#define NPU_API_TRANSMIT_H

#include "api/ep.h"
#include "core/progress.h"
#include "proto/initiator.h"

NPU_INLINE uint64_t npu_tx_flags(struct fid_ep *fid)
{
	return npu_ep_of(fid)->tx.flags & NPU_TX_OP_FLAGS;
}

/* For the calls with vectors, which also heed a default of FI_TRIGGER. */
static inline uint64_t npu_tx_vector_flags(struct fid_ep *fid)
{
	return npu_ep_of(fid)->tx.flags;
}

NPU_INLINE struct npu_transmit npu_transmit_for(fi_addr_t dest, uint64_t flags,
						uint64_t data, void *context)
{
	return (struct npu_transmit){dest, flags,
				     flags & FI_REMOTE_CQ_DATA ? data : 0,
				     context, npu_report};
}

/* For flags that a call was given. */
static inline int npu_check_tx_flags(uint64_t flags)
{
	if (npu_likely(!(flags & ~NPU_TX_CALL_FLAGS)))
		return 0;
	return NPU_REFUSE(-FI_EBADFLAGS, FI_LOG_EP_DATA,
			  "no support for some of the flags %#llx\n",
			  (unsigned long long) flags);
}

static inline int npu_check_tx_len(uint64_t flags, size_t len)
{
	if (len <= (flags & FI_INJECT ? NPU_INJECT_SIZE : NPU_MAX_MSG_SIZE))
		return 0;
	return NPU_REFUSE(-FI_EMSGSIZE, FI_LOG_EP_DATA,
			  "%zu bytes are more than %s\n", len,
			  flags & FI_INJECT ? "inject_size" : "max_msg_size");
}

/* Ends a call that holds the worker's lock. */
NPU_INLINE ssize_t npu_transmit_return(struct npu_worker *worker, int ret)
{
	npu_hybm_flush(&worker->memory);
	npu_progress_if_busy(worker, ret);
	npu_unlock(&worker->lock);
	return ret;
}

/* Ends one that has completed at once. It returns 0, so that it can be a tail
 * call. */
NPU_COLD ssize_t npu_wake_and_unlock(struct npu_worker *worker, uint64_t flags);

/*
 * A direct access to one 64-bit word, with no call on the way. Unless the first
 * returns NULL it holds the lock, which the second or the third drops.
 */
NPU_INLINE void *npu_word_begin(struct npu_worker *worker, fi_addr_t dest,
				uint64_t key, uint64_t addr, uint64_t rights,
				uint64_t flags)
{
	void *word;

	if (npu_unlikely(!npu_trylock(&worker->lock)))
		return NULL;
	word = npu_direct_begin(worker, npu_conn_at_hand(worker, dest), key,
				addr, sizeof(uint64_t), rights, flags, true);
	if (npu_unlikely(!word))
		npu_unlock_biased(npu_lock_state(&worker->lock));
	return word;
}

NPU_INLINE ssize_t npu_word_end(struct npu_worker *worker, uint64_t rights,
				uint64_t kind, uint64_t flags, void *context)
{
	flags = (flags & (FI_COMPLETION | FI_DELIVERY_COMPLETE)) | kind;
	if (npu_unlikely(npu_direct_end(worker, NULL, sizeof(uint64_t), rights,
					flags, context, true)))
		return npu_wake_and_unlock(worker, kind);
	npu_unlock_biased(npu_lock_state(&worker->lock));
	return 0;
}

NPU_INLINE void npu_word_cancel(struct npu_worker *worker)
{
	npu_direct_cancel(worker);
	npu_unlock_biased(npu_lock_state(&worker->lock));
}

#endif /* NPU_API_TRANSMIT_H */
