/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/hazard.h"
#include "ctl/call.h"
#include "util/log.h"
#include "util/system.h"
#include <poll.h>
#include <unistd.h>

#define LOG_AFTER_MS 1000
#define EXIT_MS	     200

#define SLICE_MASK  ((1ULL << NPU_HAZARD_SLICE_BITS) - 1)
#define SERIAL_MASK (((1ULL << NPU_SERIAL_BITS) - 1) << NPU_HAZARD_SLICE_BITS)

struct initiator {
	struct npu_list entry;
	struct npu_hash_node node;
	unsigned int waiters; /* they keep it in the list */
	bool was_gone; /* at the last check */
	struct npu_ctlseg *ctlseg;
	const struct npu_ctlseg_ep *ep;
	struct npu_addr addr;
	pid_t pid;
	struct npu_ctl_ep via; /* a copy, as our endpoint may close first */
};

/* The names that equal this one in the bits of the mask. */
struct closed {
	uint64_t name;
	uint64_t mask;
	unsigned int kinds;
};

/* The control segment shows the death of the service thread. Another thread of
 * that process can still be finishing a copy in the kernel. */
static void await_exit(pid_t pid)
{
	int fd = (int) syscall(SYS_pidfd_open, pid, 0);

	if (fd < 0 && errno == ESRCH)
		return;
	poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, EXIT_MS);
	if (fd >= 0)
		close(fd);
}

bool npu_copy_wait_step(struct npu_copy_wait *wait,
			const struct npu_ctlseg *ctlseg,
			const struct npu_addr *peer, pid_t pid)
{
	if (!npu_ctlseg_is_alive(ctlseg)) {
		await_exit(pid);
		return false;
	}
	if (!wait->log_at)
		wait->log_at = npu_deadline(LOG_AFTER_MS);
	if (!npu_ms_until(wait->log_at)) {
		NPU_WARN(FI_LOG_MR,
			 "waiting for %s (pid %d) to finish a copy to or from "
			 "our memory; it may be stopped\n",
			 npu_addr_text(peer).str, pid);
		wait->log_at = npu_deadline(-1);
	}
	npu_backoff(&wait->tries);
	return true;
}

static bool has_closed(const struct initiator *initiator)
{
	return atomic_load(&initiator->ep->id) != initiator->addr.id;
}

static void forget(struct npu_hazards *hazards, struct initiator *initiator)
{
	npu_list_remove(&initiator->entry);
	npu_hash_remove(&hazards->by_id, &initiator->node);
	npu_ctlseg_put(&hazards->ctl->peer_ctlsegs, initiator->ctlseg);
	free(initiator);
}

/* A dead one stays until the next check, for the sake of await_exit. */
static void forget_the_gone(struct npu_watch *watch)
{
	struct npu_hazards *hazards =
		container_of(watch, struct npu_hazards, watch);
	struct initiator *initiator;

	npu_guard(&hazards->lock);
	npu_list_foreach_safe (initiator, &hazards->initiators, entry) {
		if (!initiator->waiters &&
		    (initiator->was_gone || has_closed(initiator)))
			forget(hazards, initiator);
		else
			initiator->was_gone =
				!npu_ctlseg_is_alive(initiator->ctlseg);
	}
}

