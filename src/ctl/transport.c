/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/transport.h"
#include "util/fd.h"
#include <dirent.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#define NAME_PREFIX "fi_npu."
/* A younger file may be in the middle of being bound. */
#define SWEEP_AGE_SECONDS 10

/* A host that answers nothing for this long is gone. Its kernel answers for a
 * stopped process. */
#define SILENCE_MS	       4300
#define KEEPALIVE_IDLE_SECONDS 2
/* More than npu_tcp_is_silent causes. It ends connections that nobody watches.
 */
#define KEEPALIVE_PROBES 20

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

static int close_on_error(int sock, int failed)
{
	int err = npu_errno();

	if (!failed)
		return sock;
	npu_socket_close(sock);
	return err;
}

int npu_unix_connect(const struct npu_unix_name *name)
{
	int sock = npu_socket(AF_UNIX, SOCK_STREAM);

	if (sock < 0)
		return sock;
	return close_on_error(
		sock,
		connect(sock, (const struct sockaddr *) &name->sun, name->len));
}

/*
 * A killed process leaves its socket's file behind. A datagram socket tells
 * without troubling a live owner: that has another type, or notices nothing.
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

/* On any other, a socket that nobody here has bound may be another host's. */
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
	if (sock >= 0)
		sock = close_on_error(
			sock, bind(sock, (const struct sockaddr *) &name->sun,
				   name->len));
	if (sock < 0 || type != SOCK_STREAM || !listen(sock, SOMAXCONN))
		return sock;
	ret = npu_errno();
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

static void set_option(int sock, int level, int name, int value)
{
	setsockopt(sock, level, name, &value, sizeof(value));
}

void npu_tcp_configure(int sock)
{
	set_option(sock, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(sock, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(sock, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
	set_option(sock, IPPROTO_TCP, TCP_KEEPINTVL, 1);
	set_option(sock, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
}

static bool stays_on_one_address(int sock)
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

/* There is no network to be fair to, and BBR's pacing costs a fifth of the
 * bandwidth. Every kernel lets every user have Reno. */
bool npu_tcp_unpace_loopback(int sock)
{
	static const char reno[] = "reno";

	if (!stays_on_one_address(sock))
		return false;
	setsockopt(sock, IPPROTO_TCP, TCP_CONGESTION, reno, sizeof(reno));
	return true;
}

/* TCP_USER_TIMEOUT would also end a connection to a peer that is merely not
 * reading. */
bool npu_tcp_is_silent(int sock)
{
	struct tcp_info info;
	socklen_t len = sizeof(info);

	if (getsockopt(sock, IPPROTO_TCP, TCP_INFO, &info, &len))
		return false;
	/* This sends a probe now. At one a second, a little loss would pass for
	 * silence. */
	if (info.tcpi_probes)
		set_option(sock, IPPROTO_TCP, TCP_KEEPIDLE,
			   KEEPALIVE_IDLE_SECONDS);
	return (info.tcpi_retransmits > 2 || info.tcpi_probes > 2) &&
	       info.tcpi_last_ack_recv > SILENCE_MS;
}

int npu_tcp_listen(struct npu_addr *place)
{
	struct sockaddr_storage sa;
	socklen_t len = npu_addr_to_sockaddr(place, &sa);
	struct sockaddr *name = (struct sockaddr *) &sa;
	int sock = npu_socket(sa.ss_family, SOCK_STREAM);

	if (sock < 0)
		return sock;
	set_option(sock, SOL_SOCKET, SO_REUSEADDR, 1);
	sock = close_on_error(sock, bind(sock, name, len) ||
					    listen(sock, SOMAXCONN) ||
					    getsockname(sock, name, &len));
	if (sock >= 0)
		npu_addr_from_sockaddr(place, name);
	return sock;
}

int npu_tcp_connect(const struct npu_addr *addr)
{
	struct sockaddr_storage sa;
	socklen_t len = npu_addr_to_sockaddr(addr, &sa);
	int sock = npu_socket(sa.ss_family, SOCK_STREAM);

	if (sock < 0)
		return sock;
	npu_tcp_configure(sock);
	set_option(sock, IPPROTO_TCP, TCP_USER_TIMEOUT, SILENCE_MS);
	return close_on_error(sock,
			      connect(sock, (struct sockaddr *) &sa, len) &&
				      errno != EINPROGRESS);
}

/* A stopped peer's full window would count against that limit. */
void npu_tcp_keep(int sock)
{
	set_option(sock, IPPROTO_TCP, TCP_USER_TIMEOUT, 0);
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
