/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The sizes of datatypes and communicators, and our ranks in those, remembered
 * by handle, as asking the MPI would cost a call on host memory more than all
 * else.
 */
#ifndef NPU_MPI_SIZE_H
#define NPU_MPI_SIZE_H

#include "abi.h"

#define SIZE_CAP       0xffff
#define SIZE_SLOT_BITS 10

/* Each has a handle, above its size. */
extern HIDDEN _Atomic uint64_t known_sizes[1 << SIZE_SLOT_BITS];

static inline _Atomic uint64_t *size_slot(uintptr_t handle)
{
	return &known_sizes[hash_handle(handle, SIZE_SLOT_BITS)];
}

/* At most SIZE_CAP, which stands for any more too. It is above that if it is
 * not known. */
static inline uint64_t known_size(uintptr_t handle)
{
	return atomic_load_explicit(size_slot(handle), memory_order_relaxed) ^
	       handle * (SIZE_CAP + 1);
}

/* What else is remembered of a communicator, under handles that none has. */
enum fact {
	FACT_RANK = 1,
	FACT_MAILBOX,
};

static inline uintptr_t fact_of(MPI_Comm comm, enum fact fact)
{
	/* Pointers are aligned. The hash takes only the low 32 bits. */
	uintptr_t apart = sizeof(comm) == sizeof(int) ? (1UL << 32) + 4099 : 1;

	return (uintptr_t) comm + fact * apart;
}

/* Only for a handle that will be forgotten before it can name anything else. */
void size_remember(uintptr_t handle, size_t size);
void size_forget(uintptr_t handle);
void sizes_forget(void);

#endif /* NPU_MPI_SIZE_H */
