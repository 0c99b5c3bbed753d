/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * RDMA reads, writes and atomics on host memory. The engine has queue pairs of
 * its own, since a stale key breaks the one that it is used on.
 *
 *   roce.c          the moves
 *   roce_dial.c     the initiator's connections
 *   roce_serve.c    their other ends, on the service thread
 *   roce_region.c   pinned regions and their tokens
 */
#ifndef NPU_ENGINE_ROCE_H
#define NPU_ENGINE_ROCE_H

#include "ctl/call.h"
#include "device/rdma.h"
#include "engine/engine.h"
#include "util/pool.h"

#define ROCE_SLOT    NPU_ENGINE_SLOT(NPU_PATH_ROCE)
#define ROCE_SERVICE (NPU_SERVICE_ENGINE + NPU_PATH_ROCE)
/* Moves in flight to one peer. */
#define ROCE_DEPTH 64

extern const struct npu_engine_ops npu_roce_engine;

struct roce {
	struct npu_engine engine;
	const struct npu_options *options;
	struct npu_ctl *ctl;
	struct npu_rdma *rdma;
	struct npu_rdma_cq cq;
	bool has_atomics;
	pthread_mutex_t regions_lock; /* guards the regions' state slots */

	/* The data path's. */
	struct npu_slots bounce; /* made on first use */
	struct npu_pool flights;
	struct npu_list flying; /* connections that have flights */

	/* The service thread's. */
	struct npu_list responders;
	int lifelines; /* an epoll set of theirs */
	struct npu_watch watch;
};

static inline struct roce *roce_of(struct npu_engine *engine)
{
	return container_of(engine, struct roce, engine);
}

struct roce_token {
	uint64_t iova;
	uint32_t rkey;
	uint32_t access; /* enum ibv_access_flags */
};

enum roce_question {
	ROCE_CONNECT, /* qp is the caller's, and the reply is the other end's
			 name */
	ROCE_DID_REFUSE, /* qp is that name; status 0 if it has refused an
			    access */
};

struct roce_request {
	uint64_t question;
	struct npu_qp_name qp;
};

/* A peer's state slot. */
struct roce_connection {
	struct npu_engine_peer *peer;
	struct npu_qp qp;
	struct npu_qp_name other;
	/* The call's connection, kept so that each end sees the other go. -1
	 * while the queue pair is not connected. */
	int lifeline;
	uint64_t next_check;
	struct npu_call *call;
	uint64_t call_deadline;

	enum ibv_wc_status status; /* of the first flight that failed */
	/* Why the network last failed, until it works again. */
	struct npu_fault fault;
	uint64_t next_dial;

	unsigned int flight_count;
	struct npu_list flights;
	struct npu_list flying;
};

/* Returns as an engine's move does, with 0 if the connection takes a flight. */
int npu_roce_connect(struct roce *roce, struct npu_engine_peer *peer,
		     struct roce_connection **conn, struct npu_fault *fault);
/*
 * For a connection with flights. Returns true if it has ended, and with them.
 * copies and atomics say how flights of each kind end.
 */
bool npu_roce_has_ended(struct roce_connection *conn, struct npu_fault *copies,
			struct npu_fault *atomics);
void npu_roce_forget(struct npu_engine *engine, struct npu_engine_peer *peer);

int npu_roce_serve(struct roce *roce);
void npu_roce_stop_serving(struct roce *roce);

/* A local buffer's registration, which its flights keep alive. */
struct roce_pin {
	struct npu_pin pin;
	atomic_uint users;
};

/* Both return NULL if the memory cannot be pinned. */
struct roce_pin *npu_roce_pin(struct roce *roce, void *addr, size_t len,
			      int access);
struct roce_pin *npu_roce_pin_region(struct roce *roce,
				     struct npu_local *local);
void npu_roce_pin_put(struct roce_pin *pin);

int npu_roce_expose(struct npu_engine *engine, struct npu_local *local,
		    struct npu_engine_token *token);
void npu_roce_conceal(struct npu_engine *engine, struct npu_local *local);
int npu_roce_bind(struct npu_engine *engine, struct npu_remote *remote,
		  const struct npu_engine_token *token);
void npu_roce_unbind(struct npu_engine *engine, struct npu_remote *remote);

#endif /* NPU_ENGINE_ROCE_H */
