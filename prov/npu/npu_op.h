/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Operations that take more than one step: the user's transmits, and the work
 * that frames from a peer cause. An operation is in one of its peer's queues,
 * where its step runs, or is parked until a frame or an engine moves it on.
 */
#ifndef NPU_OP_H
#define NPU_OP_H

#include "device/stage.h"
#include "npu_buf.h"
#include "npu_peer.h"

struct npu_op;

/* -FI_EAGAIN: run it again later. 0: it has left the queue. Any other error
 * ends it. */
typedef int npu_step(struct npu_op *op);

struct npu_op_class {
	/* Tells whoever waits for it. -FI_EAGAIN if the CQ is out of memory.
	 * Optional. */
	int (*report)(struct npu_op *op);
	/* Frees what is its own. Optional. */
	void (*release)(struct npu_op *op);
	/* Runs when all the data that it takes is in its buffer. */
	npu_step *filled;
	/* Handles NPU_FINISH. NULL if none is due. */
	void (*finished_by_peer)(struct npu_op *op, int err);
};

/* What a receive reports. */
struct npu_receipt {
	struct fi_cq_tagged_entry entry;
	size_t olen;
	struct npu_recv *multi; /* the buffer that it is a part of, or NULL */
};

struct npu_op {
	const struct npu_op_class *class;
	struct npu_peer *peer;
	npu_step *step;
	void *context;
	uint64_t flags; /* the user's */
	uint64_t tag;
	uint64_t data;
	uint64_t peer_id; /* of the operation at the other end */
	/* Bytes [0, len) of buf are to be moved, and done of them have been. */
	size_t len;
	size_t done;
	size_t fetched; /* from the end, by an engine, while the rest comes as
			   frames */
	size_t staged; /* of the frame that is being taken */
	struct npu_stage *stage;
	char *copy; /* memory of its own: small or allocated */
	uint8_t queue; /* where it is, or goes when its job is done */
	bool awaits_job;
	bool takes_data;
	bool started; /* cannot be taken back any more */
	bool succeeded; /* whatever happens to the peer now */
	bool ended;
	bool is_load; /* counted in peer->load */
	bool is_unfenced; /* counted in peer->unfenced */

	/* npu_op_new clears all above. */
	struct npu_list queued;
	struct npu_list by_peer;
	struct npu_job job;
	struct npu_buf buf;
	size_t own_share; /* while the peer may copy the rest */
	char small[NPU_CACHE_LINE];
	union {
		uint64_t word; /* a reply's */
		struct {
			uint64_t kind; /* the CQ flags */
			enum npu_count count;
			uint64_t mark; /* to be settled */
			struct npu_local *temp_reg;
			struct npu_access_request request;
			struct npu_import *imports[NPU_IOV_LIMIT];
			struct npu_buf result;
			npu_step *first_step; /* while it is behind a fence */
			unsigned int restarts;
			bool by_frames;
			bool is_streaming;
			bool source_is_free; /* an inject may return */
		} tx;
		/* A receive, or one offered part of it. */
		struct {
			struct npu_receipt receipt;
			struct npu_op *whole;
			struct npu_import *import;
			uint64_t offset; /* in the import */
			/* Between host buffers on one host. */
			uint64_t began; /* 0 unless it is timed */
			size_t timed_len; /* the bytes that move from then on */
			unsigned int way;
			bool was_shared; /* the sender copied its part */

			struct npu_source source;
		} rx;
		struct {
			struct npu_op *whole;
			uint64_t offset;
			struct npu_local *temp_reg;
		} offer;
		struct {
			struct npu_access_request request;
			uint64_t slices[NPU_IOV_LIMIT];
			uint32_t counters[NPU_IOV_LIMIT];
			struct npu_buf memory;
			bool is_private; /* no peer can map any of it */
			const void *answer; /* if it fits a frame */
			size_t answer_len;
			struct npu_list incoming;
			struct npu_list serving;
		} target;
	};
};

