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
/* Ends the requests that the program has freed, and that have completed. */
void orphans_test(void);

static inline void orphans_reap(void)
{
	if (!shelf_is_empty(SHELF_ORPHANS))
		orphans_test();
}

/* Before MPI_Finalize, which is left to finish the rest. */
void orphans_abandon(void);
/* Drives the provider, and the MPI too, which the peers may be waiting for. */
void batch_wait(struct batch *batch);

#endif /* NPU_MPI_REQUEST_H */
