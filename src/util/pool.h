/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Objects of one size that never move. Each has an id that can be given to a
 * peer: looking it up is safe whatever comes back, and fails once it is freed.
 */
#ifndef NPU_UTIL_POOL_H
#define NPU_UTIL_POOL_H

#include "util/base.h"

struct npu_pool_item {
	struct npu_pool_item *next_free;
	uint32_t index;
	uint32_t generation; /* odd while in use */
};

struct npu_pool {
	struct npu_pool_item *free;
	char **chunks;
	size_t chunk_count;
	size_t stride;
};

void npu_pool_init(struct npu_pool *pool, size_t object_size);
void npu_pool_destroy(struct npu_pool *pool);
int npu_pool_grow(struct npu_pool *pool);
void *npu_pool_find(const struct npu_pool *pool, uint64_t id);

/* The next object in use from *index on, which starts at 0; or NULL. */
void *npu_pool_next(const struct npu_pool *pool, size_t *index);

/* The object is not cleared. */
static inline void *npu_pool_get(struct npu_pool *pool)
{
	struct npu_pool_item *item;

	if (npu_unlikely(!pool->free) && npu_pool_grow(pool))
		return NULL;
	item = pool->free;
	pool->free = item->next_free;
	item->generation++;
	return item + 1;
}

static inline void npu_pool_put(struct npu_pool *pool, void *object)
{
	struct npu_pool_item *item = (struct npu_pool_item *) object - 1;

	npu_assert(item->generation & 1);
	item->generation++;
	item->next_free = pool->free;
	pool->free = item;
}

/* The id of what npu_pool_get returns next, or 0 if that must allocate. */
static inline uint64_t npu_pool_next_id(const struct npu_pool *pool)
{
	const struct npu_pool_item *item = pool->free;

	return item ? (uint64_t) (item->generation + 1) << 32 | item->index : 0;
}

/* Never 0. */
static inline uint64_t npu_pool_id(const void *object)
{
	const struct npu_pool_item *item =
		(const struct npu_pool_item *) object - 1;

	return (uint64_t) item->generation << 32 | item->index;
}

#endif /* NPU_UTIL_POOL_H */
