/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The core of the roce, hccp and udma engines. A connection carries work
 * requests one way: a worker drives its queue pair, and the owner's service
 * thread keeps the responder at the other end.
 *
 *   rdma.c        the engine, its ports and its queues
 *   memory.c      registrations and rkeys
 *   work.c        work requests, from a move to its completion
 *   connection.c  the states of a connection, and what follows a failure
 *   responder.c   the owner's ends
 *   npu_port.c    doorbells and fences, which only an NPU's port needs
 */
#ifndef NPU_ENGINE_RDMA_RDMA_H
#define NPU_ENGINE_RDMA_RDMA_H

#include "ctl/dialler.h"
#include "ctl/liveness.h"
#include "device/rdma.h"
#include "engine/rdma/driver.h"
#include "util/hash.h"
#include "util/pool.h"
#include "util/system.h"

#define RDMA_FENCE_SLOTS  4096
#define RDMA_BOUNCES	  256
#define RDMA_REGION_LOCKS 61

/* A registration, and the references to it. */
struct rdma_pin {
	struct rdma_mr mr;
	struct rdma_context *context;
	char *alias; /* at which an NPU's port has host memory, or NULL */
	size_t alias_len;
	atomic_uint users;
	/* The open region that it serves as a local buffer, or NULL. Written
	 * under that region's lock, and read without it. */
	struct npu_local *_Atomic region;
	struct npu_hash_node serial; /* its key is 0 unless peers may use it */
};

/* An open port, as one domain uses it. */
struct rdma_context {
	struct rdma_engine *engine;
	const struct rdma_driver *driver;
	struct rdma_port *port;
	struct npu_device *device; /* NULL for the host's port */
	uint32_t index; /* in the engine's contexts */

	/* For fences. Both lie in one allocation on the device. */
	uint32_t *numbers, *slots;
	struct rdma_pin *numbers_pin, *slots_pin;
	atomic_bool slot_is_taken[RDMA_FENCE_SLOTS];
	/* For host buffers. They follow the slots, and share their pin. */
	char *bounces;
	atomic_bool bounce_is_taken[RDMA_BOUNCES];
};

struct rdma_engine {
	struct npu_engine base;
	const struct rdma_driver *driver;
	struct npu_engine_env env;

	/* Under the service thread's lock. */
	struct npu_list responders;
	int responder_socks; /* the set of their liveness sockets */
	struct npu_watch sweeper;

	/* By device index, or 0 for the host's port. Written under open_lock,
	 * and read without it. */
	pthread_mutex_t open_lock;
	struct rdma_context *_Atomic contexts[NPU_DEVICES_MAX];
	atomic_bool has_failed[NPU_DEVICES_MAX];

	/* The pins that peers may use, by serial number. */
	pthread_mutex_t exposed_lock;
	struct npu_hash exposed;
	uint32_t last_serial;

	/* One guards a region's state slot, so that workers with different
	 * regions seldom meet. */
	struct {
		pthread_mutex_t mutex;
		char gap[NPU_WRITER_GAP];
	} region_locks[RDMA_REGION_LOCKS];
};

/* What a struct npu_rkey holds. */
struct rdma_rkey {
	uint64_t addr;
	uint64_t access; /* the remote rights, and FI_ATOMIC */
	uint64_t pd;
	uint32_t port; /* the index of the owner's context */
	uint32_t serial;
	struct rdma_key key;
};

/* A remote's state slot. */
struct rdma_import {
	struct rdma_rkey rkey;
	struct rdma_context *context;
	struct rdma_segment segment;
};

/* A worker's. So is all that follows, up to the calls. */
struct rdma_queue {
	struct npu_engine_queue base;
	struct npu_pool works;
	struct npu_list active; /* connections that have work */
	struct npu_list finished; /* work whose job is yet to be told */
	/* These are made on first use. */
	struct npu_slots bounce;
	struct rdma_stream *streams[NPU_DEVICES_MAX]; /* for doorbells */
};

/* A move in flight, or the part of it that one work request carries. */
struct rdma_work {
	struct npu_list entry;
	struct rdma_wr wr;
	struct npu_job *job; /* NULL for a connection's trial */
	uint32_t serial; /* of the remote memory */
	struct rdma_pin *pin;
	bool holds_pin; /* otherwise later work on the connection does */
	char *bounce;
	void *destination; /* of what arrives in bounce, or NULL */
	/* The next of those whose bytes this work request carries too. */
	struct rdma_work *rider;
};

/* A peer's state slot. */
struct rdma_peer {
	struct npu_engine_peer *base;
	struct npu_list connections;
	bool has_answered; /* a work request has succeeded */
	unsigned int outages;
	struct npu_fault fault; /* why it was given up, until it connects */
	uint64_t next_dial;
};

enum rdma_state {
	RDMA_CLOSED, /* no queue pair, and no work */
	RDMA_CONNECTING, /* any work is left from an outage */
	RDMA_ON_TRIAL, /* a first read must prove the route */
	RDMA_READY,
	RDMA_DRAINING, /* it has failed, and the owner is asked how */
};

