/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ascend/rig.h"

static struct buffer *buffers;

struct buffer *buffer_new(enum memory memory, size_t len)
{
	struct buffer *buffer = scratch(sizeof(*buffer));
	void *addr = NULL;

	if (memory == MEMORY_DEVICE)
		check_ok(SIM(aclrtMalloc)(&addr, len,
					  ACL_MEM_MALLOC_HUGE_FIRST));
	else if (memory == MEMORY_MAPPED)
		check_ok(side.home.npu->mem_alloc(side.home.domain, len, 0,
						  &addr));
	else
		check_ok(posix_memalign(&addr, 4 * KIB, len));
	*buffer = (struct buffer){
		.memory = memory, .addr = addr, .len = len, .next = buffers};
	return buffers = buffer;
}

int buffer_register(struct buffer *buffer, uint64_t key)
{
	int ret = fi_mr_reg(side.home.domain, buffer->addr, buffer->len,
			    REMOTE_ACCESS, 0, key, 0, &buffer->mr, NULL);

	buffer->key = key;
	buffer->desc = ret ? NULL : fi_mr_desc(buffer->mr);
	return ret;
}

struct buffer *buffer_share(enum memory memory, size_t len, uint64_t key)
{
	struct buffer *buffer = buffer_new(memory, len);

	check_ok(buffer_register(buffer, key));
	side_barrier();
	return buffer;
}

void buffer_deregister(struct buffer *buffer)
{
	if (buffer->mr)
		check_ok(fi_close(&buffer->mr->fid));
	buffer->mr = NULL;
	buffer->desc = NULL;
}

void buffer_free(struct buffer *buffer)
{
	buffer_deregister(buffer);
	if (!buffer->addr)
		return;
	/* This may be the call that a test makes fail. It frees all the same.
	 */
	if (buffer->memory == MEMORY_DEVICE)
		SIM(aclrtFree)(buffer->addr);
	else if (buffer->memory == MEMORY_MAPPED)
		check_ok(side.home.npu->mem_free(side.home.domain,
						 buffer->addr));
	else
		free(buffer->addr);
	buffer->addr = NULL;
}

void buffers_free(void)
{
	for (; buffers; buffers = buffers->next)
		buffer_free(buffers);
}

ssize_t buffer_put(struct buffer *buffer, size_t offset, size_t len,
		   uint64_t key)
{
	return fi_write(side.node->ep, buffer->addr + offset, len, buffer->desc,
			side.node->peer, offset, key, buffer);
}

int buffer_put_now(struct buffer *buffer, size_t len, uint64_t key)
{
	struct fi_cq_err_entry entry;

	post(buffer_put(buffer, 0, len, key));
	wait_until(poll_entry(side.node->tx_cq, &entry, NULL));
	check(entry.op_context == buffer);
	return entry.err;
}

void buffer_store(struct buffer *buffer, size_t offset, const void *bytes,
		  size_t len)
{
	if (buffer->memory == MEMORY_DEVICE)
		check_ok(SIM(npu_sim_poke)(buffer->addr + offset, bytes, len));
	else
		memcpy(buffer->addr + offset, bytes, len);
}

void buffer_load(const struct buffer *buffer, size_t offset, void *bytes,
		 size_t len)
{
	if (buffer->memory == MEMORY_DEVICE)
		check_ok(SIM(npu_sim_peek)(bytes, buffer->addr + offset, len));
	else
		memcpy(bytes, buffer->addr + offset, len);
}

void buffer_fill(struct buffer *buffer, size_t offset, size_t len, uint64_t id)
{
	void *bytes = malloc(len);

	check(bytes);
	buffer_store(buffer, offset, fill(bytes, len, id), len);
	free(bytes);
}

void buffer_check(const struct buffer *buffer, size_t offset, size_t len,
		  uint64_t id)
{
	void *bytes = malloc(len);

	check(bytes);
	buffer_load(buffer, offset, bytes, len);
	check_pattern(bytes, len, id);
	free(bytes);
}
