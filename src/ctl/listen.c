/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/listen.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"
#include <sys/epoll.h>

enum {
	UNIX_LISTENER,
	TCP_LISTENER
};

int npu_listen_to(struct npu_ctl *ctl, int fd)
{
	struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};

	return epoll_ctl(ctl->epoll, EPOLL_CTL_ADD, fd, &event) ?
		       NPU_SYSCALL_ERROR("epoll_ctl") :
		       0;
}

struct npu_listener *npu_listener_find(struct npu_ctl *ctl, int fd)
{
	struct npu_listener *listener;

	npu_list_foreach (listener, &ctl->listeners, entry) {
		if (listener->sock == fd)
			return listener;
	}
	return NULL;
}

static bool ep_is_behind(const struct npu_ctl_ep *ep, int sock)
{
	const struct npu_listener *tcp = ep->listeners[TCP_LISTENER];

	return !ep->addr.context && tcp && tcp->well_known &&
	       (tcp->sock == sock || tcp->well_known->sock == sock);
}

/* The id that a missing context would have may be the next endpoint's. But that
 * one then has a lower context number. */
static bool ep_is_at(const struct npu_ctl_ep *ep, const struct npu_addr *addr)
{
	return ep->addr.id == addr->id && ep->addr.context == addr->context;
}

struct npu_ctl_ep *npu_ctl_ep_find(struct npu_ctl *ctl, int listener,
				   const struct npu_addr *to)
{
	struct npu_ctl_ep *ep;

	npu_ctl_assert_locked(ctl);
	npu_list_foreach (ep, &ctl->eps, entry) {
		if (npu_addr_is_well_known(to) ? ep_is_behind(ep, listener) :
						 ep_is_at(ep, to))
			return ep;
	}
	return NULL;
}

static void listener_put(struct npu_ctl *ctl, struct npu_listener *listener)
{
	struct npu_listener *twin;

	npu_ctl_assert_locked(ctl);
	for (; listener && !--listener->users; listener = twin) {
		twin = listener->well_known;
		npu_list_remove(&listener->entry);
		epoll_ctl(ctl->epoll, EPOLL_CTL_DEL, listener->sock, NULL);
		npu_unix_unbind(&listener->name, listener->sock);
		free(listener);
	}
}

/* Takes over model->sock, which may be an error. */
static int listener_add(struct npu_ctl *ctl, const struct npu_listener *model,
			struct npu_listener **added)
{
	struct npu_listener *listener;
	int ret;

	npu_ctl_assert_locked(ctl);
	if (model->sock < 0)
		return model->sock;
	listener = malloc(sizeof(*listener));
	ret = listener ? 0 : -FI_ENOMEM;
	if (!ret && !model->is_reserved)
		ret = npu_listen_to(ctl, model->sock);
	if (ret) {
		npu_unix_unbind(&model->name, model->sock);
		free(listener);
		return ret;
	}
	*listener = *model;
	listener->users = 1;
	npu_list_append(&ctl->listeners, &listener->entry);
	*added = listener;
	return 0;
}

static int listen_on_unix(struct npu_ctl *ctl, enum npu_unix_kind kind,
			  uint64_t id, struct npu_listener **listener)
{
	struct npu_listener model = {.local = true};

	npu_unix_name(&model.name, ctl->options->socket_dir, kind, id);
	model.sock = npu_unix_bind(&model.name, SOCK_STREAM);
	if (model.sock < 0 && *ctl->options->socket_dir)
		NPU_WARN(FI_LOG_EP_CTRL,
			 "cannot make a socket in FI_NPU_SOCKET_DIR=\"%s\": "
			 "%s\n",
			 ctl->options->socket_dir, fi_strerror(-model.sock));
	return listener_add(ctl, &model, listener);
}

static int get_unix_listener(struct npu_ctl *ctl,
			     struct npu_listener **listener)
{
	if (npu_list_empty(&ctl->eps))
		return listen_on_unix(ctl, NPU_UNIX_DOMAIN, ctl->id, listener);
	*listener = npu_list_first(&ctl->eps, struct npu_ctl_ep, entry)
			    ->listeners[UNIX_LISTENER];
	(*listener)->users++;
	return 0;
}

/* Each domain starts at another port, so few tries collide. */
static int listen_in_range(const struct npu_ctl *ctl, struct npu_addr *place)
{
	size_t low = ctl->options->port_low, high = ctl->options->port_high;
	size_t count = high - low + 1;
	int sock;

	if (place->port || !high)
		return npu_tcp_bind(place, true);
	for (size_t i = 0; i < count; i++) {
		place->port = (uint16_t) (low + (ctl->id / 2 + i) % count);
		sock = npu_tcp_bind(place, true);
		if (sock != -FI_EADDRINUSE && sock != -FI_EACCES)
			return sock;
	}
	NPU_WARN(FI_LOG_EP_CTRL,
		 "no port is free from FI_NPU_PORT_LOW_RANGE=%zu to "
		 "FI_NPU_PORT_HIGH_RANGE=%zu\n",
		 low, high);
	return -FI_EADDRINUSE;
}

