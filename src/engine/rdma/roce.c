/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Turns moves into work requests, and their completions into the ends of jobs.
 */
#include "engine/rdma/roce.h"
#include "util/log.h"
#include <rdma/fi_ext_npu.h>
#include <stdlib.h>

/* The CQ also has room for what a broken queue pair has left in it. */
#define CQ_SIZE		    1024
#define COMPLETIONS_AT_ONCE 16
#define BOUNCE_SIZE	    (16 * NPU_KIB)
#define BOUNCE_SLOTS	    128
/* Below this, copying a buffer is quicker than pinning it. */
#define PIN_MIN (64 * NPU_KIB)
/* The next piece is pinned while this one is on the wire. */
#define PIN_PIECE    NPU_MIB
#define BOUNCE_SHARE 8
/* Less locked memory than this is better spent on the verbs link. */
#define PIN_LIMIT_LEAST (256 * NPU_KIB)
#define WORD		sizeof(uint64_t)

/* A peer holds no more slots than it leaves, in case it is dead. */
static int use_bounce(struct roce *roce, struct roce_flight *flight, size_t len,
		      struct ibv_sge *sge)
{
	struct npu_slots *slots = &roce->bounce;

	if (!slots->count &&
	    npu_slots_open(roce->rdma, BOUNCE_SIZE,
			   npu_rdma_afford(roce->rdma, BOUNCE_SHARE,
					   BOUNCE_SIZE, 1, BOUNCE_SLOTS),
			   1, NPU_PIN_LOCAL, slots))
		return -FI_EOPNOTSUPP;
	if (flight->conn->flight_count >= slots->free_count)
		return -FI_EAGAIN;
	flight->bounce = npu_slot_take(slots);
	flight->len = npu_min(len, BOUNCE_SIZE);
	*sge = npu_pin_sge(&slots->pin, flight->bounce, flight->len);
	return 0;
}

/* Returns whether the NIC can use the buffer itself, and for how much of it. */
static bool use_in_place(struct roce *roce, struct roce_flight *flight,
			 const struct npu_move *move, size_t len)
{
	flight->pin =
		move->region ? npu_roce_pin_region(roce, move->region) : NULL;
	if (!flight->pin && move->len >= PIN_MIN) {
		len = npu_min(len, PIN_PIECE);
		flight->pin = npu_roce_pin(roce, move->buf, len,
					   move->kind == NPU_MOVE_GET ?
						   NPU_PIN_LOCAL :
						   IBV_ACCESS_RELAXED_ORDERING);
	}
	flight->len = len;
	return flight->pin;
}

static int plan_copy(struct roce *roce, struct roce_flight *flight,
		     const struct npu_remote *remote,
		     const struct npu_move *move, struct ibv_send_wr *wr)
{
	const struct roce_rkey *rkey = remote->state[ROCE_SLOT];
	bool is_put = move->kind == NPU_MOVE_PUT;
	size_t len = npu_min(move->len, is_put ? roce->rdma->write_max :
						 roce->rdma->port.max_msg_sz);
	int ret;

	wr->opcode = is_put ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
	wr->wr.rdma.remote_addr = rkey->addr + move->offset;
	wr->wr.rdma.rkey = rkey->rkey;
	if (is_put && len <= flight->conn->qp.inline_size) {
		flight->len = len;
		wr->send_flags |= IBV_SEND_INLINE;
		*wr->sg_list = (struct ibv_sge){(uintptr_t) move->buf,
						(uint32_t) len, 0};
		return 0;
	}
	if (use_in_place(roce, flight, move, len)) {
		*wr->sg_list =
			npu_pin_sge(&flight->pin->pin, move->buf, flight->len);
		return 0;
	}
	ret = use_bounce(roce, flight, len, wr->sg_list);
	if (!ret && is_put)
		memcpy(flight->bounce, move->buf, flight->len);
	flight->destination = is_put ? NULL : move->buf;
	return ret;
}

static uint64_t load_word(const void *from)
{
	uint64_t word = 0;

	if (from)
		memcpy(&word, from, sizeof(word));
	return word;
}

/* A read adds 0, unless the region cannot be written and so allows no add. */
static int plan_atomic(struct roce *roce, struct roce_flight *flight,
		       const struct npu_remote *remote,
		       const struct npu_move *move, struct ibv_send_wr *wr)
{
	const struct roce_rkey *rkey = remote->state[ROCE_SLOT];
	bool swaps = move->op == FI_CSWAP;

	flight->is_atomic = true;
	flight->destination = move->result;
	if (rkey->access & IBV_ACCESS_REMOTE_ATOMIC) {
		wr->opcode = swaps ? IBV_WR_ATOMIC_CMP_AND_SWP :
				     IBV_WR_ATOMIC_FETCH_AND_ADD;
		wr->wr.atomic.remote_addr = rkey->addr + move->offset;
		wr->wr.atomic.rkey = rkey->rkey;
		wr->wr.atomic.compare_add =
			load_word(swaps ? move->compare : move->buf);
		wr->wr.atomic.swap = load_word(swaps ? move->buf : NULL);
	} else if (move->op == FI_ATOMIC_READ &&
		   !(rkey->access & IBV_ACCESS_REMOTE_WRITE)) {
		wr->opcode = IBV_WR_RDMA_READ;
		wr->wr.rdma.remote_addr = rkey->addr + move->offset;
		wr->wr.rdma.rkey = rkey->rkey;
	} else {
		return -FI_EOPNOTSUPP;
	}
	return use_bounce(roce, flight, WORD, wr->sg_list);
}

