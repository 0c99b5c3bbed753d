/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Stages: copies that stand in for a call's buffers. A mirror lies on the host
 * just as the buffer does, so the MPI gets the caller's own counts and types. A
 * packed copy has the bytes in a row, and may be on a device. Either way, only
 * the bytes that the datatype selects are read and written.
 */
#ifndef NPU_MPI_STAGE_H
#define NPU_MPI_STAGE_H

#include "datatype.h"
#include "fabric.h"

#define STAGE_IN  0x1 /* filled before the operation */
#define STAGE_OUT 0x2 /* copied back after it */
/* Only as far as the status says. */
#define STAGE_BY_STATUS 0x4
/* Even if the buffer itself would do, as the operation overwrites that. */
#define STAGE_APART 0x8

/* What the MPI leaves alone must come back as it was, so it goes in first. */
#define BOTH_WAYS (STAGE_IN | STAGE_OUT)
#define RECEIVED  (STAGE_OUT | STAGE_BY_STATUS)

/* A shorter copy crosses the host faster than a peer could fetch it. */
#define DEVICE_MIN ((size_t) 16 << 10)

/* A buffer of a call. */
struct buffer {
	void *addr;
	MPI_Count count;
	MPI_Datatype type;
};

struct stage {
	struct stage *next;
	struct layout layout; /* of the caller's buffer */
	unsigned int flags;
	/* Where the layout's address 0 is in a mirror, or the first byte in a
	 * packed copy. */
	uintptr_t origin;
	bool is_packed;
	bool is_on_device;
	void *memory;
	size_t mapped_len; /* 0 unless mmap(2) gave it */
	MPI_Datatype type; /* made for a packed copy, or MPI_DATATYPE_NULL */
	/* If the MPI packs it, in which case the layout has only a length. */
	struct buffer host;
	/* Of a receive's host copy that only a message from own_rank needs: the
	 * device memory that the provider fills instead. Or else zeros. */
	struct fi_npu_redirect bypass;
	int own_rank;
};

/* These take over the layout, which has bytes. NULL if memory is short. */
struct stage *stage_mirror(struct layout *layout, unsigned int flags);
struct stage *stage_pack(struct layout *layout, unsigned int flags,
			 bool may_use_device);
/* For host memory, which the MPI packs faster, but only whole. An element must
 * have at most INT_MAX bytes. With outlasts_call, its type may be freed. */
struct stage *stage_pack_host(struct buffer buffer, unsigned int flags,
			      bool outlasts_call);
/* To a packed copy on the host, unless that is best or all that there is. */
void stage_add_bypass(struct stage *stage, int own_rank);
void stage_free(struct stage *stage);

/* The bytes in [from, to) of the layout's order, in the direction STAGE_IN or
 * STAGE_OUT. Returns a negative FI_E*, or 0. */
int stage_copy(const struct stage *stage, unsigned int direction, size_t from,
	       size_t to);
/* As far as the shorter goes. Returns a negative FI_E*, or 0. */
int layout_copy(const struct layout *to, const struct layout *from);

bool layout_has_device(const struct layout *layout);

#endif /* NPU_MPI_STAGE_H */
