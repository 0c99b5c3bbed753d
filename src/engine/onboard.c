/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens an NPU's own port as an engine, and takes moves for it. */
#include "engine/onboard.h"
#include "device/hccp/library.h"
#include "device/queue.h"
#include "util/log.h"
#include <stdlib.h>

/* What a UB port moves in one request; a RoCE port takes more. */
#define PIECE_MAX (256 * NPU_MIB)

/* A page, since a port may grant access to whole pages. */
#define BEACON_ROOM (4 * NPU_KIB)
#define SLOTS_SIZE  (NPU_ONBOARD_SLOTS * sizeof(uint32_t))

static int register_own(struct npu_onboard *onboard, void *addr, size_t len,
			uint64_t access, struct npu_onboard_memory **memory,
			struct npu_fault *fault)
{
	const struct npu_local local = {
		.addr = addr, .len = len, .access = access};

	return npu_onboard_memory_new(onboard, &local, memory, fault);
}

static int light_beacon(struct npu_onboard *onboard, struct npu_fault *fault)
{
	struct npu_device *device = onboard->engine.device;
	uint32_t entries[NPU_ONBOARD_BEACON];
	void *block;
	int ret;

	ret = device->ops->alloc(device, BEACON_ROOM + SLOTS_SIZE, &block);
	if (ret)
		return npu_ra_fault(fault, ret, "no device memory: %s",
				    fi_strerror(-ret));
	onboard->beacon = block;
	onboard->slots = onboard->beacon + BEACON_ROOM / sizeof(uint32_t);
	for (uint32_t i = 0; i < NPU_ONBOARD_BEACON; i++)
		entries[i] = i;
	ret = device->ops->write(device, block, entries, sizeof(entries),
				 fault);
	if (!ret && onboard->driver->vet)
		ret = onboard->driver->vet(
			onboard->port,
			&(struct npu_local){.addr = block, .len = BEACON_ROOM},
			fault);
	if (!ret)
		ret = register_own(onboard, block, BEACON_ROOM, FI_REMOTE_READ,
				   &onboard->beacon_memory, fault);
	if (!ret)
		ret = register_own(onboard, onboard->slots, SLOTS_SIZE, 0,
				   &onboard->slot_memory, fault);
	return ret;
}

static void release(struct npu_onboard *onboard)
{
	struct npu_device *device = onboard->engine.device;

	if (onboard->bells)
		device->ops->queue->close(onboard->bells);
	npu_onboard_memory_put(onboard, onboard->slot_memory);
	npu_onboard_memory_put(onboard, onboard->beacon_memory);
	device->ops->free(device, onboard->beacon);
	if (onboard->port)
		onboard->driver->close(onboard->port);
	npu_hash_destroy(&onboard->exposed);
	pthread_mutex_destroy(&onboard->lock);
	free(onboard);
}

static bool has_port(const struct npu_onboard_driver *driver,
		     const struct npu_device_id *id)
{
	return id->soc <= NPU_SOC_950 && driver->socs & 1U << id->soc;
}

static bool is_wanted(const struct npu_engine_env *env, enum npu_path path,
		      const struct npu_onboard_driver *driver)
{
	if (!has_port(driver, &env->device->desc.id))
		NPU_INFO(FI_LOG_DOMAIN, "no %s: %s has no such port\n",
			 npu_path_names[path], env->device->desc.name);
	else if (!npu_feature_enabled(env->options, driver->feature))
		NPU_INFO(FI_LOG_DOMAIN,
			 "no %s: FI_NPU_ENABLE does not name it\n",
			 npu_path_names[path]);
	else
		return true;
	return false;
}

int npu_onboard_open(const struct npu_engine_env *env,
		     const struct npu_engine_ops *ops,
		     const struct npu_onboard_driver *driver,
		     struct npu_engine **engine)
{
	struct npu_onboard *onboard;
	struct npu_fault fault;

