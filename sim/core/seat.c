/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/seat.h"
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static socklen_t seat_name(int phy, unsigned int seat, struct sockaddr_un *name)
{
	*name = (struct sockaddr_un){.sun_family = AF_UNIX};
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1,
			"npu_sim-%u-%s-%u-%d-%u", geteuid(), sim->config.job,
			sim->config.server, phy, seat);
}

static aclError bind_free_seat(int sock, const struct sim_device *device)
{
	struct sockaddr_un name;
	socklen_t len;

	for (unsigned int seat = 0; seat < sim->config.max_processes; seat++) {
		len = seat_name(device->phy, seat, &name);
		if (!bind(sock, (struct sockaddr *) &name, len))
			return listen(sock, SOMAXCONN) ?
				       sim_refused("listen: %m") :
				       0;
		if (errno != EADDRINUSE)
			return sim_refused("bind: %m");
	}
	return sim_error(ACL_ERROR_RT_DEV_SETUP_ERROR,
			 "device %d has %u processes already", device->user,
			 sim->config.max_processes);
}

aclError sim_seat_take(struct sim_device *device)
{
	int sock = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	aclError ret;

	if (sock < 0)
		return sim_refused("socket: %m");
	ret = bind_free_seat(sock, device);
	if (ret)
		close(sock);
	else
		device->seat = sock;
	return ret;
}

void sim_seat_leave(struct sim_device *device)
{
	close(device->seat);
}

/* Connecting is enough to learn who listens, so nobody accepts. */
uint32_t sim_seat_holder(int phy, unsigned int seat)
{
	int sock =
		socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct ucred holder = {0};
	socklen_t size = sizeof(holder);
	struct sockaddr_un name;
	socklen_t len = seat_name(phy, seat, &name);

	if (sock < 0)
		return 0;
	if (!connect(sock, (struct sockaddr *) &name, len))
		getsockopt(sock, SOL_SOCKET, SO_PEERCRED, &holder, &size);
	close(sock);
	return holder.pid;
}
