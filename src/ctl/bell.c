/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/bell.h"
#include "ctl/ctl.h"
#include "util/fd.h"
#include "util/system.h"

int npu_bell_open(struct npu_ctl *ctl, struct npu_bell *bell)
{
	int ret = npu_random(&bell->id, sizeof(bell->id));

	bell->fd = -1;
	if (ret)
		return ret;
	npu_unix_name(&bell->name, ctl->options->socket_dir, NPU_UNIX_BELL,
		      bell->id);
	bell->fd = npu_unix_bind(&bell->name, SOCK_DGRAM);
	return bell->fd < 0 ? bell->fd : 0;
}

void npu_bell_close(struct npu_bell *bell)
{
	npu_unix_unbind(&bell->name, bell->fd);
	bell->fd = -1;
}

static bool would_block(int sock, const struct npu_unix_name *name)
{
	return sendto(sock, "", 1, MSG_NOSIGNAL,
		      (const struct sockaddr *) &name->sun, name->len) < 0 &&
	       errno == EAGAIN;
}

void npu_bell_ring(struct npu_ctl *ctl, uint64_t id)
{
	struct npu_unix_name name;
	int sock;

	npu_unix_name(&name, ctl->options->socket_dir, NPU_UNIX_BELL, id);
	if (!would_block(ctl->ringer, &name))
		return;
	/* Either this bell is ringing already, or unheard ones fill our buffer.
	 */
	sock = npu_socket(AF_UNIX, SOCK_DGRAM);
	if (sock >= 0)
		would_block(sock, &name);
	npu_socket_close(sock);
}

void npu_bell_silence(struct npu_bell *bell)
{
	char byte;

	while (recv(bell->fd, &byte, 1, 0) >= 0)
		;
}

void npu_sleepers_ring(struct npu_ctl *ctl, struct npu_sleepers *sleepers)
{
	uint32_t armed = atomic_exchange(&sleepers->armed, 0);

	for (unsigned int seat = 0; seat < NPU_PORT_WAITERS; seat++) {
		if (armed & 1U << seat)
			npu_bell_ring(ctl, atomic_load_explicit(
						   &sleepers->bells[seat],
						   memory_order_relaxed));
	}
}
