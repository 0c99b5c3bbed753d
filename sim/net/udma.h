/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The UDMA ports of the 950. */
#ifndef SIM_UDMA_H
#define SIM_UDMA_H

#include "net/queue.h"

#define SIM_UB_INVALID	 (RA_INVALID + RA_IN_RDMA)
#define SIM_UB_FAILED	 (RA_DRIVER_FAILED + RA_IN_RDMA)
#define SIM_UB_MAX_DEPTH 32768
#define SIM_UB_MAX_SGES	 13
#define SIM_UB_MAX_LEN	 (256U << 20)
#define SIM_UB_FUNCTION	 3
#define SIM_UB_DIE	 1

struct sim_cq {
	struct sim_node node;
	struct sim_node *channel;
	/* No host call takes an entry, so only the scheduler makes room. */
	bool drained;
	uint32_t room;
};

/* An imported jetty or imported memory. */
struct sim_remote {
	struct sim_node node;
	struct sim_target target;
};

/* A child of the context that @context names, or NULL after a violation. */
void *sim_ub_child(void *context, enum sim_object type, void *handle);

/* Keys are opaque to the caller; @bytes has room for at least 64. */
uint8_t sim_ub_make_key(uint8_t *bytes, enum sim_object type, uint32_t address,
			uint32_t number);
aclError sim_ub_import(void *context, enum sim_object type,
		       const uint8_t *bytes, uint8_t size, uint32_t token,
		       void **handle);
aclError sim_ub_unimport(void *context, enum sim_object type, void *handle);

#endif
