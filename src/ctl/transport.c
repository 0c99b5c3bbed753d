/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/transport.h"
#include "util/fd.h"
#include "util/system.h"
#include <dirent.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#define NAME_PREFIX "fi_npu."
/* A younger file may be in the middle of being bound. */
#define SWEEP_AGE_SECONDS 10

/* The kernel lowers it to net.core.somaxconn. */
#define BACKLOG UINT16_MAX

void npu_unix_name(struct npu_unix_name *name, const char *dir,
		   enum npu_unix_kind kind, uint64_t id)
{
	bool abstract = !*dir;
	int len;

	*name = (struct npu_unix_name){.sun.sun_family = AF_UNIX};
	len = snprintf(name->sun.sun_path + abstract,
		       sizeof(name->sun.sun_path) - 1,
		       "%s%s" NAME_PREFIX "%c%016" PRIx64, dir,
		       abstract ? "" : "/", kind, id);
	name->len = (socklen_t) (offsetof(struct sockaddr_un, sun_path) + 1 +
				 (size_t) len);
}

static int close_and_fail(int sock, int err)
{
	npu_socket_close(sock);
	return err;
}

static int connect_to(const struct sockaddr *name, socklen_t len)
{
	int sock = npu_socket(name->sa_family, SOCK_STREAM);

	if (sock < 0 || !connect(sock, name, len) || errno == EINPROGRESS)
		return sock;
	return close_and_fail(sock, NPU_SYSCALL_REFUSAL("connect"));
}

int npu_unix_connect(const struct npu_unix_name *name)
{
	return connect_to((const struct sockaddr *) &name->sun, name->len);
}

/*
 * A killed process leaves its socket's file behind. Connecting a datagram
 * socket to it is refused only in that case, and a live owner notices nothing.
 */
static void remove_if_stale(const struct npu_unix_name *name)
{
	int sock = npu_socket(AF_UNIX, SOCK_DGRAM);

	if (sock >= 0 &&
	    connect(sock, (const struct sockaddr *) &name->sun, name->len) &&
	    errno == ECONNREFUSED)
		unlink(name->sun.sun_path);
	npu_socket_close(sock);
}

/* On a shared one, a socket that nobody here has bound may be another
 * host's. */
static bool is_local_file_system(int fd)
{
	struct statfs fs;

	return !fstatfs(fd, &fs) &&
	       (fs.f_type == TMPFS_MAGIC || fs.f_type == EXT4_SUPER_MAGIC ||
		fs.f_type == XFS_SUPER_MAGIC ||
		fs.f_type == BTRFS_SUPER_MAGIC ||
		fs.f_type == OVERLAYFS_SUPER_MAGIC);
}

static void sweep_file(const char *dir, const char *file)
{
	const size_t prefix = strlen(NAME_PREFIX);
	struct npu_unix_name name;
	struct stat status;

	if (strncmp(file, NAME_PREFIX, prefix) != 0 || !file[prefix])
		return;
	npu_unix_name(&name, dir, file[prefix],
		      strtoull(file + prefix + 1, NULL, 16));
	if (!lstat(name.sun.sun_path, &status) && S_ISSOCK(status.st_mode) &&
	    status.st_mtime + SWEEP_AGE_SECONDS < time(NULL))
		remove_if_stale(&name);
}

void npu_unix_sweep(const char *dir)
{
	DIR *files = opendir(dir);
	struct dirent *file;

	if (!files)
		return;
	if (is_local_file_system(dirfd(files))) {
		while ((file = readdir(files)))
			sweep_file(dir, file->d_name);
	}
	closedir(files);
}

int npu_unix_bind(const struct npu_unix_name *name, int type)
{
	int sock, ret;

	if (name->sun.sun_path[0])
		remove_if_stale(name);
	sock = npu_socket(AF_UNIX, type);
	if (sock >= 0 &&
	    bind(sock, (const struct sockaddr *) &name->sun, name->len))
		return close_and_fail(sock, NPU_SYSCALL_REFUSAL("bind"));
	if (sock < 0 || type != SOCK_STREAM || !listen(sock, BACKLOG))
		return sock;
	ret = NPU_SYSCALL_ERROR("listen");
	npu_unix_unbind(name, sock);
	return ret;
}

void npu_unix_unbind(const struct npu_unix_name *name, int sock)
{
	if (sock >= 0 && name->sun.sun_path[0])
		unlink(name->sun.sun_path);
	npu_socket_close(sock);
}

int npu_unix_peer(int sock, pid_t *pid)
{
	struct ucred cred;
	socklen_t len = sizeof(cred);

	if (getsockopt(sock, SOL_SOCKET, SO_PEERCRED, &cred, &len))
		return npu_errno();
	*pid = cred.pid;
	return cred.uid == geteuid() ? 0 : -FI_EACCES;
}

void npu_tcp_set(int sock, int option, int value)
{
	setsockopt(sock, IPPROTO_TCP, option, &value, sizeof(value));
}

bool npu_tcp_is_loopback(int sock)
{
	struct sockaddr_storage name = {0};
	struct sockaddr *sa = (struct sockaddr *) &name;
	socklen_t len = sizeof(name);
	struct npu_addr near, far;

	return !getsockname(sock, sa, &len) &&
	       !npu_addr_from_sockaddr(&near, sa) &&
	       !getpeername(sock, sa, &len) &&
	       !npu_addr_from_sockaddr(&far, sa) &&
	       !memcmp(near.ip, far.ip, sizeof(near.ip));
}

int npu_tcp_bind(struct npu_addr *place, bool listens)
{
	struct sockaddr_storage sa;
	socklen_t len = npu_addr_to_sockaddr(place, &sa);
	struct sockaddr *name = (struct sockaddr *) &sa;
	int sock = npu_socket(sa.ss_family, SOCK_STREAM), reuse = listens;

	if (sock < 0)
		return sock;
	/* Only for listeners: two other sockets could then share a port. */
	setsockopt(sock, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof(reuse));
	if (bind(sock, name, len) || (listens && listen(sock, BACKLOG)) ||
	    getsockname(sock, name, &len))
		return close_and_fail(
			sock,
			NPU_SYSCALL_REFUSAL("bind, listen or getsockname"));
	npu_addr_from_sockaddr(place, name);
	return sock;
}

int npu_tcp_connect(const struct npu_addr *addr)
{
	struct sockaddr_storage sa;
	socklen_t len = npu_addr_to_sockaddr(addr, &sa);

	return connect_to((struct sockaddr *) &sa, len);
}

int npu_tcp_ping(const struct npu_addr *host)
{
	struct npu_addr nobody = *host;

	nobody.port = 0;
	return npu_tcp_connect(&nobody);
}

bool npu_tcp_ping_is_answered(int sock)
{
	socklen_t len = sizeof(int);
	int err;

	return sock >= 0 &&
	       !getsockopt(sock, SOL_SOCKET, SO_ERROR, &err, &len) &&
	       err == ECONNREFUSED;
}

bool npu_ip_is_ours(const struct npu_addr *addr)
{
	struct npu_addr any_port = *addr;
	struct sockaddr_storage sa;
	socklen_t len;
	bool ours;
	int sock;

	if (npu_addr_is_loopback(addr))
		return true;
	any_port.port = 0;
	len = npu_addr_to_sockaddr(&any_port, &sa);
	sock = npu_socket(sa.ss_family, SOCK_DGRAM);
	ours = sock >= 0 && !bind(sock, (struct sockaddr *) &sa, len);
	npu_socket_close(sock);
	return ours;
}
