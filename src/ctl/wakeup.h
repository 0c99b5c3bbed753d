/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A wakeup wakes a sleeper from any thread or process of the host. It is a
 * named datagram socket, so a sender needs no descriptor of the sleeper's. */
#ifndef NPU_CTL_WAKEUP_H
#define NPU_CTL_WAKEUP_H

#include "ctl/ctlseg.h"
#include "ctl/transport.h"

struct npu_ctl;

struct npu_wakeup {
	uint64_t id;
	int fd; /* readable once a wakeup has been sent */
	struct npu_unix_name name;
};

int npu_wakeup_open(struct npu_ctl *ctl, struct npu_wakeup *wakeup);
void npu_wakeup_close(struct npu_wakeup *wakeup);
/* Fails only for lack of memory or descriptors. */
int npu_wakeup_send(struct npu_ctl *ctl, uint64_t id);
void npu_wakeup_drain(struct npu_wakeup *wakeup);

NPU_COLD void npu_sleepers_signal(struct npu_ctl *ctl,
				  struct npu_sleepers *sleepers);

static inline void npu_sleepers_wake(struct npu_ctl *ctl,
				     struct npu_sleepers *sleepers)
{
	if (npu_unlikely((uint32_t) atomic_load(&sleepers->armed)))
		npu_sleepers_signal(ctl, sleepers);
}

static inline void npu_sleepers_join(struct npu_sleepers *sleepers,
				     unsigned int seat,
				     const struct npu_wakeup *wakeup)
{
	atomic_store_explicit(&sleepers->wakeups[seat], wakeup->id,
			      memory_order_relaxed);
	atomic_fetch_add(&sleepers->armed, 1ULL << 32);
	atomic_fetch_or(&sleepers->armed, 1ULL << seat);
}

static inline void npu_sleepers_leave(struct npu_sleepers *sleepers,
				      unsigned int seat)
{
	atomic_fetch_and(&sleepers->armed, ~(1ULL << seat));
}

#endif /* NPU_CTL_WAKEUP_H */
