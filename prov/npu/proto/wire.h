/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The protocols' frames, beside the core's own in core/protocol.h. */
#ifndef NPU_PROTO_WIRE_H
#define NPU_PROTO_WIRE_H

#include "core/limits.h"
#include "core/protocol.h"
#include "hybm/source.h"
#include <rdma/fi_rma.h>

enum npu_frame_type {
	/* A whole message. tag, data: the user's. */
	NPU_EAGER = NPU_CORE_FRAMES,
	/* Ready to send: announces a message. tag, data: the user's; payload:
	 * npu_rts. */
	NPU_RTS,
	/* Clear to send: asks for its data. tag: the sender's id; data: the
	 * receiver's; payload: npu_cts. */
	NPU_CTS,
	/* A stream frame that follows an NPU_RTS unasked. tag: the sender's id;
	 * data: offset. */
	NPU_PUSHED,
	/* A part of it waits in a staging buffer. tag: the receiver's id; data:
	 * offset; payload: npu_rts. */
	NPU_STAGED,
	/* The sender may write the front of it itself. tag: its id; data: the
	 * whole length; payload: npu_rts, with a handoff's ticket for an id. */
	NPU_SPLIT,
	/* RMA or an atomic. tag: the initiator's id; data: the user's; payload:
	 * npu_access_header. */
	NPU_ACCESS,
	/* A stream frame for that. tag: the initiator's id; data: offset.
	 * Empty: it has failed. */
	NPU_ACCESS_DATA,
	/* The target may copy the front of an access itself. tag: key; data:
	 * address; payload: as for NPU_SPLIT. */
	NPU_ACCESS_SPLIT,
	/* The target has seen that offer, and left it. It has no fields. */
	NPU_ACCESS_LEFT,
	/* These three are described in coll/group_state.h. A message of a
	 * collective, or a fragment of one. */
	NPU_GROUP_PUSH,
	/* The announcement of one, which goes on like NPU_RTS. */
	NPU_GROUP_RTS,
	NPU_GROUP_BREAK,
};

#define NPU_FRAME_TAGGED    0x01
#define NPU_FRAME_CQ_DATA   0x02
#define NPU_FRAME_WANTS_ACK 0x04
/* No data is left to move. NPU_ACCESS: an engine has done the work. NPU_RTS:
 * the message follows in place of the source. */
#define NPU_FRAME_MOVED 0x08
/* NPU_ACCESS_SPLIT: the access is a write. */
#define NPU_FRAME_WRITES 0x10
/* NPU_CTS: the receive was posted before the message came. */
#define NPU_FRAME_WAS_POSTED 0x10
/* NPU_CTS: the receiver would rather fetch from staging buffers. */
#define NPU_FRAME_WANTS_STAGING 0x20
/* NPU_RTS: the data follows as NPU_PUSHED. */
#define NPU_FRAME_PUSHES 0x20
/* NPU_ACCESS: it has failed at the initiator, and is only to be counted. */
#define NPU_FRAME_FAILED 0x20

_Static_assert(NPU_FRAME_WANTS_STAGING < NPU_FRAME_AWAITED,
	       "the links' flags lie above these");

struct npu_rts {
	uint64_t id;
	uint64_t len;
	struct npu_source source; /* npu_source_size bytes of it */
};

/* Where the message is, with NPU_FRAME_MOVED. */
#define NPU_ENCLOSED_AT offsetof(struct npu_rts, source)

static inline size_t npu_rts_size(const struct npu_rts *rts)
{
	return offsetof(struct npu_rts, source) + npu_source_size(&rts->source);
}

/* False if the payload is not one. */
static inline bool npu_rts_parse(struct npu_rts *rts,
				 const struct npu_frame *frame,
				 const void *payload)
{
	const size_t least = offsetof(struct npu_rts, source.rkey);

	if (frame->len < least)
		return false;
	memcpy(rts, payload, least);
	if (frame->len != npu_rts_size(rts) || rts->len > NPU_MAX_MSG_SIZE)
		return false;
	if (frame->len > least)
		memcpy(rts, payload, sizeof(*rts));
	return true;
}

/* Of the message that an NPU_EAGER or a valid NPU_RTS stands for. */
static inline size_t npu_message_len(const struct npu_frame *frame,
				     const void *payload)
{
	uint64_t len = frame->len;

	if (frame->type == NPU_RTS)
		memcpy(&len,
		       (const char *) payload + offsetof(struct npu_rts, len),
		       sizeof(len));
	return len;
}

/* The frame flags that an operation's flags call for. */
NPU_INLINE unsigned int npu_frame_flags(uint64_t flags)
{
	return (flags & FI_TAGGED ? NPU_FRAME_TAGGED : 0) |
	       (flags & FI_REMOTE_CQ_DATA ? NPU_FRAME_CQ_DATA : 0);
}

struct npu_cts {
	uint64_t len; /* may be less than was announced */
	struct npu_device_id device; /* of the buffer; zeros for host memory */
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
struct npu_access_header {
	uint8_t kind;
	uint8_t segment_count;
	uint8_t form; /* enum npu_atomic_form */
	uint8_t op;
	uint8_t datatype;
	uint8_t reserved[3];
	struct fi_rma_iov segments[NPU_IOV_LIMIT];
};

/* With one segment, which the caller fills in. */
NPU_INLINE void npu_access_header_init(struct npu_access_header *header,
				       unsigned int kind, unsigned int form,
				       unsigned int op, unsigned int datatype)
{
	const uint8_t head[offsetof(struct npu_access_header, segments)] = {
		(uint8_t) kind, 1, (uint8_t) form, (uint8_t) op,
		(uint8_t) datatype};

	memcpy(header, head, sizeof(head));
}

static inline size_t npu_access_header_size(size_t segment_count)
{
	return offsetof(struct npu_access_header, segments) +
	       segment_count * sizeof(struct fi_rma_iov);
}

/* Copies only the segments in use. */
static inline void
npu_access_header_assign(struct npu_access_header *to,
			 const struct npu_access_header *from)
{
	memcpy(to, from, npu_access_header_size(1));
	for (size_t i = 1; i < from->segment_count; i++)
		to->segments[i] = from->segments[i];
}

_Static_assert(1 + 2 * NPU_IOV_LIMIT <= NPU_FRAME_IOVS,
	       "a frame gathers a header, operands and compare values");
_Static_assert(sizeof(struct npu_access_header) + NPU_EAGER_SIZE <=
		       NPU_FRAME_PAYLOAD,
	       "an eager access fits a frame");

#endif /* NPU_PROTO_WIRE_H */
