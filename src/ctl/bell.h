/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A bell wakes a sleeper from any thread or process of the host. It is a named
 * datagram socket, so ringing it needs no descriptor of the sleeper's.
 */
#ifndef NPU_CTL_BELL_H
#define NPU_CTL_BELL_H

#include "ctl/board.h"
#include "ctl/transport.h"

struct npu_ctl;

struct npu_bell {
	uint64_t id;
	int fd; /* readable once rung */
	struct npu_unix_name name;
};

int npu_bell_open(struct npu_ctl *ctl, struct npu_bell *bell);
void npu_bell_close(struct npu_bell *bell);
/* Fails only for lack of memory or descriptors. */
int npu_bell_ring(struct npu_ctl *ctl, uint64_t id);
void npu_bell_silence(struct npu_bell *bell);

NPU_COLD void npu_sleepers_ring(struct npu_ctl *ctl,
				struct npu_sleepers *sleepers);

static inline void npu_sleepers_wake(struct npu_ctl *ctl,
				     struct npu_sleepers *sleepers)
{
	if (npu_unlikely((uint32_t) atomic_load(&sleepers->armed)))
		npu_sleepers_ring(ctl, sleepers);
}

static inline void npu_sleepers_join(struct npu_sleepers *sleepers,
				     unsigned int seat,
				     const struct npu_bell *bell)
{
	atomic_store_explicit(&sleepers->bells[seat], bell->id,
			      memory_order_relaxed);
	atomic_fetch_add(&sleepers->armed, 1ULL << 32);
	atomic_fetch_or(&sleepers->armed, 1ULL << seat);
}

static inline void npu_sleepers_leave(struct npu_sleepers *sleepers,
				      unsigned int seat)
{
	atomic_fetch_and(&sleepers->armed, ~(1ULL << seat));
}

#endif /* NPU_CTL_BELL_H */
