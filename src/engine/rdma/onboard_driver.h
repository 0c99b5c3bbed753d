/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What differs between the two kinds of network port on an NPU. With either,
 * the host writes requests to a queue pair, and a task on a stream rings its
 * doorbell. Calls on different objects may come from different threads.
 */
#ifndef NPU_ENGINE_ONBOARD_DRIVER_H
#define NPU_ENGINE_ONBOARD_DRIVER_H

#include "engine/engine.h"

/* The most requests in one post. */
#define NPU_ONBOARD_BATCH 33

/* Each driver's own structures begin with these two. */
struct npu_onboard_port {
	/* If not, completion is learnt from a fenced read. */
	bool is_polled;
};

struct npu_onboard_qp {
	struct npu_onboard_port *port;
};

/* These two go to peers, and only a driver knows what they hold. */
struct npu_onboard_hello {
	uint8_t bytes[208];
};

struct npu_onboard_key {
	uint8_t bytes[144];
};

#define npu_onboard_pack(blob, object)                                     \
	do {                                                               \
		_Static_assert(sizeof(*(object)) <= sizeof((blob)->bytes), \
			       "too long");                                \
		memset(blob, 0, sizeof(*(blob)));                          \
		memcpy((blob)->bytes, object, sizeof(*(object)));          \
	} while (0)
#define npu_onboard_unpack(blob, object) \
	memcpy(object, (blob)->bytes, sizeof(*(object)))

/* Memory as a port knows it: registered here, or imported from a peer. */
struct npu_onboard_segment {
	void *handle;
	void *token_id;
	uint32_t key;
};

struct npu_onboard_request {
	bool is_read;
	/* It starts when all earlier requests have finished. */
	bool is_fence;
	uint32_t len;
	uint64_t local_addr;
	uint64_t remote_addr;
	const struct npu_onboard_segment *local;
	const struct npu_onboard_segment *remote;
};

struct npu_onboard_bell {
	uint32_t queue;
	uint64_t position;
};

/* A call that fails fills in fault, and leaves nothing to undo. */
struct npu_onboard_driver {
	enum npu_feature feature;
	unsigned int socs; /* a bit for each enum npu_soc that has such ports */

	int (*open)(const struct npu_engine_env *env,
		    struct npu_onboard_port **port, struct npu_fault *fault);
	void (*close)(struct npu_onboard_port *port);

	/* Optional: tries the port out on some spare device memory. */
	int (*vet)(struct npu_onboard_port *port, const struct npu_local *spare,
		   struct npu_fault *fault);
	int (*register_memory)(struct npu_onboard_port *port,
			       const struct npu_local *local,
			       struct npu_onboard_segment *segment,
			       struct npu_onboard_key *key,
			       struct npu_fault *fault);
	void (*deregister)(struct npu_onboard_port *port,
			   struct npu_onboard_segment *segment);
	int (*import)(struct npu_onboard_port *port,
		      const struct npu_onboard_key *key,
		      struct npu_onboard_segment *segment,
		      struct npu_fault *fault);
	/* Optional. */
	void (*unimport)(struct npu_onboard_port *port,
			 struct npu_onboard_segment *segment);

	/* The end that will post has no hello to answer. id is unique. */
	int (*qp_open)(struct npu_onboard_port *port, uint64_t id,
		       const struct npu_onboard_hello *theirs,
		       struct npu_onboard_hello *ours,
		       struct npu_onboard_qp **qp, struct npu_fault *fault);
	/*
	 * Both ends repeat it while it gives -FI_EAGAIN. -FI_EADDRINUSE: a new
	 * pair of ends may do better.
	 */
	int (*qp_connect)(struct npu_onboard_qp *qp,
			  const struct npu_onboard_hello *theirs,
			  struct npu_fault *fault);
	/* Stops whatever was posted. */
	void (*qp_close)(struct npu_onboard_qp *qp);

	/* Nothing moves before the bell is rung. A failure spoils the qp. */
	int (*post)(struct npu_onboard_qp *qp,
		    const struct npu_onboard_request *requests, size_t count,
		    struct npu_onboard_bell *bell, struct npu_fault *fault);
	/* As an npu_step's enqueue. */
	int (*ring)(const void *bell, void *stream, struct npu_fault *fault);
	/*
	 * On a polled port: how many more requests have succeeded. If the next
	 * has failed, fault says how, with -ESTALE for a refused key.
	 */
	unsigned int (*poll)(struct npu_onboard_qp *qp,
			     struct npu_fault *fault);
	/* Optional: all that was posted up to that bell has finished. */
	int (*retire)(struct npu_onboard_qp *qp,
		      const struct npu_onboard_bell *bell,
		      struct npu_fault *fault);
	/* Optional: fails if the qp has. Without it, a failed qp refuses posts.
	 */
	int (*check)(struct npu_onboard_qp *qp, struct npu_fault *fault);
};

/* An engine's operations, but for open. */
#define NPU_ONBOARD_OPS                                                 \
	.kind = NPU_ENGINE_BY_RKEY, .is_async = true,                   \
	.memory = NPU_MEM_DEVICE, .close = npu_onboard_close,           \
	.reaches = npu_onboard_reaches, .joins = npu_onboard_joins,     \
	.takes = npu_onboard_takes, .move = npu_onboard_move,           \
	.progress = npu_onboard_progress, .expose = npu_onboard_expose, \
	.conceal = npu_onboard_conceal, .bind = npu_onboard_bind,       \
	.unbind = npu_onboard_unbind, .forget = npu_onboard_forget

int npu_onboard_open(const struct npu_engine_env *env,
		     const struct npu_engine_ops *ops,
		     const struct npu_onboard_driver *driver,
		     struct npu_engine **engine);
void npu_onboard_close(struct npu_engine *engine);
bool npu_onboard_reaches(struct npu_engine *engine, const struct npu_addr *peer,
			 bool same_host);
bool npu_onboard_joins(struct npu_engine *engine,
		       const struct npu_device_desc *ours,
		       const struct npu_device_id *theirs, bool same_host);
bool npu_onboard_takes(struct npu_engine *engine,
		       const struct npu_remote *remote,
		       const struct npu_move *move);
ssize_t npu_onboard_move(struct npu_engine_queue *queue,
			 struct npu_remote *remote, const struct npu_move *move,
			 struct npu_job *job);
void npu_onboard_progress(struct npu_engine_queue *queue);
int npu_onboard_expose(struct npu_engine *engine, struct npu_local *local,
		       struct npu_rkey *token);
void npu_onboard_conceal(struct npu_engine *engine, struct npu_local *local);
int npu_onboard_bind(struct npu_engine_queue *queue, struct npu_remote *remote,
		     const struct npu_rkey *token);
void npu_onboard_unbind(struct npu_engine_queue *queue,
			struct npu_remote *remote);
void npu_onboard_forget(struct npu_engine_queue *queue,
			struct npu_engine_peer *peer);

#endif /* NPU_ENGINE_ONBOARD_DRIVER_H */
