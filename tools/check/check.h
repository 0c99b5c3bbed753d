/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The cases of "fi_npu check". Each runs in two new processes. */
#ifndef NPU_CHECK_H
#define NPU_CHECK_H

#include "device/ascend/ascend.h"
#include "endpoint.h"
#include "machine.h"

#define BLOCK_LEN (4 * NPU_MIB)

/* This rank's device, opened as the application would beside the provider. */
extern struct npu_device *card;
extern struct machine machine;

/* A vendor call in the card's context. A failure is the answer "no". */
#define VENDOR(call, ...)                                                      \
	do {                                                                   \
		struct npu_fault fault_;                                       \
		if (CANN_IN(npu_context_of(card), &fault_, call, __VA_ARGS__)) \
			job_fail("%s", fault_.text);                           \
	} while (0)

/* BLOCK_LEN bytes of host or device memory. */
struct block {
	enum npu_memory memory;
	char *addr;
	struct fid_mr *mr;
};

struct block block_new(enum npu_memory memory);
void block_register(struct block *block, uint64_t key);
void block_write(const struct block *block, size_t offset, const void *bytes,
		 size_t len);
void block_read(const struct block *block, size_t offset, void *bytes,
		size_t len);
/* Bytes that depend on the seed and on their place after offset. */
void block_fill(const struct block *block, size_t offset, size_t len,
		unsigned int seed);
bool block_holds(const struct block *block, size_t offset, size_t len,
		 unsigned int seed);

/* What stream_copy moves. */
#define COPY_LEN (64 * NPU_KIB)

/* This rank's stream, made on first use. */
void *stream_get(void);
void stream_finish(void);
/* Done on return. kind is one of NPU_ACL_MEMCPY_*. */
void stream_copy(void *to, const void *from, unsigned int kind);
/* The answer is "no" unless COPY_LEN bytes hold that pattern. */
void block_expect(const struct block *block, size_t offset, unsigned int seed);

/* Every operation, kind of memory and size, through an open endpoint. */
void matrix_run(void);
/* The same on one block of host memory, which needs no card. */
void matrix_run_on(struct block *block);
/* Two ranks use the host's own RoCE NIC, and nothing else. */
void roce_run(const void *arg);

struct probe {
	const char *name;
	const char *question;
	void (*run)(void);
};

/* Each ends with one that has no name. */
extern const struct probe runtime_probes[], memory_probes[], peer_probes[],
	port_probes[], signal_probes[];
/* In these, both ranks have the first device. */
extern const struct probe shared_card_probes[];

#endif /* NPU_CHECK_H */