static void flight_free(struct roce *roce, struct roce_flight *flight)
{
	npu_roce_pin_put(flight->pin);
	npu_slot_give(&roce->bounce, flight->bounce);
	npu_pool_put(&roce->flights, flight);
}

void npu_roce_post(struct roce_flight *flight)
{
	struct roce_connection *conn = flight->conn;
	size_t mtu = npu_mtu_bytes(conn->qp.mtu);
	struct ibv_send_wr *bad;

	flight->packets = (uint32_t) ((flight->len + mtu - 1) / mtu);
	conn->next_psn += flight->packets;
	if (ibv_post_send(conn->qp.verbs, &flight->wr, &bad))
		conn->status = IBV_WC_FATAL_ERR;
}

static void take_off(struct roce *roce, struct roce_flight *flight)
{
	struct roce_connection *conn = flight->conn;

	npu_roce_post(flight);
	if (!conn->flight_count++)
		npu_list_append(&roce->flying, &conn->flying);
	npu_list_append(&conn->flights, &flight->entry);
	roce->flight_count++;
	flight->queue->busy++;
	flight->job->pending++;
}

static ssize_t roce_move(struct npu_engine_queue *queue,
			 struct npu_remote *remote, const struct npu_move *move,
			 struct npu_job *job)
{
	const struct roce_rkey *rkey = remote->state[ROCE_SLOT];
	struct roce *roce = roce_of(queue->engine);
	struct roce_connection *conn;
	struct roce_flight *flight;
	int ret = npu_roce_connect(roce, remote->peer, rkey->pd, &conn,
				   &job->fault);

	if (ret)
		return ret;
	flight = roce->flight_count < (unsigned int) roce->cq.verbs->cqe / 2 ?
			 npu_pool_get(&roce->flights) :
			 NULL;
	if (!flight)
		return -FI_EAGAIN;
	*flight = (struct roce_flight){.conn = conn,
				       .queue = queue,
				       .job = job,
				       .wr = {.wr_id = npu_pool_id(flight),
					      .sg_list = &flight->sge,
					      .num_sge = 1,
					      .send_flags = IBV_SEND_SIGNALED}};
	ret = move->kind == NPU_MOVE_ATOMIC ?
		      plan_atomic(roce, flight, remote, move, &flight->wr) :
		      plan_copy(roce, flight, remote, move, &flight->wr);
	if (ret) {
		flight_free(roce, flight);
		return ret;
	}
	take_off(roce, flight);
	return (ssize_t) flight->len;
}

void npu_roce_land(struct roce *roce, struct roce_flight *flight,
		   const struct npu_fault *fault)
{
	struct npu_job *job = flight->job;

	if (!fault && flight->destination)
		memcpy(flight->destination, flight->bounce, flight->len);
	npu_list_remove(&flight->entry);
	if (!--flight->conn->flight_count)
		npu_list_remove(&flight->conn->flying);
	flight->queue->busy--;
	roce->flight_count--;
	flight_free(roce, flight);
	npu_job_end_move(job, fault);
}

/* A read whose pages a fork may have taken away is made again. */
static void note_success(struct roce *roce, struct roce_flight *flight)
{
	static const struct npu_fault stale = {.err = -ESTALE};
	bool may_be_lost = flight->pin &&
			   flight->wr.opcode == IBV_WR_RDMA_READ &&
			   npu_pin_is_outdated(&flight->pin->pin);

	flight->conn->outage_deadline = 0;
	flight->conn->peer->has_answered = true;
	npu_roce_land(roce, flight, may_be_lost ? &stale : NULL);
}

static void note_completion(struct roce *roce, const struct ibv_wc *wc)
{
	struct roce_flight *flight = npu_pool_find(&roce->flights, wc->wr_id);

	if (!flight || flight->conn->is_broken)
		return;
	if (!wc->status)
		note_success(roce, flight);
	else if (!flight->conn->status)
		flight->conn->status = wc->status;
}

