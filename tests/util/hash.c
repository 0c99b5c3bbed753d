/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/hash.h"
#include "support/check.h"

#define ITEMS 3000

struct item {
	bool present;
	struct npu_hash_node node;
};

TestSuite(hash, .fini = check_no_leaks);

Test(hash, agrees_with_an_array)
{
	struct item *items = scratch(ITEMS * sizeof(*items));
	struct npu_hash hash = {0};
	size_t count = 0;

	for (size_t step = 0; step < 50000; step++) {
		size_t i = random_below(npu_min(step + 1, ITEMS));
		uint64_t key = (uint64_t) i << (i % 2 ? 40 : 0);
		struct item *item = &items[i];

		check(npu_hash_get(&hash, key, struct item, node) ==
		      (item->present ? item : NULL));
		if (item->present)
			npu_hash_remove(&hash, &item->node);
		else
			npu_hash_insert(&hash, &item->node, key);
		item->present = !item->present;
		count += item->present ? 1 : -1;
		check_eq(hash.count, count);
	}
	check(hash.mask + 1 >= count);
	npu_hash_destroy(&hash);
	check(!npu_hash_find(&hash, 0));
}

Test(hash, bytes_depend_on_order_and_length)
{
	check(npu_hash_bytes("ab", 2) != npu_hash_bytes("ba", 2));
	check(npu_hash_bytes("\0\0", 1) != npu_hash_bytes("\0\0", 2));
	check(npu_hash_bytes("abc", 2) == npu_hash_bytes("abd", 2));
}
