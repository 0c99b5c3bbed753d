/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A treap ordered by start. Node addresses give priorities and break ties. */
#include "util/ranges.h"
#include "util/hash.h"

static uint64_t priority(const struct npu_range *range)
{
	return npu_hash_mix(npu_hash_mix((uintptr_t) range));
}

static bool comes_after(const struct npu_range *a, const struct npu_range *b)
{
	return a->start != b->start ? a->start > b->start :
				      (uintptr_t) a > (uintptr_t) b;
}

static struct npu_range *refresh(struct npu_range *node)
{
	node->subtree_end = node->end;
	for (int side = 0; side < 2; side++) {
		if (node->child[side])
			node->subtree_end =
				npu_max(node->subtree_end,
					node->child[side]->subtree_end);
	}
	return node;
}

static struct npu_range *insert(struct npu_range *node, struct npu_range *range)
{
	struct npu_range *child;
	bool side;

	if (!node)
		return refresh(range);
	side = comes_after(range, node);
	child = node->child[side] = insert(node->child[side], range);
	if (priority(child) <= priority(node))
		return refresh(node);
	node->child[side] = child->child[!side];
	child->child[!side] = refresh(node);
	return refresh(child);
}

static struct npu_range *join(struct npu_range *low, struct npu_range *high)
{
	if (!low || !high)
		return low ? low : high;
	if (priority(low) > priority(high)) {
		low->child[1] = join(low->child[1], high);
		return refresh(low);
	}
	high->child[0] = join(low, high->child[0]);
	return refresh(high);
}

static struct npu_range *erase(struct npu_range *node, struct npu_range *range)
{
	bool side;

	if (node == range)
		return join(node->child[0], node->child[1]);
	side = comes_after(range, node);
	node->child[side] = erase(node->child[side], range);
	return refresh(node);
}

void npu_ranges_insert(struct npu_ranges *set, struct npu_range *range,
		       const void *addr, size_t len)
{
	*range = (struct npu_range){.start = (uintptr_t) addr,
				    .end = (uintptr_t) addr + len};
	set->root = insert(set->root, range);
}

void npu_ranges_remove(struct npu_ranges *set, struct npu_range *range)
{
	set->root = erase(set->root, range);
}

static struct npu_range *search(struct npu_range *node, uintptr_t max_start,
				uintptr_t min_end)
{
	while (node && (node->start > max_start || node->end < min_end)) {
		/* If the low side reaches far enough but starts too late, so
		 * does the high side. */
		node = node->child[!node->child[0] ||
				   node->child[0]->subtree_end < min_end];
	}
	return node;
}

struct npu_range *npu_ranges_covering(const struct npu_ranges *set,
				      const void *addr, size_t len)
{
	return search(set->root, (uintptr_t) addr, (uintptr_t) addr + len);
}

struct npu_range *npu_ranges_touching(const struct npu_ranges *set,
				      const void *addr, size_t len)
{
	return search(set->root, (uintptr_t) addr + len - 1,
		      (uintptr_t) addr + 1);
}