static int get_tcp_listener(struct npu_ctl_ep *ep, const struct npu_addr *place,
			    bool well_known)
{
	struct npu_listener **listener = &ep->listeners[TCP_LISTENER];
	struct npu_listener model = {.place = *place}, *shared;
	struct npu_ctl *ctl = ep->ctl;
	int ret;

	npu_list_foreach (shared, &ctl->listeners, entry) {
		if (!well_known && !shared->local && !shared->well_known &&
		    shared->place.family == place->family &&
		    !memcmp(shared->place.ip, place->ip, sizeof(place->ip))) {
			shared->users++;
			*listener = shared;
			return 0;
		}
	}
	model.is_reserved = !npu_ctl_ep_uses_network(ep);
	model.sock = model.is_reserved ? npu_tcp_bind(&model.place, false) :
					 listen_in_range(ctl, &model.place);
	ret = listener_add(ctl, &model, listener);
	if (ret || !well_known)
		return ret;
	return listen_on_unix(ctl, NPU_UNIX_WELL_KNOWN,
			      npu_addr_key(&model.place),
			      &(*listener)->well_known);
}

static int ep_listen(struct npu_ctl *ctl, struct npu_ctl_ep *ep,
		     const struct npu_addr *place)
{
	bool well_known = place->port || ep->well_known;
	int ret = get_unix_listener(ctl, &ep->listeners[UNIX_LISTENER]);

	if (ret || (!well_known && !npu_ctl_ep_uses_network(ep)))
		return ret;
	ret = get_tcp_listener(ep, place, well_known);
	if (!ret) {
		ep->addr.port = ep->listeners[TCP_LISTENER]->place.port;
		return 0;
	}
	if (!well_known && npu_addr_is_loopback(place) &&
	    (ret == -FI_EADDRNOTAVAIL || ret == -EAFNOSUPPORT)) {
		NPU_WARN_ONCE(FI_LOG_EP_CTRL,
			      "no network is up, so only shared memory can "
			      "reach this process\n");
		return 0;
	}
	NPU_WARN(FI_LOG_EP_CTRL, "cannot listen on %s: %s\n",
		 npu_addr_text(place).str, fi_strerror(-ret));
	return ret;
}

static void ep_unlisten(struct npu_ctl *ctl, struct npu_ctl_ep *ep)
{
	for (size_t i = 0; i < count_of(ep->listeners); i++) {
		listener_put(ctl, ep->listeners[i]);
		ep->listeners[i] = NULL;
	}
}

static int ep_take_slot(struct npu_ctl *ctl, struct npu_ctl_ep *ep)
{
	for (ep->slot = 0; ep->slot < NPU_CTLSEG_EPS; ep->slot++) {
		ep->shared = &ctl->ctlseg->eps[ep->slot];
		if (!atomic_load(&ep->shared->id))
			return 0;
	}
	NPU_WARN(FI_LOG_EP_CTRL, "a domain has room for %d endpoints\n",
		 NPU_CTLSEG_EPS);
	return -FI_ENOSPC;
}

static unsigned int contexts_of(const struct npu_ctl_ep *ep)
{
	return ep->context_count ? ep->context_count : 1;
}

/* How far id must rise to be clear of an open endpoint's ids; 0 if it is. */
static uint64_t ids_overlap(struct npu_ctl *ctl, uint64_t id,
			    unsigned int count)
{
	struct npu_ctl_ep *other;
	uint64_t first;

	npu_list_foreach (other, &ctl->eps, entry) {
		first = other->addr.id - other->addr.context;
		if (first < id + count && id < first + contexts_of(other))
			return first + contexts_of(other) - id;
	}
	return 0;
}

/* Reserves an id for each context. Serial numbers wrap, but never within one
 * endpoint, and then pass over those that are still in use. */
static int ep_take_ids(struct npu_ctl *ctl, struct npu_ctl_ep *ep)
{
	unsigned int count = contexts_of(ep);
	uint64_t overlap;

	for (int tries = 0; tries <= NPU_CTLSEG_EPS; tries++) {
		if (ctl->serial + count > 1U << NPU_SERIAL_BITS)
			ctl->serial = 0;
		ep->addr.id = ctl->id << NPU_SERIAL_BITS | ctl->serial;
		overlap = ids_overlap(ctl, ep->addr.id, count);
		ctl->serial += overlap ? (uint32_t) overlap : count;
		if (!overlap)
			return 0;
	}
	NPU_WARN(FI_LOG_EP_CTRL, "the domain has no ids left for %u contexts\n",
		 count);
	return -FI_ENOSPC;
}

