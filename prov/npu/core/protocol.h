/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * How a protocol plugs into the core, and the frames that are the core's own.
 * An id in a frame names a request of whoever issued it; one that has ended
 * since is ignored. docs/architecture.md shows the exchanges.
 */
#ifndef NPU_CORE_PROTOCOL_H
#define NPU_CORE_PROTOCOL_H

#include "link/link.h"

struct npu_conn;
struct npu_worker;

enum npu_core_frame {
	/* The caller's first frame: it has confirmed the channel. With a tag:
	 * the close that it called about was a context's, and is over. */
	NPU_HELLO,
	/* The last frame of a worker that closes. tag: whether it has discarded
	 * messages for this peer; data: as for NPU_ACK. */
	NPU_GOODBYE,
	/* Asks for an acknowledgement, and nothing else. */
	NPU_FLUSH,
	/* data: how many more of the frames that asked for one have been
	 * handled. */
	NPU_ACK,
	/* Ends a request. tag: its id; data: a positive FI_E*, or 0; payload:
	 * none or npu_fault_detail. */
	NPU_FIN,
	/* A stream frame for a request. tag: its id; data: offset. */
	NPU_DATA,
	NPU_CORE_FRAMES,
	NPU_FRAME_TYPES = UINT8_MAX + 1
};

struct npu_fault_detail {
	int32_t code;
	char text[NPU_FAULT_TEXT];
};

/* Returns 0, or an error that ends the channel. To be given the frame again
 * later, it returns what npu_conn_stall does. */
typedef int npu_frame_handler(struct npu_conn *conn,
			      const struct npu_frame *frame,
			      const void *payload);

struct npu_frame_ops {
	unsigned int type;
	npu_frame_handler *handle;
	/* Stream frames alone have it. See struct npu_link_sink. */
	void *(*place)(struct npu_conn *conn, const struct npu_frame *frame,
		       size_t *len);
};

/* Everything but the offsets is the protocol's to fill in, and is optional. */
struct npu_protocol {
	const struct npu_frame_ops *frames; /* a NULL handle ends them */
	size_t request_size; /* of its largest */
	/* Its own state in each connection and worker, which starts zeroed. */
	size_t conn_size;
	size_t worker_size;
	void (*init_conn)(struct npu_conn *conn);
	void (*init_worker)(struct npu_worker *worker);
	/* No more frames will come. It lets go of the connections. */
	void (*close_worker)(struct npu_worker *worker);
	/* With no lock held. */
	void (*free_worker)(struct npu_worker *worker);
	/* Nothing more can be expected from the peer, whose requests have been
	 * seen to. -FI_EAGAIN to be told again. */
	int (*peer_failed)(struct npu_conn *conn, int err);
	/* The same for a peer that has closed in good order too. */
	void (*peer_gone)(struct npu_conn *conn, int err);

	size_t conn_offset;
	size_t worker_offset;
	struct npu_protocol *next;
};

/* Fixed before the first worker is made. */
extern struct npu_protocols {
	struct npu_frame_ops frames[NPU_FRAME_TYPES];
	struct npu_protocol *first;
	size_t request_size;
	size_t conn_size;
	size_t worker_size;
} npu_protocols;

void npu_protocol_register(struct npu_protocol *protocol);

/* Over those that have the hook. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define npu_foreach_protocol(protocol, hook)                            \
	for (const struct npu_protocol *protocol = npu_protocols.first; \
	     protocol; protocol = protocol->next)                       \
		if (protocol->hook)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void *npu_conn_state(const struct npu_conn *conn,
				   const struct npu_protocol *protocol)
{
	return (char *) conn + protocol->conn_offset;
}

static inline void *npu_worker_state(const struct npu_worker *worker,
				     const struct npu_protocol *protocol)
{
	return (char *) worker + protocol->worker_offset;
}

#endif /* NPU_CORE_PROTOCOL_H */
