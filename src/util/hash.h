/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An intrusive hash table with 64-bit keys. Insertion cannot fail: a table that
 * cannot grow gets longer chains. Zeroed memory is an empty table.
 */
#ifndef NPU_UTIL_HASH_H
#define NPU_UTIL_HASH_H

#include "util/base.h"

struct npu_hash_node {
	struct npu_hash_node *next;
	uint64_t key;
};

struct npu_hash {
	struct npu_hash_node **buckets;
	struct npu_hash_node *only_bucket; /* until the first growth */
	size_t mask;
	size_t count;
};

static inline uint64_t npu_hash_mix(uint64_t key)
{
	key = (key ^ (key >> 32)) * 0x9e3779b97f4a7c15ULL;
	return key ^ (key >> 32);
}

uint64_t npu_hash_bytes(const void *buf, size_t len);

static inline struct npu_hash_node **npu_hash_bucket(struct npu_hash *hash,
						     uint64_t key)
{
	return hash->buckets ? &hash->buckets[npu_hash_mix(key) & hash->mask] :
			       &hash->only_bucket;
}

static inline struct npu_hash_node *npu_hash_find(struct npu_hash *hash,
						  uint64_t key)
{
	struct npu_hash_node *node = *npu_hash_bucket(hash, key);

	while (node && node->key != key)
		node = node->next;
	return node;
}

/* The owner of a node with that key, or NULL. */
#define npu_hash_get(hash, key, type, member)            \
	((type *) npu_owner_of(npu_hash_find(hash, key), \
			       offsetof(type, member)))

void npu_hash_insert(struct npu_hash *hash, struct npu_hash_node *node,
		     uint64_t key);
void npu_hash_remove(struct npu_hash *hash, struct npu_hash_node *node);
/* Frees the buckets; the nodes are the caller's. */
void npu_hash_destroy(struct npu_hash *hash);

#endif /* NPU_UTIL_HASH_H */
