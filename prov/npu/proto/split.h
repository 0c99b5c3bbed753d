/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A split copy: a long copy between host buffers on one host, for a message or
 * for RMA. Its owner (the receiver or the initiator) copies from the back, and
 * the peer may fill the front meanwhile. The owner does whatever the peer has
 * not begun, so nothing waits for a peer that is busy elsewhere.
 *
 * What the peer's help is worth depends on the caches that the two cores share,
 * on what the program did with the buffers, and on whether the peer is polling.
 * All that changes as a job runs, so the owner times the ways and chooses.
 */
#ifndef NPU_PROTO_SPLIT_H
#define NPU_PROTO_SPLIT_H

#include "proto/stream.h"

enum npu_split_kind {
	NPU_SPLIT_MESSAGE,
	/* One of ours is on its way to the peer, which keeps that busy. */
	NPU_SPLIT_CROSSING_MESSAGE,
	NPU_SPLIT_MAPPED_MESSAGE,
	NPU_SPLIT_READ,
	NPU_SPLIT_MAPPED_READ,
	NPU_SPLIT_WRITE,
	NPU_SPLIT_MAPPED_WRITE,
	NPU_SPLIT_KINDS
};

struct npu_split;

struct npu_split_ops {
	/* Copies some of [offset, offset + len), and returns how much. */
	ssize_t (*copy)(struct npu_split *split, size_t offset, size_t len);
	/* Sends the peer the offer of the front. False if it did not. */
	bool (*offer)(struct npu_split *split, const struct npu_rts *offer);
	/* Moves what is left between done and the tail, by any means. */
	npu_step *finish;
	/* Optional. Has the peer send it all as frames. */
	void (*ask_for_frames)(struct npu_split *split);
	/* Optional. Where the owner can pull it all from. */
	const struct npu_source *(*source)(struct npu_split *split);
};

struct npu_split {
	struct npu_transfer transfer;
	struct npu_chooser *chooser; /* NULL unless it is being split */
	const struct npu_split_ops *ops;
	uint8_t kind;
	uint8_t way;
	bool was_helped;
	bool has_waited; /* for the peer's half */
	uint64_t began; /* 0 unless it is timed */
	size_t timed_len; /* the bytes that move from then on */
	size_t front; /* where the piece that the owner is copying starts */
	size_t copied; /* of that piece */
	/* The peer has sent no data since then, when it had sent so many
	 * frames. */
	uint64_t quiet_since;
	uint64_t data_frames;
};

extern struct npu_protocol npu_split_protocol;

static inline void npu_split_init(struct npu_split *split)
{
	npu_transfer_init(&split->transfer);
	split->chooser = NULL;
}

/* Queues it. Nothing of it has moved yet. */
void npu_split_start(struct npu_split *split, const struct npu_split_ops *ops,
		     enum npu_split_kind kind);
/* A long send to the peer has been announced (1), or has ended (-1). */
void npu_split_count_send(struct npu_conn *conn, int change);
/* All its data is there. It takes any transfer that npu_split_init has set up.
 */
void npu_split_done(struct npu_split *split);
/* For struct npu_request_ops. Returns once the peer will not touch the buffer,
 * even if it is stopped for long. */
void npu_split_stop(struct npu_request *req);

/* The peer's side: takes up the offer, if it still stands, and says so. */
bool npu_split_help(struct npu_conn *conn, const struct npu_rts *offer,
		    enum npu_move_kind kind, void *buf, size_t total);

#endif /* NPU_PROTO_SPLIT_H */