	if (!is_wanted(env, ops->path, driver))
		return -FI_ENODEV;
	onboard = calloc(1, sizeof(*onboard));
	if (!onboard)
		return -FI_ENOMEM;
	onboard->engine =
		(struct npu_engine){.ops = ops, .device = env->device};
	onboard->driver = driver;
	onboard->ctl = env->ctl;
	npu_list_init(&onboard->active);
	npu_list_init(&onboard->finished);
	pthread_mutex_init(&onboard->lock, NULL);

	if (driver->open(env, &onboard->port, &fault) ||
	    light_beacon(onboard, &fault)) {
		NPU_WARN_ONCE(
			FI_LOG_DOMAIN,
			"no %s on %s, so what SDMA cannot reach is staged "
			"through the host: %s\n",
			npu_onboard_name(onboard), env->device->desc.name,
			fault.text);
		release(onboard);
		return -FI_ENODEV;
	}
	npu_onboard_serve_start(onboard);
	*engine = &onboard->engine;
	return 0;
}

void npu_onboard_close(struct npu_engine *engine)
{
	npu_onboard_serve_stop(npu_onboard_of(engine));
	release(npu_onboard_of(engine));
}

/* Peers that SDMA reaches too, for the sake of memory that cannot be mapped. */
bool npu_onboard_reaches(struct npu_engine *engine, const struct npu_addr *peer,
			 bool same_host)
{
	return has_port(npu_onboard_of(engine)->driver, &peer->device);
}

bool npu_onboard_takes(struct npu_engine *engine,
		       const struct npu_remote *remote,
		       const struct npu_move *move)
{
	const struct npu_onboard_conn *conn =
		remote->peer->state[NPU_ENGINE_SLOT(engine->ops->path)];

	return move->kind != NPU_MOVE_ATOMIC &&
	       move->memory == NPU_MEM_DEVICE &&
	       remote->memory == NPU_MEM_DEVICE &&
	       !(conn && conn->state == NPU_ONBOARD_REFUSED);
}

static ssize_t start_flight(struct npu_onboard_conn *conn,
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
	conn->onboard->engine.busy++;
	npu_onboard_launch(conn, flight);
	return (ssize_t) len;
}

ssize_t npu_onboard_move(struct npu_engine *engine, struct npu_remote *remote,
			 const struct npu_move *move, struct npu_job *job)
{
	const unsigned int slot = NPU_ENGINE_SLOT(engine->ops->path);
	const struct npu_onboard_import *import = remote->state[slot];
	struct npu_onboard_conn *conn = remote->peer->state[slot];
	int ret;

	if (!(import->access &
	      (move->kind == NPU_MOVE_GET ? FI_REMOTE_READ : FI_REMOTE_WRITE)))
		return -FI_EOPNOTSUPP;
	if (!move->len)
		return 0;
	if (!conn)
		conn = remote->peer->state[slot] = npu_onboard_conn_new(
			npu_onboard_of(engine), remote->peer);
	ret = conn ? npu_onboard_connect(conn) : -FI_EOPNOTSUPP;
	if (ret)
		return ret;
	if (conn->queued - conn->landed == NPU_ONBOARD_DEPTH)
		return -FI_EAGAIN;
	return start_flight(conn, import, remote->addr + move->offset, move,
			    job);
}

void npu_onboard_progress(struct npu_engine *engine)
{
	struct npu_onboard *onboard = npu_onboard_of(engine);
	struct npu_onboard_flight *flight;
	struct npu_onboard_conn *conn;

	npu_list_foreach_safe (conn, &onboard->active, entry)
		npu_onboard_advance(conn);
	/* Last, as a job's callback may start a move or forget the peer. */
	while ((flight = npu_list_pop(&onboard->finished,
				      struct npu_onboard_flight, entry))) {
		npu_onboard_memory_put(onboard, flight->memory);
		engine->busy--;
		npu_job_end_move(flight->job, &flight->fault);
		free(flight);
	}
}

void npu_onboard_forget(struct npu_engine *engine, struct npu_engine_peer *peer)
{
	void **state = &peer->state[NPU_ENGINE_SLOT(engine->ops->path)];

	npu_onboard_disconnect(*state);
	free(*state);
	*state = NULL;
}
