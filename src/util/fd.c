/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/fd.h"
#include "util/system.h"
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

/* Held from making a socket to noting it, so that no fork comes between. */
static pthread_mutex_t sockets_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;
static bool *is_ours;
static size_t is_ours_len;
static unsigned int fork_count;

static void lock_sockets(void)
{
	pthread_mutex_lock(&sockets_lock);
}

static void unlock_sockets(void)
{
	pthread_mutex_unlock(&sockets_lock);
}

/* The numbers stay taken, so an inherited object cannot name a new file. */
static void drop_sockets_in_child(void)
{
	int saved_errno = errno, blank = -1;

	for (size_t fd = 0; fd < is_ours_len; fd++) {
		if (!is_ours[fd])
			continue;
		is_ours[fd] = false;
		close((int) fd);
		if (blank < 0)
			blank = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
		if (blank >= 0 && blank != (int) fd)
			dup3(blank, (int) fd, O_CLOEXEC);
	}
	fork_count++;
	errno = saved_errno;
	unlock_sockets();
}

static void install_handlers(void)
{
	pthread_atfork(lock_sockets, unlock_sockets, drop_sockets_in_child);
}

static int note_socket(int fd)
{
	size_t len = npu_align_up((size_t) fd + 1, 1024);
	bool *grown;

	if (fd < 0)
		return npu_errno();
	if (len > is_ours_len) {
		grown = realloc(is_ours, len);
		if (!grown) {
			close(fd);
			return -FI_ENOMEM;
		}
		memset(grown + is_ours_len, 0, len - is_ours_len);
		is_ours = grown;
		is_ours_len = len;
	}
	is_ours[fd] = true;
	return fd;
}

/* Not under the lock, as a log callback may fork. */
static int name_refusal(int fd, const char *call, atomic_int *logged)
{
	if (fd >= 0 || fd == -FI_EAGAIN)
		return fd;
	errno = -fd;
	return npu_syscall_error(call, logged);
}

int npu_socket(int family, int type)
{
	static atomic_int logged;
	int fd;

	pthread_once(&handlers_once, install_handlers);
	lock_sockets();
	fd = note_socket(
		socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	unlock_sockets();
	return name_refusal(fd, "socket", &logged);
}

int npu_accept(int listener)
{
	static atomic_int logged;
	int fd;

	lock_sockets();
	fd = note_socket(
		accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
	unlock_sockets();
	return name_refusal(fd, "accept4", &logged);
}

void npu_socket_close(int fd)
{
	if (fd < 0)
		return;
	lock_sockets();
	if ((size_t) fd < is_ours_len)
		is_ours[fd] = false;
	close(fd);
	unlock_sockets();
}

void npu_fd_close(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

unsigned int npu_fork_count(void)
{
	pthread_once(&handlers_once, install_handlers);
	return fork_count;
}
