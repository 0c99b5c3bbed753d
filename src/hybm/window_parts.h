/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the files of a window have in common. */
#ifndef NPU_HYBM_WINDOW_PARTS_H
#define NPU_HYBM_WINDOW_PARTS_H

#include "hybm/window.h"

_Static_assert(sizeof(struct npu_device_id) == sizeof(uint64_t),
	       "an id is one word of a share");

/* window_vote.c */

enum npu_window_call {
	NPU_CALL_CREATE,
	NPU_CALL_METHOD,
	NPU_CALL_IMPORT,
	NPU_CALL_MAP,
	NPU_CALL_ALLOC,
	NPU_CALL_ALLOCATED,
	NPU_CALL_FREE,
	NPU_CALL_CLOSE,
	NPU_CALL_COUNT
};

#define NPU_BALLOT_TERMS 2

/* What each rank gives to a vote. */
struct npu_ballot {
	enum npu_window_call call;
	int status; /* of what it did alone */
	uint64_t terms[NPU_BALLOT_TERMS]; /* which all ranks must give alike */
	uint64_t largest; /* becomes the largest that any rank gives */
};

static inline uint64_t npu_word_of_device(const struct npu_device *device)
{
	uint64_t value = 0;

	if (device)
		memcpy(&value, &device->desc.id, sizeof(value));
	return value;
}

static inline struct npu_device_id npu_device_of_word(uint64_t value)
{
	struct npu_device_id id;

	memcpy(&id, &value, sizeof(id));
	return id;
}

static inline const uint64_t *npu_window_share(const struct npu_window *window,
					       uint32_t rank)
{
	return window->shares + (size_t) rank * NPU_SHARE_WORDS;
}

/* Fails on every rank if it does on one, or if their calls or terms differ. */
int npu_window_vote(struct npu_window *window, struct npu_ballot *ballot,
		    uint64_t deadline);
/* Gives each rank every rank's share, so its cost grows with the group. A vote
 * must have shown that all ranks will call it. */
int npu_window_gather(struct npu_window *window,
		      const uint64_t share[NPU_SHARE_WORDS], uint64_t deadline);

/* window_memory.c: this rank's part. */

/* Collective. Opens the device, and agrees on how its memory is shared. */
int npu_window_choose_method(struct npu_window *window, uint64_t deadline);
int npu_window_reserve(struct npu_window *window);
int npu_window_allocate(struct npu_window *window);
int npu_window_export(struct npu_window *window);
void npu_window_release(struct npu_window *window);
void npu_window_unreserve(struct npu_window *window);
/* Puts a file in a rank's slot of a host window, and takes it out. */
int npu_window_fill_slot(struct npu_window *window, uint32_t rank, int fd);
void npu_window_clear_slot(struct npu_window *window, uint32_t rank);

/* window_map.c: the other ranks' parts. */

bool npu_window_shares_host(const struct npu_window *window, uint32_t rank);
/* Maps those that can be. On failure some may be mapped. */
int npu_window_map_parts(struct npu_window *window, uint64_t deadline);
void npu_window_unmap_part(struct npu_window *window, uint32_t rank);
/* Unmaps it, and drops what RMA and messages have imported of it. */
void npu_window_forget_part(struct npu_window *window, uint32_t rank);
uint64_t npu_window_engines(const struct npu_window *window, uint32_t rank);

/* window_context.c */

/* Before a part of one of its windows is unmapped. */
int npu_kernel_context_drop(struct npu_kernel_context *context,
			    struct npu_window *window, uint32_t rank);

#endif /* NPU_HYBM_WINDOW_PARTS_H */