/* From now on, callers find the endpoint and peers see that it is open. */
static void ep_publish(struct npu_ctl_ep *ep)
{
	atomic_store(&ep->shared->write_counter, 0);
	atomic_store(&ep->shared->read_counter, 0);
	atomic_store(&ep->shared->sleepers.armed, 0);
	atomic_store(&ep->shared->id, ep->addr.id);
	npu_list_append(&ep->ctl->eps, &ep->entry);
}

int npu_ctl_ep_open(struct npu_ctl *ctl, struct npu_ctl_ep *ep,
		    const struct npu_addr *where)
{
	struct npu_addr place = npu_addr_place(where);
	int ret = 0;

	if (ep->context_count > NPU_CONTEXTS_MAX) {
		NPU_WARN(FI_LOG_EP_CTRL,
			 "an endpoint has at most %d contexts\n",
			 NPU_CONTEXTS_MAX);
		return -FI_EINVAL;
	}
	ep->ctl = ctl;
	if (ep->is_local_only && !place.port)
		place = (struct npu_addr){.version = NPU_WIRE_VERSION,
					  .family = 4,
					  .ip = {127, 0, 0, 1}};
	ep->addr = place;
	if (npu_addr_is_wildcard(&place))
		ret = npu_addr_resolve(NULL, NULL, ctl->options->iface, true,
				       &ep->addr);
	if (!ret)
		ret = npu_random(ep->addr.cookie, sizeof(ep->addr.cookie));
	if (ret)
		return ret;
	ep->addr.host = npu_host_id();
	ep->addr.device = ctl->device;

	npu_guard(&ctl->lock);
	ret = ep_take_slot(ctl, ep);
	if (!ret)
		ret = ep_listen(ctl, ep, &place);
	if (!ret)
		ret = ep_take_ids(ctl, ep);
	if (ret)
		ep_unlisten(ctl, ep);
	else
		ep_publish(ep);
	return ret;
}

/* Gives ep its address as one of first's contexts, and first's listeners. */
static void ep_join(struct npu_ctl_ep *ep, const struct npu_ctl_ep *first,
		    unsigned int context)
{
	ep->addr = npu_addr_context(&first->addr, context);
	for (size_t i = 0; i < count_of(ep->listeners); i++) {
		ep->listeners[i] = first->listeners[i];
		if (ep->listeners[i])
			ep->listeners[i]->users++;
	}
}

int npu_ctl_ep_open_context(struct npu_ctl_ep *ep,
			    const struct npu_ctl_ep *first,
			    unsigned int context)
{
	struct npu_ctl *ctl = first->ctl;
	struct npu_addr addr;
	int ret;

	if (context >= contexts_of(first)) {
		NPU_WARN(FI_LOG_EP_CTRL,
			 "an endpoint with %u contexts has no context %u\n",
			 contexts_of(first), context);
		return -FI_EINVAL;
	}
	addr = npu_addr_context(&first->addr, context);
	ep->ctl = ctl;
	ep->auth_key = first->auth_key;
	ep->well_known = first->well_known;
	ep->is_local_only = first->is_local_only;
	ep->context_count = first->context_count;

	npu_guard(&ctl->lock);
	ret = npu_ctl_ep_find(ctl, -1, &addr) ? -FI_EBUSY :
						ep_take_slot(ctl, ep);
	if (!ret) {
		ep_join(ep, first, context);
		ep_publish(ep);
	}
	return ret;
}

static void retire(struct npu_ctl_ep *ep)
{
	npu_list_remove(&ep->entry);
	ep_unlisten(ep->ctl, ep);
	atomic_store(&ep->shared->id, 0);
}

int npu_ctl_ep_move(struct npu_ctl_ep *ep, const struct npu_addr *place)
{
	struct npu_ctl_ep moved = {.auth_key = ep->auth_key,
				   .well_known = ep->well_known,
				   .is_local_only = ep->is_local_only,
				   .context_count = ep->context_count,
				   .owner = ep->owner};
	struct npu_ctl *ctl = ep->ctl;
	int ret;

	npu_assert(!ep->addr.context);
	if (!memcmp(place, &ep->addr, sizeof(*place)))
		return 0;
	ret = npu_ctl_ep_open(ctl, &moved, place);
	if (ret)
		return ret;
	npu_guard(&ctl->lock);
	retire(ep);
	npu_list_remove(&moved.entry);
	*ep = moved;
	npu_list_append(&ctl->eps, &ep->entry);
	return 0;
}

void npu_ctl_ep_follow(struct npu_ctl_ep *ep, const struct npu_ctl_ep *first)
{
	npu_assert(ep != first);
	npu_guard(&ep->ctl->lock);
	ep_unlisten(ep->ctl, ep);
	ep_join(ep, first, ep->addr.context);
	atomic_store(&ep->shared->id, ep->addr.id);
}

void npu_ctl_ep_close(struct npu_ctl_ep *ep)
{
	npu_guard(&ep->ctl->lock);
	retire(ep);
}
