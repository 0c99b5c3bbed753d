/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The device's sockets, as far as they serve to connect queue pairs. Each end
 * posts notices in its directory and reads the other's when it is polled.
 */
#include "net/network.h"
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#define INVALID	  (RA_INVALID + RA_IN_SOCKET)
#define MAX_BATCH 16

/* The owner's side of a notice. */
struct sim_link {
	struct sim_node node;
	LIST_ENTRY(sim_link) entry;
	struct sim_notice *notice;
	struct sim_peer *peer;
	unsigned int polls;
	/* A connection has been fetched, or an allow list's entry used. */
	bool up;
};

static struct sim_node *find_socket(const void *handle)
{
	return sim_node_find(SIM_OBJ_SOCKET, handle, NULL);
}

static bool is_batch(const void *list, uint32_t count)
{
	if (list && count && count <= MAX_BATCH)
		return true;
	return sim_violation(false, "a batch has 1 to %d entries", MAX_BATCH);
}

static bool same_tag(const char *a, const char *b)
{
	return !strncmp(a, b, RA_TAG_SIZE);
}

/* Members of @wanted that are 0 match anything; the tag always counts. */
static bool matches(const struct sim_notice *notice,
		    const struct sim_notice *wanted)
{
	return notice->number && notice->kind == wanted->kind &&
	       notice->address == wanted->address &&
	       (!wanted->peer_address ||
		notice->peer_address == wanted->peer_address) &&
	       (!wanted->port || notice->port == wanted->port) &&
	       (!wanted->call || notice->call == wanted->call) &&
	       same_tag(notice->tag, wanted->tag);
}

static const struct sim_notice *
next_notice(const struct sim_directory *directory,
	    const struct sim_notice *wanted, const struct sim_notice *after)
{
	const struct sim_notice *notice =
		after ? after + 1 : directory->notices;

	for (; notice < directory->notices + directory->notices_used;
	     notice++) {
		if (matches(notice, wanted))
			return notice;
	}
	return NULL;
}

static struct sim_notice notice_of(enum sim_notice_kind kind, uint32_t address,
				   uint32_t peer_address, uint32_t port,
				   const char *tag)
{
	struct sim_notice notice = {.kind = kind,
				    .address = address,
				    .peer_address = peer_address,
				    .port = port};

	memcpy(notice.tag, tag, strnlen(tag, RA_TAG_SIZE - 1));
	return notice;
}

static struct sim_notice own_notice(enum sim_notice_kind kind,
				    const struct sim_node *socket,
				    union ra_ip peer, uint32_t port,
				    const char *tag)
{
	return notice_of(kind, sim_port_address(socket->device),
			 ntohl(peer.v4.s_addr), port, tag);
}

static struct sim_link *post_notice(struct sim_node *socket,
				    const struct sim_notice *notice)
{
	struct sim_directory *directory = sim->network->directory;
	struct sim_link *link;
	uint32_t i = 0;

	while (i < SIM_MAX_NOTICES && directory->notices[i].number)
		i++;
	if (i == SIM_MAX_NOTICES)
		return sim_error(NULL, "too many sockets");
	link = sim_node_new(sizeof(*link),
			    notice->kind < SIM_CALLING ? SIM_OBJ_LISTENER :
							 SIM_OBJ_LINK,
			    socket);
	link->notice = &directory->notices[i];
	*link->notice = *notice;
	link->notice->number = ++sim->network->last_number | 1U << 31;
	if (i == directory->notices_used)
		directory->notices_used++;
	LIST_INSERT_HEAD(&sim->network->links, link, entry);
	return link;
}

static void withdraw(struct sim_link *link)
{
	link->notice->number = 0;
	sim_peer_put(link->peer);
	LIST_REMOVE(link, entry);
	sim_node_free(&link->node);
}

static struct sim_link *find_link(const struct sim_notice *wanted)
{
	struct sim_link *link;

	LIST_FOREACH (link, &sim->network->links, entry) {
		if (matches(link->notice, wanted))
			return link;
	}
	return NULL;
}

/* NULL while the other end does not answer. */
static const struct sim_directory *peer_directory(struct sim_link *link)
{
	uint32_t address = link->notice->peer_address;

	if (!link->peer)
		link->peer = sim_peer_get(address);
	return sim_peer_answers(link->peer, address) ? link->peer->directory :
						       NULL;
}

aclError sim_RaSocketInit(int position, struct ra_port where, void **handle)
{
	struct sim_node *socket;
	struct sim_nic *nic;
	aclError ret = handle ? sim_find_port_nic(where, position, &nic) :
				sim_null_in(RA_IN_INIT);

	if (ret)
		return ret;
	socket = sim_node_new(sizeof(*socket), SIM_OBJ_SOCKET, nic->session);
	/* Its release would close every socket at the address, HCCL's too. */
	if (nic->session->borrowed)
		sim_node_lend(socket);
	*handle = socket->handle;
	return 0;
}

