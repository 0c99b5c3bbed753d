/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A completion queue's entries. It grows rather than lose one; its size is only
 * the point at which new transmits are turned away. All need wait.lock.
 */
#ifndef NPU_CORE_CQ_H
#define NPU_CORE_CQ_H

#include "core/wait.h"

struct npu_cq_error {
	size_t olen;
	struct npu_fault fault;
};

struct npu_cq_entry {
	struct fi_cq_tagged_entry public;
	fi_addr_t source;
	struct npu_cq_error *error; /* or NULL */
};

struct npu_cq {
	struct npu_cq_entry *entries;
	size_t mask;
	size_t head;
	size_t tail;
	size_t open_limit; /* the lesser of size and the capacity */
	struct npu_wait wait;
	size_t size;
	atomic_uint users;
};

int npu_cq_grow(struct npu_cq *cq);

static inline size_t npu_cq_count(const struct npu_cq *cq)
{
	return cq->tail - cq->head;
}

/* Whether a new transmit may write an entry at once. */
static inline bool npu_cq_is_open(const struct npu_cq *cq)
{
	return npu_cq_count(cq) < cq->open_limit;
}

/* Makes room for one entry. -FI_EAGAIN if memory is short. */
static inline int npu_cq_reserve(struct npu_cq *cq)
{
	return npu_likely(npu_cq_count(cq) <= cq->mask) ? 0 : npu_cq_grow(cq);
}

/* There must be room. The caller wakes any waiter. */
NPU_INLINE void npu_cq_append(struct npu_cq *cq,
			      const struct fi_cq_tagged_entry *public,
			      fi_addr_t source)
{
	npu_assert(npu_lock_is_held(&cq->wait.lock));
	npu_assert(npu_cq_count(cq) <= cq->mask);
	cq->entries[cq->tail++ & cq->mask] =
		(struct npu_cq_entry){*public, source, NULL};
}

/* These find room and wake a waiter. -FI_EAGAIN if memory is short. */
int npu_cq_write(struct npu_cq *cq, const struct fi_cq_tagged_entry *public,
		 fi_addr_t source);
int npu_cq_write_error(struct npu_cq *cq,
		       const struct fi_cq_tagged_entry *public, size_t olen,
		       const struct npu_fault *fault);

#endif /* NPU_CORE_CQ_H */
