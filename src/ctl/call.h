/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * One request to a peer's service thread, and its reply, on a connection of
 * their own. The caller drives it, so nothing is handed between threads. A
 * request may be served twice.
 */
#ifndef NPU_CTL_CALL_H
#define NPU_CTL_CALL_H

#include "ctl/ctl.h"
#include "ctl/silence.h"

/* A running peer answers well within this, so first use rarely needs a second
 * try. */
#define NPU_CALL_PATIENCE_MS 20

/* A service thread hangs up on a caller that is slow, or one of too many. */
#define NPU_CALL_REDIALS 32

enum npu_route {
	NPU_ROUTE_LOCAL = 1, /* a Unix socket, which can carry descriptors */
	NPU_ROUTE_NETWORK = 2,
	NPU_ROUTE_ANY = NPU_ROUTE_LOCAL | NPU_ROUTE_NETWORK,
};

struct npu_call {
	struct npu_message request; /* the caller adds body and descriptors */
	struct npu_message reply;
	bool local; /* the route that was taken */
	pid_t pid; /* the peer's, if local; 0 if it has none in our namespace */
	int sock;

	struct npu_ctl *ctl;
	bool once; /* the caller sees to any repetition */
	unsigned int routes; /* not ruled out yet */
	unsigned int hang_ups; /* by the peer, without an answer */
	unsigned int setbacks; /* so far; each lengthens the next pause */
	uint64_t not_before;

	/* Over the network, a call outlasts an outage by rounds of tries. */
	uint64_t round_began; /* 0 between two */
	int ping; /* the round's, or negative */
	uint64_t unanswered_since; /* in connecting; 0 if the host answers */
	struct npu_silence silence; /* once connected */
	uint64_t next_check;
};

/* Whether there are descriptors to spare for one more call. A caller that can
 * wait asks first, so that meeting many peers does not use them all up. */
bool npu_call_has_turn(struct npu_ctl *ctl);

/* NULL if memory is short. Nothing is sent before npu_call_poll. */
struct npu_call *npu_call_new(const struct npu_ctl_ep *from,
			      const struct npu_addr *to, unsigned int service,
			      enum npu_route routes);
/* Returns the reply's status or the failure; -FI_EAGAIN if neither came in
 * time. */
int npu_call_poll(struct npu_call *call, int timeout_ms);
/* Like npu_call_poll, but giving up is -FI_ETIMEDOUT. */
int npu_call_wait(struct npu_call *call, int timeout_ms);
/*
 * Whether a call that ended so is worth making again: the peer hung up, which
 * *hang_ups counts up to a limit, or could not pass descriptors just then.
 */
bool npu_call_may_repeat(int err, unsigned int *hang_ups);
/* Holds the next connection back, for longer the more setbacks there were. */
void npu_call_pause(struct npu_call *call, unsigned int setbacks);
/* After the reply: the connection, for the caller to keep. */
int npu_call_take_sock(struct npu_call *call);
void npu_call_free(struct npu_call *call);
/* The same, and clears *call. */
void npu_call_end(struct npu_call **call);

/* Polls a call for NPU_SERVICE_IDENTIFY: who is at a well-known address. */
int npu_call_identity(struct npu_call *call, int timeout_ms,
		      struct npu_addr *found);

#endif /* NPU_CTL_CALL_H */
