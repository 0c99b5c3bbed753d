/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Which messages the MPI leaves to the provider. MPICH takes its own process
 * for a local one whatever it is told, so it copies a message to self with the
 * CPU: at once in a communicator of one rank, and through shared memory in any
 * other.
 */
#ifndef NPU_MPI_ROUTE_H
#define NPU_MPI_ROUTE_H

#include "table.h"

#ifdef OPEN_MPI
/* Its tagged path sends even to itself through the provider. */
#define COPIES_TO_SELF false
#else
#define COPIES_TO_SELF true
#endif

/* As fi_npu exec arranges it. Otherwise the MPI may have its own transport. */
bool provider_carries_all(void);

/* The peer that is this process. It is MPI_PROC_NULL if none is, and
 * MPI_ANY_SOURCE if any may be. */
int rank_of_self(MPI_Comm comm);
bool may_be_self(MPI_Comm comm, int peer);

/* Whether the MPI would hand a contiguous buffer for that peer to the provider
 * untouched. */
bool reaches_provider(MPI_Comm comm, int peer);

#endif /* NPU_MPI_ROUTE_H */
