/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* File I/O. Each rank reads back what the ranks have written. */
#include "cases.h"

static MPI_File file;
static MPI_Datatype type;
static int *out, *in;

static void open_file(void)
{
	out = ints(2 * block);
	in = ints(2 * block);
	type = strided(block);
	MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
	MPI_File_open(WORLD, "data",
		      MPI_MODE_CREATE | MPI_MODE_RDWR |
			      MPI_MODE_DELETE_ON_CLOSE,
		      MPI_INFO_NULL, &file);
	MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
}

static void close_file(void)
{
	MPI_File_close(&file);
	MPI_Type_free(&type);
}

static void note_transfer(const MPI_Status *status)
{
	int count;

	MPI_Get_count(status, MPI_INT, &count);
	note(count);
	note_all();
	refill(out);
	MPI_Barrier(WORLD);
}

/* clang-format off */
#define BLOCKING(verb, suffix, buffer, ...) \
	CALL(File_##verb##suffix, __VA_ARGS__, &status)
#define REQUEST(verb, suffix, buffer, ...) \
	CALL(File_i##verb##suffix, __VA_ARGS__, &request); \
	MPI_Wait(&request, &status)
#define SPLIT(verb, suffix, buffer, ...) \
	CALL(File_##verb##suffix##_begin, __VA_ARGS__); \
	MPI_File_##verb##suffix##_end(file, buffer, &status)
/* clang-format on */

/* A place is the arguments before the buffer. Some also move a file pointer. */
#define AT(owner)      file, (MPI_Offset) (owner) *block
#define POINTER(owner) seek(owner)
#define ORDERED(owner) rewind_shared()

static MPI_File seek(int owner)
{
	MPI_File_seek(file, (MPI_Offset) owner * block, MPI_SEEK_SET);
	return file;
}

static MPI_File rewind_shared(void)
{
	MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
	return file;
}

#define WRITE_AND_READ(FORM, suffix, PLACE)                              \
	do {                                                             \
		FORM(write, suffix, out, PLACE(rank), out, 1, type);     \
		note_transfer(&status);                                  \
		FORM(read, suffix, in, PLACE(left), in, block, MPI_INT); \
		note_transfer(&status);                                  \
	} while (0)

CASE(files, independent, EVERYWHERE)
{
	MPI_Request request;
	MPI_Status status;

	open_file();
	WRITE_AND_READ(BLOCKING, , POINTER);
	WRITE_AND_READ(REQUEST, , POINTER);
	WRITE_AND_READ(BLOCKING, _at, AT);
	WRITE_AND_READ(REQUEST, _at, AT);
	/* What lies past the end of the file leaves the buffer as it was. */
	CALL(File_read_at, file, ranks * block - 5, in, block, MPI_INT,
	     &status);
	note_transfer(&status);
	close_file();
}

CASE(files, collective, ONCE)
{
	MPI_Request request;
	MPI_Status status;

	open_file();
	WRITE_AND_READ(BLOCKING, _all, POINTER);
	WRITE_AND_READ(REQUEST, _all, POINTER);
	WRITE_AND_READ(SPLIT, _all, POINTER);
	WRITE_AND_READ(BLOCKING, _at_all, AT);
	WRITE_AND_READ(REQUEST, _at_all, AT);
	WRITE_AND_READ(SPLIT, _at_all, AT);
	WRITE_AND_READ(BLOCKING, _ordered, ORDERED);
	WRITE_AND_READ(SPLIT, _ordered, ORDERED);
	close_file();
}

/* One rank at a time, since their order is otherwise open. */
CASE(files, shared_pointer, ONCE)
{
	MPI_Request request;
	MPI_Status status;

	open_file();
	if (rank == 0) {
		BLOCKING(write, _shared, out, file, out, 1, type);
		REQUEST(write, _shared, out, file, out, block, MPI_INT);
	}
	MPI_Barrier(WORLD);
	rewind_shared();
	if (rank == 1) {
		BLOCKING(read, _shared, in, file, in, block, MPI_INT);
		note_all();
		REQUEST(read, _shared, in, file, in, 1, type);
	}
	close_file();
}
