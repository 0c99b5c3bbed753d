/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/named.h"
#include "ctl/message.h"
#include "ctl/transport.h"
#include "util/fd.h"
#include "util/hash.h"
#include "util/memfd.h"
#include "util/system.h"
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define OPEN_TIMEOUT_MS 10000

/* A forked child loses what npu_socket has made, so fd takes the place of such
 * a socket. */
static int keep_from_children(int fd)
{
	int kept = npu_socket(AF_UNIX, SOCK_STREAM), ret = kept;

	if (kept >= 0 && dup3(fd, kept, O_CLOEXEC) < 0) {
		ret = NPU_SYSCALL_ERROR("dup3");
		npu_socket_close(kept);
	}
	close(fd);
	return ret;
}

int npu_named_reopen(const struct npu_named *named)
{
	char path[32];
	int fd;

	snprintf(path, sizeof(path), "/proc/self/fd/%d",
		 named->fds[NPU_NAMED_FILE]);
	fd = open(path, O_RDWR | O_CLOEXEC);
	return fd < 0 ? NPU_SYSCALL_ERROR("open of /proc/self/fd") :
			keep_from_children(fd);
}

static void close_fds(struct npu_named *named)
{
	for (size_t i = 0; i < NPU_NAMED_FDS; i++) {
		npu_socket_close(named->fds[i]);
		named->fds[i] = -1;
	}
}

/* The name comes with each descriptor, as the socket has only its hash. */
static int receive_fd(const char *name, int sock, uint64_t deadline)
{
	struct pollfd readable = {.fd = sock, .events = POLLIN};
	struct npu_message message = {.fd_count = 0};
	int ret;

	while ((ret = npu_message_recv(&message, sock)) == -FI_EAGAIN &&
	       npu_ms_until(deadline))
		poll(&readable, 1, npu_ms_until(deadline));
	if (!ret &&
	    (message.fd_count != 1 ||
	     strncmp((char *) message.wire.body, name, NPU_MESSAGE_BODY) != 0))
		ret = -EPROTO;
	if (!ret)
		return keep_from_children(message.fds[0]);
	npu_message_release(&message);
	return ret;
}

static int join(struct npu_named *named, const struct npu_unix_name *place,
		uint64_t deadline)
{
	int sock = npu_unix_connect(place), ret;
	pid_t pid;

	if (sock < 0)
		return sock;
	ret = npu_unix_peer(sock, &pid);
	for (size_t i = 0; i < NPU_NAMED_FDS && ret >= 0; i++)
		ret = named->fds[i] = receive_fd(named->name, sock, deadline);
	npu_socket_close(sock);
	return ret < 0 ? ret : 0;
}

static int create(struct npu_named *named, const struct npu_unix_name *place,
		  size_t size)
{
	int fd = npu_unix_bind(place, SOCK_STREAM);

	if (fd < 0)
		return fd;
	named->fds[NPU_NAMED_LISTENER] = fd;
	fd = npu_memfd_create("fi_npu-named", size);
	if (fd < 0)
		return fd;
	named->fds[NPU_NAMED_FILE] = fd;
	fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (fd < 0)
		return NPU_SYSCALL_ERROR("eventfd");
	named->fds[NPU_NAMED_BELL] = fd;
	return 1;
}

/* Another process has bound the name first, or the holder that was to answer
 * has gone. */
static bool has_lost_race(int err)
{
	return err == -FI_EADDRINUSE || err == -FI_ECONNRESET ||
	       err == -FI_EAGAIN;
}

static int find(struct npu_named *named, size_t size)
{
	uint64_t id = npu_hash_bytes(named->name, strlen(named->name));
	uint64_t deadline = npu_deadline(OPEN_TIMEOUT_MS);
	struct npu_unix_name place;
	unsigned int tries = 0;
	int ret;

	npu_unix_name(&place, "", NPU_UNIX_WELL_KNOWN,
		      npu_hash_mix(id + geteuid()));
	do {
		ret = join(named, &place, deadline);
		if (ret == -FI_ECONNREFUSED)
			ret = size ? create(named, &place, size) : -FI_ENOENT;
		if (!has_lost_race(ret))
			return ret;
		close_fds(named);
		npu_backoff(&tries);
	} while (npu_ms_until(deadline));
	return -FI_ETIMEDOUT;
}

/* Nobody reads the bell, so each ring is an edge for every holder. */
static int watch(struct npu_named *named)
{
	struct epoll_event event = {.events = EPOLLIN | EPOLLET};

	named->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (named->epoll < 0)
		return NPU_SYSCALL_ERROR("epoll_create1");
	for (uint32_t i = NPU_NAMED_LISTENER; i <= NPU_NAMED_BELL; i++) {
		event.data.u32 = i;
		if (epoll_ctl(named->epoll, EPOLL_CTL_ADD, named->fds[i],
			      &event))
			return NPU_SYSCALL_ERROR("epoll_ctl");
	}
	return 0;
}

int npu_named_open(struct npu_named *named, const char *name, size_t size)
{
	int created, ret;

	*named = (struct npu_named){.fds = {-1, -1, -1}, .epoll = -1};
	snprintf(named->name, sizeof(named->name), "%s", name);
	created = find(named, size);
	ret = created < 0 ? created : watch(named);
	if (ret)
		npu_named_close(named);
	return ret ? ret : created;
}

void npu_named_close(struct npu_named *named)
{
	npu_fd_close(&named->epoll);
	close_fds(named);
}

/* A new socket has room for all of it. If a send fails, the other end sees the
 * close and asks again. */
static void answer(const struct npu_named *named, int sock)
{
	struct npu_message message;
	pid_t pid;
	int ret = npu_unix_peer(sock, &pid);

	for (size_t i = 0; i < NPU_NAMED_FDS && !ret; i++) {
		memset(&message, 0, sizeof(message));
		npu_message_put(&message, &named->name);
		npu_message_add_fd(&message, named->fds[i]);
		ret = npu_message_send(&message, sock);
	}
	npu_socket_close(sock);
}

void npu_named_wait(struct npu_named *named, int timeout_ms)
{
	struct epoll_event event;
	int sock;

	if (epoll_wait(named->epoll, &event, 1, timeout_ms) != 1 ||
	    event.data.u32 != NPU_NAMED_LISTENER)
		return;
	while ((sock = npu_accept(named->fds[NPU_NAMED_LISTENER])) >= 0)
		answer(named, sock);
}

void npu_named_ring(struct npu_named *named)
{
	eventfd_write(named->fds[NPU_NAMED_BELL], 1);
}
