/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Atomics on this process's device memory: read, change and write back. */
#ifndef NPU_PROTO_DEVICE_ATOMIC_H
#define NPU_PROTO_DEVICE_ATOMIC_H

#include "core/buf.h"
#include "util/atomic_op.h"

struct npu_device_atomic {
	struct npu_atomic atomic;
	struct npu_piece piece;
	/* One copy may span those for which this is the same, and not 0. */
	uint64_t region;
	struct npu_fault *fault; /* gets its failure */
	struct npu_list entry;
};

/* Applies them in order, and detaches each. Neighbours share their copies. */
void npu_device_atomics_apply(struct npu_list *burst);

#endif /* NPU_PROTO_DEVICE_ATOMIC_H */