/* The allow list goes with the socket; the rest must have been closed. */
aclError sim_RaSocketDeinit(void *handle)
{
	struct sim_node *socket = find_socket(handle);
	struct sim_link *link, *next;

	if (!socket)
		return RA_INVALID;
	for (link = LIST_FIRST(&sim->network->links); link; link = next) {
		next = LIST_NEXT(link, entry);
		if (link->node.parent == socket &&
		    link->notice->kind == SIM_ALLOWING)
			withdraw(link);
	}
	if (!sim_node_find_unused(SIM_OBJ_SOCKET, handle, NULL))
		return RA_INVALID;
	sim_node_free(socket);
	return 0;
}

static aclError change(struct sim_node *socket, struct sim_notice notice,
		       bool adding)
{
	struct sim_link *link = find_link(&notice);

	if (adding && link && notice.kind == SIM_LISTENING)
		return sim_error(RA_ADDRESS_IN_USE + RA_IN_SOCKET,
				 "port %u is in use", notice.port);
	if (adding)
		return post_notice(socket, &notice) ? 0 :
						      RA_FULL + RA_IN_SOCKET;
	if (!link)
		return sim_invalid(RA_IN_SOCKET, "there is no such entry");
	withdraw(link);
	return 0;
}

static aclError change_listeners(struct ra_listen *list, uint32_t count,
				 bool adding)
{
	aclError ret = is_batch(list, count) ? 0 : INVALID;
	struct sim_node *socket;

	for (uint32_t i = 0; !ret && i < count; i++) {
		socket = find_socket(list[i].socket);
		if (!socket)
			return INVALID;
		if (!list[i].port || list[i].port > UINT16_MAX)
			return sim_invalid(RA_IN_SOCKET, "give a fixed port");
		ret = change(socket,
			     own_notice(SIM_LISTENING, socket, (union ra_ip){0},
					list[i].port, ""),
			     adding);
	}
	return ret;
}

aclError sim_RaSocketListenStart(struct ra_listen *list, uint32_t count)
{
	return change_listeners(list, count, true);
}

aclError sim_RaSocketListenStop(struct ra_listen *list, uint32_t count)
{
	return change_listeners(list, count, false);
}

static aclError change_allowed(void *handle, struct ra_allow *list,
			       uint32_t count, bool adding)
{
	struct sim_node *socket = find_socket(handle);
	aclError ret = socket && is_batch(list, count) ? 0 : INVALID;

	for (uint32_t i = 0; !ret && i < count; i++)
		ret = change(socket,
			     own_notice(SIM_ALLOWING, socket, list[i].ip, 0,
					list[i].tag),
			     adding);
	return ret;
}

aclError sim_RaSocketWhiteListAdd(void *handle, struct ra_allow *list,
				  uint32_t count)
{
	return change_allowed(handle, list, count, true);
}

static aclError change_calls(struct ra_connect *list, uint32_t count,
			     bool adding)
{
	aclError ret = is_batch(list, count) ? 0 : INVALID;
	struct sim_node *socket;

	for (uint32_t i = 0; !ret && i < count; i++) {
		socket = find_socket(list[i].socket);
		if (!socket)
			return INVALID;
		if (!list[i].port || !memchr(list[i].tag, 0, RA_TAG_SIZE))
			return sim_invalid(RA_IN_SOCKET, "bad port or tag");
		ret = change(socket,
			     own_notice(SIM_CALLING, socket, list[i].ip,
					list[i].port, list[i].tag),
			     adding);
	}
	return ret;
}

aclError sim_RaSocketBatchConnect(struct ra_connect *list, uint32_t count)
{
	return change_calls(list, count, true);
}

aclError sim_RaSocketBatchAbort(struct ra_connect *list, uint32_t count)
{
	return change_calls(list, count, false);
}

static bool is_welcome(const struct sim_directory *server,
		       const struct sim_notice *call)
{
	struct sim_notice listening =
		notice_of(SIM_LISTENING, call->peer_address, 0, call->port, "");
	struct sim_notice allowing = notice_of(SIM_ALLOWING, call->peer_address,
					       call->address, 0, call->tag);

	return server && next_notice(server, &listening, NULL) &&
	       next_notice(server, &allowing, NULL);
}

static struct sim_link *poll_call(struct sim_node *socket,
				  const struct ra_connection *connection)
{
	struct sim_notice wanted = own_notice(
		SIM_CALLING, socket, connection->ip, 0, connection->tag);
	struct sim_link *link;

	LIST_FOREACH (link, &sim->network->links, entry) {
		if (!link->up && matches(link->notice, &wanted) &&
		    is_welcome(peer_directory(link), link->notice) &&
		    link->polls++ >= SIM_PENDING_POLLS)
			return link;
	}
	return NULL;
}

/* A connection that the device has taken, and that nobody has fetched. */
static struct sim_link *answer(struct sim_link *allowed)
{
	const struct sim_directory *client = peer_directory(allowed);
	const struct sim_notice *own = allowed->notice, *call = NULL;
	struct sim_notice calling = notice_of(SIM_CALLING, own->peer_address,
					      own->address, 0, own->tag);
	struct sim_notice answering = notice_of(SIM_ANSWERING, own->address,
						own->peer_address, 0, own->tag);

