/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What the engines for an NPU's own network ports have in common.
 *
 * A connection carries requests one way. The initiator's data path drives its
 * end, and the owner's service thread answers for the other.
 *
 * Where completions cannot be polled, each batch ends with a fenced read from
 * the owner's beacon, a table whose entry i holds i. It reads the number of
 * requests posted so far into the connection's slot, which the host watches.
 */
#ifndef NPU_ENGINE_ONBOARD_H
#define NPU_ENGINE_ONBOARD_H

#include "ctl/call.h"
#include "engine/rdma/onboard_driver.h"
#include "util/hash.h"

/* Moves in flight on one connection; a fence may follow them. */
#define NPU_ONBOARD_DEPTH	(NPU_ONBOARD_BATCH - 1)
#define NPU_ONBOARD_BEACON	256
#define NPU_ONBOARD_SLOTS	4096
#define NPU_ONBOARD_PATIENCE_MS 30000

struct npu_onboard_memory {
	struct npu_onboard_segment segment;
	struct npu_onboard_key key;
	unsigned int users;
	struct npu_hash_node exposed; /* by serial number, which is never 0 */
};

struct npu_onboard_token {
	uint64_t serial;
	uint64_t access;
	uint64_t physical; /* the device that holds the memory */
	struct npu_onboard_key key;
};

/* A remote's state. */
struct npu_onboard_import {
	struct npu_onboard *onboard;
	unsigned int physical; /* the peer's device */
	struct npu_onboard_segment segment;
	uint64_t serial;
	uint64_t access;
};

struct npu_onboard_flight {
	struct npu_list entry;
	struct npu_onboard_request request;
	struct npu_onboard_memory *memory; /* that request.local belongs to */
	uint64_t serial; /* of the remote memory */
	struct npu_onboard_bell
		bell; /* of the batch, if it is the last of one */
	struct npu_engine_queue *queue;
	struct npu_job *job; /* NULL for a connection's trial */
	struct npu_fault fault;
};

enum npu_onboard_state {
	NPU_ONBOARD_DOWN,
	NPU_ONBOARD_CONNECTING,
	NPU_ONBOARD_ON_TRIAL, /* a first read must prove the route */
	NPU_ONBOARD_READY,
	NPU_ONBOARD_REFUSED,
};

/* The initiator's end. A peer's state is a list of them. The data path's alone.
 */
struct npu_onboard_conn {
	struct npu_onboard *onboard;
	struct npu_engine_peer *peer;
	unsigned int physical; /* the peer's device */
	struct npu_onboard_conn *next;
	enum npu_onboard_state state;
	struct npu_onboard_qp *qp;
	uint64_t id;
	int lifeline; /* the owner keeps its end until this socket closes */
	struct npu_call *call;
	uint64_t
		since; /* the start of the wait for a connection or a landing */
	uint64_t next_try;
	uint64_t next_look; /* at the slot */
	uint64_t asked; /* when the inquiry that is under way began */

	struct npu_onboard_hello ours, theirs;
	unsigned int clashes;
	bool is_connected;
	struct npu_onboard_key beacon_key;
	struct npu_onboard_segment beacon;
	bool has_beacon;
	uint64_t beacon_addr;
	int slot; /* or -1 */

	/* Counts of flights: landed <= posted <= queued. */
	uint32_t landed, posted, queued;
	struct npu_list flights; /* those that have not landed */
	struct npu_list entry; /* among the active, while it has flights */
	unsigned int bell_failures; /* the engine's, before its oldest post */
	struct npu_fault fault; /* what took it down */
};

/* One device's port. */
struct npu_onboard {
	struct npu_engine *engine;
	struct npu_device *device;
	const struct npu_onboard_driver *driver;
	struct npu_onboard_port *port;
	uint32_t *beacon; /* both in one allocation on the device */
	uint32_t *slots;
	struct npu_onboard_memory *beacon_memory, *slot_memory;

	/* The data path's. */
	struct npu_list active;
	struct npu_list finished; /* flights whose jobs are yet to be told */
	bool slot_taken[NPU_ONBOARD_SLOTS];
	struct npu_queue *bells; /* made on first use */
	unsigned int bells_unreaped;
	unsigned int bell_failures;
	struct npu_fault bell_fault;

	/* Under the lock of ctl. */
	struct npu_hash guests; /* the owner's ends, by connection */
	struct npu_list guest_list;

	/* Covers these two, each memory's users, and the regions' states. */
	pthread_mutex_t lock;
	struct npu_hash exposed;
	uint64_t last_serial;
};

