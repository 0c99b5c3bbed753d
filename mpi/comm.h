/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Communicators as groups of the layer's endpoints. Each gets an id as it is
 * made, so that a collective can join its group without a word to the others.
 */
#ifndef NPU_MPI_COMM_H
#define NPU_MPI_COMM_H

#include "call.h"

/* With the first of the world and the sessions, and with the last. */
void comms_start(void);
void comms_stop(void);
/* The first is collective. */
void comms_start_world(void);
void comms_stop_world(void);
/* For call->then, with the address of a new communicator. */
void comm_name_new(struct call *call);

/* Whether what is remembered of it will be forgotten at its end. No
 * intercommunicator is. */
bool comm_is_watched(MPI_Comm comm);
/* If it is, these remember its size, which the first returns, and our rank. */
int comm_learn_size(MPI_Comm comm);
void comm_learn_rank(MPI_Comm comm);
/* For one that is not, before its handle can name another. */
void comm_forget(MPI_Comm comm);

/* The AV's address of each rank, or NULL unless all have one. The caller frees
 * it. It is collective. */
fi_addr_t *comm_addresses(MPI_Comm comm);

struct comm_group {
	fi_addr_t addr;
	const fi_addr_t *members;
};

/* False, on every rank, if the communicator can have none. The call's record
 * keeps it alive. */
bool comm_join(struct call *call, struct comm_group *group);

#endif /* NPU_MPI_COMM_H */
