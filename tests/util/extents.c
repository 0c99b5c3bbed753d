/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/extents.h"
#include "support/check.h"

#define SPACE 2048
#define SLOTS 64

struct model {
	struct npu_extents extents;
	struct npu_extents twin; /* gets the same calls */
	bool used[SPACE];
	size_t offsets[SLOTS];
	size_t lens[SLOTS];
};

TestSuite(extents, .fini = check_no_leaks);

static bool is_free(const struct model *model, size_t offset, size_t len)
{
	return offset + len <= SPACE && !memchr(model->used + offset, 1, len);
}

static void take(struct model *model, size_t slot)
{
	size_t len = 1 + random_below(160), align = 1U << random_below(7);
	size_t offset, twin_offset;
	int ret = npu_extents_take(&model->extents, len, align, &offset);

	check_eq(npu_extents_take(&model->twin, len, align, &twin_offset), ret);
	if (ret) {
		check_eq(ret, -FI_ENOSPC);
		for (offset = 0; offset < SPACE; offset += align)
			check(!is_free(model, offset, len));
		return;
	}
	check_eq(twin_offset, offset);
	check_eq(offset % align, 0);
	check(is_free(model, offset, len));
	memset(model->used + offset, 1, len);
	model->offsets[slot] = offset;
	model->lens[slot] = len;
}

static void give(struct model *model, size_t slot)
{
	size_t offset = model->offsets[slot], len = model->lens[slot];

	check_eq(npu_extents_len(&model->extents, offset), len);
	check_eq(npu_extents_len(&model->extents, offset + len - 1), len == 1);
	npu_extents_give(&model->extents, offset);
	npu_extents_give(&model->twin, offset);
	check_eq(npu_extents_len(&model->extents, offset), 0);
	memset(model->used + offset, 0, len);
	model->lens[slot] = 0;
}

Test(extents, agree_with_a_bitmap_and_join_again)
{
	struct model *model = scratch(sizeof(*model));
	size_t offset;

	check_ok(npu_extents_init(&model->extents, SPACE));
	check_ok(npu_extents_init(&model->twin, SPACE));
	for (size_t step = 0; step < 20000 + SLOTS; step++) {
		size_t slot = step < 20000 ? random_below(SLOTS) : step - 20000;

		note("step %zu", step);
		if (model->lens[slot])
			give(model, slot);
		else if (step < 20000)
			take(model, slot);
	}
	check_ok(npu_extents_take(&model->extents, SPACE, SPACE, &offset));
	npu_extents_destroy(&model->extents);
	npu_extents_destroy(&model->twin);
}

Test(extents, huge_requests_do_not_wrap)
{
	struct npu_extents extents;
	size_t offset;

	check_ok(npu_extents_init(&extents, SPACE));
	check_ok(npu_extents_take(&extents, 1, 1, &offset));
	check_eq(npu_extents_take(&extents, SIZE_MAX, 2, &offset), -FI_ENOSPC);
	check_eq(npu_extents_take(&extents, 1, SIZE_MAX / 2 + 1, &offset),
		 -FI_ENOSPC);
	npu_extents_destroy(&extents);
}
