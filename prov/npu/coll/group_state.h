/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the files that run collectives share. */
#ifndef NPU_COLL_GROUP_STATE_H
#define NPU_COLL_GROUP_STATE_H

#include "coll/group.h"
#include "core/request.h"
#include "proto/wire.h"
#include "util/copy.h"

/* A group's oldest segments that have not ended run side by side. */
#define NPU_RUNS 4

#define NPU_STORES_SIZES 6

/*
 * A frame's tag is the group's id: a name, which stands for the members and the
 * salt, and then a generation, which counts the groups of that name. A
 * message's data has, from the top, the low bits of the segment's number, the
 * sender's rank and a signature of the call. NPU_GROUP_BREAK has only the rank
 * there, and a struct npu_break as its payload. A rank that has closed the
 * group answers it with one that has no payload.
 */
#define NPU_GENERATION_BITS 20
#define NPU_SEQ_BITS	    24
#define NPU_SIGNATURE_BITS  24

static inline uint64_t npu_coll_data(uint64_t seq, uint32_t rank,
				     uint32_t signature)
{
	return seq << (64 - NPU_SEQ_BITS) |
	       (uint64_t) rank << NPU_SIGNATURE_BITS | signature;
}

static inline uint32_t npu_coll_sender(const struct npu_frame *frame)
{
	return (uint16_t) (frame->data >> NPU_SIGNATURE_BITS);
}

/* How far a is ahead of b, where both wrap at that many bits. */
static inline int64_t npu_lead(uint64_t a, uint64_t b, unsigned int bits)
{
	return (int64_t) ((a - b) << (64 - bits)) >> (64 - bits);
}

static inline uint64_t npu_next_generation(uint64_t id)
{
	const uint64_t generation = (1ULL << NPU_GENERATION_BITS) - 1;

	return (id & ~generation) | ((id + 1) & generation);
}

static inline int64_t npu_generations_after(uint64_t id, uint64_t other)
{
	return npu_lead(id, other, NPU_GENERATION_BITS);
}

/* The others pass over a group whose first barrier one of them gave up on. Only
 * npu_group_time_out begins such a break. */
static inline bool npu_is_withdrawal(const struct npu_break *failure)
{
	return !failure->seq && failure->err == -FI_ETIMEDOUT;
}

/* A message, or a fragment of one, that has come before its task. */
struct npu_letter {
	struct npu_list entry;
	struct npu_conn *conn;
	unsigned int life; /* the connection's lives when it came */
	struct npu_frame frame;
	char payload[];
};

struct npu_scratch {
	struct npu_list entry;
	struct npu_loc loc;
};

/* A plan as it is carried out. */
struct npu_run {
	struct npu_plan plan;
	struct npu_group *group;
	uint64_t seq;
	uint64_t data; /* of its messages */
	struct npu_collective call;
	uint32_t signature;
	bool is_reusable; /* its plan would serve the same call again */
	struct npu_request
		*ends; /* the collective, if this is its last segment */
	/* The round in hand, of which no task before open waits for a message.
	 */
	size_t open;
	size_t end;
	size_t pending; /* its tasks that have not ended */
	size_t requests; /* that have yet to call back */
	size_t landed; /* of the landing, in this round */
	size_t sent_early; /* of the next round's first send */
	struct npu_list letters;
	/* For the plan, and for operands to land in. Or NULL. */
	struct npu_scratch *scratch;
	struct npu_scratch *landing;
	struct npu_chooser *chooser; /* of its stores, or NULL */
};

struct npu_stores {
	struct npu_chooser by_size[NPU_STORES_SIZES]; /* in powers of two */
	uint64_t timed_since; /* 0 while the clock stands */
};

struct npu_member {
	struct npu_conn *conn;
	int err; /* why no more messages will come from it, or 0 */
	bool is_told; /* of the break */
	bool has_told; /* of a break, and so is told of each earlier one */
};

struct npu_group {
	struct npu_hash_node by_id;
	uint64_t id;
	struct npu_worker *worker;
	struct npu_layout layout;
	struct npu_break failure;
	/* Segments are numbered. Those from base on have not ended, and those
	 * from started on have not begun. */
	uint64_t base;
	uint64_t started;
	struct npu_list waiting; /* collectives with segments yet to begin */
	size_t waiting_count;
	unsigned int depth; /* of npu_group_enter */
	bool is_due;
	bool is_closed;
	bool has_lost_member;
	struct npu_list entry;
	struct npu_name *name;
	struct npu_stores stores;
	struct npu_run runs[NPU_RUNS];
	struct npu_member members[];
};

/* What a worker remembers of the groups with one name, until it closes. */
struct npu_name {
	struct npu_hash_node node;
	struct npu_list entry;
	uint64_t next; /* the id that the next group gets */
	/* The latest that was withdrawn, which takes all before it along. */
	bool has_withdrawn;
	uint64_t withdrawn;
	struct npu_list mailboxes;
};

static inline bool npu_name_is_withdrawn(const struct npu_name *name,
					 uint64_t id)
{
	return name->has_withdrawn &&
	       npu_generations_after(id, name->withdrawn) <= 0;
}

