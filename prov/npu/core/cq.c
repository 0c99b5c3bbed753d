/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/cq.h"
#include <stdlib.h>

#define FIRST_CAPACITY 128

int npu_cq_grow(struct npu_cq *cq)
{
	size_t capacity = cq->entries ? 2 * (cq->mask + 1) : FIRST_CAPACITY;
	struct npu_cq_entry *entries =
		aligned_alloc(NPU_WRITER_GAP, capacity * sizeof(*entries));

	if (!entries)
		return -FI_EAGAIN;
	for (size_t at = cq->head; cq->entries && at != cq->tail; at++)
		entries[at & (capacity - 1)] = cq->entries[at & cq->mask];
	free(cq->entries);
	cq->entries = entries;
	cq->mask = capacity - 1;
	cq->open_limit = npu_min(cq->size, capacity);
	return 0;
}

int npu_cq_write(struct npu_cq *cq, const struct fi_cq_tagged_entry *public,
		 fi_addr_t source)
{
	if (npu_cq_reserve(cq))
		return -FI_EAGAIN;
	npu_cq_append(cq, public, source);
	npu_wait_signal(&cq->wait);
	return 0;
}

int npu_cq_write_error(struct npu_cq *cq,
		       const struct fi_cq_tagged_entry *public, size_t olen,
		       const struct npu_fault *fault)
{
	struct npu_cq_error *error =
		npu_cq_reserve(cq) ? NULL : malloc(sizeof(*error));

	if (!error)
		return -FI_EAGAIN;
	*error = (struct npu_cq_error){olen, *fault};
	cq->entries[cq->tail++ & cq->mask] =
		(struct npu_cq_entry){*public, FI_ADDR_NOTAVAIL, error};
	npu_wait_signal(&cq->wait);
	return 0;
}
