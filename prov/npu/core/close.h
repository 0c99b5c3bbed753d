/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How a worker ends. */
#ifndef NPU_CORE_CLOSE_H
#define NPU_CORE_CLOSE_H

#include "core/worker.h"

/*
 * Discards what it has under way, but for what its peers are owed, and closes
 * its links. On return no peer is copying its buffers. The caller holds no
 * lock. A second call does nothing.
 */
void npu_worker_close(struct npu_worker *worker);

/*
 * The same for its transmits or its receives alone (FI_TRANSMIT or FI_RECV), as
 * one of its contexts closes. It needs the lock, and drops it while it waits.
 * False if a peer may still fetch from a buffer. Only npu_worker_close can
 * forbid that, so the worker has cancelled the receives under way, and takes no
 * more.
 */
bool npu_worker_discard(struct npu_worker *worker, uint64_t side);

/* Tells those in the AV of our close that no channel will tell. */
void npu_unmet_tell(struct npu_worker *worker);

#endif /* NPU_CORE_CLOSE_H */
