/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Listening sockets, and the endpoints behind them. A domain's endpoints share
 * their listeners, unless one asks for an address of its own. */
#ifndef NPU_CTL_LISTEN_H
#define NPU_CTL_LISTEN_H

#include "ctl/ctl.h"

struct npu_listener {
	struct npu_list entry;
	int sock;
	bool local; /* a Unix socket */
	unsigned int users;
	struct npu_unix_name name;
	/* TCP only. */
	struct npu_addr place;
	bool is_reserved; /* it does not listen, but keeps the port */
	/* For a well-known address: a Unix listener that is named after it. */
	struct npu_listener *well_known;
};

/* All of these need the service thread's lock. */
int npu_listen_to(struct npu_ctl *ctl, int fd);
struct npu_listener *npu_listener_find(struct npu_ctl *ctl, int fd);
/* The endpoint that a call on that listening socket is for, or NULL. */
struct npu_ctl_ep *npu_ctl_ep_find(struct npu_ctl *ctl, int listener,
				   const struct npu_addr *to);

/* serve.c: callers are connections whose request has not arrived yet. */
void npu_callers_accept(struct npu_ctl *ctl, int listener, bool local);
void npu_callers_read(struct npu_ctl *ctl, int sock);
/* Drops those whose deadline is not after the time. */
void npu_callers_expire(struct npu_ctl *ctl, uint64_t time);

#endif /* NPU_CTL_LISTEN_H */
