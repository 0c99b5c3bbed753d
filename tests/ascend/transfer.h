/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One operation of rank 0's on rank 1, with its data checked. */
#ifndef NPU_TEST_ASCEND_TRANSFER_H
#define NPU_TEST_ASCEND_TRANSFER_H

#include "ascend/rig.h"

#define ATOMIC_SIZE (64 * KIB)
/* A buffer needs this much more than its longest transfer. */
#define TRANSFER_SLACK (2 * ATOMIC_SIZE + 4 * KIB)

enum verb {
	VERB_SEND,
	VERB_TAGGED,
	VERB_PUT,
	VERB_GET,
	VERB_ATOMIC, /* a fetching exclusive or of bytes */
	VERB_COUNT
};

/* The arrays go by rank. */
struct transfer {
	enum verb verb;
	enum memory memory[2];
	/* Otherwise only the target of an RMA or an atomic is. */
	bool registered;
	size_t len;
	size_t skew[2]; /* from a multiple of 64 bytes */
};

static inline bool transfer_is_message(const struct transfer *transfer)
{
	return transfer->verb == VERB_SEND || transfer->verb == VERB_TAGGED;
}

/* Registers or deregisters this rank's buffer, as the transfer says. */
void transfer_prepare(const struct transfer *transfer, struct buffer *buffer);
/*
 * Both ranks call it, and get the same positive FI_E*, or 0. Whichever sees a
 * success checks what has arrived; the bytes around it must never change.
 */
int transfer_run(const struct transfer *transfer, struct buffer *buffer);

/* Runs every verb, kind of memory and size, and checks the engine. */
void matrix_run(const struct rig *rig);

#define MATRIX(suite, name, ...)              \
	Test(suite, name)                     \
	{                                     \
		matrix_run(RIG(__VA_ARGS__)); \
	}

#endif /* NPU_TEST_ASCEND_TRANSFER_H */
