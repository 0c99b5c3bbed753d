/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/staging.h"
#include "hybm/heap.h"

#define CHUNK_BUFFERS	  16
#define CHUNKS_PER_DEVICE 8
#define BUFFERS_PER_PEER  8

/* One allocation, and so one import for each peer. */
struct chunk {
	struct npu_list entry;
	struct npu_device *device;
	char *buffers;
	uint32_t taken; /* a bit each */
};

static int add_chunk(struct npu_hybm *hybm, struct npu_device *device,
		     struct chunk **added)
{
	struct chunk *chunk = malloc(sizeof(*chunk));
	void *buffers;
	int ret = chunk ? npu_heap_alloc(hybm, CHUNK_BUFFERS * NPU_STAGING_SIZE,
					 device, &buffers) :
			  -FI_ENOMEM;

	if (ret) {
		free(chunk);
		return ret;
	}
	*chunk = (struct chunk){.device = device, .buffers = buffers};
	npu_list_append(&hybm->staging, &chunk->entry);
	*added = chunk;
	return 0;
}

static int find_room(struct npu_hybm *hybm, struct npu_device *device,
		     struct chunk **found)
{
	struct chunk *chunk;
	size_t count = 0;

	npu_list_foreach (chunk, &hybm->staging, entry) {
		if (chunk->device != device)
			continue;
		if (chunk->taken != (1U << CHUNK_BUFFERS) - 1) {
			*found = chunk;
			return 0;
		}
		count++;
	}
	return count < CHUNKS_PER_DEVICE ? add_chunk(hybm, device, found) :
					   -FI_ENOSPC;
}

int npu_staging_take(struct npu_hybm_peer *peer, struct npu_device *device,
		     void **buf)
{
	struct chunk *chunk = NULL;
	int index, ret;

	if (peer->staging_held == BUFFERS_PER_PEER)
		return -FI_EAGAIN;
	npu_guard(&peer->hybm->staging_lock);
	ret = find_room(peer->hybm, device, &chunk);
	if (ret)
		return ret == -FI_ENOSPC && peer->staging_held ? -FI_EAGAIN :
								 ret;
	index = __builtin_ctz(~chunk->taken);
	chunk->taken |= 1U << index;
	peer->staging_held++;
	*buf = chunk->buffers + (size_t) index * NPU_STAGING_SIZE;
	return 0;
}

void npu_staging_give(struct npu_hybm_peer *peer, void *buf)
{
	struct chunk *chunk;
	size_t index;

	npu_assert(peer->staging_held);
	npu_guard(&peer->hybm->staging_lock);
	npu_list_foreach (chunk, &peer->hybm->staging, entry) {
		index = ((uintptr_t) buf - (uintptr_t) chunk->buffers) /
			NPU_STAGING_SIZE;
		if (index < CHUNK_BUFFERS)
			chunk->taken &= ~(1U << index);
	}
	peer->staging_held--;
}

void npu_staging_destroy(struct npu_hybm *hybm)
{
	struct chunk *chunk;

	npu_list_foreach_safe (chunk, &hybm->staging, entry)
		free(chunk);
}
