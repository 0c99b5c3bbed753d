/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What differs between the kinds of RDMA port: the host's NIC (roce), and an
 * NPU's own RoCE port (hccp) or UB port (udma). Calls on different objects may
 * come from different threads at once.
 */
#ifndef NPU_ENGINE_RDMA_DRIVER_H
#define NPU_ENGINE_RDMA_DRIVER_H

#include "engine/engine.h"
#include "util/list.h"

/* The most work requests that a queue pair holds, on the host and on an NPU. */
#define RDMA_DEPTH	  64
#define RDMA_DEVICE_DEPTH 32
/* The most in one post on an NPU, where a fence may follow them. */
#define RDMA_DEVICE_BATCH (RDMA_DEVICE_DEPTH + 1)

/* What a UB port moves in one work request; an NPU's RoCE port takes more. */
#define RDMA_DEVICE_PIECE (256 * NPU_MIB)

/* Each driver's own structures begin with these two. */
struct rdma_port {
	bool is_polled; /* if not, a fence shows what has completed */
	bool has_atomics;
	size_t write_max, read_max; /* in one work request */
	/* The host's. Its queue pairs' addresses begin with its GID. */
	struct npu_rdma *nic;
};

struct rdma_qp {
	struct rdma_port *port;
	unsigned int depth;
	unsigned int inline_size;
	bool is_connected; /* the core's */
};

/* These two go to peers, and only a driver knows what they hold. */
struct rdma_qp_address {
	uint8_t bytes[208];
};

struct rdma_key {
	uint8_t bytes[144];
};

#define rdma_pack(blob, object)                                            \
	do {                                                               \
		_Static_assert(sizeof(*(object)) <= sizeof((blob)->bytes), \
			       "too long");                                \
		memset(blob, 0, sizeof(*(blob)));                          \
		memcpy((blob)->bytes, object, sizeof(*(object)));          \
	} while (0)
#define rdma_unpack(blob, object) \
	memcpy(object, (blob)->bytes, sizeof(*(object)))

/* Memory as a port knows it: registered here, or imported from a peer. */
struct rdma_segment {
	void *handle;
	uint32_t key;
};

/* A registration. */
struct rdma_mr {
	struct rdma_segment segment;
	void *token_id; /* UB's */
	struct rdma_key key;
	uint64_t pd; /* the key works only through queue pairs in this one */
};

struct rdma_doorbell {
	uint32_t queue;
	uint64_t position;
};

enum rdma_opcode {
	RDMA_WRITE,
	RDMA_READ,
	RDMA_FETCH_ADD,
	RDMA_COMPARE_SWAP,
};

/* A work request. */
struct rdma_wr {
	enum rdma_opcode opcode;
	bool is_inline; /* local is not set */
	bool is_fence; /* it starts when all earlier ones have finished */
	uint32_t len;
	void *addr;
	uint64_t remote_addr;
	struct rdma_segment local, remote;
	uint64_t operand, compare;
	/* Set by post, where they mean something. */
	uint32_t packets;
	struct rdma_doorbell doorbell; /* starts it and all before it */
};

struct rdma_qp_attr {
	uint64_t id; /* of the connection, and unique */
	/* For a responder, which posts nothing. */
	const struct rdma_qp_address *initiator;
	uint64_t pd;
};

struct npu_slots;

/* A call that fails fills in fault, and leaves nothing to undo. */
struct rdma_driver {
	/* A bit for each enum npu_soc with such a port; 0 for the host's. */
	unsigned int socs;
	enum npu_feature feature; /* that enables an NPU's port */

	int (*open)(const struct npu_engine_env *env, struct rdma_port **port,
		    struct npu_fault *fault);
	void (*close)(struct rdma_port *port);

	/* local->access has remote rights, or else FI_READ and FI_WRITE. */
	int (*reg)(struct rdma_port *port, const struct npu_local *local,
		   struct rdma_mr *mr, struct npu_fault *fault);
	/* is_stale: a peer may go on using the key. */
	void (*dereg)(struct rdma_port *port, struct rdma_mr *mr,
		      bool is_stale);
	/* Optional: without these, a key is a segment's 32-bit key. */
	int (*import)(struct rdma_port *port, const struct rdma_key *key,
		      struct rdma_segment *segment, struct npu_fault *fault);
	void (*unimport)(struct rdma_port *port, struct rdma_segment *segment);

	/* -ESTALE if the protection domain has gone. */
	int (*qp_open)(struct rdma_port *port, const struct rdma_qp_attr *attr,
		       struct rdma_qp_address *address, struct rdma_qp **qp,
		       struct npu_fault *fault);
	/*
	 * Both ends repeat it while it gives -FI_EAGAIN. -FI_EADDRINUSE: a new
	 * pair of ends may do better. -ENOLINK: there is no route.
	 */
	int (*qp_connect)(struct rdma_qp *qp,
			  const struct rdma_qp_address *other,
			  struct npu_fault *fault);
	/* Stops whatever was posted. */
	void (*qp_close)(struct rdma_qp *qp);

	/* A failure spoils the queue pair. */
	int (*post)(struct rdma_qp *qp, struct rdma_wr *const *wrs,
		    size_t count, struct npu_fault *fault);
	/*
	 * Counts the further work requests that have succeeded. If the next has
	 * failed, it returns -ESTALE for a refused key, -ENOLINK for what may
	 * be an outage, or another error.
	 */
	int (*poll)(struct rdma_qp *qp, unsigned int *count,
		    struct npu_fault *fault);

	/* The rest of the host's port. */

	/* Registered buffers, to copy short transfers through. */
	int (*open_bounce)(struct rdma_port *port, struct npu_slots *slots);
	/* Whether a fork may have moved the process off these pages. */
	bool (*is_outdated)(const struct rdma_mr *mr);
	/* Whether a responder's protection domain has gone. */
	bool (*is_obsolete)(struct rdma_qp *qp);
	/*
	 * Stops a responder. Returns whether it had refused an access, and sets
	 * *packets to the count that it took, modulo 2^24, if it can tell.
	 */
	bool (*stop)(struct rdma_qp *qp, int32_t *packets);

	/* The rest of an NPU's port. */

	/* Enqueues a struct rdma_doorbell, as an npu_step does. */
	int (*ring)(const void *doorbell, void *stream,
		    struct npu_fault *fault);
	/* Optional: tries the port out on some spare device memory. */
	int (*vet)(struct rdma_port *port, const struct npu_local *spare,
		   struct npu_fault *fault);
	/* Optional: all that was posted up to that doorbell has finished. */
	int (*retire)(struct rdma_qp *qp, const struct rdma_doorbell *doorbell,
		      struct npu_fault *fault);
	/* Optional: fails if the queue pair has. Without it, a queue pair that
	 * has failed refuses posts. */
	int (*check)(struct rdma_qp *qp, struct npu_fault *fault);
};

#endif /* NPU_ENGINE_RDMA_DRIVER_H */
