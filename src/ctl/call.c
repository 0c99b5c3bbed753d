/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/call.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"
#include <poll.h>
#include <unistd.h>

#define PAUSE_MAX_SHIFT 8
/* Calls to stopped peers never end, and must not hold up others for good. */
#define STALL_MS 200
/* The kernel repeats a SYN after 1 s. Its later pauses would outgrow an outage,
 * so each round connects afresh. */
#define ROUND_MS 1500
#define CHECK_MS 200

bool npu_call_has_turn(struct npu_ctl *ctl)
{
	return ctl->calls < ctl->calls_at_once ||
	       !npu_ms_until(ctl->calls_stall_at);
}

static void count_call(struct npu_ctl *ctl, int change)
{
	ctl->calls += (size_t) change;
	ctl->calls_stall_at = npu_deadline(STALL_MS);
}

struct npu_call *npu_call_new(const struct npu_ctl_ep *from,
			      const struct npu_addr *to, unsigned int service,
			      enum npu_route routes)
{
	struct npu_call *call = calloc(1, sizeof(*call));

	if (!call)
		return NULL;
	call->ctl = from->ctl;
	count_call(call->ctl, 1);
	call->sock = call->ping = -1;
	call->routes = routes;
	if (!npu_addr_may_share_host(&from->addr, to))
		call->routes &= ~NPU_ROUTE_LOCAL;
	if (!to->port || !npu_ctl_ep_uses_network(from))
		call->routes &= ~NPU_ROUTE_NETWORK;
	call->request.wire.service = (uint16_t) service;
	call->request.wire.to = *to;
	call->request.wire.from = from->addr;
	call->request.wire.auth_key = from->auth_key;
	return call;
}

static int connect_by_name(const struct npu_ctl *ctl, enum npu_unix_kind kind,
			   uint64_t id, pid_t *pid)
{
	struct npu_unix_name name;
	int sock, ret;

	npu_unix_name(&name, ctl->options->socket_dir, kind, id);
	sock = npu_unix_connect(&name);
	if (sock < 0)
		return sock == -FI_ENOENT ? -FI_ECONNREFUSED : sock;
	/* Anyone can take an abstract name, so check before telling it
	 * anything. */
	ret = npu_unix_peer(sock, pid);
	if (!ret)
		return sock;
	npu_socket_close(sock);
	return ret;
}

static int connect_locally(struct npu_call *call)
{
	const struct npu_addr *to = &call->request.wire.to;
	struct npu_addr wildcard = {
		.version = to->version, .family = 4, .port = to->port};
	int sock;

	if (!npu_addr_is_well_known(to))
		return connect_by_name(call->ctl, NPU_UNIX_DOMAIN,
				       to->id >> NPU_SERIAL_BITS, &call->pid);
	sock = connect_by_name(call->ctl, NPU_UNIX_WELL_KNOWN, npu_addr_key(to),
			       &call->pid);
	if (sock == -FI_ECONNREFUSED && npu_ip_is_ours(to))
		sock = connect_by_name(call->ctl, NPU_UNIX_WELL_KNOWN,
				       npu_addr_key(&wildcard), &call->pid);
	return sock;
}

/* A stopped process with a full listen queue looks as silent as a lost host. So
 * once a round has gone unanswered, the next also pings the host. */
static void begin_round(struct npu_call *call)
{
	call->round_began = npu_now_ns();
	if (call->unanswered_since || call->silence.since)
		call->ping = npu_tcp_ping(&call->request.wire.to);
}

/* Returns whether the host has answered the ping. */
static bool end_round(struct npu_call *call)
{
	bool is_answered = npu_tcp_ping_is_answered(call->ping);

	npu_socket_close(call->ping);
	call->ping = -1;
	call->round_began = 0;
	return is_answered;
}

static bool round_is_over(const struct npu_call *call)
{
	return npu_now_ns() - call->round_began >= ROUND_MS * NPU_MS;
}

static int connect_over_network(struct npu_call *call)
{
	int sock;

	call->routes = NPU_ROUTE_NETWORK;
	call->next_check = npu_deadline(CHECK_MS);
	begin_round(call);
	sock = npu_tcp_connect(&call->request.wire.to);
	if (sock >= 0)
		npu_tcp_configure(sock, call->ctl->options->timeout);
	return sock;
}

static int dial(struct npu_call *call)
{
	int sock = -FI_EHOSTUNREACH;

	if (npu_ms_until(call->not_before))
		return -FI_EAGAIN;
	call->local = call->routes & NPU_ROUTE_LOCAL;
	if (call->local) {
		sock = connect_locally(call);
		if (sock == -FI_ECONNREFUSED || sock == -FI_EACCES)
			call->local = false;
	}
	if (!call->local && call->routes & NPU_ROUTE_NETWORK)
		sock = connect_over_network(call);
	if (sock < 0)
		return sock;
	call->sock = sock;
	return 0;
}

static void hang_up(struct npu_call *call)
{
	end_round(call);
	npu_silence_end(&call->silence, call->sock);
	npu_socket_close(call->sock);
	call->sock = -1;
	npu_message_release(&call->reply);
	call->request.done = 0;
	call->reply.done = 0;
}

static int reply_status(const struct npu_call *call)
{
	const struct npu_addr *to = &call->request.wire.to;
	int64_t status = call->reply.wire.status;

	/* If the peer has gone, TCP may take its port and connect to itself. */
	if (!status && to->id && call->reply.wire.from.id != to->id)
		return -FI_ECONNREFUSED;
	/* -FI_EAGAIN would pass for "no reply yet". */
	return status > 0 || status < -4095 || status == -FI_EAGAIN ?
		       -EPROTO :
		       (int) status;
}

