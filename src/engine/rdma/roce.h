/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * RDMA reads, writes and atomics on host memory, through libibverbs. The engine
 * does not use the verbs link's queue pairs, since a stale key breaks the one
 * that it is used on.
 */
#ifndef NPU_ENGINE_RDMA_ROCE_H
#define NPU_ENGINE_RDMA_ROCE_H

#include "device/rdma.h"
#include "engine/rdma/driver.h"
#include "util/ranges.h"

extern const struct npu_engine_ops npu_roce_engine;

struct roce_port {
	struct rdma_port base;
	struct npu_rdma_cq cq; /* the responders', where nothing completes */

	pthread_mutex_t lock; /* guards the protection domains */
	struct npu_list pds; /* oldest first */
	uint64_t pd_count; /* ever made */
};

static inline struct roce_port *roce_port_of(struct rdma_port *port)
{
	return container_of(port, struct roce_port, base);
}

/* A protection domain for memory that peers may use. */
struct roce_pd {
	struct ibv_pd *verbs;
	atomic_uint users; /* the port's list, and responders */
	/* It has left the list. Set under the lock, and read without it. */
	atomic_bool is_obsolete;

	struct npu_list entry;
	uint64_t id;
	unsigned int pins;
	bool is_closed; /* to new pins */
	unsigned int forks; /* npu_pin_forks() when it was made */
	/* Addresses for which peers may hold stale rkeys. */
	struct npu_ranges retired;
	size_t retired_count;
};

int npu_roce_reg(struct rdma_port *port, const struct npu_local *local,
		 struct rdma_mr *mr, struct npu_fault *fault);
void npu_roce_dereg(struct rdma_port *port, struct rdma_mr *mr, bool is_stale);
bool npu_roce_is_outdated(const struct rdma_mr *mr);
/* NULL if it has gone. */
struct roce_pd *npu_roce_pd_get(struct roce_port *port, uint64_t id);
void npu_roce_pd_put(struct roce_pd *pd);
/* Those without pins. With the lock, unless the port is closing. */
void npu_roce_close_pds(struct roce_port *port);

#endif /* NPU_ENGINE_RDMA_ROCE_H */
