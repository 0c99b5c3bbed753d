/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The heap behind mem_alloc. */
#include "hybm/fixture.h"

#define SLOTS 40
#define STEPS 1500

struct block {
	char *addr;
	size_t len;
	struct fid_mr *mr;
};

SUITE(heap);

static char *allocate(size_t len)
{
	void *buf;

	check_ok(owner->npu->mem_alloc(owner->domain, len, 0, &buf));
	return buf;
}

static int release(void *buf)
{
	return owner->npu->mem_free(owner->domain, buf);
}

/* Only the ends are written, so that blocks can span several segments cheaply.
 */
static size_t end_len(const struct block *block)
{
	return block->len < 6000 ? block->len / 2 : 3000;
}

static char *tail(const struct block *block)
{
	return block->addr + block->len - end_len(block);
}

static void create(struct block *blocks, size_t slot)
{
	struct block *block = &blocks[slot];

	block->len = 1 + random_below((size_t) 1 << random_below(28));
	block->addr = allocate(block->len);
	check_eq((uintptr_t) block->addr % (block->len < PAGE ? 64 : PAGE), 0);
	for (struct block *other = blocks; other < blocks + SLOTS; other++)
		check(other == block || !other->len ||
		      other->addr + other->len <= block->addr ||
		      block->addr + block->len <= other->addr);
	check_zero(block->addr, end_len(block));
	check_zero(tail(block), end_len(block));
	fill(block->addr, end_len(block), slot + 1);
	fill(tail(block), end_len(block), slot + 1);
	block->mr = random_below(3) ? NULL : expose(block->addr, block->len);
}

static void destroy(struct block *block, size_t slot)
{
	if (block->mr) {
		check_eq(release(block->addr), -FI_EBUSY);
		check_pattern(mapped(block->mr), end_len(block), slot + 1);
		conceal(block->mr);
	}
	check_pattern(block->addr, end_len(block), slot + 1);
	check_pattern(tail(block), end_len(block), slot + 1);
	check_ok(release(block->addr));
	check_eq(release(block->addr), -FI_EINVAL);
	block->len = 0;
}

Test(heap, blocks_are_apart_zeroed_and_mappable)
{
	struct block blocks[SLOTS] = {0};
	size_t descriptors;

	open_both();
	check_ok(release(allocate(1)));
	descriptors = descriptor_count();
	for (size_t step = 0; step < STEPS + SLOTS; step++) {
		size_t slot = step < STEPS ? random_below(SLOTS) : step - STEPS;

		note("step %zu", step);
		if (blocks[slot].len)
			destroy(&blocks[slot], slot);
		else if (step < STEPS)
			create(blocks, slot);
	}
	wait_until(descriptor_count() == descriptors);
}

Test(heap, pages_are_committed_by_use_and_returned_by_free)
{
	char *buf;

	open_both();
	buf = allocate(32 * MIB);
	check_eq(resident_pages(buf, 32 * MIB), 0);
	fill(buf, 4 * MIB, 1);
	check(resident_pages(buf, 32 * MIB) >= 4 * MIB / PAGE);
	check_ok(release(buf));
	check_eq(resident_pages(buf, 32 * MIB), 0);
	check(allocate(32 * MIB) == buf);
}
