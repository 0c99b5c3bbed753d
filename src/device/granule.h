/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Recognises host memory without asking a device's runtime.
 *
 * The driver maps its addresses in granules: whole, aligned GiB. So a granule
 * that holds a mapping of ours which never goes away is not the driver's, and
 * cannot become so.
 */
#ifndef NPU_DEVICE_GRANULE_H
#define NPU_DEVICE_GRANULE_H

#include "util/base.h"

#define NPU_GRANULE_BITS 30
/* Covers 48 bits. The driver uses no address beyond them. */
#define NPU_GRANULES ((size_t) 1 << 18)

enum npu_granule_state {
	NPU_GRANULE_UNSEEN,
	NPU_GRANULE_FULL, /* it had no room for a mapping of ours */
	NPU_GRANULE_READABLE, /* full, and vouched for only by reading */
	NPU_GRANULE_UNPINNABLE, /* the kernel will not read it */
	/* These last two are known to be the host's. */
	NPU_GRANULE_CLAIMED, /* until npu_granules_release */
	NPU_GRANULE_HOST, /* for the life of the process */
};

/* Any thread writes an entry. It publishes nothing else, so all is relaxed. */
extern __attribute__((
	visibility("hidden"))) _Atomic uint8_t npu_granules[NPU_GRANULES];

NPU_INLINE _Atomic uint8_t *npu_granule_of(const void *addr)
{
	return &npu_granules[((uintptr_t) addr >> NPU_GRANULE_BITS) %
			     NPU_GRANULES];
}

/* False if it cannot tell. */
NPU_INLINE bool npu_is_known_host(const void *addr)
{
	return npu_likely(atomic_load_explicit(npu_granule_of(addr),
					       memory_order_relaxed) >=
			  NPU_GRANULE_CLAIMED);
}

/* The same, after trying to make it known. */
bool npu_granule_learn(const void *addr);

static inline bool npu_is_host_for_good(const void *addr)
{
	return npu_granule_learn(addr) &&
	       *npu_granule_of(addr) == NPU_GRANULE_HOST;
}

/* For a mapping of ours, whose whole granules have no room for a guard. It is
 * released before it is unmapped. */
void npu_granules_claim(const void *addr, size_t len);
void npu_granules_release(const void *addr, size_t len);
/* For the rest, at the price of a system call. False if it cannot tell. */
bool npu_kernel_knows_host(const void *addr);
/* Has the kernel read a byte, as it would for a peer. -EFAULT if it cannot. */
int npu_kernel_read(const void *addr);

/* Whether that has failed in its granule, as for the runtime's pinned
 * memory. */
static inline bool npu_is_known_unpinnable(const void *addr)
{
	return atomic_load_explicit(npu_granule_of(addr),
				    memory_order_relaxed) ==
	       NPU_GRANULE_UNPINNABLE;
}

#endif /* NPU_DEVICE_GRANULE_H */
