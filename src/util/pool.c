/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/pool.h"

#define CHUNK_ITEMS 32

static struct npu_pool_item *item_at(const struct npu_pool *pool, size_t index)
{
	return (void *) (pool->chunks[index / CHUNK_ITEMS] +
			 index % CHUNK_ITEMS * pool->stride);
}

void npu_pool_init(struct npu_pool *pool, size_t object_size)
{
	*pool = (struct npu_pool){
		.stride =
			npu_align_up(sizeof(struct npu_pool_item) + object_size,
				     NPU_CACHE_LINE),
	};
}

void npu_pool_destroy(struct npu_pool *pool)
{
	for (size_t i = 0; i < pool->chunk_count; i++)
		free(pool->chunks[i]);
	free(pool->chunks);
	*pool = (struct npu_pool){.stride = pool->stride};
}

int npu_pool_grow(struct npu_pool *pool)
{
	size_t count = pool->chunk_count;
	struct npu_pool_item *item;
	char **chunks;

	/* The table doubles, so it is full at each power of two. */
	if (!(count & (count - 1))) {
		chunks = realloc(pool->chunks,
				 npu_max(1, count * 2) * sizeof(*chunks));
		if (!chunks)
			return -FI_ENOMEM;
		pool->chunks = chunks;
	}
	pool->chunks[count] =
		aligned_alloc(NPU_WRITER_GAP, CHUNK_ITEMS * pool->stride);
	if (!pool->chunks[count])
		return -FI_ENOMEM;
	pool->chunk_count++;

	for (size_t i = (count + 1) * CHUNK_ITEMS; i-- > count * CHUNK_ITEMS;) {
		item = item_at(pool, i);
		*item = (struct npu_pool_item){.next_free = pool->free,
					       .index = (uint32_t) i};
		pool->free = item;
	}
	return 0;
}

void *npu_pool_find(const struct npu_pool *pool, uint64_t id)
{
	uint32_t index = (uint32_t) id, generation = (uint32_t) (id >> 32);
	struct npu_pool_item *item;

	if (index / CHUNK_ITEMS >= pool->chunk_count || !(generation & 1))
		return NULL;
	item = item_at(pool, index);
	return item->generation == generation ? item + 1 : NULL;
}

void *npu_pool_next(const struct npu_pool *pool, size_t *index)
{
	struct npu_pool_item *item;

	while (*index < pool->chunk_count * CHUNK_ITEMS) {
		item = item_at(pool, (*index)++);
		if (item->generation & 1)
			return item + 1;
	}
	return NULL;
}
