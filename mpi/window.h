/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Windows. On one of host memory, only the origin's buffers need mirrors. No
 * wrapper sees what the MPI does at a target, so a window with device memory on
 * any rank is the provider's. The MPI then gets a window of one word, for the
 * synchronisation. A dynamic window stays the MPI's, but for the device memory
 * that is attached to it.
 */
#ifndef NPU_MPI_WINDOW_H
#define NPU_MPI_WINDOW_H

#include "call.h"

#define ATTACHMENTS_MAX 1024

/* Replaces the arguments, if it is to be a device window. */
void prepare_window(struct call *call, void **base, MPI_Aint *size,
		    MPI_Aint *unit, MPI_Comm comm, MPI_Win *win);
void prepare_dynamic_window(struct call *call, MPI_Comm comm, MPI_Win *win);

/* Memory that the provider reaches, from offset 0. */
struct region {
	uint64_t key;
	MPI_Aint base; /* as a displacement in bytes */
	MPI_Aint size;
	MPI_Aint word; /* the displacement of what the MPI has in its place */
};

/* An entry of a dynamic window's table. Those never used have no key. */
struct attachment {
	struct region region;
	uint64_t check; /* which a torn read fails */
};

/* What other ranks read and write, besides the window's own memory. */
struct control {
	uint64_t lock; /* for the accumulates that the provider lacks */
	struct attachment attachments[];
};

/* A rank's part. */
struct part {
	struct region region; /* empty in a dynamic window */
	MPI_Aint unit;
	uint64_t control_key;
	uint64_t flag_key; /* of has_attachments */
};

enum epoch {
	EPOCH_NONE,
	EPOCH_REQUESTED, /* by a lock that the MPI may not have taken yet */
	EPOCH_OPEN,
};

struct window {
	MPI_Comm comm; /* for the layer's own messages */
	int count;
	bool is_dynamic;
	fi_addr_t *addrs;
	struct part *parts;
	struct control *control;
	struct fid_mr *mr, *control_mr, *flag_mr;
	/* The attributes of this rank's. */
	void *base;
	MPI_Aint size;
	MPI_Aint unit;
	int short_unit; /* as C's attribute has it */
	/* Our access epochs: by a fence to all ranks, or else to each. */
	atomic_bool is_fenced;
	_Atomic enum epoch *epochs;
	/* Whether all ranks know that this one has attached device memory. */
	atomic_bool is_announced;
	/* One for each attachment, or else for the part. */
	struct stand_in {
		uint64_t word;
		struct fid_mr *mr; /* of an attachment, or NULL */
	} stand_ins[];
};

extern HIDDEN atomic_uint device_windows;
/* A peer sets it for good, as it attaches device memory to a dynamic window. */
extern HIDDEN atomic_uchar has_attachments;

static inline bool windows_are_on_host(void)
{
	return likely(!(
		atomic_load_explicit(&device_windows, memory_order_relaxed) |
		atomic_load_explicit(&has_attachments, memory_order_relaxed)));
}

/* Under a key of its own. Returns a negative FI_E*, or 0. */
int window_register(void *addr, size_t len, uint64_t *key, struct fid_mr **mr);
/* Has the mirrors of an access to that rank kept until a call completes it. */
void window_keep_access(struct call *call, int rank);
/* NULL unless it is a device window, or for the first a dynamic one. */
struct window *window_of(MPI_Win win);
struct window *device_window_of(MPI_Win win);

#endif /* NPU_MPI_WINDOW_H */
