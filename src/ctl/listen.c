/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/listen.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"
#include <stdlib.h>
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

static bool port_is_behind(const struct npu_port *port, int sock)
{
	const struct npu_listener *tcp = port->listeners[TCP_LISTENER];

	return tcp && tcp->well_known &&
	       (tcp->sock == sock || tcp->well_known->sock == sock);
}

struct npu_port *npu_port_find(struct npu_ctl *ctl, int listener,
			       const struct npu_addr *to)
{
	struct npu_port *port;

	npu_list_foreach (port, &ctl->ports, entry) {
		if (npu_addr_is_well_known(to) ?
			    port_is_behind(port, listener) :
			    port->addr.id == to->id)
			return port;
	}
	return NULL;
}

static void listener_put(struct npu_ctl *ctl, struct npu_listener *listener)
{
	struct npu_listener *twin;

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
	if (npu_list_empty(&ctl->ports))
		return listen_on_unix(ctl, NPU_UNIX_DOMAIN, ctl->id, listener);
	*listener = npu_list_first(&ctl->ports, struct npu_port, entry)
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
		return npu_tcp_listen(place);
	for (size_t i = 0; i < count; i++) {
		place->port = (uint16_t) (low + (ctl->id / 2 + i) % count);
		sock = npu_tcp_listen(place);
		if (sock != -FI_EADDRINUSE && sock != -FI_EACCES)
			return sock;
	}
	NPU_WARN(FI_LOG_EP_CTRL,
		 "no port is free from FI_NPU_PORT_LOW_RANGE=%zu to "
		 "FI_NPU_PORT_HIGH_RANGE=%zu\n",
		 low, high);
	return -FI_EADDRINUSE;
}

static int get_tcp_listener(struct npu_port *port, const struct npu_addr *place,
			    bool well_known)
{
	struct npu_listener **listener = &port->listeners[TCP_LISTENER];
	struct npu_listener model = {.place = *place}, *shared;
	struct npu_ctl *ctl = port->ctl;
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
	model.is_reserved = !npu_port_uses_network(port);
	model.sock = model.is_reserved ? npu_tcp_reserve(&model.place) :
					 listen_in_range(ctl, &model.place);
	ret = listener_add(ctl, &model, listener);
	if (ret || !well_known)
		return ret;
	return listen_on_unix(ctl, NPU_UNIX_WELL_KNOWN,
			      npu_addr_key(&model.place),
			      &(*listener)->well_known);
}

static int port_listen(struct npu_ctl *ctl, struct npu_port *port,
		       const struct npu_addr *place)
{
	bool well_known = place->port || port->well_known;
	int ret = get_unix_listener(ctl, &port->listeners[UNIX_LISTENER]);

	if (ret || (!well_known && !npu_port_uses_network(port)))
		return ret;
	ret = get_tcp_listener(port, place, well_known);
	if (!ret) {
		port->addr.port = port->listeners[TCP_LISTENER]->place.port;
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

static void port_unlisten(struct npu_ctl *ctl, struct npu_port *port)
{
	for (size_t i = 0; i < count_of(port->listeners); i++) {
		listener_put(ctl, port->listeners[i]);
		port->listeners[i] = NULL;
	}
}

static int port_take_slot(struct npu_ctl *ctl, struct npu_port *port)
{
	for (port->slot = 0; port->slot < NPU_BOARD_PORTS; port->slot++) {
		port->shared = &ctl->board->ports[port->slot];
		if (!atomic_load(&port->shared->id))
			return 0;
	}
	NPU_WARN(FI_LOG_EP_CTRL, "a domain has room for %d endpoints\n",
		 NPU_BOARD_PORTS);
	return -FI_ENOSPC;
}

int npu_port_open(struct npu_ctl *ctl, struct npu_port *port,
		  const struct npu_addr *where)
{
	struct npu_addr place = npu_addr_place(where);
	int ret = 0;

	port->ctl = ctl;
	if (port->is_local_only && !place.port)
		place = (struct npu_addr){.version = NPU_WIRE_VERSION,
					  .family = 4,
					  .ip = {127, 0, 0, 1}};
	port->addr = place;
	if (npu_addr_is_wildcard(&place))
		ret = npu_addr_resolve(NULL, NULL, ctl->options->iface, true,
				       &port->addr);
	if (!ret)
		ret = npu_random(port->addr.cookie, sizeof(port->addr.cookie));
	if (ret)
		return ret;
	port->addr.host = npu_host_id();
	port->addr.device = ctl->device;

	pthread_mutex_lock(&ctl->lock);
	ret = port_take_slot(ctl, port);
	if (!ret)
		ret = port_listen(ctl, port, &place);
	if (ret) {
		port_unlisten(ctl, port);
	} else {
		port->addr.id = ctl->id << NPU_SERIAL_BITS |
				ctl->serial++ % (1U << NPU_SERIAL_BITS);
		atomic_store(&port->shared->write_counter, 0);
		atomic_store(&port->shared->read_counter, 0);
		atomic_store(&port->shared->sleepers.armed, 0);
		atomic_store(&port->shared->id, port->addr.id);
		npu_list_append(&ctl->ports, &port->entry);
	}
	pthread_mutex_unlock(&ctl->lock);
	return ret;
}

static void retire(struct npu_port *port)
{
	npu_list_remove(&port->entry);
	port_unlisten(port->ctl, port);
	atomic_store(&port->shared->id, 0);
}

int npu_port_move(struct npu_port *port, const struct npu_addr *place)
{
	struct npu_port moved = {.auth_key = port->auth_key,
				 .well_known = port->well_known,
				 .is_local_only = port->is_local_only,
				 .owner = port->owner};
	struct npu_ctl *ctl = port->ctl;
	int ret;

	if (!memcmp(place, &port->addr, sizeof(*place)))
		return 0;
	ret = npu_port_open(ctl, &moved, place);
	if (ret)
		return ret;
	pthread_mutex_lock(&ctl->lock);
	retire(port);
	npu_list_remove(&moved.entry);
	*port = moved;
	npu_list_append(&ctl->ports, &port->entry);
	pthread_mutex_unlock(&ctl->lock);
	return 0;
}

void npu_port_close(struct npu_port *port)
{
	struct npu_ctl *ctl = port->ctl;

	pthread_mutex_lock(&ctl->lock);
	retire(port);
	pthread_mutex_unlock(&ctl->lock);
}
