/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory with a known content, wherever it is. */
#include "check/check.h"
#include <stdlib.h>

struct block block_new(enum npu_memory memory)
{
	void *addr = NULL;

	if (memory == NPU_MEM_HOST)
		addr = tool_calloc(1, BLOCK_LEN);
	else
		VENDOR(aclrtMalloc, &addr, BLOCK_LEN,
		       NPU_ACL_MEM_MALLOC_HUGE_FIRST);
	return (struct block){.memory = memory, .addr = addr};
}

void block_register(struct block *block, uint64_t key)
{
	MUST(fi_mr_reg, endpoint.domain, block->addr, BLOCK_LEN,
	     FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &block->mr, NULL);
}

void block_write(const struct block *block, size_t offset, const void *bytes,
		 size_t len)
{
	if (block->memory == NPU_MEM_HOST)
		memcpy(block->addr + offset, bytes, len);
	else
		VENDOR(aclrtMemcpy, block->addr + offset, len, bytes, len,
		       NPU_ACL_MEMCPY_HOST_TO_DEVICE);
}

void block_read(const struct block *block, size_t offset, void *bytes,
		size_t len)
{
	if (block->memory == NPU_MEM_HOST)
		memcpy(bytes, block->addr + offset, len);
	else
		VENDOR(aclrtMemcpy, bytes, len, block->addr + offset, len,
		       NPU_ACL_MEMCPY_DEVICE_TO_HOST);
}

/* Seed 0 gives zeros. */
static uint8_t *pattern(size_t len, unsigned int seed)
{
	uint8_t *bytes = tool_calloc(1, len);

	for (size_t i = 0; seed && i < len; i++)
		bytes[i] = (uint8_t) ((i + seed) * 0x9e3779b1U >> 13);
	return bytes;
}

void block_fill(const struct block *block, size_t offset, size_t len,
		unsigned int seed)
{
	uint8_t *bytes = pattern(len, seed);

	block_write(block, offset, bytes, len);
	free(bytes);
}

bool block_holds(const struct block *block, size_t offset, size_t len,
		 unsigned int seed)
{
	uint8_t *expected = pattern(len, seed), *bytes = pattern(len, 0);
	bool holds;

	block_read(block, offset, bytes, len);
	holds = !memcmp(bytes, expected, len);
	free(bytes);
	free(expected);
	return holds;
}

void block_expect(const struct block *block, size_t offset, unsigned int seed)
{
	if (!block_holds(block, offset, COPY_LEN, seed))
		job_fail("the calls succeed, but the data is wrong");
}
