/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Contact with an owner: its engines, its key table and its service thread. */
#include "hybm/import_map.h"
#include "util/copy.h"
#include "util/log.h"
#include <sys/syscall.h>
#include <unistd.h>

/* Such engines need no shared memory: a failing rkey shows a closed region. */
static bool all_use_rkeys(struct npu_hybm *hybm, unsigned int paths)
{
	const unsigned int *by_rkey = hybm->paths_of[NPU_ENGINE_BY_RKEY];

	return paths &&
	       !(paths & ~(by_rkey[NPU_MEM_HOST] | by_rkey[NPU_MEM_DEVICE]));
}

void npu_hybm_peer_init(struct npu_hybm_peer *peer,
			struct npu_hybm_worker *worker,
			const struct npu_addr *addr)
{
	struct npu_hybm *hybm = worker->hybm;
	const struct npu_ctl_ep *via = worker->via;
	const struct npu_device *latest = hybm->devices->latest;
	bool same_host = npu_addr_may_share_host(&via->addr, addr);
	unsigned int paths = npu_hybm_paths(hybm, addr, same_host);

	if (addr->port && all_use_rkeys(hybm, paths))
		same_host = false;
	*peer = (struct npu_hybm_peer){
		.base = {.addr = *addr, .same_host = same_host, .via = via},
		.hybm = hybm,
		.worker = worker,
		.paths = paths,
		.paths_as_of = latest,
	};
	npu_list_init(&peer->all);
}

void npu_hybm_peer_refresh(struct npu_hybm_peer *peer)
{
	const struct npu_device *latest = peer->hybm->devices->latest;
	struct npu_import *import;

	if (peer->paths_as_of == latest)
		return;
	/* Without the table we would not see such a key move to a device. */
	npu_list_foreach_safe (import, &peer->all, by_peer) {
		if (!peer->table && import->resolved &&
		    import->remote.memory == NPU_MEM_HOST)
			npu_import_drop(import);
	}
	/* Without a path there was no reason to attach. */
	peer->attached &= peer->paths != 0;
	peer->paths_as_of = latest;
	peer->paths = npu_hybm_paths(peer->hybm, &peer->base.addr,
				     peer->base.same_host);
}

static void unmap_table(struct npu_hybm_peer *peer)
{
	npu_table_close(peer->table);
	npu_ctlseg_put(&peer->hybm->ctl->peer_ctlsegs, peer->ctlseg);
	peer->table = NULL;
	peer->ctlseg = NULL;
}

void npu_hybm_peer_reset(struct npu_hybm_peer *peer)
{
	struct npu_engine_queue **queues = peer->worker->queues;
	struct npu_addr addr = peer->base.addr;
	struct npu_import *import;

	npu_list_foreach_safe (import, &peer->all, by_peer)
		npu_import_drop(import);
	for (size_t i = 0; i < NPU_ENGINE_COUNT; i++) {
		if (peer->base.state[i])
			queues[i]->engine->ops->forget(queues[i], &peer->base);
	}
	npu_hash_destroy(&peer->imports[0]);
	npu_hash_destroy(&peer->imports[1]);
	npu_call_free(peer->call);
	unmap_table(peer);
	npu_hybm_peer_init(peer, peer->worker, &addr);
}

int npu_hybm_peer_ask(struct npu_hybm_peer *peer, struct npu_call **call,
		      enum npu_service service, const void *body, size_t len)
{
	if (*call)
		return npu_call_poll(*call, 0);
	*call = npu_call_new(peer->base.via, &peer->base.addr, service,
			     peer->base.same_host ? NPU_ROUTE_LOCAL :
						    NPU_ROUTE_NETWORK);
	if (!*call)
		return -FI_ENOMEM;
	npu_copy((*call)->request.wire.body, body, len);
	if (service == NPU_SERVICE_ATTACH)
		npu_message_add_fd(&(*call)->request,
				   peer->hybm->ctl->ctlseg_fd);
	return npu_call_poll(*call, NPU_CALL_PATIENCE_MS);
}

/* 0 if the peer is in another pid namespace, where its thread id is no use. */
static pid_t service_thread_of(const struct npu_hybm_peer *peer)
{
	pid_t thread = npu_ctlseg_thread(peer->ctlseg);

	return syscall(SYS_tgkill, peer->base.pid, thread, 0) ? 0 : thread;
}

static int map_table(struct npu_hybm_peer *peer, const struct npu_call *call)
{
	struct npu_attach_body reply;
	int ret;

	npu_message_get(&call->reply, &reply);
	if (call->reply.fd_count != 2 || reply.ep_slot >= NPU_CTLSEG_EPS)
		return -EPROTO;
	ret = npu_ctlseg_get(&peer->hybm->ctl->peer_ctlsegs,
			     peer->base.addr.id >> NPU_SERIAL_BITS,
			     call->reply.fds[0], reply.ep_slot, &peer->ctlseg);
	if (!ret)
		ret = npu_table_open(call->reply.fds[1], &peer->table);
	if (ret) {
		unmap_table(peer);
		return ret;
	}
	peer->ep = &peer->ctlseg->eps[reply.ep_slot];
	peer->hazard = &peer->base.via->shared->hazard;
	peer->base.pid = call->pid;
	peer->base.thread = service_thread_of(peer);
	return 0;
}

int npu_hybm_peer_attach(struct npu_hybm_peer *peer)
{
	int ret;

	npu_hybm_peer_refresh(peer);
	if (!peer->attached && peer->paths && peer->base.same_host) {
		ret = npu_hybm_peer_ask(
			peer, &peer->call, NPU_SERVICE_ATTACH,
			&(struct npu_attach_body){peer->base.via->slot},
			sizeof(struct npu_attach_body));
		if (ret == -FI_EAGAIN)
			return ret;
		if (!ret)
			ret = map_table(peer, peer->call);
		npu_call_end(&peer->call);
		if (ret)
			NPU_FALLBACK(no_shared_memory, FI_LOG_EP_DATA,
				     "cannot share memory with %s: %s\n",
				     npu_addr_text(&peer->base.addr).str,
				     fi_strerror(-ret));
		/* These last: it is dead, another user's, in another network
		 * namespace or under a small ulimit -f. Others may pass. */
		if (ret == -FI_ECONNREFUSED || ret == -FI_EACCES ||
		    ret == -EFBIG) {
			peer->base.same_host = false;
			peer->paths = npu_hybm_paths(peer->hybm,
						     &peer->base.addr, false);
		} else if (ret) {
			return -FI_EOPNOTSUPP;
		}
	}
	peer->attached = true;
	if (peer->ctlseg && !npu_hybm_peer_is_alive(peer))
		return -FI_ECONNRESET;
	return peer->paths ? 0 : -FI_EOPNOTSUPP;
}

int npu_hybm_peer_enter(const struct npu_hybm_peer *peer,
			const struct npu_import *import)
{
	int ret = 0;

	if (!peer->ctlseg)
		return 0;
	npu_hazard_set(peer->hazard,
		       npu_hazard_name(peer->base.addr.id,
				       import ? import->info.id : 0));
	if (!npu_hybm_peer_is_alive(peer))
		ret = -FI_ECONNRESET;
	else if (import && !npu_import_is_open(import))
		ret = -ESTALE;
	if (ret)
		npu_hazard_clear(peer->hazard);
	return ret;
}
