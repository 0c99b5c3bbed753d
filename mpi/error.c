/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "error.h"
#include <stdio.h>

#define SLOT_BITS 12

/* A request may outlive its communicator. If another in the same slot is freed,
 * that costs it only its handler. */
static atomic_uint frees[1 << SLOT_BITS];

static atomic_uint *frees_of(MPI_Comm comm)
{
	return &frees[hash_handle((uintptr_t) comm, SLOT_BITS)];
}

void owner_note_free(MPI_Comm comm)
{
	++*frees_of(comm);
}

struct owner owner_of(MPI_Comm comm, MPI_Win win, MPI_File file)
{
	return (struct owner){comm, win, file, *frees_of(comm)};
}

int make_error(const char *name, int class, const char *cause)
{
	char text[MPI_MAX_ERROR_STRING];
	int code;

	snprintf(text, sizeof(text), "fi_npu: %s: %s", name, cause);
	fprintf(stderr, "%s\n", text);
	if (REAL(Add_error_code, class, &code) ||
	    REAL(Add_error_string, code, text))
		return class;
	return code;
}

int raise_error(struct owner owner, int code)
{
	if (owner.comm == MPI_COMM_NULL || owner.frees != *frees_of(owner.comm))
		owner.comm = MPI_COMM_SELF;
	if (owner.file != MPI_FILE_NULL)
		REAL(File_call_errhandler, owner.file, code);
	else if (owner.win != MPI_WIN_NULL)
		REAL(Win_call_errhandler, owner.win, code);
	else
		REAL(Comm_call_errhandler, owner.comm, code);
	return code;
}
