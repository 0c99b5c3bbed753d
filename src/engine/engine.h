/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Engines copy to and from a peer's memory without the peer's help. A domain
 * has one struct npu_engine of each, which any thread may use. A worker starts
 * its moves on a struct npu_engine_queue of its own.
 */
#ifndef NPU_ENGINE_ENGINE_H
#define NPU_ENGINE_ENGINE_H

#include "ctl/addr.h"
#include "device/set.h"
#include <rdma/fi_domain.h>
#include <sys/types.h>
#include <sys/uio.h>

#define NPU_ENGINE_COUNT      (NPU_PATH_COUNT - NPU_PATH_MTE)
#define NPU_ENGINE_SLOT(path) ((path) -NPU_PATH_MTE)

/* The path under which a CPU's own loads and stores on mapped memory count. */
#define NPU_PATH_DIRECT NPU_PATH_MTE

/* The longest access that an NPU's port makes from a host buffer. */
#define NPU_PORT_BOUNCE (4 * NPU_KIB)

/* What an owner hands out so that an engine can address its memory. */
struct npu_rkey {
	uint8_t bytes[256];
};

struct npu_ctl_ep;

/* A peer, as one worker knows it. Each engine has a slot in state. */
struct npu_engine_peer {
	struct npu_addr addr;
	const struct npu_ctl_ep *via; /* our endpoint, to call it from */
	bool same_host;
	pid_t pid; /* in our namespace; 0 if it has none here */
	pid_t thread; /* one that lasts as long as its domain; 0 if unknown */
	/* A bit for each engine that turned out not to reach it after all. */
	unsigned int lost_paths;
	void *state[NPU_ENGINE_COUNT];
};

/* Registered memory of this process. */
struct npu_local {
	char *addr;
	size_t len;
	enum npu_memory memory;
	struct npu_device *device; /* that holds it, or NULL */
	uint64_t access; /* FI_REMOTE_READ, FI_REMOTE_WRITE */
	bool is_alias; /* addr is a device's, for host memory */
	bool may_move; /* other pages may come to lie at its addresses */
	/* Registered for one message. The peer drops the rkey afterwards. */
	bool is_temporary;
	/* During expose: the region that a temporary one lies in, or NULL. */
	struct npu_local *parent;
	void *state[NPU_ENGINE_COUNT];
};

/* Memory of a peer, as one worker has imported it. */
struct npu_remote {
	struct npu_engine_peer *peer;
	uint64_t addr; /* in the peer */
	size_t len;
	enum npu_memory memory;
	struct npu_device *device; /* ours, that it is mapped or bound for */
	char *mapped; /* the same bytes in this process, or NULL */
	/* Stands for the device allocation that a move is in, or is NULL. */
	const void *allocation;
	void *state[NPU_ENGINE_COUNT];
};

enum npu_move_kind {
	NPU_MOVE_PUT,
	NPU_MOVE_GET,
	NPU_MOVE_ATOMIC, /* only with FI_NPU_ATOMICS=engine */
};

/* One contiguous piece of work. */
struct npu_move {
	enum npu_move_kind kind;
	uint64_t offset; /* into the remote memory */
	size_t len;
	size_t total; /* of the whole operation */
	void *buf; /* local; an atomic's operand */
	enum npu_memory memory; /* of buf */
	/* That holds buf. For host memory, the one to reach a device by. */
	struct npu_device *device;
	struct npu_local *region; /* that holds buf, or NULL */
	uint64_t slice; /* the id of one that holds a device buffer, or 0 */
	/* Others follow at once, so an engine may hold it back until flush. */
	bool has_more;
	/* Atomics. compare and result are host memory, or NULL. */
	enum fi_op op;
	enum fi_datatype datatype;
	const void *compare;
	void *result;
};

/* The moves of one operation. */
struct npu_job {
	unsigned int pending;
	/*
	 * The first failure. -ESTALE: an rkey was out of date, this job's or
	 * one ahead of it. The key is looked up again and the job repeated, so
	 * an atomic that ends so must not have happened.
	 */
	struct npu_fault fault;
	void (*done)(struct npu_job *job);
};

/* An engine ends each move that it left in flight with this, from progress. */
static inline void npu_job_end_move(struct npu_job *job,
				    const struct npu_fault *fault)
{
	if (fault && fault->err && !job->fault.err)
		job->fault = *fault;
	if (!--job->pending)
		job->done(job);
}

struct npu_ctl;

struct npu_engine {
	const struct npu_engine_ops *ops;
	struct npu_devices *devices;
};

/* The start of an engine's state for one worker. */
struct npu_engine_queue {
	struct npu_engine *engine;
	/* Moves in flight. While there are any, progress is called. */
	unsigned int busy;
};

struct npu_engine_env {
	const struct npu_options *options;
	/* The host, as an engine opens. For a port's driver, its own device. */
	struct npu_device *device;
	struct npu_ctl *ctl;
	struct npu_devices *devices;
};