bool npu_call_may_repeat(int err, unsigned int *hang_ups)
{
	if (err != -FI_ECONNRESET || *hang_ups == NPU_CALL_REDIALS)
		return err == -ETOOMANYREFS;
	++*hang_ups;
	return true;
}

void npu_call_pause(struct npu_call *call, unsigned int setbacks)
{
	call->not_before =
		npu_deadline((1 << npu_min(setbacks, PAUSE_MAX_SHIFT)) - 1);
}

static int redial(struct npu_call *call)
{
	hang_up(call);
	npu_call_pause(call, call->setbacks++);
	return -FI_EAGAIN;
}

static int give_up(const struct npu_call *call, int err)
{
	NPU_WARN(FI_LOG_EP_CTRL,
		 "%s is lost: its host has been silent for %zu s (see "
		 "FI_NPU_TIMEOUT)\n",
		 npu_addr_text(&call->request.wire.to).str,
		 call->ctl->options->timeout);
	return err;
}

/* The peer has seen nothing of the request, so any call may be repeated. */
static int connect_again(struct npu_call *call, int err)
{
	const struct npu_addr *to = &call->request.wire.to;
	size_t timeout = call->ctl->options->timeout;
	uint64_t began = call->round_began;

	if (end_round(call) && err == -FI_ETIMEDOUT) {
		NPU_WARN_ONCE(FI_LOG_EP_CTRL,
			      "waiting for %s, whose host answers: the process "
			      "is stopped, or a firewall drops that port\n",
			      npu_addr_text(to).str);
		call->unanswered_since = npu_now_ns();
	} else if (!call->unanswered_since) {
		NPU_WARN_ONCE(
			FI_LOG_EP_CTRL,
			"cannot connect to %s yet: %s; trying for %zu s\n",
			npu_addr_text(to).str, fi_strerror(-err), timeout);
		call->unanswered_since = began;
	} else if (began > call->unanswered_since + timeout * 1000 * NPU_MS) {
		return give_up(call, err);
	}
	return redial(call);
}

/* The host may still be pinged, as a full listen queue can drop the end of a
 * handshake that looks complete from here. */
static int await_reply(struct npu_call *call)
{
	call->unanswered_since = 0;
	if (npu_ms_until(call->next_check))
		return -FI_EAGAIN;
	call->next_check = npu_deadline(CHECK_MS);
	if (npu_tcp_ping_is_answered(call->ping))
		npu_silence_restart(&call->silence);
	if (npu_silence_is_final(&call->silence, call->sock,
				 call->ctl->options->timeout))
		return give_up(call, -FI_ETIMEDOUT);
	if (call->ping < 0 || round_is_over(call)) {
		end_round(call);
		begin_round(call);
	}
	return -FI_EAGAIN;
}

/* Takes the result of a step over the network, and returns the call's. */
static int outlast_outage(struct npu_call *call, int ret)
{
	if (call->request.done)
		return ret == -FI_EAGAIN ? await_reply(call) : ret;
	if (ret == -FI_EAGAIN && round_is_over(call))
		ret = -FI_ETIMEDOUT;
	return npu_is_outage(ret) ? connect_again(call, ret) : ret;
}

static int exchange(struct npu_call *call)
{
	int ret = npu_message_send(&call->request, call->sock);

	/* A refusal may have come before we had said everything. */
	if (!ret || ret == -EPIPE)
		ret = npu_message_recv(&call->reply, call->sock);
	return ret ? ret : reply_status(call);
}

static int step(struct npu_call *call)
{
	int ret = call->sock < 0 ? dial(call) : 0;

	if (!ret)
		ret = exchange(call);
	if (call->round_began)
		ret = outlast_outage(call, ret);
	if (call->once || !npu_call_may_repeat(ret, &call->hang_ups))
		return ret;
	return redial(call);
}

int npu_call_poll(struct npu_call *call, int timeout_ms)
{
	uint64_t deadline = npu_deadline(timeout_ms);
	struct pollfd ready;
	int ret, left;
	bool sent;

	while ((ret = step(call)) == -FI_EAGAIN &&
	       (left = npu_ms_until(deadline))) {
		sent = call->request.done == sizeof(call->request.wire);
		ready = (struct pollfd){.fd = call->sock,
					.events = sent ? POLLIN : POLLOUT};
		/* No event tells when a Unix socket will take a connection or
		 * descriptors. */
		if (call->sock < 0 || (call->local && !sent))
			poll(NULL, 0, 1);
		else
			poll(&ready, 1,
			     left < 0 ? CHECK_MS : npu_min(left, CHECK_MS));
	}
	return ret;
}

int npu_call_wait(struct npu_call *call, int timeout_ms)
{
	int ret = npu_call_poll(call, timeout_ms);

	return ret == -FI_EAGAIN ? -FI_ETIMEDOUT : ret;
}

int npu_call_take_sock(struct npu_call *call)
{
	int sock = call->sock;

	end_round(call);
	npu_silence_end(&call->silence, sock);
	call->sock = -1;
	return sock;
}

void npu_call_free(struct npu_call *call)
{
	if (!call)
		return;
	hang_up(call);
	count_call(call->ctl, -1);
	free(call);
}

void npu_call_end(struct npu_call **call)
{
	npu_call_free(*call);
	*call = NULL;
}

int npu_call_identity(struct npu_call *call, int timeout_ms,
		      struct npu_addr *found)
{
	const struct npu_addr *from = &call->reply.wire.from;
	int ret = npu_call_poll(call, timeout_ms);

	if (!ret)
		ret = npu_addr_is_well_known(from) ? -EPROTO :
						     npu_addr_check(from);
	if (!ret)
		*found = *from;
	return ret;
}
