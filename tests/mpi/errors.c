/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The MPI's own errors, and the calls that the layer refuses. */
#include "cases.h"
#include <dlfcn.h>
#include <limits.h>
#include <string.h>

static int handled, handled_code;

static void on_comm_error(MPI_Comm *comm, int *code, ...)
{
	handled++;
	handled_code = *code;
}

static void on_window_error(MPI_Win *win, int *code, ...)
{
	handled++;
	handled_code = *code;
}

static int class_of(int code)
{
	int class;

	MPI_Error_class(code, &class);
	return class;
}

static bool was_handled_once(int class)
{
	int times = handled;

	handled = 0;
	return times == 1 && class_of(handled_code) == class;
}

static bool has_handler;

/* After a handler of the user's, MPICH 5 returns success. */
static bool has_failed(int code, int class)
{
	note(class_of(code));
	return has_handler ? was_handled_once(class) : class_of(code) == class;
}

#define expect_error(call, class) \
	expect_at(HERE, "it fails with " #class, has_failed(call, class))

static void with_each_handler(void (*body)(MPI_Comm comm))
{
	MPI_Errhandler handler;
	MPI_Comm comm;

	MPI_Comm_dup(WORLD, &comm);
	MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
	has_handler = false;
	body(comm);
	MPI_Comm_create_errhandler(on_comm_error, &handler);
	MPI_Comm_set_errhandler(comm, handler);
	MPI_Errhandler_free(&handler);
	has_handler = true;
	body(comm);
	MPI_Comm_free(&comm);
}

static void give_bad_arguments(MPI_Comm comm)
{
	MPI_Datatype type = strided(block);
	int *buffer = ints(2 * block);
	MPI_Request request;
	MPI_Status status;

	expect_error(CALL(Send, buffer, block, MPI_INT, ranks, 0, comm),
		     MPI_ERR_RANK);
	expect_error(CALL(Send, buffer, -1, MPI_INT, right, 0, comm),
		     MPI_ERR_COUNT);
	expect_error(CALL(Send, buffer, 1, MPI_DATATYPE_NULL, right, 0, comm),
		     MPI_ERR_TYPE);
	expect_error(
		CALL(Irecv, buffer, block, MPI_INT, left, -9, comm, &request),
		MPI_ERR_TAG);
	/* Nothing may be copied out by what a status held before. */
	MPI_Status_set_cancelled(&status, 0);
	MPI_Status_set_elements(&status, MPI_INT, 4);
	expect_error(CALL(Recv, buffer, 1, type, left, -9, comm, &status),
		     MPI_ERR_TAG);
	/* Nor may the layer look at a request that was never made. */
	memset(&request, 0x11, sizeof(request));
	expect_error(CALL(Isend, buffer, 1, type, right, -9, comm, &request),
		     MPI_ERR_TAG);
	MPI_Type_free(&type);
	expect_error(CALL(Bcast, buffer, block, MPI_INT, ranks, comm),
		     MPI_ERR_ROOT);
	expect_error(CALL(Allreduce, MPI_IN_PLACE, buffer, block, MPI_INT,
			  MPI_OP_NULL, comm),
		     MPI_ERR_OP);
}

CASE(errors, bad_arguments, EVERYWHERE)
{
	with_each_handler(give_bad_arguments);
}

/* MPICH reports the errors of MPI_Waitall to these. */
static void set_default_handlers(MPI_Errhandler handler)
{
	MPI_Comm_set_errhandler(WORLD, handler);
	MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
}

/* What such a buffer holds is not defined, but its guards must be whole. */
static void send_too_much(MPI_Comm comm)
{
	int *out = ints(block + 1), *in = ints(block);
	MPI_Request send, receive;
	MPI_Status status;
	int code;

	for (int way = 0; way < 3; way++) {
		CALL(Isend, out, block + 1, MPI_INT, right, 0, comm, &send);
		if (way)
			CALL(Irecv, in, block, MPI_INT, left, 0, comm,
			     &receive);
		if (way == 0) {
			expect_error(CALL(Recv, in, block, MPI_INT,
					  MPI_ANY_SOURCE, 0, comm, &status),
				     MPI_ERR_TRUNCATE);
		} else if (way == 1) {
			expect_error(MPI_Wait(&receive, &status),
				     MPI_ERR_TRUNCATE);
		} else {
			set_default_handlers(MPI_ERRORS_RETURN);
			code = MPI_Waitall(1, &receive, &status);
			set_default_handlers(MPI_ERRORS_ARE_FATAL);
			note(class_of(code));
			expect(class_of(status.MPI_ERROR) == MPI_ERR_TRUNCATE);
			note(handled);
			handled = 0;
		}
		MPI_Wait(&send, MPI_STATUS_IGNORE);
	}
	refill(in);
}

CASE(errors, truncation, EVERYWHERE)
{
	with_each_handler(send_too_much);
}

static MPI_Comm comm_with_handler(void)
{
	MPI_Errhandler handler;
	MPI_Comm comm;

	MPI_Comm_dup(WORLD, &comm);
	MPI_Comm_create_errhandler(on_comm_error, &handler);
	MPI_Comm_set_errhandler(comm, handler);
	MPI_Errhandler_free(&handler);
	return comm;
}

/* A bad send must leave nothing behind, and a long one be cut short. */
CASE(errors, towards_self, ONCE)
{
	int *out = ints(block + 1), *in = ints(block);
	MPI_Request send, receive;

	has_handler = true;
	for (int is_early = 0; is_early < 2; is_early++) {
		MPI_Comm comm = comm_with_handler();

		expect_error(CALL(Send, out, block, MPI_INT, rank, -9, comm),
			     MPI_ERR_TAG);
		if (!is_early)
			CALL(Isend, out, block + 1, MPI_INT, rank, 0, comm,
			     &send);
		CALL(Irecv, in, block, MPI_INT, rank, MPI_ANY_TAG, comm,
		     &receive);
		if (is_early)
			CALL(Isend, out, block + 1, MPI_INT, rank, 0, comm,
			     &send);
		expect_error(MPI_Wait(&receive, MPI_STATUS_IGNORE),
			     MPI_ERR_TRUNCATE);
		MPI_Wait(&send, MPI_STATUS_IGNORE);
		MPI_Comm_free(&comm);
	}
	refill(in);
}

static void handle_errors(MPI_Win win)
{
	MPI_Errhandler handler;

	MPI_Win_create_errhandler(on_window_error, &handler);
	MPI_Win_set_errhandler(win, handler);
	MPI_Errhandler_free(&handler);
}

static void expect_refusal(int code, int class, const char *call)
{
	char text[MPI_MAX_ERROR_STRING];
	int len;

	expect(class_of(code) == class && was_handled_once(class));
	MPI_Error_string(code, text, &len);
	expect(strstr(text, call));
}

CASE(errors, an_operation_that_a_type_lacks, EVERYWHERE)
{
	MPI_Comm comm = comm_with_handler();

	has_handler = true;
	expect_error(CALL(Allreduce, floats(block), floats(block), 4 * block,
			  MPI_C_BOOL, MPI_MAX, comm),
		     MPI_ERR_OP);
	MPI_Comm_free(&comm);
}

/* The ranks disagree on the operation. Any other handler would end the job. */
CASE(errors, in_a_wait, UNRECORDED)
{
	int *out = ints(block), *in = ints(block), code;
	MPI_Request requests[] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
	MPI_Status statuses[2];
	MPI_Comm comm;

	for (int waits_for_all = 0; waits_for_all < 2; waits_for_all++) {
		comm = comm_with_handler();
		CALL(Iallreduce, out, in, block, MPI_INT,
		     rank ? MPI_SUM : MPI_MAX, comm, &requests[1]);
		if (waits_for_all) {
			expect(MPI_Waitall(2, requests, statuses) ==
			       MPI_ERR_IN_STATUS);
			expect(statuses[0].MPI_ERROR == MPI_SUCCESS);
			code = statuses[1].MPI_ERROR;
		} else {
			code = MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
		}
		expect_refusal(code, MPI_ERR_OTHER, "MPI_Iallreduce");
		MPI_Comm_free(&comm);
	}
}

#ifdef MPIX_STREAM_NULL
CASE(errors, queued_on_a_stream, UNRECORDED)
{
	MPI_Comm comm = comm_with_handler();
	int *data = ints(4), host[4];
	MPI_Request request;

	expect_refusal(
		EXTENSION(Send_enqueue, data, 4, MPI_INT, right, 0, comm),
		MPI_ERR_BUFFER, "MPIX_Send_enqueue");
	expect_refusal(EXTENSION(Irecv_enqueue, data, 4, MPI_INT, left, 0, comm,
				 &request),
		       MPI_ERR_BUFFER, "MPIX_Irecv_enqueue");
	expect_refusal(EXTENSION(Allreduce_enqueue, host, data, 4, MPI_INT,
				 MPI_SUM, comm),
		       MPI_ERR_BUFFER, "MPIX_Allreduce_enqueue");
	MPI_Comm_free(&comm);
}
#endif

#if !HAS_MPI_4
/* mpi4py, for one, calls whichever of the newer functions it finds. */
CASE(errors, a_function_that_the_mpi_lacks, UNRECORDED)
{
	int (*ready)(int, MPI_Request) = dlsym(RTLD_DEFAULT, "MPI_Pready");
	int (*end)(void *) = dlsym(RTLD_DEFAULT, "MPI_Session_finalize");

	expect(ready &&
	       ready(0, MPI_REQUEST_NULL) == MPI_ERR_UNSUPPORTED_OPERATION);
	expect(end && end(NULL) == MPI_ERR_UNSUPPORTED_OPERATION);
}
#endif

CASE(errors, beyond_a_dynamic_window, UNRECORDED)
{
	int *base = ints(4), host[4] = {0};
	MPI_Aint at;
	MPI_Win win;

	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
	handle_errors(win);
	expect(!MPI_Win_attach(win, base, sizeof(host)));
	MPI_Get_address(base + 1, &at);
	MPI_Win_fence(0, win);
	expect_refusal(CALL(Put, host, 4, MPI_INT, rank, at, 4, MPI_INT, win),
		       MPI_ERR_RMA_RANGE, "MPI_Put");
	expect(!CALL(Put, host, 3, MPI_INT, rank, at, 3, MPI_INT, win));
	MPI_Win_fence(0, win);
	/* Freeing the window detaches it. */
	MPI_Win_free(&win);
}

CASE(errors, on_a_device_window, UNRECORDED)
{
	int *out = ints(4), *in = ints(4);
	MPI_Win win;

	MPI_Win_create(ints(4), 4 * sizeof(int), sizeof(int), MPI_INFO_NULL,
		       WORLD, &win);
	handle_errors(win);
	MPI_Win_fence(0, win);
	expect_refusal(CALL(Accumulate, out, 2, MPI_2INT, right, 0, 2, MPI_2INT,
			    MPI_SUM, win),
		       MPI_ERR_OP, "MPI_Accumulate");
	expect_refusal(CALL(Accumulate, out, 2, MPI_INT, right, 0, 2, MPI_INT,
			    MPI_MINLOC, win),
		       MPI_ERR_OP, "MPI_Accumulate");
	expect_refusal(CALL(Accumulate, out, 2, MPI_INT, right, 0, 2, MPI_INT,
			    MPI_OP_NULL, win),
		       MPI_ERR_OP, "MPI_Accumulate");
	expect_refusal(CALL(Put, out, 4, MPI_INT, right, 0, 2, MPI_INT, win),
		       MPI_ERR_TRUNCATE, "MPI_Put");
	expect_refusal(CALL(Get, out, 2, MPI_INT, right, 0, 4, MPI_INT, win),
		       MPI_ERR_TRUNCATE, "MPI_Get");
	expect_refusal(CALL(Put, out, -1, MPI_INT, right, 0, -1, MPI_INT, win),
		       MPI_ERR_COUNT, "MPI_Put");
	expect_refusal(
		CALL(Get, out, 2, MPI_DATATYPE_NULL, right, 0, 2, MPI_INT, win),
		MPI_ERR_TYPE, "MPI_Get");
	expect_refusal(CALL(Put, out, 4, MPI_INT, right, 1, 4, MPI_INT, win),
		       MPI_ERR_RMA_RANGE, "MPI_Put");
	expect_refusal(CALL(Get, in, 4, MPI_INT, ranks, 0, 4, MPI_INT, win),
		       MPI_ERR_RANK, "MPI_Get");
	expect(!CALL(Get, in, 4, MPI_INT, right, 0, 4, MPI_INT, win));
	expect(!MPI_Win_fence(0, win));
	MPI_Win_free(&win);
}

static void expect_epoch(MPI_Win win, int target, MPI_Aint at, bool is_open)
{
	int code = CALL(Put, &rank, 1, MPI_INT, target, at, 1, MPI_INT, win);

	if (is_open)
		expect(!code);
	else
		expect_refusal(code, MPI_ERR_RMA_SYNC, "MPI_Put");
}

static void open_each_epoch(MPI_Win win, MPI_Aint at, MPI_Aint own)
{
	MPI_Group all, origin, target;

	handle_errors(win);
	expect_epoch(win, right, at, false);
	MPI_Win_fence(0, win);
	expect_epoch(win, right, at, true);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
	expect_epoch(win, right, at, false);

	MPI_Win_fence(0, win);
	MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win);
	expect_epoch(win, right, at, true);
	expect_epoch(win, rank, own, false);
	MPI_Win_unlock(right, win);
	expect_epoch(win, right, at, false);
	MPI_Win_lock(MPI_LOCK_SHARED, INT_MAX, 0, win);
	expect(was_handled_once(MPI_ERR_RANK));
	MPI_Win_lock_all(0, win);
	expect_epoch(win, right, at, true);
	MPI_Win_unlock_all(win);
	expect_epoch(win, right, at, false);

	MPI_Barrier(WORLD);
	MPI_Win_get_group(win, &all);
	MPI_Group_incl(all, 1, &left, &origin);
	MPI_Group_incl(all, 1, &right, &target);
	MPI_Win_post(origin, 0, win);
	expect_epoch(win, right, at, false);
	MPI_Win_start(target, 0, win);
	expect_epoch(win, right, at, true);
	expect_epoch(win, rank, own, false);
	MPI_Win_complete(win);
	expect_epoch(win, right, at, false);
	MPI_Win_wait(win);
	MPI_Group_free(&origin);
	MPI_Group_free(&target);
	MPI_Group_free(&all);
	MPI_Win_free(&win);
}

CASE(errors, outside_the_epochs_of_a_window, UNRECORDED)
{
	int *base = ints(1);
	MPI_Aint own, at;
	MPI_Win win;

	MPI_Win_create(base, sizeof(int), 1, MPI_INFO_NULL, WORLD, &win);
	open_each_epoch(win, 0, 0);
	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
	MPI_Win_attach(win, base, sizeof(int));
	MPI_Get_address(base, &own);
	MPI_Sendrecv(&own, 1, MPI_AINT, left, 0, &at, 1, MPI_AINT, right, 0,
		     WORLD, MPI_STATUS_IGNORE);
	open_each_epoch(win, at, own);
}
