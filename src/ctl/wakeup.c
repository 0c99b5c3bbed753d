/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/wakeup.h"
#include "ctl/ctl.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"
#include <poll.h>

/* A millisecond apart. After that, the next waker tries again. */
#define SEND_TRIES 20

int npu_wakeup_open(struct npu_ctl *ctl, struct npu_wakeup *wakeup)
{
	int ret = npu_random(&wakeup->id, sizeof(wakeup->id));

	wakeup->fd = -1;
	if (ret)
		return ret;
	npu_unix_name(&wakeup->name, ctl->options->socket_dir, NPU_UNIX_WAKEUP,
		      wakeup->id);
	wakeup->fd = npu_unix_bind(&wakeup->name, SOCK_DGRAM);
	return wakeup->fd < 0 ? wakeup->fd : 0;
}

void npu_wakeup_close(struct npu_wakeup *wakeup)
{
	npu_unix_unbind(&wakeup->name, wakeup->fd);
	wakeup->fd = -1;
}

static int send_byte(int sock, const struct npu_unix_name *name)
{
	return sendto(sock, "", 1, MSG_NOSIGNAL,
		      (const struct sockaddr *) &name->sun, name->len) < 0 ?
		       npu_errno() :
		       0;
}

static int try_send(struct npu_ctl *ctl, const struct npu_unix_name *name)
{
	int ret = send_byte(ctl->wakeup_sock, name), sock;

	if (ret != -FI_EAGAIN)
		return ret;
	/* The sleeper's queue is full, which is fine. Or wakeups that others
	 * have not read fill our buffer, and a new socket gets through. */
	sock = npu_socket(AF_UNIX, SOCK_DGRAM);
	ret = sock < 0 ? sock : send_byte(sock, name);
	npu_socket_close(sock);
	return ret;
}

int npu_wakeup_send(struct npu_ctl *ctl, uint64_t id)
{
	struct npu_unix_name name;
	int ret;

	npu_unix_name(&name, ctl->options->socket_dir, NPU_UNIX_WAKEUP, id);
	for (int tries = 1; npu_is_shortage(ret = try_send(ctl, &name));
	     tries++) {
		if (tries == SEND_TRIES) {
			NPU_WARN_ONCE(FI_LOG_EP_DATA,
				      "cannot wake a sleeping peer: %s\n",
				      fi_strerror(-ret));
			return ret;
		}
		poll(NULL, 0, 1);
	}
	return 0;
}

void npu_wakeup_drain(struct npu_wakeup *wakeup)
{
	char byte;

	while (recv(wakeup->fd, &byte, 1, 0) >= 0)
		;
}

void npu_sleepers_signal(struct npu_ctl *ctl, struct npu_sleepers *sleepers)
{
	uint64_t armed = atomic_load(&sleepers->armed), left = armed;

	for (unsigned int seat = 0; seat < NPU_EP_WAITERS; seat++) {
		if (armed & 1ULL << seat &&
		    !npu_wakeup_send(
			    ctl, atomic_load_explicit(&sleepers->wakeups[seat],
						      memory_order_relaxed)))
			left &= ~(1ULL << seat);
	}
	atomic_compare_exchange_strong(&sleepers->armed, &armed, left);
}
