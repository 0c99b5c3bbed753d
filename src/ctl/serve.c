/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/listen.h"
#include "ctl/silence.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

/* These bound what silent connections cost. A real caller calls again. */
#define CALLERS_MAX	  32
#define CALLER_TIMEOUT_MS 5000
#define ACCEPTS_AT_ONCE	  16

struct caller {
	struct npu_list entry;
	int sock;
	int listener;
	bool local;
	uint64_t deadline;
	struct npu_message in;
};

static void drop(struct npu_ctl *ctl, struct caller *caller, bool keep_sock)
{
	npu_ctl_assert_locked(ctl);
	epoll_ctl(ctl->epoll, EPOLL_CTL_DEL, caller->sock, NULL);
	if (!keep_sock)
		npu_socket_close(caller->sock);
	npu_message_release(&caller->in);
	npu_list_remove(&caller->entry);
	ctl->caller_count--;
	free(caller);
}

/* In constant time, so that the time does not tell how much was right. */
static bool secrets_equal(const void *a, const void *b, size_t len)
{
	const volatile uint8_t *x = a, *y = b;
	uint8_t difference = 0;

	while (len--)
		difference |= *x++ ^ *y++;
	return !difference;
}

static int authenticate(const struct npu_ctl_request *request)
{
	const struct npu_message_wire *in = &request->in->wire;
	const struct npu_ctl_ep *ep = request->ep;

	if (!secrets_equal(&in->auth_key, &ep->auth_key, sizeof(in->auth_key)))
		return -FI_EACCES;
	if (npu_addr_is_well_known(&in->to))
		return in->service == NPU_SERVICE_IDENTIFY &&
				       (request->local || ep->auth_key.size) ?
			       0 :
			       -FI_EACCES;
	if (!secrets_equal(in->to.cookie, ep->addr.cookie,
			   sizeof(in->to.cookie)))
		return -FI_EACCES;
	return npu_addr_is_well_known(&in->from) ? -FI_EINVAL :
						   npu_addr_check(&in->from);
}

static int answer(struct npu_ctl *ctl, struct caller *caller,
		  struct npu_ctl_request *request)
{
	unsigned int service = caller->in.wire.service;
	int ret;

	request->ep =
		npu_ctl_ep_find(ctl, caller->listener, &caller->in.wire.to);
	/* Another endpoint of the domain may listen on the network. */
	if (!request->ep ||
	    (!caller->local && !npu_ctl_ep_uses_network(request->ep)))
		return -FI_ECONNREFUSED;
	ret = caller->local ? npu_unix_peer(caller->sock, &request->pid) : 0;
	if (!ret)
		ret = authenticate(request);
	if (ret) {
		NPU_WARN_ONCE(FI_LOG_EP_CTRL,
			      "refused a caller that is another user's, or "
			      "lacks the cookie or the auth_key\n");
		return ret;
	}
	request->out.wire.from = request->ep->addr;
	if (service == NPU_SERVICE_IDENTIFY)
		return 0;
	if (service >= NPU_SERVICE_COUNT || !ctl->services[service].handler)
		return -FI_EOPNOTSUPP;
	return ctl->services[service].handler(ctl->services[service].context,
					      request);
}

/*
 * A reply fits any new socket's buffer. But the kernel passes no descriptors
 * while our user has more in flight than this process may open. Then, or if we
 * hang up, the caller calls again.
 */
static void reply(int sock, struct npu_message *out, int status)
{
	int ret;

	out->wire.status = status;
	if (status)
		out->fd_count = 0;
	ret = npu_message_send(out, sock);
	if (ret == -FI_EAGAIN && out->fd_count && !out->done) {
		out->wire.status = -ETOOMANYREFS;
		out->fd_count = 0;
		ret = npu_message_send(out, sock);
	}
	if (ret)
		shutdown(sock, SHUT_RDWR);
}

static void read_request(struct npu_ctl *ctl, struct caller *caller)
{
	struct npu_ctl_request request = {.in = &caller->in,
					  .local = caller->local,
					  .sock = caller->sock};
	int ret = npu_message_recv(&caller->in, caller->sock);

	if (ret == -FI_EAGAIN)
		return;
	if (!ret)
		ret = answer(ctl, caller, &request);
	if (ret != -EPROTO && ret != -FI_ECONNRESET)
		reply(caller->sock, &request.out, ret);
	drop(ctl, caller, request.keep_sock);
}

static void admit(struct npu_ctl *ctl, int sock, int listener, bool local)
{
	struct caller *caller = calloc(1, sizeof(*caller));
	int ret = caller ? npu_listen_to(ctl, sock) : -FI_ENOMEM;

	if (ret) {
		reply(sock, &(struct npu_message){0}, ret);
		npu_socket_close(sock);
		free(caller);
		return;
	}
	if (!local)
		npu_tcp_configure(sock, ctl->options->timeout);
	caller->sock = sock;
	caller->listener = listener;
	caller->local = local;
	caller->deadline = npu_deadline(CALLER_TIMEOUT_MS);
	npu_list_append(&ctl->callers, &caller->entry);
	ctl->caller_count++;
	read_request(ctl, caller);
}

static void drop_oldest(struct npu_ctl *ctl)
{
	drop(ctl, npu_list_pop(&ctl->callers, struct caller, entry), false);
}

/* Otherwise the caller would wait for ever, and this thread would spin. */
static void refuse_for_lack_of_descriptors(struct npu_ctl *ctl, int listener,
					   bool local)
{
	int sock;

	npu_fd_close(&ctl->spare);
	sock = npu_accept(listener);
	ctl->spare = eventfd(0, EFD_CLOEXEC);
	if (sock >= 0 && ctl->spare >= 0) {
		admit(ctl, sock, listener, local);
		return;
	}
	NPU_WARN_ONCE(
		FI_LOG_EP_CTRL,
		"refusing peers: out of file descriptors (see ulimit -n)\n");
	if (sock >= 0)
		reply(sock, &(struct npu_message){0}, -FI_EMFILE);
	else if (sock != -FI_EAGAIN)
		poll(NULL, 0, 1);
	npu_socket_close(sock);
	if (ctl->spare < 0)
		ctl->spare = eventfd(0, EFD_CLOEXEC);
}

void npu_callers_accept(struct npu_ctl *ctl, int listener, bool local)
{
	int sock;

	for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
		sock = npu_accept(listener);
		if (sock < 0)
			break;
		admit(ctl, sock, listener, local);
		if (ctl->caller_count > CALLERS_MAX)
			drop_oldest(ctl);
	}
	if (sock != -FI_EMFILE && sock != -ENFILE)
		return;
	if (ctl->caller_count)
		drop_oldest(ctl);
	else
		refuse_for_lack_of_descriptors(ctl, listener, local);
}

void npu_callers_read(struct npu_ctl *ctl, int sock)
{
	struct caller *caller;

	npu_list_foreach (caller, &ctl->callers, entry) {
		if (caller->sock == sock) {
			read_request(ctl, caller);
			return;
		}
	}
}

void npu_callers_expire(struct npu_ctl *ctl, uint64_t time)
{
	while (ctl->caller_count &&
	       npu_list_first(&ctl->callers, struct caller, entry)->deadline <=
		       time)
		drop_oldest(ctl);
}
