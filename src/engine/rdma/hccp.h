/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The RoCE port of an A2 or an A3. */
#ifndef NPU_ENGINE_HCCP_H
#define NPU_ENGINE_HCCP_H

#include "device/hccp/library.h"
#include "engine/rdma/driver.h"

extern const struct npu_engine_ops npu_hccp_engine;

/* A process opens each device's port once, for all its domains. */
struct npu_hccp_port {
	struct rdma_port base;
	unsigned int users;
	struct npu_rdev place;
	void *rdev;
	bool owns_rdev;
	bool has_service;
	bool owns_service;
	/* The device's own TCP sockets, over which queue pairs connect. */
	void *sockets;
	unsigned int tcp_port; /* 0 unless it is listening */
};

int npu_hccp_port_open(const struct npu_engine_env *env,
		       struct rdma_port **port, struct npu_fault *fault);
void npu_hccp_port_close(struct rdma_port *port);

#endif /* NPU_ENGINE_HCCP_H */
