/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Messages to self between device buffers, which MPICH would copy with the CPU.
 * The layer matches and copies them. Each receive is still posted to the MPI,
 * and an empty message completes it, so its request is the MPI's own.
 *
 * That is sound only while the layer knows all that could match. It keeps no
 * record of calls on host memory, and cannot tell whether another rank has
 * taken a wildcard. So a communicator's mailbox closes for good before the MPI
 * gets any other call that might meet a message to self. The MPI then gets the
 * messages that are waiting, and has the receives already.
 */
#ifndef NPU_MPI_MAILBOX_H
#define NPU_MPI_MAILBOX_H

#include "call.h"
#include "route.h"
#include "size.h"

/* Stands for the rank, where there is no mailbox. */
#define NO_MAILBOX SIZE_CAP

/* Whether mailbox_pass would do nothing. False if it cannot tell. */
static inline bool is_known_past_mailbox(MPI_Comm comm, int peer)
{
	uint64_t rank;

	if (!COPIES_TO_SELF)
		return true;
	rank = known_size(fact_of(comm, FACT_MAILBOX));
	return likely(rank < NO_MAILBOX && rank != (uint64_t) peer &&
		      peer != MPI_ANY_SOURCE) ||
	       rank == NO_MAILBOX;
}

/* Before the MPI gets a send, a receive or a probe with that peer. */
void mailbox_pass(struct call *call, int peer);

/* These do the same, and return false, unless they take the transfer. */
bool mailbox_send(struct call *call, const struct transfer *send,
		  bool is_synchronous);
/* Replaces the call. The request must be null, and stays so after an error. */
bool mailbox_receive(struct call *call, const struct transfer *receive,
		     MPI_Request *request);

/* Before the named call frees a communicator. Returns an MPI error code. */
int mailbox_remove(MPI_Comm comm, const char *name);
/* After the MPI has ended. */
void mailboxes_stop(void);

#endif /* NPU_MPI_MAILBOX_H */
