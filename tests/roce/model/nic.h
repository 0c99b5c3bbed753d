/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Shared by the files of the nic process, which has one thread. */
#ifndef NPU_TEST_MODEL_NIC_H
#define NPU_TEST_MODEL_NIC_H

#include "protocol.h"
#include <sys/queue.h>
#include <sys/types.h>

/* A connection from the library. Its objects end with it. */
struct client {
	int sock;
	pid_t pid;
};

struct work {
	STAILQ_ENTRY(work) entry;
	struct model_work is;
	bool is_carried_out;
	enum ibv_wc_status status;
	uint64_t old_word; /* an atomic's result */
};

STAILQ_HEAD(work_queue, work);

struct object {
	enum model_command made_by;
	uint32_t handle;
	struct client *client;
	struct object *pd;
	unsigned int users; /* other objects */

	/* An MR. */
	uint64_t addr, len, iova;
	uint32_t key;
	unsigned int access; /* also a queue pair's */
	char *old_pages; /* where the NIC stayed after a fork, or NULL */

	/* A CQ. */
	struct model_ring *ring;
	uint32_t channel;
	uint64_t added;
	uint64_t taken; /* when last looked at */
	bool is_armed;

	void *self; /* the library's object */
	uint32_t size; /* of a CQ or a receive queue */
	struct work_queue receives;
	uint32_t receive_count;

	/* A queue pair. */
	struct object *send_cq, *recv_cq, *srq;
	enum ibv_qp_state state;
	uint32_t other;
	uint32_t first_psn, expected_psn, send_psn;
	uint64_t patience_ns;
	uint64_t silent_since; /* 0 while the other end answers */
	struct work_queue sends;
	LIST_ENTRY(object) waiting; /* while it has sends */
};

extern const struct model_profile *profile;

__attribute__((format(printf, 1, 2))) _Noreturn void die(const char *format,
							 ...);
void *zeroed(size_t len);

/* objects.c */
struct object *object_of(uint32_t handle, enum model_command made_by);
struct model_reply serve(struct client *client,
			 const struct model_request *request);
void forget_client(const struct client *client);
enum model_loss loss_of(pid_t pid);

/* wire.c */
bool copy_with(pid_t pid, uint64_t addr, void *bytes, size_t len, bool writes);
void post_send(struct object *qp, const struct model_work *posted);
void post_receive(struct object *queue, const struct model_work *posted);
/* Puts it in the error state, and flushes its work. */
void stop(struct object *qp);
void drop_work(struct object *queue);
/* Returns whether any queue pair still waits. */
bool retry_waiting(void);

#endif /* NPU_TEST_MODEL_NIC_H */