/* How an engine names a peer's memory. */
enum npu_engine_kind {
	NPU_ENGINE_MAPPED, /* by npu_remote.mapped */
	NPU_ENGINE_BY_ADDRESS, /* by the peer's own address */
	NPU_ENGINE_BY_RKEY, /* by an rkey that the owner has handed out */
	NPU_ENGINE_KINDS
};

/*
 * Operations on the engine may come from any thread, at the same time. Those on
 * a queue, a peer or a remote come one at a time, from the worker that owns it.
 */
struct npu_engine_ops {
	enum npu_path path;
	enum npu_engine_kind kind;
	bool is_async; /* a move may still be in flight when move returns */
	enum npu_memory memory; /* that it is made for, and has atomics on */
	uint64_t reach; /* the FI_NPU_REACH_* bit, if it has one */
	size_t queue_size; /* of the struct that starts with the queue, or 0 */

	/* -FI_ENODEV, with the reason logged, if this machine lacks it. An
	 * engine without state has neither open nor close. */
	int (*open)(const struct npu_engine_env *env,
		    struct npu_engine **engine);
	/* After its queues have closed. */
	void (*close)(struct npu_engine *engine);
	/* Optional: sets up a zeroed queue, when its worker first needs it. */
	int (*queue_open)(struct npu_engine_queue *queue);
	/* Optional. Its peers are forgotten, and none of its moves is left. */
	void (*queue_close)(struct npu_engine_queue *queue);

	/*
	 * Whether it may reach some memory of the peer, judged from the address
	 * alone. The answer can change when a device opens.
	 */
	bool (*reaches)(struct npu_engine *engine, const struct npu_addr *peer,
			bool same_host);
	/* Optional: whether it can move between these two devices. */
	bool (*joins)(struct npu_engine *engine,
		      const struct npu_device_desc *ours,
		      const struct npu_device_id *theirs, bool same_host);
	/* Whether the move suits it. Nothing is mapped or bound yet. */
	bool (*takes)(struct npu_engine *engine,
		      const struct npu_remote *remote,
		      const struct npu_move *move);
	/*
	 * Returns the bytes that it took, from the start of the move: they have
	 * arrived, or it has raised job->pending for them. Otherwise nothing
	 * has moved: -FI_EAGAIN for "later", -FI_EOPNOTSUPP for "try the next
	 * engine", or the error, with job->fault filled in.
	 */
	ssize_t (*move)(struct npu_engine_queue *queue,
			struct npu_remote *remote, const struct npu_move *move,
			struct npu_job *job);

	/*
	 * NPU_ENGINE_BY_ADDRESS: fetches pieces of host memory, however short,
	 * each into a buffer of its length. Returns the bytes that arrived.
	 */
	ssize_t (*gather)(struct npu_engine_peer *peer,
			  const struct iovec *ours, const struct iovec *theirs,
			  size_t count);

	/* Asynchronous engines: starts the moves that it has held back. So do
	 * progress and quiesce. */
	void (*flush)(struct npu_engine_queue *queue);
	/* Asynchronous engines: ends this queue's finished moves. Every move
	 * ends within bounded time, even if the peer has died. */
	void (*progress)(struct npu_engine_queue *queue);
	/* Asynchronous and NPU_ENGINE_MAPPED: returns once the moves that any
	 * queue had started have stopped touching memory. */
	void (*quiesce)(struct npu_engine *engine);

	/* NPU_ENGINE_BY_RKEY, on the owner's side. */
	int (*expose)(struct npu_engine *engine, struct npu_local *local,
		      struct npu_rkey *rkey);
	/*
	 * Makes the rkeys fail, and clears the state slot. Called if that is
	 * set. The region may be exposed again, and may be the local buffer of
	 * moves in flight.
	 */
	void (*conceal)(struct npu_engine *engine, struct npu_local *local);
	/* On the initiator's side. bind sets the remote's state slot, and
	 * unbind is called if that is set. */
	int (*bind)(struct npu_engine_queue *queue, struct npu_remote *remote,
		    const struct npu_rkey *rkey);
	void (*unbind)(struct npu_engine_queue *queue,
		       struct npu_remote *remote);
	/* Called if the peer's state slot is set. It has no move in flight. */
	void (*forget)(struct npu_engine_queue *queue,
		       struct npu_engine_peer *peer);

	/* Optional: for how many elements at once it has this atomic, or 0. */
	size_t (*atomic_count)(struct npu_engine *engine, enum fi_op op,
			       enum fi_datatype datatype, bool fetching);
};

extern const struct npu_engine_ops npu_mte_engine;
extern const struct npu_engine_ops npu_cma_engine;
extern const struct npu_engine_ops npu_sdma_engine;

/* NULL, with the reason logged, if there can be none. */
struct npu_engine_queue *npu_engine_queue_open(struct npu_engine *engine);
void npu_engine_queue_close(struct npu_engine_queue *queue);

/* In order of preference; NULL ends it. */
extern const struct npu_engine_ops *const npu_engines[];

#endif /* NPU_ENGINE_ENGINE_H */
