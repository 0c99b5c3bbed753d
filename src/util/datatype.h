/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The datatypes of fi_atomic(3), and the arithmetic of each. */
#ifndef NPU_UTIL_DATATYPE_H
#define NPU_UTIL_DATATYPE_H

#include "util/base.h"
#include <rdma/fi_domain.h>

/*
 * What libfabric 2 calls FI_FLOAT16 and so on. Its first version has no
 * datatypes with these numbers. Its FI_DATATYPE_LAST is below them, and its
 * FI_ATOMIC_OP_LAST is FI_DIFF's number, so neither is of use as a bound.
 */
#define NPU_FLOAT16	16
#define NPU_BFLOAT16	17
#define NPU_FLOAT8_E4M3 18
#define NPU_FLOAT8_E5M2 19
#define NPU_DATATYPES	20
#define NPU_DIFF	19
#define NPU_OPS		20

_Static_assert(FI_UINT128 + 1 == NPU_FLOAT16 && FI_MSWAP + 1 == NPU_DIFF &&
		       FI_VOID >= NPU_DATATYPES && FI_NOOP >= NPU_OPS,
	       "libfabric uses these numbers for something else");

/*
 * Sets to[i] = left[i] op operand[i], for any op of the datatype but
 * FI_ATOMIC_READ. The buffers may have any alignment. to may be one of the
 * others, but must not overlap one in part.
 */
typedef void npu_update_fn(unsigned int op, void *to, const void *left,
			   const void *operand, const void *compare,
			   size_t count);

struct npu_datatype {
	npu_update_fn *update_each; /* an element at a time */
	npu_update_fn *update; /* in vector code, as far as that goes */
	uint32_t ops; /* a bit for each enum fi_op */
	uint16_t size;
	uint16_t align;
};

extern const struct npu_datatype npu_datatypes[NPU_DATATYPES];

/* 0 for an unknown datatype. */
size_t npu_datatype_size(unsigned int datatype);
size_t npu_datatype_align(unsigned int datatype);

static inline bool npu_op_compares(unsigned int op)
{
	return op >= FI_CSWAP && op <= FI_MSWAP;
}

#endif /* NPU_UTIL_DATATYPE_H */
