/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An actor, and the operations that it makes. In a round it takes transmit and
 * receive steps in a random mix. What a step does depends on the seed alone;
 * how the steps of the actors interleave depends on the scheduler too.
 *
 * An actor checks what it can see alone: bytes, and that each operation ends
 * once. model.c judges which message each receive got.
 */
#ifndef NPU_TEST_WORKLOAD_ACTOR_H
#define NPU_TEST_WORKLOAD_ACTOR_H

#include "workload/buffer.h"

/* The tag of an actor's last message of a round to each actor. */
#define TAG_LAST (1ULL << 40)
/* Other tags are made of these bits, few enough for matches to be common. */
#define TAG_BITS (1ULL << 63 | 1ULL << 32 | 1)

#define IOV_MAX_COUNT IOV_LIMIT

enum access_kind {
	ACCESS_WRITE,
	ACCESS_READ,
	ACCESS_ATOMIC,
	ACCESS_FETCH,
	ACCESS_COMPARE,
	/* A fetch-add on the counter that all actors share. */
	ACCESS_COUNT,
};

struct access {
	uint64_t started_at;
	bool failed;
	enum access_kind kind;
	enum fi_op op;
	uint32_t target;
	uint32_t region;
	size_t offset;
	size_t len;
	uint64_t flags;
	bool out_of_range;
	/* What it must read or fetch. */
	char *expected;
};

/* The context of a libfabric operation. */
struct op {
	struct fi_context2 context;
	/* Makes the call, perhaps many times. Returns what that returned. */
	ssize_t (*call)(struct op *op);
	/* If there is one: whether the call must wait for a completion. */
	bool (*must_wait)(const struct op *op);
	void (*complete)(struct op *op, const struct fi_cq_err_entry *entry,
			 uint32_t source);
	bool is_transmit;
	/* Its completion is yet to be read. */
	bool open;
	/* It uses the call that takes flags and vectors. */
	bool by_msg;
	/* What the provider reads, and what it writes. */
	struct buffer out, compare, in;
	struct iovec iov[IOV_MAX_COUNT];
	void *desc[IOV_MAX_COUNT];
	size_t iov_count;
	struct message *message;
	struct receive *receive;
	bool claimed;
	bool is_sweeper;
	struct access access;
};

struct actor {
	uint32_t index;
	struct account *account;
	struct node *node;
	struct pools pools;
	fi_addr_t addrs[ACTORS_MAX];
	struct address known[ACTORS_MAX];
	struct {
		struct buffer buffer;
		struct fid_mr *mr;
	} regions[REGIONS_MAX];

	/* Where its last access went. */
	struct {
		uint32_t target, region;
	} run;

	/* Of this round. */
	struct op ops[TRANSMITS_MAX + RECEIVES_MAX];
	size_t op_count;
	size_t open_ops;
	/* The receives for each actor's last message. */
	struct op *last[ACTORS_MAX];
	/* The receives that take any untagged and any tagged message. */
	struct op *sweepers[2];
};

extern _Thread_local struct actor *self;

/* actor.c: the life of a process, whose number is the argument. */
void process_main(struct channel *parent, void *number);

/* work.c: one round's operations, until all have ended or it is time to go. */
void work(void);

/* op.c */
struct op *op_new(bool is_transmit);
/* Gives the buffer's pieces to a call that takes a vector. */
void op_split(struct op *op, const struct buffer *buffer);
/* False if the provider said -FI_EAGAIN. A refusal completes the operation. */
bool op_post(struct op *op);
/* Ends an operation for which no entry will come. */
void op_complete(struct op *op, int err);
/* Reads one entry if there is one. */
bool ops_poll(void);
/* The same, in a blocking read with a short time-out. */
bool ops_wait_briefly(void);
/* Waits for one entry, in the test's manner of waiting. */
void ops_wait(void);
/* The endpoint has closed, so the buffers are the actor's again. */
void ops_abandon(void);
/* No buffer has changed since its operation ended. Frees them. */
void ops_verify(void);

/* send.c */
struct op *send_random(void);
struct op *send_last(uint32_t target);
/* Checks that the bytes are the start of some message, and returns its id. */
uint64_t payload_check(const char *bytes, size_t len);
uint64_t random_tag(void);
size_t random_size(size_t max);

/* receive.c */
void receives_begin(void);
void receive_random(void);
/* Takes the messages that are left, and then cancels the receives that are.
 * Returns whether it posted or cancelled anything. */
bool receives_sweep(void);
/*
 * At the limit on unexpected messages, the rest of a matched message may wait
 * behind one that has no receive. This posts receives for such messages.
 */
void receives_unblock(void);

/* access.c */
struct op *access_random(void);

/* region.c */
uint32_t region_count(void);
uint64_t region_key(uint32_t owner, uint32_t region);
size_t region_len(void);
size_t slice_offset(uint32_t initiator);
void regions_open(void);
/* Closes it, whatever accesses are under way, and poisons its memory. */
void region_close(uint32_t region);
void regions_verify(void);
void regions_free(void);

#endif /* NPU_TEST_WORKLOAD_ACTOR_H */
