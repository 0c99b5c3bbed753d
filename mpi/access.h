/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Puts, gets and accumulates. Those of the provider's end within the call. */
#ifndef NPU_MPI_ACCESS_H
#define NPU_MPI_ACCESS_H

#include "call.h"

/* Buffers that it lacks have a count of 0. The target's address is unused. */
struct access {
	MPI_Win win;
	int rank;
	MPI_Aint disp;
	struct buffer target;
	MPI_Op op; /* MPI_OP_NULL for a put or a get */
	bool takes_op;
	struct buffer origin;
	struct buffer result;
	struct buffer compare;
};

/* Serves it, or else replaces its buffers. */
void prepare_access(struct call *call, struct access *access);
/* Fails the call if the access would be the provider's. */
void refuse_device_target(struct call *call, const struct access *access);

#endif /* NPU_MPI_ACCESS_H */