static void roce_progress(struct npu_engine_queue *queue)
{
	struct ibv_wc wcs[COMPLETIONS_AT_ONCE];
	struct roce *roce = roce_of(queue->engine);
	struct roce_connection *conn;
	int count;

	do {
		count = ibv_poll_cq(roce->cq.verbs, COMPLETIONS_AT_ONCE, wcs);
		for (int i = 0; i < count; i++)
			note_completion(roce, &wcs[i]);
	} while (count == COMPLETIONS_AT_ONCE);
	npu_list_foreach_safe (conn, &roce->flying, flying) {
		if (count < 0)
			conn->status = IBV_WC_FATAL_ERR;
		npu_roce_watch(roce, conn);
	}
}

/* Rings serve this host better, unless they are switched off. */
static bool copies_for(const struct roce *roce, bool same_host)
{
	return !same_host || !npu_path_allowed(roce->options, NPU_PATH_RING);
}

static bool roce_reaches(struct npu_engine *engine, const struct npu_addr *peer,
			 bool same_host)
{
	return copies_for(roce_of(engine), same_host) ||
	       roce_of(engine)->has_atomics;
}

static bool roce_takes(struct npu_engine *engine,
		       const struct npu_remote *remote,
		       const struct npu_move *move)
{
	if (remote->memory != NPU_MEM_HOST || move->memory != NPU_MEM_HOST ||
	    !remote->peer)
		return false;
	return move->kind == NPU_MOVE_ATOMIC ||
	       copies_for(roce_of(engine), remote->peer->same_host);
}

/* One element, so that an atomic with a stale key has not half happened. */
static size_t roce_atomic_count(struct npu_engine *engine, enum fi_op op,
				enum fi_datatype datatype, bool fetching)
{
	return roce_of(engine)->has_atomics &&
	       (datatype == FI_UINT64 || datatype == FI_INT64) &&
	       (op == FI_SUM || op == FI_CSWAP || op == FI_ATOMIC_READ);
}

static void roce_free(struct roce *roce)
{
	npu_slots_close(&roce->bounce);
	npu_rdma_cq_close(&roce->cq);
	npu_rdma_put(roce->rdma);
	npu_pool_destroy(&roce->flights);
	pthread_mutex_destroy(&roce->regions_lock);
	free(roce);
}

static int start(struct roce *roce, struct npu_device *device)
{
	int ret = npu_rdma_get(roce->options, device, &roce->rdma);

	if (ret == -FI_ENODEV)
		NPU_INFO(FI_LOG_DOMAIN,
			 "no RoCE engine: there is no active RoCE v2 port\n");
	if (ret)
		return ret;
	if (roce->rdma->pin_limit < PIN_LIMIT_LEAST) {
		NPU_WARN_ONCE(FI_LOG_DOMAIN,
			      "no RoCE engine, as locked memory is limited to "
			      "%zu KiB (see ulimit -l)\n",
			      roce->rdma->pin_limit / NPU_KIB);
		return -FI_ENODEV;
	}
	roce->has_atomics = roce->options->atomics == NPU_ATOMICS_ENGINE &&
			    roce->rdma->limits.atomic_cap != IBV_ATOMIC_NONE;
	ret = npu_rdma_cq_open(roce->rdma, CQ_SIZE, false, &roce->cq);
	if (!ret)
		return npu_roce_serve(roce);
	NPU_WARN_ONCE(FI_LOG_DOMAIN,
		      "no RoCE engine, as it has no completion queue: %s\n",
		      fi_strerror(-ret));
	return -FI_ENODEV;
}

static int roce_open(const struct npu_engine_env *env,
		     struct npu_engine **engine)
{
	struct roce *roce = calloc(1, sizeof(*roce));
	int ret;

	if (!roce)
		return -FI_ENOMEM;
	roce->options = env->options;
	roce->ctl = env->ctl;
	pthread_mutex_init(&roce->regions_lock, NULL);
	npu_pool_init(&roce->flights, sizeof(struct roce_flight));
	npu_list_init(&roce->flying);
	npu_list_init(&roce->pds);
	ret = start(roce, env->device);
	if (ret)
		roce_free(roce);
	else
		*engine = &roce->engine;
	return ret;
}

static void roce_close(struct npu_engine *engine)
{
	npu_roce_stop_serving(roce_of(engine));
	roce_free(roce_of(engine));
}

const struct npu_engine_ops npu_roce_engine = {
	.path = NPU_PATH_ROCE,
	.reach = FI_NPU_REACH_ROCE,
	.kind = NPU_ENGINE_BY_RKEY,
	.is_async = true,
	.memory = NPU_MEM_HOST,
	.open = roce_open,
	.close = roce_close,
	.reaches = roce_reaches,
	.takes = roce_takes,
	.move = roce_move,
	.progress = roce_progress,
	.expose = npu_roce_expose,
	.conceal = npu_roce_conceal,
	.bind = npu_roce_bind,
	.unbind = npu_roce_unbind,
	.forget = npu_roce_forget,
	.atomic_count = roce_atomic_count,
};
