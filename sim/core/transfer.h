/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What copies, fills and reduces have in common. */
#ifndef SIM_TRANSFER_H
#define SIM_TRANSFER_H

#include "core/region.h"
#include "core/stream.h"

enum {
	SIM_ASYNC = 1 << 0,
	/* May touch an IPC import of another device's memory. */
	SIM_TO_PEERS = 1 << 1,
	SIM_NO_IMPORTS = 1 << 2,
};

struct sim_transfer {
	struct sim_task task;
	/* Does one piece, without the lock. */
	void (*apply)(const struct sim_transfer *transfer, char *dst,
		      const char *src, size_t len);
	char *dst;
	const char *src; /* NULL for a fill */
	size_t len;
	unsigned int flags;
	/* NPU_SIM_TRAFFIC_KINDS if it is not counted. */
	enum npu_sim_traffic traffic;
	union {
		uint64_t value;
		struct {
			aclrtReduceKind kind;
			const struct sim_element *element;
		} reduce;
	};

	uint64_t serial;
	bool pinned_dst, pinned_src;
};

/* Checks both ends for the current device, and notes what they are now. */
aclError sim_transfer_prepare(struct sim_transfer *transfer);
aclError sim_transfer_run(struct sim_transfer *transfer);
/* Cards may or may not reduce on a peer, so a variable decides. */
aclError sim_check_peer_update(const void *addr);
/* Queues a copy of a prepared transfer. */
aclError sim_transfer_queue(const struct sim_transfer *transfer,
			    aclrtStream stream);

#endif
