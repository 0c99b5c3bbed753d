/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Buffers in every kind of memory, and what they hold. */
#ifndef NPU_TEST_WORKLOAD_BUFFER_H
#define NPU_TEST_WORKLOAD_BUFFER_H

#include "workload/ledger.h"

struct buffer {
	char *addr;
	size_t len;
	void *desc;
	enum memory memory;
	/* It is a whole allocation, and no part of a pool. */
	bool owned;
};

/* The memory from which an actor's operations take their buffers. */
struct pools {
	struct node *node;
	size_t count;
	struct pool {
		struct buffer whole;
		struct fid_mr *mr;
		size_t used;
	} pools[4];
};

/* Each thread calls the first before it uses device memory. */
void device_enter(uint32_t process);
void device_check_clean(void);

struct buffer buffer_alloc(struct node *node, enum memory memory, size_t len);
void buffer_free(struct node *node, struct buffer *buffer);

void pools_open(struct pools *pools, struct node *node, uint32_t actor);
/* Makes the memory of every buffer that was taken available again. */
void pools_reset(struct pools *pools);
void pools_close(struct pools *pools);
/* A poisoned buffer, in a random kind of memory, with or without desc. */
struct buffer pools_take(struct pools *pools, size_t len);

void buffer_store(const struct buffer *buffer, const void *bytes, size_t len);
/* The buffer's bytes, valid until this thread's next call. */
const char *buffer_load(const struct buffer *buffer);
/* Poison shows a read or a write by the provider when it has no right to. */
void buffer_poison(const struct buffer *buffer);
bool is_poison(const char *bytes, size_t len);

/* Host memory for one caller at a time. Length 0 frees it. */
char *staging(size_t len);

#endif /* NPU_TEST_WORKLOAD_BUFFER_H */
