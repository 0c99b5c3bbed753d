/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What fi_atomic(3) defines: which operations exist, and how to apply them. */
#ifndef NPU_UTIL_ATOMIC_OP_H
#define NPU_UTIL_ATOMIC_OP_H

#include "util/datatype.h"

/* The three families of calls. */
enum npu_atomic_form {
	NPU_ATOMIC_BASE,
	NPU_ATOMIC_FETCH,
	NPU_ATOMIC_COMPARE,
};

/* Values come from callers and peers, so they are plain numbers. */
struct npu_atomic {
	unsigned int op; /* enum fi_op */
	unsigned int datatype; /* enum fi_datatype */
	size_t count;
	/* These three may have any alignment. */
	const void *operand; /* unused by FI_ATOMIC_READ */
	const void *compare; /* used by the compare form alone */
	void *result; /* or NULL */
};

/* No engine takes a target that is not aligned. */
bool npu_atomic_is_aligned(unsigned int datatype, uintptr_t target);
bool npu_atomic_valid(enum npu_atomic_form form, unsigned int op,
		      unsigned int datatype);

/* Whether the CPU's own instructions serve, so that any process may apply it.
 */
static inline bool npu_atomic_is_lock_free(size_t size, uintptr_t target)
{
	return size <= 8 && !(target & (size - 1));
}

/* Each of the following takes a valid operation. */

/* Element by element: by the CPU's atomics if lock-free, else under a lock of
 * this process. */
void npu_atomic_apply(const struct npu_atomic *atomic, void *target);
/* The commonest atomic by far, and what npu_atomic_apply does for it. */
static inline bool npu_atomic_is_counter(const struct npu_atomic *atomic)
{
	return atomic->op == FI_SUM && atomic->count == 1 &&
	       (atomic->datatype == FI_INT64 || atomic->datatype == FI_UINT64);
}

/* The target must be lock-free. */
static inline void npu_atomic_add_to_counter(const struct npu_atomic *atomic,
					     void *target)
{
	uint64_t value;

	memcpy(&value, atomic->operand, sizeof(value));
	value = atomic_fetch_add((_Atomic uint64_t *) target, value);
	if (atomic->result)
		memcpy(atomic->result, &value, sizeof(value));
}

/* With ordinary, vectorised code, for a target that nobody else is updating. */
void npu_atomic_apply_plain(const struct npu_atomic *atomic, void *target);
/*
 * The same in one pass from two buffers to a third: to[i] = left[i] op
 * operand[i]. Not for FI_ATOMIC_READ, and nothing is fetched. Each may have any
 * alignment. to may be left or the operand, but must not overlap one in part.
 */
void npu_atomic_combine(const struct npu_atomic *atomic, const void *left,
			void *to);

/*
 * For the owner of host memory, on behalf of a peer. Threads that work on
 * different pages seldom meet. is_private says that the memory is mapped
 * nowhere else, which allows faster code.
 */
void npu_atomic_apply_as_owner(const struct npu_atomic *atomic, void *target,
			       bool is_private);

#endif /* NPU_UTIL_ATOMIC_OP_H */
