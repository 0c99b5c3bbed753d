/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * RDMA reads, writes and atomics on host memory. The engine has queue pairs of
 * its own, since a stale key breaks the one that it is used on.
 *
 *   roce.c          the moves
 *   roce_dial.c     the initiator's connections
 *   roce_serve.c    their other ends, on the service thread
 *   roce_region.c   pinned regions and their rkeys
 *   roce_pd.c       protection domains, which keep stale rkeys harmless
 */
#ifndef NPU_ENGINE_ROCE_H
#define NPU_ENGINE_ROCE_H

#include "ctl/call.h"
#include "device/rdma.h"
#include "engine/engine.h"
#include "util/pool.h"
#include "util/ranges.h"

#define ROCE_SLOT    NPU_ENGINE_SLOT(NPU_PATH_ROCE)
#define ROCE_SERVICE (NPU_SERVICE_ENGINE + NPU_PATH_ROCE)
/* Moves in flight on one connection. */
#define ROCE_DEPTH 64

extern const struct npu_engine_ops npu_roce_engine;

struct roce {
	struct npu_engine engine;
	const struct npu_options *options;
	struct npu_ctl *ctl;
	struct npu_rdma *rdma;
	struct npu_rdma_cq cq;
	bool has_atomics;

	/* Guards these, and the regions' state slots. */
	pthread_mutex_t regions_lock;
	struct npu_list pds; /* oldest first */
	uint64_t pd_count; /* ever made */

	/* The data path's. */
	struct npu_slots bounce; /* made on first use */
	struct npu_pool flights;
	unsigned int flight_count;
	struct npu_list flying; /* connections that have flights */

	/* Guarded by the service thread's lock. */
	struct npu_list responders;
	int lifelines; /* an epoll set of theirs */
	struct npu_watch watch;
};

static inline struct roce *roce_of(struct npu_engine *engine)
{
	return container_of(engine, struct roce, engine);
}

struct roce_rkey {
	uint64_t addr;
	uint64_t pd; /* only a connection to this one may use the key */
	uint32_t rkey;
	uint32_t access; /* enum ibv_access_flags */
};

/* Asks for a queue pair in a protection domain. -ESTALE if that has gone. */
struct roce_request {
	uint64_t pd;
	struct npu_qp_name qp;
	struct npu_qp_name replaces; /* one of the owner's, or zeroes */
};

struct roce_reply {
	struct npu_qp_name qp;
	/* Of the queue pair that it replaces. */
	uint32_t has_refused;
	int32_t expected_psn; /* -1 if that is not known */
};

/* A peer's state slot. */
struct roce_peer {
	struct npu_engine_peer *base;
	struct npu_list connections;
	bool has_answered; /* a move has succeeded */
	unsigned int outages;
	bool is_unreachable; /* by RoCE alone, so frames serve it */
	/* Why the network last failed, until it works again. */
	struct npu_fault fault;
	uint64_t next_dial;
};

/* To one of a peer's protection domains. */
struct roce_connection {
	struct npu_list entry;
	struct roce_peer *peer;
	uint64_t pd;
	struct npu_qp qp;
	struct npu_qp_name other;
	/* Packet numbers on the queue pair that was last connected. */
	uint32_t first_psn;
	uint32_t next_psn;
	/* The call's connection, kept so that each end sees the other go. -1
	 * while the owner has no queue pair for us. */
	int lifeline;
	uint64_t next_check;
	struct npu_call *call;

	enum ibv_wc_status status; /* of the first flight that failed */
	bool is_broken; /* its flights wait for a new queue pair */
	uint64_t connected_at;
	uint64_t outage_deadline; /* 0 while moves succeed */

	unsigned int flight_count;
	struct npu_list flights;
	struct npu_list flying;
};

/* A move in flight, or the part of it that one work request carries. */
struct roce_flight {
	struct npu_list entry;
	struct roce_connection *conn;
	struct npu_engine_queue *queue;
	struct npu_job *job;
	struct roce_pin *pin;
	char *bounce;
	void *destination; /* of what arrives in bounce, or NULL */
	size_t len;
	bool is_atomic;
	/* Kept for posting it again after an outage. */
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	uint32_t packets; /* 0 if it is not on the present queue pair */
};

/* A request that cannot be posted breaks the connection, like one that fails.
 */
void npu_roce_post(struct roce_flight *flight);
/* fault is NULL for success. */
void npu_roce_land(struct roce *roce, struct roce_flight *flight,
		   const struct npu_fault *fault);

/* Returns as an engine's move does, with 0 if the connection takes a flight. */
int npu_roce_connect(struct roce *roce, struct npu_engine_peer *peer,
		     uint64_t pd, struct roce_connection **conn,
		     struct npu_fault *fault);
/* For a connection with flights: if it is broken, mends it or ends them. */
void npu_roce_watch(struct roce *roce, struct roce_connection *conn);
void npu_roce_forget(struct npu_engine_queue *queue,
		     struct npu_engine_peer *peer);

/* A protection domain for exposed memory. These need regions_lock. */
struct roce_pd {
	struct npu_list entry;
	struct ibv_pd *verbs;
	uint64_t id;
	unsigned int users; /* pins */
	bool is_closed; /* to new pins */
	unsigned int forks; /* npu_pin_forks() when it was made */
	/* Addresses for which peers may hold stale rkeys. */
	struct npu_ranges retired;
	size_t retired_count;
};

/* Pins memory in one where no stale rkey can reach it. */
int npu_roce_pd_pin(struct roce *roce, const struct npu_local *local,
		    int access, struct npu_pin *pin, struct roce_pd **pd);
/* may_be_held: a peer may still use an rkey for the memory. */
void npu_roce_pd_unpin(struct roce_pd *pd, const struct npu_local *local,
		       struct npu_pin *pin, bool may_be_held);
/* After its queue pairs have been closed. */
void npu_roce_pd_free(struct roce_pd *pd);

static inline bool npu_roce_pd_is_spent(const struct roce_pd *pd)
{
	return pd->is_closed && !pd->users;
}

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
		    struct npu_rkey *rkey);
void npu_roce_conceal(struct npu_engine *engine, struct npu_local *local);
int npu_roce_bind(struct npu_engine_queue *queue, struct npu_remote *remote,
		  const struct npu_rkey *rkey);
void npu_roce_unbind(struct npu_engine_queue *queue, struct npu_remote *remote);

#endif /* NPU_ENGINE_ROCE_H */
