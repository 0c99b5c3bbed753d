/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The layer's own errors, and the handlers that hear of them. */
#ifndef NPU_MPI_ERROR_H
#define NPU_MPI_ERROR_H

#include "table.h"

/* Whose handler it is: the last that is not null, or else MPI_COMM_SELF's. */
struct owner {
	MPI_Comm comm;
	MPI_Win win;
	MPI_File file;
	unsigned int frees; /* shows whether comm has been freed since */
};

struct owner owner_of(MPI_Comm comm, MPI_Win win, MPI_File file);
void owner_note_free(MPI_Comm comm);

/* Makes an MPI error code that names the call and the cause, and prints it. */
int make_error(const char *name, int class, const char *cause);
/* Returns the code. */
int raise_error(struct owner owner, int code);

#endif /* NPU_MPI_ERROR_H */
