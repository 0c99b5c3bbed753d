/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Device buffers from which peers fetch messages that are not registered. A
 * peer may hold its buffers for any time, so none waits for another's. Workers
 * share the pool, as each would otherwise hold 16 MiB of a device.
 */
#ifndef NPU_HYBM_STAGING_H
#define NPU_HYBM_STAGING_H

#include "hybm/import.h"

#define NPU_STAGING_SIZE NPU_MIB

/* -FI_EAGAIN: once the peer has given one back. Any other error: do without. */
int npu_staging_take(struct npu_hybm_peer *peer, struct npu_device *device,
		     void **buf);
void npu_staging_give(struct npu_hybm_peer *peer, void *buf);
/* The buffers themselves go with the heap. */
void npu_staging_destroy(struct npu_hybm *hybm);

#endif /* NPU_HYBM_STAGING_H */
