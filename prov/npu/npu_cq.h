/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Completion queues. The queue grows rather than lose an entry; its size is
 * only the point at which new transmits are turned away.
 */
#ifndef NPU_CQ_H
#define NPU_CQ_H

#include "npu_wait.h"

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
	struct fid_cq fid;
	struct npu_cq_entry *entries;
	size_t mask;
	size_t head;
	size_t tail;
	size_t open_limit; /* the lesser of size and the capacity */
	struct npu_wait wait;
	size_t size;
	size_t entry_size;
	int reads_left; /* until one drives progress although there are entries
			 */
	unsigned int users;
	bool has_threshold;
	atomic_uint signals;
	atomic_bool signal_pending;
	char err_data[NPU_FAULT_TEXT];
};

int npu_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr,
		struct fid_cq **cq, void *context);
int npu_cq_trywait(struct npu_cq *cq);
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

/* There must be room. */
NPU_INLINE void npu_cq_append(struct npu_cq *cq,
			      const struct fi_cq_tagged_entry *public,
			      fi_addr_t source)
{
	cq->entries[cq->tail++ & cq->mask] =
		(struct npu_cq_entry){*public, source, NULL};
}

/* The same, and wakes a waiter. */
NPU_INLINE void npu_cq_write(struct npu_cq *cq,
			     const struct fi_cq_tagged_entry *public,
			     fi_addr_t source)
{
	npu_cq_append(cq, public, source);
	npu_wait_signal(&cq->wait);
}

/* Finds room itself. -FI_EAGAIN if memory is short. */
int npu_cq_write_error(struct npu_cq *cq,
		       const struct fi_cq_tagged_entry *public, size_t olen,
		       const struct npu_fault *fault);

#endif /* NPU_CQ_H */