	while (client && (call = next_notice(client, &calling, call))) {
		answering.call = call->number;
		if (!is_welcome(sim->network->directory, call) ||
		    find_link(&answering))
			continue;
		if (allowed->polls++ < SIM_PENDING_POLLS)
			return NULL;
		allowed->polls = 0;
		allowed->up = true;
		return post_notice(allowed->node.parent, &answering);
	}
	return NULL;
}

/* A call that came while it was allowed has been taken, polled for or not. */
aclError sim_RaSocketWhiteListDel(void *handle, struct ra_allow *list,
				  uint32_t count)
{
	struct sim_node *socket = find_socket(handle);
	struct sim_notice wanted;
	struct sim_link *allowed;

	if (!socket || !is_batch(list, count))
		return INVALID;
	for (uint32_t i = 0; i < count; i++) {
		wanted = own_notice(SIM_ALLOWING, socket, list[i].ip, 0,
				    list[i].tag);
		allowed = find_link(&wanted);
		if (allowed && !allowed->up) {
			allowed->polls = SIM_PENDING_POLLS;
			answer(allowed);
		}
	}
	return change_allowed(handle, list, count, false);
}

static struct sim_link *poll_listener(struct sim_node *socket, const char *tag)
{
	struct sim_notice wanted =
		own_notice(SIM_ALLOWING, socket, (union ra_ip){0}, 0, tag);
	struct sim_link *link;

	LIST_FOREACH (link, &sim->network->links, entry) {
		if (matches(link->notice, &wanted) && answer(link))
			break;
	}
	wanted.kind = SIM_ANSWERING;
	LIST_FOREACH (link, &sim->network->links, entry) {
		if (!link->up && matches(link->notice, &wanted))
			return link;
	}
	return NULL;
}

/*
 * A server goes by the first entry's tag alone, and fills entries from the
 * front with whoever has called. Either end is given a connection only once.
 */
aclError sim_RaGetSockets(uint32_t role, struct ra_connection *list,
			  uint32_t count, uint32_t *up)
{
	struct ra_connection *found;
	struct sim_node *socket;
	struct sim_link *link;

	if (!is_batch(list, count))
		return INVALID;
	if (!up || role > RA_CLIENT)
		return sim_invalid(RA_IN_SOCKET, "NULL result, or a bad role");
	*up = 0;
	for (uint32_t i = 0; i < count; i++) {
		socket = find_socket(list[i].socket);
		if (!socket)
			return INVALID;
		list[i].status = RA_STATUS_NONE;
		link = role == RA_CLIENT ? poll_call(socket, &list[i]) :
					   poll_listener(socket, list->tag);
		if (!link)
			continue;
		link->up = true;
		found = &list[role == RA_CLIENT ? i : *up];
		found->ip.v4.s_addr = htonl(link->notice->peer_address);
		found->link = link->node.handle;
		found->status = RA_STATUS_UP;
		++*up;
	}
	return 0;
}

aclError sim_RaSocketBatchClose(struct ra_close *list, uint32_t count)
{
	struct sim_node *socket;
	struct sim_link *link;

	if (!is_batch(list, count))
		return INVALID;
	for (uint32_t i = 0; i < count; i++) {
		socket = find_socket(list[i].socket);
		link = socket ? sim_node_find(SIM_OBJ_LINK, list[i].link,
					      socket) :
				NULL;
		if (!link)
			return INVALID;
		/* On a card, all calls of the process would wait for 5 s. */
		if (!list->no_linger && !peer_directory(link))
			sim_report(true, "it lingers for a peer that has gone");
		withdraw(link);
	}
	return 0;
}

aclError sim_link_offer(const void *handle, const struct sim_device *device,
			uint32_t queue, uint32_t *address)
{
	struct sim_link *link = sim_node_find(SIM_OBJ_LINK, handle, NULL);

	if (!link)
		return INVALID;
	if (link->node.device != device || link->notice->queue)
		return sim_invalid(RA_IN_SOCKET,
				   "a connection serves one queue "
				   "pair of its own device");
	link->notice->queue = queue;
	*address = link->notice->peer_address;
	return 0;
}

uint32_t sim_link_offered(const void *handle)
{
	struct sim_link *link = sim_handle_find(SIM_OBJ_LINK, handle);
	const struct sim_directory *directory =
		link ? peer_directory(link) : NULL;
	const struct sim_notice *own, *other = NULL;
	struct sim_notice wanted;

	if (!directory)
		return 0;
	own = link->notice;
	wanted = notice_of(own->call ? SIM_CALLING : SIM_ANSWERING,
			   own->peer_address, own->address, 0, own->tag);
	while ((other = next_notice(directory, &wanted, other))) {
		if (own->call ? other->number == own->call :
				other->call == own->number)
			return other->queue;
	}
	return 0;
}
