/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Transfers: requests that move a buffer, and how that goes as frames. */
#ifndef NPU_PROTO_STREAM_H
#define NPU_PROTO_STREAM_H

#include "core/buf.h"
#include "core/request.h"
#include "proto/wire.h"

struct npu_transfer {
	struct npu_request req;
	uint64_t peer_id; /* of the request at the other end, or 0 */
	/* The first len bytes of buf are to be moved. done of them have been at
	 * the front, and tail at the back. */
	size_t len;
	size_t done;
	size_t tail;
	size_t taken; /* of the frame in hand */
	npu_step
		*filled; /* set while it takes frames, and run after the last */
	struct npu_pinned *stage; /* NULL unless device memory is on its way */
	struct npu_buf buf;
};

static inline struct npu_transfer *npu_transfer_of(struct npu_request *req)
{
	return container_of(req, struct npu_transfer, req);
}

/* All but its buffer. */
static inline void npu_transfer_init(struct npu_transfer *transfer)
{
	memset(&transfer->peer_id, 0,
	       offsetof(struct npu_transfer, buf) -
		       offsetof(struct npu_transfer, peer_id));
}

/* A transfer of a piece of the whole, which outlives it. Its release must call
 * npu_part_release, which passes on any failure. */
void *npu_part_new(struct npu_transfer *whole,
		   const struct npu_request_ops *ops);
void npu_part_release(struct npu_transfer *part, struct npu_transfer *whole);

/* These three are for a transfer's struct npu_request_ops. */
void npu_transfer_stop(struct npu_request *req);
int npu_transfer_take(struct npu_request *req, const struct npu_frame *frame,
		      const void *payload);
void *npu_transfer_place(struct npu_request *req, const struct npu_frame *frame,
			 size_t *len);

/* Takes all its len bytes, which fit one frame, and runs the step once they are
 * in its buffer. The request may be gone afterwards. */
void npu_transfer_fill(struct npu_transfer *transfer, const void *bytes,
		       npu_step *then);
/* Runs filled if no more data is due. */
void npu_transfer_check_filled(struct npu_transfer *transfer);
/* Sends the rest as frames of this type, at offsets from base on. 0 when all
 * have gone. */
int npu_transfer_send(struct npu_transfer *transfer, unsigned int type,
		      uint64_t id, uint64_t base);
/* Replaces its buffer with a copy in host memory, which it waits for. */
int npu_transfer_copy_buf(struct npu_transfer *transfer);
/* Sends it the peer's request's NPU_FIN, unless that has been done. */
int npu_transfer_tell_peer(struct npu_transfer *transfer);

/* Sends one frame that is owed: a header, and then two buffers in host memory.
 * The second may be NULL. It sets the frame's length. */
NPU_INLINE int npu_send_gathered(struct npu_conn *conn, struct npu_frame frame,
				 const void *header, size_t header_len,
				 const struct npu_buf *buf,
				 const struct npu_buf *more)
{
	struct iovec iov[1 + 2 * NPU_IOV_LIMIT];
	size_t count = 0;

	iov[count++] = (struct iovec){(void *) header, header_len};
	count += npu_buf_list(buf, iov + count);
	if (more)
		count += npu_buf_list(more, iov + count);
	frame.word |= npu_frame_word(
		0, 0, header_len + buf->len + (more ? more->len : 0));
	return npu_conn_sendv_owed(conn, &frame, iov, count);
}

#endif /* NPU_PROTO_STREAM_H */
