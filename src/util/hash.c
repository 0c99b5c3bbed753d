/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/hash.h"

#define UNHASHED_NODES 4

uint64_t npu_hash_bytes(const void *buf, size_t len)
{
	const unsigned char *byte = buf;
	uint64_t hash = len;

	while (len--)
		hash = npu_hash_mix(hash + *byte++);
	return hash;
}

static void link_node(struct npu_hash *hash, struct npu_hash_node *node)
{
	struct npu_hash_node **bucket = npu_hash_bucket(hash, node->key);

	node->next = *bucket;
	*bucket = node;
}

static void grow(struct npu_hash *hash)
{
	struct npu_hash old = *hash;
	struct npu_hash_node **chains =
		old.buckets ? old.buckets : &old.only_bucket;
	struct npu_hash_node *node, *next;
	size_t size = npu_max(16, (old.mask + 1) * 4);

	hash->buckets = npu_alloc_apart(size * sizeof(*hash->buckets));
	if (!hash->buckets) {
		*hash = old;
		return;
	}
	hash->mask = size - 1;
	for (size_t i = 0; i <= old.mask; i++) {
		for (node = chains[i]; node; node = next) {
			next = node->next;
			link_node(hash, node);
		}
	}
	free(old.buckets);
}

void npu_hash_insert(struct npu_hash *hash, struct npu_hash_node *node,
		     uint64_t key)
{
	if (hash->count >= UNHASHED_NODES && hash->count > hash->mask)
		grow(hash);
	node->key = key;
	link_node(hash, node);
	hash->count++;
}

void npu_hash_remove(struct npu_hash *hash, struct npu_hash_node *node)
{
	struct npu_hash_node **link = npu_hash_bucket(hash, node->key);

	while (*link != node)
		link = &(*link)->next;
	*link = node->next;
	hash->count--;
}

void npu_hash_destroy(struct npu_hash *hash)
{
	free(hash->buckets);
	*hash = (struct npu_hash){0};
}