struct npu_op *npu_op_new(struct npu_peer *peer,
			  const struct npu_op_class *class);
/* The peer's operation with an id from a frame, unless it has ended. */
struct npu_op *npu_op_find(struct npu_peer *peer, uint64_t id);
/* Without a report. */
void npu_op_free(struct npu_op *op);
/* Gives it len bytes at op->copy. */
int npu_op_alloc_copy(struct npu_op *op, size_t len);
/* Replaces op->buf with a copy in host memory. */
int npu_op_copy_buf(struct npu_op *op);

/* Runs the step at once if the queue is empty. The operation may be gone
 * afterwards. */
void npu_op_queue(struct npu_op *op, enum npu_queue queue, npu_step *step);
void npu_op_park(struct npu_op *op);
/* Runs a step that cannot return -FI_EAGAIN, outside any queue. */
void npu_op_continue(struct npu_op *op, npu_step *step);
/* Queues it once the engines have finished its job. */
void npu_op_await_job(struct npu_op *op, enum npu_queue queue, npu_step *step);
/* Reports and frees it, once the engines have let go of it. The first error
 * counts. */
void npu_op_end(struct npu_op *op, int err);
/* A step that ends it. */
int npu_op_done(struct npu_op *op);
/* Ends it once what has been sent to the peer so far is safe from our exit. */
void npu_op_end_when_settled(struct npu_op *op);
/* The flag for the frame after which that will be called. */
unsigned int npu_op_settle_flag(const struct npu_op *op);

void npu_queue_run(struct npu_peer *peer, enum npu_queue queue);
void npu_ops_abort(struct npu_peer *peer, int err);
/* Tries again what the CQ had no memory for. */
void npu_ops_report(struct npu_ep *ep);

/* Sends a frame now, or keeps a copy and sends it in its turn. */
int npu_reply(struct npu_peer *peer, uint64_t word, uint64_t tag, uint64_t data,
	      const void *payload);
int npu_reply_finish(struct npu_peer *peer, uint64_t id, int err);

/* The same, with the vendor's code and text if there are any. */
int npu_reply_fault(struct npu_peer *peer, uint64_t id,
		    const struct npu_fault *fault);

/* The user's transmits. */
int npu_transmit_check(uint64_t flags, size_t len);
int npu_transmit_new(struct npu_ep *ep, fi_addr_t dest, uint64_t flags,
		     bool needs_link, const struct npu_op_class *class,
		     struct npu_op **op);
/* Observes fences. An inject that cannot start at once is taken back with
 * -FI_EAGAIN. */
int npu_transmit_submit(struct npu_op *op, enum npu_queue queue,
			npu_step *step);
/* Frees one that was never submitted, and returns err. */
int npu_transmit_discard(struct npu_op *op, int err);
int npu_transmit_report(struct npu_op *op);
/* It no longer counts against the queue size. */
void npu_transmit_unload(struct npu_op *op);
/* Parks it until the acknowledgement that its frame asked for. */
void npu_transmit_await_ack(struct npu_op *op);
/* What a call returns. Makes progress first if that is -FI_EAGAIN. */
ssize_t npu_transmit_return(struct npu_ep *ep, int ret);

/* Sends the rest of op->buf as frames of this type, at offsets from base on. 0
 * when all have gone. */
int npu_stream_out(struct npu_op *op, enum npu_frame_type type, uint64_t id,
		   uint64_t base);
/* These two are the link sink's deliver and place, for an operation that
 * takes_data. */
int npu_stream_in(struct npu_op *op, const struct npu_frame *frame,
		  const void *payload);
void *npu_stream_place(struct npu_op *op, const struct npu_frame *frame,
		       size_t *len);
/* Runs the class's filled if no more data is due. */
void npu_stream_check_filled(struct npu_op *op);
/* Sends one frame: a header, and then all of op->buf. */
int npu_frame_with_buf(struct npu_op *op, unsigned int type, unsigned int flags,
		       uint64_t tag, const void *header, size_t header_len);

#endif /* NPU_OP_H */
