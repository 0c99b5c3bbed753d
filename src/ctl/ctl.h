/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain's service thread. It answers peers' calls and watches their
 * liveness, so that neither waits for the application.
 */
#ifndef NPU_CTL_CTL_H
#define NPU_CTL_CTL_H

#include "ctl/wakeup.h"
#include "util/list.h"

/* An endpoint's id is its domain's, followed by a serial number. The contexts
 * of a scalable endpoint have consecutive ones. */
#define NPU_SERIAL_BITS 20

enum npu_service {
	NPU_SERVICE_IDENTIFY, /* the reply's sender is the answer */
	NPU_SERVICE_LINK,
	NPU_SERVICE_CLOSING,
	NPU_SERVICE_ATTACH,
	NPU_SERVICE_RESOLVE,
	NPU_SERVICE_IMPORT,
	NPU_SERVICE_EXPOSE,
	NPU_SERVICE_REVOKE,
	/* Plus an enum npu_path: an engine's own set-up. */
	NPU_SERVICE_ENGINE,
	NPU_SERVICE_COUNT = NPU_SERVICE_ENGINE + NPU_PATH_COUNT
};

/* An endpoint, or one context of a scalable endpoint, as callers see it. */
struct npu_ctl_ep {
	struct npu_ctl *ctl;
	struct npu_addr addr;
	struct npu_auth_key auth_key;
	/* Its IP address and port must suffice to find it, even if the kernel
	 * picks the port. */
	bool well_known;
	bool is_local_only; /* it has no peers on other hosts */
	unsigned int context_count; /* 0 means 1 */
	void *owner;
	uint32_t slot;
	struct npu_ctlseg_ep *shared;
	struct npu_listener *listeners[2];
	struct npu_list entry;
};

/* An authenticated call. */
struct npu_ctl_request {
	struct npu_ctl_ep *ep;
	const struct npu_message *in;
	struct npu_message out;
	bool local; /* came over a Unix socket, from our own user */
	pid_t pid; /* if local; 0 if it has none in our namespace */
	int sock;
	bool keep_sock; /* set by a handler that takes the connection over */
};

/* Runs on the service thread with the lock held. Returns the reply's status. */
typedef int npu_handler(void *context, struct npu_ctl_request *request);

/* Checked a few times a second, on the service thread with the lock held. */
struct npu_watch {
	struct npu_list entry;
	void (*check)(struct npu_watch *watch);
};

struct npu_ctl {
	const struct npu_options *options;
	struct npu_device_id device;
	uint64_t id;
	struct npu_ctlseg *ctlseg;
	int ctlseg_fd;
	int wakeup_sock; /* sends to every wakeup */
	struct npu_ctlsegs peer_ctlsegs;
	size_t calls_at_once;
	atomic_size_t calls; /* ours that are under way */
	_Atomic uint64_t calls_stall_at; /* from then, calls need no turn */

	/* Guards all below, and whatever handlers share with the data path. */
	pthread_mutex_t lock;
	struct {
		npu_handler *handler;
		void *context;
	} services[NPU_SERVICE_COUNT];
	struct npu_list eps;
	struct npu_list listeners;
	struct npu_list callers; /* oldest first */
	struct npu_list watches;
	size_t caller_count;
	uint32_t serial;
	bool counter_taken[NPU_CTLSEG_COUNTERS];
	int epoll;
	int kick; /* an eventfd that wakes the thread */
	int spare; /* closed when descriptors run out, to refuse a caller */
	bool stopping;
	pthread_t thread;
};

/* It cannot tell which thread holds the lock. */
#define npu_ctl_assert_locked(ctl) \
	npu_assert(pthread_mutex_trylock(&(ctl)->lock) == EBUSY)

int npu_ctl_open(const struct npu_options *options,
		 const struct npu_device_id *device, struct npu_ctl **ctl);
void npu_ctl_close(struct npu_ctl *ctl);
/* A NULL handler ends the service, after any call under way. */
void npu_ctl_serve(struct npu_ctl *ctl, unsigned int service,
		   npu_handler *handler, void *context);

/* False if the thread has served every request that has come. */
bool npu_ctl_is_behind(struct npu_ctl *ctl);

/* Not from a handler or a check. Unwatching twice is harmless. */
void npu_ctl_watch(struct npu_ctl *ctl, struct npu_watch *watch);
void npu_ctl_unwatch(struct npu_ctl *ctl, struct npu_watch *watch);

/* Returns the index of a zeroed counter on the control segment. */
int npu_ctl_counter_take(struct npu_ctl *ctl);
void npu_ctl_counter_give(struct npu_ctl *ctl, uint32_t index);

/* Listens at place's IP address and port, as context 0. The caller fills in
 * auth_key, well_known, is_local_only, context_count and owner. */
int npu_ctl_ep_open(struct npu_ctl *ctl, struct npu_ctl_ep *ep,
		    const struct npu_addr *place);
/* Opens another of first's contexts. The caller fills in owner. */
int npu_ctl_ep_open_context(struct npu_ctl_ep *ep,
			    const struct npu_ctl_ep *first,
			    unsigned int context);
/* Has context 0 listen elsewhere, so that it has another address. On failure
 * nothing changes. */
int npu_ctl_ep_move(struct npu_ctl_ep *ep, const struct npu_addr *place);
/* Moves another context to where first has moved. */
void npu_ctl_ep_follow(struct npu_ctl_ep *ep, const struct npu_ctl_ep *first);
/* No handler sees the endpoint after this. Contexts may close in any order. */
void npu_ctl_ep_close(struct npu_ctl_ep *ep);

/* Without rings, even peers on this host need TCP. */
static inline bool npu_ctl_ep_uses_network(const struct npu_ctl_ep *ep)
{
	return !ep->is_local_only ||
	       !npu_path_allowed(ep->ctl->options, NPU_PATH_RING);
}

static inline void npu_ctl_ep_wake(struct npu_ctl_ep *ep)
{
	npu_sleepers_wake(ep->ctl, &ep->shared->sleepers);
}

#endif /* NPU_CTL_CTL_H */
