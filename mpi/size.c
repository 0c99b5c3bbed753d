/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "size.h"

_Atomic uint64_t known_sizes[1 << SIZE_SLOT_BITS];

void size_remember(uintptr_t handle, size_t size)
{
	*size_slot(handle) =
		handle * (SIZE_CAP + 1) | (size < SIZE_CAP ? size : SIZE_CAP);
}

void size_forget(uintptr_t handle)
{
	atomic_store_explicit(size_slot(handle), 0, memory_order_relaxed);
}

void sizes_forget(void)
{
	for (size_t i = 0; i < count_of(known_sizes); i++)
		known_sizes[i] = 0;
}
