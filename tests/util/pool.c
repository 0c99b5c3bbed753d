/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/pool.h"
#include "support/check.h"

#define SLOTS 500
#define SIZE  100

TestSuite(pool, .fini = check_no_leaks);

Test(pool, ids_find_live_objects_only)
{
	void *objects[SLOTS] = {0};
	uint64_t ids[SLOTS] = {0};
	struct npu_pool pool;

	npu_pool_init(&pool, SIZE);
	for (int step = 0; step < 20000; step++) {
		size_t i = random_below(SLOTS);

		check(npu_pool_find(&pool, ids[i]) == objects[i]);
		check(!npu_pool_find(&pool, random_u64()));
		if (objects[i]) {
			check_pattern(objects[i], SIZE, ids[i]);
			npu_pool_put(&pool, objects[i]);
			objects[i] = NULL;
		} else {
			objects[i] = npu_pool_get(&pool);
			check(objects[i]);
			ids[i] = npu_pool_id(objects[i]);
			fill(objects[i], SIZE, ids[i]);
		}
	}
	npu_pool_destroy(&pool);
}

Test(pool, reuses_a_freed_object_under_a_new_id)
{
	struct npu_pool pool;
	void *object;
	uint64_t id;

	npu_pool_init(&pool, SIZE);
	object = npu_pool_get(&pool);
	check(object);
	id = npu_pool_id(object);
	npu_pool_put(&pool, object);
	check(npu_pool_get(&pool) == object);
	check(!npu_pool_find(&pool, id));
	npu_pool_destroy(&pool);
}
