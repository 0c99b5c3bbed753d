/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A UB port of the 950. */
#ifndef NPU_ENGINE_UDMA_H
#define NPU_ENGINE_UDMA_H

#include "device/hccp/library.h"
#include "engine/rdma/driver.h"

extern const struct npu_engine_ops npu_udma_engine;

/*
 * The vendor's published code posts to these ports from kernels, or inside
 * HCCL. Where it is silent about a plain host program, this engine assumes what
 * follows; "fi_npu check" probes each line under the same name.
 *
 * udma-route     The device's first EID reaches the peer's first, unless
 *                FI_NPU_UDMA_EID picks another. The driver finds the path when
 *                a queue pair is imported, as it does for the vendor's SHMEM;
 *                HCCL names a path instead.
 * udma-doorbell  rtUbDbSend, given the position that RaBatchSendWr returned,
 *                starts all the requests before it. That holds without an
 *                import at the target.
 * udma-fence     A strongly ordered, fenced read lands after the data of all
 *                earlier requests.
 * udma-index     Requests that ask for no completion need no polling, and
 *                RaCtxUpdateCi with that same position frees their entries.
 * udma-error     After a refused request the fence does not land, the queue
 *                pair says that it has stopped, and a new one works.
 */
#define NPU_UDMA_FENCE_FLAGS                                     \
	(NPU_UB_WR_STRONG_ORDER | NPU_UB_WR_COMPLETES_IN_ORDER | \
	 NPU_UB_WR_FENCE)

/* Room for the work requests, with a fence after each. */
#define NPU_UDMA_QUEUE_DEPTH 256

/* A set of queue pairs' ids, in which each stands for all that are alike. */
struct npu_udma_ids {
	uint8_t bits[128];
};

/* Each domain has a context of its own on the port. */
struct npu_udma_port {
	struct rdma_port base;
	struct npu_device *device;
	unsigned int physical;
	bool has_service;
	void *context;
	void *token_id; /* for its queue pairs */
	void *channel;
	void *cq;
	pthread_mutex_t lock; /* guards imported, which all workers share */
	struct npu_udma_ids imported;
};

int npu_udma_port_open(const struct npu_engine_env *env,
		       struct rdma_port **port, struct npu_fault *fault);
void npu_udma_port_close(struct rdma_port *port);

#endif /* NPU_ENGINE_UDMA_H */
