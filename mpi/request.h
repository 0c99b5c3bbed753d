/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Requests that have records. */
#ifndef NPU_MPI_REQUEST_H
#define NPU_MPI_REQUEST_H

#include "record.h"

/* Files it under a new request. Returns an MPI error code. */
int request_adopt(struct record *record, MPI_Request request);
/* Makes the request for work that the provider has. With no record, it is
 * complete. */
int request_make(struct record *record, MPI_Request *request);
/* Whether its request waits for the provider, which the MPI cannot know. */
bool request_waits_for_provider(struct record *record);
/* Its operation has ended with an MPI error code. Returns the layer's. */
int request_finish(struct record *record, MPI_Status *status, int err);
/* Of what a call on many requests has returned. */
bool is_in_status(int ret);

/* Drives the provider, and the MPI too, which the peers may be waiting for. */
void batch_wait(struct batch *batch);

#endif /* NPU_MPI_REQUEST_H */