/* What a connection from an NPU's port needs besides. */
struct rdma_fence {
	struct rdma_stream *stream;
	unsigned int stream_failures; /* as of the oldest post */
	uint32_t *slot; /* on the device, or NULL */
	uint32_t completed; /* work requests since the trial began */
	bool has_numbers;
	struct rdma_segment numbers; /* the owner's */
	uint64_t numbers_addr;
	uint64_t next_look, next_probe;
};

/* From one of our ports to one protection domain on one of a peer's. */
struct rdma_conn {
	struct npu_list by_peer;
	struct rdma_peer *peer;
	struct rdma_queue *queue;
	struct rdma_context *context;
	uint32_t port;
	uint64_t pd;

	enum rdma_state state;
	uint64_t id; /* new with each queue pair */
	struct rdma_qp *qp;
	struct rdma_qp_address ours, theirs;
	struct npu_dialler dialler;
	int sock; /* the liveness socket, or -1 */
	uint64_t next_check; /* of that socket, or the next try to recover */
	uint64_t since; /* the start of the wait for a connection or a fence */
	uint64_t stepped_at; /* the last round of the set-up */
	bool was_neglected; /* there was a long pause between two rounds */
	unsigned int restarts; /* of the set-up */

	struct npu_list works; /* oldest first */
	unsigned int count; /* of them */
	unsigned int posted; /* the oldest so many are on the queue pair */
	bool is_full; /* on an NPU: it takes no work until half has ended */
	uint32_t packets; /* ever posted on it */
	struct npu_list active;
	struct rdma_fence fence;

	struct npu_fault fault; /* the last failure */
	bool has_hung_up; /* that was the socket's, not a work request's */
	uint64_t outage_deadline; /* 0 while work succeeds */
};

/* A call to the owner. Either kind may be repeated. */
struct rdma_request {
	enum {
		RDMA_CONNECT, /* takes the responder a step further */
		RDMA_DRAIN, /* stops it, and asks how far it got */
	} kind;
	uint32_t port;
	uint64_t pd;
	uint64_t id;
	struct rdma_qp_address address;
	uint32_t serials[RDMA_DEPTH]; /* of the memory that the work is for */
};

struct rdma_reply {
	uint32_t is_connected;
	uint32_t has_refused; /* or would refuse some of that memory */
	int32_t packets; /* that it took, or -1 */
	uint32_t has_closed_all; /* of that memory */
	struct rdma_qp_address address;
	uint64_t numbers_addr;
	struct rdma_key numbers_key;
	char reason[NPU_FAULT_TEXT]; /* for an error */
};

static inline struct rdma_engine *rdma_engine_of(struct npu_engine *engine)
{
	return container_of(engine, struct rdma_engine, base);
}

static inline struct rdma_queue *rdma_queue_of(struct npu_engine_queue *queue)
{
	return container_of(queue, struct rdma_queue, base);
}

/* The engine's state slot in a peer, a region or a remote. */
#define RDMA_STATE(engine, object) \
	((object)->state[NPU_ENGINE_SLOT((engine)->ops->path)])

static inline const char *rdma_name(const struct rdma_context *context)
{
	return npu_path_names[context->engine->base.ops->path];
}

static inline uint64_t rdma_timeout_ns(const struct rdma_conn *conn)
{
	return conn->context->engine->env.options->timeout * 1000 * NPU_MS;
}

/* An engine's operations, but for open, reaches and takes. */
#define RDMA_ENGINE_OPS                                                   \
	.kind = NPU_ENGINE_BY_RKEY, .is_async = true,                     \
	.queue_size = sizeof(struct rdma_queue), .close = npu_rdma_close, \
	.queue_open = npu_rdma_queue_open,                                \
	.queue_close = npu_rdma_queue_close, .move = npu_rdma_move,       \
	.flush = npu_rdma_flush, .progress = npu_rdma_progress,           \
	.expose = npu_rdma_expose, .conceal = npu_rdma_conceal,           \
	.bind = npu_rdma_bind, .unbind = npu_rdma_unbind,                 \
	.forget = npu_rdma_forget
/* The same for an NPU's port, but for open alone. */
#define RDMA_NPU_PORT_OPS                                                      \
	RDMA_ENGINE_OPS, .memory = NPU_MEM_DEVICE,                             \
			 .reaches = npu_port_reaches, .joins = npu_port_joins, \
			 .takes = npu_port_takes

/* rdma.c */
int npu_rdma_open(const struct npu_engine_env *env,
		  const struct npu_engine_ops *ops,
		  const struct rdma_driver *driver, struct npu_engine **engine);
void npu_rdma_close(struct npu_engine *engine);
int npu_rdma_queue_open(struct npu_engine_queue *queue);
void npu_rdma_queue_close(struct npu_engine_queue *queue);
/* The port for a device's memory, or the host's. It is opened if need be. NULL,
 * with any failure logged, if there is none. */