static inline void npu_name_withdraw(struct npu_name *name, uint64_t id)
{
	if (!npu_name_is_withdrawn(name, id))
		name->withdrawn = id;
	name->has_withdrawn = true;
}

/* A worker's. */
struct npu_groups {
	struct npu_hash by_id; /* those that are open */
	struct npu_list all;
	struct npu_hash names;
	struct npu_list all_names;
	struct npu_hash mailboxes;
	size_t letter_bytes;
	bool has_just_ended; /* a collective, since the last early message */
	struct npu_list idle_scratch;
	size_t idle_count;
	struct npu_copier copier;
};

static inline struct npu_groups *npu_groups_of(const struct npu_worker *worker)
{
	return npu_worker_state(worker, &npu_group_protocol);
}

static inline bool npu_run_has_failed(const struct npu_run *run)
{
	return run->seq >= run->group->failure.seq;
}

/* group.c. Whatever changes a group from outside is between the first two. The
 * outermost npu_group_leave moves it on, and frees it if it is over. */
static inline void npu_group_enter(struct npu_group *group)
{
	group->depth++;
	group->is_due = true;
}

void npu_group_leave(struct npu_group *group);
void npu_group_break(struct npu_group *group, struct npu_break failure);
/* Breaks the run's group, from that run on. */
void npu_run_fail(struct npu_run *run, int err, uint32_t culprit);

/* 0 once it is sent or queued. */
int npu_break_send(struct npu_conn *conn, uint64_t id, uint32_t rank,
		   const struct npu_break *failure);
/* Sends a member the group's break, unless it has been told. One that cannot
 * be told now is told when it sends something in the group. */
int npu_group_tell(struct npu_group *group, uint32_t rank);
/* Takes a member's NPU_GROUP_BREAK. */
void npu_group_hear(struct npu_group *group, const struct npu_conn *conn,
		    const struct npu_frame *frame, const void *payload);
void npu_group_lose_member(struct npu_group *group, const struct npu_conn *conn,
			   int err);

/* frames.c */
extern const struct npu_frame_ops npu_group_frames[];

/* mail.c. NULL if memory is short. */
struct npu_name *npu_name_get(struct npu_worker *worker, uint64_t id);
struct npu_letter *npu_letter_new(struct npu_conn *conn,
				  const struct npu_frame *frame,
				  const void *payload);
void npu_letter_free(struct npu_letter *letter);
/* Lets the sender go on, if it waits for the message to be fetched. */
void npu_message_refuse(struct npu_conn *conn, const struct npu_frame *frame,
			const void *payload);
/* Refuses and frees them. */
void npu_letters_refuse(struct npu_list *letters);
/* Keeps a message for a segment that has not begun, or a break for a group that
 * has not been opened. */
int npu_mail_keep(struct npu_name *name, struct npu_conn *conn,
		  const struct npu_frame *frame, const void *payload);
/* Moves those for the run to it. */
void npu_mail_collect(struct npu_run *run);
/* Refuses those for a group, from a segment on. */
void npu_mail_refuse(struct npu_worker *worker, struct npu_name *name,
		     uint64_t id, uint64_t seq);
/* Once the connections are gone. */
void npu_mail_destroy(struct npu_groups *groups);
void npu_letters_destroy(struct npu_list *letters);

/* run.c */
void npu_run_start_round(struct npu_run *run);
/* False, with the group broken, unless the message is of the same call. */
bool npu_run_check(struct npu_run *run, const struct npu_conn *conn,
		   const struct npu_frame *frame);
/* Gives a message to the task that waits for it. False if none does yet. */
bool npu_run_take(struct npu_run *run, struct npu_conn *conn,
		  const struct npu_frame *frame, const void *payload,
		  bool is_orphan);

/* local.c. These end the task, at once or through a request. */
void npu_task_copy(struct npu_task *task);
/* Reduces what is at its landing. */
void npu_task_reduce(struct npu_task *task);
/* Stores or reduces a fragment that is in host memory. */
int npu_task_absorb(struct npu_task *task, const void *bytes, size_t len);
/* Reduces one into sum, and copies that past the caches to the target. All are
 * in host memory. */
void npu_task_absorb_by(struct npu_task *task, void *sum, const void *bytes,
			size_t len);
/* For a request whose context is a task, and that counts in its run's. */
npu_callback npu_task_done;

/* stores.c. Sets the run's chooser and its plan's skips_caches, for the segment
 * of its call that starts at element first. */
void npu_stores_choose(struct npu_run *run, size_t first);
/* For runs that have a chooser. The clock starts at a second round, as a first
 * one waits for late ranks, and stops at the end of the call. */
void npu_stores_start_clock(struct npu_run *run, uint64_t now_ns);
void npu_stores_stop_clock(struct npu_run *run, uint64_t now_ns);

/* On the device if it has room, and else on the host. NULL if neither has. */
struct npu_scratch *npu_scratch_take(struct npu_worker *worker,
				     struct npu_device *device);
/* Takes NULL too. */
void npu_scratch_give(struct npu_worker *worker, struct npu_scratch **scratch);
void npu_scratch_destroy(struct npu_groups *groups);

#endif /* NPU_COLL_GROUP_STATE_H */
