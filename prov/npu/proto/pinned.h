/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A transfer's device memory on its way to or from frames. It passes through
 * the pinned buffers of the worker's stages, which progress drives.
 */
#ifndef NPU_PROTO_PINNED_H
#define NPU_PROTO_PINNED_H

#include "proto/stream.h"

/* The id of a region that holds the piece, or 0. Neighbours that are in none
 * may be two allocations, which no copy can span. */
static inline uint64_t npu_region_around(struct npu_worker *worker,
					 uint64_t desc, struct npu_piece piece)
{
	struct npu_slice_info slice;

	return npu_slice_locate(&worker->memory, desc, piece.addr, piece.len,
				&slice) ?
		       slice.id :
		       0;
}

/* All of its buffer from done to len will go as frames, so the requests before
 * it in its queue may begin to read that. */
static inline void npu_pinned_allow_read_ahead(struct npu_transfer *transfer)
{
	transfer->req.may_read_ahead = transfer->buf.on_device;
}

/*
 * These are for the step at the head of a queue, and return -FI_EAGAIN
 * until the data is there. Each byte is read once, however long the link is
 * full.
 */

/* Returns how many bytes are at *host, of the device memory at done. */
ssize_t npu_pinned_read(struct npu_transfer *transfer, const void **host);
/* All of those have gone. */
void npu_pinned_sent(struct npu_transfer *transfer);
/* For a transfer that fits one frame: the same bytes in host memory. They last
 * until npu_transfer_stop. */
int npu_pinned_view(struct npu_transfer *transfer, struct npu_buf *view);
/* The same for a transmit, whose frame has a header before those bytes. */
int npu_pinned_view_to_send(struct npu_transfer *transfer, size_t header_len,
			    struct npu_buf *view);

/* Where the host may put the bytes of a piece of device memory, which may reach
 * beyond the frame in hand. Returns how many, or -FI_EAGAIN if the transfer is
 * long. */
ssize_t npu_pinned_place(struct npu_transfer *transfer, struct npu_piece piece,
			 char **host);
/* So many bytes have been put there. */
void npu_pinned_placed(struct npu_transfer *transfer, size_t len);
/* No more will be. Runs the step once all are in device memory. */
void npu_pinned_await(struct npu_transfer *transfer, npu_step *then);

/* Waits for its copies, and frees their buffers. */
void npu_pinned_release(struct npu_transfer *transfer);

#endif /* NPU_PROTO_PINNED_H */
