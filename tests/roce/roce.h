/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* For the tests of RoCE. Suites named model_* run on the model alone. */
#ifndef NPU_TEST_ROCE_H
#define NPU_TEST_ROCE_H

#include "faults/faults.h"
#include "roce/model/model.h"
#include <dlfcn.h>

/* One of the model's own calls; NULL on a real libibverbs. */
#define MODEL(call) \
	((__typeof__(call) *) dlsym(dlopen("libibverbs.so.1", RTLD_NOW), #call))

static inline void put_and_get(struct node *node, void *target, uint64_t key,
			       void *buf, size_t len, uint64_t id)
{
	post(write_with(node, fill(buf, len, id), len, 0, key, NULL, 0));
	expect_done(node->tx_cq, NULL);
	check_pattern(target, len, id);
	post(read_with(node, memset(buf, 0, len), len, 0, key, NULL, 0));
	expect_done(node->tx_cq, NULL);
	check_pattern(buf, len, id);
}

static inline void need_atomics(void)
{
	if (MODEL(model_profile) && !MODEL(model_profile)()->has_atomics)
		skip("this NIC has no atomics");
	check_ok(setenv("FI_NPU_ATOMICS", "engine", 1));
}

#endif /* NPU_TEST_ROCE_H */
