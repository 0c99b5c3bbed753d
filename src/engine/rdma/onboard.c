/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The NPUs' own ports as an engine: takes moves for them. */
#include "engine/rdma/onboard.h"
#include "util/log.h"
#include <stdlib.h>

/* What a UB port moves in one request; a RoCE port takes more. */
#define PIECE_MAX (256 * NPU_MIB)

int npu_onboard_open(const struct npu_engine_env *env,
		     const struct npu_engine_ops *ops,
		     const struct npu_onboard_driver *driver,
		     struct npu_engine **engine)
{
	struct npu_onboard_engine *ports;

	if (!npu_feature_enabled(env->options, driver->feature)) {
		NPU_INFO(FI_LOG_DOMAIN,
			 "no %s: FI_NPU_ENABLE does not name it\n",
			 npu_path_names[ops->path]);
		return -FI_ENODEV;
	}
	ports = calloc(1, sizeof(*ports));
	if (!ports)
		return -FI_ENOMEM;
	ports->engine =
		(struct npu_engine){.ops = ops, .devices = env->devices};
	ports->driver = driver;
	ports->env = *env;
	pthread_mutex_init(&ports->lock, NULL);
	npu_onboard_serve_start(ports);
	*engine = &ports->engine;
	return 0;
}

void npu_onboard_close(struct npu_engine *engine)
{
	struct npu_onboard_engine *ports = npu_onboard_engine_of(engine);
	struct npu_onboard *onboard;

	npu_onboard_serve_stop(ports);
	for (size_t i = 0; (onboard = npu_onboard_next(ports, &i));)
		npu_onboard_release(onboard);
	pthread_mutex_destroy(&ports->lock);
	free(ports);
}

/* Peers that SDMA reaches too, for the sake of memory that cannot be mapped. A
 * peer that shows no device may load its runtime later. */
bool npu_onboard_reaches(struct npu_engine *engine, const struct npu_addr *peer,
			 bool same_host)
{
	const struct npu_onboard_driver *driver =
		npu_onboard_engine_of(engine)->driver;

	return npu_onboard_has_port(driver,
				    npu_devices_sample(engine->devices)) &&
	       (peer->device.soc == NPU_SOC_NONE ||
		npu_onboard_has_port(driver, &peer->device));
}

bool npu_onboard_joins(struct npu_engine *engine,
		       const struct npu_device_desc *ours,
		       const struct npu_device_id *theirs, bool same_host)
{
	struct npu_onboard_engine *ports = npu_onboard_engine_of(engine);

	return npu_onboard_has_port(ports->driver, &ours->id) &&
	       npu_onboard_has_port(ports->driver, theirs) &&
	       !ports->failed[ours->index];
}

bool npu_onboard_takes(struct npu_engine *engine,
		       const struct npu_remote *remote,
		       const struct npu_move *move)
{
	return move->kind != NPU_MOVE_ATOMIC &&
	       move->memory == NPU_MEM_DEVICE &&
	       remote->memory == NPU_MEM_DEVICE &&
	       !(remote->peer->lost_paths & 1U << engine->ops->path) &&
	       npu_onboard_joins(engine, &move->device->desc,
				 &move->device->desc.id, false);
}

/* NULL if memory is short. */
static struct npu_onboard_conn *
conn_for(const struct npu_onboard_import *import, struct npu_engine_peer *peer)
{
	void **first = &peer->state[NPU_ENGINE_SLOT(
		import->onboard->engine->ops->path)];
	struct npu_onboard_conn *conn;

	for (conn = *first; conn; conn = conn->next) {
		if (conn->onboard == import->onboard &&
		    conn->physical == import->physical)
			return conn;
	}
	conn = npu_onboard_conn_new(import->onboard, peer, import->physical);
	if (conn) {
		conn->next = *first;
		*first = conn;
	}
	return conn;
}

static ssize_t start_flight(struct npu_engine_queue *queue,
			    struct npu_onboard_conn *conn,
			    const struct npu_onboard_import *import,
			    uint64_t remote_addr, const struct npu_move *move,
			    struct npu_job *job)
{
	struct npu_onboard_flight *flight = calloc(1, sizeof(*flight));
	size_t len = npu_min(move->len, PIECE_MAX);

	if (flight)
		flight->memory = npu_onboard_memory_get(conn->onboard, move);
	if (!flight || !flight->memory) {
		free(flight);
		return -FI_EOPNOTSUPP;
	}
	flight->request = (struct npu_onboard_request){
		.is_read = move->kind == NPU_MOVE_GET,
		.len = (uint32_t) len,
		.local_addr = (uintptr_t) move->buf,
		.remote_addr = remote_addr,
		.local = &flight->memory->segment,
		.remote = &import->segment,
	};
	flight->serial = import->serial;
	flight->job = job;
	job->pending++;
	flight->queue = queue;
	queue->busy++;
	npu_onboard_launch(conn, flight);
	return (ssize_t) len;
}

ssize_t npu_onboard_move(struct npu_engine_queue *queue,
			 struct npu_remote *remote, const struct npu_move *move,
			 struct npu_job *job)
{
	const unsigned int slot = NPU_ENGINE_SLOT(queue->engine->ops->path);
	const struct npu_onboard_import *import = remote->state[slot];
	struct npu_onboard_conn *conn;
	int ret;

	if (!(import->access &
	      (move->kind == NPU_MOVE_GET ? FI_REMOTE_READ : FI_REMOTE_WRITE)))
		return -FI_EOPNOTSUPP;
	if (!move->len)
		return 0;
	conn = conn_for(import, remote->peer);
	ret = conn ? npu_onboard_connect(conn) : -FI_EOPNOTSUPP;
	if (ret)
		return ret;
	if (conn->queued - conn->landed == NPU_ONBOARD_DEPTH)
		return -FI_EAGAIN;
	return start_flight(queue, conn, import, remote->addr + move->offset,
			    move, job);
}

static void progress_port(struct npu_onboard *onboard)
{
	struct npu_onboard_flight *flight;
	struct npu_onboard_conn *conn;

	npu_list_foreach_safe (conn, &onboard->active, entry)
		npu_onboard_advance(conn);
	/* Last, as a job's callback may start a move or forget the peer. */
	while ((flight = npu_list_pop(&onboard->finished,
				      struct npu_onboard_flight, entry))) {
		npu_onboard_memory_put(onboard, flight->memory);
		flight->queue->busy--;
		npu_job_end_move(flight->job, &flight->fault);
		free(flight);
	}
}

void npu_onboard_progress(struct npu_engine_queue *queue)
{
	struct npu_onboard *onboard;

	for (size_t i = 0; (onboard = npu_onboard_next(
				    npu_onboard_engine_of(queue->engine), &i));)
		progress_port(onboard);
}

void npu_onboard_forget(struct npu_engine_queue *queue,
			struct npu_engine_peer *peer)
{
	void **first = &peer->state[NPU_ENGINE_SLOT(queue->engine->ops->path)];
	struct npu_onboard_conn *conn;

	while ((conn = *first)) {
		*first = conn->next;
		npu_onboard_disconnect(conn);
		free(conn);
	}
}
