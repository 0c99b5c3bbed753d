/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Symmetric windows: each rank of a group gives a part of one length, under
 * one key, and maps the parts that it can reach. A window belongs to the
 * worker of its peers. A failure is logged, and npu_window_error has its text.
 */
#ifndef NPU_HYBM_WINDOW_H
#define NPU_HYBM_WINDOW_H

#include "hybm/import.h"
#include "hybm/slice.h"
#include "util/extents.h"
#include "util/lock.h"
#include <rdma/fi_ext_npu.h>

/* The words that a rank gives to an all-gather. */
#define NPU_SHARE_WORDS 5

/* A failure that no one rank is known to have caused. */
#define NPU_NO_RANK UINT32_MAX

/* A window's group, as its user provides it. */
struct npu_team {
	const struct npu_team_ops *ops;
	uint32_t rank;
	uint32_t count;
	/* Held during every call, and dropped while one waits. */
	struct npu_lock *lock;
	uint32_t culprit; /* of the last failure */
};

/*
 * The first three fail with -FI_ETIMEDOUT if the culprit is late, -FI_ECANCELED
 * if it has left, -FI_EINVAL if it is in another call, or why it is cut off.
 */
struct npu_team_ops {
	/* Replaces each word with the largest that any rank gives. A team's
	 * first collective is a vote. */
	int (*vote)(struct npu_team *team, uint64_t *words, size_t count,
		    uint64_t deadline);
	int (*allgather)(struct npu_team *team, const uint64_t *mine,
			 size_t count, uint64_t *all, uint64_t deadline);
	int (*barrier)(struct npu_team *team, uint64_t deadline);
	struct npu_hybm_peer *(*peer)(struct npu_team *team, uint32_t rank);
	/* Fails the accesses that are under way on a slice of ours. */
	void (*abort_accesses)(struct npu_team *team, uint64_t slice);
};

enum npu_window_state {
	NPU_WINDOW_CREATED,
	NPU_WINDOW_RESERVED,
	NPU_WINDOW_ALLOCATED,
	NPU_WINDOW_EXPORTED,
	NPU_WINDOW_IMPORTED,
	NPU_WINDOW_MAPPED,
};

/* What is known of one rank's part. */
struct npu_window_part {
	uint64_t slice; /* 0 unless it is imported */
	uint64_t addr; /* in its owner */
	uint64_t backing; /* 0 if it cannot be mapped */
	struct npu_device_id device; /* that holds it */
	bool is_whole; /* it is all of its backing, so it can fill a slot */
	struct npu_mapping *mapping; /* NULL for a file that is in its slot */
};

struct npu_window {
	struct fi_npu_window view;
	struct npu_hybm *hybm;
	struct npu_team *team;
	enum npu_window_state state;
	enum npu_memory memory;
	/* Of the part; NULL for host memory, or if it cannot be opened. */
	struct npu_device *device;
	bool shares_handles; /* every rank can import the others' */
	void *given; /* the caller's own memory, or NULL */
	void **bases;
	struct npu_window_part *parts;
	uint64_t *shares; /* of the last all-gather */
	struct npu_extents extents;
	struct npu_kernel_context *context;

	/* The reservation: a slot for each rank, or for this one, or none. */
	char *slots;
	size_t stride; /* 0 unless each rank has a slot */
	size_t span; /* the length, in whole pages */
	struct npu_ipc_space *space; /* of device memory */

	/* This rank's part. */
	int fd;
	void *handle;
	struct npu_backing *backing; /* if it fills a slot */
	struct npu_slice *slice;
};

/* Collective. Agrees on the length, the flags and a key. */
int npu_window_create(struct npu_window *window, struct npu_hybm *hybm,
		      struct npu_team *team,
		      const struct fi_npu_window_attr *attr, uint64_t deadline);
/* FI_NPU_WINDOW_DESTROY frees all that the window holds. */
int npu_window_step(struct npu_window *window, enum fi_npu_window_step step,
		    uint64_t deadline);
/* Collective. Every step from creation until it is mapped. */
int npu_window_build(struct npu_window *window, uint64_t deadline);
/* Every step from any state to its end. It must have no context. */
void npu_window_dismantle(struct npu_window *window);

/* Collective. */
int npu_window_barrier(struct npu_window *window, uint64_t deadline);
int npu_window_agree_to_close(struct npu_window *window, uint64_t deadline);
int npu_window_alloc(struct npu_window *window, size_t len, size_t align,
		     uint64_t deadline, uint64_t *offset);
int npu_window_free(struct npu_window *window, uint64_t offset,
		    uint64_t deadline);

int npu_window_reach(struct npu_window *window, uint32_t rank,
		     uint64_t *engines);
int npu_window_remove(struct npu_window *window, uint32_t rank);
/* -FI_EBUSY while it has a context. */
int npu_window_check_unused(const struct npu_window *window);
/* The same, and also while a region of the caller's is open on its part. */
int npu_window_check_closable(const struct npu_window *window);

/* The windows in it can be neither unmapped nor put in another. */
struct npu_kernel_context {
	struct fi_npu_context view;
	struct npu_devices *devices;
	struct npu_device *device;
	struct npu_window *windows[2]; /* by enum npu_memory; one may be NULL */
	uint32_t count;
	void **aliases; /* of the host window's parts, for the device */
};

int npu_kernel_context_open(struct npu_kernel_context *context,
			    struct npu_window *on_device,
			    struct npu_window *on_host);
int npu_kernel_context_write(struct npu_kernel_context *context, size_t offset,
			     const void *data, size_t len);
void npu_kernel_context_close(struct npu_kernel_context *context);

/* Logs the text, keeps it for this thread, and returns err. */
int npu_window_fail(int err, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
const char *npu_window_error(void);

#endif /* NPU_HYBM_WINDOW_H */
