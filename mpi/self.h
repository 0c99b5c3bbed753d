/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A communicator of this process alone, for the layer's local calls. It returns
 * its errors, and exists in a program that has only sessions.
 */
#ifndef NPU_MPI_SELF_H
#define NPU_MPI_SELF_H

#include "table.h"

/* As the world, or a session, has started or ended. */
void self_start(bool is_world);
void self_stop(bool is_world);

/* The world counts as one. */
bool has_several_sessions(void);

MPI_Comm self_comm(void);
/* Open MPI's MPI_Reduce_local crashes without MPI_COMM_SELF. */
bool self_can_reduce(void);

#endif /* NPU_MPI_SELF_H */
