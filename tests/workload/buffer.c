/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "workload/buffer.h"
#include "device/emulator.h"

#define POISON	 0xa5
#define POOL_LEN (8 * MIB)
/* Above any key that a round uses. */
#define POOL_KEYS (1ULL << 62)

void device_enter(uint32_t process)
{
	check_ok(SIM(aclrtSetDevice)((int32_t) (process % DEVICE_COUNT)));
}

void device_check_clean(void)
{
	check_eq(SIM(npu_sim_violations)(), 0);
}

char *staging(size_t len)
{
	static _Thread_local char *bytes;
	static _Thread_local size_t room;

	if (len > room || !len) {
		free(bytes);
		bytes = len ? malloc(len) : NULL;
		room = len;
		check(bytes || !len);
	}
	return bytes;
}

struct buffer buffer_alloc(struct node *node, enum memory memory, size_t len)
{
	void *addr = NULL;

	if (memory == MEMORY_HEAP)
		addr = malloc(len + 1);
	else if (memory == MEMORY_MAPPED)
		check_ok(node->npu->mem_alloc(node->domain, len, 0, &addr));
	else
		check_ok(SIM(aclrtMalloc)(&addr, len,
					  ACL_MEM_MALLOC_HUGE_FIRST));
	check(addr);
	return (struct buffer){
		.addr = addr, .len = len, .memory = memory, .owned = true};
}

void buffer_free(struct node *node, struct buffer *buffer)
{
	if (buffer->owned && buffer->memory == MEMORY_HEAP)
		free(buffer->addr);
	else if (buffer->owned && buffer->memory == MEMORY_MAPPED)
		check_ok(node->npu->mem_free(node->domain, buffer->addr));
	else if (buffer->owned)
		check_ok(SIM(aclrtFree)(buffer->addr));
	*buffer = (struct buffer){0};
}

void pools_open(struct pools *pools, struct node *node, uint32_t actor)
{
	static const struct {
		enum memory memory;
		bool registered;
	} kinds[] = {{MEMORY_HEAP, true},
		     {MEMORY_MAPPED, true},
		     {MEMORY_DEVICE, true},
		     {MEMORY_DEVICE, false}};
	struct pool *pool;

	*pools = (struct pools){.node = node,
				.count = ledger->settings.devices ? 4 : 2};
	for (size_t i = 0; i < pools->count; i++) {
		pool = &pools->pools[i];
		pool->whole = buffer_alloc(node, kinds[i].memory, POOL_LEN);
		if (!kinds[i].registered)
			continue;
		check_ok(fi_mr_reg(node->domain, pool->whole.addr, POOL_LEN,
				   FI_SEND | FI_RECV | FI_READ | FI_WRITE, 0,
				   POOL_KEYS + actor * LENGTH(kinds) + i, 0,
				   &pool->mr, NULL));
	}
}

void pools_reset(struct pools *pools)
{
	for (size_t i = 0; i < pools->count; i++)
		pools->pools[i].used = 0;
}

void pools_close(struct pools *pools)
{
	for (size_t i = 0; i < pools->count; i++) {
		if (pools->pools[i].mr)
			check_ok(fi_close(&pools->pools[i].mr->fid));
		buffer_free(pools->node, &pools->pools[i].whole);
	}
}

/* Buffers of a pool touch, so a write past one lands in another's check. */
struct buffer pools_take(struct pools *pools, size_t len)
{
	size_t choice = random_below(pools->count + 1);
	struct pool *pool = &pools->pools[choice % pools->count];
	bool with_desc = one_in(2);
	struct buffer buffer;

	if (choice == pools->count || pool->used + len >= POOL_LEN) {
		buffer = buffer_alloc(pools->node, MEMORY_HEAP, len);
	} else {
		buffer = (struct buffer){.addr = pool->whole.addr + pool->used,
					 .len = len,
					 .memory = pool->whole.memory};
		if (with_desc && pool->mr)
			buffer.desc = fi_mr_desc(pool->mr);
		pool->used += len;
	}
	buffer_poison(&buffer);
	return buffer;
}

void buffer_store(const struct buffer *buffer, const void *bytes, size_t len)
{
	if (buffer->memory != MEMORY_DEVICE)
		memcpy(buffer->addr, bytes, len);
	else if (len)
		check_ok(SIM(npu_sim_poke)(buffer->addr, bytes, len));
}

const char *buffer_load(const struct buffer *buffer)
{
	char *bytes;

	if (buffer->memory != MEMORY_DEVICE || !buffer->len)
		return buffer->addr;
	bytes = staging(buffer->len);
	check_ok(SIM(npu_sim_peek)(bytes, buffer->addr, buffer->len));
	return bytes;
}

void buffer_poison(const struct buffer *buffer)
{
	size_t len = buffer->len;

	if (len && buffer->memory == MEMORY_DEVICE)
		buffer_store(buffer, memset(staging(len), POISON, len), len);
	else if (len)
		memset(buffer->addr, POISON, len);
}

bool is_poison(const char *bytes, size_t len)
{
	return !len || ((uint8_t) bytes[0] == POISON &&
			!memcmp(bytes, bytes + 1, len - 1));
}
