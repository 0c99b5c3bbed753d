/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Shared by the files of the model's libibverbs. */
#ifndef NPU_TEST_MODEL_LIBRARY_H
#define NPU_TEST_MODEL_LIBRARY_H

#include "protocol.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT	  __attribute__((visibility("default")))
#define QUEUE_MAX 16384
#define CQ_MAX	  (1 << 20)

__attribute__((format(printf, 1, 2))) _Noreturn void misuse(const char *format,
							    ...);

/* A new connection to the nic process, or -1. */
int connect_to_nic(void);
struct model_reply ask_on(int sock, const struct model_request *request);
struct model_reply ask(struct ibv_context *context,
		       const struct model_request *request);
int destroy(struct ibv_context *context, uint32_t handle);

/* Counts a queue's buffer as locked memory. Returns what to uncharge, or 0. */
size_t charge_queue(size_t len);
void uncharge_queue(size_t charged);

extern const struct ibv_context_ops queue_ops;

static inline void *refuse(int err)
{
	errno = err;
	return NULL;
}

void *zeroed(size_t len);

#endif /* NPU_TEST_MODEL_LIBRARY_H */
