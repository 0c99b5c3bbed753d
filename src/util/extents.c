/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/extents.h"

struct extent {
	struct npu_list all;
	struct npu_list free; /* empty while it is taken */
	struct npu_hash_node taken;
	size_t offset;
	size_t len;
};

static void add_free(struct npu_extents *extents, struct extent *extent,
		     struct npu_list *before, size_t offset, size_t len)
{
	if (!len) {
		free(extent);
		return;
	}
	extent->offset = offset;
	extent->len = len;
	npu_list_append(before, &extent->all);
	npu_list_append(&extents->free, &extent->free);
}

int npu_extents_init(struct npu_extents *extents, size_t size)
{
	struct extent *whole = malloc(sizeof(*whole));

	*extents = (struct npu_extents){0};
	npu_list_init(&extents->all);
	npu_list_init(&extents->free);
	if (!whole)
		return -FI_ENOMEM;
	add_free(extents, whole, &extents->all, 0, size);
	return 0;
}

void npu_extents_destroy(struct npu_extents *extents)
{
	struct extent *extent;

	npu_list_foreach_safe (extent, &extents->all, all)
		free(extent);
	npu_hash_destroy(&extents->taken);
}

static int carve(struct npu_extents *extents, struct extent *extent,
		 size_t offset, size_t len)
{
	struct extent *below = malloc(sizeof(*below)),
		      *above = malloc(sizeof(*above));

	if (!below || !above) {
		free(below);
		free(above);
		return -FI_ENOMEM;
	}
	add_free(extents, above, extent->all.next, offset + len,
		 extent->offset + extent->len - offset - len);
	add_free(extents, below, &extent->all, extent->offset,
		 offset - extent->offset);
	extent->offset = offset;
	extent->len = len;
	npu_list_detach(&extent->free);
	npu_hash_insert(&extents->taken, &extent->taken, offset);
	return 0;
}

int npu_extents_take(struct npu_extents *extents, size_t len, size_t align,
		     size_t *offset)
{
	struct extent *extent;

	npu_list_foreach (extent, &extents->free, free) {
		*offset = npu_align_up(extent->offset, align);
		if (npu_range_fits(*offset - extent->offset, len, extent->len))
			return carve(extents, extent, *offset, len);
	}
	return -FI_ENOSPC;
}

size_t npu_extents_len(struct npu_extents *extents, size_t offset)
{
	struct extent *extent =
		npu_hash_get(&extents->taken, offset, struct extent, taken);

	return extent ? extent->len : 0;
}

static void absorb(struct npu_extents *extents, struct extent *extent,
		   struct npu_list *next_to_it)
{
	struct extent *other = container_of(next_to_it, struct extent, all);

	if (next_to_it == &extents->all || npu_list_empty(&other->free))
		return;
	extent->offset = npu_min(extent->offset, other->offset);
	extent->len += other->len;
	npu_list_remove(&other->all);
	npu_list_remove(&other->free);
	free(other);
}

void npu_extents_give(struct npu_extents *extents, size_t offset)
{
	struct npu_hash_node *node = npu_hash_find(&extents->taken, offset);
	struct extent *extent = container_of(node, struct extent, taken);
	struct npu_list *below = extent->all.prev, *above = extent->all.next;

	npu_hash_remove(&extents->taken, node);
	absorb(extents, extent, below);
	absorb(extents, extent, above);
	npu_list_append(extents->free.next, &extent->free);
}
