/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Under 1% of a 16 MiB operation may touch the host, on all ranks together. */
#include "cases.h"
#include <npu_sim.h>
#include <stdio.h>

#define BYTES (16 << 20)
#define COUNT ((int) (BYTES / sizeof(int)))

static void start_counting(void)
{
	npu_sim_reset_counts();
	MPI_Barrier(WORLD);
}

/* The devices' share shows that the counts see the operation at all. */
static void expect_on_devices(const char *name)
{
	uint64_t bytes[2];
	char what[128];

	MPI_Barrier(WORLD);
	bytes[0] = npu_sim_bytes(NPU_SIM_HOST_TO_HOST) +
		   npu_sim_bytes(NPU_SIM_HOST_TO_DEVICE) +
		   npu_sim_bytes(NPU_SIM_DEVICE_TO_HOST);
	bytes[1] = npu_sim_bytes(NPU_SIM_DEVICE_TO_DEVICE) +
		   npu_sim_bytes(NPU_SIM_REDUCED) +
		   npu_sim_bytes(NPU_SIM_NETWORK);
	MPI_Allreduce(MPI_IN_PLACE, bytes, 2, MPI_UINT64_T, MPI_SUM, WORLD);
	snprintf(what, sizeof(what),
		 "%s stays on the devices, with %ju bytes by the host and %ju "
		 "not",
		 name, (uintmax_t) bytes[0], (uintmax_t) bytes[1]);
	expect_at(HERE, what,
		  is_recording ||
			  (bytes[0] < BYTES / 100 && bytes[1] >= BYTES / 2));
}

/* A new result each time, so that no call passes on the last one's. */
#define COUNTED(name, statement)         \
	do {                             \
		refill(in);              \
		start_counting();        \
		statement;               \
		expect_on_devices(name); \
		note_ints(in, COUNT);    \
	} while (0)

