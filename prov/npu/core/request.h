/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Requests: work that takes more than one step, for the application or for a
 * peer. A protocol's request begins with this struct. It is either in one of
 * its connection's queues, where its step runs, or waits for a frame or an
 * engine to move it on.
 */
#ifndef NPU_CORE_REQUEST_H
#define NPU_CORE_REQUEST_H

#include "core/completion.h"
#include "core/conn.h"

/* What npu_request_alloc_copy gives without failing. */
#define NPU_REQUEST_INLINE NPU_CACHE_LINE

struct npu_request;

/* -FI_EAGAIN: run it again later. 0: it has left the queue. Any other error
 * ends it. */
typedef int npu_step(struct npu_request *req);

/* All are optional. */
struct npu_request_ops {
	/* These three end it, in this order. The first returns once nobody else
	 * touches its buffers. */
	void (*stop)(struct npu_request *req);
	/* Tells the peer, and amends what the callback will get. It is run
	 * again after -FI_EAGAIN from either, and not at all in a close. */
	int (*conclude)(struct npu_request *req,
			struct npu_completion *completion);
	void (*release)(struct npu_request *req);

	/* For NPU_FIN and NPU_DATA with its id. */
	void (*on_fin)(struct npu_request *req, int err);
	int (*on_data)(struct npu_request *req, const struct npu_frame *frame,
		       const void *payload);
	void *(*place)(struct npu_request *req, const struct npu_frame *frame,
		       size_t *len);

	/* It tells the peer where its buffer is, and cannot take that back. */
	bool announces;
};

enum npu_request_state {
	NPU_REQ_PARKED,
	NPU_REQ_QUEUED,
	NPU_REQ_AWAITS_JOB,
	NPU_REQ_AWAITS_ACK,
	NPU_REQ_ENDED,
};

struct npu_request {
	const struct npu_request_ops *ops;
	struct npu_conn *conn;
	npu_step *step;
	npu_callback *callback; /* or NULL */
	void *context;
	uint64_t flags; /* the operation's, with its kind */
	char *copy; /* memory of its own */
	uint8_t state;
	uint8_t next_queue; /* after its job or a fence */
	bool started; /* cannot be taken back any more */
	bool succeeded; /* whatever happens to the peer now */
	bool is_owed; /* a close must let it leave the queues first */
	bool is_load; /* counted in conn->load */
	bool is_unfenced; /* counted in conn->unfenced */
	bool may_read_ahead; /* see proto/pinned.h */

	union {
		npu_step *next_step; /* after a fence */
		uint64_t mark; /* of conn->tx, that is to settle */
	};
	struct npu_list queued;
	struct npu_list by_conn;
	struct npu_job job; /* its fault is the request's */
	char inline_copy[NPU_REQUEST_INLINE];
};

/* A frame that waits for room in the link. Its payload is the copy. */
struct npu_reply {
	struct npu_request req;
	struct npu_frame frame;
};

/* The id that the next request will have, so that a frame can leave before the
 * request is made. Making it then cannot fail. 0 if memory is short. */
static inline uint64_t npu_request_reserve(struct npu_worker *worker)
{
	struct npu_pool *pool = &worker->requests;

	if (npu_unlikely(!pool->free))
		npu_pool_grow(pool);
	return npu_pool_next_id(pool);
}

/* What follows struct npu_request in it is not cleared. */
void *npu_request_new(struct npu_conn *conn, const struct npu_request_ops *ops);
/* One that has not begun, without a callback. */
void npu_request_free(struct npu_request *req);

/*
 * A bare request only keeps a callback for later. It has no connection, no id
 * and no steps, and costs a fraction of another. It ends by one of the next
 * two.
 */
static inline void *npu_request_new_bare(struct npu_worker *worker,
					 uint64_t flags, void *context,
					 npu_callback *callback)
{
	struct npu_request *req = npu_pool_get(&worker->requests);

	if (!req)
		return NULL;
	req->conn = NULL;
	req->flags = flags;
	req->context = context;
	req->callback = callback;
	req->job.pending = 0;
	return req;
}

static inline void npu_request_free_bare(struct npu_worker *worker,
					 struct npu_request *req)
{
	npu_pool_put(&worker->requests, req);
}

/* The connection carries it if its callback has to be tried again. */
void npu_request_end_bare(struct npu_request *req, struct npu_conn *conn,
			  int err);

/* Gives it len bytes at req->copy. */
int npu_request_alloc_copy(struct npu_request *req, size_t len);

static inline uint64_t npu_request_id(const struct npu_request *req)
{
	return npu_pool_id(req);
}

/* The one with an id from the connection's peer, unless it has ended. */
static inline struct npu_request *npu_request_find(struct npu_conn *conn,
						   uint64_t id)
{
	struct npu_request *req = npu_pool_find(&conn->worker->requests, id);

	return req && req->conn == conn && req->state != NPU_REQ_ENDED ? req :
									 NULL;
}

/* Runs the step at once if the queue is empty. The request may be gone
 * afterwards. */
void npu_request_queue(struct npu_request *req, enum npu_queue queue,
		       npu_step *step);
void npu_request_park(struct npu_request *req);
/* Runs a step that cannot return -FI_EAGAIN, outside any queue. */
void npu_request_continue(struct npu_request *req, npu_step *step);
/* Queues it once the engines have finished its job. */
void npu_request_await_job(struct npu_request *req, enum npu_queue queue,
			   npu_step *step);
/* Calls back and frees it, once the engines have let go of it. The first error
 * counts. */
void npu_request_end(struct npu_request *req, int err);
/* A step that ends it. */
npu_step npu_request_done;

/* For a step that goes on to another in the same place of its queue. */
static inline int npu_request_go_on(struct npu_request *req, npu_step *step)
{
	req->step = step;
	return step(req);
}

void npu_queue_run(struct npu_conn *conn, enum npu_queue queue);
void npu_requests_abort(struct npu_conn *conn, int err);
/* Tries again the callbacks that had no memory. */
void npu_requests_report(struct npu_worker *worker);

int npu_reply_later(struct npu_conn *conn, uint64_t word, uint64_t tag,
		    uint64_t data, const void *payload);

/* Sends a frame now, or keeps a copy and sends it in its turn. */
static inline int npu_reply(struct npu_conn *conn, uint64_t word, uint64_t tag,
			    uint64_t data, const void *payload)
{
	if (npu_likely(npu_list_empty(&conn->queues[NPU_Q_REPLY])) &&
	    npu_likely(!npu_conn_send_owed(conn, word, tag, data, payload)))
		return 0;
	return npu_reply_later(conn, word, tag, data, payload);
}

int npu_reply_fin(struct npu_conn *conn, uint64_t id, int err);
/* The same, with the vendor's code and text if there are any. */
int npu_reply_fault(struct npu_conn *conn, uint64_t id,
		    const struct npu_fault *fault);

#endif /* NPU_CORE_REQUEST_H */
