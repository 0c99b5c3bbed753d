/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/worker.h"
#include "core/protocol.h"
#include "core/trigger.h"
#include "device/stage.h"
#include <stdlib.h>

#define WAITS_MAX (2 + NPU_COUNT_KINDS)

struct npu_worker *npu_worker_new(struct npu_domain *domain)
{
	struct npu_worker *worker = npu_alloc_apart(npu_protocols.worker_size);

	if (!worker || npu_lock_init(&worker->lock)) {
		free(worker);
		return NULL;
	}
	worker->domain = domain;
	worker->tx_size = NPU_QUEUE_SIZE;
	worker->links.device = domain->devices->host;
	npu_hybm_worker_init(&worker->memory, domain->hybm, &worker->links.ep);
	npu_pool_init(&worker->requests, npu_protocols.request_size);
	npu_list_init(&worker->busy_conns);
	npu_list_init(&worker->unreported);
	npu_list_init(&worker->conns);
	npu_list_init(&worker->triggers);
	npu_list_init(&worker->watches);
	npu_list_init(&worker->entry);
	npu_foreach_protocol (protocol, init_worker)
		protocol->init_worker(worker);
	return worker;
}

void npu_worker_free(struct npu_worker *worker)
{
	npu_assert(!worker->enabled && npu_list_empty(&worker->conns));
	/* A shared receive context's worker is never closed. */
	npu_lock(&worker->lock);
	npu_triggers_discard(worker, FI_TRANSMIT | FI_RECV);
	npu_unlock(&worker->lock);
	npu_foreach_protocol (protocol, free_worker)
		protocol->free_worker(worker);
	npu_stages_close(worker->stages);
	npu_hybm_worker_fini(&worker->memory);
	npu_pool_destroy(&worker->requests);
	npu_lock_destroy(&worker->lock);
	free(worker);
}

void npu_worker_enable(struct npu_worker *worker, struct npu_av *av)
{
	npu_worker_assert_locked(worker);
	if (worker->enabled)
		return;
	worker->av = av;
	worker->context_bits = av->context_bits;
	worker->enabled = true;
	npu_list_append(&worker->domain->workers, &worker->entry);
	npu_wait_signal_domain(worker->domain);
}

/* Those of the bound CQs and counters, of which some may be the same. */
static size_t list_waits(const struct npu_worker *worker,
			 struct npu_wait *waits[WAITS_MAX])
{
	size_t count = 0;

	if (worker->tx_cq)
		waits[count++] = &worker->tx_cq->wait;
	if (worker->rx_cq)
		waits[count++] = &worker->rx_cq->wait;
	for (size_t i = 0; i < NPU_COUNT_KINDS; i++) {
		if (worker->cntrs[i])
			waits[count++] = &worker->cntrs[i]->wait;
	}
	return count;
}

static uint32_t remote_index(const struct npu_cntr *cntr)
{
	return cntr ? cntr->remote_index : 0;
}

/* Tells peers which counters their direct accesses raise. */
static void publish_counters(struct npu_worker *worker)
{
	struct npu_ctlseg_ep *shared = worker->links.ep.shared;

	shared->read_counter =
		remote_index(worker->cntrs[NPU_COUNT_REMOTE_READ]);
	shared->write_counter =
		remote_index(worker->cntrs[NPU_COUNT_REMOTE_WRITE]);
}

int npu_worker_join_waits(struct npu_worker *worker)
{
	struct npu_wait *waits[WAITS_MAX];
	int ret = 0;

	for (size_t i = list_waits(worker, waits); i-- && !ret;)
		ret = npu_wait_add(waits[i], worker);
	for (size_t i = 0; i < NPU_COUNT_KINDS && !ret; i++) {
		if (worker->cntrs[i] && worker->cntrs[i]->trigger_count)
			ret = npu_triggers_watch(worker, worker->cntrs[i]);
	}
	publish_counters(worker);
	return ret;
}

static bool is_bound_to(const struct npu_worker *worker,
			const struct npu_wait *wait)
{
	struct npu_wait *waits[WAITS_MAX];

	for (size_t i = list_waits(worker, waits); i--;) {
		if (waits[i] == wait)
			return true;
	}
	return false;
}

/* The application may close the object as soon as it has no users. */
static void let_go(struct npu_worker *worker, struct npu_wait *wait,
		   atomic_uint *users)
{
	if (!worker->enabled || !is_bound_to(worker, wait))
		npu_wait_remove(wait, worker);
	--*users;
}

static void unbind_cq(struct npu_worker *worker, struct npu_cq **slot)
{
	struct npu_cq *cq = *slot;

	*slot = NULL;
	if (cq)
		let_go(worker, &cq->wait, &cq->users);
}

void npu_worker_unbind(struct npu_worker *worker, uint64_t sides)
{
	struct npu_cntr *cntr;
	uint64_t side;

	npu_worker_assert_locked(worker);
	npu_triggers_discard(worker, sides);
	if (sides & FI_TRANSMIT)
		unbind_cq(worker, &worker->tx_cq);
	if (sides & FI_RECV)
		unbind_cq(worker, &worker->rx_cq);
	for (size_t i = 0; i < NPU_COUNT_KINDS; i++) {
		side = NPU_COUNT_FLAG(i) & NPU_TX_KINDS ? FI_TRANSMIT : FI_RECV;
		cntr = worker->cntrs[i];
		if (!cntr || !(sides & side))
			continue;
		worker->cntrs[i] = NULL;
		if (worker->enabled)
			publish_counters(worker);
		npu_cntr_abandon(cntr, "an endpoint has closed");
		let_go(worker, &cntr->wait, &cntr->users);
	}
}

uint64_t npu_worker_bytes(const struct npu_worker *worker, enum npu_path path)
{
	return path < NPU_LINK_COUNT && worker->links.all[path] ?
		       worker->links.all[path]->bytes :
		       worker->memory.bytes[path];
}