#define BOTH_FORMS(name, iname, ...)                                \
	do {                                                        \
		MPI_Request request;                                \
                                                                    \
		COUNTED(#name, CALL(name, __VA_ARGS__));            \
		COUNTED(#iname, CALL(iname, __VA_ARGS__, &request); \
			MPI_Wait(&request, MPI_STATUS_IGNORE));     \
	} while (0)

static void send_one(int *buffer, int count, MPI_Datatype type, bool blocks)
{
	MPI_Request request = MPI_REQUEST_NULL;

	if (rank == 0 && blocks)
		CALL(Send, buffer, count, type, 1, 0, WORLD);
	else if (rank == 0)
		CALL(Isend, buffer, count, type, 1, 0, WORLD, &request);
	else if (rank == 1 && blocks)
		CALL(Recv, buffer, count, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
	else if (rank == 1)
		CALL(Irecv, buffer, count, type, 0, 0, WORLD, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* It spans COUNT + 63 ints. */
static MPI_Datatype with_gaps(void)
{
	MPI_Datatype type;

	MPI_Type_vector(64, COUNT / 64, COUNT / 64 + 1, MPI_INT, &type);
	MPI_Type_commit(&type);
	return type;
}

CASE(traffic, messages, ONCE)
{
	MPI_Datatype type = with_gaps();
	int *in = ints(COUNT + 64);

	COUNTED("Send", send_one(in, COUNT, MPI_INT, true));
	COUNTED("Isend", send_one(in, COUNT, MPI_INT, false));
	COUNTED("a strided Send", send_one(in, 1, type, true));
	COUNTED("a strided Isend", send_one(in, 1, type, false));
	MPI_Type_free(&type);
}

enum posting {
	BLOCKING,
	EARLY,
	LATE,
	PERSISTENT
};

static void receive_from_any(int *buffer, int count, MPI_Datatype type,
			     enum posting posting)
{
	MPI_Request request = MPI_REQUEST_NULL;

	if (rank == 1 && posting == EARLY)
		CALL(Irecv, buffer, count, type, MPI_ANY_SOURCE, 0, WORLD,
		     &request);
	if (rank == 1 && posting == PERSISTENT) {
		CALL(Recv_init, buffer, count, type, MPI_ANY_SOURCE, 0, WORLD,
		     &request);
		MPI_Start(&request);
	}
	MPI_Barrier(WORLD);
	if (rank == 0) {
		CALL(Send, buffer, COUNT, MPI_INT, 1, 0, WORLD);
	} else if (rank == 1 && posting == BLOCKING) {
		CALL(Recv, buffer, count, type, MPI_ANY_SOURCE, 0, WORLD,
		     MPI_STATUS_IGNORE);
	} else if (rank == 1 && posting == LATE) {
		MPI_Probe(MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
		CALL(Irecv, buffer, count, type, MPI_ANY_SOURCE, 0, WORLD,
		     &request);
	}
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	if (request != MPI_REQUEST_NULL)
		MPI_Request_free(&request);
}

CASE(traffic, wildcards, ONCE)
{
	MPI_Datatype type = with_gaps();
	int *in = ints(COUNT + 64);

	COUNTED("Recv from any rank",
		receive_from_any(in, COUNT, MPI_INT, BLOCKING));
	COUNTED("an early Irecv from any rank",
		receive_from_any(in, COUNT, MPI_INT, EARLY));
	COUNTED("a late, strided Irecv from any rank",
		receive_from_any(in, 1, type, LATE));
	COUNTED("Recv_init from any rank",
		receive_from_any(in, COUNT, MPI_INT, PERSISTENT));
	COUNTED("Sendrecv_replace",
		CALL(Sendrecv_replace, in, COUNT, MPI_INT, right, 0,
		     MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE));
	MPI_Type_free(&type);
}

/* Only rank 0 does it, as the others would show nothing new. */
static void send_to_self(int *out, int *in, MPI_Datatype type, MPI_Comm comm,
			 enum posting posting)
{
	MPI_Request request = MPI_REQUEST_NULL;

	if (rank)
		return;
	if (posting == BLOCKING) {
		CALL(Sendrecv, out, COUNT, MPI_INT, 0, 0, in, 1, type,
		     MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
	} else if (posting == EARLY) {
		CALL(Irecv, in, 1, type, 0, 0, comm, &request);
		CALL(Ssend, out, COUNT, MPI_INT, 0, 0, comm);
	} else {
		CALL(Isend, out, 1, type, 0, 0, comm, &request);
		CALL(Recv, in, COUNT, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
	}
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* New communicators, whose mailboxes no other case has closed. */
CASE(traffic, to_self, ONCE)
{
	int *out = ints(COUNT + 64), *in = ints(COUNT + 64);
	MPI_Datatype type = with_gaps();
	MPI_Comm all, alone;

	MPI_Comm_dup(WORLD, &all);
	MPI_Comm_split(WORLD, rank, 0, &alone);
	COUNTED("Sendrecv", send_to_self(out, in, type, all, BLOCKING));
	COUNTED("Irecv and Ssend", send_to_self(out, in, type, all, EARLY));
	COUNTED("Isend and Recv", send_to_self(out, in, type, alone, LATE));
	MPI_Comm_free(&alone);
	MPI_Comm_free(&all);
	MPI_Type_free(&type);
}

CASE(traffic, copies, ONCE)
{
	int *out = ints(COUNT), *in = ints(COUNT), share = COUNT / ranks;

	BOTH_FORMS(Bcast, Ibcast, in, COUNT, MPI_INT, 1, WORLD);
	BOTH_FORMS(Allgather, Iallgather, out, share, MPI_INT, in, share,
		   MPI_INT, WORLD);
	BOTH_FORMS(Alltoall, Ialltoall, out, share, MPI_INT, in, share, MPI_INT,
		   WORLD);
}

CASE(traffic, reductions, ONCE)
{
	float *out = floats(COUNT);
	int *in = ints(COUNT), share = COUNT / ranks;
	count_t uneven[] = {share, share - 16, share - 5, share};

	BOTH_FORMS(Allreduce, Iallreduce, out, in, COUNT, MPI_FLOAT, MPI_SUM,
		   WORLD);
	BOTH_FORMS(Reduce_scatter_block, Ireduce_scatter_block, out, in, share,
		   MPI_FLOAT, MPI_SUM, WORLD);
	BOTH_FORMS(Reduce_scatter, Ireduce_scatter, out, in, uneven, MPI_INT,
		   MPI_MAX, WORLD);
}

CASE(traffic, persistent, ONCE)
{
	int *out = ints(COUNT), *in = ints(COUNT);
	MPI_Request request;

	INIT(Allreduce, out, in, COUNT, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL,
	     &request);
	COUNTED("Allreduce_init", MPI_Start(&request);
		MPI_Wait(&request, MPI_STATUS_IGNORE));
	MPI_Request_free(&request);
}

static void access_one(int *buffer, bool puts, MPI_Aint at, MPI_Win win)
{
	MPI_Win_fence(0, win);
	if (rank == 0 && puts)
		CALL(Put, buffer, COUNT, MPI_INT, 1, at, COUNT, MPI_INT, win);
	else if (rank == 0)
		CALL(Get, buffer, COUNT, MPI_INT, 1, at, COUNT, MPI_INT, win);
	MPI_Win_fence(0, win);
}

CASE(traffic, windows, ONCE)
{
	int *in = ints(COUNT);
	MPI_Aint at;
	MPI_Win win;

	MPI_Win_create(in, rank ? BYTES : 0, 1, MPI_INFO_NULL, WORLD, &win);
	COUNTED("Put", access_one(in, true, 0, win));
	COUNTED("Get", access_one(in, false, 0, win));
	MPI_Win_free(&win);

	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
	MPI_Win_attach(win, in, BYTES);
	MPI_Get_address(in, &at);
	MPI_Bcast(&at, 1, MPI_AINT, 1, WORLD);
	COUNTED("Put to attached memory", access_one(in, true, at, win));
	MPI_Win_detach(win, in);
	MPI_Win_free(&win);
}
