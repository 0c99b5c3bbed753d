/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * One-sided calls. On a window of host memory, only the origin's buffers need
 * mirrors. No wrapper sees what the MPI does at a target, so a window with
 * device memory on any rank is the provider's. The MPI then gets a window of
 * one word, for the synchronisation.
 */
#ifndef NPU_MPI_WINDOW_H
#define NPU_MPI_WINDOW_H

#include "call.h"

/* Replaces the arguments, if it is to be a device window. */
void prepare_window(struct call *call, void **base, MPI_Aint *size,
		    MPI_Aint *unit, MPI_Comm comm, MPI_Win *win);

/* Buffers that it lacks have a count of 0. The target's address is unused. */
struct access {
	MPI_Win win;
	int rank;
	MPI_Aint disp;
	struct buffer target;
	MPI_Op op; /* MPI_OP_NULL for a put or a get */
	struct buffer origin;
	struct buffer result;
	struct buffer compare;
};

/* Serves it, or else replaces the addresses of its buffers. */
void prepare_access(struct call *call, struct access *access);

/* A rank's part of a device window. */
struct part {
	uint64_t key;
	MPI_Aint size;
	MPI_Aint unit;
};

struct window {
	MPI_Comm comm; /* for the layer's own messages */
	int count;
	fi_addr_t *addrs;
	struct part *parts;
	struct fid_mr *mr;
	/* The attributes of this rank's. */
	void *base;
	MPI_Aint size;
	int unit;
	/* Ranks whose lock the MPI may not have taken yet. */
	atomic_bool *is_unconfirmed;
	uint64_t word;
};

/* For call->then: keeps an access's mirrors until a call has completed it. */
void window_keep_access(struct call *call);
/* NULL unless it is a device window. */
struct window *window_of(MPI_Win win);

#endif /* NPU_MPI_WINDOW_H */
