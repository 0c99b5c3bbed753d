/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A model of libibverbs on a RoCE NIC, for the tests.
 *
 *   nic PROFILE COMMAND...
 *
 * runs a command with the model's libibverbs.so.1 ahead of the real one. That
 * library does what rdma-core's does in user space. The nic process stands for
 * the kernel, the hardware and the wire: it moves the bytes and writes the
 * completions, so it also serves a process that is stopped.
 *
 * A misuse of verbs ends the process with a message. Tests find the calls below
 * with dlsym.
 */
#ifndef NPU_TEST_MODEL_H
#define NPU_TEST_MODEL_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* What the wire loses, to and from one process. */
enum model_loss {
	MODEL_LOSES_NOTHING,
	MODEL_LOSES_ALL,
	MODEL_LOSES_ANSWERS, /* requests are carried out */
	MODEL_LOSES_LONG_PACKETS, /* as a switch with a lower MTU does */
	MODEL_HAS_NO_ROUTE, /* and no queue pair can be connected */
};

struct model_profile {
	const char *name;
	uint32_t vendor;
	uint32_t message_max;
	uint32_t inline_max;
	bool clamps_inline; /* otherwise it refuses more */
	/* The library copies this much out of a completion, to sge.addr. */
	uint32_t scattered_receive;
	uint32_t scattered_response;
	bool has_srq;
	bool has_atomics;
	bool reports_psn; /* otherwise a query gives the first */
	bool pages_follow_address; /* and not the IOVA */
	uint8_t key_variants; /* a mask; 0 if a key comes back at once */
	uint8_t ack_timeout_max; /* a higher one is ignored */
	uint32_t queue_least;
	uint32_t cq_entry_size;
	size_t page_size; /* by which locked memory is counted */
	bool copies_on_fork;
};

const struct model_profile *model_profile(void);
void model_set_loss(enum model_loss loss);
/* How often this process has registered memory. */
unsigned long model_registrations(void);
/* The flags of all registrations that hold the address. */
unsigned int model_access_at(const void *addr);

#endif /* NPU_TEST_MODEL_H */
