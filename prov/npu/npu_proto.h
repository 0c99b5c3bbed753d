/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The frames. An id names an operation of whoever issued it; one that has
 * ended since is ignored. docs/architecture.md shows the exchanges.
 */
#ifndef NPU_PROTO_H
#define NPU_PROTO_H

#include "hybm/source.h"
#include "link/link.h"
#include "npu.h"

enum npu_frame_type {
	/* The caller's first frame: it has confirmed the channel. */
	NPU_HELLO,
	/* A whole message. tag, data: the user's. */
	NPU_MESSAGE,
	/* A message to be asked for. tag, data: the user's; payload:
	 * npu_ready_to_send. */
	NPU_READY_TO_SEND,
	/* tag: the sender's id; data: the receiver's; payload:
	 * npu_clear_to_send. */
	NPU_CLEAR_TO_SEND,
	/* A staged part of a message. tag: the receiver's id; data: offset;
	 * payload: npu_ready_to_send. */
	NPU_OFFER,
	/* A stream frame. tag: the id of the operation that takes it; data:
	 * offset. */
	NPU_DATA,
	/* Ends an operation. tag: its id; data: a positive FI_E*, or 0;
	 * payload: none or npu_fault_detail. */
	NPU_FINISH,
	/* Asks for an acknowledgement, and nothing else. */
	NPU_FLUSH,
	/* data: how many more of the frames that asked for one have been
	 * handled. */
	NPU_ACK,
	/* RMA or an atomic. tag: the initiator's id; data: the user's; payload:
	 * npu_access_request. */
	NPU_ACCESS,
	/* A stream frame for that. tag: the initiator's id; data: offset.
	 * Empty: it has failed. */
	NPU_ACCESS_DATA,
	/* The sender may write part of a message itself. tag: its id; data:
	 * offset; payload: npu_ready_to_send, with a claim's ticket, the part's
	 * length and the whole buffer. */
	NPU_SHARE,
	/* A step of a group. tag: its id, or its name until it has one; data:
	 * the ticket of the member's round; payload: npu_group_header, then a
	 * share or a result. */
	NPU_GROUP,
	/* Like NPU_READY_TO_SEND, but NPU_PREVIEWED follows unasked. A receiver
	 * that takes the message now says NPU_FINISH, or acknowledges that. */
	NPU_PREVIEW,
	/* Like NPU_MESSAGE, but void if its preview was taken. */
	NPU_PREVIEWED,
	/* The target may copy part of an access itself. tag: key; data: the
	 * part's address; payload: npu_ready_to_send, with a claim's ticket and
	 * the initiator's part. */
	NPU_ACCESS_SHARE,
	/* The last frame of an endpoint that closes. tag: whether it has
	 * discarded messages for this peer; data: as for NPU_ACK. */
	NPU_GOODBYE,
	NPU_FRAME_TYPES
};

#define NPU_FRAME_TAGGED    0x01
#define NPU_FRAME_CQ_DATA   0x02
#define NPU_FRAME_WANTS_ACK 0x04
/* No data is left to move. NPU_ACCESS: an engine has done the work.
 * NPU_READY_TO_SEND: the message follows in place of the source. */
#define NPU_FRAME_MOVED 0x08
/* NPU_ACCESS_SHARE: the access is a write. */
#define NPU_FRAME_WRITES 0x10
/* NPU_CLEAR_TO_SEND: the receiver would rather fetch from staging buffers. */
#define NPU_FRAME_WANTS_OFFERS 0x20
/* Beyond a frame's eight bits, so no peer can set it: the target's own note
 * that the counters have yet to rise. */
#define NPU_FRAME_UNCOUNTED 0x100

/* Every flag, the links' included, joined by an operator. */
#define NPU_FRAME_FLAGS(op)                                                    \
	(NPU_FRAME_TAGGED op NPU_FRAME_CQ_DATA op NPU_FRAME_WANTS_ACK op       \
		 NPU_FRAME_MOVED op NPU_FRAME_WRITES op NPU_FRAME_WANTS_OFFERS \
			 op NPU_FRAME_AWAITED op NPU_FRAME_STREAM op           \
				 NPU_FRAME_UNCOUNTED)

_Static_assert(NPU_FRAME_FLAGS(+) == NPU_FRAME_FLAGS(|),
	       "two frame flags share a bit");

struct npu_ready_to_send {
	uint64_t id;
	uint64_t len;
	struct npu_source source; /* npu_source_size bytes of it */
};

/* Where the message is, with NPU_FRAME_MOVED. */
#define NPU_ENCLOSED_AT offsetof(struct npu_ready_to_send, source)

static inline size_t
npu_ready_to_send_size(const struct npu_ready_to_send *ready)
{
	return offsetof(struct npu_ready_to_send, source) +
	       npu_source_size(&ready->source);
}

struct npu_clear_to_send {
	uint64_t len; /* may be less than was offered */
	struct npu_device_id device; /* of the buffer; zeros for host memory */
};

struct npu_fault_detail {
	int32_t code;
	char text[NPU_FAULT_TEXT];
};

enum npu_group_kind {
	NPU_GROUP_JOIN, /* a member's first share */
	NPU_GROUP_GIVE, /* a later one */
	NPU_GROUP_WITHDRAW, /* takes a join back */
	NPU_GROUP_RESULT, /* the root's answer: all shares, from offset on */
	NPU_GROUP_BREAK,
	NPU_GROUP_NUDGE, /* does nothing, but fails if the member has gone */
};

struct npu_group_header {
	uint32_t kind;
	uint32_t rank; /* the member's, or 0 in a break that the root sends */
	uint32_t culprit;
	uint32_t err; /* a positive FI_E* */
	uint64_t offset;
};

enum npu_access_kind {
	NPU_ACCESS_READ,
	NPU_ACCESS_WRITE,
	NPU_ACCESS_ATOMIC,
};

/*
 * Only the segments in use are sent. A write's data, or an atomic's operands
 * and then its compare values, follow if they fit, and come as NPU_ACCESS_DATA
 * if not.
 */
struct npu_access_request {
	uint8_t kind;
	uint8_t segment_count;
	uint8_t form; /* enum npu_atomic_form */
	uint8_t op;
	uint8_t datatype;
	uint8_t reserved[3];
	struct fi_rma_iov segments[NPU_IOV_LIMIT];
};

static inline size_t npu_access_request_size(size_t segment_count)
{
	return offsetof(struct npu_access_request, segments) +
	       segment_count * sizeof(struct fi_rma_iov);
}

_Static_assert(sizeof(struct npu_access_request) + NPU_EAGER_SIZE <=
		       NPU_FRAME_PAYLOAD,
	       "an eager access fits a frame");

#endif /* NPU_PROTO_H */