/* A port opens at the first transfer that needs it, so that HCCL can be first.
 */
struct npu_onboard_engine {
	struct npu_engine engine;
	const struct npu_onboard_driver *driver;
	struct npu_engine_env env;
	struct npu_watch watch;

	/* By device index. Written under the lock, and read without it. */
	pthread_mutex_t lock;
	struct npu_onboard *_Atomic opened[NPU_DEVICES_MAX];
	atomic_bool failed[NPU_DEVICES_MAX];
};

static inline struct npu_onboard_engine *
npu_onboard_engine_of(struct npu_engine *engine)
{
	return container_of(engine, struct npu_onboard_engine, engine);
}

/* The first open port from *index on, which moves past it; NULL if none. */
static inline struct npu_onboard *
npu_onboard_next(struct npu_onboard_engine *ports, size_t *index)
{
	struct npu_onboard *onboard = NULL;

	while (!onboard && *index < NPU_DEVICES_MAX)
		onboard = ports->opened[(*index)++];
	return onboard;
}

static inline bool npu_onboard_has_port(const struct npu_onboard_driver *driver,
					const struct npu_device_id *id)
{
	return id->soc <= NPU_SOC_950 && driver->socs & 1U << id->soc;
}

static inline const char *npu_onboard_name(const struct npu_onboard *onboard)
{
	return npu_path_names[onboard->engine->ops->path];
}

/* A call to the owner. Either kind may be repeated. */
struct npu_onboard_question {
	enum {
		NPU_ONBOARD_CONNECT,
		NPU_ONBOARD_INQUIRE, /* -ESTALE unless all serials are exposed
				      */
	} kind;
	uint32_t physical; /* the owner's device */
	uint64_t id;
	struct npu_onboard_hello hello;
	uint64_t serials[NPU_ONBOARD_DEPTH]; /* 0 ends them */
};

struct npu_onboard_answer {
	uint64_t is_connected;
	uint64_t beacon_addr;
	struct npu_onboard_key beacon_key;
	struct npu_onboard_hello hello;
	char reason[NPU_FAULT_TEXT]; /* for a refusal */
};

/* onboard_port.c. Any thread. */

/* Opens it if need be. NULL, with the reason logged, if the device has none. */
struct npu_onboard *npu_onboard_get(struct npu_engine *engine,
				    struct npu_device *device);
void npu_onboard_release(struct npu_onboard *onboard);

/* onboard_memory.c. Any thread. */
int npu_onboard_memory_new(struct npu_onboard *onboard,
			   const struct npu_local *local,
			   struct npu_onboard_memory **memory,
			   struct npu_fault *fault);
/* The registration of a move's buffer, or NULL with the reason logged. */
struct npu_onboard_memory *npu_onboard_memory_get(struct npu_onboard *onboard,
						  const struct npu_move *move);
void npu_onboard_memory_put(struct npu_onboard *onboard,
			    struct npu_onboard_memory *memory);
bool npu_onboard_is_exposed(struct npu_onboard *onboard, uint64_t serial);

/* onboard_serve.c */
void npu_onboard_serve_start(struct npu_onboard_engine *ports);
void npu_onboard_serve_stop(struct npu_onboard_engine *ports);

/* onboard_connect.c: 0 once it is ready, -FI_EAGAIN or -FI_EOPNOTSUPP. */
int npu_onboard_connect(struct npu_onboard_conn *conn);

/* onboard_conn.c */
struct npu_onboard_conn *npu_onboard_conn_new(struct npu_onboard *onboard,
					      struct npu_engine_peer *peer,
					      unsigned int physical);
/* Sends the question unless a call is under way, and returns as that call. */
int npu_onboard_ask(struct npu_onboard_conn *conn,
		    const struct npu_onboard_question *question,
		    struct npu_onboard_answer *answer);
/* Closes this end, and fails its flights with conn->fault. */
void npu_onboard_disconnect(struct npu_onboard_conn *conn);
/* The same, and says why. Unless it had worked, it is not tried again. */
void npu_onboard_fail(struct npu_onboard_conn *conn);
/* A read of the beacon that leaves count in the slot. */
struct npu_onboard_request npu_onboard_fence(struct npu_onboard_conn *conn,
					     uint32_t count);
/* Takes over a flight from malloc. */
void npu_onboard_launch(struct npu_onboard_conn *conn,
			struct npu_onboard_flight *flight);
/* Posts, lands and watches flights. It tells no job. */
void npu_onboard_advance(struct npu_onboard_conn *conn);

#endif /* NPU_ENGINE_ONBOARD_H */
