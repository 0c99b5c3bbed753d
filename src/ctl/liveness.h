/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A queue pair hears nothing when its peer goes. So both ends keep the socket
 * of the call that connected it, as a liveness socket: that closes with the
 * peer's process, and the kernel ends it when the peer's host is lost. A forked
 * child keeps a dead parent's queue pairs working, but not its sockets.
 */
#ifndef NPU_CTL_LIVENESS_H
#define NPU_CTL_LIVENESS_H

#include "ctl/ctl.h"

bool npu_liveness_has_ended(int sock);

/* Many such sockets are watched as a set, whose descriptor this returns. */
int npu_liveness_set_open(void);
int npu_liveness_add(int set, int sock, void *owner);
void npu_liveness_remove(int set, int sock);
/* The owner of a socket that has ended or has bytes to read; NULL if none. */
void *npu_liveness_next(int set);

/* What the service thread keeps for a caller, such as a queue pair. */
struct npu_responder {
	struct npu_list entry;
	uint64_t id; /* the caller's choice */
	int sock;
	/* The endpoint that was called, which is open while these two agree. */
	const struct npu_ctlseg_ep *ep;
	uint64_t ep_id;
};

/*
 * A service's responders, under the service thread's lock. Each is freed when
 * its caller has gone, its endpoint has closed, or it is obsolete.
 */
struct npu_responders {
	bool (*is_obsolete)(struct npu_responder *responder);
	void (*free)(struct npu_responder *responder);
	struct npu_list all;
	int set;
	struct npu_watch watch;
};

/* The owner sets the two functions first. These two take the lock. */
int npu_responders_open(struct npu_responders *responders, struct npu_ctl *ctl);
void npu_responders_close(struct npu_responders *responders,
			  struct npu_ctl *ctl);

struct npu_responder *npu_responders_find(struct npu_responders *responders,
					  uint64_t id);
void npu_responders_add(struct npu_responders *responders,
			struct npu_responder *responder, uint64_t id);
/* Makes the request's socket its liveness socket, in place of any other. */
int npu_responders_keep(struct npu_responders *responders,
			struct npu_responder *responder,
			struct npu_ctl_request *request);
void npu_responders_drop(struct npu_responders *responders,
			 struct npu_responder *responder);
/* Also runs by itself, a few times a second. */
void npu_responders_sweep(struct npu_responders *responders);

#endif /* NPU_CTL_LIVENESS_H */
