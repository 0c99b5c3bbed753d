/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Accesses to a peer's regions, RMA and atomics: what both ends agree on. */
#ifndef NPU_PROTO_ACCESS_H
#define NPU_PROTO_ACCESS_H

#include "core/conn.h"
#include "proto/wire.h"
#include "util/atomic_op.h"

/* Whether it returns data, and so counts as a read. */
static inline bool npu_access_is_read(const struct npu_access_header *header)
{
	return header->kind == NPU_ACCESS_READ ||
	       (header->kind == NPU_ACCESS_ATOMIC &&
		header->form != NPU_ATOMIC_BASE);
}

/* The rights that it needs. */
static inline uint64_t npu_access_rights(const struct npu_access_header *header)
{
	bool only_reads = header->kind == NPU_ACCESS_READ ||
			  (header->kind == NPU_ACCESS_ATOMIC &&
			   header->op == FI_ATOMIC_READ);

	return (npu_access_is_read(header) ? FI_REMOTE_READ : 0) |
	       (only_reads ? 0 : FI_REMOTE_WRITE);
}

static inline size_t npu_access_len(const struct npu_access_header *header)
{
	size_t len = 0;

	for (size_t i = 0; i < header->segment_count; i++)
		len += header->segments[i].len;
	return len;
}

/* The atomic for [offset, offset + len) of an access of total bytes, whose
 * input and results are contiguous. */
static inline struct npu_atomic
npu_access_atomic(const struct npu_access_header *header, size_t total,
		  size_t offset, size_t len, const char *input, char *results)
{
	return (struct npu_atomic){
		.op = header->op,
		.datatype = header->datatype,
		.count = len / npu_datatype_size(header->datatype),
		.operand = header->op == FI_ATOMIC_READ ? NULL : input + offset,
		.compare = header->form == NPU_ATOMIC_COMPARE ?
				   input + total + offset :
				   NULL,
		.result = header->form == NPU_ATOMIC_BASE ? NULL :
							    results + offset,
	};
}

NPU_INLINE uint32_t npu_remote_counter(const struct npu_ctlseg_ep *ep,
				       uint64_t rights)
{
	return atomic_load_explicit(rights & FI_REMOTE_READ ?
					    &ep->read_counter :
					    &ep->write_counter,
				    memory_order_relaxed);
}

/* Raises the counters that an access concerns, each region's once. If it
 * has failed, their errors. */
NPU_INLINE void npu_access_count(struct npu_ctl *ctl, struct npu_ctlseg *ctlseg,
				 const struct npu_ctlseg_ep *ep,
				 uint64_t rights,
				 const uint32_t *region_counters, size_t count,
				 bool failed)
{
	size_t first;

	npu_ctlseg_counter_raise(ctl, ctlseg, npu_remote_counter(ep, rights),
				 failed);
	for (size_t i = 0; i < count && rights & FI_REMOTE_WRITE; i++) {
		for (first = 0;
		     first < i && region_counters[first] != region_counters[i];)
			first++;
		if (first == i)
			npu_ctlseg_counter_raise(ctl, ctlseg,
						 region_counters[i], failed);
	}
}

/* Whether an access that ends so counts as an error at its target. A region
 * that has closed has no counter any more. */
static inline bool npu_access_counts_as_error(int err)
{
	return err && err != -FI_ENOKEY;
}

/* Fails the peers' accesses that are under way on a slice that has been closed.
 * The caller holds no lock. */
void npu_target_abort(struct npu_domain *domain, uint64_t slice);

#endif /* NPU_PROTO_ACCESS_H */