struct rdma_context *npu_rdma_context(struct npu_engine *engine,
				      struct npu_device *device);

/* memory.c */
struct rdma_pin *npu_rdma_pin(struct rdma_context *context,
			      const struct npu_local *local,
			      struct npu_fault *fault);
/* Finds work a pin for the move's buffer, which may shorten it. */
bool npu_rdma_pin_buffer(struct rdma_conn *conn, const struct npu_move *move,
			 struct rdma_work *work);
bool npu_rdma_is_outdated(const struct rdma_pin *pin);
void npu_rdma_pin_put(struct rdma_pin *pin);
bool npu_rdma_is_exposed(struct rdma_engine *engine, uint32_t serial);
int npu_rdma_import(struct rdma_context *context, const struct rdma_key *key,
		    struct rdma_segment *segment, struct npu_fault *fault);
int npu_rdma_expose(struct npu_engine *engine, struct npu_local *local,
		    struct npu_rkey *rkey);
void npu_rdma_conceal(struct npu_engine *engine, struct npu_local *local);
int npu_rdma_bind(struct npu_engine_queue *queue, struct npu_remote *remote,
		  const struct npu_rkey *rkey);
void npu_rdma_unbind(struct npu_engine_queue *queue, struct npu_remote *remote);

/* work.c */
ssize_t npu_rdma_move(struct npu_engine_queue *queue, struct npu_remote *remote,
		      const struct npu_move *move, struct npu_job *job);
void npu_rdma_flush(struct npu_engine_queue *queue);
void npu_rdma_progress(struct npu_engine_queue *queue);
/* Takes over work from the queue's pool. It is posted by npu_rdma_run. */
void npu_rdma_enqueue(struct rdma_conn *conn, struct rdma_work *work);
/* Takes completions and posts work. Returns as a driver's poll does. */
int npu_rdma_run(struct rdma_conn *conn);
/* fault is NULL for success. The job is told at the end of progress. */
void npu_rdma_finish(struct rdma_conn *conn, struct rdma_work *work,
		     const struct npu_fault *fault);

/* connection.c */
/* Returns as an engine's move does, with 0 if *conn takes more work. */
int npu_rdma_connect(struct rdma_queue *queue, const struct npu_remote *remote,
		     struct rdma_conn **conn, struct npu_fault *fault);
/* For a connection that has work. */
void npu_rdma_advance(struct rdma_conn *conn);
/* Takes an error of npu_rdma_run's kind, which conn->fault describes. */
void npu_rdma_fail(struct rdma_conn *conn, int err);
void npu_rdma_forget(struct npu_engine_queue *queue,
		     struct npu_engine_peer *peer);

/* responder.c */
int npu_rdma_serve(struct rdma_engine *engine);
void npu_rdma_stop_serving(struct rdma_engine *engine);

static inline int rdma_qp_connect(const struct rdma_context *context,
				  struct rdma_qp *qp,
				  const struct rdma_qp_address *other,
				  struct npu_fault *fault)
{
	int ret = qp->is_connected ?
			  0 :
			  context->driver->qp_connect(qp, other, fault);

	qp->is_connected = !ret;
	return ret;
}

/* npu_port.c */
bool npu_port_reaches(struct npu_engine *engine, const struct npu_addr *peer,
		      bool same_host);
bool npu_port_joins(struct npu_engine *engine,
		    const struct npu_device_desc *ours,
		    const struct npu_device_id *theirs, bool same_host);
bool npu_port_takes(struct npu_engine *engine, const struct npu_remote *remote,
		    const struct npu_move *move);
int npu_port_open(struct rdma_context *context, struct npu_fault *fault);
void npu_port_close(struct rdma_context *context);
void npu_port_close_streams(struct rdma_queue *queue);
/* Gives a queue pair its fence, and makes a read to try it with. */
int npu_port_start(struct rdma_conn *conn, const struct rdma_reply *reply,
		   struct rdma_wr *trial, struct npu_fault *fault);
/* Closes the queue pair, and undoes npu_port_start. */
void npu_port_stop(struct rdma_conn *conn);
/* Device memory for work on a host buffer. Returns as an engine's move does. */
int npu_port_take_bounce(struct rdma_conn *conn, struct rdma_work *work,
			 const struct npu_move *move);
/* With delivers, it first copies out what has arrived, or fails the job. */
void npu_port_give_bounce(struct rdma_context *context, struct rdma_work *work,
			  bool delivers);
bool npu_port_can_post(struct rdma_conn *conn);
/* These three fill in conn->fault. wrs has room for a fence. */
int npu_port_post(struct rdma_conn *conn, struct rdma_wr **wrs, size_t count);
int npu_port_poll(struct rdma_conn *conn, unsigned int *count);
/* Looks for failures that no completion reports. */
int npu_port_watch(struct rdma_conn *conn);

#endif /* NPU_ENGINE_RDMA_RDMA_H */
