/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Requests that have records. */
#ifndef NPU_MPI_REQUEST_H
#define NPU_MPI_REQUEST_H

#include "record.h"

/* Files it under a new request. Returns an MPI error code. */
int request_adopt(struct record *record, MPI_Request request);
/* Makes a generalized request that ends with the record's batch. The record may
 * be NULL. */
int request_start_general(struct record *record, MPI_Request *request);
/* Ends the requests that the program has freed, and that have completed. */
void orphans_reap(void);
/* Before MPI_Finalize, which is left to finish the rest. */
void orphans_abandon(void);
/* Drives the provider, and the MPI too, which the peers may be waiting for. */
void batch_wait(struct batch *batch);

#endif /* NPU_MPI_REQUEST_H */