void npu_hazards_open(struct npu_hazards *hazards, struct npu_ctl *ctl)
{
	*hazards = (struct npu_hazards){
		.ctl = ctl,
		.may_skip_fence = !npu_membarrier(
			MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED),
		.watch.check = forget_the_gone,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	if (!hazards->may_skip_fence)
		NPU_FALLBACK(no_membarrier, FI_LOG_DOMAIN,
			     "every access to a peer's memory will need a "
			     "fence, as membarrier(2) failed: %s\n",
			     fi_strerror(errno));
	npu_list_init(&hazards->watch.entry);
	npu_list_init(&hazards->initiators);
}

void npu_hazards_close(struct npu_hazards *hazards)
{
	struct initiator *initiator;

	npu_ctl_unwatch(hazards->ctl, &hazards->watch);
	npu_list_foreach_safe (initiator, &hazards->initiators, entry)
		forget(hazards, initiator);
	npu_hash_destroy(&hazards->by_id);
	pthread_mutex_destroy(&hazards->lock);
}

int npu_hazards_add(struct npu_hazards *hazards,
		    const struct npu_ctl_request *request, uint64_t ep_slot)
{
	struct initiator *initiator;
	int ret;

	if (request->in->fd_count != 1 || ep_slot >= NPU_CTLSEG_EPS)
		return -EPROTO;
	/* npu_ctl_watch would take the lock that a handler holds. */
	if (npu_list_empty(&hazards->watch.entry))
		npu_list_append(&hazards->ctl->watches, &hazards->watch.entry);
	npu_guard(&hazards->lock);
	if (npu_hash_find(&hazards->by_id, request->in->wire.from.id))
		return 0;
	initiator = malloc(sizeof(*initiator));
	if (!initiator)
		return -FI_ENOMEM;
	*initiator = (struct initiator){.addr = request->in->wire.from,
					.pid = request->pid,
					.via = *request->ep};
	ret = npu_ctlseg_get(&hazards->ctl->peer_ctlsegs,
			     initiator->addr.id >> NPU_SERIAL_BITS,
			     request->in->fds[0], ep_slot, &initiator->ctlseg);
	if (ret) {
		free(initiator);
		return ret;
	}
	initiator->ep = &initiator->ctlseg->eps[ep_slot];
	npu_list_append(&hazards->initiators, &initiator->entry);
	npu_hash_insert(&hazards->by_id, &initiator->node, initiator->addr.id);
	return 0;
}

static bool is_copying(const struct initiator *initiator,
		       const struct closed *closed)
{
	return !((atomic_load(&initiator->ep->hazard) ^ closed->name) &
		 closed->mask);
}

static bool may_be_moving(const struct initiator *initiator,
			  const struct closed *closed)
{
	return closed->kinds & NPU_HAZARD_ASYNC && !has_closed(initiator) &&
	       atomic_load(&initiator->ep->async_hazards) &
		       npu_hazard_bit(initiator->via.ctl->id);
}

static bool keep_waiting(struct npu_copy_wait *wait,
			 const struct initiator *initiator)
{
	return npu_copy_wait_step(wait, initiator->ctlseg, &initiator->addr,
				  initiator->pid);
}

/* A revoke that names no backing only has the peer wait for its devices. */
static void await_moves(const struct initiator *initiator,
			const struct closed *closed)
{
	struct npu_copy_wait wait = {0};
	struct npu_call *call = NULL;
	int ret = -FI_EAGAIN;

	while (ret && may_be_moving(initiator, closed) &&
	       keep_waiting(&wait, initiator)) {
		if (!call)
			call = npu_call_new(&initiator->via, &initiator->addr,
					    NPU_SERVICE_REVOKE,
					    NPU_ROUTE_LOCAL);
		ret = call ? npu_call_poll(call, NPU_CALL_PATIENCE_MS) :
			     -FI_ENOMEM;
		if (ret != -FI_EAGAIN)
			npu_call_end(&call);
	}
	npu_call_free(call);
}

static void await_initiator(const struct initiator *initiator,
			    const struct closed *closed)
{
	struct npu_copy_wait wait = {0};

	while (is_copying(initiator, closed)) {
		if (!keep_waiting(&wait, initiator))
			return;
	}
	await_moves(initiator, closed);
}

static void fence_everyone(void)
{
	if (!npu_membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED))
		return;
	NPU_FALLBACK(no_membarrier, FI_LOG_MR,
		     "closing waits for the peers' stores to drain, as "
		     "membarrier(2) failed: %s\n",
		     fi_strerror(errno));
	usleep(1000);
}

/* One that attaches after this has begun sees that the memory is closed. */
static void await_all(struct npu_hazards *hazards, const struct closed *closed)
{
	struct initiator *initiator;

	npu_fence(memory_order_seq_cst);
	pthread_mutex_lock(&hazards->lock);
	if (closed->kinds & NPU_HAZARD_UNFENCED &&
	    !npu_list_empty(&hazards->initiators))
		fence_everyone();
	npu_list_foreach (initiator, &hazards->initiators, entry) {
		if (!is_copying(initiator, closed) &&
		    !may_be_moving(initiator, closed))
			continue;
		initiator->waiters++;
		pthread_mutex_unlock(&hazards->lock);
		await_initiator(initiator, closed);
		pthread_mutex_lock(&hazards->lock);
		initiator->waiters--;
	}
	pthread_mutex_unlock(&hazards->lock);
}

void npu_hazards_await_slice(struct npu_hazards *hazards, uint64_t slice,
			     unsigned int kinds)
{
	uint64_t any_endpoint = hazards->ctl->id << NPU_SERIAL_BITS;

	await_all(hazards,
		  &(struct closed){npu_hazard_name(any_endpoint, slice),
				   ~SERIAL_MASK, kinds});
}

void npu_hazards_await_endpoint(struct npu_hazards *hazards, uint64_t endpoint)
{
	await_all(hazards,
		  &(struct closed){npu_hazard_name(endpoint, 0), ~SLICE_MASK,
				   NPU_HAZARD_UNFENCED | NPU_HAZARD_ASYNC});
}
