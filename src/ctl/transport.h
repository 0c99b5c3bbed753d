/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Unix and TCP sockets as this layer names and configures them. */
#ifndef NPU_CTL_TRANSPORT_H
#define NPU_CTL_TRANSPORT_H

#include "ctl/addr.h"
#include <sys/un.h>

/* Letters that keep the kinds of Unix socket apart. */
enum npu_unix_kind {
	NPU_UNIX_DOMAIN = 'd',
	NPU_UNIX_WELL_KNOWN = 'w',
	NPU_UNIX_WAKEUP = 'b',
};

struct npu_unix_name {
	struct sockaddr_un sun;
	socklen_t len;
};

/* Whether a call failed for lack of something that may be there later. */
static inline bool npu_is_shortage(int err)
{
	return err == -FI_ENOMEM || err == -ENOBUFS || err == -FI_EMFILE ||
	       err == -ENFILE || err == -FI_ENOSPC;
}

/* Whether a connection failed for a reason that may be a network outage. */
static inline bool npu_is_outage(int err)
{
	return err == -FI_ETIMEDOUT || err == -FI_EHOSTUNREACH ||
	       err == -FI_ENETUNREACH || err == -FI_EHOSTDOWN ||
	       err == -FI_ENETDOWN || err == -FI_EADDRNOTAVAIL;
}

/* Abstract, unless dir names a directory. */
void npu_unix_name(struct npu_unix_name *name, const char *dir,
		   enum npu_unix_kind kind, uint64_t id);
/* Returns the bound socket. */
int npu_unix_bind(const struct npu_unix_name *name, int type);
void npu_unix_unbind(const struct npu_unix_name *name, int sock);
/* Removes the sockets that processes left in dir when they were killed. */
void npu_unix_sweep(const char *dir);
int npu_unix_connect(const struct npu_unix_name *name);
/* -FI_EACCES if another user is at the other end. */
int npu_unix_peer(int sock, pid_t *pid);

/* Returns the socket, and fills in a port of 0. A socket that does not listen
 * only keeps the port from others. */
int npu_tcp_bind(struct npu_addr *place, bool listens);
/* Returns a socket whose connection is under way. */
int npu_tcp_connect(const struct npu_addr *addr);
/*
 * Asks a host's kernel for a sign of life, by connecting to port 0, where
 * nothing can listen. Returns the socket.
 */
int npu_tcp_ping(const struct npu_addr *host);
/* True only once. sock may be an error. */
bool npu_tcp_ping_is_answered(int sock);
void npu_tcp_set(int sock, int option, int value);
/* Whether both ends of the connection have the same IP address. */
bool npu_tcp_is_loopback(int sock);
bool npu_ip_is_ours(const struct npu_addr *addr);

#endif /* NPU_CTL_TRANSPORT_H */
